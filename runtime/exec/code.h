/* A program's compiled code. Kernels that print the same share theirs, within an executable and
 * across them. One thread at a time may change a store.
 *
 * A GPU's code stays until the store is destroyed: a launch may still be queued, or lie in a
 * captured graph, and only the program as a whole keeps track of those. */
#ifndef FW_RUNTIME_EXEC_CODE_H
#define FW_RUNTIME_EXEC_CODE_H

#include "runtime/exec/executable.h"

#include <stdatomic.h>

typedef struct Compiled Compiled; /* the kernels that were new in one executable */

/* Where the code for one of an executable's kernels is. */
typedef struct {
    void *code;
    uint32_t position; /* in that code's module */
    Compiled *owner;
} Entry;

/* All zeros is an empty one. */
typedef struct {
    Compiled *on_host; /* each goes with its last entry */
    Compiled *on_gpu;
    atomic_size_t kernel_count; /* of all that it has compiled */
} CodeStore;

/* Fills in an entry for each kernel of the module, and compiles those that are new. */
fw_status code_acquire(CodeStore *store, const Backend *backend, const Executable *executable,
                       Entry *entries, fw_error *error);
void code_release(CodeStore *store, const Entry *entries, uint32_t count);
/* Follows the release of all entries. */
void code_store_destroy(CodeStore *store);

#endif
