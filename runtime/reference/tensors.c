/* Every op visits the elements of its result in row-major order. A view says, for the coordinates
 * of one element, where that element comes from. */
#include "runtime/reference/tensors.h"

#include "ir/index/tape.h"
#include "runtime/reference/scalar.h"

#include <math.h>
#include <string.h>

/* Shapes */

static void broadcast_shapes(Context *cx, const Node *node, const Value *values, View *result) {
    for (int axis = 0; axis < result->rank; axis++) result->shape[axis] = 1;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        const View *operand = operand_view(node, values, i);
        REQUIRE(cx, operand->rank <= result->rank);
        int64_t *extents = result->shape + (result->rank - operand->rank);
        for (int axis = 0; axis < operand->rank; axis++) {
            if (extents[axis] == 1) extents[axis] = operand->shape[axis];
            REQUIRE(cx, operand->shape[axis] == extents[axis] || operand->shape[axis] == 1);
        }
    }
}

/* Python's rule: a negative bound counts from the end, and then any bound is clipped. */
static int64_t slice_bound(int64_t bound, int64_t extent, bool backwards) {
    if (bound < 0) bound += extent;
    if (bound < 0) return backwards ? -1 : 0;
    if (bound >= extent) return backwards ? extent - 1 : extent;
    return bound;
}

static void slice_shape(Context *cx, const Attributes *slice, const int64_t *sizes,
                        const View *operand, Value *value) {
    bool backwards = slice->step < 0;
    int64_t extent = operand->shape[slice->dim];
    int64_t start = backwards ? extent - 1 : 0, stop = backwards ? -1 : extent;
    if (slice->start) start = slice_bound(expr_value(cx, slice->start, sizes), extent, backwards);
    if (slice->stop) stop = slice_bound(expr_value(cx, slice->stop, sizes), extent, backwards);
    bool empty = backwards ? start <= stop : start >= stop;
    int64_t last = backwards ? stop + 1 : stop - 1;
    memcpy(value->view.shape, operand->shape, sizeof operand->shape);
    value->view.shape[slice->dim] = empty ? 0 : (last - start) / slice->step + 1;
    value->shift = start;
}

static void drop_axes(const View *operand, Axes axes, bool keep_as_one, View *result) {
    result->rank = 0;
    for (int axis = 0; axis < operand->rank; axis++)
        if (!has_axis(axes, axis) || keep_as_one)
            result->shape[result->rank++] = has_axis(axes, axis) ? 1 : operand->shape[axis];
}

static void require_same_beside(Context *cx, int free_axis, const View *a, const View *b) {
    REQUIRE(cx, a->rank == b->rank);
    for (int axis = 0; axis < a->rank; axis++)
        REQUIRE(cx, axis == free_axis || a->shape[axis] == b->shape[axis]);
}

/* `value` arrives with the graph's shape, and keeps the extents that only the graph can give. */
static void view_shape(Context *cx, const Node *node, const int64_t *sizes, const Value *values,
                       Value *value) {
    const Attributes *attributes = &node->attributes;
    const View *operand = operand_view(node, values, 0);
    View *result = &value->view;
    if (node->op == OP_BROADCAST) {
        for (int axis = 0; axis < operand->rank; axis++)
            if (operand->shape[axis] != 1)
                result->shape[attributes->dims[axis]] = operand->shape[axis];
    } else if (node->op == OP_PERMUTE) {
        for (int axis = 0; axis < operand->rank; axis++)
            result->shape[axis] = operand->shape[attributes->dims[axis]];
    } else if (node->op == OP_RESHAPE) {
        REQUIRE(cx, view_elements(result) == view_elements(operand));
    } else if (node->op == OP_SQUEEZE) {
        drop_axes(operand, attributes->axes, false, result);
        REQUIRE(cx, view_elements(result) == view_elements(operand));
    } else if (node->op == OP_SLICE) {
        slice_shape(cx, attributes, sizes, operand, value);
    } else if (node->op == OP_CAT) {
        result->shape[attributes->dim] = 0;
        for (uint32_t i = 0; i < node->operand_count; i++) {
            const View *part = operand_view(node, values, i);
            require_same_beside(cx, attributes->dim, result, part);
            result->shape[attributes->dim] += part->shape[attributes->dim];
        }
    } else if (node->op == OP_PAD) {
        require_same_beside(cx, attributes->dim, result, operand);
        value->shift = -expr_value(cx, attributes->before, sizes);
    } else {
        REQUIRE(cx, node->op == OP_FLIP);
        memcpy(result->shape, operand->shape, sizeof operand->shape);
    }
}

