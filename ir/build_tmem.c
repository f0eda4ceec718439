/* Builds the ops that ask for a tensor-memory kernel. Unlike matmul, they broadcast nothing. */
#include "ir/build.h"

static void require_probe(Graph *graph, const Node *x, Span span) {
    const char *rule = context_format(graph->cx, "tmem_probe: x is %s, but must be f32[%d, C]",
                                      type_string(graph->cx, x->dtype, &x->shape), TMEM_PROBE_ROWS);
    if (x->dtype != DTYPE_F32 || x->shape.rank != 2) GRAPH_FAIL(graph, span, "%s", rule);
    require_equal(graph, x->shape.extents[0], expr_constant(graph->exprs, TMEM_PROBE_ROWS), rule,
                  span);
}

/* For a message: the operands' shapes, and the rule that they break. */
static const char *broken(Context *cx, const Node *node, const char *rule) {
    const char *first = shape_string(cx, &node->operands[0]->shape);
    const char *second = shape_string(cx, &node->operands[1]->shape);
    if (node->op == OP_TMEM_MATMUL)
        return context_format(cx, "tmem_matmul: a is %s and b is %s, but %s", first, second, rule);
    return context_format(cx, "tmem_chain: q is %s, k is %s and v is %s, but %s", first, second,
                          shape_string(cx, &node->operands[2]->shape), rule);
}

static void require_batches(Graph *graph, const Node *node) {
    const Node *first = node->operands[0];
    int rank = first->shape.rank;
    for (uint32_t i = 1; i < node->operand_count; i++) {
        const Node *other = node->operands[i];
        require_same_dtype(graph, node->op, first, other, node->span);
        if (rank < 2 || rank > MAX_TMEM_RANK || other->shape.rank != rank)
            GRAPH_FAIL(graph, node->span, "%s",
                       broken(graph->cx, node, "they need one rank, from 2 to 4"));
        for (int axis = 0; axis < rank - 2; axis++)
            require_equal(graph, other->shape.extents[axis], first->shape.extents[axis],
                          broken(graph->cx, node, "they need equal batch extents"), node->span);
    }
    require_accepted(graph, node->op, first->dtype, node->span);
}

static Expr rows(const Node *x) { return x->shape.extents[x->shape.rank - 2]; }
static Expr columns(const Node *x) { return x->shape.extents[x->shape.rank - 1]; }

const Node *build_tmem(Graph *graph, Op op, const Node **operands, Span span) {
    Context *cx = graph->cx;
    Node node = unary_node(op, operands, span);
    node.dtype = DTYPE_F32;
    node.operand_count = (uint32_t)op_info(op)->arity;
    if (op == OP_TMEM_PROBE) {
        require_probe(graph, operands[0], span);
        return build_node(graph, &node);
    }
    require_batches(graph, &node);
    if (op == OP_TMEM_MATMUL) {
        require_equal(graph, rows(operands[1]), columns(operands[0]),
                      broken(cx, &node, "b needs a row for each column of a"), span);
    } else {
        require_equal(graph, columns(operands[1]), columns(operands[0]),
                      broken(cx, &node, "q and k need equally many columns"), span);
        require_equal(graph, rows(operands[2]), rows(operands[1]),
                      broken(cx, &node, "k and v need equally many rows"), span);
    }
    node.shape.extents[node.shape.rank - 1] = columns(operands[node.operand_count - 1]);
    return build_node(graph, &node);
}
