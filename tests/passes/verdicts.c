/* The verdict, the repair and the witness of each kind of update. A row that is `safe` is a
 * promise: later releases must accept it too. */
#include "passes/alias/witness.h"
#include "passes/passes.h"
#include "runtime/api/program.h"
#include "tests/main.h"

#include <string.h>

#define X "fusion f(x: f32[N]) {\n"
#define XY "fusion f(x: f32[N], y: f32[N]) {\n"
#define SQUARE "fusion f(x: f32[N, N]) {\n"
#define ROWS "fusion f(x: f32[N, 8]) {\n"
#define INDEXED "fusion f(x: f32[N, 8], i: i64[3], rows: f32[3, 8]) {\n"
#define HUGE "call {\n size N = 10000000\n}"
#define SMALL "call {\n size N = 10\n}"
#define LARGE "call {\n size N = 100000\n}"
#define SHARED(x, y) \
    "call {\n size N = 100000\n tensor x = view(m, " x ")\n tensor y = view(m, " y ")\n}"

static const struct {
    const char *text;
    const char *repairs; /* of each update */
    uint32_t kernels;
    bool unproved;
} cases[] = {
    {X "update x = add(x, 1)\n}", "none", 1, false},
    {X "y = mul(x, 2)\nupdate x = y\nreturn x, y\n}", "none", 1, false},
    {X "update flip(x, dims=[0]) = neg(flip(x, dims=[0]))\n}", "none", 1, false},
    {X "update x = flip(neg(flip(x, dims=[0])), dims=[0])\n}", "none", 1, false},
    {X "update x = sub(x, sum(x))\n}", "none", 1, false},
    {ROWS "update x = cumsum(x, dim=1)\n}", "none", 1, false},
    {ROWS "update x = cumsum(flip(x, dims=[0]), dim=1)\n}", "none", 2, false},
    {X "update x = segment_set(flip(x, dims=[0]))\n}", "none", 2, false},
    {X "y = slice(x, dim=0, step=2)\nupdate x = 0.0\nreturn y\n}", "none", 2, false},
    {XY "update x = y\nupdate y = x\n}", "none none", 1, false},
    {XY "update x = add(x, y)\n}" SHARED("offset=0", "offset=0"), "none", 1, false},
    {XY "update x = add(x, y)\n}" SHARED("strides=[2]", "offset=1, strides=[2]"), "none", 1, false},
    {"fusion f(x: f32[N], y: f32[M]) {\nz = add(y, x)\nupdate x = z\nupdate y = z\n}", "none none",
     1, false},
    {"fusion f(x: f32[N, M], b: f32[M]) {\nupdate x = add(x, b)\n}", "none", 1, false},
    {"fusion f(x: f32[N, M]) {\nupdate x = reshape(neg(reshape(x, shape=[-1])), shape=[N, M])\n}",
     "none", 1, false},
    {"fusion f(x: f32[N, 2]) {\na = slice(x, dim=1, stop=1)\nb = slice(x, dim=1, start=1)\n"
     "update a = sub(a, b)\nupdate b = add(a, b)\n}",
     "none none", 1, false},
    {"fusion f(x: f32[N], y: f32[M], lr: f32[]) {\nupdate x = mul(x, lr)\nupdate y = mul(y, lr)\n}",
     "none none", 1, false},

    {"fusion f(x: f32[2 * N]) {\nupdate slice(x, dim=0, stop=N) = slice(x, dim=0, start=N)\n}",
     "none", 1, false},
    {"fusion f(x: f32[2 * N]) {\nupdate slice(x, dim=0, step=2) = flip(slice(x, dim=0, start=1, "
     "step=2), dims=[0])\n}",
     "none", 1, false},
    {"fusion f(x: f32[N, 2 * M]) {\nall = reshape(x, shape=[-1])\n"
     "update slice(all, dim=0, step=2) = flip(slice(all, dim=0, start=1, step=2), dims=[0])\n}",
     "none", 1, false},
    {X "update x = cat(neg(slice(x, dim=0, stop=N // 3)), slice(x, dim=0, start=N // 3))\n}",
     "none", 1, false},
    {X
     "update slice(x, dim=0, start=1) = add(slice(x, dim=0, start=1), slice(x, dim=0, stop=1))\n}",
     "none", 1, false},
    {SQUARE "update permute(x, dims=[1, 0]) = neg(permute(x, dims=[1, 0]))\n}", "none", 1, false},
    {"fusion f(x: f32[N], y: f32[N], z: f32[N]) {\nupdate x = y\nupdate y = z\nupdate z = x\n}",
     "none none none", 1, false},
    {SQUARE "update x = matmul(x, x)\n}", "none", 2, false},
    {ROWS "update x = div(x, sum(flip(x, dims=[1]), dims=[1], keepdim=true))\n}", "none", 2, false},
    {ROWS "update x = div(x, sum(flip(x, dims=[0]), dims=[1], keepdim=true))\n}", "none", 2, false},
    {INDEXED "update x = index_copy(x, i, rows, dim=0, unique=true)\n}", "none", 1, false},
    {INDEXED "update x = index_copy(x, i, rows, dim=0)\n}", "none", 3, false},
    {INDEXED
     "y = index_copy(x, i, rows, dim=0, unique=true)\nupdate x = y\nz = sum(y)\nreturn z\n}",
     "none", 2, false},
    /* A chain lands in place: a kernel for each scatter, and two for operands that read `y`. */
    {INDEXED "y = index_copy(x, i, rows, dim=0, unique=true)\n"
             "update x = index_copy(y, add(i, 1), 0, dim=0, unique=true)\n}",
     "none", 2, false},
    {INDEXED
     "y = index_copy(x, i, rows, dim=0, unique=true)\n"
     "update x = index_copy(y, add(i, 1), index_select(y, i, dim=0), dim=0, unique=true)\n}",
     "none", 4, false},
    /* These are safe at the sizes and addresses given. */
    {X "update slice(x, dim=0, stop=3) = slice(x, dim=0, start=-3)\n}" SMALL, "none", 1, false},
    {XY
     "update slice(x, dim=0, stop=5) = slice(y, dim=0, stop=5)\n}" SHARED("offset=0", "offset=5"),
     "none", 1, false},

    {"fusion f(x: f32[N], c: f32[]) {\nupdate x = add(x, c)\nupdate c = add(c, 1)\n}",
     "none semaphore", 1, false},
    {"fusion f(x: f32[N], c: f32[1]) {\ny = add(x, c)\nupdate c = add(c, 1)\nreturn y\n}",
     "semaphore", 1, false},
    {"fusion f(x: f32[N, 5], b: f32[5]) {\ny = mul(x, b)\nupdate b = neg(b)\nreturn y\n}",
     "semaphore", 1, false},
    {"fusion f(x: f32[5, N], b: f32[N]) {\ny = mul(x, b)\nupdate b = neg(b)\nreturn y\n}" LARGE,
     "grid_sync", 1, false},
    {"fusion f(x: f32[5, N], b: f32[N]) {\ny = mul(x, b)\nupdate b = neg(b)\nreturn y\n}" HUGE,
     "split", 2, false},
    {ROWS "update x = flip(x, dims=[1])\n}", "barrier", 1, false},
    {ROWS "update x = sub(x, slice(x, dim=1, stop=1))\n}", "barrier", 1, false},
    {"fusion f(x: f32[3, N]) {\nupdate x = cat(slice(x, dim=0, start=1), slice(x, dim=0, "
     "stop=1))\n}" HUGE,
     "barrier", 1, false},
    {X "update slice(x, dim=0, start=1) = slice(x, dim=0, stop=-1)\n}" SMALL, "barrier", 1, false},
    {X "update x = flip(x, dims=[0])\n}" SMALL, "pair", 1, false},
    {X "update x = flip(x, dims=[0])\n}" HUGE, "pair", 1, false},
    {X "update x = cat(slice(x, dim=0, start=N // 2), slice(x, dim=0, stop=N // 2))\n}" HUGE,
     "pair", 1, false},
    {SQUARE "update x = add(x, permute(x, dims=[1, 0]))\n}", "pair", 1, false},
    {SQUARE "update x = flip(permute(x, dims=[1, 0]), dims=[0, 1])\n}", "pair", 1, false},
    {SQUARE "update x = reshape(flip(reshape(x, shape=[-1]), dims=[0]), shape=[N, N])\n}", "pair",
     1, false},
    {XY "update x = flip(y, dims=[0])\nupdate y = flip(x, dims=[0])\n}" HUGE, "pair pair", 1,
     false},
    {XY "update x = neg(x)\nupdate y = add(flip(y, dims=[0]), x)\n}" SMALL, "none pair", 1, false},
    {X "update slice(x, dim=0, start=1) = slice(x, dim=0, stop=-1)\n}" LARGE, "halo", 2, false},
    {X "update x = sub(x, slice(x, dim=0, stop=1))\n}" LARGE, "halo", 2, false},
    {X "update x = slice(pad(x, pad_widths=[1, 0]), dim=0, stop=N)\n}" LARGE, "halo", 2, false},
    {SQUARE "update x = add(pad(x, pad_widths=[1, -1]), pad(x, pad_widths=[-1, 1, -1, 1]))\n}",
     "halo", 2, false},
    {"fusion f(x: f32[N], y: f32[N], z: f32[N, 8], c: f32[]) {\nupdate x = flip(add(x, c), "
     "dims=[0])\n"
     "update y = pad(y, pad_widths=[-1, 1])\nupdate z = div(flip(z, dims=[1]), sum(z))\nupdate c = "
     "add(c, 1)\n}" LARGE,
     "pair halo barrier semaphore", 3, false},
    /* A quarter turn is not its own inverse. */
    {SQUARE "update x = flip(permute(x, dims=[1, 0]), dims=[0])\n}", "grid_sync", 1, false},
    {SQUARE "update x = flip(permute(x, dims=[1, 0]), dims=[0])\n}" LARGE, "split", 2, false},
    {XY "update x = y\n}" SHARED("offset=3", "offset=0"), "grid_sync", 1, false},
    {XY "update x = y\n}" SHARED("offset=0", "offset=99999, strides=[-1]"), "grid_sync", 1, false},
    {"fusion f(x: f32[N], y: u8[N]) {\nupdate x = cast(y, dtype=f32)\n}" SHARED("offset=0",
                                                                                "offset=0"),
     "grid_sync", 1, false},
    /* The ends meet only at sizes below the default, and indices may go anywhere. */
    {X "update slice(x, dim=0, stop=3) = slice(x, dim=0, start=-3)\n}", "barrier", 1, true},
    {"fusion f(x: f32[N], i: i64[N]) {\nupdate x = gather(x, i, dim=0)\n}" HUGE, "split", 2, true},
};

