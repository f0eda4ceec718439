/* gather_reductions: puts independent reductions in one launch, as for the norms of all a model's
 * gradients.
 *
 * Requires: FORM_SAFE, with each NEST_ROWS scheduled and alone in its kernel.
 * Leaves: FORM_SAFE, with fewer kernels. */
#include "passes/launch/launch.h"
#include "passes/schedule/reduction.h"

typedef struct {
    Plan *plan;
    Kernel *kernel;   /* that the next may join */
    int64_t counters; /* that it uses */
    Effects effects;  /* of its nests */
} Gathering;

/* Negative if the kernel needs a launch to itself: for its shared memory, its wave of blocks, or a
 * number of counters that only a call tells. */
static int64_t counters_needed(const Kernel *kernel) {
    const LoopNest *nest =
        kernel->phases[PHASE_GRID].count ? kernel->phases[PHASE_GRID].items[0] : NULL;
    const RowSchedule *rows = nest && nest->kind == NEST_ROWS ? nest->rows : NULL;
    if (!rows || rows->outer || rows->storage == ROW_IN_SHARED || reduces_columns(nest)) return -1;
    return !rows->partials ? 0 : expr_is_constant(rows->tiles) ? rows->tiles->constant : -1;
}

/* A larger block has more thread groups, and reduces each row as before. */
static void widen_blocks(Plan *plan, Kernel *kernel) {
    FOR_EACH (nest, kernel->phases[PHASE_GRID]) {
        (*nest)->rows->threads = GPU_THREADS;
        give_rows_to_groups(plan, *nest);
    }
    kernel->threads = GPU_THREADS;
}

static void take_in(Gathering *g, Kernel *kernel) {
    if (g->kernel->threads != kernel->threads) {
        if (g->kernel->threads < GPU_THREADS) widen_blocks(g->plan, g->kernel);
        widen_blocks(g->plan, kernel);
    }
    if (kernel->resident < g->kernel->resident) g->kernel->resident = kernel->resident;
    VEC_PUSH(g->plan->cx, g->kernel->phases[PHASE_GRID], kernel->phases[PHASE_GRID].items[0]);
}

void gather_reductions(Plan *plan) {
    Gathering g = {.plan = plan};
    Timestamp now = {.time = 1};
    for (KernelEditor edit = edit_kernels(plan); next_kernel(&edit);) {
        int64_t counters = counters_needed(edit.kernel);
        LoopNest *nest = counters >= 0 ? edit.kernel->phases[PHASE_GRID].items[0] : NULL;
        if (nest && g.kernel && FIRST_REDUCE_COUNTER + g.counters + counters <= COUNTER_WORDS &&
            !must_follow(plan, &g.effects, nest)) {
            nest->rows->first_counter = (int)g.counters;
            take_in(&g, edit.kernel);
        } else {
            g = (Gathering){plan, .kernel = nest ? edit.kernel : NULL};
            append_kernel(plan, edit.kernel);
        }
        g.counters += counters;
        if (nest) effects_add(plan, &g.effects, nest, &now);
    }
}
