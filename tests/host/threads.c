/* Eight threads share a program whose plans come and go, and compile others. `./dev threads` runs
 * this under ThreadSanitizer. */
#include "runtime/exec/plans.h"
#include "tests/host/backends.h"
#include "tests/host/scratch.h"
#include "tests/main.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 8, LAPS = 5, ROUNDS = 3, LAYOUTS = 4, SHORT = 48, LONG = 140000, MOST_STRIDE = 3 };

/* ThreadSanitizer sees these libraries allocate and lock, but not the atomics that order it. */
FW_API const char *uninstrumented(void) __asm__("__tsan_default_suppressions");
const char *uninstrumented(void) { return "race:libLLVM\nrace:libnvrtc\n"; }

static fw_options options = {.struct_size = sizeof options};
static fw_graph *shared_graph;
static fw_program *shared_program;

#define OK(call)                                                           \
    do {                                                                   \
        fw_error error;                                                    \
        if ((call) != FW_OK) ck_abort_msg("%s: %s", #call, error.message); \
    } while (0)

static fw_graph *counter_by(int step) {
    char text[256];
    snprintf(text, sizeof text,
             "fusion counter(a: f32[N], c: f32[]) {\n step = add(c, %d.0)\n out = mul(a, step)\n"
             " update c = step\n return out\n}",
             step);
    fw_graph *graph;
    OK(fw_graph_parse(text, strlen(text), NULL, &graph, &error));
    return graph;
}

/* Each layout needs a plan of its own. The second call of the two may find the first's decision. */
static void run_twice(fw_program *program, int step, int layout, int64_t count) {
    int64_t stride = (const int64_t[LAYOUTS]){1, MOST_STRIDE, 0, -1}[layout];
    float *memory = allocate_for(options.backend, (size_t)count * MOST_STRIDE * sizeof(float));
    float *c = allocate_for(options.backend, sizeof(float));
    float *a = stride < 0 ? memory + count - 1 : memory;
    for (int64_t i = 0; i < count * MOST_STRIDE; i++) memory[i] = (float)(i % 1000);
    *c = (float)layout;
    fw_device device = device_of(options.backend);
    fw_dtype f32 = {FW_TYPE_FLOAT, 32, 1};
    fw_tensor inputs[] = {{a, device, 1, f32, &count, &stride, 0},
                          {c, device, 0, f32, NULL, NULL, 0}};
    for (int call = 1; call <= 2; call++) {
        fw_tensor out = {0};
        OK(fw_run(program, &(fw_call){sizeof(fw_call), inputs, 2, .outputs = &out, 1}, &error));
        OK(fw_program_status(program, &error));
        float expected = (float)(layout + call * step);
        bool is_right = *c == expected;
        for (int64_t i = 0; i < count; i++)
            is_right &= ((const float *)out.data)[i] == a[i * stride] * expected;
        if (!is_right) ck_abort_msg("wrong in layout %d of %d elements", layout, (int)count);
        fw_output_release(&out, NULL, NULL);
    }
    free_for(options.backend, memory);
    free_for(options.backend, c);
}

static void compile_another(int step) {
    fw_graph *graph = counter_by(step);
    fw_program *program;
    fw_report *report;
    OK(fw_compile(graph, &options, &program, &error));
    fw_graph_destroy(graph);
    run_twice(program, step, 0, SHORT);
    fw_program_destroy(program);
    OK(fw_check(shared_graph, &options, NULL, &report, &error));
    ck_assert_str_eq(report->updates[0]->repair, "semaphore");
    fw_report_destroy(report);
}

static pthread_barrier_t start_line;

/* In each lap, half of the threads need a new plan while the rest use the last one. Nothing is
 * loaded before the first, and several threads fill each entry of the disk cache at once. */
static void *work(void *argument) {
    int number = (int)(intptr_t)argument;
    for (int lap = 0; lap < LAPS; lap++) {
        pthread_barrier_wait(&start_line);
        if (lap == number / 4) compile_another(2 + lap);
        for (int round = 0; round < ROUNDS; round++) {
            bool uses_pool = options.backend == FW_BACKEND_CPU && round == lap;
            run_twice(shared_program, 1, (lap + number % 2) % LAYOUTS,
                      uses_pool ? LONG : SHORT + 16 * (round % 2));
            fw_program_kernel_count(shared_program);
        }
    }
    return NULL;
}

static void share_a_program(fw_backend backend, const char *most_plans) {
    setenv("FUSEWIRE_PLANS", most_plans, 1);
    setenv("FUSEWIRE_THREADS", "3", 1);
    options.backend = use_backend(backend);
    shared_graph = counter_by(1);
    OK(fw_compile(shared_graph, &options, &shared_program, &error));
}

static int plans_held(void) {
    int count = 0;
    for (const Prepared *plan = shared_program->prepared; plan; plan = plan->next) count++;
    return count;
}

static size_t plans_made(void) { return shared_program->plans_made; }

static void stop_sharing(void) {
    fw_program_destroy(shared_program);
    fw_graph_destroy(shared_graph);
    OK(fw_synchronize(device_of(options.backend), NULL, &error)); /* which unloads its code */
    ck_assert_int_eq(libraries_loaded(), 0);
}

START_TEST(eight_threads_share_a_program_and_compile_others) {
    share_a_program(backends[_i], "1");
    pthread_t threads[THREADS];
    pthread_barrier_init(&start_line, NULL, THREADS);
    for (intptr_t i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, work, (void *)i), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    /* Some plan has made way, and was made again. */
    if (options.backend != FW_BACKEND_REFERENCE) ck_assert_uint_gt(plans_made(), LAYOUTS);
    stop_sharing();
}
END_TEST

START_TEST(the_plan_that_was_used_longest_ago_makes_way) {
    share_a_program(backends[_i], "3");
    const int layouts[] = {0, 1, 2, 0, 3, 0, 2, 1};
    const size_t made[] = {1, 2, 3, 3, 4, 4, 4, 5};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        run_twice(shared_program, 1, layouts[i], SHORT);
        ck_assert_uint_eq(plans_made(), made[i]);
        ck_assert_int_le(plans_held(), 3);
    }
    /* The host's code went with its plan. A GPU's stayed loaded, and was found again. */
    bool on_gpu = options.backend == FW_BACKEND_CUDA;
    ck_assert_uint_eq(fw_program_kernel_count(shared_program), on_gpu ? 4 : 5);
    ck_assert_int_eq(libraries_loaded(), on_gpu ? 4 : 0);
    stop_sharing();
}
END_TEST