static Context cx;

static const Plan *plan_of(const char *text, PlanOptions options) {
    return plan_for_call(&cx, graph_parse(&cx, text, strlen(text), "f.fw"),
                         &(Options){.plan = options}, NULL);
}

static int64_t first_byte(const Plan *plan, const Touch *touch) {
    const Buffer *buffer = touch->site.access->buffer;
    int64_t element = plan_value(plan, buffer->address);
    for (int axis = 0; axis < buffer->shape.rank; axis++) {
        ck_assert(touch->element[axis] >= 0 &&
                  touch->element[axis] < plan_value(plan, buffer->shape.extents[axis]));
        element += touch->element[axis] * plan_value(plan, buffer->strides[axis]);
    }
    return element * dtype_bytes(buffer->dtype);
}

static void check_witness(const Plan *plan, const Verdict *verdict, bool unproved) {
    Witness witness = find_witness(plan, verdict);
    ck_assert_int_eq(witness.proved, !unproved);
    if (unproved) return;
    int64_t distance = first_byte(plan, &witness.read) - first_byte(plan, &witness.write);
    ck_assert(distance >= 0 && distance < dtype_bytes(verdict->write.access->buffer->dtype));
    ck_assert(witness.read.site.nest != witness.write.site.nest ||
              memcmp(witness.read.iteration, witness.write.iteration,
                     sizeof witness.read.iteration) != 0);
}

