#include "support/half.h"
#include "support/table.h"
#include "support/text.h"
#include "tests/main.h"

#include <math.h>

static void allocate_too_much(void *cx) { context_alloc(cx, SIZE_MAX / 2, 4); }

static void fail_after_an_inner_failure(void *cx) {
    ck_assert_int_eq(context_protect(cx, NULL, allocate_too_much, cx), FW_ERR_NO_MEMORY);
    fail(cx, FW_ERR_INVALID, "outer %d", 7);
}

START_TEST(failures_unwind_to_the_innermost_protect) {
    Context cx = {0};
    fw_error error;
    ck_assert_int_eq(context_protect(&cx, &error, fail_after_an_inner_failure, &cx),
                     FW_ERR_INVALID);
    ck_assert_str_eq(error.message, "outer 7");
    context_release(&cx);
}
END_TEST

static void fill_table(void *cx) {
    Table table = {0};
    for (uint32_t i = 0; i < 1000; i++) table_set(cx, &table, &i, sizeof i, i * 3);
    for (uint32_t i = 0; i < 2000; i++) {
        uint32_t value = 0;
        ck_assert_int_eq(table_find(&table, &i, sizeof i, &value), i < 1000);
        ck_assert_uint_eq(value, i < 1000 ? i * 3 : 0);
    }
}

static void print_numbers(void *cx) {
    Text text = {.cx = cx};
    const double values[] = {1, -0.0, 0.1, 1e300, 1.0 / 3, -INFINITY};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        text_double(&text, values[i], false);
        text_add(&text, " ");
    }
    text_double(&text, 0.1F, true);
    ck_assert_str_eq(text_string(&text), "1.0 -0.0 0.1 1e+300 0.3333333333333333 -inf 0.1");
}

START_TEST(tables_and_text) {
    Context cx = {0};
    ck_assert_int_eq(context_protect(&cx, NULL, fill_table, &cx), FW_OK);
    ck_assert_int_eq(context_protect(&cx, NULL, print_numbers, &cx), FW_OK);
    context_release(&cx);
}
END_TEST

START_TEST(halves_round_trip_and_ties_go_to_even) {
    for (uint16_t bits = 0; bits < 0x7F80; bits++) {
        if (bf16_from_double(bf16_to_float(bits)) != bits) ck_abort_msg("bf16 %04x", bits);
        if (bits >= 0x7BFF) continue;
        double middle = ((double)f16_to_float(bits) + f16_to_float(bits + 1)) / 2;
        if (f16_from_double(f16_to_float(bits)) != bits ||
            f16_from_double(middle) != bits + (bits & 1) ||
            f16_from_double(nextafter(middle, INFINITY)) != bits + 1)
            ck_abort_msg("f16 %04x", bits);
    }
    ck_assert_uint_eq(f16_from_double(65520), 0x7C00);
    ck_assert_uint_eq(f16_from_double(-0.0), 0x8000);
    ck_assert(isnan(bf16_to_float(bf16_from_double(NAN))));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("support");
    TCase *tcase = add_case(suite, "support");
    tcase_add_test(tcase, failures_unwind_to_the_innermost_protect);
    tcase_add_test(tcase, tables_and_text);
    tcase_add_test(tcase, halves_round_trip_and_ties_go_to_even);
    return suite;
}
