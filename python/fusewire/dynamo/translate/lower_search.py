"""Searches of a sorted sequence."""

from typing import Any

import torch
from torch.fx import Node

from fusewire.builder import Value
from fusewire.dynamo.nodes import aten, example, hint
from fusewire.dynamo.translate import axes
from fusewire.dynamo.translate.axes import apply
from fusewire.dynamo.translate.lowering import Lowering, dtype_of, lowers
from fusewire.errors import UnsupportedError


@lowers(aten, "searchsorted.Tensor searchsorted.Scalar")
def searchsorted(
    at: Lowering,
    sequence: Node,
    x: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Node | None = None,
) -> Value:
    """Bisects as eager does, to agree on NaNs. Its decomposition guards the number of steps."""
    length = example(sequence).shape[-1]
    if sorter is not None or hint(length) is None:
        raise UnsupportedError("it checks a sorter, or its length depends on data")
    b, dtype = at.b, dtype_of(torch.result_type(example(sequence), hint(example(x))))
    bounds, sought = at.operand(sequence, dtype), at.operand(x, dtype)
    low = b.expand(b.constant(0, axes.index_dtype(length)), sought.shape)
    high = apply(at, "add", low, length)
    for _ in range(hint(length).bit_length()):
        middle = apply(at, "bitwise_right_shift", b.op("add", low, high), 1)
        is_open, place = b.op("lt", low, high), apply(at, "minimum", middle, length - 1)
        op = "index_select" if bounds.rank == 1 else "gather"
        bound = at.index(op, bounds, place, dim=-1, wrap=False)
        is_past = b.op("gt" if right or side == "right" else "ge", bound, sought)
        rises = b.op("logical_and", is_open, b.op("logical_not", is_past))
        low = b.op("where", rises, apply(at, "add", middle, 1), low)
        high = b.op("where", rises, high, middle)
    return b.cast(low, at.dtype)


@lowers(aten, "bucketize.Tensor bucketize.Scalar")
def bucketize(at: Lowering, x: Any, boundaries: Node, **options: Any) -> Value:
    return searchsorted(at, boundaries, x, **options)
