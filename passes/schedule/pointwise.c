/* The pointwise schedule. A GPU thread takes one vector: more to a thread is no faster, and large
 * blocks keep a semaphore's arrivals few. A CPU block is a run of vectors. A tile is one block. */
#include "passes/schedule/schedule.h"

enum {
    CPU_BLOCK_ELEMENTS = 16 * 1024,
    PHILOX_STEPS = 100,
    GUARD_STEPS = 24 /* what a guarded read counts for, with its branch */
};

static void widen(const Access *access, int *widest) {
    if (access && !access->ignored && dtype_bytes(access->buffer->dtype) > *widest)
        *widest = dtype_bytes(access->buffer->dtype);
}

int widest_element(const Part *part) {
    int widest = 1;
    FOR_EACH (store, part->stores) widen(&store->access, &widest);
    FOR_EACH (step, part->steps) widen((*step)->access, &widest);
    return widest;
}

int64_t iteration_steps(const Part *part) {
    int64_t steps = part->steps.count;
    FOR_EACH (step, part->steps) {
        if ((*step)->access && (*step)->access->guard && !part->tile.slots) steps += GUARD_STEPS;
        if ((*step)->kind == STEP_COMPUTE && (*step)->node->op == OP_PHILOX) steps += PHILOX_STEPS;
    }
    return steps;
}

static int choose_lanes(const Plan *plan, const Part *part, int threads) {
    if (part->stores.items[0].merge) return 1;
    int lanes =
        plan->target.vector_bytes / (part->tile.slots ? part->tile.widest : widest_element(part));
    int64_t most = part->tile.slots ? part->tile.slots / threads : part_positions(plan, part)->high;
    int64_t steps = iteration_steps(part);
    while (lanes > 1 && (lanes > most || lanes * steps > MAX_VECTOR_STEPS)) lanes /= 2;
    return lanes;
}

void schedule_pointwise(Plan *plan, Part *part, int threads) {
    Schedule *schedule = &part->schedule;
    const Tile *tile = &part->tile;
    schedule->lanes = choose_lanes(plan, part, threads);
    if (tile->slots) {
        schedule->trips = (int)(tile->slots / threads / schedule->lanes);
        schedule->blocks = part->domain.extents[0];
        return;
    }
    if (!plan->target.gpu) schedule->trips = CPU_BLOCK_ELEMENTS / schedule->lanes;
    schedule->blocks = expr_ceil_div(plan->exprs, part_positions(plan, part),
                                     (int64_t)threads * schedule->lanes * schedule->trips);
}
