/* Making the steps of a nest, and following what they depend on. */
#include "passes/loops/steps.h"

Step *add_step(const Plan *plan, LoopNest *nest, Step step) {
    step.id = nest->steps.count;
    Step *copy = context_copy(plan->cx, &step, 1, sizeof step);
    VEC_PUSH(plan->cx, nest->steps, copy);
    return copy;
}

Expr add_located(const Plan *plan, LoopNest *nest, Expr extent) {
    uint32_t number = nest->located++;
    return expr_variable(plan->exprs, VARIABLE_COUNT + number,
                         context_format(plan->cx, "j%u", number),
                         expr_offset(plan->exprs, extent, 1));
}

const Guard *intern_guard(const Plan *plan, Guard guard) {
    void **entry = registry_entry(plan->cx, &plan->known->guards, &guard, sizeof guard);
    if (!*entry) *entry = context_copy(plan->cx, &guard, 1, sizeof guard);
    return *entry;
}

Access make_access(const Plan *plan, const Buffer *buffer, const Index *index, const Guard *guard,
                   Span span) {
    Exprs *pool = plan->exprs;
    Access access = {.buffer = buffer, .index = *index, .guard = guard, .span = span};
    access.offset = expr_constant(pool, 0);
    for (int axis = 0; axis < buffer->shape.rank; axis++) {
        Expr *at = &access.index.at[axis];
        if (extent_is_unit(buffer->shape.extents[axis])) *at = expr_constant(pool, 0);
        access.offset = expr_add(pool, access.offset, expr_mul(pool, *at, buffer->strides[axis]));
    }
    return access;
}

static void note_mentions(Context *cx, Mentions *mentions, Expr e) {
    uint32_t unused;
    if (!e || table_find(&mentions->seen, &e->id, sizeof e->id, &unused)) return;
    table_set(cx, &mentions->seen, &e->id, sizeof e->id, 0);
    if (!e->varying) return;
    if (e->kind == EXPR_VARIABLE && e->index < MAX_RANK) mentions->axes |= (Axes)1 << e->index;
    if (e->kind == EXPR_VARIABLE && e->index >= VARIABLE_COUNT)
        VEC_PUSH(cx, mentions->located, e->index - VARIABLE_COUNT);
    for (uint32_t i = 0; i < e->term_count; i++) note_mentions(cx, mentions, e->terms[i].factor);
    note_mentions(cx, mentions, e->a);
    note_mentions(cx, mentions, e->b);
}

void note_step_mentions(Context *cx, Mentions *mentions, const Step *step) {
    note_mentions(cx, mentions, step_index(step));
    for (const Guard *guard = step_guard(step); guard; guard = guard->outer)
        note_mentions(cx, mentions, guard->index);
}

bool *needed_steps(const Plan *plan, const LoopNest *nest, const Store *stores, uint32_t count) {
    bool *needed = NEW_ARRAY(plan->cx, bool, nest->steps.count);
    for (const Store *store = stores; store < stores + count; store++) {
        needed[store->step->id] = true;
        if (store->locator) needed[store->locator->id] = true;
    }
    Mentions mentions = {0};
    for (uint32_t id = nest->steps.count, unused; id-- > 0;) {
        const Step *step = nest->steps.items[id];
        if (step->kind == STEP_LOCATE)
            needed[id] |=
                table_find(&mentions.seen, &step->condition.index->id, sizeof id, &unused);
        if (!needed[id]) continue;
        for (int i = 0; i < MAX_ARITY; i++)
            if (step->args[i]) needed[step->args[i]->id] = true;
        if (nest->located > 0) note_step_mentions(plan->cx, &mentions, step);
    }
    return needed;
}

static Expr replace_coordinate(Rewrite *rewrite, Expr atom) {
    const Index *coordinates = rewrite->user;
    if (!atom->varying) return atom;
    if (atom->kind != EXPR_VARIABLE) return NULL;
    return atom->index < MAX_RANK ? coordinates->at[atom->index] : atom;
}

Rewrite *rewrite_coordinates(const Plan *plan, const Index *coordinates) {
    size_t rank = MAX_RANK;
    while (rank > 0 && !coordinates->at[rank - 1]) rank--;
    void **entry =
        registry_entry(plan->cx, &plan->known->coordinates, coordinates, rank * sizeof(void *));
    if (*entry) return *entry;
    Rewrite *rewrite = *entry = NEW(plan->cx, Rewrite);
    *rewrite = (Rewrite){plan->exprs, replace_coordinate,
                         .user = context_copy(plan->cx, coordinates, 1, sizeof *coordinates)};
    return rewrite;
}

bool find_strides(const Plan *plan, const Shape *domain, const Access *access, Expr *strides,
                  Expr *offset) {
    const Index iteration = index_of_domain(plan->exprs, domain);
    *offset = access->offset;
    for (int axis = 0; axis < domain->rank; axis++) {
        strides[axis] = expr_constant(plan->exprs, 0);
        if (iteration.at[axis]->varying)
            expr_split(plan->exprs, *offset, iteration.at[axis], &strides[axis], offset);
        if (strides[axis]->varying) return false;
    }
    return !access->guard && !(*offset)->varying;
}
