/* Checks the structure that every pass may rely on. */
#include "ir/build.h"

typedef struct {
    const Graph *graph;
    const char *after;
} Verifier;

static void expect(const Verifier *v, bool holds, const Node *node, const char *rule) {
    if (!holds)
        fail(v->graph->cx, FW_ERR_INTERNAL, "after %s, node %u (%s) breaks the rule that %s",
             v->after, node->id, op_name(node->op), rule);
}

static bool belongs(const Graph *graph, const Node *node) {
    return node->id < graph->nodes.count && graph->nodes.items[node->id] == node;
}

static int expected_rank(const Node *node) {
    int rank = 0, marked = __builtin_popcount(node->attributes.axes);
    for (uint32_t i = 0; i < node->operand_count; i++)
        if (node->operands[i]->shape.rank > rank) rank = node->operands[i]->shape.rank;
    if (node->op == OP_INPUT || node->op == OP_RESHAPE || node->op == OP_BROADCAST ||
        node->op == OP_RESULT)
        return node->shape.rank;
    if (node->op == OP_SQUEEZE || op_kind(node->op) == KIND_REDUCTION)
        return node->attributes.keepdim ? rank : rank - marked;
    return node->op == OP_IOTA ? 1 : rank;
}

static void verify_attention(const Verifier *v, const Node *node) {
    const Attributes *attributes = &node->attributes;
    expect(v, node->operand_count == 3u + attributes->has_lengths + attributes->has_mask, node,
           "it has the operands that its attributes promise");
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++)
        expect(v, node->operands[i]->dtype == node->dtype && node->operands[i]->shape.rank == 4,
               node, "q, k and v have its dtype and rank");
    expect(v, dtype_is(node->dtype, CLASS_FLOAT), node, "the op accepts its operands' dtype");
    const Node *lengths = attention_lengths(node), *mask = attention_mask(node);
    expect(v, !lengths || (dtype_is(lengths->dtype, CLASS_INT) && lengths->shape.rank == 1), node,
           "key lengths are a vector of integers");
    expect(v, !mask || (!dtype_is(mask->dtype, CLASS_INT) && mask->shape.rank == 4), node,
           "a mask has a bool or a float for each score");
}

static void verify_result(const Verifier *v, const Node *node) {
    uint32_t result = node->attributes.result;
    expect(v, result > 0 && result < op_result_count(node->operands[0]->op), node,
           "its operand has that result");
    const Node right = result_node(node->operands, result);
    expect(v, node->dtype == right.dtype && shapes_identical(&node->shape, &right.shape), node,
           "it has that result's type");
}

static void verify_tmem(const Verifier *v, const Node *node) {
    const Node *first = node->operands[0];
    int rank = node->shape.rank;
    expect(v, rank >= 2 && rank <= (node->op == OP_TMEM_PROBE ? 2 : MAX_TMEM_RANK), node,
           "the op accepts its operands' rank");
    for (uint32_t i = 0; i < node->operand_count; i++)
        expect(v, node->operands[i]->dtype == first->dtype && node->operands[i]->shape.rank == rank,
               node, "operands have one dtype and rank");
    expect(v, dtype_is(first->dtype, op_info(node->op)->accepts) && first->dtype != DTYPE_F64, node,
           "the op accepts its operands' dtype");
    expect(v, node->dtype == DTYPE_F32, node, "it gives f32");
}

static void verify_types(const Verifier *v, const Node *node) {
    const OpInfo *info = op_info(node->op);
    if (node->op == OP_BITCAST)
        expect(v, dtype_bytes(node->dtype) == dtype_bytes(node->operands[0]->dtype), node,
               "it keeps its operand's width");
    if (info->kind == KIND_SOURCE || op_converts(node->op)) return;
    uint32_t first_typed = node->op == OP_WHERE;
    DType dtype = node->operands[first_typed]->dtype;
    expect(v, !first_typed || node->operands[0]->dtype == DTYPE_BOOL, node, "a condition is bool");
    for (uint32_t i = first_typed; i < node->operand_count; i++)
        if (info->kind == KIND_INDEXING && (i == 1 || (i == 2 && node->op == OP_RANGE_SUM)))
            expect(v, dtype_is(node->operands[i]->dtype, CLASS_INT), node, "indices are integers");
        else if (!node->attributes.adds) /* a pass widens the terms */
            expect(v, node->operands[i]->dtype == dtype, node, "operands have one dtype");
    expect(v, dtype_is(dtype, info->accepts), node, "the op accepts its operands' dtype");
    if (op_finds_position(node->op)) dtype = DTYPE_I64;
    expect(v, node->dtype == (info->kind == KIND_PREDICATE ? DTYPE_BOOL : dtype), node,
           "the result's dtype follows from the operands'");
}

static void verify_extents(const Verifier *v, const Node *node) {
    for (int axis = 0; axis < node->shape.rank; axis++) {
        Expr extent = node->shape.extents[axis];
        expect(v, extent && !extent->varying, node, "extents are sizes");
    }
    if (!op_is_pointwise(node->op)) return;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        const Shape *shape = &node->operands[i]->shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            Expr a = shape->extents[axis];
            Expr b = node->shape.extents[axis + node->shape.rank - shape->rank];
            expect(v, !expr_is_constant(a) || !expr_is_constant(b) || a == b || expr_is(a, 1), node,
                   "operands broadcast to the result");
        }
    }
}

static void verify_node(const Verifier *v, const Node *node) {
    int arity = op_info(node->op)->arity;
    expect(v, belongs(v->graph, node), node, "its id is its position");
    expect(v, arity == ANY_ARITY ? node->operand_count > 0 : node->operand_count == (uint32_t)arity,
           node, "it has its op's number of operands");
    for (uint32_t i = 0; i < node->operand_count; i++)
        expect(v, belongs(v->graph, node->operands[i]) && node->operands[i]->id < node->id, node,
               "operands come first");
    expect(v, node->shape.rank <= MAX_RANK && node->shape.rank == expected_rank(node), node,
           "its rank follows from its operands'");
    if (node->operand_count > 0)
        expect(v, (combined_axes(node) & ~all_axes(node->operands[0]->shape.rank)) == 0, node,
               "its axes exist");
    if (node->op == OP_ATTENTION)
        verify_attention(v, node);
    else if (node->op == OP_RESULT)
        verify_result(v, node);
    else if (op_is_tmem(node->op))
        verify_tmem(v, node);
    else
        verify_types(v, node);
    verify_extents(v, node);
}

void graph_verify(const Graph *graph, const char *after) {
    const Verifier v = {graph, after};
    FOR_EACH (node, graph->nodes) verify_node(&v, *node);
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const Node *node = graph->inputs.items[i].node;
        expect(&v, belongs(graph, node) && node->op == OP_INPUT && node->attributes.input == i,
               node, "inputs know their positions");
    }
    FOR_EACH (output, graph->outputs) {
        expect(&v, belongs(graph, output->value), output->value, "results are in the graph");
    }
    FOR_EACH (update, graph->updates) {
        const Node *base = update->destination, *value = update->value;
        expect(&v, belongs(graph, base) && belongs(graph, value), value,
               "updates are in the graph");
        expect(&v, value->dtype == base->dtype && value->shape.rank == base->shape.rank, value,
               "an update's value has its destination's type");
        while (op_kind(base->op) == KIND_VIEW) base = base->operands[0];
        expect(&v, base == graph->inputs.items[update->input].node, base,
               "a destination is a view of its input");
    }
}
