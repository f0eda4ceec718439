/* A merge sort of keys, and the views that its users share. */
#include "passes/fuse/sorting/keys.h"

const Node *spell_expand(const Speller *s, const Node *x, const Shape *shape) {
    int8_t dims[MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        dims[axis] = (int8_t)(axis + shape->rank - x->shape.rank);
    return build_broadcast(s->graph, x, shape, dims, s->node->span);
}

const Node *spell_positions(const Speller *s, const Shape *shape, int dim) {
    Shape line = *shape;
    for (int axis = 0; axis < line.rank; axis++)
        if (axis != dim) line.extents[axis] = expr_constant(s->graph->exprs, 1);
    const Node *iota = build_iota(s->graph, line.extents[dim], s->node->span);
    return build_broadcast(s->graph, iota, &line, (int8_t[MAX_RANK]){(int8_t)dim}, s->node->span);
}

const Node *spell_slice(const Speller *s, const Node *x, int dim, int64_t first, int64_t step,
                        Expr count) {
    Exprs *pool = s->graph->exprs;
    Expr start = expr_constant(pool, first);
    Expr stop = expr_offset(pool, expr_scale(pool, count, step), first);
    Node node = unary_node(OP_SLICE, &x, s->node->span);
    node.attributes =
        (Attributes){.dim = dim, .start = start, .stop = stop, .first = start, .step = step};
    node.shape.extents[dim] = count;
    return build_node(s->graph, &node);
}

const Node *spell_pick(const Speller *s, const Node *x, const Node *index, int dim) {
    const Node *operands[] = {x, index};
    Node node = unary_node(OP_GATHER, operands, s->node->span);
    node.operand_count = 2;
    node.shape = index->shape;
    node.attributes = (Attributes){.dim = dim, .no_wrap = true, .quiet = true};
    return build_node(s->graph, &node);
}

/* Swaps an axis with the last. */
static const Node *swap_with_last(const Speller *s, const Node *x, int dim) {
    int8_t dims[MAX_RANK] = {0};
    int last = x->shape.rank - 1;
    for (int axis = 0; axis <= last; axis++)
        dims[axis] = (int8_t)(axis == dim ? last : axis == last ? dim : axis);
    return build_permute(s->graph, x, dims, s->node->span);
}

static const Node *sort_runs(const Speller *s, const Node *keys, int64_t run, Expr count) {
    Node node = unary_node(OP_SORT_KEYS, &keys, s->node->span);
    node.attributes = (Attributes){.dim = keys->shape.rank - 1, .step = run};
    node.shape.extents[node.attributes.dim] = count;
    return build_node(s->graph, &node);
}

const Node *sort_keys(const Speller *s, const Node *keys, int dim, Expr count) {
    Expr length = keys->shape.extents[dim];
    keys = swap_with_last(s, keys, dim);
    int64_t run = 1;
    for (int64_t next = SORTED_IN_BLOCK; !size_at_most(s->plan, length, next); next *= 2) {
        keys = sort_runs(s, keys, run, length);
        run = next;
    }
    return swap_with_last(s, sort_runs(s, keys, run, count), dim);
}
