/* Instructions whose result has another type than their sources: conversions and comparisons. */
#include "sim/arithmetic/numbers.h"
#include "sim/forms.h"

static uint64_t largest(PtxType type) { return low_mask(ptx_bits(type) - ptx_is_signed(type)); }
static uint64_t smallest(PtxType type) { return ptx_is_signed(type) ? ~largest(type) : 0; }

static inline uint64_t integer_from_integer(const Instruction *in, uint64_t a) {
    a = extend(in->source_type, a);
    if (!in->modifier[MOD_SAT]) return extend(in->type, a);
    if (integer_less(in->source_type, a, 0))
        return (int64_t)a < (int64_t)smallest(in->type) ? smallest(in->type) : a;
    return a > largest(in->type) ? largest(in->type) : a;
}

/* The source as a number, rounded to a whole one if the instruction says so. */
static double real_source(const Instruction *in, uint64_t a) {
    double x = real_of(in->source_type, a, in->modifier[MOD_FTZ] && in->source_type == PTX_F32);
    switch ((Rounding)in->modifier[MOD_ROUND_INT]) {
    case ROUND_NEAREST: return nearbyint(x);
    case ROUND_ZERO: return trunc(x);
    case ROUND_DOWN: return floor(x);
    case ROUND_UP: return ceil(x);
    }
    return x;
}

static uint64_t integer_from_real(const Instruction *in, uint64_t a) {
    double x = real_source(in, a);
    unsigned bits = ptx_bits(in->type);
    if (isnan(x))
        return in->source_type == PTX_F64 || bits == 64
                   ? extend(in->type, (uint64_t)1 << (bits - 1))
                   : 0;
    if (x >= (double)largest(in->type)) return largest(in->type);
    if (x <= (double)(int64_t)smallest(in->type)) return smallest(in->type);
    return x < 0 ? (uint64_t)(int64_t)x : (uint64_t)x;
}

static uint64_t real_from_integer(const Instruction *in, uint64_t a) {
    a = extend(in->source_type, a);
    bool negative = integer_less(in->source_type, a, 0);
    uint64_t magnitude = negative ? 0 - a : a;
    /* For a narrower type, fold the bits that a double cannot hold into one that it can. */
    if (in->type != PTX_F64 && magnitude >> 53 && magnitude & 0x7FF)
        magnitude = (magnitude & ~(uint64_t)0x7FF) | 0x800;
    double high = (double)(uint32_t)(magnitude >> 32) * 0x1p32, low = (uint32_t)magnitude;
    /* The sum is the one rounding to double, so it must have its sign already. */
    double sign = negative ? -1 : 1;
    return sim_round(in, in->type, magnitude == 0 ? 0 : sign * high + sign * low);
}

static uint64_t real_from_real(const Instruction *in, uint64_t a) {
    return sim_round(in, element_type(in->type), real_source(in, a));
}

/* Keeps ten bits of the fraction, with ties away from zero. */
static uint64_t tf32_from_f32(uint64_t a) {
    return isnan(float_of(a)) ? 0x7FFFE000 : (a + 0x1000) & 0xFFFFE000;
}

/* Always rounds to nearest, and saturates. A NaN loses its sign. */
static uint64_t byte_from_real(const Instruction *in, double x) {
    if (isnan(x)) return 0x7F;
    if (in->modifier[MOD_RELU] && x <= 0) return 0;
    if (in->type == PTX_E4M3X2) return f8e4m3_from_double(x);
    return f8e5m2_from_double(fmax(-57344, fmin(x, 57344)));
}

static uint64_t bytes_from_pair(const Instruction *in, uint64_t high, uint64_t low) {
    PtxType type = element_type(in->source_type);
    return byte_from_real(in, real_of(type, high, false)) << 8 |
           byte_from_real(in, real_of(type, low, false));
}

static uint64_t half_from_byte(const Instruction *in, uint64_t a) {
    float x = (in->source_type == PTX_E4M3X2 ? f8e4m3_to_float : f8e5m2_to_float)((uint8_t)a);
    return sim_round(in, PTX_F16, x);
}

LANEWISE(to_bytes, bytes_from_pair(in, a, b))
LANEWISE(pair_to_bytes, bytes_from_pair(in, a >> 16, a))
LANEWISE(from_bytes, half_from_byte(in, a >> 8) << 16 | half_from_byte(in, a))
LANEWISE(resize, integer_from_integer(in, a))
LANEWISE(to_integer, integer_from_real(in, a))
LANEWISE(from_integer, real_from_integer(in, a))
LANEWISE(to_real, real_from_real(in, a))
LANEWISE(to_pair, real_from_real(in, a) << 16 | real_from_real(in, b))
LANEWISE(to_tf32, tf32_from_f32(a))

/* Comparisons */

static inline Relation relation(const Instruction *in, uint64_t a, uint64_t b) {
    PtxType type = element_type(in->source_type);
    if (!ptx_is_float(type))
        return integer_less(type, a, b)   ? IS_LESS
               : integer_less(type, b, a) ? IS_GREATER
                                          : IS_EQUAL;
    double x = real_of(type, a, in->modifier[MOD_FTZ]), y = real_of(type, b, in->modifier[MOD_FTZ]);
    return x < y ? IS_LESS : x > y ? IS_GREATER : x == y ? IS_EQUAL : IS_UNORDERED;
}

