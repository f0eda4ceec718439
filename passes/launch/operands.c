/* Few launches for what an intrinsic waits for, such as appending to the two halves of a cache. Of
 * the elementwise kernels that run just before it, each nest goes to the first of those kernels
 * that follows all that it depends on. */
#include "passes/launch/launch.h"

typedef struct {
    Plan *plan;
    uint32_t *read_by, *written_by; /* by buffer: the number of kernels up to the last to do so */
} Order;

static bool is_elementwise(const Kernel *kernel) {
    FOR_EACH (nest, kernel->phases[PHASE_GRID]) {
        if ((*nest)->kind != NEST_POINTWISE) return false;
    }
    return true;
}

static uint32_t after_buffer(const Order *order, uint32_t at, uint32_t buffer, bool writes) {
    if (order->written_by[buffer] > at) at = order->written_by[buffer];
    return writes && order->read_by[buffer] > at ? order->read_by[buffer] : at;
}

/* Gives the nest's kernel, which is not before `at`. */
static uint32_t place(const Order *order, LoopNest *nest, uint32_t at) {
    Plan *plan = order->plan;
    const Accesses accesses = nest_accesses(plan, nest);
    for (uint32_t i = 0; i < accesses.count; i++) {
        const Buffer *buffer = accesses.items[i]->buffer;
        const Partners partners = partners_of(plan, buffer);
        at = after_buffer(order, at, buffer->id, i < nest->stores.count);
        FOR_EACH (partner, partners)
            at = after_buffer(order, at, partner->input, i < nest->stores.count);
    }
    for (uint32_t i = 0; i < accesses.count; i++) {
        uint32_t *last = i < nest->stores.count ? order->written_by : order->read_by;
        uint32_t id = accesses.items[i]->buffer->id;
        if (last[id] <= at) last[id] = at + 1;
    }
    VEC_PUSH(plan->cx, plan->kernels.items[at]->phases[PHASE_GRID], nest);
    return at;
}

static void move_nests(const Order *order, uint32_t number, uint32_t first) {
    Plan *plan = order->plan;
    const Nests nests = plan->kernels.items[number]->phases[PHASE_GRID];
    plan->kernels.items[number]->phases[PHASE_GRID] = (Nests){0};
    FOR_EACH (nest, nests) {
        uint32_t at = place(order, *nest, first);
        FOR_EACH (store, (*nest)->stores) {
            if (store->destination) plan->verdicts[store->update].write.kernel = at;
        }
    }
}

void gather_operands(Plan *plan) {
    const Order order = {plan, NEW_ARRAY(plan->cx, uint32_t, plan->buffers.count),
                         NEW_ARRAY(plan->cx, uint32_t, plan->buffers.count)};
    for (uint32_t i = 0, first = 0; i < plan->first_storing; i++) {
        if (is_elementwise(plan->kernels.items[i])) continue;
        for (uint32_t at = first; plan->kernels.items[i]->kind == KERNEL_INTRINSIC && at < i; at++)
            move_nests(&order, at, first);
        first = i + 1;
    }
    for (uint32_t i = 0; i < plan->first_storing; i++)
        if (plan->kernels.items[i]->phases[PHASE_GRID].count == 0) plan->kernels.items[i] = NULL;
    close_up_kernels(plan);
}
