/* Builds sources, pointwise ops, reductions, results and updates. Other ops have files of their
 * own. */
#include "ir/build.h"

#include <string.h>

void require_count(Graph *graph, size_t count, int most, const char *what, Span span) {
    if (count > (size_t)most) GRAPH_FAIL(graph, span, "the limit on %s is %d", what, most);
}

void require_op_count(Graph *graph, Span span) {
    require_count(graph, graph->nodes.count - graph->inputs.count, FW_MAX_OPS, "a fusion's ops",
                  span);
}

void require_size(Graph *graph, Expr size, Span span) {
    if (size->kind == EXPR_TOO_LARGE)
        GRAPH_FAIL(graph, span,
                   "a size here is too large or too complex; the limits are 64 bits, %d terms and "
                   "a depth of %d",
                   FW_MAX_SIZE_TERMS, FW_MAX_SIZE_DEPTH);
}

Expr sum_of_sizes(Exprs *pool, const Expr *sizes, uint32_t count) {
    if (count == 1) return sizes[0];
    Expr first_half = sum_of_sizes(pool, sizes, count / 2);
    return expr_add(pool, first_half, sum_of_sizes(pool, sizes + count / 2, count - count / 2));
}

static void require(Graph *graph, Constraint constraint) {
    Exprs *pool = graph->exprs;
    Expr left = constraint.left, right = constraint.right;
    require_size(graph, left, constraint.span);
    require_size(graph, right, constraint.span);
    if (expr_proves_at_most(pool, right, left) &&
        (!constraint.equal || expr_proves_at_most(pool, left, right)))
        return;
    if (expr_proves_at_most(pool, expr_offset(pool, left, 1), right) ||
        (constraint.equal && expr_proves_at_most(pool, expr_offset(pool, right, 1), left)))
        GRAPH_FAIL(graph, constraint.span, "%s: %s is %s %s", constraint.reason,
                   expr_string(graph->cx, left), constraint.equal ? "not" : "below",
                   expr_string(graph->cx, right));
    VEC_PUSH(graph->cx, graph->constraints, constraint);
}

void require_equal(Graph *graph, Expr left, Expr right, const char *reason, Span span) {
    require(graph, (Constraint){left, right, true, reason, span});
}

void require_at_least(Graph *graph, Expr left, Expr right, const char *reason, Span span) {
    require(graph, (Constraint){left, right, false, reason, span});
}

void require_extents(Graph *graph, const Shape *shape, Span span) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->extents[axis])
            require_at_least(graph, shape->extents[axis], expr_constant(graph->exprs, 0),
                             "an extent cannot be negative", span);
}

void require_same_dtype(Graph *graph, Op op, const Node *a, const Node *b, Span span) {
    if (a->dtype != b->dtype)
        GRAPH_FAIL(
            graph, span,
            "%s: the dtypes %s and %s do not match; nothing is promoted, so cast one of them",
            op_name(op), dtype_name(a->dtype), dtype_name(b->dtype));
}

Node result_node(const Node **producer, uint32_t result) {
    Node node = unary_node(OP_RESULT, producer, (*producer)->span);
    node.attributes.result = result;
    if ((*producer)->op == OP_ATTENTION) type_attention_result(&node);
    if (op_kind((*producer)->op) == KIND_SORT) node.dtype = DTYPE_I64;
    return node;
}

Node *build_node(Graph *graph, const Node *node) {
    Expr elements = shape_elements(graph->exprs, &node->shape);
    bool too_large = elements->low > MAX_ELEMENTS, constant = true;
    for (int axis = 0; axis < node->shape.rank; axis++) {
        require_size(graph, node->shape.extents[axis], node->span);
        too_large |= node->shape.extents[axis]->low > MAX_ELEMENTS;
        constant &= expr_is_constant(node->shape.extents[axis]);
    }
    if (too_large || (constant && elements->kind == EXPR_TOO_LARGE))
        GRAPH_FAIL(graph, node->span, "this shape is too large; a value has at most 2^48 elements");
    require_size(graph, elements, node->span);
    return graph_append(graph, node);
}

Expr build_named_size(Graph *graph, const char *name, bool from_scalar, Span span) {
    int known = graph_find_size(graph, name);
    if (known >= 0) return graph->sizes.items[known].symbol;
    require_count(graph, graph->sizes.count + 1, FW_MAX_NAMED_SIZES, "named sizes", span);
    table_set(graph->cx, graph->size_names, name, strlen(name), graph->sizes.count);
    Expr symbol = expr_symbol(graph->exprs, graph->sizes.count, name, from_scalar ? INT64_MIN : 0,
                              from_scalar ? INT64_MAX : MAX_ELEMENTS);
    VEC_PUSH(graph->cx, graph->sizes, (NamedSize){.symbol = symbol, .span = span});
    return symbol;
}

