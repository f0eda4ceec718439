/* Sorting and accumulating scatters, spelled in ordinary ops and two internal ones: SORT_KEYS and
 * RANGE_SUM. A key is an i64 with a position in its low bits, so that no two keys of a row are
 * equal, and any way of sorting them is stable. */
#ifndef FW_PASSES_FUSE_SORTING_KEYS_H
#define FW_PASSES_FUSE_SORTING_KEYS_H

#include "ir/build.h"
#include "passes/passes.h"

/* Where the nodes that stand for `node` go. */
typedef struct {
    Plan *plan;
    Graph *graph;
    const Node *node;
} Speller;

static inline const Node *spell(const Speller *s, Op op, const Node *a, const Node *b) {
    return build_binary(s->graph, op, a, b, s->node->span);
}
static inline const Node *spell_int(const Speller *s, DType dtype, int64_t value) {
    return build_constant(s->graph, dtype, (Scalar){.i = value}, s->node->span);
}
/* `a` is an integer. */
static inline const Node *spell_with(const Speller *s, Op op, const Node *a, int64_t b) {
    return spell(s, op, a, spell_int(s, a->dtype, b));
}
static inline const Node *spell_cast(const Speller *s, const Node *x, DType dtype) {
    return build_cast(s->graph, x, dtype, s->node->span);
}
static inline const Node *spell_where(const Speller *s, const Node *condition, const Node *a,
                                      const Node *b) {
    const Node *operands[MAX_ARITY] = {condition, a, b};
    return build_pointwise(s->graph, OP_WHERE, operands, s->node->span);
}
static inline const Node *spell_kept(const Speller *s, const Node *x) {
    return spell(s, OP_SEGMENT_SET, x, x);
}

/* keys.c */

/* Broadcasts as NumPy does. */
const Node *spell_expand(const Speller *s, const Node *x, const Shape *shape);
/* 0, 1, 2... along one axis of this shape, with an extent of 1 on the others. */
const Node *spell_positions(const Speller *s, const Shape *shape, int dim);
/* `count` elements along an axis, from `first` on and `step` apart. They must exist. */
const Node *spell_slice(const Speller *s, const Node *x, int dim, int64_t first, int64_t step,
                        Expr count);
/* A gather with no faults, in which `x` broadcasts. Out of range it gives 0. */
const Node *spell_pick(const Speller *s, const Node *x, const Node *index, int dim);
/* The `count` least keys along an axis, in order. */
const Node *sort_keys(const Speller *s, const Node *keys, int dim, Expr count);

/* order.c */
Results decompose_sort(const Speller *s);
const Node *decompose_position(const Speller *s);

/* accumulate.c: a scatter that adds becomes ordinary ops, or one whose indices are unique. */
const Node *decompose_accumulation(const Speller *s);

#endif
