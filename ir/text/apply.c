/* Applies an op by name: says which operands and attributes each takes, and spells out the
 * shorthands. docs/language.md lists the names. */
#include "ir/build.h"
#include "ir/text/op_call.h"

#include <string.h>

static Expr size_or_null(OpCall *call, const Argument *argument) {
    return argument ? argument_size(call->graph, argument) : NULL;
}

static const Node *zero_like(OpCall *call, const Node *x) {
    return build_constant(call->graph, x->dtype, (Scalar){0}, call->span);
}

/* Sources */

static const Node *apply_constant(OpCall *call) {
    const Argument *literal = required_operand(call, NULL);
    DType dtype = dtype_attribute(call, arguments_dtype(&literal, 1));
    return build_constant(call->graph, dtype, argument_literal(call->graph, literal, dtype),
                          call->span);
}

static const Node *apply_size(OpCall *call) {
    const Argument *x = required_operand(call, NULL);
    const Argument *dim = argument_is_size(call->graph, x) ? optional_attribute(call, "dim")
                                                           : required_attribute(call, "dim");
    if (!dim) return build_size(call->graph, argument_size(call->graph, x), call->span);
    const Shape *shape = &argument_alone(call->graph, x)->shape;
    return build_size(call->graph, shape->extents[argument_axis(call->graph, dim, shape->rank)],
                      call->span);
}

static const Node *value_as(OpCall *call, const Argument *argument, DType dtype) {
    return build_cast(call->graph, argument_value(call->graph, argument, dtype), dtype, call->span);
}

static const Node *rank_zero_as(OpCall *call, const Argument *argument, DType dtype) {
    const Node *value = value_as(call, argument, dtype);
    if (value->shape.rank != 0)
        GRAPH_FAIL(call->graph, argument->span, "%s needs a value of rank 0 here", call->name);
    return value;
}

static const Node *fill(Graph *graph, const Node *value, const Shape *shape, Span span) {
    const int8_t no_dims[MAX_RANK] = {0};
    return build_broadcast(graph, value, shape, no_dims, span);
}

static const Node *apply_full(OpCall *call) {
    const Argument *list = optional_attribute(call, "shape");
    Shape shape = shape_from_list(call, list ? list : required_operand(call, "shape"), 0);
    const Argument *value = required_operand(call, "fill_value");
    DType dtype = dtype_attribute(call, arguments_dtype(&value, 1));
    return fill(call->graph, rank_zero_as(call, value, dtype), &shape, call->span);
}

static const Node *apply_iota(OpCall *call) {
    Graph *graph = call->graph;
    Expr length = argument_size(graph, required_operand(call, "length"));
    const Argument *start = optional_operand(call, "start"), *step = optional_operand(call, "step");
    DType dtype = dtype_attribute(call, DTYPE_I64);
    DType wide = dtype_is(dtype, CLASS_NARROW_FLOAT) ? DTYPE_F32 : dtype;
    if (dtype == DTYPE_BOOL) GRAPH_FAIL(graph, call->span, "iota gives numbers, not bool");
    const Node *x = build_cast(graph, build_iota(graph, length, call->span), wide, call->span);
    if (step) x = build_binary(graph, OP_MUL, x, rank_zero_as(call, step, wide), call->span);
    if (start) x = build_binary(graph, OP_ADD, x, rank_zero_as(call, start, wide), call->span);
    return build_cast(graph, x, dtype, call->span);
}

static Draw draw_of(OpCall *call, const char *a, const char *b) {
    Draw draw = {.dtype = dtype_attribute(call, DTYPE_F32)};
    if (!dtype_is(draw.dtype, CLASS_FLOAT))
        GRAPH_FAIL(call->graph, call->span, "%s gives floats, not %s", call->name,
                   dtype_name(draw.dtype));
    DType wide = draw.dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    draw.a = rank_zero_as(call, required_operand(call, a), wide);
    draw.b = rank_zero_as(call, required_operand(call, b), wide);
    draw.seed = rank_zero_as(call, required_operand(call, "rng_seed"), DTYPE_I64);
    draw.offset = rank_zero_as(call, required_operand(call, "rng_offset"), DTYPE_I64);
    draw.shape = shape_from_list(call, required_attribute(call, "shape"), 0);
    return draw;
}

