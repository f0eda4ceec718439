"""Keeps a definition's calls as Python, and turns their arguments into the builder's."""

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from fusewire.builder import Builder, Size, Value
from fusewire.errors import InvalidError
from fusewire.nvfuser.datatypes import (
    DataType,
    dtype_name,
    promote,
    python_scalar_to_nvfuser_dtype,
)
from fusewire.nvfuser.values import Index, Operand, Recorded, Scalar, Tensor
from fusewire.nvfuser.views import Step
from fusewire.scripts import number_text

if TYPE_CHECKING:
    from fusewire.nvfuser.definition import FusionDefinition

Method = TypeVar("Method", bound=Callable[..., Any])

LONGEST_SIZE = 10_000  # characters
RETIRED = {  # keywords that older scripts carry; None has no successor
    "axes": "dims",
    "axis": "dim",
    "keep_dim": "keepdim",
    "output_shape": "shape",
    "symbolic_sizes": "shape",
    "contiguous": "contiguity",
    "min_val": "lo",
    "max_val": "hi",
    "original_shape": None,
}


class Name(str):
    """That of a tensor or a scalar, which a replay gives to its twin."""


class Call(NamedTuple):
    """Plain data, which can be pickled."""

    method: str
    is_op: bool
    arguments: Sequence[Any]
    keywords: dict[str, Any]


def leaves(given: Any) -> list[Recorded]:
    return [given] if isinstance(given, Recorded) else [x for y in given or () for x in leaves(y)]


