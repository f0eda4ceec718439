/* Each limit can be reached, in linear time and on a stack of 1 MiB, and one more is refused. All
 * of it fits in 1 GB, where no sanitizer has taken the address space. */
#include "fusewire_sim.h"
#include "tests/main.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* A test takes about a second. Quadratic time would take minutes. */
enum { MOST_SECONDS = SANITIZED ? 60 : 10, STACK_BYTES = (SANITIZED ? 4 : 1) << 20 };

static fw_error error;
#define OK(call)                                                \
    do {                                                        \
        if ((call) != FW_OK) ck_abort_msg("%s", error.message); \
    } while (0)

static void expect_refusal(fw_status status, const char *words) {
    ck_assert_msg(status == FW_ERR_INVALID, "status %d: %s", status, status ? error.message : "");
    ASSERT_CONTAINS(error.message, words);
}

static void cap_resources(void) {
    if (!SANITIZED)
        ck_assert_int_eq(setrlimit(RLIMIT_AS, &(struct rlimit){1000000000, 1000000000}), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_CPU, &(struct rlimit){MOST_SECONDS, MOST_SECONDS}), 0);
}

/* A text, in which what lies between `<` and `>` is repeated. There `$` counts from 0, and `&`
 * from 1. Elsewhere `$` is the count. */
typedef struct {
    const char *pattern;
    int most;
    const char *refusal; /* of one more; NULL if the pattern is there only for its time */
} Limit;

static void expand_part(FILE *text, const char *part, size_t length, int number) {
    for (const char *c = part; c < part + length; c++)
        if (*c == '$' || *c == '&')
            fprintf(text, "%d", number + (*c == '&'));
        else
            putc_unlocked(*c, text);
}

static char *expand(const char *pattern, int count, size_t *size) {
    char *bytes;
    FILE *text = open_memstream(&bytes, size);
    ck_assert_ptr_nonnull(text);
    for (bool repeats = false; *pattern; repeats = !repeats) {
        size_t length = strcspn(pattern, "<>");
        for (int i = 0; i < (repeats ? count : 1); i++)
            expand_part(text, pattern, length, repeats ? i : count);
        pattern += length + (pattern[length] != '\0');
    }
    ck_assert_int_eq(fclose(text), 0);
    return bytes;
}

static void on_small_stack(void *(*body)(void *), const Limit *limit) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    ck_assert_int_eq(pthread_attr_setstacksize(&attributes, STACK_BYTES), 0);
    ck_assert_int_eq(pthread_create(&thread, &attributes, body, (void *)limit), 0);
    ck_assert_int_eq(pthread_join(thread, NULL), 0);
    pthread_attr_destroy(&attributes);
}

/* The text form */

#define X "fusion f(x: f32[N]) {\n"

