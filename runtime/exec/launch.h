/* Turns a plan and one call's values into launches. */
#ifndef FW_RUNTIME_EXEC_LAUNCH_H
#define FW_RUNTIME_EXEC_LAUNCH_H

#include "passes/loops/plan.h"
#include "runtime/backend.h"

/* A plan's sizes, put on a tape once so that each call is quick. */
typedef struct Launcher Launcher;

Launcher *launcher_create(Context *cx, const Plan *plan);

typedef struct {
    const Launcher *launcher;
    int64_t *values;
    /* The temporaries lie in one block of this size; `offsets` is by buffer. */
    size_t workspace_bytes;
    size_t *offsets;
} Sizing;

Sizing launcher_size(Context *cx, const Launcher *launcher, const int64_t *symbols);
/* The same with no memory shared, so that the simulator can tell what has been written. */
Sizing sizing_apart(Context *cx, const Sizing *sizing);
/* A copy whose arrays lie in `memory`, which has that many bytes and is aligned to 8. */
size_t sizing_bytes(const Sizing *sizing);
Sizing sizing_copy(const Sizing *sizing, void *memory);
/* `arguments` holds the inputs, then the outputs. Kernels with no blocks are left out. */
Batch launcher_bind(Context *cx, const Sizing *sizing, const View *arguments, char *workspace);
/* Adds the batch's `memories`, which are in the order of the plan's buffers, less scratch.
 * `sizing` is from sizing_apart. */
void launcher_describe(Context *cx, const Sizing *sizing, const View *arguments, char *workspace,
                       Batch *batch);

#endif
