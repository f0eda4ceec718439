/* What the lowering of a part that folds is made of. */
#ifndef FW_PASSES_LOWER_ACCUMULATOR_H
#define FW_PASSES_LOWER_ACCUMULATOR_H

#include "passes/lower/lower.h"
#include "passes/schedule/reduction.h"

/* What some threads know of a fold: the total so far, and perhaps a second word. */
typedef struct {
    KirInst *words[SHARE_WORDS];
} Share;

typedef struct {
    const Step *step;
    bool wide; /* as for share_dtypes */
    Share share;
} Fold;

typedef VEC(Fold) Folds;

/* A vector of a fold's operand, which counts where `mask` is NULL or true. */
typedef struct {
    KirInst *value, *mask;
} Piece;

/* fold.c: the arithmetic */

Share share_neutral(KirBuilder *b, const Fold *fold, int lanes);
/* Gives the same bits whichever comes first. */
Share share_merge(KirBuilder *b, const Fold *fold, Share x, Share y);
/* Folds a share's lanes into one. */
Share share_narrow(KirBuilder *b, const Fold *fold, Share share);
/* Adds pieces, which it may change, to fold->share, if that is set. The result has `lanes`: those
 * of the pieces, or 1. `about` is a variance's; unless it is the mean, the first piece must count.
 */
Share share_add(KirBuilder *b, const Fold *fold, Piece *pieces, int count, int lanes,
                KirInst *about);
/* The fold's value, once the share covers all `length` elements. `bias` is a product's, or NULL. */
KirInst *share_result(Lowering *l, const Fold *fold, Expr length, KirInst *bias);

/* Cells that carry a share round a loop. */
Share share_cells(KirBuilder *b, Share first);
Share share_get(KirBuilder *b, Share cells);
void share_set(KirBuilder *b, Share cells, Share share);

/* team.c: from one thread's shares to its row's. All the block's threads take part. */

/* Where a thread stands. Each is an index. */
typedef struct {
    KirInst *tile, *split;  /* its block's rows, and which of the blocks that share them it is */
    KirInst *team, *member; /* within the block */
    KirInst *result;        /* its first row, counted through all of them */
    KirInst *valid;         /* whether there is such a row; NULL if there always is */
} Seat;

/* Member 0 of each team ends with the totals, and unless the part is outer so do the others. */
void fold_in_block(Lowering *l, const Part *part, const Seat *seat, Folds *folds);
/* One for each stage. They come before the first fold. */
void open_mailboxes(Lowering *l, const Flow *flow);
void fold_in_cluster(Lowering *l, const Part *part, const Flow *flow, const Seat *seat,
                     Folds *folds);
/* Opens a region that only the tile's last block enters, and folds all the blocks' shares there. */
KirInst *fold_in_last_block(Lowering *l, const Part *part, const Seat *seat, Folds *folds);

#endif
