/* Building, printing and checking graphs, through the shared library. */
#include "fusewire.h"
#include "tests/main.h"

#include <string.h>

static fw_error error;
#define OK(call) ck_assert_msg((call) == FW_OK, "%s", error.message)
#define REFUSED(call, words)                    \
    do {                                        \
        ck_assert_int_eq(call, FW_ERR_INVALID); \
        ASSERT_CONTAINS(error.message, words);  \
    } while (0)

static fw_graph *graph;
static fw_value x, c;

static void start_graph(void) {
    OK(fw_graph_create("f", &graph, &error));
    OK(fw_graph_input(graph, "x", "f32[N, 4]", &x, &error));
    OK(fw_graph_input(graph, "c", "f32[]", &c, &error));
}

static void end_graph(void) { fw_graph_destroy(graph); }

static void assert_prints(const char *expected) {
    char *text;
    OK(fw_graph_print(graph, &text, &error));
    ck_assert_str_eq(text, expected);
    fw_text_free(text);
}

START_TEST(a_built_graph_prints_as_text) {
    fw_value two, statistics[2], scaled;
    OK(fw_graph_int(graph, 2, &two, &error));
    OK(fw_graph_op(graph, "var_mean", &x, 1, "dims=[1], correction=0", statistics, 2, &error));
    OK(fw_graph_op(graph, "mul", (fw_value[]){statistics[1], two}, 2, NULL, &scaled, 1, &error));
    OK(fw_graph_output(graph, scaled, &error));
    OK(fw_graph_update(graph, c, two, &error));
    OK(fw_graph_example_size(graph, "N", 9, &error));
    char *type;
    OK(fw_graph_type(graph, scaled, &type, &error));
    ck_assert_str_eq(type, "f32[N]");
    fw_text_free(type);
    ck_assert_str_eq(fw_graph_input_name(graph, 1), "c");
    ck_assert_ptr_null(fw_graph_output_name(graph, 1));
    assert_prints("fusion f(x: f32[N, 4], c: f32[]) {\n"
                  "  t1 = var(x, dims=[1], correction=0.0)\n"
                  "  t2 = mean(x, dims=[1])\n"
                  "  out0 = mul(t2, 2.0)\n"
                  "  t3 = constant(2.0, dtype=f32)\n"
                  "  update c = t3\n"
                  "  return out0\n"
                  "}\ncall {\n  size N = 9\n}\n");
}
END_TEST

START_TEST(attention_takes_computed_lengths_and_a_mask_as_operands) {
    fw_value q, n, mask, lengths, results[2];
    OK(fw_graph_input(graph, "q", "f16[1, 2, N, 4]", &q, &error));
    OK(fw_graph_input(graph, "n", "i32[1]", &n, &error));
    OK(fw_graph_op(graph, "isfinite", &c, 1, NULL, &mask, 1, &error));
    OK(fw_graph_op(graph, "abs", &n, 1, NULL, &lengths, 1, &error));
    OK(fw_graph_op(graph, "attention", (fw_value[]){q, q, q, mask, lengths}, 5,
                   "causal=bottom_right, scale=0.1, lse=true", results, 2, &error));
    OK(fw_graph_output(graph, results[1], &error));
    assert_prints("fusion f(x: f32[N, 4], c: f32[], q: f16[1, 2, N, 4], n: i32[1]) {\n"
                  "  t1 = isfinite(c)\n"
                  "  t2 = abs(n)\n"
                  "  t3 = broadcast_in_dim(t1, shape=[1, 2, N, N], broadcast_dims=[])\n"
                  "  t4, out0 = attention(q, q, q, causal=bottom_right, scale=0.1, mask=t3, "
                  "key_lengths=t2, lse=true)\n"
                  "  return out0\n"
                  "}\n");
}
END_TEST

START_TEST(a_refused_edit_leaves_the_graph_as_it_was) {
    fw_value y;
    REFUSED(fw_graph_input(graph, "y", "f32[K, ", &y, &error), "expected");
    REFUSED(fw_graph_input(graph, "x", "f32[K]", &y, &error), "already defined");
    REFUSED(fw_graph_input(graph, "y) {", "f32", &y, &error), "ASCII letters");
    REFUSED(fw_graph_op(graph, "frobnicate", &x, 1, NULL, &y, 1, &error), "unknown op");
    REFUSED(fw_graph_op(graph, "sum", &x, 1, "dims=[0]) \n update x = x", &y, 1, &error),
            "the end of the text");
    REFUSED(fw_graph_op(graph, "var_mean", &x, 1, NULL, &y, 1, &error), "2 results");
    REFUSED(fw_graph_op(graph, "neg", &(fw_value){c.id + 1}, 1, NULL, &y, 1, &error),
            "does not belong");
    REFUSED(fw_graph_update(graph, x, c, &error), "destination");
    REFUSED(fw_graph_example_size(graph, "K", 1, &error), "no size named");
    REFUSED(fw_graph_input(graph, NULL, "f32", &y, &error), "NULL");
    ck_assert_int_eq(fw_graph_output(graph, (fw_value){0}, NULL), FW_ERR_INVALID);
    OK(fw_graph_input(graph, "y", "i8[M, N]", &y, &error));
    assert_prints("fusion f(x: f32[N, 4], c: f32[], y: i8[M, N]) {\n}\n");
}
END_TEST

