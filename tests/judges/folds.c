/* Each schedule of a reduction or a scan, against the reference: first by name, with awkward
 * values, and then on random fusions that are made of reductions. */
#include "tests/judges/generator/draft.h"
#include "tests/judges/judge.h"
#include "tools/judge/elements.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SOFTMAX(type)                                               \
    "fusion softmax(x: " type "[R, N]) {\nw = cast(x, dtype=f32)\n" \
    "e = exp(sub(w, max(w, dims=[1], keepdim=true)))\n"             \
    "update x = cast(div(e, sum(e, dims=[1], keepdim=true)), dtype=" type ")\n}\n"
#define LOSS(axis, rows)                                                                     \
    "fusion loss(x: f32[R, N], t: i64" rows ") {\n"                                          \
    "s = sub(x, max(x, dims=[" axis "], keepdim=true))\n"                                    \
    "y = gather(sub(s, log(sum(exp(s), dims=[" axis "], keepdim=true))), t, dim=" axis ")\n" \
    "return y\n}\n"
#define MOMENTS(axes) \
    "fusion moments(x: f32[R, N]) {\nv, m = var_mean(x, dims=[" axes "])\nreturn v, m\n}\n"
#define LAYER_NORM                                   \
    "fusion layer_norm(x: f32[R, N], w: f32[N]) {\n" \
    "v, m = var_mean(x, dims=[1], keepdim=true)\n"   \
    "y = mul(mul(sub(x, m), rsqrt(v)), w)\nreturn y, v\n}\n"
#define BATCH_NORM                                                                  \
    "fusion batch_norm(x: bf16[B, R, N], mean: f32[R]) {\nw = cast(x, dtype=f32)\n" \
    "v, m = var_mean(w, dims=[0, 2], keepdim=true)\n"                               \
    "y = cast(mul(sub(w, m), rsqrt(v)), dtype=bf16)\n"                              \
    "update mean = lerp(mean, reshape(m, shape=[R]), 0.1)\nreturn y\n}\n"
#define BACKWARD                                                  \
    "fusion backward(x: f32[R, N], w: f32[N]) {\ng = mul(x, w)\n" \
    "update x = sub(g, mean(g, dims=[1], keepdim=true))\n"        \
    "dw = cast(sum(mul(x, x), dims=[0]), dtype=bf16)\ntop = max(x, dims=[0])\nreturn dw, top\n}\n"
#define SCAN(op, type, axis) \
    "fusion scan(x: " type "[R, N]) {\nupdate x = " op "(x, dim=" axis ")\n}\n"
#define FROM_THE_END(axis)                                                   \
    "fusion from_the_end(x: f32[R, N]) {\nback = flip(x, dims=[" axis "])\n" \
    "update x = flip(cumsum(back, dim=" axis "), dims=[" axis "])\n}\n"
#define TOP_P                                                     \
    "fusion top_p(x: f32[R, N]) {\n"                              \
    "e = exp(sub(x, max(x, dims=[1], keepdim=true)))\n"           \
    "c = cumsum(div(e, sum(e, dims=[1], keepdim=true)), dim=1)\n" \
    "kept = sum(minimum(c, 0.9), dims=[1])\nreturn c, kept\n}\n"
#define RECORDS                                              \
    "fusion records(x: f32[R, N]) {\nv = cummax(x, dim=1)\n" \
    "i = cummax(where(eq(x, v), iota(N), 0), dim=1)\nreturn v, i\n}\n"
#define NORM_AND_ROTATE                                                          \
    "fusion norm_and_rotate(x: bf16[R, N]) {\nw = cast(x, dtype=f32)\n"          \
    "y = mul(w, rsqrt(mean(mul(w, w), dims=[1], keepdim=true)))\n"               \
    "z = cat(neg(slice(y, dim=1, start=16)), slice(y, dim=1, stop=16), dim=1)\n" \
    "update x = cast(add(y, z), dtype=bf16)\n}\n"
#define CROSSING(op)                                                         \
    "fusion crossing(x: f32[R, N], r: f32[R], c: f32[N]) {\ns = mul(x, x)\n" \
    "update r = add(r, " op "(s, dims=[1]))\nupdate c = add(c, " op "(s, dims=[0]))\n}\n"
#define NEAREST(width)                                                 \
    "fusion nearest(x: f32[R, " #width "], b: f32[N, " #width "]) {\n" \
    "d = sub(reshape(x, shape=[R, 1, " #width "]), b)\n"               \
    "y = min(sum(mul(d, d), dims=[2]), dims=[1])\nreturn y\n}\n"
#define SWAP_PAIRS(type)                                                       \
    "fusion swap_pairs(x: " type "[R, N, 2]) {\na = slice(x, dim=2, stop=1)\n" \
    "b = slice(x, dim=2, start=1)\nupdate x = cat(sub(a, b), mul(a, b), dim=2)\n}\n"