static const Limit text_limits[] = {
    {"fusion f(x: f32[<1,>]) {}", FW_MAX_RANK, "the limit on rank is 16"},
    {"fusion f(x: u8[1<*2>]) {}", 48, "at most 2^48 elements"},
    {"fusion f(x: u8[1<*2>, 1<*2>]) {}", 24, "at most 2^48 elements"},
    {"fusion f(<x>: f32) {}", FW_MAX_NAME_LENGTH, "the limit on a name's length is 200"},
    {X "y = <neg(>x<)>\n}", FW_MAX_NESTING, "the limit on nesting is 300"},
    {X "y = iota(<(>N<)>)\n}", FW_MAX_NESTING - 1, "the limit on nesting is 300"},
    {X "v0 = x\n<v& = flip(v$, dims=[0])\n>update v$ = x\n}", FW_MAX_NESTING,
     "the limit on views between an update and its input is 300"},
    {"fusion f(<x$: f32[N$],>) {\ny = iota(0<+N$>)\n}", FW_MAX_SIZE_TERMS, "4096 terms"},
    {"fusion f(<x$: f32[N$],>) {\ny = cat(<x$,>)\n}", FW_MAX_SIZE_TERMS, "4096 terms"},
    {X "y = iota(N<*N>)\n}", FW_MAX_SIZE_DEPTH, "a depth of 256"},
    {X "y = cat(<x,>)\n}", FW_MAX_OPERANDS, "the limit on an op's operands is 100000"},
    {X "y = cat([<x,>])\n}", FW_MAX_OPERANDS, "the limit on a list's items is 100000"},
    {X "return <x,>\n}", FW_MAX_OUTPUTS, "the limit on a fusion's results is 100000"},
    {X "<update x = x\n>}", FW_MAX_UPDATES, "the limit on a fusion's updates is 100000"},
    {"fusion f(<x$: f32[],>) {}\ncall {\n<tensor x$ = view(s)\n>}", FW_MAX_INPUTS,
     "the limit on a fusion's inputs is 100000"},
    {"fusion f(<x$: f32[M$, N$],>) {}\ncall {\n<size N$ = 1\n>}", FW_MAX_NAMED_SIZES / 2,
     "the limit on named sizes is 100000"},
    /* Each size follows only from the next. */
    {"fusion f(<x$: f32[N$ + N&],> y: f32[N$]) {}", FW_MAX_NAMED_SIZES / 2, NULL},
    /* The rest need FUSEWIRE_ALL_LIMITS, for their time. */
    {X "v0 = x\n<v& = neg(v$)\n>return v$\n}", FW_MAX_OPS, "the limit on a fusion's ops is 500000"},
    {X "<v$ = x\n>}", FW_MAX_NAMES - 2, "the limit on names is 1000000"},
    {"fusion f() {}  #<................>", FW_MAX_TEXT_BYTES / 16 - 1,
     "the limit on a fusion's text is 64 MiB"},
};

static fw_status parse_and_print(const char *pattern, int count) {
    size_t size;
    char *text = expand(pattern, count, &size), *printed = NULL;
    fw_graph *graph;
    fw_status status = fw_graph_parse(text, size, NULL, &graph, &error);
    free(text);
    if (status == FW_OK) status = fw_graph_print(graph, &printed, &error);
    fw_text_free(printed);
    fw_graph_destroy(graph);
    return status;
}

static void *try_text(void *argument) {
    const Limit *limit = argument;
    OK(parse_and_print(limit->pattern, limit->most));
    if (limit->refusal)
        expect_refusal(parse_and_print(limit->pattern, limit->most + 1), limit->refusal);
    return NULL;
}

START_TEST(text_reaches_its_limit_and_no_further) { on_small_stack(try_text, &text_limits[_i]); }
END_TEST

START_TEST(a_size_too_long_to_write_is_not_cut_short) {
    const char *doubling = "fusion f(x: f32[N], y: f32[M]) {\n"
                           "n0 = N\n<n& = max(n$ // 3, M - n$)\n>z = iota(n$)\n}";
    OK(parse_and_print(doubling, 8));
    expect_refusal(parse_and_print(doubling, 40), "the limit is 65536 bytes");
}
END_TEST

/* The builder */

START_TEST(a_step_over_the_most_inputs_is_built) {
    fw_graph *graph;
    fw_value x, y;
    OK(fw_graph_create("step", &graph, &error));
    for (int i = 0; i < FW_MAX_INPUTS; i++) {
        char name[16], type[32];
        snprintf(name, sizeof name, "x%d", i);
        snprintf(type, sizeof type, "f32[N%d]", i);
        OK(fw_graph_input(graph, name, type, &x, &error));
        OK(fw_graph_op(graph, "neg", &x, 1, NULL, &y, 1, &error));
        OK(fw_graph_update(graph, x, y, &error));
        OK(fw_graph_output(graph, y, &error));
        OK(fw_graph_example_size(graph, "N0", i, &error));
    }
    expect_refusal(fw_graph_input(graph, "y", "f32", &y, &error), "inputs is 100000");
    expect_refusal(fw_graph_update(graph, x, y, &error), "updates is 100000");
    expect_refusal(fw_graph_output(graph, y, &error), "results is 100000");
    expect_refusal(fw_graph_op(graph, "cat", &x, SIZE_MAX, NULL, &y, 1, &error),
                   "operands is 100000");
    size_t updated = 0;
    for (size_t i = 0; i < fw_graph_input_count(graph); i++)
        updated += fw_graph_input_role(graph, i, NULL) == FW_INPUT_UPDATED;
    ck_assert_uint_eq(updated, FW_MAX_UPDATES);
    fw_graph_destroy(graph);
}
END_TEST

