/* Turns the nodes behind a nest's stores into the steps of one iteration. Views leave no step: they
 * become the index and the guard of each access. The walk keeps its own stack, since a graph may be
 * deeper than the thread's. */
#include "passes/loops/loops.h"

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
    /* For CAT, PAD and GATHER. */
    Expr offset;
    Guard condition;
} Frame;

typedef struct {
    const Plan *plan;
    LoopNest *nest;
    const Store *store; /* being worked out */
    Context *scratch;   /* for these two */
    Table elements;
    VEC(Frame) stack;
} Inliner;

static const Step *add_read(Inliner *in, const Buffer *buffer, const Element *element, Span span) {
    Access *access = NEW(in->plan->cx, Access);
    *access = make_access(in->plan, buffer, &element->index, element->guard, span);
    return add_step(in->plan, in->nest, (Step){STEP_READ, .node = element->node, .access = access});
}

/* NULL unless the element needs no operands. */
static const Step *leaf_step(Inliner *in, const Frame *frame) {
    const Node *node = frame->element.node;
    const Buffer *buffer = in->plan->materialized[node->id];
    if (buffer && buffer->kind == BUFFER_INPUT && op_scatters(node->op)) { /* stored already */
        Element landed = frame->element;
        landed.index = index_of_destination(in->plan->exprs, scatter_base(node), &landed.index);
        return add_read(in, buffer, &landed, frame->user);
    }
    if (buffer && buffer != in->store->buffer)
        return add_read(in, buffer, &frame->element, frame->user);
    if (node->op == OP_IOTA)
        return add_step(in->plan, in->nest,
                        (Step){STEP_INDEX, .node = node, .index = frame->element.index.at[0]});
    return op_kind(node->op) == KIND_SOURCE
               ? add_step(in->plan, in->nest, (Step){STEP_SOURCE, .node = node})
               : NULL;
}

/* `step` has its operands and the extent of the axis. */
static const Step *locate(Inliner *in, Step step) {
    step.kind = STEP_LOCATE;
    const void *key[] = {NULL,
                         step.node,
                         step.args[0],
                         step.args[1],
                         step.index,
                         step.condition.extent,
                         step.condition.outer};
    uint32_t id; /* an element's key never starts with NULL */
    if (table_find(&in->elements, (const void *)key, sizeof key, &id))
        return in->nest->steps.items[id];
    table_set(in->scratch, &in->elements, (const void *)key, sizeof key, in->nest->steps.count);
    step.condition.index = add_located(in->plan, in->nest, step.condition.extent);
    return add_step(in->plan, in->nest, step);
}

/* The element of `node` that `located` names along `dim`, where `from` is wanted. */
static Element located_element(const Inliner *in, const Node *node, const Shape *shape,
                               const Element *from, int dim, const Step *located) {
    Guard in_range = {located->condition.index, located->condition.extent, from->guard};
    Element element = {node, intern_guard(in->plan, in_range), from->index};
    element.index.at[dim] = in_range.index;
    for (int axis = 0; axis < shape->rank; axis++)
        if (extent_is_unit(shape->extents[axis]))
            element.index.at[axis] = expr_constant(in->plan->exprs, 0);
    return element;
}

/* The index comes first, and then the element that it names. */
static Frame next_gathered(Inliner *in, Frame *frame) {
    const Element *element = &frame->element;
    const Node *node = element->node, *x = node->operands[0];
    if (frame->visited == 0)
        return (Frame){{node->operands[1], element->guard, element->index}, .user = node->span};
    int dim = node->attributes.dim;
    const Step *located =
        locate(in, (Step){.node = node,
                          .args = {frame->args[0]},
                          .condition = {NULL, x->shape.extents[dim], element->guard}});
    frame->condition = (Guard){located->condition.index, located->condition.extent, NULL};
    return (Frame){located_element(in, x, &x->shape, element, dim, located), .user = node->span};
}

