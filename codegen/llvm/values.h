/* The kernel IR's types and arithmetic in LLVM IR. Lanes are vectors, bool is i1, and narrow floats
 * are integers. No instruction carries a flag that would allow poison or change a rounding. */
#ifndef FW_CODEGEN_LLVM_VALUES_H
#define FW_CODEGEN_LLVM_VALUES_H

#include "ir/kernel/kir.h"

#include <llvm-c/Core.h>

typedef struct {
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
} Emitter;

LLVMTypeRef value_type(const Emitter *e, DType dtype, int lanes);
LLVMValueRef integer_constant(const Emitter *e, DType dtype, int lanes, uint64_t value);
LLVMValueRef float_constant(const Emitter *e, DType dtype, int lanes, double value);
/* first, first + step... across the lanes. */
LLVMValueRef sequence_constant(const Emitter *e, DType dtype, int lanes, int first, int step);

/* `index` is LLVMAttributeFunctionIndex, or a parameter's position plus one. */
void add_attribute(const Emitter *e, LLVMValueRef function, LLVMAttributeIndex index,
                   const char *name);
LLVMValueRef call_intrinsic(const Emitter *e, const char *name, LLVMTypeRef *overloads,
                            size_t overload_count, LLVMValueRef *args, unsigned arg_count);

LLVMValueRef emit_splat(const Emitter *e, LLVMValueRef value, int lanes);
LLVMValueRef emit_reverse(const Emitter *e, LLVMValueRef value, int lanes);
/* `lanes` are the result's. */
LLVMValueRef emit_concat(const Emitter *e, LLVMValueRef a, LLVMValueRef b, int lanes);
LLVMValueRef emit_high_product(const Emitter *e, int lanes, LLVMValueRef a, LLVMValueRef b);
/* KIR_MIN or KIR_MAX. */
LLVMValueRef emit_extreme(const Emitter *e, const KirInst *inst, LLVMValueRef a, LLVMValueRef b);
LLVMValueRef emit_convert(const Emitter *e, const KirInst *inst, LLVMValueRef value);
/* `b` may be NULL. Returns NULL if the kernel IR has no such function. */
LLVMValueRef emit_math(const Emitter *e, const KirInst *inst, LLVMValueRef a, LLVMValueRef b);

#endif
