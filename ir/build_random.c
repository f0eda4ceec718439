/* Spells out uniform and normal as pointwise ops on PHILOX, so that they fuse. An element depends
 * only on the seed, the offset and its row-major position. */
#include "ir/build.h"

#include <math.h>

enum { BLOCK_WORDS = 4 };

typedef struct {
    Graph *graph;
    const Draw *draw;
    Span span;
    DType dtype;        /* f32 or f64 */
    const Node *blocks; /* of shape [blocks, 1] */
    const Node *firsts; /* the first word of each element in a block */
    int words_taken;
} Stream;

static const Node *with_int(const Stream *s, Op op, const Node *x, int64_t y) {
    const Node *constant = build_constant(s->graph, DTYPE_I64, (Scalar){.i = y}, s->span);
    return build_binary(s->graph, op, x, constant, s->span);
}

static const Node *with_float(const Stream *s, Op op, const Node *x, double y) {
    const Node *constant = build_constant(s->graph, x->dtype, (Scalar){.f = y}, s->span);
    return build_binary(s->graph, op, x, constant, s->span);
}

static const Node *apply(const Stream *s, Op op, const Node *x, const Node *y) {
    return build_binary(s->graph, op, x, y, s->span);
}

static Stream start_stream(Graph *graph, const Draw *draw, int fractions, Span span) {
    Exprs *pool = graph->exprs;
    Stream s = {graph, draw, span, .dtype = draw->a->dtype};
    int words = fractions * dtype_bytes(s.dtype) / 4;
    require_extents(graph, &draw->shape, span);
    Expr count = expr_ceil_div(pool, shape_elements(pool, &draw->shape), BLOCK_WORDS / words);
    s.blocks = build_reshape(graph, build_iota(graph, count, span),
                             &(Shape){2, {count, expr_constant(pool, 1)}}, span);
    const Node *elements = build_iota(graph, expr_constant(pool, BLOCK_WORDS / words), span);
    s.firsts = with_int(&s, OP_MUL, elements, words);
    return s;
}

static const Node *next_word(Stream *s) {
    const Node *operands[MAX_ARITY] = {s->draw->seed, s->draw->offset, s->blocks,
                                       with_int(s, OP_ADD, s->firsts, s->words_taken++)};
    return build_pointwise(s->graph, OP_PHILOX, operands, s->span);
}

/* (k + shift) / 2^bits, for a random k of that many bits. An f64 takes two words. */
static const Node *next_fraction(Stream *s, int bits, int shift) {
    const Node *k = next_word(s);
    int have = 32;
    if (s->dtype == DTYPE_F64) {
        const Node *high = with_int(s, OP_LEFT_SHIFT, k, 32);
        k = apply(s, OP_BITWISE_OR, high, next_word(s));
        have = 64;
    }
    k = with_int(s, OP_ADD, with_int(s, OP_LOGICAL_SHIFT, k, have - bits), shift);
    if (bits < 31) k = build_cast(s->graph, k, DTYPE_I32, s->span); /* which converts faster */
    return with_float(s, OP_MUL, build_cast(s->graph, k, s->dtype, s->span), ldexp(1, -bits));
}

static int significand_bits(const Stream *s) { return s->dtype == DTYPE_F64 ? 53 : 24; }

static const Node *shaped(const Stream *s, const Node *x) {
    Graph *graph = s->graph;
    x = build_reshape(graph, x, &(Shape){1, {shape_elements(graph->exprs, &x->shape)}}, s->span);
    x = build_slice(graph, x, 0, NULL, shape_elements(graph->exprs, &s->draw->shape), 1, s->span);
    return build_reshape(graph, x, &s->draw->shape, s->span);
}

const Node *build_uniform(Graph *graph, const Draw *draw, Span span) {
    Stream s = start_stream(graph, draw, 1, span);
    const Node *x = shaped(&s, next_fraction(&s, significand_bits(&s), 0));
    x = apply(&s, OP_ADD, apply(&s, OP_MUL, x, apply(&s, OP_SUB, draw->b, draw->a)), draw->a);
    x = build_cast(graph, x, draw->dtype, span);
    /* Rounding can reach the end that the range leaves out. */
    const Node *at_end = apply(&s, OP_EQ, x, build_cast(graph, draw->b, draw->dtype, span));
    const Node *operands[MAX_ARITY] = {at_end, build_cast(graph, draw->a, draw->dtype, span), x};
    return build_pointwise(graph, OP_WHERE, operands, span);
}

/* Box and Muller's method. */
const Node *build_normal(Graph *graph, const Draw *draw, Span span) {
    Stream s = start_stream(graph, draw, 2, span);
    const Node *radius = next_fraction(&s, s.dtype == DTYPE_F64 ? 62 : 32, 1);
    radius = with_float(&s, OP_MUL, apply(&s, OP_LOG, radius, radius), -2);
    radius = apply(&s, OP_SQRT, radius, radius);
    const Node *angle =
        with_float(&s, OP_MUL, next_fraction(&s, significand_bits(&s), 0), 2 * M_PI);
    const Node *x = shaped(&s, apply(&s, OP_MUL, radius, apply(&s, OP_COS, angle, angle)));
    x = apply(&s, OP_ADD, apply(&s, OP_MUL, x, draw->b), draw->a);
    return build_cast(graph, x, draw->dtype, span);
}
