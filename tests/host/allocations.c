/* Fails the host's allocations in turn. Each failure must give FW_ERR_NO_MEMORY or be absorbed,
 * change no argument and leak nothing, and the same call must then give what it always does.
 *
 * This program's arenas take a block for each allocation, so that chunks hide none. Of a long
 * task's, it fails the first from each chain of callers; with FUSEWIRE_TEST_EVERY_ALLOCATION set,
 * it fails them all. */
#include "runtime/api/builder.h"
#include "tests/host/backends.h"
#include "tests/host/heap.h"
#include "tests/host/scratch.h"
#include "tests/main.h"
#include "tools/judge/compare.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* In allocations. A sanitizer makes each several times as slow. */
#ifdef __SANITIZE_ADDRESS__
enum { SHORT_TASK = 200 };
FW_API const char *sanitizer_options(void) __asm__("__asan_default_options");
const char *sanitizer_options(void) { return "quarantine_size_mb=8:malloc_context_size=6"; }
#else
enum { SHORT_TASK = 1500 };
#endif

static fw_error error;

/* Check's own assertions write to a file even when they pass. */
#define EXPECT(condition, ...) ((condition) ? (void)0 : ck_abort_msg(__VA_ARGS__))
#define OK(call) EXPECT((call) == FW_OK, "%s: %s", #call, error.message)

typedef enum { COUNTER, STENCIL, SOFTMAX, PRODUCT, LOOKUP, APART, ATTENTION } Fusion;

static const char *const fusions[] = {
    [COUNTER] = "fusion counter(a: f32[N], c: f32[]) {\n step = add(c, 1.0)\n out = mul(a, step)\n"
                " update c = step\n return out\n}\ncall {\n size N = 40\n}",
    [STENCIL] = "fusion stencil(x: f32[N]) {\n update slice(x, dim=0, start=1) = "
                "add(slice(x, dim=0, stop=-1), slice(x, dim=0, start=1))\n}\n"
                "call {\n size N = 40\n}",
    [SOFTMAX] = "fusion softmax(x: f32[R, C]) {\n e = exp(sub(x, max(x, dims=[1], keepdim=true)))\n"
                " update x = div(e, sum(e, dims=[1], keepdim=true))\n}\n"
                "call {\n size R = 2\n size C = 12\n}",
    [PRODUCT] = "fusion product(a: f32[N, N], b: f32[N, N]) {\n update a = matmul(neg(a), b)\n}\n"
                "call {\n size N = 4\n}",
    [LOOKUP] = "fusion lookup(x: f32[N], i: i64[N]) {\n"
               " update x = index_select(x, add(i, N), dim=0)\n}\ncall {\n size N = 9\n}",
    /* Safe under `reject`, which takes the solver to show. */
    [APART] = "fusion apart(x: f32[16]) {\n"
              " update slice(x, dim=0, step=2) = slice(x, dim=0, start=1, step=2)\n}",
    [ATTENTION] = "fusion attend(q: bf16[1, 1, 2, 64], k: bf16[1, 1, 3, 64]) {\n"
                  " out = attention(q, k, k)\n return out\n}",
};

/* Failing in turn */

typedef struct {
    void (*begin)(void);
    fw_status (*attempt)(void);
    void (*check_refusal)(void);
    void (*end)(void); /* checks what a whole attempt gave, and frees all */
} Task;

static bool is_whole(fw_status status) { return status == FW_OK || status == FW_ERR_INDEX; }

static fw_status attempt(const Task *task, long number, bool *has_failed) {
    fw_status status = task->attempt();
    *has_failed = heap_stop().has_failed;
    EXPECT(status == FW_OK || error.status == status, "allocation %ld: the error says %d, not %d",
           number, error.status, status);
    if (is_whole(status)) return FW_OK;
    EXPECT(status == FW_ERR_NO_MEMORY && *has_failed, "allocation %ld gave status %d: %s", number,
           status, error.message);
    task->check_refusal();
    return status;
}

static void complete(const Task *task) {
    EXPECT(is_whole(task->attempt()), "%s", error.message);
    task->end();
}

