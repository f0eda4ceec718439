/* Interval arithmetic, written as a graph for the reference to run.
 *
 * Each node gets a low and a high node. An approximate op widens its interval by the error of a
 * math library, and a float accumulation by what another order of adding could change. All other
 * ops only carry the ends along, in their own dtype and with their own rounding. So cancellation
 * is allowed for where it happens, and most elements of a half are pinned to one value.
 *
 * The bounds are not proofs: ops are sampled at the ends of their operands' intervals, and sums are
 * allowed the error that is likely, not the worst. */
#include "tools/judge/bounds/intervals.h"

#include "runtime/call/view.h"

#include "ir/build.h"

#include <float.h>
#include <math.h>

enum {
    LIBRARY_ULPS = 6, /* CUDA's documented errors, and the reference's own */
    LGAMMA_ULPS = 16,
    MAX_SAMPLES = 4
};

typedef enum {
    TRAIT_APPROXIMATE = 1,
    TRAIT_RISING = 2,        /* in each operand */
    TRAIT_TURNS_AT_ZERO = 4, /* its extreme may be where an operand is zero */
    TRAIT_PERIODIC = 8
} Trait;

static bool has_trait(const Node *node, Trait trait) {
    static const unsigned char traits[OP_COUNT] = {
        [OP_ADD] = TRAIT_RISING,
        [OP_MAXIMUM] = TRAIT_RISING,
        [OP_MINIMUM] = TRAIT_RISING,
        [OP_RELU] = TRAIT_RISING,
        [OP_SET] = TRAIT_RISING,
        [OP_SEGMENT_SET] = TRAIT_RISING,
        [OP_ABS] = TRAIT_TURNS_AT_ZERO,
        [OP_DIV] = TRAIT_TURNS_AT_ZERO,
        [OP_RECIPROCAL] = TRAIT_TURNS_AT_ZERO,
        [OP_FMOD] = TRAIT_PERIODIC,
        [OP_REMAINDER] = TRAIT_PERIODIC,
        [OP_FRAC] = TRAIT_PERIODIC,
        [OP_POW] = TRAIT_APPROXIMATE | TRAIT_TURNS_AT_ZERO,
        [OP_SIN] = TRAIT_APPROXIMATE | TRAIT_PERIODIC,
        [OP_COS] = TRAIT_APPROXIMATE | TRAIT_PERIODIC,
        [OP_TAN] = TRAIT_APPROXIMATE | TRAIT_PERIODIC,
        [OP_SIGMOID] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_EXP] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_EXP2] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_EXPM1] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_LOG] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_LOG2] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_LOG10] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_LOG1P] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_ASIN] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_ATAN] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_SINH] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_TANH] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_ASINH] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_ACOSH] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_ATANH] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_ERF] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_ERFINV] = TRAIT_APPROXIMATE | TRAIT_RISING,
        [OP_RSQRT] = TRAIT_APPROXIMATE,
        [OP_SILU] = TRAIT_APPROXIMATE,
        [OP_ACOS] = TRAIT_APPROXIMATE,
        [OP_ATAN2] = TRAIT_APPROXIMATE,
        [OP_COSH] = TRAIT_APPROXIMATE,
        [OP_ERFC] = TRAIT_APPROXIMATE,
        [OP_ERFCINV] = TRAIT_APPROXIMATE,
        [OP_LGAMMA] = TRAIT_APPROXIMATE,
    };
    return dtype_is(node->dtype, CLASS_FLOAT) && (traits[node->op] & trait) != 0;
}

static bool accumulates_floats(const Node *node) {
    Op op = node->op;
    return (op_kind(op) == KIND_REDUCTION || is_scan(node)) && dtype_is(node->dtype, CLASS_FLOAT) &&
           op != OP_MAX && op != OP_MIN && op != OP_CUMMAX && op != OP_CUMMIN;
}

/* Of the type that ops on `dtype` compute in. */
static double epsilon(DType dtype) { return dtype == DTYPE_F64 ? DBL_EPSILON : FLT_EPSILON; }
static double smallest_normal(DType dtype) { return dtype == DTYPE_F64 ? DBL_MIN : FLT_MIN; }

/* Building nodes */

static const Node *reapply(Graph *g, const Node *model, DType dtype, const Node **operands) {
    Node node = *model;
    node.dtype = dtype;
    node.operands = operands;
    node.name = NULL;
    return graph_append(g, &node);
}

