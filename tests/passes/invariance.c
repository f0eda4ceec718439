/* A verdict follows from the graph, the sizes and the overlaps. So it must not move with the dtype,
 * with what else is made of a result, with the device, or with the cost model's choices. */
#include "passes/loops/plan.h"
#include "runtime/api/program.h"
#include "tests/judges/generator/draft.h"
#include "tests/judges/generator/generator.h"
#include "tests/main.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_SEEDS = 1000, MOST_VALUES = 14, SHUFFLES = 3 };

/* A fusion for any dtype, which is written @. A value's name starts with its shape: M is [N, N], V
 * is [N], S is [] and F is [N * N]. In a pattern, each of those letters is some earlier value. */
static const char *const patterns[] = {
    "M = add(M, M)",
    "M = add(add(M, M), maximum(M, M))",
    "M = mul(M, V)",
    "M = add(M, S)",
    "M = flip(M, dims=[0])",
    "M = permute(M, dims=[1, 0])",
    "M = pad(M, pad_widths=[1, -1])",
    "M = reshape(F, shape=[N, N])",
    "M = segment_set(M)",
    "M = mul(M, constant(1, dtype=@))",
    "M = add(M, max(M, dims=[1], keepdim=true))",
    "M = expand(V, shape=[N, N])",
    "M = cast(matmul(cast(M, dtype=f32), cast(M, dtype=f32)), dtype=@)",
    "V = add(V, V)",
    "V = add(V, S)",
    "V = flip(V, dims=[0])",
    "V = max(M, dims=[0])",
    "V = reshape(slice(M, dim=0, stop=1), shape=[N])",
    "S = add(S, S)",
    "S = max(V)",
    "S = reshape(slice(V, dim=0, stop=1), shape=[])",
    "F = reshape(M, shape=[-1])",
    "F = add(F, F)",
    "F = add(F, S)",
    "F = flip(F, dims=[0])",
    "F = add(F, constant(0, dtype=@))",
    "F = cast(cast(F, dtype=f32), dtype=@)",
};

static const char kinds[] = "MVSF";

typedef struct {
    Dice dice;
    int counts[4]; /* by kind */
} Values;

static int *count_of(Values *values, char kind) {
    return &values->counts[strchr(kinds, kind) - kinds];
}

/* Late values are likelier, so that chains form. */
static int pick(Values *values, char kind) {
    int last = *count_of(values, kind) - 1;
    return chance(&values->dice, 40) ? last : (int)roll(&values->dice, 0, last);
}

static const char *generate_untyped(Context *cx, uint64_t seed) {
    Values values = {{seed}, {3, 2, 1, 1}};
    const Values inputs = values;
    Dice *dice = &values.dice;
    Text text = {.cx = cx};
    text_add(&text, "fusion f(M0: @[N, N], M1: @[N, N], M2: @[N, N], V0: @[N], V1: @[N], S0: @[], "
                    "F0: @[N * N]) {\n");
    for (int64_t left = roll(dice, 2, MOST_VALUES); left > 0; left--) {
        const char *pattern = patterns[roll(dice, 0, COUNT_OF(patterns) - 1)];
        text_printf(&text, "  %c%d", *pattern, *count_of(&values, *pattern));
        for (const char *c = pattern + 1; *c; c++) {
            text_append(&text, c, 1);
            if (strchr(kinds, *c)) text_printf(&text, "%d", pick(&values, *c));
        }
        text_add(&text, "\n");
        ++*count_of(&values, *pattern);
    }
    for (int kind = 0; kind < 4; kind++)
        for (int i = 0; i < inputs.counts[kind]; i++)
            if (chance(dice, 30))
                text_printf(&text, "  update %c%d = %c%d\n", kinds[kind], i, kinds[kind],
                            pick(&values, kinds[kind]));
    int other = (int)roll(dice, 1, 3);
    text_printf(&text, "  return M%d, %c%d\n}\n", pick(&values, 'M'), kinds[other],
                values.counts[other] - 1);
    text_printf(&text, "call {\n  size N = %d\n", chance(dice, 20) ? (int)roll(dice, 1, 3) : 200);
    if (chance(dice, 20))
        text_printf(&text, "  tensor M0 = view(m, offset=0)\n  tensor M1 = view(m, offset=%d)\n",
                    (int)roll(dice, 0, 1));
    text_add(&text, "}\n");
    return text_string(&text);
}

static const char *with_dtype(Context *cx, const char *untyped, DType dtype) {
    Text text = {.cx = cx};
    for (const char *c = untyped; *c; c++)
        text_printf(&text, "%.*s", *c == '@' ? 8 : 1, *c == '@' ? dtype_name(dtype) : c);
    return text_string(&text);
}

/* `made` is computed from each result, and returned beside it or in its place. */
static const char *with_results(Context *cx, const char *text, const char *made, bool beside) {
    const char *line = strstr(text, "  return "), *end = line ? strchr(line, '\n') : NULL;
    if (!end) return text;
    Text body = {.cx = cx}, names = {.cx = cx};
    text_append(&body, text, (size_t)(line - text));
    for (const char *name = line + strlen("  return "); name < end;
         name += strcspn(name, ",\n") + 2) {
        const char *own = context_string(cx, name, strcspn(name, ",\n")), *hole = strchr(made, '#');
        text_printf(&body, "  of_%s = %.*s%s%s\n", own, (int)(hole - made), made, own, hole + 1);
        text_printf(&names, "%sof_%s%s%s", names.length ? ", " : "", own, beside ? ", " : "",
                    beside ? own : "");
    }
    return context_format(cx, "%s  return %s%s", text_string(&body), text_string(&names), end);
}