static const Node *apply_uniform(OpCall *call) {
    Draw draw = draw_of(call, "minval", "maxval");
    return build_uniform(call->graph, &draw, call->span);
}

static const Node *apply_normal(OpCall *call) {
    Draw draw = draw_of(call, "mean", "std");
    return build_normal(call->graph, &draw, call->span);
}

/* Pointwise ops */

static const Node *apply_cast(OpCall *call) {
    const Argument *x = required_operand(call, NULL);
    DType exact = x->kind == ARGUMENT_FLOAT   ? DTYPE_F64
                  : x->kind == ARGUMENT_LARGE ? DTYPE_U64
                                              : DTYPE_I64;
    return build_cast(call->graph, argument_value(call->graph, x, exact),
                      required_attribute(call, "dtype")->dtype, call->span);
}

static const Node *apply_bitcast(OpCall *call) {
    const Node *x = argument_alone(call->graph, required_operand(call, NULL));
    return build_bitcast(call->graph, x, required_attribute(call, "dtype")->dtype, call->span);
}

static const Node *apply_pointwise(OpCall *call) {
    uint32_t count = (uint32_t)op_info(call->op)->arity, first_typed = call->op == OP_WHERE;
    const Argument *arguments[MAX_ARITY] = {0};
    const Node *operands[MAX_ARITY] = {0};
    for (uint32_t i = 0; i < count; i++) arguments[i] = required_operand(call, NULL);
    DType dtype = arguments_dtype(arguments + first_typed, count - first_typed);
    for (uint32_t i = 0; i < count; i++)
        operands[i] =
            argument_value(call->graph, arguments[i], i < first_typed ? DTYPE_BOOL : dtype);
    return build_pointwise(call->graph, call->op, operands, call->span);
}

static const Node *apply_stride_order(OpCall *call) {
    const Node *x = tensor_operand(call);
    Node node = unary_node(OP_SET, &x, call->span);
    node.attributes.ordered = true;
    axis_order_attribute(call, "stride_order", x, x->shape.rank, node.attributes.dims);
    return build_node(call->graph, &node);
}

static const Node *apply_truediv(OpCall *call) {
    const Node *quotient = apply_pointwise(call);
    if (!dtype_is(quotient->dtype, CLASS_FLOAT))
        GRAPH_FAIL(call->graph, call->span, "truediv takes floats, not %s; cast the operands first",
                   dtype_name(quotient->dtype));
    return quotient;
}

static const Node *with(OpCall *call, Op op, const Node *x, const Argument *other) {
    return build_binary(call->graph, op, x, argument_value(call->graph, other, x->dtype),
                        call->span);
}

static const Node *choose(OpCall *call, const Node *condition, const Node *a, const Node *b) {
    const Node *operands[MAX_ARITY] = {condition, a, b};
    return build_pointwise(call->graph, OP_WHERE, operands, call->span);
}

static const Node *apply_clamp(OpCall *call) {
    const Node *x = tensor_operand(call);
    const Argument *low = optional_operand(call, "min"), *high = optional_operand(call, "max");
    if (!low) low = optional_attribute(call, "lo");
    if (!high) high = optional_attribute(call, "hi");
    if (low) x = with(call, OP_MAXIMUM, x, low);
    return high ? with(call, OP_MINIMUM, x, high) : x;
}

static const Node *apply_threshold(OpCall *call) {
    const Node *x = tensor_operand(call),
               *below = with(call, OP_LE, x, required_operand(call, "threshold"));
    return choose(call, below,
                  argument_value(call->graph, required_operand(call, "value"), x->dtype), x);
}

static const Node *apply_triu(OpCall *call) {
    Graph *graph = call->graph;
    const Node *x = tensor_operand(call);
    if (x->shape.rank < 2) GRAPH_FAIL(graph, call->span, "triu needs a rank of at least 2");
    const Expr *sides = &x->shape.extents[x->shape.rank - 2];
    Shape tall = {2, {sides[0], expr_constant(graph->exprs, 1)}};
    const Node *row =
        build_reshape(graph, build_iota(graph, sides[0], call->span), &tall, call->span);
    const Node *column = build_iota(graph, sides[1], call->span);
    const Argument *diagonal = optional_operand(call, "diagonal");
    const Node *distance = build_binary(graph, OP_SUB, column, row, call->span);
    const Node *least = diagonal ? rank_zero_as(call, diagonal, DTYPE_I64) : zero_like(call, row);
    const Node *kept = build_binary(graph, OP_GE, distance, least, call->span);
    return choose(call, kept, x, zero_like(call, x));
}

