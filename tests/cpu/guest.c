/* The CPU back end in a process that has another LLVM, forbids new code, or has small stacks. */
#include "fusewire.h"
#include "tests/main.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SIDE = 256 };

static fw_program *program;
static fw_error error;

static fw_status transpose(void) {
    static const char text[] =
        "fusion f(x: f64[N, N]) {\n y = neg(permute(x, dims=[1, 0]))\n return y\n}";
    static double x[SIDE][SIDE] = {{0, 5}}, y[SIDE][SIDE];
    if (!program) {
        fw_graph *graph;
        ck_assert_int_eq(fw_graph_parse(text, strlen(text), NULL, &graph, &error), FW_OK);
        ck_assert_int_eq(fw_compile(graph, NULL, &program, &error), FW_OK);
        fw_graph_destroy(graph);
    }
    int64_t shape[] = {SIDE, SIDE};
    fw_tensor in = {x, {FW_DEVICE_CPU, 0}, 2, {FW_TYPE_FLOAT, 64, 1}, shape, NULL, 0}, out = in;
    out.data = y;
    fw_status status =
        fw_run(program, &(fw_call){sizeof(fw_call), &in, 1, .outputs = &out, 1}, &error);
    if (status == FW_OK) ck_assert_double_eq(y[1][0], -5);
    return status;
}

START_TEST(another_llvm_may_be_local_or_come_later) {
    ck_assert(dlopen(OTHER_LLVM, RTLD_NOW | RTLD_LOCAL));
    ck_assert_int_eq(transpose(), FW_OK);
    ck_assert(dlopen(OTHER_LLVM, RTLD_NOW | RTLD_GLOBAL));
    fw_program_destroy(program);
    program = NULL;
    ck_assert_int_eq(transpose(), FW_OK);
}
END_TEST

START_TEST(a_global_llvm_that_came_first_is_named) {
    ck_assert(dlopen(OTHER_LLVM, RTLD_NOW | RTLD_GLOBAL));
    ck_assert_int_eq(transpose(), FW_ERR_UNAVAILABLE);
    ASSERT_CONTAINS(error.message, OTHER_LLVM);
}
END_TEST

static int refusal; /* of executable memory */

FW_API int guarded_mprotect(void *address, size_t bytes, int protection) __asm__("mprotect");
int guarded_mprotect(void *address, size_t bytes, int protection) {
    if (!refusal || !(protection & PROT_EXEC))
        return (int)syscall(SYS_mprotect, address, bytes, protection);
    errno = refusal;
    return -1;
}

START_TEST(a_refusal_of_memory_for_code_is_no_internal_error) {
    refusal = _i ? ENOMEM : EACCES;
    ck_assert_int_eq(transpose(), _i ? FW_ERR_NO_MEMORY : FW_ERR_UNAVAILABLE);
    refusal = 0;
    ck_assert_int_eq(transpose(), FW_OK);
}
END_TEST

#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) /* where a stack can be small enough */
enum { NEIGHBOUR_BYTES = 1 << 20 };

static char *neighbour;

static void judge_overflow(int signal) {
    (void)signal;
    for (size_t i = 0; i < NEIGHBOUR_BYTES; i++)
        if (neighbour[i]) _exit(EXIT_FAILURE);
    _exit(SIGSEGV);
}

static void *overflow(void *unused) {
    static char spare[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, NULL);
    transpose();
    return unused;
}

START_TEST(a_stack_that_is_too_small_faults_before_it_harms_its_neighbour) {
    setenv("FUSEWIRE_THREADS", "1", 1);
    ck_assert_int_eq(transpose(), FW_OK);
    size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = (size_t)PTHREAD_STACK_MIN + (32 << 10);
    neighbour = mmap(NULL, NEIGHBOUR_BYTES + page + bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert(neighbour != MAP_FAILED &&
              mprotect(neighbour + NEIGHBOUR_BYTES, page, PROT_NONE) == 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = judge_overflow, .sa_flags = SA_ONSTACK},
              NULL);
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, neighbour + NEIGHBOUR_BYTES + page, bytes);
    ck_assert_int_eq(pthread_create(&thread, &attributes, overflow, NULL), 0);
    pthread_join(thread, NULL);
}
END_TEST
#endif

Suite *test_suite(void) {
    Suite *suite = suite_create("cpu guest");
    TCase *tests = add_case(suite, "guest");
    tcase_add_test(tests, another_llvm_may_be_local_or_come_later);
    tcase_add_test(tests, a_global_llvm_that_came_first_is_named);
    tcase_add_loop_test(tests, a_refusal_of_memory_for_code_is_no_internal_error, 0, 2);
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) /* where a stack can be small enough */
    tcase_add_exit_test(tests, a_stack_that_is_too_small_faults_before_it_harms_its_neighbour,
                        SIGSEGV);
#endif
    return suite;
}