typedef struct {
    Context cx;
    const char *text;
    Options options;
    char verdicts[64]; /* a letter for each update */
    bool repaired_silently;
} Judgement;

static void judge(void *argument) {
    Judgement *j = argument;
    const Plan *plan = plan_for_call(&j->cx, graph_parse(&j->cx, j->text, strlen(j->text), "f.fw"),
                                     &j->options, NULL);
    for (uint32_t i = 0; i < plan->graph->updates.count && i + 1 < sizeof j->verdicts; i++) {
        bool safe = plan->verdicts[i].verdict == FW_VERDICT_SAFE;
        j->verdicts[i] = safe ? 's' : 'h';
        j->repaired_silently |= safe && plan->verdicts[i].repair != REPAIR_NONE;
    }
}

static struct {
    int fusions, with_hazards, variants, silent;
} tally;

/* NULL if the fusion or its call is invalid, as when it writes a byte twice. */
static const char *verdicts_of(Context *cx, const char *text, Options options) {
    Judgement j = {.text = text, .options = options};
    fw_error error;
    fw_status status = context_protect(&j.cx, &error, judge, &j);
    context_release(&j.cx);
    if (status == FW_ERR_INVALID || status == FW_ERR_ALIAS) return NULL;
    if (status != FW_OK) fail(cx, status, "%s\n%s", error.message, text);
    tally.silent += j.repaired_silently;
    return context_format(cx, "%s", j.verdicts);
}

static const Options rejecting = {.plan.on_hazard = FW_ON_HAZARD_REJECT};

static void expect(Context *cx, const char *expected, const char *text, Options options) {
    const char *found = verdicts_of(cx, text, options);
    tally.variants += found != NULL;
    if (found && strcmp(found, expected) != 0)
        fail(cx, FW_ERR_INTERNAL, "the verdicts moved from %s to %s in\n%s", expected, found, text);
}

/* Gives the verdicts. */
static const char *vary(Context *cx, const char *text, uint64_t seed) {
    const char *expected = verdicts_of(cx, text, rejecting);
    if (!expected || !*expected) return NULL;
    tally.fusions++;
    tally.with_hazards += strchr(expected, 'h') != NULL;
    expect(cx, expected, with_results(cx, text, "sum(cast(#, dtype=f32))", true), rejecting);
    for (int beside = 0; beside <= 1; beside++)
        expect(cx, expected, with_results(cx, text, "reshape(#, shape=[1, -1])", beside),
               rejecting);
    expect(cx, expected, text, (Options){.backend = FW_BACKEND_CPU});
    for (uint64_t i = 1; i <= SHUFFLES; i++)
        expect(cx, expected, text,
               (Options){.plan = {i % 2 ? FW_ON_HAZARD_REJECT : FW_ON_HAZARD_REPAIR,
                                  .shuffle = seed * SHUFFLES + i}});
    return expected;
}

typedef struct {
    Context cx;
    uint64_t seed;
    bool untyped;
} Case;

static void try_seed(void *argument) {
    Case *c = argument;
    Context *cx = &c->cx;
    if (!c->untyped) {
        vary(cx, generate(cx, c->seed, 4096, false, c->seed % 2).texts[0], c->seed);
        return;
    }
    const char *untyped = generate_untyped(cx, c->seed);
    const char *expected = vary(cx, with_dtype(cx, untyped, DTYPE_F32), c->seed);
    for (int dtype = 0; expected && dtype < TENSOR_DTYPE_COUNT; dtype++)
        expect(cx, expected, with_dtype(cx, untyped, (DType)dtype), rejecting);
}

START_TEST(no_variation_moves_a_verdict) {
    const char *given = getenv("FUSEWIRE_SEEDS");
    int wanted = given ? (int)strtol(given, NULL, 10) : USUAL_SEEDS;
#ifdef __SANITIZE_ADDRESS__ /* where planning is ten times slower */
    if (!given) wanted /= 5;
#endif
    memset(&tally, 0, sizeof tally);
    for (uint64_t seed = 0; tally.fusions < wanted; seed++) {
        Case c = {.seed = seed, .untyped = _i};
        fw_error error;
        ck_assert_msg(seed < 4 * (uint64_t)wanted + 100, "too few fusions are valid");
        if (context_protect(&c.cx, &error, try_seed, &c) != FW_OK)
            ck_abort_msg("seed %" PRIu64 ": %s", seed, error.message);
        context_release(&c.cx);
    }
    printf("%d fusions%s, %d with a hazard, agree with their %d variants. %d plans have a silent "
           "repair.\n",
           tally.fusions, _i ? " in every dtype" : "", tally.with_hazards, tally.variants,
           tally.silent);
    fflush(stdout);
    ck_assert(tally.with_hazards > wanted / 5 && tally.with_hazards < wanted - wanted / 5);
    ck_assert_int_gt(tally.variants, wanted * (_i ? 16L : 6L));
    ck_assert_int_gt(tally.silent, wanted / 20);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("invariance");
    tcase_add_loop_test(add_case(suite, "verdicts"), no_variation_moves_a_verdict, 0, 2);
    return suite;
}