START_TEST(a_value_of_another_graph_is_refused) {
    fw_graph *other = graph;
    const fw_value foreign = x;
    if (_i) end_graph(); /* the next may then take its memory */
    start_graph();
    fw_value y;
    char *type;
    const char *words = "does not belong to this graph";
    REFUSED(fw_graph_op(graph, "add", (fw_value[]){x, foreign}, 2, NULL, &y, 1, &error), words);
    REFUSED(fw_graph_update(graph, foreign, x, &error), words);
    REFUSED(fw_graph_update(graph, x, foreign, &error), words);
    REFUSED(fw_graph_output(graph, foreign, &error), words);
    REFUSED(fw_graph_type(graph, foreign, &type, &error), words);
    assert_prints("fusion f(x: f32[N, 4], c: f32[]) {\n}\n");
    if (_i) return;
    REFUSED(fw_graph_output(other, x, &error), words);
    OK(fw_graph_output(other, foreign, &error));
    fw_graph_destroy(other);
}
END_TEST

START_TEST(a_hazard_in_a_built_graph_points_at_its_printed_lines) {
    fw_value sum, negated;
    OK(fw_graph_op(graph, "add", (fw_value[]){x, c}, 2, NULL, &sum, 1, &error));
    OK(fw_graph_op(graph, "neg", &c, 1, NULL, &negated, 1, &error));
    OK(fw_graph_update(graph, x, sum, &error));
    OK(fw_graph_update(graph, c, negated, &error));
    fw_options options = {sizeof options, .on_hazard = FW_ON_HAZARD_REJECT};
    fw_report *report;
    OK(fw_check(graph, &options, NULL, &report, &error));
    ck_assert_uint_eq(report->rejected_count, 1);
    ck_assert_int_eq(report->updates[0]->verdict, FW_VERDICT_SAFE);
    ck_assert_str_eq(report->updates[1]->target, "c");
    fw_report_destroy(report);

    fw_program *program;
    ck_assert_int_eq(fw_compile(graph, &options, &program, &error), FW_ERR_HAZARD);
    ck_assert_ptr_null(program);
    ck_assert_int_eq(error.line, 5);
    ASSERT_CONTAINS(error.message, "2 |   t1 = add(x, c)");
}
END_TEST

START_TEST(options_may_come_from_another_release) {
    struct {
        fw_options known;
        int64_t later;
    } options = {.known.struct_size = sizeof options};
    fw_program *program;
    OK(fw_compile(graph, &options.known, &program, &error));
    fw_program_destroy(program);
    options.later = 1;
    REFUSED(fw_compile(graph, &options.known, &program, &error), "lacks");
    REFUSED(fw_compile(graph, &(fw_options){0}, &program, &error), "struct_size");
    REFUSED(
        fw_compile(graph, &(fw_options){sizeof(fw_options), .repair = "hope"}, &program, &error),
        "unknown repair");
    REFUSED(
        fw_compile(graph, &(fw_options){sizeof(fw_options), .arch = "sm_90 -G"}, &program, &error),
        "sm_90 -G");
    fw_options earlier = {sizeof earlier, .tmem = "maybe"};
    REFUSED(fw_compile(graph, &earlier, &program, &error), "takes auto, on or off, not 'maybe'");
    earlier.struct_size = offsetof(fw_options, tmem);
    OK(fw_compile(graph, &earlier, &program, &error));
    fw_program_destroy(program);
    ck_assert_str_eq(fw_version(), FW_VERSION);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("builder");
    TCase *tests = add_case(suite, "builder");
    tcase_add_checked_fixture(tests, start_graph, end_graph);
    tcase_add_test(tests, a_built_graph_prints_as_text);
    tcase_add_test(tests, attention_takes_computed_lengths_and_a_mask_as_operands);
    tcase_add_test(tests, a_refused_edit_leaves_the_graph_as_it_was);
    tcase_add_loop_test(tests, a_value_of_another_graph_is_refused, 0, 2);
    tcase_add_test(tests, a_hazard_in_a_built_graph_points_at_its_printed_lines);
    tcase_add_test(tests, options_may_come_from_another_release);
    return suite;
}
