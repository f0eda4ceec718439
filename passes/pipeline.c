/* The pipeline, from a graph to the kernel IR. docs/architecture.md describes each pass. */
#include "passes/launch/launch.h"
#include "passes/loops/verify.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    void (*run)(Plan *);
    PlanForm leaves;
} Pass;

#define PASS(function, form) {#function, function, FORM_##form}

static const Pass passes[] = {
    PASS(simplify, GRAPH),
    PASS(unroll_reductions, GRAPH),
    PASS(bind_arguments, FUSED),
    PASS(materialize, FUSED),
    PASS(use_library, FUSED),
    PASS(segment, FUSED),
    PASS(check_aliases, FUSED),
    PASS(give_verdicts, FUSED),
    PASS(repair_hazards, SAFE),
    PASS(cut_wide_nests, SAFE),
    PASS(join_reductions, SAFE),
    PASS(gather_operands, SAFE),
    PASS(tile, SAFE),
    PASS(gather_reductions, SAFE),
    PASS(separate_scalars, SAFE),
    PASS(schedule, SCHEDULED),
    PASS(vectorize, SCHEDULED),
    PASS(pack_nests, SCHEDULED),
    PASS(chain_kernels, SCHEDULED),
    PASS(lower, LOWERED),
    PASS(reach_unaligned, LOWERED),
};

/* Of the plan and its scratch, beside what the context held before. */
#define MOST_PLAN_BYTES ((size_t)640 << 20)
#define TOO_MUCH "planning this fusion would take more than 640 MiB; cut it into several fusions"

static const Pass *find_last_pass(Context *cx, const char *name) {
    if (!name) return &passes[COUNT_OF(passes) - 1];
    Text names = {.cx = cx};
    for (const Pass *pass = passes; pass < passes + COUNT_OF(passes); pass++) {
        if (strcmp(pass->name, name) == 0) return pass;
        text_printf(&names, "\n  %s", pass->name);
    }
    fail(cx, FW_ERR_INVALID, "unknown pass '%s'; the passes are, in order:%s", name,
         text_string(&names));
}

static void start(Plan *plan, const Plan *request) {
    Context *cx = request->cx;
    *plan = *request;
    plan->exprs = NEW(cx, Exprs);
    plan->exprs->cx = cx;
    plan->known = NEW(cx, PlanMemory);
    plan->signature = signature_start(plan->exprs, plan->original, &request->signature.layout);
}

/* A plan that is only to be printed is left unverified after its last pass, so that a fault can be
 * seen. Gives what is wrong with the plan, or NULL. */
static const char *run_passes(Plan *plan, bool verify_each) {
    const Pass *last = find_last_pass(plan->cx, plan->options.last_pass);
    for (const Pass *pass = passes; pass <= last; pass++) {
        pass->run(plan);
        plan->form = pass->leaves;
        if (plan->options.tamper) plan->options.tamper(plan, pass->name);
        if (pass == last || pass->leaves == FORM_LOWERED) continue;
        const char *fault = verify_each || pass[1].run == lower ? plan_fault(plan) : NULL;
        if (fault) return context_format(plan->cx, "after the pass %s, %s", pass->name, fault);
    }
    return NULL;
}

/* Verifying once is enough to be safe. If that fails, a second run finds the pass to blame. */
static void make_plan(void *argument) {
    Plan *plan = argument;
    const Plan request = *plan;
    for (bool verify_each = getenv("FUSEWIRE_VERIFY") != NULL;; verify_each = true) {
        start(plan, &request);
        const char *fault = run_passes(plan, verify_each);
        if (!fault) return;
        if (verify_each) fail(plan->cx, FW_ERR_INTERNAL, "%s", fault);
    }
}

Plan *plan_create(Context *cx, const Graph *graph, const Target *target, const Layout *layout,
                  const PlanOptions *options) {
    Plan *plan = NEW(cx, Plan);
    *plan = (Plan){.cx = cx,
                   .original = graph,
                   .target = *target,
                   .options = *options,
                   .signature.layout = *layout};
    cx->most = cx->held + MOST_PLAN_BYTES;
    cx->too_much = TOO_MUCH;
    fw_status status = context_protect(cx, cx->error, make_plan, plan);
    cx->most = 0;
    fail_unless_ok(cx, status);
    return plan;
}
