#include "passes/loops/copy.h"

/* Guards */

static bool never_holds(Exprs *pool, Expr index, Expr extent) {
    return expr_proves_at_most(pool, index, expr_constant(pool, -1)) ||
           expr_proves_at_most(pool, extent, index);
}

static const Guard *insert_guard(const Plan *plan, const Guard *guard, Expr index, Expr extent) {
    if (guard && guard->index == index && guard->extent == extent) return guard;
    if (!guard ||
        (guard->index != index ? guard->index->id < index->id : guard->extent->id < extent->id))
        return intern_guard(plan, (Guard){index, extent, guard});
    return intern_guard(plan, (Guard){guard->index, guard->extent,
                                      insert_guard(plan, guard->outer, index, extent)});
}

const Guard *narrow_guard(const Plan *plan, const Guard *guard, Expr index, Expr extent) {
    if (expr_proves_below(plan->exprs, index, extent)) return guard;
    return insert_guard(plan, guard, index, extent);
}

/* The new nest */

Copier copier_begin(Plan *plan, const Shape *domain) {
    return (Copier){plan, new_nest(plan, domain),
                    .whole.index = index_of_domain(plan->exprs, domain)};
}

const Step *copier_step(Copier *copier, Step step) {
    Context *cx = copier->plan->cx;
    LoopNest *nest = copier->nest;
    const Access *access = step.access;
    const void *key[] = {(void *)((uintptr_t)step.combiner.kind << 8 | step.kind),
                         step.node,
                         step.args[0],
                         step.args[1],
                         step.args[2],
                         step.args[3],
                         access ? (const void *)access->shift : step.index,
                         access ? access->offset : step.condition.index,
                         access ? (const void *)access->buffer : step.condition.extent,
                         access ? access->guard : step.condition.outer};
    uint32_t id;
    if (table_find(&copier->numbers, (const void *)key, sizeof key, &id))
        return nest->steps.items[id];
    table_set(cx, &copier->numbers, (const void *)key, sizeof key, nest->steps.count);
    if (access) step.access = context_copy(cx, access, 1, sizeof *access);
    if (step.kind == STEP_LOCATE)
        step.condition.index = add_located(copier->plan, nest, step.condition.extent);
    return add_step(copier->plan, nest, step);
}

const Step *copier_read(Copier *copier, const Buffer *buffer, const Point *point) {
    Access access = make_access(copier->plan, buffer, &point->index, point->guard, (Span){0, 0});
    return copier_step(copier, (Step){STEP_READ, .access = &access});
}

void copier_write(Copier *copier, const Buffer *buffer, const Point *point, const Step *value) {
    Access access = make_access(copier->plan, buffer, &point->index, point->guard, (Span){0, 0});
    VEC_PUSH(copier->plan->cx, copier->nest->stores,
             (Store){.buffer = buffer, .update = NO_UPDATE, .step = value, .access = access});
}

static const Step *choose(Copier *copier, Step step) {
    Exprs *pool = copier->plan->exprs;
    if (expr_proves_below(pool, step.condition.index, step.condition.extent)) return step.args[0];
    if (step.args[1] && never_holds(pool, step.condition.index, step.condition.extent))
        return step.args[1];
    return copier_step(copier, step);
}

const Step *copier_choose(Copier *copier, Expr index, Expr extent, const Step *inside,
                          const Step *outside) {
    return choose(
        copier, (Step){STEP_CHOOSE, .args = {inside, outside}, .condition = {index, extent, NULL}});
}

LoopNest *copier_finish(Copier *copier) {
    LoopNest *nest = copier->nest;
    const bool *needed = needed_steps(copier->plan, nest, nest->stores.items, nest->stores.count);
    uint32_t kept = 0;
    FOR_EACH (entry, nest->steps) {
        Step *step = *entry;
        if (!needed[step->id]) continue;
        step->id = kept;
        nest->steps.items[kept++] = step;
    }
    nest->steps.count = kept;
    detect_broadcasts(copier->plan, nest);
    return nest;
}

/* The old nests */

static Expr replace_variable(Rewrite *rewrite, Expr atom) {
    const Copy *copy = rewrite->user;
    if (atom == copy->copier->pinned) return copy->copier->value;
    if (!atom->varying && !copy->copier->pinned) return atom;
    if (atom->kind != EXPR_VARIABLE) return NULL;
    if (atom->index < MAX_RANK) return copy->point.index.at[atom->index];
    Expr located = copy->located ? copy->located[atom->index - VARIABLE_COUNT] : NULL;
    return located ? located : expr_constant(rewrite->pool, 0); /* nothing needed depends on it */
}

