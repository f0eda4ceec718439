/* What the other passes decide: vectors, index widths, simplifications, and limits on growth. */
#include "tests/main.h"
#include "tools/judge/compare.h"

#include <string.h>

#define ROWS "fusion f(x: f32[N, M], b: f32[M]) {\ny = add(x, b)\nreturn y\n}\n"
#define PAIR "fusion f(x: f32[N], b: f32[N]) {\ny = add(x, b)\nreturn y\n}\n"

static const struct {
    const char *text;
    const char *lines[2]; /* of the schedule */
} schedules[] = {
    {ROWS, {"x[i0, i1]; adjacent, aligned to 16", "b[i1]; ignores i0; adjacent, aligned to 16"}},
    {ROWS "call {\nsize M = 7\n}",
     {"x[i0, i1]; adjacent, aligned to 16", "b[i1]; ignores i0; scattered"}},
    {ROWS "call {\nsize M = 8\ntensor x = view(m, strides=[12, 1])\n}",
     {"x[i0, i1]; adjacent, aligned to 16", "1 apart"}},
    {ROWS "call {\nsize M = 8\ntensor x = view(m, strides=[10, 1])\n}",
     {"x[i0, i1]; adjacent, aligned to 8", "y[i0, i1]; adjacent, aligned to 16"}},
    {ROWS "call {\ntensor x = view(m, strides=[1, 0])\n}",
     {"x[i0, i1]; ignores i1; shared by the lanes", "32-bit"}},
    {PAIR "call {\ntensor x = view(m, offset=1)\n}",
     {"x[i0]; adjacent, aligned to 4", "b[i0]; adjacent, aligned to 16"}},
    {PAIR "call {\ntensor x = view(m, offset=1)\ntensor b = view(m, strides=[3])\n}",
     {"4 lanes, 512 apart", "scattered"}},
    {PAIR "call {\ntensor x = view(m, strides=[-1])\n}",
     {"x[i0]; reversed, aligned to 16", "32-bit"}},
    {PAIR "call {\nsize N = 2147483648\n}", {"64-bit", "aligned to 16"}},
    {PAIR "call {\nsize N = 3\ntensor x = view(m, strides=[1073741824])\n}",
     {"64-bit", "x[i0]; scattered"}},
    {"fusion f(x: f16[N, M]) {\nupdate x = neg(x)\n}\ncall {\nsize N = 3\nsize M = 5\ntensor x = "
     "view(m, strides=[1, 3])\n}",
     {"loops: i1 i0; 8 lanes", "write x[i0, i1]; adjacent, aligned to 16"}},
    {"fusion f(x: f32[N], b: f32[M]) {\ny = cat(x, b)\nreturn y\n}",
     {"x[i0] if 0 <= i0 < N; adjacent, aligned to 16", "b[i0 - N] if 0 <= i0 - N < M; adjacent"}},
    {"fusion f(x: f32[N, M]) {\ny = sum(x, dims=[1])\nreturn y\n}",
     {"sum along i1", "inner rows in registers"}},
};

static Context cx;

static Graph *parse(const char *text) { return graph_parse(&cx, text, strlen(text), "f.fw"); }
static const Plan *plan_of(const char *text) {
    return plan_for_call(&cx, parse(text), &(Options){0}, NULL);
}

static void protect(void (*body)(void *), int number) {
    fw_error error;
    ck_assert_msg(context_protect(&cx, &error, body, &number) == FW_OK, "%s", error.message);
    context_release(&cx);
}

static void assert_right(const Trial *start, const Trial *end) {
    Comparison comparison =
        compare_trials(&cx, trial_run_reference(&cx, start), trial_succeeded(&cx, end), NULL);
    ck_assert_str_eq(comparison_string(&cx, &comparison), "");
}

/* Where there is no CPU back end, only the plan is checked. */
static void assert_right_on_cpu(const char *text) {
    const Trial *start = trial_create(&cx, parse(text));
    const Trial *end = trial_run(&cx, start, &(Options){.backend = FW_BACKEND_CPU}, NULL);
    if (end->status != FW_ERR_UNAVAILABLE) assert_right(start, end);
}