/* Views */

static const Node *apply_broadcast_in_dim(OpCall *call) {
    const Node *x = tensor_operand(call);
    Shape shape = shape_from_list(call, required_attribute(call, "shape"), 0);
    int8_t dims[MAX_RANK] = {0};
    axis_order_attribute(call, "broadcast_dims", x, shape.rank, dims);
    return build_broadcast(call->graph, x, &shape, dims, call->span);
}

static const Node *apply_broadcast(OpCall *call) {
    const Node *x = tensor_operand(call);
    const Argument *list = required_attribute(call, "is_broadcast_dim");
    argument_expect_list(call->graph, list, MAX_RANK);
    Shape shape = {.rank = (int)list->count};
    int8_t dims[MAX_RANK] = {0};
    int kept = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        bool is_new = argument_bool(call->graph, &list->items[axis]);
        shape.extents[axis] =
            is_new ? expr_constant(call->graph->exprs, 1) : x->shape.extents[kept];
        if (!is_new) dims[kept++] = (int8_t)axis;
    }
    if (kept != x->shape.rank)
        GRAPH_FAIL(call->graph, list->span,
                   "is_broadcast_dim needs one false for each of the %d axes", x->shape.rank);
    return build_broadcast(call->graph, x, &shape, dims, call->span);
}

static const Node *apply_expand(OpCall *call) {
    const Node *x = tensor_operand(call);
    const Argument *list = required_attribute(call, "shape");
    Shape shape = shape_from_list(call, list, MAX_RANK);
    int8_t dims[MAX_RANK] = {0};
    int added = shape.rank - x->shape.rank;
    if (added < 0) GRAPH_FAIL(call->graph, list->span, "expand cannot lower the rank");
    for (int axis = 0; axis < shape.rank; axis++) {
        if (axis >= added) dims[axis - added] = (int8_t)axis;
        if (shape.extents[axis]) continue;
        if (axis < added)
            GRAPH_FAIL(call->graph, list->items[axis].span, "a new axis cannot be -1");
        shape.extents[axis] = x->shape.extents[axis - added];
    }
    return build_broadcast(call->graph, x, &shape, dims, call->span);
}

static const Node *apply_permute(OpCall *call) {
    const Node *x = tensor_operand(call);
    int8_t dims[MAX_RANK] = {0};
    axis_order_attribute(call, "dims", x, x->shape.rank, dims);
    return build_permute(call->graph, x, dims, call->span);
}

static const Node *apply_reshape(OpCall *call) {
    const Node *x = tensor_operand(call);
    const Argument *list = optional_attribute(call, "new_shape");
    Shape shape = shape_from_list(call, list ? list : required_attribute(call, "shape"), 1);
    return build_reshape(call->graph, x, &shape, call->span);
}

static const Node *apply_squeeze(OpCall *call) {
    const Node *x = tensor_operand(call);
    Axes axes = axes_from_list(call, required_attribute(call, "dims"), x->shape.rank, NULL);
    Expr one = expr_constant(call->graph->exprs, 1);
    bool expanded = flag_attribute(call, "squeeze_expanded");
    for (int axis = 0; expanded && axis < x->shape.rank; axis++)
        if (has_axis(axes, axis)) x = build_slice(call->graph, x, axis, NULL, one, 1, call->span);
    return build_squeeze(call->graph, x, axes, call->span);
}

static const Node *apply_slice(OpCall *call) {
    const Node *x = tensor_operand(call);
    int dim = argument_axis(call->graph, required_attribute(call, "dim"), x->shape.rank);
    Expr start = size_or_null(call, optional_attribute(call, "start"));
    Expr stop = size_or_null(call, optional_attribute(call, "stop"));
    const Argument *step = optional_attribute(call, "step");
    return build_slice(call->graph, x, dim, start, stop, step ? argument_int(call->graph, step) : 1,
                       call->span);
}

