/* The thread pool, host memory and the loader's errors. None of this needs LLVM. */
#include "runtime/backend.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cpu/pool.h"
#include "tests/main.h"

#include <fenv.h>
#include <float.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void count_visits(const uint64_t *params, uint64_t first, uint64_t end) {
    atomic_int *visits = (atomic_int *)(uintptr_t)params[0];
    for (uint64_t block = first; block < end; block++) visits[block]++;
    sched_yield();
}

static bool visits_each_block_once(uint64_t blocks, int threads) {
    atomic_int *visits = calloc(blocks + 1, sizeof *visits);
    if (!visits) return false;
    pool_run(count_visits, (uint64_t[]){(uintptr_t)visits}, blocks, threads);
    bool right = true;
    for (uint64_t block = 0; block <= blocks; block++) right &= visits[block] == (block < blocks);
    free(visits);
    return right;
}

START_TEST(every_block_runs_once) {
    static const uint64_t sizes[] = {1, 2, 3, 7, 64, 1001, 100003};
    static const int threads[] = {0, 1, 2, 3, 16, POOL_MAX_THREADS, 2};
    for (size_t t = 0; t < COUNT_OF(threads); t++)
        for (size_t s = 0; s < COUNT_OF(sizes); s++)
            ck_assert(visits_each_block_once(sizes[s], threads[t]));
}
END_TEST

static void *call_repeatedly(void *failures) {
    for (int i = 1; i <= 200; i++) *(atomic_int *)failures += !visits_each_block_once(i, 4);
    return NULL;
}

START_TEST(callers_share_the_pool) {
    atomic_int failures = 0;
    pthread_t callers[4];
    for (size_t i = 0; i < COUNT_OF(callers); i++)
        ck_assert_int_eq(pthread_create(&callers[i], NULL, call_repeatedly, &failures), 0);
    for (size_t i = 0; i < COUNT_OF(callers); i++) pthread_join(callers[i], NULL);
    ck_assert_int_eq(failures, 0);
}
END_TEST

/* Each block of a meeting waits for the others, so it ends only if each has a thread. */
enum { ATTENDEES = 3 };

typedef struct {
    atomic_int arrived, blocking_signals, in_default_environment;
} Meeting;

static bool environment_is_default(void) {
    volatile float least = FLT_TRUE_MIN, one = 1;
    volatile float twice = least + least;
    return twice != 0 && one + FLT_MIN == one;
}

static void attend(const uint64_t *params, uint64_t first, uint64_t end) {
    Meeting *meeting = (Meeting *)(uintptr_t)params[0];
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    meeting->blocking_signals += sigismember(&blocked, SIGINT);
    meeting->in_default_environment += environment_is_default();
    meeting->arrived += (int)(end - first);
    while (meeting->arrived < ATTENDEES) sched_yield();
}

static void hold(Meeting *meeting) {
    pool_run(attend, (uint64_t[]){(uintptr_t)meeting}, ATTENDEES, ATTENDEES);
}

START_TEST(only_workers_block_signals) {
    Meeting meeting = {0};
    hold(&meeting);
    ck_assert_int_eq(meeting.blocking_signals, ATTENDEES - 1);
}
END_TEST

static void flush_subnormals(void) {
    fenv_t environment;
    fegetenv(&environment);
#ifdef __x86_64__
    environment.__mxcsr |= 0x8040;
#else
    environment.__fpcr |= 1 << 24;
#endif
    fesetenv(&environment);
}

START_TEST(blocks_ignore_the_callers_floating_point_state) {
    if (_i == 0) flush_subnormals();
    if (_i == 1) fesetround(FE_UPWARD);
    ck_assert(!environment_is_default());
    Meeting shared = {0}, alone = {0};
    hold(&shared);
    pool_run(attend, (uint64_t[]){(uintptr_t)&alone}, ATTENDEES, 1);
    ck_assert_int_eq(shared.in_default_environment, ATTENDEES);
    ck_assert_int_eq(alone.in_default_environment, 1);
    ck_assert(!environment_is_default());
}
END_TEST

START_TEST(a_forked_child_gets_workers_of_its_own) {
    hold(&(Meeting){0});
    pid_t child = fork();
    ck_assert_int_ge(child, 0);
    Meeting meeting = {0};
    hold(&meeting);
    if (child == 0) _exit(meeting.blocking_signals);
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert(WIFEXITED(status));
    ck_assert_int_eq(WEXITSTATUS(status), ATTENDEES - 1);
    ck_assert_int_eq(meeting.blocking_signals, ATTENDEES - 1);
}
END_TEST

/* A sanitizer or a profiler runs code of its own, under its own locks, as a thread starts. */
typedef void *Body(void *);
static _Atomic(Body *) delayed_body;
static atomic_int still_starting;
static bool threads_start_slowly;

static void *start_slowly(void *argument) {
    usleep(100000);
    still_starting--;
    return atomic_load(&delayed_body)(argument);
}

int real_create(pthread_t *, const pthread_attr_t *, Body *,
                void *) __asm__("__real_pthread_create");
int wrap_create(pthread_t *, const pthread_attr_t *, Body *,
                void *) __asm__("__wrap_pthread_create");