/* A refusal that kept no memory is followed at once by the next, on the same objects. */
static void fail_in_turn(const Task *task, const char *name) {
    task->begin();
    complete(task); /* what the process keeps is now made */
    long kept = heap_live_blocks(), failures = 0;
    task->begin();
    heap_survey();
    EXPECT(is_whole(task->attempt()), "%s", error.message);
    long count = heap_stop().count;
    task->end();
    bool fails_all = count <= SHORT_TASK || getenv("FUSEWIRE_TEST_EVERY_ALLOCATION");
    task->begin();
    for (long number = 0; number < count; number++) {
        if (!fails_all && !heap_was_first_of_its_kind(number)) continue;
        long before = heap_live_blocks();
        bool has_failed;
        heap_fail_at(number);
        fw_status status = attempt(task, number, &has_failed);
        failures += has_failed;
        if (status != FW_OK && heap_live_blocks() == before) continue;
        if (status == FW_OK)
            task->end();
        else
            complete(task);
        EXPECT(heap_live_blocks() == kept, "allocation %ld leaks %ld blocks", number,
               heap_live_blocks() - kept);
        task->begin();
    }
    complete(task);
    ck_assert_int_eq(heap_live_blocks(), kept);
    ck_assert_int_gt(failures, 0);
    printf("%s: failed %ld of %ld allocations\n", name, failures, count);
    fflush(stdout);
}

/* Tasks that give a text, which must be the same each time */

static const char *source, *stage;
static fw_graph *graph;
static fw_options options = {.struct_size = sizeof options};
static char *text;

static void nothing(void) {}
static fw_status parse(void) {
    return fw_graph_parse(source, strlen(source), "a.fw", &graph, &error);
}
static void begin_with_graph(void) { OK(parse()); }
static void check_no_graph(void) { EXPECT(!graph, "a refusal gave a graph"); }
static void check_no_text(void) { EXPECT(!text, "a refusal gave a text"); }

static void end_with_text(void) {
    static char first[1 << 20];
    if (!first[0]) snprintf(first, sizeof first, "%s", text);
    EXPECT(strcmp(text, first) == 0, "expected:\n%.3000s\nbut got:\n%.3000s", first, text);
    fw_text_free(text);
    fw_graph_destroy(graph);
    text = NULL;
}

static void end_with_graph(void) {
    OK(fw_graph_print(graph, &text, &error));
    end_with_text();
}

START_TEST(parsing) {
    source = fusions[_i];
    fail_in_turn(&(Task){nothing, parse, check_no_graph, end_with_graph}, "parse");
}
END_TEST

static int edits_made;

static fw_status edit(int number) {
    static fw_value v[8];
    switch (number) {
    case 0: return fw_graph_create("built", &graph, &error);
    case 1: return fw_graph_input(graph, "x", "f32[N, 2 * M]", &v[0], &error);
    case 2: return fw_graph_float(graph, 0.5, &v[1], &error);
    case 3: return fw_graph_op(graph, "mul", v, 2, NULL, &v[2], 1, &error);
    case 4: return fw_graph_op(graph, "var_mean", &v[2], 1, "dims=[1]", &v[3], 2, &error);
    case 5: return fw_graph_op(graph, "reshape", v, 1, "shape=[M, -1]", &v[5], 1, &error);
    case 6: return fw_graph_update(graph, v[0], v[2], &error);
    case 7: return fw_graph_output(graph, v[4], &error);
    case 8: return fw_graph_output(graph, v[5], &error);
    default: return fw_graph_example_size(graph, "N", 3, &error);
    }
}

static void begin_building(void) { edits_made = 0; }

/* It goes on from the edit that failed. */
static fw_status build(void) {
    for (; edits_made < 10; edits_made++) TRY(edit(edits_made));
    return FW_OK;
}

START_TEST(building) {
    fail_in_turn(&(Task){begin_building, build, nothing, end_with_graph}, "build");
}
END_TEST

static fw_status report(void) {
    static char json[1 << 16];
    fw_report *made;
    TRY(fw_check(graph, &options, NULL, &made, &error));
    snprintf(json, sizeof json, "%s\n%s", made->text, made->json);
    fw_report_destroy(made);
    text = json;
    return FW_OK;
}

static void end_with_report(void) {
    text = strdup(text);
    end_with_text();
}

START_TEST(checking) {
    source = fusions[_i];
    fail_in_turn(&(Task){begin_with_graph, report, check_no_text, end_with_report}, "check");
}
END_TEST

static const char *const stages[] = {
    "graph", "segments", "schedule", "kernel", "dot", "cuda",
#if BUILT_WITH_CUDA
    "ptx",
#endif
#if BUILT_WITH_LLVM
    "llvm",
#endif
};

static fw_status emit(void) { return fw_emit(graph, &options, NULL, stage, 0, &text, &error); }

START_TEST(emitting) {
    source = fusions[COUNTER];
    stage = stages[_i];
    options.arch = "sm_90a";
    fail_in_turn(&(Task){begin_with_graph, emit, check_no_text, end_with_text}, stage);
}
END_TEST