static const Node *number(Graph *g, DType dtype, double value) {
    Scalar fitted = scalar_fit(dtype, (Scalar){.f = value});
    return graph_append(g, &(Node){.op = OP_CONSTANT, .dtype = dtype, .attributes.value = fitted});
}

/* `b` is NULL, of rank 0, or of the shape of `a`. */
static const Node *apply(Graph *g, Op op, const Node *a, const Node *b) {
    REQUIRE(g->cx, a);
    Node model = {.op = op, .shape = a->shape, .operand_count = b ? 2 : 1};
    return reapply(g, &model, a->dtype, (const Node *[]){a, b});
}

static const Node *apply_number(Graph *g, Op op, const Node *a, double b) {
    return apply(g, op, a, number(g, a->dtype, b));
}

static const Node *cast(Graph *g, const Node *a, DType dtype) {
    if (a->dtype == dtype) return a;
    return reapply(g, &(Node){.op = OP_CAST, .shape = a->shape, .operand_count = 1}, dtype, &a);
}

/* Folds `a` over the axes of `reduction`. */
static const Node *fold(Graph *g, const Node *reduction, Op op, const Node *a) {
    Node model = *reduction;
    model.op = op;
    if (op != OP_VAR) model.attributes.correction = 0;
    return reapply(g, &model, a->dtype, &a);
}

/* Intervals */

Interval cast_interval(Graph *g, Interval x, DType dtype) {
    const Node *low = cast(g, x.low, dtype);
    return (Interval){low, is_exact(x) ? low : cast(g, x.high, dtype)};
}

static Interval widen(Graph *g, Interval x, const Node *slack) {
    const Node *low = apply(g, OP_SUB, x.low, slack);
    return (Interval){low, apply(g, OP_ADD, x.high, slack)};
}

/* It multiplies, so that an infinity stays one. */
static const Node *stretch(Graph *g, Op pick, const Node *a, double share) {
    const Node *less = apply_number(g, OP_MUL, a, 1 - share);
    return apply(g, pick, less, apply_number(g, OP_MUL, a, 1 + share));
}

static Interval widen_by_ulps(Graph *g, Interval x, Op op) {
    DType dtype = x.low->dtype;
    double share = (op == OP_LGAMMA ? LGAMMA_ULPS : LIBRARY_ULPS) * epsilon(dtype);
    x.low = stretch(g, OP_MINIMUM, x.low, share);
    x.high = stretch(g, OP_MAXIMUM, x.high, share);
    /* Near its zeros, lgamma has only an absolute error. */
    return widen(g, x, number(g, dtype, op == OP_LGAMMA ? share : smallest_normal(dtype)));
}

static Interval through_rising(Graph *g, const Node *node, DType dtype, const Interval *operands) {
    const Node **lows = NEW_ARRAY(g->cx, const Node *, node->operand_count);
    const Node **highs = NEW_ARRAY(g->cx, const Node *, node->operand_count);
    bool exact = true;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        lows[i] = operands[i].low;
        highs[i] = operands[i].high;
        exact &= is_exact(operands[i]);
    }
    const Node *low = reapply(g, node, dtype, lows);
    return (Interval){low, exact ? low : reapply(g, node, dtype, highs)};
}

static int sample(Graph *g, Interval x, bool near_zero, const Node **samples) {
    samples[0] = x.low;
    if (is_exact(x)) return 1;
    samples[1] = x.high;
    if (!near_zero) return 2;
    samples[2] = apply(g, OP_MINIMUM, apply_number(g, OP_MAXIMUM, x.low, 0.0), x.high);
    samples[3] = apply(g, OP_MINIMUM, apply_number(g, OP_MAXIMUM, x.low, -0.0), x.high);
    return MAX_SAMPLES;
}

