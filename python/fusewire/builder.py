"""The C builder, with typed values. Both frontends write their graphs through it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fusewire import _native
from fusewire.dtypes import FLOATS, holds
from fusewire.errors import InvalidError

Size = int | str  # a constant, or an expression of the text form
Number = bool | int | float


@dataclass(frozen=True)
class Value:
    id: int
    dtype: str
    shape: tuple[Size, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)


def split_extents(text: str) -> Iterable[Size]:
    depth, begin = 0, 0
    for mark in re.finditer(r"[(),]|$", text) if text else ():
        depth += (mark[0] == "(") - (mark[0] == ")")
        if depth == 0 and mark[0] != ")":
            extent, begin = text[begin : mark.start()].strip(), mark.end()
            yield int(extent) if extent.isdigit() else extent


def spell(attribute: Any) -> str:
    if isinstance(attribute, list | tuple):
        return f"[{', '.join(map(spell, attribute))}]"
    return str(attribute).lower() if isinstance(attribute, bool) else str(attribute)


def size_formula(template: str, *sizes: Size) -> Size:
    """Fills in a template such as "{0} * max({1}, 0)"."""
    return template.format(*(f"({size})" for size in sizes))


def size_product(sizes: Iterable[Size]) -> Size:
    return " * ".join(f"({size})" for size in sizes) or 1


class Builder:
    def __init__(self, name: str) -> None:
        self.graph = _native.Graph(name)
        self.input_count = 0
        self.seed_position: int | None = None  # among the inputs, if a random op needs one
        self._seed: list[Value] = []
        self._draws = 0

    def _value(self, number: int) -> Value:
        dtype, _, extents = self.graph.type(number).partition("[")
        return Value(number, dtype, tuple(split_extents(extents[:-1])))

    def input(self, name: str, dtype: str, shape: Sequence[Size] | None) -> Value:
        """With no shape, a scalar passed by value."""
        number = self.graph.input(name, dtype + ("" if shape is None else spell(shape)))
        self.input_count += 1
        return self._value(number)

    def several(
        self, count: int, op: str, *operands: Value | Size, **attributes: Any
    ) -> list[Value]:
        """Operands that are not values come last. An attribute of None is left out."""
        values = tuple(operand.id for operand in operands if isinstance(operand, Value))
        words = [spell(operand) for operand in operands[len(values) :]]
        words += [f"{key}={spell(value)}" for key, value in attributes.items() if value is not None]
        try:
            made = self.graph.op(op, values, ", ".join(words), count)
        except InvalidError as error:  # whose place is in a text that the user never saw
            raise InvalidError(str(error).partition("\n")[0].split("error: ", 1)[-1]) from None
        return [self._value(number) for number in made]

    def op(self, op: str, *operands: Value | Size, **attributes: Any) -> Value:
        return self.several(1, op, *operands, **attributes)[0]

    def cast(self, x: Value, dtype: str) -> Value:
        return x if x.dtype == dtype else self.op("cast", x, dtype=dtype)

    def constant(self, number: Number, dtype: str) -> Value:
        """Converts the number as `cast` would."""
        if dtype == "bool":
            return self.op("constant", bool(number), dtype=dtype)
        if dtype in FLOATS:
            return self.op("constant", repr(float(number)), dtype=dtype)
        if isinstance(number, float):
            return self.cast(self.constant(number, "f64"), dtype)
        own = next((name for name in (dtype, "i64", "u64") if holds(name, number)), None)
        if not own:
            raise InvalidError(f"{number} does not fit in 64 bits")
        return self.cast(self.op("constant", int(number), dtype=own), dtype)

    def reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        return x if x.shape == tuple(shape) else self.op("reshape", x, shape=shape)

    def expand(self, x: Value, shape: Sequence[Size]) -> Value:
        return x if x.shape == tuple(shape) else self.op("expand", x, shape=shape)

    def select(self, x: Value, dim: int, index: Size) -> Value:
        """One element of an axis, which may be counted from its end."""
        if isinstance(index, int):
            one = self.op("slice", x, dim=dim, start=index, stop=index + 1 or None)
        else:
            one = self.op("slice", self.op("slice", x, dim=dim, start=index), dim=dim, stop=1)
        return self.op("squeeze", one, dims=[dim])

    def random_stream(self) -> tuple[Value, Value]:
        """A seed and an offset for one more random op. The caller passes `Kind.seed()`."""
        if self.seed_position is None:
            self.seed_position = self.input_count
            words = self.cast(self.input("random_words", "i32", [2]), "i64")
            high = self.op("bitwise_left_shift", self.select(words, 0, 1), 32)
            self._seed = [self.select(words, 0, 0), high]
        self._draws += 1
        return self._seed[0], self.op("add", self._seed[1], self._draws)
