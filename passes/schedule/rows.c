/* The row schedule. A row is loaded once, and stays on the chip while it is reduced and used: in
 * the registers of a thread group, else in the shared memory of a block, else in that of a cluster.
 * On a CPU a long row is read again, from the cache. */
#include "passes/schedule/reduction.h"

enum {
    ROW_ELEMENTS = 32,    /* in the registers of a thread */
    NARROW_ELEMENTS = 16, /* likewise, where they take more loads or more bytes */
    ROW_THREADS = 128,    /* in a block, unless one row needs more */
    MOST_ROW_ELEMENTS = 16384,
    NARROWEST_GROUP = 8, /* for a row with as many vectors, so that a load takes whole lines */
    SHARED_THREADS = 256,
    BLOCK_BYTES = 64 * 1024, /* of a row, past which a cluster shares it */
    SPARE_BYTES = 4096,      /* of shared memory, for the accumulators */
    MANY_REDUCTIONS = 16,
    CPU_HELD_UNROLL = 8,
    CPU_UNROLL = 4,
    CPU_ROW_ELEMENTS = 512 * 1024,
    CPU_SERIAL_ELEMENTS = 64 * 1024, /* a longer row needs others beside it, for the threads */
    CPU_FEWEST_ROWS = 8
};

/* The unroll count with which `group_size` threads cover a subloop, or more than `most`. Past 8 it
 * is rounded up by less than a quarter, so that lengths that are alike have the same code. */
static int count_unroll(Plan *plan, const LoopNest *nest, int subloop, int group_size, int most) {
    Expr total = subloop_total(plan, nest, subloop);
    int unroll = 0;
    while (unroll <= most && !size_at_most(plan, total, (int64_t)unroll * group_size))
        unroll += unroll < 8 ? 1 : 1 << (29 - __builtin_clz((unsigned)unroll));
    return unroll;
}

void give_rows_to_groups(Plan *plan, LoopNest *nest) {
    RowSchedule *rows = nest->rows;
    rows->tiles = expr_ceil_div(plan->exprs, row_count(plan, nest),
                                rows->threads / nest->schedule.group_size);
    nest->schedule.blocks = expr_mul(plan->exprs, rows->tiles, rows->splits);
}

bool keep_in_registers(Plan *plan, LoopNest *nest, int usual, int threads, bool leads) {
    RowSchedule *rows = nest->rows;
    Subloop *vectors = &rows->subloops[SUBLOOP_VECTOR], *ends = vectors + 1;
    int64_t steps = iteration_steps(nest);
    if (!size_at_most(plan, row_length(plan, nest), MOST_ROW_ELEMENTS)) return false;
    cut_runs(plan, nest, full_lanes(plan, nest), leads);
    int group_size = 1, most = CPU_HELD_UNROLL;
    if (plan->target.gpu) {
        Expr total = subloop_total(plan, nest, SUBLOOP_VECTOR);
        int elements = vectors->lanes < 8 && usual > NARROW_ELEMENTS ? NARROW_ELEMENTS : usual;
        int unroll = affordable_unroll(nest, elements / vectors->lanes);
        while (group_size < GPU_THREADS &&
               !size_at_most(plan, total,
                             (int64_t)group_size * (group_size < NARROWEST_GROUP ? 1 : unroll)))
            group_size *= 2;
        most = 2 * usual / vectors->lanes;
        if (plan->options.remedy == REMEDY_COOPERATIVE) threads = GPU_THREADS;
        rows->threads = group_size > threads ? group_size : threads;
    }
    vectors->unroll = count_unroll(plan, nest, SUBLOOP_VECTOR, group_size, most);
    ends->unroll = count_unroll(plan, nest, SUBLOOP_PEELED, group_size, most);
    if (vectors->unroll > most || ends->unroll > most ||
        steps * (vectors->unroll * vectors->lanes + ends->unroll) > MAX_VECTOR_STEPS)
        return false;
    rows->storage = ROW_IN_REGISTERS;
    nest->schedule.group_size = group_size;
    give_rows_to_groups(plan, nest);
    return true;
}

static bool keep_in_shared(Plan *plan, LoopNest *nest) {
    RowSchedule *rows = nest->rows;
    Expr length = row_length(plan, nest);
    int64_t bytes = 0, room = plan->target.shared_bytes - SPARE_BYTES;
    FOR_EACH (step, nest->steps) {
        if (reads_throughout(*step)) bytes += dtype_bytes((*step)->access->buffer->dtype);
    }
    int64_t weight = bytes < 2 ? 2 : bytes;
    if (plan->options.remedy == REMEDY_COOPERATIVE ||
        !size_at_most(plan, length, room * plan->target.cluster / weight))
        return false;
    int cluster = 1;
    while (cluster < plan->target.cluster &&
           !size_at_most(plan, length, (int64_t)cluster * BLOCK_BYTES / weight))
        cluster *= 2;
    /* Few rows would have a launch to themselves, and streamed they share it with the others. */
    if (plan->reductions > MANY_REDUCTIONS &&
        size_at_most(plan, row_count(plan, nest), plan->target.multiprocessors / 2 / cluster))
        return false;
    bool is_large = !size_at_most(plan, length, (int64_t)cluster * BLOCK_BYTES / weight);
    int threads = nest->schedule.group_size = rows->threads =
        is_large ? GPU_THREADS : SHARED_THREADS;
    cut_runs(plan, nest, full_lanes(plan, nest), true);
    int64_t used = 0;
    for (int i = 0; i < SUBLOOP_COUNT; i++) {
        Subloop *subloop = &rows->subloops[i];
        int64_t iteration_bytes = weight * threads * subloop->lanes;
        subloop->capacity =
            count_unroll(plan, nest, i, threads * cluster, (int)(room / iteration_bytes));
        used += subloop->capacity * iteration_bytes;
    }
    if (used > room) return false;
    rows->storage = ROW_IN_SHARED;
    rows->splits = expr_constant(plan->exprs, cluster);
    give_rows_to_groups(plan, nest);
    return true;
}

static bool keep_in_cache(Plan *plan, LoopNest *nest) {
    Expr length = row_length(plan, nest);
    if (!size_at_most(plan, length, CPU_SERIAL_ELEMENTS) &&
        (!size_at_most(plan, length, CPU_ROW_ELEMENTS) ||
         size_at_most(plan, row_count(plan, nest), CPU_FEWEST_ROWS - 1)))
        return false;
    cut_runs(plan, nest, full_lanes(plan, nest), false);
    nest->rows->subloops[SUBLOOP_VECTOR].unroll = affordable_unroll(nest, CPU_UNROLL);
    nest->rows->storage = ROW_IN_CACHE;
    give_rows_to_groups(plan, nest);
    return true;
}

bool schedule_rows(Plan *plan, LoopNest *nest, bool in_registers) {
    if (keep_in_registers(plan, nest, ROW_ELEMENTS, ROW_THREADS, true)) return true;
    if (in_registers || nest->rows->scans) return false;
    return plan->target.gpu ? keep_in_shared(plan, nest) : keep_in_cache(plan, nest);
}
