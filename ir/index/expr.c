/* The normal form of expressions: interning, polynomial arithmetic, division, min and max. */
#include "ir/index/expr.h"

#include "ir/index/expr_memo.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TERMS = FW_MAX_SIZE_TERMS, MAX_DEPTH = FW_MAX_SIZE_DEPTH };
enum { MOST_MEMOS = 1 << 15, FEW_TERMS = 16 };

static Expr intern(Exprs *pool, const void *key, size_t size, struct ExprNode node);

static Expr intern_atom(Exprs *pool, struct ExprNode node) {
    /* Five words, so that it is never the key of a sum. */
    uint64_t key[5] = {node.kind, (uintptr_t)node.a, (uintptr_t)node.b, node.index};
    if (node.kind == EXPR_SYMBOL &&
        node.name) /* a builder call that fails gives its sizes' indices back */
        key[4] = hash_bytes(node.name, strlen(node.name), (uint64_t)node.low);
    return intern(pool, key, sizeof key, node);
}

static Expr too_large(Exprs *pool) {
    return intern_atom(pool, (struct ExprNode){.kind = EXPR_TOO_LARGE});
}

static void absorb(struct ExprNode *node, Expr operand, int64_t coefficient) {
    if (!operand) return;
    node->varying |= operand->varying;
    node->variables |= operand->variables;
    if (operand->depth >= node->depth) node->depth = operand->depth + 1;
    node->order = hash_word(node->order ^ operand->order) + (uint64_t)coefficient;
}

/* Variables come first, then symbols by name, then the rest by structure. */
static uint64_t sort_order(const struct ExprNode *node) {
    if (node->kind == EXPR_VARIABLE) return node->index;
    if (node->kind != EXPR_SYMBOL) return node->order | (uint64_t)1 << 63;
    uint64_t order = 0;
    size_t length = strlen(node->name);
    for (size_t i = 0; i < 7; i++) order = order << 8 | (i < length ? (uint8_t)node->name[i] : 0);
    return order << 7 | (hash_bytes(node->name, length, 0) & 0x7F);
}

static Expr intern(Exprs *pool, const void *key, size_t size, struct ExprNode node) {
    uint32_t id;
    if (table_find(&pool->interned, key, size, &id)) return pool->all.items[id];
    node.id = pool->all.count;
    node.varying = node.kind == EXPR_VARIABLE;
    node.variables = (uint32_t)node.varying << node.index % 32;
    node.order = hash_word(node.kind) + (uint64_t)node.constant;
    absorb(&node, node.a, 0);
    absorb(&node, node.b, 0);
    for (uint32_t i = 0; i < node.term_count; i++)
        absorb(&node, node.terms[i].factor, node.terms[i].coefficient);
    if (node.depth > MAX_DEPTH) return too_large(pool);
    node.order = sort_order(&node);
    node.terms = context_copy(pool->cx, node.terms, node.term_count, sizeof(Term));
    if (node.name) node.name = context_string(pool->cx, node.name, strlen(node.name));
    expr_set_bounds(&node);
    Expr e = context_copy(pool->cx, &node, 1, sizeof node);
    VEC_PUSH(pool->cx, pool->all, e);
    table_set(pool->cx, &pool->interned, key, size, e->id);
    if (pool->all.count > 8 + pool->memo_count / 4 && pool->memo_count < MOST_MEMOS) {
        uint32_t count = pool->memo_count ? 4 * pool->memo_count : 128;
        pool->memos = NEW_ARRAY(pool->cx, Memo, count);
        pool->memo_count = count;
    }
    return e;
}

static bool is_too_large(Expr e) { return e->kind == EXPR_TOO_LARGE; }

static int compare_factors(Expr a, Expr b) {
    if (a == b) return 0;
    if (!a || !b) return a ? 1 : -1;
    if (a->order != b->order) return a->order < b->order ? -1 : 1;
    return a->id < b->id ? -1 : 1;
}

static int compare_terms(const void *a, const void *b) {
    return compare_factors(((const Term *)a)->factor, ((const Term *)b)->factor);
}

