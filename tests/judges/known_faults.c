/* Small programs of the kinds that tensor compilers get wrong. Each runs with its right values
 * written out, and again against the reference at a size of many blocks, since a launch of one
 * block hides races. */
#include "tests/judges/judge.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LISTS = 5 };

/* Elements of an input or a result in row-major order, from position `first`. A final "..."
 * carries on to the end in equal steps. */
typedef struct {
    const char *name, *numbers;
    int64_t first;
} List;

typedef struct {
    const char *fusion;
    const char *call;         /* the lines of the `call` block */
    const char *earlier_call; /* one that the same program runs first, or NULL */
    int64_t small, large;     /* the values of N */
    List given[MAX_LISTS], right[MAX_LISTS];
    fw_status status;
    bool out_of_range;
} Fault;

#define RAMP(tensor) {.name = (tensor), .numbers = "1 2 ..."}
#define LIST(tensor, list) {.name = (tensor), .numbers = (list)}

static const Fault faults[] = {
    /* Added plainly, ten of them give 0.9999999999999999, and the error grows with their number. */
    {"fusion long_sum(x: f64[N]) {\n"
     "  near = sum(full(shape=[N, 2], fill_value=0.1, dtype=f64), dims=[0])\n  return near\n}",
     .small = 10, .large = 300000, .right = {LIST("near", "1 1")}},
    {"fusion updated_and_broadcast(b: f32[5], x: f32[N, 5]) {\n"
     "  y = mul(x, b)\n  update b = add(abs(b), 1)\n  return y\n}",
     .small = 6, .large = 30001, .given = {LIST("b", "-2 -1 ..."), RAMP("x")},
     .right = {{"y", "-52 -27 0 29 60", 25}, LIST("b", "3 2 1 2 3")}},
    {"fusion long_row_updated_and_broadcast(b: f32[N], x: f32[6, N]) {\n"
     "  y = mul(x, b)\n  update b = add(abs(b), 1)\n  return y\n}",
     .small = 5, .large = 40000, .given = {LIST("b", "-2 -1 ..."), RAMP("x")},
     .right = {{"y", "-52 -27 0 29 60", 25}, LIST("b", "3 2 1 2 3")}},
    {"fusion step_counter(t: f32[], p: f32[N], g: f32[N]) {\n"
     "  update t = add(t, 1)\n  update p = sub(p, div(g, add(t, 1)))\n}",
     .small = 8, .large = 150000, .given = {LIST("t", "3"), RAMP("p"), LIST("g", "2 2 ...")},
     .right = {LIST("t", "4"), LIST("p", "0.5 1.5 ...")}},
    {"fusion counter_beside_nothing(t: i32[], p: i32[N]) {\n"
     "  update t = add(t, 1)\n  update p = add(p, t)\n}",
     .small = 0, .large = 150001, .given = {LIST("t", "3")}, .right = {LIST("t", "4")}},
    {"fusion shifted_arguments(source: f32[N], target: f32[N]) {\n"
     "  update target = mul(source, 10)\n}",
     "tensor source = view(buffer, offset=0)\ntensor target = view(buffer, offset=2)", .small = 8,
     .large = 150000, .given = {RAMP("source")},
     .right = {LIST("source", "1 2 10"), LIST("target", "10 20 ...")}},
    {"fusion shifted_slices(x: f32[N]) {\n"
     "  update slice(x, dim=0, start=2) = mul(set(slice(x, dim=0, stop=-2)), 10)\n}",
     .small = 10, .large = 150000, .given = {RAMP("x")}, .right = {LIST("x", "1 2 10 20 ...")}},
    {"fusion flip_by_op(x: f32[N, 2]) {\n  update x = add(x, mul(100, flip(x, dims=[0])))\n}",
     .small = 5, .large = 70001, .given = {RAMP("x")},
     .right = {LIST("x", "901 1002 703 804 505 606 307 408 109 210")}},
    {"fusion flip_by_strides(x: f32[N, 2], mirror: f32[N, 2]) {\n"
     "  update x = add(x, mul(100, mirror))\n}",
     "tensor x = view(buffer)\ntensor mirror = view(buffer, strides=[-2, 1])", .small = 5,
     .large = 70001, .given = {RAMP("x")},
     .right = {LIST("x", "901 1002 703 804 505 606 307 408 109 210")}},
    {"fusion swap(a: f32[N, 3], b: f32[N, 3]) {\n  update a = b\n  update b = a\n}", .small = 2,
     .large = 50000, .given = {RAMP("a"), LIST("b", "-1 -2 ...")},
     .right = {LIST("a", "-1 -2 ..."), RAMP("b")}},
    {"fusion expanded_destination(x: f32[N, 3], y: f32[N, 3]) {\n  update x = y\n}",
     "tensor x = view(buffer, strides=[0, 1])", .small = 4, .large = 50000, .status = FW_ERR_ALIAS},
    {"fusion destination_overlaps_itself(x: f32[N, 3], y: f32[N, 3]) {\n  update x = y\n}",
     "tensor x = view(buffer, strides=[2, 1])", .small = 3, .large = 50000, .status = FW_ERR_ALIAS},
    {"fusion overlap_on_a_later_call(a: f32[N], b: f32[N]) {\n"
     "  y = sub(a, b)\n  update a = add(a, b)\n  return y\n}",
     "tensor a = view(buffer, offset=3)\ntensor b = view(buffer, offset=0)",
     "tensor a = view(apart, offset=3)", .small = 6, .large = 150000,
     .given = {RAMP("b"), LIST("a", "4 5 ...")},
     .right = {LIST("y", "3 3 ..."), LIST("a", "5 7 ..."), LIST("b", "1 2 3 5 7 9")}},
    {"fusion returned_and_stored(x: f32[N]) {\n"
     "  first = mul(x, x)\n  second = add(first, 1)\n  update x = second\n"
     "  return first, second\n}",
     .small = 4, .large = 150000, .given = {RAMP("x")},
     .right = {LIST("first", "1 4 9 16"), LIST("second", "2 5 10 17"), LIST("x", "2 5 10 17")}},
    {"fusion misaligned_arguments(a: f32[N, 8], b: f32[N, 8], c: f32[N, 8], all: f32[64]) {\n"
     "  y = add(add(a, b), c)\n  return y\n}",
     "tensor a = view(buffer, strides=[12, 1])\ntensor b = view(buffer, offset=1, strides=[12, "
     "1])\n"
     "tensor c = view(buffer, strides=[13, 1])\ntensor all = view(buffer)",
     .small = 4, .large = 20000, .given = {RAMP("all")},
     .right = {LIST("y", "4 7"), {"y", "115 118 ...", 24}}},
    {"fusion misaligned_slices(x: f32[N, 12]) {\n"
     "  y = add(slice(x, dim=1, stop=8), slice(x, dim=1, start=1, stop=9))\n  return y\n}",
     .small = 4, .large = 20000, .given = {RAMP("x")}, .right = {{"y", "75 77 ...", 24}}},
    /* Row 2048 starts at byte 2^31. */
    {"fusion wide_offsets(x: u8[N, 16], rows: u8[2, 16]) {\n"
     "  y = add(x, 1)\n  update slice(x, dim=0, start=2048, step=-2045) = rows\n  return y\n}",
     "tensor x = view(buffer, strides=[1048576, 1])", .small = 2049, .large = 4089,
     .given = {{"x", "40 41 ...", 32768}, RAMP("rows")},
     .right = {{"x", "1 2 ...", 32768}, {"x", "17 18", 48}, {"y", "41 42 ...", 32768}}},
    {"fusion empty_axes(x: f32[N, 0, 3], total: f32[N, 3]) {\n"
     "  empty = sum(x, dims=[2])\n  joined = cat(x, reshape(total, shape=[N, 1, 3]), dim=1)\n"
     "  update total = add(mul(2, total), sum(x, dims=[1]))\n  return empty, joined\n}",
     .small = 2, .large = 50000, .given = {RAMP("total")},
     .right = {RAMP("joined"), LIST("total", "2 4 ...")}},
    {"fusion nan_in_short_rows(x: f32[N, 70]) {\n"
     "  high = max(x, dims=[1])\n  low = min(x, dims=[1])\n  return high, low\n}",
     .small = 4, .large = 3000,
     .given = {LIST("x", "-1 -2 ..."), LIST("x", "nan"), {"x", "nan", 103}, {"x", "nan", 209}},
     .right = {LIST("high", "nan nan nan -211"), LIST("low", "nan nan nan -280")}},
    {"fusion nan_in_long_rows(x: f32[N, 40000]) {\n  high = max(x, dims=[1])\n  return high\n}",
     .small = 4, .large = 9,
     .given = {LIST("x", "-1 -2 ..."), LIST("x", "nan"), {"x", "nan", 60001}, {"x", "nan", 119999}},
     .right = {LIST("high", "nan nan nan -120001")}},
    {"fusion division_signs(a: i32[N], b: i32[N]) {\n"
     "  floored = floordiv(a, b)\n  rest = remainder(a, b)\n  truncated = div(a, b)\n"
     "  return floored, rest, truncated\n}",
     .small = 4, .large = 150000, .given = {LIST("a", "-11 11 -11 -12"), LIST("b", "4 -4 -4 4")},
     .right = {LIST("floored", "-3 -3 2 -3"), LIST("rest", "1 -1 -3 0"),
               LIST("truncated", "-2 -2 2 -3")}},
    {"fusion division_signs_in_indices(x: f32[N]) {\n"
     "  from = remainder(sub(iota(length=N), 2), N)\n"
     "  rolled = cat(slice(x, dim=0, start=(1 - 3 * N) % N + 2), slice(x, dim=0, stop=3))\n"
     "  tail = slice(x, dim=0, start=(2 - N) // 2)\n  return from, rolled, tail\n}",
     .small = 5, .large = 150001, .given = {RAMP("x")},
     .right = {LIST("from", "3 4 0 1 2"), LIST("rolled", "4 5 1 2 3"), LIST("tail", "4 5")}},
    {"fusion gather_and_scatter(x: f32[N, 2], i: i64[N]) {\n"
     "  update x = index_copy(x, i, mul(index_select(x, i, dim=0), 3), dim=0)\n}",
     .small = 4, .large = 70001, .given = {RAMP("x"), LIST("i", "2 0 2 2")},
     .right = {LIST("x", "3 6 3 4 15 18 7 8")}},
    {"fusion repeated_rows(x: f32[3, 2], i: i64[N], rows: f32[N, 2]) {\n"
     "  update x = index_copy(x, i, rows, dim=0)\n}",
     .small = 4, .large = 70001,
     .given = {LIST("x", "0 0 ..."), LIST("i", "1 2 1 1"), RAMP("rows")},
     .right = {LIST("x", "0 0 7 8 3 4")}},
    {"fusion repeated_elements(x: f32[3, 2], i: i32[N, 2], values: f32[N, 2]) {\n"
     "  y = scatter(x, i, values, dim=0)\n  return y\n}",
     .small = 4, .large = 70001,
     .given = {LIST("x", "0 0 ..."), LIST("i", "1 1 2 2 1 1 1 -3"), RAMP("values")},
     .right = {LIST("y", "0 8 7 6 3 4"), LIST("x", "0 0 ...")}},
    /* 2048 rows of 2^20 bytes wrap in i32. */
    {"fusion wide_indices(x: u8[N, 16], i: i32[2], rows: u8[2, 16]) {\n"
     "  y = index_select(x, i, dim=0)\n  update x = index_copy(x, i, rows, dim=0)\n  return y\n}",
     "tensor x = view(buffer, strides=[1048576, 1])", .small = 2049, .large = 4089,
     .given = {{"x", "40 41 ...", 32768}, LIST("i", "2048 3"), RAMP("rows")},
     .right = {{"x", "1 2 ...", 32768}, {"x", "17 18", 48}, LIST("y", "40 41")}},
    {"fusion indexed_roll(x: f32[N]) {\n"
     "  update x = index_select(x, remainder(sub(iota(length=N), 2), N), dim=0)\n}",
     .small = 5, .large = 150001, .given = {RAMP("x")}, .right = {LIST("x", "4 5 1 2 3")}},
    {"fusion read_out_of_range(x: f32[N], i: i64[4]) {\n"
     "  y = index_select(add(x, 1), i, dim=0)\n  return y\n}",
     .small = 5, .large = 150001, .given = {RAMP("x"), LIST("i", "-1 4294967296 -200000 0")},
     .right = {LIST("y", "6 0 0 2")}, .out_of_range = true},
    {"fusion write_out_of_range(x: f32[N], i: i64[3], values: f32[3]) {\n"
     "  update x = scatter(x, i, neg(values), dim=0)\n}",
     .small = 4, .large = 150001,
     .given = {RAMP("x"), LIST("i", "150001 -1 -4294967296"), RAMP("values")},
     .right = {LIST("x", "1 2 3 -2")}, .out_of_range = true},
    {"fusion empty_rows(x: f32[3, 0], i: i64[N], rows: f32[N, 0]) {\n"
     "  update x = index_copy(x, i, rows, dim=0)\n}",
     .small = 2, .large = 70001, .given = {LIST("i", "9 9")}, .right = {LIST("i", "9 9")}},
    {"fusion append_and_read(cache: f32[N, 2], at: i64[1], row: f32[1, 2]) {\n"
     "  new = index_copy(cache, at, row, dim=0)\n  largest = max(new, dims=[0])\n"
     "  update cache = new\n  update at = add(at, 1)\n  return largest\n}",
     .small = 3, .large = 70001, .given = {RAMP("cache"), LIST("at", "1"), LIST("row", "9 -9")},
     .right = {LIST("cache", "1 2 9 -9 5 6"), LIST("at", "2"), LIST("largest", "9 6")}},
    /* The rows differ as elements, and are one in memory. */
    {"fusion rows_of_an_expanded_input(x: f32[2, N]) {\n"
     "  update slice(x, dim=0, stop=1) = flip(slice(x, dim=0, start=1), dims=[1])\n}",
     "tensor x = view(buffer, strides=[0, 1])", .small = 4, .large = 150001,
     .given = {LIST("x", "1 2 3 4")}, .right = {LIST("x", "4 3 2 1")}},
    /* On the first call the two ends are apart. */
    {"fusion ends_meet_on_a_later_call(x: f32[N], k: i64) {\n"
     "  update slice(x, dim=0, start=k) = add(slice(x, dim=0, stop=N - k), 10)\n}",
     "scalar k = 1", "scalar k = 100000", .small = 100001, .large = 150001, .given = {RAMP("x")},
     .right = {LIST("x", "1 11 12 13 14")}},
    {"fusion rounding_through_bf16(x: f32[N]) {\n"
     "  y = sub(cast(cast(x, dtype=bf16), dtype=f32), x)\n  return y\n}",
     .small = 4, .large = 150000, .given = {LIST("x", "257 259 257.5 -257")},
     .right = {LIST("y", "-1 1 0.5 1")}},
};

