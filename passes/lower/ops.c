/* Lowers the pointwise ops, with the edge cases of docs/language.md written out, so that every back
 * end gives the same bits. Narrow floats are computed in f32 and bool in u8. */
#include "passes/lower/lower.h"

#include <math.h>

static bool is_float(const KirInst *x) { return dtype_is(x->dtype, CLASS_FLOAT); }
static KirInst *number(KirBuilder *b, const KirInst *like, int64_t value) {
    return kir_int(b, like->dtype, value);
}
static KirInst *truth(KirBuilder *b, bool value) { return kir_int(b, DTYPE_BOOL, value); }
static KirInst *is_negative(KirBuilder *b, KirInst *x) { return kir_with(b, KIR_LT, x, 0); }
static KirInst *is_true(KirBuilder *b, KirInst *x) { return kir_with(b, KIR_NE, x, 0); }
static DType bits_dtype(DType dtype) { return dtype_bytes(dtype) == 8 ? DTYPE_U64 : DTYPE_U32; }

static KirInst *negate(KirBuilder *b, KirInst *x) {
    return is_float(x) ? kir_unary(b, KIR_NEG, x) : kir_binary(b, KIR_SUB, number(b, x, 0), x);
}

static KirInst *magnitude(KirBuilder *b, KirInst *x) {
    if (is_float(x)) return kir_math(b, OP_ABS, x, NULL);
    return kir_select(b, is_negative(b, x), negate(b, x), x);
}

static KirInst *sign_bit(KirBuilder *b, KirInst *x) {
    if (!is_float(x)) return is_negative(b, x);
    KirInst *bits = kir_bitcast(b, x, bits_dtype(x->dtype));
    return is_true(b, kir_with(b, KIR_SHR, bits, 8 * dtype_bytes(x->dtype) - 1));
}

static KirInst *zero_with_sign(KirBuilder *b, KirInst *x) {
    return kir_select(b, sign_bit(b, x), kir_float(b, x->dtype, -0.0), number(b, x, 0));
}

/* Casts */

/* An f32 that rounds to a narrow float as `x` itself would: the nearer to zero of its two
 * neighbours, with the last bit set if it is inexact. */
static KirInst *f64_to_odd_f32(KirBuilder *b, KirInst *x) {
    KirInst *nearest = kir_convert(b, x, DTYPE_F32);
    KirInst *rounded = magnitude(b, kir_convert(b, nearest, DTYPE_F64)), *exact = magnitude(b, x);
    KirInst *too_far = kir_binary(b, KIR_LT, exact, rounded);
    KirInst *inexact = kir_binary(b, KIR_OR, too_far, kir_binary(b, KIR_LT, rounded, exact));
    KirInst *bits = kir_bitcast(b, nearest, DTYPE_U32);
    bits = kir_binary(b, KIR_SUB, bits, kir_convert(b, too_far, DTYPE_U32));
    return kir_bitcast(b, kir_binary(b, KIR_OR, bits, kir_convert(b, inexact, DTYPE_U32)),
                       DTYPE_F32);
}

/* Likewise an f64 for an integer. Beyond 2^53, the low bits only say whether any is set. */
static KirInst *integer_to_odd_f64(KirBuilder *b, KirInst *x) {
    if (dtype_bytes(x->dtype) == 8) {
        const int64_t exact = (int64_t)1 << 53, low = 2047;
        int64_t below = x->dtype == DTYPE_I64 ? exact : 0;
        KirInst *shifted = kir_convert(b, kir_with(b, KIR_ADD, x, below), DTYPE_U64);
        KirInst *carry = kir_with(b, KIR_ADD, kir_with(b, KIR_AND, x, low), low);
        KirInst *odd = kir_with(b, KIR_AND, kir_binary(b, KIR_OR, x, carry), ~low);
        x = kir_select(b, kir_with(b, KIR_LT, shifted, below + exact), x, odd);
    }
    return kir_convert(b, x, DTYPE_F64);
}

