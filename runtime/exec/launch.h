/* Turns an executable and one call's values into launches. */
#ifndef FW_RUNTIME_EXEC_LAUNCH_H
#define FW_RUNTIME_EXEC_LAUNCH_H

#include "runtime/exec/executable.h"

/* An executable's sizes in one call. */
typedef struct {
    const Executable *executable;
    int64_t *values; /* by slot */
    /* The temporaries lie in one block of this size; `offsets` is by buffer. */
    size_t workspace_bytes;
    size_t *offsets;
} Sizing;

Sizing executable_size(Context *cx, const Executable *executable, const int64_t *symbols);
/* The same with no memory shared, so that the simulator can tell what has been written. */
Sizing sizing_apart(Context *cx, const Sizing *sizing);
/* A copy whose arrays lie in `memory`, which has that many bytes and is aligned to 8. */
size_t sizing_bytes(const Sizing *sizing);
Sizing sizing_copy(const Sizing *sizing, void *memory);
/* `arguments` holds the inputs, then the outputs. Kernels with no blocks are left out. */
Batch sizing_bind(Context *cx, const Sizing *sizing, const View *arguments, const char *workspace);
/* Adds the batch's `memories`, one for each buffer. `sizing` is from sizing_apart. */
void sizing_describe(Context *cx, const Sizing *sizing, const View *arguments, char *workspace,
                     Batch *batch);

#endif
