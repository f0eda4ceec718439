/* index_add and scatter_add. Sorting the indices gives each destination a range of the sorted
 * positions, whose terms it adds up.
 *
 * So that no thread has a long range, the positions are cut into groups of 32. Each group adds up
 * those of its terms that have the destination of its first, and these sums are the terms of the
 * next level. At each level, a destination then takes only the terms before the start of a group.
 */
#include "passes/fuse/sorting/keys.h"

enum {
    GROUP_BITS = 5,
    GROUP = 1 << GROUP_BITS,
    WIDE_ROW = 16 /* elements that share an index, and so the cost of a search */
};

typedef struct {
    const Speller *s;
    int dim, bits;     /* a position has so many bits, and so does the count of them, less 1 */
    DType counter;     /* of positions */
    const Node *keys;  /* sorted. Their high bits count destinations from 1; 0 is out of range */
    const Node *terms; /* in that order */
} Sorted;

/* The type that a dtype's sums are kept in. */
static DType sum_dtype(DType dtype) {
    if (dtype_is(dtype, CLASS_BITS))
        return dtype_bytes(dtype) == 8 || dtype == DTYPE_BOOL ? DTYPE_I64 : DTYPE_I32;
    return dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
}

/* The indices, with the rank of the terms, and an extent of 1 on each axis that shares them. */
static const Node *distinct_indices(const Speller *s) {
    const Node *node = s->node, *index = node->operands[1];
    int dim = node->attributes.dim;
    bool whole_rows = node->op == OP_INDEX_COPY;
    if (!whole_rows && index->op != OP_BROADCAST) return index;
    const Node *base = whole_rows ? index : index->operands[0];
    const int8_t row_dims[MAX_RANK] = {(int8_t)dim};
    const int8_t *dims = whole_rows ? row_dims : index->attributes.dims;
    Shape shape = *scattered_shape(node);
    Axes varying = (Axes)1 << dim;
    for (int axis = 0; axis < base->shape.rank; axis++)
        varying |= (Axes)!extent_is_unit(base->shape.extents[axis]) << dims[axis];
    for (int axis = 0; axis < shape.rank; axis++)
        if (!has_axis(varying, axis)) shape.extents[axis] = expr_constant(s->graph->exprs, 1);
    return build_broadcast(s->graph, base, &shape, dims, node->span);
}

/* Broadcasts on every axis but the one that is indexed. */
static const Node *spread_like(const Sorted *sorted, const Node *x, const Shape *model) {
    Shape shape = *model;
    shape.extents[sorted->dim] = x->shape.extents[sorted->dim];
    return spell_expand(sorted->s, x, &shape);
}

/* `covered` is the shape of the elements that the indices can name, with one axis for them. */
static Sorted sort_terms(const Speller *s, const Node *index, const Shape *covered) {
    const Node *node = s->node;
    int dim = node->attributes.dim;
    Expr count = index->shape.extents[dim];
    Sorted sorted = {s, dim, .bits = 1};
    while (!size_at_most(s->plan, count, (int64_t)1 << sorted.bits)) sorted.bits++;
    sorted.counter = sorted.bits <= 30 ? DTYPE_I32 : DTYPE_I64;
    if (!size_at_most(s->plan, covered->extents[dim], (int64_t)1 << (62 - sorted.bits)))
        GRAPH_FAIL(s->graph, node->span,
                   "%s: the number of indices, times the size of their axis, is over 2^61",
                   node_label(node));

    /* This gather wraps each index, and reports those that are out of range. */
    const Node *numbers = spell_with(s, OP_ADD, spell_positions(s, covered, dim), 1);
    const Node *keys = build_take_along_axis(
        s->graph, numbers, index, (Indexing){dim, .wraps = !node->attributes.no_wrap}, node->span);
    keys = spell(s, OP_BITWISE_OR, spell_with(s, OP_LEFT_SHIFT, keys, sorted.bits),
                 spell_positions(s, &index->shape, dim));
    sorted.keys = sort_keys(s, keys, dim, count);
    const Node *order = spell_with(s, OP_BITWISE_AND, sorted.keys, ((int64_t)1 << sorted.bits) - 1);
    order = spread_like(&sorted, order, scattered_shape(node));
    sorted.terms =
        spell_cast(s, spell_pick(s, node->operands[2], order, dim), sum_dtype(node->dtype));
    return sorted;
}