Node *build_input(Graph *graph, const char *name, DType dtype, const Shape *shape, bool by_value,
                  Span span) {
    require_count(graph, graph->inputs.count + 1, FW_MAX_INPUTS, "a fusion's inputs", span);
    require_extents(graph, shape, span);
    Node *node = build_node(graph, &(Node){.op = OP_INPUT,
                                           .dtype = dtype,
                                           .shape = *shape,
                                           .attributes.input = graph->inputs.count,
                                           .span = span,
                                           .name = context_string(graph->cx, name, strlen(name))});
    table_set(graph->cx, graph->input_names, name, strlen(name), graph->inputs.count);
    VEC_PUSH(graph->cx, graph->inputs, (Input){.node = node, .by_value = by_value});
    return node;
}

Node *build_constant(Graph *graph, DType dtype, Scalar value, Span span) {
    return build_node(graph, &(Node){.op = OP_CONSTANT,
                                     .dtype = dtype,
                                     .span = span,
                                     .attributes.value = scalar_fit(dtype, value)});
}

Node *build_size(Graph *graph, Expr size, Span span) {
    return build_node(
        graph, &(Node){.op = OP_SIZE, .dtype = DTYPE_I64, .attributes.size = size, .span = span});
}

Node *build_iota(Graph *graph, Expr length, Span span) {
    Node node = {.op = OP_IOTA, .dtype = DTYPE_I64, .shape = {1, {length}}, .span = span};
    require_extents(graph, &node.shape, span);
    return build_node(graph, &node);
}

const Node *build_cast(Graph *graph, const Node *x, DType dtype, Span span) {
    if (x->dtype == dtype) return x;
    Node node = unary_node(OP_CAST, &x, span);
    node.dtype = dtype;
    return build_node(graph, &node);
}

void require_accepted(Graph *graph, Op op, DType dtype, Span span) {
    int accepts = op_info(op)->accepts;
    if (dtype_is(dtype, accepts)) return;
    const char *wanted = accepts == CLASS_NUMBER   ? "numbers"
                         : accepts == CLASS_FLOAT  ? "floats"
                         : accepts == CLASS_HALF   ? "bf16 or f16"
                         : accepts == CLASS_INT    ? "integers"
                         : accepts == CLASS_SIGNED ? "signed integers"
                         : accepts == CLASS_BITS   ? "integers or bool"
                                                   : "f32 or f64";
    GRAPH_FAIL(graph, span, "%s takes %s, not %s; cast the operand first", op_name(op), wanted,
               dtype_name(dtype));
}

Expr broadcast_extent(Graph *graph, Expr from, Expr to, const char *reason, Span span) {
    Exprs *pool = graph->exprs;
    if (from == to || expr_is(from, 1)) return to;
    if (extent_is_unit(from) && !expr_is(from, 0) && !extent_is_unit(to)) {
        /* A slice of at most one element: it stretches unless it turns out to be empty. */
        require_at_least(graph, from, expr_min(pool, to, expr_constant(pool, 1)), reason, span);
        return to;
    }
    require_equal(graph, from, to, reason, span);
    return expr_is_constant(from) ? from : to;
}

void broadcast_together(Graph *graph, Node *node, const Shape *other) {
    Shape *shape = &node->shape, before = *shape;
    if (shapes_identical(shape, other)) return;
    const char *reason = NULL;
    shape->rank = before.rank > other->rank ? before.rank : other->rank;
    for (int back = 1; back <= shape->rank; back++) {
        Expr a = back <= before.rank ? before.extents[before.rank - back] : NULL;
        Expr b = back <= other->rank ? other->extents[other->rank - back] : NULL;
        Expr extent = !a || (b && expr_is(a, 1)) ? b : a;
        if (a && b && extent_is_unit(a) && extent_is_unit(b)) {
            extent = expr_min(graph->exprs, a, b);
        } else if (a && b && a != b && !expr_is(a, 1) && !expr_is(b, 1)) {
            if (!reason)
                reason = context_format(graph->cx, "%s: the shapes %s and %s do not match",
                                        op_name(node->op), shape_string(graph->cx, &before),
                                        shape_string(graph->cx, other));
            bool a_stretches = extent_is_unit(a) && !expr_is(a, 0);
            extent = broadcast_extent(graph, a_stretches ? a : b, a_stretches ? b : a, reason,
                                      node->span);
        }
        shape->extents[shape->rank - back] = extent;
    }
}

