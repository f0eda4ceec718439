/* Order between blocks: a reduction that is read too early, and Fusewire's own semaphore. */
#include "runtime/exec/run.h"
#include "tests/sim/harness.h"

#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>

/* A row maximum, read across blocks */

enum { N = 40 };

static fw_sim_module *row_maximum;
static int ab[2][N][N], s[N][N], state[N + 1], out[N][N];

static void fill_matrices(void) {
    for (int i = 0; i < 2 * N * N; i++) ab[i / (N * N)][i / N % N][i % N] = i * i % 23 - 11;
    for (int i = 0; i <= N; i++) state[i] = i < N ? INT_MIN : 0;
}

static Run on_matrices(const char *kernel, int order) {
    return (Run){kernel,
                 N,
                 N,
                 {BUFFER(ab, FW_SIM_READ_ONLY), BUFFER(s, 0), BUFFER(state, 0), BUFFER(out, 0)},
                 .options = order_options(order)};
}

static int product(int i, int j) {
    int sum = 0;
    for (int k = 0; k < N; k++) sum += ab[0][i][k] * ab[1][k][j];
    return sum;
}

static int count_wrong(void) {
    int wrong = 0;
    for (int j = 0; j < N; j++) {
        int most = INT_MIN;
        for (int k = 0; k < N; k++) most = product(j, k) > most ? product(j, k) : most;
        for (int i = 0; i < N; i++) wrong += out[i][j] != product(i, j) + most;
    }
    return wrong;
}

START_TEST(a_block_barrier_is_reported) {
    fill_matrices();
    fw_sim_report *report = simulate(row_maximum, on_matrices("with_block_barrier", _i));
    ck_assert_msg(report->finding_count == 1, "%s", report->text);
    const fw_sim_finding *found = report->findings[0];
    ck_assert_int_eq(found->kind, FW_SIM_RACE);
    ck_assert_str_eq(found->argument, "state");
    ck_assert_uint_ne(found->sites[0]->block[0], found->sites[1]->block[0]);
    ASSERT_CONTAINS(found->text, "atomicMax(&row_max[I], sum);");
    ASSERT_CONTAINS(found->text, "+ row_max[J];");
    ck_assert_int_gt(count_wrong(), 0);
    fw_sim_report_destroy(report);
}
END_TEST

START_TEST(a_grid_barrier_is_clean) {
    fill_matrices();
    Run run = on_matrices("with_grid_barrier", _i);
    run.cooperative = true;
    simulate_cleanly(row_maximum, run);
    ck_assert_int_eq(count_wrong(), 0);
}
END_TEST

START_TEST(two_kernels_are_clean) {
    fill_matrices();
    fw_sim_memory *memory = memory_for(on_matrices(NULL, _i));
    const char *kernels[] = {"first_of_two", "second_of_two"};
    for (size_t k = 0; k < COUNT_OF(kernels); k++) {
        fw_sim_report *report = simulate_on(memory, row_maximum, on_matrices(kernels[k], _i));
        ck_assert_str_eq(report->text, "");
        fw_sim_report_destroy(report);
    }
    ck_assert_int_eq(count_wrong(), 0);
    fw_sim_memory_destroy(memory);
}
END_TEST

START_TEST(a_grid_barrier_deadlocks_unless_all_blocks_are_resident) {
    fill_matrices();
    Run run = on_matrices("with_grid_barrier", _i);
    run.options.resident_blocks = N - 1;
    fw_sim_report *report = simulate(row_maximum, run);
    ck_assert_uint_eq(report->finding_count, 1);
    ck_assert_int_eq(report->findings[0]->kind, FW_SIM_DEADLOCK);
    ASSERT_CONTAINS(report->text, "no room for the others");
    fw_sim_report_destroy(report);
}
END_TEST

/* The counter fusion */

static const char counter_path[] = "examples/counter_axpy.fw";
static fw_graph *counter_graph;

/* The linker sends each fw_sim_module_load here, so that the runtime can launch altered PTX. */
__typeof__(fw_sim_module_load) load_as_given __asm__("__real_fw_sim_module_load");
__typeof__(fw_sim_module_load) load_altered __asm__("__wrap_fw_sim_module_load");
static char *altered_ptx;

fw_status load_altered(const char *ptx, size_t length, const char *source, fw_sim_module **module,
                       fw_error *error) {
    if (altered_ptx) return load_as_given(altered_ptx, strlen(altered_ptx), source, module, error);
    return load_as_given(ptx, length, source, module, error);
}

typedef struct {
    const char *from, *to;
} Alteration;

static void alter_ptx(const fw_options *options, const fw_call *call, Alteration alteration) {
    char *ptx;
    fw_error error;
    ck_assert_msg(fw_emit(counter_graph, options, call, "ptx", 0, &ptx, &error) == FW_OK, "%s",
                  error.message);
    const char *at = strstr(ptx, alteration.from);
    ck_assert_msg(at, "the PTX has no %s", alteration.from);
    ck_assert_int_gt(asprintf(&altered_ptx, "%.*s%s%s", (int)(at - ptx), ptx, alteration.to,
                              at + strlen(alteration.from)),
                     0);
    fw_text_free(ptx);
}

