/* Integer arithmetic, logic, bit fields and moves. */
#include "sim/arithmetic/numbers.h"
#include "sim/forms.h"

__extension__ typedef unsigned __int128 Wide;

enum { PRODUCT_LOW, PRODUCT_HIGH, PRODUCT_WIDE };

static uint64_t at_most(uint64_t value, uint64_t most) { return value < most ? value : most; }

static uint64_t saturate_s32(uint64_t wide) {
    int64_t value = (int64_t)wide;
    return (uint64_t)(value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : value);
}

static inline uint64_t product(const Instruction *in, uint64_t a, uint64_t b) {
    a = extend(in->type, a);
    b = extend(in->type, b);
    if (in->variant != PRODUCT_HIGH) return a * b;
    if (ptx_bits(in->type) < 64) return a * b >> ptx_bits(in->type);
    uint64_t high = (uint64_t)((Wide)a * b >> 64);
    if (ptx_is_signed(in->type)) high -= (a >> 63 ? b : 0) + (b >> 63 ? a : 0);
    return high;
}

static uint64_t product24(const Instruction *in, uint64_t a, uint64_t b) {
    bool is_signed = ptx_is_signed(in->type);
    uint64_t whole = extend_bits(a, 24, is_signed) * extend_bits(b, 24, is_signed);
    return in->variant == PRODUCT_HIGH ? whole >> 16 : whole;
}

/* PTX leaves division by zero to the machine. Here it gives all ones. */
static uint64_t divide(PtxType type, uint64_t a, uint64_t b, bool remainder) {
    a = extend(type, a);
    b = extend(type, b);
    if (b == 0) return UINT64_MAX;
    if (!ptx_is_signed(type)) return remainder ? a % b : a / b;
    if (b == UINT64_MAX) return remainder ? 0 : 0 - a;
    return (uint64_t)(remainder ? (int64_t)a % (int64_t)b : (int64_t)a / (int64_t)b);
}

static uint64_t extreme(const Instruction *in, PtxType type, uint64_t a, uint64_t b) {
    uint64_t chosen = integer_less(type, a, b) == (in->variant == 0) ? a : b;
    return in->modifier[MOD_RELU] && integer_less(type, chosen, 0) ? 0 : chosen;
}

static uint64_t pair_of(uint64_t low, uint64_t high) { return high << 16 | (uint16_t)low; }

static uint64_t extreme_pair(const Instruction *in, uint64_t a, uint64_t b) {
    PtxType type = in->type == PTX_S16X2 ? PTX_S16 : PTX_U16;
    return pair_of(extreme(in, type, a, b), extreme(in, type, a >> 16, b >> 16));
}

/* Multiplies each part of `a`, of `bits` bits, by a byte of `b`. */
static uint64_t dot(const Instruction *in, unsigned bits, uint64_t a, uint64_t b, uint64_t sum) {
    for (unsigned at = 0; at < 32; at += bits, b >>= 8)
        sum += extend_bits(a >> at, bits, ptx_is_signed(in->type)) *
               extend_bits(b, 8, ptx_is_signed(in->source_type));
    return sum;
}

LANEWISE(add, a + b)
LANEWISE(subtract, a - b)
LANEWISE(add_saturated, saturate_s32(extend(type, a) + extend(type, b)))
LANEWISE(subtract_saturated, saturate_s32(extend(type, a) - extend(type, b)))
LANEWISE(multiply, product(in, a, b))
LANEWISE(multiply_add, product(in, a, b) + c)
LANEWISE(multiply24, product24(in, a, b))
LANEWISE(multiply24_add, product24(in, a, b) + c)
LANEWISE(quotient, divide(type, a, b, false))
LANEWISE(modulo, divide(type, a, b, true))
LANEWISE(absolute, integer_less(type, a, 0) ? 0 - a : a)
LANEWISE(negate, 0 - a)
LANEWISE(min_or_max, extreme(in, type, a, b))
LANEWISE(add_pairs, pair_of(a + b, (a >> 16) + (b >> 16)))
LANEWISE(min_or_max_pairs, extreme_pair(in, a, b))
LANEWISE(add_distance, c + (integer_less(type, a, b) ? b - a : a - b))
LANEWISE(dot4, dot(in, 8, a, b, c))
LANEWISE(dot2, dot(in, 16, a, in->variant == PRODUCT_HIGH ? b >> 16 : b, c))

/* Chains of additions. A subtraction adds the complement, so it sets the flag when it does not
 * borrow. The PTX ISA words that otherwise, but nvcc's 128-bit division reads the flag with addc.
 */