static void check_schedule(void *argument) {
    int number = *(int *)argument;
    Text listing = {.cx = &cx};
    plan_print_schedule(&listing, plan_of(schedules[number].text));
    for (int i = 0; i < 2; i++) ASSERT_CONTAINS(text_string(&listing), schedules[number].lines[i]);
}

START_TEST(each_access_is_as_wide_as_it_can_be) { protect(check_schedule, _i); }
END_TEST

/* One result is narrower than the vectors, and the odd size leaves a tail. */
static void check_streaming(void *argument) {
    (void)argument;
    const char *text = "fusion f(x: f32[N]) {\ny = neg(x)\nz = flip(cast(x, dtype=f16), dims=[0])\n"
                       "update x = abs(x)\nreturn y, z\n}\ncall {\nsize N = 8400001\n}";
    const Options options = {.backend = FW_BACKEND_CPU};
    Text listing = {.cx = &cx};
    plan_print_schedule(&listing, plan_for_call(&cx, parse(text), &options, NULL));
    ASSERT_CONTAINS(text_string(&listing), "y[i0]; adjacent, aligned to 16 bytes; streaming");
    ASSERT_CONTAINS(text_string(&listing), "write x[i0]; adjacent, aligned to 4 bytes\n");
    assert_right_on_cpu(text);
}

START_TEST(a_large_result_streams_on_a_cpu) { protect(check_streaming, 0); }
END_TEST

static const struct {
    const char *value;
    uint32_t nodes; /* beside the input */
} simplifications[] = {
    {"mul(set(x), 1.0)", 0},    {"add(x, -0.0)", 0},
    {"add(x, 0.0)", 2},         {"reshape(permute(x, dims=[0]), shape=[N])", 0},
    {"add(exp(x), exp(x))", 2}, {"cast(cast(x, dtype=bf16), dtype=f32)", 2},
};

static void check_simplification(void *argument) {
    int number = *(int *)argument;
    const char *text =
        context_format(&cx, "fusion f(x: f32[N]) {\ndead = sum(x)\ny = %s\nreturn y\n}",
                       simplifications[number].value);
    ck_assert_uint_eq(plan_of(text)->graph->nodes.count, 1 + simplifications[number].nodes);
}

START_TEST(simplifying_keeps_every_bit) { protect(check_simplification, _i); }
END_TEST

/* Each level is written in terms of the one before, `v@`. Inlined in full, the first three would
 * grow exponentially, and the last would overflow a recursive pass's stack. */
static const struct {
    const char *level;
    int depth;
} towers[] = {
    {"add(v@, permute(flip(v@, dims=[0]), dims=[1, 0]))", 40},
    {"slice(cat(v@, flip(v@, dims=[1])), dim=0, start=3, stop=9)", 40},
    {"reshape(permute(reshape(v@, shape=[4, 9]), dims=[1, 0]), shape=[6, 6])", 100},
    {"bitwise_xor(v@, x)", 20001},
};

/* In the pattern, @ stands for the number of each copy and # for the next. */
static void repeat(Text *text, const char *pattern, int count) {
    for (int i = 0; i < count; i++) {
        for (const char *c = pattern; *c; c++)
            text_printf(text, *c == '@' || *c == '#' ? "%d" : "%c",
                        *c == '@'   ? i
                        : *c == '#' ? i + 1
                                    : *c);
    }
}

static void check_tower(void *argument) {
    int number = *(int *)argument;
    Text text = {.cx = &cx};
    text_add(&text, "fusion f(x: i32[6, 6]) {\nv0 = neg(x)\n");
    repeat(&text, context_format(&cx, "v# = %s\n", towers[number].level), towers[number].depth);
    text_printf(&text, "update x = v%d\n}", towers[number].depth);
    uint32_t instructions = 0;
    const Plan *plan = plan_of(text_string(&text));
    FOR_EACH (kernel, plan->module.kernels) instructions += (*kernel)->inst_count;
    ck_assert_uint_lt(instructions, 50000);
    assert_right_on_cpu(text_string(&text));
}

START_TEST(deep_graphs_stay_small) { protect(check_tower, _i); }
END_TEST

