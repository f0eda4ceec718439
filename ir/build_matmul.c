/* Builds matrix products. A MATMUL node's operands have one batch shape and a rank of at least 2,
 * so vectors and broadcasting become views around it. */
#include "ir/build.h"

static const Node *with_unit_axis(Graph *graph, const Node *vector, int axis, Span span) {
    Shape shape = {2, {vector->shape.extents[0], vector->shape.extents[0]}};
    shape.extents[axis] = expr_constant(graph->exprs, 1);
    return build_reshape(graph, vector, &shape, span);
}

static const Node *with_batch(Graph *graph, const Node *x, const Shape *batch, Span span) {
    Shape shape = *batch;
    int8_t dims[MAX_RANK] = {0};
    shape.extents[shape.rank++] = x->shape.extents[x->shape.rank - 2];
    shape.extents[shape.rank++] = x->shape.extents[x->shape.rank - 1];
    if (shapes_identical(&shape, &x->shape)) return x;
    for (int axis = 0; axis < x->shape.rank; axis++)
        dims[axis] = (int8_t)(axis + shape.rank - x->shape.rank);
    return build_broadcast(graph, x, &shape, dims, span);
}

static Shape batch_of(const Node *x) {
    Shape batch = x->shape;
    batch.extents[--batch.rank] = NULL;
    batch.extents[--batch.rank] = NULL;
    return batch;
}

static void require_matrix(Graph *graph, const Node *x, Span span) {
    if (x->shape.rank == 0 || x->shape.rank == MAX_RANK)
        GRAPH_FAIL(graph, span, "matmul takes a rank from 1 to %d, and not %d", MAX_RANK - 1,
                   x->shape.rank);
}

const Node *build_matmul(Graph *graph, const Node *a, const Node *b, const Node *bias, Span span) {
    Context *cx = graph->cx;
    require_same_dtype(graph, OP_MATMUL, a, b, span);
    require_accepted(graph, OP_MATMUL, a->dtype, span);
    require_matrix(graph, a, span);
    require_matrix(graph, b, span);
    const char *reason = context_format(cx, "matmul: the shapes %s and %s do not match",
                                        shape_string(cx, &a->shape), shape_string(cx, &b->shape));
    bool no_rows = a->shape.rank == 1, no_columns = b->shape.rank == 1;
    if (no_rows) a = with_unit_axis(graph, a, 0, span);
    if (no_columns) b = with_unit_axis(graph, b, 1, span);
    Expr columns = b->shape.extents[b->shape.rank - 1];
    require_equal(graph, a->shape.extents[a->shape.rank - 1], b->shape.extents[b->shape.rank - 2],
                  reason, span);
    if (bias) {
        require_same_dtype(graph, OP_MATMUL, a, bias, span);
        const char *rule = "matmul: the bias needs one element for each column of the result";
        if (bias->shape.rank != 1) GRAPH_FAIL(graph, span, "%s", rule);
        require_equal(graph, bias->shape.extents[0], columns, rule, span);
    }

    Node node = {.op = OP_MATMUL, .dtype = a->dtype, .shape = batch_of(a), .span = span};
    Shape other = batch_of(b);
    broadcast_together(graph, &node, &other);
    const Node *operands[] = {NULL, NULL, bias};
    operands[0] = with_batch(graph, a, &node.shape, span);
    operands[1] = with_batch(graph, b, &node.shape, span);
    node.operands = operands;
    node.operand_count = bias ? 3 : 2;
    Axes added = (Axes)(no_rows | no_columns << 1) << node.shape.rank;
    node.shape.extents[node.shape.rank++] = a->shape.extents[a->shape.rank - 2];
    node.shape.extents[node.shape.rank++] = columns;
    const Node *product = build_node(graph, &node);
    return added ? build_squeeze(graph, product, added, span) : product;
}