static KirInst *float_to_integer(KirBuilder *b, KirInst *x, DType to) {
    KirInst *whole = kir_convert(b, x, dtype_bytes(to) < 4 ? DTYPE_I32 : to);
    if (dtype_bytes(to) < 4)
        whole =
            kir_with(b, KIR_MIN, kir_with(b, KIR_MAX, whole, dtype_lowest(to)), dtype_highest(to));
    whole = kir_select(b, kir_binary(b, KIR_EQ, x, x), whole, number(b, whole, 0));
    return kir_convert(b, whole, to);
}

/* The half that an f32 is exactly, if that shows, and otherwise NULL. */
static KirInst *as_half(KirBuilder *b, KirInst *x, DType half) {
    if (x->op == KIR_SPLAT) return kir_splat(b, as_half(b, x->args[0], half), x->lanes);
    if (x->op == KIR_CONVERT) return x->args[0]->dtype == half ? x->args[0] : NULL;
    bool is_exact = x->op == KIR_CONSTANT && scalar_fit(half, x->constant).f == x->constant.f;
    return is_exact ? kir_splat(b, kir_convert(b, kir_float(b, DTYPE_F32, x->constant.f), half),
                                x->lanes)
                    : NULL;
}

/* A sum, product or extreme of two halves gives the same half whether or not it is first rounded to
 * f32, and a GPU computes two at once with no conversions. NULL for any other value. */
static KirInst *in_halves(KirBuilder *b, const KirInst *x, DType half) {
    if (b->kernel->threads == 1 || x->lanes == 1 || !kir_op_takes_halves(x->op)) return NULL;
    KirInst *left = as_half(b, x->args[0], half), *right = as_half(b, x->args[1], half);
    return left && right ? kir_binary(b, x->op, left, right) : NULL;
}

KirInst *lower_cast(KirBuilder *b, KirInst *x, DType to) {
    if (x->dtype == to) return x;
    KirInst *native =
        x->dtype == DTYPE_F32 && dtype_is(to, CLASS_HALF) ? in_halves(b, x, to) : NULL;
    if (native) return native;
    if (dtype_is(x->dtype, CLASS_NARROW_FLOAT)) x = kir_convert(b, x, DTYPE_F32);
    if (to == DTYPE_BOOL) return is_true(b, x);
    if (is_float(x) && dtype_is(to, CLASS_INT)) return float_to_integer(b, x, to);
    if (dtype_is(to, CLASS_NARROW_FLOAT)) {
        /* Integers past 2^24 are all too large for 8 bits. */
        if (!is_float(x) && dtype_bytes(x->dtype) >= 4 && dtype_is(to, CLASS_HALF))
            x = integer_to_odd_f64(b, x);
        x = x->dtype == DTYPE_F64 ? f64_to_odd_f32(b, x) : kir_convert(b, x, DTYPE_F32);
    }
    return kir_convert(b, x, to);
}

KirInst *lower_constant(KirBuilder *b, DType dtype, Scalar value) {
    if (!dtype_is(dtype, CLASS_FLOAT)) return kir_int(b, dtype, value.i);
    return kir_convert(b, kir_float(b, dtype == DTYPE_F64 ? dtype : DTYPE_F32, value.f), dtype);
}

/* Division */

/* Hardware traps on a divisor of 0, and on the lowest value over -1, so 1 stands in for both. */
static KirInst *safe_divisor(KirBuilder *b, KirInst *y) {
    KirInst *unsafe = kir_with(b, KIR_EQ, y, 0);
    if (dtype_is(y->dtype, CLASS_SIGNED))
        unsafe = kir_binary(b, KIR_OR, unsafe, kir_with(b, KIR_EQ, y, -1));
    return kir_select(b, unsafe, number(b, y, 1), y);
}

static KirInst *quotient(KirBuilder *b, KirInst *x, KirInst *y) {
    if (is_float(x)) return kir_binary(b, KIR_DIV, x, y);
    KirInst *divisor = safe_divisor(b, y);
    /* The product is right for the two divisors that were replaced. */
    return kir_select(b, kir_binary(b, KIR_EQ, divisor, y), kir_binary(b, KIR_DIV, x, divisor),
                      kir_binary(b, KIR_MUL, x, y));
}

static KirInst *truncated_rest(KirBuilder *b, KirInst *x, KirInst *y) {
    return is_float(x) ? kir_math(b, OP_FMOD, x, y) : kir_binary(b, KIR_REM, x, safe_divisor(b, y));
}

