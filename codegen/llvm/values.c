#include "codegen/llvm/values.h"

#include "codegen/llvm/elementary.h"
#include "codegen/llvm/routines.h"

#include <string.h>

LLVMTypeRef value_type(const Emitter *e, DType dtype, int lanes) {
    unsigned bits = dtype == DTYPE_BOOL ? 1 : 8 * dtype_bytes(dtype);
    LLVMTypeRef type = dtype == DTYPE_F32   ? LLVMFloatTypeInContext(e->context)
                       : dtype == DTYPE_F64 ? LLVMDoubleTypeInContext(e->context)
                                            : LLVMIntTypeInContext(e->context, bits);
    return lanes == 1 ? type : LLVMVectorType(type, lanes);
}

LLVMValueRef integer_constant(const Emitter *e, DType dtype, int lanes, uint64_t value) {
    return emit_splat(e, LLVMConstInt(value_type(e, dtype, 1), value, false), lanes);
}

LLVMValueRef float_constant(const Emitter *e, DType dtype, int lanes, double value) {
    return emit_splat(e, LLVMConstReal(value_type(e, dtype, 1), value), lanes);
}

LLVMValueRef sequence_constant(const Emitter *e, DType dtype, int lanes, int first, int step) {
    if (lanes == 1) return integer_constant(e, dtype, 1, first);
    LLVMValueRef items[MAX_LANES];
    for (int i = 0; i < lanes; i++) items[i] = integer_constant(e, dtype, 1, first + i * step);
    return LLVMConstVector(items, lanes);
}

/* An attribute that takes a number gets 0, which for "memory" means none. */
void add_attribute(const Emitter *e, LLVMValueRef function, LLVMAttributeIndex index,
                   const char *name) {
    unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
    LLVMAddAttributeAtIndex(function, index, LLVMCreateEnumAttribute(e->context, kind, 0));
}

static LLVMValueRef call(const Emitter *e, LLVMValueRef function, LLVMValueRef *args,
                         unsigned count) {
    return LLVMBuildCall2(e->builder, LLVMGlobalGetValueType(function), function, args, count, "");
}

LLVMValueRef call_intrinsic(const Emitter *e, const char *name, LLVMTypeRef *overloads,
                            size_t overload_count, LLVMValueRef *args, unsigned arg_count) {
    unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
    return call(e, LLVMGetIntrinsicDeclaration(e->module, id, overloads, overload_count), args,
                arg_count);
}

static LLVMValueRef unary_intrinsic(const Emitter *e, const char *name, LLVMValueRef value) {
    LLVMTypeRef type = LLVMTypeOf(value);
    return call_intrinsic(e, name, &type, 1, &value, 1);
}

static LLVMValueRef lane_number(const Emitter *e, int lane) {
    return LLVMConstInt(value_type(e, DTYPE_U32, 1), lane, false);
}

LLVMValueRef emit_splat(const Emitter *e, LLVMValueRef value, int lanes) {
    if (lanes == 1) return value;
    LLVMValueRef zeros = LLVMConstNull(LLVMVectorType(LLVMTypeOf(value), lanes));
    LLVMValueRef first = LLVMBuildInsertElement(e->builder, zeros, value, lane_number(e, 0), "");
    return LLVMBuildShuffleVector(e->builder, first, zeros,
                                  LLVMConstNull(value_type(e, DTYPE_U32, lanes)), "");
}

LLVMValueRef emit_reverse(const Emitter *e, LLVMValueRef value, int lanes) {
    if (lanes == 1) return value;
    return LLVMBuildShuffleVector(e->builder, value, value,
                                  sequence_constant(e, DTYPE_U32, lanes, lanes - 1, -1), "");
}

LLVMValueRef emit_concat(const Emitter *e, LLVMValueRef a, LLVMValueRef b, int lanes) {
    if (lanes == 2)
        return LLVMBuildInsertElement(e->builder, emit_splat(e, a, lanes), b,
                                      integer_constant(e, DTYPE_U32, 1, 1), "");
    return LLVMBuildShuffleVector(e->builder, a, b, sequence_constant(e, DTYPE_U32, lanes, 0, 1),
                                  "");
}

LLVMValueRef emit_high_product(const Emitter *e, int lanes, LLVMValueRef a, LLVMValueRef b) {
    LLVMTypeRef wide = value_type(e, DTYPE_U64, lanes);
    LLVMValueRef wide_a = LLVMBuildZExt(e->builder, a, wide, "");
    LLVMValueRef wide_b = LLVMBuildZExt(e->builder, b, wide, "");
    LLVMValueRef high = LLVMBuildLShr(e->builder, LLVMBuildMul(e->builder, wide_a, wide_b, ""),
                                      integer_constant(e, DTYPE_U64, lanes, 32), "");
    return LLVMBuildTrunc(e->builder, high, LLVMTypeOf(a), "");
}

