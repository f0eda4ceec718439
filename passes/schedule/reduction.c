/* What the schedules of reductions have in common: runs, their vectors, and accumulators' types. */
#include "passes/schedule/reduction.h"

#include <string.h>

enum {
    SHORT_RUN = 64, /* elements; a run this short takes in the next axis even across a gap */
    /* The fewest vectors in a run that are worth its ends. */
    GPU_RAGGED_VECTORS = 4,
    WHOLE_HALF_VECTORS = 64, /* where vectors half as wide would leave none */
    CPU_RAGGED_VECTORS = 16
};

static Expr stride_along(const Plan *plan, const LoopNest *nest, const Access *access, int axis) {
    Expr stride, rest;
    expr_split(plan->exprs, access->offset, index_of_domain(plan->exprs, &nest->domain).at[axis],
               &stride, &rest);
    return stride;
}

static bool continues_in_memory(const Plan *plan, LoopNest *nest, int inner, int outer) {
    Accesses accesses = nest_accesses(plan, nest);
    FOR_EACH (access, accesses) {
        Expr stride = stride_along(plan, nest, *access, inner);
        if (stride_along(plan, nest, *access, outer) !=
            expr_mul(plan->exprs, stride, nest->domain.extents[inner]))
            return false;
    }
    return true;
}

static Axes find_run(Plan *plan, LoopNest *nest) {
    const RowSchedule *rows = nest->rows;
    Axes run = 0;
    for (int i = nest->domain.rank - 1, inner = 0; i >= 0; i--) {
        int8_t axis = nest->schedule.order[i];
        if (extent_is_unit(nest->domain.extents[axis])) continue;
        if (has_axis(rows->axes, axis) == rows->outer) break;
        if (run && !continues_in_memory(plan, nest, inner, axis) &&
            !size_at_most(plan, shape_count(plan->exprs, &nest->domain, run), SHORT_RUN))
            break;
        run |= (Axes)1 << axis;
        inner = (uint8_t)axis;
    }
    return run;
}

void rows_begin(Plan *plan, LoopNest *nest, Axes reduced, const int8_t *order) {
    nest->kind = NEST_ROWS;
    RowSchedule *rows = nest->rows = NEW(plan->cx, RowSchedule);
    *rows = (RowSchedule){.axes = reduced,
                          .outer = !reduces_innermost(&nest->domain, order, reduced),
                          .threads = plan->target.gpu ? GPU_THREADS : 1,
                          .splits = expr_constant(plan->exprs, 1)};
    FOR_EACH (step, nest->steps) rows->scans |= (*step)->kind == STEP_SCAN;
    rows->empty = size_at_most(plan, row_length(plan, nest), 0);
    nest->schedule = (Schedule){.lanes = 1, .spacing = 1, .unroll = 1, .group_size = 1};
    memcpy(nest->schedule.order, order, sizeof nest->schedule.order);
    rows->run = find_run(plan, nest);
    flatten_loops(plan, nest);
}

int full_lanes(const Plan *plan, const LoopNest *nest) {
    int lanes = plan->target.vector_bytes / widest_element(nest);
    if (lanes > 16 && !nest->rows->outer) lanes = 16; /* they are reduced in 32 bits or more */
    while (lanes > 1 && lanes * iteration_steps(nest) > MAX_VECTOR_STEPS) lanes /= 2;
    return lanes;
}

int affordable_unroll(const LoopNest *nest, int unroll) {
    while (unroll > 1 && iteration_steps(nest) * nest->schedule.lanes * unroll > MAX_VECTOR_STEPS)
        unroll /= 2;
    return unroll;
}

/* Where each run starts in the first tensor that is read along it, or NULL. It is not negative.
 * Where a scan goes `backwards` through memory, it is just past the first element that is read. */
static Expr run_start(Plan *plan, const LoopNest *nest, bool *backwards) {
    Exprs *pool = plan->exprs;
    Expr position = expr_variable(pool, VARIABLE_POSITION, "p", nest_positions(plan, nest));
    FOR_EACH (step, nest->steps) {
        if (!reads_throughout(*step) || (*step)->access->guard) continue;
        const Buffer *buffer = (*step)->access->buffer;
        Expr stride, start;
        expr_split(pool, expr_rewrite(nest->schedule.to_loops, (*step)->access->offset), position,
                   &stride, &start);
        *backwards = nest->rows->scans && expr_is(stride, -1);
        if (!(expr_is(stride, 1) || *backwards) || expr_mentions(plan->cx, start, position))
            continue;
        for (int axis = 0; axis < buffer->shape.rank; axis++)
            if (size_at_most(plan, buffer->strides[axis], -1)) return NULL;
        return expr_offset(pool, start, *backwards);
    }
    return NULL;
}

