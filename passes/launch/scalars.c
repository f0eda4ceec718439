/* Gives each of many scalars a part, since one thread would need registers for all at once. */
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

static bool stands_alone(const Plan *plan, const Part *part, const Store *store,
                         const Needs *needs) {
    for (uint32_t i = 0; i < needs->count; i++) {
        const Access *read = part->steps.items[needs->items[i]]->access;
        if (read && stores_over(plan, part, read->buffer) >
                        buffers_overlap(plan, read->buffer, store->access.buffer))
            return false;
    }
    return true;
}

/* By store, or NULL if the part stays whole. */
static const Needs *find_needs(const Plan *plan, const Part *part) {
    if (part->domain.rank > 0 || part_folds(part) || part->stores.count <= MOST_SCALARS)
        return NULL;
    const Flow *flow = trace_flow(plan, part, 0);
    Needs *all = NEW_ARRAY(plan->cx, Needs, part->stores.count), *needs = all;
    FOR_EACH (store, part->stores) {
        if (!add_need(flow, needs, store->step) ||
            (store->locator && !add_need(flow, needs, store->locator)) ||
            !stands_alone(plan, part, store, needs))
            return NULL;
        needs++;
    }
    return all;
}

bool has_separate_scalars(const Plan *plan, const Part *part) {
    return find_needs(plan, part) != NULL;
}

static void separate(Plan *plan, const Part *part, const Needs *needs, Parts *parts) {
    Copy *copy = NULL;
    FOR_EACH (store, part->stores) {
        Copier copier = copier_begin(plan, &part->domain);
        copy = copy_again(copy, &copier, part);
        for (const uint32_t *id = needs->items; id < needs->items + needs->count; id++)
            copy->steps[*id] = copy_step(copy, part->steps.items[*id]);
        copy_store(copy, store);
        VEC_PUSH(plan->cx, *parts, copier_finish(&copier));
        needs++;
    }
}

void separate_scalars(Plan *plan) {
    FOR_EACH (kernel, plan->kernels) {
        for (int phase = 0; phase < PHASE_COUNT; phase++) {
            Parts parts = {0};
            FOR_EACH (part, (*kernel)->phases[phase]) {
                const Needs *needs = find_needs(plan, *part);
                if (needs)
                    separate(plan, *part, needs, &parts);
                else
                    VEC_PUSH(plan->cx, parts, *part);
            }
            (*kernel)->phases[phase] = parts;
        }
    }
}
