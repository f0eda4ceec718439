/* A module as cubins, and their functions in each context. These are among cuda_backend's.
 *
 * A cubin is loaded as a CUlibrary, which belongs to no context. So code can outlive a context that
 * it ran in. */
#ifndef FW_RUNTIME_CUDA_CODE_CODE_H
#define FW_RUNTIME_CUDA_CODE_CODE_H

#include "runtime/cuda/queue.h"

typedef struct {
    CUfunction handle;
    unsigned most_blocks; /* that fit in the context at once; for an elastic kernel */
} Function;

/* A module's kernels in one context. */
typedef struct Loaded {
    ContextState *context;
    struct Loaded *next;
    Function functions[];
} Loaded;

typedef struct Code Code;

fw_status cuda_compile(const KirModule *module, const Target *target, void **result,
                       fw_error *error);
/* Calls no driver: code that was loaded waits for code_unload, which needs a relaxed capture mode.
 */
void cuda_destroy(void *argument);
bool code_awaits_unloading(void);
void code_unload(void);

/* Loads the code in the current context, unless it is there already. */
fw_status ensure_loaded(Code *code, ContextState *context, Loaded **loaded, fw_error *error);

#endif
