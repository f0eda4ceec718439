/* Calls on host memory: what is refused, who allocates, and when a plan is used again. */
#include "runtime/api/program.h"
#include "runtime/backend.h"
#include "tests/main.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>

enum { ROOM = 4096 };

static const char text[] = "fusion f(x: f32[N], y: f32[N], scale: f64) {\n"
                           "  z = mul(y, cast(scale, dtype=f32))\n"
                           "  update x = add(x, y)\n"
                           "  return z\n"
                           "}\n";

static fw_error error;
#define OK(call) ck_assert_msg((call) == FW_OK, "%s", error.message)

static fw_graph *graph;
static fw_program *program;
static _Alignas(256) float memory[3 * ROOM];
static double scale = 10;
static int64_t shapes[3], strides[3];
static fw_tensor inputs[3], output;
static fw_call call;

static fw_tensor vector(int slot, int offset, int64_t length) {
    shapes[slot] = length;
    strides[slot] = 1;
    return (fw_tensor){memory + offset, {FW_DEVICE_CPU, 0}, 1, {FW_TYPE_FLOAT, 32, 1},
                       &shapes[slot],   &strides[slot],     0};
}

static void set_call(int64_t length) {
    for (int i = 0; i < 3 * ROOM; i++) memory[i] = (float)i;
    inputs[0] = vector(0, 0, length);
    inputs[1] = vector(1, ROOM, length);
    inputs[2] = (fw_tensor){&scale, {FW_DEVICE_CPU, 0}, .dtype = {FW_TYPE_FLOAT, 64, 1}};
    output = vector(2, 2 * ROOM, length);
    call = (fw_call){sizeof call, inputs, 3, .outputs = &output, .output_count = 1};
}

static void set_up(void) {
    OK(fw_graph_parse(text, strlen(text), "f.fw", &graph, &error));
    OK(fw_compile(graph, NULL, &program, &error));
    set_call(8);
}

static void tear_down(void) {
    fw_program_destroy(program);
    fw_graph_destroy(graph);
}

static bool is_warm; /* each refusal follows a good call, which it differs from in one thing */

static void reset_call(void) {
    set_call(8);
    if (!is_warm) return;
    OK(fw_run(program, &call, &error));
    set_call(8);
}

static void assert_refused(fw_status status, const char *words) {
    ck_assert_int_eq(fw_run(program, &call, &error), status);
    ASSERT_CONTAINS(error.message, words);
    for (int i = 0; i < 3 * ROOM; i++)
        if (memory[i] != (float)i) ck_abort_msg("a refused call changed element %d", i);
    reset_call();
}

#define REFUSED(change, status, words) ((change), assert_refused(FW_ERR_##status, words))

START_TEST(a_bad_call_is_refused_and_changes_nothing) {
    is_warm = _i;
    reset_call();
    REFUSED(call.device.device_type = FW_DEVICE_CUDA, INVALID, "but the call is on GPU 0");
    REFUSED(call.output_count = 2, INVALID, "has 1 result");
    REFUSED(call.inputs = NULL, INVALID, "takes 3 inputs");
    REFUSED(call.struct_size = 0, INVALID, "struct_size");
    REFUSED(call.input_count = 2, INVALID, "takes 3 inputs");
    REFUSED(call.outputs = NULL, INVALID, "has 1 result");
    REFUSED(inputs[1].dtype.bits = 16, INVALID,
            "f.fw:1:21: error: input 'y' must be f32, but is f16");
    REFUSED(inputs[1].dtype.lanes = 4, INVALID, "4 lanes");
    REFUSED(inputs[1].ndim = 99, INVALID, "has rank 99");
    REFUSED(inputs[1].shape = NULL, INVALID, "NULL shape");
    REFUSED(inputs[1].data = NULL, INVALID, "NULL data");
    REFUSED(inputs[1].device.device_type = FW_DEVICE_CUDA, INVALID, "is on GPU 0");
    REFUSED(inputs[1].device.device_type = 7, INVALID, "device type 7");
    REFUSED(inputs[2].device.device_type = FW_DEVICE_CUDA, INVALID, "in host memory");
    REFUSED(shapes[0] = -1, INVALID, "an extent is from 0");
    REFUSED(shapes[1] = 9, INVALID, "which is [8] with N = 8, but has [9]");
    REFUSED(shapes[2] = 7, INVALID, "output 'z' must have the shape");
    REFUSED(strides[1] = INT64_MIN, INVALID, "beyond any memory");
    REFUSED(strides[0] = 0, ALIAS, "f.fw:3:3: error: this update of 'x' writes some bytes twice");
    REFUSED(strides[2] = 0, ALIAS, "overlaps itself");
    REFUSED(output.data = memory + ROOM + 7, ALIAS, "overlaps input 'y'");
    static const uint64_t read_only[3] = {FW_FLAG_READ_ONLY}, copied[3] = {FW_FLAG_IS_COPIED};
    REFUSED(call.input_flags = read_only, ALIAS, "read-only");
    REFUSED(call.input_flags = copied, ALIAS, "a copy");
    REFUSED(output.data = memory + ROOM + 4, ALIAS, "overlaps input 'y'");
    is_warm = false;
}
END_TEST

