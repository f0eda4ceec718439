/* The planner of tensor memory. Each function gives NULL, or the reason for refusing the plan. */
#ifndef FW_KERNELS_TMEM_PLANNER_H
#define FW_KERNELS_TMEM_PLANNER_H

#include "kernels/tmem/tmem.h"

/* Fills in all that kernels/tmem/tmem.h leaves to the planner. */
const char *plan_tmem(Context *cx, Tmem *tmem);

static inline bool step_writes(const TmemStep *step, const Region *region) {
    return step->region == region && step->action != TMEM_LOAD;
}

/* declaration.c */

const char *check_declaration(Context *cx, const Tmem *tmem);

/* order.c */

/* For each step in two rounds running, a bit for each such step that has ended when it starts. */
typedef struct {
    const Tmem *tmem;
    uint64_t ended[2 * TMEM_MAX_STEPS];
} StepOrder;

StepOrder order_steps(const Tmem *tmem);
/* Refuses two steps on one region, of which one writes, that nothing orders. */
const char *check_waits(Context *cx, const StepOrder *order);
/* Why the two cannot share columns. */
const char *keeps_apart(Context *cx, const StepOrder *order, const Region *a, const Region *b);

/* layout.c */

/* Refuses what the hardware lacks, and a reader that disagrees with the writer. Sizes the regions.
 */
const char *check_layouts(Context *cx, Tmem *tmem);
/* Once the regions are placed. */
void describe_products(Tmem *tmem);

#endif
