"""Pointwise ops and matrix products."""

from functools import partial
from typing import Any

import torch
import torch._inductor.inductor_prims  # which defines prims.fma
from torch.fx import Node

from fusewire.builder import Value
from fusewire.dtypes import FLOAT8S, FLOATS
from fusewire.dynamo.nodes import SYMBOLIC, aten, example, hint, is_tensor, origin, prims
from fusewire.dynamo.translate.lowering import Lowering, dtype_of, lowers
from fusewire.errors import UnsupportedError
from fusewire.programs import lack_of

POINTWISE = """
    abs acos acosh asin asinh atan atan2 atanh bitwise_not ceil cos cosh erf erfc erfinv exp exp2
    expm1 floor frac gcd lgamma log log10 log1p log2 maximum minimum neg nextafter reciprocal
    round rsqrt sigmoid silu sin sinh sqrt tan tanh trunc
"""
BOTH = "{0}.Tensor {0}.Scalar"
SHIFT = "{0}.Tensor {0}.Tensor_Scalar {0}.Scalar_Tensor {1}.Tensor {1}.Scalar"
RENAMED = {
    **{op: BOTH.format(op) for op in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    "sign": "sign sgn",
    "maximum": "clamp_min clamp_min.Tensor",
    "minimum": "clamp_max clamp_max.Tensor",
    "lerp": "lerp.Tensor",
    "fmod": BOTH.format("fmod"),
    "remainder": BOTH.format("remainder") + " remainder.Scalar_Tensor",
    "bitwise_left_shift": SHIFT.format("bitwise_left_shift", "__lshift__"),
    "bitwise_right_shift": SHIFT.format("bitwise_right_shift", "__rshift__"),
}
POWERS = {2: "mul", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


def pointwise(op: str, at: Lowering, *operands: Any) -> Value:
    return at.b.op(op, *(at.operand(x, at.dtype) for x in operands))


def arithmetic_operands(at: Lowering, a: Any, b: Any, scales: bool) -> list[Value]:
    """Eager keeps some single numbers in f32 beside a half, and rounds the others to it.

    A GPU keeps any that is on the host. A CPU keeps the second operand of a product or quotient.
    """

    def is_kept(x: Any, is_second: bool) -> bool:
        if at.device.type != "cpu":
            return not is_tensor(x) or example(x).is_cpu
        is_single = not is_tensor(x) or all(hint(size) == 1 for size in example(x).shape)
        return scales and is_second and is_single

    return [
        at.operand(x, at.wide) if is_kept(x, is_second) else at.promoted(x)
        for x, is_second in ((a, False), (b, True))
    ]


def was_a_float(x: Any) -> bool:
    """PyTorch's tracing turns a Python float that changes into such a tensor."""
    is_made = is_tensor(x) and x.target is prims.convert_element_type.default and not origin(x)
    return is_made and example(x).ndim == 0 and example(x).dtype == torch.float64


def tested(op: str, at: Lowering, *operands: Any) -> Value:
    examples = [0.0 if was_a_float(x) else example(x) for x in operands]
    examples = [x.node.pytype() if isinstance(x, SYMBOLIC) else x for x in examples]
    dtype = dtype_of(torch.result_type(examples[0], examples[-1]))
    return at.b.op(op, *(at.operand(x, dtype) for x in operands))


def logical(op: str, at: Lowering, *operands: Any) -> Value:
    return at.b.op(op, *(at.operand(x, "bool") for x in operands))


for name in POINTWISE.split():
    lowers(aten, name)(partial(pointwise, name))
for name, ops in RENAMED.items():
    lowers(aten, ops)(partial(pointwise, name))
for name in "eq", "ne", "lt", "le", "gt", "ge":
    lowers(aten, BOTH.format(name))(partial(tested, name))
for name in "isnan", "isinf", "isneginf", "isposinf", "signbit":
    lowers(aten, name)(partial(tested, name))
for name in "logical_not", "logical_and", "logical_or":
    lowers(aten, name)(partial(logical, name))
lowers(aten, "logical_xor")(partial(logical, "ne"))


@lowers(aten, "relu")
def relu(at: Lowering, x: Node) -> Value:
    """It gives the same bits before a rounding as after, which saves a second one."""
    return at.b.op("relu", at.unrounded.get(at.value(x), at.value(x)))


@lowers(aten, "lerp.Scalar")
def lerp(at: Lowering, a: Node, b: Node, weight: Any) -> Value:
    return at.b.op("lerp", at.promoted(a), at.promoted(b), at.operand(weight, at.wide))


@lowers(aten, BOTH.format("mul"))
def mul(at: Lowering, a: Any, b: Any) -> Value:
    return at.b.op("mul", *arithmetic_operands(at, a, b, scales=True))


def scaled(op: str, at: Lowering, a: Any, b: Any, alpha: Any = 1) -> Value:
    operands = arithmetic_operands(at, a, b, scales=False)
    if alpha == 1:
        return at.b.op(op, *operands)
    factor = at.promoted(alpha) if at.device.type == "cpu" else at.operand(alpha, at.wide)
    return at.b.op(op + "_alpha", *operands, factor)


lowers(aten, BOTH.format("add"))(partial(scaled, "add"))
lowers(aten, BOTH.format("sub"))(partial(scaled, "sub"))


@lowers(aten, BOTH.format("rsub"))
def rsub(at: Lowering, a: Any, b: Any, alpha: Any = 1) -> Value:
    return scaled("sub", at, b, a, alpha)


@lowers(aten, BOTH.format("div") + " div.Tensor_mode div.Scalar_mode true_divide.Tensor")
def div(at: Lowering, a: Any, b: Any, rounding_mode: str | None = None) -> Value:
    operands = arithmetic_operands(at, a, b, scales=True)
    if origin(at.node) in (aten._softmax, aten._safe_softmax):  # one division for each row
        return at.b.op("mul", operands[0], at.b.op("reciprocal", operands[1]))
    if not rounding_mode and at.device.type == "cuda" and isinstance(b, int | float) and b:
        return at.b.op("mul", operands[0], at.operand(1 / b, at.wide))  # as eager's kernel does
    if not rounding_mode:
        return at.b.op("div", *operands)
    if is_tensor(b) and operands[1].dtype != at.dtype and example(b).ndim:
        operands = [at.b.cast(x, at.dtype) for x in operands]  # eager rounds the quotient too
    if rounding_mode == "floor":
        return at.b.op("floordiv", *operands)
    return at.b.op("trunc", at.b.op("div", *operands))


lowers(aten, "floor_divide floor_divide.Scalar")(partial(div, rounding_mode="floor"))


@lowers(prims, "fma")
def fma(at: Lowering, a: Any, b: Any, c: Any) -> Value:
    return pointwise("add_alpha", at, c, a, b)


@lowers(aten, "copysign.Tensor copysign.Scalar")
def copysign(at: Lowering, x: Node, sign: Any) -> Value:
    size, is_negative = pointwise("abs", at, x), pointwise("signbit", at, sign)
    return at.b.op("where", is_negative, at.b.op("neg", size), size)


def ignoring_nan(op: str, at: Lowering, a: Node, b: Node) -> Value:
    x, y = at.operand(a, at.dtype), at.operand(b, at.dtype)
    chosen = at.b.op("where", at.b.op("isnan", y), x, at.b.op(op, x, y))
    return at.b.op("where", at.b.op("isnan", x), y, chosen)


lowers(aten, "fmax")(partial(ignoring_nan, "maximum"))
lowers(aten, "fmin")(partial(ignoring_nan, "minimum"))


@lowers(aten, "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def power(at: Lowering, base: Any, exponent: Any) -> Value:
    if at.dtype in FLOATS and exponent in (3, -2):
        x = at.promoted(base)
        square = at.b.op("mul", x, x)
        return at.b.op("mul", square, x) if exponent == 3 else at.b.op("reciprocal", square)
    if at.dtype in FLOATS and exponent in POWERS:
        return pointwise(POWERS[exponent], at, *[base] * (2 if exponent == 2 else 1))
    return pointwise("pow", at, base, exponent)


@lowers(aten, "addcmul")
def addcmul(at: Lowering, x: Any, a: Any, b: Any, value: Any = 1) -> Value:
    return at.b.op("addcmul", *map(at.promoted, (x, a, b)), at.operand(value, at.wide))


@lowers(aten, "addcdiv")
def addcdiv(at: Lowering, x: Any, a: Any, b: Any, value: Any = 1) -> Value:
    quotient = at.b.op("div", at.promoted(a), at.promoted(b))
    return at.b.op("add_alpha", at.promoted(x), quotient, at.operand(value, at.wide))


@lowers(aten, "clamp clamp.Tensor")
def clamp(at: Lowering, x: Any, min: Any = None, max: Any = None) -> Value:
    value = at.operand(x, at.dtype)
    for op, bound in ("maximum", min), ("minimum", max):
        value = value if bound is None else at.b.op(op, value, at.operand(bound, at.dtype))
    return value


@lowers(aten, "where.self")
def where(at: Lowering, condition: Node, a: Any, b: Any) -> Value:
    branches = at.operand(a, at.dtype), at.operand(b, at.dtype)
    return at.b.op("where", at.operand(condition, "bool"), *branches)


@lowers(aten, "_to_copy")
@lowers(prims, "convert_element_type")
def cast(at: Lowering, x: Node, dtype: Any = None, **options: Any) -> Value:
    if options.get("pin_memory"):
        raise UnsupportedError("it pins memory")
    if is_tensor(x) and example(x).device != at.device and x not in at.copied:
        raise UnsupportedError("it moves data between devices")  # in stream order, unlike a number
    return at.operand(x, at.dtype)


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
    if at.dtype in FLOAT8S:
        raise UnsupportedError("Fusewire may not round its 8-bit floats as PyTorch does")
    return at.b.op("matmul", *(at.operand(x, at.dtype) for x in operands))


@lowers(aten, "addmm")
def addmm(at: Lowering, bias: Node, a: Node, b: Node, beta: Any = 1, alpha: Any = 1) -> Value:
    if beta == 1 and alpha == 1 and str(example(bias).shape) == str(example(b).shape[1:]):
        return matmul(at, a, b, bias)
    if at.dtype != at.wide:
        raise UnsupportedError("its product would be rounded before it is scaled and added to")
    if alpha == 0:
        raise UnsupportedError("its product is multiplied by 0")
    product = at.b.op("mul", matmul(at, a, b), at.promoted(alpha))
    if beta == 0:
        return product
    return at.b.op("add_alpha", product, at.promoted(bias), at.promoted(beta))
