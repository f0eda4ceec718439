/* The C functions that compiled kernels call. */
#ifndef FW_CODEGEN_LLVM_ROUTINES_H
#define FW_CODEGEN_LLVM_ROUTINES_H

#include "ir/ops.h"

typedef struct {
    const char *symbol;
    void (*address)(void);
} Routine;

/* The function for a KIR_MATH on one lane, or NULL. LLVM does not know its symbol, and so cannot
 * fold a call or swap it for another whose last bits differ. */
const Routine *math_routine(Op op, DType dtype);

/* Every routine, with those that LLVM calls of its own accord: the host program need not have
 * loaded libm where the JIT would find it. */
const Routine *routine_at(size_t index);
size_t routine_count(void);

#endif
