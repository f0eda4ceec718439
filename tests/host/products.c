/* What cuBLASLt is asked for, on the stand-ins for it and for the driver. */
#include "tests/cuda/fake_driver/cublas.h"
#include "tests/cuda/fake_driver/fake.h"
#include "tests/main.h"
#include "tools/judge/compare.h"
#include "tools/judge/elements.h"

#include <stdlib.h>
#include <string.h>

static fw_error error;
#define OK(call) ck_assert_msg((call) == FW_OK, "%s", error.message)

static Context cx = {.error = &error};

static void install(void) { fake_install("H"); }

static void release(void) {
    ck_assert_int_eq(fake_counts().misuses, 0);
    context_release(&cx);
}

static const Graph *parse(const char *text) { return graph_parse(&cx, text, strlen(text), NULL); }

static const Trial *run(const Trial *start) {
    const Trial *end = trial_run(&cx, start, &(Options){.backend = FW_BACKEND_CUDA}, NULL);
    ck_assert_msg(end->status == FW_OK, "%s", end->message);
    return end;
}

#define LINEAR(a, b, c, call)                                                        \
    "fusion f(a: " a ", b: " b ", c: " c ") {\n y = matmul(a, b, c)\n return y\n}\n" \
    "call {\n" call "\n}\n"

static const char *const awkward[] = {
    /* The columns; the rows; the depth. */
    LINEAR("bf16[256, 1024]", "bf16[1024, 1027]", "bf16[1027]",
           "tensor b = view(m, strides=[1, 1024])"),
    LINEAR("f16[M, K]", "f16[K, N]", "f16[N]",
           "size M = 515\nsize K = 509\nsize N = 1024\ntensor a = view(m, strides=[1, 515])"),
    LINEAR("bf16[1024, K]", "bf16[K, 1024]", "bf16[1024]",
           "size K = 201\ntensor a = view(m, strides=[208, 1])"),
    /* Only addresses. */
    LINEAR("f16[512, 512]", "f16[512, 1024]", "f16[1024]",
           "tensor a = view(m, offset=4)\ntensor c = view(n, offset=1)"),
    /* Batches, with every side odd. */
    LINEAR("bf16[3, 401, 615]", "bf16[615, 701]", "bf16[701]", ""),
    LINEAR("f16[2, 641, 601]", "f16[2, 601, 675]", "f16[675]",
           "tensor a = view(m, strides=[385241, 1, 641])"),
    /* An operand that the library could not read in any case. */
    LINEAR("bf16[1024, 201]", "bf16[201, 1024]", "bf16[1024]",
           "tensor a = view(m, strides=[-500, 2])"),
    /* A large operand stays in place, and the ragged ends are split off. */
    LINEAR("bf16[1, 12003]", "bf16[12003, 768]", "bf16[768]", ""),
    LINEAR("bf16[2, 5, 12003]", "bf16[12003, 771]", "bf16[771]",
           "tensor b = view(m, strides=[1, 12008])"),
    LINEAR("bf16[1, 768]", "bf16[768, 12003]", "bf16[12003]",
           "tensor b = view(m, strides=[1, 768])"),
    LINEAR("bf16[M, K]", "bf16[K, 16]", "bf16[16]",
           "size M = 2053\nsize K = 4099\ntensor a = view(m, strides=[1, 2056])\n"
           "tensor b = view(n, strides=[1, 4099])"),
    /* Every side is padded. */
    LINEAR("bf16[2, 515, 517]", "bf16[517, 519]", "bf16[519]",
           "tensor a = view(m, strides=[266255, 1, 515])\ntensor b = view(n, strides=[1, 517])"),
};

/* Small integers, whose sums are exact in any order. All else in the storage becomes NaN. */
static int *fill(const Trial *trial, uint32_t input) {
    const Arena *arena = &trial->storages[trial->example->inputs[input].storage];
    memset(arena->base, 0xFF, arena->bytes);
    View view = trial_input(trial, input);
    int *values = NEW_ARRAY(&cx, int, (size_t)view_elements(&view));
    FOR_EACH_ELEMENT (at, &view) {
        int value = values[at.position] =
            (int)(hash_word((uint64_t)at.position * 3 + input) % 9) - 4;
        scalar_store(view.dtype, (Scalar){.f = value}, view_at(&view, at.index));
    }
    return values;
}

