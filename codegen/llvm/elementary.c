#include "codegen/llvm/elementary.h"

#include "support/context.h"

#include <math.h>
#include <string.h>

static const char fused_flag[] = "fw.fused";

void allow_fused_arithmetic(LLVMModuleRef module) {
    LLVMValueRef one = LLVMConstInt(LLVMInt32TypeInContext(LLVMGetModuleContext(module)), 1, false);
    LLVMAddModuleFlag(module, LLVMModuleFlagBehaviorError, fused_flag, strlen(fused_flag),
                      LLVMValueAsMetadata(one));
}

typedef struct {
    DType dtype, bits;
    int fraction_bits, bias;
    double ln2_high, ln2_low; /* any exponent times the first is exact */
    int exp_terms, log_terms;
} Format;

static const Format f32 = {DTYPE_F32, DTYPE_U32, 23, 127, 0x1.62e4p-1, 0x1.7f7d1cp-20, 6, 4};
static const Format f64 = {DTYPE_F64, DTYPE_U64, 52, 1023, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33,
                           12,        10};

/* Lanes of one format. */
typedef struct {
    const Emitter *e;
    const Format *format;
    int lanes;
} Math;

typedef LLVMValueRef Value;

static Value number(Math m, double value) {
    return float_constant(m.e, m.format->dtype, m.lanes, value);
}

static Value apply(Math m, LLVMOpcode opcode, Value a, Value b) {
    return LLVMBuildBinOp(m.e->builder, opcode, a, b, "");
}

static Value with(Math m, LLVMOpcode opcode, Value a, double b) {
    return apply(m, opcode, a, number(m, b));
}

static Value bits_with(Math m, LLVMOpcode opcode, Value a, uint64_t b) {
    return apply(m, opcode, a, integer_constant(m.e, m.format->bits, m.lanes, b));
}

static Value cast(Math m, LLVMOpcode opcode, Value x, DType dtype) {
    return LLVMBuildCast(m.e->builder, opcode, x, value_type(m.e, dtype, m.lanes), "");
}

static Value to_bits(Math m, Value x) { return cast(m, LLVMBitCast, x, m.format->bits); }
static Value from_bits(Math m, Value x) { return cast(m, LLVMBitCast, x, m.format->dtype); }

static Value intrinsic(Math m, const char *name, Value *args, unsigned count) {
    LLVMTypeRef type = LLVMTypeOf(args[0]);
    return call_intrinsic(m.e, name, &type, 1, args, count);
}

static Value magnitude(Math m, Value x) { return intrinsic(m, "llvm.fabs", &x, 1); }

static Value with_sign(Math m, Value x, Value sign) {
    return intrinsic(m, "llvm.copysign", (Value[]){x, sign}, 2);
}

/* Not llvm.fmuladd, which LLVM may fuse in one place and not in another. */
static Value multiply_add(Math m, Value a, Value b, Value c) {
    if (LLVMGetModuleFlag(m.e->module, fused_flag, strlen(fused_flag)))
        return intrinsic(m, "llvm.fma", (Value[]){a, b, c}, 3);
    return apply(m, LLVMFAdd, apply(m, LLVMFMul, a, b), c);
}

static Value is(Math m, Value x, LLVMRealPredicate relation, double bound) {
    return LLVMBuildFCmp(m.e->builder, relation, x, number(m, bound), "");
}

static Value choose(Math m, Value condition, Value a, Value b) {
    return LLVMBuildSelect(m.e->builder, condition, a, b, "");
}

/* These two keep NaN. */
static Value at_most(Math m, Value x, double high) {
    return choose(m, is(m, x, LLVMRealOGT, high), number(m, high), x);
}

static Value clamp(Math m, Value x, double low, double high) {
    return at_most(m, choose(m, is(m, x, LLVMRealOLT, low), number(m, low), x), high);
}

/* For a function that is x near zero, where halving would lose a subnormal's bits or adding a
 * zero's sign. */
static Value unless_tiny(Math m, Value x, Value y) {
    return choose(m, is(m, magnitude(m, x), LLVMRealOLT, 0x1p-60), x, y);
}

/* The constant term comes first. */
static Value polynomial(Math m, Value x, const double *coefficients, int count) {
    Value sum = number(m, coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--) sum = multiply_add(m, sum, x, number(m, coefficients[i]));
    return sum;
}

/* x * scale to the nearest integer. The low bits of *biased are that integer plus `bias`. */
static Value nearest(Math m, Value x, double scale, int bias, Value *biased) {
    double shifter = ldexp(1.5, m.format->fraction_bits) + bias;
    Value shifted = multiply_add(m, x, number(m, scale), number(m, shifter));
    *biased = to_bits(m, shifted);
    return with(m, LLVMFSub, shifted, shifter);
}

/* Exponentials. With x = n ln 2 + r, e^x is 2^n e^r, and |r| is at most 0.35. */

static Value reduce(Math m, Value x, int bias, Value *biased) {
    Value n = nearest(m, x, M_LOG2E, bias, biased);
    Value r = multiply_add(m, n, number(m, -m.format->ln2_high), x);
    return multiply_add(m, n, number(m, -m.format->ln2_low), r);
}