/* Whether vectors of these lanes suit the runs. A short run's ends would cost too much. */
static bool fits_runs(Plan *plan, const LoopNest *nest, int lanes, Expr start, bool leads) {
    Signature *signature = &plan->signature;
    Expr length = nest_positions(plan, nest);
    bool gpu = plan->target.gpu;
    if (lanes > length->high) return false;
    if (gpu && !leads && start && !ask_multiple(signature, start, lanes)) return false;
    if (ask_multiple(signature, length, lanes)) return true;
    /* The threads of an outer reduction keep in step, so all have the same lanes. */
    if (gpu && nest->rows->outer) return false;
    bool halves_fit = ask_multiple(signature, length, lanes / 2) && lanes >= 4;
    int fewest = !gpu ? CPU_RAGGED_VECTORS : halves_fit ? WHOLE_HALF_VECTORS : GPU_RAGGED_VECTORS;
    return !size_at_most(plan, length, (int64_t)fewest * lanes - 1);
}

void cut_runs(Plan *plan, LoopNest *nest, int lanes, bool leads) {
    Exprs *pool = plan->exprs;
    RowSchedule *rows = nest->rows;
    Expr length = nest_positions(plan, nest), zero = expr_constant(pool, 0), usable = length;
    bool backwards = false;
    Expr start = plan->target.gpu && !rows->outer ? run_start(plan, nest, &backwards) : NULL;
    while (lanes > 1 && !fits_runs(plan, nest, lanes, start, leads)) lanes /= 2;
    bool is_whole = ask_multiple(&plan->signature, length, lanes);
    rows->lead = zero;
    if (start && !ask_multiple(&plan->signature, start, lanes) &&
        !size_at_most(plan, length, (int64_t)GPU_RAGGED_VECTORS * lanes - 1)) {
        Expr aligned =
            expr_scale(pool, (backwards ? expr_div_by : expr_ceil_div)(pool, start, lanes), lanes);
        rows->lead = expr_scale(pool, expr_sub(pool, aligned, start), backwards ? -1 : 1);
        usable = expr_offset(pool, length, 1 - lanes); /* whatever the lead is */
        is_whole = false;
    }
    Expr vectors = expr_div_by(pool, usable, lanes);
    Expr ends = is_whole ? zero : expr_sub(pool, length, expr_scale(pool, vectors, lanes));
    rows->subloops[SUBLOOP_VECTOR] = (Subloop){lanes, vectors, 1, 0};
    rows->subloops[SUBLOOP_PEELED] = (Subloop){1, ends, !is_whole, 0};
    nest->schedule.lanes = lanes;
}

Expr count_runs(const Plan *plan, const LoopNest *nest) {
    const RowSchedule *rows = nest->rows;
    return shape_count(plan->exprs, &nest->domain,
                       (rows->outer ? ~rows->axes : rows->axes) & ~rows->run);
}

Expr subloop_total(const Plan *plan, const LoopNest *nest, int subloop) {
    return expr_mul(plan->exprs, count_runs(plan, nest), nest->rows->subloops[subloop].count);
}

Expr streamed_length(const Plan *plan, const LoopNest *nest) {
    return nest->rows->outer ? row_length(plan, nest) : subloop_total(plan, nest, SUBLOOP_VECTOR);
}

Expr streamed_rows(const Plan *plan, const LoopNest *nest) {
    if (!nest->rows->outer) return row_count(plan, nest);
    Expr vectors = subloop_total(plan, nest, SUBLOOP_VECTOR);
    return expr_add(plan->exprs, vectors, subloop_total(plan, nest, SUBLOOP_PEELED));
}

DType working_dtype(Combiner combiner) {
    if (!dtype_is(combiner.dtype, CLASS_FLOAT))
        return dtype_bytes(combiner.dtype) < 4 ? DTYPE_I32 : combiner.dtype;
    bool is_wide = combiner.dtype == DTYPE_F64 || combiner.kind == COMBINE_PROD ||
                   combiner.kind == COMBINE_DOT;
    return is_wide ? DTYPE_F64 : DTYPE_F32;
}

/* A thread that may add millions of floats in a row adds them in f64. If that is their own type,
 * it carries its rounding errors along. */
int acc_dtypes(Combiner combiner, bool wide, DType dtypes[ACC_WORDS]) {
    DType working = dtypes[0] = dtypes[1] = working_dtype(combiner);
    if (combiner.kind == COMBINE_MAX || combiner.kind == COMBINE_MIN ||
        !dtype_is(working, CLASS_FLOAT))
        return 1;
    if (wide) dtypes[1] = DTYPE_F64;
    if (combiner.kind == COMBINE_SUM_EXP) return 2;
    dtypes[0] = dtypes[1];
    return combiner.kind == COMBINE_VAR ||
                   (wide && combiner.dtype == DTYPE_F64 && combiner.kind != COMBINE_PROD)
               ? 2
               : 1;
}
