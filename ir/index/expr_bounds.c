/* What is known of an expression's value: constant bounds, and proofs of inequalities. */
#include "ir/index/expr_memo.h"

typedef struct {
    int64_t low, high;
} Range;

static int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
static bool is_unbounded(int64_t bound) { return bound == INT64_MIN || bound == INT64_MAX; }
static Range range_of(Expr e) { return (Range){e->low, e->high}; }

/* `none` is the value that means no bound on this side. */
static int64_t add_bounds(int64_t a, int64_t b, int64_t none) {
    int64_t sum;
    return a == none || b == none || __builtin_add_overflow(a, b, &sum) ? none : sum;
}

static int64_t multiply_bounds(int64_t a, int64_t b) {
    int64_t product;
    if (a == 0 || b == 0) return 0;
    if (is_unbounded(a) || is_unbounded(b) || __builtin_mul_overflow(a, b, &product))
        return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
    return product;
}

static Range multiply_ranges(Range a, Range b) {
    int64_t p = multiply_bounds(a.low, b.low), q = multiply_bounds(a.low, b.high);
    int64_t r = multiply_bounds(a.high, b.low), s = multiply_bounds(a.high, b.high);
    return (Range){lesser(lesser(p, q), lesser(r, s)), greater(greater(p, q), greater(r, s))};
}

static Range range_of_quotient(Expr dividend, Expr divisor) {
    Range x = range_of(dividend), d = {greater(divisor->low, 1), greater(divisor->high, 1)};
    if (dividend->varying) x = (Range){greater(x.low, 0), greater(x.high, 0)};
    return (Range){x.low == INT64_MIN ? x.low : floor_div(x.low, x.low < 0 ? d.low : d.high),
                   x.high == INT64_MAX ? x.high : floor_div(x.high, x.high < 0 ? d.high : d.low)};
}

static Range range_of_sum(Expr sum) {
    Range total = {sum->constant, sum->constant};
    for (uint32_t i = 0; i < sum->term_count; i++) {
        Term term = sum->terms[i];
        Range part =
            multiply_ranges((Range){term.coefficient, term.coefficient}, range_of(term.factor));
        total.low = add_bounds(total.low, part.low, INT64_MIN);
        total.high = add_bounds(total.high, part.high, INT64_MAX);
    }
    return total;
}

static Range work_out_range(Expr e) {
    switch (e->kind) {
    case EXPR_SUM: return range_of_sum(e);
    case EXPR_PRODUCT: return multiply_ranges(range_of(e->a), range_of(e->b));
    case EXPR_SYMBOL: return range_of(e);
    case EXPR_VARIABLE: return (Range){0, e->a->high - (e->a->high != INT64_MAX)};
    case EXPR_DIV: return range_of_quotient(e->a, e->b);
    case EXPR_HELD: return range_of(e->a);
    case EXPR_MIN: return (Range){lesser(e->a->low, e->b->low), lesser(e->a->high, e->b->high)};
    case EXPR_MAX: return (Range){greater(e->a->low, e->b->low), greater(e->a->high, e->b->high)};
    case EXPR_TOO_LARGE: break;
    }
    return (Range){INT64_MIN, INT64_MAX};
}

void expr_set_bounds(struct ExprNode *node) {
    Range range = work_out_range(node);
    node->low = range.low;
    node->high = range.high;
}

/* The prover shows that an expression is non-negative by replacing its atoms, outermost first, with
 * the bounds that make it smallest. */
typedef struct {
    Exprs *pool;
    int steps_left;
} Prover;

enum { PROOF_STEPS = 48 };

static bool prove(Prover *prover, Expr e);

static Expr outermost_atom(Expr e) {
    Expr found = NULL;
    for (uint32_t i = 0; i < expr_term_count(e); i++) {
        for (Expr m = expr_term(e, i).factor; m; m = m->kind == EXPR_PRODUCT ? m->b : NULL) {
            Expr atom = m->kind == EXPR_PRODUCT ? m->a : m;
            if (atom->kind != EXPR_SYMBOL && (!found || atom->depth > found->depth)) found = atom;
        }
    }
    return found;
}

static bool prove_at(Prover *prover, Expr coefficient, Expr value, Expr rest) {
    return prove(prover, expr_add(prover->pool, expr_mul(prover->pool, coefficient, value), rest));
}

/* d * (x // d) lies between x - d + 1 and x. */
static bool prove_with_quotient(Prover *prover, Expr coefficient, Expr quotient, Expr rest,
                                bool rises) {
    Exprs *pool = prover->pool;
    Expr x = quotient->a, d = quotient->b, scaled = expr_mul(pool, d, rest);
    /* An integer is non-negative as soon as d times it is above -d. */
    if (expr_is_constant(d)) scaled = expr_offset(pool, scaled, d->constant - 1);
    if (!rises) return prove_at(prover, coefficient, x, scaled);
    return prove_at(prover, coefficient, expr_offset(pool, expr_sub(pool, x, d), 1), scaled) ||
           (quotient->low != INT64_MIN &&
            prove_at(prover, coefficient, expr_constant(pool, quotient->low), rest));
}

static bool prove(Prover *prover, Expr e) {
    if (e->low >= 0) return true;
    if (e->high < 0 || e->kind == EXPR_TOO_LARGE || prover->steps_left-- <= 0) return false;
    Exprs *pool = prover->pool;
    Expr atom = outermost_atom(e), coefficient, rest;
    if (!atom) return false;
    expr_split(pool, e, atom, &coefficient, &rest);
    bool rises = coefficient->low >= 0;
    if (!rises && coefficient->high > 0) return false;

    if (atom->kind == EXPR_DIV) return prove_with_quotient(prover, coefficient, atom, rest, rises);
    if (atom->kind == EXPR_VARIABLE)
        return rises ? prove(prover, rest)
                     : prove_at(prover, coefficient, expr_offset(pool, atom->a, -1), rest);
    bool first = prove_at(prover, coefficient, atom->a, rest);
    if (atom->kind == EXPR_HELD) return first;
    bool needs_both = (atom->kind == EXPR_MIN) == rises;
    return first == needs_both ? prove_at(prover, coefficient, atom->b, rest) : first;
}

bool expr_proves_at_most(Exprs *pool, Expr a, Expr b) {
    /* Their difference may overflow. */
    if (expr_is_constant(a) && expr_is_constant(b)) return a->constant <= b->constant;
    const Memo memo = {MEMO_PROOF, .a = a, .b = b};
    Expr known = memo_recall(pool, &memo);
    if (known) return known->constant;
    Prover prover = {pool, PROOF_STEPS};
    bool proved = prove(&prover, expr_sub(pool, b, a));
    return memo_keep(pool, memo, expr_constant(pool, proved))->constant;
}

void expr_note_at_most(Expr e, int64_t high) {
    if (e->kind != EXPR_TOO_LARGE && high < e->high) ((struct ExprNode *)e)->high = high;
}