static void check_case(void *argument) {
    int number = *(int *)argument;
    const Plan *plan = plan_of(cases[number].text, (PlanOptions){.remedy = REMEDY_SPLIT});
    const Plan *strict = plan_of(cases[number].text, (PlanOptions){.on_hazard = FW_ON_HAZARD_REJECT,
                                                                   .remedy = REMEDY_SPLIT});
    Text repairs = {.cx = &cx};
    for (uint32_t i = 0; i < plan->graph->updates.count; i++) {
        const Verdict *verdict = &plan->verdicts[i];
        bool safe = verdict->repair == REPAIR_NONE;
        text_printf(&repairs, "%s%s", i ? " " : "", repair_name(verdict->repair));
        ck_assert_int_eq(verdict->verdict, safe ? FW_VERDICT_SAFE : FW_VERDICT_REPAIRED);
        ck_assert_int_eq(strict->verdicts[i].verdict, safe ? FW_VERDICT_SAFE : FW_VERDICT_REJECTED);
        if (!safe) check_witness(plan, verdict, cases[number].unproved);
    }
    ck_assert_str_eq(text_string(&repairs), cases[number].repairs);
    ck_assert_uint_eq(plan->kernels.count, cases[number].kernels);
}

START_TEST(each_update_gets_its_verdict) {
    fw_error error;
    ck_assert_msg(context_protect(&cx, &error, check_case, &_i) == FW_OK, "%s", error.message);
    context_release(&cx);
}
END_TEST