/* The values must be right whatever the status: a race is found without going wrong. */
static fw_status run_counter(int64_t size, const Alteration *alteration, fw_sim_options options,
                             fw_error *error) {
    float *memory = calloc((size_t)size, 3 * sizeof(float)), c = 2;
    ck_assert_ptr_nonnull(memory);
    float *a = memory, *b = a + size, *result = b + size;
    for (int64_t i = 0; i < size; i++) a[i] = (float)i, b[i] = (float)(i % 5);
    fw_tensor tensors[4];
    float *data[] = {a, b, &c, result};
    for (int i = 0; i < 4; i++)
        tensors[i] = (fw_tensor){
            data[i], {FW_DEVICE_CPU, 0}, i != 2, {FW_TYPE_FLOAT, 32, 1}, .shape = &size};
    options.struct_size = sizeof options;
    fw_call call = {sizeof call, tensors, 3, .outputs = &tensors[3], 1};
    fw_options simulated = {sizeof simulated, .backend = FW_BACKEND_SIM};
    if (alteration) alter_ptx(&simulated, &call, *alteration);
    fw_program *program;
    ck_assert_int_eq(fw_compile(counter_graph, &simulated, &program, error), FW_OK);
    fw_status status = program_run(program, &call, &options, error);
    int64_t wrong = c != 3;
    for (int64_t i = 0; i < size; i++) wrong += result[i] != a[i] + b[i] * 3;
    ck_assert_int_eq(wrong, 0);
    fw_program_destroy(program);
    free(memory);
    free(altered_ptx);
    altered_ptx = NULL;
    return status;
}

enum { SEVERAL_BLOCKS = 20001 };

START_TEST(the_semaphore_is_clean) {
    const Alteration none = {".acq_rel.gpu", ".acq_rel.gpu"};
    fw_error error;
    ck_assert_msg(run_counter(SEVERAL_BLOCKS, &none, order_options(_i), &error) == FW_OK, "%s",
                  error.message);
}
END_TEST

static const Alteration weakenings[] = {
    {".acq_rel.gpu", ".acquire.gpu"},
    {".acq_rel.gpu", ".release.gpu"},
    {".acq_rel.gpu", ".relaxed.gpu"},
    {".acq_rel.gpu", ".acq_rel.cta"},
};

START_TEST(a_weakened_semaphore_is_reported) {
    for (int order = 0; order < ORDER_COUNT; order++) {
        fw_error error;
        ck_assert_int_eq(run_counter(SEVERAL_BLOCKS, &weakenings[_i], order_options(order), &error),
                         FW_ERR_FINDING);
        ASSERT_CONTAINS(error.message, "nothing orders these accesses to c[]");
        ASSERT_CONTAINS(error.message, "\n    fusewire.cu:");
    }
}
END_TEST

/* Processor time, so that a busy machine does not fail it. Sanitizers multiply both costs. */
START_TEST(a_million_elements_fit_the_budget) {
    fw_error error;
    ck_assert_msg(run_counter(1 << 20, NULL, order_options(0), &error) == FW_OK, "%s",
                  error.message);
#ifndef __SANITIZE_ADDRESS__
    struct rusage usage;
    ck_assert_int_eq(getrusage(RUSAGE_SELF, &usage), 0);
    ck_assert_int_lt(usage.ru_utime.tv_sec, 2);
    ck_assert_int_lt(usage.ru_maxrss, 500 * 1000 * 1000 / 1024);
#endif
}
END_TEST

Suite *test_suite(void) {
    row_maximum = load_cuda_file("", "tests/sim/kernels/ordering.cu");
    char *text = read_text(counter_path);
    if (fw_graph_parse(text, strlen(text), counter_path, &counter_graph, NULL) != FW_OK) abort();
    free(text);
    Suite *suite = suite_create("order between blocks");
    TCase *tcase = add_case(suite, "row maximum");
    tcase_add_loop_test(tcase, a_block_barrier_is_reported, 0, ORDER_COUNT);
    tcase_add_loop_test(tcase, a_grid_barrier_is_clean, 0, ORDER_COUNT);
    tcase_add_loop_test(tcase, two_kernels_are_clean, 0, ORDER_COUNT);
    tcase_add_loop_test(tcase, a_grid_barrier_deadlocks_unless_all_blocks_are_resident, 0,
                        ORDER_COUNT);
    tcase = add_case(suite, "counter");
    tcase_add_loop_test(tcase, the_semaphore_is_clean, 0, ORDER_COUNT);
    tcase_add_loop_test(tcase, a_weakened_semaphore_is_reported, 0, COUNT_OF(weakenings));
    tcase_add_test(tcase, a_million_elements_fit_the_budget);
    return suite;
}