#define CALL(rows, length, rest) "call {\nsize R = " #rows "\nsize N = " #length "\n" rest "}\n"

typedef enum {
    DATA_RANDOM,
    DATA_FAR,      /* round a large mean */
    DATA_STRAY,    /* that too, but for zeros that come first in each row and column */
    DATA_INFINITE, /* with one inf in the second row */
    DATA_MASKED    /* mostly -inf, with rows and columns that are all -inf, or have inf or NaN */
} Data;

static const struct {
    const char *text;
    Data data;
    uint32_t kernels;  /* on a GPU, as is the next */
    const char *words; /* of the schedule */
} cases[] = {
    {SOFTMAX("bf16") CALL(70, 32, ""), DATA_MASKED, 1, "in registers; 4 threads"},
    {SOFTMAX("f16") CALL(9, 1001, ""), DATA_MASKED, 1, "ragged ends"},
    {SOFTMAX("f32") CALL(5, 16384, ""), DATA_MASKED, 1, "in registers; 512 threads"},
    {SOFTMAX("bf16") CALL(9, 20001, ""), DATA_MASKED, 1, "in shared memory; 256 threads to a row;"},
    {SOFTMAX("bf16") CALL(2, 70000, "tensor x = view(m, offset=1)\n"), DATA_RANDOM, 1,
     "of 4 blocks, a cluster"},
    {SOFTMAX("f32") CALL(1, 262144, ""), DATA_RANDOM, 1, "of 8 blocks, a cluster"},
    {SOFTMAX("f32") CALL(1, 500001, ""), DATA_RANDOM, 2, "max, sum of exp"},
    {LOSS("1", "[R, 1]") CALL(70, 100, ""), DATA_MASKED, 1, "in registers"},
    {LOSS("1", "[R, 1]") CALL(5, 70001, ""), DATA_MASKED, 1, "sum of exp along i1"},
    {LOSS("0", "[1, N]") CALL(3000, 40, ""), DATA_MASKED, 1, "sum of exp along i0"},
    {MOMENTS("1") CALL(9, 3000, ""), DATA_FAR, 1, "in registers"},
    {MOMENTS("1") CALL(3, 80003, ""), DATA_FAR, 1, "the last finishes"},
    {MOMENTS("0, 1") CALL(300, 1000, ""), DATA_STRAY, 1, "the last finishes"},
    {MOMENTS("0") CALL(9000, 24, ""), DATA_FAR, 1, "outer rows streamed"},
    {MOMENTS("0") CALL(3000, 71, ""), DATA_STRAY, 1, "outer rows streamed"},
    {MOMENTS("1") CALL(5, 20001, ""), DATA_INFINITE, 1, "inner rows streamed"},
    {MOMENTS("1") CALL(5, 100, ""), DATA_INFINITE, 1, "in registers"},
    {MOMENTS("0") CALL(0, 71, ""), DATA_RANDOM, 1, "outer rows streamed"},
    {LAYER_NORM CALL(3, 40004, ""), DATA_RANDOM, 1, "a cluster"},
    {BATCH_NORM CALL(2, 2401, "size B = 20\n"), DATA_RANDOM, 1,
     "a cluster; 1 trips, and ragged ends"},
    {BATCH_NORM CALL(6, 49, "size B = 7\n"), DATA_RANDOM, 1, "in registers"},
    {BATCH_NORM CALL(64, 343, "size B = 49\ntensor x = view(m, strides=[21952, 1, 64])\n"),
     DATA_RANDOM, 2, "outer rows streamed"},
    {BACKWARD CALL(17001, 12, ""), DATA_RANDOM, 2, "across"},
    {BACKWARD CALL(529, 2052, ""), DATA_RANDOM, 2, "across"},
    {SCAN("cumsum", "f32", "1") CALL(70, 33, ""), DATA_RANDOM, 1, "in registers; 8 threads"},
    {SCAN("cumsum", "bf16", "1") CALL(3, 4099, ""), DATA_RANDOM, 1, "ragged ends"},
    {SCAN("cummin", "f16", "1") CALL(9, 1000, ""), DATA_MASKED, 1, "in registers"},
    {SCAN("logcumsumexp", "f32", "1") CALL(9, 100, ""), DATA_MASKED, 1, "in registers"},
    {SCAN("cumsum", "f32", "1") CALL(3, 20001, ""), DATA_RANDOM, 1, "inner rows streamed"},
    {SCAN("cumsum", "i32", "1") CALL(2, 70001, ""), DATA_RANDOM, 2, "of 16 chunks"},
    {SCAN("cumprod", "f32", "0") CALL(7, 1000, ""), DATA_RANDOM, 1,
     "outer rows streamed; 2 threads"},
    {SCAN("cummax", "f32", "0") CALL(700, 71, ""), DATA_MASKED, 1, "outer rows streamed"},
    {SCAN("cumsum", "f32", "0") CALL(20000, 4, ""), DATA_FAR, 2, "chunks"},
    {SCAN("cummax", "f32", "1") CALL(5, 0, ""), DATA_RANDOM, 1, "streamed"},
    {FROM_THE_END("1") CALL(5, 1001, ""), DATA_RANDOM, 1, "reversed, aligned to 16 bytes"},
    {FROM_THE_END("0") CALL(300, 40, ""), DATA_RANDOM, 1, "outer rows streamed"},
    {TOP_P CALL(5, 1001, ""), DATA_RANDOM, 1, "max, sum, cumsum, sum along i1"},
    {RECORDS CALL(1, 40001, ""), DATA_RANDOM, 3, "cummax, cummax along i1"},
    {"fusion group_norm(x: f32[R, 12, N], w: f32[12, 1]) {\ng = reshape(x, shape=[R, 3, -1])\n"
     "y = mul(reshape(sub(g, mean(g, dims=[2], keepdim=true)), shape=[R, 12, N]), w)\n"
     "return y\n}\n" CALL(3, 100, ""),
     DATA_RANDOM, 1, "in registers"},
    {"fusion norms(x: f32[R, N], a: f32[N], b: f32[N, R], c: f32[N, R], d: f32[N, R], e: f32[9]) "
     "{\n"
     "y = add(add(add(sum(x), sum(a)), add(sum(b), sum(c))), add(sum(d), sum(e)))\n"
     "return y\n}\n" CALL(99, 500, ""),
     DATA_RANDOM, 2, "one of 4 twins"},
    {"fusion beside_a_repair(x: f32[R, N], z: f32[64]) {\nupdate z = flip(z, dims=[0])\n"
     "y = div(x, max(x, dims=[1], keepdim=true))\nreturn y\n}\n" CALL(9, 100, ""),
     DATA_RANDOM, 2, "write y[i0, i1]; adjacent, aligned to 16 bytes\nkernel 1"},
    {"fusion scale(x: f32[R, N], a: f32[N], b: f32[N], c: f32[N]) {\n"
     "update x = add(mul(sub(x, a), b), c)\n}\n" CALL(4099, 256, ""),
     DATA_RANDOM, 1, "4 * i0 + 3"},
    {NORM_AND_ROTATE CALL(301, 128, ""), DATA_RANDOM, 1, "barrier"},
    {NORM_AND_ROTATE CALL(5, 4099, ""), DATA_RANDOM, 1, "barrier"},
    {CROSSING("mean") CALL(1500, 1024, ""), DATA_RANDOM, 2, "across"},
    {CROSSING("max") CALL(1100, 1001, ""), DATA_MASKED, 2, "across"},
    {NEAREST(3) CALL(1500, 70, ""), DATA_RANDOM, 1, "outer rows"},
    {NEAREST(8) CALL(9, 301, ""), DATA_RANDOM, 1, "min along i1"},
    {SWAP_PAIRS("bf16") CALL(70, 64, ""), DATA_MASKED, 1, "interleaved"},
    {SWAP_PAIRS("f16") CALL(9, 1024, ""), DATA_RANDOM, 1, "interleaved"},
    {"fusion halves(x: f32[R, N]) {\n"
     "y = add(slice(x, dim=1, step=2), slice(x, dim=1, start=1, step=2))\nreturn y\n}\n" CALL(
         33, 512, ""),
     DATA_RANDOM, 1, "interleaved"},
    {"fusion planes(x: f16[R, N, 3]) {\ny = set(permute(x, dims=[0, 2, 1]))\nreturn y\n}\n" CALL(
         5, 2048, ""),
     DATA_RANDOM, 1, "interleaved"},
};

