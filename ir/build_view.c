/* Builds the ops that only move elements. */
#include "ir/build.h"

#include <stdlib.h>

Node *build_broadcast(Graph *graph, const Node *x, const Shape *shape, const int8_t *dims,
                      Span span) {
    Node node = unary_node(OP_BROADCAST, &x, span);
    node.shape = *shape;
    require_extents(graph, shape, span);
    const char *reason =
        context_format(graph->cx, "%s cannot be broadcast to %s",
                       shape_string(graph->cx, &x->shape), shape_string(graph->cx, shape));
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (axis > 0 && dims[axis] <= dims[axis - 1])
            GRAPH_FAIL(graph, span, "broadcast_dims must increase; use permute to reorder axes");
        node.attributes.dims[axis] = dims[axis];
        broadcast_extent(graph, x->shape.extents[axis], shape->extents[dims[axis]], reason, span);
    }
    return build_node(graph, &node);
}

Node *build_permute(Graph *graph, const Node *x, const int8_t *dims, Span span) {
    Node node = unary_node(OP_PERMUTE, &x, span);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        node.attributes.dims[axis] = dims[axis];
        node.shape.extents[axis] = x->shape.extents[dims[axis]];
    }
    return build_node(graph, &node);
}

Node *build_reshape(Graph *graph, const Node *x, const Shape *shape, Span span) {
    Exprs *pool = graph->exprs;
    Node node = unary_node(OP_RESHAPE, &x, span);
    node.shape = *shape;
    require_extents(graph, shape, span);
    Expr elements = shape_elements(pool, &x->shape);
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->extents[axis]) continue;
        Expr others = shape_count(pool, shape, all_axes(shape->rank) & ~((Axes)1 << axis));
        Expr extent = expr_exact_div(pool, elements, others);
        if (extent) {
            require_extents(graph, &(Shape){1, {extent}}, span);
        } else {
            require_at_least(graph, others, expr_constant(pool, 1),
                             "reshape cannot infer -1 beside an empty axis", span);
            extent = expr_div(pool, elements, others);
        }
        node.shape.extents[axis] = extent;
    }
    const char *reason =
        context_format(graph->cx, "reshape from %s to %s changes the element count",
                       shape_string(graph->cx, &x->shape), shape_string(graph->cx, &node.shape));
    require_equal(graph, shape_elements(pool, &node.shape), elements, reason, span);
    return build_node(graph, &node);
}

Node *build_squeeze(Graph *graph, const Node *x, Axes axes, Span span) {
    Node node = unary_node(OP_SQUEEZE, &x, span);
    node.attributes.axes = axes;
    node.shape = (Shape){0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (has_axis(axes, axis))
            require_equal(graph, x->shape.extents[axis], expr_constant(graph->exprs, 1),
                          "squeeze needs an axis of extent 1", span);
        else
            node.shape.extents[node.shape.rank++] = x->shape.extents[axis];
    }
    return build_node(graph, &node);
}

/* A bound of a slice, counted from the start of the axis and kept within [low, high]. A bound that
 * could only leave the range on the side where the slice is empty anyway has NULL for that limit,
 * which keeps common slices such as [1:-1] simple. */
static Expr resolve_bound(Exprs *pool, Expr bound, Expr extent, Expr low, Expr high) {
    const int64_t far = MAX_ELEMENTS + 1;
    if (expr_is_constant(bound) && (bound->constant > far || bound->constant < -far))
        bound = expr_constant(pool, bound->constant < 0 ? -far : far);
    if (bound->low == INT64_MIN && bound->high == INT64_MAX) /* a scalar may be anything */
        bound = expr_max(pool, expr_min(pool, bound, expr_constant(pool, far)),
                         expr_constant(pool, -far));
    Expr zero = expr_constant(pool, 0), minus_one = expr_constant(pool, -1);
    Expr minus_if_negative = expr_max(pool, expr_min(pool, bound, zero), minus_one);
    Expr resolved = expr_sub(pool, bound, expr_mul(pool, minus_if_negative, extent));
    if (low && !expr_is(minus_if_negative, 0)) resolved = expr_max(pool, resolved, low);
    if (high && !expr_is(minus_if_negative, -1)) resolved = expr_min(pool, resolved, high);
    return resolved;
}

