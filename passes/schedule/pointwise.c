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

int widest_element(const LoopNest *nest) {
    int widest = 1;
    FOR_EACH (store, nest->stores) widen(&store->access, &widest);
    FOR_EACH (step, nest->steps) widen((*step)->access, &widest);
    return widest;
}

int64_t iteration_steps(const LoopNest *nest) {
    int64_t steps = nest->steps.count;
    FOR_EACH (step, nest->steps) {
        if ((*step)->access && (*step)->access->guard && nest->kind != NEST_TILE)
            steps += GUARD_STEPS;
        if ((*step)->kind == STEP_COMPUTE && (*step)->node->op == OP_PHILOX) steps += PHILOX_STEPS;
    }
    return steps;
}

/* The lanes that fill a vector. Stores that interleave fill one together. */
static int natural_lanes(const Plan *plan, const LoopNest *nest) {
    if (nest->kind == NEST_TILE) return plan->target.vector_bytes / nest->tile.widest;
    const Access *store = &nest->stores.items[0].access;
    Expr position = expr_variable(plan->exprs, VARIABLE_POSITION, "p", nest_positions(plan, nest)),
         step, rest;
    int bytes = widest_element(nest);
    if (!plan->target.gpu || !position->varying) return plan->target.vector_bytes / bytes;
    expr_split(plan->exprs, expr_rewrite(nest->schedule.to_loops, store->offset), position, &step,
               &rest);
    if (expr_is_constant(step) && step->constant > 1 && step->constant <= nest->stores.count) {
        int64_t run = (step->constant & -step->constant) * dtype_bytes(store->buffer->dtype);
        if (run > bytes) bytes = (int)run;
    }
    return bytes > plan->target.vector_bytes / 2 ? 2 : plan->target.vector_bytes / bytes;
}

static int choose_lanes(const Plan *plan, const LoopNest *nest, int threads) {
    if (nest->stores.items[0].merge) return 1;
    int lanes = natural_lanes(plan, nest);
    int64_t most =
        nest->kind == NEST_TILE ? nest->tile.slots / threads : nest_positions(plan, nest)->high;
    int64_t steps = iteration_steps(nest);
    while (lanes > 1 && (lanes > most || lanes * steps > MAX_VECTOR_STEPS)) lanes /= 2;
    return lanes;
}

void schedule_pointwise(Plan *plan, LoopNest *nest, int threads) {
    Schedule *schedule = &nest->schedule;
    schedule->lanes = choose_lanes(plan, nest, threads);
    if (nest->kind == NEST_TILE) {
        schedule->unroll = (int)(nest->tile.slots / threads / schedule->lanes);
        schedule->blocks = nest->domain.extents[0];
        return;
    }
    if (!plan->target.gpu) schedule->unroll = CPU_BLOCK_ELEMENTS / schedule->lanes;
    schedule->blocks = expr_ceil_div(plan->exprs, nest_positions(plan, nest),
                                     (int64_t)threads * schedule->lanes * schedule->unroll);
}
