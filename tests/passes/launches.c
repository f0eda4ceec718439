/* What one launch holds: twins and their tables, and the stages of a cooperative kernel. The
 * program is built for each back end, as JUDGED_BACKEND. */
#include "runtime/compile/flatten.h"
#include "runtime/exec/launch.h"
#include "tests/main.h"
#include "tools/judge/compare.h"

#include <stdlib.h>
#include <string.h>

static const fw_backend backend = JUDGED_BACKEND;
static Context cx;

static void protect(void (*body)(void *), int number) {
    fw_error error;
    fw_status status = context_protect(&cx, &error, body, &number);
    context_release(&cx);
    ck_assert_msg(status == FW_OK, "%s", error.message);
}

static const Trial *start_of(const char *text) {
    return trial_create(&cx, graph_parse(&cx, text, strlen(text), "f.fw"));
}

/* The simulator's, which calls no library. */
static const Plan *plan_of(const Trial *start, Remedy remedy) {
    return plan_for_call(&cx, start->graph, &(Options){FW_BACKEND_SIM, .plan.remedy = remedy},
                         NULL);
}

static const Trial *run(const Trial *start, Remedy remedy, uint64_t resident_blocks) {
    fw_sim_options sim = {sizeof sim, .resident_blocks = resident_blocks};
    return trial_succeeded(&cx,
                           trial_run(&cx, start, &(Options){backend, .plan.remedy = remedy}, &sim));
}

static void assert_agree(const Trial *expected, const Trial *actual, Tolerance tolerance) {
    Comparison comparison = compare_trials(&cx, expected, actual, &tolerance);
    ck_assert_msg(comparison_agrees(&comparison), "%.2000s", comparison_string(&cx, &comparison));
}

static void assert_right(const Trial *start, const Trial *end) {
    assert_agree(trial_run_reference(&cx, start), end, tolerance_for_trial(&cx, start));
}

/* Twins */

/* In each pattern, @ is the part's number and # a size that varies with it, from 0 up. */
static const struct {
    const char *shared, *inputs, *lines, *once, *call, *overlaps;
    int count;
    uint32_t launches, rows; /* the latter of the longest table */
} crowds[] = {
    /* One step counter, and sizes that are named. */
    {"t: f32[]", "x@: f32[N@], g@: f32[N@]", "update x@ = add(x@, mul(g@, t))\n",
     "update t = add(t, 1)\n", "size N@ = #\n", "", 7, 1, 7},
    /* A counter and a rate for each, and static shapes. */
    {"u: f32", "x@: f32[6@0, 4], t@: f32[], r@: f32",
     "update x@ = mul(add(x@, add(t@, u)), r@)\nupdate t@ = add(t@, 1)\n", "", "", "", 12, 1, 12},
    /* Broadcasts, which divide by a size; the last block stores vectors. */
    {"u: i32", "x@: i32[5, N@], b@: i32[N@]", "update x@ = add(x@, b@)\nupdate b@ = add(b@, u)\n",
     "", "size N@ = 3@6\n", "", 4, 1, 4},
    /* Tiles, with shared memory. */
    {"u: i8", "x@: i8[N, N]", "update x@ = add(permute(x@, dims=[1, 0]), u)\n", "", "", "", 4, 1,
     4},
    /* Too many bodies for one launch, with a semaphore in the last. */
    {"t: f32[]", "x@: f32[8]", "update x@ = mul(add(x@, t), 2@)\n", "update t = add(t, 1)\n", "",
     "", 20, 2, 0},
    /* Too many rows. */
    {"u: i8", "a@: i8[4], b@: i8[4], c@: i8[4], d@: i8[4], e@: i8[4], f@: i8[4], g@: i8[4]",
     "update a@ = add(add(add(b@, c@), add(d@, e@)), add(f@, g@))\n", "", "", "", 540, 2, 532},
    /* In one row the source is the destination, so neither table is read-only. */
    {"u: f32", "x@: f32[4100], g@: f32[4100]", "update x@ = add(g@, u)\n", "", "",
     "tensor x2 = view(s)\ntensor g2 = view(s)\n", 5, 1, 5},
};

static void add_pattern(Text *text, const char *pattern, int count, const char *separator) {
    for (int i = 0; i < count; i++) {
        text_add(text, separator);
        for (const char *c = pattern; *c; c++) {
            if (*c == '@' || *c == '#')
                text_printf(text, "%d", *c == '@' ? i : i * 5 % 7 * 701);
            else
                text_append(text, c, 1);
        }
    }
}

static void check_crowd(void *argument) {
    int number = *(int *)argument, count = crowds[number].count;
    Text text = {.cx = &cx};
    text_printf(&text, "fusion f(%s", crowds[number].shared);
    add_pattern(&text, crowds[number].inputs, count, ", ");
    text_printf(&text, ") {\n%s", crowds[number].once);
    add_pattern(&text, crowds[number].lines, count, "");
    text_add(&text, "}\ncall {\n");
    add_pattern(&text, crowds[number].call, count, "");
    text_printf(&text, "%s}\n", crowds[number].overlaps);
    const Trial *start = start_of(text_string(&text));
    const Plan *plan = plan_of(start, REMEDY_CHEAPEST);
    uint32_t rows = 0;
    FOR_EACH (kernel, plan->module.kernels) {
        FOR_EACH (param, (*kernel)->params) rows = (*param)->rows > rows ? (*param)->rows : rows;
    }
    ck_assert_uint_eq(plan->kernels.count, crowds[number].launches);
    ck_assert_uint_eq(rows, crowds[number].rows);
    assert_right(start, run(start, REMEDY_CHEAPEST, 0));
}

