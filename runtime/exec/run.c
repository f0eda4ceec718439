/* One call: check it, find its plan, allocate, launch. All that can refuse it comes first. */
#include "runtime/exec/run.h"

#include "runtime/api/record.h"
#include "runtime/cpu/cpu.h"
#include "runtime/exec/gate.h"
#include "runtime/exec/recent.h"
#include "runtime/exec/undo.h"
#include "runtime/reference.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Context cx;
    fw_program *program;
    fw_call call;
    const fw_sim_options *sim;
    Recent *recent;
    Prepared *prepared; /* if the call itself is one of its users */
    Binding binding;
    const Backend *backend; /* NULL for the reference */
    Queue queue;
    bool opened;
    void *workspace;
    IndexFault fault;
    fw_tensor *results; /* that this call allocates, by output; the others stay zero */
} Run;

static void choose_backend(Run *run) {
    static const Backend *const backends[] = {[FW_BACKEND_CUDA] = &cuda_backend,
                                              [FW_BACKEND_CPU] = &cpu_backend,
                                              [FW_BACKEND_SIM] = &sim_backend};
    const Binding *binding = &run->binding;
    fw_backend chosen = run->program->options.backend;
    bool on_gpu = binding->has_device && binding->device.device_type == FW_DEVICE_CUDA;
    if (chosen == FW_BACKEND_AUTO)
        chosen = !binding->has_device ? default_backend()
                 : on_gpu             ? FW_BACKEND_CUDA
                                      : FW_BACKEND_CPU;
    run->backend = backends[chosen];
    fw_device device = {run->backend ? run->backend->device_type : FW_DEVICE_CPU, 0};
    if (binding->has_device && binding->device.device_type != device.device_type)
        fail(&run->cx, FW_ERR_INVALID, "the %s back end needs tensors in %s memory",
             run->backend ? run->backend->name : "reference", on_gpu ? "host" : "GPU");
    run->queue =
        (Queue){binding->has_device ? binding->device : device, .stream = run->call.stream};
}

/* Memory */

static void release(const Backend *backend, Queue *queue, const fw_allocator *allocator,
                    void *memory) {
    if (!memory) return;
    if (allocator)
        allocator->release(allocator->user, memory, queue->device, queue->stream);
    else
        (backend ? backend->release : host_release)(queue, memory);
}

/* Leaves the block in `*memory` even if it then fails, so that the caller can release it. */
static void allocate(Run *run, size_t bytes, void **memory) {
    Context *cx = &run->cx;
    const fw_allocator *allocator = run->call.allocator;
    if (bytes == 0) return;
    if (!allocator) {
        fail_unless_ok(cx, (run->backend ? run->backend->allocate
                                         : host_allocate)(&run->queue, bytes, memory, cx->error));
        return;
    }
    *memory = allocator->allocate(allocator->user, bytes, run->queue.device, run->queue.stream);
    if (!*memory)
        fail(cx, FW_ERR_NO_MEMORY, "the caller's allocator has no block of %zu bytes", bytes);
    if ((uintptr_t)*memory % 16 != 0)
        fail(cx, FW_ERR_INVALID, "the caller's allocator must align its blocks to 16 bytes");
    if (run->backend == &cpu_backend) host_expect_writes(*memory, bytes);
}

static void ask_for_result(Run *run, uint32_t number, View *view) {
    const char *name = run->binding.graph->outputs.items[number].name;
    fw_tensor result = {NULL,        run->queue.device, view->rank, dtype_to_dlpack(view->dtype),
                        view->shape, view->strides,     0};
    if (run->call.make_result(run->call.user, number, &result, &result.data) != FW_OK)
        fail(&run->cx, FW_ERR_NO_MEMORY, "the caller has no memory for the result '%s'", name);
    if (view_elements(view) == 0) return;
    if (!result.data || (uintptr_t)result.data % 16 != 0)
        fail(&run->cx, FW_ERR_INVALID, "the memory for '%s' must be aligned to 16 bytes", name);
    view->data = result.data;
    if (run->backend == &cpu_backend)
        host_expect_writes(view->data, (size_t)view_elements(view) * dtype_bytes(view->dtype));
}

