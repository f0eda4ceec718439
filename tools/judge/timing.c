#include "tools/judge/timing.h"

#include "runtime/cuda/device.h"
#include "tools/judge/gpu.h"
#include "tools/judge/stopwatch.h"

enum { ROTATED_BYTES = 400 * 1000 * 1000, MAX_COPIES = 4096, CPU_PASSES = 15 };

typedef struct {
    Context *cx;
    const Trial *trial;
    fw_program *program;
    fw_call *calls;
    size_t copies;
    double seconds; /* for one pass */
} Bench;

/* Enough for the inputs to reach ROTATED_BYTES, unless the results then take far more. */
static size_t count_copies(const Trial *trial) {
    size_t inputs = 1, results = 1;
    for (uint32_t i = 0; i < trial->example->storages.count; i++)
        inputs += trial->example->storages.items[i].bytes;
    for (uint32_t i = 0; i < trial->graph->outputs.count; i++) results += trial->results[i].bytes;
    size_t each = inputs > results / 2 ? inputs : results / 2;
    return each > ROTATED_BYTES / MAX_COPIES ? ROTATED_BYTES / each + 1 : MAX_COPIES;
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

static void time_on_cpu(Bench *bench) {
    Context *cx = bench->cx;
    for (size_t i = 0; i < bench->copies; i++)
        bench->calls[i] = trial_call(cx, i == 0 ? bench->trial : trial_copy(cx, bench->trial));
    fail_unless_ok(cx, run_pass(bench, NULL, cx->error));
    double times[CPU_PASSES];
    for (int pass = 0; pass < CPU_PASSES; pass++) {
        double start = seconds_now();
        fail_unless_ok(cx, run_pass(bench, NULL, cx->error));
        times[pass] = seconds_now() - start;
    }
    bench->seconds = median(times, CPU_PASSES);
}

Timing time_program(Context *cx, const Trial *start, fw_program *program, fw_backend backend) {
    const Trial *trial = trial_copy(cx, start);
    Bench bench = {.cx = cx, .trial = trial, .program = program, .copies = count_copies(trial)};
    bench.calls = NEW_ARRAY(cx, fw_call, bench.copies);
    if (backend == FW_BACKEND_CUDA)
        fail_unless_ok(cx, gpu_session(cx, cx->error, time_on_gpu, &bench));
    else
        time_on_cpu(&bench);
    return (Timing){bench.seconds / (double)bench.copies, bench.copies};
}