static const char *const formats[] = {"fw", "cu", "py"};

static fw_status reproduce(void) {
    fw_repro_options repro = {.struct_size = sizeof repro, .format = stage};
    return fw_repro(graph, &options, NULL, &repro, &text, &error);
}

START_TEST(reproducing) {
    source = fusions[COUNTER];
    stage = formats[_i];
    fail_in_turn(&(Task){begin_with_graph, reproduce, check_no_text, end_with_text}, stage);
}
END_TEST

/* Compiling and running. The call allocates its results. */

static struct {
    Context cx;
    const Trial *start, *end;
    void **storages;
    fw_call call;
    fw_program *program;
    fw_status status;
} job;

/* The call must give the bits that the back end `judge` gives. */
static void set_up_call(void *judge) {
    Context *cx = &job.cx;
    job.start = trial_create(cx, graph->graph);
    job.end = trial_succeeded(cx, trial_run(cx, job.start, judge, NULL));
    Tolerance tolerance = tolerance_for_trial(cx, job.start);
    Comparison comparison =
        compare_trials(cx, trial_run_reference(cx, job.start), job.end, &tolerance);
    EXPECT(comparison_agrees(&comparison), "%s", comparison_string(cx, &comparison));
    const Example *example = job.start->example;
    job.storages = NEW_ARRAY(cx, void *, example->storages.count);
    for (uint32_t i = 0; i < example->storages.count; i++)
        job.storages[i] = allocate_for(options.backend, example->storages.items[i].bytes);
    job.call =
        example_call(cx, graph->graph, example, job.storages, NULL, device_of(options.backend));
}

static void fill_storages(void) {
    const Example *example = job.start->example;
    for (uint32_t i = 0; i < example->storages.count; i++)
        memcpy(job.storages[i], arena_data(&job.start->storages[i]),
               example->storages.items[i].bytes);
}

static fw_status compile(void) { return fw_compile(graph, &options, &job.program, &error); }
static void check_no_program(void) { EXPECT(!job.program, "a refusal gave a program"); }

static void begin_running(void) {
    fill_storages();
    OK(compile());
}

static fw_status run(void) {
    job.status = fw_run(job.program, &job.call, &error);
    if (job.status == FW_OK) job.status = fw_program_status(job.program, &error);
    return job.status;
}

static void expect_storages(const Trial *trial, const char *otherwise) {
    for (uint32_t i = 0; i < trial->example->storages.count; i++)
        EXPECT(memcmp(job.storages[i], arena_data(&trial->storages[i]),
                      trial->example->storages.items[i].bytes) == 0,
               "%s", otherwise);
}

static void check_arguments_unchanged(void) {
    expect_storages(job.start, "a refused call changed an argument");
    for (size_t i = 0; i < job.call.output_count; i++)
        EXPECT(!job.call.outputs[i].data && !job.call.outputs[i].shape, "a refusal gave a result");
}

static void end_running(void) {
    expect_storages(job.end, "an update is wrong");
    EXPECT((job.status == FW_ERR_INDEX) == (job.end->fault != NULL), "a bad index went unreported");
    for (uint32_t i = 0; i < job.call.output_count; i++) {
        View expected = trial_result(job.end, i);
        size_t bytes = (size_t)view_elements(&expected) * dtype_bytes(expected.dtype);
        EXPECT(memcmp(job.call.outputs[i].data, expected.data, bytes) == 0, "a result is wrong");
        fw_output_release(&job.call.outputs[i], NULL, NULL);
    }
    fw_program_destroy(job.program);
    OK(fw_synchronize(device_of(options.backend), NULL, &error)); /* which unloads its code */
    job.program = NULL;
}

static void end_compiling(void) {
    EXPECT(is_whole(run()), "%s", error.message);
    end_running();
}

static const Task compiling = {fill_storages, compile, check_no_program, end_compiling};
static const Task running = {begin_running, run, check_arguments_unchanged, end_running};

static const struct {
    fw_backend backend;
    Fusion fusion;
} runs[] = {
    {FW_BACKEND_REFERENCE, COUNTER}, {FW_BACKEND_REFERENCE, SOFTMAX},
    {FW_BACKEND_REFERENCE, LOOKUP},  {FW_BACKEND_REFERENCE, ATTENTION},
#if BUILT_WITH_LLVM
    {FW_BACKEND_CPU, COUNTER},       {FW_BACKEND_CPU, APART},
    {FW_BACKEND_CPU, PRODUCT},
#endif
#if BUILT_WITH_CUDA
    {FW_BACKEND_SIM, COUNTER},       {FW_BACKEND_SIM, LOOKUP},
    {FW_BACKEND_CUDA, COUNTER},      {FW_BACKEND_CUDA, PRODUCT},
    {FW_BACKEND_CUDA, LOOKUP},
#endif
};

