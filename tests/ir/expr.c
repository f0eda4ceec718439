/* The algebra of indices, against plain arithmetic on random expressions. */
#include "ir/index/access.h"
#include "ir/index/tape.h"
#include "tests/main.h"

enum { SYMBOLS = 2, ROUNDS = 4000 };

typedef struct {
    Context cx;
    Exprs pool;
    uint64_t random;
    int64_t symbols[SYMBOLS], variables[SYMBOLS];
} World;

typedef struct {
    Expr e;
    int64_t value;
} Known;

static int64_t below(World *w, int64_t limit) {
    return (int64_t)(hash_word(w->random++) % (uint64_t)limit);
}

static Known leaf(World *w, bool varying) {
    uint32_t i = (uint32_t)below(w, SYMBOLS);
    Expr symbol = expr_symbol(&w->pool, i, i ? "M" : "N", 0, MAX_ELEMENTS);
    int64_t choice = below(w, varying ? 3 : 2), constant = below(w, 13) - 4;
    if (choice == 0) return (Known){expr_constant(&w->pool, constant), constant};
    if (choice == 1) return (Known){symbol, w->symbols[i]};
    return (Known){expr_variable(&w->pool, i, i ? "j" : "i", symbol), w->variables[i]};
}

static Known random_expr(World *w, int depth, bool varying) {
    if (depth == 0) return leaf(w, varying);
    Exprs *pool = &w->pool;
    int64_t choice = below(w, varying ? 4 : 6);
    Known a = random_expr(w, depth - 1, varying),
          b = random_expr(w, (int)below(w, depth), varying && choice < 2);
    if (choice == 0) return (Known){expr_add(pool, a.e, b.e), a.value + b.value};
    if (choice == 1) return (Known){expr_sub(pool, a.e, b.e), a.value - b.value};
    if (choice == 2) return (Known){expr_mul(pool, a.e, b.e), a.value * b.value};
    if (choice == 4)
        return (Known){expr_min(pool, a.e, b.e), a.value < b.value ? a.value : b.value};
    if (choice == 5)
        return (Known){expr_max(pool, a.e, b.e), a.value > b.value ? a.value : b.value};
    if (b.value <= 0 || (a.e->varying && a.value < 0)) return a;
    return (Known){expr_div(pool, a.e, b.e), floor_div(a.value, b.value)};
}

static int64_t evaluate(World *w, Expr e) {
    Tape tape = {0};
    uint32_t slot = tape_add(&w->cx, &tape, e);
    int64_t *slots = NEW_ARRAY(&w->cx, int64_t, tape.steps.count);
    ck_assert(tape_run(&tape, w->symbols, w->variables, slots));
    return slots[slot];
}

static void check_random(void *argument) {
    World *w = argument;
    for (int i = 0; i < SYMBOLS; i++) w->variables[i] = below(w, w->symbols[i] = 1 + below(w, 9));
    Known a = random_expr(w, 4, below(w, 2)), b = random_expr(w, 3, true);
    ck_assert_msg(evaluate(w, a.e) == a.value, "%s", expr_string(&w->cx, a.e));
    ck_assert_msg(a.e->low <= a.value && a.value <= a.e->high, "bounds of %s",
                  expr_string(&w->cx, a.e));
    if (expr_proves_at_most(&w->pool, a.e, b.e)) ck_assert_int_le(a.value, b.value);
    ck_assert_ptr_eq(expr_sub(&w->pool, expr_add(&w->pool, a.e, b.e), a.e), b.e);
}

static void in_world(void (*body)(void *), uint64_t seed) {
    World w = {.pool.cx = &w.cx, .random = seed << 32};
    fw_error error;
    ck_assert_msg(context_protect(&w.cx, &error, body, &w) == FW_OK, "%s", error.message);
    context_release(&w.cx);
}

START_TEST(normal_forms_bounds_and_proofs_are_sound) {
    for (uint64_t seed = 0; seed < ROUNDS; seed++) in_world(check_random, seed);
}
END_TEST

static void check_cancelling(void *argument) {
    Exprs *pool = &((World *)argument)->pool;
    Shape shape = {3,
                   {expr_symbol(pool, 0, "N", 0, MAX_ELEMENTS), expr_constant(pool, 5),
                    expr_symbol(pool, 1, "M", 0, MAX_ELEMENTS)}};
    const int8_t axes[] = {0, 1, 2};
    Expr position = expr_variable(pool, 3, "p", shape_elements(pool, &shape));
    Index index;
    index_split(pool, position, &shape, axes, 3, &index);
    ck_assert_ptr_eq(index_join(pool, &index, &shape), position);
}

START_TEST(splitting_and_joining_an_index_cancel) { in_world(check_cancelling, 0); }
END_TEST

static void check_overflow(void *argument) {
    Exprs *pool = &((World *)argument)->pool;
    Expr large = expr_scale(pool, expr_constant(pool, INT64_MAX), 2);
    ck_assert_int_eq(expr_sub(pool, large, large)->kind, EXPR_TOO_LARGE);
    ck_assert(!expr_proves_at_most(pool, large, large));
}

START_TEST(an_overflow_proves_nothing) { in_world(check_overflow, 0); }
END_TEST

/* Nests min and max over constants whose differences overflow. */
static void check_far_apart(void *argument) {
    static const int64_t far[] = {INT64_MIN, INT64_MIN + 1, INT64_MIN / 4 * 3, -2,       0,
                                  2,         INT64_MAX - 1, INT64_MAX / 4 * 3, INT64_MAX};
    World *w = argument;
    Exprs *pool = &w->pool;
    w->symbols[0] = below(w, 5);
    w->symbols[1] = below(w, 5);
    Known x = leaf(w, false);
    for (int i = 0; i < 4; i++) {
        int64_t limit = far[below(w, sizeof far / sizeof *far)];
        bool is_min = below(w, 2), was_constant = expr_is_constant(x.e);
        x.e = (is_min ? expr_min : expr_max)(pool, x.e, expr_constant(pool, limit));
        if ((limit < x.value) == is_min) x.value = limit;
        const char *text = expr_string(&w->cx, x.e);
        ck_assert_msg(evaluate(w, x.e) == x.value, "%s", text);
        ck_assert_msg(!was_constant || expr_is_constant(x.e), "%s is not folded", text);
        if (x.e->kind == EXPR_MIN || x.e->kind == EXPR_MAX)
            ck_assert_msg(expr_rebuild(pool, x.e->kind, x.e->a, x.e->b) == x.e, "%s changes", text);
    }
}

START_TEST(extremes_of_far_constants_have_a_normal_form) {
    for (uint64_t seed = 0; seed < ROUNDS; seed++) in_world(check_far_apart, seed);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("expressions");
    TCase *tests = add_case(suite, "algebra");
    tcase_add_test(tests, normal_forms_bounds_and_proofs_are_sound);
    tcase_add_test(tests, splitting_and_joining_an_index_cancel);
    tcase_add_test(tests, an_overflow_proves_nothing);
    tcase_add_test(tests, extremes_of_far_constants_have_a_normal_form);
    return suite;
}
