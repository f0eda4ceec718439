/* Making a program, and destroying it. */
#include "runtime/api/program.h"

#include "passes/alias/witness.h"
#include "runtime/api/builder.h"
#include "runtime/api/record.h"
#include "runtime/exec/plans.h"
#include "runtime/exec/recent.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Context scratch;
    fw_program *program;
    const Graph *graph;
} Creation;

static void copy_graph(void *argument) {
    Creation *job = argument;
    Context *cx = &job->program->cx;
    job->program->rules = size_rules_create(cx, graph_snapshot(cx, job->graph));
    job->program->multiplies = graph_multiplies(job->program->rules->graph);
}

static void judge_plain_call(void *argument) {
    Creation *job = argument;
    Graph *plain = graph_snapshot(&job->scratch, job->graph);
    FOR_EACH (input, plain->inputs) {
        input->example =
            (ExampleInput){.has_value = input->example.has_value, .value = input->example.value};
    }
    /* No verdict depends on the GPU, and asking the driver would keep a caller from forking. */
    Options options = job->program->options;
    if (!options.arch[0] || strcmp(options.arch, TMEM_ARCH) == 0)
        memcpy(options.arch, DEFAULT_ARCH, sizeof DEFAULT_ARCH);
    plan_require_accepted(plan_for_call(&job->scratch, plain, &options, NULL));
}

fw_status program_create(const Graph *graph, const Options *options, fw_program **program,
                         fw_error *error) {
    *program = NULL;
    Creation job = {.program = calloc(1, sizeof(fw_program)), .graph = graph};
    if (!job.program) return OUT_OF_MEMORY(error);
    job.program->options = *options;
    job.program->origin = program_retain(job.program);
    fw_status status = plans_start(job.program, error);
    if (status == FW_OK) status = context_protect(&job.program->cx, error, copy_graph, &job);
    if (status == FW_OK && options->plan.on_hazard == FW_ON_HAZARD_REJECT) {
        status = context_protect(&job.scratch, error, judge_plain_call, &job);
        context_release(&job.scratch);
        /* The example call may be at fault where real ones are not, and those are judged too. */
        if (status == FW_ERR_INVALID || status == FW_ERR_ALIAS) status = FW_OK;
    }
    if (status == FW_ERR_INTERNAL) record_internal_error(graph, options, NULL, error);
    if (status == FW_OK)
        *program = job.program;
    else
        fw_program_destroy(job.program);
    return status;
}

fw_status fw_compile(const fw_graph *graph, const fw_options *options, fw_program **program,
                     fw_error *error) {
    if (program) *program = NULL;
    if (!graph || !program) return NULL_ARGUMENT(error);
    Options own;
    TRY(options_read(options, &own, error));
    return program_create(graph->graph, &own, program, error);
}

fw_status fw_program_share(fw_program *program, fw_program **other, fw_error *error) {
    if (other) *other = NULL;
    if (!program || !other) return NULL_ARGUMENT(error);
    *other = malloc(sizeof **other);
    if (!*other) return OUT_OF_MEMORY(error);
    **other = (fw_program){program->rules, program->options, program->multiplies,
                           .origin = program_retain(program->origin)};
    return FW_OK;
}

fw_program *program_retain(fw_program *origin) {
    atomic_fetch_add(&origin->references, 1);
    return origin;
}

void program_release(fw_program *origin) {
    if (atomic_fetch_sub(&origin->references, 1) > 1) return;
    plans_destroy(origin);
    context_release(&origin->cx);
    free(origin);
}

void fw_program_destroy(fw_program *program) {
    if (!program) return;
    fw_program *origin = program->origin;
    recent_destroy(atomic_load(&program->recent));
    cuda_end_leases(program);
    if (program != origin) free(program);
    program_release(origin);
}

const Executable *program_newest_executable(const fw_program *program) {
    return program->prepared->executable;
}

void program_statistics(fw_program *program, size_t *plans, size_t *kernels) {
    *plans = program->plans_made;
    *kernels = program->code.kernel_count;
}

size_t fw_program_kernel_count(fw_program *program) {
    return program ? program->origin->code.kernel_count : 0;
}
