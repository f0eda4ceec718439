/* The schedule of a nest that sorts. Each row is cut into chunks, and a block takes a long chunk or
 * several short ones. */
#include "passes/schedule/schedule.h"

enum { TASK_KEYS = 8, BLOCK_TASKS = 256 };

int schedule_sort(Plan *plan, LoopNest *nest) {
    Exprs *pool = plan->exprs;
    SortSchedule *sort = &nest->sort;
    int dim = sort->node->attributes.dim;
    Expr length = nest->domain.extents[dim], count = sort->node->shape.extents[dim];
    if (sort->node->attributes.step > 1) {
        sort->chunk = sort->kept = TASK_KEYS * BLOCK_TASKS;
    } else {
        int whole = (int)ask_power_of_two(&plan->signature, length, 2, SORTED_IN_BLOCK);
        sort->chunk = sort->kept = whole ? whole : SORTED_IN_BLOCK;
        if (whole > TASK_KEYS)
            sort->kept = (int)ask_power_of_two(&plan->signature, count, TASK_KEYS, whole);
    }
    sort->keys = sort->chunk < TASK_KEYS ? sort->chunk : TASK_KEYS;
    sort->tasks = sort->chunk > TASK_KEYS * BLOCK_TASKS ? sort->chunk / TASK_KEYS : BLOCK_TASKS;
    sort->row_chunks = expr_ceil_div(pool, count, sort->kept);
    sort->chunks =
        expr_mul(pool, shape_count(pool, &nest->domain, ~((Axes)1 << dim)), sort->row_chunks);
    if (size_at_most(plan, count, sort->kept)) sort->row_chunks = expr_constant(pool, 1);

    nest->schedule = (Schedule){.lanes = 1, .spacing = 1, .unroll = 1, .group_size = 1};
    for (int axis = 0; axis <= dim; axis++) nest->schedule.order[axis] = (int8_t)axis;
    flatten_loops(plan, nest);
    nest->schedule.blocks =
        expr_ceil_div(pool, sort->chunks, sort->tasks * sort->keys / sort->chunk);
    return plan->target.gpu ? sort->tasks : 1;
}
