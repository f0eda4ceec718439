/* The pointwise schedule. A GPU thread takes one vector: more to a thread is no faster, and large
 * blocks keep a semaphore's arrivals few. A CPU block is a run of vectors. */
#include "passes/schedule/schedule.h"

enum {
    CPU_BLOCK_ELEMENTS = 16 * 1024,
    MAX_VECTOR_STEPS = 4096, /* steps times lanes: the time to compile grows with both */
    PHILOX_STEPS = 100,
    GUARD_STEPS = 24 /* what a guarded read counts for, with its branch */
};

static int choose_lanes(const Plan *plan, Part *part) {
    int widest = 1;
    int64_t steps = part->steps.count;
    Accesses accesses = part_accesses(plan, part);
    FOR_EACH (access, accesses) {
        int bytes = dtype_bytes((*access)->buffer->dtype);
        if (!(*access)->ignored && bytes > widest) widest = bytes;
        if ((*access)->guard) steps += GUARD_STEPS;
    }
    FOR_EACH (step, part->steps) {
        if ((*step)->kind == STEP_COMPUTE && (*step)->node->op == OP_PHILOX) steps += PHILOX_STEPS;
    }
    int lanes = plan->target.vector_bytes / widest;
    int64_t most = part_positions(plan, part)->high;
    while (lanes > 1 && (lanes > most || lanes * steps > MAX_VECTOR_STEPS)) lanes /= 2;
    return lanes;
}

void schedule_pointwise(Plan *plan, Part *part, int threads) {
    Schedule *schedule = &part->schedule;
    schedule->lanes = choose_lanes(plan, part);
    if (!plan->target.gpu) schedule->trips = CPU_BLOCK_ELEMENTS / schedule->lanes;
    schedule->blocks = expr_ceil_div(plan->exprs, part_positions(plan, part),
                                     (int64_t)threads * schedule->lanes * schedule->trips);
}