typedef enum { CHAIN_ADD, CHAIN_SUBTRACT, CHAIN_MULTIPLY_ADD } Chain;

static void chain(const Instruction *in, Registers registers, Lanes lanes, Chain kind,
                  bool carry_in) {
    unsigned bits = ptx_bits(in->type);
    uint64_t *carry = registers.rows[ROW_CARRY];
    for (EACH_LANE(lane, lanes)) {
        uint64_t a = slot_row(registers, in->sources[0])[lane];
        uint64_t b = slot_row(registers, in->sources[1])[lane];
        if (kind == CHAIN_MULTIPLY_ADD) {
            a = product(in, a, b);
            b = slot_row(registers, in->sources[2])[lane];
        }
        if (kind == CHAIN_SUBTRACT) b = ~b;
        Wide total = (Wide)(a & low_mask(bits)) + (b & low_mask(bits)) +
                     (carry_in ? carry[lane] & 1 : kind == CHAIN_SUBTRACT);
        registers.rows[in->results[0]][lane] = (uint64_t)total;
        if (in->modifier[MOD_CARRY]) carry[lane] = (uint64_t)(total >> bits) & 1;
    }
}

static void add_first(const Instruction *in, Registers registers, Lanes lanes) {
    chain(in, registers, lanes, (Chain)in->variant, false);
}

static void add_next(const Instruction *in, Registers registers, Lanes lanes) {
    chain(in, registers, lanes, (Chain)in->variant, true);
}

static void multiply_add_first(const Instruction *in, Registers registers, Lanes lanes) {
    chain(in, registers, lanes, CHAIN_MULTIPLY_ADD, false);
}

static void multiply_add_next(const Instruction *in, Registers registers, Lanes lanes) {
    chain(in, registers, lanes, CHAIN_MULTIPLY_ADD, true);
}

/* Bits */

static unsigned significant_bits(uint64_t value) {
    return value ? 64 - (unsigned)__builtin_clzll(value) : 0;
}

static uint64_t highest_bit(PtxType type, uint64_t a, bool as_shift) {
    a = extend(type, a);
    unsigned count = significant_bits(integer_less(type, a, 0) ? ~a : a);
    return count == 0 ? UINT32_MAX : as_shift ? ptx_bits(type) - count : count - 1;
}

/* The place of the nth set bit from `start`, upwards or, if n is negative, downwards. */
static uint64_t nth_set_bit(uint32_t mask, uint32_t start, int32_t n) {
    if (n == 0) return start < 32 && mask >> start & 1 ? start : UINT32_MAX;
    int32_t step = n > 0 ? 1 : -1;
    for (uint32_t at = start; at < 32; at += (uint32_t)step) {
        if (mask >> at & 1) n -= step;
        if (n == 0) return at;
    }
    return UINT32_MAX;
}

static uint64_t reversed(PtxType type, uint64_t a) {
    uint64_t result = 0;
    for (unsigned bit = 0; bit < ptx_bits(type); bit++) result = result << 1 | (a >> bit & 1);
    return result;
}

static inline uint64_t shifted_right(PtxType type, uint64_t a, uint32_t count) {
    a = extend(type, a);
    if (ptx_is_signed(type)) return (uint64_t)((int64_t)a >> at_most(count, 63));
    return count < 64 ? a >> count : 0;
}

static uint64_t extracted(PtxType type, uint64_t a, uint8_t start, uint8_t length) {
    if (length == 0) return 0;
    return extend_bits(shifted_right(type, a, start), (unsigned)at_most(length, 64),
                       ptx_is_signed(type));
}

static uint64_t inserted(uint64_t field, uint64_t into, uint8_t start, uint8_t length) {
    if (start >= 64) return into;
    uint64_t mask = low_mask(length) << start;
    return (into & ~mask) | (field << start & mask);
}

/* A bit count under .wrap (variant 0) or .clamp. */
static unsigned limited(const Instruction *in, uint64_t count) {
    return (unsigned)(in->variant == 0 ? count & 31 : at_most((uint32_t)count, 32));
}

static uint64_t joined(uint64_t low, uint64_t high) { return high << 32 | (uint32_t)low; }