/* Whether truncating the quotient rounded it up. */
static KirInst *rounded_up(KirBuilder *b, KirInst *rest, KirInst *y) {
    KirInst *signs_differ = kir_binary(b, KIR_XOR, is_negative(b, rest), is_negative(b, y));
    return kir_binary(b, KIR_AND, is_true(b, rest), signs_differ);
}

static KirInst *floored_rest(KirBuilder *b, KirInst *x, KirInst *y) {
    KirInst *rest = truncated_rest(b, x, y);
    KirInst *floored = kir_select(b, rounded_up(b, rest, y), kir_binary(b, KIR_ADD, rest, y), rest);
    return is_float(x) ? kir_select(b, is_true(b, rest), floored, zero_with_sign(b, y)) : floored;
}

static KirInst *floored_quotient(KirBuilder *b, KirInst *x, KirInst *y) {
    KirInst *rest = truncated_rest(b, x, y), *plain = quotient(b, x, y);
    KirInst *q = is_float(x) ? quotient(b, kir_binary(b, KIR_SUB, x, rest), y) : plain;
    q = kir_select(b, rounded_up(b, rest, y), kir_with(b, KIR_SUB, q, 1), q);
    if (!is_float(x)) return q;
    /* That was a multiple of y, but rounding can leave it just off an integer. */
    KirInst *whole = kir_math(b, OP_FLOOR, q, NULL);
    KirInst *nearer_next =
        kir_binary(b, KIR_LT, kir_float(b, q->dtype, 0.5), kir_binary(b, KIR_SUB, q, whole));
    whole = kir_select(b, nearer_next, kir_with(b, KIR_ADD, whole, 1), whole);
    return kir_select(b, is_true(b, y),
                      kir_select(b, is_true(b, q), whole, zero_with_sign(b, plain)), plain);
}

/* The rest */

static KirInst *shift(KirBuilder *b, Op op, KirInst *x, KirInst *count) {
    int width = 8 * dtype_bytes(x->dtype);
    DType bits = bits_dtype(x->dtype);
    KirInst *in_range = kir_with(b, KIR_LT, kir_convert(b, count, bits), width);
    count = kir_select(b, in_range, count, number(b, count, width - 1));
    if (op == OP_RIGHT_SHIFT && dtype_is(x->dtype, CLASS_SIGNED))
        return kir_binary(b, KIR_SHR, x, count);
    KirInst *wide = kir_convert(b, x, bits);
    if (width < 32) wide = kir_with(b, KIR_AND, wide, (1 << width) - 1);
    wide =
        kir_binary(b, op == OP_LEFT_SHIFT ? KIR_SHL : KIR_SHR, wide, kir_convert(b, count, bits));
    return kir_select(b, in_range, kir_convert(b, wide, x->dtype), number(b, x, 0));
}

static KirInst *interpolate(KirBuilder *b, KirInst *x, KirInst *y, KirInst *weight) {
    KirInst *span = kir_binary(b, KIR_SUB, y, x);
    KirInst *from_x = kir_binary(b, KIR_ADD, x, kir_binary(b, KIR_MUL, weight, span));
    KirInst *left = kir_binary(b, KIR_SUB, number(b, x, 1), weight);
    KirInst *from_y = kir_binary(b, KIR_SUB, y, kir_binary(b, KIR_MUL, span, left));
    return kir_select(b, kir_binary(b, KIR_LT, magnitude(b, weight), kir_float(b, x->dtype, 0.5)),
                      from_x, from_y);
}

static KirInst *sign(KirBuilder *b, KirInst *x) {
    KirInst *positive = kir_binary(b, KIR_LT, number(b, x, 0), x);
    return kir_select(b, positive, number(b, x, 1),
                      kir_select(b, is_negative(b, x), number(b, x, -1), number(b, x, 0)));
}

static KirInst *over_logistic(KirBuilder *b, KirInst *numerator, KirInst *x) {
    KirInst *divisor = kir_with(b, KIR_ADD, kir_math(b, OP_EXP, negate(b, x), NULL), 1);
    return kir_emit(b, (KirInst){KIR_DIV, x->dtype, x->lanes,
                                 .args = {kir_splat(b, numerator, x->lanes), divisor},
                                 .math = OP_SIGMOID});
}