static const Node *apply_flip(OpCall *call) {
    const Node *x = tensor_operand(call);
    Axes axes = axes_from_list(call, required_attribute(call, "dims"), x->shape.rank, NULL);
    return build_flip(call->graph, x, axes, call->span);
}

static const Node *apply_cat(OpCall *call) {
    Graph *graph = call->graph;
    VEC(const Node *) pieces = {0};
    for (const Argument *next = required_operand(call, NULL); next;
         next = optional_operand(call, NULL)) {
        bool is_list = next->kind == ARGUMENT_LIST;
        for (uint32_t i = 0; i < (is_list ? next->count : 1); i++)
            VEC_PUSH(graph->cx, pieces, argument_alone(graph, is_list ? &next->items[i] : next));
        require_count(graph, pieces.count, FW_MAX_OPERANDS, "an op's operands", next->span);
    }
    if (pieces.count == 0) GRAPH_FAIL(graph, call->span, "cat needs at least one operand");
    const Argument *dim = optional_attribute(call, "dim"),
                   first_axis = {ARGUMENT_INT, .span = call->span};
    int axis = argument_axis(graph, dim ? dim : &first_axis, pieces.items[0]->shape.rank);
    return build_cat(graph, pieces.items, pieces.count, axis, call->span);
}

static const Node *apply_pad(OpCall *call) {
    Graph *graph = call->graph;
    const Node *x = tensor_operand(call);
    const Argument *widths = required_attribute(call, "pad_widths"),
                   *given = optional_operand(call, "value");
    argument_expect_list(graph, widths, 2 * (uint32_t)x->shape.rank);
    if (widths->count % 2) GRAPH_FAIL(graph, widths->span, "pad_widths holds pairs of widths");
    for (uint32_t i = 0; i < widths->count; i += 2) {
        Expr before = argument_size(graph, &widths->items[i]);
        Expr after = argument_size(graph, &widths->items[i + 1]);
        if (expr_is(before, 0) && expr_is(after, 0)) continue;
        const Node *value = given ? argument_value(graph, given, x->dtype) : zero_like(call, x);
        x = build_pad(graph, x, value, x->shape.rank - 1 - (int)i / 2, before, after, call->span);
    }
    return x;
}

/* Reductions */

static Axes reduced_axes(OpCall *call, const Node *x) {
    const Argument *list = optional_attribute(call, "dims");
    if (!list) list = optional_attribute(call, "dim");
    if (!list) return all_axes(x->shape.rank);
    Axes axes = axes_from_list(call, list, x->shape.rank, NULL);
    if (!axes)
        GRAPH_FAIL(call->graph, list->span, "dims is empty; leave it out to reduce all axes");
    return axes;
}

static const Node *apply_reduction(OpCall *call) {
    const Node *x = tensor_operand(call);
    if (call->op == OP_SUM || call->op == OP_PROD)
        x = build_cast(call->graph, x, dtype_attribute(call, x->dtype), call->span);
    double correction = 0;
    if (call->op == OP_VAR) {
        const Argument *given = optional_attribute(call, "correction");
        correction = given ? argument_literal(call->graph, given, DTYPE_F64).f : 1;
    }
    Axes axes = reduced_axes(call, x);
    return build_reduction(call->graph, call->op, x, axes, flag_attribute(call, "keepdim"),
                           correction, call->span);
}

static const Node *apply_scan(OpCall *call) {
    const Node *x = tensor_operand(call);
    if (call->op == OP_CUMSUM || call->op == OP_CUMPROD)
        x = build_cast(call->graph, x, dtype_attribute(call, x->dtype), call->span);
    require_accepted(call->graph, call->op, x->dtype, call->span);
    Node node = unary_node(call->op, &x, call->span);
    node.attributes.dim =
        argument_axis(call->graph, required_attribute(call, "dim"), x->shape.rank);
    return build_node(call->graph, &node);
}

static const Node *apply_var_mean(OpCall *call) {
    const Node *var = apply_reduction(call);
    call->more[0] = build_reduction(call->graph, OP_MEAN, var->operands[0], var->attributes.axes,
                                    var->attributes.keepdim, 0, call->span);
    return var;
}