Node *build_slice(Graph *graph, const Node *x, int dim, Expr start, Expr stop, int64_t step,
                  Span span) {
    Exprs *pool = graph->exprs;
    if (step == 0) GRAPH_FAIL(graph, span, "slice: the step cannot be 0");
    if (step > MAX_ELEMENTS || step < -MAX_ELEMENTS) step = step < 0 ? -MAX_ELEMENTS : MAX_ELEMENTS;
    Expr extent = x->shape.extents[dim], zero = expr_constant(pool, 0), first, distance;
    if (step > 0) {
        first = start ? resolve_bound(pool, start, extent, zero, NULL) : zero;
        distance =
            expr_sub(pool, stop ? resolve_bound(pool, stop, extent, NULL, extent) : extent, first);
    } else {
        Expr last = expr_offset(pool, extent, -1), minus_one = expr_constant(pool, -1);
        first = start ? resolve_bound(pool, start, extent, NULL, last) : last;
        distance = expr_sub(pool, first,
                            stop ? resolve_bound(pool, stop, extent, minus_one, NULL) : minus_one);
    }
    /* [-k:] has min(extent, k) elements, and only that form shows its bound. */
    if (step > 0 && !stop && start && start->high < 0 && start->low > -MAX_ELEMENTS)
        distance = expr_min(pool, extent, expr_scale(pool, start, -1));
    distance = expr_max(pool, distance, zero);
    /* An empty slice may start far outside, and its offset must not overflow. */
    if (start && (start->low == INT64_MIN || start->low > INT32_MAX || start->high < INT32_MIN))
        first = step > 0 ? expr_min(pool, first, extent) : expr_max(pool, first, zero);
    Expr one = expr_constant(pool, 1);
    Node node = unary_node(OP_SLICE, &x, span);
    node.attributes =
        (Attributes){.dim = dim, .start = start, .stop = stop, .step = step, .first = first};
    Expr count = expr_ceil_div(pool, distance, step < 0 ? -step : step);
    Expr apart =
        start && stop ? expr_scale(pool, expr_sub(pool, stop, start), step < 0 ? -1 : 1) : NULL;
    if (expr_proves_at_most(pool, count, one) ||
        (apart && apart->low >= 0 && apart->high <= llabs(step)))
        expr_note_at_most(count, 1);
    node.shape.extents[dim] = count;
    return build_node(graph, &node);
}

Node *build_flip(Graph *graph, const Node *x, Axes axes, Span span) {
    Node node = unary_node(OP_FLIP, &x, span);
    node.attributes.axes = axes;
    return build_node(graph, &node);
}

static void require_joinable(Graph *graph, const Shape *first, const Shape *other, int dim,
                             Span span) {
    if (shapes_identical(first, other)) return;
    const char *reason =
        context_format(graph->cx, "cat: the shapes %s and %s must match but on axis %d",
                       shape_string(graph->cx, first), shape_string(graph->cx, other), dim);
    if (other->rank != first->rank) GRAPH_FAIL(graph, span, "%s", reason);
    for (int axis = 0; axis < other->rank; axis++)
        if (axis != dim)
            require_equal(graph, first->extents[axis], other->extents[axis], reason, span);
}

Node *build_cat(Graph *graph, const Node *const *pieces, uint32_t count, int dim, Span span) {
    Node node = unary_node(OP_CAT, (const Node **)pieces, span);
    node.operand_count = count;
    node.attributes.dim = dim;
    Expr *lengths = context_alloc(graph->cx, count, sizeof(void *));
    for (uint32_t i = 0; i < count; i++) {
        require_same_dtype(graph, OP_CAT, pieces[0], pieces[i], span);
        require_joinable(graph, &pieces[0]->shape, &pieces[i]->shape, dim, span);
        lengths[i] = pieces[i]->shape.extents[dim];
    }
    node.shape.extents[dim] = sum_of_sizes(graph->exprs, lengths, count);
    return build_node(graph, &node);
}

Node *build_pad(Graph *graph, const Node *x, const Node *fill, int dim, Expr before, Expr after,
                Span span) {
    Exprs *pool = graph->exprs;
    require_same_dtype(graph, OP_PAD, x, fill, span);
    if (fill->shape.rank != 0) GRAPH_FAIL(graph, span, "pad: the value must be of rank 0");
    const Node *operands[] = {x, fill};
    Node node = unary_node(OP_PAD, operands, span);
    node.operand_count = 2;
    node.attributes = (Attributes){.dim = dim, .before = before};
    Expr extent = expr_add(pool, x->shape.extents[dim], expr_add(pool, before, after));
    require_at_least(graph, extent, expr_constant(pool, 0), "pad crops more than there is", span);
    node.shape.extents[dim] = extent;
    return build_node(graph, &node);
}