static void allocate_results(Run *run) {
    const Graph *graph = run->binding.graph;
    if (!run->call.make_result) run->results = NEW_ARRAY(&run->cx, fw_tensor, graph->outputs.count);
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        if (run->binding.supplied[i]) continue;
        View *view = &run->binding.views[graph->inputs.count + i];
        if (run->call.make_result) {
            ask_for_result(run, i, view);
            continue;
        }
        size_t bytes = (size_t)view->rank * sizeof(int64_t);
        int64_t *shape = malloc(2 * bytes + 1);
        if (!shape) fail(&run->cx, FW_ERR_NO_MEMORY, "out of host memory");
        fw_tensor *result = &run->results[i];
        *result = (fw_tensor){.device = run->queue.device,
                              .ndim = view->rank,
                              .dtype = dtype_to_dlpack(view->dtype),
                              .shape = memcpy(shape, view->shape, bytes),
                              .strides = memcpy(shape + view->rank, view->strides, bytes)};
        allocate(run, (size_t)view_elements(view) * dtype_bytes(view->dtype), &result->data);
        view->data = result->data;
    }
}

void fw_output_release(fw_tensor *output, const fw_allocator *allocator, void *stream) {
    if (!output) return;
    Queue queue = {output->device, .stream = stream};
    if (allocator || !output->data || output->device.device_type != FW_DEVICE_CUDA) {
        release(NULL, &queue, allocator, output->data);
    } else if (cuda_backend.open(&queue, &(Target){0}, &(fw_error){0}) == FW_OK) {
        cuda_backend.release(&queue, output->data);
        cuda_backend.close(&queue);
    }
    free(output->shape);
    *output = (fw_tensor){0};
}

/* Running */

/* NULL for a library call. */
static void *code_for(const Entry *entries, const Launch *launch) {
    return launch->gemm ? NULL : entries[launch->position].code;
}

/* Loading can fail, so code that the first launch does not bring is loaded ahead of it. */
static fw_status load_code(Run *run, const Entry *entries, const Batch *batch) {
    void *last = NULL;
    for (size_t i = 0; i < batch->launch_count; i++) {
        void *code = code_for(entries, &batch->launches[i]);
        if (!code || code == last) continue;
        if (i > 0) TRY(run->backend->launch(code, &run->queue, &(Batch){0}, run->cx.error));
        last = code;
    }
    return FW_OK;
}

static fw_status submit(Run *run, const Entry *entries, const Batch *batch) {
    if (run->backend->reserve) TRY(run->backend->reserve(&run->queue, batch, run->cx.error));
    TRY(load_code(run, entries, batch));
    const Launch *end = batch->launches + batch->launch_count;
    for (Batch rest = *batch; rest.launches < end; rest.launches += rest.launch_count) {
        void *code = code_for(entries, rest.launches);
        rest.launch_count = code ? 0 : 1;
        for (Launch *next = rest.launches; code && next < end && code_for(entries, next) == code;
             next++) {
            next->position = entries[next->position].position;
            rest.launch_count++;
        }
        TRY(code ? run->backend->launch(code, &run->queue, &rest, run->cx.error)
                 : run->backend->multiply(&run->queue, rest.launches->gemm, run->cx.error));
    }
    return FW_OK;
}

/* The code must suit the architecture that was asked for, and the device too. */
static void take_arch(Run *run, const char *arch, Target *target) {
    Target named;
    fail_unless_ok(&run->cx, cuda_target_for_arch(arch, &named, run->cx.error));
    memcpy(target->arch, named.arch, sizeof target->arch);
    if (named.cluster < target->cluster) target->cluster = named.cluster;
    if (named.shared_bytes < target->shared_bytes) target->shared_bytes = named.shared_bytes;
}

static Target open_queue(Run *run) {
    const char *arch = run->program->options.arch;
    Target target;
    memset(&target, 0, sizeof target);
    run->queue.threads = run->call.threads;
    fail_unless_ok(&run->cx, run->backend->open(&run->queue, &target, run->cx.error));
    run->opened = true;
    if (target.gpu && arch[0]) take_arch(run, arch, &target);
    gate_apply(&run->program->options, &target);
    if (run->program->multiplies)
        fail_unless_ok(&run->cx, backend_find_library(run->backend, &target, run->cx.error));
    return target;
}

