/* The schedule for interleaved elements: pairs that are stacked along a last axis, pixels that are
 * repeated, or colours that are split into planes. An iteration takes a few neighbours along one
 * axis. Their guards and divisions are then decided, what they share is loaded once, and their
 * accesses form the interleaved groups of passes/schedule/vectorize.c. */
#include "passes/loops/steps.h"
#include "passes/schedule/tile/tile.h"

enum { MOST_NEIGHBOURS = 8, MOST_CHANNELS = 4, MOST_DEPTH = 3 };

static int64_t short_extent(const LoopNest *nest, int axis, int64_t most) {
    Expr extent = nest->domain.extents[axis];
    return expr_is_constant(extent) && extent->constant <= most ? extent->constant : 0;
}

/* The least small constant that divides something with the axis in it, or `least`. */
static int64_t least_divisor(Expr e, int axis, int64_t least, int depth) {
    if (!e || !has_axis(e->variables, axis) || depth == MOST_DEPTH) return least;
    if (e->kind == EXPR_DIV && expr_is_constant(e->b) && e->b->constant < least)
        return e->b->constant;
    for (uint32_t i = 0; i < e->term_count; i++)
        least = least_divisor(e->terms[i].factor, axis, least, depth + 1);
    return least_divisor(e->b, axis, least_divisor(e->a, axis, least, depth + 1), depth + 1);
}

/* How many neighbours to take, or 0. `*axis` arrives as the loops' innermost. */
static int64_t find_neighbours(Plan *plan, const LoopNest *nest, int *axis) {
    int64_t divisor = MOST_NEIGHBOURS + 1;
    FOR_EACH (entry, nest->steps) {
        const Step *step = *entry;
        int8_t order[MAX_RANK];
        Axes fastest =
            step->access && !step->access->ignored ? fastest_axis(plan, nest, step, order) : 0;
        bool crosses = fastest && !has_axis(fastest, *axis);
        bool chooses =
            step->kind == STEP_CHOOSE && has_axis(step->condition.index->variables, *axis);
        int64_t whole = short_extent(nest, *axis,
                                     chooses   ? MOST_NEIGHBOURS
                                     : crosses ? MOST_CHANNELS
                                               : 0);
        if (whole) return whole;
        if (crosses && short_extent(nest, __builtin_ctz(fastest), MOST_CHANNELS))
            return short_extent(nest, *axis = __builtin_ctz(fastest), MOST_CHANNELS);
        divisor = least_divisor(step_index(step), *axis, divisor, 0);
    }
    /* A vector's lanes agree on a quotient by their own number, or a greater power of two. */
    bool splits_lanes = divisor <= MOST_NEIGHBOURS &&
                        divisor * widest_element(nest) % plan->target.vector_bytes != 0;
    return splits_lanes && ask_multiple(&plan->signature, nest->domain.extents[*axis], divisor)
               ? divisor
               : 0;
}

LoopNest *tile_interleaved(Plan *plan, LoopNest *nest) {
    Exprs *pool = plan->exprs;
    Axes longs = long_axes(&nest->domain);
    if (!plan->target.gpu || !longs || nest->steps.count * MOST_NEIGHBOURS > MAX_VECTOR_STEPS)
        return NULL;
    const Bands bands = bands_begin(plan, nest);
    int axis = __builtin_ctz(innermost_axis(&nest->domain, bands.order));
    int64_t count = find_neighbours(plan, nest, &axis);
    if (count < 2) return NULL;
    Shape domain = nest->domain;
    domain.extents[axis] = expr_div_by(pool, domain.extents[axis], count);
    Copier copier = copier_begin(plan, &domain);
    for (int64_t i = 0; i < count; i++) {
        Point point = copier.whole;
        point.index.at[axis] = expr_offset(pool, expr_scale(pool, point.index.at[axis], count), i);
        copy_nest(&copier, nest, &point);
    }
    return copier_finish(&copier);
}
