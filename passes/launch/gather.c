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
    const Part *part =
        kernel->phases[PHASE_GRID].count ? kernel->phases[PHASE_GRID].items[0] : NULL;
    const Folding *folding = part ? part->folding : NULL;
    if (!folding || folding->outer || folding->home == ROW_IN_SHARED || folds_columns(part))
        return -1;
    return !folding->partials                 ? 0
           : expr_is_constant(folding->tiles) ? folding->tiles->constant
                                              : -1;
}

static bool conflicts(const Gathering *g, uint32_t buffer, bool writes) {
    return g->written_in[buffer] == g->number || (writes && g->read_in[buffer] == g->number);
}

static bool is_independent(const Gathering *g, const Part *part, const Accesses *accesses) {
    for (uint32_t i = 0; i < accesses->count; i++) {
        const Buffer *buffer = accesses->items[i]->buffer;
        const Partners partners = partners_of(g->plan, buffer);
        bool writes = i < part->stores.count;
        if (conflicts(g, buffer->id, writes)) return false;
        FOR_EACH (partner, partners) {
            if (conflicts(g, partner->input, writes)) return false;
        }
    }
    return true;
}

/* A larger block has more teams, and folds each row as before. */
static void widen_blocks(Plan *plan, Kernel *kernel) {
    FOR_EACH (part, kernel->phases[PHASE_GRID]) {
        (*part)->folding->threads = GPU_THREADS;
        give_rows_to_teams(plan, *part);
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

void gather_folds(Plan *plan) {
    Gathering g = {plan, .read_in = NEW_ARRAY(plan->cx, uint32_t, plan->buffers.count),
                   .written_in = NEW_ARRAY(plan->cx, uint32_t, plan->buffers.count)};
    for (uint32_t i = 0; i < plan->kernels.count; i++) {
        Kernel *kernel = plan->kernels.items[i];
        int64_t counters = counters_needed(kernel);
        Part *part = counters >= 0 ? kernel->phases[PHASE_GRID].items[0] : NULL;
        const Accesses accesses = part ? part_accesses(plan, part) : (Accesses){0};
        if (part && g.kernel && FIRST_FOLD_COUNTER + g.counters + counters <= COUNTER_WORDS &&
            is_independent(&g, part, &accesses)) {
            part->folding->first_counter = (int)g.counters;
            take_in(&g, kernel);
            plan->kernels.items[i] = NULL;
        } else {
            g = (Gathering){plan, part ? kernel : NULL, g.number + 1, 0, g.read_in, g.written_in};
        }
        g.counters += counters;
        for (uint32_t a = 0; part && a < accesses.count; a++)
            (a < part->stores.count ? g.written_in : g.read_in)[accesses.items[a]->buffer->id] =
                g.number;
    }
    close_up_kernels(plan);
}
