/* The time and the memory that planning takes, for each shape of graph that users bring, on a
 * thread with a small stack. FUSEWIRE_OPS=10000 prints the table for that many ops and for a tenth
 * as many, and FUSEWIRE_SHAPE=NAME only one row of it. FUSEWIRE_MOST_OPS=100000 tries each shape
 * once at that size. */
#include "runtime/api/program.h"
#include "tests/main.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#define MOMENTUM(step)                                           \
    "new@ = add(mul(m@, 0.9), mul(g@, 0.1))\nupdate m@ = new@\n" \
    "update p@ = sub(p@, div(new@, sub(1.0, pow(0.9, " step "))))\n"
#define TENSORS(shape) ", p@: f32" shape ", g@: f32" shape ", m@: f32" shape
#define NORM(x)                                            \
    "c@ = sub(" x ", mean(" x ", dim=-1, keepdim=true))\n" \
    "n@ = mul(c@, rsqrt(add(mean(mul(c@, c@), dim=-1, keepdim=true), 1e-5)))\n"
#define HEADS(x) "permute(reshape(" x ", shape=[B, T, 4, 64]), dims=[0, 2, 1, 3])"
#define QKV HEADS("linear(n@, q@)") ", " HEADS("linear(n@, k@)") ", " HEADS("linear(n@, u@)")
#define MLP                                                                      \
    "r@ = add(v@, reshape(permute(a@, dims=[0, 2, 1, 3]), shape=[B, T, 256]))\n" \
    "v# = add(r@, linear(silu(linear(r@, f@)), g@))\n"
#define LAYER(options) NORM("v@") "a@ = attention(" QKV options ")\n" MLP
#define WEIGHTS(type)                                                                     \
    ", q@: " type "[256, 256], k@: " type "[256, 256], u@: " type "[256, 256], f@: " type \
    "[512, 256], g@: " type "[256, 512]"
#define ROWS "v0: f32[N, M], w: f32[M]"
#define SQUARE "v0: f32[N, N]"
#define ROW(x) "slice(" x ", dim=0, start=@, stop=#)"

/* In a pattern, @ stands for the number of each level and # for the next, and ~ and ^ for those
 * counted from the end. % is the number of levels, and $ a list of each level's y@. What follows a
 * | comes after all the levels of what is before it. Each call and each update counts as an op. */
