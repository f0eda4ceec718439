/* Translates the kernel IR into CUDA C++ that needs no includes. */
#ifndef FW_CODEGEN_CUDA_H
#define FW_CODEGEN_CUDA_H

#include "ir/kernel/kir.h"

/* The helpers that the module uses, then an `extern "C" __global__` function for each kernel, whose
 * parameters are the kernel's `params` in order. It must be compiled with --fmad=false. */
void cuda_print(Text *text, const KirModule *module);

#endif