static void sort_terms(Term *terms, uint32_t count) {
    if (count > FEW_TERMS) qsort(terms, count, sizeof(Term), compare_terms);
    for (uint32_t i = 1; count <= FEW_TERMS && i < count; i++) {
        Term term = terms[i];
        uint32_t at = i;
        for (; at > 0 && compare_factors(terms[at - 1].factor, term.factor) > 0; at--)
            terms[at] = terms[at - 1];
        terms[at] = term;
    }
}

/* A monomial is NULL (for 1), an atom, or a product, whose atoms form a sorted list. */
static Expr first_atom(Expr monomial) {
    return monomial->kind == EXPR_PRODUCT ? monomial->a : monomial;
}

static Expr other_atoms(Expr monomial) {
    return monomial->kind == EXPR_PRODUCT ? monomial->b : NULL;
}

static Expr multiply_monomials(Exprs *pool, Expr a, Expr b) {
    if (!a || !b) return a ? a : b;
    if (is_too_large(a) || is_too_large(b)) return too_large(pool);
    if (compare_factors(first_atom(a), first_atom(b)) > 0) return multiply_monomials(pool, b, a);
    Expr rest = multiply_monomials(pool, other_atoms(a), b);
    if (is_too_large(rest)) return rest;
    return intern_atom(pool, (struct ExprNode){EXPR_PRODUCT, .a = first_atom(a), .b = rest});
}

static bool divide_monomials(Exprs *pool, Expr a, Expr b, Expr *quotient) {
    *quotient = NULL;
    for (; a; a = other_atoms(a)) {
        if (b && first_atom(a) == first_atom(b))
            b = other_atoms(b);
        else
            *quotient = multiply_monomials(pool, *quotient, first_atom(a));
    }
    return !b;
}

/* Sums are built in pool->pending, one at a time. A term with no factor is a constant. */
static void sum_begin(Exprs *pool) {
    pool->pending.count = 0;
    VEC_PUSH(pool->cx, pool->pending, (Term){0, NULL});
}

static void sum_add(Exprs *pool, int64_t a, int64_t b, Expr monomial) {
    Term term = {0, monomial};
    if (__builtin_mul_overflow(a, b, &term.coefficient)) term = (Term){1, too_large(pool)};
    VEC_PUSH(pool->cx, pool->pending, term);
}

static void sum_add_multiple(Exprs *pool, Expr e, int64_t scale, Expr monomial) {
    sum_add(pool, expr_constant_part(e), scale, monomial);
    for (uint32_t i = 0; i < expr_term_count(e); i++) {
        Term term = expr_term(e, i);
        sum_add(pool, term.coefficient, scale, multiply_monomials(pool, term.factor, monomial));
    }
}

static Expr sum_finish(Exprs *pool) {
    Term *terms = pool->pending.items;
    sort_terms(terms, pool->pending.count);
    uint32_t last = 0;
    for (uint32_t i = 1; i < pool->pending.count; i++) {
        if (terms[i].factor && is_too_large(terms[i].factor)) return terms[i].factor;
        if (terms[i].factor != terms[last].factor) {
            if (last == 0 || terms[last].coefficient != 0) last++;
            terms[last] = terms[i];
        } else if (__builtin_add_overflow(terms[last].coefficient, terms[i].coefficient,
                                          &terms[last].coefficient)) {
            return too_large(pool);
        }
    }
    if (last > 0 && terms[last].coefficient == 0) last--;
    if (last > MAX_TERMS) return too_large(pool);
    if (last == 1 && terms[0].coefficient == 0 && terms[1].coefficient == 1) return terms[1].factor;
    return intern(pool, terms, (last + 1) * sizeof(Term),
                  (struct ExprNode){EXPR_SUM, .constant = terms[0].coefficient, .term_count = last,
                                    .terms = terms + 1});
}

Expr expr_constant(Exprs *pool, int64_t value) {
    const Memo memo = {MEMO_CONSTANT, .number = value};
    Expr known = memo_recall(pool, &memo);
    if (known) return known;
    Term key = {value, NULL};
    Expr e = intern(pool, &key, sizeof key, (struct ExprNode){EXPR_SUM, .constant = value});
    return memo_keep(pool, memo, e);
}

Expr expr_symbol(Exprs *pool, uint32_t index, const char *name, int64_t low, int64_t high) {
    return intern_atom(pool, (struct ExprNode){EXPR_SYMBOL, .low = low, .high = high,
                                               .index = index, .name = name});
}