/* (e^r - 1 - r) / r^2, by Taylor's series. */
static Value exp_rest(Math m, Value r) {
    double coefficients[16] = {0.5};
    for (int i = 1; i < m.format->exp_terms; i++) coefficients[i] = coefficients[i - 1] / (i + 2);
    return polynomial(m, r, coefficients, m.format->exp_terms);
}

static Value power_of_two(Math m, Value biased) {
    return from_bits(m, bits_with(m, LLVMShl, biased, m.format->fraction_bits));
}

/* 2^n comes in two factors, so that the last product overflows or underflows as the result does. */
static Value scaled_exp(Math m, Value r, Value twice_biased) {
    Value one = number(m, 1), half = bits_with(m, LLVMLShr, twice_biased, 1);
    Value y = multiply_add(m, multiply_add(m, exp_rest(m, r), r, one), r, one);
    y = apply(m, LLVMFMul, y, power_of_two(m, half));
    return apply(m, LLVMFMul, y, power_of_two(m, apply(m, LLVMSub, twice_biased, half)));
}

static Value emit_exp(Math m, Value x) {
    double limit = m.format->bias;
    Value biased, r = reduce(m, clamp(m, x, -limit, limit), 2 * m.format->bias, &biased);
    return scaled_exp(m, r, biased);
}

static Value emit_exp2(Math m, Value x) {
    double limit = 1.5 * m.format->bias;
    x = clamp(m, x, -limit, limit);
    Value biased, n = nearest(m, x, 1, 2 * m.format->bias, &biased);
    return scaled_exp(m, with(m, LLVMFMul, apply(m, LLVMFSub, x, n), M_LN2), biased);
}

/* (e^x - 1) / 2^halvings, where 2^(n - halvings) is normal. */
static Value bounded_expm1(Math m, Value x, int halvings) {
    Value biased, r = reduce(m, x, m.format->bias - halvings, &biased);
    Value scale = power_of_two(m, biased);
    Value y = multiply_add(m, exp_rest(m, r), apply(m, LLVMFMul, r, r), r);
    return multiply_add(m, y, scale, with(m, LLVMFSub, scale, ldexp(1, -halvings)));
}

static Value emit_expm1(Math m, Value x) {
    Value half = bounded_expm1(m, clamp(m, x, -40, (m.format->bias + 1.25) * M_LN2), 1);
    return unless_tiny(m, x, with(m, LLVMFMul, half, 2));
}

static Value emit_tanh(Math m, Value x) {
    Value y = bounded_expm1(m, with(m, LLVMFMul, at_most(m, magnitude(m, x), 20), 2), 0);
    return with_sign(m, apply(m, LLVMFDiv, y, with(m, LLVMFAdd, y, 2)), x);
}

/* erf(a) = 1 - e^-(a + a p(a)), with p fitted on [0, 4] for the least relative error in erf. */
static Value emit_erf(Math m, Value x) {
    static const double p[] = {0.128379211,    0.636616468,   0.102814406,    -0.0193216968,
                               0.000205691322, 0.00125176378, -0.00038100651, 4.07086991e-05};
    Value a = at_most(m, magnitude(m, x), 4);
    Value exponent = multiply_add(m, a, polynomial(m, a, p, COUNT_OF(p)), a);
    return with_sign(m, bounded_expm1(m, LLVMBuildFNeg(m.e->builder, exponent, ""), 0), x);
}

/* Logarithms. With x = 2^n (1 + f), and 1 + f within a factor of the root of 2 from 1, ln(1 + f) is
 * 2 atanh(s) for s = f / (2 + f). */

static Value log_of_fraction(Math m, Value x, Value *n) {
    const Format *format = m.format;
    int shift = format->fraction_bits;
    Value subnormal = is(m, x, LLVMRealOLT, ldexp(1, 1 - format->bias));
    x = choose(m, subnormal, with(m, LLVMFMul, x, ldexp(1, shift)), x);
    Value lowest = to_bits(m, number(m, M_SQRT1_2));
    Value above = apply(m, LLVMSub, to_bits(m, x), lowest);
    Value exponent = cast(m, LLVMTrunc, bits_with(m, LLVMAShr, above, shift), DTYPE_I32);
    *n = apply(m, LLVMFSub, cast(m, LLVMSIToFP, exponent, format->dtype),
               choose(m, subnormal, number(m, shift), number(m, 0)));
    Value fraction = bits_with(m, LLVMAnd, above, ((uint64_t)1 << shift) - 1);
    Value f = with(m, LLVMFSub, from_bits(m, apply(m, LLVMAdd, fraction, lowest)), 1);

    double coefficients[16] = {0};
    for (int i = 0; i < format->log_terms; i++) coefficients[i] = 2.0 / (2 * i + 3);
    Value s = apply(m, LLVMFDiv, f, with(m, LLVMFAdd, f, 2)), z = apply(m, LLVMFMul, s, s);
    Value rest = apply(m, LLVMFMul, z, polynomial(m, z, coefficients, format->log_terms));
    return multiply_add(m, s, apply(m, LLVMFSub, rest, f), f); /* 2 s is f - s f */
}