static void assert_rounded_once(const char *text) {
    const Trial *start = trial_create(&cx, parse(text));
    const int *a = fill(start, 0), *b = fill(start, 1), *c = fill(start, 2);
    View y = trial_result(run(start), 0), weights = trial_input(start, 1);
    int64_t rows = y.shape[y.rank - 2], columns = y.shape[y.rank - 1];
    int64_t depth = weights.shape[weights.rank - 2], wrong = 0;
    int *sums = NEW_ARRAY(&cx, int, (size_t)columns);
    FOR_EACH_ELEMENT (at, &y) {
        int64_t row = at.position / columns, column = at.position % columns;
        const int *own = b + (weights.rank > 2 ? row / rows * depth * columns : 0);
        if (column == 0) memcpy(sums, c, (size_t)columns * sizeof *c);
        for (int64_t k = 0; column == 0 && k < depth; k++)
            for (int64_t n = 0; n < columns; n++)
                sums[n] += a[row * depth + k] * own[k * columns + n];
        wrong += scalar_load(y.dtype, view_at(&y, at.index)).f !=
                 scalar_fit(y.dtype, (Scalar){.f = sums[column]}).f;
    }
    ck_assert_int_eq(wrong, 0);
    ck_assert_int_eq(fake_products.restricted_depth, 0);
}

/* No copy pays for these. */
static const char *const slow[] = {
    LINEAR("bf16[33, 401]", "bf16[401, 35]", "bf16[35]", ""),
    LINEAR("bf16[3, 5003]", "bf16[5003, 77]", "bf16[77]", ""),
    LINEAR("bf16[2, 1, 5003]", "bf16[2, 5003, 64]", "bf16[64]",
           "tensor b = view(m, strides=[320192, 1, 5003])"),
    LINEAR("bf16[300, 5003]", "bf16[5003, 1]", "bf16[1]", ""),
    LINEAR("f32[3, 5003]", "f32[5003, 77]", "f32[77]", ""),
};

START_TEST(a_product_on_slow_kernels_is_summed_in_any_way_and_rounded_once) {
    assert_rounded_once(slow[_i]);
    ck_assert_int_eq(fake_products.fast_terms, 0);
}
END_TEST

START_TEST(an_awkward_product_gets_fast_kernels_and_is_rounded_once) {
    assert_rounded_once(awkward[_i]);
    ck_assert_int_lt(50 * fake_products.slow_terms, fake_products.fast_terms);
}
END_TEST

#define HEAD(rows, call) LINEAR("bf16[" rows ", 768]", "bf16[768, 50257]", "bf16[50257]", call)
#define BY_ROWS "tensor b = view(m, strides=[1, 768])"

static const struct {
    const char *text;
    int64_t copied; /* elements */
} costs[] = {
    {HEAD("8192", BY_ROWS), (int64_t)(8192 + 768 + 1) * 50264},
    {HEAD("16", BY_ROWS), (int64_t)(16 + 1) * 50264},
    {HEAD("1", BY_ROWS), (int64_t)(1 + 1) * 50264},
    {HEAD("8", ""), (int64_t)(8 + 1) * 50264},
    {HEAD("8, 1024", ""), (int64_t)(8192 + 768 + 1) * 50264},
    {LINEAR("bf16[64, 50257]", "bf16[50257, 768]", "bf16[768]", ""), 64 * 50264 + 65 * 768},
    {LINEAR("bf16[767, 767]", "bf16[767, 767]", "bf16[767]", ""), (int64_t)(2 * 767 + 769) * 768},
    {"fusion f(a: bf16[511, 511]) {\n y = matmul(a, a)\n return y\n}\n", 0},
    {LINEAR("bf16[8191, 768]", "bf16[768, 768]", "bf16[768]", ""), 0},
    {LINEAR("bf16[99, 99]", "bf16[99, 99]", "bf16[99]", ""), (int64_t)(99 + 1) * 104},
    {LINEAR("f32[4097, 4097]", "f32[4097, 4097]", "f32[4097]", ""), 0},
};

START_TEST(only_copies_that_pay_are_made) {
    const Plan *plan =
        plan_for_call(&cx, parse(costs[_i].text), &(Options){.backend = FW_BACKEND_CUDA}, NULL);
    int64_t copied = 0;
    FOR_EACH (buffer, plan->buffers) {
        if ((*buffer)->kind == BUFFER_TEMPORARY && (*buffer)->dtype != DTYPE_U8)
            copied += plan_value(plan, shape_elements(plan->exprs, &(*buffer)->shape));
    }
    ck_assert_int_eq(copied, costs[_i].copied);
}
END_TEST