Expr expr_variable(Exprs *pool, uint32_t index, const char *name, Expr extent) {
    if (is_too_large(extent)) return extent;
    if (extent->high <= 1) return expr_constant(pool, 0);
    return intern_atom(pool,
                       (struct ExprNode){EXPR_VARIABLE, .a = extent, .index = index, .name = name});
}

static Expr combine(Exprs *pool, Expr a, Expr b, int64_t scale_of_b) {
    if (expr_is(b, 0)) return a;
    if (expr_is(a, 0) && scale_of_b == 1) return b;
    const Memo memo = {MEMO_COMBINE, a, b, .number = scale_of_b};
    Expr known = memo_recall(pool, &memo);
    if (known) return known;
    sum_begin(pool);
    sum_add_multiple(pool, a, 1, NULL);
    sum_add_multiple(pool, b, scale_of_b, NULL);
    return memo_keep(pool, memo, sum_finish(pool));
}

Expr expr_add(Exprs *pool, Expr a, Expr b) { return combine(pool, a, b, 1); }
Expr expr_sub(Exprs *pool, Expr a, Expr b) { return combine(pool, a, b, -1); }

Expr expr_sum(Exprs *pool, const Expr *addends, uint32_t count) {
    sum_begin(pool);
    for (uint32_t i = 0; i < count; i++) sum_add_multiple(pool, addends[i], 1, NULL);
    return sum_finish(pool);
}

Expr expr_offset(Exprs *pool, Expr a, int64_t offset) {
    return expr_add(pool, a, expr_constant(pool, offset));
}

Expr expr_scale(Exprs *pool, Expr a, int64_t scale) {
    return combine(pool, expr_constant(pool, 0), a, scale);
}

Expr expr_mul(Exprs *pool, Expr a, Expr b) {
    if (expr_term_count(a) * expr_term_count(b) > 4 * MAX_TERMS) return too_large(pool);
    if (expr_is(a, 1) || expr_is(b, 1)) return expr_is(a, 1) ? b : a;
    const Memo memo = {MEMO_MUL, .a = a, .b = b};
    Expr known = memo_recall(pool, &memo);
    if (known) return known;
    sum_begin(pool);
    sum_add_multiple(pool, a, expr_constant_part(b), NULL);
    for (uint32_t i = 0; i < expr_term_count(b); i++)
        sum_add_multiple(pool, a, expr_term(b, i).coefficient, expr_term(b, i).factor);
    return memo_keep(pool, memo, sum_finish(pool));
}

/* The terms of `a` that `divisor` divides, divided by it. */
static Expr divisible_part(Exprs *pool, Expr a, Term divisor) {
    sum_begin(pool);
    if (!divisor.factor)
        sum_add(pool, floor_div(expr_constant_part(a), divisor.coefficient), 1, NULL);
    for (uint32_t i = 0; i < expr_term_count(a); i++) {
        Term term = expr_term(a, i);
        Expr monomial;
        if (term.coefficient % divisor.coefficient == 0 &&
            divide_monomials(pool, term.factor, divisor.factor, &monomial))
            sum_add(pool, term.coefficient / divisor.coefficient, 1, monomial);
    }
    return sum_finish(pool);
}

void expr_split(Exprs *pool, Expr e, Expr atom, Expr *coefficient, Expr *rest) {
    *coefficient = divisible_part(pool, e, (Term){1, atom});
    *rest = expr_sub(pool, e, expr_mul(pool, *coefficient, atom));
}

/* One step of long division, by the positive term of `b` that has the most atoms. */
static Expr trial_quotient(Exprs *pool, Expr a, Expr b) {
    Term leading = {expr_constant_part(b), NULL};
    int most = 0;
    for (uint32_t i = 0; i < expr_term_count(b); i++) {
        int degree = 0;
        for (Expr m = expr_term(b, i).factor; m; m = other_atoms(m)) degree++;
        if (degree <= most || expr_term(b, i).coefficient < 0) continue;
        most = degree;
        leading = expr_term(b, i);
    }
    return leading.coefficient > 0 ? divisible_part(pool, a, leading) : expr_constant(pool, 0);
}

