"""Scatters that combine the elements that go to one place."""

from typing import Any

from torch.fx import Node

from fusewire.builder import Value
from fusewire.dtypes import FLOATS
from fusewire.dynamo.nodes import aten
from fusewire.dynamo.translate.lower_data import stored
from fusewire.dynamo.translate.lowering import Lowering, lowers
from fusewire.errors import UnsupportedError


def with_rank(at: Lowering, *values: Value) -> list[Value]:
    """These ops take a tensor of rank 0 as one of one element."""
    return [value if value.rank else at.b.reshape(value, [1]) for value in values]


def as_result(at: Lowering, value: Value) -> Value:
    return value if at.shape else at.b.reshape(value, [])


@lowers(aten, "index_add")
def index_add(at: Lowering, x: Node, dim: int, index: Node, source: Node, alpha: Any = 1) -> Value:
    base, line, rows = with_rank(at, stored(at, x), at.value(index), stored(at, source))
    if alpha != 1:
        rows = at.b.op("mul", rows, at.operand(alpha, at.dtype))
    return as_result(at, at.index("index_add", base, line, rows, dim=dim, wrap=False))


def extremes(at: Lowering, op: str, x: Value, dim: int, index: Value, source: Value) -> Value:
    """Of the elements that go to one place the last wins, so they go in order, and NaN last."""
    for axis, extent in enumerate(index.shape):
        if source.shape[axis] != extent:
            source = at.b.op("slice", source, dim=axis, stop=extent)
    reverse = "neg" if source.dtype in FLOATS else "bitwise_not"
    ranked = source if op == "maximum" else at.b.op(reverse, source)
    order = at.b.several(2, "sort", ranked, dim=dim)[1]
    index, source = (at.index("gather", value, order, dim=dim) for value in (index, source))
    return at.index("scatter", x, index, source, dim=dim, wrap=False)


def combined(
    at: Lowering, x: Value, dim: int, index: Value, source: Value, how: str, include_self: bool
) -> Value:
    b = at.b
    if op := {"amax": "maximum", "amin": "minimum"}.get(how):
        value = extremes(at, op, x, dim, index, source)
        return b.op(op, x, value) if include_self else value
    if how not in ("sum", "add", "mean") or (how == "mean" and x.dtype == "bool"):
        raise UnsupportedError(f"it combines elements by '{how}'")
    if how == "mean" or not include_self:
        none = b.expand(b.constant(0, "i64"), x.shape)
        count = at.index("scatter_add", none, index, b.constant(1, "i64"), dim=dim, wrap=False)
    if not include_self:
        x = b.op("where", b.op("eq", count, 0), x, b.constant(0, x.dtype))
    total = at.index("scatter_add", x, index, source, dim=dim, wrap=False)
    if how != "mean":
        return total
    count = b.op("add" if include_self else "maximum", count, 1)
    if x.dtype in FLOATS:
        return b.op("div", b.cast(total, at.wide), b.cast(count, at.wide))
    return b.cast(b.op("floordiv", b.cast(total, "i64"), count), x.dtype)


@lowers(aten, "scatter_add scatter.reduce scatter.value_reduce scatter_reduce.two")
def scatter_reduce(
    at: Lowering,
    x: Node,
    dim: int,
    index: Node,
    source: Any,
    reduce: str = "sum",
    include_self: bool = True,
) -> Value:
    base, places = with_rank(at, stored(at, x), at.value(index))
    terms = stored(at, source)
    terms = terms if terms.rank else at.b.expand(terms, places.shape)
    return as_result(at, combined(at, base, dim, places, terms, reduce, include_self))


@lowers(aten, "index_reduce")
def index_reduce(
    at: Lowering,
    x: Node,
    dim: int,
    index: Node,
    source: Node,
    reduce: str,
    include_self: bool = True,
) -> Value:
    base, line, rows = with_rank(at, stored(at, x), at.value(index), stored(at, source))
    places = at.b.op("broadcast_in_dim", line, shape=rows.shape, broadcast_dims=[dim])
    return as_result(at, combined(at, base, dim, places, rows, reduce, include_self))
