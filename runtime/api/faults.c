/* Reports an index that was out of range. */
#include "runtime/exec/plans.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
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

static fw_status late_fault(const fw_program *program, const IndexFault *fault, fw_error *error) {
    program_fault(program, fault, error);
    if (error) {
        size_t length = strlen(error->message);
        snprintf(error->message + length, sizeof error->message - length,
                 "\nnote: in an earlier call, on a GPU");
    }
    return FW_ERR_INDEX;
}

fw_status fw_program_status(fw_program *program, fw_error *error) {
    if (!program) return NULL_ARGUMENT(error);
    IndexFault fault;
    return cuda_take_fault(program, &fault) ? late_fault(program, &fault, error) : FW_OK;
}

/* Faults that nobody has asked for */

enum { MOST_KEPT = 100 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *kept;
static size_t kept_count;

static void keep(const char *message) {
    char *longer;
    if (asprintf(&longer, "%s%s%s", kept ? kept : "", kept ? "\n" : "", message) < 0) return;
    free(kept);
    kept = longer;
}

void program_keep_fault(const fw_program *program, const IndexFault *fault) {
    fw_error error;
    late_fault(program, fault, &error);
    pthread_mutex_lock(&lock);
    if (kept_count < MOST_KEPT) keep(error.message);
    if (kept_count++ == MOST_KEPT) keep("note: further faults are left out");
    pthread_mutex_unlock(&lock);
}

char *fw_collect_faults(void) {
    cuda_keep_faults();
    pthread_mutex_lock(&lock);
    char *messages = kept;
    kept = NULL;
    kept_count = 0;
    pthread_mutex_unlock(&lock);
    return messages;
}