LLVMValueRef emit_extreme(const Emitter *e, const KirInst *inst, LLVMValueRef a, LLVMValueRef b) {
    bool least = inst->op == KIR_MIN;
    const char *name = least ? "llvm.umin" : "llvm.umax";
    if (dtype_is(inst->dtype, CLASS_SIGNED)) name = least ? "llvm.smin" : "llvm.smax";
    if (dtype_is(inst->dtype, CLASS_FLOAT)) name = least ? "llvm.minimum" : "llvm.maximum";
    LLVMTypeRef type = LLVMTypeOf(a);
    return call_intrinsic(e, name, &type, 1, (LLVMValueRef[]){a, b}, 2);
}

/* Narrow floats are converted on their bits. LLVM's own conversions call compiler-rt on some
 * processors, and on others use instructions that flush subnormals. */

enum {
    F32_MAGNITUDE = 0x7FFFFFFF,
    F32_INFINITY = 0x7F800000,
    F32_NAN = 0x7FC00000,
    F16_INFINITY = 0x7C00,
    F16_DROPPED_BITS = 13,
    F16_REBIAS = (127 - 15) << 23,
    F16_LEAST_NORMAL = 0x0400,
    HALF_SIGN = 0x8000
};

/* u32 lanes, combined with constants. */
typedef struct {
    const Emitter *e;
    int lanes;
} Bits;

static LLVMValueRef word(Bits bits, uint32_t value) {
    return integer_constant(bits.e, DTYPE_U32, bits.lanes, value);
}

static LLVMValueRef apply(Bits bits, LLVMOpcode opcode, LLVMValueRef x, uint32_t constant) {
    return LLVMBuildBinOp(bits.e->builder, opcode, x, word(bits, constant), "");
}

static LLVMValueRef if_below(Bits bits, LLVMValueRef x, uint32_t limit, LLVMValueRef below,
                             LLVMValueRef otherwise) {
    LLVMValueRef is_below = LLVMBuildICmp(bits.e->builder, LLVMIntULT, x, word(bits, limit), "");
    return LLVMBuildSelect(bits.e->builder, is_below, below, otherwise, "");
}

static LLVMValueRef reinterpret(Bits bits, LLVMValueRef x, DType dtype) {
    return LLVMBuildBitCast(bits.e->builder, x, value_type(bits.e, dtype, bits.lanes), "");
}

static LLVMValueRef shift_to_nearest_even(Bits bits, LLVMValueRef x, uint32_t count) {
    LLVMValueRef odd = apply(bits, LLVMAnd, apply(bits, LLVMLShr, x, count), 1);
    LLVMValueRef nearly_half = apply(bits, LLVMAdd, x, (1U << (count - 1)) - 1);
    return apply(bits, LLVMLShr, LLVMBuildAdd(bits.e->builder, nearly_half, odd, ""), count);
}

static LLVMValueRef widen_f16(Bits bits, LLVMValueRef half) {
    const Emitter *e = bits.e;
    LLVMValueRef magnitude = apply(bits, LLVMAnd, half, HALF_SIGN - 1);
    LLVMValueRef moved = apply(bits, LLVMShl, magnitude, F16_DROPPED_BITS);
    LLVMValueRef wide = apply(bits, LLVMAdd, moved, F16_REBIAS);
    wide = if_below(bits, magnitude, F16_INFINITY, wide, apply(bits, LLVMOr, moved, F32_INFINITY));
    LLVMValueRef units =
        LLVMBuildSIToFP(e->builder, magnitude, value_type(e, DTYPE_F32, bits.lanes), "");
    LLVMValueRef subnormal =
        LLVMBuildFMul(e->builder, units, float_constant(e, DTYPE_F32, bits.lanes, 0x1p-24), "");
    wide =
        if_below(bits, magnitude, F16_LEAST_NORMAL, reinterpret(bits, subnormal, DTYPE_U32), wide);
    LLVMValueRef sign = apply(bits, LLVMShl, apply(bits, LLVMAnd, half, HALF_SIGN), 16);
    return LLVMBuildOr(e->builder, wide, sign, "");
}

/* The bits of an f16 with 2^-8 times the value. */
static LLVMValueRef f8e4m3_as_f16(Bits bits, LLVMValueRef byte) {
    LLVMValueRef magnitude = apply(bits, LLVMShl, apply(bits, LLVMAnd, byte, 0x7F), 7);
    magnitude = if_below(bits, magnitude, 0x7F << 7, magnitude,
                         apply(bits, LLVMOr, magnitude, F16_INFINITY));
    return LLVMBuildOr(bits.e->builder, magnitude,
                       apply(bits, LLVMShl, apply(bits, LLVMAnd, byte, 0x80), 8), "");
}

