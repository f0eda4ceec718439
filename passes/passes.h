/* The passes, in the order in which passes/pipeline.c runs them; passes/launch/launch.h has a few
 * more. Each one's file says what it requires and what it leaves, and passes/loops/plan.h defines
 * the terms. */
#ifndef FW_PASSES_PASSES_H
#define FW_PASSES_PASSES_H

#include "passes/loops/depend.h"

/* Copies the graph into the plan, with fewer and plainer nodes. */
void simplify(Plan *plan);
/* Writes reductions over short axes as pointwise ops. */
void unroll_reductions(Plan *plan);
/* Chooses the values that are kept in memory, and gives each a kernel. */
void materialize(Plan *plan);
/* Has the target's library do the matrix products that it can. */
void use_library(Plan *plan);
/* Groups the results and updates into nests, and those into kernels. */
void segment(Plan *plan);
/* Finds the reads that race with each update in this plan. */
void check_aliases(Plan *plan);
/* Decides whether each update is safe or a hazard, from the graph and the call alone. */
void give_verdicts(Plan *real);
/* Repairs every race, unless the policy rejects an update. */
void repair_hazards(Plan *plan);
/* Cuts each nest that would take more parameters than a launch has. */
void cut_wide_nests(Plan *plan);
/* Joins reductions with each other and with what uses them, and schedules the nests that result. */
void join_reductions(Plan *plan);
/* Lays nests out in tiles, for their repairs and to transpose. */
void tile(Plan *plan);
/* Gives each remaining nest's iterations to blocks and threads. */
void schedule(Plan *plan);
/* Finds the accesses that can move whole vectors. */
void vectorize(Plan *plan);
/* Emits the kernel IR. */
void lower(Plan *plan);
/* Rewrites the accesses to arguments that are not aligned to their elements. */
void reach_unaligned(Plan *plan);

/* Adds the kernels of a compound op, each of whose results has a buffer. */
void call_intrinsic(Plan *plan, const Results *results);

#endif
