/* What the steps of a nest depend on. */
#ifndef FW_PASSES_LOOPS_STEPS_H
#define FW_PASSES_LOOPS_STEPS_H

#include "passes/loops/loops.h"

/* The expressions through which a step depends on variables. Either may be NULL. */
static inline Expr step_index(const Step *step) {
    return step->access ? step->access->offset : step->index;
}

static inline const Guard *step_guard(const Step *step) {
    if (step->access) return step->access->guard;
    return step->kind == STEP_LOCATE ? step->condition.outer : &step->condition;
}

/* The variables that some steps' indices and guards use. All zeros is an empty one. */
typedef struct {
    Table seen;            /* expressions, and all within them that varies */
    VEC(uint32_t) located; /* the variables among those, from VARIABLE_COUNT on */
    Axes axes;             /* the axes of the domain among those */
} Mentions;

void note_step_mentions(Context *cx, Mentions *mentions, const Step *step);

/* flow.c: how the steps of a nest depend on each other. The arrays are by step. */
typedef VEC(const Step *) Steps;
typedef struct {
    Steps *operands; /* with the steps that locate its indices */
    int *stages;     /* the longest chain of reductions that ends at it or before */
    int depth;       /* the greatest of those */
    bool *varies;    /* along a row */
} Flow;

const Flow *trace_flow(const Plan *plan, const LoopNest *nest, Axes reduced);
/* Adds to `needed` all the steps that those in it need. It stops at reductions, whose operands
 * belong to an earlier sweep over the row. */
void close_needs(const Flow *flow, const LoopNest *nest, bool *needed);

#endif
