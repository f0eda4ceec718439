/* What `run --check` lets attention get away with, shown on a model of a flash kernel, and
 * likewise the tensor-memory products. */
#include "tests/main.h"
#include "tools/judge/compare.h"
#include "tools/judge/elements.h"

#include <math.h>
#include <string.h>

enum { QUERIES = 16, KEYS = 1024, LIVE = 1000, DEPTH = 64, TILE = 128 };

static Context cx;

static float at(const View *view, int row, int column) {
    return (float)element_at(view, (const int64_t[]){0, 0, row, column}).f;
}

static void put(const View *view, int row, int column, double value) {
    scalar_store(view->dtype, (Scalar){.f = value},
                 view_at(view, (const int64_t[]){0, 0, row, column}));
}

static Trial *start_with(DType dtype, double scale) {
    const char *name = dtype_name(dtype);
    const char *text = context_format(
        &cx,
        "fusion f(q: %s[1, 1, %d, %d], k: %s[1, 1, %d, %d], v: %s[1, 1, %d, %d], n: i32[1]) {\n"
        " o = attention(q, k, v, causal=bottom_right, key_lengths=n, scale=%g)\n return o\n}",
        name, QUERIES, DEPTH, name, KEYS, DEPTH, name, KEYS, DEPTH, scale);
    Trial *start = trial_create(&cx, graph_parse(&cx, text, strlen(text), NULL));
    scalar_store(DTYPE_I32, (Scalar){.i = LIVE}, trial_input(start, 3).data);
    return start;
}

/* The last query sees `keys` keys. Those that a row does not see get a weight of 0. */
static void attend_row(const Trial *trial, int row, int keys, float scale) {
    View q = trial_input(trial, 0), k = trial_input(trial, 1), v = trial_input(trial, 2);
    float peak = -INFINITY, total = 0, sums[DEPTH] = {0}, scores[TILE],
          factor = scale * (float)M_LOG2E;
    for (int first = 0; first < keys; first += TILE) {
        int count = keys - first < TILE ? keys - first : TILE;
        float before = peak;
        for (int j = 0; j < count; j++) {
            scores[j] = first + j <= row + keys - QUERIES ? 0 : -INFINITY;
            for (int d = 0; d < DEPTH; d++) scores[j] += at(&q, row, d) * at(&k, first + j, d);
            peak = fmaxf(peak, scores[j]);
        }
        float rescale = exp2f((before - peak) * factor);
        total *= rescale;
        for (int d = 0; d < DEPTH; d++) sums[d] *= rescale;
        for (int j = 0; j < count; j++) {
            float weight = exp2f(fmaf(scores[j], factor, -peak * factor));
            total += weight;
            weight = (float)scalar_fit(q.dtype, (Scalar){.f = weight}).f;
            for (int d = 0; d < DEPTH; d++) sums[d] += weight * at(&v, first + j, d);
        }
    }
    View result = trial_result(trial, 0);
    for (int d = 0; d < DEPTH; d++) put(&result, row, d, sums[d] * (1 / total));
}

static bool passes(const Trial *start, int keys, double scale) {
    const Trial *end = trial_copy(&cx, start);
    for (int row = 0; row < QUERIES; row++) attend_row(end, row, keys, (float)scale);
    Tolerance tolerance = tolerance_for_trial(&cx, start);
    Comparison comparison = compare_trials(&cx, trial_run_reference(&cx, start), end, &tolerance);
    return comparison_agrees(&comparison);
}

static void count_keys(DType dtype) {
    const Trial *start = start_with(dtype, 0.125);
    ck_assert(passes(start, LIVE, 0.125));
    ck_assert(!passes(start, LIVE - 1, 0.125));
    ck_assert(!passes(start, LIVE + 1, 0.125));
}

/* All weights but the first are equal, so they round or underflow together. */
static void share_an_error(DType dtype) {
    static const double gaps[] = {0.69, 5.53, 17.5};
    for (size_t i = 0; i < COUNT_OF(gaps); i++) {
        const Trial *start = start_with(dtype, gaps[i]);
        View q = trial_input(start, 0), k = trial_input(start, 1), v = trial_input(start, 2);
        FOR_EACH_ELEMENT (cursor, &k) {
            int row = (int)cursor.index[2], d = (int)cursor.index[3];
            put(&q, row % QUERIES, d, 1);
            put(&k, row, d, row == 0 && d == 0);
            put(&v, row, d, row == 0 ? 0 : 100 + d);
        }
        ck_assert(passes(start, LIVE, gaps[i]));
    }
}