static void product_shape(Context *cx, const Node *node, const Value *values, View *result) {
    View a = *operand_view(node, values, 0);
    const View *b = operand_view(node, values, 1);
    int last = a.rank - 1;
    memcpy(result->shape, a.shape, sizeof a.shape);
    result->shape[last] = b->shape[last];
    a.shape[last - 1] = a.shape[last];
    require_same_beside(cx, last, &a, b);
}

static void compound_shape(Context *cx, const Node *node, const Value *values, Value *value) {
    View *result = &value->view;
    value->later = NEW_ARRAY(cx, View, op_result_count(node->op) - 1);
    memcpy(result->shape, operand_view(node, values, 0)->shape, sizeof(int64_t) * result->rank);
    if (node->op == OP_TMEM_PROBE) return;
    if (node->op == OP_TMEM_MATMUL) {
        product_shape(cx, node, values, result);
        return;
    }
    const View *q = operand_view(node, values, ATTENTION_Q);
    const View *k = operand_view(node, values, ATTENTION_K);
    const View *v = operand_view(node, values, ATTENTION_V);
    int last = result->rank - 1;
    require_same_beside(cx, last, k, v);
    result->shape[last] = v->shape[last];
    if (node->op == OP_TMEM_CHAIN) {
        require_same_beside(cx, last - 1, q, k);
        return;
    }
    REQUIRE(cx, q->shape[0] == k->shape[0] && q->shape[3] == k->shape[3]);
    REQUIRE(cx, q->shape[1] == 0 || (k->shape[1] > 0 && q->shape[1] % k->shape[1] == 0));
    value->later[0].dtype = attention_wide_dtype(node);
    drop_axes(q, 1u << last, false, &value->later[0]);
}

static void sort_shape(Context *cx, const Node *node, const Value *values, Value *value) {
    const View *x = operand_view(node, values, 0);
    int dim = node->attributes.dim;
    require_same_beside(cx, node->op == OP_TOPK ? dim : -1, x, &value->view);
    REQUIRE(cx, value->view.shape[dim] <= x->shape[dim]);
    value->later = context_copy(cx, &value->view, 1, sizeof(View));
    value->later->dtype = DTYPE_I64;
}

void reference_shape(Context *cx, const Node *node, const int64_t *sizes, Value *values) {
    View declared = {.dtype = node->dtype, .rank = node->shape.rank};
    for (int axis = 0; axis < declared.rank; axis++) {
        declared.shape[axis] = expr_value(cx, node->shape.extents[axis], sizes);
        REQUIRE(cx, declared.shape[axis] >= 0);
    }
    Value *value = &values[node->id];
    value->view = declared;
    switch (op_kind(node->op)) {
    case KIND_SOURCE: break;
    case KIND_SCAN:
    case KIND_POINTWISE:
    case KIND_PREDICATE: broadcast_shapes(cx, node, values, &value->view); break;
    case KIND_VIEW: view_shape(cx, node, sizes, values, value); break;
    case KIND_REDUCTION:
        drop_axes(operand_view(node, values, 0), node->attributes.axes, node->attributes.keepdim,
                  &value->view);
        break;
    case KIND_INDEXING:
        memcpy(value->view.shape, operand_view(node, values, node->op == OP_GATHER)->shape,
               sizeof declared.shape);
        break;
    case KIND_SORT: sort_shape(cx, node, values, value); break;
    case KIND_PRODUCT: product_shape(cx, node, values, &value->view); break;
    case KIND_COMPOUND: compound_shape(cx, node, values, value); break;
    case KIND_RESULT: value->view = *picked_view(node, values); break;
    }
    if (value->view.rank != declared.rank ||
        memcmp(value->view.shape, declared.shape, sizeof(int64_t) * declared.rank) != 0) {
        Text found = {.cx = cx};
        text_integers(&found, value->view.shape, value->view.rank);
        fail(cx, FW_ERR_INTERNAL, "the reference gives this %s the shape %s, but the graph has %s",
             op_name(node->op), text_string(&found), type_string(cx, node->dtype, &node->shape));
    }
    view_make_row_major(&value->view);
}

