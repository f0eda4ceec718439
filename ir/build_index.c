/* Builds the indexing ops. Every indexed read is a GATHER, with broadcasts around it. */
#include "ir/build.h"

static void require_indices(Graph *graph, const Node *index, Span span) {
    if (!dtype_is(index->dtype, CLASS_INT))
        GRAPH_FAIL(graph, span, "indices must be integers, not %s", dtype_name(index->dtype));
}

/* `inner` is nowhere longer than `outer`, but on `free_axis`. */
static void require_within(Graph *graph, Op op, const Shape *inner, const Shape *outer,
                           int free_axis, Span span) {
    const char *reason =
        context_format(graph->cx, "%s: indices of shape %s do not fit in %s", op_name(op),
                       shape_string(graph->cx, inner), shape_string(graph->cx, outer));
    if (inner->rank != outer->rank) GRAPH_FAIL(graph, span, "%s: the ranks differ", reason);
    for (int axis = 0; axis < inner->rank; axis++)
        if (axis != free_axis)
            require_at_least(graph, outer->extents[axis], inner->extents[axis], reason, span);
}

Node *build_gather(Graph *graph, const Node *x, const Node *index, Indexing how, Span span) {
    int dim = how.dim;
    require_indices(graph, index, span);
    require_within(graph, OP_GATHER, &index->shape, &x->shape, dim, span);
    const Node *operands[] = {x, index};
    Node node = unary_node(OP_GATHER, operands, span);
    node.operand_count = 2;
    node.shape = index->shape;
    node.attributes = (Attributes){.dim = dim, .no_wrap = !how.wraps};
    return build_node(graph, &node);
}

/* Broadcasts `x` to `shape`, with `gap` new axes in front of its axis `before`. */
static const Node *spread(Graph *graph, const Node *x, const Shape *shape, int before, int gap,
                          Span span) {
    int8_t dims[MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        dims[axis] = (int8_t)(axis < before ? axis : axis + gap);
    return shapes_identical(&x->shape, shape) ? x : build_broadcast(graph, x, shape, dims, span);
}

Node *build_take_along_axis(Graph *graph, const Node *x, const Node *index, Indexing how,
                            Span span) {
    int dim = how.dim;
    if (index->shape.rank != x->shape.rank)
        GRAPH_FAIL(graph, span, "take_along_axis needs indices of rank %d", x->shape.rank);
    Node result = {.op = OP_GATHER, .shape = index->shape, .span = span};
    Shape source = x->shape;
    source.extents[dim] = index->shape.extents[dim];
    broadcast_together(graph, &result, &source);
    source = result.shape;
    source.extents[dim] = x->shape.extents[dim];
    x = spread(graph, x, &source, 0, 0, span);
    return build_gather(graph, x, spread(graph, index, &result.shape, 0, 0, span), how, span);
}

/* Makes one axis of those that are indexed, where the first of them is. */
static const Node *merge_axes(Graph *graph, const Node *x, Indexing how, Span span) {
    int8_t order[MAX_RANK];
    Shape merged = {0};
    for (int axis = 0, placed = 0; axis < x->shape.rank; axis++) {
        Axes group = axis == how.dim ? how.axes : (Axes)1 << axis & ~how.axes;
        if (group) merged.extents[merged.rank++] = shape_count(graph->exprs, &x->shape, group);
        for (; group; group &= group - 1) order[placed++] = (int8_t)__builtin_ctz(group);
    }
    return build_reshape(graph, build_permute(graph, x, order, span), &merged, span);
}

const Node *build_take(Graph *graph, const Node *x, const Node *index, Indexing how, Span span) {
    int dim = how.dim;
    int rank = index->shape.rank;
    REQUIRE(graph->cx, dim >= 0);
    if (how.axes) x = merge_axes(graph, x, how, span);
    how.axes = 0;
    if (rank == 0) {
        index = build_reshape(graph, index, &(Shape){1, {expr_constant(graph->exprs, 1)}}, span);
        return build_squeeze(graph, build_take(graph, x, index, how, span), (Axes)1 << dim, span);
    }
    Shape result = {.rank = x->shape.rank + rank - 1};
    if (result.rank > MAX_RANK)
        GRAPH_FAIL(graph, span, "the result would have more than %d axes", MAX_RANK);
    for (int axis = 0; axis < result.rank; axis++)
        result.extents[axis] = axis < dim          ? x->shape.extents[axis]
                               : axis < dim + rank ? index->shape.extents[axis - dim]
                                                   : x->shape.extents[axis - rank + 1];
    Shape source = result;
    source.extents[dim + rank - 1] = x->shape.extents[dim];
    x = spread(graph, x, &source, dim, rank - 1, span);
    how.dim += rank - 1;
    return build_gather(graph, x, spread(graph, index, &result, 0, dim, span), how, span);
}

const Node *build_flat_index(Graph *graph, const Node *x, const Node *const *by_axis, Indexing how,
                             Span span) {
    const Node *none = build_constant(graph, DTYPE_I64, (Scalar){.i = -1}, span), *flat = NULL;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!has_axis(how.axes, axis)) continue;
        /* A read of 1, 2, 3... checks the index, and gives 0 if it is out of range. */
        Expr extent = x->shape.extents[axis];
        const Node *at = build_binary(graph, OP_SUB, build_iota(graph, extent, span), none, span);
        at = build_take(graph, at, by_axis[axis], (Indexing){.wraps = how.wraps}, span);
        at = build_binary(graph, OP_ADD, at, none, span);
        if (flat) {
            const Node *least = build_binary(graph, OP_MINIMUM, flat, at, span);
            flat = build_binary(graph, OP_MUL, flat, build_size(graph, extent, span), span);
            flat = build_binary(graph, OP_ADD, flat, at, span);
            const Node *operands[] = {build_binary(graph, OP_EQ, least, none, span), none, flat};
            at = build_pointwise(graph, OP_WHERE, operands, span);
        }
        flat = at;
    }
    return flat;
}

