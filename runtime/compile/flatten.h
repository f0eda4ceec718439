/* The last step of compilation, from a plan to an executable. */
#ifndef FW_RUNTIME_COMPILE_FLATTEN_H
#define FW_RUNTIME_COMPILE_FLATTEN_H

#include "passes/loops/plan.h"
#include "runtime/exec/executable.h"

/* The executable lies in the plan's context, and shares its signature, kernel IR and names. */
const Executable *plan_flatten(const Plan *plan);

#endif
