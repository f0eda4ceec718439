#include "passes/fuse/decompose.h"

#include "ir/build.h"

#include <float.h>
#include <math.h>

typedef struct {
    Graph *graph;
    const Node *node;
    Span span;
    DType wide; /* what it computes in */
} Decomposer;

static const Node *number(const Decomposer *d, double value) {
    return build_constant(d->graph, d->wide, (Scalar){.f = value}, d->span);
}

static const Node *size(const Decomposer *d, Expr value) {
    return build_size(d->graph, value, d->span);
}

static const Node *unary(const Decomposer *d, Op op, const Node *x) {
    return build_binary(d->graph, op, x, x, d->span);
}

static const Node *binary(const Decomposer *d, Op op, const Node *a, const Node *b) {
    return build_binary(d->graph, op, a, b, d->span);
}

static const Node *choose(const Decomposer *d, const Node *condition, const Node *a,
                          const Node *b) {
    return build_pointwise(d->graph, OP_WHERE, (const Node *[MAX_ARITY]){condition, a, b}, d->span);
}

static const Node *cast(const Decomposer *d, const Node *x, DType dtype) {
    return build_cast(d->graph, x, dtype, d->span);
}

static const Node *reshape(const Decomposer *d, const Node *x, const Shape *shape) {
    return build_reshape(d->graph, x, shape, d->span);
}

/* Swaps the last two axes. */
static const Node *transposed(const Decomposer *d, const Node *x) {
    int8_t dims[MAX_RANK] = {0};
    int last = x->shape.rank - 1;
    for (int axis = 0; axis < last - 1; axis++) dims[axis] = (int8_t)axis;
    dims[last - 1] = (int8_t)last;
    dims[last] = (int8_t)(last - 1);
    return build_permute(d->graph, x, dims, d->span);
}

/* Lays a vector along the first of `rank` axes. */
static const Node *leading(const Decomposer *d, const Node *vector, int rank) {
    Shape shape = {rank, {vector->shape.extents[0]}};
    for (int axis = 1; axis < rank; axis++) shape.extents[axis] = expr_constant(d->graph->exprs, 1);
    return reshape(d, vector, &shape);
}

static const Node *positions(const Decomposer *d, Expr count, int rank) {
    return leading(d, build_iota(d->graph, count, d->span), rank);
}

/* The copy is the op's own. If it stood in for the same cast elsewhere in the graph, it would hide
 * that cast's reads from the alias check. */
static const Node *widened(const Decomposer *d, const Node *x) {
    return x->dtype == d->wide ? x : unary(d, OP_SEGMENT_SET, cast(d, x, d->wide));
}

/* Attention. Its scores are [B, Hk, G, Q, K], where G query heads share a key head. The products
 * take a group's queries as the rows of one matrix, so that no key or value is repeated. */

enum { SCORE_RANK = 5, KEY_AXIS = SCORE_RANK - 1 };

static Expr query_count(const Decomposer *d) { return d->node->shape.extents[2]; }
static Expr key_count(const Decomposer *d) {
    return d->node->operands[ATTENTION_K]->shape.extents[2];
}

static const Node *grouped(const Decomposer *d, const Node *x, Expr width) {
    const Expr *k = d->node->operands[ATTENTION_K]->shape.extents;
    Expr group = attention_group(d->graph->exprs, d->node->shape.extents[1], k[1]);
    return reshape(d, x, &(Shape){SCORE_RANK, {k[0], k[1], group, query_count(d), width}});
}

static const Node *multiply_groups(const Decomposer *d, const Node *a, const Node *b) {
    const Expr *extents = a->shape.extents;
    Expr rows = expr_mul(d->graph->exprs, extents[2], extents[3]);
    a = reshape(d, a, &(Shape){4, {extents[0], extents[1], rows, extents[4]}});
    return grouped(d, build_matmul(d->graph, a, b, NULL, d->span), b->shape.extents[3]);
}

/* Each sequence's number of keys, for a value of this rank. */
static const Node *live_keys(const Decomposer *d, int rank) {
    const Node *lengths = attention_lengths(d->node), *all = size(d, key_count(d));
    if (!lengths) return all;
    const Node *none = build_constant(d->graph, DTYPE_I64, (Scalar){0}, d->span);
    const Node *counts = binary(d, OP_MAXIMUM, cast(d, lengths, DTYPE_I64), none);
    return leading(d, binary(d, OP_MINIMUM, counts, all), rank);
}

static const Node *scale_of(const Decomposer *d) {
    if (d->node->attributes.has_scale) return number(d, d->node->attributes.scale);
    Exprs *pool = d->graph->exprs;
    Expr depth =
        expr_max(pool, d->node->operands[ATTENTION_Q]->shape.extents[3], expr_constant(pool, 1));
    if (expr_is_constant(depth)) return number(d, 1 / sqrt((double)depth->constant));
    return unary(d, OP_RECIPROCAL, unary(d, OP_SQRT, cast(d, size(d, depth), d->wide)));
}