START_TEST(a_runaway_frontend_is_stopped) {
    fw_graph *graph;
    fw_value x;
    OK(fw_graph_create("chain", &graph, &error));
    OK(fw_graph_input(graph, "x", "f32[N]", &x, &error));
    int ops = 0;
    while (fw_graph_op(graph, "flip", &x, 1, "dims=[0]", &x, 1, &error) == FW_OK) ops++;
    expect_refusal(error.status, "the limit on a fusion's ops is 500000");
    ck_assert_int_eq(ops, FW_MAX_OPS);
    OK(fw_graph_output(graph, x, &error));
    fw_graph_destroy(graph);
}
END_TEST

/* PTX */

#define PTX ".version 8.0 .target sm_90 .address_size 64 "

static const Limit ptx_limits[] = {
    {PTX ".entry k() <{><}>", FW_SIM_MAX_NESTING, "the limit on nesting is 200"},
    {PTX ".func f0() {} <.func f&() { call f$; }> .entry k() { call f$; }", FW_SIM_MAX_NESTING - 2,
     "the limit on nesting is 200"},
    {PTX ".func f0() {} <.func f&() { call f$; call f$; }> .entry k() { call f$; }", 18,
     "the limit on tokens, with calls inlined, is 4000000"},
    /* The rest need FUSEWIRE_ALL_LIMITS, for their time. */
    {PTX ".entry k() {<;>}", FW_SIM_MAX_TOKENS - 12, "the limit on tokens"},
    {PTX ".entry k() {<exit;>} .entry m() {<exit;>}", FW_SIM_MAX_INSTRUCTIONS / 2,
     "the limit on instructions, with calls inlined, is 500000"},
    {PTX "  //<................>", FW_SIM_MAX_PTX_BYTES / 16 - 3, "the limit on PTX is 64 MiB"},
};

static fw_status load(const char *pattern, int count) {
    size_t size;
    char *text = expand(pattern, count, &size);
    fw_sim_module *module;
    fw_status status = fw_sim_module_load(text, size, NULL, &module, &error);
    fw_sim_module_destroy(module);
    free(text);
    return status;
}

static void *try_ptx(void *argument) {
    const Limit *limit = argument;
    OK(load(limit->pattern, limit->most));
    expect_refusal(load(limit->pattern, limit->most + 1), limit->refusal);
    return NULL;
}

START_TEST(ptx_reaches_its_limit_and_no_further) { on_small_stack(try_ptx, &ptx_limits[_i]); }
END_TEST

Suite *test_suite(void) {
    bool all = getenv("FUSEWIRE_ALL_LIMITS") != NULL;
    Suite *suite = suite_create("limits");
    TCase *tests = add_case(suite, "limits");
    tcase_add_checked_fixture(tests, cap_resources, NULL);
    tcase_add_loop_test(tests, text_reaches_its_limit_and_no_further, 0,
                        COUNT_OF(text_limits) - (all ? 0 : 3));
    tcase_add_test(tests, a_size_too_long_to_write_is_not_cut_short);
    tcase_add_test(tests, a_step_over_the_most_inputs_is_built);
    tcase_add_test(tests, a_runaway_frontend_is_stopped);
    tcase_add_loop_test(tests, ptx_reaches_its_limit_and_no_further, 0,
                        COUNT_OF(ptx_limits) - (all ? 0 : 3));
    return suite;
}
