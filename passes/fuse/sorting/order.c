/* sort, topk, argmax and argmin. Each element becomes a key, which has from the top down: 32 bits
 * that order the elements, the element's position, and its sign bit, which tells -0 from +0. So an
 * element of up to 32 bits comes back out of its key. A wider one takes two rounds, one for each
 * half. */
#include "passes/fuse/sorting/keys.h"

enum {
    LONG_ROW = 1024, /* past which a few keys are selected, and not sorted with the rest */
    FEWEST_IN_GROUP = 8
};

static const Node *bitcast(const Speller *s, const Node *x, DType dtype) {
    return build_bitcast(s->graph, x, dtype, s->node->span);
}

static bool is_wide(const Speller *s) { return dtype_bytes(s->node->operands[0]->dtype) == 8; }

static bool is_descending(const Speller *s) {
    return s->node->attributes.descending || s->node->op == OP_ARGMAX;
}

/* Ranks are signed integers that rise in the order of the result. */

/* The bits that turn an element's own order into that, and back. */
static const Node *flip_rank(const Speller *s, const Node *rank) {
    DType dtype = s->node->operands[0]->dtype;
    bool fills = dtype_is(dtype, CLASS_UNSIGNED) && dtype_bytes(dtype) >= 4;
    int64_t bits = (fills ? dtype_lowest(rank->dtype) : 0) ^ (is_descending(s) ? -1 : 0);
    return bits ? spell_with(s, OP_BITWISE_XOR, rank, bits) : rank;
}

/* Turns a float's bits into an integer of the same order, and back. */
static const Node *mirror_negatives(const Speller *s, const Node *bits) {
    const Node *sign = spell_with(s, OP_RIGHT_SHIFT, bits, 8 * dtype_bytes(bits->dtype) - 1);
    return spell(s, OP_BITWISE_XOR, bits,
                 spell_with(s, OP_BITWISE_AND, sign, dtype_highest(bits->dtype)));
}

static const Node *rank_of(const Speller *s, const Node *x) {
    DType dtype = is_wide(s) ? DTYPE_I64 : DTYPE_I32;
    if (dtype_is(x->dtype, CLASS_BITS)) return flip_rank(s, spell_cast(s, x, dtype));
    x = spell_cast(s, x, is_wide(s) ? DTYPE_F64 : DTYPE_F32);
    const Node *zero = build_constant(s->graph, x->dtype, (Scalar){.f = 0}, s->node->span);
    x = spell(s, OP_ADD, x, zero); /* which makes -0 +0 */
    const Node *rank = mirror_negatives(s, bitcast(s, x, dtype));
    const Node *nan = spell_int(s, dtype, dtype_highest(dtype));
    return flip_rank(s, spell_where(s, spell(s, OP_ISNAN, x, x), nan, rank));
}

/* Keys */

/* `sign` is a bool, or NULL. */
static const Node *make_keys(const Speller *s, const Node *rank, const Node *position,
                             const Node *sign) {
    const Node *low = spell_with(s, OP_LEFT_SHIFT, spell_cast(s, position, DTYPE_I32), 1);
    if (sign) low = spell(s, OP_BITWISE_OR, low, spell_cast(s, sign, DTYPE_I32));
    low = spell_with(s, OP_BITWISE_AND, spell_cast(s, low, DTYPE_I64), UINT32_MAX);
    return spell(s, OP_BITWISE_OR, spell_with(s, OP_LEFT_SHIFT, spell_cast(s, rank, DTYPE_I64), 32),
                 low);
}

static const Node *position_in(const Speller *s, const Node *keys) {
    return spell_with(s, OP_BITWISE_AND, spell_with(s, OP_RIGHT_SHIFT, keys, 1), INT32_MAX);
}

static const Node *high_half(const Speller *s, const Node *x) {
    return spell_cast(s, spell_with(s, OP_RIGHT_SHIFT, x, 32), DTYPE_I32);
}

static const Node *element_in(const Speller *s, const Node *keys) {
    DType dtype = s->node->dtype;
    const Node *rank = flip_rank(s, high_half(s, keys));
    if (dtype_is(dtype, CLASS_BITS)) return spell_cast(s, rank, dtype);
    const Node *sign = spell_with(s, OP_LEFT_SHIFT, spell_cast(s, keys, DTYPE_I32), 31);
    const Node *bits = spell(s, OP_BITWISE_OR, mirror_negatives(s, rank), sign);
    return spell_cast(s, bitcast(s, bits, DTYPE_F32), dtype);
}

static const Node *least(const Speller *s, const Node *x, Axes axes, bool keepdim) {
    return build_reduction(s->graph, OP_MIN, x, axes, keepdim, 0, s->node->span);
}

/* Selection */

/* The shape with one axis cut into so many groups of `size`. */
static Shape in_groups(const Speller *s, const Shape *shape, int dim, Expr groups, int64_t size) {
    Shape cut = {.rank = shape->rank + 1};
    for (int axis = 0; axis < cut.rank; axis++)
        cut.extents[axis] = shape->extents[axis - (axis > dim)];
    cut.extents[dim] = groups;
    cut.extents[dim + 1] = expr_constant(s->graph->exprs, size);
    return cut;
}

