/* Builds SORT and TOPK. */
#include "ir/build.h"

const Node *build_sort(Graph *graph, const Node *x, int dim, Expr count, bool descending,
                       Span span) {
    Node node = unary_node(count ? OP_TOPK : OP_SORT, &x, span);
    node.attributes = (Attributes){.dim = dim, .descending = descending};
    if (count) {
        require_at_least(graph, count, expr_constant(graph->exprs, 0), "topk: k is negative", span);
        require_at_least(graph, x->shape.extents[dim], count, "topk: the axis is shorter than k",
                         span);
        node.shape.extents[dim] = count;
    }
    return build_node(graph, &node);
}
