/* Builds `bitcast`. The op keeps its operand's width. Between widths it is written in shifts and
 * views, which no later pass has to know from any others. */
#include "ir/build.h"

static const Node *shifted(Graph *graph, Op op, const Node *x, int bits, Span span) {
    return build_binary(graph, op, x, build_constant(graph, x->dtype, (Scalar){.i = bits}, span),
                        span);
}

/* Each element becomes a row of its parts, and the rows are joined. */
static const Node *split_words(Graph *graph, const Node *x, DType part, Span span) {
    Exprs *pool = graph->exprs;
    int parts = dtype_bytes(x->dtype) / dtype_bytes(part), last = x->shape.rank - 1;
    Shape column = x->shape, joined = x->shape;
    require_count(graph, (size_t)++column.rank, MAX_RANK, "a value's axes", span);
    column.extents[last + 1] = expr_constant(pool, 1);
    joined.extents[last] = expr_scale(pool, joined.extents[last], parts);
    const Node *counts = build_iota(graph, expr_constant(pool, parts), span);
    counts = shifted(graph, OP_MUL, build_cast(graph, counts, x->dtype, span),
                     8 * dtype_bytes(part), span);
    x = build_binary(graph, OP_RIGHT_SHIFT, build_reshape(graph, x, &column, span), counts, span);
    return build_reshape(graph, build_cast(graph, x, part, span), &joined, span);
}

static const Node *join_parts(Graph *graph, const Node *x, DType word, Span span) {
    Exprs *pool = graph->exprs;
    int bytes = dtype_bytes(x->dtype), parts = dtype_bytes(word) / bytes, last = x->shape.rank - 1;
    Shape rows = x->shape;
    require_count(graph, (size_t)++rows.rank, MAX_RANK, "a value's axes", span);
    rows.extents[last + 1] = expr_constant(pool, parts);
    rows.extents[last] = expr_div(pool, x->shape.extents[last], rows.extents[last + 1]);
    require_equal(graph, x->shape.extents[last], expr_scale(pool, rows.extents[last], parts),
                  "bitcast: the last axis must hold whole elements of the wider dtype", span);
    x = build_reshape(graph, x, &rows, span);
    const Node *whole = NULL;
    for (int i = 0; i < parts; i++) {
        const Node *part = build_slice(graph, x, last + 1, expr_constant(pool, i),
                                       expr_constant(pool, i + 1), 1, span);
        part =
            shifted(graph, OP_LEFT_SHIFT, build_cast(graph, part, word, span), 8 * bytes * i, span);
        whole = whole ? build_binary(graph, OP_BITWISE_OR, whole, part, span) : part;
    }
    return build_squeeze(graph, whole, (Axes)1 << (last + 1), span);
}

const Node *build_bitcast(Graph *graph, const Node *x, DType dtype, Span span) {
    int from = dtype_bytes(x->dtype), to = dtype_bytes(dtype);
    if (x->dtype == DTYPE_BOOL || dtype == DTYPE_BOOL)
        GRAPH_FAIL(graph, span, "bitcast takes and gives numbers; for bool, use cast");
    if (from != to) {
        if (x->shape.rank == 0)
            GRAPH_FAIL(graph, span,
                       "bitcast: %s and %s differ in width, so the operand needs an axis",
                       dtype_name(x->dtype), dtype_name(dtype));
        x = build_bitcast(graph, x, unsigned_dtype(from), span);
        x = (from > to ? split_words : join_parts)(graph, x, unsigned_dtype(to), span);
    }
    if (x->dtype == dtype) return x;
    Node node = unary_node(OP_BITCAST, &x, span);
    node.dtype = dtype;
    return build_node(graph, &node);
}