#define FIVE "s = add(add(add(a, b), add(c, d)), e)\n"
#define BOTH_WAYS(x) "y = max(" x ", dims=[0])\nz = max(" x ", dims=[1])\nreturn y, z\n"
#define PICKS(p, q) \
    "y = max(where(s, " p ", " q "), dims=[0])\nz = max(where(s, " q ", " p "))\nreturn y, z\n"

static const struct {
    const char *body;
    bool kept; /* whether `s` is */
} choices[] = {
    {FIVE BOTH_WAYS("s"), true},
    {FIVE BOTH_WAYS("cast(s, dtype=f64)"), true},
    {FIVE BOTH_WAYS("permute(s, dims=[1, 0])"), true},
    {"s = add(a, b)\n" BOTH_WAYS("s"), false},
    {"s = add(add(add(a, row), mul(row, row)), add(column, b))\n" BOTH_WAYS("s"), false},
    {"s = cat(a, b, c, d, e)\n" BOTH_WAYS("s"), false},
    {"s = lt(a, b)\n" PICKS("c", "d"), true},
    {"s = lt(a, b)\n" PICKS("a", "b"), false}, /* which are read anyway */
    {FIVE "y = max(slice(s, dim=0, stop=1))\nz = max(s)\nreturn y, z\n", false},
    {FIVE "y = div(sub(s, max(s, dims=[1], keepdim=true)), min(s, dims=[1], keepdim=true))\n"
          "update a = s\nreturn y\n",
     false},
    {FIVE
     "y = sub(s, max(s, dims=[1], keepdim=true))\nz = max(s, dims=[0])\nupdate a = y\nreturn z\n",
     true},
    {"s = add(a, b)\ny = max(s, dims=[0])\nreturn s, y\n", true}, /* as it is stored anyway */
    {"s = neg(a)\ny = max(s, dims=[0])\nreturn s, y\n", false},
};

static void check_choice(void *argument) {
    int number = *(int *)argument;
    const char *text = context_format(
        &cx,
        "fusion f(a: f32[N, M], b: f32[N, M], c: f32[N, M], d: f32[N, M], e: f32[N, M], "
        "row: f32[M], column: f32[N, 1]) {\n%s}\n"
        "call {\nsize N = 5\nsize M = 7\ntensor a = view(a, strides=[1, 5])\n}",
        choices[number].body);
    const Plan *plan = plan_of(text);
    FOR_EACH (entry, plan->graph->nodes) {
        const Node *node = *entry;
        if (node->op == OP_INPUT || op_kind(node->op) == KIND_REDUCTION) continue;
        bool is_s = node->name && strcmp(node->name, "s") == 0;
        ck_assert_int_eq(plan->materialized[node->id] != NULL, is_s && choices[number].kept);
    }
    assert_right_on_cpu(text);
}

START_TEST(a_value_is_kept_where_that_saves_bytes) { protect(check_choice, _i); }
END_TEST

#define TENSORS ", p@: f32[@, 8], g@: f32[@, 8], m@: f32[@, 8]"
#define MOMENTUM(step)                                           \
    "new@ = add(mul(m@, 0.9), mul(g@, 0.1))\nupdate m@ = new@\n" \
    "update p@ = sub(p@, div(new@, sub(1.0, pow(0.9, " step "))))\n"

#define ROW "slice(p, dim=0, start=@, stop=#)"
#define COMB "slice(p, dim=0, start=@, step=80)"

typedef struct {
    const char *first, *inputs, *level, *end; /* a %d in the end is the number of levels */
    int levels;
    int repair; /* of the last update, unless it is negative */
} LongGraph;

