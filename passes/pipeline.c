/* The pipeline, from a graph to the kernel IR. */
#include "passes/launch/launch.h"

static void (*const passes[])(Plan *) = {
    simplify,         bind_arguments, materialize,
    use_library,      segment,        check_aliases,
    repair_hazards,   cut_wide_nests, join_reductions,
    gather_operands,  tile,           gather_reductions,
    separate_scalars, schedule,       vectorize,
    pack_nests,       chain_kernels,  lower,
    reach_unaligned,
};

/* Of the plan and its scratch, beside what the context held before. */
#define MOST_PLAN_BYTES ((size_t)640 << 20)
#define TOO_MUCH "planning this fusion would take more than 640 MiB; cut it into several fusions"

static void run_passes(void *plan) {
    for (size_t i = 0; i < COUNT_OF(passes); i++) passes[i](plan);
}

Plan *plan_create(Context *cx, const Graph *graph, const Target *target, const Layout *layout,
                  const PlanOptions *options) {
    Plan *plan = NEW(cx, Plan);
    *plan = (Plan){.cx = cx, .original = graph, .target = *target, .options = *options};
    plan->exprs = NEW(cx, Exprs);
    plan->exprs->cx = cx;
    plan->known = NEW(cx, PlanMemory);
    plan->signature = signature_start(plan->exprs, graph, layout);
    cx->most = cx->held + MOST_PLAN_BYTES;
    cx->too_much = TOO_MUCH;
    fw_status status = context_protect(cx, cx->error, run_passes, plan);
    cx->most = 0;
    fail_unless_ok(cx, status);
    return plan;
}
