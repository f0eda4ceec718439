/* The passes, in the order in which passes/pipeline.c runs them. */
#ifndef FW_PASSES_PASSES_H
#define FW_PASSES_PASSES_H

#include "passes/loops/depend.h"

/* Copies the graph into the plan, with fewer and plainer nodes. */
void simplify(Plan *plan);
/* Chooses the values that are kept in memory, and gives each a kernel. */
void materialize(Plan *plan);
/* Has the target's library do the matrix products that it can. */
void use_library(Plan *plan);
/* Groups the results and updates into nests, and those into kernels. */
void segment(Plan *plan);
/* Finds the reads that race with each update in this plan. */
void check_aliases(Plan *plan);
/* Gives each update its verdict, which no other pass can move. */
void give_verdicts(Plan *plan);
/* Repairs every race, unless the policy rejects an update. */
void repair_hazards(Plan *plan);
/* Cuts each nest that would take more parameters than a launch has. */
void cut_wide_nests(Plan *plan);
/* Joins reductions with each other and with what uses them, and schedules the nests that result. */
void join_reductions(Plan *plan);
/* Lays nests out in tiles, for their repairs and to transpose. */
void tile(Plan *plan);
void schedule(Plan *plan);
void vectorize(Plan *plan);
void lower(Plan *plan);
void reach_unaligned(Plan *plan);

/* Adds the kernels of a compound op, each of whose results has a buffer. */
void call_intrinsic(Plan *plan, const Results *results);

#endif
