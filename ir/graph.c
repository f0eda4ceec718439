#include "ir/graph.h"

#include <inttypes.h>
#include <string.h>

Graph *graph_create(Context *cx, const char *name) {
    Graph *graph = NEW(cx, Graph);
    graph->cx = cx;
    graph->exprs = NEW(cx, Exprs);
    graph->exprs->cx = cx;
    graph->input_names = NEW(cx, Table);
    graph->size_names = NEW(cx, Table);
    graph->name = context_string(cx, name, strlen(name));
    return graph;
}

Node *graph_append(Graph *graph, const Node *node) {
    Node *copy = context_copy(graph->cx, node, 1, sizeof(Node));
    copy->id = graph->nodes.count;
    copy->operands = context_copy(graph->cx, node->operands, node->operand_count, sizeof(void *));
    VEC_PUSH(graph->cx, graph->nodes, copy);
    return copy;
}

int graph_find_input(const Graph *graph, const char *name) {
    uint32_t at;
    bool found = table_find(graph->input_names, name, strlen(name), &at) &&
                 at < graph->inputs.count && strcmp(graph->inputs.items[at].node->name, name) == 0;
    return found ? (int)at : -1;
}

int graph_find_size(const Graph *graph, const char *name) {
    uint32_t at;
    bool found = table_find(graph->size_names, name, strlen(name), &at) &&
                 at < graph->sizes.count && strcmp(graph->sizes.items[at].symbol->name, name) == 0;
    return found ? (int)at : -1;
}

bool graph_has_op(const Graph *graph, Op op) {
    FOR_EACH (node, graph->nodes) {
        if ((*node)->op == op) return true;
    }
    return false;
}

bool graph_multiplies(const Graph *graph) {
    FOR_EACH (node, graph->nodes) {
        if (op_multiplies((*node)->op)) return true;
    }
    return false;
}

bool *graph_live_nodes(Context *cx, const Graph *graph) {
    bool *live = NEW_ARRAY(cx, bool, graph->nodes.count);
    FOR_EACH (input, graph->inputs) live[input->node->id] = true;
    FOR_EACH (output, graph->outputs) live[output->value->id] = true;
    FOR_EACH (update, graph->updates)
        live[update->value->id] = live[update->destination->id] = true;
    for (uint32_t id = graph->nodes.count; id-- > 0;) {
        const Node *node = graph->nodes.items[id];
        for (uint32_t i = 0; live[id] && i < node->operand_count; i++)
            live[node->operands[i]->id] = true;
    }
    return live;
}

Results *graph_results(Context *cx, const Graph *graph) {
    Results *results = NEW_ARRAY(cx, Results, graph->nodes.count);
    FOR_EACH (node, graph->nodes)
        results[node_producer(*node)->id].at[(*node)->attributes.result] = *node;
    return results;
}

void graph_set_example_size(Graph *graph, const char *name, int64_t value, Span span) {
    int position = graph_find_size(graph, name);
    if (position < 0) {
        Text known = {.cx = graph->cx};
        FOR_EACH (size, graph->sizes) {
            text_printf(&known, "%s%s", known.length ? ", " : "", size->symbol->name);
        }
        GRAPH_FAIL(graph, span, "the fusion has no size named '%s'; it has %s", name,
                   known.length ? text_string(&known) : "none");
    }
    NamedSize *size = &graph->sizes.items[position];
    if (value < size->symbol->low || value > size->symbol->high)
        GRAPH_FAIL(graph, span, "size %s must be from 0 to 2^48, and cannot be %" PRId64, name,
                   value);
    size->has_example = true;
    size->example = value;
}

Expr shape_count(Exprs *pool, const Shape *shape, Axes axes) {
    Expr count = expr_constant(pool, 1);
    for (int axis = 0; axis < shape->rank; axis++)
        if (has_axis(axes, axis)) count = expr_mul(pool, count, shape->extents[axis]);
    return count;
}

Expr shape_elements(Exprs *pool, const Shape *shape) {
    return shape_count(pool, shape, all_axes(shape->rank));
}

bool shapes_identical(const Shape *a, const Shape *b) {
    return a->rank == b->rank &&
           memcmp(a->extents, b->extents, (size_t)a->rank * sizeof(void *)) == 0;
}

const char *shape_string(Context *cx, const Shape *shape) {
    Text text = {.cx = cx};
    expr_print_list(&text, shape->extents, shape->rank);
    return text_string(&text);
}

const char *type_string(Context *cx, DType dtype, const Shape *shape) {
    return context_format(cx, "%s%s", dtype_name(dtype), shape_string(cx, shape));
}

Graph *graph_snapshot(Context *cx, const Graph *graph) {
    Graph *copy;
    if (graph->edited) {
        Text text = {.cx = cx};
        graph_print(&text, graph);
        copy = graph_parse(cx, text_string(&text), text.length,
                           context_format(cx, "<%s>", graph->name));
    } else {
        copy = graph_parse(cx, graph->source.text, graph->source.length, graph->source.path);
    }
    copy->seed = graph->seed;
    FOR_EACH (size, graph->sizes) {
        if (size->has_example && graph_find_size(copy, size->symbol->name) >= 0)
            graph_set_example_size(copy, size->symbol->name, size->example, (Span){0, 0});
    }
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const ExampleInput *example = &graph->inputs.items[i].example;
        copy->inputs.items[i].example.has_value = example->has_value;
        copy->inputs.items[i].example.value = example->value;
    }
    return copy;
}
