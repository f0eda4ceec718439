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

static Copy *copy_member(Merger *m, const Member *member, const Spot *spot) {
    Copy *copy = copy_begin(&m->copier, member->item->nest, spot);
    FOR_EACH (entry, member->item->nest->steps) {
        const Step *step = *entry, *known = NULL;
        FOR_EACH (made, m->made) {
            if (step->access && step->access->buffer == made->buffer) known = made->step;
        }
        copy->steps[step->id] = known ? known : copy_step(copy, step);
    }
    return copy;
}

/* The fold is `like`, but for its op and its type. */
static const Step *reduce_as(Merger *m, const Node *like, Op op, DType dtype, const Step *operand,
                             const Step *second) {
    FOR_EACH (reduction, m->reductions) {
        const Node *node = (*reduction)->node;
        if (node->op == op && node->dtype == dtype && (*reduction)->args[0] == operand && !second)
            return *reduction;
    }
    Node *node = context_copy(m->copier.plan->cx, like, 1, sizeof *like);
    node->op = op;
    node->dtype = dtype;
    const Step *reduction =
        copier_step(&m->copier, (Step){STEP_REDUCE, .node = node, .args = {operand, second}});
    VEC_PUSH(m->copier.plan->cx, m->reductions, reduction);
    return reduction;
}

static bool computes(const Step *step, Op op) {
    return step->kind == STEP_COMPUTE && step->node->op == op;
}

/* The x of exp(x - max(x)), or NULL. A half would round on the way. */
static const Step *softmax_operand(const Step *term) {
    if (!computes(term, OP_EXP) || !computes(term->args[0], OP_SUB) ||
        dtype_is(term->node->dtype, CLASS_HALF))
        return NULL;
    const Step *x = term->args[0]->args[0], *most = term->args[0]->args[1];
    return most->kind == STEP_REDUCE && most->node->op == OP_MAX && most->args[0] == x ? x : NULL;
}

/* A streamed row's mean comes too late, so its variance is taken about its first element. */
static const Step *first_element(Merger *m, const Member *member) {
    Spot first = member->spot;
    for (int axis = 0; axis < m->group->domain.rank; axis++)
        if (has_axis(m->group->reduced, axis))
            first.index.at[axis] = expr_constant(m->copier.plan->exprs, 0);
    return copy_member(m, member, &first)->steps[member->item->nest->stores.items[0].step->id];
}

static const Step *reduce_member(Merger *m, const Member *member, const Copy *copy) {
    const LoopNest *nest = member->item->nest;
    const Node *node = nest->reduction;
    const Step *operand = copy->steps[nest->stores.items[0].step->id], *second = NULL;
    if (m->streamed && node->op == OP_SUM && softmax_operand(operand))
        return reduce_as(m, node, OP_EXP, node->dtype, softmax_operand(operand), NULL);
    if (nest->factors[MATRIX_BIAS]) second = copy->steps[nest->factors[MATRIX_BIAS]->id];
    if (node->op == OP_VAR)
        second = m->streamed ? first_element(m, member)
                             : reduce_as(m, node, OP_MEAN, DTYPE_F32, operand, NULL);
    return reduce_as(m, node, node->op, node->dtype, operand, second);
}

static void merge_member(Merger *m, const Member *member) {
    const LoopNest *nest = member->item->nest;
    const Store *first = &nest->stores.items[0];
    Copy *copy = copy_member(m, member, &member->spot);
    if (nest->reduction && member->grain == PER_ROW)
        copy->steps[first->step->id] = reduce_member(m, member, copy);
    if (member->item->slot != m->group->slot)
        VEC_PUSH(m->copier.plan->cx, m->made,
                 (Made){first->access.buffer, copy->steps[first->step->id]});
    for (uint32_t i = 0; i < nest->stores.count && (member->stored || member->grain == PER_COLUMN);
         i++) {
        copy_store(copy, first + i);
        Store *store = &m->copier.nest->stores.items[m->copier.nest->stores.count - 1];
        store->grain = member->grain;
        if (member->grain == PER_COLUMN) store->value = nest->reduction;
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
