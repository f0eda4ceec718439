/* Walks over expressions: rewriting, searching and printing. */
#include "ir/index/expr.h"

#include <inttypes.h>

/* A long sum goes by halves, since each partial sum is interned. */
static Expr add_terms(Rewrite *rewrite, Expr sum, const Term *terms, uint32_t count) {
    Exprs *pool = rewrite->pool;
    if (count > 16) {
        Expr first = add_terms(rewrite, sum, terms, count / 2), zero = expr_constant(pool, 0);
        return expr_add(pool, first,
                        add_terms(rewrite, zero, terms + count / 2, count - count / 2));
    }
    for (const Term *term = terms; term < terms + count; term++)
        sum = expr_add(pool, sum,
                       expr_scale(pool, expr_rewrite(rewrite, term->factor), term->coefficient));
    return sum;
}

static Expr rebuild(Rewrite *rewrite, Expr e) {
    Exprs *pool = rewrite->pool;
    if (e->kind == EXPR_SUM)
        return add_terms(rewrite, expr_constant(pool, e->constant), e->terms, e->term_count);
    if (e->kind != EXPR_PRODUCT && rewrite->replace) {
        Expr replacement = rewrite->replace(rewrite, e);
        if (replacement) return replacement;
    }
    if (e->kind == EXPR_SYMBOL) return expr_symbol(pool, e->index, e->name, e->low, e->high);
    if (e->kind == EXPR_TOO_LARGE) return expr_rebuild(pool, e->kind, e, e);
    Expr a = expr_rewrite(rewrite, e->a);
    if (e->kind == EXPR_VARIABLE) return expr_variable(pool, e->index, e->name, a);
    Expr b = e->b ? expr_rewrite(rewrite, e->b) : NULL;
    return e->kind == EXPR_PRODUCT ? expr_mul(pool, a, b) : expr_rebuild(pool, e->kind, a, b);
}

Expr expr_rewrite(Rewrite *rewrite, Expr e) {
    if (expr_is_constant(e)) return expr_constant(rewrite->pool, e->constant);
    uint32_t id;
    if (table_find(&rewrite->done, &e->id, sizeof e->id, &id)) return rewrite->pool->all.items[id];
    Expr result = rebuild(rewrite, e);
    table_set(rewrite->pool->cx, &rewrite->done, &e->id, sizeof e->id, result->id);
    return result;
}

typedef struct {
    Context *cx;
    Expr atom;
    int visits;
    Table seen;
} Search;

static bool search(Search *s, Expr e) {
    uint32_t unused;
    if (e == s->atom) return true;
    if (!e || e->depth <= s->atom->depth || (s->atom->variables & ~e->variables)) return false;
    if (++s->visits > 64) { /* only large expressions share enough to be worth noting */
        if (table_find(&s->seen, &e->id, sizeof e->id, &unused)) return false;
        table_set(s->cx, &s->seen, &e->id, sizeof e->id, 0);
    }
    for (uint32_t i = 0; i < e->term_count; i++)
        if (search(s, e->terms[i].factor)) return true;
    return search(s, e->a) || search(s, e->b);
}

bool expr_mentions(Context *cx, Expr e, Expr atom) {
    return search(&(Search){cx, .atom = atom}, e);
}

/* Shared operands print once for each use, so the text can be exponentially long. */
enum { PRINT_LIMIT = FW_MAX_SIZE_LENGTH };

static void print(Text *text, Expr e, size_t limit);

static void print_operand(Text *text, Expr e, size_t limit) {
    bool bare = e->kind == EXPR_SUM ? expr_is_constant(e) && e->constant >= 0
                                    : e->kind != EXPR_DIV && e->kind != EXPR_PRODUCT;
    text_add(text, bare ? "" : "(");
    print(text, e, limit);
    text_add(text, bare ? "" : ")");
}

static void print_factor(Text *text, Expr e, size_t limit) {
    (e->kind == EXPR_PRODUCT ? print : print_operand)(text, e, limit);
}

static void print_term(Text *text, Term term, bool first, size_t limit) {
    bool negative = term.coefficient < 0;
    uint64_t magnitude = negative ? -(uint64_t)term.coefficient : (uint64_t)term.coefficient;
    const char *minus = term.coefficient == INT64_MIN ? " + -" : " - "; /* 2^63 is no literal */
    text_add(text, first ? (negative ? "-" : "") : (negative ? minus : " + "));
    if (magnitude != 1 || !term.factor)
        text_printf(text, "%" PRIu64 "%s", magnitude, term.factor ? " * " : "");
    if (!term.factor) return;
    (magnitude == 1 && !(first && negative) ? print : print_factor)(text, term.factor, limit);
}

/* What is added comes before what is subtracted. */
static void print_sum(Text *text, Expr e, size_t limit) {
    size_t start = text->length;
    for (int negative = 0; negative <= 1; negative++) {
        for (uint32_t i = 0; i <= e->term_count && text->length < limit; i++) {
            Term term = i < e->term_count ? e->terms[i] : (Term){e->constant, NULL};
            if ((term.coefficient < 0) == negative && (term.coefficient || !e->term_count))
                print_term(text, term, text->length == start, limit);
        }
    }
    if (text->length >= limit) text_add(text, "...");
}

static void print(Text *text, Expr e, size_t limit) {
    ExprKind kind = text->length < limit ? e->kind : EXPR_TOO_LARGE;
    switch (kind) {
    case EXPR_SUM: print_sum(text, e, limit); break;
    case EXPR_SYMBOL:
    case EXPR_VARIABLE: text_add(text, e->name); break;
    case EXPR_PRODUCT:
        print_factor(text, e->a, limit);
        text_add(text, " * ");
        print_factor(text, e->b, limit);
        break;
    case EXPR_HELD: print_operand(text, e->a, limit); break;
    case EXPR_DIV:
        print_operand(text, e->a, limit);
        text_add(text, " // ");
        print_operand(text, e->b, limit);
        break;
    case EXPR_MIN:
    case EXPR_MAX:
        text_add(text, e->kind == EXPR_MIN ? "min(" : "max(");
        print(text, e->a, limit);
        text_add(text, ", ");
        print(text, e->b, limit);
        text_add(text, ")");
        break;
    case EXPR_TOO_LARGE: text_add(text, "..."); break;
    }
}

void expr_print(Text *text, Expr e) { print(text, e, text->length + PRINT_LIMIT); }

void expr_print_list(Text *text, const Expr *list, int count) {
    text_add(text, "[");
    for (int i = 0; i < count; i++) {
        text_add(text, i ? ", " : "");
        expr_print(text, list[i]);
    }
    text_add(text, "]");
}

const char *expr_string(Context *cx, Expr e) {
    Text text = {.cx = cx};
    expr_print(&text, e);
    return text_string(&text);
}

const char *expr_abridged(Context *cx, Expr e, int length) {
    Text text = {.cx = cx};
    print(&text, e, (size_t)length);
    return context_format(cx, "%.*s", length, text_string(&text));
}
