/* gather_operands: saves launches among the elementwise kernels that run just before an intrinsic,
 * such as those that append to the two halves of a cache. Each of their nests moves to the first of
 * those kernels that follows all that it depends on.
 *
 * Requires: FORM_SAFE.
 * Leaves: FORM_SAFE, with no empty kernel. */
#include "passes/launch/launch.h"

static bool is_elementwise(const Kernel *kernel) {
    FOR_EACH (nest, kernel->phases[PHASE_GRID]) {
        if ((*nest)->kind != NEST_POINTWISE) return false;
    }
    return true;
}

/* A kernel's time is its number plus 1, so the time to follow is the number of the one to join. */
static void move_nests(Plan *plan, Effects *effects, Kernel *from, uint32_t first) {
    const Nests nests = from->phases[PHASE_GRID];
    from->phases[PHASE_GRID] = (Nests){0};
    FOR_EACH (nest, nests) {
        uint32_t at = (uint32_t)must_follow(plan, effects, *nest);
        if (at < first) at = first;
        effects_add(plan, effects, *nest,
                    context_copy(plan->cx, &(Timestamp){.time = at + 1}, 1, sizeof(Timestamp)));
        VEC_PUSH(plan->cx, plan->kernels.items[at]->phases[PHASE_GRID], *nest);
        FOR_EACH (store, (*nest)->stores) {
            if (store->destination) plan->verdicts[store->update].write.kernel = at;
        }
    }
}

void gather_operands(Plan *plan) {
    for (uint32_t i = 0, first = 0; i < plan->first_storing; i++) {
        if (is_elementwise(plan->kernels.items[i])) continue;
        Effects effects = {0};
        for (uint32_t at = first; plan->kernels.items[i]->kind == KERNEL_INTRINSIC && at < i; at++)
            move_nests(plan, &effects, plan->kernels.items[at], first);
        first = i + 1;
    }
    drop_empty_kernels(plan);
}
