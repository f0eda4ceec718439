/* What a host program may do round a call: exit, cancel the thread, or make stacks small. Each test
 * is a process of its own. */
#include "runtime/os/exit.h"
#include "runtime/os/thread.h"
#include "tests/host/backends.h"
#include "tests/main.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { AS_EXPECTED = 42 }; /* an exit status */

static fw_backend backend;
static fw_error error;

static fw_program *adder(int step) {
    char text[64];
    snprintf(text, sizeof text, "fusion f(x: i32[]) {\n  update x = add(x, %d)\n}\n", step);
    fw_graph *graph;
    fw_program *program;
    ck_assert_int_eq(fw_graph_parse(text, strlen(text), NULL, &graph, &error), FW_OK);
    fw_options options = {sizeof options, .backend = backend};
    ck_assert_int_eq(fw_compile(graph, &options, &program, &error), FW_OK);
    fw_graph_destroy(graph);
    return program;
}

static int32_t *total;
static fw_program *add_one, *add_ten;

static fw_status run(fw_program *program) {
    fw_tensor x = {total, device_of(backend), .dtype = {FW_TYPE_INT, 32, 1}};
    /* CU_STREAM_LEGACY, which a back end on the host must ignore. */
    fw_call call = {sizeof call, &x, .input_count = 1, .stream = (void *)1};
    return fw_run(program, &call, &error);
}

static void set_up(int which) {
    setenv("FUSEWIRE_CACHE_DIR", "/dev/null/none", 1);
    backend = use_backend(backends[which]);
    total = allocate_for(backend, sizeof *total);
    *total = 0;
    add_one = adder(1);
    add_ten = adder(10);
}

/* Exits */

static void run_at_exit(void) {
    bool is_right = run(add_one) == FW_OK && run(add_ten) == FW_ERR_UNAVAILABLE &&
                    strstr(error.message, "exiting") && *total == 2;
    fw_program_destroy(add_one);
    fw_program_destroy(add_ten);
    _exit(is_right ? AS_EXPECTED : EXIT_FAILURE);
}

START_TEST(an_exit_handler_may_run_and_destroy_but_not_compile) {
    atexit(run_at_exit);
    set_up(_i);
    ck_assert_int_eq(run(add_one), FW_OK);
    exit(EXIT_FAILURE);
}
END_TEST

static ExitGuard guard;
static atomic_bool has_begun, has_ended;

static void *compile_slowly(void *unused) {
    exit_delay(&guard, NULL);
    has_begun = true;
    usleep(100000);
    has_ended = true;
    exit_allow(&guard);
    return unused;
}

static void destroy_globals(void) { _exit(has_ended ? AS_EXPECTED : EXIT_FAILURE); }

START_TEST(an_exit_waits_for_other_threads_but_not_for_its_own) {
    atexit(destroy_globals);
    pthread_t thread;
    ck_assert(thread_start(&thread, compile_slowly, NULL));
    while (!has_begun) usleep(100);
    if (_i) ck_assert_int_eq(exit_delay(&guard, NULL), FW_OK);
    exit(EXIT_FAILURE);
}
END_TEST

static void *compile_for_ever(void *unused) {
    exit_delay(&guard, NULL);
    return unused;
}

static void end_as_expected(void) { _exit(AS_EXPECTED); }

START_TEST(a_forked_child_does_not_wait_for_its_parents_threads) {
    atexit(end_as_expected);
    pthread_t thread;
    ck_assert(thread_start(&thread, compile_for_ever, NULL));
    pthread_join(thread, NULL);
    if (fork() == 0) exit(EXIT_FAILURE);
    int status;
    _exit(wait(&status) > 0 ? WEXITSTATUS(status) : EXIT_FAILURE);
}
END_TEST

/* Threads */

static void *run_when_cancelled(void *status) {
    pthread_cancel(pthread_self());
    *(fw_status *)status = run(add_one);
    pthread_testcancel();
    return NULL;
}

START_TEST(a_cancellation_waits_for_the_end_of_a_call) {
    set_up(_i);
    pthread_t thread;
    fw_status status = FW_ERR_INTERNAL;
    void *outcome;
    ck_assert(thread_start(&thread, run_when_cancelled, &status));
    pthread_join(thread, &outcome);
    ck_assert(outcome == PTHREAD_CANCELED && status == FW_OK);
    ck_assert_int_eq(run(add_one), FW_OK);
    ck_assert_int_eq(*total, 2);
}
END_TEST

static void *look_round(void *is_right) {
    pthread_attr_t own;
    size_t bytes = 0;
    sigset_t blocked;
    pthread_getattr_np(pthread_self(), &own);
    pthread_attr_getstacksize(&own, &bytes);
    pthread_attr_destroy(&own);
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    *(bool *)is_right = bytes >= 4 << 20 && sigismember(&blocked, SIGTERM);
    return NULL;
}

START_TEST(our_threads_take_no_signals_and_ignore_a_small_default_stack) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    ck_assert_int_eq(pthread_setattr_default_np(&small), 0);
    pthread_t thread;
    bool is_right = false;
    ck_assert(thread_start(&thread, look_round, &is_right));
    pthread_join(thread, NULL);
    ck_assert(is_right);
}
END_TEST

Suite *test_suite(void) {
    setenv("CK_FORK", "yes", 1);
    Suite *suite = suite_create("process");
    TCase *tests = add_case(suite, "process");
    tcase_add_loop_exit_test(tests, an_exit_handler_may_run_and_destroy_but_not_compile,
                             AS_EXPECTED, 1, backend_count);
    tcase_add_loop_exit_test(tests, an_exit_waits_for_other_threads_but_not_for_its_own,
                             AS_EXPECTED, 0, 2);
    tcase_add_exit_test(tests, a_forked_child_does_not_wait_for_its_parents_threads, AS_EXPECTED);
    tcase_add_loop_test(tests, a_cancellation_waits_for_the_end_of_a_call, 1, backend_count);
    tcase_add_test(tests, our_threads_take_no_signals_and_ignore_a_small_default_stack);
    return suite;
}