int wrap_create(pthread_t *thread, const pthread_attr_t *attributes, Body *body, void *argument) {
    if (!threads_start_slowly) return real_create(thread, attributes, body, argument);
    delayed_body = body;
    still_starting++;
    return real_create(thread, attributes, start_slowly, argument);
}

START_TEST(no_worker_is_still_starting_when_the_caller_could_fork) {
    threads_start_slowly = true;
    for (int threads = 2; threads <= 8; threads *= 2) {
        ck_assert(visits_each_block_once(8, threads));
        ck_assert_int_eq(still_starting, 0);
    }
    ck_assert(delayed_body != NULL);
}
END_TEST

START_TEST(the_thread_count_follows_affinity_unless_set) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    int threads;
    fw_error error;
    unsetenv("FUSEWIRE_THREADS");
    ck_assert_int_eq(pool_thread_count(&threads, &error), FW_OK);
    ck_assert_int_eq(threads, 1);
    setenv("FUSEWIRE_THREADS", "5", 1);
    ck_assert_int_eq(pool_thread_count(&threads, &error), FW_OK);
    ck_assert_int_eq(threads, 5);
    static const char *const bad[] = {"0", "-1", "257", "two", "2x", "99999999999999999999"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        setenv("FUSEWIRE_THREADS", bad[i], 1);
        ck_assert_int_eq(pool_thread_count(&threads, &error), FW_ERR_INVALID);
        ASSERT_CONTAINS(error.message, "from 1 to 256");
    }
}
END_TEST

START_TEST(host_memory_is_aligned_or_refused) {
    static const size_t sizes[] = {1, 4097, (8 << 20) + 3};
    void *memory;
    fw_error error;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        ck_assert_int_eq(host_allocate(NULL, sizes[i], &memory, &error), FW_OK);
        ck_assert_uint_eq((uintptr_t)memory % 256, 0);
        memset(memory, 1, sizes[i]);
        host_release(NULL, memory);
    }
    ck_assert_int_eq(host_allocate(NULL, SIZE_MAX / 2, &memory, &error), FW_ERR_NO_MEMORY);
}
END_TEST

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* which put off each free */
START_TEST(kept_blocks_make_way_when_memory_is_short) {
    enum { BLOCKS = 4, BLOCK_BYTES = 64 << 20 };
    void *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++)
        ck_assert_int_eq(host_allocate(NULL, BLOCK_BYTES, &blocks[i], NULL), FW_OK);
    for (int i = 0; i < BLOCKS; i++) host_release(NULL, blocks[i]);
    struct rlimit limit;
    ck_assert_int_eq(getrlimit(RLIMIT_DATA, &limit), 0);
    limit.rlim_cur = (rlim_t)(BLOCKS + 1) * BLOCK_BYTES;
    ck_assert_int_eq(setrlimit(RLIMIT_DATA, &limit), 0);
    ck_assert_int_eq(host_allocate(NULL, (size_t)3 * BLOCK_BYTES, blocks, NULL), FW_OK);
    host_release(NULL, blocks[0]);
}
END_TEST
#endif

static const struct {
    const char *path, *advice;
} bad_modules[] = {
    {"/nonexistent/libfusewire-llvm.so", "llvm-19-dev"},
    {"libm.so.6", "of this build of Fusewire"},
};

START_TEST(a_missing_or_foreign_module_is_unavailable) {
    setenv("FUSEWIRE_LLVM_MODULE", bad_modules[_i].path, 1);
    Target target = {0};
    fw_error error;
    void *code;
    char line[128], *text;
    ck_assert_int_eq(cpu_backend.open(&(Queue){0}, &target, &error), FW_ERR_UNAVAILABLE);
    ck_assert_int_eq(cpu_backend.compile(&(KirModule){0}, &target, &code, &error),
                     FW_ERR_UNAVAILABLE);
    ck_assert_int_eq(cpu_emit_llvm(&(KirModule){0}, &text, &error), FW_ERR_UNAVAILABLE);
    ck_assert_int_eq(cpu_describe(line, sizeof line, &error), FW_ERR_UNAVAILABLE);
    ASSERT_CONTAINS(error.message, bad_modules[_i].path);
    ASSERT_CONTAINS(error.message, bad_modules[_i].advice);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cpu host");
    TCase *tests = add_case(suite, "host");
    tcase_add_test(tests, every_block_runs_once);
    tcase_add_test(tests, callers_share_the_pool);
    tcase_add_test(tests, only_workers_block_signals);
    tcase_add_loop_test(tests, blocks_ignore_the_callers_floating_point_state, 0, 2);
    tcase_add_test(tests, a_forked_child_gets_workers_of_its_own);
    tcase_add_test(tests, no_worker_is_still_starting_when_the_caller_could_fork);
    tcase_add_test(tests, the_thread_count_follows_affinity_unless_set);
    tcase_add_test(tests, host_memory_is_aligned_or_refused);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    tcase_add_test(tests, kept_blocks_make_way_when_memory_is_short);
#endif
    tcase_add_loop_test(tests, a_missing_or_foreign_module_is_unavailable, 0,
                        COUNT_OF(bad_modules));
    return suite;
}
