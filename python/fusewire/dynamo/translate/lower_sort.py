"""Ops that order elements: sorts, selections, and the positions of extremes."""

from functools import partial

from torch.fx import Node

from fusewire.builder import Value
from fusewire.dtypes import FLOATS
from fusewire.dynamo.nodes import aten
from fusewire.dynamo.translate.items import SEVERAL
from fusewire.dynamo.translate.lowering import Lowering, lowers
from fusewire.errors import UnsupportedError


def with_axis(at: Lowering, x: Node, dim: int | None) -> tuple[Value, int]:
    """With no `dim`, all elements are one row, and so is a tensor of rank 0."""
    value = at.value(x)
    if dim is None or value.rank == 0:
        return at.b.reshape(value, [-1]), 0
    return value, dim


def numbers_with_axis(at: Lowering, x: Node, dim: int | None) -> tuple[Value, int]:
    if at.value(x).dtype == "bool":
        raise UnsupportedError("eager does not select among bools")
    return with_axis(at, x, dim)


def position(
    op: str, at: Lowering, x: Node, dim: int | None = None, keepdim: bool = False
) -> Value:
    """That of the first extreme, or of the first NaN, which the core's argmin would pass over."""
    value, dim = numbers_with_axis(at, x, dim)
    if op == "argmin" and value.dtype in FLOATS:
        op, value = "argmax", at.b.op("neg", value)
    return at.b.reshape(at.b.op(op, value, dim=dim), at.shape)


def sort(
    at: Lowering, x: Node, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> list[Value]:
    value, dim = with_axis(at, x, dim)
    return at.b.several(2, "sort", value, dim=dim, descending=bool(descending))


def topk(
    at: Lowering, x: Node, k: int | Node, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Value]:
    value, dim = numbers_with_axis(at, x, dim)
    return at.b.several(2, "topk", value, k=at.size(k), dim=dim, largest=bool(largest))


def kthvalue(
    at: Lowering, x: Node, k: int | Node, dim: int = -1, keepdim: bool = False
) -> list[Value]:
    dim = with_axis(at, x, dim)[1]
    return [at.b.select(least, dim, -1) for least in topk(at, x, k, dim, largest=False)]


def median(
    skips_nan: bool, at: Lowering, x: Node, dim: int | None = None, keepdim: bool = False
) -> list[Value]:
    """The lower of the middle two. Unless it skips them, the first NaN, if there is one."""
    b, (value, dim) = at.b, numbers_with_axis(at, x, dim)
    if value.shape[dim] == 0:
        raise UnsupportedError("it has no elements")
    is_number = b.cast(b.op("logical_not", b.op("isnan", value)), "i64")
    count = b.op("sum", is_number, dim=dim, keepdim=True)
    place = b.op("div", b.op("maximum", b.op("sub", count, 1), 0), 2)
    if not skips_nan:
        is_whole = b.op("eq", count, b.op("size", value.shape[dim]))
        place = b.op("where", is_whole, place, count)
    ordered = b.several(2, "sort", value, dim=dim)
    return [at.index("gather", row, place, dim=dim) for row in ordered]


def median_of_all(skips_nan: bool, at: Lowering, x: Node) -> Value:
    return at.b.reshape(median(skips_nan, at, x)[0], [])


for name in "argmax", "argmin":
    lowers(aten, name)(partial(position, name))
lowers(aten, "median")(partial(median_of_all, False))
lowers(aten, "nanmedian")(partial(median_of_all, True))
SEVERAL |= {
    aten.sort.default: sort,
    aten.sort.stable: sort,
    aten.topk.default: topk,
    aten.kthvalue.default: kthvalue,
    aten.median.dim: partial(median, False),
    aten.nanmedian.dim: partial(median, True),
}