/* Where the range of each of these destinations ends, by binary search. */
static const Node *find_ends(const Sorted *sorted, const Node *destinations) {
    const Speller *s = sorted->s;
    const Node *count =
        build_size(s->graph, sorted->keys->shape.extents[sorted->dim], s->node->span);
    const Node *at = spell_expand(s, spell_int(s, sorted->counter, 0), &destinations->shape);
    count = spell_cast(s, count, sorted->counter);
    for (int bit = sorted->bits; bit >= 0; bit--) {
        const Node *probe =
            spell(s, OP_MINIMUM, spell_with(s, OP_ADD, at, (int64_t)1 << bit), count);
        const Node *key = spell_pick(s, sorted->keys, spell_with(s, OP_SUB, probe, 1), sorted->dim);
        const Node *found = spell_with(s, OP_RIGHT_SHIFT, key, sorted->bits);
        at = spell_where(s, spell(s, OP_LE, found, destinations), probe, at);
    }
    return spell_kept(s, at);
}

/* The first group that starts at or after a position. */
static const Node *next_group(const Speller *s, const Node *position) {
    return spell_with(s, OP_RIGHT_SHIFT, spell_with(s, OP_ADD, position, GROUP - 1), GROUP_BITS);
}

static const Node *range_sum(const Sorted *sorted, const Node *terms, const Node *start,
                             const Node *stop) {
    const Node *operands[] = {terms, spread_like(sorted, start, &terms->shape),
                              spread_like(sorted, stop, &terms->shape)};
    Node node = unary_node(OP_RANGE_SUM, operands, sorted->s->node->span);
    node.operand_count = 3;
    node.shape = operands[1]->shape;
    node.attributes = (Attributes){.dim = sorted->dim, .no_wrap = true, .quiet = true};
    return build_node(sorted->s->graph, &node);
}

/* The sums of whole destinations' ranges, among terms whose positions have so many bits. `ends`
 * has, for each term, where its destination's range ends. */
static const Node *sum_ranges(const Sorted *sorted, const Node *terms, int bits, const Node *ends,
                              const Node *start, const Node *stop) {
    if (bits <= GROUP_BITS) return range_sum(sorted, terms, start, stop);
    const Speller *s = sorted->s;
    int dim = sorted->dim;
    Expr groups = expr_ceil_div(s->graph->exprs, terms->shape.extents[dim], GROUP);
    ends = spell_slice(s, ends, dim, 0, GROUP, groups);
    const Node *first = spell_cast(s, spell_positions(s, &ends->shape, dim), sorted->counter);
    first = spell_with(s, OP_LEFT_SHIFT, first, GROUP_BITS);
    const Node *last = spell(s, OP_MINIMUM, ends, spell_with(s, OP_ADD, first, GROUP));
    const Node *partials = spell_kept(s, range_sum(sorted, terms, first, last));

    const Node *group = next_group(s, start);
    const Node *boundary = spell_with(s, OP_LEFT_SHIFT, group, GROUP_BITS);
    const Node *near = range_sum(sorted, terms, start, spell(s, OP_MINIMUM, stop, boundary));
    return spell(s, OP_ADD, near,
                 sum_ranges(sorted, partials, bits - GROUP_BITS, next_group(s, ends), group,
                            next_group(s, stop)));
}

/* Each element of the result takes its range, so that it is written once. */
static const Node *add_by_destination(const Sorted *sorted) {
    const Speller *s = sorted->s;
    const Node *x = s->node->operands[0];
    int dim = sorted->dim;
    Expr extent = x->shape.extents[dim];
    Shape shape = sorted->keys->shape;
    shape.extents[dim] = expr_offset(s->graph->exprs, extent, 1);
    const Node *bounds =
        find_ends(sorted, spell_expand(s, spell_positions(s, &shape, dim), &shape));
    const Node *destinations = spell_with(s, OP_RIGHT_SHIFT, sorted->keys, sorted->bits);
    const Node *sums = sum_ranges(
        sorted, sorted->terms, sorted->bits, spell_pick(s, bounds, destinations, dim),
        spell_slice(s, bounds, dim, 0, 1, extent), spell_slice(s, bounds, dim, 1, 1, extent));
    sums = spell(s, OP_ADD, spell_cast(s, x, sums->dtype), sums);
    return spell_kept(s, spell_cast(s, sums, x->dtype));
}

