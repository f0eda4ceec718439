/* The passes between vectorize and lower, which decide what one launch holds. */
#ifndef FW_PASSES_SCHEDULE_LAUNCHES_H
#define FW_PASSES_SCHEDULE_LAUNCHES_H

#include "passes/passes.h"

/* Cuts each kernel that has too much code or too many parameters for one launch. */
void pack_parts(Plan *plan);

/* A new kernel, which runs just before number `at`. */
Kernel *insert_kernel(Plan *plan, uint32_t at);

static inline bool kernel_waits_for_grid(const Kernel *kernel) {
    FOR_EACH (part, kernel->phases[PHASE_GRID]) {
        if ((*part)->tile.wait == WAIT_GRID) return true;
    }
    return false;
}

#endif