/* The least and the greatest that the op gives, over each choice of its operands' samples. */
static Interval through_samples(Graph *g, const Node *node, DType dtype, const Interval *operands) {
    const Node *samples[MAX_ARITY][MAX_SAMPLES];
    int64_t counts[MAX_ARITY], choice[MAX_ARITY] = {0};
    int arity = (int)node->operand_count, turning = node->op == OP_DIV ? 1 : 0;
    for (int i = 0; i < arity; i++)
        counts[i] = sample(g, operands[i], i == turning && has_trait(node, TRAIT_TURNS_AT_ZERO),
                           samples[i]);
    /* A predicate such as eq may hold only inside the intervals, where the reference's value is. */
    Interval range = op_kind(node->op) == KIND_PREDICATE ? (Interval){node, node} : (Interval){0};
    do {
        const Node *chosen[MAX_ARITY];
        for (int i = 0; i < arity; i++) chosen[i] = samples[i][choice[i]];
        const Node *value = reapply(g, node, dtype, chosen);
        range.low = range.low ? apply(g, OP_MINIMUM, range.low, value) : value;
        range.high = range.high ? apply(g, OP_MAXIMUM, range.high, value) : value;
    } while (next_index(arity, counts, choice));
    return range;
}

static Interval through_pointwise(Graph *g, const Node *node, Interval *operands) {
    bool approximate = has_trait(node, TRAIT_APPROXIMATE);
    DType dtype = node->dtype;
    if (approximate && dtype_is(dtype, CLASS_NARROW_FLOAT)) {
        dtype = DTYPE_F32;
        for (uint32_t i = 0; i < node->operand_count; i++)
            operands[i] = cast_interval(g, operands[i], dtype);
    }
    bool rising = has_trait(node, TRAIT_RISING) || (node->op == OP_WHERE && is_exact(operands[0]));
    Interval range = (rising ? through_rising : through_samples)(g, node, dtype, operands);
    if (has_trait(node, TRAIT_PERIODIC) && !is_exact(range))
        range = widen(g, range, apply(g, OP_SUB, range.high, range.low));
    if (approximate) range = widen_by_ulps(g, range, node->op);
    return cast_interval(g, range, node->dtype);
}

static const Node *test(Graph *g, Op op, const Node *a, const Node *b) {
    Node model = {.op = op, .shape = a->shape, .operand_count = b ? 2 : 1};
    return reapply(g, &model, DTYPE_BOOL, (const Node *[]){a, b});
}

static Interval any_integer_where(Graph *g, const Node *unknown, Interval range) {
    DType dtype = range.low->dtype;
    Node choose = {.op = OP_WHERE, .shape = unknown->shape, .operand_count = 3};
    const Node *ends[] = {range.low, range.high};
    for (int i = 0; i < 2; i++) {
        Scalar end = {.i = (i ? dtype_highest : dtype_lowest)(dtype)};
        const Node *any =
            graph_append(g, &(Node){.op = OP_CONSTANT, .dtype = dtype, .attributes.value = end});
        ends[i] = reapply(g, &choose, dtype, (const Node *[]){unknown, any, ends[i]});
    }
    return (Interval){ends[0], ends[1]};
}

/* Whether even its NaNs have definite bits. */
static bool only_moves_bits(const Node *node) {
    while (op_kind(node->op) == KIND_VIEW && node->operand_count == 1) node = node->operands[0];
    return node->op == OP_INPUT || node->op == OP_BITCAST;
}

/* Bits rise or fall with a value on either side of zero. Those of a computed NaN may be any. */
static Interval through_bitcast(Graph *g, const Node *node, Interval x) {
    DType from = x.low->dtype;
    bool floats = dtype_is(from, CLASS_FLOAT);
    if (is_exact(x) && (!floats || only_moves_bits(node->operands[0])))
        return (Interval){node, node};
    const Node *samples[MAX_SAMPLES];
    Interval range = {node, node};
    for (int i = sample(g, x, floats, samples); i-- > 0;) {
        const Node *value = reapply(g, node, node->dtype, &samples[i]);
        range.low = apply(g, OP_MINIMUM, range.low, value);
        range.high = apply(g, OP_MAXIMUM, range.high, value);
    }
    if (!floats || dtype_is(node->dtype, CLASS_FLOAT)) return range;
    return any_integer_where(g, test(g, OP_ISNAN, x.low, NULL), range);
}

/* It has wrapped inside the interval if the ends are not as far apart as they were. */
static Interval through_narrowing(Graph *g, const Node *node, Interval x) {
    Interval range = cast_interval(g, x, node->dtype), wide = cast_interval(g, range, x.low->dtype);
    const Node *before = apply(g, OP_SUB, x.high, x.low),
               *after = apply(g, OP_SUB, wide.high, wide.low);
    return any_integer_where(g, test(g, OP_NE, before, after), range);
}

/* Reductions, worked out in f64. `drift` is the relative error of adding their terms one by one,
 * which grows as a random walk. */

