/* Gives each node of a trial's graph an interval, and has the reference work out both ends. */
#include "tools/judge/compare.h"

#include "ir/build.h"
#include "ir/index/tape.h"
#include "runtime/reference.h"
#include "tools/judge/bounds/attention_bounds.h"
#include "tools/judge/bounds/intervals.h"

/* Attention is bounded by loops of its own, on its operands' values. Those bounds then join the
 * graph as more inputs. */

typedef struct {
    Graph graph;
    const Trial *start;
    Interval *by_node;
    View *inputs; /* the trial's, and then those that were added */
} Bounds;

static View allocate_like(const Bounds *bounds, DType dtype, const Shape *shape) {
    Context *cx = bounds->graph.cx;
    View view = {.dtype = dtype, .rank = shape->rank};
    for (int axis = 0; axis < view.rank; axis++)
        view.shape[axis] = expr_value(cx, shape->extents[axis], bounds->start->example->sizes);
    view_make_row_major(&view);
    view.data = context_alloc(cx, (size_t)view_elements(&view), (size_t)dtype_bytes(dtype));
    return view;
}

static View evaluate(const Bounds *bounds, const Node *node) {
    if (node->op == OP_INPUT) return bounds->inputs[node->attributes.input];
    Graph part = bounds->graph;
    part.outputs.items = &(Output){.value = node};
    part.outputs.count = 1;
    part.updates.count = 0;
    View view = allocate_like(bounds, node->dtype, &node->shape);
    reference_run(part.cx, &part, bounds->start->example->sizes, bounds->inputs, &view);
    return view;
}

/* An f64 node of `model`'s shape, whose values the caller then puts in `view`. */
static const Node *add_input(Bounds *bounds, const Node *model, View *view) {
    Graph *g = &bounds->graph;
    *view = allocate_like(bounds, DTYPE_F64, &model->shape);
    const Node *input = graph_append(g, &(Node){.op = OP_INPUT,
                                                .dtype = DTYPE_F64,
                                                .shape = model->shape,
                                                .attributes.input = g->inputs.count});
    bounds->inputs[g->inputs.count] = *view;
    VEC_PUSH(g->cx, g->inputs, (Input){.node = input});
    return input;
}

static Interval add_interval(Bounds *bounds, const Node *model, ViewRange *views) {
    const Node *low = add_input(bounds, model, &views->low);
    Interval wide = {low, add_input(bounds, model, &views->high)};
    return cast_interval(&bounds->graph, wide, model->dtype);
}

static void through_attention(Bounds *bounds, const Results *results) {
    const Node *node = results->at[0];
    View operands[MAX_ATTENTION_OPERANDS];
    ViewRange ranges[MAX_ATTENTION_OPERANDS], ends[FW_MAX_RESULTS];
    for (uint32_t i = 0; i < node->operand_count; i++) {
        Interval x = bounds->by_node[node->operands[i]->id];
        ranges[i].low = ranges[i].high = operands[i] = evaluate(bounds, node->operands[i]);
        if (!is_exact(x))
            ranges[i] = (ViewRange){evaluate(bounds, x.low), evaluate(bounds, x.high)};
    }
    for (uint32_t k = 0; k < op_result_count(node->op); k++) {
        const Node model = k == 0 ? *node : result_node(&node, k);
        Interval interval = add_interval(bounds, &model, &ends[k]);
        if (results->at[k]) bounds->by_node[results->at[k]->id] = interval;
    }
    bound_attention(bounds->graph.cx, node, operands, ranges, &ends[0], &ends[1]);
}

/* Runs the graph with one end of each interval in place of each result and each update's value. */
static const Trial *run_end(const Bounds *bounds, bool high) {
    Graph g = bounds->graph;
    Context *cx = g.cx;
    const Interval *by_node = bounds->by_node;
    g.outputs.items = context_copy(cx, g.outputs.items, g.outputs.count, sizeof(Output));
    g.updates.items = context_copy(cx, g.updates.items, g.updates.count, sizeof(Update));
    FOR_EACH (output, g.outputs)
        output->value = high ? by_node[output->value->id].high : by_node[output->value->id].low;
    FOR_EACH (update, g.updates)
        update->value = high ? by_node[update->value->id].high : by_node[update->value->id].low;

    Trial *end = trial_copy(cx, bounds->start);
    View *inputs = context_copy(cx, bounds->inputs, g.inputs.count, sizeof(View));
    View *outputs = NEW_ARRAY(cx, View, g.outputs.count);
    for (uint32_t i = 0; i < end->graph->inputs.count; i++) inputs[i] = trial_input(end, i);
    for (uint32_t i = 0; i < g.outputs.count; i++) outputs[i] = trial_result(end, i);
    reference_run(cx, &g, end->example->sizes, inputs, outputs);
    return end;
}

Tolerance tolerance_for_trial(Context *cx, const Trial *start) {
    const Graph *graph = start->graph;
    Bounds bounds = {*graph, start, .by_node = NEW_ARRAY(cx, Interval, graph->nodes.count)};
    bounds.graph.cx = cx;
    /* So that appending moves them to new arrays. */
    bounds.graph.nodes.capacity = graph->nodes.count;
    bounds.graph.constraints.capacity = graph->constraints.count;
    bounds.graph.inputs.capacity = graph->inputs.count;
    size_t added = 0;
    FOR_EACH (node, graph->nodes)
        added += (*node)->op == OP_ATTENTION ? 2 * op_result_count(OP_ATTENTION) : 0;
    bounds.inputs = NEW_ARRAY(cx, View, graph->inputs.count + added);
    for (uint32_t i = 0; i < graph->inputs.count; i++) bounds.inputs[i] = trial_input(start, i);
    const Results *results = graph_results(cx, graph);
    FOR_EACH (entry, graph->nodes) {
        const Node *node = *entry;
        if (node->op == OP_ATTENTION)
            through_attention(&bounds, &results[node->id]);
        else if (!bounds.by_node[node->id].high) /* a RESULT may have come with its op */
            bounds.by_node[node->id] = through_node(&bounds.graph, node, bounds.by_node);
    }

    Products products = graph_products(cx, graph);
    bool *inexact = NEW_ARRAY(cx, bool, products.count), any = false;
    bool *stores_inexact = NEW_ARRAY(cx, bool, graph->inputs.count);
    FOR_EACH (update, graph->updates)
        stores_inexact[update->input] |= !is_exact(bounds.by_node[update->value->id]);
    for (uint32_t i = 0; i < products.count; i++) {
        Product product = products.items[i];
        inexact[i] = product.updated ? stores_inexact[product.index]
                                     : !is_exact(bounds.by_node[product_node(graph, product)->id]);
        any |= inexact[i];
    }
    if (!any) return (Tolerance){0};
    const Trial *low = run_end(&bounds, false);
    return (Tolerance){.inexact = inexact,
                       .low = low,
                       .high = run_end(&bounds, true),
                       .allows_nan = graph_has_op(graph, OP_ATTENTION)};
}