static void fill(const Trial *start, Data data) {
    const View x = trial_input(start, 0);
    FOR_EACH_ELEMENT (at, &x) {
        int64_t row = at.index[0], column = at.index[1], least = row < column ? row : column;
        double value = element_at(&x, at.index).f;
        if (data == DATA_MASKED && (least == 1 || (row + 3) * (column + 5) % 7 > 1))
            value = -INFINITY;
        if (data == DATA_MASKED && row == column && least >= 2 && least <= 3)
            value = least == 2 ? INFINITY : NAN;
        if (data == DATA_INFINITE && row == 1 && column == 50) value = INFINITY;
        if (data == DATA_FAR || data == DATA_STRAY) value += 1e6;
        if (data == DATA_STRAY && least == 0) value = 0;
        scalar_store(x.dtype, scalar_fit(x.dtype, (Scalar){.f = value}), view_at(&x, at.index));
    }
}

static void require_alike(Context *cx, const char *what, const Trial *expected, const Trial *actual,
                          const Tolerance *tolerance) {
    require_status(cx, what, actual, FW_OK);
    Comparison comparison = compare_trials(cx, expected, actual, tolerance);
    if (!comparison_agrees(&comparison))
        fail(cx, FW_ERR_INTERNAL, "%s:\n%s", what, comparison_string(cx, &comparison));
}