static const Node *add_once(const Speller *s, Node scatter, const Node *index, const Node *terms) {
    scatter.operands = (const Node *[]){scatter.operands[0], index,
                                        spell_cast(s, terms, sum_dtype(scatter.dtype))};
    scatter.attributes.unique = true;
    return build_node(s->graph, &scatter);
}

/* The first position of each range takes it, so that no other element is touched. */
static const Node *add_by_source(const Sorted *sorted) {
    const Speller *s = sorted->s;
    int dim = sorted->dim;
    const Shape *shape = &sorted->keys->shape;
    const Node *destinations = spell_with(s, OP_RIGHT_SHIFT, sorted->keys, sorted->bits);
    const Node *own = spell_expand(s, spell_positions(s, shape, dim), shape);
    const Node *before = spell_pick(s, destinations, spell_with(s, OP_SUB, own, 1), dim);
    const Node *leads = spell(s, OP_NE, before, destinations),
               *ends = find_ends(sorted, destinations);
    own = spell_cast(s, own, sorted->counter);
    const Node *sums = sum_ranges(sorted, sorted->terms, sorted->bits, ends, own,
                                  spell_where(s, leads, ends, own));
    const Node *index = spell_where(s, leads, destinations, spell_int(s, DTYPE_I64, 0));
    index = spell_with(s, OP_SUB, index, 1);
    Node scatter = *s->node;
    index = scatter.op == OP_SCATTER
                ? spread_like(sorted, index, &sums->shape)
                : build_squeeze(s->graph, index, all_axes(shape->rank) & ~((Axes)1 << dim),
                                scatter.span);
    scatter.attributes.no_wrap = scatter.attributes.quiet = true;
    return add_once(s, scatter, index, spell_kept(s, sums));
}

static bool may_be_in_place(const Speller *s) {
    const Node *base = scatter_base(s->node);
    while (op_kind(base->op) == KIND_VIEW) base = base->operands[0];
    return base->op == OP_INPUT && graph_updates_input(s->plan->original, base->attributes.input);
}

const Node *decompose_accumulation(const Speller *s) {
    const Node *node = s->node;
    Plan *plan = s->plan;
    int dim = node->attributes.dim;
    const Shape *moved = scattered_shape(node);
    Expr count = moved->extents[dim],
         extent = shape_count(plan->exprs, &node->shape, indexed_axes(node));
    Expr width = shape_count(plan->exprs, moved, ~((Axes)1 << dim));
    const Node *given = node->operands[1], *terms = node->operands[2];
    if (node->attributes.unique) return add_once(s, *node, given, terms);
    /* With nothing to sort, the reads must still not be direct, or a size would move a verdict. */
    if (size_at_most(plan, count, 1) || size_at_most(plan, expr_min(plan->exprs, width, extent), 0))
        return add_once(s, *node, spell_kept(s, given), spell_kept(s, terms));

    const Node *index = distinct_indices(s);
    Shape covered = *moved;
    covered.extents[dim] = extent;
    const Sorted sorted = sort_terms(s, index, &covered);
    if (may_be_in_place(s) || !shapes_identical(&covered, &node->shape))
        return add_by_source(&sorted);
    /* A search for each destination must not cost more than a second pass over the result. */
    Expr lines = shape_count(plan->exprs, &index->shape, ~((Axes)1 << dim));
    bool searches_pay =
        ask_at_most(&plan->signature, extent, count) ||
        ask_at_most(&plan->signature, expr_scale(plan->exprs, lines, WIDE_ROW), width);
    return searches_pay ? add_by_destination(&sorted) : add_by_source(&sorted);
}