#define FOUR(type) "fusion f(x: " type "[N], y: " type "[N], z: " type "[N], w: " type "[N]) {\n"
#define FLIPPED_SUM "t = add(add(add(flip(x, dims=[0]), y), z), w)\nupdate x = t\n"
#define SCALED "fusion f(x: f32[N, 5], b: f32[5]) {\nupdate b = neg(b)\n"

/* The rule of docs/aliasing.md, where a plan alone would say otherwise. */
static const struct {
    const char *text;
    const char *verdicts; /* of each update: safe or hazard */
} ruled[] = {
    /* A value that reads its own destination, whether or not a plan keeps it in memory. */
    {FOUR("f32") FLIPPED_SUM "}", "h"},
    {FOUR("f32") FLIPPED_SUM "s = sum(t)\nreturn s\n}", "h"},
    {FOUR("f16") FLIPPED_SUM "s = sum(t)\nreturn s\n}", "h"},
    {SQUARE "t = neg(flip(x, dims=[0]))\nupdate x = t\ny = matmul(t, t)\nreturn y\n}", "h"},
    /* A result or another update can always run first, */
    {X "out = flip(x, dims=[0])\nupdate x = add(x, 1)\nreturn out\n}", "s"},
    {X "out = reshape(flip(x, dims=[0]), shape=[1, N])\nupdate x = add(x, 1)\nreturn out\n}", "s"},
    {XY "update x = add(x, 1)\nupdate y = flip(x, dims=[0])\n}", "ss"},
    {INDEXED "y = index_select(x, i, dim=0)\nupdate x = neg(x)\nreturn y\n}", "s"},
    {"fusion f(x: f32[N], z: f32[M]) {\ny = add(z, slice(x, dim=0, stop=1))\nupdate x = "
     "neg(x)\nreturn y\n}",
     "s"},
    /* unless the update waits for it in turn, */
    {XY "update x = y\nupdate y = flip(x, dims=[0])\n}", "hs"},
    {FOUR("f32") "update x = y\nupdate y = z\nupdate z = flip(x, dims=[0])\nupdate w = flip(y, "
                 "dims=[0])\n}",
     "hsss"},
    /* or is a counter to it. */
    {SCALED "y = mul(x, b)\nreturn y\n}", "h"},
    {SCALED "y = neg(reshape(mul(x, b), shape=[-1]))\nreturn y\n}", "h"},
    {SCALED "y = mul(x, segment_set(b))\nreturn y\n}", "s"},
    {SCALED "y = sum(mul(x, b))\nreturn y\n}", "s"},
    {"fusion f(x: f32[N, 5], b: f32[5], i: i64[5]) {\nupdate b = neg(b)\ny = mul(x, gather(b, i, "
     "dim=0))\nreturn y\n}",
     "h"},
    /* Nothing can race where there is one element, or none. */
    {X "update x = flip(x, dims=[0])\n}call {\n size N = 1\n}", "s"},
    {SCALED "y = mul(x, b)\nreturn y\n}call {\n size N = 0\n}", "s"},
};

static void check_rule(void *argument) {
    int number = *(int *)argument;
    const Plan *plan = plan_of(ruled[number].text, (PlanOptions){0});
    const Plan *strict =
        plan_of(ruled[number].text, (PlanOptions){.on_hazard = FW_ON_HAZARD_REJECT});
    ck_assert_uint_eq(plan->graph->updates.count, strlen(ruled[number].verdicts));
    for (uint32_t i = 0; i < plan->graph->updates.count; i++) {
        bool safe = ruled[number].verdicts[i] == 's';
        ck_assert_int_eq(plan->verdicts[i].verdict, safe ? FW_VERDICT_SAFE : FW_VERDICT_REPAIRED);
        ck_assert_int_eq(strict->verdicts[i].verdict, safe ? FW_VERDICT_SAFE : FW_VERDICT_REJECTED);
        const Verdict hazard = hazard_of(strict, &strict->verdicts[i]);
        if (!safe) check_witness(strict, &hazard, strstr(ruled[number].text, "gather") != NULL);
    }
}

START_TEST(the_rule_decides_and_not_the_plan) {
    fw_error error;
    ck_assert_msg(context_protect(&cx, &error, check_rule, &_i) == FW_OK, "%s", error.message);
    context_release(&cx);
}
END_TEST

