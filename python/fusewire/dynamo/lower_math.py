"""Pointwise ops, reductions and matrix products."""

from functools import partial
from typing import Any

import torch
import torch._inductor.inductor_prims  # which defines prims.fma
from torch.fx import Node

from fusewire.builder import Value
from fusewire.dtypes import FLOATS
from fusewire.dynamo.lowering import Lowering, dtype_of, lowers
from fusewire.dynamo.nodes import SYMBOLIC, aten, example, hint, is_tensor, origin, prims
from fusewire.errors import UnsupportedError
from fusewire.programs import lack_of

SMOOTH = """
    abs acos acosh asin asinh atan atan2 atanh bitwise_not cos cosh erf erfc erfinv exp exp2 expm1
    gcd lgamma log log10 log1p log2 maximum minimum neg reciprocal relu rsqrt sigmoid silu sin sinh
    sqrt tan tanh
"""
BOTH = "{0}.Tensor {0}.Scalar"
STEPPED = {  # a last bit can change these by much, so they see what eager would
    **{op: op for op in ("ceil", "floor", "frac", "round", "trunc", "nextafter")},
    "sign": "sign sgn",
    "fmod": BOTH.format("fmod"),
    "remainder": BOTH.format("remainder") + " remainder.Scalar_Tensor",
    "bitwise_left_shift": BOTH.format("bitwise_left_shift").replace("Scalar", "Tensor_Scalar"),
    "bitwise_right_shift": BOTH.format("bitwise_right_shift").replace("Scalar", "Tensor_Scalar"),
}
POWERS = {2: "mul", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


def smooth(op: str, at: Lowering, *operands: Any) -> Value:
    return at.b.op(op, *(at.operand(x, at.wide) for x in operands))


def stepped(op: str, at: Lowering, *operands: Any) -> Value:
    return at.b.op(op, *(at.rounded(x, at.dtype) for x in operands))


def tested(op: str, at: Lowering, *operands: Any) -> Value:
    examples = [example(x) for x in operands]
    if any(isinstance(x, SYMBOLIC) and hint(x) is None for x in examples):
        raise UnsupportedError("a number depends on data")
    dtype = dtype_of(torch.result_type(hint(examples[0]), hint(examples[-1])))
    return at.b.op(op, *(at.rounded(x, dtype) for x in operands))


def logical(op: str, at: Lowering, *operands: Any) -> Value:
    return at.b.op(op, *(at.rounded(x, "bool") for x in operands))


for name in SMOOTH.split():
    lowers(aten, name)(partial(smooth, name))
for name in "mul", "bitwise_and", "bitwise_or", "bitwise_xor":
    lowers(aten, BOTH.format(name))(partial(smooth, name))
for name, ops in STEPPED.items():
    lowers(aten, ops)(partial(stepped, name))
for name in "eq", "ne", "lt", "le", "gt", "ge":
    lowers(aten, BOTH.format(name))(partial(tested, name))
for name in "isnan", "isinf", "isneginf", "isposinf", "signbit":
    lowers(aten, name)(partial(tested, name))
for name in "logical_not", "logical_and", "logical_or":
    lowers(aten, name)(partial(logical, name))
lowers(aten, "logical_xor")(partial(logical, "ne"))
lowers(aten, "lerp.Tensor lerp.Scalar")(partial(smooth, "lerp"))
lowers(aten, "clamp_min clamp_min.Tensor")(partial(smooth, "maximum"))
lowers(aten, "clamp_max clamp_max.Tensor")(partial(smooth, "minimum"))


def scaled(op: str, at: Lowering, a: Any, b: Any, alpha: Any = 1) -> Value:
    return smooth(op, at, a, b) if alpha == 1 else smooth(op + "_alpha", at, a, b, alpha)


lowers(aten, BOTH.format("add"))(partial(scaled, "add"))
lowers(aten, BOTH.format("sub"))(partial(scaled, "sub"))


@lowers(aten, BOTH.format("rsub"))
def rsub(at: Lowering, a: Any, b: Any, alpha: Any = 1) -> Value:
    return scaled("sub", at, b, a, alpha)


@lowers(aten, BOTH.format("div") + " div.Tensor_mode div.Scalar_mode true_divide.Tensor")
def div(at: Lowering, a: Any, b: Any, rounding_mode: str | None = None) -> Value:
    if origin(at.node) in (aten._softmax, aten._safe_softmax):  # one division for each row
        return at.b.op("mul", at.operand(a, at.wide), smooth("reciprocal", at, b))
    if not rounding_mode:
        return smooth("div", at, a, b)
    # Eager leaves a Python number in f32 here.
    dtype = at.dtype if is_tensor(b) else at.wide
    operands = at.b.cast(at.rounded(a, at.dtype), dtype), at.rounded(b, dtype)
    if rounding_mode == "floor":
        return at.b.op("floordiv", *operands)
    return at.b.op("trunc", at.b.op("div", *operands))


lowers(aten, "floor_divide floor_divide.Scalar")(partial(div, rounding_mode="floor"))


@lowers(prims, "fma")
def fma(at: Lowering, a: Any, b: Any, c: Any) -> Value:
    return smooth("add_alpha", at, c, a, b)


@lowers(aten, "copysign.Tensor copysign.Scalar")
def copysign(at: Lowering, x: Node, sign: Any) -> Value:
    size, is_negative = smooth("abs", at, x), smooth("signbit", at, sign)
    return at.b.op("where", is_negative, at.b.op("neg", size), size)


def ignoring_nan(op: str, at: Lowering, a: Node, b: Node) -> Value:
    x, y = at.operand(a, at.wide), at.operand(b, at.wide)
    chosen = at.b.op("where", at.b.op("isnan", y), x, at.b.op(op, x, y))
    return at.b.op("where", at.b.op("isnan", x), y, chosen)


lowers(aten, "fmax")(partial(ignoring_nan, "maximum"))
lowers(aten, "fmin")(partial(ignoring_nan, "minimum"))


@lowers(aten, "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def power(at: Lowering, base: Any, exponent: Any) -> Value:
    if at.dtype in FLOATS and exponent in (3, -2):
        square = smooth("mul", at, base, base)
        last = at.operand(base, at.wide)
        return at.b.op("mul", square, last) if exponent == 3 else at.b.op("reciprocal", square)
    if at.dtype in FLOATS and exponent in POWERS:
        return smooth(POWERS[exponent], at, *[base] * (2 if exponent == 2 else 1))
    return smooth("pow", at, base, exponent)


@lowers(aten, "addcmul")
def addcmul(at: Lowering, x: Any, a: Any, b: Any, value: Any = 1) -> Value:
    return smooth("addcmul", at, x, a, b, value)


@lowers(aten, "addcdiv")
def addcdiv(at: Lowering, x: Any, a: Any, b: Any, value: Any = 1) -> Value:
    quotient = smooth("div", at, a, b)
    return at.b.op("add_alpha", at.operand(x, at.wide), quotient, at.operand(value, at.wide))


@lowers(aten, "clamp clamp.Tensor")
def clamp(at: Lowering, x: Any, min: Any = None, max: Any = None) -> Value:
    value = at.operand(x, at.wide)
    for op, bound in ("maximum", min), ("minimum", max):
        value = value if bound is None else at.b.op(op, value, at.operand(bound, at.wide))
    return value


@lowers(aten, "where.self")
def where(at: Lowering, condition: Node, a: Any, b: Any) -> Value:
    branches = at.operand(a, at.wide), at.operand(b, at.wide)
    return at.b.op("where", at.operand(condition, "bool"), *branches)


@lowers(aten, "_to_copy")
@lowers(prims, "convert_element_type")
def cast(at: Lowering, x: Node, dtype: Any = None, **options: Any) -> Value:
    if options.get("pin_memory"):
        raise UnsupportedError("it pins memory")
    # A decomposition casts only to compute in f32, which is how halves are held anyway.
    is_users = origin(at.node) in (None, aten._to_copy, aten.to, prims.convert_element_type)
    if at.dtype not in FLOATS:
        return at.rounded(x, at.dtype)
    return at.operand(x, at.dtype if is_users else at.wide)


# Reductions


def fold(at: Lowering, op: str, x: Value, dim: Any, keepdim: bool, **rest: Any) -> Value:
    dims = [dim] if isinstance(dim, int) else dim
    return at.b.op(op, x, dims=dims if dims and x.rank else None, keepdim=bool(keepdim), **rest)


def reduction(
    op: str, at: Lowering, x: Node, dim: Any = None, keepdim: bool = False, **options: Any
) -> Value:
    is_cast = example(x).dtype != example(at.node).dtype and at.dtype != "f32"
    value = at.rounded(x, at.dtype) if is_cast else at.operand(x, at.wide)
    return fold(at, op, at.b.cast(value, at.wide), dim, keepdim)


for name, ops in {
    "sum": "sum sum.dim_IntList",
    "prod": "prod prod.dim_int",
    "mean": "mean mean.dim",
    "max": "amax max",
    "min": "amin min",
}.items():
    lowers(aten, ops)(partial(reduction, name))


def quantified(
    is_all: bool, at: Lowering, x: Node, dim: Any = None, keepdim: bool = False
) -> Value:
    if dim is not None and not isinstance(dim, int) and not dim:
        raise UnsupportedError("it reduces no axes")
    counted = at.b.cast(at.b.op("ne", at.rounded(x, "bool"), is_all), "i64")
    count = fold(at, "sum", counted, dim, keepdim)
    return at.b.cast(at.b.op("eq" if is_all else "ne", count, 0), at.dtype)


lowers(aten, "any any.dim any.dims")(partial(quantified, False))
lowers(aten, "all all.dim all.dims")(partial(quantified, True))


def position(
    op: str, at: Lowering, x: Node, dim: int | None = None, keepdim: bool = False
) -> Value:
    """That of the first extreme, or of the first NaN."""
    b, value = at.b, at.rounded(x, dtype_of(example(x).dtype))
    if dim is None or value.rank == 0:
        value, dim = b.reshape(value, [-1]), 0
    extreme = b.op(op, value, dim=dim, keepdim=True)
    is_it = b.op("logical_or", b.op("eq", value, extreme), b.op("isnan", value))
    along = b.op("iota", length=value.shape[dim])
    along = b.op("broadcast_in_dim", along, shape=value.shape, broadcast_dims=[dim])
    return b.reshape(b.op("min", b.op("where", is_it, along, 1 << 62), dim=dim), at.shape)


lowers(aten, "argmax")(partial(position, "max"))
lowers(aten, "argmin")(partial(position, "min"))


@lowers(aten, "var.correction")
def var(
    at: Lowering, x: Node, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Value:
    amount = 1.0 if correction is None else float(correction)
    return fold(at, "var", at.operand(x, at.wide), dim, keepdim, correction=amount)


@lowers(aten, "std.correction")
def std(at: Lowering, *arguments: Any, **options: Any) -> Value:
    return at.b.op("sqrt", var(at, *arguments, **options))


# Matrix products

PRODUCTS = (
    aten.mm.default,
    aten.bmm.default,
    aten.mv.default,
    aten.dot.default,
    aten.addmm.default,
)


def uses_tf32(device: torch.device) -> bool:
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision not in ("ieee", "none")


@lowers(aten, "mm bmm mv dot")
def matmul(at: Lowering, *operands: Node) -> Value:
    if lack := lack_of("cuBLASLt" if at.device.type == "cuda" else "CBLAS"):
        raise UnsupportedError(lack)
    if at.dtype == "f32" and uses_tf32(at.device):
        raise UnsupportedError("PyTorch may use less precision, and Fusewire would not")
    return at.b.op("matmul", *(at.operand(x, at.dtype) for x in operands))


@lowers(aten, "addmm")
def addmm(at: Lowering, bias: Node, a: Node, b: Node, beta: Any = 1, alpha: Any = 1) -> Value:
    if beta == 1 and alpha == 1 and str(example(bias).shape) == str(example(b).shape[1:]):
        return matmul(at, a, b, bias)
    wide = at.wide
    product = at.b.op("mul", at.b.cast(matmul(at, a, b), wide), at.operand(alpha, wide))
    if alpha == 0:
        raise UnsupportedError("its product is multiplied by 0")
    if beta == 0:
        return product
    return at.b.op("add_alpha", product, at.operand(bias, wide), at.operand(beta, wide))
