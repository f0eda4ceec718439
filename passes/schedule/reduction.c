/* What the schedules of folds share: runs, their vectors, and the types that a fold is kept in. */
#include "passes/schedule/reduction.h"

#include <string.h>

enum {
    SHORT_RUN = 64, /* elements; a run this short takes in the next axis even across a gap */
    /* The fewest vectors in a run that are worth its ends. */
    GPU_RAGGED_VECTORS = 4,
    WHOLE_HALF_VECTORS = 64, /* where vectors half as wide would leave none */
    CPU_RAGGED_VECTORS = 16
};

bool folds_innermost(const Shape *domain, const int8_t *order, Axes folded) {
    for (int i = domain->rank - 1; i >= 0; i--)
        if (!extent_is_unit(domain->extents[order[i]])) return has_axis(folded, order[i]);
    return true;
}

static Expr stride_along(const Plan *plan, const Part *part, const Access *access, int axis) {
    Expr stride, rest;
    expr_split(plan->exprs, access->offset, index_of_domain(plan->exprs, &part->domain).at[axis],
               &stride, &rest);
    return stride;
}

static bool continues_in_memory(const Plan *plan, Part *part, int inner, int outer) {
    Accesses accesses = part_accesses(plan, part);
    FOR_EACH (access, accesses) {
        Expr stride = stride_along(plan, part, *access, inner);
        if (stride_along(plan, part, *access, outer) !=
            expr_mul(plan->exprs, stride, part->domain.extents[inner]))
            return false;
    }
    return true;
}

static Axes find_run(Plan *plan, Part *part) {
    const Folding *folding = part->folding;
    Axes run = 0;
    for (int i = part->domain.rank - 1, inner = 0; i >= 0; i--) {
        int8_t axis = part->schedule.order[i];
        if (extent_is_unit(part->domain.extents[axis])) continue;
        if (has_axis(folding->axes, axis) == folding->outer) break;
        if (run && !continues_in_memory(plan, part, inner, axis) &&
            !size_at_most(plan, shape_count(plan->exprs, &part->domain, run), SHORT_RUN))
            break;
        run |= (Axes)1 << axis;
        inner = (uint8_t)axis;
    }
    return run;
}

void folding_begin(Plan *plan, Part *part, Axes folded, const int8_t *order) {
    Folding *folding = part->folding = NEW(plan->cx, Folding);
    *folding = (Folding){.axes = folded,
                         .outer = !folds_innermost(&part->domain, order, folded),
                         .threads = plan->target.gpu ? GPU_THREADS : 1,
                         .splits = expr_constant(plan->exprs, 1)};
    folding->empty = size_at_most(plan, row_length(plan, part), 0);
    part->schedule = (Schedule){.lanes = 1, .spacing = 1, .trips = 1, .team = 1};
    memcpy(part->schedule.order, order, sizeof part->schedule.order);
    folding->run = find_run(plan, part);
    flatten_loops(plan, part);
}

int full_lanes(const Plan *plan, const Part *part) {
    int lanes = plan->target.vector_bytes / widest_element(part);
    if (lanes > 16 && !part->folding->outer) lanes = 16; /* they are folded in 32 bits or more */
    while (lanes > 1 && lanes * iteration_steps(part) > MAX_VECTOR_STEPS) lanes /= 2;
    return lanes;
}

int affordable_trips(const Part *part, int trips) {
    while (trips > 1 && iteration_steps(part) * part->schedule.lanes * trips > MAX_VECTOR_STEPS)
        trips /= 2;
    return trips;
}

/* Where each run starts in the first tensor that is read along it, or NULL. It is not negative. */
static Expr run_start(Plan *plan, const Part *part) {
    Exprs *pool = plan->exprs;
    Expr position = expr_variable(pool, VARIABLE_POSITION, "p", part_positions(plan, part));
    FOR_EACH (step, part->steps) {
        if (!reads_throughout(*step) || (*step)->access->guard) continue;
        const Buffer *buffer = (*step)->access->buffer;
        Expr stride, start;
        expr_split(pool, expr_rewrite(part->to_loops, (*step)->access->offset), position, &stride,
                   &start);
        if (!expr_is(stride, 1) || expr_mentions(plan->cx, start, position)) continue;
        for (int axis = 0; axis < buffer->shape.rank; axis++)
            if (size_at_most(plan, buffer->strides[axis], -1)) return NULL;
        return start;
    }
    return NULL;
}

