/* Turns the nodes behind a part's stores into the steps of one iteration. Views leave no step: they
 * become the index and the guard of each access. The walk keeps its own stack, since a graph may be
 * deeper than the thread's. */
#include "passes/passes.h"

#include <stddef.h>

/* One element of a node, which is wanted where `guard` holds. */
typedef struct {
    const Node *node;
    const Guard *guard;
    Index index;
} Element;

typedef struct {
    Element element;
    Span user;        /* the op that asked for it */
    uint32_t visited; /* operands so far */
    const Step *args[MAX_ARITY];
    /* For CAT and PAD. */
    Expr offset;
    Guard condition;
} Frame;

typedef struct {
    const Plan *plan;
    Part *part;
    const Store *store; /* being worked out */
    Table elements, guard_numbers;
    VEC(const Guard *) guards;
    VEC(Frame) stack;
} Inliner;

static const Step *add_step(Inliner *in, Step step) {
    step.id = in->part->steps.count;
    Step *copy = context_copy(in->plan->cx, &step, 1, sizeof step);
    VEC_PUSH(in->plan->cx, in->part->steps, copy);
    return copy;
}

static const Guard *intern_guard(Inliner *in, Guard guard) {
    Context *cx = in->plan->cx;
    uint32_t number = in->guards.count;
    if (!table_find(&in->guard_numbers, &guard, sizeof guard, &number)) {
        table_set(cx, &in->guard_numbers, &guard, sizeof guard, number);
        VEC_PUSH(cx, in->guards, context_copy(cx, &guard, 1, sizeof guard));
    }
    return in->guards.items[number];
}