static const struct {
    const char *name, *inputs, *more_inputs, *level, *end;
} shapes[] = {
    {"chain", ROWS, "", "v# = mul(add(v@, w), v@)\n", "update v0 = v%"},
    {"constants", ROWS, "", "v# = mul(add(v@, @.5), #.25)\n", "return v%"},
    {"diamonds", SQUARE, "", "v# = add(v@, permute(flip(v@, dims=[0]), dims=[1, 0]))\n",
     "update v0 = v%"},
    {"stencils", "v0: f32[4096]", "", "v# = add(v@, pad(v@, pad_widths=[1, -1]))\n",
     "update v0 = v%"},
    {"views", SQUARE, "", "v# = permute(flip(v@, dims=[0]), dims=[1, 0])\n", "return v%"},
    {"slices", ROWS, "", "v# = slice(neg(v@), dim=0, start=1)\n", "return v%"},
    {"reshapes", "v0: f32[6, 6]", "",
     "v# = reshape(permute(reshape(v@, shape=[4, 9]), dims=[1, 0]), shape=[6, 6])\n", "return v%"},
    {"nested_cats", "v0: f32[6, 6]", "",
     "v# = slice(cat(v@, flip(v@, dims=[1])), dim=0, start=3, stop=9)\n", "return v%"},
    {"appending", ROWS, ", x@: f32[1, M]", "v# = cat(v@, neg(x@))\n", "return v%"},
    {"wide_cat", "v0: f32[4, 64]", "", "y@ = mul(v0, @.5)\n", "z = cat($)\nreturn z"},
    {"wide_sum", ROWS, ", x@: f32[N, M]", "v# = add(v@, mul(mul(x@, x@), @.5))\n", "return v%"},
    {"outputs", ROWS, "", "y@ = relu(add(mul(v0, @.5), w))\n", "return $"},
    {"saved_chain", ROWS, "", "y@ = tanh(v@)\nv# = add(mul(y@, w), v@)\n", "return $"},
    {"unbinding", "v0: f32[100000, 8]", "", "y@ = mul(neg(" ROW("v0") "), 2.0)\n", "return $"},
    {"norms", ROWS, "", NORM("v@") "v# = add(mul(n@, w), w)\n", "return v%"},
    {"softmaxes", ROWS, "",
     "e@ = exp(sub(v@, max(v@, dim=1, keepdim=true)))\n"
     "v# = div(e@, sum(e@, dim=1, keepdim=true))\n",
     "update v0 = v%"},
    {"sinkhorn", SQUARE, "",
     "r@ = div(v@, sum(v@, dim=1, keepdim=true))\nv# = div(r@, sum(r@, dim=0, keepdim=true))\n",
     "return v%"},
    {"statistics", ROWS, "", "y@ = sum(pow(v0, @.5), dim=1)\n", "return $"},
    {"products", SQUARE, ", x@: f32[N, N]", "v# = relu(matmul(v@, x@))\n", "return v%"},
    {"recurrence", "v0: f32[8, 64], w: f32[64, 64], x: f32[100000, 64]", "",
     "v# = tanh(add(matmul(v@, w), " ROW("x") "))\n", "update v0 = v%"},
    {"transformer", "v0: bf16[B, T, 256]", WEIGHTS("bf16"), LAYER(", causal=top_left"),
     "return v%"},
    {"f32_transformer", "v0: f32[B, T, 256]", WEIGHTS("f32"), LAYER(""), "return v%"},
    {"decoder", "v0: bf16[2, 4, 1, 64], i: i64[1], n: i32[2]",
     ", k@: bf16[2, 4, T, 64], u@: bf16[2, 4, T, 64]",
     "a@ = index_copy(k@, i, neg(v@), dim=2)\nb@ = index_copy(u@, i, abs(v@), dim=2)\n"
     "update k@ = a@\nupdate u@ = b@\nv# = attention(v@, a@, b@, key_lengths=n)\n",
     "return v%"},
    {"optimizer", "c: f32[]", TENSORS("[#, 8]"), MOMENTUM("add(c, 1.0)"), "update c = add(c, 1.0)"},
    {"counters", "c: f32[]", TENSORS("[#, 8]") ", c@: f32[]",
     "s@ = add(c@, 1.0)\nupdate c@ = s@\n" MOMENTUM("s@"), ""},
    {"named_sizes", "c: f32[]", TENSORS("[N@, M@]"), MOMENTUM("add(c, 1.0)"),
     "update c = add(c, 1.0)"},
    {"equal_sizes", "v0: f32[N]", ", x@: f32[N@]", "v# = add(v@, mul(mul(x@, x@), @.5))\n",
     "return v%"},
    {"clipping", "v0: f32[]", ", g@: f32[N@]",
     "v# = add(v@, sum(mul(g@, g@)))\nupdate g@ = mul(g@, rsqrt(v#))\n", ""},
    {"global_norm", "v0: f32[]", ", g@: f32[#, 8]",
     "v# = add(v@, sum(mul(g@, g@)))\n|update g@ = mul(g@, rsqrt(v%))\n", ""},
    {"flipped_slices", "p: f32[100000, 8]", "",
     "update " ROW("p") " = flip(" ROW("p") ", dims=[1])\n", ""},
    {"named_slices", "p: f32[N, 8]", "", "update " ROW("p") " = flip(" ROW("p") ", dims=[1])\n",
     ""},
    {"ragged_slices", "p: f32[1000000000]", "",
     "s@ = slice(p, dim=0, start=@ * @, stop=# * #)\nupdate s@ = div(s@, sum(s@))\n", ""},
    {"peeling", "v0: f32[100000, 8]", "",
     "v# = slice(v@, dim=0, start=1)\ny@ = neg(slice(v@, dim=0, stop=1))\n", "return $"},
    {"scalars", "v0: f32[]", ", c@: f32[]", "update c@ = add(mul(c@, 0.9), v0)\n",
     "update v0 = neg(v0)"},
    {"reversed_sizes", "x0: f32[N0]", ", x#: f32[N#]", "y@ = add(x~, x^)\n",
     "z = neg(x%)\nreturn z"},
    {"summed_lookups", "v0: i64[N], t: i64[M]", "",
     "v# = add(v@, index_select(t, add(v0, @), dim=0))\n", "z = sum(v%)\nreturn z"},
    {"flat_optimizer", "p: f32[100000, 8]", ", g@: f32[1, 8]",
     "update " ROW("p") " = sub(" ROW("p") ", mul(g@, 0.1))\n", ""},
    {"shifted_slices", "p: f32[100000, 8]", "",
     "update " ROW("p") " = neg(slice(p, dim=0, start=#, stop=# + 1))\n", ""},
    {"flips", "c: f32[]", ", x@: f32[N]", "update x@ = add(x@, flip(x@, dims=[0]))\n", ""},
    {"transposes", "c: f32[]", ", x@: f32[N, N]", "update x@ = add(x@, permute(x@, dims=[1, 0]))\n",
     ""},
    {"halos", "c: f32[]", ", x@: f32[1000000]",
     "update x@ = add(x@, pad(x@, pad_widths=[1, -1]))\n", ""},
    {"shuffles", "c: f32[]", ", x@: f32[N], i@: i64[N]",
     "update x@ = index_select(x@, i@, dim=0)\n", ""},
    {"lookups", "v0: i64[N], t: i64[M]", "", "v# = add(index_select(t, v@, dim=0), @)\n",
     "return v%"},
    {"embeddings", "v0: f32[N, 8], i: i64[N]", ", t@: f32[M, 8]",
     "v# = add(v@, embedding(i, t@))\n", "return v%"},
    {"scatters", "v0: f32[N, 8], i: i64[M], r: f32[M, 8]", "",
     "v# = index_copy(v@, i, mul(r, @.5), dim=0)\n", "update v0 = v%"},
    {"dropouts", ROWS ", s: i64", "",
     "v# = mul(v@, uniform(0.0, 1.0, shape=[N, M], rng_seed=s, rng_offset=@, dtype=f32))\n",
     "return v%"},
};