/* Pointwise ops */

static View broadcast_to(const View *operand, const View *result) {
    View wide = *result;
    wide.data = operand->data;
    wide.dtype = operand->dtype;
    for (int axis = 0; axis < wide.rank; axis++) {
        int own = axis - (wide.rank - operand->rank);
        wide.strides[axis] = own < 0 || operand->shape[own] == 1 ? 0 : operand->strides[own];
    }
    return wide;
}

static void copy_element(DType dtype, char *to, const char *from) {
    if (dtype == DTYPE_BOOL)
        *to = (char)(*from != 0);
    else
        memcpy(to, from, dtype_bytes(dtype));
}

void reference_pointwise(const Node *node, const Value *values) {
    const View *result = &values[node->id].view;
    uint32_t count = node->operand_count;
    DType dtype = node->operands[count - 1]->dtype;
    /* These keep every bit, even of a NaN. */
    bool moves = node->op == OP_BITCAST || node->op == OP_WHERE || node->op == OP_SET ||
                 node->op == OP_SEGMENT_SET;
    View operands[MAX_ARITY];
    Scalar scalars[MAX_ARITY] = {0};
    for (uint32_t i = 0; i < count; i++)
        operands[i] = broadcast_to(operand_view(node, values, i), result);
    FOR_EACH_INDEX (index, result) {
        for (uint32_t i = 0; i < count; i++)
            scalars[i] = scalar_load(operands[i].dtype, view_at(&operands[i], index));
        if (moves) {
            int source = node->op != OP_WHERE ? 0 : scalars[0].i ? 1 : 2;
            copy_element(node->dtype, view_at(result, index), view_at(&operands[source], index));
            continue;
        }
        Scalar value = node->op == OP_CAST ? reference_cast(dtype, node->dtype, scalars[0])
                                           : reference_apply(node->op, dtype, scalars);
        scalar_store(node->dtype, value, view_at(result, index));
    }
}

/* Views */

/* Turns the coordinates of one of a view's elements into those that it has in an operand, and
 * returns that operand. */
static const Node *trace_back(const Node *node, const Value *values, int64_t *index) {
    const Attributes *attributes = &node->attributes;
    const Value *value = &values[node->id];
    const View *operand = operand_view(node, values, 0);
    int64_t own[MAX_RANK], *along = &index[attributes->dim];
    memcpy(own, index, sizeof own);
    uint32_t position = 0;
    if (node->op == OP_BROADCAST) {
        for (int axis = 0; axis < operand->rank; axis++)
            index[axis] = operand->shape[axis] == 1 ? 0 : own[attributes->dims[axis]];
    } else if (node->op == OP_PERMUTE) {
        for (int axis = 0; axis < operand->rank; axis++) index[attributes->dims[axis]] = own[axis];
    } else if (node->op == OP_RESHAPE || node->op == OP_SQUEEZE) {
        int64_t flat = 0;
        for (int axis = 0; axis < value->view.rank; axis++)
            flat = flat * value->view.shape[axis] + own[axis];
        for (int axis = operand->rank - 1; axis >= 0; axis--) {
            index[axis] = flat % operand->shape[axis];
            flat /= operand->shape[axis];
        }
    } else if (node->op == OP_SLICE) {
        *along = value->shift + *along * attributes->step;
    } else if (node->op == OP_FLIP) {
        for (int axis = 0; axis < operand->rank; axis++)
            if (has_axis(attributes->axes, axis))
                index[axis] = operand->shape[axis] - 1 - own[axis];
    } else if (node->op == OP_CAT) {
        while (*along >= operand->shape[attributes->dim]) {
            *along -= operand->shape[attributes->dim];
            operand = operand_view(node, values, ++position);
        }
    } else {
        *along += value->shift;
        if (*along < 0 || *along >= operand->shape[attributes->dim]) position = 1; /* the fill */
    }
    return node->operands[position];
}