static Access make_access(const Plan *plan, const Buffer *buffer, const Index *index,
                          const Guard *guard, Span span) {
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

static const Step *add_read(Inliner *in, const Buffer *buffer, const Element *element, Span span) {
    Access *access = NEW(in->plan->cx, Access);
    *access = make_access(in->plan, buffer, &element->index, element->guard, span);
    return add_step(in, (Step){STEP_READ, .node = element->node, .access = access});
}

/* NULL unless the element needs no operands. */
static const Step *leaf_step(Inliner *in, const Frame *frame) {
    const Node *node = frame->element.node;
    const Buffer *home = in->plan->homes[node->id];
    if (home && home != in->store->buffer) return add_read(in, home, &frame->element, frame->user);
    if (node->op == OP_IOTA)
        return add_step(in, (Step){STEP_INDEX, .node = node, .index = frame->element.index.at[0]});
    return op_kind(node->op) == KIND_SOURCE ? add_step(in, (Step){STEP_SOURCE, .node = node})
                                            : NULL;
}

static Frame next_operand(Inliner *in, Frame *frame) {
    Exprs *pool = in->plan->exprs;
    const Node *node = frame->element.node, *operand = node->operands[frame->visited];
    if (frame->visited == 0) frame->offset = expr_constant(pool, 0);
    Element element = {
        operand, frame->element.guard,
        index_of_operand(pool, node, frame->visited, &frame->element.index, frame->offset)};
    if (node->op == OP_CAT || (node->op == OP_PAD && frame->visited == 0)) {
        int dim = node->attributes.dim;
        Expr at = element.index.at[dim], extent = operand->shape.extents[dim];
        frame->condition = (Guard){at, extent, NULL};
        frame->offset = expr_add(pool, frame->offset, extent);
        element.guard = intern_guard(in, (Guard){at, extent, element.guard});
    }
    if (operand->shape.rank == 0) element.guard = NULL; /* its one element always exists */
    return (Frame){.element = element, .user = node->span};
}

static const Step *choose(Inliner *in, const Frame *frame, const Step *inside,
                          const Step *outside) {
    return add_step(in, (Step){STEP_CHOOSE, .node = frame->element.node, .args = {inside, outside},
                               .condition = frame->condition});
}

static void receive(Inliner *in, Frame *frame, const Step *step) {
    Op op = frame->element.node->op;
    uint32_t operand = frame->visited++;
    if (op == OP_CAT && operand > 0)
        frame->args[0] = choose(in, frame, step, frame->args[0]);
    else if (op == OP_PAD && operand > 0)
        frame->args[0] = choose(in, frame, frame->args[0], step);
    else
        frame->args[operand] = step;
}

static const Step *finish(Inliner *in, const Frame *frame) {
    const Node *node = frame->element.node;
    if (op_kind(node->op) == KIND_VIEW) return frame->args[0];
    Step step = {STEP_COMPUTE, .node = node};
    for (uint32_t i = 0; i < node->operand_count; i++) step.args[i] = frame->args[i];
    return add_step(in, step);
}

static const Step *inline_element(Inliner *in, const Element *wanted) {
    Context *cx = in->plan->cx;
    VEC_PUSH(cx, in->stack, (Frame){.element = *wanted, .user = in->store->span});
    for (;;) {
        Frame *frame = &in->stack.items[in->stack.count - 1];
        const Element *element = &frame->element;
        size_t key_size =
            offsetof(Element, index) + (size_t)element->node->shape.rank * sizeof(void *);
        const Step *step = NULL;
        uint32_t id;
        if (frame->visited == 0)
            step = table_find(&in->elements, element, key_size, &id) ? in->part->steps.items[id]
                                                                     : leaf_step(in, frame);
        if (!step && frame->visited < element->node->operand_count) {
            VEC_PUSH(cx, in->stack, next_operand(in, frame));
            continue;
        }
        if (!step) step = finish(in, frame);
        table_set(cx, &in->elements, element, key_size, step->id);
        if (--in->stack.count == 0) return step;
        receive(in, frame - 1, step);
    }
}

/* One term of a matrix product. */
static const Step *inline_term(Inliner *in, const Index *iteration) {
    Part *part = in->part;
    const Node *node = part->reduction;
    int rows = node->shape.rank - 2;
    Expr n = iteration->at[rows + 1], k = iteration->at[rows + 2];
    for (uint32_t i = 0; i < node->operand_count; i++) {
        Element element = {node->operands[i], NULL, *iteration};
        if (i == MATRIX_A) element.index.at[rows + 1] = k;
        if (i == MATRIX_B) element.index.at[rows] = k;
        if (i == MATRIX_BIAS) element.index.at[0] = n;
        part->factors[i] = part->staged[i] ? add_read(in, part->staged[i], &element, node->span)
                                           : inline_element(in, &element);
    }
    return add_step(in, (Step){STEP_COMPUTE, .node = node,
                               .args = {part->factors[MATRIX_A], part->factors[MATRIX_B]}});
}

static Index index_of_result(Exprs *pool, const Node *reduction, const Index *index, int rank) {
    Index result = {0};
    for (int axis = 0, kept = 0; axis < rank; axis++) {
        if (!has_axis(reduction->attributes.axes, axis))
            result.at[kept++] = index->at[axis];
        else if (reduction->attributes.keepdim)
            result.at[kept++] = expr_constant(pool, 0);
    }
    return result;
}

void inline_part(const Plan *plan, Part *part) {
    Inliner in = {.plan = plan, .part = part};
    const Index iteration = index_of_domain(plan->exprs, &part->domain);
    FOR_EACH (store, part->stores) {
        in.store = store;
        Element element = {store->value, NULL, iteration};
        store->step = part_is_product(part) ? inline_term(&in, &iteration)
                      : store->source       ? add_read(&in, store->source, &element, store->span)
                                            : inline_element(&in, &element);
        const Buffer *buffer = store->buffer;
        Index index = iteration;
        if (store->destination) {
            buffer = plan->buffers.items[plan->graph->updates.items[store->update].input];
            index = index_of_destination(plan->exprs, store->destination, &iteration);
        } else if (part->reduction && !part_is_product(part)) {
            index = index_of_result(plan->exprs, part->reduction, &iteration, part->domain.rank);
        }
        store->access = make_access(plan, buffer, &index, NULL, store->span);
    }
}
