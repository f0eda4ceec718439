/* The counter fusion on a GPU: 1,000 runs on one stream, on two at once, and replayed from a graph.
 * A hand-written kernel checks every element of every run. Then calls that fail, or fault. */
#include "runtime/api/builder.h"
#include "runtime/api/program.h"
#include "runtime/cuda/code/compile.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"
#include "tests/main.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RUNS = 1000, HELPER_BLOCKS = 2048, HELPER_THREADS = 256 };

static const int64_t sizes[] = {1 << 22, 1 << 26, 3000001};

static const char counter_axpy[] = "fusion counter_axpy(a: f32[N], b: f32[N], c: f32[]) {\n"
                                   "  step = add(c, 1.0)\n"
                                   "  out = add(a, mul(b, step))\n"
                                   "  update c = step\n"
                                   "  return out\n"
                                   "}\n";

/* Every value is an integer that f32 holds exactly. */
static const char helpers[] =
    "#define KERNEL(name) extern \"C\" __global__ void name(float *a, float *b, float *c, \\\n"
    "    float *out, unsigned long long *wrong, long long n)\n"
    "#define EACH for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < n; \\\n"
    "    i += gridDim.x * blockDim.x)\n"
    "KERNEL(fill) { EACH { a[i] = i % 4099; b[i] = 1 + i % 7; *c = 0; *wrong = 0; } }\n"
    "KERNEL(verify) {\n"
    "    unsigned long long count = 0;\n"
    "    EACH count += out[i] != i % 4099 + (1 + i % 7) * (int)*c;\n"
    "    if (count) atomicAdd(wrong, count);\n"
    "}\n";

static _Thread_local fw_error error;
#define OK(call) ((call) == FW_OK ? (void)0 : (void)ck_abort_msg("%s", error.message))

static Queue queue = {.device = {FW_DEVICE_CUDA, 0}};
static CUcontext context;
static CUfunction fill, verify;

/* One stream, with arguments of its own. */
typedef struct {
    fw_program *program;
    int64_t n;
    void *stream, *a, *b, *c, *out, *wrong;
} Lane;

static fw_program *compile_text(const char *text, PlanOptions plan) {
    fw_graph *graph;
    fw_program *program;
    OK(fw_graph_parse(text, strlen(text), NULL, &graph, &error));
    OK(program_create(graph->graph, &(Options){.plan = plan}, &program, &error));
    fw_graph_destroy(graph);
    return program;
}

static fw_program *compile(PlanOptions plan) { return compile_text(counter_axpy, plan); }

static void launch_helper(Lane *lane, CUfunction function) {
    void *parameters[] = {&lane->a, &lane->b, &lane->c, &lane->out, &lane->wrong, &lane->n};
    OK(DRIVER(&error, cuLaunchKernel, function, HELPER_BLOCKS, 1, 1, HELPER_THREADS, 1, 1, 0,
              lane->stream, parameters, NULL));
}

static Lane open_lane(fw_program *program, int64_t n) {
    Lane lane = {.program = program, .n = n};
    void **buffers[] = {&lane.a, &lane.b, &lane.out, &lane.c, &lane.wrong};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        OK(cuda_backend.allocate(&queue, i < 3 ? (size_t)n * sizeof(float) : 8, buffers[i],
                                 &error));
    OK(cuda_synchronize(&queue, &error));
    OK(cuda_stream_create(&queue, &lane.stream, &error));
    launch_helper(&lane, fill);
    return lane;
}

static fw_tensor tensor(Lane *lane, void *data, int rank) {
    return (fw_tensor){data, queue.device, rank, {FW_TYPE_FLOAT, 32, 1}, &lane->n, NULL, 0};
}

/* With `allocating`, the library allocates the result. */
static void step(Lane *lane, bool allocating) {
    fw_tensor inputs[] = {tensor(lane, lane->a, 1), tensor(lane, lane->b, 1),
                          tensor(lane, lane->c, 0)};
    fw_tensor out = allocating ? (fw_tensor){0} : tensor(lane, lane->out, 1);
    fw_call call = {sizeof call,           inputs, 3, .outputs = &out, .output_count = 1,
                    .stream = lane->stream};
    OK(fw_run(lane->program, &call, &error));
    Lane checked = *lane;
    checked.out = out.data;
    launch_helper(&checked, verify);
    if (allocating) fw_output_release(&out, NULL, lane->stream);
}

