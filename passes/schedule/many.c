/* Kernels of many parts. Those of the grid are independent, so any of them may run in an earlier
 * launch. A semaphore's phases stay with the last. */
#include "passes/schedule/launches.h"

enum { MOST_ACCESSES = 1000 };

/* Gives how many kernels now come before it. */
static uint32_t cut_kernel(Plan *plan, uint32_t at) {
    Kernel *kernel = plan->kernels.items[at];
    Parts all = kernel->phases[PHASE_GRID], piece = {0};
    uint32_t cuts = 0, accesses = 0;
    FOR_EACH (part, all) {
        uint32_t own = part_accesses(plan, *part).count;
        if (piece.count == MAX_PARTS || (piece.count > 0 && accesses + own > MOST_ACCESSES)) {
            Kernel *earlier = insert_kernel(plan, at + cuts++);
            earlier->threads = kernel->threads;
            earlier->resident = kernel->resident;
            earlier->phases[PHASE_GRID] = piece;
            piece = (Parts){0};
            accesses = 0;
        }
        VEC_PUSH(plan->cx, piece, *part);
        accesses += own;
    }
    kernel->phases[PHASE_GRID] = piece;
    return cuts;
}

void pack_parts(Plan *plan) {
    for (uint32_t i = 0; i < plan->kernels.count; i++)
        if (!kernel_waits_for_grid(plan->kernels.items[i])) i += cut_kernel(plan, i);
}
