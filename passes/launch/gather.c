/* Many reductions in one launch, as for the norms of all a model's gradients. */
#include "passes/launch/launch.h"
#include "passes/schedule/reduction.h"

typedef struct {
    Plan *plan;
    Kernel *kernel;                 /* that the next may join */
    uint32_t number;                /* of that gathering, from 1 */
    int64_t counters;               /* that it uses */
    uint32_t *read_in, *written_in; /* by buffer: the latest gathering to do so */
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

static bool conflicts(const Gathering *g, uint32_t buffer, bool writes) {
    return g->written_in[buffer] == g->number || (writes && g->read_in[buffer] == g->number);
}

static bool is_independent(const Gathering *g, const LoopNest *nest, const Accesses *accesses) {
    for (uint32_t i = 0; i < accesses->count; i++) {
        const Buffer *buffer = accesses->items[i]->buffer;
        const Partners partners = partners_of(g->plan, buffer);
        bool writes = i < nest->stores.count;
        if (conflicts(g, buffer->id, writes)) return false;
        FOR_EACH (partner, partners) {
            if (conflicts(g, partner->input, writes)) return false;
        }
    }
    return true;
}

/* A larger block has more thread groups, and folds each row as before. */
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
    Gathering g = {plan, .read_in = NEW_ARRAY(plan->cx, uint32_t, plan->buffers.count),
                   .written_in = NEW_ARRAY(plan->cx, uint32_t, plan->buffers.count)};
    for (uint32_t i = 0; i < plan->kernels.count; i++) {
        Kernel *kernel = plan->kernels.items[i];
        int64_t counters = counters_needed(kernel);
        LoopNest *nest = counters >= 0 ? kernel->phases[PHASE_GRID].items[0] : NULL;
        const Accesses accesses = nest ? nest_accesses(plan, nest) : (Accesses){0};
        if (nest && g.kernel && FIRST_REDUCE_COUNTER + g.counters + counters <= COUNTER_WORDS &&
            is_independent(&g, nest, &accesses)) {
            nest->rows->first_counter = (int)g.counters;
            take_in(&g, kernel);
            plan->kernels.items[i] = NULL;
        } else {
            g = (Gathering){plan, nest ? kernel : NULL, g.number + 1, 0, g.read_in, g.written_in};
        }
        g.counters += counters;
        for (uint32_t a = 0; nest && a < accesses.count; a++)
            (a < nest->stores.count ? g.written_in : g.read_in)[accesses.items[a]->buffer->id] =
                g.number;
    }
    close_up_kernels(plan);
}
