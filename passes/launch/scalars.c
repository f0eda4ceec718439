/* separate_scalars: gives each of many independent scalars a nest, since one thread would need
 * registers for all at once.
 *
 * Requires: FORM_SAFE, before pointwise nests are scheduled.
 * Leaves: FORM_SAFE, with the same kernels. */
#include "passes/launch/launch.h"
#include "passes/loops/copy.h"
#include "passes/loops/steps.h"

#include <string.h>

enum { MOST_SCALARS = 8, FEW_STEPS = 32 };

/* The steps that one store needs, in order. */
typedef struct {
    uint32_t items[FEW_STEPS], count;
} Needs;

/* False if there are too many. */
static bool add_need(const Flow *flow, Needs *needs, const Step *step) {
    uint32_t at = 0;
    while (at < needs->count && needs->items[at] < step->id) at++;
    if (at < needs->count && needs->items[at] == step->id) return true;
    if (needs->count == FEW_STEPS) return false;
    memmove(needs->items + at + 1, needs->items + at, (needs->count++ - at) * sizeof at);
    needs->items[at] = step->id;
    FOR_EACH (operand, flow->operands[step->id]) {
        if (!add_need(flow, needs, *operand)) return false;
    }
    return true;
}

static bool stands_alone(const Plan *plan, const LoopNest *nest, const Store *store,
                         const Needs *needs) {
    for (uint32_t i = 0; i < needs->count; i++) {
        const Access *read = nest->steps.items[needs->items[i]]->access;
        if (read && nest_stores_over(plan, nest, read->buffer) >
                        buffers_overlap(plan, read->buffer, store->access.buffer))
            return false;
    }
    return true;
}

/* By store, or NULL if the nest stays whole. */
static const Needs *find_needs(const Plan *plan, const LoopNest *nest) {
    if (nest->domain.rank > 0 || nest_reduces(nest) || nest->stores.count <= MOST_SCALARS)
        return NULL;
    const Flow *flow = trace_flow(plan, nest, 0);
    Needs *all = NEW_ARRAY(plan->cx, Needs, nest->stores.count), *needs = all;
    FOR_EACH (store, nest->stores) {
        if (!add_need(flow, needs, store->step) ||
            (store->locator && !add_need(flow, needs, store->locator)) ||
            !stands_alone(plan, nest, store, needs))
            return NULL;
        needs++;
    }
    return all;
}

bool has_separate_scalars(const Plan *plan, const LoopNest *nest) {
    return find_needs(plan, nest) != NULL;
}

static void separate(Plan *plan, const LoopNest *nest, const Needs *needs, Nests *nests) {
    Copy *copy = NULL;
    FOR_EACH (store, nest->stores) {
        Copier copier = copier_begin(plan, &nest->domain);
        copy = copy_again(copy, &copier, nest);
        for (const uint32_t *id = needs->items; id < needs->items + needs->count; id++)
            copy->steps[*id] = copy_step(copy, nest->steps.items[*id]);
        copy_store(copy, store);
        VEC_PUSH(plan->cx, *nests, copier_finish(&copier));
        needs++;
    }
}

void separate_scalars(Plan *plan) {
    FOR_EACH (kernel, plan->kernels) {
        for (int phase = 0; phase < PHASE_COUNT; phase++) {
            Nests nests = {0};
            FOR_EACH (nest, (*kernel)->phases[phase]) {
                const Needs *needs = find_needs(plan, *nest);
                if (needs)
                    separate(plan, *nest, needs, &nests);
                else
                    VEC_PUSH(plan->cx, nests, *nest);
            }
            (*kernel)->phases[phase] = nests;
        }
    }
}
