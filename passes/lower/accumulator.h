/* Accumulators: how a thread adds elements to one, and how threads combine theirs. */
#ifndef FW_PASSES_LOWER_ACCUMULATOR_H
#define FW_PASSES_LOWER_ACCUMULATOR_H

#include "passes/lower/lower.h"
#include "passes/schedule/reduction.h"

/* A partial result of a reduction: the total so far, and perhaps a second word. */
typedef struct {
    KirInst *words[ACC_WORDS];
} Accumulator;

/* A STEP_REDUCE that is being lowered. */
typedef struct {
    const Step *step;
    bool wide; /* as for acc_dtypes */
    Accumulator acc;
} Reduction;

typedef VEC(Reduction) Reductions;

/* A vector of a reduction's operand, which counts where `mask` is NULL or true. */
typedef struct {
    KirInst *value, *mask;
} Piece;

/* accumulator.c: the arithmetic */

Accumulator acc_neutral(KirBuilder *b, const Reduction *reduction, int lanes);
/* Gives the same bits whichever comes first. */
Accumulator acc_merge(KirBuilder *b, const Reduction *reduction, Accumulator x, Accumulator y);
/* Reduces an accumulator's lanes to one. */
Accumulator acc_narrow(KirBuilder *b, const Reduction *reduction, Accumulator acc);
/* Gives the reduction of the pieces, which it may change, and of reduction->acc if that is set. The
 * result has `lanes`: those of the pieces, or 1. A variance is taken about `about`; unless that is
 * the mean, the first piece must not be masked off. */
Accumulator acc_add(KirBuilder *b, const Reduction *reduction, Piece *pieces, int count, int lanes,
                    KirInst *about);
/* The result, once the accumulator covers all `length` elements. `bias` is a product's, or NULL. */
KirInst *acc_result(Lowering *l, const Reduction *reduction, Expr length, KirInst *bias);

/* Cells are variables of the kernel IR, which carry an accumulator round a loop. */
Accumulator acc_cells(KirBuilder *b, Accumulator first);
Accumulator acc_get(KirBuilder *b, Accumulator cells);
void acc_set(KirBuilder *b, Accumulator cells, Accumulator acc);

/* combine.c: from one thread's accumulators to its row's. All the block's threads take part. */

/* A thread's coordinates. Each is an index. */
typedef struct {
    KirInst *tile, *split;   /* its block's rows, and which of the blocks that share them it is */
    KirInst *group, *member; /* within the block */
    KirInst *result;         /* its first row, counted through all of them */
    KirInst *valid;          /* whether there is such a row; NULL if there always is */
} ThreadCoords;

/* Member 0 of each thread group ends with the totals, and unless the nest is outer so do the
 * others. */
void combine_in_block(Lowering *l, const LoopNest *nest, const ThreadCoords *coords,
                      Reductions *reductions);
/* A mailbox is where a cluster's blocks send each other accumulators. There is one for each stage
 * of reductions, and they must be opened before the first. */
void open_mailboxes(Lowering *l, const Flow *flow);
void combine_in_cluster(Lowering *l, const LoopNest *nest, const Flow *flow,
                        const ThreadCoords *coords, Reductions *reductions);
/* Opens a region that only the tile's last block enters, and combines all the blocks' totals
 * there. */
KirInst *combine_in_last_block(Lowering *l, const LoopNest *nest, const ThreadCoords *coords,
                               Reductions *reductions);

#endif