/* The bounds come first, and then the element that each turn adds. */
static Frame next_summed(Inliner *in, Frame *frame) {
    const Element *element = &frame->element;
    const Node *node = element->node;
    if (frame->visited < 2)
        return (Frame){{node->operands[frame->visited + 1], element->guard, element->index},
                       .user = node->span};
    in->nest->kind = NEST_RANGES;
    frame->args[0] =
        add_step(in->plan, in->nest,
                 (Step){STEP_EACH, .node = node, .args = {frame->args[0], frame->args[1]}});
    return next_gathered(in, frame);
}

static Frame next_operand(Inliner *in, Frame *frame) {
    if (frame->element.node->op == OP_RANGE_SUM) return next_summed(in, frame);
    if (frame->element.node->op == OP_GATHER) return next_gathered(in, frame);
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
        element.guard = intern_guard(in->plan, (Guard){at, extent, element.guard});
    }
    if (operand->shape.rank == 0) element.guard = NULL; /* its one element always exists */
    return (Frame){.element = element, .user = node->span};
}

static const Step *choose(Inliner *in, const Frame *frame, const Step *inside,
                          const Step *outside) {
    return add_step(in->plan, in->nest,
                    (Step){STEP_CHOOSE, .node = frame->element.node, .args = {inside, outside},
                           .condition = frame->condition});
}

static void receive(Inliner *in, Frame *frame, const Step *step) {
    Op op = frame->element.node->op;
    uint32_t operand = frame->visited++;
    if (op == OP_CAT && operand > 0)
        frame->args[0] = choose(in, frame, step, frame->args[0]);
    else if (op == OP_PAD && operand > 0)
        frame->args[0] = choose(in, frame, frame->args[0], step);
    else if (op == OP_GATHER && operand > 0)
        frame->args[0] = choose(in, frame, step, NULL);
    else
        frame->args[operand] = step;
}

static const Step *finish(Inliner *in, const Frame *frame) {
    const Node *node = frame->element.node;
    if (op_kind(node->op) == KIND_VIEW || node->op == OP_GATHER) return frame->args[0];
    if (node->op == OP_RANGE_SUM)
        return add_step(in->plan, in->nest,
                        (Step){STEP_TOTAL, .node = node, .args = {frame->args[0], frame->args[2]}});
    Step step = {STEP_COMPUTE, .node = node};
    for (uint32_t i = 0; i < node->operand_count; i++) step.args[i] = frame->args[i];
    return add_step(in->plan, in->nest, step);
}

