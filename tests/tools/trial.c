/* The values that a trial starts with. */
#include "tests/main.h"
#include "tools/judge/compare.h"
#include "tools/judge/elements.h"

#include <time.h>

enum { INPUTS = 20000, ROWS = 5 };

/* Each input after the first holds indices into that one, and is updated. */
static const Graph *many_indices(Context *cx) {
    Text text = {.cx = cx};
    text_printf(&text, "fusion f(x: i32[%d]", ROWS);
    for (int i = 1; i < INPUTS; i++) text_printf(&text, ", i%d: i32[2]", i);
    text_add(&text, ") {\n");
    for (int i = 1; i < INPUTS; i++)
        text_printf(&text, "update i%d = gather(x, i%d, dim=0)\n", i, i);
    text_add(&text, "}\n");
    return graph_parse(cx, text.bytes, text.length, "many.fw");
}

static void check_many(void *argument) {
    Context *cx = argument;
    clock_t began = clock();
    const Graph *graph = many_indices(cx);
    clock_t parsed = clock();
    const Trial *trial = trial_create(cx, graph);
    ck_assert_ptr_null(tolerance_for_trial(cx, trial).inexact);
    ck_assert_int_lt(clock() - parsed, 8 * (parsed - began));
    for (uint32_t i = 1; i < INPUTS; i++) {
        View view = trial_input(trial, i);
        FOR_EACH_ELEMENT (at, &view) {
            int64_t index = element_at(&view, at.index).i;
            if (index < -ROWS || index >= ROWS) ck_abort_msg("input %u is out of range", i);
        }
    }
}

START_TEST(many_inputs_get_indices_in_range_in_linear_time) {
    Context cx = {0};
    fw_error error;
    ck_assert_msg(context_protect(&cx, &error, check_many, &cx) == FW_OK, "%s", error.message);
    context_release(&cx);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("trial");
    tcase_add_test(add_case(suite, "trial"), many_inputs_get_indices_in_range_in_linear_time);
    return suite;
}
