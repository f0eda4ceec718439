/* fw_check: a plan's verdicts and costs, as structs, as text and as JSON. */
#include "passes/alias/witness.h"
#include "runtime/api/builder.h"
#include "runtime/api/program.h"
#include "runtime/api/record.h"
#include "runtime/compile/flatten.h"
#include "runtime/exec/plans.h"

#include <inttypes.h>
#include <stdlib.h>

static const char *const verdict_names[] = {[FW_VERDICT_SAFE] = "safe",
                                            [FW_VERDICT_REPAIRED] = "repaired",
                                            [FW_VERDICT_REJECTED] = "rejected"};

typedef struct {
    fw_report report; /* first, so that a pointer to it frees the whole */
    Context cx;
    /* While it is made. */
    const Graph *graph;
    const Options *options;
    const fw_call *call;
} Report;

static void json_place(Text *json, const Plan *plan, const Touch *touch, bool proved) {
    const Site *site = &touch->site;
    Position position = source_position(&plan->graph->source, site->access->span);
    text_printf(
        json,
        "{\"argument\": \"%s\", \"line\": %d, \"column\": %d, \"kernel\": %u, \"loop\": \"%s\"",
        site->access->buffer->name, position.line, position.column, site->kernel,
        site->nest->stores.items[0].access.buffer->name);
    if (proved) {
        text_add(json, ", \"element\": ");
        text_integers(json, touch->element, site->access->buffer->shape.rank);
        text_add(json, ", \"iteration\": ");
        text_integers(json, touch->iteration, site->nest->domain.rank);
    }
    text_add(json, "}");
}

static void json_witness(Text *json, const Plan *plan, const Witness *witness) {
    text_add(json, "{\"element\": ");
    if (witness->proved)
        text_integers(json, witness->write.element, witness->write.site.access->buffer->shape.rank);
    else
        text_add(json, "null");
    text_add(json, ",\n    \"read\": ");
    json_place(json, plan, &witness->read, witness->proved);
    text_add(json, ",\n    \"write\": ");
    json_place(json, plan, &witness->write, witness->proved);
    text_printf(json, ",\n    \"proved\": %s}", witness->proved ? "true" : "false");
}

/* For Fusewire's own words, which need no escapes. */
static const char *json_words(Context *cx, const char *words) {
    return words ? context_format(cx, "\"%s\"", words) : "null";
}

static bool has_counter(const Kernel *kernel) {
    return kernel->code && kernel_takes(kernel->code, PARAM_COUNTER);
}

static size_t repair_bytes(const Plan *plan, const Verdict *verdict) {
    bool counts = verdict->repair == REPAIR_SEMAPHORE || verdict->repair == REPAIR_GRID_SYNC;
    size_t bytes =
        counts && has_counter(plan->kernels.items[verdict->write.kernel]) ? sizeof(uint32_t) : 0;
    FOR_EACH (buffer, verdict->temporaries) {
        bytes += (size_t)plan_value(plan, shape_elements(plan->exprs, &(*buffer)->shape)) *
                 (size_t)dtype_bytes((*buffer)->dtype);
    }
    return bytes;
}

static const fw_update_report *report_update(const Plan *plan, const Verdict *verdict, Text *text,
                                             Text *json) {
    fw_update_report *update = NEW(plan->cx, fw_update_report);
    const char *repair =
        verdict->verdict == FW_VERDICT_REPAIRED ? repair_name(verdict->repair) : NULL;
    *update = (fw_update_report){verdict->write.access->buffer->name, repair, verdict->verdict,
                                 explain_verdict(plan->cx, verdict),
                                 repair ? repair_bytes(plan, verdict) : 0};
    text_printf(text, "\nupdate %s: %s", update->target, verdict_names[update->verdict]);
    if (repair) text_printf(text, " (%s) for %zu bytes of workspace", repair, update->repair_bytes);
    if (update->reason) text_printf(text, ": %s", update->reason);
    text_printf(json,
                "\n  {\"target\": \"%s\", \"line\": %d, \"verdict\": \"%s\", \"repair\": %s, "
                "\"repair_bytes\": %zu,\n   \"reason\": %s,\n   \"witness\": ",
                update->target,
                source_position(&plan->graph->source, verdict->write.access->span).line,
                verdict_names[update->verdict], json_words(plan->cx, repair), update->repair_bytes,
                json_words(plan->cx, update->reason));
    const Verdict hazard = hazard_of(plan, verdict);
    if (hazard.racing.count == 0) {
        text_add(json, "null}");
        return update;
    }
    Witness witness = find_witness(plan, &hazard);
    explain_hazard(text, plan, &hazard, &witness);
    json_witness(json, plan, &witness);
    text_add(json, "}");
    return update;
}

