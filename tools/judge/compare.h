/* Compares the states that two runs of one trial left: the results and the updated inputs by
 * element, and every other live byte exactly. It does not look at their statuses. */
#ifndef FW_TOOLS_JUDGE_COMPARE_H
#define FW_TOOLS_JUDGE_COMPARE_H

#include "tools/judge/trial.h"

/* When two elements agree. All zeros is exact: the same bits, or both NaN. */
typedef struct {
    bool bitwise; /* NaNs too must have the same bits */
    /* Finite floats also agree within absolute + relative * |expected|. */
    double absolute, relative;
    /* From tolerance_for_trial: each product for which `inexact` is set may lie anywhere between
     * its values in `low` and `high`. */
    const bool *inexact;
    const Trial *low, *high;
    bool allows_nan; /* where both of those are NaN, even if an infinity is expected */
} Tolerance;

/* What a right back end may differ from the reference by, on this trial's data. Products that no
 * approximate op or float accumulation feeds are exact. For the rest it runs the reference twice
 * more, on a graph that carries an interval through each op. */
Tolerance tolerance_for_trial(Context *cx, const Trial *start);

/* A product with elements that disagree. */
typedef struct {
    const Graph *graph;
    const int64_t *sizes;
    Product product;
    const Shape *shape; /* as the graph has it, to name the indices by */
    View expected, actual;
    int64_t count;
    const bool *differs; /* for each element, in row-major order */
} Mismatch;

/* Bytes that differ outside the products: in an input that is not updated, between strided
 * elements, or in a margin. */
typedef struct {
    const char *name; /* of the storage or the result */
    int64_t count;
    int64_t first; /* from the start of its data, so negative in the margin before it */
} Stray;

typedef struct {
    VEC(Mismatch) mismatches;
    VEC(Stray) strays;
} Comparison;

/* `tolerance` may be NULL, for exact. Results are left out unless both trials have them, so that
 * comparing a refused run with its start shows whether it changed the storages. */
Comparison compare_trials(Context *cx, const Trial *expected, const Trial *actual,
                          const Tolerance *tolerance);

static inline bool comparison_agrees(const Comparison *comparison) {
    return comparison->mismatches.count == 0 && comparison->strays.count == 0;
}

/* What differs and how, ready to print (see diagnosis.h); empty if nothing does. Each line ends. */
const char *comparison_string(Context *cx, const Comparison *comparison);

#endif
