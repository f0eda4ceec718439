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

static const Node *number(const Decomposer *s, double value) {
    return build_constant(s->graph, s->wide, (Scalar){.f = value}, s->span);
}

static const Node *size(const Decomposer *s, Expr value) {
    return build_size(s->graph, value, s->span);
}

static const Node *unary(const Decomposer *s, Op op, const Node *x) {
    return build_binary(s->graph, op, x, x, s->span);
}

static const Node *binary(const Decomposer *s, Op op, const Node *a, const Node *b) {
    return build_binary(s->graph, op, a, b, s->span);
}

static const Node *choose(const Decomposer *s, const Node *condition, const Node *a,
                          const Node *b) {
    return build_pointwise(s->graph, OP_WHERE, (const Node *[MAX_ARITY]){condition, a, b}, s->span);
}

static const Node *cast(const Decomposer *s, const Node *x, DType dtype) {
    return build_cast(s->graph, x, dtype, s->span);
}

static const Node *reshape(const Decomposer *s, const Node *x, const Shape *shape) {
    return build_reshape(s->graph, x, shape, s->span);
}

/* Swaps the last two axes. */
static const Node *transposed(const Decomposer *s, const Node *x) {
    int8_t dims[MAX_RANK] = {0};
    int last = x->shape.rank - 1;
    for (int axis = 0; axis < last - 1; axis++) dims[axis] = (int8_t)axis;
    dims[last - 1] = (int8_t)last;
    dims[last] = (int8_t)(last - 1);
    return build_permute(s->graph, x, dims, s->span);
}

/* Lays a vector along the first of `rank` axes. */
static const Node *leading(const Decomposer *s, const Node *vector, int rank) {
    Shape shape = {rank, {vector->shape.extents[0]}};
    for (int axis = 1; axis < rank; axis++) shape.extents[axis] = expr_constant(s->graph->exprs, 1);
    return reshape(s, vector, &shape);
}

static const Node *positions(const Decomposer *s, Expr count, int rank) {
    return leading(s, build_iota(s->graph, count, s->span), rank);
}

/* The copy is the op's own. If it stood in for the same cast elsewhere in the graph, it would hide
 * that cast's reads from the alias check. */
static const Node *widened(const Decomposer *s, const Node *x) {
    return x->dtype == s->wide ? x : unary(s, OP_SEGMENT_SET, cast(s, x, s->wide));
}

/* Attention. Its scores are [B, Hk, G, Q, K], where G query heads share a key head. The products
 * take a group's queries as the rows of one matrix, so that no key or value is repeated. */

enum { SCORE_RANK = 5, KEY_AXIS = SCORE_RANK - 1 };

static Expr query_count(const Decomposer *s) { return s->node->shape.extents[2]; }
static Expr key_count(const Decomposer *s) {
    return s->node->operands[ATTENTION_K]->shape.extents[2];
}

static const Node *grouped(const Decomposer *s, const Node *x, Expr width) {
    const Expr *k = s->node->operands[ATTENTION_K]->shape.extents;
    Expr group = attention_group(s->graph->exprs, s->node->shape.extents[1], k[1]);
    return reshape(s, x, &(Shape){SCORE_RANK, {k[0], k[1], group, query_count(s), width}});
}

static const Node *multiply_groups(const Decomposer *s, const Node *a, const Node *b) {
    const Expr *extents = a->shape.extents;
    Expr rows = expr_mul(s->graph->exprs, extents[2], extents[3]);
    a = reshape(s, a, &(Shape){4, {extents[0], extents[1], rows, extents[4]}});
    return grouped(s, build_matmul(s->graph, a, b, NULL, s->span), b->shape.extents[3]);
}

/* Each sequence's number of keys, for a value of this rank. */
static const Node *live_keys(const Decomposer *s, int rank) {
    const Node *lengths = attention_lengths(s->node), *all = size(s, key_count(s));
    if (!lengths) return all;
    const Node *none = build_constant(s->graph, DTYPE_I64, (Scalar){0}, s->span);
    const Node *counts = binary(s, OP_MAXIMUM, cast(s, lengths, DTYPE_I64), none);
    return leading(s, binary(s, OP_MINIMUM, counts, all), rank);
}

static const Node *scale_of(const Decomposer *s) {
    if (s->node->attributes.has_scale) return number(s, s->node->attributes.scale);
    Exprs *pool = s->graph->exprs;
    Expr depth =
        expr_max(pool, s->node->operands[ATTENTION_Q]->shape.extents[3], expr_constant(pool, 1));
    if (expr_is_constant(depth)) return number(s, 1 / sqrt((double)depth->constant));
    return unary(s, OP_RECIPROCAL, unary(s, OP_SQRT, cast(s, size(s, depth), s->wide)));
}

