/* Tensors that are not aligned to their elements, on each back end. The random graphs of the judges
 * move whole storages; here results move too, and so do tensors that share bytes. */
#include "support/context.h"
#include "tests/host/backends.h"
#include "tests/main.h"

#include <stdio.h>
#include <string.h>

enum { BYTES = 1 << 16, APART = BYTES / 4 };

static fw_error error;
#define OK(call) ck_assert_msg((call) == FW_OK, "%s", error.message)

static const fw_dtype f32 = {FW_TYPE_FLOAT, 32, 1};
static fw_backend backend;
static char *memory, expected[BYTES];
static fw_graph *graph;

static void start(int number) {
    backend = use_backend(backends[number]);
    memory = allocate_for(backend, BYTES);
    for (int i = 0; i < BYTES; i++) memory[i] = expected[i] = (char)((int64_t)i * i / 7 + i);
}

static void end(void) {
    fw_graph_destroy(graph);
    free_for(backend, memory);
}

static fw_program *compile(const char *text, fw_on_hazard on_hazard) {
    fw_program *program;
    fw_graph_destroy(graph);
    OK(fw_graph_parse(text, strlen(text), NULL, &graph, &error));
    OK(fw_compile(graph, &(fw_options){sizeof(fw_options), on_hazard, .backend = backend}, &program,
                  &error));
    return program;
}

static fw_tensor tensor(int at, fw_dtype dtype, int rank, const int64_t *shape,
                        const int64_t *strides) {
    return (fw_tensor){memory,           device_of(backend), rank,        dtype,
                       (int64_t *)shape, (int64_t *)strides, (uint64_t)at};
}

static void run(fw_program *program, const fw_call *call) {
    OK(fw_run(program, call, &error));
    OK(fw_synchronize(device_of(backend), NULL, &error));
    int right = 0;
    while (right < BYTES && memory[right] == expected[right]) right++;
    ck_assert_msg(right == BYTES, "byte %d is wrong", right);
}

static void put(char *base, int at, int index, float value) {
    memcpy(base + at + index * sizeof value, &value, sizeof value);
}

/* One program takes aligned and unaligned calls in turn. */
START_TEST(each_width_is_read_updated_and_returned) {
    static const struct {
        const char *name;
        fw_dtype dtype;
    } types[] = {{"i16", {FW_TYPE_INT, 16, 1}},     {"f16", {FW_TYPE_FLOAT, 16, 1}},
                 {"bf16", {FW_TYPE_BFLOAT, 16, 1}}, {"f32", {FW_TYPE_FLOAT, 32, 1}},
                 {"i64", {FW_TYPE_INT, 64, 1}},     {"f64", {FW_TYPE_FLOAT, 64, 1}},
                 {"u16", {FW_TYPE_UINT, 16, 1}},    {"u64", {FW_TYPE_UINT, 64, 1}}};
    const int64_t count = 37, backwards = -2, sparse = 3;
    start(_i);
    for (size_t t = 0; t < COUNT_OF(types); t++) {
        char text[200];
        snprintf(text, sizeof text, "fusion f(x: %s[N], y: %s[N]) {\n update x = y\n return x\n}\n",
                 types[t].name, types[t].name);
        fw_program *program = compile(text, FW_ON_HAZARD_REPAIR);
        int bytes = types[t].dtype.bits / 8;
        for (int shift = 0; shift < 4; shift++) {
            int x = shift, y = APART + shift % 2, out = 2 * APART + shift;
            for (int i = 0; i < BYTES; i++) /* no NaN */
                memory[i] = expected[i] = (char)(((int64_t)i * i / 7 + i + shift) & 0xBF);
            for (int64_t i = 0; i < count; i++) {
                memcpy(expected + out + i * sparse * bytes, memory + x + i * bytes, bytes);
                memcpy(expected + x + i * bytes, memory + y + i * backwards * bytes, bytes);
            }
            fw_tensor inputs[] = {tensor(x, types[t].dtype, 1, &count, NULL),
                                  tensor(y, types[t].dtype, 1, &count, &backwards)};
            fw_tensor output = tensor(out, types[t].dtype, 1, &count, &sparse);
            run(program,
                &(fw_call){sizeof(fw_call), inputs, 2, .outputs = &output, .output_count = 1});
        }
        fw_program_destroy(program);
    }
}
END_TEST

START_TEST(tensors_overlap_at_any_distance) {
    const int64_t count = 1500;
    const fw_dtype i32 = {FW_TYPE_INT, 32, 1};
    start(_i);
    fw_program *program =
        compile("fusion f(x: i32[N], y: i32[N]) {\n update x = y\n}\n", FW_ON_HAZARD_REPAIR);
    for (int y = 4; y <= 14; y++) {
        memmove(expected + 9, expected + y, 4 * count);
        fw_tensor inputs[] = {tensor(9, i32, 1, &count, NULL), tensor(y, i32, 1, &count, NULL)};
        run(program, &(fw_call){sizeof(fw_call), inputs, .input_count = 2});
    }
    fw_program_destroy(program);
}
END_TEST

