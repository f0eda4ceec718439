/* What `run --check` and `--repeat` say of a result that was spoiled in a known way. */
#include "tools/judge/diagnosis.h"

#include "tests/main.h"

#include <string.h>

enum { SIDE = 64, ELEMENTS = SIDE * SIDE };

static const char copy[] = "fusion f(x: f32[M, D]) {\n out = neg(x)\n return out\n}\n"
                           "call {\n size M = 64\n size D = 64\n}";

/* Each gives the position that element [m, d] wrongly comes from; beyond the row it is rubbish. */
static int stride(int m, int d) { return 2 * d < SIDE ? m * SIDE + 2 * d : -1; }
static int transpose(int m, int d) { return d * SIDE + m; }
static int shift(int m, int d) { return m >= 3 ? (m - 3) * SIDE + d : -1; }
static int pairs(int m, int d) { return m * SIDE + (d ^ 1); }
static int two_rows(int m, int d) { return m == 5 || m == 6 ? -1 : m * SIDE + d; }

static const struct {
    int (*source)(int m, int d);
    const char *says[3];
} spoilings[] = {
    {stride,
     {"out[m,d] = expected[m,2d] (a stride) explains 49.2% of them",
      "100% of those for which it is in range", "axis 1: 63 of 64 indices: 1-63"}},
    {transpose,
     {"out[m,d] = expected[d,m] (a transpose) explains 100%", "4032 of 4096 elements differ",
      "axis 0: all 64 indices"}},
    {shift, {"out[m,d] = expected[m-3,d] (a shift) explains 95.3%", "worst: out[", "(100%)"}},
    {pairs,
     {"out[m,d] = expected[m,d^1] (swapped pairs) explains 100%", "4096 of 4096", "axis 1: all"}},
    {two_rows,
     {"128 of 4096 elements differ (3.1%)", "axis 0: 2 of 64 indices: 5-6",
      "worst: out[6, 63] is 547.0"}},
};

static Context cx;

static Comparison spoil(int (*source)(int m, int d)) {
    const Trial *start = trial_create(&cx, graph_parse(&cx, copy, strlen(copy), NULL));
    const Trial *right = trial_run_reference(&cx, start), *wrong = trial_run_reference(&cx, start);
    const float *from = (const float *)trial_result(right, 0).data;
    float *to = (float *)trial_result(wrong, 0).data;
    for (int at = 0; at < ELEMENTS; at++) {
        int position = source(at / SIDE, at % SIDE);
        to[at] = position >= 0 ? from[position] : (float)(at == 7 * SIDE - 1 ? 100 + at : 50);
    }
    return compare_trials(&cx, right, wrong, NULL);
}

static void check_spoiling(void *argument) {
    int number = *(int *)argument;
    Comparison comparison = spoil(spoilings[number].source);
    const char *said = comparison_string(&cx, &comparison);
    for (int i = 0; i < 3; i++) ASSERT_CONTAINS(said, spoilings[number].says[i]);
    if (spoilings[number].source == two_rows) ck_assert_ptr_null(strstr(said, "explains"));
}

static void check_history(void *argument) {
    bool same = *(int *)argument;
    History history = {.cx = &cx};
    const Comparison runs[] = {spoil(two_rows), {{0}, {0}}, spoil(same ? two_rows : transpose)};
    for (size_t i = 0; i < COUNT_OF(runs); i++) history_add(&history, &runs[i]);
    Text text = {.cx = &cx};
    describe_history(&text, &history);
    ASSERT_CONTAINS(text_string(&text),
                    same
                        ? "in the same 128 elements each time"
                        : "not in the same elements each time: 4034 in some run, 126 in every one");
}

static const char heads[] = "fusion f(q: f32[2, 4, 16, 8], x: f32[2, 16, 32]) {\n"
                            " o, l = attention(q, q, q, causal=top_left, lse=true)\n"
                            " merged = reshape(permute(o, dims=[0, 2, 1, 3]), shape=[2, 16, 32])\n"
                            " late = slice(l, dim=2, start=4)\n"
                            " other = neg(q)\n"
                            " update x = add(x, merged)\n"
                            " return o, merged, late, other\n}";

/* Where batch entry 1 has row 5 of head 2, and how far on its next row and head are. */
static const struct {
    int position, row, head;
} places[] = {{(6 * 16 + 5) * 8, 8, 16 * 8},
              {21 * 32 + 16, 32, 8},
              {6 * 12 + 1, 1, 12},
              {0},
              {21 * 32 + 23, 32, 8}};

/* Each run spoils that row, and one more: the next of its head, and then that of the next head. */
static void check_heads(void *argument) {
    int number = *(int *)argument;
    const Trial *start = trial_create(&cx, graph_parse(&cx, heads, strlen(heads), NULL));
    const Trial *first = trial_run_reference(&cx, start);
    History history = {.cx = &cx};
    for (int run = 0; run < 2; run++) {
        const Trial *later = trial_run_reference(&cx, start);
        float *spoiled =
            (float *)trial_product(later, graph_products(&cx, start->graph).items[number]).data;
        spoiled[places[number].position] = 50;
        spoiled[places[number].position + (run ? places[number].head : places[number].row)] = 50;
        Comparison comparison = compare_trials(&cx, first, later, &(Tolerance){.bitwise = true});
        history_add(&history, &comparison);
    }
    Text text = {.cx = &cx};
    describe_history(&text, &history);
    if (places[number].row == 0) {
        ck_assert_ptr_null(strstr(text_string(&text), "attention"));
        return;
    }
    ASSERT_CONTAINS(text_string(&text), "  they come from the attention on line 2, in\n"
                                        "    1 of 2 batch entries: 1\n"
                                        "    1 of 4 heads: 2\n"
                                        "    2 of 16 rows: 5-6\n"
                                        "    batch entry 1, head 2: 2 of 16 rows: 5-6\n");
    ASSERT_CONTAINS(text_string(&text), "    2 of 4 heads: 2-3\n"
                                        "    2 of 16 rows: 5-6\n"
                                        "    batch entry 1, head 2: 2 of 16 rows: 5-6\n"
                                        "    batch entry 1, head 3: 1 of 16 rows: 5\n");
}

static void protect(void (*body)(void *), int number) {
    fw_error error;
    ck_assert_msg(context_protect(&cx, &error, body, &number) == FW_OK, "%s", error.message);
    context_release(&cx);
}

START_TEST(a_mismatch_is_explained) { protect(check_spoiling, _i); }
END_TEST

START_TEST(repeats_say_whether_the_same_elements_differ) { protect(check_history, _i); }
END_TEST

START_TEST(repeats_name_the_heads_and_rows_of_attention) { protect(check_heads, _i); }
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("diagnosis");
    TCase *tests = add_case(suite, "diagnosis");
    tcase_add_loop_test(tests, a_mismatch_is_explained, 0, COUNT_OF(spoilings));
    tcase_add_loop_test(tests, repeats_say_whether_the_same_elements_differ, 0, 2);
    tcase_add_loop_test(tests, repeats_name_the_heads_and_rows_of_attention, 0, COUNT_OF(places));
    return suite;
}
