/* Builds attention. */
#include "ir/build.h"

#include <math.h>

Expr attention_group(Exprs *pool, Expr query_heads, Expr key_heads) {
    Expr one = expr_constant(pool, 1);
    if (query_heads == key_heads) return one;
    Expr exact = expr_is(key_heads, 0) ? NULL : expr_exact_div(pool, query_heads, key_heads);
    return exact && exact->low >= 0 ? exact
                                    : expr_div(pool, query_heads, expr_max(pool, key_heads, one));
}

static void require_shapes(Graph *graph, const Attention *given, Span span) {
    Context *cx = graph->cx;
    Exprs *pool = graph->exprs;
    const Shape *q = &given->q->shape, *k = &given->k->shape, *v = &given->v->shape;
    const char *shapes =
        context_format(cx, "attention: q is %s, k is %s and v is %s", shape_string(cx, q),
                       shape_string(cx, k), shape_string(cx, v));
    if (q->rank != 4 || k->rank != 4 || v->rank != 4)
        GRAPH_FAIL(graph, span, "%s, but each must be [batch, head, position, d]", shapes);
    Expr group = attention_group(pool, q->extents[1], k->extents[1]);
    Expr left_over = expr_sub(pool, q->extents[1], expr_mul(pool, group, k->extents[1]));
    const struct {
        Expr left, right;
        const char *rule;
    } rules[] = {
        {k->extents[0], q->extents[0], "they need one batch size"},
        {v->extents[0], q->extents[0], "they need one batch size"},
        {v->extents[1], k->extents[1], "k and v need equally many heads"},
        {v->extents[2], k->extents[2], "k and v need equally many positions"},
        {k->extents[3], q->extents[3], "q and k need one head size"},
        {left_over, expr_constant(pool, 0),
         "the heads of q must be a multiple of those of k, with none left over"},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        require_equal(graph, rules[i].left, rules[i].right,
                      context_format(cx, "%s, but %s", shapes, rules[i].rule), span);
}

static void require_lengths(Graph *graph, const Node *lengths, Expr batch, Span span) {
    const char *rule = context_format(graph->cx,
                                      "attention: key_lengths is %s, but must be i32 or i64, with "
                                      "one element for each batch entry",
                                      type_string(graph->cx, lengths->dtype, &lengths->shape));
    if ((lengths->dtype != DTYPE_I32 && lengths->dtype != DTYPE_I64) || lengths->shape.rank != 1)
        GRAPH_FAIL(graph, span, "%s", rule);
    require_equal(graph, lengths->shape.extents[0], batch, rule, span);
}

static const Node *broadcast_mask(Graph *graph, const Attention *given, Span span) {
    Context *cx = graph->cx;
    const Node *mask = given->mask;
    if (mask->dtype != DTYPE_BOOL && mask->dtype != DTYPE_F32 && mask->dtype != given->q->dtype)
        GRAPH_FAIL(graph, span, "attention: the mask is %s, but must be bool, f32 or of q's dtype",
                   dtype_name(mask->dtype));
    Shape scores = given->q->shape;
    scores.extents[3] = given->k->shape.extents[2];
    if (shapes_identical(&mask->shape, &scores)) return mask;
    const char *rule =
        context_format(cx, "attention: the mask is %s, but must broadcast to the scores, %s",
                       shape_string(cx, &mask->shape), shape_string(cx, &scores));
    if (mask->shape.rank > scores.rank) GRAPH_FAIL(graph, span, "%s", rule);
    Node node = unary_node(OP_BROADCAST, &mask, span);
    node.shape = scores;
    for (int axis = 0, to = scores.rank - mask->shape.rank; to < scores.rank; axis++, to++) {
        node.attributes.dims[axis] = (int8_t)to;
        broadcast_extent(graph, mask->shape.extents[axis], scores.extents[to], rule, span);
    }
    return build_node(graph, &node);
}

const Node *build_attention(Graph *graph, const Attention *attention, Span span) {
    const Node *q = attention->q,
               *operands[MAX_ATTENTION_OPERANDS] = {q, attention->k, attention->v};
    require_same_dtype(graph, OP_ATTENTION, q, attention->k, span);
    require_same_dtype(graph, OP_ATTENTION, q, attention->v, span);
    require_accepted(graph, OP_ATTENTION, q->dtype, span);
    require_shapes(graph, attention, span);
    Node node = unary_node(OP_ATTENTION, operands, span);
    node.operand_count = 3;
    node.shape.extents[3] = attention->v->shape.extents[3];
    node.attributes = (Attributes){.scale = attention->has_scale ? attention->scale : 0,
                                   .causal = attention->causal,
                                   .has_scale = attention->has_scale,
                                   .has_lengths = attention->lengths != NULL,
                                   .has_mask = attention->mask != NULL};
    DType wide = attention_wide_dtype(&node);
    if (!isfinite(scalar_fit(wide, (Scalar){.f = node.attributes.scale}).f))
        GRAPH_FAIL(graph, span, "attention: the scale must be finite in %s", dtype_name(wide));
    if (attention->lengths) {
        require_lengths(graph, attention->lengths, q->shape.extents[0], span);
        operands[node.operand_count++] = attention->lengths;
    }
    if (attention->mask) operands[node.operand_count++] = broadcast_mask(graph, attention, span);
    return build_node(graph, &node);
}

void type_attention_result(Node *result) {
    result->dtype = attention_wide_dtype(result->operands[0]);
    result->shape.extents[--result->shape.rank] = NULL;
}