Copy *copy_begin(Copier *copier, const LoopNest *from, const Point *point) {
    Context *cx = copier->plan->cx;
    Copy *copy = NEW(cx, Copy);
    *copy = (Copy){copier,
                   from,
                   *point,
                   {copier->plan->exprs, replace_variable, .user = copy},
                   context_alloc(cx, from->steps.count, sizeof(void *)),
                   context_alloc(cx, from->located, sizeof(void *))};
    return copy;
}

Copy *copy_again(Copy *last, Copier *copier, const LoopNest *from) {
    if (!last) return copy_begin(copier, from, &copier->whole);
    last->copier = copier;
    last->point = copier->whole;
    last->rewrite.done = (Table){0};
    return last;
}

static const Guard *copy_guard(Copy *copy, const Guard *old) {
    const Guard *guard = copy->point.guard;
    for (; old; old = old->outer)
        guard = narrow_guard(copy->copier->plan, guard, expr_rewrite(&copy->rewrite, old->index),
                             expr_rewrite(&copy->rewrite, old->extent));
    return guard;
}

static Access copy_access(Copy *copy, const Access *old) {
    Index index = {0};
    for (int axis = 0; axis < old->buffer->shape.rank; axis++)
        index.at[axis] = expr_rewrite(&copy->rewrite, old->index.at[axis]);
    Access access = make_access(copy->copier->plan, old->buffer, &index,
                                copy_guard(copy, old->guard), old->span);
    access.merge = old->merge;
    access.adds = old->adds;
    access.shift = old->shift;
    return access;
}

static const Step *add_locate(Copy *copy, const Step *old, Step step) {
    step.condition.index = NULL;
    const Step *added = copy->steps[old->id] = copier_step(copy->copier, step);
    if (old->condition.index->varying)
        copy->located[old->condition.index->index - VARIABLE_COUNT] = added->condition.index;
    return added;
}

void copy_located(Copy *copy, const Step *step, const Step *value) {
    add_locate(copy, step,
               (Step){STEP_LOCATE, .args = {value}, .condition.extent = step->condition.extent});
}

const Step *copy_step(Copy *copy, const Step *step) {
    Step fresh = {step->kind, .node = step->node, .condition = step->condition,
                  .combiner = step->combiner};
    for (int i = 0; i < MAX_ARITY; i++)
        if (step->args[i]) fresh.args[i] = copy->steps[step->args[i]->id];
    if (step->index) fresh.index = expr_rewrite(&copy->rewrite, step->index);
    if (step->kind == STEP_LOCATE) {
        fresh.condition.outer = copy_guard(copy, step->condition.outer);
        return add_locate(copy, step, fresh);
    }
    if (step->kind == STEP_CHOOSE) {
        fresh.condition.index = expr_rewrite(&copy->rewrite, step->condition.index);
        fresh.condition.extent = expr_rewrite(&copy->rewrite, step->condition.extent);
        return choose(copy->copier, fresh);
    }
    Access access = step->access ? copy_access(copy, step->access) : (Access){0};
    if (step->access) fresh.access = &access;
    return copier_step(copy->copier, fresh);
}

const Step *copy_read(Copier *copier, const Step *read, const Point *point) {
    Copy copy = {copier, .point = *point};
    copy.rewrite = (Rewrite){copier->plan->exprs, replace_variable, .user = &copy};
    Access access = copy_access(&copy, read->access);
    return copier_step(copier, (Step){STEP_READ, .node = read->node, .access = &access});
}

void copy_store(Copy *copy, const Store *store) {
    Store fresh = *store;
    fresh.step = copy->steps[store->step->id];
    if (store->locator) fresh.locator = copy->steps[store->locator->id];
    fresh.access = copy_access(copy, &store->access);
    VEC_PUSH(copy->copier->plan->cx, copy->copier->nest->stores, fresh);
}

void copy_nest(Copier *copier, const LoopNest *from, const Point *point) {
    Copy *copy = copy_begin(copier, from, point);
    FOR_EACH (step, from->steps) copy->steps[(*step)->id] = copy_step(copy, *step);
    FOR_EACH (store, from->stores) copy_store(copy, store);
}

LoopNest *pin_size(Plan *plan, const LoopNest *nest, int axis) {
    Shape domain = nest->domain;
    Expr size = domain.extents[axis];
    Expr value = domain.extents[axis] = fix_size(plan, size);
    Copier copier = copier_begin(plan, &domain);
    copier.pinned = size;
    copier.value = value;
    copy_nest(&copier, nest, &copier.whole);
    return copier_finish(&copier);
}
