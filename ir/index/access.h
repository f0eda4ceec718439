/* Index maps. A kernel has an iteration domain, and views vanish into maps from that domain to
 * each operand's coordinates. A map is valid only where its guard holds. */
#ifndef FW_IR_INDEX_ACCESS_H
#define FW_IR_INDEX_ACCESS_H

#include "ir/graph.h"

/* One coordinate for each axis of some shape. */
typedef struct {
    Expr at[MAX_RANK];
} Index;

/* 0 <= index < extent, and `outer` too. NULL always holds. */
typedef struct Guard {
    Expr index, extent;
    const struct Guard *outer;
} Guard;

/* The index whose coordinate on each axis is that axis's own variable. */
Index index_of_domain(Exprs *pool, const Shape *domain);
static inline Expr index_reversed(Exprs *pool, Expr at, Expr extent) {
    return expr_sub(pool, expr_offset(pool, extent, -1), at);
}
/* The row-major position of an index. */
Expr index_join(Exprs *pool, const Index *index, const Shape *shape);
/* Sets the coordinates on `count` axes, listed outermost first, from a position among them. */
void index_split(Exprs *pool, Expr position, const Shape *shape, const int8_t *axes, int count,
                 Index *index);
/* The index into `to` that has the same row-major position as `index` has in `from`. */
Index index_reshaped(Exprs *pool, const Index *index, const Shape *from, const Shape *to);

/* Where a pointwise op or a view finds its operand, for its result's element at `index`. For CAT,
 * `offset` is the extent of the pieces before. For CAT and PAD the coordinate on `dim` may be out
 * of range, and needs a guard. */
Index index_of_operand(Exprs *pool, const Node *node, uint32_t operand, const Index *index,
                       Expr offset);
/* Follows an update's destination down to its input. */
Index index_of_destination(Exprs *pool, const Node *destination, const Index *index);

/* The reverse: where the input's element at `index` is in the destination. It means nothing for an
 * element that is not there. */
Index index_in_destination(Exprs *pool, const Node *destination, const Index *index);

#endif