/* Whether vectors of these lanes suit the runs. A short run's ends would cost too much. */
static bool fits_runs(Plan *plan, const Part *part, int lanes, Expr start, bool leads) {
    Signature *signature = &plan->signature;
    Expr length = part_positions(plan, part);
    bool gpu = plan->target.gpu;
    if (lanes > length->high) return false;
    if (gpu && !leads && start && !ask_multiple(signature, start, lanes)) return false;
    if (ask_multiple(signature, length, lanes)) return true;
    /* The threads of an outer fold keep in step, so all have the same lanes. */
    if (gpu && part->folding->outer) return false;
    bool halves_fit = ask_multiple(signature, length, lanes / 2) && lanes >= 4;
    int fewest = !gpu ? CPU_RAGGED_VECTORS : halves_fit ? WHOLE_HALF_VECTORS : GPU_RAGGED_VECTORS;
    return !size_at_most(plan, length, (int64_t)fewest * lanes - 1);
}

void cut_runs(Plan *plan, Part *part, int lanes, bool leads) {
    Exprs *pool = plan->exprs;
    Folding *folding = part->folding;
    Expr length = part_positions(plan, part), zero = expr_constant(pool, 0), usable = length;
    Expr start = plan->target.gpu && !folding->outer ? run_start(plan, part) : NULL;
    while (lanes > 1 && !fits_runs(plan, part, lanes, start, leads)) lanes /= 2;
    bool is_whole = ask_multiple(&plan->signature, length, lanes);
    folding->lead = zero;
    if (start && !ask_multiple(&plan->signature, start, lanes) &&
        !size_at_most(plan, length, (int64_t)GPU_RAGGED_VECTORS * lanes - 1)) {
        folding->lead =
            expr_sub(pool, expr_scale(pool, expr_ceil_div(pool, start, lanes), lanes), start);
        usable = expr_offset(pool, length, 1 - lanes); /* whatever the lead is */
        is_whole = false;
    }
    Expr vectors = expr_div(pool, usable, expr_constant(pool, lanes));
    Expr ends = is_whole ? zero : expr_sub(pool, length, expr_scale(pool, vectors, lanes));
    folding->stretches[STRETCH_VECTORS] = (Stretch){lanes, vectors, 1, 0};
    folding->stretches[STRETCH_ENDS] = (Stretch){1, ends, !is_whole, 0};
    part->schedule.lanes = lanes;
}

Expr count_runs(const Plan *plan, const Part *part) {
    const Folding *folding = part->folding;
    return shape_count(plan->exprs, &part->domain,
                       (folding->outer ? ~folding->axes : folding->axes) & ~folding->run);
}

Expr stretch_total(const Plan *plan, const Part *part, int stretch) {
    return expr_mul(plan->exprs, count_runs(plan, part), part->folding->stretches[stretch].count);
}

DType working_dtype(const Node *fold) {
    if (!dtype_is(fold->dtype, CLASS_FLOAT))
        return fold->dtype == DTYPE_I64 ? DTYPE_I64 : DTYPE_I32;
    bool is_wide = fold->dtype == DTYPE_F64 || fold->op == OP_PROD || fold->op == OP_MATMUL;
    return is_wide ? DTYPE_F64 : DTYPE_F32;
}

/* A thread that may add millions of floats in a row adds them in f64. If that is their own type,
 * it carries its rounding errors along. */
int share_dtypes(const Node *fold, bool wide, DType dtypes[SHARE_WORDS]) {
    DType working = dtypes[0] = dtypes[1] = working_dtype(fold);
    if (fold->op == OP_MAX || fold->op == OP_MIN || !dtype_is(working, CLASS_FLOAT)) return 1;
    if (wide) dtypes[1] = DTYPE_F64;
    if (fold->op == OP_EXP) return 2;
    dtypes[0] = dtypes[1];
    return fold->op == OP_VAR || (wide && fold->dtype == DTYPE_F64 && fold->op != OP_PROD) ? 2 : 1;
}
