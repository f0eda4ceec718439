/* bind_arguments: gives each argument a buffer, with the strides that the signature says.
 * Temporaries are made here too.
 *
 * Requires: FORM_GRAPH.
 * Leaves: FORM_FUSED, with no kernels yet. Each tensor input is materialized in its buffer. */
#include "passes/loops/loops.h"

static Buffer *new_buffer(Plan *plan, BufferKind kind, const char *name, TensorType type) {
    Buffer *buffer = NEW(plan->cx, Buffer);
    *buffer = (Buffer){.kind = kind,
                       .id = plan->buffers.count,
                       .name = name,
                       .dtype = type.dtype,
                       .shape = type.shape,
                       .address = expr_constant(plan->exprs, 0)};
    VEC_PUSH(plan->cx, plan->buffers, buffer);
    return buffer;
}

void set_dense_strides(const Plan *plan, Buffer *buffer) {
    Expr stride = expr_constant(plan->exprs, 1);
    for (int i = buffer->shape.rank - 1; i >= 0; i--) {
        buffer->strides[buffer->order[i]] = stride;
        stride = expr_mul(plan->exprs, stride, buffer->shape.extents[buffer->order[i]]);
    }
}

Buffer *add_buffer(Plan *plan, BufferKind kind, const char *name, TensorType type) {
    Buffer *buffer = new_buffer(plan, kind, name, type);
    for (int axis = 0; axis < type.shape.rank; axis++) buffer->order[axis] = (int8_t)axis;
    set_dense_strides(plan, buffer);
    return buffer;
}

Buffer *add_temporary(Plan *plan, const char *role, uint32_t number, TensorType type) {
    return add_buffer(plan, BUFFER_TEMPORARY, context_format(plan->cx, "%s_%u", role, number),
                      type);
}

Buffer *add_repair_buffer(Plan *plan, Verdict *verdict, BufferKind kind, const char *prefix,
                          TensorType type) {
    const char *name =
        context_format(plan->cx, "%s_%s", prefix, verdict->write.access->buffer->name);
    Buffer *buffer = add_buffer(plan, kind, name, type);
    if (kind == BUFFER_TEMPORARY) VEC_PUSH(plan->cx, verdict->temporaries, buffer);
    return buffer;
}

int misalignment(const Plan *plan, const Buffer *buffer) {
    return buffer->kind <= BUFFER_OUTPUT ? plan->signature.layout.patterns[buffer->id].misalignment
                                         : 0;
}

static Expr layout_symbol(const Plan *plan, uint32_t index, const char *name) {
    return expr_symbol(plan->exprs, index, name, INT64_MIN, INT64_MAX);
}

/* `symbol` is the argument's first, and moves on to the next argument's. */
static void bind_argument(Plan *plan, BufferKind kind, const char *name, const Node *node,
                          uint32_t *symbol) {
    Buffer *buffer = new_buffer(plan, kind, name, type_of(node));
    const StridePattern *pattern = &plan->signature.layout.patterns[buffer->id];
    buffer->address = layout_symbol(plan, (*symbol)++, context_format(plan->cx, "&%s", name));
    for (int i = node->shape.rank - 1; i >= 0; i--) {
        int8_t axis = buffer->order[i] = pattern->order[i], rule = pattern->strides[axis];
        Expr *stride = &buffer->strides[axis];
        if (rule >= 0)
            *stride = expr_mul(plan->exprs, buffer->strides[rule], node->shape.extents[rule]);
        else if (rule == STRIDE_FREE)
            *stride = layout_symbol(plan, *symbol + (uint32_t)axis,
                                    context_format(plan->cx, "%s.stride%d", name, axis));
        else
            *stride = expr_constant(plan->exprs, (rule == STRIDE_ONE) - (rule == STRIDE_MINUS_ONE));
    }
    *symbol += (uint32_t)node->shape.rank;
}

void bind_arguments(Plan *plan) {
    const Graph *graph = plan->graph;
    uint32_t symbol = plan->original->sizes.count;
    plan->materialized = context_alloc(plan->cx, graph->nodes.count, sizeof(void *));
    FOR_EACH (input, graph->inputs) {
        const Node *node = input->node;
        bind_argument(plan, BUFFER_INPUT, node->name, node, &symbol);
        if (!input->by_value)
            plan->materialized[node->id] = plan->buffers.items[node->attributes.input];
    }
    FOR_EACH (output, graph->outputs) {
        bind_argument(plan, BUFFER_OUTPUT, output->name, output->value, &symbol);
    }
}