enum { STACK_BYTES = 512 << 10, MOST_KILOBYTES = 1 << 20, USUAL_OPS = 4000, ATTEMPTS = 3 };

/* A quadratic pass would take 100 times as long. The rest of the margin is for the caches. */
#define MOST_GROWTH 25.0

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { SANITIZED = true }; /* too slow to time, so the graphs are only planned, and are smaller */
#else
enum { SANITIZED = false };
#endif

static void expand(Text *text, const char *pattern, int number, int levels) {
    for (const char *c = pattern; *c && *c != '|'; c++) {
        for (int i = 0; *c == '$' && i < levels; i++) text_printf(text, "%sy%d", i ? ", " : "", i);
        if (*c == '@' || *c == '#')
            text_printf(text, "%d", number + (*c == '#'));
        else if (*c == '%')
            text_printf(text, "%d", levels);
        else if (*c == '~' || *c == '^')
            text_printf(text, "%d", levels - number - (*c == '^'));
        else if (*c != '$')
            text_append(text, c, 1);
    }
}

typedef struct {
    Context cx;
    int shape, ops;
    double seconds; /* of the processor's time, which other programs do not lengthen much */
    fw_error error;
} Timing;

static const Graph *make_graph(Timing *t) {
    int level_ops = 0;
    for (const char *c = shapes[t->shape].level; *c; c++) level_ops += *c == '(';
    for (const char *c = shapes[t->shape].level; (c = strstr(c, "update ")); c++) level_ops++;
    REQUIRE(&t->cx, level_ops > 0);
    int levels = t->ops / level_ops;
    Text text = {.cx = &t->cx};
    text_printf(&text, "fusion f(%s", shapes[t->shape].inputs);
    for (int i = 0; i < levels; i++) expand(&text, shapes[t->shape].more_inputs, i, levels);
    text_add(&text, ") {\n");
    for (int i = 0; i < levels; i++) expand(&text, shapes[t->shape].level, i, levels);
    const char *later = strchr(shapes[t->shape].level, '|');
    for (int i = 0; later && i < levels; i++) expand(&text, later + 1, i, levels);
    expand(&text, shapes[t->shape].end, 0, levels);
    text_add(&text, "\n}\n");
    return graph_parse(&t->cx, text_string(&text), text.length, "f.fw");
}

static void time_planning(void *argument) {
    Timing *t = argument;
    const Graph *graph = make_graph(t);
    clock_t began = clock();
    plan_for_call(&t->cx, graph, &(Options){0}, NULL);
    t->seconds = (double)(clock() - began) / CLOCKS_PER_SEC;
}

