/* Constant folding. It gives the bits that a device would, so it leaves alone what a host might
 * compute otherwise: math functions, and floats that are narrow, special, tiny or huge. */
#include "ir/kernel/kir.h"

#include <math.h>

#define BITS(value) ((Scalar){.i = (int64_t)(value)})
#define REAL(value) ((Scalar){.f = (value)})

static bool is_constant(const KirInst *inst) { return inst && inst->op == KIR_CONSTANT; }

static bool is_integer(const KirInst *inst, int64_t value) {
    return is_constant(inst) && dtype_is(inst->dtype, CLASS_BITS) && inst->constant.i == value;
}

/* No result of two such floats overflows, or is subnormal, which some hosts flush to zero. */
static bool is_ordinary(const KirInst *inst) {
    double size = fabs(inst->constant.f);
    return is_constant(inst) && (dtype_is(inst->dtype, CLASS_BITS) || inst->constant.i == 0 ||
                                 (size > 0x1p-60 && size < 0x1p60));
}

static bool can_evaluate(const KirInst *inst) {
    const KirInst *x = inst->args[0], *y = inst->args[1];
    if (inst->op < KIR_ADD || inst->op > KIR_CONVERT) return false;
    if (inst->op == KIR_SELECT || !is_ordinary(x) || (y && !is_ordinary(y))) return false;
    if (inst->op == KIR_CONVERT)
        return dtype_is(inst->dtype, CLASS_WIDE_FLOAT) ||
               (dtype_is(x->dtype, CLASS_BITS) && dtype_is(inst->dtype, CLASS_INT));
    return (inst->op != KIR_DIV && inst->op != KIR_REM) ||
           (y && y->constant.i != 0 && y->constant.i != -1);
}

/* The caller wraps or rounds the result. For these ops, rounding to f64 first changes no f32. */
static Scalar evaluate(KirOp op, DType from, DType to, Scalar x, Scalar y) {
    bool real = dtype_is(from, CLASS_FLOAT), has_sign = dtype_is(from, CLASS_SIGNED);
    uint64_t a = (uint64_t)x.i, b = (uint64_t)y.i;
    bool less = real ? x.f < y.f : has_sign ? x.i < y.i : a < b;
    switch (op) {
    case KIR_ADD: return real ? REAL(x.f + y.f) : BITS(a + b);
    case KIR_SUB: return real ? REAL(x.f - y.f) : BITS(a - b);
    case KIR_MUL: return real ? REAL(x.f * y.f) : BITS(a * b);
    case KIR_DIV: return real ? REAL(x.f / y.f) : has_sign ? BITS(x.i / y.i) : BITS(a / b);
    case KIR_REM: return has_sign ? BITS(x.i % y.i) : BITS(a % b);
    case KIR_MULHI: return BITS(a * b >> 32);
    case KIR_NEG: return REAL(-x.f);
    case KIR_MIN: return less ? x : y;
    case KIR_MAX: return less ? y : x;
    case KIR_AND: return BITS(a & b);
    case KIR_OR: return BITS(a | b);
    case KIR_XOR: return BITS(a ^ b);
    case KIR_NOT: return from == DTYPE_BOOL ? BITS(!a) : BITS(~a);
    case KIR_SHL: return BITS(a << b % 64);
    case KIR_SHR: return has_sign ? BITS(x.i >> b % 64) : BITS(a >> b % 64);
    case KIR_EQ: return BITS(a == b);
    case KIR_NE: return BITS(a != b);
    case KIR_LT: return BITS(less);
    case KIR_LE: return BITS(less || a == b);
    default: /* a conversion, which must round only once */
        if (real || dtype_is(to, CLASS_INT)) return x;
        if (to == DTYPE_F32) return REAL(has_sign ? (float)x.i : (float)a);
        return REAL(has_sign ? (double)x.i : (double)a);
    }
}

/* `x op y`, if the integer `y` makes that one of the two. */
static KirInst *decided_by(KirOp op, KirInst *x, KirInst *y) {
    bool zero = is_integer(y, 0), one = is_integer(y, 1), truth = one && y->dtype == DTYPE_BOOL;
    if (op == KIR_MUL) return zero ? y : one ? x : NULL;
    if (op == KIR_AND) return zero ? y : truth ? x : NULL;
    if (op == KIR_OR) return zero ? x : truth ? y : NULL;
    if (op == KIR_DIV) return one ? x : NULL;
    bool keeps = op == KIR_ADD || op == KIR_SUB || op == KIR_XOR || op == KIR_SHL || op == KIR_SHR;
    return keeps && zero ? x : NULL;
}

static KirInst *become_constant(KirInst *inst, Scalar value) {
    *inst = (KirInst){KIR_CONSTANT, inst->dtype, inst->lanes, inst->id,
                      .constant = scalar_fit(inst->dtype, value)};
    return inst;
}

KirInst *kir_fold(KirInst *inst) {
    KirOp op = inst->op;
    KirInst *x = inst->args[0], *y = inst->args[1];
    if (kir_op_is_access(op) && is_integer(y, 1)) inst->args[1] = NULL;
    if (kir_op_is_access(op) && is_integer(y, 0))
        return op == KIR_LOAD ? become_constant(inst, BITS(0)) : NULL;
    if (op == KIR_FAULT && is_integer(x, 0)) return NULL;
    if (op == KIR_SELECT && is_constant(x)) return inst->args[x->constant.i ? 1 : 2];
    if (op >= KIR_SPLAT && op <= KIR_EXTRACT && is_constant(x))
        return become_constant(inst, x->constant);
    if (can_evaluate(inst))
        return become_constant(
            inst, evaluate(op, x->dtype, inst->dtype, x->constant, y ? y->constant : BITS(0)));
    if ((op == KIR_REM && is_integer(y, 1)) ||
        (op == KIR_LT && is_integer(y, 0) && dtype_is(y->dtype, CLASS_UNSIGNED)))
        return become_constant(inst, BITS(0));
    bool commutes = op == KIR_ADD || op == KIR_MUL || (op >= KIR_AND && op <= KIR_XOR);
    KirInst *same = commutes && is_constant(x) ? decided_by(op, y, x) : decided_by(op, x, y);
    return same ? same : inst;
}
