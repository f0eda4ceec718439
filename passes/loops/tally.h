/* Estimates how many parameters a nest's kernel will take, before the nest has a schedule. */
#ifndef FW_PASSES_LOOPS_TALLY_H
#define FW_PASSES_LOOPS_TALLY_H

#include "passes/loops/loops.h"

/* A launch has room for 4,000. The rest is for one step more, and for the schedule's own sizes. */
enum { MOST_PARAMETERS = 3500 };

/* Start one as `Tally tally = {.cx = cx}`. It counts each tensor, scalar and size once. */
typedef struct {
    Context *cx;
    Table seen;
    uint32_t parameters;
} Tally;

void tally_access(Tally *tally, const Access *access);
void tally_step(Tally *tally, const Step *step);
/* For these stores of the nest, and the steps that they need. */
uint32_t count_parameters(const Plan *plan, const LoopNest *nest, const Store *stores,
                          uint32_t count);

#endif
