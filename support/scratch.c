/* Memory for work of which only the conclusion is kept. */
#include "support/context.h"

typedef struct {
    Context *cx, scratch;
    void (*body)(Context *, void *);
    void *argument;
} Job;

static void run(void *argument) {
    Job *job = argument;
    job->scratch.error = job->cx->error;
    job->scratch.on_failure = job->cx->on_failure;
    job->scratch.most = job->cx->most ? job->cx->most - job->cx->held + 1 : 0;
    job->scratch.too_much = job->cx->too_much;
    job->body(&job->scratch, job->argument);
}

void run_in_scratch(Context *cx, void (*body)(Context *, void *), void *argument) {
    Job job = {cx, .body = body, .argument = argument};
    fw_status status = context_protect(cx, cx->error, run, &job);
    context_release(&job.scratch);
    fail_unless_ok(cx, status);
}
