"""Reductions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch.fx import Node

from fusewire.builder import Value, size_product
from fusewire.dynamo.nodes import aten, origin
from fusewire.dynamo.translate.lowering import Lowering, lowers
from fusewire.errors import UnsupportedError

# Eager keeps a running mean for these, which no sum overflows. On a CPU it keeps that in f64.
MOMENTS = (aten.var, aten.std, aten.var_mean, aten.std_mean)
HEADROOM = 2.0**48  # no sum of values this much smaller overflows


def axes(x: Value, dim: Any) -> Sequence[int]:
    dims = [dim] if isinstance(dim, int) else dim
    return dims if dims and x.rank else range(x.rank)


def fold(at: Lowering, op: str, x: Value, dim: Any, keepdim: bool, **rest: Any) -> Value:
    return at.b.op(op, x, dims=[*axes(x, dim)] or None, keepdim=bool(keepdim), **rest)


def reduction(
    op: str, at: Lowering, x: Node, dim: Any = None, keepdim: bool = False, **options: Any
) -> Value:
    return fold(at, op, at.promoted(x), dim, keepdim)


for name, ops in {
    "sum": "sum sum.dim_IntList",
    "prod": "prod prod.dim_int",
    "max": "amax max",
    "min": "amin min",
}.items():
    lowers(aten, ops)(partial(reduction, name))


def quantified(
    is_all: bool, at: Lowering, x: Node, dim: Any = None, keepdim: bool = False
) -> Value:
    if dim is not None and not isinstance(dim, int) and not dim:
        raise UnsupportedError("it reduces no axes")
    counted = at.b.cast(at.b.op("ne", at.operand(x, "bool"), is_all), "i64")
    count = fold(at, "sum", counted, dim, keepdim)
    return at.b.cast(at.b.op("eq" if is_all else "ne", count, 0), at.dtype)


lowers(aten, "any any.dim any.dims")(partial(quantified, False))
lowers(aten, "all all.dim all.dims")(partial(quantified, True))


def is_magnitude(x: Node) -> bool:
    """Whether no element is negative, so that no terms of a sum can cancel."""
    is_square = x.target is aten.mul.Tensor and x.args[0] is x.args[1]
    is_even = x.target is aten.pow.Tensor_Scalar and x.args[1] == 2
    return is_square or is_even or x.target in (aten.abs.default, aten.exp.default)


@lowers(aten, "mean mean.dim")
def mean(at: Lowering, x: Node, dim: Any = None, keepdim: bool = False, **options: Any) -> Value:
    """Where a partial sum overflows that eager's may not, it is that of scaled terms."""
    b, value, is_running = at.b, at.promoted(x), origin(at.node) in MOMENTS
    plain = fold(at, "mean", value, dim, keepdim)
    if at.dtype == "f16" or not (
        is_running or (origin(at.node) is aten.mean and not is_magnitude(x))
    ):
        return plain
    room = b.constant(HEADROOM, value.dtype)
    small = b.op("mul", value, b.constant(1 / HEADROOM, value.dtype))
    scaled = b.op("mul", fold(at, "mean" if is_running else "sum", small, dim, keepdim), room)
    if not is_running:  # so that it is infinite if the whole sum is, as in eager
        count = size_product(value.shape[axis] for axis in axes(value, dim))
        scaled = b.op("div", scaled, b.cast(b.op("size", count), value.dtype))
    return b.op("where", b.op("isfinite", plain), plain, scaled)


def centred(at: Lowering, x: Node, dim: Any) -> Value:
    """A value with the variance of `x`, whose moments have the range that eager's do."""
    if at.device.type == "cpu" and at.dtype in ("f32", "bf16"):
        return at.operand(x, "f64")
    value = first = at.promoted(x)
    if at.dtype == "f16" or 0 in value.shape:
        return value
    for axis in axes(value, dim):
        first = at.b.op("slice", first, dim=axis, stop=1)
    return at.b.op("sub", value, first)


def spread(
    is_root: bool,
    at: Lowering,
    x: Node,
    dim: Any = None,
    correction: Any = None,
    keepdim: bool = False,
) -> Value:
    value = centred(at, x, dim) if origin(at.node) in MOMENTS else at.promoted(x)
    amount = 1.0 if correction is None else float(correction)
    variance = fold(at, "var", value, dim, keepdim, correction=amount)
    return at.b.cast(at.b.op("sqrt", variance) if is_root else variance, at.dtype)


lowers(aten, "var.correction")(partial(spread, False))
lowers(aten, "std.correction")(partial(spread, True))