Node *build_pointwise(Graph *graph, Op op, const Node *const *operands, Span span) {
    uint32_t count = (uint32_t)op_info(op)->arity, first_typed = op == OP_WHERE;
    DType dtype = operands[first_typed]->dtype;
    if (op == OP_WHERE && operands[0]->dtype != DTYPE_BOOL)
        GRAPH_FAIL(graph, span, "where: the condition must be bool, not %s",
                   dtype_name(operands[0]->dtype));
    for (uint32_t i = first_typed + 1; i < count; i++)
        require_same_dtype(graph, op, operands[first_typed], operands[i], span);
    require_accepted(graph, op, dtype, span);
    Node node = {.op = op,
                 .dtype = op_kind(op) == KIND_PREDICATE ? DTYPE_BOOL : dtype,
                 .operand_count = count,
                 .operands = (const Node **)operands,
                 .span = span};
    for (uint32_t i = 0; i < count; i++) broadcast_together(graph, &node, &operands[i]->shape);
    return build_node(graph, &node);
}

Node *build_binary(Graph *graph, Op op, const Node *a, const Node *b, Span span) {
    const Node *operands[MAX_ARITY] = {a, b, b, b};
    return build_pointwise(graph, op, operands, span);
}

Node *build_reduction(Graph *graph, Op op, const Node *x, Axes axes, bool keepdim,
                      double correction, Span span) {
    require_accepted(graph, op, x->dtype, span);
    Expr one = expr_constant(graph->exprs, 1);
    Node node = unary_node(op, &x, span);
    node.attributes = (Attributes){.axes = axes, .keepdim = keepdim, .correction = correction};
    if (op_finds_position(op)) node.dtype = DTYPE_I64;
    node.shape = (Shape){0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Expr extent = x->shape.extents[axis];
        bool reduced = has_axis(axes, axis);
        if (reduced && (op == OP_MAX || op == OP_MIN || op_finds_position(op)))
            require_at_least(graph, extent, one,
                             context_format(graph->cx, "%s of an empty axis", op_name(op)), span);
        if (!reduced || keepdim) node.shape.extents[node.shape.rank++] = reduced ? one : extent;
    }
    return build_node(graph, &node);
}

const Node *build_wide_count(Graph *graph, const Node *x, Axes axes, Span span) {
    const Node *count = build_size(graph, shape_count(graph->exprs, &x->shape, axes), span);
    return build_cast(graph, count, DTYPE_F64, span);
}

const Node *build_squared_deviations(Graph *graph, const Node *x, Axes axes, bool keepdim,
                                     Span span) {
    const Node *wide = build_cast(graph, x, DTYPE_F64, span);
    const Node *sum = build_reduction(graph, OP_SUM, wide, axes, true, 0, span);
    const Node *mean =
        build_binary(graph, OP_DIV, sum, build_wide_count(graph, x, axes, span), span);
    const Node *deviation = build_binary(graph, OP_SUB, wide, mean, span);
    const Node *square = build_binary(graph, OP_MUL, deviation, deviation, span);
    return build_reduction(graph, OP_SUM, square, axes, keepdim, 0, span);
}

void build_output(Graph *graph, const char *name, const Node *value, Span span) {
    require_op_count(graph, span);
    require_count(graph, graph->outputs.count + 1, FW_MAX_OUTPUTS, "a fusion's results", span);
    VEC_PUSH(graph->cx, graph->outputs, (Output){name, value, span});
}

void build_update(Graph *graph, const Node *destination, const Node *value, Span span) {
    Context *cx = graph->cx;
    require_op_count(graph, span);
    require_count(graph, graph->updates.count + 1, FW_MAX_UPDATES, "a fusion's updates", span);
    const Node *base = destination;
    size_t views = 0;
    for (; op_kind(base->op) == KIND_VIEW && base->op != OP_CAT && base->op != OP_PAD; views++)
        base = base->operands[0];
    require_count(graph, views, FW_MAX_NESTING, "views between an update and its input", span);
    if (base->op != OP_INPUT)
        GRAPH_FAIL(graph, span,
                   "only an input or a view of one can be updated, and this is the result of %s",
                   op_name(base->op));
    if (graph->inputs.items[base->attributes.input].by_value)
        GRAPH_FAIL(graph, span, "'%s' is passed by value; declare it %s[] to update it", base->name,
                   dtype_name(base->dtype));
    const char *reason = context_format(cx, "the update's value is %s, but its destination is %s",
                                        type_string(cx, value->dtype, &value->shape),
                                        type_string(cx, destination->dtype, &destination->shape));
    if (value->dtype != destination->dtype || value->shape.rank != destination->shape.rank)
        GRAPH_FAIL(graph, span, "%s", reason);
    for (int axis = 0; axis < value->shape.rank; axis++)
        require_equal(graph, value->shape.extents[axis], destination->shape.extents[axis], reason,
                      span);
    VEC_PUSH(cx, graph->updates, (Update){destination, value, base->attributes.input, span});
    graph->inputs.items[base->attributes.input].updated = true; /* last: nothing undoes it */
}