static void hide_a_nan(DType dtype) {
    const Trial *start = start_with(dtype, 0.125);
    View v = trial_input(start, 2);
    put(&v, LIVE - 1, 0, NAN);
    put(&v, LIVE - 1, 1, INFINITY);
    put(&v, 0, 1, INFINITY);
    put(&v, LIVE, 2, NAN);
    ck_assert(passes(start, LIVE, 0.125));

    Tolerance tolerance = tolerance_for_trial(&cx, start);
    const Trial *right = trial_run_reference(&cx, start), *wrong = trial_run_reference(&cx, start);
    View result = trial_result(wrong, 0);
    put(&result, QUERIES - 1, 0, 1); /* this row sees the NaN */
    put(&result, 0, 2, NAN);         /* and this one is past the last key */
    Comparison comparison = compare_trials(&cx, right, wrong, &tolerance);
    ASSERT_CONTAINS(comparison_string(&cx, &comparison), "o: 2 of 1024 elements differ");
}

enum { ROWS = 4, TERMS = 128, ELEMENTS = ROWS * TERMS, NO_TERM = -1 };

/* Adds in f32, backwards, and leaves one term out. With `across` it takes b's rows. */
static float dot(const float *a, const View *b, int column, bool across, int lost) {
    float sum = 0;
    for (int i = TERMS - 1; i >= 0; i--)
        if (i != lost) sum += a[i] * (across ? at(b, column, i) : at(b, i, column));
    return sum;
}

/* The percentage of each product that is refused, at the least. */
static int64_t refused(DType dtype, int lost_in_middle, int lost_at_end, bool rounds) {
    const char *name = dtype_name(dtype);
    const char *text =
        context_format(&cx,
                       "fusion f(q: %s[1, 1, M, N], k: %s[1, 1, N, N], v: %s[1, 1, N, N]) {\n"
                       " o = tmem_chain(q, k, v)\n p = tmem_matmul(q, v)\n return o, p\n}\n"
                       "call {\n size M = %d\n size N = %d\n}",
                       name, name, name, ROWS, TERMS);
    const Trial *start = trial_create(&cx, graph_parse(&cx, text, strlen(text), NULL));
    const Trial *end = trial_copy(&cx, start);
    View q = trial_input(end, 0), k = trial_input(end, 1), v = trial_input(end, 2);
    View chain = trial_result(end, 0), product = trial_result(end, 1);
    for (int row = 0; row < ROWS; row++) {
        float left[TERMS], middle[TERMS];
        for (int i = 0; i < TERMS; i++) left[i] = at(&q, row, i);
        for (int i = 0; i < TERMS; i++) {
            Scalar sum = {.f = dot(left, &k, i, true, lost_in_middle)};
            middle[i] = (float)(rounds ? scalar_fit(dtype, sum) : sum).f;
        }
        for (int i = 0; i < TERMS; i++) {
            put(&chain, row, i, dot(middle, &v, i, false, lost_at_end));
            put(&product, row, i, dot(left, &v, i, false, lost_at_end));
        }
    }
    Tolerance tolerance = tolerance_for_trial(&cx, start);
    Comparison comparison = compare_trials(&cx, trial_run_reference(&cx, start), end, &tolerance);
    ck_assert(lost_at_end == NO_TERM || comparison.mismatches.count == 2);
    int64_t least = comparison.mismatches.count > 0 ? INT64_MAX : 0;
    FOR_EACH (mismatch, comparison.mismatches)
        if (mismatch->count < least) least = mismatch->count;
    return (100 * least + ELEMENTS - 1) / ELEMENTS;
}

static void count_terms(DType dtype) {
    ck_assert_int_eq(refused(dtype, NO_TERM, NO_TERM, true), 0);
    ck_assert_int_ge(refused(dtype, NO_TERM, 77, true), 90);
    ck_assert_int_ge(refused(dtype, 77, NO_TERM, true), 90);
    ck_assert_int_gt(refused(dtype, NO_TERM, NO_TERM, false), 0);
}

static void on_each_half(void *argument) {
    void (*const *body)(DType) = argument;
    (*body)(DTYPE_BF16);
    (*body)(DTYPE_F16);
}

static void protect(void (*body)(DType)) {
    fw_error error;
    ck_assert_msg(context_protect(&cx, &error, on_each_half, (void *)&body) == FW_OK, "%s",
                  error.message);
    context_release(&cx);
}

START_TEST(one_key_too_many_or_too_few_in_a_thousand_shows) { protect(count_keys); }
END_TEST

START_TEST(weights_may_all_round_one_way) { protect(share_an_error); }
END_TEST

START_TEST(only_a_live_value_may_spread_its_nan) { protect(hide_a_nan); }
END_TEST

START_TEST(one_term_in_128_shows_but_their_order_does_not) { protect(count_terms); }
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tolerance");
    TCase *tests = add_case(suite, "tolerance");
    tcase_add_test(tests, one_key_too_many_or_too_few_in_a_thousand_shows);
    tcase_add_test(tests, weights_may_all_round_one_way);
    tcase_add_test(tests, only_a_live_value_may_spread_its_nan);
    tcase_add_test(tests, one_term_in_128_shows_but_their_order_does_not);
    return suite;
}
