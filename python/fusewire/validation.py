"""Compares arrays of any kind, in the reference evaluator, so that it needs no array library."""

from functools import cache
from typing import Any

from fusewire import _native
from fusewire.builder import Builder
from fusewire.errors import FindingError, InvalidError
from fusewire.kinds import BY_TYPE, layout_of
from fusewire.programs import Options, program_for

# Of the element, and of the usual magnitude, which allows for cancellation. That is the mean of
# those up to the mean, so that a few huge elements hide nothing.
TOLERANCES = {
    "f8e4m3": 0.125,
    "f8e5m2": 0.25,
    "f16": 2e-3,
    "bf16": 1.6e-2,
    "f32": 5e-5,
    "f64": 1e-9,
}


def host_copy(given: Any) -> Any:
    kind = BY_TYPE[type(given)]
    return kind.host_copy(given) if kind else given


@cache
def comparison(dtype: str, rank: int) -> _native.Program:
    """Gives the count of wrong elements, and the position and the two values of the first."""
    b = Builder("compare")
    shape = [f"N{axis}" for axis in range(rank)]
    actual, expected = (b.reshape(b.input(name, dtype, shape), [-1]) for name in "ab")
    right = b.op("eq", actual, expected)
    actual, expected = b.cast(actual, "f64"), b.cast(expected, "f64")
    if dtype in TOLERANCES:
        size = b.op("where", b.op("isfinite", expected), b.op("abs", expected), 0)
        is_small = b.cast(b.op("le", size, b.op("mean", size)), "f64")
        total, count = (b.op("sum", x) for x in (b.op("mul", size, is_small), is_small))
        usual = b.op("div", total, b.op("maximum", count, 1))
        slack = b.op("mul", b.op("add", size, usual), repr(TOLERANCES[dtype]))
        near = b.op("le", b.op("abs", b.op("sub", actual, expected)), slack)
        both_nan = b.op("logical_and", b.op("isnan", actual), b.op("isnan", expected))
        right = b.op("logical_or", right, b.op("logical_or", near, both_nan))
    wrong = b.op("logical_not", right)
    positions = b.op("iota", length=actual.shape[0])
    first = b.op("min", b.op("where", wrong, positions, 1 << 62))
    chosen = b.op("eq", positions, first)
    b.graph.output(b.op("sum", wrong, dtype="i64").id)
    b.graph.output(first.id)
    for value in actual, expected:
        b.graph.output(b.op("sum", b.op("where", chosen, value, 0)).id)
    return program_for(b.graph, b.graph.text(), Options(backend="reference"))


def compare(name: str, actual: Any, expected: Any) -> None:
    if not BY_TYPE[type(expected)]:
        raise InvalidError(f"the reference for {name} must be an array, and not {type(expected)}")
    own, other = layout_of(actual), layout_of(expected)
    if (own.dtype, own.shape) != (other.dtype, other.shape):
        raise FindingError(
            f"{name} is {own.dtype}{list(own.shape)}, and its reference is "
            f"{other.dtype}{list(other.shape)}"
        )
    if 0 in own.shape:
        return
    found = comparison(own.dtype, len(own.shape)).run([host_copy(actual), host_copy(expected)])
    count, first, value, right = (number.item() for number in found)
    index: list[int] = []
    for extent in reversed(own.shape):
        first, at = divmod(first, extent)
        index.insert(0, at)
    if count:
        raise FindingError(f"{name} has {count} wrong elements: {index} is {value}, not {right}")


def compare_results(results: list[Any], expected: list[Any]) -> None:
    if len(results) != len(expected):
        raise FindingError(f"there are {len(results)} results, and {len(expected)} references")
    for number, pair in enumerate(zip(results, expected, strict=True)):
        compare(f"result {number}", *pair)
