/* PTX that Fusewire did not make: nvcc's, for the kernels of foreign.cu. */
#include "tests/sim/harness.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

enum { BLOCKS = 3, THREADS = 64, COUNT = BLOCKS * THREADS };

static int x[COUNT];

/* Of the aligned group of `size` elements that holds element i. */
static int group_sum(int i, int size) {
    int sum = 0;
    for (int j = 0; j < size; j++) sum += x[i - i % size + j];
    return sum;
}

/* Of the elements up to i in its group, that agree with it in the `label` bits. */
static int running_sum(int i, int size, int label) {
    int sum = 0;
    for (int j = i - i % size; j <= i; j++) sum += (x[j] ^ x[i]) & label ? 0 : x[j];
    return sum;
}

static int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static double grid_sync(int i) { return x[COUNT - 1 - (i + THREADS) % COUNT]; }
static double tile_reduce(int i) { return 1.5 * group_sum(i, 16); }
static double other_warp(int i) { return x[i ^ 32]; }
static double block_sum(int i) { return group_sum(i, THREADS); }
static double grid_sum(int i) { return group_sum(i, COUNT); }
static double labeled_scan(int i) { return running_sum(i, 32, 3); }
static double block_scan(int i) { return running_sum(i, THREADS, 0); }

static double block_sort(int i) {
    int sorted[THREADS];
    memcpy(sorted, &x[i - i % THREADS], sizeof sorted);
    qsort(sorted, THREADS, sizeof *sorted, ascending);
    return sorted[i % THREADS];
}

static double halves(int i) {
    double v = x[i];
    return fmax(2 * v + 1, -v) + fmax(1 - 2 * v, v) + (2 * fabs(v) - (v > 0)) / 4;
}

static double half_functions(int i) {
    double v = x[i] / 64.0;
    return 2 * exp(v) + sqrt(fabs(v)) + cos(v);
}

static double double_functions(int i) {
    double v = x[i];
    return sin(v * 1e20) + pow(1.01, v) + erf(v / 50) + log1p(v * v) + atan2(v, 3) + cbrt(v) +
           fmod(v, 7.5) + tgamma(2 + v / 101);
}

static double float_functions(int i) {
    double v = x[i];
    return sin(v / 32) + pow(1.01F, v) + erf(v / 50) + log1p(v * v) + tanh(v / 40) + cbrt(v) +
           fmod(v, 7.5) + 1 / sqrt(1 + v * v);
}

static double wide_integers(int i) {
    __extension__ __int128 wide = (__int128)x[i] * 0x123456789ABCDEF * 1000003;
    return (int)(wide / (x[0] * 2 + 1001) % 9973) + __builtin_popcountll((uint64_t)(wide >> 20)) +
           (x[i] ? __builtin_clz((unsigned)x[i]) : 32);
}

static double function_calls(int i) {
    int calls = 1 + i % 2;
    return (1 + calls) + x[i] * 2 * calls + 10 * (1 + i % 3) + calls;
}

static double module_variables(int i) {
    static const int primes[] = {2, 3, 5, 7, 11};
    return primes[i % 5] + (i % 2 ? "wire" : "fuse")[i % 4] + i % 7 * (i % 7) + 9;
}

static double histogram(int i) {
    int count = 0;
    for (int j = i - i % THREADS, end = j + THREADS; j < end; j++)
        count += ((x[j] & 7) == (x[i] & 7)) + (x[j] > 0);
    return count;
}

static const struct {
    const char *kernel;
    double (*expected)(int i);
    double tolerance;
} kernels[] = {
    {"grid_sync", grid_sync, 0},
    {"tile_reduce", tile_reduce, 0},
    {"wide_tile_sync", other_warp, 0},
    {"labeled_scan", labeled_scan, 0},
    {"cub_reduce", block_sum, 0},
    {"cub_scan", block_scan, 0},
    {"cub_sort", block_sort, 0},
    {"halves", halves, 0},
    {"half_functions", half_functions, 0.02},
    {"double_functions", double_functions, 1e-13},
    {"float_functions", float_functions, 1e-5},
    {"wide_integers", wide_integers, 0},
    {"function_calls", function_calls, 0},
    {"module_variables", module_variables, 0},
    {"histogram", histogram, 0},
    {"chained_total", grid_sum, 0},
};

