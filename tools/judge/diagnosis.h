/* Says how tensors differ: how many elements, the worst, which indices along each axis, which heads
 * and rows of an attention, whether one is a rearrangement of the other, and whether the same
 * elements differ in each run. It also defines comparison_string. Each line that it appends ends.
 */
#ifndef FW_TOOLS_JUDGE_DIAGNOSIS_H
#define FW_TOOLS_JUDGE_DIAGNOSIS_H

#include "tools/judge/compare.h"

typedef struct {
    const Graph *graph;
    const int64_t *sizes;
    Product product;
    View view; /* only its shape is used */
    int64_t runs;
    uint32_t *counts; /* for each element: in how many runs it differed */
} Tally;

/* The differences of many runs. Start one as `History history = {.cx = cx}`. */
typedef struct {
    Context *cx;
    int64_t runs, failed_runs;
    const char *first; /* the diagnosis of the first run that failed */
    VEC(Tally) tallies;
} History;

/* Keeps nothing of `comparison` but its graph and sizes. */
void history_add(History *history, const Comparison *comparison);
/* The first failure and, if there were more, whether the same elements differed in them. */
void describe_history(Text *text, const History *history);

#endif