Expr expr_exact_div(Exprs *pool, Expr a, Expr b) {
    if (is_too_large(a) || expr_is(b, 0)) return NULL;
    Expr quotient = trial_quotient(pool, a, b);
    return expr_mul(pool, quotient, b) == a ? quotient : NULL;
}

static bool proves_non_negative(Exprs *pool, Expr e) {
    return expr_proves_at_most(pool, expr_constant(pool, 0), e);
}

bool expr_proves_below(Exprs *pool, Expr e, Expr limit) {
    return proves_non_negative(pool, e) &&
           expr_proves_at_most(pool, expr_offset(pool, e, 1), limit);
}

/* (6 x + 1) // 4 is 3 x // 2. NULL unless the terms and the constant `b` have a common factor. */
static Expr divide_in_lowest_terms(Exprs *pool, Expr a, Expr b) {
    int64_t common = expr_is_constant(b) && a->varying ? b->constant : 1;
    for (uint32_t i = 0; common > 1 && i < expr_term_count(a); i++)
        common = gcd_of(common, expr_term(a, i).coefficient % common);
    if (common == 1) return NULL;
    Expr factor = expr_constant(pool, common);
    Expr terms =
        expr_exact_div(pool, expr_sub(pool, a, expr_constant(pool, expr_constant_part(a))), factor);
    return terms
               ? expr_div(pool, expr_offset(pool, terms, floor_div(expr_constant_part(a), common)),
                          expr_constant(pool, b->constant / common))
               : NULL;
}

/* (101 x + y) // 100 is x where x + y is below 100, as in a view that is skewed. Otherwise NULL. */
static Expr divide_term_by_term(Exprs *pool, Expr a, Expr b) {
    if (!expr_is_constant(b) || b->constant < 2 || !a->varying) return NULL;
    Expr quotient = expr_constant(pool, 0);
    for (uint32_t i = 0; i < expr_term_count(a); i++) {
        Term term = expr_term(a, i);
        quotient = expr_add(
            pool, quotient,
            expr_mul(pool, expr_constant(pool, term.coefficient / b->constant), term.factor));
    }
    return expr_proves_below(pool, expr_sub(pool, a, expr_mul(pool, quotient, b)), b) ? quotient
                                                                                      : NULL;
}

static Expr divide(Exprs *pool, Expr a, Expr b) {
    if (is_too_large(a) || is_too_large(b)) return too_large(pool);
    if (b->high <= 0) return expr_constant(pool, 0);
    if (b->high == 1) return a;
    if (expr_is_constant(a) && expr_is_constant(b))
        return expr_constant(pool, floor_div(a->constant, b->constant));
    if (a->kind == EXPR_DIV && !is_too_large(expr_mul(pool, a->b, b)))
        return expr_div(pool, a->a, expr_mul(pool, a->b, b));

    Expr quotient = trial_quotient(pool, a, b);
    Expr remainder = expr_sub(pool, a, expr_mul(pool, quotient, b));
    if (expr_is(remainder, 0) || expr_proves_below(pool, remainder, b)) return quotient;
    if (expr_proves_below(pool, expr_add(pool, remainder, b), b))
        return expr_offset(pool, quotient, -1);
    /* What is left of a varying dividend must stay non-negative, and must not grow. */
    bool one_term = expr_term_count(b) + (expr_constant_part(b) != 0) == 1;
    if (one_term && !expr_is(quotient, 0) && !is_too_large(remainder) &&
        (!a->varying ||
         (proves_non_negative(pool, remainder) && proves_non_negative(pool, quotient))))
        return expr_add(pool, quotient, expr_div(pool, remainder, b));
    Expr reduced = divide_term_by_term(pool, a, b);
    if (!reduced) reduced = divide_in_lowest_terms(pool, a, b);
    return reduced ? reduced : intern_atom(pool, (struct ExprNode){EXPR_DIV, .a = a, .b = b});
}

Expr expr_div(Exprs *pool, Expr a, Expr b) {
    const Memo memo = {MEMO_DIV, .a = a, .b = b};
    Expr known = memo_recall(pool, &memo);
    return known ? known : memo_keep(pool, memo, divide(pool, a, b));
}

Expr expr_ceil_div(Exprs *pool, Expr a, int64_t b) {
    return expr_div(pool, expr_offset(pool, a, b - 1), expr_constant(pool, b));
}

