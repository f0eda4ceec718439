/* The counter fusion through the public API, with many blocks on many threads. */
#include "fusewire.h"
#include "support/context.h"
#include "tests/main.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Odd, so that the last block has a tail. Every value below is exact in f32. */
enum { ELEMENTS = (1 << 20) + 37, RUNS = 100 };

static fw_program *compile(const char *text) {
    fw_graph *graph;
    fw_program *program;
    fw_error error;
    ck_assert_msg(fw_graph_parse(text, strlen(text), NULL, &graph, &error) == FW_OK, "%s",
                  error.message);
    fw_options options = {.struct_size = sizeof options, .backend = FW_BACKEND_CPU};
    ck_assert_msg(fw_compile(graph, &options, &program, &error) == FW_OK, "%s", error.message);
    fw_graph_destroy(graph);
    return program;
}

static fw_tensor tensor(float *data, int rank) {
    static int64_t shape[] = {ELEMENTS};
    return (fw_tensor){data, {FW_DEVICE_CPU, 0}, rank, {FW_TYPE_FLOAT, 32, 1}, shape, NULL, 0};
}

static void run(fw_program *program, const fw_tensor *inputs, size_t count, fw_tensor output) {
    fw_call call = {.struct_size = sizeof call,
                    .inputs = inputs,
                    .input_count = count,
                    .outputs = &output,
                    .output_count = 1};
    fw_error error;
    if (fw_run(program, &call, &error) != FW_OK) ck_abort_msg("%s", error.message);
}

static const char counter_axpy[] = "fusion counter_axpy(a: f32[N], b: f32[N], c: f32[]) {\n"
                                   "  step = add(c, 1.0)\n"
                                   "  out = add(a, mul(b, step))\n"
                                   "  update c = step\n"
                                   "  return out\n"
                                   "}\n";

static void *count_steps(void *program) {
    float *a = malloc(sizeof(float) * 3 * ELEMENTS), c = 0;
    ck_assert_ptr_nonnull(a);
    float *b = a + ELEMENTS, *out = b + ELEMENTS;
    for (int i = 0; i < ELEMENTS; i++) {
        a[i] = (float)i;
        b[i] = (float)(1 + i % 7);
    }
    for (int step = 1; step <= RUNS; step++) {
        run(program, (fw_tensor[]){tensor(a, 1), tensor(b, 1), tensor(&c, 0)}, 3, tensor(out, 1));
        ck_assert_float_eq(c, (float)step);
        for (int i = 0; i < ELEMENTS; i++)
            if (out[i] != a[i] + b[i] * c) ck_abort_msg("step %d: out[%d] = %g", step, i, out[i]);
    }
    free(a);
    return NULL;
}

static const char *const thread_counts[] = {"1", "2", "7"};

START_TEST(every_block_reads_the_counter_before_it_changes) {
    setenv("FUSEWIRE_THREADS", thread_counts[_i], 1);
    fw_program *program = compile(counter_axpy);
    count_steps(program);
    fw_program_destroy(program);
}
END_TEST

START_TEST(two_callers_share_a_program) {
    setenv("FUSEWIRE_THREADS", "4", 1);
    fw_program *program = compile(counter_axpy);
    pthread_t other;
    ck_assert_int_eq(pthread_create(&other, NULL, count_steps, program), 0);
    count_steps(program);
    pthread_join(other, NULL);
    fw_program_destroy(program);
}
END_TEST

Suite *test_suite(void) {
    if (!BUILT_WITH_LLVM) skip_program("this build has no LLVM");
    Suite *suite = suite_create("cpu counter");
    TCase *tests = add_case(suite, "counter");
    tcase_add_loop_test(tests, every_block_reads_the_counter_before_it_changes, 0,
                        COUNT_OF(thread_counts));
    tcase_add_test(tests, two_callers_share_a_program);
    return suite;
}
