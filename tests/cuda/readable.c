/* Generated CUDA is for people too: it keeps the definition's names, whatever they are, has its
 * constants folded, and fits a screen. */
#include "codegen/cuda.h"
#include "runtime/cuda/device.h"
#include "tests/judges/generator/generator.h"
#include "tests/main.h"
#include "tools/judge/compare.h"

#include <ctype.h>
#include <glob.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 100, USUAL_SEEDS = 400 };

static Context cx;

static void protect(void (*body)(void *), int number) {
    fw_error error;
    fw_status status = context_protect(&cx, &error, body, &number);
    context_release(&cx);
    ck_assert_msg(status == FW_OK, "%s", error.message);
}

static Graph *parse(const char *text) { return graph_parse(&cx, text, strlen(text), "f.fw"); }

/* Without the text of the hand-written kernels. */
static const char *cuda_of(const Plan *plan) {
    Text text = {.cx = &cx};
    FOR_EACH (kernel, plan->module.kernels) (*kernel)->files = NULL;
    cuda_print(&text, &plan->module);
    return text_string(&text);
}

static const Plan *plan_of(const char *text) {
    return plan_for_call(&cx, parse(text), &(Options){.backend = FW_BACKEND_SIM}, NULL);
}

/* Lines */

#define INTEGER "([0-9]+(u|ll|ull)?|true|false)"
#define ZERO "0(u|ll|ull)?"

static const char *const flaws[] = {
    "^ *(if|else|[^f ]|f[^o])[^\"]*; *[^ /]",                       /* a second statement */
    "^ *(bool|[a-z]+[0-9]+) [a-zA-Z0-9_]+ = [^({]*, ",              /* a second definition */
    "[ (]" INTEGER " ([-+*/%&|^<]|<<|>>|<=|==|!=) " INTEGER "[;)]", /* two constants */
    " ([-+*|^&]|<<|>>) " ZERO "[;)]",
    "[=(] ?" ZERO " [+*|^&] ",
    " [*/%] 1(u|ll|ull)?[;)]",
    "\\([iuf][0-9]+\\)" INTEGER "[^.e0-9]", /* a cast of one */
    "(if \\(|[&|] |!)(true|false)[;) ]",
    "(true|false) [?&|]|false \\^|\\^ false",
};

static regex_t patterns[COUNT_OF(flaws)];

static void compile_patterns(void) {
    for (size_t i = 0; i < COUNT_OF(flaws); i++)
        ck_assert_int_eq(regcomp(&patterns[i], flaws[i], REG_EXTENDED | REG_NOSUB), 0);
}

static void free_patterns(void) {
    for (size_t i = 0; i < COUNT_OF(flaws); i++) regfree(&patterns[i]);
}

static void assert_readable(const char *fusion, const Options *options) {
    const char *source = cuda_of(plan_for_call(&cx, parse(fusion), options, NULL));
    const char *kernels = strstr(source, "extern \"C\" __global__");
    for (const char *at = source, *end; (end = strchr(at, '\n')); at = end + 1) {
        char *line = context_string(&cx, at, (size_t)(end - at)), *comment = strstr(line, "//");
        if (end - at > WIDTH) ck_abort_msg("too long: %s\n%.2000s", line, fusion);
        if (comment) *comment = '\0';
        for (size_t i = 0; kernels && at >= kernels && i < COUNT_OF(flaws); i++)
            if (regexec(&patterns[i], line, 0, NULL, 0) == 0)
                ck_abort_msg("%s matches %s\n%.2000s", line, flaws[i], fusion);
    }
}

