/* The schedules of reducing nests. passes/loops/plan.h defines rows, runs, subloops and thread
 * groups. A reduction is inner if its runs lie along the rows, and outer if they lie across them.
 *
 * The order in which a row is reduced follows from sizes, strides and the target, and never from an
 * address. */
#ifndef FW_PASSES_SCHEDULE_REDUCTION_H
#define FW_PASSES_SCHEDULE_REDUCTION_H

#include "passes/loops/steps.h"
#include "passes/schedule/schedule.h"

/* reduction.c */

/* Whether the innermost long axis, in this order, is reduced. */
static inline bool reduces_innermost(const Shape *domain, const int8_t *order, Axes reduced) {
    return !(innermost_axis(domain, order) & ~reduced);
}
/* Makes it a NEST_ROWS, with loops in this order, for one of the schedules below to finish. */
void rows_begin(Plan *plan, LoopNest *nest, Axes reduced, const int8_t *order);
/* Cuts each run into vectors of at most `lanes`, and its ends. With `leads`, a run that does not
 * start where a vector may has an end in front too; without, its vectors are narrower. */
void cut_runs(Plan *plan, LoopNest *nest, int lanes, bool leads);
/* The lanes that fill a vector, as far as the size of the code allows. */
int full_lanes(const Plan *plan, const LoopNest *nest);
/* `unroll`, or fewer if the code would be too large. */
int affordable_unroll(const LoopNest *nest, int unroll);
/* These two count over a whole row or, if the nest is outer, over all the rows. */
Expr count_runs(const Plan *plan, const LoopNest *nest);
Expr subloop_total(const Plan *plan, const LoopNest *nest, int subloop);
/* A streamed row's length, and the number of rows. The innermost of the two counts vectors. */
Expr streamed_length(const Plan *plan, const LoopNest *nest);
Expr streamed_rows(const Plan *plan, const LoopNest *nest);

static inline Expr row_length(const Plan *plan, const LoopNest *nest) {
    return shape_count(plan->exprs, &nest->domain, nest->rows->axes);
}
static inline Expr row_count(const Plan *plan, const LoopNest *nest) {
    return shape_count(plan->exprs, &nest->domain, ~nest->rows->axes);
}
/* Whether the step reads another element in each iteration, and needs no other step to. */
static inline bool reads_throughout(const Step *step) {
    return step->access && step->access->axes && !step->access->ignored && !step->access->indirect;
}

/* Whether any of its reads is not a broadcast, and so streams through memory. */
static inline bool reads_each_once(const LoopNest *nest) {
    FOR_EACH (step, nest->steps) {
        if ((*step)->access && (*step)->access->axes == long_axes(&nest->domain)) return true;
    }
    return false;
}

enum { ACC_WORDS = 2 };

/* The type that a few neighbouring elements are reduced in. */
DType working_dtype(Combiner combiner);
/* An accumulator is a thread's partial result, in one or two words. Sets their types, and gives
 * their number. `wide` is for a thread that may add more than some dozens of sums, one after
 * another. */
int acc_dtypes(Combiner combiner, bool wide, DType dtypes[ACC_WORDS]);

/* rows.c: false if a row does not fit on the chip or, with `in_registers`, in registers. */
bool schedule_rows(Plan *plan, LoopNest *nest, bool in_registers);
/* Sets the tiles and the blocks of an inner nest, from its group size and its threads. */
void give_rows_to_groups(Plan *plan, LoopNest *nest);
/* Whether a row fits in registers, at `usual` elements to a thread or up to twice as many. */
bool keep_in_registers(Plan *plan, LoopNest *nest, int usual, int threads, bool leads);

/* columns.c, for a nest that also has stores PER_COLUMN. False if it does not fit, or would save
 * nothing. Otherwise each such store's reduction is finished by a nest that is added to `rest`. */
bool schedule_columns(Plan *plan, LoopNest *nest, Nests *rest);

static inline bool reduces_columns(const LoopNest *nest) {
    FOR_EACH (store, nest->stores) {
        if (store->grain == PER_COLUMN) return true;
    }
    return false;
}

/* streamed.c, for a nest in which no reduction needs another. */
void schedule_streamed(Plan *plan, LoopNest *nest);

/* scan.c, for a nest that has scans and no reductions. Gives the nests that take its place, in the
 * order in which they run. */
Nests schedule_scans(Plan *plan, LoopNest *nest);
/* The type that a STEP_SCAN works in within a round or, if `carried`, from one to the next. */
DType scan_dtype(const Plan *plan, const Step *scan, bool carried);

#endif