/* Its one loop reads other elements than it stores, which is the plan's doing. */
static void check_silent_repair(void *argument) {
    const Plan *plan =
        plan_of(X "out = flip(x, dims=[0])\nupdate x = add(x, 1)\nreturn out\n}" HUGE,
                *(PlanOptions *)argument);
    ck_assert_int_eq(plan->verdicts->verdict, FW_VERDICT_SAFE);
    ck_assert_int_eq(plan->verdicts->repair, plan->options.forced ? REPAIR_SPLIT : REPAIR_PAIR);
}

START_TEST(a_race_of_the_plans_own_making_is_repaired_under_any_options) {
    PlanOptions options[] = {{0}, {.on_hazard = FW_ON_HAZARD_REJECT}, {.forced = REPAIR_SEMAPHORE}};
    fw_error error;
    ck_assert_msg(context_protect(&cx, &error, check_silent_repair, &options[_i]) == FW_OK, "%s",
                  error.message);
    context_release(&cx);
}
END_TEST

enum { MANY = 40 };

/* Each of many tensors is scaled by a counter of its own, which has this shape. */
static void check_many(void *argument) {
    const char *shape = *(int *)argument ? "1" : "";
    Text text = {.cx = &cx};
    text_add(&text, "fusion f(k: f32");
    for (int i = 0; i < MANY; i++) text_printf(&text, ", x%d: f32[N], c%d: f32[%s]", i, i, shape);
    text_add(&text, ") {\n");
    for (int i = 0; i < MANY; i++)
        text_printf(&text, "update c%d = add(c%d, k)\nupdate x%d = mul(x%d, c%d)\n", i, i, i, i, i);
    text_add(&text, "}" LARGE);
    const Plan *plan = plan_of(text_string(&text), (PlanOptions){0});
    int counts[REPAIR_COUNT] = {0};
    for (int i = 0; i < 2 * MANY; i++) counts[plan->verdicts[i].repair]++;
    int in_last_block = shape[0] ? MAX_NESTS : MANY; /* scalars share one loop */
    ck_assert_int_eq(counts[REPAIR_NONE], MANY);
    ck_assert_int_eq(counts[REPAIR_SEMAPHORE], in_last_block);
    ck_assert_int_eq(counts[REPAIR_SPLIT], MANY - in_last_block);
}

START_TEST(many_counters_ride_in_one_kernel) {
    fw_error error;
    ck_assert_msg(context_protect(&cx, &error, check_many, &_i) == FW_OK, "%s", error.message);
    context_release(&cx);
}
END_TEST

static const struct {
    Repair repair;
    const char *text, *obstacle;
} misfits[] = {
    {REPAIR_BARRIER, X "update x = flip(x, dims=[0])\n}" LARGE, "do not fit in one block"},
    {REPAIR_PAIR, X "update x = pad(x, pad_widths=[1, -1])\n}", "not its own inverse"},
    {REPAIR_SEMAPHORE, X "update x = flip(x, dims=[0])\n}" LARGE, "larger than 16 KiB"},
    {REPAIR_HALO, X "update x = flip(x, dims=[0])\n}", "not a short shift"},
    {REPAIR_GRID_SYNC, X "update x = flip(x, dims=[0])\n}" HUGE, "do not fit on the chip"},
};

static void force_misfit(void *argument) {
    int number = *(int *)argument;
    plan_of(misfits[number].text, (PlanOptions){.forced = misfits[number].repair});
}

START_TEST(a_forced_repair_that_cannot_work_is_an_error) {
    fw_error error;
    ck_assert_int_eq(context_protect(&cx, &error, force_misfit, &_i), FW_ERR_INVALID);
    ASSERT_CONTAINS(error.message, "f.fw:2:1: error: ");
    ASSERT_CONTAINS(error.message, repair_name(misfits[_i].repair));
    ASSERT_CONTAINS(error.message, misfits[_i].obstacle);
    context_release(&cx);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("verdicts");
    TCase *tests = add_case(suite, "verdicts");
    tcase_add_loop_test(tests, each_update_gets_its_verdict, 0, COUNT_OF(cases));
    tcase_add_loop_test(tests, the_rule_decides_and_not_the_plan, 0, COUNT_OF(ruled));
    tcase_add_loop_test(tests, a_race_of_the_plans_own_making_is_repaired_under_any_options, 0, 3);
    tcase_add_loop_test(tests, many_counters_ride_in_one_kernel, 0, 2);
    tcase_add_loop_test(tests, a_forced_repair_that_cannot_work_is_an_error, 0, COUNT_OF(misfits));
    return suite;
}
