/* Programs and their plan cache. */
#include "runtime/plans.h"

#include "passes/alias/witness.h"
#include "runtime/builder.h"
#include "runtime/record.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The cache */

static const Prepared *find_prepared(Context *cx, fw_program *program, const Backend *backend,
                                     const Target *target, const Layout *layout) {
    const Graph *graph = program->rules->graph;
    for (const Prepared *known = atomic_load(&program->prepared); known; known = known->next) {
        const Signature *signature = &known->plan->signature;
        if (known->backend == backend &&
            memcmp(&known->plan->target, target, sizeof *target) == 0 &&
            signature_matches(signature, layout, (size_t)graph->inputs.count + graph->outputs.count,
                              NEW_ARRAY(cx, int64_t, signature->tape.steps.count)) &&
            plan_proofs_hold(known->plan, layout->symbols))
            return known;
    }
    return NULL;
}

/* The simulator takes a call's launches in one batch, so it shares only whole modules. */
static Text *kernel_texts(Prepared *prepared) {
    const KirModule *module = &prepared->plan->module;
    Text *texts = NEW_ARRAY(&prepared->cx, Text, module->kernels.count);
    Text whole = {.cx = &prepared->cx};
    if (prepared->backend == &sim_backend) kir_print(&whole, module);
    uint64_t hash = whole.length ? hash_bytes(whole.bytes, whole.length, 0) : 0;
    for (uint32_t i = 0; i < module->kernels.count; i++) {
        texts[i].cx = &prepared->cx;
        text_add(&texts[i], prepared->plan->target.arch);
        if (whole.length) text_printf(&texts[i], " %u of %" PRIx64, i, hash);
        kir_print_code(&texts[i], module->kernels.items[i]);
    }
    return texts;
}

static void compile_new_kernels(Prepared *prepared) {
    Context *cx = &prepared->cx;
    const Plan *plan = prepared->plan;
    const Text *texts = kernel_texts(prepared);
    Entry *entries = prepared->entries = NEW_ARRAY(cx, Entry, plan->module.kernels.count);
    for (uint32_t i = 0; i < plan->module.kernels.count; i++) {
        const Prepared *owner = prepared;
        while (owner && (owner->backend != prepared->backend ||
                         !table_find(&owner->positions, texts[i].bytes, texts[i].length,
                                     &entries[i].position)))
            owner = owner->next;
        if (owner) {
            entries[i].code = owner->code;
            continue;
        }
        entries[i].position = prepared->compiled.kernels.count;
        table_set(cx, &prepared->positions, texts[i].bytes, texts[i].length, entries[i].position);
        VEC_PUSH(cx, prepared->compiled.kernels, plan->module.kernels.items[i]);
    }
    if (prepared->compiled.kernels.count == 0) return;
    void *code = NULL;
    fail_unless_ok(
        cx, prepared->backend->compile(&prepared->compiled, &plan->target, &code, cx->error));
    prepared->code = code;
    for (uint32_t i = 0; i < plan->module.kernels.count; i++)
        if (!entries[i].code) entries[i].code = code;
}

typedef struct {
    fw_program *program;
    const Target *target;
    const Layout *layout;
    Prepared *prepared;
    const Prepared *found; /* that another thread made meanwhile */
} Preparation;

static void prepare(void *argument) {
    Preparation *job = argument;
    fw_program *program = job->program;
    Prepared *prepared = job->prepared;
    Context *cx = &prepared->cx;
    job->found = find_prepared(cx, program, prepared->backend, job->target, job->layout);
    if (job->found) return;
    const Plan *plan =
        plan_create(cx, program->rules->graph, job->target, job->layout, &program->options.plan);
    plan_require_accepted(plan);
    prepared->plan = plan;
    prepared->launcher = launcher_create(cx, plan);
    prepared->next = atomic_load(&program->prepared);
    compile_new_kernels(prepared);
}

static void destroy_prepared(Prepared *prepared) {
    if (prepared->code) prepared->backend->destroy(prepared->code);
    context_release(&prepared->cx);
    free(prepared);
}

const Prepared *program_prepare(Context *cx, fw_program *program, const Backend *backend,
                                const Target *target, const Layout *layout) {
    const Prepared *known = find_prepared(cx, program, backend, target, layout);
    if (known) return known;
    Preparation job = {program, target, layout, calloc(1, sizeof(Prepared)), NULL};
    if (!job.prepared) fail(cx, FW_ERR_NO_MEMORY, "out of host memory");
    job.prepared->backend = backend;
    pthread_mutex_lock(&program->lock);
    fw_status status = context_protect(&job.prepared->cx, cx->error, prepare, &job);
    bool made = status == FW_OK && !job.found;
    if (made) atomic_store(&program->prepared, job.prepared);
    pthread_mutex_unlock(&program->lock);
    if (made) return job.prepared;
    destroy_prepared(job.prepared);
    fail_unless_ok(cx, status);
    return job.found;
}

void program_statistics(fw_program *program, size_t *plans, size_t *kernels) {
    *plans = *kernels = 0;
    for (const Prepared *known = atomic_load(&program->prepared); known; known = known->next) {
        ++*plans;
        *kernels += known->compiled.kernels.count;
    }
}

size_t fw_program_kernel_count(fw_program *program) {
    size_t plans, kernels = 0;
    if (program) program_statistics(program, &plans, &kernels);
    return kernels;
}

/* Making and destroying */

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
    pthread_mutex_init(&job.program->lock, NULL);
    fw_status status = context_protect(&job.program->cx, error, copy_graph, &job);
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

void fw_program_destroy(fw_program *program) {
    if (!program) return;
    for (Prepared *prepared = atomic_load(&program->prepared), *next; prepared; prepared = next) {
        next = prepared->next;
        destroy_prepared(prepared);
    }
    free(atomic_load(&program->recent));
    pthread_mutex_destroy(&program->lock);
    context_release(&program->cx);
    free(program);
}
