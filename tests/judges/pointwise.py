"""What NumPy and SciPy give for the pointwise ops, under the rules of docs/language.md."""

import ml_dtypes
import numpy as np
from batch import DTYPES, NAMES, Batch, is_float, rounded, widened
from scipy import special

ULPS = 8  # CUDA's math library documents at most 6 for these functions
SCIPY_ERROR = 2e-13  # relative; it has nothing wider than f64


def special_values(dtype):
    if dtype == np.bool_:
        return np.array([False, True])
    if not is_float(dtype):
        info = np.iinfo(dtype)
        magnitudes = [0, 1, 2, 3, 7, 11, 12, 100, info.bits - 1, info.bits, info.bits + 1, info.max]
        # The last few lie just past a tie of some float type.
        magnitudes += [257, 2049, 65520, 2**24 + 2**16 + 1, 2**24 + 1, 2**60 + 2**36 + 1]
        magnitudes += [2**63, 2**63 + 2**55 + 1, 2**63 + 2**39 + 1]
        values = {*magnitudes, *(-m for m in magnitudes), info.min}
        return np.array(sorted(v for v in values if info.min <= v <= info.max), dtype)
    info = ml_dtypes.finfo(dtype)
    magnitudes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 20, 87, 127.5, 256, 65520, 2**31, 2**63, np.inf]
    magnitudes += [info.smallest_subnormal, info.smallest_normal, info.max, 1 - float(info.epsneg)]
    magnitudes += [1 + 2**-n + 2**-40 for n in (3, 4, 8, 11)]  # which two roundings would get wrong
    magnitudes = np.unique(rounded([float(m) for m in magnitudes], dtype).astype(np.float64))
    return np.concatenate([magnitudes, -magnitudes, [np.nan]]).astype(dtype)


def random_values(rng, dtype, count):
    """Half are modest, and half are any bits."""
    if dtype == np.bool_:
        return rng.random(count) < 0.5
    bits = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    if is_float(dtype):
        bits = np.where(np.isnan(bits), dtype(np.nan), bits)  # none that signals
    modest = rng.standard_normal(count) if is_float(dtype) else rng.integers(-9, 10, count)
    return np.where(rng.random(count) < 0.5, modest.astype(dtype), bits)


def operands(dtype):
    """Four arrays. The first two hold every pair of special values."""
    rng = np.random.default_rng(0)
    values = special_values(dtype)
    columns = [np.repeat(values, len(values)), np.tile(values, len(values))]
    columns += [rng.permutation(column) for column in columns]
    return [np.concatenate([column, random_values(rng, dtype, 1001)]) for column in columns]


# Where NumPy has another rule, or none


def maximum(a, b):
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def minimum(a, b):
    return np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b))


def with_python_integers(function):
    def apply(a, b):
        results = [function(x, y) % 2**64 for x, y in zip(a.tolist(), b.tolist(), strict=True)]
        return np.array(results, np.uint64).astype(a.dtype)

    return apply


@with_python_integers
def truncated_quotient(a, b):
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@with_python_integers
def integer_power(a, b):
    return pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0


def logical_right_shift(a, b):
    return np.right_shift(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}")).view(a.dtype)


def cast(x, dtype):
    if not is_float(x.dtype) or is_float(dtype) or dtype == np.bool_:
        return rounded(x, dtype)
    info = np.iinfo(dtype)
    return np.clip(np.nan_to_num(widened(x).astype(np.longdouble)), info.min, info.max).astype(
        dtype
    )


def logistic(numerator, x, computed):
    """numerator / (1 + exp(-x)), where the exponential overflows as it does in `computed`."""
    power = np.exp(-x)
    return numerator / (1 + np.where(power > np.finfo(computed).max, np.inf, power))


def lgamma(x):
    tiny = np.abs(x) < 1e-300  # SciPy overflows on the way
    return np.where(np.isinf(x), np.inf, np.where(tiny, -np.log(np.abs(x)), special.gammaln(x)))


def erfcinv(x):
    # SciPy halves its argument, and so loses the smallest.
    tail = -special.ndtri_exp(np.log(x) - np.log(2)) / np.sqrt(2)
    return np.where(x < 1e-300, tail, special.erfcinv(x))


