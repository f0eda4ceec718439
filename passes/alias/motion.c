/* Follows a read's element back through an update's destination, to the iteration that writes it.
 * The shape of that map decides which repairs apply. */
#include "passes/alias/alias.h"

#include <stdlib.h>

enum { LONGEST_REACH = 1024 };

/* a - b, if all iterations agree on it, and otherwise NULL. */
static Expr distance(const Plan *plan, Expr a, Expr b) {
    Expr difference = a ? expr_sub(plan->exprs, a, b) : NULL;
    return difference && !difference->varying && difference->kind != EXPR_TOO_LARGE ? difference
                                                                                    : NULL;
}

static bool same(Plan *plan, Expr a, Expr b) {
    return distance(plan, a, b) && sizes_equal(plan, a, b);
}

bool find_motion(Plan *plan, const Shape *domain, const Access *read, const Update *update,
                 Motion *motion) {
    if (!same_tensor(plan, read->buffer, plan->buffers.items[update->input])) return false;
    const Index reader = index_of_domain(plan->exprs, domain);
    *motion = (Motion){index_in_destination(plan->exprs, update->destination, &read->index), 0};
    for (int axis = 0; update_is_indexed(update) && axis < update->value->shape.rank; axis++)
        if (has_axis(indexed_axes(update->value), axis)) motion->writer.at[axis] = NULL;
    for (int axis = 0; axis < domain->rank; axis++)
        if (reader.at[axis]->varying && !same(plan, motion->writer.at[axis], reader.at[axis]))
            motion->moved |= (Axes)1 << axis;
    return true;
}

static bool mirror_axis(Plan *plan, const Shape *domain, Expr writer, int axis, Mirror *mirror) {
    Exprs *pool = plan->exprs;
    const Index reader = index_of_domain(pool, domain);
    Expr extent = domain->extents[axis], shift = distance(plan, writer, reader.at[axis]);
    if (shift) {
        mirror->halved |= (Axes)1 << axis;
        return same(plan, expr_scale(pool, shift, 2), extent) ||
               same(plan, expr_scale(pool, shift, -2), extent);
    }
    for (int other = 0; other < domain->rank; other++) {
        if (!reader.at[other]->varying) continue;
        bool flipped = same(plan, writer, index_reversed(pool, reader.at[other], extent));
        if (!flipped && !same(plan, writer, reader.at[other])) continue;
        mirror->partners[axis] = (int8_t)other;
        mirror->flipped |= (Axes)flipped << axis;
        mirror->swapped |= (Axes)(other != axis) << axis;
        return same(plan, extent, domain->extents[other]);
    }
    return false;
}

bool find_mirror(Plan *plan, const Shape *domain, const Motion *motion, Mirror *mirror) {
    *mirror = (Mirror){0};
    for (int axis = 0; axis < domain->rank; axis++) {
        mirror->partners[axis] = (int8_t)axis;
        if (has_axis(motion->moved, axis) &&
            !mirror_axis(plan, domain, motion->writer.at[axis], axis, mirror))
            return false;
    }
    for (int axis = 0; axis < domain->rank; axis++) {
        int8_t partner = mirror->partners[axis];
        if (mirror->partners[partner] != axis ||
            has_axis(mirror->flipped, partner) != has_axis(mirror->flipped, axis))
            return false;
    }
    return !mirror->halved || !mirror->swapped;
}

bool find_reach(Plan *plan, const Shape *domain, const Motion *motion, int16_t *reach) {
    Exprs *pool = plan->exprs;
    const Index reader = index_of_domain(pool, domain);
    for (int axis = 0; axis < domain->rank; axis++) {
        reach[axis] = 0;
        if (!has_axis(motion->moved, axis)) continue;
        Expr shift = distance(plan, motion->writer.at[axis], reader.at[axis]);
        if (!shift) return false;
        int sign = size_at_most(plan, shift, 0) ? -1 : 1;
        int64_t most =
            ask_power_of_two(&plan->signature, expr_scale(pool, shift, sign), 1, LONGEST_REACH);
        if (most == 0) return false;
        reach[axis] = (int16_t)(expr_is_constant(shift) ? shift->constant : sign * most);
    }
    return true;
}
