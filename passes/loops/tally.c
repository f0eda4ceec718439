#include "passes/loops/tally.h"

/* Vectors, single elements and divisions each take a size in a form of their own. */
enum { FORMS_OF_A_SIZE = 4 };

typedef enum { SEEN_BUFFER, SEEN_SCALAR, SEEN_EXPRESSION, SEEN_TERM } Seen;

/* Gives whether it is new, and only then counts it. */
static bool count_once(Tally *tally, Seen kind, uint64_t identity, uint32_t parameters) {
    uint64_t key = identity << 2 | kind;
    uint32_t before = tally->seen.count;
    table_set(tally->cx, &tally->seen, &key, sizeof key, 0);
    if (tally->seen.count == before) return false;
    tally->parameters += parameters;
    return true;
}

static uint64_t hash_term(Term term) {
    return hash_word(hash_word(term.factor->id) + (uint64_t)term.coefficient);
}

/* The host works out each coefficient of a varying sum, and all that is fixed in it. */
static void count_sizes(Tally *tally, Expr e) {
    if (!e || expr_is_constant(e) || e->kind == EXPR_VARIABLE ||
        !count_once(tally, SEEN_EXPRESSION, e->id, e->varying ? 0 : FORMS_OF_A_SIZE) || !e->varying)
        return;
    uint64_t fixed = 0;
    for (uint32_t i = 0; i < e->term_count; i++) {
        const Term *term = &e->terms[i];
        if (!term->factor->varying) {
            fixed += hash_term(*term);
            continue;
        }
        if (term->factor->kind == EXPR_PRODUCT && term->coefficient != 1)
            count_once(tally, SEEN_TERM, hash_term(*term), FORMS_OF_A_SIZE);
        count_sizes(tally, term->factor);
    }
    if (fixed) count_once(tally, SEEN_TERM, fixed + (uint64_t)e->constant, FORMS_OF_A_SIZE);
    count_sizes(tally, e->a);
    count_sizes(tally, e->b);
}

static void count_guard(Tally *tally, const Guard *guard) {
    for (; guard; guard = guard->outer) {
        count_sizes(tally, guard->index);
        count_sizes(tally, guard->extent);
    }
}

void tally_access(Tally *tally, const Access *access) {
    count_once(tally, SEEN_BUFFER, access->buffer->id, 1);
    count_sizes(tally, access->offset);
    count_guard(tally, access->guard);
}

void tally_step(Tally *tally, const Step *step) {
    if (step->access) tally_access(tally, step->access);
    count_sizes(tally, step->index);
    count_guard(tally, &step->condition);
    if (step->kind != STEP_SOURCE) return;
    if (step->node->op == OP_INPUT) count_once(tally, SEEN_SCALAR, step->node->id, 1);
    count_sizes(tally, step->node->attributes.size);
}

uint32_t count_parameters(const Plan *plan, const LoopNest *nest, const Store *stores,
                          uint32_t count) {
    const bool *needed = needed_steps(plan, nest, stores, count);
    Tally tally = {.cx = plan->cx};
    for (uint32_t i = 0; i < count; i++) tally_access(&tally, &stores[i].access);
    FOR_EACH (step, nest->steps) {
        if (needed[(*step)->id]) tally_step(&tally, *step);
    }
    return tally.parameters;
}
