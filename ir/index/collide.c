/* Asks the solver for two iterations in which a read and a write touch one byte.
 *
 * At one call's sizes, every index map is linear in its variables and quotients, and the answer is
 * exact. For all sizes, the named sizes are unknowns too. A product of two unknowns then becomes an
 * unknown of its own, which admits more solutions: only the answer "never" is sure. */
#include "ir/index/collide.h"

#include "ir/index/solver.h"
#include "ir/index/tape.h"

enum { FORM_TERMS = MAX_UNKNOWNS + 1 };

typedef const int64_t *Form; /* the terms of a row */

typedef struct {
    Context cx;
    System system;
    const AccessPair *pair;
    const int64_t *symbols; /* NULL for all sizes, which alone needs the pool */
    Exprs *pool;
    int64_t gap;
    Table numbers; /* from an expression and its side to a place in `forms` */
    VEC(Form) forms;
    Form one, iterations[2][MAX_RANK];
    bool indirect, found;
    Collision *collision;
} Question;

static Form sum_of(Question *q, Form a, int64_t p, Form b, int64_t r) {
    int64_t *terms = NEW_ARRAY(&q->cx, int64_t, FORM_TERMS);
    for (int i = 0; i < q->system.width; i++) terms[i] = system_sum(&q->system, a[i], p, b[i], r);
    return terms;
}

static Form minus(Question *q, Form a, Form b) { return sum_of(q, a, 1, b, -1); }
static Form plus(Question *q, Form a, int64_t constant) {
    return sum_of(q, a, 1, q->one, constant);
}
static Form constant_form(Question *q, int64_t value) {
    return sum_of(q, q->one, value, q->one, 0);
}

static Form new_unknown(Question *q) {
    if (q->system.width == FORM_TERMS) system_give_up(&q->system);
    int64_t *terms = NEW_ARRAY(&q->cx, int64_t, FORM_TERMS);
    terms[q->system.width++] = 1;
    return terms;
}

static void state(Question *q, Form form, bool equal) {
    VEC_PUSH(&q->cx, q->system.rows, (Row){form, equal});
}

static void state_within(Question *q, Form index, Form extent) {
    state(q, index, false);
    state(q, plus(q, minus(q, extent, index), -1), false);
}

/* Offers a - b >= gap, and b - a >= gap. */
static void offer_either_way(Question *q, Rows *choice, Form a, Form b, int64_t gap) {
    VEC_PUSH(&q->cx, *choice, (Row){plus(q, minus(q, a, b), -gap), false});
    VEC_PUSH(&q->cx, *choice, (Row){plus(q, minus(q, b, a), -gap), false});
}

/* From expressions to forms */

static Form form_of(Question *q, Expr e, int side);

static Form bounded_unknown(Question *q, Expr e) {
    Form x = new_unknown(q);
    if (e->low > INT32_MIN) state(q, plus(q, x, -e->low), false);
    if (e->high < INT32_MAX) state(q, minus(q, constant_form(q, e->high), x), false);
    return x;
}

static Form form_of_product(Question *q, Expr e, int side) {
    if (!q->symbols || e->a->varying == e->b->varying) return bounded_unknown(q, e);
    Form varying = form_of(q, e->a->varying ? e->a : e->b, side);
    int64_t scale = expr_value(&q->cx, e->a->varying ? e->b : e->a, q->symbols);
    return sum_of(q, varying, scale, q->one, 0);
}

static Form form_of_quotient(Question *q, Expr e, int side) {
    Form dividend = form_of(q, e->a, side), divisor = form_of(q, e->b, side), quotient, whole;
    if (q->symbols || expr_is_constant(e->b)) {
        if (divisor[0] <= 0) return constant_form(q, 0);
        quotient = new_unknown(q);
        whole = sum_of(q, quotient, divisor[0], q->one, 0);
        state_within(q, minus(q, dividend, whole), divisor);
        return quotient;
    }
    quotient = bounded_unknown(q, e);
    const uint32_t key[] = {e->id, e->varying ? (uint32_t)side : 0};
    table_set(&q->cx, &q->numbers, key, sizeof key, q->forms.count); /* for the product below */
    VEC_PUSH(&q->cx, q->forms, quotient);
    if (!e->varying && e->b->low < 1) return quotient;
    whole = form_of(q, expr_mul(q->pool, e, e->b), side);
    state_within(q, minus(q, dividend, whole), divisor);
    return quotient;
}

static Form form_of_extreme(Question *q, Expr e, int side) {
    Form x = new_unknown(q);
    int64_t sign = e->kind == EXPR_MAX ? 1 : -1;
    Rows choice = {0};
    for (int i = 0; i < 2; i++) {
        Form operand = form_of(q, i ? e->b : e->a, side);
        state(q, sum_of(q, x, sign, operand, -sign), false);
        VEC_PUSH(&q->cx, choice, (Row){sum_of(q, x, -sign, operand, sign), false});
    }
    VEC_PUSH(&q->cx, q->system.choices, choice);
    return x;
}

static Form make_form(Question *q, Expr e, int side) {
    if (q->symbols && !e->varying) return constant_form(q, expr_value(&q->cx, e, q->symbols));
    Form form;
    switch (e->kind) {
    case EXPR_SUM:
        form = constant_form(q, e->constant);
        for (uint32_t i = 0; i < e->term_count; i++)
            form =
                sum_of(q, form, 1, form_of(q, e->terms[i].factor, side), e->terms[i].coefficient);
        return form;
    case EXPR_VARIABLE:
        if (e->index < MAX_RANK) return q->iterations[side][e->index];
        q->indirect = true;
        return new_unknown(q); /* which its guard bounds */
    case EXPR_PRODUCT: return form_of_product(q, e, side);
    case EXPR_SYMBOL: return bounded_unknown(q, e);
    case EXPR_DIV: return form_of_quotient(q, e, side);
    case EXPR_HELD: return form_of(q, e->a, side);
    case EXPR_MIN:
    case EXPR_MAX: return form_of_extreme(q, e, side);
    case EXPR_TOO_LARGE: break;
    }
    system_give_up(&q->system);
}

