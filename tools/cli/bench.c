/* `fusewire bench`. One pass calls the program on each of many copies of the arguments, so that no
 * call finds its data in a cache. On a GPU the pass is one CUDA graph. */
#include "ir/tape.h"
#include "runtime/cuda/device.h"
#include "tools/cli/command.h"
#include "tools/elements.h"
#include "tools/gpu.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

enum { ROTATED_BYTES = 400 * 1000 * 1000, MAX_COPIES = 4096, CPU_PASSES = 15 };

typedef struct {
    Context *cx;
    const Trial *trial;
    fw_backend backend;
    fw_program *program;
    fw_call *calls;
    size_t copies;
    double seconds; /* for one pass */
} Bench;

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static int64_t node_elements(Context *cx, const Trial *trial, const Node *node) {
    int64_t elements = 1;
    for (int axis = 0; axis < node->shape.rank; axis++) {
        int64_t extent = expr_value(cx, node->shape.extents[axis], trial->example->sizes);
        if (__builtin_mul_overflow(elements, extent, &elements)) elements = MAX_ELEMENTS;
    }
    return elements;
}

/* Counts each element that the graph needs once. Views of one input are taken to be disjoint, until
 * they add up to all of it. */
static int64_t bytes_read(Context *cx, const Trial *trial) {
    const Graph *graph = trial->graph;
    int64_t *needed = NEW_ARRAY(cx, int64_t, graph->nodes.count), bytes = 0;
    FOR_EACH (output, graph->outputs)
        needed[output->value->id] = node_elements(cx, trial, output->value);
    FOR_EACH (update, graph->updates)
        needed[update->value->id] = node_elements(cx, trial, update->value);
    for (uint32_t id = graph->nodes.count; id-- > 0;) {
        const Node *node = graph->nodes.items[id];
        for (uint32_t i = 0; needed[id] > 0 && i < node->operand_count; i++) {
            int64_t all = node_elements(cx, trial, node->operands[i]);
            int64_t *count = &needed[node->operands[i]->id];
            *count = op_kind(node->op) == KIND_REDUCTION ? all : smaller(all, *count + needed[id]);
        }
    }
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const Input *input = &graph->inputs.items[i];
        View view = view_without_repeats(&trial->example->inputs[i].view);
        if (!input->by_value)
            bytes +=
                smaller(needed[input->node->id], view_elements(&view)) * dtype_bytes(view.dtype);
    }
    return bytes;
}

static int64_t bytes_written(Context *cx, const Trial *trial) {
    int64_t bytes = 0;
    FOR_EACH (output, trial->graph->outputs)
        bytes += node_elements(cx, trial, output->value) * dtype_bytes(output->value->dtype);
    FOR_EACH (update, trial->graph->updates)
        bytes += node_elements(cx, trial, update->value) * dtype_bytes(update->value->dtype);
    return bytes;
}

/* Enough for the inputs to reach ROTATED_BYTES, unless the results then take far more. */
static size_t count_copies(const Trial *trial) {
    size_t inputs = 1, results = 1;
    for (uint32_t i = 0; i < trial->example->storages.count; i++)
        inputs += trial->example->storages.items[i].bytes;
    for (uint32_t i = 0; i < trial->graph->outputs.count; i++) results += trial->results[i].bytes;
    size_t each = inputs > results / 2 ? inputs : results / 2;
    return (size_t)smaller((int64_t)(ROTATED_BYTES / each) + 1, MAX_COPIES);
}

static fw_status run_pass(void *argument, void *stream, fw_error *error) {
    const Bench *bench = argument;
    for (size_t i = 0; i < bench->copies; i++) {
        bench->calls[i].stream = stream;
        TRY(fw_run(bench->program, &bench->calls[i], error));
    }
    return FW_OK;
}

static void time_on_gpu(Gpu *gpu, void *argument) {
    Bench *bench = argument;
    Context *cx = bench->cx;
    for (size_t i = 0; i < bench->copies; i++) bench->calls[i] = gpu_upload(gpu, bench->trial).call;
    fail_unless_ok(cx, run_pass(bench, NULL, cx->error)); /* compiles, before the capture */
    fail_unless_ok(cx, cuda_time(&gpu->queue, run_pass, bench, &bench->seconds, cx->error));
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int by_value(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static void time_on_cpu(Bench *bench) {
    Context *cx = bench->cx;
    for (size_t i = 0; i < bench->copies; i++)
        bench->calls[i] = trial_call(cx, i == 0 ? bench->trial : trial_copy(cx, bench->trial));
    fail_unless_ok(cx, run_pass(bench, NULL, cx->error));
    double times[CPU_PASSES];
    for (int pass = 0; pass < CPU_PASSES; pass++) {
        double start = now();
        fail_unless_ok(cx, run_pass(bench, NULL, cx->error));
        times[pass] = now() - start;
    }
    qsort(times, CPU_PASSES, sizeof *times, by_value);
    bench->seconds = times[CPU_PASSES / 2];
}

static void time_program(fw_program *program, void *argument) {
    Bench *bench = argument;
    bench->program = program;
    if (bench->backend == FW_BACKEND_CUDA)
        fail_unless_ok(bench->cx, gpu_session(bench->cx, bench->cx->error, time_on_gpu, bench));
    else
        time_on_cpu(bench);
}

static ExitStatus bench_file(Context *cx, const Invocation *invocation) {
    Options options = command_options(cx, invocation);
    if (options.backend == FW_BACKEND_AUTO) options.backend = default_backend();
    if (options.backend != FW_BACKEND_CUDA && options.backend != FW_BACKEND_CPU)
        fail(cx, FW_ERR_INVALID, "bench takes --device auto, cuda or cpu, not '%s'",
             backend_name(options.backend));
    const Graph *graph = command_graph(cx, invocation);
    const Trial *trial = trial_copy(cx, trial_create(cx, graph));
    Bench bench = {
        .cx = cx, .trial = trial, .backend = options.backend, .copies = count_copies(trial)};
    bench.calls = NEW_ARRAY(cx, fw_call, bench.copies);
    with_program(cx, graph, &options, time_program, &bench);

    int64_t bytes = bytes_read(cx, trial) + bytes_written(cx, trial);
    double seconds = bench.seconds / (double)bench.copies;
    printf("%s on %s\n", trial_title(cx, trial), backend_name(options.backend));
    printf("time:      %.2f us a call (the median pass over %zu %s of the arguments)\n",
           seconds * 1e6, bench.copies, bench.copies == 1 ? "copy" : "copies");
    printf("traffic:   %" PRId64 " bytes\n", bytes);
    printf("bandwidth: %.2f GB/s\n", seconds > 0 ? (double)bytes / seconds / 1e9 : 0.0);
    return EXIT_FINE;
}

const Command bench_command = {"bench", "Measure time and bandwidth, on the GPU or the CPU", true,
                               ALLOW(DEVICE) | ALLOW(SEED), bench_file};