static View find_tensor(Context *cx, const Trial *trial, const char *name) {
    const Graph *graph = trial->graph;
    for (uint32_t i = 0; i < graph->outputs.count; i++)
        if (strcmp(graph->outputs.items[i].name, name) == 0) return trial_result(trial, i);
    for (uint32_t i = 0; i < graph->inputs.count; i++)
        if (strcmp(graph->inputs.items[i].node->name, name) == 0) return trial_input(trial, i);
    fail(cx, FW_ERR_INTERNAL, "there is no %s", name);
}

static char *element_at(const View *view, int64_t position) {
    int64_t index[MAX_RANK];
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        index[axis] = position % view->shape[axis];
        position /= view->shape[axis];
    }
    return view_at(view, index);
}

/* Stores the list, or else checks that the trial holds it. */
static void apply_list(Context *cx, const Trial *trial, const List *list, bool store) {
    View view = find_tensor(cx, trial, list->name);
    bool floating = dtype_is(view.dtype, CLASS_FLOAT);
    const char *rest = list->numbers;
    double number = 0, step = 0;
    for (int64_t position = list->first; *rest != '\0'; position++) {
        if (strcmp(rest, " ...") == 0) {
            if (position == view_elements(&view)) break;
            number += step;
        } else {
            char *end;
            double next = strtod(rest, &end);
            step = next - number;
            number = next;
            rest = end;
        }
        REQUIRE(cx, position < view_elements(&view));
        char *element = element_at(&view, position);
        Scalar scalar = floating ? (Scalar){.f = number} : (Scalar){.i = (int64_t)number};
        if (store) scalar_store(view.dtype, scalar, element);
        scalar = scalar_load(view.dtype, element);
        double found = floating ? scalar.f : (double)scalar.i;
        if (!store && found != number && !(isnan(found) && isnan(number)))
            fail(cx, FW_ERR_INTERNAL, "element %" PRId64 " of %s is %g, not %g", position,
                 list->name, found, number);
    }
}

