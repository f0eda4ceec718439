/* Computes each live node into memory of its own, which it frees after the node's last user. The
 * caller's memory is written only once every value is there. */
#include "runtime/reference.h"

#include "ir/index/tape.h"
#include "runtime/reference/tensors.h"

#include <stdlib.h>

#define KEPT UINT32_MAX

typedef struct {
    Context *cx;
    const Graph *graph;
    const int64_t *sizes;
    const View *inputs, *outputs;
    Value *values;
    uint32_t *last_user; /* a node's id; KEPT for a value that is stored, and 0 for a dead one */
    IndexFault fault;
} Evaluation;

static void find_last_users(const Graph *graph, uint32_t *last_user) {
    FOR_EACH (output, graph->outputs) last_user[output->value->id] = KEPT;
    FOR_EACH (update, graph->updates) last_user[update->value->id] = KEPT;
    for (uint32_t id = graph->nodes.count; id-- > 0;) {
        const Node *node = graph->nodes.items[id];
        for (uint32_t i = 0; last_user[id] != 0 && i < node->operand_count; i++)
            if (last_user[node->operands[i]->id] == 0) last_user[node->operands[i]->id] = id;
    }
}

static void require_same_type(Context *cx, const View *a, const View *b) {
    REQUIRE(cx, a->dtype == b->dtype && a->rank == b->rank);
    for (int axis = 0; axis < a->rank; axis++) REQUIRE(cx, a->shape[axis] == b->shape[axis]);
}

static void check_shapes(const Evaluation *run) {
    const Graph *graph = run->graph;
    Context *cx = run->cx;
    Value *values = run->values;
    FOR_EACH (node, graph->nodes) reference_shape(cx, *node, run->sizes, values);
    for (uint32_t i = 0; i < graph->inputs.count; i++)
        require_same_type(cx, &run->inputs[i], &values[graph->inputs.items[i].node->id].view);
    for (uint32_t i = 0; i < graph->outputs.count; i++)
        require_same_type(cx, &run->outputs[i], &values[graph->outputs.items[i].value->id].view);
    FOR_EACH (update, graph->updates)
        require_same_type(cx, &values[update->destination->id].view,
                          &values[update->value->id].view);
}

static void fill_source(const Evaluation *run, const Node *node, const View *view) {
    if (node->op == OP_INPUT) {
        reference_copy(view, &run->inputs[node->attributes.input]);
    } else if (node->op == OP_CONSTANT) {
        scalar_store(node->dtype, node->attributes.value, view->data);
    } else if (node->op == OP_SIZE) {
        Scalar size = {.i = expr_value(run->cx, node->attributes.size, run->sizes)};
        scalar_store(node->dtype, size, view->data);
    } else {
        REQUIRE(run->cx, node->op == OP_IOTA);
        for (int64_t i = 0; i < view->shape[0]; i++)
            scalar_store(node->dtype, (Scalar){.i = i}, view_at(view, &i));
    }
}

static void compute(Evaluation *run, const Node *node) {
    View *view = &run->values[node->id].view;
    size_t bytes = (size_t)view_elements(view) * dtype_bytes(node->dtype);
    view->data = malloc(bytes > 0 ? bytes : 1);
    if (!view->data)
        fail(run->cx, FW_ERR_NO_MEMORY, "the reference cannot allocate %zu bytes", bytes);
    /* The call's checks refuse the max or min of an empty axis. */
    if (bytes > 0 && (node->op == OP_MAX || node->op == OP_MIN))
        REQUIRE(run->cx, view_elements(&run->values[node->operands[0]->id].view) > 0);
    switch (op_kind(node->op)) {
    case KIND_SOURCE: fill_source(run, node, view); break;
    case KIND_POINTWISE:
    case KIND_PREDICATE: reference_pointwise(node, run->values); break;
    case KIND_VIEW: reference_view(node, run->values); break;
    case KIND_REDUCTION: reference_reduce(node, run->values); break;
    case KIND_SCAN: reference_scan(node, run->values); break;
    case KIND_INDEXING: reference_index(run->cx, node, run->values, &run->fault); break;
    case KIND_SORT: reference_sort(run->cx, node, run->values); break;
    case KIND_PRODUCT: reference_multiply(node, run->values); break;
    case KIND_COMPOUND: reference_compound(run->cx, node, run->values); break;
    case KIND_RESULT: reference_copy(view, picked_view(node, run->values)); break;
    }
}

static void release(Value *value) {
    free(value->view.data);
    value->view.data = NULL;
}

static void evaluate(void *argument) {
    Evaluation *run = argument;
    const Graph *graph = run->graph;
    for (uint32_t id = 0; id < graph->nodes.count; id++) {
        const Node *node = graph->nodes.items[id];
        if (run->last_user[id] == 0) continue;
        compute(run, node);
        for (uint32_t i = 0; i < node->operand_count; i++)
            if (run->last_user[node->operands[i]->id] == id)
                release(&run->values[node->operands[i]->id]);
    }
    for (uint32_t i = 0; i < graph->outputs.count; i++)
        reference_copy(&run->outputs[i], &run->values[graph->outputs.items[i].value->id].view);
    FOR_EACH (update, graph->updates)
        reference_update(update, run->values, &run->inputs[update->input]);
}

IndexFault reference_run(Context *cx, const Graph *graph, const int64_t *sizes, const View *inputs,
                         const View *outputs) {
    Evaluation run = {
        .cx = cx, .graph = graph, .sizes = sizes, .inputs = inputs, .outputs = outputs};
    run.values = NEW_ARRAY(cx, Value, graph->nodes.count);
    run.last_user = NEW_ARRAY(cx, uint32_t, graph->nodes.count);
    check_shapes(&run);
    find_last_users(graph, run.last_user);
    fw_status status = context_protect(cx, cx->error, evaluate, &run);
    for (uint32_t id = 0; id < graph->nodes.count; id++) release(&run.values[id]);
    fail_unless_ok(cx, status);
    return run.fault;
}
