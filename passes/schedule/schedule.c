/* schedule: gives iterations to threads. This file has what all schedules have in common: the order
 * of the loops, their flattening, and the width of an index.
 *
 * Requires: FORM_SAFE, with reductions joined and no repair pending.
 * Leaves: FORM_SCHEDULED, and plan->index_type. */
#include "passes/schedule/schedule.h"

/* Leaves room for a last block that starts beyond the end. */
#define NARROW_LIMIT (((int64_t)1 << 31) - ((int64_t)1 << 20))

/* The first that covers the domain, of an argument if there is one. Stores come before reads. */
const Access *find_guide(const Plan *plan, LoopNest *nest) {
    Accesses accesses = nest_accesses(plan, nest);
    const Access *guide = NULL;
    FOR_EACH (access, accesses) {
        if ((*access)->ignored || (*access)->indirect) continue;
        if ((*access)->buffer->kind == BUFFER_INPUT || (*access)->buffer->kind == BUFFER_OUTPUT)
            return *access;
        if (!guide) guide = *access;
    }
    return guide;
}

void order_axes(const Plan *plan, const LoopNest *nest, const Access *guide, int8_t *order) {
    const Index iteration = index_of_domain(plan->exprs, &nest->domain);
    int depths[MAX_RANK] = {0}; /* by axis: how far in the innermost memory axis that it moves is */
    for (int axis = 0; axis < nest->domain.rank; axis++) {
        for (int i = 0; guide && iteration.at[axis]->varying && i < guide->buffer->shape.rank; i++)
            if (expr_mentions(plan->cx, guide->index.at[guide->buffer->order[i]],
                              iteration.at[axis]))
                depths[axis] = i + 1;
        int at = axis;
        for (; at > 0 && depths[order[at - 1]] > depths[axis]; at--) order[at] = order[at - 1];
        order[at] = (int8_t)axis;
    }
}

void split_position(const Plan *plan, Expr position, const Shape *domain, const int8_t *order,
                    Axes axes, Index *index) {
    int8_t chosen[MAX_RANK];
    int count = 0;
    for (int i = 0; i < domain->rank; i++)
        if (has_axis(axes, order[i])) chosen[count++] = order[i];
    index_split(plan->exprs, position, domain, chosen, count, index);
}

Axes innermost_axis(const Shape *domain, const int8_t *order) {
    for (int i = domain->rank - 1; i >= 0; i--)
        if (!extent_is_unit(domain->extents[order[i]])) return (Axes)1 << order[i];
    return 0;
}

static void flatten_axes(const Plan *plan, const LoopNest *nest, Axes axes, uint32_t variable,
                         const char *name, Index *coordinates) {
    Expr position =
        expr_variable(plan->exprs, variable, name, shape_count(plan->exprs, &nest->domain, axes));
    split_position(plan, position, &nest->domain, nest->schedule.order, axes, coordinates);
}

/* One counter stands for several axes. Where memory is contiguous, the divisions that recover the
 * coordinates cancel. */
void flatten_loops(const Plan *plan, LoopNest *nest) {
    Index coordinates = {0};
    Axes tiles = nest->kind == NEST_TILE ? 1 : 0,
         run = nest->kind == NEST_ROWS ? nest->rows->run : ~tiles;
    if (nest->kind == NEST_SORT) run = reduced_axes(nest);
    flatten_axes(plan, nest, tiles, VARIABLE_BLOCK, "b", &coordinates);
    flatten_axes(plan, nest, run, VARIABLE_POSITION, "p", &coordinates);
    flatten_axes(plan, nest, ~reduced_axes(nest) & ~run & ~tiles, VARIABLE_KEPT, "r", &coordinates);
    flatten_axes(plan, nest, reduced_axes(nest) & ~run, VARIABLE_REDUCED, "k", &coordinates);
    nest->schedule.to_loops = rewrite_coordinates(plan, &coordinates);
}

/* A reduction was scheduled as it was joined, unless a library runs it. */
static void schedule_nest(Plan *plan, LoopNest *nest, const Site *site) {
    if (nest->kind == NEST_EXTERNAL || nest_reduces(nest)) return;
    if (nest->kind == NEST_SORT) {
        plan->kernels.items[site->kernel]->threads = schedule_sort(plan, nest);
        return;
    }
    int threads = plan->kernels.items[site->kernel]->threads = plan->target.gpu ? GPU_THREADS : 1;
    nest->schedule = (Schedule){.lanes = 1, .spacing = 1, .unroll = 1, .group_size = 1};
    order_axes(plan, nest, nest->kind == NEST_TILE ? NULL : find_guide(plan, nest),
               nest->schedule.order);
    flatten_loops(plan, nest);
    if (site->phase == PHASE_GRID) schedule_pointwise(plan, nest, threads);
}

static Expr magnitude(Exprs *pool, Expr e) { return expr_max(pool, e, expr_scale(pool, e, -1)); }

/* Narrow indices wrap on the way, so only the values that they end at need to fit. */
static bool indices_are_narrow(Plan *plan) {
    Exprs *pool = plan->exprs;
    FOR_EACH (node, plan->graph->nodes) {
        if (!size_at_most(plan, shape_elements(pool, &(*node)->shape), NARROW_LIMIT)) return false;
        if ((*node)->op == OP_PAD &&
            !size_at_most(plan, magnitude(pool, (*node)->attributes.before), NARROW_LIMIT))
            return false;
    }
    FOR_EACH (entry, plan->buffers) {
        const Buffer *buffer = *entry;
        Expr reach = expr_constant(pool, 0);
        for (int axis = 0; axis < buffer->shape.rank; axis++)
            reach = expr_add(pool, reach,
                             expr_mul(pool, magnitude(pool, buffer->strides[axis]),
                                      expr_offset(pool, buffer->shape.extents[axis], -1)));
        if (!size_at_most(plan, reach, NARROW_LIMIT)) return false;
    }
    return true;
}

void schedule(Plan *plan) {
    plan->index_type = indices_are_narrow(plan) ? DTYPE_U32 : DTYPE_U64;
    const Sites sites = plan_sites(plan);
    FOR_EACH (site, sites) schedule_nest(plan, site->nest, site);
}