static LLVMValueRef widen_float(Bits bits, DType from, LLVMValueRef value) {
    const Emitter *e = bits.e;
    LLVMValueRef x = LLVMBuildZExt(e->builder, value, value_type(e, DTYPE_U32, bits.lanes), "");
    if (from == DTYPE_F8E5M2) x = apply(bits, LLVMShl, x, 8);
    if (from == DTYPE_F8E4M3) x = f8e4m3_as_f16(bits, x);
    x = reinterpret(bits, from == DTYPE_BF16 ? apply(bits, LLVMShl, x, 16) : widen_f16(bits, x),
                    DTYPE_F32);
    if (from != DTYPE_F8E4M3) return x;
    return LLVMBuildFMul(e->builder, x, float_constant(e, DTYPE_F32, bits.lanes, 0x1p8), "");
}

/* To a format with fewer exponents than f32. */
static LLVMValueRef narrow_range(Bits bits, DType to, LLVMValueRef value) {
    static const struct {
        uint32_t bias, fraction_bits, overflow, nan;
    } formats[] = {[DTYPE_F16] = {15, 10, F16_INFINITY, 0x7E00},
                   [DTYPE_F8E4M3] = {7, 3, 0x7E, 0x7F},
                   [DTYPE_F8E5M2] = {15, 2, 0x7C, 0x7F}};
    uint32_t rebias = (127 - formats[to].bias) << 23, dropped = 23 - formats[to].fraction_bits;
    uint32_t width = 8 * dtype_bytes(to), least_normal = rebias + (1 << 23);
    LLVMValueRef wide = reinterpret(bits, value, DTYPE_U32);
    LLVMValueRef magnitude = apply(bits, LLVMAnd, wide, F32_MAGNITUDE);
    LLVMValueRef x = shift_to_nearest_even(bits, apply(bits, LLVMSub, magnitude, rebias), dropped);
    x = if_below(bits, x, formats[to].overflow, x, word(bits, formats[to].overflow));
    /* An ulp of this power of two is the least subnormal, so the sum rounds to a count of those. */
    LLVMValueRef power = reinterpret(bits, word(bits, least_normal + (dropped << 23)), DTYPE_F32);
    LLVMValueRef sum =
        LLVMBuildFAdd(bits.e->builder, reinterpret(bits, magnitude, DTYPE_F32), power, "");
    LLVMValueRef subnormal = apply(bits, LLVMAnd, reinterpret(bits, sum, DTYPE_U32), HALF_SIGN - 1);
    x = if_below(bits, magnitude, least_normal, subnormal, x);
    x = if_below(bits, magnitude, F32_INFINITY + 1, x, word(bits, formats[to].nan));
    LLVMValueRef sign =
        apply(bits, LLVMAnd, apply(bits, LLVMLShr, wide, 32 - width), 1U << (width - 1));
    return LLVMBuildOr(bits.e->builder, x, sign, "");
}

/* Rounding a number never carries into its sign. */
static LLVMValueRef narrow_to_bf16(Bits bits, LLVMValueRef value) {
    LLVMValueRef wide = reinterpret(bits, value, DTYPE_U32);
    LLVMValueRef nan =
        apply(bits, LLVMOr, apply(bits, LLVMAnd, wide, ~(uint32_t)F32_MAGNITUDE), F32_NAN);
    LLVMValueRef is_nan = LLVMBuildFCmp(bits.e->builder, LLVMRealUNO, value, value, "");
    return shift_to_nearest_even(bits, LLVMBuildSelect(bits.e->builder, is_nan, nan, wide, ""), 16);
}

static LLVMValueRef narrow_float(Bits bits, DType to, LLVMValueRef value) {
    value = to == DTYPE_BF16 ? narrow_to_bf16(bits, value) : narrow_range(bits, to, value);
    return LLVMBuildTrunc(bits.e->builder, value, value_type(bits.e, to, bits.lanes), "");
}

LLVMValueRef emit_convert(const Emitter *e, const KirInst *inst, LLVMValueRef value) {
    DType from = inst->args[0]->dtype, to = inst->dtype;
    Bits bits = {e, inst->lanes};
    if (dtype_is(from, CLASS_NARROW_FLOAT)) return widen_float(bits, from, value);
    if (dtype_is(to, CLASS_NARROW_FLOAT)) return narrow_float(bits, to, value);
    LLVMTypeRef type = value_type(e, to, inst->lanes);
    if (dtype_is(from, CLASS_FLOAT)) {
        if (dtype_is(to, CLASS_FLOAT)) return LLVMBuildFPCast(e->builder, value, type, "");
        LLVMTypeRef overloads[] = {type, LLVMTypeOf(value)};
        const char *name = dtype_is(to, CLASS_SIGNED) ? "llvm.fptosi.sat" : "llvm.fptoui.sat";
        return call_intrinsic(e, name, overloads, 2, &value, 1);
    }
    bool is_signed = dtype_is(from, CLASS_SIGNED);
    if (dtype_is(to, CLASS_FLOAT))
        return LLVMBuildCast(e->builder, is_signed ? LLVMSIToFP : LLVMUIToFP, value, type, "");
    return LLVMBuildIntCast2(e->builder, value, type, is_signed, "");
}