START_TEST(a_bad_cap_is_refused) {
    const char *variable = _i ? "FUSEWIRE_PLANS" : "FUSEWIRE_CACHE_BYTES";
    fw_graph *graph = counter_by(1);
    const char *const bad[] = {"-1", "1G", "99999999999999999999"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        setenv(variable, bad[i], 1);
        fw_program *program;
        fw_error error;
        ck_assert_int_eq(fw_compile(graph, NULL, &program, &error), FW_ERR_INVALID);
        ASSERT_CONTAINS(error.message, variable);
    }
    fw_graph_destroy(graph);
}
END_TEST

/* ThreadSanitizer cannot follow the child of a process that has threads. */
START_TEST(a_forked_child_runs_and_compiles) {
    share_a_program(FW_BACKEND_CPU, "2");
    run_twice(shared_program, 1, 0, LONG);
    pid_t child = fork();
    ck_assert_int_ge(child, 0);
    run_twice(shared_program, 1, 0, LONG);
    run_twice(shared_program, 1, 1, LONG);
    stop_sharing();
    if (child == 0) exit(EXIT_SUCCESS); /* which stops the pool */
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("threads");
    TCase *tests = add_case(suite, "threads");
    tcase_add_checked_fixture(tests, scratch_create, scratch_remove);
    tcase_add_loop_test(tests, eight_threads_share_a_program_and_compile_others, 0, backend_count);
    tests = add_case(suite, "one thread");
    tcase_add_loop_test(tests, the_plan_that_was_used_longest_ago_makes_way, 1, backend_count);
    tcase_add_loop_test(tests, a_bad_cap_is_refused, 0, 2);
    if (BUILT_WITH_LLVM && !WITH_THREAD_SANITIZER)
        tcase_add_test(tests, a_forked_child_runs_and_compiles);
    return suite;
}