typedef struct {
    int left, live;
} Budget;

static void *take(void *user, size_t bytes, fw_device device, void *stream) {
    Budget *budget = user;
    ck_assert(device.device_type == FW_DEVICE_CPU && stream == call.stream);
    if (budget->left-- <= 0) return NULL;
    budget->live++;
    return malloc(bytes);
}

static void give_back(void *user, void *block, fw_device device, void *stream) {
    ck_assert(device.device_type == FW_DEVICE_CPU && stream == call.stream);
    ((Budget *)user)->live--;
    free(block);
}

/* The shift needs a temporary beside the result, and each allocation fails in turn. */
START_TEST(the_callers_allocator_gets_everything_back) {
    Budget budget = {.left = _i};
    fw_allocator allocator = {take, give_back, &budget};
    set_call(5000);
    inputs[1].data = memory + 1;
    output = (fw_tensor){0};
    call.allocator = &allocator;
    if (_i < 2) {
        ck_assert_int_eq(fw_run(program, &call, NULL), FW_ERR_NO_MEMORY);
        ck_assert(output.shape == NULL && memory[7] == 7);
    } else {
        OK(fw_run(program, &call, &error));
        ck_assert(budget.live == 1 && output.shape[0] == 5000 && ((float *)output.data)[7] == 80);
        ck_assert(memory[7] == 15 && memory[5000] == 5000);
        fw_output_release(&output, &allocator, NULL);
    }
    call.allocator = NULL;
    ck_assert_int_eq(budget.live, 0);
}
END_TEST

static fw_status place_result(void *user, size_t index, const fw_tensor *type, void **data) {
    ck_assert(index == 0 && type->ndim == 2 && type->strides[0] == 1 && type->strides[1] == 2);
    *data = user;
    return user ? FW_OK : FW_ERR_NO_MEMORY;
}

START_TEST(a_framework_makes_results_in_the_order_asked_for) {
    static const char columns[] =
        "fusion f(x: f32[N], y: f32[N], s: f64) {\n update x = y\n"
        " z = stride_order(reshape(x, shape=[2, -1]), stride_order=[0, 1])\n"
        " return z\n}";
    tear_down();
    OK(fw_graph_parse(columns, strlen(columns), NULL, &graph, &error));
    OK(fw_compile(graph, NULL, &program, &error));
    ck_assert(fw_graph_input_role(graph, 0, NULL) == FW_INPUT_UPDATED &&
              fw_graph_input_role(graph, 2, NULL) == FW_INPUT_BY_VALUE);
    fw_output_type type;
    OK(fw_infer_outputs(program, &call, &type, &error));
    ck_assert(type.strides[0] == 1 && type.strides[1] == 2);
    float *result = output.data;
    void *const places[] = {NULL, result + 1, result};
    const fw_status statuses[] = {FW_ERR_NO_MEMORY, FW_ERR_INVALID, FW_OK};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        ck_assert(memory[1] == 1);
        call = (fw_call){sizeof call, inputs, 3, .make_result = place_result, places[i]};
        ck_assert_int_eq(fw_run(program, &call, &error), statuses[i]);
    }
    ck_assert(result[1] == 4 && result[2] == 1 && memory[1] == ROOM + 1);
}
END_TEST

START_TEST(the_machines_parts_are_described) {
    char *words;
    OK(fw_describe("LLVM", &words, &error));
    ASSERT_CONTAINS(words, "19");
    fw_text_free(words);
    ck_assert(fw_describe("abacus", &words, NULL) == FW_ERR_INVALID && !words);
}
END_TEST

