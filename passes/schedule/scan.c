/* The streamed schedule for scans, along an inner or an outer axis. A thread group takes a row in
 * rounds, and carries the total from each to the next.
 *
 * Where there are too few rows to fill the device, they are cut into chunks. An earlier kernel
 * stores each chunk's total, and a block starts from those of the chunks before its own. That reads
 * the operand twice, but no block waits for another, and the order of the additions is fixed. */
#include "passes/loops/copy.h"
#include "passes/schedule/reduction.h"

enum {
    ROUND_BYTES = 128,   /* of a GPU thread's registers, for the elements of one round */
    LOADED_BYTES = 64,   /* of the widest tensor, in that round */
    LINE_BYTES = 128,    /* of adjacent columns, which a block's threads take side by side */
    BUSY_THREADS = 1024, /* on each multiprocessor */
    FEW_ROUNDS = 8,      /* which take less time than another launch */
    CHUNK_WAVES = 8,     /* of blocks, one on each multiprocessor */
    CHUNK_RATIO = 8,     /* a chunk's length over their number, since each block reads the totals */
    CPU_OUTER_LANES = 64,
    CPU_BLOCKS = 16,
    CPU_CHUNK_ELEMENTS = 256 * 1024
};

DType scan_dtype(const Plan *plan, const Step *scan, bool carried) {
    CombinerKind kind = scan->combiner.kind;
    DType dtype = working_dtype(scan->combiner);
    bool widens = plan->target.gpu ? carried && kind == COMBINE_SUM
                                   : kind == COMBINE_SUM || kind == COMBINE_SUM_EXP;
    return widens && dtype == DTYPE_F32 ? DTYPE_F64 : dtype;
}

static void choose_vectors(Plan *plan, LoopNest *nest) {
    bool gpu = plan->target.gpu;
    int lanes = nest->rows->outer && !gpu ? CPU_OUTER_LANES : full_lanes(plan, nest), bytes = 0;
    FOR_EACH (step, nest->steps) {
        if ((*step)->kind == STEP_SCAN) bytes += dtype_bytes(scan_dtype(plan, *step, false));
    }
    while (lanes > 1 && (lanes * iteration_steps(nest) > MAX_VECTOR_STEPS ||
                         (gpu && 4 * lanes * bytes > ROUND_BYTES)))
        lanes /= 2;
    cut_runs(plan, nest, lanes, true);
    int unroll = 1;
    while (gpu && 2 * unroll * nest->schedule.lanes * bytes <= ROUND_BYTES &&
           2 * unroll * nest->schedule.lanes * widest_element(nest) <= LOADED_BYTES)
        unroll *= 2;
    nest->rows->subloops[SUBLOOP_VECTOR].unroll = affordable_unroll(nest, unroll);
}

/* Threads share an outer row only to fill the device, or where too few columns are adjacent. */
static int choose_group_size(Plan *plan, const LoopNest *nest, Expr length, Expr across) {
    const RowSchedule *rows = nest->rows;
    const Subloop *vectors = &rows->subloops[SUBLOOP_VECTOR];
    int group_size = 1, side_by_side = 1;
    int line = LINE_BYTES / (vectors->lanes * widest_element(nest));
    int64_t busy = (int64_t)plan->target.multiprocessors * BUSY_THREADS;
    while (rows->outer && side_by_side < line && !size_at_most(plan, vectors->count, side_by_side))
        side_by_side *= 2;
    while (group_size * side_by_side < rows->threads &&
           !size_at_most(plan, length, (int64_t)group_size * vectors->unroll) &&
           (!rows->outer || side_by_side < line || size_at_most(plan, across, busy / group_size)))
        group_size *= 2;
    return group_size;
}

static int64_t count_chunks(Plan *plan, const LoopNest *nest, Expr length) {
    const RowSchedule *rows = nest->rows;
    const Subloop *vectors = &rows->subloops[SUBLOOP_VECTOR];
    bool gpu = plan->target.gpu;
    int64_t least =
        gpu ? vectors->unroll * nest->schedule.group_size : CPU_CHUNK_ELEMENTS / vectors->lanes;
    int64_t blocks = gpu ? CHUNK_WAVES * plan->target.multiprocessors : CPU_BLOCKS, chunks = 1;
    if (size_at_most(plan, length, FEW_ROUNDS * least) ||
        !size_at_most(plan, rows->tiles, gpu ? plan->target.multiprocessors / 2 : 1))
        return 1;
    while (size_at_most(plan, rows->tiles, blocks / (2 * chunks)) &&
           !size_at_most(plan, length, chunks * least) &&
           !size_at_most(plan, length, 4 * chunks * chunks * CHUNK_RATIO - 1))
        chunks *= 2;
    return chunks;
}

/* A copy of the nest, in which each scan that has `totals`, by step, starts from them. It stores
 * the chunks' totals of `pending`, which gets such a buffer, or if that is NULL what the nest does.
 */
static LoopNest *copy_for_chunks(Plan *plan, const LoopNest *nest, const Buffer **totals,
                                 const Step *pending) {
    int axis = __builtin_ctz(nest->rows->axes);
    Copier copier = copier_begin(plan, &nest->domain);
    Point chunk = copier.whole;
    chunk.index.at[axis] = expr_variable(plan->exprs, VARIABLE_BLOCK, "chunk", nest->rows->splits);
    Copy *copy = copy_begin(&copier, nest, &copier.whole);
    FOR_EACH (step, nest->steps) {
        uint32_t id = (*step)->id;
        const Step *before = totals[id] ? copier_read(&copier, totals[id], &chunk) : NULL;
        copy->steps[id] = copy_step(copy, *step);
        if (before) copier.nest->steps.items[copy->steps[id]->id]->args[1] = before;
    }
    if (pending) {
        TensorType type = {scan_dtype(plan, pending, true), nest->domain};
        type.shape.extents[axis] = nest->rows->splits;
        totals[pending->id] = add_temporary(plan, "totals", pending->node->id, type);
        copier_write(&copier, totals[pending->id], &chunk, copy->steps[pending->id]);
        copier.nest->stores.items[0].grain = PER_ROW;
    } else {
        FOR_EACH (store, nest->stores) copy_store(copy, store);
    }
    copier.nest->kind = NEST_ROWS;
    copier.nest->rows = context_copy(plan->cx, nest->rows, 1, sizeof *nest->rows);
    copier.nest->schedule = nest->schedule;
    return copier_finish(&copier);
}

Nests schedule_scans(Plan *plan, LoopNest *nest) {
    Exprs *pool = plan->exprs;
    RowSchedule *rows = nest->rows;
    rows->storage = ROW_STREAMED;
    choose_vectors(plan, nest);
    Expr length = streamed_length(plan, nest), across = streamed_rows(plan, nest);
    nest->schedule.group_size = choose_group_size(plan, nest, length, across);
    rows->tiles = expr_ceil_div(pool, across, rows->threads / nest->schedule.group_size);
    rows->splits = expr_constant(pool, count_chunks(plan, nest, length));
    nest->schedule.blocks = expr_mul(pool, rows->tiles, rows->splits);
    Nests nests = {0};
    if (!expr_is(rows->splits, 1)) {
        const Buffer **totals = context_alloc(plan->cx, nest->steps.count, sizeof(void *));
        FOR_EACH (step, nest->steps) {
            if ((*step)->kind == STEP_SCAN)
                VEC_PUSH(plan->cx, nests, copy_for_chunks(plan, nest, totals, *step));
        }
        nest = copy_for_chunks(plan, nest, totals, NULL);
    }
    VEC_PUSH(plan->cx, nests, nest);
    return nests;
}
