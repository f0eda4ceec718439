#include "tools/repro/finding.h"

#include "passes/alias/witness.h"
#include "runtime/call/sizes.h"
#include "tools/judge/compare.h"

#include <ctype.h>
#include <string.h>

enum {
    SIMULATED_ELEMENTS = 1 << 22, /* beyond this, the simulator runs only if it is asked for */
    QUICK_ELEMENTS = 1 << 18,     /* beyond this, a hazard is taken without looking for worse */
    GPU_RUNS = 20                 /* a race need not strike every time */
};

typedef struct {
    Context *cx;
    const Graph *graph;
    const char *wanted; /* the only hazard to look for, or NULL */
    Finding finding;
} Probe;

static void find_hazard(void *argument) {
    Probe *probe = argument;
    Finding *finding = &probe->finding;
    const Plan *plan = plan_for_call(probe->cx, probe->graph, &finding->options, NULL);
    for (uint32_t i = 0; i < probe->graph->updates.count && !finding->proved; i++) {
        /* Only a race that the plan has can be shown by running it. */
        const Verdict ruled = hazard_of(plan, &plan->verdicts[i]);
        const Verdict *verdict = plan->options.unguarded ? &plan->verdicts[i] : &ruled;
        const char *target = verdict->write.access->buffer->name;
        if (verdict->racing.count == 0 || (probe->wanted && strcmp(target, probe->wanted) != 0))
            continue;
        finding->kind = FINDING_HAZARD;
        finding->detail = finding->hazard = target;
        Witness witness = find_witness(plan, verdict);
        finding->proved = witness.proved;
        finding->races = witness.far;
    }
}

/* The first line without its numbers, which change as the graph does. */
static const char *words_of(Context *cx, const char *message) {
    Text words = {.cx = cx};
    for (; *message && *message != '\n'; message++)
        if (!isdigit((unsigned char)*message)) text_append(&words, message, 1);
    return text_string(&words);
}

static Finding judge_plan(Context *cx, const Graph *graph, const Options *options,
                          const char *wanted) {
    Probe probe = {cx, graph, wanted, {.options = *options}};
    fw_status status = context_protect(cx, cx->error, find_hazard, &probe);
    if (status != FW_ERR_INTERNAL) {
        fail_unless_ok(cx, status);
        return probe.finding;
    }
    return (Finding){FINDING_INTERNAL, *options, .detail = words_of(cx, cx->error->message)};
}

static bool differs(Context *cx, const Trial *start, const Trial *right, const Trial *end) {
    Comparison exact = compare_trials(cx, right, end, NULL);
    if (comparison_agrees(&exact)) return false;
    Tolerance tolerance = tolerance_for_trial(cx, start);
    Comparison loose = compare_trials(cx, right, end, &tolerance);
    return !comparison_agrees(&loose);
}

/* A back end that the machine lacks finds nothing, unless it is `required`. */
static Finding judge_run(Context *cx, const Graph *graph, const Options *options, bool required) {
    Finding finding = {.options = *options};
    const Trial *start = trial_create(cx, graph);
    const Trial *right = trial_succeeded(cx, trial_run_reference(cx, start));
    int runs = options->backend == FW_BACKEND_CUDA ? GPU_RUNS : 1;
    for (int run = 0; run < runs && finding.kind == FINDING_NONE; run++) {
        const Trial *end = trial_run(cx, start, options, NULL);
        if (end->status == FW_ERR_INTERNAL) {
            finding.kind = FINDING_INTERNAL;
            finding.detail = words_of(cx, end->message);
        } else if (end->status == FW_ERR_FINDING) {
            finding.kind = FINDING_SIMULATOR;
            finding.detail = context_string(cx, end->message, strcspn(end->message, " "));
        } else if (end->status == FW_ERR_UNAVAILABLE && !required) {
            break;
        } else if (differs(cx, start, right, trial_succeeded(cx, end))) {
            finding.kind = FINDING_MISMATCH;
        }
    }
    return finding;
}

static int64_t largest_value_in(Context *cx, const Graph *graph) {
    SizeValues values = example_sizes(cx, graph, NEW_ARRAY(cx, int64_t, graph->sizes.count));
    return largest_value(&values);
}

Finding finding_search(Context *cx, const Graph *graph, const Options *options) {
    Finding planned = judge_plan(cx, graph, options, NULL), found = {0};
    bool unguarded = options->plan.unguarded,
         refused = options->plan.on_hazard == FW_ON_HAZARD_REJECT && !unguarded;
    if (planned.kind == FINDING_INTERNAL || (planned.kind == FINDING_HAZARD && refused))
        return planned;
    Options tried = *options;
    if (options->backend != FW_BACKEND_AUTO) {
        found = judge_run(cx, graph, &tried, true);
    } else {
        int64_t elements = largest_value_in(cx, graph);
        if (planned.kind == FINDING_HAZARD && elements > QUICK_ELEMENTS) return planned;
        tried.backend = FW_BACKEND_SIM; /* first, since it does not depend on luck */
        if (elements <= SIMULATED_ELEMENTS) found = judge_run(cx, graph, &tried, false);
        tried.backend = default_backend();
        if (found.kind == FINDING_NONE) found = judge_run(cx, graph, &tried, false);
    }
    if (found.kind == FINDING_NONE) return planned;
    if (unguarded && found.kind != FINDING_INTERNAL) {
        found.hazard = planned.hazard;
        found.proved = planned.proved;
    }
    return found;
}

bool finding_recurs(Context *cx, const Finding *finding, const Graph *graph) {
    /* Planning is far quicker than compiling, so it goes first. */
    Finding again = judge_plan(cx, graph, &finding->options, finding->hazard);
    if (finding->hazard && (!again.hazard || (finding->proved && !again.proved))) return false;
    if (finding->kind == FINDING_HAZARD) return again.races || !finding->races;
    if (again.kind != FINDING_INTERNAL) again = judge_run(cx, graph, &finding->options, true);
    return again.kind == finding->kind &&
           (!again.detail || strcmp(again.detail, finding->detail) == 0);
}

const char *finding_string(Context *cx, const Finding *finding) {
    switch (finding->kind) {
    case FINDING_HAZARD: return context_format(cx, "the hazard on '%s'", finding->detail);
    case FINDING_SIMULATOR:
        return context_format(cx, "the simulator's finding: %s", finding->detail);
    case FINDING_MISMATCH: return "the mismatch with the reference";
    case FINDING_INTERNAL: return context_format(cx, "the %s", finding->detail);
    case FINDING_NONE: break;
    }
    return "nothing";
}
