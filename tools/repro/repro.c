#include "tools/repro/repro.h"

#include "runtime/api/builder.h"
#include "runtime/exec/gate.h"
#include "runtime/exec/plans.h"
#include "tools/repro/finding.h"
#include "tools/repro/reduce.h"

#include <string.h>

static bool keeps_finding(Context *cx, const Graph *candidate, void *finding) {
    return finding_recurs(cx, finding, candidate);
}

/* Also sets the device on which the finding shows. */
static const Graph *shrink(Context *cx, const Graph *recorded, Options *options,
                           const fw_repro_options *request) {
    if (request->progress) request->progress(request->user, "looking for a finding");
    Finding finding = finding_search(cx, recorded, options);
    if (finding.kind == FINDING_NONE)
        fail(cx, FW_ERR_INVALID,
             "there is nothing to reduce: %s has no hazard, race, mismatch or internal error",
             recorded->name);
    if (request->progress)
        request->progress(request->user,
                          context_format(cx, "keeping %s", finding_string(cx, &finding)));
    options->backend = finding.options.backend;
    return reduce(cx, recorded,
                  &(Reducer){keeps_finding, &finding, request->progress, request->user});
}

void repro_print(Text *text, const Graph *graph, const Options *options, const fw_call *call,
                 const fw_repro_options *request) {
    Context *cx = text->cx;
    const char *format = request->format ? request->format : "fw";
    bool is_cuda = strcmp(format, "cu") == 0, is_python = strcmp(format, "py") == 0;
    if (!is_cuda && !is_python && strcmp(format, "fw") != 0)
        fail(cx, FW_ERR_INVALID, "unknown format '%s'; the formats are fw, cu and py", format);
    if (is_python && options->plan.unguarded)
        fail(cx, FW_ERR_INVALID,
             "a script runs the library, which never leaves a repair out; use the format cu or fw");
    Options own = *options;
    own.no_rescue = true;
    const Graph *recorded = record_call(cx, graph, call);
    gate_follow_gpu(&own, recorded, call);
    if (request->flags & FW_REPRO_REDUCE) recorded = shrink(cx, recorded, &own, request);
    if (is_cuda)
        repro_print_cuda(text, recorded, &own);
    else if (is_python)
        repro_print_python(text, recorded, &own);
    else
        record_print(text, recorded, &own, call);
}

typedef struct {
    Context cx;
    const Graph *graph;
    Options options;
    const fw_call *call;
    fw_repro_options request;
    char *text;
} Job;

static void perform(void *argument) {
    Job *job = argument;
    Text text = {.cx = &job->cx};
    repro_print(&text, job->graph, &job->options, job->call, &job->request);
    job->text = text_export(&text);
}

fw_status fw_repro(const fw_graph *graph, const fw_options *options, const fw_call *call,
                   const fw_repro_options *repro, char **text, fw_error *error) {
    if (text) *text = NULL;
    if (!graph || !text) return NULL_ARGUMENT(error);
    fw_call own_call;
    Job job = {.graph = graph->graph, .call = call ? &own_call : NULL};
    TRY(options_read(options, &job.options, error));
    job.options.plan.asserts = false; /* its random indices may be out of range */
    if (call) TRY(call_read(call, &own_call, error));
    if (repro)
        TRY(read_sized_struct("fw_repro_options", repro,
                              offsetof(fw_repro_options, user) + sizeof(void *), &job.request,
                              sizeof job.request, error));
    if (job.request.flags & ~(uint32_t)(FW_REPRO_UNGUARDED | FW_REPRO_REDUCE))
        return FAILURE(error, FW_ERR_INVALID, "unknown flags %#x", job.request.flags);
    job.options.plan.unguarded = job.request.flags & FW_REPRO_UNGUARDED;
    fw_status status = context_protect(&job.cx, error, perform, &job);
    context_release(&job.cx);
    *text = job.text;
    return status;
}
