/* The streaming schedule, for inner, outer and full reductions of any length. A thread reduces
 * several vectors at a time as they arrive. Where there are too few rows to fill the device,
 * several blocks take each: every one stores its accumulators, and the last to arrive combines them
 * in a fixed order. */
#include "passes/schedule/reduction.h"

enum {
    STREAM_BYTES = 64, /* that a thread loads at once */
    USUAL_UNROLL = 4,
    MOST_UNROLL = 16,
    ACC_BYTES = 128,      /* of a thread's registers, for the accumulators of an outer reduction */
    BUSY_THREADS = 4096,  /* in all, for each multiprocessor */
    OUTER_BYTES = 256,    /* side by side, where vectors are narrow */
    OUTER_VECTORS = 16,   /* side by side in a block */
    LIGHT_ACC_BYTES = 64, /* with no more than these two, a thread needs at most 64 registers */
    LIGHT_STEPS = 512,
    STREAM_WAVES = 8, /* of blocks, where one wave would leave much of the device idle */
    MOST_SPLIT_TILES = COUNTER_WORDS - FIRST_REDUCE_COUNTER,
    CPU_ACC_BYTES = 768,
    CPU_OUTER_LANES = 64,
    CPU_BLOCK_ELEMENTS = 16 * 1024
};

static int acc_bytes(const LoopNest *nest) {
    int bytes = 0;
    FOR_EACH (step, nest->steps) {
        DType dtypes[ACC_WORDS];
        int words = (*step)->kind == STEP_REDUCE ? acc_dtypes((*step)->combiner, true, dtypes) : 0;
        for (int i = 0; i < words; i++) bytes += dtype_bytes(dtypes[i]);
    }
    return bytes;
}

/* What a lane of an outer reduction keeps in registers: its accumulators, and the operands that
 * stay the same down its row and that it needs throughout. */
static int lane_bytes(const LoopNest *nest) {
    int bytes = acc_bytes(nest);
    if (reads_each_once(nest)) return bytes;
    FOR_EACH (step, nest->steps) {
        const Access *read = (*step)->access;
        if (read && read->axes && !(read->axes & nest->rows->axes))
            bytes += dtype_bytes(read->buffer->dtype) > 4 ? 8 : 4;
    }
    return bytes;
}

static void choose_vectors(Plan *plan, LoopNest *nest) {
    bool gpu = plan->target.gpu;
    int64_t steps = iteration_steps(nest);
    int lanes = nest->rows->outer && !gpu ? CPU_OUTER_LANES : full_lanes(plan, nest), loaded = 0;
    while (nest->rows->outer && lanes > 1 &&
           (lanes * lane_bytes(nest) > (gpu ? ACC_BYTES : CPU_ACC_BYTES) ||
            lanes * steps > MAX_VECTOR_STEPS))
        lanes /= 2;
    cut_runs(plan, nest, lanes, true);
    lanes = nest->schedule.lanes;
    FOR_EACH (step, nest->steps) {
        if (reads_throughout(*step)) loaded += lanes * dtype_bytes((*step)->access->buffer->dtype);
    }
    int unroll = gpu && loaded ? MOST_UNROLL : USUAL_UNROLL;
    while (gpu && unroll > 1 && unroll * loaded > STREAM_BYTES) unroll /= 2;
    nest->rows->subloops[SUBLOOP_VECTOR].unroll = affordable_unroll(nest, unroll);
}

/* Combining a thread group's accumulators is slow, so each thread goes round its unrolled loop
 * several times, and more where there are rows enough to fill the device that way. */
