/* Transcendental functions as plain arithmetic on whole vectors. Each lane takes the same steps
 * whatever the others hold and however many they are, so it always gives the same bits. */
#ifndef FW_CODEGEN_LLVM_ELEMENTARY_H
#define FW_CODEGEN_LLVM_ELEMENTARY_H

#include "codegen/llvm/values.h"

/* Says that the module's processor has a fused multiply-add. */
void allow_fused_arithmetic(LLVMModuleRef module);

/* A KIR_MATH, or NULL if only a routine computes it. If this sets *covered, the result holds only
 * for the lanes where that is true. */
LLVMValueRef emit_elementary(const Emitter *e, const KirInst *inst, LLVMValueRef a, LLVMValueRef b,
                             LLVMValueRef *covered);

#endif