/* x[:4] ends at byte 19, and so y[4:] may begin there and no earlier. */
START_TEST(verdicts_and_refusals_are_exact_to_the_byte) {
    const int64_t count = 8;
    start(_i);
    fw_program *program =
        compile("fusion f(x: f32[8], y: f32[8]) {\n head = slice(x, dim=0, stop=4)\n"
                " update head = slice(y, dim=0, start=4)\n}\n",
                FW_ON_HAZARD_REJECT);
    for (int y = 1; y <= 4; y++) {
        fw_tensor inputs[] = {tensor(3, f32, 1, &count, NULL), tensor(y, f32, 1, &count, NULL)};
        fw_call call = {sizeof call, inputs, .input_count = 2};
        fw_report *report;
        OK(fw_check(graph, NULL, &call, &report, &error));
        ck_assert_int_eq(report->updates[0]->verdict,
                         y < 3 ? FW_VERDICT_REPAIRED : FW_VERDICT_SAFE);
        fw_report_destroy(report);
    }
    fw_program_destroy(program);
    program = compile("fusion f(x: f32[8], y: f32[8]) {\n update x = y\n update y = x\n}\n",
                      FW_ON_HAZARD_REPAIR);
    fw_tensor inputs[] = {tensor(3, f32, 1, &count, NULL), tensor(34, f32, 1, &count, NULL)};
    ck_assert_int_eq(fw_run(program, &(fw_call){sizeof(fw_call), inputs, .input_count = 2}, NULL),
                     FW_ERR_ALIAS);
    ck_assert_mem_eq(memory, expected, BYTES);
    fw_program_destroy(program);
}
END_TEST

/* A few rows and many take different ways on a CPU. */
START_TEST(products_take_unaligned_matrices) {
    enum { K = 9, N = 12, A = 1, B = APART + 2, BIAS = 2 * APART + 3, C = 3 * APART + 1 };
    start(_i);
    fw_program *program = compile(
        "fusion f(a: f32[M, K], b: f32[K, N], c: f32[N]) {\n y = matmul(a, b, c)\n return y\n}\n",
        FW_ON_HAZARD_REPAIR);
    for (int rows = 1; rows < 100; rows += 70) {
        for (int i = 0; i < rows * K; i++) put(memory, A, i, (float)(i % 5));
        for (int i = 0; i < K * N; i++) put(memory, B, i, (float)(i % 7));
        for (int i = 0; i < N; i++) put(memory, BIAS, i, (float)i);
        memcpy(expected, memory, BYTES);
        for (int i = 0; i < rows * N; i++) {
            int sum = i % N;
            for (int k = 0; k < K; k++) sum += (i / N * K + k) % 5 * ((i % N * K + k) % 7);
            put(expected, C, i, (float)sum);
        }
        fw_tensor inputs[] = {tensor(A, f32, 2, (int64_t[]){rows, K}, NULL),
                              tensor(B, f32, 2, (int64_t[]){K, N}, (int64_t[]){1, K}),
                              tensor(BIAS, f32, 1, (int64_t[]){N}, NULL)};
        fw_tensor output = tensor(C, f32, 2, (int64_t[]){rows, N}, NULL);
        run(program, &(fw_call){sizeof(fw_call), inputs, 3, .outputs = &output, .output_count = 1});
    }
    fw_program_destroy(program);
}
END_TEST

START_TEST(listings_and_reproducers_take_unaligned_tensors) {
    const int64_t count = 1 << 23; /* so that an aligned result would stream */
    start(0);
    fw_program *program =
        compile("fusion f(x: f32[N]) {\n y = neg(x)\n return y\n}\n", FW_ON_HAZARD_REPAIR);
    fw_tensor input = tensor(1, f32, 1, &count, NULL), output = input;
    output.byte_offset += 4 * (uint64_t)count;
    fw_call call = {sizeof call, &input, 1, .outputs = &output, .output_count = 1};
    fw_output_type type;
    OK(fw_infer_outputs(program, &call, &type, &error));
    ck_assert_int_eq(type.shape[0], count);
    char *text;
    fw_options options = {sizeof options, .backend = FW_BACKEND_CPU};
    OK(fw_emit(graph, &options, &call, "kernel", 0, &text, &error));
    ck_assert_msg(strstr(text, "align 1\n") && !strstr(text, "streaming"), "%s", text);
    fw_text_free(text);
    OK(fw_emit(graph, NULL, &call, "cuda", 0, &text, &error));
    ASSERT_CONTAINS(text, "u8 *p1_y");
    fw_text_free(text);
    OK(fw_repro(graph, NULL, &call, NULL, &text, &error));
    ASSERT_CONTAINS(text, "size N = 8388608");
    fw_text_free(text);
    fw_program_destroy(program);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("unaligned");
    TCase *tests = add_case(suite, "unaligned");
    tcase_add_checked_fixture(tests, NULL, end);
    tcase_add_loop_test(tests, each_width_is_read_updated_and_returned, 0, backend_count);
    tcase_add_loop_test(tests, tensors_overlap_at_any_distance, 0, backend_count);
    tcase_add_loop_test(tests, verdicts_and_refusals_are_exact_to_the_byte, 0, backend_count);
    tcase_add_loop_test(tests, products_take_unaligned_matrices, 0, backend_count);
    tcase_add_test(tests, listings_and_reproducers_take_unaligned_tensors);
    return suite;
}