/* Gives the number of wrong elements, in all runs. */
static uint64_t close_lane(Lane *lane, int runs) {
    Queue own = queue;
    own.stream = lane->stream;
    float c;
    uint64_t wrong;
    OK(cuda_download(&own, &c, lane->c, sizeof c, &error));
    OK(cuda_download(&own, &wrong, lane->wrong, sizeof wrong, &error));
    ck_assert_float_eq(c, (float)runs);
    void *buffers[] = {lane->a, lane->b, lane->out, lane->c, lane->wrong};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) cuda_backend.release(&queue, buffers[i]);
    cuda_stream_destroy(lane->stream);
    return wrong;
}

static void *run_lane(void *lane) {
    CUcontext popped;
    OK(DRIVER(&error, cuCtxPushCurrent, context)); /* for the checking kernel */
    for (int run = 0; run < RUNS; run++) step(lane, run % 2);
    OK(DRIVER(&error, cuCtxPopCurrent, &popped));
    return NULL;
}

START_TEST(every_run_is_exact) {
    Lane lane = open_lane(compile((PlanOptions){0}), sizes[_i]);
    run_lane(&lane);
    ck_assert_uint_eq(close_lane(&lane, RUNS), 0);
    fw_program_destroy(lane.program);
}
END_TEST

START_TEST(two_streams_share_a_program) {
    fw_program *program = compile((PlanOptions){0});
    Lane first = open_lane(program, sizes[_i]), second = open_lane(program, sizes[_i]);
    pthread_t other;
    ck_assert_int_eq(pthread_create(&other, NULL, run_lane, &second), 0);
    run_lane(&first);
    pthread_join(other, NULL);
    ck_assert_uint_eq(close_lane(&first, RUNS), 0);
    ck_assert_uint_eq(close_lane(&second, RUNS), 0);
    fw_program_destroy(program);
}
END_TEST

/* The capture is the program's first call, so it also compiles and loads. The graph then replays on
 * another stream while the one that it was captured on runs the program too. */
