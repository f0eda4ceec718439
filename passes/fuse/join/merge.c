/* Builds a group's nest. What one member made and another read becomes a step between them. */
#include "passes/fuse/join/join.h"

typedef struct {
    const Buffer *buffer;
    const Step *step;
} Made;

typedef struct {
    const Group *group;
    bool streamed;
    Copier copier;
    VEC(Made) made;
    VEC(const Step *) reductions;
} Merger;

static Copy *copy_member(Merger *m, const Member *member, const Point *point) {
    Copy *copy = copy_begin(&m->copier, member->item->nest, point);
    FOR_EACH (entry, member->item->nest->steps) {
        const Step *step = *entry, *known = NULL;
        FOR_EACH (made, m->made) {
            if (step->access && step->access->buffer == made->buffer) known = made->step;
        }
        copy->steps[step->id] = known ? known : copy_step(copy, step);
    }
    return copy;
}

static const Step *add_reduction(Merger *m, const Node *node, Combiner combiner,
                                 const Step *operand, const Step *second) {
    FOR_EACH (known, m->reductions) {
        Combiner its = (*known)->combiner;
        if (its.kind != combiner.kind || its.dtype != combiner.dtype ||
            (*known)->args[0] != operand || second)
            continue;
        if (node->op == OP_MEAN) ((Step *)*known)->node = node; /* for its name */
        return *known;
    }
    const Step *step =
        copier_step(&m->copier, (Step){STEP_REDUCE, .node = node, .args = {operand, second},
                                       .combiner = combiner});
    VEC_PUSH(m->copier.plan->cx, m->reductions, step);
    return step;
}

static bool computes(const Step *step, Op op) {
    return step->kind == STEP_COMPUTE && step->node->op == op;
}

/* The x of exp(x - max(x)), or NULL. A narrow float would round on the way. */
static const Step *softmax_operand(const Step *term) {
    if (!computes(term, OP_EXP) || !computes(term->args[0], OP_SUB) ||
        dtype_is(term->node->dtype, CLASS_NARROW_FLOAT))
        return NULL;
    const Step *x = term->args[0]->args[0], *most = term->args[0]->args[1];
    return most->kind == STEP_REDUCE && most->combiner.kind == COMBINE_MAX && most->args[0] == x
               ? x
               : NULL;
}

/* A streamed row's mean comes too late, so its variance is taken about its first element. */
static const Step *first_element(Merger *m, const Member *member) {
    Point first = member->point;
    for (int axis = 0; axis < m->group->domain.rank; axis++)
        if (has_axis(m->group->reduced, axis))
            first.index.at[axis] = expr_constant(m->copier.plan->exprs, 0);
    return copy_member(m, member, &first)->steps[member->item->nest->stores.items[0].step->id];
}

static const Step *reduce_member(Merger *m, const Member *member, const Copy *copy) {
    const LoopNest *nest = member->item->nest;
    const Node *node = nest_reduction(nest);
    const Step *operand = copy->steps[nest->stores.items[0].step->id], *second = NULL;
    if (m->streamed && node->op == OP_SUM && softmax_operand(operand))
        return add_reduction(m, node, (Combiner){COMBINE_SUM_EXP, node->dtype},
                             softmax_operand(operand), NULL);
    if (nest->kind == NEST_MATMUL && nest->matmul.factors[MATRIX_BIAS])
        second = copy->steps[nest->matmul.factors[MATRIX_BIAS]->id];
    if (node->op == OP_VAR)
        second = m->streamed
                     ? first_element(m, member)
                     : add_reduction(m, node, (Combiner){COMBINE_MEAN, DTYPE_F32}, operand, NULL);
    return add_reduction(m, node, combiner_of(node), operand, second);
}

static void merge_member(Merger *m, const Member *member) {
    const LoopNest *nest = member->item->nest;
    const Store *first = &nest->stores.items[0];
    Copy *copy = copy_member(m, member, &member->point);
    if (nest_reduction(nest) && member->grain == PER_ROW)
        copy->steps[first->step->id] = reduce_member(m, member, copy);
    const Node *scan = nest_reduction(nest);
    if (is_scan(scan))
        copy->steps[first->step->id] = copier_step(
            &m->copier, (Step){STEP_SCAN, .node = scan, .args = {copy->steps[first->step->id]},
                               .index = member->point.index.at[scan->attributes.dim],
                               .combiner = combiner_of(scan)});
    if (member->item->slot != m->group->slot)
        VEC_PUSH(m->copier.plan->cx, m->made,
                 (Made){first->access.buffer, copy->steps[first->step->id]});
    for (uint32_t i = 0; i < nest->stores.count && (member->stored || member->grain == PER_COLUMN);
         i++) {
        copy_store(copy, first + i);
        Store *store = &m->copier.nest->stores.items[m->copier.nest->stores.count - 1];
        store->grain = member->grain;
        if (member->grain == PER_COLUMN) store->value = nest_reduction(nest);
    }
}

LoopNest *merge_group(const Group *group, bool streamed) {
    Plan *plan = group->joiner->plan;
    Merger m = {group, streamed, .copier = copier_begin(plan, &group->domain)};
    for (int i = group->count; i-- > 0;) merge_member(&m, &group->members[i]);
    LoopNest *nest = copier_finish(&m.copier);
    if (streamed && trace_flow(plan, nest, 0)->depth > 1) return NULL;
    rows_begin(plan, nest, group->reduced, group->order);
    return nest;
}
