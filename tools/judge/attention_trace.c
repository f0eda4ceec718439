#include "tools/judge/attention_trace.h"

#include "ir/index/tape.h"
#include "tools/judge/elements.h"

#include <string.h>

typedef struct {
    const Node *node;
    View view;     /* only its shape is used */
    int64_t first; /* of a slice */
} Hop;

static bool is_traced(Op op) {
    return op_is_pointwise(op) || op == OP_PERMUTE || op == OP_RESHAPE || op == OP_SQUEEZE ||
           op == OP_SLICE;
}

/* By node: itself if it is a result of attention, else the operand that leads to one, or NULL. */
static const Node **find_leads(Context *cx, const Graph *graph) {
    const Node **leads = NEW_ARRAY(cx, const Node *, graph->nodes.count);
    FOR_EACH (entry, graph->nodes) {
        const Node *node = *entry;
        if (node_producer(node)->op == OP_ATTENTION) leads[node->id] = node;
        for (uint32_t i = node->operand_count; is_traced(node->op) && i-- > 0;)
            if (leads[node->operands[i]->id]) leads[node->id] = node->operands[i];
    }
    return leads;
}

/* NULL for an input that is updated only in part. */
static const Node *value_of(const Graph *graph, Product product) {
    if (!product.updated) return graph->outputs.items[product.index].value;
    FOR_EACH (update, graph->updates) {
        if (update->destination == graph->inputs.items[product.index].node) return update->value;
    }
    return NULL;
}

static Hop hop_at(Context *cx, const Node *node, const int64_t *sizes) {
    Hop hop = {node, .view.rank = node->shape.rank};
    for (int axis = 0; axis < hop.view.rank; axis++)
        hop.view.shape[axis] = expr_value(cx, node->shape.extents[axis], sizes);
    if (node->op == OP_SLICE) hop.first = expr_value(cx, node->attributes.first, sizes);
    return hop;
}

static int64_t position_in(int rank, const int64_t *shape, const int64_t *index) {
    int64_t position = 0;
    for (int axis = 0; axis < rank; axis++) position = position * shape[axis] + index[axis];
    return position;
}

static void step_back(const Hop *hop, const View *operand, int64_t *index) {
    const Attributes *attributes = &hop->node->attributes;
    Op op = hop->node->op;
    int64_t own[MAX_RANK], position = position_in(hop->view.rank, hop->view.shape, index);
    memcpy(own, index, sizeof own);
    for (int axis = operand->rank; axis-- > 0;) {
        int64_t extent = operand->shape[axis];
        if (op == OP_PERMUTE) {
            index[attributes->dims[axis]] = own[axis];
        } else if (op == OP_SLICE) {
            if (axis == attributes->dim) index[axis] = hop->first + own[axis] * attributes->step;
        } else if (op_is_pointwise(op)) {
            index[axis] = extent == 1 ? 0 : own[axis + hop->view.rank - operand->rank];
        } else {
            index[axis] = position % extent;
            position /= extent;
        }
    }
}

TracedRows trace_attention_rows(Context *cx, const Graph *graph, const int64_t *sizes,
                                Product product, const bool *marked) {
    const Node **leads = find_leads(cx, graph), *node = value_of(graph, product);
    if (!node || !leads[node->id]) return (TracedRows){0};
    Hop *hops = NEW_ARRAY(cx, Hop, node->id + 1), *last = hops;
    for (; leads[node->id] != node; node = leads[node->id]) *last++ = hop_at(cx, node, sizes);
    *last = hop_at(cx, node, sizes);

    TracedRows rows = {.attention = node_producer(node)};
    memcpy(rows.shape, last->view.shape, sizeof rows.shape);
    rows.marked = NEW_ARRAY(cx, bool, (size_t)(rows.shape[0] * rows.shape[1] * rows.shape[2]));
    FOR_EACH_ELEMENT (at, &hops[0].view) {
        if (!marked[at.position]) continue;
        Cursor traced = at;
        for (const Hop *hop = hops; hop != last; hop++) step_back(hop, &hop[1].view, traced.index);
        rows.marked[position_in(3, rows.shape, traced.index)] = true;
    }
    return rows;
}