static Form form_of(Question *q, Expr e, int side) {
    const uint32_t key[] = {e->id, e->varying ? (uint32_t)side : 0};
    uint32_t number;
    if (q->forms.items && table_find(&q->numbers, key, sizeof key, &number))
        return q->forms.items[number];
    Form form = make_form(q, e, side);
    table_set(&q->cx, &q->numbers, key, sizeof key, q->forms.count);
    VEC_PUSH(&q->cx, q->forms, form);
    return form;
}

/* The question */

static void state_executed(Question *q, int side) {
    const Shape *domain = q->pair->sides[side].domain;
    for (int axis = 0; axis < domain->rank; axis++) {
        Form extent = form_of(q, domain->extents[axis], side), *at = &q->iterations[side][axis];
        *at = new_unknown(q);
        /* Solutions have small unknowns, and the last reader is the likeliest to come too late. */
        if (side == READER) *at = plus(q, minus(q, extent, *at), -1);
        state_within(q, *at, extent);
    }
    for (const Guard *guard = q->pair->sides[side].guard; guard; guard = guard->outer) {
        Form index = form_of(q, guard->index, side);
        state_within(q, index, form_of(q, guard->extent, side));
    }
}

static void state_equal(Question *q, Expr in_reader, Expr in_writer) {
    Form read = form_of(q, in_reader, READER);
    state(q, minus(q, read, form_of(q, in_writer, WRITER)), true);
}

static void state_same_element(Question *q) {
    const Index *read = q->pair->sides[READER].index, *write = q->pair->sides[WRITER].index;
    const Shape *shape = q->pair->sides[WRITER].shape;
    for (int axis = 0; axis < shape->rank; axis++) state_equal(q, read->at[axis], write->at[axis]);
    /* This adds nothing, but where a reshape makes the coordinates products, it is linear. */
    if (!q->symbols && shape->rank > 1)
        state_equal(q, index_join(q->pool, read, shape), index_join(q->pool, write, shape));
}

static void state_same_byte(Question *q) {
    Form firsts[2];
    int64_t bytes[2];
    for (int side = READER; side <= WRITER; side++) {
        const AccessMap *map = &q->pair->sides[side];
        bytes[side] = map->bytes;
        Form address = form_of(q, map->address, side);
        firsts[side] = sum_of(q, address, map->bytes, form_of(q, map->offset, side), map->bytes);
        firsts[side] = plus(q, firsts[side], map->misalignment);
    }
    state_within(q, plus(q, minus(q, firsts[READER], firsts[WRITER]), bytes[READER] - 1),
                 constant_form(q, bytes[READER] + bytes[WRITER] - 1));
}

static void state_apart(Question *q) {
    const Shape *domain = q->pair->sides[READER].domain;
    Form positions[2] = {constant_form(q, 0), constant_form(q, 0)};
    Rows choice = {0};
    for (int axis = 0; axis < domain->rank; axis++) {
        if (q->gap == 1 && has_axis(q->pair->unordered, axis))
            offer_either_way(q, &choice, q->iterations[READER][axis], q->iterations[WRITER][axis],
                             1);
        for (int side = READER; q->gap > 1 && side <= WRITER; side++)
            positions[side] = sum_of(q, positions[side], form_of(q, domain->extents[axis], side)[0],
                                     q->iterations[side][axis], 1);
    }
    if (q->gap > 1) offer_either_way(q, &choice, positions[READER], positions[WRITER], q->gap);
    VEC_PUSH(&q->cx, q->system.choices, choice);
}

static void answer(void *argument) {
    Question *q = argument;
    static const int64_t one[FORM_TERMS] = {1};
    q->one = one;
    q->system = (System){&q->cx, .width = 1};
    state_executed(q, READER);
    state_executed(q, WRITER);
    (q->pair->same_tensor ? state_same_element : state_same_byte)(q);
    if (q->pair->one_loop) state_apart(q);
    int64_t values[FORM_TERMS];
    q->found = system_solve(&q->system, values);
    for (int side = READER; q->found && q->collision && side <= WRITER; side++)
        for (int axis = 0; axis < q->pair->sides[side].domain->rank; axis++)
            q->collision->iterations[side][axis] =
                system_value(&q->system, q->iterations[side][axis], values);
}

static Meeting ask(Context *cx, Question *q) {
    fw_status status = context_protect(&q->cx, NULL, answer, q);
    context_release(&q->cx);
    if (status == FW_ERR_NO_MEMORY) fail(cx, status, "out of host memory");
    if (status != FW_OK) return MEET_UNKNOWN;
    return !q->found ? MEET_NEVER : q->symbols && !q->indirect ? MEET_SURELY : MEET_PERHAPS;
}

Meeting meet_in_call(Context *cx, const AccessPair *pair, const int64_t *symbols, int64_t gap,
                     Collision *collision) {
    return ask(cx,
               &(Question){.pair = pair, .symbols = symbols, .gap = gap, .collision = collision});
}

Meeting meet_in_any_call(Exprs *pool, const AccessPair *pair) {
    if (!pair->same_tensor) return MEET_PERHAPS;
    return ask(pool->cx, &(Question){.pair = pair, .pool = pool, .gap = 1});
}