START_TEST(twins_share_their_code) { protect(check_crowd, _i); }
END_TEST

/* Reductions that other blocks read */

static const char *const consumers[] = {
    "fusion f(a: f32[70, 8], b: f32[8, 70]) {\ns = matmul(a, b)\n"
    "out = add(s, max(s, dims=[1]))\nreturn out\n}",
    "fusion f(x: i64[N]) {\nupdate x = sub(x, sum(x, dims=[0]))\n}\ncall {\nsize N = 240001\n}",
    "fusion f(x: f32[300, 100], c: f32[]) {\nm = mean(x, dims=[0])\nv = var(x, dims=[0])\n"
    "y = mul(div(sub(x, m), v), c)\nupdate c = add(c, 1)\nreturn y\n}",
    "fusion f(x: i32[N], y: i32[M]) {\nupdate y = add(y, sum(x, dims=[0]))\n}\n"
    "call {\nsize N = 0\nsize M = 9000\n}",
};

static void check_remedies(void *argument) {
    const Trial *start = start_of(consumers[*(int *)argument]);
    const Trial *split = run(start, REMEDY_SPLIT, 0);
    assert_right(start, split);
    if (backend == FW_BACKEND_CPU) {
        Options options = {backend, .plan.remedy = REMEDY_COOPERATIVE};
        const Trial *refused = trial_run(&cx, start, &options, NULL);
        ck_assert_int_eq(refused->status, FW_ERR_INVALID);
        ASSERT_CONTAINS(refused->message, "only a GPU");
        return;
    }
    const Plan *apart = plan_of(start, REMEDY_SPLIT), *joined = plan_of(start, REMEDY_COOPERATIVE);
    FOR_EACH (kernel, apart->module.kernels) ck_assert(!(*kernel)->cooperative);
    ck_assert_uint_gt(apart->kernels.count, 1);
    ck_assert_uint_eq(joined->kernels.count, 1);
    const Trial *together = run(start, REMEDY_COOPERATIVE, 0);
    assert_right(start, together);
    assert_agree(together, run(start, REMEDY_COOPERATIVE, 3), (Tolerance){.bitwise = true});
}

START_TEST(both_remedies_are_right_on_any_grid) { protect(check_remedies, _i); }
END_TEST

/* The first six steps have one kernel, and each temporary is dead two steps on. */
static void check_steps(void *argument) {
    (void)argument;
    Text text = {.cx = &cx};
    text_add(&text, "fusion f(v0: f32[N]) {\n");
    for (int i = 0; i < 6; i++)
        text_printf(&text, "v%d = segment_set(add(flip(v%d, dims=[0]), 1))\n", i + 1, i);
    for (int i = 6; i < 16; i++)
        text_printf(&text, "v%d = segment_set(mul(flip(v%d, dims=[0]), %d))\n", i + 1, i, i);
    text_add(&text, "y = neg(v16)\nreturn y\n}\ncall {\nsize N = 1024\n}");
    const Trial *start = start_of(text_string(&text));
    const Plan *plan = plan_of(start, REMEDY_CHEAPEST);
    Sizing sizing = executable_size(&cx, plan_flatten(plan), plan->signature.layout.symbols);
    ck_assert_uint_eq(plan->kernels.count, 17);
    ck_assert_uint_eq(sizing.workspace_bytes, sizeof(float[2][1024]));

    fw_program *program;
    Options options = {.backend = backend};
    fail_unless_ok(&cx, program_create(start->graph, &options, &program, cx.error));
    assert_right(start,
                 trial_succeeded(&cx, trial_run_program(&cx, start, program, backend, NULL)));
    ck_assert_uint_eq(fw_program_kernel_count(program), backend == FW_BACKEND_SIM ? 17 : 12);
    fw_program_destroy(program);
}

START_TEST(kernels_share_code_and_temporaries_memory) { protect(check_steps, 0); }
END_TEST

static void try_backend(void *argument) {
    (void)argument;
    run(start_of("fusion probe(x: f32[4]) {\n  update x = neg(x)\n}\n"), REMEDY_CHEAPEST, 0);
}

Suite *test_suite(void) {
    setenv("CK_FORK", "no", 1); /* neither a CUDA context nor the CPU's threads survive one */
    fw_error error;
    fw_status status = context_protect(&cx, &error, try_backend, NULL);
    context_release(&cx);
    if (status == FW_ERR_UNAVAILABLE) skip_program(error.message);
    Suite *suite = suite_create("launches");
    TCase *tests = add_case(suite, "launches");
    tcase_add_loop_test(tests, twins_share_their_code, 0, COUNT_OF(crowds));
    tcase_add_loop_test(tests, both_remedies_are_right_on_any_grid, 0, COUNT_OF(consumers));
    tcase_add_test(tests, kernels_share_code_and_temporaries_memory);
    return suite;
}
