/* The dependence test: can this access meet that one? */
#ifndef FW_PASSES_LOOPS_DEPEND_H
#define FW_PASSES_LOOPS_DEPEND_H

#include "passes/loops/loops.h"

/* If both sites are in one nest, only iterations that nothing orders count. */
AccessPair pair_of(const Plan *plan, const Site *read, const Site *write);
/* In any call, or else in the plan's own. */
Meeting sites_meet(const Plan *plan, const Site *read, const Site *write, bool in_any_call);

#endif