static void count_costs(const Plan *plan, fw_report *report) {
    Context *cx = plan->cx;
    report->kernel_count = plan->kernels.count;
    report->workspace_bytes =
        executable_size(cx, plan_flatten(plan), plan->signature.layout.symbols).workspace_bytes;
    FOR_EACH (kernel, plan->kernels) {
        if (!has_counter(*kernel)) continue;
        report->workspace_bytes += sizeof(uint32_t); /* which all the kernels share */
        break;
    }
}

static void make_report(void *argument) {
    Report *job = argument;
    Context *cx = &job->cx;
    fw_report *report = &job->report;
    const Graph *graph = graph_snapshot(cx, job->graph);
    const Plan *plan = plan_for_call(cx, graph, job->options, job->call);
    const int64_t *sizes = plan->signature.layout.symbols;
    count_costs(plan, report);

    Text text = {.cx = cx}, json = {.cx = cx};
    text_printf(&text, "%s: %zu kernel%s and %zu bytes of workspace", graph->name,
                report->kernel_count, report->kernel_count == 1 ? "" : "s",
                report->workspace_bytes);
    if (graph->sizes.count > 0) text_printf(&text, " at %s", sizes_string(cx, graph, sizes));
    if (plan->options.all_sizes) text_add(&text, " (a default; the verdicts hold for all sizes)");
    text_printf(&json, "{\"fusion\": \"%s\", \"sizes\": {", graph->name);
    for (uint32_t i = 0; i < graph->sizes.count; i++)
        text_printf(&json, "%s\"%s\": %" PRId64, i ? ", " : "", graph->sizes.items[i].symbol->name,
                    sizes[i]);
    text_printf(&json, "}, \"kernels\": %zu, \"workspace_bytes\": %zu,\n \"updates\": [",
                report->kernel_count, report->workspace_bytes);

    const fw_update_report **updates = context_alloc(cx, graph->updates.count, sizeof(void *));
    for (uint32_t i = 0; i < graph->updates.count; i++) {
        text_add(&json, i ? "," : "");
        updates[i] = report_update(plan, &plan->verdicts[i], &text, &json);
        report->rejected_count += updates[i]->verdict == FW_VERDICT_REJECTED;
    }
    text_add(&json, "]}");
    report->updates = updates;
    report->update_count = graph->updates.count;
    report->text = text_string(&text);
    report->json = text_string(&json);
}

fw_status report_create(const Graph *graph, const Options *options, const fw_call *call,
                        fw_report **report, fw_error *error) {
    *report = NULL;
    Report *job = malloc(sizeof *job);
    if (!job) return OUT_OF_MEMORY(error);
    *job = (Report){.graph = graph, .options = options, .call = call};
    fw_status status = context_protect(&job->cx, error, make_report, job);
    if (status == FW_ERR_INTERNAL) record_internal_error(graph, options, call, error);
    if (status == FW_OK)
        *report = &job->report;
    else
        fw_report_destroy(&job->report);
    return status;
}

fw_status fw_check(const fw_graph *graph, const fw_options *options, const fw_call *call,
                   fw_report **report, fw_error *error) {
    if (report) *report = NULL;
    if (!graph || !report) return NULL_ARGUMENT(error);
    Options own;
    fw_call own_call;
    TRY(options_read(options, &own, error));
    if (call) TRY(call_read(call, &own_call, error));
    return report_create(graph->graph, &own, call ? &own_call : NULL, report, error);
}

void fw_report_destroy(fw_report *report) {
    if (!report) return;
    context_release(&((Report *)report)->cx);
    free(report);
}
