/* Integer expressions: the one algebra behind sizes, index maps and guards.
 *
 * An expression is a polynomial over atoms, in a normal form, and interned: two are the same
 * polynomial exactly when they are the same pointer. There is no remainder atom. x mod d is
 * x - d * (x // d), so that splitting an index into coordinates and joining them again cancels by
 * plain algebra.
 *
 * An expression that mentions an iteration variable is "varying", and the rest are sizes, which
 * the host works out on each call. A divisor is a size, and positive wherever the quotient
 * matters. A varying dividend is non-negative wherever the quotient matters. */
#ifndef FW_IR_INDEX_EXPR_H
#define FW_IR_INDEX_EXPR_H

#include "support/table.h"
#include "support/text.h"

typedef const struct ExprNode *Expr;

typedef enum {
    EXPR_SUM,      /* constant + terms; with no terms, a constant */
    EXPR_PRODUCT,  /* a * b, of an atom and an atom or a product */
    EXPR_SYMBOL,   /* fixed for a call: a named size, a stride or an address */
    EXPR_VARIABLE, /* runs from 0 to a - 1 */
    EXPR_DIV,      /* a // b, rounded down */
    EXPR_HELD,     /* a, kept in one piece */
    EXPR_MIN,
    EXPR_MAX,
    EXPR_TOO_LARGE /* an overflow, or too many terms. Whatever is built from it is too */
} ExprKind;

typedef struct {
    int64_t coefficient;
    Expr factor; /* an atom or a product */
} Term;

struct ExprNode {
    ExprKind kind;
    uint32_t id;
    bool varying;
    int depth;
    uint32_t variables; /* a bit for the index, modulo 32, of each that it mentions */
    int64_t low, high;  /* bounds; INT64_MIN and INT64_MAX mean none */
    uint64_t order;     /* sorts terms the same way in every pool */
    Expr a, b;
    int64_t constant;
    uint32_t term_count;
    uint32_t index; /* of a symbol or a variable, among their values */
    const Term *terms;
    const char *name;
};

typedef struct Memo Memo;

/* Start one as `Exprs pool = {.cx = cx}`. */
typedef struct {
    Context *cx;
    Table interned;
    VEC(Expr) all;
    VEC(Term) pending; /* the sum being built */
    bool settled;      /* expr_note_at_most is done with, so what is proved stays the same */
    Memo *memos;       /* ir/index/expr_memo.h */
    uint32_t memo_count;
} Exprs;

Expr expr_constant(Exprs *pool, int64_t value);
/* One symbol for each index and name. */
Expr expr_symbol(Exprs *pool, uint32_t index, const char *name, int64_t low, int64_t high);
/* One variable for each index and extent. It is the constant 0 where the extent is at most 1. */
Expr expr_variable(Exprs *pool, uint32_t index, const char *name, Expr extent);
Expr expr_add(Exprs *pool, Expr a, Expr b);
Expr expr_sub(Exprs *pool, Expr a, Expr b);
Expr expr_sum(Exprs *pool, const Expr *addends, uint32_t count);
Expr expr_mul(Exprs *pool, Expr a, Expr b);
Expr expr_offset(Exprs *pool, Expr a, int64_t offset);
Expr expr_scale(Exprs *pool, Expr a, int64_t scale);
Expr expr_div(Exprs *pool, Expr a, Expr b);
Expr expr_ceil_div(Exprs *pool, Expr a, int64_t b);
Expr expr_min(Exprs *pool, Expr a, Expr b);
Expr expr_max(Exprs *pool, Expr a, Expr b);
/* `a` as one atom, if it is a sum with quotients in it. Multiplying such sums out again and again
 * would overflow their coefficients. */
Expr expr_hold(Exprs *pool, Expr a);
/* An atom of kind DIV, HELD, MIN, MAX or TOO_LARGE, on other operands. */
Expr expr_rebuild(Exprs *pool, ExprKind kind, Expr a, Expr b);
/* The q for which a is q * b as a polynomial, or NULL. */
Expr expr_exact_div(Exprs *pool, Expr a, Expr b);

static inline bool expr_is_constant(Expr e) { return e->kind == EXPR_SUM && e->term_count == 0; }
static inline bool expr_is(Expr e, int64_t value) {
    return expr_is_constant(e) && e->constant == value;
}

static inline Expr expr_div_by(Exprs *pool, Expr a, int64_t b) {
    return expr_div(pool, a, expr_constant(pool, b));
}
static inline Expr expr_mod(Exprs *pool, Expr a, Expr b) {
    return expr_sub(pool, a, expr_mul(pool, b, expr_div(pool, a, b)));
}

/* Any expression as a sum: expr_constant_part(e) plus each of its terms. */
static inline int64_t expr_constant_part(Expr e) { return e->kind == EXPR_SUM ? e->constant : 0; }
static inline uint32_t expr_term_count(Expr e) { return e->kind == EXPR_SUM ? e->term_count : 1; }
static inline Term expr_term(Expr e, uint32_t i) {
    return e->kind == EXPR_SUM ? e->terms[i] : (Term){1, e};
}

/* Splits e into coefficient * atom + rest, looking only at its terms' own factors. */
void expr_split(Exprs *pool, Expr e, Expr atom, Expr *coefficient, Expr *rest);

/* e as a size plus a sum of size * product of varying atoms. */
typedef struct {
    Expr coefficient, varying;
} VaryingTerm;
typedef struct {
    Expr fixed;
    VEC(VaryingTerm) terms;
} VaryingSum;
VaryingSum expr_by_varying(Exprs *pool, Context *cx, Expr e); /* with its terms in `cx` */

/* True only if a <= b for all values of the symbols and variables. */
bool expr_proves_at_most(Exprs *pool, Expr a, Expr b);
/* Likewise for 0 <= e < limit. */
bool expr_proves_below(Exprs *pool, Expr e, Expr limit);
/* Lowers e->high, for a caller that knows better. */
void expr_note_at_most(Expr e, int64_t high);

/* Rebuilds expressions in `pool`, which need not be their own. `replace` sees each atom first, and
 * returns NULL to keep it with its operands rewritten. One Rewrite serves one source pool. */
typedef struct Rewrite {
    Exprs *pool;
    Expr (*replace)(struct Rewrite *rewrite, Expr atom);
    void *user;
    Table done;
} Rewrite;
Expr expr_rewrite(Rewrite *rewrite, Expr e);
bool expr_mentions(Context *cx, Expr e, Expr atom);

static inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); } /* b > 0 */

/* The greatest common divisor of `a`, which is not negative, and `b`. */
static inline int64_t gcd_of(int64_t a, int64_t b) {
    return b == 0 ? a : gcd_of(b < 0 ? -b : b, a % b);
}

void expr_print(Text *text, Expr e);
void expr_print_list(Text *text, const Expr *list, int count); /* like "[N, 4]" */
const char *expr_string(Context *cx, Expr e);
/* No more than its first `length` characters. */
const char *expr_abridged(Context *cx, Expr e, int length);

#endif