static const Node *apply_welford(OpCall *call) {
    Graph *graph = call->graph;
    Span span = call->span;
    const Node *mean = apply_reduction(call), *x = mean->operands[0];
    Axes axes = mean->attributes.axes;
    const Node *squares = build_squared_deviations(graph, x, axes, mean->attributes.keepdim, span);
    call->more[0] = build_cast(graph, squares, x->dtype, span);
    const Node *count = build_size(graph, shape_count(graph->exprs, &x->shape, axes), span);
    call->more[1] = fill(graph, count, &mean->shape, span);
    return mean;
}

/* Indexing */

static Indexing indexing_along(OpCall *call, int dim) {
    const Argument *wrap = optional_attribute(call, "wrap");
    return (Indexing){dim, .wraps = !wrap || argument_bool(call->graph, wrap)};
}

static Indexing indexing(OpCall *call, const Node *x) {
    const Argument *dim = required_attribute(call, "dim");
    return indexing_along(call, argument_axis(call->graph, dim, x->shape.rank));
}

static const Node *indices(OpCall *call) {
    return argument_value(call->graph, required_operand(call, "index"), DTYPE_I64);
}

/* The indices of an op that selects whole rows, along `dim=` or several `dims=`. */
static const Node *row_indices(OpCall *call, const Node *x, Indexing *how) {
    const Argument *dims = optional_attribute(call, "dims");
    if (!dims) {
        *how = indexing(call, x);
        return indices(call);
    }
    int8_t order[MAX_RANK];
    Axes axes = axes_from_list(call, dims, x->shape.rank, order);
    if (!axes) GRAPH_FAIL(call->graph, dims->span, "%s needs an axis to index", call->name);
    int count = __builtin_popcount(axes);
    *how = indexing_along(call, __builtin_ctz(axes));
    how->axes = count > 1 ? axes : 0;
    if (flag_attribute(call, "flat") || count == 1) return indices(call);
    const Node *by_axis[MAX_RANK];
    for (int i = 0; i < count; i++)
        by_axis[order[i]] = argument_value(call->graph, required_operand(call, NULL), DTYPE_I64);
    const Node *flat = build_flat_index(call->graph, x, by_axis, *how, call->span);
    how->wraps = false;
    return flat;
}

static const Node *apply_gather(OpCall *call) {
    const Node *x = tensor_operand(call), *index = indices(call);
    return build_gather(call->graph, x, index, indexing(call, x), call->span);
}

static const Node *apply_take_along_axis(OpCall *call) {
    const Node *x = tensor_operand(call), *index = indices(call);
    return build_take_along_axis(call->graph, x, index, indexing(call, x), call->span);
}

static const Node *apply_index_select(OpCall *call) {
    Indexing how;
    const Node *x = tensor_operand(call), *index = row_indices(call, x, &how);
    return build_take(call->graph, x, index, how, call->span);
}

static const Node *apply_embedding(OpCall *call) {
    const Node *index = tensor_operand(call), *weight = tensor_operand(call);
    if (weight->shape.rank != 2)
        GRAPH_FAIL(call->graph, call->span, "%s takes indices, and then a weight of rank 2",
                   call->name);
    return build_take(call->graph, weight, index, indexing_along(call, 0), call->span);
}

static const Node *apply_scatter(OpCall *call) {
    const Node *x = tensor_operand(call);
    Indexing how = call->op == OP_SCATTER ? indexing(call, x) : (Indexing){0};
    const Node *index = call->op == OP_SCATTER ? indices(call) : row_indices(call, x, &how);
    const Node *operands[] = {x, index,
                              argument_value(call->graph, required_operand(call, "src"), x->dtype)};
    how.unique = flag_attribute(call, "unique");
    how.adds = strcmp(call->name, op_name(call->op)) != 0;
    return build_scatter(call->graph, call->op, operands, how, call->span);
}

/* Sorting */

static const Node *apply_sort(OpCall *call) {
    Graph *graph = call->graph;
    const Node *x = tensor_operand(call);
    int dim = argument_axis(graph, required_attribute(call, "dim"), x->shape.rank);
    if (call->op == OP_SORT)
        return build_sort(graph, x, dim, NULL, flag_attribute(call, "descending"), call->span);
    const Argument *largest = optional_attribute(call, "largest");
    Expr count = argument_size(graph, required_attribute(call, "k"));
    return build_sort(graph, x, dim, count, !largest || argument_bool(graph, largest), call->span);
}