/* Gives rows that lack the later indexed axes an extent of 1 along those. */
static const Node *with_every_axis(Graph *graph, const Node *rows, int rank, Axes later,
                                   Span span) {
    if (!later || rows->shape.rank + __builtin_popcount(later) != rank) return rows;
    Shape shape = {.rank = rank};
    for (int axis = 0, own = 0; axis < rank; axis++)
        shape.extents[axis] =
            has_axis(later, axis) ? expr_constant(graph->exprs, 1) : rows->shape.extents[own++];
    return build_reshape(graph, rows, &shape, span);
}

static void require_rows(Graph *graph, const char *name, const Shape *rows, const Shape *wanted,
                         Span span) {
    const char *reason =
        context_format(graph->cx, "%s: the rows have the shape %s, and %s is needed", name,
                       shape_string(graph->cx, rows), shape_string(graph->cx, wanted));
    if (rows->rank != wanted->rank) GRAPH_FAIL(graph, span, "%s", reason);
    for (int axis = 0; axis < rows->rank; axis++)
        require_equal(graph, rows->extents[axis], wanted->extents[axis], reason, span);
}

Node *build_scatter(Graph *graph, Op op, const Node *const *operands, Indexing how, Span span) {
    int dim = how.dim;
    const Node *x = operands[0], *index = operands[1], *source = operands[2];
    require_indices(graph, index, span);
    require_same_dtype(graph, op, x, source, span);
    const char *name = how.adds ? "index_add" : "index_copy"; /* for errors about rows */
    Shape moved = index->shape;
    if (op == OP_INDEX_COPY) {
        if (index->shape.rank != 1) GRAPH_FAIL(graph, span, "%s needs indices of rank 1", name);
        moved = x->shape;
        for (int axis = 0; axis < moved.rank; axis++)
            if (has_axis(how.axes, axis)) moved.extents[axis] = expr_constant(graph->exprs, 1);
        moved.extents[dim] = index->shape.extents[0];
        source = with_every_axis(graph, source, moved.rank, how.axes & (how.axes - 1), span);
    }
    if (source->shape.rank == 0) source = spread(graph, source, &moved, 0, 0, span);
    if (op == OP_INDEX_COPY) {
        require_rows(graph, name, &source->shape, &moved, span);
    } else {
        require_within(graph, op, &moved, &x->shape, dim, span);
        require_within(graph, op, &moved, &source->shape, -1, span);
    }
    const Node *checked[] = {x, index, source};
    Node node = unary_node(op, checked, span);
    node.operand_count = 3;
    node.attributes = (Attributes){.dim = dim,
                                   .axes = how.axes,
                                   .unique = how.unique,
                                   .no_wrap = !how.wraps,
                                   .adds = how.adds};
    return build_node(graph, &node);
}
