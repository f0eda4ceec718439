#include "runtime/compile/compile.h"

#include "passes/alias/witness.h"
#include "runtime/compile/flatten.h"

const Executable *executable_compile(Context *cx, const Graph *graph, const Target *target,
                                     const Layout *layout, const PlanOptions *options) {
    const Plan *plan = plan_create(cx, graph, target, layout, options);
    plan_require_accepted(plan);
    return plan_flatten(plan);
}