void reference_view(const Node *node, const Value *values) {
    const View *result = &values[node->id].view;
    FOR_EACH_INDEX (index, result) {
        int64_t from[MAX_RANK];
        memcpy(from, index, sizeof from);
        const View *source = &values[trace_back(node, values, from)->id].view;
        copy_element(node->dtype, view_at(result, index), view_at(source, from));
    }
}

void reference_copy(const View *to, const View *from) {
    FOR_EACH_INDEX (index, to) {
        copy_element(to->dtype, view_at(to, index), view_at(from, index));
    }
}

void reference_update(const Update *update, const Value *values, const View *input) {
    const View *value = &values[update->value->id].view;
    FOR_EACH_INDEX (index, value) {
        int64_t to[MAX_RANK];
        memcpy(to, index, sizeof to);
        for (const Node *node = update->destination; node->op != OP_INPUT;)
            node = trace_back(node, values, to);
        copy_element(value->dtype, view_at(input, to), view_at(value, index));
    }
}

/* Indexing */

/* Sets an element's coordinates along these axes from its position among them. Gives false if
 * there is no such position. */
static bool name_element(const View *x, Axes axes, int64_t position, int64_t *index) {
    if (position < 0) return false;
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        if (!has_axis(axes, axis)) continue;
        if (x->shape[axis] == 0) return false;
        index[axis] = position % x->shape[axis];
        position /= x->shape[axis];
    }
    return position == 0;
}

/* By element: the sum of the floats that a scatter adds to it. NULL for any other op. */
static long double *begin_sums(Context *cx, const Node *node, const View *result) {
    if (!node->attributes.adds || dtype_is(node->dtype, CLASS_BITS)) return NULL;
    long double *sums = NEW_ARRAY(cx, long double, (size_t)view_elements(result));
    for (int64_t i = 0; i < view_elements(result); i++) sums[i] = -0.0L;
    return sums;
}

static void add_element(const View *result, const View *x, const int64_t *index, long double *sums,
                        const char *term) {
    DType dtype = result->dtype;
    char *to = view_at(result, index);
    Scalar pair[MAX_ARITY] = {scalar_load(dtype, sums ? view_at(x, index) : to),
                              scalar_load(dtype, term)};
    if (sums) {
        long double *sum = &sums[(to - (char *)result->data) / dtype_bytes(dtype)];
        *sum += pair[1].f;
        pair[1].f = (double)*sum;
    }
    scalar_store(dtype, reference_apply(OP_ADD, dtype, pair), to);
}

