#include "ir/index/access.h"

Index index_of_domain(Exprs *pool, const Shape *domain) {
    static const char *const names[MAX_RANK] = {"i0",  "i1",  "i2",  "i3", "i4",  "i5",
                                                "i6",  "i7",  "i8",  "i9", "i10", "i11",
                                                "i12", "i13", "i14", "i15"};
    Index index = {0};
    for (int axis = 0; axis < domain->rank; axis++)
        index.at[axis] = expr_variable(pool, (uint32_t)axis, names[axis], domain->extents[axis]);
    return index;
}

static Expr join_axes(Exprs *pool, const Index *index, const Shape *shape, int begin, int end) {
    Expr position = expr_constant(pool, 0);
    for (int axis = begin; axis < end; axis++)
        position = expr_add(pool, expr_mul(pool, position, shape->extents[axis]), index->at[axis]);
    return position;
}

Expr index_join(Exprs *pool, const Index *index, const Shape *shape) {
    return join_axes(pool, index, shape, 0, shape->rank);
}

void index_split(Exprs *pool, Expr position, const Shape *shape, const int8_t *axes, int count,
                 Index *index) {
    int outermost = 0;
    while (outermost < count && extent_is_unit(shape->extents[axes[outermost]])) outermost++;
    Expr inner = expr_constant(pool, 1), quotient = position;
    for (int i = count - 1; i >= 0; i--) {
        /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.ArraySubscript): below the rank. */
        Expr extent = shape->extents[axes[i]];
        if (extent_is_unit(extent)) {
            index->at[axes[i]] = expr_constant(pool, 0);
        } else if (i == outermost) {
            index->at[axes[i]] = quotient;
        } else {
            inner = expr_mul(pool, inner, extent);
            Expr next = expr_div(pool, position, inner);
            index->at[axes[i]] = expr_sub(pool, quotient, expr_mul(pool, next, extent));
            quotient = next;
        }
    }
}

static Expr count_between(Exprs *pool, const Shape *shape, int begin, int end) {
    return shape_count(pool, shape, all_axes(end) & ~all_axes(begin));
}

/* The shortest runs of axes, one in each shape, that hold equally many elements. */
static bool find_matching_runs(Exprs *pool, const Shape *from, int from_begin, int *from_end,
                               const Shape *to, int to_begin, int *to_end) {
    for (*from_end = from_begin + 1; *from_end < from->rank; ++*from_end) {
        Expr count = count_between(pool, from, from_begin, *from_end);
        for (*to_end = to_begin + 1; *to_end < to->rank; ++*to_end)
            if (count == count_between(pool, to, to_begin, *to_end)) return true;
    }
    *from_end = from->rank;
    *to_end = to->rank;
    return false;
}

/* Works a run of axes at a time, so that an axis that a reshape leaves alone needs no division. */
Index index_reshaped(Exprs *pool, const Index *index, const Shape *from, const Shape *to) {
    static const int8_t axes[MAX_RANK + 1] = {0, 1,  2,  3,  4,  5,  6,  7, 8,
                                              9, 10, 11, 12, 13, 14, 15, 16};
    Index result = {0};
    int from_begin = 0, to_begin = 0, from_end, to_end;
    for (bool more = true; more; from_begin = from_end, to_begin = to_end) {
        more = find_matching_runs(pool, from, from_begin, &from_end, to, to_begin, &to_end);
        Expr position = join_axes(pool, index, from, from_begin, from_end);
        int long_axes = 0;
        for (int axis = to_begin; axis < to_end; axis++)
            long_axes += !extent_is_unit(to->extents[axis]);
        if (long_axes > 1) position = expr_hold(pool, position);
        index_split(pool, position, to, axes + to_begin, to_end - to_begin, &result);
    }
    return result;
}

Index index_of_operand(Exprs *pool, const Node *node, uint32_t operand, const Index *index,
                       Expr offset) {
    const Shape *shape = &node->operands[operand]->shape;
    const Attributes *attributes = &node->attributes;
    if (node->op == OP_RESHAPE) return index_reshaped(pool, index, &node->shape, shape);

    Index result = {0};
    Expr zero = expr_constant(pool, 0);
    for (int axis = 0, kept = 0; axis < shape->rank; axis++) {
        Expr extent = shape->extents[axis], *at = &result.at[axis];
        bool marked = has_axis(attributes->axes, axis), is_dim = axis == attributes->dim;
        if (node->op == OP_PERMUTE) {
            result.at[attributes->dims[axis]] = index->at[axis];
        } else if (node->op == OP_CAT && is_dim) {
            *at = expr_sub(pool, index->at[axis], offset);
        } else if (node->op == OP_PAD && is_dim) {
            *at = expr_sub(pool, index->at[axis], attributes->before);
        } else if (node->op == OP_SQUEEZE) {
            *at = marked ? zero : index->at[kept++];
        } else if (extent_is_unit(extent)) {
            *at = zero;
        } else if (node->op == OP_BROADCAST) {
            *at = index->at[attributes->dims[axis]];
        } else if (node->op == OP_FLIP && marked) {
            *at = index_reversed(pool, index->at[axis], extent);
        } else if (node->op == OP_SLICE && is_dim) {
            Expr count = extent_is_unit(node->shape.extents[axis]) ? zero : index->at[axis];
            *at = expr_add(pool, attributes->first, expr_scale(pool, count, attributes->step));
        } else {
            *at = index->at[axis + node->shape.rank - shape->rank];
        }
    }
    return result;
}

Index index_of_destination(Exprs *pool, const Node *destination, const Index *index) {
    Index result = *index;
    for (const Node *view = destination; view->op != OP_INPUT; view = view->operands[0])
        result = index_of_operand(pool, view, 0, &result, NULL);
    return result;
}

static Index index_in_view(Exprs *pool, const Node *view, const Index *index) {
    const Shape *from = &view->operands[0]->shape;
    const Attributes *attributes = &view->attributes;
    if (view->op == OP_RESHAPE) return index_reshaped(pool, index, from, &view->shape);
    if (view->op == OP_FLIP) return index_of_operand(pool, view, 0, index, NULL);
    Index result = {0};
    for (int axis = 0; axis < view->shape.rank; axis++) result.at[axis] = expr_constant(pool, 0);
    for (int axis = 0, kept = 0; axis < from->rank; axis++) {
        Expr at = index->at[axis];
        if (view->op == OP_PERMUTE) {
            result.at[axis] = index->at[attributes->dims[axis]];
        } else if (view->op == OP_BROADCAST) {
            result.at[attributes->dims[axis]] = at;
        } else if (view->op == OP_SLICE && axis == attributes->dim) {
            int64_t sign = attributes->step < 0 ? -1 : 1;
            result.at[kept++] =
                expr_div_by(pool, expr_scale(pool, expr_sub(pool, at, attributes->first), sign),
                            sign * attributes->step);
        } else if (!has_axis(attributes->axes, axis)) {
            result.at[kept++] = at;
        }
    }
    return result;
}

Index index_in_destination(Exprs *pool, const Node *destination, const Index *index) {
    VEC(const Node *) views = {0};
    for (const Node *view = destination; view->op != OP_INPUT; view = view->operands[0])
        VEC_PUSH(pool->cx, views, view);
    Index result = *index;
    for (uint32_t i = views.count; i-- > 0;) result = index_in_view(pool, views.items[i], &result);
    return result;
}