static KirInst *integer_math(KirBuilder *b, Op op, KirInst *x, KirInst *y) {
    bool has_sign = dtype_is(x->dtype, CLASS_SIGNED);
    KirInst *wide[] = {x, y};
    for (int i = 0; i < 2; i++) {
        if (has_sign && op == OP_GCD) wide[i] = magnitude(b, kir_convert(b, wide[i], DTYPE_I64));
        wide[i] = kir_convert(b, wide[i], DTYPE_U64);
    }
    KirInst *result = kir_convert(b, kir_math(b, op, wide[0], wide[1]), x->dtype);
    if (!has_sign || op == OP_GCD) return result;
    KirInst *vanishes =
        kir_binary(b, KIR_AND, is_negative(b, y), kir_with(b, KIR_NE, magnitude(b, x), 1));
    return kir_select(b, vanishes, number(b, x, 0), result);
}

static KirInst *classify(KirBuilder *b, Op op, KirInst *x) {
    if (!is_float(x) || op == OP_ISREAL) return truth(b, op == OP_ISFINITE || op == OP_ISREAL);
    if (op == OP_ISNAN) return kir_binary(b, KIR_NE, x, x);
    KirInst *infinity = kir_float(b, x->dtype, op == OP_ISNEGINF ? -INFINITY : INFINITY);
    if (op == OP_ISFINITE || op == OP_ISINF) x = magnitude(b, x);
    return kir_binary(b, op == OP_ISFINITE ? KIR_LT : KIR_EQ, x, infinity);
}

/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). */
static KirInst *philox(KirBuilder *b, KirInst *const *operands) {
    KirInst *halves[6], **key = halves, **c = halves + 2;
    for (int i = 0; i < 6; i++) {
        KirInst *whole = kir_convert(b, operands[i / 2], DTYPE_I64);
        halves[i] = kir_convert(b, i % 2 ? kir_with(b, KIR_SHR, whole, 32) : whole, DTYPE_U32);
    }
    for (int round = 0; round < 10; round++) {
        const int64_t first = 0xD2511F53, second = 0xCD9E8D57;
        KirInst *from_first = kir_binary(b, KIR_XOR, kir_with(b, KIR_MULHI, c[0], first), c[3]);
        KirInst *from_second = kir_binary(b, KIR_XOR, kir_with(b, KIR_MULHI, c[2], second), c[1]);
        c[1] = kir_with(b, KIR_MUL, c[2], second);
        c[3] = kir_with(b, KIR_MUL, c[0], first);
        c[0] = kir_binary(b, KIR_XOR, from_second, key[0]);
        c[2] = kir_binary(b, KIR_XOR, from_first, key[1]);
        key[0] = kir_with(b, KIR_ADD, key[0], 0x9E3779B9);
        key[1] = kir_with(b, KIR_ADD, key[1], 0xBB67AE85);
    }
    KirInst *which = kir_with(b, KIR_AND, kir_convert(b, operands[3], DTYPE_U32), 3), *word = c[0];
    for (int i = 1; i < 4; i++) word = kir_select(b, kir_with(b, KIR_EQ, which, i), c[i], word);
    return kir_convert(b, word, operands[0]->dtype);
}