void reference_index(Context *cx, const Node *node, const Value *values, IndexFault *fault) {
    const View *result = &values[node->id].view, *x = operand_view(node, values, 0);
    const View *indices = operand_view(node, values, 1);
    const View *moved = operand_view(node, values, node->op == OP_INDEX_COPY ? 2 : 1);
    int dim = node->attributes.dim;
    bool wraps = !node->attributes.no_wrap && dtype_is(indices->dtype, CLASS_SIGNED);
    int64_t extent = 1;
    for (int axis = 0; axis < x->rank; axis++)
        if (has_axis(indexed_axes(node), axis)) extent *= x->shape[axis];
    if (node->op == OP_GATHER)
        memset(result->data, 0, (size_t)view_elements(result) * dtype_bytes(node->dtype));
    else
        reference_copy(result, x);
    long double *sums = begin_sums(cx, node, result);
    REQUIRE(cx, x->rank > 0 && x->rank <= MAX_RANK);
    FOR_EACH_INDEX (index, moved) {
        int64_t named[MAX_RANK];
        memcpy(named, index, sizeof named);
        const char *given = view_at(indices, node->op == OP_INDEX_COPY ? &index[dim] : index);
        int64_t at = scalar_load(indices->dtype, given).i;
        int64_t position = at < 0 && wraps ? at + extent : at;
        if (!name_element(x, indexed_axes(node), position, named)) {
            uint32_t op = span_fault(node->span);
            if (!fault->op || op < fault->op) *fault = (IndexFault){at, extent, .op = op};
        } else if (node->op == OP_GATHER) {
            copy_element(node->dtype, view_at(result, index), view_at(x, named));
        } else if (node->attributes.adds) {
            add_element(result, x, named, sums, view_at(operand_view(node, values, 2), index));
        } else {
            copy_element(node->dtype, view_at(result, named),
                         view_at(operand_view(node, values, 2), index));
        }
    }
}

/* Reductions */

static Scalar fold(Op op, Scalar start, const View *group) {
    Scalar pair[MAX_ARITY] = {start};
    FOR_EACH_INDEX (index, group) {
        pair[1] = scalar_load(group->dtype, view_at(group, index));
        pair[0] = reference_apply(op, group->dtype, pair);
    }
    return pair[0];
}

static long double float_at(const View *group, const int64_t *index) {
    return scalar_load(group->dtype, view_at(group, index)).f;
}

static long double accumulate(const Node *node, const View *group) {
    long double total = node->op == OP_PROD ? 1 : 0, count = (long double)view_elements(group);
    FOR_EACH_INDEX (index, group) {
        long double element = float_at(group, index);
        total = node->op == OP_PROD ? total * element : total + element;
    }
    if (node->op == OP_SUM || node->op == OP_PROD) return total;
    long double mean = total / count, squares = 0;
    if (node->op == OP_MEAN) return mean;
    FOR_EACH_INDEX (index, group) {
        long double deviation = float_at(group, index) - mean;
        squares += deviation * deviation;
    }
    return squares / fmaxl(count - node->attributes.correction, 0);
}

static Scalar reduce_group(const Node *node, const View *group) {
    if (op_finds_position(node->op))
        return (Scalar){.i = reference_position(group, node->op == OP_ARGMAX)};
    if (node->op == OP_MAX || node->op == OP_MIN) {
        Scalar first = scalar_load(group->dtype, group->data);
        return fold(node->op == OP_MAX ? OP_MAXIMUM : OP_MINIMUM, first, group);
    }
    if (dtype_is(node->dtype, CLASS_FLOAT)) return (Scalar){.f = (double)accumulate(node, group)};
    return fold(node->op == OP_SUM ? OP_ADD : OP_MUL, (Scalar){.i = node->op == OP_PROD}, group);
}

void reference_reduce(const Node *node, const Value *values) {
    /* One element of `starts` for each of the result's, and one of `group` for each that it sums.
     */
    View starts = *operand_view(node, values, 0), group = starts;
    for (int axis = 0; axis < starts.rank; axis++)
        (has_axis(node->attributes.axes, axis) ? &starts : &group)->shape[axis] = 1;
    bool empty = view_elements(&group) == 0;
    char *result = values[node->id].view.data;
    FOR_EACH_INDEX (index, &starts) {
        if (!empty) group.data = view_at(&starts, index);
        scalar_store(node->dtype, reduce_group(node, &group), result);
        result += dtype_bytes(node->dtype);
    }
}