typedef struct {
    Context cx;
    const Fault *fault;
    bool large;
    fw_program *program;
} Attempt;

static const Trial *run_call(Attempt *attempt, const char *call) {
    Context *cx = &attempt->cx;
    const Fault *fault = attempt->fault;
    Graph *graph = parse_text(
        cx, context_format(cx, "%s\ncall {\nsize N = %" PRId64 "\n%s\n}\n", fault->fusion,
                           attempt->large ? fault->large : fault->small, call ? call : ""));
    Options options = {.backend = judged_backend};
    if (!attempt->program)
        fail_unless_ok(cx, program_create(graph, &options, &attempt->program, cx->error));
    Trial *start = trial_create(cx, graph);
    for (int i = 0; i < MAX_LISTS && fault->given[i].name; i++)
        apply_list(cx, start, &fault->given[i], true);
    const Trial *end = trial_run_program(cx, start, attempt->program, judged_backend, NULL);
    if (fault->status == FW_OK)
        require_agreement(cx, "against the reference", trial_run_reference(cx, start), end,
                          REFERENCE_ULPS);
    else
        require_refusal(cx, "the refused call", start, end, fault->status);
    REQUIRE(cx, fault->out_of_range == (end->fault != NULL));
    return end;
}

static void run_attempt(void *argument) {
    Attempt *attempt = argument;
    const Fault *fault = attempt->fault;
    if (fault->earlier_call) run_call(attempt, fault->earlier_call);
    const Trial *end = run_call(attempt, fault->call);
    for (int i = 0; !attempt->large && i < MAX_LISTS && fault->right[i].name; i++)
        apply_list(&attempt->cx, end, &fault->right[i], false);
}

static void assert_avoided(const Fault *fault, bool large) {
    Attempt attempt = {.fault = fault, .large = large};
    fw_error error;
    fw_status status = context_protect(&attempt.cx, &error, run_attempt, &attempt);
    fw_program_destroy(attempt.program);
    context_release(&attempt.cx);
    ck_assert_msg(status == FW_OK, "%s\n%s", error.message, fault->fusion);
}

START_TEST(small_size_has_the_right_values) { assert_avoided(&faults[_i], false); }
END_TEST

START_TEST(large_size_agrees_with_the_reference) { assert_avoided(&faults[_i], true); }
END_TEST

void add_known_faults(Suite *suite) {
    TCase *tcase = add_case(suite, "faults");
    tcase_add_loop_test(tcase, small_size_has_the_right_values, 0, COUNT_OF(faults));
    if (judged_backend != FW_BACKEND_REFERENCE)
        tcase_add_loop_test(tcase, large_size_agrees_with_the_reference, 0, COUNT_OF(faults));
}
