#include "runtime/compile/compile.h"

#include "passes/alias/witness.h"
#include "runtime/compile/flatten.h"

const Executable *executable_compile(Context *cx, const Graph *graph, const Target *target,
                                     const Layout *layout, const PlanOptions *options) {
    PlanOptions own = *options;
    own.unjudged = own.on_hazard == FW_ON_HAZARD_REPAIR && !own.forced;
    const Plan *plan = plan_create(cx, graph, target, layout, &own);
    plan_require_accepted(plan);
    return plan_flatten(plan);
}