def mapped(given: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Copies the lists, since their owners may change them."""
    if isinstance(given, dict):
        return {key: mapped(item, kind, change) for key, item in given.items()}
    if isinstance(given, list | tuple):
        return [mapped(item, kind, change) for item in given]
    return change(given) if isinstance(given, kind) else given


def replay(calls: Iterable[Call], fd: "FusionDefinition") -> None:
    twins: dict[str, Recorded] = {}
    with fd:
        for method, is_op, *given in calls:
            arguments, keywords = mapped(given, Name, twins.__getitem__)
            made = getattr(fd.ops if is_op else fd, method)(*arguments, **keywords)
            twins |= {twin._name: twin for twin in leaves(made)}


def spell(given: Any) -> str:
    if isinstance(given, Name):
        return given
    if isinstance(given, list | range):
        return f"[{', '.join(map(spell, given))}]"
    return repr(given) if isinstance(given, DataType) else number_text(given)


class Transcript:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.calls: list[Call] = []
        self.names = 0
        self.is_open = False
        self.is_busy = False  # in a recorded call, whose own calls are not recorded

    def bind(self, result: Any) -> str:
        if isinstance(result, Recorded):
            result._name = f"{result._letter}{self.names}"
            self.names += 1
            return result._name
        return f"[{', '.join(map(self.bind, result))}]"

    def add(self, call: Call, result: Any) -> None:
        method, is_op, *given = call
        arguments, keywords = mapped(given, Recorded, lambda value: Name(value._name))
        self.calls.append(Call(method, is_op, arguments, keywords))
        words = [*map(spell, arguments), *(f"{k}={spell(v)}" for k, v in keywords.items())]
        targets = "" if result is None else f"{self.bind(result)} = "
        self.lines.append(f"{targets}fd.{'ops.' * is_op}{method}({', '.join(words)})")


def recorded(method: Method) -> Method:
    """Records a call that succeeds, and names the op in the error of one that does not."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def record(self: "Recorder", *arguments: Any, **keywords: Any) -> Any:
        transcript, name = self._fd._transcript, method.__name__
        if transcript.is_busy:
            return method(self, *arguments, **keywords)
        if not transcript.is_open:
            raise InvalidError(f"{name} must be called inside `with FusionDefinition() as fd:`")
        renamed = ((RETIRED.get(key, key), value) for key, value in keywords.items())
        keywords = {key: value for key, value in renamed if key}
        transcript.is_busy = True
        try:
            signature.bind(self, *arguments, **keywords)
            result = method(self, *arguments, **keywords)
        except (TypeError, ValueError, OverflowError) as error:
            kind = type(error) if isinstance(error, InvalidError) else InvalidError
            raise kind(f"{name}: {str(error).removeprefix(name + ': ')}") from None
        finally:
            transcript.is_busy = False
        transcript.add(Call(name, self is not self._fd, arguments, keywords), result)
        return result

    return cast(Method, record)


def plain_number(given: Any) -> Any:
    """A NumPy scalar as Python's."""
    is_numpy = type(given).__module__ == "numpy" and not hasattr(given, "__len__")
    return given.item() if is_numpy else given


class Recorder:
    """What a definition and its ops share."""

    _fd: "FusionDefinition"

    @property
    def _b(self) -> Builder:
        return self._fd._builder

    def _own(self, given: Recorded) -> Value:
        if given._fd is not self._fd:
            raise InvalidError(f"{given!r} belongs to another definition")
        return given._value

    def _tensor(self, given: Any) -> Value:
        if not isinstance(given, Tensor):
            raise InvalidError(f"expected a tensor, and not {given!r}")
        return self._own(given)

    def _wrap(self, value: Value) -> Tensor:
        return Tensor(self._fd, value)

    def _view(self, base: Tensor, value: Value, step: Step | None = None) -> Tensor:
        view = self._wrap(value)
        view._base, view._step = base, step
        return view

    def _dtype(self, given: Operand) -> str:
        if isinstance(given, Recorded):
            return given._value.dtype
        return dtype_name(python_scalar_to_nvfuser_dtype(plain_number(given)))

    def _as(self, given: Operand, dtype: str) -> Value:
        if isinstance(given, Recorded):
            value = self._own(given)
            is_exact = isinstance(given, Scalar) and value.dtype in ("f64", "i64", "bool")
            if isinstance(given, Scalar) and is_exact and given._constant is not None:
                return self._b.constant(given._constant, dtype)
            return self._b.cast(value, dtype)
        self._dtype(given)
        return self._b.constant(plain_number(given), dtype)

    def _promoted(self, operands: Iterable[Operand]) -> str:
        return promote(
            (1 + (x.ndim > 0) if isinstance(x, Tensor) else 0, self._dtype(x)) for x in operands
        )

    def _size(self, given: Index) -> Size:
        if not isinstance(given, Scalar):
            return self._int(given)
        self._own(given)
        if given._size is None:
            raise InvalidError(
                f"{given!r} cannot be a size: use integer arithmetic on Int scalars, of at most "
                f"{LONGEST_SIZE} characters when it is written out"
            )
        return given._size

    def _int(self, given: Any) -> int:
        known: Any = given._size if isinstance(given, Scalar) else given
        if not hasattr(known, "__index__"):
            raise InvalidError(f"expected a constant integer, and not {given!r}")
        return operator.index(known)

    def _list(self, given: Any) -> list[Any]:
        if not isinstance(given, list | tuple | range):
            raise InvalidError(f"expected a list, and not {given!r}")
        return list(given)

    def _sizes(self, given: Sequence[Index]) -> list[Size]:
        return [self._size(item) for item in self._list(given)]

    def _ints(self, given: Sequence[int]) -> list[int]:
        return [self._int(item) for item in self._list(given)]

    def _axis(self, given: int, rank: int) -> int:
        if not -rank <= self._int(given) < rank:
            raise InvalidError(f"axis {self._int(given)} is out of range for rank {rank}")
        return self._int(given) % rank

    def _extent(self, size: Size) -> Scalar:
        if "..." in str(size):  # the core has cut it short
            raise InvalidError("an extent is too complex: the limit is 64 KiB when it is printed")
        constant = size if isinstance(size, int) else None
        return Scalar(self._fd, self._b.op("size", size), constant, size)
