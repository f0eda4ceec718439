"""What a definition's calls take and give."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fusewire.builder import Number, Size, Value
from fusewire.nvfuser.datatypes import BY_NAME, DataType
from fusewire.nvfuser.views import Step

if TYPE_CHECKING:
    from fusewire.nvfuser.definition import FusionDefinition


def operator_for(op: str, reflected: bool = False) -> Callable[..., Any]:
    def apply(self: "Recorded", *other: Any) -> Any:
        operands = (*other, self) if reflected else (self, *other)
        return getattr(self._fd.ops, op)(*operands)

    return apply


class Recorded:
    _letter = ""
    _truth = True

    def __init__(self, fd: "FusionDefinition", value: Value) -> None:
        self._fd, self._value = fd, value
        self._name = ""  # in the printed definition, once a recorded call has returned it

    def __repr__(self) -> str:
        shape = list(self._value.shape) if self._letter == "T" else ""
        return f"{type(self).__name__}({self._name}: {self._value.dtype}{shape})"

    def dtype(self) -> DataType:
        return BY_NAME[self._value.dtype]

    def _equality(self, op: str, other: object) -> Any:
        """Records the op. As a truth, the result compares identities, so that `x in list` works."""
        if not isinstance(other, Recorded | int | float) or not self._fd._transcript.is_open:
            return NotImplemented
        result = getattr(self._fd.ops, op)(self, other)
        result._truth = (self is other) == (op == "eq")
        return result

    def __eq__(self, other: object) -> Any:
        return self._equality("eq", other)

    def __ne__(self, other: object) -> Any:
        return self._equality("ne", other)

    def __bool__(self) -> bool:
        return self._truth

    __hash__ = object.__hash__
    __neg__, __abs__, __invert__ = map(operator_for, ("neg", "abs", "bitwise_not"))
    __lt__, __le__, __gt__, __ge__ = map(operator_for, ("lt", "le", "gt", "ge"))
    __add__, __radd__ = operator_for("add"), operator_for("add", True)
    __sub__, __rsub__ = operator_for("sub"), operator_for("sub", True)
    __mul__, __rmul__ = operator_for("mul"), operator_for("mul", True)
    __truediv__, __rtruediv__ = operator_for("div"), operator_for("div", True)
    __mod__, __rmod__ = operator_for("mod"), operator_for("mod", True)
    __pow__, __rpow__ = operator_for("pow"), operator_for("pow", True)
    __and__, __or__, __xor__ = map(operator_for, ("bitwise_and", "bitwise_or", "bitwise_xor"))
    __lshift__, __rshift__ = map(operator_for, ("bitwise_left_shift", "bitwise_right_shift"))


class Scalar(Recorded):
    _letter = "S"

    def __init__(
        self,
        fd: "FusionDefinition",
        value: Value,
        constant: Number | None = None,
        size: Size | None = None,
        position: int | None = None,
    ) -> None:
        super().__init__(fd, value)
        self._constant = constant
        self._size = size  # if it can serve as one
        self._position = position  # among the inputs, if it is one


class Vector(list[Scalar]):
    """A list of scalars."""

    @property
    def size(self) -> int:
        return len(self)


class Tensor(Recorded):
    _letter = "T"

    def __init__(self, fd: "FusionDefinition", value: Value, position: int | None = None) -> None:
        super().__init__(fd, value)
        self._position = position  # among the inputs, if it is one
        self._base: Tensor | None = None  # if it is a view
        self._step: Step | None = None  # from its base, unless it is just the same
        self._unjoined: tuple[Tensor, Step] | None = None  # those two, before slices were joined

    @property
    def ndim(self) -> int:
        return self._value.rank

    def shape(self) -> Vector:
        return self._fd.ops.shape(self)

    def size(self, dim: int) -> Scalar:
        return self._fd.ops.size(self, dim)


Operand = Tensor | Scalar | Number
Index = Scalar | int
