/* Integers are computed in 64 bits, and wrap when they are stored. Floats are held in doubles. For
 * f32 and narrower floats each step is rounded to f32, which gives the bits of f32 arithmetic
 * because a double has more than twice its digits. */
#include "runtime/reference/scalar.h"

#include <math.h>

static Scalar integer(int64_t value) { return (Scalar){.i = value}; }
static Scalar wrapped(uint64_t bits) { return integer((int64_t)bits); }
static Scalar real(double value) { return (Scalar){.f = value}; }

/* Integers */

static uint64_t magnitude(int64_t x) { return x < 0 ? -(uint64_t)x : (uint64_t)x; }

static int64_t truncated_quotient(int64_t a, int64_t b) {
    if (b == 0) return 0;
    return b == -1 ? (int64_t)-(uint64_t)a : a / b;
}

static int64_t truncated_remainder(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

static bool truncation_rounds_up(int64_t a, int64_t b) {
    return truncated_remainder(a, b) != 0 && (a < 0) != (b < 0);
}

static uint64_t integer_power(uint64_t base, uint64_t exponent) {
    uint64_t result = 1, square = base;
    for (uint64_t rest = exponent; rest != 0; rest /= 2, square *= square)
        if (rest % 2 != 0) result *= square;
    return result;
}

static uint64_t common_divisor(uint64_t a, uint64_t b) {
    while (b != 0) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static int64_t arithmetic_shift(int64_t x, int64_t count) {
    return x < 0 ? ~(~x >> count) : x >> count;
}

/* Floats */

static double narrow(bool single, double x) { return single ? (double)(float)x : x; }

static double float_maximum(double a, double b) {
    if (isnan(a) || isnan(b)) return NAN;
    return a > b || (a == b && signbit(b)) ? a : b;
}

static double float_remainder(bool single, double a, double b) {
    double rest = fmod(a, b);
    if (rest == 0) return copysign(0, b);
    return (rest < 0) != (b < 0) ? narrow(single, rest + b) : rest;
}

static double float_floordiv(bool single, double a, double b) {
    if (b == 0) return a / b;
    double rest = fmod(a, b), quotient = narrow(single, narrow(single, a - rest) / b);
    if (rest != 0 && (rest < 0) != (b < 0)) quotient = narrow(single, quotient - 1);
    if (quotient == 0) return copysign(0, a / b);
    /* The division was of a multiple of b, but its rounding can leave it just off an integer. */
    double whole = floor(quotient);
    return quotient - whole > 0.5 ? whole + 1 : whole;
}

static double interpolate(bool single, double a, double b, double weight) {
    double span = narrow(single, b - a);
    if (fabs(weight) < 0.5) return a + narrow(single, weight * span);
    return b - narrow(single, span * narrow(single, 1 - weight));
}

/* The x for which erf(x) is `below` and erfc(x) is `above`, by Newton's method on whichever of the
 * two is the smaller and so the more precise. Both iterations are monotonic. */
static long double solve_erf(long double below, long double above) {
    if (!(above > 0)) return above == 0 ? INFINITY : NAN;
    bool tail = above < below;
    long double x = tail ? sqrtl(-logl(above)) : 0;
    for (int i = 0; i < 64; i++) {
        long double slope = M_2_SQRTPIl * expl(-x * x);
        long double step = (tail ? logl(erfcl(x) / above) * erfcl(x) : below - erfl(x)) / slope;
        x += step;
        if (fabsl(step) <= x * 0x1p-40L) break;
    }
    return x;
}

static double inverse_erf(double y) {
    long double below = fabsl(y);
    return copysign((double)solve_erf(below, 1 - below), y);
}

static double inverse_erfc(double y) {
    return (double)(y > 1 ? -solve_erf(y - 1.0L, 2.0L - y) : solve_erf(1.0L - y, y));
}

static double log_gamma(double x) {
    int sign;
    return (double)lgammal_r(x, &sign);
}

/* A math function, in the next wider precision. */
#define WIDER(function, ...) (single ? function(__VA_ARGS__) : (double)function##l(__VA_ARGS__))

static double logistic_divisor(bool single, double x) {
    return narrow(single, 1 + narrow(single, WIDER(exp, -x)));
}

static uint32_t philox_word(uint64_t key, uint64_t low, uint64_t high, uint64_t which) {
    uint32_t words[] = {(uint32_t)low, (uint32_t)(low >> 32), (uint32_t)high,
                        (uint32_t)(high >> 32)};
    for (uint32_t round = 0; round < 10; round++) {
        uint64_t p = (uint64_t)words[0] * 0xD2511F53u, q = (uint64_t)words[2] * 0xCD9E8D57u;
        words[0] = (uint32_t)(q >> 32) ^ words[1] ^ ((uint32_t)key + round * 0x9E3779B9u);
        words[2] = (uint32_t)(p >> 32) ^ words[3] ^ ((uint32_t)(key >> 32) + round * 0xBB67AE85u);
        words[1] = (uint32_t)q;
        words[3] = (uint32_t)p;
    }
    return words[which % 4];
}

/* Ops */

static Scalar apply_before_rounding(Op op, DType dtype, const Scalar *operands) {
    bool floating = dtype_is(dtype, CLASS_FLOAT), single = dtype != DTYPE_F64;
    /* The operands as floats, as signed integers and as bits. An op reads those that apply. */
    double x = operands[0].f, y = operands[1].f, z = operands[2].f;
    int64_t i = operands[0].i, j = operands[1].i;
    uint64_t a = (uint64_t)i, b = (uint64_t)j, c = (uint64_t)operands[2].i;
    uint64_t width = 8 * (uint64_t)dtype_bytes(dtype);

    switch (op) {
    case OP_SET:
    case OP_SEGMENT_SET: return operands[0];
    case OP_WHERE: return operands[i ? 1 : 2];
    case OP_ADD: return floating ? real(x + y) : wrapped(dtype == DTYPE_BOOL ? a | b : a + b);
    case OP_SUB: return floating ? real(x - y) : wrapped(a - b);
    case OP_MUL: return floating ? real(x * y) : wrapped(a * b);
    case OP_DIV: return floating ? real(x / y) : integer(truncated_quotient(i, j));
    case OP_FLOORDIV:
        return floating ? real(float_floordiv(single, x, y))
                        : integer(truncated_quotient(i, j) - truncation_rounds_up(i, j));
    case OP_FMOD: return floating ? real(fmod(x, y)) : integer(truncated_remainder(i, j));
    case OP_REMAINDER:
        return floating ? real(float_remainder(single, x, y))
                        : integer(truncated_remainder(i, j) + (truncation_rounds_up(i, j) ? j : 0));
    case OP_POW: /* glibc's powl gives inf for -inf to the power -2^63 */
        return floating ? real(isinf(x) ? pow(x, y) : WIDER(pow, x, y))
                        : wrapped(j < 0 && magnitude(i) != 1 ? 0 : integer_power(a, magnitude(j)));
    case OP_GCD: return wrapped(common_divisor(magnitude(i), magnitude(j)));
    case OP_MAXIMUM: return floating ? real(float_maximum(x, y)) : integer(i > j ? i : j);
    case OP_MINIMUM: return floating ? real(-float_maximum(-x, -y)) : integer(i < j ? i : j);
    case OP_ATAN2: return real(WIDER(atan2, x, y));
    case OP_NEXTAFTER: return real(single ? nextafterf((float)x, (float)y) : nextafter(x, y));
    case OP_LERP: return real(interpolate(single, x, y, z));
    case OP_ADD_ALPHA: return floating ? real(x + narrow(single, y * z)) : wrapped(a + b * c);
    case OP_SUB_ALPHA: return floating ? real(x - narrow(single, y * z)) : wrapped(a - b * c);
    case OP_ADDCMUL:
        return floating ? real(x + narrow(single, narrow(single, operands[3].f * y) * z))
                        : wrapped(a + (uint64_t)operands[3].i * b * c);
    case OP_NEG: return floating ? real(-x) : wrapped(-a);
    case OP_ABS: return floating ? real(fabs(x)) : wrapped(magnitude(i));
    case OP_SIGN: return floating ? real((x > 0) - (x < 0)) : integer((i > 0) - (i < 0));
    case OP_RELU: return floating ? real(float_maximum(x, 0)) : integer(i > 0 ? i : 0);
    case OP_CEIL: return floating ? real(ceil(x)) : operands[0];
    case OP_FLOOR: return floating ? real(floor(x)) : operands[0];
    case OP_ROUND: return floating ? real(nearbyint(x)) : operands[0];
    case OP_TRUNC: return floating ? real(trunc(x)) : operands[0];
    case OP_FRAC: return floating ? real(x - trunc(x)) : integer(0);
    case OP_RECIPROCAL: return real(1 / x);
    case OP_SQRT: return real(sqrt(x));
    case OP_RSQRT: return real((double)(1 / sqrtl(x)));
    case OP_SIGMOID: return real(1 / logistic_divisor(single, x));
    case OP_SILU: return real(x / logistic_divisor(single, x));
    case OP_EXP: return real(WIDER(exp, x));
    case OP_EXP2: return real(WIDER(exp2, x));
    case OP_EXPM1: return real(WIDER(expm1, x));
    case OP_LOG: return real(WIDER(log, x));
    case OP_LOG2: return real(WIDER(log2, x));
    case OP_LOG10: return real(WIDER(log10, x));
    case OP_LOG1P: return real(WIDER(log1p, x));
    case OP_SIN: return real(WIDER(sin, x));
    case OP_COS: return real(WIDER(cos, x));
    case OP_TAN: return real(WIDER(tan, x));
    case OP_ASIN: return real(WIDER(asin, x));
    case OP_ACOS: return real(WIDER(acos, x));
    case OP_ATAN: return real(WIDER(atan, x));
    case OP_SINH: return real(WIDER(sinh, x));
    case OP_COSH: return real(WIDER(cosh, x));
    case OP_TANH: return real(WIDER(tanh, x));
    case OP_ASINH: return real(WIDER(asinh, x));
    case OP_ACOSH: return real(WIDER(acosh, x));
    case OP_ATANH: return real(WIDER(atanh, x));
    case OP_ERF: return real(WIDER(erf, x));
    case OP_ERFC: return real(WIDER(erfc, x));
    case OP_ERFINV: return real(inverse_erf(x));
    case OP_ERFCINV: return real(inverse_erfc(x));
    case OP_LGAMMA: return real(log_gamma(x));
    case OP_BITWISE_NOT: return wrapped(dtype == DTYPE_BOOL ? a ^ 1 : ~a);
    case OP_BITWISE_AND: return wrapped(a & b);
    case OP_BITWISE_OR: return wrapped(a | b);
    case OP_BITWISE_XOR: return wrapped(a ^ b);
    case OP_LEFT_SHIFT: return wrapped(b < width ? a << b : 0);
    case OP_RIGHT_SHIFT: return integer(arithmetic_shift(i, b < width ? j : 63));
    case OP_LOGICAL_SHIFT: return wrapped(b < width ? (a & UINT64_MAX >> (64 - width)) >> b : 0);
    case OP_PHILOX: return wrapped(philox_word(a, b, c, (uint64_t)operands[3].i));
    case OP_EQ: return integer(floating ? x == y : i == j);
    case OP_NE: return integer(floating ? x != y : i != j);
    case OP_LT: return integer(floating ? x < y : i < j);
    case OP_LE: return integer(floating ? x <= y : i <= j);
    case OP_GT: return integer(floating ? x > y : i > j);
    case OP_GE: return integer(floating ? x >= y : i >= j);
    case OP_LOGICAL_NOT: return integer(floating ? x == 0 : i == 0);
    case OP_LOGICAL_AND: return integer(floating ? x != 0 && y != 0 : i != 0 && j != 0);
    case OP_LOGICAL_OR: return integer(floating ? x != 0 || y != 0 : i != 0 || j != 0);
    case OP_SIGNBIT: return integer(floating ? signbit(x) != 0 : i < 0);
    case OP_ISFINITE: return integer(!floating || isfinite(x));
    case OP_ISINF: return integer(floating && isinf(x));
    case OP_ISNAN: return integer(floating && isnan(x));
    case OP_ISNEGINF: return integer(floating && x == -INFINITY);
    case OP_ISPOSINF: return integer(floating && x == INFINITY);
    case OP_ISREAL: return integer(1);
    case OP_CAST:
    case OP_BITCAST:
    case OP_INPUT:
    case OP_CONSTANT:
    case OP_SIZE:
    case OP_IOTA:
    case OP_BROADCAST:
    case OP_PERMUTE:
    case OP_RESHAPE:
    case OP_SQUEEZE:
    case OP_SLICE:
    case OP_FLIP:
    case OP_CAT:
    case OP_PAD:
    case OP_SUM:
    case OP_PROD:
    case OP_MAX:
    case OP_MIN:
    case OP_MEAN:
    case OP_VAR:
    case OP_CUMSUM:
    case OP_CUMPROD:
    case OP_CUMMAX:
    case OP_CUMMIN:
    case OP_LOGCUMSUMEXP:
    case OP_GATHER:
    case OP_SCATTER:
    case OP_INDEX_COPY:
    case OP_RANGE_SUM:
    case OP_ARGMAX:
    case OP_ARGMIN:
    case OP_SORT:
    case OP_TOPK:
    case OP_SORT_KEYS:
    case OP_MATMUL:
    case OP_RESULT:
    case OP_ATTENTION:
    case OP_TMEM_PROBE:
    case OP_TMEM_MATMUL:
    case OP_TMEM_CHAIN: break;
    }
    return integer(0);
}

/* Most ops do to a u64 what they do to the i64 with its bits. */
static Scalar apply_to_u64(Op op, const Scalar *operands) {
    uint64_t a = (uint64_t)operands[0].i, b = (uint64_t)operands[1].i;
    switch (op) {
    case OP_DIV:
    case OP_FLOORDIV: return wrapped(b ? a / b : 0);
    case OP_FMOD:
    case OP_REMAINDER: return wrapped(b ? a % b : 0);
    case OP_POW: return wrapped(integer_power(a, b));
    case OP_GCD: return wrapped(common_divisor(a, b));
    case OP_MAXIMUM: return wrapped(a > b ? a : b);
    case OP_MINIMUM: return wrapped(a < b ? a : b);
    case OP_ABS:
    case OP_RELU: return operands[0];
    case OP_SIGN: return integer(a != 0);
    case OP_RIGHT_SHIFT: return wrapped(b < 64 ? a >> b : 0);
    case OP_LT: return integer(a < b);
    case OP_LE: return integer(a <= b);
    case OP_GT: return integer(a > b);
    case OP_GE: return integer(a >= b);
    case OP_SIGNBIT: return integer(0);
    default: return apply_before_rounding(op, DTYPE_U64, operands);
    }
}

Scalar reference_apply(Op op, DType dtype, const Scalar *operands) {
    if (dtype == DTYPE_U64) return apply_to_u64(op, operands);
    Scalar result = apply_before_rounding(op, dtype, operands);
    bool gives_float = op_kind(op) == KIND_POINTWISE && dtype_is(dtype, CLASS_FLOAT);
    return gives_float ? real(narrow(dtype != DTYPE_F64, result.f)) : result;
}

/* Casts */

/* Folds the bits that a double cannot hold into the last that it can. A later rounding to a
 * narrower float then goes the way that it would have from the integer. */
static uint64_t rounded_to_odd(uint64_t bits) {
    return bits >> 53 != 0 && bits % 2048 != 0 ? bits / 2048 * 2048 | 2048 : bits;
}

static Scalar saturated(DType to, double value) {
    if (isnan(value)) return integer(0);
    if (value <= (double)dtype_lowest(to)) return integer(dtype_lowest(to));
    if (value >= (double)(uint64_t)dtype_highest(to)) return integer(dtype_highest(to));
    return value < 0 ? integer((int64_t)value) : wrapped((uint64_t)value);
}

Scalar reference_cast(DType from, DType to, Scalar value) {
    bool from_float = dtype_is(from, CLASS_FLOAT);
    if (to == DTYPE_BOOL) return integer(from_float ? value.f != 0 : value.i != 0);
    if (from_float == dtype_is(to, CLASS_FLOAT)) return value;
    if (from_float) return saturated(to, value.f);
    bool negative = dtype_is(from, CLASS_SIGNED) && value.i < 0;
    uint64_t bits = negative ? magnitude(value.i) : (uint64_t)value.i;
    double size = (double)(to == DTYPE_F64 ? bits : rounded_to_odd(bits));
    return real(negative ? -size : size);
}