static void replay_beside_calls(PlanOptions plan, int64_t n) {
    fw_program *program = compile(plan);
    Lane replayed = open_lane(program, n), direct = open_lane(program, n), captured = replayed;
    captured.stream = direct.stream;
    CUgraph graph;
    CUgraphExec replay;
    OK(DRIVER(&error, cuStreamBeginCapture, captured.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    step(&captured, false);
    OK(DRIVER(&error, cuStreamEndCapture, captured.stream, &graph));
    OK(DRIVER(&error, cuGraphInstantiateWithFlags, &replay, graph, 0));
    OK(DRIVER(&error, cuGraphDestroy, graph));
    for (int run = 0; run < RUNS; run++) {
        OK(DRIVER(&error, cuGraphLaunch, replay, replayed.stream));
        step(&direct, false);
    }
    ck_assert_uint_eq(close_lane(&replayed, RUNS), 0);
    ck_assert_uint_eq(close_lane(&direct, RUNS), 0);
    OK(DRIVER(&error, cuGraphExecDestroy, replay));
    fw_program_destroy(program);
}

START_TEST(a_graph_replays_the_semaphore) { replay_beside_calls((PlanOptions){0}, sizes[_i]); }
END_TEST

START_TEST(a_graph_replays_a_split_with_its_temporary) {
    replay_beside_calls((PlanOptions){.forced = REPAIR_SPLIT}, sizes[0]);
}
END_TEST

/* Otherwise the tests above would show nothing. */
START_TEST(without_the_semaphore_runs_go_wrong) {
    Lane lane = open_lane(compile((PlanOptions){.unguarded = true}), sizes[0]);
    run_lane(&lane);
    uint64_t wrong = close_lane(&lane, RUNS);
    printf("Unguarded, %.1f%% of the elements were wrong.\n",
           100.0 * (double)wrong / RUNS / (double)lane.n);
    ck_assert_uint_gt(wrong, 0);
    fw_program_destroy(lane.program);
}
END_TEST

/* Every element of `a` and `b` is their first, so the result's 1 TiB is all that is large. */
START_TEST(a_result_that_does_not_fit_changes_no_argument) {
    Lane lane = open_lane(compile((PlanOptions){0}), sizes[0]);
    int64_t length = (int64_t)1 << 38, stride = 0;
    fw_tensor inputs[] = {tensor(&lane, lane.a, 1), tensor(&lane, lane.b, 1),
                          tensor(&lane, lane.c, 0)},
              out = {0};
    inputs[0].shape = inputs[1].shape = &length;
    inputs[0].strides = inputs[1].strides = &stride;
    fw_call call = {sizeof call,          inputs, 3, .outputs = &out, .output_count = 1,
                    .stream = lane.stream};
    fw_status status = fw_run(lane.program, &call, &error);
    ck_assert_msg(status == FW_ERR_NO_MEMORY && !out.data, "%d: %s", status, error.message);
    step(&lane, true);
    ck_assert_uint_eq(close_lane(&lane, 1), 0);
    fw_program_destroy(lane.program);
}
END_TEST

/* The indices are the bits of `b`'s floats, which are far out of range. The second program takes
 * the status that the first gave back. */
START_TEST(each_program_reports_its_own_index_fault) {
    Lane lane = open_lane(NULL, 8);
    fw_tensor inputs[] = {tensor(&lane, lane.a, 1), tensor(&lane, lane.b, 1)};
    inputs[1].dtype.code = FW_TYPE_INT;
    fw_tensor out = tensor(&lane, lane.out, 1);
    fw_call call = {sizeof call,          inputs, 2, .outputs = &out, .output_count = 1,
                    .stream = lane.stream};
    for (int round = 0; round < 2; round++) {
        fw_program *program = compile_text("fusion f(x: f32[N], at: i32[N]) {\n"
                                           "  out = index_select(x, at, dim=0)\n  return out\n}\n",
                                           (PlanOptions){0});
        OK(fw_run(program, &call, &error));
        OK(fw_synchronize(queue.device, lane.stream, &error));
        ck_assert_int_eq(fw_program_status(program, &error), FW_ERR_INDEX);
        OK(fw_program_status(program, &error));
        fw_program_destroy(program);
    }
    close_lane(&lane, 0);
}
END_TEST

static fw_status load_helper(CUlibrary library, const char *name, CUfunction *function) {
    CUkernel kernel;
    TRY(DRIVER(&error, cuLibraryGetKernel, &kernel, library, name));
    return DRIVER(&error, cuKernelGetFunction, function, kernel);
}

static fw_status set_up(void) {
    Target target = {0};
    static Blob cubin;
    CUlibrary library;
    TRY(cuda_backend.open(&queue, &target, &error));
    TRY(DRIVER(&error, cuCtxGetCurrent, &context));
    TRY(compile_source(helpers, target.arch, PRODUCT_CUBIN, &cubin, &error));
    TRY(DRIVER(&error, cuLibraryLoadData, &library, cubin.bytes, NULL, NULL, 0, NULL, NULL, 0));
    TRY(load_helper(library, "fill", &fill));
    return load_helper(library, "verify", &verify);
}

Suite *test_suite(void) {
    setenv("CK_FORK", "no", 1); /* a CUDA context does not survive a fork */
    fw_status status = set_up();
    if (status == FW_ERR_UNAVAILABLE) skip_program(error.message);
    if (status != FW_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(EXIT_FAILURE);
    }
    Suite *suite = suite_create("streams");
    TCase *tests = add_case(suite, "counter");
    tcase_add_loop_test(tests, every_run_is_exact, 0, COUNT_OF(sizes));
    tcase_add_loop_test(tests, two_streams_share_a_program, 0, COUNT_OF(sizes));
    tcase_add_loop_test(tests, a_graph_replays_the_semaphore, 0, COUNT_OF(sizes));
    tcase_add_test(tests, a_graph_replays_a_split_with_its_temporary);
    tcase_add_test(tests, without_the_semaphore_runs_go_wrong);
    TCase *failures = add_case(suite, "failures");
    tcase_add_test(failures, a_result_that_does_not_fit_changes_no_argument);
    tcase_add_test(failures, each_program_reports_its_own_index_fault);
    return suite;
}