/* Those that a row does not see are -inf. */
static const Node *scores_of(const Decomposer *d) {
    const Node *q = d->node->operands[ATTENTION_Q], *mask = attention_mask(d->node);
    const Node *k = transposed(d, widened(d, d->node->operands[ATTENTION_K]));
    const Node *scores = multiply_groups(d, widened(d, grouped(d, q, q->shape.extents[3])), k);
    scores = binary(d, OP_MUL, scores, scale_of(d));

    const Node *hidden = number(d, -INFINITY), *key = positions(d, key_count(d), 1);
    if (mask) {
        mask = grouped(d, mask, key_count(d));
        scores = mask->dtype == DTYPE_BOOL ? choose(d, mask, scores, hidden)
                                           : binary(d, OP_ADD, scores, cast(d, mask, d->wide));
    }
    const Node *live = live_keys(d, SCORE_RANK);
    if (attention_lengths(d->node)) scores = choose(d, binary(d, OP_LT, key, live), scores, hidden);
    if (d->node->attributes.causal == CAUSAL_NONE) return scores;
    const Node *last = positions(d, query_count(d), 2);
    if (d->node->attributes.causal == CAUSAL_BOTTOM_RIGHT)
        last = binary(d, OP_ADD, last, binary(d, OP_SUB, live, size(d, query_count(d))));
    return choose(d, binary(d, OP_LE, key, last), scores, hidden);
}

/* Those past the last key become 0, since a weight of 0 does not cancel a NaN. */
static const Node *values_of(const Decomposer *d) {
    const Node *v = d->node->operands[ATTENTION_V];
    bool outnumber = d->node->attributes.causal == CAUSAL_TOP_LEFT &&
                     !expr_proves_at_most(d->graph->exprs, key_count(d), query_count(d));
    if (!outnumber && !attention_lengths(d->node)) return widened(d, v);
    const Node *bound = live_keys(d, v->shape.rank);
    if (outnumber) bound = binary(d, OP_MINIMUM, bound, size(d, query_count(d)));
    const Node *is_live = binary(d, OP_LT, positions(d, key_count(d), 2), bound);
    const Node *wide = cast(d, v, d->wide);
    return choose(d, is_live, wide, number(d, 0));
}

/* Unlike the language's max, this one may have no elements, and is then -inf. */
static const Node *reduce_keys(const Decomposer *d, Op op, const Node *x) {
    Node node = unary_node(op, &x, d->span);
    node.attributes = (Attributes){.axes = 1u << KEY_AXIS, .keepdim = true};
    node.shape.extents[KEY_AXIS] = expr_constant(d->graph->exprs, 1);
    return build_node(d->graph, &node);
}

static Results decompose_attention(const Decomposer *d) {
    const Node *scores = scores_of(d), *zero = number(d, 0);
    /* It is finite where a row sees nothing, so that the row's weights are 0 and not NaN. */
    const Node *peak = reduce_keys(d, OP_MAX, scores);
    peak = binary(d, OP_MAXIMUM, peak, number(d, d->wide == DTYPE_F64 ? -DBL_MAX : -FLT_MAX));
    const Node *weights = unary(d, OP_EXP, binary(d, OP_SUB, scores, peak));
    const Node *total = reduce_keys(d, OP_SUM, weights);
    const Expr *extents = d->node->shape.extents;
    const Node *lse = reshape(d, binary(d, OP_ADD, peak, unary(d, OP_LOG, total)),
                              &(Shape){3, {extents[0], extents[1], extents[2]}});
    const Node *mean = binary(d, OP_DIV, multiply_groups(d, weights, values_of(d)), total);
    mean = choose(d, binary(d, OP_EQ, total, zero), zero, mean);
    return (Results){{reshape(d, cast(d, mean, d->node->dtype), &d->node->shape), lse}};
}

/* Tensor-memory ops. A product of two halves is exact in f32, so they multiply widened copies. */

static const Node *multiply(const Decomposer *d, const Node *a, const Node *b) {
    return build_matmul(d->graph, a, b, NULL, d->span);
}

static const Node *decompose_tmem(const Decomposer *d) {
    const Node *const *operands = d->node->operands;
    if (d->node->op == OP_TMEM_PROBE) return operands[0];
    const Node *left = widened(d, operands[0]), *right = widened(d, operands[1]);
    if (d->node->op == OP_TMEM_CHAIN) {
        const Node *middle = multiply(d, left, transposed(d, right));
        left = cast(d, cast(d, middle, operands[0]->dtype), d->wide);
        right = widened(d, operands[2]);
    }
    return reshape(d, multiply(d, left, right), &d->node->shape);
}

Results decompose(Graph *graph, const Node *node) {
    REQUIRE(graph->cx, node->op == OP_ATTENTION || op_is_tmem(node->op));
    const Decomposer d = {graph, node, node->span, attention_wide_dtype(node)};
    Results results =
        op_is_tmem(node->op) ? (Results){{decompose_tmem(&d)}} : decompose_attention(&d);
    for (uint32_t k = op_result_count(node->op); k-- > 0;)
        results.at[k] = unary(&d, OP_SEGMENT_SET, results.at[k]);
    return results;
}
