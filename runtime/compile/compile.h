/* The way into the compiler for code that must not see a plan. */
#ifndef FW_RUNTIME_COMPILE_COMPILE_H
#define FW_RUNTIME_COMPILE_COMPILE_H

#include "ir/options.h"
#include "runtime/exec/executable.h"

/* Plans the graph and flattens the plan, in `cx`. Fails with FW_ERR_HAZARD if an update is
 * rejected. `graph` must outlive the executable. */
const Executable *executable_compile(Context *cx, const Graph *graph, const Target *target,
                                     const Layout *layout, const PlanOptions *options);

#endif
