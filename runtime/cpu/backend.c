/* The CPU as a device: LLVM compiles the kernels, and a launch has ended when it returns. */
#include "runtime/backend.h"

#include "runtime/cpu/cpu.h"
#include "runtime/cpu/loader.h"
#include "runtime/cpu/pool.h"
#include "runtime/os/exit.h"
#include "runtime/os/symbols.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* With fewer iterations than this, waking a thread takes longer than the thread saves. */
enum { WORK_PER_THREAD = 1 << 16 };

/* Set once, at first use. */
static struct {
    const JitInterface *jit;
    int threads, most_threads; /* for a call that names no number, and for one that does */
} host;

static ExitGuard llvm_guard;

static fw_status set_up_host(fw_error *error) {
    TRY(pool_thread_count(&host.threads, error));
    TRY(pool_thread_limit(&host.most_threads, error));
    return load_jit_interface(&host.jit, error);
}

static fw_status require_host(fw_error *error) {
    static Loader loader = {.lock = PTHREAD_MUTEX_INITIALIZER};
    return loader_run(&loader, set_up_host, error);
}

void cpu_target(Target *target) {
    memset(target, 0, sizeof *target);
    target->vector_bytes = 16;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) target->vector_bytes = 32;
    if (__builtin_cpu_supports("avx512bw")) target->vector_bytes = 64;
#endif
}

fw_status cpu_describe(char *text, size_t size, fw_error *error) {
    TRY(require_host(error));
    char compiler[128];
    host.jit->describe(compiler, sizeof compiler);
    Target target;
    cpu_target(&target);
    snprintf(text, size, "%s, %d-byte vectors, %d thread%s", compiler, target.vector_bytes,
             host.threads, host.threads == 1 ? "" : "s");
    return FW_OK;
}

fw_status cpu_emit_llvm(const KirModule *module, char **text, fw_error *error) {
    TRY(require_host(error));
    TRY(exit_delay(&llvm_guard, error));
    fw_status status = host.jit->emit(module, text, error);
    exit_allow(&llvm_guard);
    return status;
}

static fw_status open_queue(Queue *queue, Target *target, fw_error *error) {
    cpu_target(target);
    TRY(require_host(error));
    if (queue->threads > (size_t)host.most_threads) queue->threads = (size_t)host.most_threads;
    return FW_OK;
}

static void close_queue(Queue *queue) { (void)queue; }

static fw_status compile(const KirModule *module, const Target *target, void **code,
                         fw_error *error) {
    (void)target;
    TRY(require_host(error));
    TRY(exit_delay(&llvm_guard, error));
    Jit *jit;
    fw_status status = host.jit->compile(module, NULL, &jit, error);
    exit_allow(&llvm_guard);
    if (status == FW_OK) *code = jit;
    return status;
}

static void destroy(void *code) {
    if (code) host.jit->destroy(code);
}

static int threads_for(const Queue *queue, uint64_t work) {
    uint64_t useful = work / WORK_PER_THREAD;
    uint64_t most = queue->threads ? queue->threads : (uint64_t)host.threads;
    return (int)(useful < most ? useful : most);
}

static fw_status launch_batch(void *code, Queue *queue, const Batch *batch, fw_error *error) {
    (void)error;
    uint32_t counters[COUNTER_WORDS] = {0}; /* each launch leaves them at zero */
    for (size_t i = 0; i < batch->launch_count; i++) {
        const Launch *launch = &batch->launches[i];
        for (uint32_t p = 0; p < launch->kernel->params.count; p++) {
            ParamKind kind = launch->kernel->params.items[p]->kind;
            if (kind == PARAM_COUNTER) launch->params[p] = (uintptr_t)counters;
            if (kind == PARAM_STATUS) launch->params[p] = (uintptr_t)batch->fault;
        }
        pool_run(host.jit->runner(code, launch->position), launch->params, launch->blocks,
                 threads_for(queue, launch->work));
    }
    return FW_OK;
}

const Backend cpu_backend = {
    .name = "cpu",
    .device_type = FW_DEVICE_CPU,
    .open = open_queue,
    .close = close_queue,
    .compile = compile,
    .destroy = destroy,
    .launch = launch_batch,
    .allocate = host_allocate,
    .release = host_release,
    .describe_library = cblas_describe,
    .multiply = cblas_multiply,
};
