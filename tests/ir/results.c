/* Ops with several results, in graphs that the parser alone would not make. */
#include "ir/build.h"
#include "tests/main.h"

#include <string.h>

static const char source[] = "fusion f(q: f16[1, 2, N, 8]) {\n"
                             "  o = attention(q, q, q)\n"
                             "  y = neg(o)\n"
                             "  return y\n"
                             "}\n";

enum { ATTENTION = 1, NEGATION = 2 }; /* node ids */

static Context cx;

static fw_status attempt(void (*body)(void *), int number, fw_error *error) {
    fw_status status = context_protect(&cx, error, body, &number);
    context_release(&cx);
    return status;
}

/* Returns the second result of the attention too, from a node at the graph's end. */
static Node *add_result(Graph *graph) {
    const Node *attention = graph->nodes.items[ATTENTION];
    const Node model = result_node(&attention, 1);
    Node *result = build_node(graph, &model);
    build_output(graph, "l", result, result->span);
    return result;
}

static void print_late_result(void *argument) {
    (void)argument;
    Graph *graph = graph_parse(&cx, source, strlen(source), "f.fw");
    const Node *result = add_result(graph);
    graph_verify(graph, "the test");
    ck_assert_str_eq(type_string(&cx, result->dtype, &result->shape), "f32[1, 2, N]");
    ck_assert_str_eq(node_label(result), "lse");
    Text text = {.cx = &cx};
    graph_print(&text, graph);
    ck_assert_str_eq(text_string(&text), "fusion f(q: f16[1, 2, N, 8]) {\n"
                                         "  o, l = attention(q, q, q, lse=true)\n"
                                         "  y = neg(o)\n"
                                         "  return y, l\n"
                                         "}\n");
}

START_TEST(a_result_prints_with_its_op_wherever_it_lies) {
    fw_error error;
    ck_assert_msg(attempt(print_late_result, 0, &error) == FW_OK, "%s", error.message);
}
END_TEST

typedef enum { FIRST, PAST_THE_LAST, OTHER_OP, OTHER_DTYPE, OTHER_SHAPE, FAULT_COUNT } Fault;

static void verify_with_fault(void *argument) {
    Graph *graph = graph_parse(&cx, source, strlen(source), "f.fw");
    Node *result = add_result(graph);
    Fault fault = (Fault) * (int *)argument;
    if (fault == FIRST) result->attributes.result = 0;
    if (fault == PAST_THE_LAST) result->attributes.result = op_result_count(OP_ATTENTION);
    if (fault == OTHER_OP) result->operands[0] = graph->nodes.items[NEGATION];
    if (fault == OTHER_DTYPE) result->dtype = DTYPE_F16;
    if (fault == OTHER_SHAPE) result->shape.extents[2] = result->shape.extents[1];
    graph_verify(graph, "the test");
}

START_TEST(the_verifier_refuses_a_wrong_result) {
    fw_error error;
    ck_assert_int_eq(attempt(verify_with_fault, _i, &error), FW_ERR_INTERNAL);
    ASSERT_CONTAINS(error.message,
                    _i < OTHER_DTYPE ? "operand has that result" : "that result's type");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("results");
    TCase *results = add_case(suite, "results");
    tcase_add_test(results, a_result_prints_with_its_op_wherever_it_lies);
    tcase_add_loop_test(results, the_verifier_refuses_a_wrong_result, 0, FAULT_COUNT);
    return suite;
}
