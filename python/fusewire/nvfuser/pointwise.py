"""The pointwise ops of `fd.ops`."""

from collections.abc import Callable, Sequence
from typing import Any

from fusewire.builder import Size, Value, size_formula
from fusewire.dtypes import FLOATS, widened
from fusewire.nvfuser.datatypes import BY_NAME, DataType, dtype_name
from fusewire.nvfuser.recording import LONGEST_SIZE, Recorder, recorded
from fusewire.nvfuser.values import Operand, Scalar, Tensor

TRUNCATED = "max({0}, 0) // {1} - max(-{0}, 0) // {1}"
# Integer ops whose results can still be sizes. A size's divisor must be positive.
SIZE_FORMULAS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": TRUNCATED,
    "fmod": f"{{0}} - ({TRUNCATED}) * {{1}}",
    "remainder": "{0} % {1}",
    "maximum": "max({0}, {1})",
    "minimum": "min({0}, {1})",
    "neg": "-{0}",
    "abs": "max({0}, -{0})",
}

Rule = Callable[[str], str]  # from the promoted dtype to the one that the op computes in


def as_it_is(dtype: str) -> str:
    return dtype


def as_float(dtype: str) -> str:
    return widened(dtype) if dtype in FLOATS else "f32"


def named(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    method.__name__ = method.__qualname__ = name
    return recorded(method)


def unary(name: str, rule: Rule = as_float) -> Callable[..., Any]:
    def apply(self: "Pointwise", arg: Operand) -> Tensor | Scalar:
        return self._pointwise(name, rule, arg)

    return named(name, apply)


def keeping(name: str) -> Callable[..., Any]:
    """An op that gives its operand's dtype, even one that it is not defined on."""

    def apply(self: "Pointwise", arg: Operand) -> Tensor | Scalar:
        own = self._dtype(arg)
        dtype = as_float(own) if name == "silu" else "i32" if own == "bool" else own
        value = self._b.cast(self._b.op(name, self._as(arg, dtype)), own)
        return self._result(value, [arg], name)

    return named(name, apply)


def binary(name: str, rule: Rule = widened, op: str | None = None) -> Callable[..., Any]:
    def apply(self: "Pointwise", lhs: Operand, rhs: Operand) -> Tensor | Scalar:
        return self._pointwise(op or name, rule, lhs, rhs)

    return named(name, apply)


class Pointwise(Recorder):
    def _result(self, value: Value, operands: Sequence[Operand], op: str = "") -> Tensor | Scalar:
        """Ops on scalars alone give scalars."""
        if any(isinstance(operand, Tensor) for operand in operands):
            return self._wrap(value)
        sizes = [x._size if isinstance(x, Scalar) else x for x in operands]
        known: list[Size] = [size for size in sizes if isinstance(size, int | str)]
        if value.dtype not in ("i32", "i64") or len(known) < len(sizes):
            return Scalar(self._fd, value)
        if op not in SIZE_FORMULAS:
            return Scalar(self._fd, value, size=known[0] if op in ("set", "cast") else None)
        size = size_formula(SIZE_FORMULAS[op], *(int(k) if k in (0, 1) else k for k in known))
        return Scalar(self._fd, value, size=size if len(str(size)) < LONGEST_SIZE else None)

    def _pointwise(self, op: str, rule: Rule, *operands: Operand) -> Tensor | Scalar:
        dtype = rule(self._promoted(operands))
        return self._result(self._b.op(op, *(self._as(x, dtype) for x in operands)), operands, op)

    abs, ceil, floor, round = map(keeping, ("abs", "ceil", "floor", "round"))
    trunc, frac, relu, silu, sign = map(keeping, ("trunc", "frac", "relu", "silu", "sign"))
    neg = unary("neg", widened)
    set, segment_set = unary("set", as_it_is), unary("segment_set", as_it_is)
    reciprocal, sqrt, rsqrt, sigmoid = map(unary, ("reciprocal", "sqrt", "rsqrt", "sigmoid"))
    exp, exp2, expm1, lgamma = map(unary, ("exp", "exp2", "expm1", "lgamma"))
    log, log2, log10, log1p = map(unary, ("log", "log2", "log10", "log1p"))
    sin, cos, tan, asin, acos, atan = map(unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
    sinh, cosh, tanh = map(unary, ("sinh", "cosh", "tanh"))
    asinh, acosh, atanh = map(unary, ("asinh", "acosh", "atanh"))
    erf, erfc, erfinv, erfcinv = map(unary, ("erf", "erfc", "erfinv", "erfcinv"))
    signbit, isfinite = unary("signbit", as_it_is), unary("isfinite", as_it_is)
    isinf, isnan, isreal = (unary(name, as_it_is) for name in ("isinf", "isnan", "isreal"))
    isneginf, isposinf = unary("isneginf", as_it_is), unary("isposinf", as_it_is)
    logical_not, bitwise_not = unary("logical_not", as_it_is), unary("bitwise_not", as_it_is)

    add, sub, mul, div, pow = map(binary, ("add", "sub", "mul", "div", "pow"))
    fmod, remainder, gcd = map(binary, ("fmod", "remainder", "gcd"))
    mod = binary("mod", op="fmod")
    maximum, minimum = map(binary, ("maximum", "minimum"))
    truediv, atan2 = binary("truediv", as_float), binary("atan2", as_float)
    nextafter = binary("nextafter", as_it_is)
    eq, ne, lt, le, gt, ge = map(binary, ("eq", "ne", "lt", "le", "gt", "ge"))
    logical_and, logical_or = map(binary, ("logical_and", "logical_or"))
    bitwise_and, bitwise_or = map(binary, ("bitwise_and", "bitwise_or"))
    bitwise_xor, logical_right_shift = map(binary, ("bitwise_xor", "logical_right_shift"))
    bitwise_left_shift = binary("bitwise_left_shift")
    bitwise_right_shift = binary("bitwise_right_shift")

    @recorded
    def real(self, arg: Operand) -> Tensor | Scalar:
        return self.cast(arg, BY_NAME[self._dtype(arg)])

    @recorded
    def cast(self, arg: Operand, dtype: DataType) -> Tensor | Scalar:
        value = self._as(arg, dtype_name(dtype))
        if isinstance(arg, Tensor) and value is arg._value:
            return self._view(arg, value)
        return self._result(value, [arg], "cast")

    @recorded
    def where(self, cond: Operand, a: Operand, b: Operand) -> Tensor | Scalar:
        dtype, condition = self._promoted([a, b]), self._as(cond, self._dtype(cond))
        chosen = self._b.op("where", condition, self._as(a, dtype), self._as(b, dtype))
        return self._result(chosen, [cond, a, b])

    @recorded
    def lerp(self, start: Operand, end: Operand, weight: Operand) -> Tensor | Scalar:
        return self._pointwise("lerp", as_float, start, end, weight)

    @recorded
    def add_alpha(self, a: Operand, b: Operand, alpha: Operand) -> Tensor | Scalar:
        return self._pointwise("add_alpha", widened, a, b, alpha)

    @recorded
    def sub_alpha(self, a: Operand, b: Operand, alpha: Operand) -> Tensor | Scalar:
        return self._pointwise("sub_alpha", widened, a, b, alpha)

    @recorded
    def addcmul(self, a: Operand, b: Operand, c: Operand, s: Operand) -> Tensor | Scalar:
        return self._pointwise("addcmul", widened, a, b, c, s)

    @recorded
    def clamp(
        self, x: Operand, lo: Operand | None = None, hi: Operand | None = None
    ) -> Tensor | Scalar:
        value = self._as(x, self._dtype(x))
        bounds = {op: b for op, b in (("maximum", lo), ("minimum", hi)) if b is not None}
        for op, bound in bounds.items():
            value = self._b.op(op, value, self._as(bound, value.dtype))
        return self._result(value, [x, *bounds.values()])

    @recorded
    def threshold(self, x: Operand, threshold: Operand, value: Operand) -> Tensor | Scalar:
        operands = [x, threshold, value]
        converted = (self._as(operand, self._dtype(x)) for operand in operands)
        return self._result(self._b.op("threshold", *converted), operands)
