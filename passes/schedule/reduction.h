/* The schedules of parts that fold.
 *
 * The order in which a row is folded follows from sizes, strides and the target, and never from an
 * address. */
#ifndef FW_PASSES_SCHEDULE_REDUCTION_H
#define FW_PASSES_SCHEDULE_REDUCTION_H

#include "passes/loops/steps.h"
#include "passes/schedule/schedule.h"

/* folding.c */

/* Whether the innermost long axis, in this order, is folded. */
bool folds_innermost(const Shape *domain, const int8_t *order, Axes folded);
/* Starts part->folding, with loops in this order. */
void folding_begin(Plan *plan, Part *part, Axes folded, const int8_t *order);
/* Cuts each run into vectors of at most `lanes`, and its ends. With `leads`, a run that does not
 * start where a vector may has an end in front too; without, its vectors are narrower. */
void cut_runs(Plan *plan, Part *part, int lanes, bool leads);
/* The lanes that fill a vector, as far as the size of the code allows. */
int full_lanes(const Plan *plan, const Part *part);
/* `trips`, or fewer if the code would be too large. */
int affordable_trips(const Part *part, int trips);
/* These two count over a whole row or, if the part is outer, over all the rows. */
Expr count_runs(const Plan *plan, const Part *part);
Expr stretch_total(const Plan *plan, const Part *part, int stretch);

static inline Expr row_length(const Plan *plan, const Part *part) {
    return shape_count(plan->exprs, &part->domain, part->folding->axes);
}
static inline Expr row_count(const Plan *plan, const Part *part) {
    return shape_count(plan->exprs, &part->domain, ~part->folding->axes);
}
/* Whether the step reads another element in each iteration, and needs no other step to. */
static inline bool reads_throughout(const Step *step) {
    return step->access && step->access->axes && !step->access->ignored && !step->access->indirect;
}

enum { SHARE_WORDS = 2 };

/* The type that a few neighbouring elements are folded in. */
DType working_dtype(const Node *fold);
/* The types of what a thread knows of a fold; gives their number. `wide` is for a thread that may
 * add more than some dozens of sums, one after another. */
int share_dtypes(const Node *fold, bool wide, DType dtypes[SHARE_WORDS]);

/* rows.c: false if a row does not fit on the chip, or with `in_registers` in those. */
bool schedule_rows(Plan *plan, Part *part, bool in_registers);
/* Sets the tiles and the blocks of an inner part, from its team and its threads. */
void give_rows_to_teams(Plan *plan, Part *part);
/* Whether a row fits in registers, at `usual` elements to a thread or up to twice as many. */
bool hold_in_registers(Plan *plan, Part *part, int usual, int threads, bool leads);

/* columns.c, for a part that also has stores PER_COLUMN. False if it does not fit, or would save
 * nothing. Otherwise each such store's reduction is finished by a part that is added to `rest`. */
bool schedule_columns(Plan *plan, Part *part, Parts *rest);

static inline bool folds_columns(const Part *part) {
    FOR_EACH (store, part->stores) {
        if (store->grain == PER_COLUMN) return true;
    }
    return false;
}

/* reduction.c, for a part in which no fold needs another. */
void schedule_streamed(Plan *plan, Part *part);

#endif
