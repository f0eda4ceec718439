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

const Node *build_take(Graph *graph, const Node *x, const Node *index, Indexing how, Span span) {
    int dim = how.dim;
    int rank = index->shape.rank;
    REQUIRE(graph->cx, dim >= 0);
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

static void require_rows(Graph *graph, const Shape *rows, const Shape *wanted, Span span) {
    const char *reason =
        context_format(graph->cx, "index_copy: the rows have the shape %s, and %s is needed",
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
    Shape moved = index->shape;
    if (op == OP_INDEX_COPY) {
        if (index->shape.rank != 1) GRAPH_FAIL(graph, span, "index_copy needs indices of rank 1");
        moved = x->shape;
        moved.extents[dim] = index->shape.extents[0];
    }
    if (source->shape.rank == 0) source = spread(graph, source, &moved, 0, 0, span);
    if (op == OP_INDEX_COPY) {
        require_rows(graph, &source->shape, &moved, span);
    } else {
        require_within(graph, op, &moved, &x->shape, dim, span);
        require_within(graph, op, &moved, &source->shape, -1, span);
    }
    const Node *checked[] = {x, index, source};
    Node node = unary_node(op, checked, span);
    node.operand_count = 3;
    node.attributes = (Attributes){.dim = dim, .unique = how.unique, .no_wrap = !how.wraps};
    return build_node(graph, &node);
}
