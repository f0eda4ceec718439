/* Times what one small call of the counter fusion costs the host, against a bare cuLaunchKernel of
 * an empty kernel with as many pointers. Both write to a buffer that the caller has.
 *
 * usage: build/bench_launch */
#include "runtime/cuda/code/compile.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"
#include "tools/judge/stopwatch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ELEMENTS = 4096, CALLS = 200, ROUNDS = 301 }; /* the driver's queue never fills */

extern const char counter_axpy[];
static const char bare[] =
    "extern \"C\" __global__ void bare(float *, float *, float *, float *) {}\n";

typedef struct {
    Queue queue;
    fw_program *program;
    fw_tensor tensors[4];
    CUfunction bare;
} Bench;

static fw_status set_up(Bench *bench, fw_error *error) {
    static int64_t shape[] = {ELEMENTS};
    Target target = {0};
    TRY(cuda_backend.open(&bench->queue, &target, error));
    for (int i = 0; i < 4; i++) {
        fw_tensor *tensor = &bench->tensors[i];
        *tensor =
            (fw_tensor){NULL, bench->queue.device, i != 2, {FW_TYPE_FLOAT, 32, 1}, .shape = shape};
        TRY(cuda_backend.allocate(&bench->queue, ELEMENTS * sizeof(float), &tensor->data, error));
    }
    fw_graph *graph;
    TRY(fw_graph_parse(counter_axpy, strlen(counter_axpy), NULL, &graph, error));
    fw_status status = fw_compile(graph, NULL, &bench->program, error);
    fw_graph_destroy(graph);
    TRY(status);
    Blob cubin;
    CUlibrary library;
    CUkernel kernel;
    TRY(compile_source(bare, target.arch, PRODUCT_CUBIN, &cubin, error));
    TRY(DRIVER(error, cuLibraryLoadData, &library, cubin.bytes, NULL, NULL, 0, NULL, NULL, 0));
    TRY(DRIVER(error, cuLibraryGetKernel, &kernel, library, "bare"));
    return DRIVER(error, cuKernelGetFunction, &bench->bare, kernel);
}

static fw_status time_calls(Bench *bench, bool is_bare, double *microseconds, fw_error *error) {
    fw_tensor *t = bench->tensors;
    fw_call call = {sizeof call, t, 3, NULL, &t[3], 1, .stream = bench->queue.stream};
    void *parameters[] = {(void *)&t[0].data, (void *)&t[1].data, (void *)&t[2].data,
                          (void *)&t[3].data};
    TRY(cuda_synchronize(&bench->queue, error));
    double began = seconds_now();
    for (int i = 0; i < CALLS; i++)
        TRY(is_bare ? DRIVER(error, cuLaunchKernel, bench->bare, 2, 1, 1, 512, 1, 1, 0, call.stream,
                             parameters, NULL)
                    : fw_run(bench->program, &call, error));
    *microseconds = 1e6 * (seconds_now() - began) / CALLS;
    return FW_OK;
}

static fw_status compare(Bench *bench, const char *label, fw_error *error) {
    static double times[2][ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        for (int is_bare = 0; is_bare < 2; is_bare++)
            TRY(time_calls(bench, is_bare, &times[is_bare][round], error));
    double ours = median(times[0], ROUNDS), theirs = median(times[1], ROUNDS);
    printf("%s: fw_run %.2f us, a bare launch %.2f us, %.2f us more\n", label, ours, theirs,
           ours - theirs);
    return FW_OK;
}

static fw_status measure(Bench *bench, fw_error *error) {
    TRY(set_up(bench, error));
    TRY(compare(bench, "the default stream", error));
    TRY(cuda_stream_create(&bench->queue, &bench->queue.stream, error));
    return compare(bench, "another stream", error);
}

int main(void) {
    static Bench bench = {.queue.device = {FW_DEVICE_CUDA, 0}};
    fw_error error;
    if (measure(&bench, &error) == FW_OK) return EXIT_SUCCESS;
    fprintf(stderr, "%s\n", error.message);
    return EXIT_FAILURE;
}