static void *run_timing(void *argument) {
    Timing *t = argument;
    context_protect(&t->cx, &t->error, time_planning, t);
    context_release(&t->cx);
    return NULL;
}

static Timing plan_shape(int shape, int ops) {
    Timing t = {.shape = shape, .ops = ops};
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    ck_assert_int_eq(pthread_create(&thread, &attributes, run_timing, &t), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    return t;
}

static double seconds_to_plan(int shape, int ops) {
    const Timing t = plan_shape(shape, ops);
    ck_assert_msg(t.error.status == FW_OK, "%s: %s", shapes[shape].name, t.error.message);
    return t.seconds;
}

/* Each test has a process of its own. */
static long peak_kilobytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static int ops_in(const char *variable) {
    const char *given = getenv(variable);
    return given ? (int)strtol(given, NULL, 10) : USUAL_OPS;
}

static int find_shape(const char *name) {
    int shape = 0;
    while (shape < (int)COUNT_OF(shapes) && strcmp(shapes[shape].name, name) != 0) shape++;
    return shape;
}

START_TEST(each_shape_has_a_plan) { seconds_to_plan(_i, USUAL_OPS / 20); }
END_TEST

START_TEST(planning_takes_near_linear_time) {
    bool asked = getenv("FUSEWIRE_OPS");
    int ops = ops_in("FUSEWIRE_OPS");
    double few = 0, many = INFINITY;
    for (int i = 0; i < ATTEMPTS && (asked || many > MOST_GROWTH * few); i++) {
        double small = seconds_to_plan(_i, ops / 10), large = seconds_to_plan(_i, ops);
        few = asked && i > 0 ? fmin(few, small) : small;
        many = fmin(many, large);
    }
    printf("%-16s %6d ops %7.4f s  %7d ops %7.4f s  %5.1f times  %4ld MB\n", shapes[_i].name,
           ops / 10, few, ops, many, many / few, peak_kilobytes() >> 10);
    fflush(stdout);
    ck_assert_msg(many <= MOST_GROWTH * few, "%s grows too fast", shapes[_i].name);
    ck_assert_int_lt(peak_kilobytes(), MOST_KILOBYTES);
}
END_TEST

/* Each is planned or else refused, whatever its size. */
START_TEST(the_largest_graphs_keep_within_bounds) {
    const Timing t = plan_shape(_i, ops_in("FUSEWIRE_MOST_OPS"));
    printf("%-16s %4ld MB  %.100s\n", shapes[_i].name, peak_kilobytes() >> 10,
           t.error.status ? t.error.message : "planned");
    fflush(stdout);
    ck_assert(t.error.status == FW_OK || t.error.status == FW_ERR_INVALID);
    ck_assert_int_lt(peak_kilobytes(), MOST_KILOBYTES);
}
END_TEST

static const char *const deep[] = {"chain", "views", "reversed_sizes"};

START_TEST(depth_takes_no_stack) { seconds_to_plan(find_shape(deep[_i]), 50000); }
END_TEST

START_TEST(a_plan_that_is_too_large_is_refused) {
    const Timing t = plan_shape(find_shape("scatters"), 50000);
    ck_assert_int_eq(t.error.status, FW_ERR_INVALID);
    ASSERT_CONTAINS(t.error.message, "more than 640 MiB");
    ck_assert_int_lt(peak_kilobytes(), MOST_KILOBYTES);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("growth");
    TCase *tests = add_case(suite, "growth");
    const char *only = getenv("FUSEWIRE_SHAPE");
    int first = only ? find_shape(only) : 0, end = (int)COUNT_OF(shapes);
    const TTest *each = getenv("FUSEWIRE_MOST_OPS") ? the_largest_graphs_keep_within_bounds
                        : SANITIZED                 ? each_shape_has_a_plan
                                                    : planning_takes_near_linear_time;
    tcase_add_loop_test(tests, each, first, only && first < end ? first + 1 : end);
    if (each != planning_takes_near_linear_time || only || getenv("FUSEWIRE_OPS")) return suite;
    tcase_add_loop_test(tests, depth_takes_no_stack, 0, COUNT_OF(deep));
    tcase_add_test(tests, a_plan_that_is_too_large_is_refused);
    return suite;
}
