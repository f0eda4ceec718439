/* The passes that decide what one launch holds. */
#ifndef FW_PASSES_LAUNCH_LAUNCH_H
#define FW_PASSES_LAUNCH_LAUNCH_H

#include "passes/passes.h"

/* Puts independent reductions that run one after another side by side, in one kernel. */
void gather_reductions(Plan *plan);
/* Packs the elementwise kernels that run just before an intrinsic into as few as will do. */
void gather_operands(Plan *plan);
/* Gives a nest of its own to each of many scalars that do not depend on each other. */
void separate_scalars(Plan *plan);
/* Whether it would do so for this nest. */
bool has_separate_scalars(const Plan *plan, const LoopNest *nest);
/* Fuses nests horizontally, and cuts each kernel with too much code or too many parameters. */
void pack_nests(Plan *plan);
/* Joins reductions and the kernels that read them into cooperative launches. */
void chain_kernels(Plan *plan);

static inline bool kernel_waits_for_grid(const Kernel *kernel) {
    FOR_EACH (nest, kernel->phases[PHASE_GRID]) {
        if (nest_wait(*nest) == WAIT_GRID) return true;
    }
    return false;
}

#endif