/* Matrix products */

static const Node *optional_bias(OpCall *call) {
    const Argument *bias = optional_operand(call, "bias");
    return bias ? argument_alone(call->graph, bias) : NULL;
}

static const Node *apply_matmul(OpCall *call) {
    const Node *a = tensor_operand(call), *b = tensor_operand(call);
    return build_matmul(call->graph, a, b, optional_bias(call), call->span);
}

static const Node *apply_linear(OpCall *call) {
    const Node *x = tensor_operand(call), *weight = tensor_operand(call);
    if (weight->shape.rank > 2)
        GRAPH_FAIL(call->graph, call->span, "linear needs a weight of rank 1 or 2");
    if (weight->shape.rank == 2)
        weight = build_permute(call->graph, weight, (const int8_t[MAX_RANK]){1, 0}, call->span);
    return build_matmul(call->graph, x, weight, optional_bias(call), call->span);
}

/* The lengths and the mask may also follow v, as they must from the C builder, whose attributes
 * cannot name a computed value. Their dtypes tell them apart. */
static void take_lengths_and_mask(OpCall *call, Attention *attention) {
    const Argument *lengths = optional_attribute(call, "key_lengths"),
                   *mask = optional_attribute(call, "mask");
    for (const Argument *next; (next = optional_operand(call, NULL));) {
        bool counts = dtype_is(arguments_dtype(&next, 1), CLASS_INT);
        if (counts ? lengths : mask)
            GRAPH_FAIL(call->graph, next->span, "attention is given %s twice",
                       counts ? "key_lengths" : "a mask");
        *(counts ? &lengths : &mask) = next;
    }
    if (lengths) attention->lengths = argument_alone(call->graph, lengths);
    if (mask) attention->mask = argument_alone(call->graph, mask);
}

static const Node *apply_attention(OpCall *call) {
    const Node *q = tensor_operand(call), *k = tensor_operand(call), *v = tensor_operand(call);
    const Argument *causal = optional_attribute(call, "causal"),
                   *scale = optional_attribute(call, "scale");
    Attention attention = {q, k, v, .has_scale = scale != NULL};
    take_lengths_and_mask(call, &attention);
    if (causal) attention.causal = (Causal)causal->number.i;
    if (scale && scale->kind != ARGUMENT_FLOAT && scale->kind != ARGUMENT_INT)
        GRAPH_FAIL(
            call->graph, scale->span,
            "attention: the scale must be a literal number; for any other, multiply q by it");
    if (scale) attention.scale = argument_literal(call->graph, scale, DTYPE_F64).f;
    const Node *result = build_attention(call->graph, &attention, call->span);
    call->first_only = !flag_attribute(call, "lse");
    return result;
}

static const Node *apply_tmem(OpCall *call) {
    const Node *operands[MAX_ARITY] = {0};
    for (int i = 0; i < op_info(call->op)->arity; i++) operands[i] = tensor_operand(call);
    return build_tmem(call->graph, call->op, operands, call->span);
}

typedef struct {
    const char *name;
    const Node *(*apply)(OpCall *);
    Op op;
} Spelling;