/* Whether the min or max of a and b is always a. */
static bool always_wins(Exprs *pool, ExprKind kind, Expr a, Expr b) {
    return kind == EXPR_MIN ? expr_proves_at_most(pool, a, b) : expr_proves_at_most(pool, b, a);
}

/* Turns max(max(N - 1, 0) - 1, 0) into max(N - 2, 0), so that slices of slices stay flat. */
static Expr drop_inner_limit(Exprs *pool, ExprKind kind, Expr e, Expr limit) {
    if (expr_term_count(e) != 1) return e;
    Term term = expr_term(e, 0);
    if (term.coefficient != 1 || term.factor->kind != kind) return e;
    Expr a = expr_offset(pool, term.factor->a, expr_constant_part(e));
    Expr b = expr_offset(pool, term.factor->b, expr_constant_part(e));
    if (always_wins(pool, kind, limit, a)) return b;
    return always_wins(pool, kind, limit, b) ? a : e;
}

static Expr extreme(Exprs *pool, ExprKind kind, Expr a, Expr b) {
    if (is_too_large(a) || is_too_large(b)) return too_large(pool);
    if (always_wins(pool, kind, a, b)) return a;
    if (always_wins(pool, kind, b, a)) return b;
    Expr flat_a = drop_inner_limit(pool, kind, a, b);
    Expr flat_b = drop_inner_limit(pool, kind, b, flat_a);
    if (flat_a != a || flat_b != b) return extreme(pool, kind, flat_a, flat_b);
    bool swap = expr_is_constant(a) || (!expr_is_constant(b) && compare_factors(a, b) > 0);
    return intern_atom(pool, (struct ExprNode){kind, .a = swap ? b : a, .b = swap ? a : b});
}

Expr expr_min(Exprs *pool, Expr a, Expr b) { return extreme(pool, EXPR_MIN, a, b); }
Expr expr_max(Exprs *pool, Expr a, Expr b) { return extreme(pool, EXPR_MAX, a, b); }

Expr expr_hold(Exprs *pool, Expr a) {
    for (uint32_t i = 0; a->kind == EXPR_SUM && a->term_count > 1 && i < a->term_count; i++)
        for (Expr m = a->terms[i].factor; m; m = other_atoms(m))
            if (first_atom(m)->varying && first_atom(m)->kind != EXPR_VARIABLE)
                return intern_atom(pool, (struct ExprNode){EXPR_HELD, .a = a});
    return a;
}

Expr expr_rebuild(Exprs *pool, ExprKind kind, Expr a, Expr b) {
    if (kind == EXPR_HELD) return expr_hold(pool, a);
    if (kind == EXPR_TOO_LARGE) return too_large(pool);
    return kind == EXPR_DIV ? expr_div(pool, a, b) : extreme(pool, kind, a, b);
}

VaryingSum expr_by_varying(Exprs *pool, Context *cx, Expr e) {
    if (!e->varying) return (VaryingSum){.fixed = e};
    sum_begin(pool);
    sum_add(pool, expr_constant_part(e), 1, NULL);
    for (uint32_t i = 0; i < expr_term_count(e); i++) {
        Term term = expr_term(e, i);
        if (!term.factor->varying) sum_add(pool, term.coefficient, 1, term.factor);
    }
    VaryingSum sum = {.fixed = sum_finish(pool)};
    for (uint32_t i = 0; i < expr_term_count(e); i++) {
        if (!expr_term(e, i).factor->varying) continue;
        Expr coefficient = expr_constant(pool, expr_term(e, i).coefficient), varying = NULL;
        for (Expr m = expr_term(e, i).factor; m; m = other_atoms(m)) {
            if (first_atom(m)->varying)
                varying = multiply_monomials(pool, varying, first_atom(m));
            else
                coefficient = expr_mul(pool, coefficient, first_atom(m));
        }
        Expr *total = NULL;
        FOR_EACH (term, sum.terms) {
            if (term->varying == varying) total = &term->coefficient;
        }
        if (total)
            *total = expr_add(pool, *total, coefficient);
        else
            VEC_PUSH(cx, sum.terms, (VaryingTerm){coefficient, varying});
    }
    return sum;
}