/* The `count` least keys lie in the `count` groups whose own least keys are least. So one pass over
 * the row, a reduction, leaves few candidates. */
static const Node *find_candidates(const Speller *s, const Node *keys, int dim, Expr count,
                                   int64_t size) {
    Graph *graph = s->graph;
    Span span = s->node->span;
    REQUIRE(graph->cx, dim >= 0);
    Expr length = keys->shape.extents[dim], groups = expr_ceil_div(graph->exprs, length, size);
    Expr spare = expr_sub(graph->exprs, expr_scale(graph->exprs, groups, size), length);
    if (!expr_is(spare, 0))
        keys = build_pad(graph, keys, spell_int(s, DTYPE_I64, INT64_MAX), dim,
                         expr_constant(graph->exprs, 0), spare, span);
    Shape shape = in_groups(s, &keys->shape, dim, groups, size);
    const Node *best = least(s, build_reshape(graph, keys, &shape, span), (Axes)2 << dim, true);
    best = position_in(s, sort_keys(s, best, dim, count));
    shape.extents[dim] = count;
    const Node *chosen = spell(s, OP_ADD, spell_with(s, OP_BITWISE_AND, best, -size),
                               spell_positions(s, &shape, dim + 1));
    shape = keys->shape;
    shape.extents[dim] = expr_scale(graph->exprs, count, size);
    return spell_pick(s, keys, build_reshape(graph, chosen, &shape, span), dim);
}

static const Node *least_keys(const Speller *s, const Node *keys, int dim, Expr count) {
    Plan *plan = s->plan;
    Expr length = keys->shape.extents[dim];
    if (expr_is(count, 1)) return least(s, keys, (Axes)1 << dim, true);
    /* The groups and the candidates are about equally many. */
    int64_t size = 1;
    if (!size_at_most(plan, length, LONG_ROW) && !size_at_most(plan, count, 0))
        while (
            ask_at_most(&plan->signature, expr_scale(plan->exprs, count, 2 * size * size), length))
            size *= 2;
    if (size >= FEWEST_IN_GROUP && keys->shape.rank < MAX_RANK)
        keys = find_candidates(s, keys, dim, count, size);
    return sort_keys(s, keys, dim, count);
}

/* The ops */

Results decompose_sort(const Speller *s) {
    const Node *x = s->node->operands[0];
    int dim = s->node->attributes.dim;
    Expr length = x->shape.extents[dim], count = s->node->shape.extents[dim];
    if (!size_at_most(s->plan, length, INT32_MAX))
        GRAPH_FAIL(s->graph, s->node->span, "%s: the limit on the axis is 2^31 - 1 elements",
                   op_name(s->node->op));
    const Node *rank = rank_of(s, x), *position = spell_positions(s, &x->shape, dim);
    if (!is_wide(s)) {
        const Node *sign = dtype_is(x->dtype, CLASS_FLOAT) ? spell(s, OP_SIGNBIT, x, x) : NULL;
        const Node *keys = least_keys(s, make_keys(s, rank, position, sign), dim, count);
        return (Results){{element_in(s, keys), position_in(s, keys)}};
    }
    const Node *low = spell_with(s, OP_BITWISE_XOR, spell_cast(s, rank, DTYPE_I32), INT32_MIN);
    const Node *first =
        position_in(s, sort_keys(s, make_keys(s, low, position, NULL), dim, length));
    const Node *high = spell_pick(s, high_half(s, rank), first, dim);
    const Node *second =
        position_in(s, least_keys(s, make_keys(s, high, position, NULL), dim, count));
    const Node *order = spell_pick(s, first, second, dim);
    /* These reads of x must not be direct, since they are not for other dtypes. */
    return (Results){{spell_kept(s, spell_pick(s, x, order, dim)), order}};
}

const Node *decompose_position(const Speller *s) {
    const Node *x = s->node->operands[0];
    Axes axes = s->node->attributes.axes;
    bool keepdim = s->node->attributes.keepdim;
    const Node *rank = rank_of(s, x), *position = spell_int(s, DTYPE_I64, 0);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!has_axis(axes, axis)) continue;
        const Node *extent = build_size(s->graph, x->shape.extents[axis], s->node->span);
        position = spell(s, OP_ADD, spell(s, OP_MUL, position, extent),
                         spell_positions(s, &x->shape, axis));
    }
    if (!is_wide(s) &&
        size_at_most(s->plan, shape_count(s->plan->exprs, &x->shape, axes), INT32_MAX))
        return position_in(s, least(s, make_keys(s, rank, position, NULL), axes, keepdim));
    const Node *is_first = spell(s, OP_EQ, rank, least(s, rank, axes, true));
    return least(s, spell_where(s, is_first, position, spell_int(s, DTYPE_I64, INT64_MAX)), axes,
                 keepdim);
}