static Interval through_sum(Graph *g, const Node *node, Interval x, const Node *drift) {
    Interval range = through_rising(g, node, DTYPE_F64, &x);
    const Node *magnitude = fold(g, node, node->op, apply(g, OP_ABS, x.high, NULL));
    const Node *cancelled = apply_number(g, OP_MUL, magnitude, 4 * epsilon(node->dtype));
    const Node *drifted = apply(g, OP_MUL, apply(g, OP_ABS, range.high, NULL), drift);
    return widen(g, range, apply(g, OP_ADD, cancelled, drifted));
}

/* A product has the sum of its factors' relative errors. */
static Interval through_product(Graph *g, const Node *node, Interval x, const Node *drift) {
    const Node *product = fold(g, node, node->op, x.high), *share = drift;
    if (!is_exact(x)) {
        const Node *shares = apply(g, OP_DIV, apply(g, OP_SUB, x.high, x.low), x.high);
        Op sum = is_scan(node) ? OP_CUMSUM : OP_SUM;
        share = apply(g, OP_ADD, fold(g, node, sum, apply(g, OP_ABS, shares, NULL)), drift);
    }
    const Node *slack = apply(g, OP_MUL, apply(g, OP_ABS, product, NULL), share);
    return widen(g, (Interval){product, product},
                 apply_number(g, OP_ADD, slack, smallest_normal(node->dtype)));
}

/* Errors in the elements move a standard deviation by at most their root mean square, which is
 * doubled here for the correction. Subtracting a rounded mean counts as such an error. */
static Interval through_variance(Graph *g, const Node *node, Interval x, const Node *drift) {
    const Node *deviation = apply(g, OP_SQRT, fold(g, node, OP_VAR, x.high), NULL);
    const Node *errors =
        apply_number(g, OP_MUL, apply(g, OP_ABS, x.high, NULL), epsilon(node->dtype));
    if (!is_exact(x)) errors = apply(g, OP_ADD, errors, apply(g, OP_SUB, x.high, x.low));
    const Node *mean_square = fold(g, node, OP_MEAN, apply(g, OP_MUL, errors, errors));
    const Node *moved = apply_number(g, OP_MUL, apply(g, OP_SQRT, mean_square, NULL), 2);
    Interval range = widen(g, (Interval){deviation, deviation},
                           apply(g, OP_ADD, moved, apply(g, OP_MUL, deviation, drift)));
    const Node *low = apply_number(g, OP_MAXIMUM, range.low, 0);
    low = apply(g, OP_MUL, low, low);
    return (Interval){low, apply(g, OP_MUL, range.high, range.high)};
}

/* Each step rounds the logarithm so far, and adds the error of a term below 1. */
static Interval through_log_sum(Graph *g, const Node *node, Interval x, const Node *drift) {
    Interval range = through_rising(g, node, DTYPE_F64, &x);
    const Node *scale = apply_number(g, OP_ADD, apply(g, OP_ABS, range.high, NULL), LIBRARY_ULPS);
    return widen(g, range, apply(g, OP_MUL, apply_number(g, OP_MINIMUM, scale, DBL_MAX), drift));
}

static const Node *drift_of(Graph *g, Expr terms, const Node *node) {
    const Node *count =
        graph_append(g, &(Node){.op = OP_SIZE, .dtype = DTYPE_I64, .attributes.size = terms});
    const Node *root = apply(g, OP_SQRT, cast(g, count, DTYPE_F64), NULL);
    return apply_number(g, OP_MUL, apply_number(g, OP_ADD, root, 2), epsilon(node->dtype));
}

static Interval through_accumulation(Graph *g, const Node *node, Interval operand) {
    Expr terms = shape_count(g->exprs, &node->operands[0]->shape, combined_axes(node));
    const Node *drift = drift_of(g, terms, node);
    Interval x = cast_interval(g, operand, DTYPE_F64);
    bool multiplies = node->op == OP_PROD || node->op == OP_CUMPROD;
    Interval range = node->op == OP_VAR            ? through_variance(g, node, x, drift)
                     : multiplies                  ? through_product(g, node, x, drift)
                     : node->op == OP_LOGCUMSUMEXP ? through_log_sum(g, node, x, drift)
                                                   : through_sum(g, node, x, drift);
    return cast_interval(g, range, node->dtype);
}

