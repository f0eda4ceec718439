/* Floating-point arithmetic. Each operation is done in double and rounded to its type, which gives
 * the bits of a single rounding: a double has more than twice the precision of the narrower types.
 * Approximate instructions are rounded from the host's double function. */
#include "sim/arithmetic/numbers.h"
#include "sim/forms.h"

#include <fenv.h>

static uint64_t round_to_half(PtxType type, double value, Rounding rounding) {
    if (isnan(value)) return 0x7FFF;
    uint64_t bits = type == PTX_F16 ? f16_from_double(value) : bf16_from_double(value);
    if (rounding <= ROUND_NEAREST) return bits;
    bool away = rounding == (value > 0 ? ROUND_UP : ROUND_DOWN);
    double excess = fabs(real_of(type, bits, false)) - fabs(value);
    return away && excess < 0 ? bits + 1 : !away && excess > 0 ? bits - 1 : bits;
}

static inline uint64_t round_plainly(const Instruction *in, PtxType type, double value) {
    if (type == PTX_F32) return isnan(value) ? 0x7FFFFFFF : float_bits((float)value);
    if (type == PTX_F64) return double_bits(value);
    return round_to_half(type, value, in->modifier[MOD_ROUND]);
}

uint64_t sim_round(const Instruction *in, PtxType type, double value) {
    if (in->modifier[MOD_SAT]) value = value > 1 ? 1 : value > 0 ? value : 0;
    if (in->modifier[MOD_RELU] && value <= 0) value = 0;
    uint64_t bits = round_plainly(in, type, value);
    if (in->modifier[MOD_SATFINITE] && isinf(real_of(type, bits, false))) return bits - 1;
    /* A conversion flushes only f32. */
    if (in->modifier[MOD_FTZ] && (type == PTX_F32 || in->type == in->source_type))
        return round_plainly(in, type, real_of(type, bits, true));
    return bits;
}

typedef double RealFunction(const Instruction *in, double x, double y, double z);

static inline uint64_t apply_once(const Instruction *in, PtxType type, RealFunction *function,
                                  uint64_t a, uint64_t b, uint64_t c) {
    bool flush = in->modifier[MOD_FTZ];
    return sim_round(
        in, type,
        function(in, real_of(type, a, flush), real_of(type, b, flush), real_of(type, c, flush)));
}

static inline uint64_t apply(const Instruction *in, RealFunction *function, uint64_t a, uint64_t b,
                             uint64_t c) {
    if (in->type == PTX_F32) return apply_once(in, PTX_F32, function, a, b, c);
    PtxType type = element_type(in->type);
    uint64_t low = apply_once(in, type, function, a, b, c);
    if (in->type == PTX_F32X2)
        return apply_once(in, type, function, a >> 32, b >> 32, c >> 32) << 32 | low;
    if (!is_pair(in->type)) return low;
    return apply_once(in, type, function, a >> 16, b >> 16, c >> 16) << 16 | low;
}