/* Pointwise ops and reductions that are not here take their rows of the op table. */
static const Spelling spellings[] = {
    {"constant", apply_constant, OP_CONSTANT},
    {"size", apply_size, OP_SIZE},
    {"full", apply_full, OP_BROADCAST},
    {"iota", apply_iota, OP_IOTA},
    {"uniform", apply_uniform, OP_PHILOX},
    {"normal", apply_normal, OP_PHILOX},
    {"cast", apply_cast, OP_CAST},
    {"bitcast", apply_bitcast, OP_BITCAST},
    {"stride_order", apply_stride_order, OP_SET},
    {"truediv", apply_truediv, OP_DIV},
    {"mod", apply_pointwise, OP_FMOD},
    {"clamp", apply_clamp, OP_MINIMUM},
    {"threshold", apply_threshold, OP_WHERE},
    {"triu", apply_triu, OP_WHERE},
    {"broadcast_in_dim", apply_broadcast_in_dim, OP_BROADCAST},
    {"broadcast", apply_broadcast, OP_BROADCAST},
    {"expand", apply_expand, OP_BROADCAST},
    {"permute", apply_permute, OP_PERMUTE},
    {"reshape", apply_reshape, OP_RESHAPE},
    {"squeeze", apply_squeeze, OP_SQUEEZE},
    {"slice", apply_slice, OP_SLICE},
    {"flip", apply_flip, OP_FLIP},
    {"cat", apply_cat, OP_CAT},
    {"pad", apply_pad, OP_PAD},
    {"var_mean", apply_var_mean, OP_VAR},
    {"welford", apply_welford, OP_MEAN},
    {"cumsum", apply_scan, OP_CUMSUM},
    {"cumprod", apply_scan, OP_CUMPROD},
    {"cummax", apply_scan, OP_CUMMAX},
    {"cummin", apply_scan, OP_CUMMIN},
    {"logcumsumexp", apply_scan, OP_LOGCUMSUMEXP},
    {"gather", apply_gather, OP_GATHER},
    {"take_along_axis", apply_take_along_axis, OP_GATHER},
    {"index_select", apply_index_select, OP_GATHER},
    {"select", apply_index_select, OP_GATHER},
    {"embedding", apply_embedding, OP_GATHER},
    {"embedding_fwd", apply_embedding, OP_GATHER},
    {"scatter", apply_scatter, OP_SCATTER},
    {"index_copy", apply_scatter, OP_INDEX_COPY},
    {"scatter_add", apply_scatter, OP_SCATTER},
    {"index_add", apply_scatter, OP_INDEX_COPY},
    {"sort", apply_sort, OP_SORT},
    {"topk", apply_sort, OP_TOPK},
    {"matmul", apply_matmul, OP_MATMUL},
    {"linear", apply_linear, OP_MATMUL},
    {"attention", apply_attention, OP_ATTENTION},
    {"tmem_probe", apply_tmem, OP_TMEM_PROBE},
    {"tmem_matmul", apply_tmem, OP_TMEM_MATMUL},
    {"tmem_chain", apply_tmem, OP_TMEM_CHAIN},
};

static Spelling find_spelling(Graph *graph, const char *name, Span span) {
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (strcmp(spellings[i].name, name) == 0) return spellings[i];
    for (int i = 0; i < OP_COUNT; i++) {
        Op op = (Op)i;
        bool is_plain = op_is_pointwise(op) || op_kind(op) == KIND_REDUCTION;
        if (!is_plain || strcmp(op_name(op), name) != 0) continue;
        return (Spelling){name, op_is_pointwise(op) ? apply_pointwise : apply_reduction, op};
    }
    GRAPH_FAIL(graph, span, "unknown op '%s'", name);
}

Argument apply_op(Graph *graph, const char *name, Span name_span, const Arguments *arguments,
                  Span span) {
    Spelling spelling = find_spelling(graph, name, name_span);
    OpCall call = {graph, name,      spelling.op,
                   span,  arguments, .taken = NEW_ARRAY(graph->cx, bool, arguments->count)};
    const Node *first = spelling.apply(&call);
    for (uint32_t k = 1; k < op_result_count(call.op) && !call.first_only; k++) {
        const Node result = result_node(&first, k);
        call.more[k - 1] = build_node(graph, &result);
    }
    refuse_leftovers(&call);
    require_op_count(graph, span);
    if (!call.more[0]) return value_argument(first, span);
    Arguments results = {0};
    VEC_PUSH(graph->cx, results, value_argument(first, span));
    for (size_t i = 0; i < COUNT_OF(call.more) && call.more[i]; i++)
        VEC_PUSH(graph->cx, results, value_argument(call.more[i], span));
    return (Argument){ARGUMENT_RESULTS, span, .items = results.items, .count = results.count};
}

void apply_update(Graph *graph, const Argument *destination, const Argument *value, Span span) {
    const Node *target = argument_alone(graph, destination);
    const Node *node = argument_value(graph, value, target->dtype);
    if (value->kind != ARGUMENT_VALUE && target->shape.rank > 0)
        node = fill(graph, node, &target->shape, value->span);
    build_update(graph, target, node, span);
}