def lerp(a, b, w):
    return np.where(np.abs(w) < 0.5, a + w * (b - a), b - (b - a) * (1 - w))


def same(x):
    return x


# Each table is by number of operands.

ANY = {
    1: dict(set=same, segment_set=same, logical_not=np.logical_not, signbit=np.signbit)
    | dict(isfinite=np.isfinite, isinf=np.isinf, isnan=np.isnan, isreal=np.isreal)
    | dict(isneginf=np.isneginf, isposinf=np.isposinf),
    2: dict(add=np.add, mul=np.multiply, maximum=maximum, minimum=minimum)
    | dict(eq=np.equal, ne=np.not_equal, lt=np.less, le=np.less_equal, gt=np.greater)
    | dict(ge=np.greater_equal, logical_and=np.logical_and, logical_or=np.logical_or),
    3: dict(clamp=lambda x, low, high: minimum(maximum(x, low), high))
    | dict(threshold=lambda x, limit, value: np.where(x <= limit, value, x)),
}
NUMBER = {
    1: dict(neg=np.negative, abs=np.abs, sign=lambda x: np.where(np.isnan(x), 0, np.sign(x)))
    | dict(relu=lambda x: maximum(x, np.zeros_like(x)), frac=lambda x: x - np.trunc(x))
    | dict(ceil=np.ceil, floor=np.floor, round=np.round, trunc=np.trunc),
    2: dict(sub=np.subtract, floordiv=np.floor_divide, remainder=np.remainder)
    | dict(fmod=np.fmod, mod=np.fmod),
    3: dict(add_alpha=lambda a, b, s: a + b * s, sub_alpha=lambda a, b, s: a - b * s),
    4: dict(addcmul=lambda a, b, c, s: a + (s * b) * c),
}
BITS = {
    1: dict(bitwise_not=np.invert),
    2: dict(bitwise_and=np.bitwise_and, bitwise_or=np.bitwise_or, bitwise_xor=np.bitwise_xor),
}
INTEGER = {
    2: dict(div=truncated_quotient, pow=integer_power, gcd=np.gcd)
    | dict(bitwise_left_shift=np.left_shift, bitwise_right_shift=np.right_shift)
    | dict(logical_right_shift=logical_right_shift),
}
FLOAT = {
    1: dict(reciprocal=np.reciprocal, sqrt=np.sqrt),
    2: dict(div=np.divide, truediv=np.divide),
    3: dict(lerp=lerp),
}
WIDE_FLOAT = {2: dict(nextafter=np.nextafter)}


def power(x, y):
    """glibc's long double pow gives inf, not 0, for -inf to the power -2**63."""
    return np.where(np.isinf(x), np.power(np.float64(x), np.float64(y)), np.power(x, y))


def erfinv(x):
    """SciPy drops the sign of -0."""
    return np.copysign(special.erfinv(x), x)


FROM_NUMPY = {
    1: {
        name: getattr(np, name)
        for name in ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p"]
    }
    | {name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]}
    | {
        f"a{name}": getattr(np, f"arc{name}")
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
    }
    | dict(rsqrt=lambda x: 1 / np.sqrt(x)),
    2: dict(pow=power, atan2=np.arctan2),
}
FROM_SCIPY = dict(erf=special.erf, erfc=special.erfc, erfinv=erfinv, erfcinv=erfcinv, lgamma=lgamma)


def exact_ops(dtype):
    if dtype == np.bool_:
        tables = [ANY, BITS]
    elif not is_float(dtype):
        tables = [ANY, NUMBER, BITS, INTEGER]
    else:
        tables = [ANY, NUMBER, FLOAT] + [WIDE_FLOAT] * (np.dtype(dtype).itemsize > 2)
    return [(op, n, f) for table in tables for n, ops in table.items() for op, f in ops.items()]


def add_exact(batch, call, function, arrays):
    result = function(*map(widened, arrays))
    batch.exact(call, result if result.dtype == np.bool_ else rounded(result, arrays[0].dtype))


def add_near(batch, call, true, dtype, relative=0, absolute=0):
    info = np.finfo(widened(np.zeros(1, dtype)).dtype)
    true = np.asarray(true, np.longdouble)
    error = np.abs(true) * max(ULPS * info.eps, relative) + absolute
    # A zero keeps its sign, and a subnormal has no relative error to speak of.
    batch.near(call, true, dtype, error + (true != 0) * ULPS * info.smallest_subnormal)


