/* Making the steps of a part, and following what they depend on. */
#include "passes/passes.h"

Step *add_step(const Plan *plan, Part *part, Step step) {
    step.id = part->steps.count;
    Step *copy = context_copy(plan->cx, &step, 1, sizeof step);
    VEC_PUSH(plan->cx, part->steps, copy);
    return copy;
}

Expr add_located(const Plan *plan, Part *part, Expr extent) {
    uint32_t number = part->located++;
    return expr_variable(plan->exprs, VARIABLE_COUNT + number,
                         context_format(plan->cx, "j%u", number),
                         expr_offset(plan->exprs, extent, 1));
}

const Guard *intern_guard(const Plan *plan, Guard guard) {
    Guards *guards = plan->guards;
    uint32_t number = guards->all.count;
    if (!table_find(&guards->numbers, &guard, sizeof guard, &number)) {
        table_set(plan->cx, &guards->numbers, &guard, sizeof guard, number);
        VEC_PUSH(plan->cx, guards->all, context_copy(plan->cx, &guard, 1, sizeof guard));
    }
    return guards->all.items[number];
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

bool guard_mentions(Context *cx, const Guard *guard, Expr atom) {
    for (; guard; guard = guard->outer)
        if (expr_mentions(cx, guard->index, atom)) return true;
    return false;
}

bool step_mentions(Context *cx, const Step *step, Expr atom) {
    if (step->access)
        return expr_mentions(cx, step->access->offset, atom) ||
               guard_mentions(cx, step->access->guard, atom);
    const Guard *condition = step->kind == STEP_LOCATE ? step->condition.outer : &step->condition;
    return expr_mentions(cx, step->index, atom) || guard_mentions(cx, condition, atom);
}

bool *needed_steps(const Plan *plan, const Part *part, const Store *stores, uint32_t count) {
    bool *needed = NEW_ARRAY(plan->cx, bool, part->steps.count);
    for (const Store *store = stores; store < stores + count; store++) {
        needed[store->step->id] = true;
        if (store->locator) needed[store->locator->id] = true;
    }
    for (uint32_t id = part->steps.count; id-- > 0;) {
        const Step *step = part->steps.items[id];
        for (uint32_t user = id + 1;
             step->kind == STEP_LOCATE && !needed[id] && user < part->steps.count; user++)
            needed[id] = needed[user] &&
                         step_mentions(plan->cx, part->steps.items[user], step->condition.index);
        for (int i = 0; needed[id] && i < MAX_ARITY; i++)
            if (step->args[i]) needed[step->args[i]->id] = true;
    }
    return needed;
}