/* Intervals say little round infinities and large means, so those have a fixed tolerance. */
static void judge(Context *cx, const Trial *start, const Options *options, Data data, bool twice) {
    const Trial *right = trial_succeeded(cx, trial_run_reference(cx, start));
    bool is_half = dtype_is(trial_input(start, 0).dtype, CLASS_HALF);
    Tolerance tolerance = data == DATA_RANDOM
                              ? tolerance_for_trial(cx, start)
                              : (Tolerance){.absolute = 1e-7, .relative = is_half ? 0x1p-7 : 1e-5};
    fw_sim_options sim = {.struct_size = sizeof sim};
    const Trial *answer = trial_run(cx, start, options, &sim);
    require_alike(cx, "against the reference", right, answer, &tolerance);
    sim.block_order = sim.warp_order = FW_SIM_SHUFFLED;
    if (twice)
        require_alike(cx, "against the first run", answer, trial_run(cx, start, options, &sim),
                      &(Tolerance){.bitwise = true});
}

typedef struct {
    Context cx;
    uint64_t number;
    const char *text;
} Job;

static void run_case(void *argument) {
    Job *job = argument;
    Context *cx = &job->cx;
    const Graph *graph = parse_text(cx, job->text = cases[job->number].text);
    const Options options = {.backend = judged_backend};
    if (judged_backend != FW_BACKEND_CPU) {
        const Plan *plan = plan_for_call(
            cx, graph, &(Options){.backend = judged_backend, .plan.remedy = REMEDY_SPLIT}, NULL);
        Text listing = {.cx = cx};
        plan_print_schedule(&listing, plan);
        if (plan->kernels.count != cases[job->number].kernels ||
            !strstr(text_string(&listing), cases[job->number].words))
            fail(cx, FW_ERR_INTERNAL, "not the schedule in question:\n%s", text_string(&listing));
    }
    const Trial *start = trial_create(cx, graph);
    if (cases[job->number].data != DATA_RANDOM) fill(start, cases[job->number].data);
    View x = trial_input(start, 0);
    judge(cx, start, &options, cases[job->number].data, view_elements(&x) < 400000);
}

static bool passes(void (*body)(void *), uint64_t number) {
    Job job = {.number = number, .text = ""};
    fw_error error;
    fw_status status = context_protect(&job.cx, &error, body, &job);
    if (status != FW_OK)
        fprintf(stderr, "number %" PRIu64 " fails: %s\n%s\n", number, error.message, job.text);
    context_release(&job.cx);
    return status == FW_OK;
}

START_TEST(each_schedule_agrees) { ck_assert(passes(run_case, (uint64_t)_i)); }
END_TEST

static void run_seed(void *argument) {
    Job *job = argument;
    Context *cx = &job->cx;
    job->text =
        generate_folds(cx, job->number, judged_backend == FW_BACKEND_CUDA ? 1 << 22 : 1 << 18);
    Options options = {.backend = judged_backend};
    if (judged_backend != FW_BACKEND_CPU && job->number % 5 == 0)
        options.plan.remedy = REMEDY_COOPERATIVE;
    if (job->number % 6 == 2) options.plan.cut_at = 2 + (uint32_t)(job->number / 6 % 12);
    if (judged_backend == FW_BACKEND_SIM && job->number % 5 == 1) strcpy(options.arch, "sm_80");
    judge(cx, trial_create(cx, parse_text(cx, job->text)), &options, DATA_RANDOM,
          job->number % 4 == 0);
}

START_TEST(random_folds_agree) {
    uint64_t first = setting("FUSEWIRE_FIRST_SEED", 0),
             count = setting("FUSEWIRE_SEEDS", usual_seed_count() / 8);
    int failures = 0;
    for (uint64_t seed = first; seed < first + count && failures < 10; seed++)
        failures += !passes(run_seed, seed);
    ck_assert_int_eq(failures, 0);
}
END_TEST

void add_folds(Suite *suite) {
    if (judged_backend == FW_BACKEND_REFERENCE) return;
    tcase_add_loop_test(add_case(suite, "schedules"), each_schedule_agrees, 0, COUNT_OF(cases));
    tcase_add_test(add_case(suite, "folds"), random_folds_agree);
}