static const LongGraph long_graphs[] = {
    {"v0: f32[3, 40], w: f32[40]", "",
     "x@ = sub(v@, min(v@, dims=[1], keepdim=true))\n"
     "v# = add(mul(div(x@, sqrt(add(max(x@, dims=[1], keepdim=true), 1e-5))), w), w)\n",
     "return v20\n}", 20, -1},
    {"c: f32[]", TENSORS, MOMENTUM("add(c, 1.0)"), "update c = add(c, 1.0)\n}", 20,
     REPAIR_SEMAPHORE},
    {"c: f32[]", TENSORS ", c@: f32[]", "s@ = add(c@, 1.0)\n" MOMENTUM("s@") "update c@ = s@\n",
     "}", 20, REPAIR_SEMAPHORE},
    /* More counters than one launch has parameters. */
    {"c: f32[]", ", c@: f32[], x@: f32[4]", "update x@ = mul(x@, c@)\nupdate c@ = add(c@, 1.0)\n",
     "}", 4100, REPAIR_SPLIT},
    /* One input with many updates, and reads that miss them, meet one, or meet them all. */
    {"p: f32[80, 8]", "", "update " ROW " = neg(" ROW ")\n", "}", 35, REPAIR_NONE},
    {"p: f32[80, 8]", "", "update " ROW " = neg(slice(p, dim=0, start=@ + 35, stop=# + 35))\n", "}",
     35, REPAIR_NONE},
    {"p: f32[80, 2]", "", "update " ROW " = flip(" ROW ", dims=[1])\n", "}", 35, REPAIR_PAIR},
    {"p: f32[35, 8]", "", "update " ROW " = slice(flip(p, dims=[0, 1]), dim=0, start=@, stop=#)\n",
     "}", 35, REPAIR_PAIR},
    /* No bounds tell these apart, so they take too long to compare. */
    {"p: f32[160]", "", "update " COMB " = flip(" COMB ", dims=[0])\n", "}", 80, REPAIR_SPLIT},
    /* Each view is read, and the chain is too long to follow each time. */
    {"v0: f32[200, 8], y0: f32[1, 8]", "",
     "v# = slice(v@, dim=0, start=1)\ny# = add(y@, slice(v@, dim=0, stop=1))\n", "return y90\n}",
     90, -1},
};

static const char *long_text(const LongGraph *graph, int levels) {
    const char *end = graph->end, *last = strstr(end, "%d");
    Text text = {.cx = &cx};
    text_printf(&text, "fusion f(%s", graph->first);
    repeat(&text, graph->inputs, levels);
    text_add(&text, ") {\n");
    repeat(&text, graph->level, levels);
    if (last) text_printf(&text, "%.*s%d", (int)(last - end), end, levels);
    text_add(&text, last ? last + 2 : end);
    return text_string(&text);
}

static const Plan *plan_with_its_repair(const LongGraph *graph) {
    const Plan *plan = plan_of(long_text(graph, graph->levels));
    if (graph->repair >= 0)
        ck_assert_int_eq(plan->verdicts[plan->graph->updates.count - 1].repair, graph->repair);
    return plan;
}

static void check_long_graph(void *argument) {
    const LongGraph *graph = &long_graphs[*(int *)argument];
    plan_with_its_repair(graph);
    assert_right_on_cpu(long_text(graph, graph->levels));
}

START_TEST(long_graphs_are_right) { protect(check_long_graph, _i); }
END_TEST

#define TABLE ", t@: i32[M, 2]"
#define START "v0: i32[3, 2], i: i64[3]"

/* Each has more tensors, scalars or sizes in one loop than a launch has parameters. */
static const struct {
    LongGraph graph;
    uint32_t kernels; /* at most */
} wide_graphs[] = {
    {{START, TABLE, "v# = add(embedding(i, t@), v@)\n", "return v%d\n}", 4100, -1}, 40},
    {{"v0: i32[5]", ", s@: i32", "v# = add(v@, s@)\n", "y = sum(v%d)\nreturn y\n}", 4100, -1}, 40},
    {{"v0: i32[1], x: i32[N]", "", "v# = add(v@, slice(x, dim=0, start=-#, stop=N - @))\n",
      "return v%d\n}\ncall {\nsize N = 5000\n}", 4100, -1},
     140},
    /* The reads move ahead of a store that they raced with, and the verdict stays. */
    {{"v0: i32[5]", ", x@: i32[5]", "v# = add(v@, x@)\n", "update v0 = flip(v%d, dims=[0])\n}",
      4100, REPAIR_PAIR},
     40},
    {{START, TABLE, "v# = add(v@, embedding(i, t@))\n",
      "update t0 = index_copy(t0, i, v%d, dim=0)\n}", 4100, REPAIR_SPLIT},
     40},
    /* Every store must wait for every read. */
    {{"x0: i32[2], c: i32[2]", ", x#: i32[2]", "update x# = add(x@, c)\n", "}", 4100, REPAIR_NONE},
     70},
    /* The last block would need two addresses for each counter. */
    {{"c: i32[]", ", c@: i32[], d@: i32[], x@: i32[2]",
      "update x@ = mul(x@, c@)\nupdate c@ = add(c@, d@)\n", "}", 2100, REPAIR_SPLIT},
     6},
};

