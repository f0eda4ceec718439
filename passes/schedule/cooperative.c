/* Where other blocks read a reduction, its kernel and theirs may be stages of one cooperative
 * launch, with a grid barrier between. That saves a launch, but the barrier costs about as much,
 * and blocks that stay resident balance their work less well. So it pays only for small grids. */
#include "passes/lower/kernel.h"
#include "passes/schedule/launches.h"

enum {
    CHAINED_THREADS = 1024, /* on each multiprocessor, at most, unless the remedy is forced */
    MOST_STAGES = 8
};

static bool reads_reduction(const Plan *plan, const Kernel *chain, const Kernel *earlier) {
    bool *reduced = NULL;
    FOR_EACH (part, earlier->phases[PHASE_GRID]) {
        if (!part_folds(*part)) continue;
        if (!reduced) reduced = NEW_ARRAY(plan->cx, bool, plan->buffers.count);
        FOR_EACH (store, (*part)->stores) reduced[store->access.buffer->id] = true;
    }
    for (; reduced && chain; chain = chain->next) {
        for (int phase = 0; phase < PHASE_COUNT; phase++) {
            FOR_EACH (part, chain->phases[phase]) {
                FOR_EACH (step, (*part)->steps) {
                    if ((*step)->access && reduced[(*step)->access->buffer->id]) return true;
                }
            }
        }
    }
    return false;
}

static bool can_be_stage(const Kernel *kernel) {
    return kernel_is_generated(kernel) && kernel->cluster == 1 && !kernel_waits_for_grid(kernel);
}

static bool is_small(Plan *plan, const Kernel *kernel) {
    int64_t most = (int64_t)plan->target.multiprocessors * CHAINED_THREADS / kernel->threads;
    return plan->options.remedy == REMEDY_COOPERATIVE ||
           size_at_most(plan, kernel_blocks(plan, kernel), most);
}

static bool fits_one_launch(Plan *plan, const Kernel *chain) {
    int stages = 0;
    for (const Kernel *stage = chain; stage; stage = stage->next) stages++;
    if (stages > MOST_STAGES) return false;
    const KirKernel *code = lower_kernel(plan, chain);
    return kernel_dynamic_bytes(code) == 0 && kernel_param_bytes(code) <= MAX_PARAM_BYTES;
}

/* From the last, so that several reductions can join the kernel that reads them all. */
void chain_kernels(Plan *plan) {
    if (!plan->target.gpu && plan->options.remedy == REMEDY_COOPERATIVE)
        fail(plan->cx, FW_ERR_INVALID,
             "only a GPU has the reduction remedy 'cooperative'; 'split' runs anywhere");
    if (!plan->target.gpu || plan->options.remedy == REMEDY_SPLIT) return;
    for (uint32_t i = plan->kernels.count; i-- > 1;) {
        Kernel *chain = plan->kernels.items[i], *earlier = plan->kernels.items[i - 1];
        if (!can_be_stage(chain) || !can_be_stage(earlier) || chain->threads != earlier->threads ||
            !reads_reduction(plan, chain, earlier) || !is_small(plan, chain) ||
            !is_small(plan, earlier))
            continue;
        earlier->next = chain;
        if (fits_one_launch(plan, earlier))
            remove_kernel(plan, i);
        else
            earlier->next = NULL;
    }
}