static KirInst *compute(KirBuilder *b, Op op, KirInst *const *operands) {
    KirInst *x = operands[0], *y = operands[1], *z = operands[2];
    switch (op) {
    case OP_ADD: return kir_binary(b, KIR_ADD, x, y);
    case OP_SUB: return kir_binary(b, KIR_SUB, x, y);
    case OP_MUL: return kir_binary(b, KIR_MUL, x, y);
    case OP_DIV: return quotient(b, x, y);
    case OP_FLOORDIV: return floored_quotient(b, x, y);
    case OP_FMOD: return truncated_rest(b, x, y);
    case OP_REMAINDER: return floored_rest(b, x, y);
    case OP_POW:
    case OP_GCD: return is_float(x) ? kir_math(b, op, x, y) : integer_math(b, op, x, y);
    case OP_MAXIMUM: return kir_binary(b, KIR_MAX, x, y);
    case OP_MINIMUM: return kir_binary(b, KIR_MIN, x, y);
    case OP_LERP: return interpolate(b, x, y, z);
    case OP_ADD_ALPHA: return kir_binary(b, KIR_ADD, x, kir_binary(b, KIR_MUL, y, z));
    case OP_SUB_ALPHA: return kir_binary(b, KIR_SUB, x, kir_binary(b, KIR_MUL, y, z));
    case OP_ADDCMUL:
        return kir_binary(b, KIR_ADD, x,
                          kir_binary(b, KIR_MUL, kir_binary(b, KIR_MUL, operands[3], y), z));
    case OP_NEG: return negate(b, x);
    case OP_ABS: return magnitude(b, x);
    case OP_SIGN: return sign(b, x);
    case OP_RELU: return kir_with(b, KIR_MAX, x, 0);
    case OP_CEIL:
    case OP_FLOOR:
    case OP_ROUND:
    case OP_TRUNC: return is_float(x) ? kir_math(b, op, x, NULL) : x;
    case OP_FRAC: return kir_binary(b, KIR_SUB, x, compute(b, OP_TRUNC, operands));
    case OP_RECIPROCAL: return quotient(b, number(b, x, 1), x);
    case OP_SIGMOID: return over_logistic(b, number(b, x, 1), x);
    case OP_SILU: return over_logistic(b, x, x);
    case OP_BITWISE_NOT: return kir_unary(b, KIR_NOT, x);
    case OP_BITWISE_AND: return kir_binary(b, KIR_AND, x, y);
    case OP_BITWISE_OR: return kir_binary(b, KIR_OR, x, y);
    case OP_BITWISE_XOR: return kir_binary(b, KIR_XOR, x, y);
    case OP_LEFT_SHIFT:
    case OP_RIGHT_SHIFT:
    case OP_LOGICAL_SHIFT: return shift(b, op, x, y);
    case OP_PHILOX: return philox(b, operands);
    case OP_EQ: return kir_binary(b, KIR_EQ, x, y);
    case OP_NE: return kir_binary(b, KIR_NE, x, y);
    case OP_LT: return kir_binary(b, KIR_LT, x, y);
    case OP_LE: return kir_binary(b, KIR_LE, x, y);
    case OP_GT: return kir_binary(b, KIR_LT, y, x);
    case OP_GE: return kir_binary(b, KIR_LE, y, x);
    case OP_LOGICAL_NOT: return kir_with(b, KIR_EQ, x, 0);
    case OP_LOGICAL_AND: return kir_binary(b, KIR_AND, is_true(b, x), is_true(b, y));
    case OP_LOGICAL_OR: return kir_binary(b, KIR_OR, is_true(b, x), is_true(b, y));
    case OP_SIGNBIT: return sign_bit(b, x);
    default: /* the other predicates classify, and the other ops are the math library's */
        return op_kind(op) == KIND_PREDICATE ? classify(b, op, x) : kir_math(b, op, x, y);
    }
}

KirInst *lower_op(KirBuilder *b, const Node *node, KirInst *const *operands) {
    Op op = node->op;
    if (op == OP_SET || op == OP_SEGMENT_SET) return operands[0];
    if (op == OP_CAST) return lower_cast(b, operands[0], node->dtype);
    if (op == OP_BITCAST) return kir_bitcast(b, operands[0], node->dtype);
    if (op == OP_WHERE) return kir_select(b, operands[0], operands[1], operands[2]);
    DType dtype = operands[0]->dtype;
    bool bitwise = op_info(op)->accepts == CLASS_BITS;
    if (dtype_is(dtype, CLASS_NARROW_FLOAT)) dtype = DTYPE_F32;
    if (dtype == DTYPE_BOOL && !bitwise) dtype = DTYPE_U8;
    KirInst *wide[MAX_ARITY];
    for (uint32_t i = 0; i < MAX_ARITY; i++)
        wide[i] = i < node->operand_count ? kir_convert(b, operands[i], dtype) : NULL;
    return lower_cast(b, compute(b, op, wide), node->dtype);
}
