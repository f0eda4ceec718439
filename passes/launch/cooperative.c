/* chain_kernels: where other blocks read a reduction, its kernel and theirs may become stages of
 * one cooperative launch, with a grid barrier between. That saves a launch, but the barrier costs
 * about as much, and blocks that stay resident balance their work less well. So it pays only for
 * small grids.
 *
 * Requires: FORM_SCHEDULED, with the nests packed.
 * Leaves: the same, with later stages linked through `next`. A chain has its code already. */
#include "passes/launch/launch.h"
#include "passes/lower/kernel.h"

enum {
    CHAINED_THREADS = 1024, /* on each multiprocessor, at most, unless the remedy is forced */
    MOST_STAGES = 8
};

static bool reads_reduction(const Plan *plan, const Kernel *chain, const Kernel *earlier) {
    Table reduced = {0};
    uint32_t unused;
    FOR_EACH (nest, earlier->phases[PHASE_GRID]) {
        if (!nest_reduces(*nest)) continue;
        FOR_EACH (store, (*nest)->stores)
            table_set(plan->cx, &reduced, &store->access.buffer->id, sizeof unused, 0);
    }
    if (reduced.count == 0) return false;
    const Sites sites = kernel_sites(plan->cx, chain);
    FOR_EACH (site, sites) {
        FOR_EACH (step, site->nest->steps) {
            const Access *read = (*step)->access;
            if (read && table_find(&reduced, &read->buffer->id, sizeof unused, &unused))
                return true;
        }
    }
    return false;
}

static bool can_be_stage(const Kernel *kernel) {
    return kernel->kind == KERNEL_GENERATED && kernel->cluster == 1 &&
           !kernel_waits_for_grid(kernel);
}

static bool is_small(Plan *plan, const Kernel *kernel) {
    int64_t most = (int64_t)plan->target.multiprocessors * CHAINED_THREADS / kernel->threads;
    return plan->options.remedy == REMEDY_COOPERATIVE ||
           size_at_most(plan, kernel_blocks(plan, kernel), most);
}

static bool can_lead(Plan *plan, const Kernel *earlier, const Kernel *chain) {
    return can_be_stage(chain) && can_be_stage(earlier) && chain->threads == earlier->threads &&
           reads_reduction(plan, chain, earlier) && is_small(plan, chain) &&
           is_small(plan, earlier);
}

/* If so, the chain keeps its code. */
static bool fits_one_launch(Plan *plan, Kernel *chain) {
    KirKernel *code = lower_kernel(plan, chain);
    if (kernel_dynamic_bytes(code) > 0 || kernel_param_bytes(code) > MAX_PARAM_BYTES) return false;
    chain->code = code;
    return true;
}

/* Makes the longest chain that ends with this kernel, and gives the number of its first stage. */
static uint32_t chain_up_to(Plan *plan, uint32_t last) {
    Kernel **kernels = plan->kernels.items;
    uint32_t first = last;
    for (; first > 0 && can_lead(plan, kernels[first - 1], kernels[first]) &&
           last - first + 1 < MOST_STAGES;
         first--)
        kernels[first - 1]->next = kernels[first];
    while (first < last && !fits_one_launch(plan, kernels[first])) kernels[first++]->next = NULL;
    for (uint32_t i = first + 1; i <= last; i++) kernels[i] = NULL;
    return first;
}

/* From the last, so that several reductions can join the kernel that reads them all. */
void chain_kernels(Plan *plan) {
    if (!plan->target.gpu && plan->options.remedy == REMEDY_COOPERATIVE)
        fail(plan->cx, FW_ERR_INVALID,
             "only a GPU has the reduction remedy 'cooperative'; 'split' runs anywhere");
    if (!plan->target.gpu || plan->options.remedy == REMEDY_SPLIT) return;
    for (uint32_t end = plan->kernels.count; end > 0;) end = chain_up_to(plan, end - 1);
    drop_empty_kernels(plan);
}