static int choose_group_size(Plan *plan, const LoopNest *nest, Expr length, Expr across) {
    const RowSchedule *rows = nest->rows;
    const Subloop *vectors = &rows->subloops[SUBLOOP_VECTOR];
    int group_size = 1, side_by_side = 1, bytes = vectors->lanes * widest_element(nest);
    int widest = bytes >= 8 ? OUTER_VECTORS : OUTER_BYTES / bytes;
    int64_t busy = (int64_t)plan->target.multiprocessors * BUSY_THREADS;
    if (!plan->target.gpu) return 1;
    while (rows->outer && side_by_side < widest && !size_at_most(plan, across, side_by_side))
        side_by_side *= 2;
    while (group_size * side_by_side < rows->threads) {
        bool fills = (rows->outer || group_size >= WARP_THREADS) &&
                     !size_at_most(plan, across, busy / group_size);
        if (size_at_most(plan, length, (int64_t)group_size * vectors->unroll * (fills ? 8 : 2)))
            break;
        group_size *= 2;
    }
    return group_size;
}

static int resident_blocks(const LoopNest *nest) {
    const Subloop *vectors = &nest->rows->subloops[SUBLOOP_VECTOR];
    int bytes = nest->rows->outer ? lane_bytes(nest) * vectors->lanes : acc_bytes(nest);
    return bytes <= LIGHT_ACC_BYTES &&
                   iteration_steps(nest) * vectors->lanes * vectors->unroll <= LIGHT_STEPS
               ? 2
               : 1;
}

/* NULL if a block has its rows to itself. */
static Expr choose_splits(Plan *plan, LoopNest *nest, Expr length) {
    Exprs *pool = plan->exprs;
    RowSchedule *rows = nest->rows;
    const Subloop *vectors = &rows->subloops[SUBLOOP_VECTOR];
    int64_t wave = (int64_t)plan->target.multiprocessors * resident_blocks(nest);
    int64_t least = plan->target.gpu ? 2 * (int64_t)vectors->unroll * nest->schedule.group_size
                                     : CPU_BLOCK_ELEMENTS / vectors->lanes;
    if (size_at_most(plan, length, (rows->outer ? 4 : 2) * least) ||
        !size_at_most(plan, rows->tiles, MOST_SPLIT_TILES))
        return NULL;
    Expr most = expr_ceil_div(pool, length, least);
    rows->chunk = (int)least;
    if (!plan->target.gpu) return most;
    int64_t blocks = size_at_most(plan, rows->tiles, wave / 4) ? wave : wave * STREAM_WAVES;
    Expr one = expr_constant(pool, 1);
    Expr each = expr_div(pool, expr_constant(pool, blocks), expr_max(pool, rows->tiles, one));
    return expr_min(pool, most, expr_max(pool, each, one));
}

static void add_partials(Plan *plan, const LoopNest *nest) {
    RowSchedule *rows = nest->rows;
    rows->partials = context_alloc(plan->cx, (size_t)ACC_WORDS * nest->steps.count, sizeof(void *));
    FOR_EACH (entry, nest->steps) {
        const Step *step = *entry;
        DType dtypes[ACC_WORDS];
        int words = step->kind == STEP_REDUCE ? acc_dtypes(step->combiner, true, dtypes) : 0;
        for (int i = 0; i < words; i++) {
            const TensorType type = {dtypes[i], {2, {rows->splits, row_count(plan, nest)}}};
            const char *name =
                context_format(plan->cx, "%s_%u_by_block%s", combiner_name(step->combiner),
                               step->node->id, i ? "_2" : "");
            rows->partials[ACC_WORDS * step->id + i] =
                add_buffer(plan, BUFFER_TEMPORARY, name, type);
        }
    }
}

void schedule_streamed(Plan *plan, LoopNest *nest) {
    Exprs *pool = plan->exprs;
    RowSchedule *rows = nest->rows;
    rows->storage = ROW_STREAMED;
    choose_vectors(plan, nest);
    Expr length = streamed_length(plan, nest), across = streamed_rows(plan, nest);
    int group_size = nest->schedule.group_size = choose_group_size(plan, nest, length, across);
    rows->tiles = expr_ceil_div(pool, across, rows->threads / group_size);
    Expr splits = choose_splits(plan, nest, length);
    if (splits) rows->splits = splits;
    if (splits) add_partials(plan, nest);
    if (plan->target.gpu && (splits || !reads_each_once(nest)))
        rows->resident = resident_blocks(nest);
    nest->schedule.blocks = expr_mul(pool, rows->tiles, rows->splits);
}