static const Step *inline_element(Inliner *in, const Element *wanted) {
    Context *cx = in->scratch;
    VEC_PUSH(cx, in->stack, (Frame){.element = *wanted, .user = in->store->span});
    for (;;) {
        Frame *frame = &in->stack.items[in->stack.count - 1];
        const Element *element = &frame->element;
        size_t key_size =
            offsetof(Element, index) + (size_t)element->node->shape.rank * sizeof(void *);
        const Step *step = NULL;
        uint32_t id;
        if (frame->visited == 0)
            step = table_find(&in->elements, element, key_size, &id) ? in->nest->steps.items[id]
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
    LoopNest *nest = in->nest;
    const Node *node = nest->matmul.node;
    int rows = node->shape.rank - 2;
    Expr n = iteration->at[rows + 1], k = iteration->at[rows + 2];
    for (uint32_t i = 0; i < node->operand_count; i++) {
        Element element = {node->operands[i], NULL, *iteration};
        if (i == MATRIX_A) element.index.at[rows + 1] = k;
        if (i == MATRIX_B) element.index.at[rows] = k;
        if (i == MATRIX_BIAS) element.index.at[0] = n;
        nest->matmul.factors[i] = nest->matmul.staged[i]
                                      ? add_read(in, nest->matmul.staged[i], &element, node->span)
                                      : inline_element(in, &element);
    }
    return add_step(
        in->plan, in->nest,
        (Step){STEP_COMPUTE, .node = node,
               .args = {nest->matmul.factors[MATRIX_A], nest->matmul.factors[MATRIX_B]}});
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

/* Finds where one element of a scatter goes. Of several that go to one place, all but the last go
 * nowhere. */
static Element inline_scattered(Inliner *in, Store *store, const Index *iteration) {
    const Node *node = store->value, *index = node->operands[1];
    int dim = store->merge && node->op == OP_INDEX_COPY ? 0 : node->attributes.dim;
    int index_dim = node->op == OP_INDEX_COPY ? 0 : dim;
    Expr position = iteration->at[dim];
    Element named = {index, NULL, *iteration}, moved = {node->operands[2], NULL, *iteration};
    named.index.at[index_dim] = position;
    /* The value comes first, so that its loads do not wait for the index to be checked. */
    if (!store->merge) store->step = inline_element(in, &moved);
    /* Only a step with a node knows that a negative index names no element. */
    Step step = {.node = store->merge && !node->attributes.no_wrap ? NULL : node,
                 .args = {inline_element(in, &named)},
                 .condition.extent =
                     shape_count(in->plan->exprs, &node->shape, indexed_axes(node))};
    store->locator = locate(in, step);
    const Buffer *winners = in->plan->winners[node->id];
    Element entry = located_element(in, node, winners ? &winners->shape : &node->shape, &named,
                                    index_dim, store->locator);
    if (store->merge) {
        store->step =
            add_step(in->plan, in->nest, (Step){STEP_INDEX, .node = node, .index = position});
        return entry;
    }
    if (winners)
        store->locator =
            locate(in, (Step){.args = {store->locator, add_read(in, winners, &entry, node->span)},
                              .index = position,
                              .condition = step.condition});
    Element place = located_element(in, node, &node->shape, &moved, dim, store->locator);
    int8_t axes[MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < node->shape.rank; axis++)
        if (has_axis(indexed_axes(node), axis)) axes[count++] = (int8_t)axis;
    index_split(in->plan->exprs, store->locator->condition.index, &node->shape, axes, count,
                &place.index);
    return place;
}

static void inline_stores(Context *scratch, void *argument) {
    Inliner in = *(Inliner *)argument;
    const Plan *plan = in.plan;
    LoopNest *nest = in.nest;
    in.scratch = scratch;
    const Index iteration = index_of_domain(plan->exprs, &nest->domain);
    FOR_EACH (store, nest->stores) {
        in.store = store;
        Element element = {store->value, NULL, iteration};
        if (store->indexed)
            element = inline_scattered(&in, store, &iteration);
        else if (nest->kind == NEST_MATMUL)
            store->step = inline_term(&in, &iteration);
        else if (store->source)
            store->step = add_read(&in, store->source, &element, store->span);
        else
            store->step = inline_element(&in, &element);
        const Buffer *buffer = store->buffer;
        Index index = element.index;
        if (store->destination) {
            buffer = plan->buffers.items[plan->graph->updates.items[store->update].input];
            index = index_of_destination(plan->exprs, store->destination, &element.index);
        } else if (nest->kind == NEST_REDUCE && !is_scan(nest->reduction)) {
            index = index_of_result(plan->exprs, nest->reduction, &iteration, nest->domain.rank);
        }
        store->access = make_access(plan, buffer, &index, element.guard, store->span);
        store->access.merge = store->merge;
        store->access.adds = store->indexed && store->value->attributes.adds;
    }
}

void inline_nest(const Plan *plan, LoopNest *nest) {
    run_in_scratch(plan->cx, inline_stores, &(Inliner){.plan = plan, .nest = nest});
    detect_broadcasts(plan, nest);
}

LoopNest *copying_nest(const Plan *plan, Store store) {
    LoopNest *nest = new_nest(plan, store.value ? &store.value->shape : &store.buffer->shape);
    store.update = NO_UPDATE;
    VEC_PUSH(plan->cx, nest->stores, store);
    inline_nest(plan, nest);
    return nest;
}