static Batch bind_batch(Run *run, const Sizing *sizing) {
    allocate_results(run);
    allocate(run, sizing->workspace_bytes, &run->workspace);
    Batch batch = sizing_bind(&run->cx, sizing, run->binding.views, run->workspace);
    batch.program = run->program;
    batch.fault = &run->fault;
    return batch;
}

static fw_status simulate(Run *run, const Decision *decision) {
    Context *cx = &run->cx;
    run->queue.sim = run->sim;
    Sizing apart = sizing_apart(cx, &decision->sizing);
    Batch batch = bind_batch(run, &apart);
    sizing_describe(cx, &apart, run->binding.views, run->workspace, &batch);
    const View *saved = undo_save(cx, &run->binding);
    fw_status status = submit(run, decision->prepared->entries, &batch);
    if (status == FW_ERR_NO_MEMORY) undo_restore(&run->binding, saved);
    return status;
}

static void launch(Run *run, const Decision *decision) {
    if (run->backend == &sim_backend) {
        fail_unless_ok(&run->cx, simulate(run, decision));
        return;
    }
    Batch batch = bind_batch(run, &decision->sizing);
    fail_unless_ok(&run->cx, submit(run, decision->prepared->entries, &batch));
}

static void decide_and_launch(Run *run) {
    Context *cx = &run->cx;
    Target target = open_queue(run);
    Layout layout = layout_of_call(cx, &run->binding);
    run->prepared = plans_acquire(cx, run->program->origin, run->backend, &target, &layout);
    Decision decision = {run->binding, run->queue.device, run->prepared,
                         executable_size(cx, run->prepared->executable, layout.symbols)};
    recent_keep(&run->recent, &decision);
    launch(run, &decision);
}

/* Gives false unless the call is like the last one, and its context has as much of the GPU. */
static bool repeat_last_call(Run *run) {
    const Decision *known = recent_recall(run->recent, &run->call);
    if (!known) return false;
    run->backend = known->prepared->backend;
    run->queue = (Queue){known->device, .stream = run->call.stream};
    Target target = open_queue(run);
    if (memcmp(&target, &known->prepared->executable->target, sizeof target) != 0) {
        run->backend->close(&run->queue);
        run->opened = false;
        return false;
    }
    run->binding = known->binding;
    launch(run, known);
    return true;
}

static void perform(void *argument) {
    Run *run = argument;
    const Binding *binding = &run->binding;
    const fw_allocator *allocator = run->call.allocator;
    if (allocator && (!allocator->allocate || !allocator->release))
        fail(&run->cx, FW_ERR_INVALID, "an allocator needs both of its functions");
    if (repeat_last_call(run)) return;
    run->binding = bind_call(&run->cx, run->program->rules, &run->call, BIND_RUN);
    choose_backend(run);
    check_memory(&run->cx, &run->binding);
    if (run->backend) {
        decide_and_launch(run);
        return;
    }
    allocate_results(run);
    run->fault = reference_run(&run->cx, binding->graph, binding->sizes, binding->views,
                               binding->views + binding->graph->inputs.count);
}

fw_status program_run(fw_program *program, const fw_call *call, const fw_sim_options *sim,
                      fw_error *error) {
    _Alignas(16) char memory[CALL_STACK_BYTES];
    Run run = {.cx = context_on(memory, sizeof memory), .program = program, .sim = sim};
    TRY(call_read(call, &run.call, error));
    int cancellation; /* it would leave locks held, and updates half done */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    run.recent = atomic_exchange(&program->recent, NULL);
    fw_status status = context_protect(&run.cx, error, perform, &run);
    recent_destroy(atomic_exchange(&program->recent, run.recent));
    if (run.prepared) prepared_release(run.prepared);

    release(run.backend, &run.queue, run.call.allocator, run.workspace);
    for (size_t i = 0; run.results && i < run.call.output_count; i++) {
        if (status == FW_OK && run.results[i].shape) run.call.outputs[i] = run.results[i];
        if (status == FW_OK) continue;
        release(run.backend, &run.queue, run.call.allocator, run.results[i].data);
        free(run.results[i].shape);
    }
    if (run.opened) run.backend->close(&run.queue);
    context_release(&run.cx);
    if (status == FW_ERR_INTERNAL)
        record_internal_error(program->rules->graph, &program->options, &run.call, error);
    pthread_setcancelstate(cancellation, NULL);
    return status == FW_OK && run.fault.op ? program_fault(program, &run.fault, error) : status;
}