static inline bool holds(const Instruction *in, uint64_t a, uint64_t b) {
    return in->modifier[MOD_COMPARE] & relation(in, a, b);
}

/* Applies the optional .and, .or or .xor with a further predicate. */
static inline bool combined(const Instruction *in, bool outcome, uint64_t c) {
    bool other = (c & 1) != in->predicate_negated;
    Combine how = in->modifier[MOD_COMBINE];
    return !how                 ? outcome
           : how == COMBINE_AND ? outcome && other
           : how == COMBINE_OR  ? outcome || other
                                : outcome != other;
}

/* The second result is for the upper halves of pairs, and otherwise for the opposite outcome. */
static void set_predicates(const Instruction *in, Registers registers, Lanes lanes) {
    const uint64_t *a = slot_row(registers, in->sources[0]);
    const uint64_t *b = slot_row(registers, in->sources[1]);
    const uint64_t *c = slot_row(registers, in->sources[2]);
    for (EACH_LANE(lane, lanes)) {
        bool first = holds(in, a[lane], b[lane]);
        bool second = is_pair(in->type) ? holds(in, a[lane] >> 16, b[lane] >> 16) : !first;
        uint64_t other = c[lane];
        registers.rows[in->results[0]][lane] = combined(in, first, other);
        if (in->result_count == 2)
            registers.rows[in->results[1]][lane] = combined(in, second, other);
    }
}

static uint64_t truth_value(const Instruction *in, uint64_t a, uint64_t b, uint64_t c) {
    uint64_t yes = ptx_is_float(in->type) ? sim_round(in, element_type(in->type), 1) : UINT64_MAX;
    uint64_t low = combined(in, holds(in, a, b), c) ? yes : 0;
    if (!is_pair(in->source_type)) return low;
    return (combined(in, holds(in, a >> 16, b >> 16), c) ? yes << 16 : 0) | (low & 0xFFFF);
}

LANEWISE(set_value, truth_value(in, a, b, c))
LANEWISE(choose_by_sign, relation(in, c, 0) & (IS_GREATER | IS_EQUAL) ? a : b)

enum {
    WHOLE = INTEGER_TYPES | BYTE_TYPES,
    SCALAR = REAL_TYPES | TYPE(F16) | TYPE(BF16),
    COMPARABLE = PLAIN_TYPES | HALF_TYPES,
    BYTE_PAIRS = TYPE(E4M3X2) | TYPE(E5M2X2),
    SATURATED = GROUP(ROUND) | GROUP(SATFINITE),
    CLAMPED = GROUP(FTZ) | GROUP(SAT),
    NARROWED = GROUP(ROUND) | GROUP(RELU) | GROUP(SATFINITE)
};

const Form sim_convert_forms[] = {
    {"cvt", "ds", WHOLE, GROUP(SAT), 0, resize, .source_types = WHOLE},
    {"cvt", "ds", WHOLE, CLAMPED, GROUP(ROUND_INT), to_integer, .source_types = SCALAR},
    {"cvt", "ds", SCALAR, CLAMPED | GROUP(ROUND), 0, from_integer, .source_types = WHOLE},
    {"cvt", "ds", SCALAR, CLAMPED | NARROWED, 0, to_real, .source_types = SCALAR},
    {"cvt", "ds", SCALAR, CLAMPED, GROUP(ROUND_INT), to_real, .source_types = SCALAR},
    {"cvt", "dss", PAIR_TYPES, NARROWED, GROUP(ROUND), to_pair, .source_types = TYPE(F32)},
    {"cvt", "dss", BYTE_PAIRS, GROUP(RELU), SATURATED, to_bytes, .source_types = TYPE(F32)},
    {"cvt", "ds", BYTE_PAIRS, GROUP(RELU), SATURATED, pair_to_bytes, .source_types = PAIR_TYPES},
    {"cvt", "ds", TYPE(F16X2), GROUP(RELU), GROUP(ROUND), from_bytes, .source_types = BYTE_PAIRS},
    {"cvt.rna", "ds", TYPE(TF32), 0, 0, to_tf32, .source_types = TYPE(F32)},
    {"setp", "Dss", COMPARABLE, GROUP(FTZ), GROUP(COMPARE), .compute = set_predicates},
    {"setp", "Dssp", COMPARABLE, GROUP(FTZ), GROUP(COMPARE) | GROUP(COMBINE),
     .compute = set_predicates},
    {"set", "dss", COMPARABLE, GROUP(FTZ), GROUP(COMPARE), set_value, .source_types = COMPARABLE},
    {"set", "dssp", COMPARABLE, GROUP(FTZ), GROUP(COMPARE) | GROUP(COMBINE), set_value,
     .source_types = COMPARABLE},
    {"slct", "daas", PLAIN_TYPES, GROUP(FTZ), 0, choose_by_sign,
     .source_types = TYPE(S32) | TYPE(F32)},
    {0},
};