START_TEST(a_new_size_compiles_nothing) {
    static const int64_t lengths[] = {8, 1, 0, 4095, 77};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        set_call(lengths[i]);
        OK(fw_run(program, &call, &error));
        for (int at = 0; at < ROOM; at++)
            if (memory[at] != (float)(at < lengths[i] ? 2 * at + ROOM : at))
                ck_abort_msg("x[%d]", at);
    }
    size_t plans, modules;
    program_statistics(program, &plans, &modules);
    ck_assert(plans == 1 && modules == 1);
}
END_TEST

START_TEST(reject_judges_each_calls_overlaps) {
    fw_program_destroy(program);
    OK(fw_compile(graph, &(fw_options){sizeof(fw_options), .on_hazard = FW_ON_HAZARD_REJECT},
                  &program, &error));
    OK(fw_run(program, &call, &error));
    set_call(8);
    REFUSED(inputs[1].data = memory + 4, HAZARD, "which shares memory with 'x'");
    REFUSED(inputs[1].data = memory + 2, HAZARD, "reads y[0] here, which shares memory with 'x'");
    REFUSED(inputs[1].data = memory + 3, HAZARD, "writes x[3]");
    inputs[1].data = memory;
    OK(fw_run(program, &call, &error));
    ck_assert(memory[7] == 14);
}
END_TEST

START_TEST(the_callers_rounding_mode_reaches_no_literal) {
    static const char tenth[] =
        "fusion f(x: f32[N], y: f32[N], s: f64) {\n z = mul(y, 0.1)\n return z\n}";
    tear_down();
    fesetround(FE_DOWNWARD);
    OK(fw_graph_parse(tenth, strlen(tenth), NULL, &graph, &error));
    OK(fw_compile(graph, NULL, &program, &error));
    OK(fw_run(program, &call, &error));
    ck_assert_int_eq(fegetround(), FE_DOWNWARD);
    fesetround(FE_TONEAREST);
    ck_assert_float_eq(*(float *)output.data, ROOM * 0.1F);
}
END_TEST

START_TEST(shapes_and_verdicts_need_no_data) {
    inputs[0].data = inputs[1].data = inputs[2].data = NULL;
    call.outputs = NULL;
    fw_output_type type;
    OK(fw_infer_outputs(program, &call, &type, &error));
    ck_assert(type.ndim == 1 && type.shape[0] == 8 && type.dtype.bits == 32);
    fw_report *report;
    OK(fw_check(graph, NULL, &call, &report, &error));
    ck_assert(report->kernel_count == 1 && report->updates[0]->verdict == FW_VERDICT_SAFE);
    fw_report_destroy(report);
}
END_TEST

START_TEST(a_reproducer_records_the_call) {
    inputs[0].data = memory + 64 + 3;
    inputs[1].data = memory + 64 + 20;
    strides[1] = -2;
    char *recorded;
    OK(fw_repro(graph, NULL, &call, NULL, &recorded, &error));
    ASSERT_CONTAINS(recorded, "call {\n  size N = 8\n"
                              "  tensor x = view(storage0, offset=3)\n"
                              "  tensor y = view(storage0, offset=20, strides=[-2])\n"
                              "  scalar scale = 10.0\n}\n");
    fw_text_free(recorded);
    fw_repro_options request = {sizeof request, .flags = FW_REPRO_REDUCE};
    OK(fw_repro(graph, NULL, &call, &request, &recorded, &error));
    ASSERT_CONTAINS(recorded, "fusion f(x: f32[N], y: f32[N]) {\n  update x = y\n}");
    fw_text_free(recorded);
}
END_TEST

Suite *test_suite(void) {
    Queue queue = {0};
    Target target = {0};
    if (cpu_backend.open(&queue, &target, &error) != FW_OK) skip_program(error.message);
    Suite *suite = suite_create("calls");
    TCase *tests = add_case(suite, "calls");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_bad_call_is_refused_and_changes_nothing, 0, 2);
    tcase_add_test(tests, a_framework_makes_results_in_the_order_asked_for);
    tcase_add_test(tests, the_machines_parts_are_described);
    tcase_add_loop_test(tests, the_callers_allocator_gets_everything_back, 0, 3);
    tcase_add_test(tests, a_new_size_compiles_nothing);
    tcase_add_test(tests, reject_judges_each_calls_overlaps);
    tcase_add_test(tests, shapes_and_verdicts_need_no_data);
    tcase_add_test(tests, a_reproducer_records_the_call);
    tcase_add_test(tests, the_callers_rounding_mode_reaches_no_literal);
    return suite;
}
