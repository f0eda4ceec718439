/* Plans that are only looked at: fw_emit, and the planning behind fw_check. */
#include "codegen/cuda.h"
#include "passes/alias/witness.h"
#include "runtime/api/builder.h"
#include "runtime/api/program.h"
#include "runtime/api/record.h"
#include "runtime/call/example.h"
#include "runtime/cuda/device.h"
#include "runtime/exec/gate.h"
#include "runtime/exec/plans.h"

#include <stdlib.h>
#include <string.h>

static bool leaves_sizes_open(const Graph *graph) {
    FOR_EACH (rule, graph->bindings) {
        if (!graph->sizes.items[rule->size].has_example &&
            !graph->inputs.items[rule->input].example.has_value)
            return true;
    }
    return false;
}

static void gpu_target(Context *cx, const Graph *graph, Options options, const fw_call *call,
                       Target *target) {
    gate_follow_gpu(&options, graph, call);
    fail_unless_ok(
        cx, cuda_target_for_arch(options.arch[0] ? options.arch : DEFAULT_ARCH, target, cx->error));
    gate_apply(&options, target);
}

Plan *plan_for_call(Context *cx, const Graph *graph, const Options *options, const fw_call *call) {
    fw_call example;
    PlanOptions planning = options->plan;
    if (!call) {
        planning.all_sizes = leaves_sizes_open(graph);
        example = example_call_without_data(cx, graph, example_create(cx, graph),
                                            (fw_device){FW_DEVICE_CUDA, 0});
        call = &example;
    }
    Binding binding = bind_call(cx, size_rules_create(cx, graph), call, BIND_PLAN);
    check_memory(cx, &binding);
    bool on_host = binding.has_device && binding.device.device_type == FW_DEVICE_CPU;
    Target target = {0};
    if (options->backend == FW_BACKEND_CPU || (options->backend == FW_BACKEND_AUTO && on_host))
        cpu_target(&target);
    else
        gpu_target(cx, graph, *options, call, &target);
    /* A GPU's library is taken for granted, as the GPU is. */
    bool multiplies = graph_multiplies(graph);
    target.has_library = multiplies && target.gpu && options->backend != FW_BACKEND_SIM;
    if (multiplies && !target.gpu)
        fail_unless_ok(cx, backend_find_library(&cpu_backend, &target, cx->error));
    Layout layout = layout_of_call(cx, &binding);
    return plan_create(cx, graph, &target, &layout, &planning);
}

typedef enum { GRAPH, SEGMENTS, SCHEDULE, KERNEL, CUDA, PTX, LLVM, DOT, AFTER_PASS } Stage;

#define AFTER "after "

typedef struct {
    Context cx;
    const Graph *graph;
    Options options;
    const fw_call *call;
    const char *stage;
    char *text;
} Listing;

static Stage find_stage(Context *cx, const char *name) {
    static const char *const names[AFTER_PASS] = {"graph", "segments", "schedule", "kernel",
                                                  "cuda",  "ptx",      "llvm",     "dot"};
    if (strncmp(name, AFTER, strlen(AFTER)) == 0) return AFTER_PASS;
    for (int stage = 0; stage < AFTER_PASS; stage++)
        if (strcmp(names[stage], name) == 0) return (Stage)stage;
    fail(cx, FW_ERR_INVALID,
         "unknown stage '%s'; the stages are graph, segments, schedule, kernel, cuda, ptx, llvm "
         "and dot",
         name);
}

/* PTX always differs between GPUs, so it is always worth waking the driver for. */
static void take_arch_of_gpu(Options *options, fw_error *error) {
    Target target;
    if (!options->arch[0] && cuda_is_usable() && cuda_gpu_target(0, &target, error) == FW_OK)
        memcpy(options->arch, target.arch, sizeof target.arch);
}

static void list(void *argument) {
    Listing *job = argument;
    Context *cx = &job->cx;
    Stage stage = find_stage(cx, job->stage);
    const Graph *graph = graph_snapshot(cx, job->graph);
    Text text = {.cx = cx};
    if (stage == GRAPH) {
        graph_print(&text, graph);
        job->text = text_export(&text);
        return;
    }
    if (stage == PTX && job->options.backend != FW_BACKEND_SIM)
        take_arch_of_gpu(&job->options, cx->error);
    if ((stage == CUDA || stage == PTX) && job->options.backend != FW_BACKEND_SIM)
        job->options.backend = FW_BACKEND_CUDA;
    if (stage == LLVM) job->options.backend = FW_BACKEND_CPU;
    if (stage == AFTER_PASS) job->options.plan.last_pass = job->stage + strlen(AFTER);
    const Plan *plan = plan_for_call(cx, graph, &job->options, job->call);
    if (stage != DOT && plan->form >= FORM_SAFE) plan_require_accepted(plan);
    if (stage == AFTER_PASS) plan_print(&text, plan);
    if (stage == SEGMENTS) plan_print_segments(&text, plan);
    if (stage == SCHEDULE) plan_print_schedule(&text, plan);
    if (stage == KERNEL) kir_print(&text, &plan->module);
    if (stage == CUDA) cuda_print(&text, &plan->module);
    if (stage == DOT) plan_print_dot(&text, plan);
    if (stage == PTX)
        fail_unless_ok(cx, cuda_emit_ptx(&plan->module, &plan->target, &job->text, cx->error));
    else if (stage == LLVM)
        fail_unless_ok(cx, cpu_emit_llvm(&plan->module, &job->text, cx->error));
    else
        job->text = text_export(&text);
}

fw_status listing_create(const Graph *graph, const Options *options, const fw_call *call,
                         const char *stage, char **text, fw_error *error) {
    Listing job = {.graph = graph, .options = *options, .call = call, .stage = stage};
    fw_status status = context_protect(&job.cx, error, list, &job);
    context_release(&job.cx);
    if (status == FW_ERR_INTERNAL) record_internal_error(graph, &job.options, call, error);
    *text = job.text;
    return status;
}

fw_status fw_emit(const fw_graph *graph, const fw_options *options, const fw_call *call,
                  const char *stage, uint32_t flags, char **text, fw_error *error) {
    if (text) *text = NULL;
    if (!graph || !stage || !text) return NULL_ARGUMENT(error);
    if (flags & ~(uint32_t)FW_EMIT_NO_HOIST)
        return FAILURE(error, FW_ERR_INVALID, "unknown flags %#x", flags);
    Options own;
    fw_call own_call;
    TRY(options_read(options, &own, error));
    if (call) TRY(call_read(call, &own_call, error));
    own.plan.no_hoist = flags & FW_EMIT_NO_HOIST;
    return listing_create(graph->graph, &own, call ? &own_call : NULL, stage, text, error);
}
