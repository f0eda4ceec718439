/* Stands in for a library that has an LLVM of its own, and exports it. */
#include "fusewire.h"

#include <stdlib.h>

FW_API void *LLVMContextCreate(void);
void *LLVMContextCreate(void) { abort(); }