/* From sm_100 on, nvcc has a newer code generator. */
static const char *const flags[] = {"-arch=sm_80 -lineinfo", "-arch=sm_100 --use_fast_math"};
static fw_sim_module *modules[COUNT_OF(flags)];

START_TEST(it_runs_cleanly_and_matches_the_host) {
    size_t build = _i / COUNT_OF(kernels), k = _i % COUNT_OF(kernels);
    for (int order = 0; order < ORDER_COUNT; order++) {
        double y[COUNT];
        int scratch[COUNT] = {0};
        simulate_cleanly(modules[build], (Run){kernels[k].kernel,
                                               BLOCKS,
                                               THREADS,
                                               {BUFFER(x, FW_SIM_READ_ONLY),
                                                BUFFER(y, FW_SIM_UNWRITTEN), BUFFER(scratch, 0)},
                                               .cooperative = true,
                                               .options = order_options(order)});
        for (int i = 0; i < COUNT; i++)
            ck_assert_msg(fabs(y[i] - kernels[k].expected(i)) <= kernels[k].tolerance,
                          "%s with %s, order %d: y[%d] is %.17g, not %.17g", kernels[k].kernel,
                          flags[build], order, i, y[i], kernels[k].expected(i));
    }
}
END_TEST

/* In the toolkit's reduction over several warps, lane 0 acquires and then tells the other lanes by
 * a shuffle. PTX promises no order for that, so only the values are judged. */
START_TEST(a_wide_tile_reduces_rightly) {
    double y[COUNT];
    int scratch[COUNT];
    Run run = {"wide_tile_reduce",
               BLOCKS,
               THREADS,
               {BUFFER(x, 0), BUFFER(y, 0), BUFFER(scratch, 0)},
               .options = order_options(_i)};
    run.options.no_race_detection = true;
    simulate_cleanly(modules[0], run);
    for (int i = 0; i < COUNT; i++) ck_assert_double_eq(y[i], block_sum(i));
}
END_TEST

START_TEST(a_grid_sync_traps_without_a_cooperative_launch) {
    double y[COUNT];
    int scratch[COUNT];
    Run run = {"grid_sync", BLOCKS, THREADS,
               .buffers = {BUFFER(x, 0), BUFFER(y, 0), BUFFER(scratch, 0)}};
    fw_sim_report *report = simulate(modules[0], run);
    ck_assert_uint_eq(report->finding_count, 1);
    ck_assert_int_eq(report->findings[0]->kind, FW_SIM_TRAP);
    /* With no source given, the file keeps its folder. */
    ASSERT_CONTAINS(report->findings[0]->sites[0]->file, "tests/sim/kernels/foreign.cu");
    fw_sim_report_destroy(report);
}
END_TEST

/* nvcc reads its output back, so that must be a file. */
static fw_sim_module *compile(const char *options) {
    char path[] = "/tmp/fusewire-foreign-XXXXXX", command[200];
    int file = mkstemp(path);
    if (file < 0) abort();
    close(file);
    snprintf(command, sizeof command, "nvcc -ptx %s tests/sim/kernels/foreign.cu -o %s", options,
             path);
    char *ptx = system(command) == 0 ? read_text(path) : NULL;
    remove(path);
    if (!ptx) exit(EXIT_FAILURE); /* nvcc has said why */
    fw_sim_module *module = load_ptx(ptx, NULL);
    free(ptx);
    return module;
}

Suite *test_suite(void) {
    if (system("nvcc --list-gpu-arch 2>/dev/null | grep -q compute_100") != 0)
        skip_program("no nvcc that knows sm_100 is on the path");
    for (size_t i = 0; i < COUNT_OF(flags); i++) modules[i] = compile(flags[i]);
    for (int i = 0; i < COUNT; i++) x[i] = i * i * 37 % 101 - 50;
    Suite *suite = suite_create("foreign kernels");
    TCase *tcase = add_case(suite, "nvcc");
    tcase_add_loop_test(tcase, it_runs_cleanly_and_matches_the_host, 0,
                        COUNT_OF(flags) * COUNT_OF(kernels));
    tcase_add_loop_test(tcase, a_wide_tile_reduces_rightly, 0, ORDER_COUNT);
    tcase_add_test(tcase, a_grid_sync_traps_without_a_cooperative_launch);
    return suite;
}
