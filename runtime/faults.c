/* Reports an index that was out of range. */
#include "runtime/plans.h"

#include <stdio.h>
#include <string.h>

static const char complaint[] =
    "an index was out of range, so a read gave 0 or a write was dropped";

typedef struct {
    Context cx;
    const Graph *graph;
    uint32_t fault;
} Fault;

static void describe(void *argument) {
    Fault *job = argument;
    fail_at(&job->cx, FW_ERR_INDEX, &job->graph->source, fault_span(job->fault), "%s", complaint);
}

fw_status program_fault(const fw_program *program, uint32_t fault, fw_error *error) {
    Fault job = {.graph = program->rules->graph, .fault = fault};
    if (context_protect(&job.cx, error, describe, &job) != FW_ERR_INDEX)
        error_record(error, FW_ERR_INDEX, "%s", complaint); /* with no memory to quote the source */
    context_release(&job.cx);
    return FW_ERR_INDEX;
}

fw_status fw_program_status(fw_program *program, fw_error *error) {
    if (!program) return NULL_ARGUMENT(error);
    uint32_t fault = code_take_fault(&program->code);
    if (!fault) return FW_OK;
    program_fault(program, fault, error);
    if (error) {
        size_t length = strlen(error->message);
        snprintf(error->message + length, sizeof error->message - length,
                 "\nnote: in an earlier call, on a GPU");
    }
    return FW_ERR_INDEX;
}
