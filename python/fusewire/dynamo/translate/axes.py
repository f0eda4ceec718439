"""Views of one axis of a value, from which the rules for windows and resampling are built.

Axes count from the end, so that adding a leading axis renumbers none. Lengths are PyTorch's
integers, which may be symbolic. Nothing here adds a guard.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewire.builder import Number, Size, Value, size_product
from fusewire.dynamo.translate.lowering import Lowering

Length = Any  # an int or a SymInt


def known(condition: Any) -> bool:
    """Whether it holds for every size that the graph may be called with."""
    return bool(statically_known_true(condition))


def replacing(x: Value, axis: int, *extents: Size, count: int = 1) -> list[Size]:
    """Its shape, with these extents for the `count` axes that end at `axis`."""
    end = x.rank + axis + 1
    return [*x.shape[: end - count], *extents, *x.shape[end:]]


def split(at: Lowering, x: Value, axis: int, *lengths: Length) -> Value:
    return at.b.reshape(x, replacing(x, axis, *at.sizes(lengths)))


def joined(at: Lowering, x: Value, axis: int) -> Value:
    """Flattens the axis and the one before it."""
    both = size_product((x.shape[axis - 1], x.shape[axis]))
    return at.b.reshape(x, replacing(x, axis, both, count=2))


def moved(at: Lowering, x: Value, axis: int, place: int) -> Value:
    dims = list(range(x.rank))
    dims.insert(place % x.rank, dims.pop(axis))
    return at.b.op("permute", x, dims=dims)


def part(at: Lowering, x: Value, axis: int, start: Length, count: Length, step: int = 1) -> Value:
    """The elements must exist."""
    first, stop = at.sizes((start, start + count * step))
    return split(at, at.b.op("slice", x, dim=axis, start=first, stop=stop, step=step), axis, count)


def padded(
    at: Lowering, x: Value, axis: int, before: Length, after: Length, fill: Number = 0
) -> Value:
    """A negative width crops."""
    widths = at.sizes((before, after))
    if widths == [0, 0]:
        return x
    inner: list[Size] = [0, 0] * (-1 - axis)
    return at.b.op("pad", x, at.b.constant(fill, x.dtype), pad_widths=inner + widths)


def stacked(at: Lowering, x: Value, axis: int, copies: Length) -> Value:
    """Has a new axis at `axis`, along which nothing changes."""
    place = x.rank + 1 + axis
    shape = [*x.shape[:place], at.size(copies), *x.shape[place:]]
    kept = [dim for dim in range(x.rank + 1) if dim != place]
    return at.b.op("broadcast_in_dim", x, shape=shape, broadcast_dims=kept)


def repeated(at: Lowering, x: Value, axis: int, times: Length) -> Value:
    """`result[i]` is `x[i // times]`."""
    return x if known(times == 1) else joined(at, stacked(at, x, axis, times), axis)


def along(at: Lowering, line: Value, axis: int, rank: int) -> Value:
    """A vector that lies along the axis of a value of that rank. A matrix also lies along the
    axis before that value's first."""
    dims = [0, rank + 1 + axis] if line.rank == 2 else [rank + axis]
    extents = dict(zip(dims, line.shape, strict=True))
    shape = [extents.get(dim, 1) for dim in range(rank + line.rank - 1)]
    return at.b.op("broadcast_in_dim", line, shape=shape, broadcast_dims=dims)


def index_dtype(largest: Length) -> str:
    """A GPU takes two instructions or more for each on 64 bits."""
    return "i32" if known(largest < 2**30) else "i64"


def positions(at: Lowering, length: Length, dtype: str) -> Value:
    return at.b.op("iota", length=at.size(length), dtype=dtype)


def apply(at: Lowering, op: str, *operands: Any) -> Value:
    """A pointwise op. Numbers and lengths take the dtype of its last operand that is a value."""
    dtype = [x.dtype for x in operands if isinstance(x, Value)][-1]
    return at.b.op(op, *(x if isinstance(x, Value) else at.operand(x, dtype) for x in operands))


def chain(at: Lowering, op: str, terms: Sequence[Value]) -> Value:
    return reduce(lambda a, b: at.b.op(op, a, b), terms)


def clamped(at: Lowering, x: Value, low: Any, high: Any) -> Value:
    return apply(at, "minimum", apply(at, "maximum", x, low), high)


def picked(at: Lowering, x: Value, axis: int, index: Value) -> Value:
    """`x[index]` along the axis, for indices in range. A matrix's first axis becomes the first."""
    chosen = at.index("index_select", x, index, dim=axis, wrap=False)
    return moved(at, chosen, axis - 1, 0) if index.rank == 2 else chosen