static void check_files(void *argument) {
    static const char *const archs[] = {"sm_80", "sm_90a", "sm_100a"};
    glob_t found;
    ck_assert_int_eq(glob("examples/*.fw", 0, NULL, &found), 0);
    ck_assert_int_eq(glob("tests/compat/saved/*.fw", GLOB_APPEND, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        FILE *file = fopen(found.gl_pathv[i], "r");
        char *text = NULL;
        ck_assert(file && getdelim(&text, &(size_t){0}, '\0', file) > 0 && fclose(file) == 0);
        Options options = {FW_BACKEND_SIM, .plan.asserts = *(int *)argument % 2};
        snprintf(options.arch, sizeof options.arch, "%s", archs[*(int *)argument]);
        assert_readable(text, &options);
        free(text);
    }
    globfree(&found);
}

START_TEST(the_examples_are_readable) { protect(check_files, _i); }
END_TEST

/* The generator's values are like x0 and v12, and its sizes single capitals. */
static const char *with_long_names(const char *fusion) {
    Text text = {.cx = &cx};
    for (const char *at = fusion; *at;) {
        size_t length = 0;
        while (isalnum(at[length]) || at[length] == '_') length++;
        text_append(&text, at, length ? length : 1);
        if ((length == 1 && isupper(*at)) || (strchr("xv", *at) && isdigit(at[1])))
            text_printf(&text, "_%0150d", 0);
        at += length ? length : 1;
    }
    return text_string(&text);
}

static void check_seed(void *argument) {
    uint64_t seed = (uint64_t)*(int *)argument, kind = seed % 5;
    bool large = kind % 2;
    const char *text = kind == 4 ? generate_folds(&cx, seed, 1 << 22)
                                 : generate(&cx, seed, large ? 1 << 21 : 1 << 12, large, kind >= 2)
                                       .texts[seed / 5 % CALL_COUNT];
    assert_readable(seed % 2 ? with_long_names(text) : text,
                    &(Options){FW_BACKEND_SIM, "sm_100a", .plan.asserts = seed % 3 == 0});
}

/* Some of the generator's calls write a byte twice, and are refused. */
START_TEST(random_fusions_are_readable) {
    const char *given = getenv("FUSEWIRE_SEEDS");
    int count = given ? (int)strtol(given, NULL, 10) : USUAL_SEEDS, refused = 0;
    for (int seed = 0; seed < count; seed++) {
        fw_error error;
        fw_status status = context_protect(&cx, &error, check_seed, &seed);
        context_release(&cx);
        ck_assert_msg(status != FW_ERR_INTERNAL, "seed %d: %s", seed, error.message);
        refused += status != FW_OK;
    }
    ck_assert_int_le(refused, count / 10);
}
END_TEST

/* Tables of parameters, with 16 lanes that each have a mask. */
static void check_tables(void *unused) {
    (void)unused;
    Text inputs = {.cx = &cx}, lines = {.cx = &cx};
    for (int i = 0; i < 6; i++) {
        text_printf(&inputs, ", x%d: i8[N, M], v%d: i8[N, M]", i, i);
        text_printf(&lines, "update x%d = add(x%d, pad(v%d, pad_widths=[3, -3]))\n", i, i, i);
    }
    const char *text = with_long_names(context_format(&cx, "fusion x9(u: f32%s) {\n%s}",
                                                      text_string(&inputs), text_string(&lines)));
    const char *source = cuda_of(plan_of(text));
    ASSERT_CONTAINS(source, "Table<i8 *, 6>");
    ASSERT_CONTAINS(source, "_lane15");
    assert_readable(text, &(Options){.backend = FW_BACKEND_SIM});
}

START_TEST(tables_are_readable) { protect(check_tables, 0); }
END_TEST

/* Names */

static const struct {
    const char *lines, *expected[3], *absent;
} namings[] = {
    {"step = add(c, 1.0)\ny = mul(x, step)",
     .expected = {"f32 step_0 = c_0 + 1.0f;", "f32 y_0_lane3 = __fmul_rn(x_0.lane[3], step_0);",
                  "p1_c[0]"}},
    /* A named node merges with an unnamed one, is an identity, or is a view. */
    {"y = add(exp(x), c)\ngrown = exp(x)\nupdate x = grown",
     .expected = {"f32 grown_0_lane0 = expf("}},
    {"same = mul(exp(x), 1.0)\ny = neg(same)", .expected = {"f32 same_0_lane0 = expf("}},
    {"turned = flip(flip(exp(x), dims=[0]), dims=[0])\ny = neg(turned)",
     .expected = {"turned_base_0_lane0 = expf("}},
    {"y = add(cast(N, dtype=f32), x)", .expected = {"i64 p3_N"}},
    {"total = sum(x, dims=[1], keepdim=true)\ny = div(x, total)",
     .expected = {"f32 total_0 = acc_", "u32 row_0 ="}},
    /* A variance takes a mean, which is not the variance. */
    {"spread = var(x, dims=[1], keepdim=true)\ny = div(x, spread)", .expected = {"f32 spread_0 ="},
     "spread_1"},
    {"spread, centre = var_mean(x, dims=[1], keepdim=true)\ny = div(sub(x, centre), spread)",
     .expected = {"f32 centre_0 =", "f32 spread_0 =", "f32 acc_0 ="}, "spread_1"},
};

static void check_naming(void *argument) {
    int number = *(int *)argument;
    const char *source = cuda_of(plan_of(context_format(
        &cx, "fusion f(x: f32[N, 256], c: f32[]) {\n%s\nreturn y\n}", namings[number].lines)));
    for (int i = 0; i < 3 && namings[number].expected[i]; i++)
        ASSERT_CONTAINS(source, namings[number].expected[i]);
    ck_assert(!namings[number].absent || !strstr(source, namings[number].absent));
}

START_TEST(values_keep_their_names) { protect(check_naming, _i); }
END_TEST

static void check_sharing(void *unused) {
    (void)unused;
    const char *text = "fusion f(x0: f32[N]) {\nv1 = exp(x0)\nv2 = sum(v1)\nreturn v2\n}";
    Text plain = {.cx = &cx}, renamed = {.cx = &cx};
    kir_print_code(&plain, plan_of(text)->module.kernels.items[0]);
    kir_print_code(&renamed, plan_of(with_long_names(text))->module.kernels.items[0]);
    ck_assert_str_eq(text_string(&plain), text_string(&renamed));
}

START_TEST(kernels_that_differ_in_names_share_their_code) { protect(check_sharing, 0); }
END_TEST

/* These run in the simulator. */

static void assert_exact(const char *text) {
    const Trial *start = trial_create(&cx, parse(text));
    const Trial *end =
        trial_succeeded(&cx, trial_run(&cx, start, &(Options){.backend = FW_BACKEND_SIM}, NULL));
    Comparison comparison =
        compare_trials(&cx, trial_run_reference(&cx, start), end, &(Tolerance){0});
    ck_assert_msg(comparison_agrees(&comparison), "%.2000s", comparison_string(&cx, &comparison));
}

/* Each is an input, and then a computed value. */
static void check_awkward_names(void *argument) {
    const char *names =
        "int for typename asm threadIdx blockIdx min expf NULL __x __LINE__ __CUDA_ARCH_ _ _0 M_PI "
        "D Vec Piece load_run store fault shared block thread offset mask y y_0 y_0_lane0 y_1 v_D "
        "v p0 p0_x p1_y p0_int "
        "a_name_that_is_cut_short_well_before_its_end a_name_that_is_cut_short_well_before_this ";
    bool are_inputs = *(int *)argument;
    Text inputs = {.cx = &cx}, lines = {.cx = &cx};
    const char *last = "x";
    for (const char *end; (end = strchr(names, ' ')); names = end + 1) {
        const char *name = context_string(&cx, names, (size_t)(end - names));
        if (are_inputs) text_printf(&inputs, ", %s: f32[register]", name);
        const char *sum = are_inputs ? context_format(&cx, "sum_%s", name) : name;
        text_printf(&lines, "%s = add(%s, %s)\n", sum, last, are_inputs ? name : "x");
        last = sum;
    }
    assert_exact(context_format(&cx,
                                "fusion __global__(x: f32[register]%s) {\n%sreturn %s\n}\n"
                                "call {\nsize register = 2051\n}",
                                text_string(&inputs), text_string(&lines), last));
}

START_TEST(any_name_is_safe) { protect(check_awkward_names, _i); }
END_TEST

#define INTEGER_OPS                                                                 \
    "add sub mul div fmod floordiv minimum maximum bitwise_xor bitwise_left_shift " \
    "bitwise_right_shift logical_right_shift lt ge eq "
#define FLOAT_OPS "add sub mul div minimum maximum lt ge ne "

static const struct {
    const char *dtype, *ops, *values[6];
} constants[] = {
    {"u8", INTEGER_OPS, {"0", "1", "3", "7", "128", "255"}},
    {"i8", INTEGER_OPS, {"0", "1", "-1", "3", "-128", "127"}},
    {"i32", INTEGER_OPS, {"0", "1", "-1", "-7", "-2147483648", "16777217"}},
    {"i64", INTEGER_OPS, {"0", "33", "-1", "-7", "-9223372036854775808", "1152921573326323713"}},
    {"f32", FLOAT_OPS, {"0.0", "-0.0", "0.1", "-3.0", "1e-40", "3e38"}},
    {"f64", FLOAT_OPS, {"0.0", "0.1", "-3.0", "1e17", "1e-17", "nan"}},
};

/* Every op on every pair, and each result as an f32 too. */
static void check_constants(void *argument) {
    int number = *(int *)argument;
    const char *dtype = constants[number].dtype, *const *values = constants[number].values;
    Text text = {.cx = &cx}, own = {.cx = &cx}, narrow = {.cx = &cx};
    text_add(&text, "fusion f() {\n");
    for (int i = 0; i < 6; i++)
        text_printf(&text, "c%d = reshape(constant(%s, dtype=%s), shape=[1])\n", i, values[i],
                    dtype);
    for (const char *op = constants[number].ops, *end; (end = strchr(op, ' ')); op = end + 1) {
        for (int pair = 0; pair < 36; pair++) {
            const char *value =
                context_format(&cx, "%.*s(c%d, c%d)", (int)(end - op), op, pair / 6, pair % 6);
            text_printf(&own, "cast(%s, dtype=%s), ", value, dtype);
            text_printf(&narrow, "cast(%s, dtype=f32), ", value);
        }
    }
    text_printf(&text, "y = cat(%sdim=0)\nz = cat(%sdim=0)\nreturn y, z\n}", text_string(&own),
                text_string(&narrow));
    assert_exact(text_string(&text));
}

START_TEST(folding_changes_no_bit) { protect(check_constants, _i); }
END_TEST

Suite *test_suite(void) {
    fw_error error;
    if (cuda_describe_nvrtc(&(Description){0}, &error) != FW_OK) skip_program(error.message);
    Suite *suite = suite_create("readable");
    TCase *lines = add_case(suite, "lines"), *values = add_case(suite, "values");
    tcase_add_checked_fixture(lines, compile_patterns, free_patterns);
    tcase_add_loop_test(lines, the_examples_are_readable, 0, 3);
    tcase_add_test(lines, random_fusions_are_readable);
    tcase_add_test(lines, tables_are_readable);
    tcase_add_loop_test(values, values_keep_their_names, 0, COUNT_OF(namings));
    tcase_add_test(values, kernels_that_differ_in_names_share_their_code);
    tcase_add_loop_test(values, any_name_is_safe, 0, 2);
    tcase_add_loop_test(values, folding_changes_no_bit, 0, COUNT_OF(constants));
    return suite;
}
