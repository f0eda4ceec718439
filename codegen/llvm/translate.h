/* Kernel IR to LLVM IR, one instruction for one.
 *
 * A kernel becomes a private function that runs one block, and a BlockRunner of the kernel's name
 * that calls it in a loop. A block has one thread, so barriers do nothing and its shared arrays are
 * on the stack. */
#ifndef FW_CODEGEN_LLVM_TRANSLATE_H
#define FW_CODEGEN_LLVM_TRANSLATE_H

#include "ir/kernel/kir.h"

#include <llvm-c/Core.h>

/* Adds the kernels to `into`, and verifies it. */
fw_status translate_module(const KirModule *module, LLVMModuleRef into, fw_error *error);

#endif