static uint64_t truth_table(uint64_t a, uint64_t b, uint64_t c, uint64_t table) {
    uint64_t result = 0;
    for (unsigned row = 0; row < 8; row++)
        if (table >> row & 1)
            result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

static uint64_t permuted(uint64_t bytes, uint64_t selectors) {
    uint64_t result = 0;
    for (unsigned at = 0; at < 4; at++, selectors >>= 4) {
        uint64_t byte = bytes >> (selectors & 7) * 8 & 0xFF;
        if (selectors & 8) byte = byte & 0x80 ? 0xFF : 0;
        result |= byte << at * 8;
    }
    return result;
}

/* Each named mode of prmt is four fixed selectors. */
static uint64_t mode_selectors(unsigned mode, uint64_t c) {
    static const uint16_t selectors[][4] = {
        {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
        {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
        {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
    return selectors[mode][c & 3];
}

LANEWISE(bit_and, (a & b))
LANEWISE(bit_or, a | b)
LANEWISE(bit_xor, a ^ b)
LANEWISE(bit_not, ~a)
LANEWISE(logical_not, extend(type, a) == 0)
LANEWISE(logic3, truth_table(a, b, c, d))
LANEWISE(shift_left, (uint32_t)b < 64 ? a << (uint32_t)b : 0)
LANEWISE(shift_right, shifted_right(type, a, (uint32_t)b))
LANEWISE(funnel_left, joined(a, b) << limited(in, c) >> 32)
LANEWISE(funnel_right, joined(a, b) >> limited(in, c))
LANEWISE(count_ones, (uint64_t)__builtin_popcountll(extend(type, a)))
LANEWISE(count_zeros, ptx_bits(type) - significant_bits(extend(type, a)))
LANEWISE(find_bit, highest_bit(type, a, false))
LANEWISE(find_shift, highest_bit(type, a, true))
LANEWISE(find_nth, nth_set_bit((uint32_t)a, (uint32_t)b, (int32_t)c))
LANEWISE(reverse, reversed(type, a))
LANEWISE(extract, extracted(type, a, (uint8_t)b, (uint8_t)c))
LANEWISE(insert, inserted(a, b, (uint8_t)c, (uint8_t)d))
LANEWISE(make_mask, low_mask(limited(in, b)) << limited(in, a))
LANEWISE(extend_low, extracted(type, a, 0, (uint8_t)limited(in, b)))
LANEWISE(permute, permuted(joined(a, b), c))
LANEWISE(permute_by_mode, permuted(joined(a, b), mode_selectors(in->variant, c)))

/* Moves */

static uint64_t own_rank(Registers registers) { return registers.rows[ROW_CLUSTER_CTARANK][0]; }

static uint64_t rank_of(uint64_t address, Registers registers) {
    return rank_tag(address) ? rank_tag(address) - 1 : own_rank(registers);
}

LANEWISE(copy, a + in->offset)
LANEWISE(choose, (c & 1) != in->predicate_negated ? a : b)
LANEWISE(to_generic, a + in->offset + generic_base(in->modifier[MOD_SPACE]))
LANEWISE(from_generic, a + in->offset - generic_base(in->modifier[MOD_SPACE]))
LANEWISE(is_in_space, space_of(a) == in->modifier[MOD_SPACE] &&
                          (space_of(a) != SPACE_SHARED || in->reaches_cluster ||
                           rank_of(a, registers) == own_rank(registers)))
LANEWISE(map_to_rank,
         with_rank_tag(a + in->offset, (uint32_t)b < UINT8_MAX ? (uint8_t)(b + 1) : UINT8_MAX))
LANEWISE(find_rank, rank_of(a, registers))
LANEWISE(active_lanes, lanes)

/* mov packs several sources into one result, or unpacks one into several. */
static void move(const Instruction *in, Registers registers, Lanes lanes) {
    if (in->source_count == 1 && in->result_count == 1) {
        copy(in, registers, lanes);
        return;
    }
    unsigned source_bits = ptx_bits(in->type) / in->source_count;
    unsigned result_bits = ptx_bits(in->type) / in->result_count;
    for (EACH_LANE(lane, lanes)) {
        uint64_t whole = 0;
        for (unsigned i = 0; i < in->source_count; i++)
            whole = inserted(slot_row(registers, in->sources[i])[lane], whole,
                             (uint8_t)(i * source_bits), (uint8_t)source_bits);
        for (unsigned i = 0; i < in->result_count; i++)
            registers.rows[in->results[i]][lane] = whole >> i * result_bits;
    }
}

enum {
    LOGIC_TYPES = BIT_TYPES | TYPE(PRED),
    LONG_BIT_TYPES = TYPE(B32) | TYPE(B64),
    SHORT_PAIR_TYPES = TYPE(U16X2) | TYPE(S16X2)
};

const Form sim_integer_forms[] = {
    {"mov", "Vn", PLAIN_TYPES | TYPE(PRED), .compute = move},
    {"add", "daa", INTEGER_TYPES, .compute = add},
    {"sub", "daa", INTEGER_TYPES, .compute = subtract},
    {"add.sat", "daa", TYPE(S32), .compute = add_saturated},
    {"sub.sat", "daa", TYPE(S32), .compute = subtract_saturated},
    {"mul.lo|hi|wide", "daa", INTEGER_TYPES, .compute = multiply},
    {"mad.lo|hi|wide", "daaa", INTEGER_TYPES, .compute = multiply_add},
    {"mul24.lo|hi", "daa", WORD_TYPES, .compute = multiply24},
    {"mad24.lo|hi", "daaa", WORD_TYPES, .compute = multiply24_add},
    {"div", "daa", INTEGER_TYPES, .compute = quotient},
    {"rem", "daa", INTEGER_TYPES, .compute = modulo},
    {"abs", "da", SIGNED_TYPES, .compute = absolute},
    {"neg", "da", SIGNED_TYPES, .compute = negate},
    {"min|max", "daa", INTEGER_TYPES, GROUP(RELU), .compute = min_or_max},
    {"add", "daa", SHORT_PAIR_TYPES, .compute = add_pairs},
    {"min|max", "daa", SHORT_PAIR_TYPES, GROUP(RELU), .compute = min_or_max_pairs},
    {"sad", "daaa", INTEGER_TYPES, .compute = add_distance},
    {"dp4a", "duuu", WORD_TYPES, .compute = dot4, .source_types = WORD_TYPES},
    {"dp2a.lo|hi", "duuu", WORD_TYPES, .compute = dot2, .source_types = WORD_TYPES},
    {"add|sub", "daa", LONG_TYPES, .required = GROUP(CARRY), .compute = add_first},
    {"addc|subc", "daa", LONG_TYPES, GROUP(CARRY), .compute = add_next},
    {"mad.lo|hi", "daaa", LONG_TYPES, .required = GROUP(CARRY), .compute = multiply_add_first},
    {"madc.lo|hi", "daaa", LONG_TYPES, GROUP(CARRY), .compute = multiply_add_next},
    {"and", "daa", LOGIC_TYPES, .compute = bit_and},
    {"or", "daa", LOGIC_TYPES, .compute = bit_or},
    {"xor", "daa", LOGIC_TYPES, .compute = bit_xor},
    {"not", "da", LOGIC_TYPES, .compute = bit_not},
    {"cnot", "da", BIT_TYPES, .compute = logical_not},
    {"lop3", "daaau", TYPE(B32), .compute = logic3},
    {"shl", "dau", BIT_TYPES, .compute = shift_left},
    {"shr", "dau", BIT_TYPES | INTEGER_TYPES, .compute = shift_right},
    {"shf.l.wrap|clamp", "daau", TYPE(B32), .compute = funnel_left},
    {"shf.r.wrap|clamp", "daau", TYPE(B32), .compute = funnel_right},
    {"popc", "da", LONG_BIT_TYPES, .compute = count_ones},
    {"clz", "da", LONG_BIT_TYPES, .compute = count_zeros},
    {"bfind", "da", LONG_TYPES, .compute = find_bit},
    {"bfind.shiftamt", "da", LONG_TYPES, .compute = find_shift},
    {"fns", "dauu", TYPE(B32), .compute = find_nth},
    {"brev", "da", LONG_BIT_TYPES, .compute = reverse},
    {"bfe", "dauu", LONG_TYPES, .compute = extract},
    {"bfi", "daauu", LONG_BIT_TYPES, .compute = insert},
    {"bmsk.wrap|clamp", "duu", TYPE(B32), .compute = make_mask},
    {"szext.wrap|clamp", "dau", WORD_TYPES, .compute = extend_low},
    {"prmt", "daau", TYPE(B32), .compute = permute},
    {"prmt.f4e|b4e|rc8|ecl|ecr|rc16", "daau", TYPE(B32), .compute = permute_by_mode},
    {"selp", "daap", PLAIN_TYPES, .compute = choose},
    {"cvta", "dn", TYPE(U64), .required = GROUP(SPACE), .compute = to_generic},
    {"cvta.to", "dn", TYPE(U64), .required = GROUP(SPACE), .compute = from_generic},
    {"isspacep", "du", .required = GROUP(SPACE), .compute = is_in_space},
    {"mapa", "dnu", TYPE(U32) | TYPE(U64), GROUP(SPACE), .compute = map_to_rank},
    {"getctarank", "dn", TYPE(U32) | TYPE(U64), GROUP(SPACE), .compute = find_rank},
    {"activemask", "d", TYPE(B32), .compute = active_lanes},
    {0},
};