static Value at_log_limits(Math m, Value x, Value y) {
    Value below = choose(m, is(m, x, LLVMRealOEQ, 0), number(m, -INFINITY), number(m, NAN));
    y = choose(m, is(m, x, LLVMRealOLT, INFINITY), y, x);
    return choose(m, is(m, x, LLVMRealOLE, 0), below, y);
}

/* `correction`, which may be NULL, is added to the result. */
static Value corrected_log(Math m, Value x, Value correction) {
    Value n, y = log_of_fraction(m, x, &n);
    if (correction) y = apply(m, LLVMFAdd, y, correction);
    y = multiply_add(m, n, number(m, m.format->ln2_low), y);
    return at_log_limits(m, x, multiply_add(m, n, number(m, m.format->ln2_high), y));
}

static Value emit_log2(Math m, Value x) {
    Value n, y = log_of_fraction(m, x, &n);
    return at_log_limits(m, x, multiply_add(m, y, number(m, M_LOG2E), n));
}

static Value emit_log1p(Math m, Value x) {
    Value sum = with(m, LLVMFAdd, x, 1), lost = apply(m, LLVMFSub, x, with(m, LLVMFSub, sum, 1));
    return unless_tiny(m, x, corrected_log(m, sum, apply(m, LLVMFDiv, lost, sum)));
}

/* The rest are for f32, and work in f64. */

/* With x = (n - 1/2) pi + r for a cosine, or n pi + r for a sine, either is (-1)^n sin(r). */
static Value emit_sine(Math m, Value x, bool cosine) {
    static const double pi_high = 0x1.921fb544p+1, pi_low = 0x1.0b4611a626331p-33;
    Math wide = {m.e, &f64, m.lanes};
    Value r = cast(m, LLVMFPExt, x, DTYPE_F64), parity;
    Value n = nearest(wide, cosine ? with(wide, LLVMFAdd, r, M_PI_2) : r, M_1_PI, 0, &parity);
    if (cosine) n = with(wide, LLVMFSub, n, 0.5);
    r = multiply_add(wide, n, number(wide, -pi_high), r);
    r = multiply_add(wide, n, number(wide, -pi_low), r);
    double coefficients[7] = {1};
    for (size_t i = 1; i < COUNT_OF(coefficients); i++)
        coefficients[i] = -coefficients[i - 1] / (double)(2 * i * (2 * i + 1));
    Value z = apply(wide, LLVMFMul, r, r);
    Value y = apply(wide, LLVMFMul, r, polynomial(wide, z, coefficients, COUNT_OF(coefficients)));
    y = from_bits(wide,
                  apply(wide, LLVMXor, to_bits(wide, y), bits_with(wide, LLVMShl, parity, 63)));
    return cast(m, LLVMFPTrunc, y, DTYPE_F32);
}

static Value emit_pow(Math m, Value x, Value y, Value *covered) {
    Value finite = apply(m, LLVMAnd, is(m, x, LLVMRealOLT, INFINITY),
                         is(m, magnitude(m, y), LLVMRealOLT, INFINITY));
    *covered = apply(m, LLVMAnd, is(m, x, LLVMRealOGT, 0), finite);
    Math wide = {m.e, &f64, m.lanes};
    Value n, fraction = log_of_fraction(wide, cast(m, LLVMFPExt, x, DTYPE_F64), &n);
    Value log2 = multiply_add(wide, fraction, number(wide, M_LOG2E), n);
    Value exponent = apply(wide, LLVMFMul, log2, cast(m, LLVMFPExt, y, DTYPE_F64));
    return cast(m, LLVMFPTrunc, emit_exp2(wide, exponent), DTYPE_F32);
}

LLVMValueRef emit_elementary(const Emitter *e, const KirInst *inst, LLVMValueRef a, LLVMValueRef b,
                             LLVMValueRef *covered) {
    if (!dtype_is(inst->dtype, CLASS_FLOAT)) return NULL;
    bool narrow = inst->dtype == DTYPE_F32;
    Math m = {e, narrow ? &f32 : &f64, inst->lanes};
    switch (inst->math) {
    case OP_EXP: return emit_exp(m, a);
    case OP_EXP2: return emit_exp2(m, a);
    case OP_EXPM1: return emit_expm1(m, a);
    case OP_TANH: return emit_tanh(m, a);
    case OP_LOG: return corrected_log(m, a, NULL);
    case OP_LOG2: return emit_log2(m, a);
    case OP_LOG1P: return emit_log1p(m, a);
    case OP_ERF: return narrow ? emit_erf(m, a) : NULL;
    case OP_POW: return narrow ? emit_pow(m, a, b, covered) : NULL;
    case OP_SIN:
    case OP_COS:
        if (!narrow) return NULL;
        *covered = is(m, magnitude(m, a), LLVMRealOLT, 0x1p20); /* where n * pi_high is exact */
        return emit_sine(m, a, inst->math == OP_COS);
    default: return NULL;
    }
}