def precise(x):
    return widened(x).astype(np.longdouble)


def start_batch(arrays):
    return Batch(**{name: ("[N]", x) for name, x in zip("abcd", arrays, strict=False)})


def exact_batch(dtype):
    a, b, c, d = arrays = operands(dtype)
    batch = start_batch(arrays)
    for op, count, function in exact_ops(dtype):
        add_exact(batch, f"{op}({', '.join('abcd'[:count])})", function, arrays[:count])
    batch.exact("where(lt(c, d), a, b)", np.where(c < d, a, b))
    for name, target in DTYPES.items():
        batch.exact(f"cast(a, dtype={name})", cast(a, target))
        there_and_back = f"cast(cast(b, dtype={name}), dtype={NAMES[b.dtype]})"
        batch.exact(there_and_back, cast(cast(b, target), dtype))
    return batch


def bitcast_batch(dtype):
    a = random_values(np.random.default_rng(5), dtype, 3 * 40).reshape(3, 40)
    batch = Batch(a=("[3, N]", a))
    for name, target in DTYPES.items():
        if target != np.bool_:
            batch.exact(f"bitcast(a, dtype={name})", a.view(target))
    turned = np.ascontiguousarray(a[:2].T)
    call = "bitcast(permute(slice(a, dim=0, stop=2), dims=[1, 0]), dtype=i16)"
    batch.exact(call, turned.view(np.int16))
    batch.exact("bitcast(slice(a, dim=1, stop=0), dtype=u32)", np.zeros((3, 0), np.uint32))
    return batch


def approximate_batch(dtype):
    a, b = arrays = operands(dtype)[:2]
    batch = start_batch(arrays)
    for count, ops in FROM_NUMPY.items():
        for op, function in ops.items():
            call = f"{op}({', '.join('ab'[:count])})"
            add_near(batch, call, function(*map(precise, arrays[:count])), dtype)
    info = np.finfo(widened(a).dtype)
    add_near(batch, "sigmoid(a)", logistic(1, precise(a), info.dtype), dtype)
    add_near(batch, "silu(a)", logistic(precise(a), precise(a), info.dtype), dtype)
    for op, function in FROM_SCIPY.items():
        # Libraries bound only the absolute error of lgamma around its zeros.
        absolute = 4 * ULPS * info.eps if op == "lgamma" else info.smallest_normal * (a != 0)
        add_near(batch, f"{op}(a)", function(a.astype(np.float64)), dtype, SCIPY_ERROR, absolute)
    return batch


def literal_batch(dtype):
    """The operands that tempt a compiler to simplify."""
    a = np.concatenate([special_values(dtype), random_values(np.random.default_rng(1), dtype, 99)])
    batch = start_batch([a])
    if dtype == np.bool_:
        literals = [False, True]
    elif is_float(dtype):
        literals = [0.0, -0.0, 1.0, -1.0, 3.0, np.inf, np.nan]
    else:
        literals = [n for n in (0, 1, -1, 4, -3) if n >= np.iinfo(dtype).min]
        literals += [2**64 - 3] * (dtype == np.uint64)
    tempting = "add sub mul div floordiv remainder pow maximum bitwise_and bitwise_right_shift"
    for op, count, function in exact_ops(dtype):
        if count != 2:
            continue
        if op in [*tempting.split(), "eq", "le", "bitwise_xor"]:
            add_exact(batch, f"{op}(a, a)", function, [a, a])
        for literal in literals if op in tempting.split() else []:
            text, b = str(literal).lower(), rounded(np.full(a.shape, literal), dtype)
            add_exact(batch, f"{op}(a, {text})", function, [a, b])
            if op in ("sub", "div"):
                add_exact(batch, f"{op}({text}, a)", function, [b, a])
    for exponent in (0, 0.5, 1, 2, -1) if is_float(dtype) else ():
        true = np.power(precise(a), np.full(a.shape, exponent, np.longdouble))
        add_near(batch, f"pow(a, {exponent})", true, dtype)
    return batch