static Interval through_scattered_sum(Graph *g, const Node *node, const Interval *operands) {
    Interval wide[] = {cast_interval(g, operands[0], DTYPE_F64), operands[1],
                       cast_interval(g, operands[2], DTYPE_F64)};
    const Node *magnitudes[] = {apply(g, OP_ABS, wide[0].high, NULL), wide[1].high,
                                apply(g, OP_ABS, wide[2].high, NULL)};
    const Node *drift = drift_of(g, scattered_shape(node)->extents[node->attributes.dim], node);
    const Node *slack = apply(g, OP_MUL, reapply(g, node, DTYPE_F64, magnitudes), drift);
    REQUIRE(g->cx, node->operand_count == COUNT_OF(wide));
    return cast_interval(g, widen(g, through_rising(g, node, DTYPE_F64, wide), slack), node->dtype);
}

/* A library sums in f32, and tensor cores truncate as they go. */
static Interval through_matmul(Graph *g, const Node *node, const Interval *operands) {
    const Node *values[MAX_ARITY], *least[MAX_ARITY], *most[MAX_ARITY];
    for (uint32_t i = 0; i < node->operand_count; i++) {
        Interval x = cast_interval(g, operands[i], DTYPE_F64);
        values[i] = x.high;
        least[i] = most[i] = apply(g, OP_ABS, x.high, NULL);
        if (!is_exact(x)) most[i] = apply(g, OP_ADD, least[i], apply(g, OP_SUB, x.high, x.low));
    }
    const Node *product = reapply(g, node, DTYPE_F64, values);
    const Node *magnitude = reapply(g, node, DTYPE_F64, most);
    const Node *moved = apply(g, OP_SUB, magnitude, reapply(g, node, DTYPE_F64, least));
    const Node *drift = drift_of(g, node->operands[0]->shape.extents[node->shape.rank - 1], node);
    const Node *slack = apply(g, OP_MUL, magnitude, apply_number(g, OP_MUL, drift, 2));
    slack = apply_number(g, OP_ADD, apply(g, OP_ADD, slack, moved), smallest_normal(node->dtype));
    return cast_interval(g, widen(g, (Interval){product, product}, slack), node->dtype);
}

/* A product of halves into f32. Its batch and its rows are those of `a`. */
static Interval through_wide_matmul(Graph *g, Interval a, Interval b) {
    const Node *operands[] = {a.high, b.high};
    Node model = {.op = OP_MATMUL,
                  .dtype = DTYPE_F32,
                  .shape = a.high->shape,
                  .operand_count = 2,
                  .operands = operands};
    int last = model.shape.rank - 1;
    model.shape.extents[last] = b.high->shape.extents[last];
    return through_matmul(g, &model, (Interval[]){a, b});
}

/* An element of the middle product is pinned, unless its interval holds a rounding boundary. */
static Interval through_chain(Graph *g, const Node *node, const Interval *operands) {
    const Node *k = node->operands[1];
    Node swap = {.op = OP_PERMUTE, .shape = k->shape, .operand_count = 1};
    for (int axis = 0, last = k->shape.rank - 1; axis <= last; axis++) {
        int from = axis == last ? last - 1 : axis == last - 1 ? last : axis;
        swap.attributes.dims[axis] = (int8_t)from;
        swap.shape.extents[axis] = k->shape.extents[from];
    }
    Interval keys = through_rising(g, &swap, k->dtype, &operands[1]);
    Interval middle = cast_interval(g, through_wide_matmul(g, operands[0], keys), k->dtype);
    return through_wide_matmul(g, middle, operands[2]);
}

/* Positions, among elements that are not exact */

/* The position is the reference's where it is `certain`, and otherwise any of so many. */
static Interval position_or_any(Graph *g, const Node *position, const Node *certain, Expr count) {
    const Node *ends[2];
    for (int i = 0; i < 2; i++) {
        Expr size = i ? expr_offset(g->exprs, count, -1) : expr_constant(g->exprs, 0);
        const Node *end =
            graph_append(g, &(Node){.op = OP_SIZE, .dtype = DTYPE_I64, .attributes.size = size});
        ends[i] = reapply(g, &(Node){.op = OP_WHERE, .shape = position->shape, .operand_count = 3},
                          DTYPE_I64, (const Node *[]){certain, position, end});
    }
    return (Interval){ends[0], ends[1]};
}

