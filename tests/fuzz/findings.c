/* What is right for the inputs that found faults, and for text from other editors and systems. */
#include "fusewire.h"
#include "tests/main.h"

#include <string.h>

typedef struct {
    const char *text;
    size_t length;
    const char *expected; /* part of the printed graph, or of the refusal */
} Case;

#define TEXT(literal) literal, sizeof(literal) - 1
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static const char plain[] = "fusion f(x: f32[N]) {\n  y = neg(x)\n  return y\n}\n";

static const Case accepted[] = {
    {TEXT("fusion f(x: f32[N]) {\r\n  y = neg(x, # why\r\n)\r\n  return y\r\n}\r\n"), plain},
    {TEXT("fusion f(x: f32[N]) { # old\r  y = neg(x)\r  return y\r}"), plain},
    {TEXT("\xEF\xBB\xBF"
          "fusion f(x: f32[N]) {\n\ty\t=\tneg(x)\n\xC2\xA0return y\n}"),
     plain},
    {TEXT("fusion f(x: f32[N]) { # caf\xE9 \0 \xC2\n  y = neg(x)\n  return y\n} # \xC2"), plain},
    {TEXT("fusion f(k: i64) {\n  y = size(k + -9223372036854775808)\n}"),
     "size(k + -9223372036854775808)"},
    {TEXT("fusion f(x: f32[N + max(2, -9223372036854775808)]) {}"), "f32[N + 2]"},
};

START_TEST(it_is_read_and_printed) {
    const Case *given = &accepted[_i];
    fw_graph *graph;
    fw_error error;
    char *text;
    ck_assert_msg(fw_graph_parse(given->text, given->length, NULL, &graph, &error) == FW_OK, "%s",
                  error.message);
    ck_assert_int_eq(fw_graph_print(graph, &text, &error), FW_OK);
    ASSERT_CONTAINS(text, given->expected);
    fw_text_free(text);
    fw_graph_destroy(graph);
}
END_TEST

#define SCALAR_SIZE "fusion f(k: i64) {\n  y = iota(k)\n}\n"

static const Case refused[] = {
    {TEXT("\xEF\xBB\xBF"
          "fusion f() {\r\n\r\n\treturn q\r\n}"),
     "3:9: error: unknown name 'q'\n    3 | \treturn q\n      | \t       ^"},
    {TEXT("fusion f() {}\n\0 more"), "2:1: error: unexpected byte 0x00"},
    {TEXT("fusion f(\xFF) {}"), "only ASCII is allowed\n    1 | fusion f(?) {}"},
    {TEXT("fusion f(\xC3\xA9: f32) {}"), "only ASCII is allowed\n    1 | fusion f(\xC3\xA9: f32)"},
    {TEXT("\xFF\xFE"
          "f\0u\0"),
     "this file is UTF-16; save it as UTF-8"},
    {TEXT("fusion f(x: f32[N]) {\n  return x, true\n}"), "2:13: error: 'return' lists names"},
    {TEXT("fusion f() {\n  return nan\n}"), "'return' lists names"},
    {TEXT("fusion f(x: f32[N % 1]) {}"), "size N cancels out of the type that introduces it"},
    {TEXT(SCALAR_SIZE "call {\n  size k = 3\n  scalar k = 4\n}"), "'k' is described twice"},
    {TEXT(SCALAR_SIZE "call {\n  scalar k = 4\n  size k = 3\n}"), "'k' is described twice"},
};

START_TEST(it_is_refused) {
    const Case *given = &refused[_i];
    fw_graph *graph;
    fw_error error;
    ck_assert_int_eq(fw_graph_parse(given->text, given->length, NULL, &graph, &error),
                     FW_ERR_INVALID);
    ASSERT_CONTAINS(error.message, given->expected);
}
END_TEST

START_TEST(the_builder_keeps_no_size_that_cancels_out) {
    fw_graph *graph;
    fw_error error;
    fw_value x;
    ck_assert_int_eq(fw_graph_create("f", &graph, &error), FW_OK);
    ck_assert_int_eq(fw_graph_input(graph, "x", "f32[N - N]", &x, &error), FW_ERR_INVALID);
    ASSERT_CONTAINS(error.message, "size N cancels out");
    ck_assert_int_eq(fw_graph_input(graph, "x", "f32[M]", &x, &error), FW_OK);
    ck_assert_int_eq(fw_graph_example_size(graph, "N", 1, &error), FW_ERR_INVALID);
    ck_assert_int_eq(fw_graph_input(graph, "y", "f32[M - M]", &x, &error), FW_OK);
    fw_graph_destroy(graph);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("findings");
    TCase *tests = add_case(suite, "findings");
    tcase_add_loop_test(tests, it_is_read_and_printed, 0, COUNT_OF(accepted));
    tcase_add_loop_test(tests, it_is_refused, 0, COUNT_OF(refused));
    tcase_add_test(tests, the_builder_keeps_no_size_that_cancels_out);
    return suite;
}
