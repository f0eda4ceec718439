/* Writes out short axes of reductions, as those over x, y and z are.
 *
 * A reduction over a short axis becomes pointwise ops on its slices. It then needs no kernel of its
 * own, and fuses into a reduction over another axis: all-pairs distances are never stored. A short
 * axis that a reduction of broadcasts keeps becomes one reduction for each slice, and those share
 * what they have in common.
 *
 * The verdict is given on the graph from before this pass, where a reduction ends a direct read. */
#include "ir/build.h"
#include "passes/fuse/fuse.h"

enum {
    SHORT_AXIS = 4,
    SHORT_AXIS_OF_BROADCASTS = 32, /* whose operands come from the cache */
    MOST_SLICED_NODES = 64         /* for one slice; the rest are sliced whole */
};

typedef struct {
    Plan *plan;
    bool *is_dense; /* by node: whether some tensor behind it has as many elements as it does */
} Unroller;

static bool *find_dense(const Plan *plan) {
    bool *is_dense = NEW_ARRAY(plan->cx, bool, plan->graph->nodes.count);
    FOR_EACH (entry, plan->graph->nodes) {
        const Node *node = *entry;
        bool passes_on = op_is_pointwise(node->op) || op_kind(node->op) == KIND_VIEW;
        is_dense[node->id] = !passes_on;
        for (uint32_t i = 0; passes_on && i < node->operand_count; i++)
            is_dense[node->id] |=
                is_dense[node->operands[i]->id] && !broadcasts(node, node->operands[i]);
    }
    return is_dense;
}

/* The axis to write out, or -1. Only a last axis is worth fixing a named size for. */
static int find_short_axis(const Unroller *u, const Node *node) {
    if (op_kind(node->op) != KIND_REDUCTION || node->op == OP_VAR) return -1;
    const Node *x = node->operands[0];
    Axes longs = long_axes(&x->shape), reduced = node->attributes.axes & longs;
    if (!reduced) return -1;
    bool dense = u->is_dense[x->id], alone = __builtin_popcount(reduced) == 1;
    int last = 31 - __builtin_clz(longs), own = __builtin_ctz(reduced);
    const struct {
        bool applies;
        int axis, most;
    } choices[] = {{alone, own, dense ? SHORT_AXIS : SHORT_AXIS_OF_BROADCASTS},
                   {!dense && !has_axis(reduced, last), last, SHORT_AXIS}};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        Expr extent = x->shape.extents[choices[i].axis];
        bool can_fix = extent->kind == EXPR_SYMBOL && choices[i].axis == last &&
                       longs != (Axes)1 << last && !u->plan->options.all_sizes;
        if (choices[i].applies && (expr_is_constant(extent) || can_fix) &&
            size_at_most(u->plan, extent, choices[i].most) && !size_at_most(u->plan, extent, 1))
            return choices[i].axis;
    }
    return -1;
}

typedef struct {
    Graph *graph;
    int from_end; /* the axis, counted as broadcasting does */
    int64_t at;
    int budget;
} Slicer;

/* Slices the operands of pointwise ops in their place, so that slices have in common what does not
 * vary along the axis. */
static const Node *slice_of(Slicer *s, const Node *x) {
    int axis = x->shape.rank - s->from_end;
    if (axis < 0 || extent_is_unit(x->shape.extents[axis])) return x;
    Exprs *pool = s->graph->exprs;
    if (!op_is_pointwise(x->op) || must_materialize(x) || s->budget-- <= 0)
        return build_slice(s->graph, x, axis, expr_constant(pool, s->at),
                           expr_constant(pool, s->at + 1), 1, x->span);
    const Node *operands[MAX_ARITY];
    Node slice = *x;
    for (uint32_t i = 0; i < x->operand_count; i++) operands[i] = slice_of(s, x->operands[i]);
    slice.operands = operands;
    slice.shape.extents[axis] = expr_constant(pool, 1);
    return graph_append(s->graph, &slice);
}

static const Node *combine(Graph *graph, const Node *node, const Node **terms, int count) {
    if (count == 1)
        return build_cast(graph, terms[0],
                          dtype_is(node->dtype, CLASS_HALF) ? DTYPE_F32 : node->dtype, node->span);
    Op op = node->op == OP_PROD  ? OP_MUL
            : node->op == OP_MAX ? OP_MAXIMUM
            : node->op == OP_MIN ? OP_MINIMUM
                                 : OP_ADD;
    const Node *first = combine(graph, node, terms, count / 2);
    return build_binary(graph, op, first,
                        combine(graph, node, terms + count / 2, count - count / 2), node->span);
}

static const Node *unroll(void *user, Graph *graph, const Node *original, const Node *node) {
    int axis = find_short_axis(user, original);
    if (axis < 0) return NULL;
    const Node *x = node->operands[0], *slices[SHORT_AXIS_OF_BROADCASTS], *result;
    Axes axes = node->attributes.axes;
    int count = (int)x->shape.extents[axis]->constant;
    REQUIRE(graph->cx, count > 1 && count <= SHORT_AXIS_OF_BROADCASTS);
    for (int i = 0; i < count; i++) {
        slices[i] = slice_of(&(Slicer){graph, x->shape.rank - axis, i, MOST_SLICED_NODES}, x);
        if (!has_axis(axes, axis))
            slices[i] = build_reduction(graph, node->op, slices[i], axes, true, 0, node->span);
    }
    if (has_axis(axes, axis)) {
        result = combine(graph, node, slices, count);
        if (node->op == OP_MEAN)
            result = build_binary(
                graph, OP_DIV, result,
                build_constant(graph, result->dtype, (Scalar){.f = count}, node->span), node->span);
        result = build_cast(graph, result, node->dtype, node->span);
    } else {
        result = build_cat(graph, slices, (uint32_t)count, axis, node->span);
    }
    return node->attributes.keepdim ? result : build_squeeze(graph, result, axes, node->span);
}

void unroll_reductions(Plan *plan) {
    Unroller u = {plan, find_dense(plan)};
    Expr *fixed = context_alloc(plan->cx, plan->original->sizes.count, sizeof(void *));
    bool any = false;
    FOR_EACH (node, plan->graph->nodes) {
        int axis = find_short_axis(&u, *node);
        if (axis < 0) continue;
        Expr extent = (*node)->operands[0]->shape.extents[axis];
        if (extent->kind == EXPR_SYMBOL) fixed[extent->index] = fix_size(plan, extent);
        any = true;
    }
    if (any) rewrite_graph(plan, fixed, unroll, &u);
}