/* Those that a row does not see are -inf. */
static const Node *scores_of(const Decomposer *s) {
    const Node *q = s->node->operands[ATTENTION_Q], *mask = attention_mask(s->node);
    const Node *k = transposed(s, widened(s, s->node->operands[ATTENTION_K]));
    const Node *scores = multiply_groups(s, widened(s, grouped(s, q, q->shape.extents[3])), k);
    scores = binary(s, OP_MUL, scores, scale_of(s));

    const Node *hidden = number(s, -INFINITY), *key = positions(s, key_count(s), 1);
    if (mask) {
        mask = grouped(s, mask, key_count(s));
        scores = mask->dtype == DTYPE_BOOL ? choose(s, mask, scores, hidden)
                                           : binary(s, OP_ADD, scores, cast(s, mask, s->wide));
    }
    const Node *live = live_keys(s, SCORE_RANK);
    if (attention_lengths(s->node)) scores = choose(s, binary(s, OP_LT, key, live), scores, hidden);
    if (s->node->attributes.causal == CAUSAL_NONE) return scores;
    const Node *last = positions(s, query_count(s), 2);
    if (s->node->attributes.causal == CAUSAL_BOTTOM_RIGHT)
        last = binary(s, OP_ADD, last, binary(s, OP_SUB, live, size(s, query_count(s))));
    return choose(s, binary(s, OP_LE, key, last), scores, hidden);
}

/* Those past the last key become 0, since a weight of 0 does not cancel a NaN. */
static const Node *values_of(const Decomposer *s) {
    const Node *v = s->node->operands[ATTENTION_V];
    bool outnumber = s->node->attributes.causal == CAUSAL_TOP_LEFT &&
                     !expr_proves_at_most(s->graph->exprs, key_count(s), query_count(s));
    if (!outnumber && !attention_lengths(s->node)) return widened(s, v);
    const Node *bound = live_keys(s, v->shape.rank);
    if (outnumber) bound = binary(s, OP_MINIMUM, bound, size(s, query_count(s)));
    const Node *is_live = binary(s, OP_LT, positions(s, key_count(s), 2), bound);
    const Node *wide = cast(s, v, s->wide);
    return choose(s, is_live, wide, number(s, 0));
}

/* Unlike the language's max, this one may have no elements, and is then -inf. */
static const Node *reduce_keys(const Decomposer *s, Op op, const Node *x) {
    Node node = unary_node(op, &x, s->span);
    node.attributes = (Attributes){.axes = 1u << KEY_AXIS, .keepdim = true};
    node.shape.extents[KEY_AXIS] = expr_constant(s->graph->exprs, 1);
    return build_node(s->graph, &node);
}

static Results decompose_attention(const Decomposer *s) {
    const Node *scores = scores_of(s), *zero = number(s, 0);
    /* It is finite where a row sees nothing, so that the row's weights are 0 and not NaN. */
    const Node *peak = reduce_keys(s, OP_MAX, scores);
    peak = binary(s, OP_MAXIMUM, peak, number(s, s->wide == DTYPE_F64 ? -DBL_MAX : -FLT_MAX));
    const Node *weights = unary(s, OP_EXP, binary(s, OP_SUB, scores, peak));
    const Node *total = reduce_keys(s, OP_SUM, weights);
    const Expr *extents = s->node->shape.extents;
    const Node *lse = reshape(s, binary(s, OP_ADD, peak, unary(s, OP_LOG, total)),
                              &(Shape){3, {extents[0], extents[1], extents[2]}});
    const Node *mean = binary(s, OP_DIV, multiply_groups(s, weights, values_of(s)), total);
    mean = choose(s, binary(s, OP_EQ, total, zero), zero, mean);
    return (Results){{reshape(s, cast(s, mean, s->node->dtype), &s->node->shape), lse}};
}

/* The tensor-memory ops. A product of two halves is exact in f32, so they multiply widened copies.
 */

static const Node *multiply(const Decomposer *s, const Node *a, const Node *b) {
    return build_matmul(s->graph, a, b, NULL, s->span);
}

static const Node *decompose_tmem(const Decomposer *s) {
    const Node *const *operands = s->node->operands;
    if (s->node->op == OP_TMEM_PROBE) return operands[0];
    const Node *left = widened(s, operands[0]), *right = widened(s, operands[1]);
    if (s->node->op == OP_TMEM_CHAIN) {
        const Node *middle = multiply(s, left, transposed(s, right));
        left = cast(s, cast(s, middle, operands[0]->dtype), s->wide);
        right = widened(s, operands[2]);
    }
    return reshape(s, multiply(s, left, right), &s->node->shape);
}

Results decompose(Graph *graph, const Node *node) {
    REQUIRE(graph->cx, node->op == OP_ATTENTION || op_is_tmem(node->op));
    const Decomposer s = {graph, node, node->span, attention_wide_dtype(node)};
    Results results =
        op_is_tmem(node->op) ? (Results){{decompose_tmem(&s)}} : decompose_attention(&s);
    for (uint32_t k = op_result_count(node->op); k-- > 0;)
        results.at[k] = unary(&s, OP_SEGMENT_SET, results.at[k]);
    return results;
}