static LLVMValueRef declare_routine(const Emitter *e, const Routine *routine, DType dtype,
                                    unsigned arity) {
    LLVMValueRef function = LLVMGetNamedFunction(e->module, routine->symbol);
    if (function) return function;
    LLVMTypeRef type = value_type(e, dtype, 1), operands[] = {type, type};
    function =
        LLVMAddFunction(e->module, routine->symbol, LLVMFunctionType(type, operands, arity, false));
    static const char *const pure[] = {"memory", "nounwind", "willreturn"};
    for (size_t i = 0; i < COUNT_OF(pure); i++)
        add_attribute(e, function, LLVMAttributeFunctionIndex, pure[i]);
    return function;
}

static LLVMValueRef call_for_each_lane(const Emitter *e, const KirInst *inst, LLVMValueRef a,
                                       LLVMValueRef b) {
    const Routine *routine = math_routine(inst->math, inst->dtype);
    if (!routine) return NULL;
    unsigned arity = b ? 2 : 1;
    LLVMValueRef function = declare_routine(e, routine, inst->dtype, arity);
    LLVMValueRef operands[] = {a, b};
    if (inst->lanes == 1) return call(e, function, operands, arity);
    LLVMValueRef result = LLVMConstNull(LLVMTypeOf(a));
    for (int lane = 0; lane < inst->lanes; lane++) {
        LLVMValueRef at = lane_number(e, lane), args[2];
        for (unsigned i = 0; i < arity; i++)
            args[i] = LLVMBuildExtractElement(e->builder, operands[i], at, "");
        result = LLVMBuildInsertElement(e->builder, result, call(e, function, args, arity), at, "");
    }
    return result;
}

/* `value` where it is `covered`. The routine runs only if some lane is not. */
static LLVMValueRef call_for_the_rest(const Emitter *e, const KirInst *inst, LLVMValueRef *operands,
                                      LLVMValueRef value, LLVMValueRef covered) {
    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->builder);
    LLVMValueRef function = LLVMGetBasicBlockParent(before);
    LLVMBasicBlockRef rare = LLVMAppendBasicBlockInContext(e->context, function, "rare");
    LLVMBasicBlockRef after = LLVMAppendBasicBlockInContext(e->context, function, "end");
    LLVMValueRef all =
        inst->lanes > 1 ? unary_intrinsic(e, "llvm.vector.reduce.and", covered) : covered;
    LLVMBuildCondBr(e->builder, all, after, rare);
    LLVMPositionBuilderAtEnd(e->builder, rare);
    LLVMValueRef called = call_for_each_lane(e, inst, operands[0], operands[1]);
    LLVMValueRef mixed = LLVMBuildSelect(e->builder, covered, value, called, "");
    LLVMBuildBr(e->builder, after);
    LLVMPositionBuilderAtEnd(e->builder, after);
    LLVMValueRef result = LLVMBuildPhi(e->builder, LLVMTypeOf(value), "");
    LLVMAddIncoming(result, (LLVMValueRef[]){value, mixed}, (LLVMBasicBlockRef[]){before, rare}, 2);
    return result;
}

LLVMValueRef emit_math(const Emitter *e, const KirInst *inst, LLVMValueRef a, LLVMValueRef b) {
    static const char *const exact[OP_COUNT] = {
        [OP_ABS] = "llvm.fabs",        [OP_CEIL] = "llvm.ceil",   [OP_FLOOR] = "llvm.floor",
        [OP_ROUND] = "llvm.nearbyint", [OP_TRUNC] = "llvm.trunc", [OP_SQRT] = "llvm.sqrt",
    };
    if (exact[inst->math]) return unary_intrinsic(e, exact[inst->math], a);
    if (inst->math == OP_RSQRT)
        return LLVMBuildFDiv(e->builder, float_constant(e, inst->dtype, inst->lanes, 1),
                             unary_intrinsic(e, exact[OP_SQRT], a), "");
    LLVMValueRef covered = NULL, value = emit_elementary(e, inst, a, b, &covered);
    if (!value) return call_for_each_lane(e, inst, a, b);
    return covered ? call_for_the_rest(e, inst, (LLVMValueRef[]){a, b}, value, covered) : value;
}