START_TEST(compiling_and_running) {
    options.backend = use_backend(runs[_i].backend);
    source = fusions[runs[_i].fusion];
    if (runs[_i].fusion == APART) options.on_hazard = FW_ON_HAZARD_REJECT;
    OK(parse());
    OK(context_protect(&job.cx, &error, set_up_call, &(Options){.backend = options.backend}));
    if (options.backend == FW_BACKEND_REFERENCE || options.on_hazard == FW_ON_HAZARD_REJECT)
        fail_in_turn(&compiling, "compile");
    fail_in_turn(&running, backend_name(options.backend));
    ck_assert_int_eq(libraries_loaded(), 0);
}
END_TEST

/* What a process does only once: loading libraries, opening a GPU, starting threads, and filling
 * the disk cache. */

/* Its values are exact. On a CPU it is large enough for two threads. */
#define FIRST_CALL(elements)                                                              \
    "fusion first(a: f32[N], c: f32[], m: f32[2, 2], i: i64[2]) {\n step = add(c, 1.0)\n" \
    " out = mul(a, step)\n update c = step\n whole = add(floor(m), 3.0)\n"                \
    " update m = index_select(matmul(whole, whole), i, dim=0)\n return out\n}\n"          \
    "call {\n size N = " #elements "\n}"

START_TEST(a_first_use_that_fails_is_not_remembered) {
    setenv("FUSEWIRE_THREADS", "2", 1);
    options.backend = use_backend(backends[_i]);
    source = options.backend == FW_BACKEND_CPU ? FIRST_CALL(140000) : FIRST_CALL(40);
    OK(parse());
    OK(context_protect(&job.cx, &error, set_up_call, &(Options){.backend = FW_BACKEND_REFERENCE}));
    long round = 0;
    begin_running();
    for (bool has_failed = true; has_failed; round++) {
        heap_fail_new_caller();
        if (attempt(&running, round, &has_failed) != FW_OK) continue;
        end_running();
        begin_running();
    }
    ck_assert_int_gt(round, 3);
}
END_TEST

#ifndef __SANITIZE_ADDRESS__ /* which needs address space of its own */
static const char *const parts[] = {"LLVM", "NVRTC", "CBLAS"};

START_TEST(a_library_that_found_no_room_loads_later) {
    char statm[64] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    ck_assert(file && fgets(statm, sizeof statm, file) && fclose(file) == 0);
    struct rlimit usual;
    ck_assert_int_eq(getrlimit(RLIMIT_AS, &usual), 0);
    rlim_t used = strtoul(statm, NULL, 10) * (rlim_t)sysconf(_SC_PAGESIZE);
    ck_assert_int_eq(setrlimit(RLIMIT_AS, &(struct rlimit){used + (1 << 20), usual.rlim_max}), 0);
    fw_status starved = fw_describe(parts[_i], &text, &error);
    ck_assert_int_eq(setrlimit(RLIMIT_AS, &usual), 0);
    bool is_installed = _i == 0 ? BUILT_WITH_LLVM : _i == 1 ? BUILT_WITH_CUDA : false;
    if (!is_installed && starved != FW_ERR_NO_MEMORY) return;
    ck_assert_msg(starved == FW_ERR_NO_MEMORY, "%s", error.message);
    OK(fw_describe(parts[_i], &text, &error));
}
END_TEST
#endif

Suite *test_suite(void) {
    Suite *suite = suite_create("allocations");
    TCase *tests = add_case(suite, "in turn");
    tcase_add_loop_test(tests, parsing, 0, COUNT_OF(fusions));
    tcase_add_test(tests, building);
    tcase_add_loop_test(tests, checking, 0, COUNT_OF(fusions));
    tcase_add_loop_test(tests, emitting, 0, COUNT_OF(stages));
    tcase_add_loop_test(tests, reproducing, 0, COUNT_OF(formats));
    tcase_add_loop_test(tests, compiling_and_running, 0, COUNT_OF(runs));
    tests = add_case(suite, "first use");
    tcase_add_checked_fixture(tests, scratch_create, scratch_remove);
    tcase_add_loop_test(tests, a_first_use_that_fails_is_not_remembered, 0, backend_count);
#ifndef __SANITIZE_ADDRESS__
    tcase_add_loop_test(tests, a_library_that_found_no_room_loads_later, 0, COUNT_OF(parts));
#endif
    return suite;
}