/* NVRTC would take minutes over them, so the values are those of shorter ones, cut sooner. */
static void check_wide_graph(void *argument) {
    int number = *(int *)argument;
    const LongGraph *graph = &wide_graphs[number].graph;
    const Plan *plan = plan_with_its_repair(graph);
    ck_assert_uint_gt(plan->kernels.count, 1);
    ck_assert_uint_le(plan->kernels.count, wide_graphs[number].kernels);
    const Trial *start = trial_create(&cx, parse(long_text(graph, 30)));
    const Options options = {.backend = FW_BACKEND_SIM, .plan.cut_at = 12};
    assert_right(start, trial_run(&cx, start, &options, NULL));
}

START_TEST(a_loop_with_too_many_parameters_is_cut) { protect(check_wide_graph, _i); }
END_TEST

static const char *const awkward[] = {
    /* Multiplied out, the index map's coefficients would overflow. */
    "fusion f(x: i8[N, M]) {\na = reshape(permute(x, dims=[1, 0]), shape=[N, M])\n"
    "b = reshape(permute(a, dims=[1, 0]), shape=[N, M])\nc = reshape(permute(b, dims=[1, 0]), "
    "shape=[N, M])\n"
    "d = reshape(permute(c, dims=[1, 0]), shape=[N, M])\ne = reshape(permute(d, dims=[1, 0]), "
    "shape=[N, M])\n"
    "return e\n}\ncall {\nsize N = 6\nsize M = 70001\n}",
    "fusion f(x: i8[N, 70000], s: i64) {\ny = cat(x, slice(x, dim=0, start=s))\nreturn y\n}\n"
    "call {\nsize N = 2\nscalar s = 9223372036854775807\n}",
    "fusion f(x: f32[N], y: f32[M], p: i64) {\nz = add(slice(x, dim=0, start=p, stop=p + 1), "
    "y)\nreturn z\n}",
    "fusion f(x: f32[N], y: f32[M]) {\nz = add(slice(x, dim=0, stop=1), slice(y, dim=0, stop=1))\n"
    "return z\n}\ncall {\nsize M = 0\n}",
    /* Equal default sizes would make these collide. */
    "fusion f(a: f32[N], b: f32[M]) {\nupdate slice(a, dim=0, stop=M) = b\nupdate slice(a, dim=0, "
    "start=N - M) = b\n}",
};

static void check_awkward(void *argument) {
    const char *text = awkward[*(int *)argument];
    ck_assert_uint_eq(plan_of(text)->kernels.count, 1);
    assert_right_on_cpu(text);
}

START_TEST(awkward_fusions_are_one_right_kernel) { protect(check_awkward, _i); }
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("plans");
    TCase *tests = add_case(suite, "plans");
    tcase_add_loop_test(tests, each_access_is_as_wide_as_it_can_be, 0, COUNT_OF(schedules));
    tcase_add_loop_test(tests, simplifying_keeps_every_bit, 0, COUNT_OF(simplifications));
    tcase_add_loop_test(tests, deep_graphs_stay_small, 0, COUNT_OF(towers));
    tcase_add_loop_test(tests, a_value_is_kept_where_that_saves_bytes, 0, COUNT_OF(choices));
    tcase_add_loop_test(tests, long_graphs_are_right, 0, COUNT_OF(long_graphs));
    tcase_add_loop_test(tests, a_loop_with_too_many_parameters_is_cut, 0, COUNT_OF(wide_graphs));
    tcase_add_test(tests, a_large_result_streams_on_a_cpu);
    tcase_add_loop_test(tests, awkward_fusions_are_one_right_kernel, 0, COUNT_OF(awkward));
    return suite;
}
