/* Reports an index that was out of range. */
#include "runtime/plans.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define COMPLAINT "an index was out of range: %" PRId64 ", for an axis of size %" PRId64

typedef struct {
    Context cx;
    const Graph *graph;
    const IndexFault *fault;
} Job;

static void describe(void *argument) {
    Job *job = argument;
    fail_at(&job->cx, FW_ERR_INDEX, &job->graph->source, fault_span(job->fault->op), COMPLAINT,
            job->fault->index, job->fault->extent);
}

fw_status program_fault(const fw_program *program, const IndexFault *fault, fw_error *error) {
    Job job = {.graph = program->rules->graph, .fault = fault};
    if (context_protect(&job.cx, error, describe, &job) != FW_ERR_INDEX) /* no memory to quote */
        error_record(error, FW_ERR_INDEX, COMPLAINT, fault->index, fault->extent);
    context_release(&job.cx);
    return FW_ERR_INDEX;
}

fw_status fw_program_status(fw_program *program, fw_error *error) {
    if (!program) return NULL_ARGUMENT(error);
    IndexFault fault;
    if (!code_take_fault(&program->code, &fault)) return FW_OK;
    program_fault(program, &fault, error);
    if (error) {
        size_t length = strlen(error->message);
        snprintf(error->message + length, sizeof error->message - length,
                 "\nnote: in an earlier call, on a GPU");
    }
    return FW_ERR_INDEX;
}