static const Graph *square_of(int side) {
    return parse(context_format(&cx,
                                "fusion f(a: bf16[N, N], b: bf16[N, N]) {\n"
                                " update a = matmul(a, b)\n}\ncall {\n size N = %d\n}\n",
                                side));
}

START_TEST(padding_changes_no_verdict_and_one_plan_serves_many_sizes) {
    fake_settings.skips_kernels = true;
    fw_program *program;
    Options options = {FW_BACKEND_CUDA, .plan.on_hazard = FW_ON_HAZARD_REJECT};
    OK(program_create(square_of(1001), &options, &program, &error));
    for (int side = 1001; side < 1015; side += 2) {
        const Trial *start = trial_create(&cx, square_of(side));
        const Trial *end = trial_run_program(&cx, start, program, FW_BACKEND_CUDA, NULL);
        ck_assert_msg(end->status == FW_OK, "%s", end->message);
    }
    size_t plans, kernels;
    program_statistics(program, &plans, &kernels);
    ck_assert_uint_eq(plans, 1);
    ck_assert_int_lt(50 * fake_products.slow_terms, fake_products.fast_terms);
    fw_program_destroy(program);
}
END_TEST

static const Trial *small_product(const char *dtype, int bias_offset) {
    return trial_create(
        &cx, parse(context_format(
                 &cx, LINEAR("%s[8, 8]", "%s[8, 8]", "%s[8]", "tensor c = view(m, offset=%d)"),
                 dtype, dtype, dtype, bias_offset)));
}

static void assert_right(const Trial *start) {
    Tolerance tolerance = tolerance_for_trial(&cx, start);
    Comparison comparison =
        compare_trials(&cx, trial_run_reference(&cx, start), run(start), &tolerance);
    ck_assert_msg(comparison_agrees(&comparison), "%s", comparison_string(&cx, &comparison));
}

static void assert_refused(const Trial *start, const char *words) {
    const Trial *end = trial_run(&cx, start, &(Options){.backend = FW_BACKEND_CUDA}, NULL);
    ck_assert_int_eq(end->status, FW_ERR_DEVICE);
    ASSERT_CONTAINS(end->message, words);
    ck_assert_int_eq(fake_counts().launches, 0);
}

START_TEST(the_heuristic_sees_no_more_of_the_bias_than_a_signature_does) {
    for (int offset = 1; offset <= 64; offset *= 2) {
        assert_right(small_product("f32", offset));
        ck_assert_int_eq(fake_products.bias_alignment, offset < 4 ? 4 * offset : 16);
    }
}
END_TEST

START_TEST(a_choice_that_failed_is_not_launched) {
    fake_products.choice_status = 15;
    assert_refused(small_product("f32", 0), "has no kernel for f32[8, 8]");
}
END_TEST

START_TEST(no_product_is_emulated) {
    setenv("CUBLAS_EMULATE_SINGLE_PRECISION", "1", true);
    setenv("CUBLAS_EMULATE_DOUBLE_PRECISION", "1", true);
    assert_refused(small_product("f64", 0), "unset CUBLAS_EMULATE_DOUBLE_PRECISION");
    assert_right(small_product("f32", 0));
    ck_assert_int_eq(fake_products.emulated, 0);
    setenv("CUBLAS_EMULATE_DOUBLE_PRECISION", "0", true);
    assert_right(small_product("f64", 0));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("products");
    TCase *tests = add_case(suite, "products");
    tcase_add_checked_fixture(tests, install, release);
    tcase_add_loop_test(tests, an_awkward_product_gets_fast_kernels_and_is_rounded_once, 0,
                        COUNT_OF(awkward));
    tcase_add_loop_test(tests, a_product_on_slow_kernels_is_summed_in_any_way_and_rounded_once, 0,
                        COUNT_OF(slow));
    tcase_add_loop_test(tests, only_copies_that_pay_are_made, 0, COUNT_OF(costs));
    tcase_add_test(tests, padding_changes_no_verdict_and_one_plan_serves_many_sizes);
    tcase_add_test(tests, the_heuristic_sees_no_more_of_the_bias_than_a_signature_does);
    tcase_add_test(tests, a_choice_that_failed_is_not_launched);
    tcase_add_test(tests, no_product_is_emulated);
    return suite;
}