/* It is certain if only one element can reach the extreme. */
static Interval through_position(Graph *g, const Node *node, Interval x) {
    bool largest = node->op == OP_ARGMAX;
    Axes axes = node->attributes.axes;
    const Node *bound = build_reduction(g, largest ? OP_MAX : OP_MIN, largest ? x.low : x.high,
                                        axes, true, 0, node->span);
    const Node *loses = largest ? test(g, OP_LT, x.high, bound) : test(g, OP_GT, x.low, bound);
    const Node *rivals =
        fold(g, node, OP_SUM, cast(g, test(g, OP_LOGICAL_NOT, loses, NULL), DTYPE_F64));
    return position_or_any(g, node, test(g, OP_EQ, rivals, number(g, DTYPE_F64, 1)),
                           shape_count(g->exprs, &x.low->shape, axes));
}

/* Moves `x` along the axis of a sort, into that shape. What comes in from outside is `fill`. */
static const Node *shifted(Graph *g, const Node *sort, const Node *x, int by, const Shape *shape,
                           const Node *fill) {
    Node pad = {.op = OP_PAD, .shape = *shape, .operand_count = 2};
    pad.attributes =
        (Attributes){.dim = sort->attributes.dim, .before = expr_constant(g->exprs, by)};
    return reapply(g, &pad, x->dtype, (const Node *[]){x, fill});
}

/* A place's element is certain if the bounds, each sorted, leave a gap on both sides of it. */
static Interval through_order(Graph *g, const Node *node, Interval x) {
    const Node *sort = node_producer(node);
    bool descending = sort->attributes.descending;
    Node whole = *sort;
    REQUIRE(g->cx, whole.operand_count == 1);
    whole.shape = x.low->shape;
    x = cast_interval(g, x, DTYPE_F64);
    x = through_rising(g, &whole, DTYPE_F64, &x);
    const Node *next = shifted(g, sort, descending ? x.high : x.low, -1, &whole.shape,
                               number(g, DTYPE_F64, descending ? -INFINITY : INFINITY));
    const Node *gap = descending ? test(g, OP_GT, x.low, next) : test(g, OP_LT, x.high, next);
    const Node *yes = cast(g, number(g, DTYPE_F64, 1), DTYPE_BOOL);
    const Node *certain = test(g, OP_LOGICAL_AND, shifted(g, sort, gap, 0, &node->shape, yes),
                               shifted(g, sort, gap, 1, &node->shape, yes));
    return position_or_any(g, node, certain, whole.shape.extents[sort->attributes.dim]);
}

Interval through_node(Graph *g, const Node *node, const Interval *by_node) {
    Interval *operands = NEW_ARRAY(g->cx, Interval, node->operand_count);
    bool exact = !has_trait(node, TRAIT_APPROXIMATE);
    for (uint32_t i = 0; i < node->operand_count; i++) {
        operands[i] = by_node[node->operands[i]->id];
        exact &= is_exact(operands[i]);
    }
    if (accumulates_floats(node)) return through_accumulation(g, node, operands[0]);
    if (node->op == OP_MATMUL && dtype_is(node->dtype, CLASS_FLOAT))
        return through_matmul(g, node, operands);
    if (node->attributes.adds && dtype_is(node->dtype, CLASS_FLOAT))
        return through_scattered_sum(g, node, operands);
    if (node->op == OP_TMEM_MATMUL) return through_wide_matmul(g, operands[0], operands[1]);
    if (node->op == OP_TMEM_CHAIN) return through_chain(g, node, operands);
    if (node->op == OP_BITCAST) return through_bitcast(g, node, operands[0]);
    if (exact) return (Interval){node, node};
    if (op_finds_position(node->op)) return through_position(g, node, operands[0]);
    if (node->op == OP_RESULT && op_kind(node->operands[0]->op) == KIND_SORT)
        return through_order(g, node, by_node[node->operands[0]->operands[0]->id]);
    if (node->op == OP_CAST && dtype_is(node->dtype, CLASS_INT) &&
        dtype_is(node->operands[0]->dtype, CLASS_INT) &&
        dtype_bytes(node->dtype) < dtype_bytes(node->operands[0]->dtype))
        return through_narrowing(g, node, operands[0]);
    if (op_is_pointwise(node->op)) return through_pointwise(g, node, operands);
    return through_rising(g, node, node->dtype, operands);
}