/* Defines the Compute `name` from an expression in `in` and the doubles x, y and z. */
#define REALWISE(name, expression)                                                        \
    static inline double name##_of(const Instruction *in, double x, double y, double z) { \
        (void)in, (void)x, (void)y, (void)z;                                              \
        return (expression);                                                              \
    }                                                                                     \
    LANEWISE(name, apply(in, name##_of, a, b, c))

/* Halves have no fma on the host. Their product is exact in double; the sum is rounded to odd, so
 * that the later rounding still sees on which side of a tie it lay. */
static inline double fused(PtxType type, double x, double y, double z) {
    if (type == PTX_F32) return fmaf((float)x, (float)y, (float)z);
    if (type == PTX_F64) return fma(x, y, z);
    double product = x * y, sum = product + z, part = sum - product;
    double lost = (product - (sum - part)) + (z - part);
    if (!isfinite(sum) || lost == 0 || double_bits(sum) & 1) return sum;
    return nextafter(sum, lost > 0 ? INFINITY : -INFINITY);
}

/* -0 is below +0, and a NaN loses to a number unless the instruction has .NaN. */
static double extreme_of_two(const Instruction *in, bool least, double x, double y) {
    if (isnan(x) || isnan(y)) return in->modifier[MOD_NAN] ? NAN : isnan(x) ? y : x;
    bool less = x < y || (x == y && signbit(x));
    return less == least ? x : y;
}

static double extreme(const Instruction *in, double x, double y, double z) {
    bool negative = !signbit(x) != !signbit(y);
    if (in->modifier[MOD_ABS]) x = fabs(x), y = fabs(y), z = fabs(z);
    double result = extreme_of_two(in, in->variant == 0, x, y);
    if (in->source_count == 3) result = extreme_of_two(in, in->variant == 0, result, z);
    return in->modifier[MOD_XORSIGN] && negative ? -result : result;
}

REALWISE(add, x + y)
REALWISE(subtract, x - y)
REALWISE(multiply, (x * y))
REALWISE(multiply_add, fused(element_type(in->type), x, y, z))
REALWISE(divide, x / y)
REALWISE(divide_roughly, fabs(y) > 0x1p126 ? x * copysign(0, y) : x / y)
REALWISE(absolute, fabs(x))
REALWISE(negate, -x)
REALWISE(min_or_max, extreme(in, x, y, z))
REALWISE(reciprocal, 1 / x)
REALWISE(root, sqrt(x))
REALWISE(reciprocal_root, 1 / sqrt(x))
REALWISE(sine, sin(x))
REALWISE(cosine, cos(x))
REALWISE(logarithm, log2(x))
REALWISE(power_of_two, exp2(x))
REALWISE(hyperbolic_tangent, tanh(x))

/* rcp.approx.ftz.f64 and rsqrt.approx.ftz.f64 read and write only the upper word. */
static uint64_t upper_word_estimate(const Instruction *in, uint64_t a) {
    const uint64_t upper = ~(uint64_t)UINT32_MAX;
    double x = real_of(PTX_F64, a & upper, true);
    double result = flush_subnormal(PTX_F64, 1 / (in->variant == 0 ? x : sqrt(x)));
    if (isnan(result) || isnan(double_of(a))) return upper & INT64_MAX;
    return (double_bits(result) + 0x80000000U) & upper;
}

static uint64_t with_sign(PtxType type, uint64_t sign, uint64_t magnitude) {
    uint64_t rest = low_mask(ptx_bits(type) - 1);
    return (sign & ~rest) | (magnitude & rest);
}

static bool is_of_class(const Instruction *in, double x) {
    bool subnormal = x != 0 && flush_subnormal(in->type, x) == 0;
    const bool classes[] = {isfinite(x), isinf(x), !isnan(x), isnan(x), isfinite(x) && !subnormal,
                            subnormal};
    return classes[in->variant];
}

/* A half as the bits of an f32, for the instructions that mix the two. */
static uint64_t widened(const Instruction *in, uint64_t half) {
    return float_bits((float)real_of(in->source_type, half, false));
}

LANEWISE(add_mixed, apply(in, add_of, widened(in, a), b, 0))
LANEWISE(subtract_mixed, apply(in, subtract_of, widened(in, a), b, 0))
LANEWISE(multiply_add_mixed, apply(in, multiply_add_of, widened(in, a), widened(in, b), c))
LANEWISE(estimate, upper_word_estimate(in, a))
LANEWISE(copy_sign, with_sign(type, a, b))
LANEWISE(test_class, is_of_class(in, real_of(type, a, false)))

static uint64_t add_once(const Instruction *in, uint64_t a, uint64_t b, bool flush) {
    PtxType type = element_type(in->type);
    uint64_t sum = round_plainly(in, type, real_of(type, a, flush) + real_of(type, b, flush));
    return flush ? round_plainly(in, type, real_of(type, sum, true)) : sum;
}

static uint64_t reduce_floats(const Instruction *in, double x, double y) {
    if (in->modifier[MOD_ABS]) x = fabs(x), y = fabs(y);
    bool least = in->modifier[MOD_COMBINE] == COMBINE_MIN;
    return round_plainly(in, PTX_F32, extreme_of_two(in, least, x, y));
}

uint64_t sim_combine(const Instruction *in, uint64_t old, uint64_t operand, bool flush) {
    if (in->opcode == PTX_REDUX && in->type == PTX_F32)
        return reduce_floats(in, float_of(old), float_of(operand));
    if (is_pair(in->type))
        return add_once(in, old >> 16, operand >> 16, false) << 16 |
               add_once(in, old, operand, false);
    if (ptx_is_float(in->type)) return add_once(in, old, operand, flush && in->type == PTX_F32);
    old = extend(in->type, old);
    operand = extend(in->type, operand);
    switch ((Combine)in->modifier[MOD_COMBINE]) {
    case COMBINE_AND: return old & operand;
    case COMBINE_OR: return old | operand;
    case COMBINE_XOR: return old ^ operand;
    case COMBINE_ADD: return old + operand;
    case COMBINE_MIN: return integer_less(in->type, old, operand) ? old : operand;
    case COMBINE_MAX: return integer_less(in->type, old, operand) ? operand : old;
    case COMBINE_INC: return old >= operand ? 0 : old + 1;
    case COMBINE_DEC: return old == 0 || old > operand ? operand : old - 1;
    case COMBINE_EXCHANGE: break;
    }
    return operand;
}

enum {
    ROUNDED = GROUP(ROUND) | GROUP(FTZ) | GROUP(SAT),
    HALF_ROUNDED = GROUP(FTZ) | GROUP(SAT) | GROUP(RELU),
    MIXED = GROUP(ROUND) | GROUP(SAT),
    NARROW_TYPES = TYPE(F16) | TYPE(BF16),
    EXTREME = GROUP(FTZ) | GROUP(NAN) | GROUP(ABS) | GROUP(XORSIGN)
};

const Form sim_float_forms[] = {
    {"add", "daa", FLOAT_TYPES, ROUNDED, .compute = add},
    {"sub", "daa", FLOAT_TYPES, ROUNDED, .compute = subtract},
    {"mul", "daa", FLOAT_TYPES, ROUNDED, .compute = multiply},
    {"fma|mad", "daaa", REAL_TYPES, ROUNDED, GROUP(ROUND), .compute = multiply_add},
    {"fma.rn", "daaa", HALF_TYPES, HALF_ROUNDED, .compute = multiply_add},
    {"add", "daa", TYPE(F32X2), GROUP(ROUND) | GROUP(FTZ), .compute = add},
    {"sub", "daa", TYPE(F32X2), GROUP(ROUND) | GROUP(FTZ), .compute = subtract},
    {"mul", "daa", TYPE(F32X2), GROUP(ROUND) | GROUP(FTZ), .compute = multiply},
    {"fma", "daaa", TYPE(F32X2), GROUP(FTZ), GROUP(ROUND), .compute = multiply_add},
    {"add", "dsa", TYPE(F32), MIXED, 0, add_mixed, .source_types = NARROW_TYPES},
    {"sub", "dsa", TYPE(F32), MIXED, 0, subtract_mixed, .source_types = NARROW_TYPES},
    {"fma", "dssa", TYPE(F32), MIXED, GROUP(ROUND), multiply_add_mixed,
     .source_types = NARROW_TYPES},
    {"div", "daa", REAL_TYPES, GROUP(FTZ), GROUP(ROUND), .compute = divide},
    {"div.full", "daa", TYPE(F32), GROUP(FTZ), .compute = divide},
    {"div.approx", "daa", TYPE(F32), GROUP(FTZ), .compute = divide_roughly},
    {"abs", "da", FLOAT_TYPES, GROUP(FTZ), .compute = absolute},
    {"neg", "da", FLOAT_TYPES, GROUP(FTZ), .compute = negate},
    {"min|max", "daa?a", FLOAT_TYPES, EXTREME, .compute = min_or_max},
    {"rcp|rsqrt.approx.ftz", "da", TYPE(F64), .compute = estimate},
    {"rcp", "da", REAL_TYPES, GROUP(FTZ), GROUP(ROUND), .compute = reciprocal},
    {"rcp.approx", "da", TYPE(F32), GROUP(FTZ), .compute = reciprocal},
    {"sqrt", "da", REAL_TYPES, GROUP(FTZ), GROUP(ROUND), .compute = root},
    {"sqrt.approx", "da", TYPE(F32), GROUP(FTZ), .compute = root},
    {"rsqrt.approx", "da", REAL_TYPES, GROUP(FTZ), .compute = reciprocal_root},
    {"sin.approx", "da", TYPE(F32), GROUP(FTZ), .compute = sine},
    {"cos.approx", "da", TYPE(F32), GROUP(FTZ), .compute = cosine},
    {"lg2.approx", "da", TYPE(F32), GROUP(FTZ), .compute = logarithm},
    {"ex2.approx", "da", TYPE(F32) | HALF_TYPES, GROUP(FTZ), .compute = power_of_two},
    {"tanh.approx", "da", TYPE(F32) | HALF_TYPES, .compute = hyperbolic_tangent},
    {"copysign", "daa", REAL_TYPES, .compute = copy_sign},
    {"testp.finite|infinite|number|notanumber|normal|subnormal", "da", REAL_TYPES,
     .compute = test_class},
    {0},
};
