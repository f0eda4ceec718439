/* The model is a flash kernel. It sums products in f32 on tensor cores, which truncate, takes an
 * approximate exp2 of each score less a running maximum, and rounds those weights to the operands'
 * dtype before it multiplies them by the values.
 *
 * That rounding is by far the largest error for halves. Its worst case, at a thousand keys, is more
 * than one key weighs. So it is allowed what independent errors are likely to add up to, and on top
 * of that one error that all the weights share, as equal scores do. */
#include "tools/judge/bounds/attention_bounds.h"

#include "runtime/reference/attention.h"
#include "tools/judge/elements.h"

#include <float.h>
#include <math.h>

enum {
    EXP_ULPS = 8,     /* of exp or ex2.approx, and of the factors that rescale a running sum */
    SCORE_ULPS = 4,   /* of scaling, adding a mask, changing base and subtracting the maximum */
    LIKELY_ERRORS = 3 /* the largest rounding errors, in quadrature; about 7 standard deviations */
};

typedef struct {
    double epsilon, smallest, largest; /* of the type that it computes in */
    double rounding;                   /* the largest relative error of a rounded weight */
    double underflow;                  /* the largest absolute one, where the highest weight is 1 */
} Precision;

static Precision precision_of(DType dtype) {
    if (dtype == DTYPE_F64) return (Precision){DBL_EPSILON, DBL_MIN, DBL_MAX, 0, DBL_MIN};
    double rounding = dtype == DTYPE_F16 ? 0x1p-11 : dtype == DTYPE_BF16 ? 0x1p-8 : 0;
    return (Precision){FLT_EPSILON, FLT_MIN, FLT_MAX, rounding,
                       dtype == DTYPE_F16 ? 0x1p-25 : FLT_MIN};
}

/* Sums over a row's keys, for one column of the values. */
typedef struct {
    double magnitude, squares; /* of weight * value */
    double moved;              /* by errors in the scores and the values, and by underflow */
    bool is_tainted;           /* a value may not be finite, whether the row sees it or not */
} Column;

typedef struct {
    AttentionRow row;
    const ViewRange *ranges;
    Precision precision;
    double *q_radii, *k_radii, *v_radii; /* laid out as the row's own */
    Column *columns;
} Bounder;

/* How far an operand's element may be from the reference's. */
static double radius(const Bounder *b, uint32_t operand, const int64_t *index) {
    const View *view = &b->row.operands[operand];
    const ViewRange *range = &b->ranges[operand];
    if (range->low.data == range->high.data) return 0;
    double value = scalar_as_double(view->dtype, element_at(view, index));
    double low = scalar_as_double(view->dtype, element_at(&range->low, index));
    double high = scalar_as_double(view->dtype, element_at(&range->high, index));
    if (isnan(low) || isnan(high)) return NAN;
    return low == high && low == value ? 0 : fmax(fabs(value - low), fabs(high - value));
}

static void load_radii(const Bounder *b, uint32_t operand, const int64_t *first, int64_t count,
                       double *to) {
    int64_t index[4] = {first[0], first[1]};
    for (index[2] = first[2]; index[2] < first[2] + count; index[2]++)
        for (index[3] = 0; index[3] < b->row.operands[operand].shape[3]; index[3]++)
            *to++ = radius(b, operand, index);
}

static void start_group(const Bounder *b) {
    const AttentionRow *row = &b->row;
    const int64_t first[] = {row->index[0], row->key_head, 0};
    load_radii(b, ATTENTION_K, first, row->keys, b->k_radii);
    load_radii(b, ATTENTION_V, first, row->keys, b->v_radii);
    for (int64_t d = 0; d < row->width; d++) b->columns[d].is_tainted = false;
    for (int64_t key = 0, at = 0; key < row->keys; key++)
        for (int64_t d = 0; d < row->width; d++, at++)
            b->columns[d].is_tainted |= !isfinite(row->v[at] + b->v_radii[at]);
}

static double mask_radius(const Bounder *b, int64_t key) {
    const AttentionRow *row = &b->row;
    const int64_t index[] = {row->index[0], row->index[1], row->index[2], key};
    return row->node->attributes.has_mask ? radius(b, row->node->operand_count - 1, index) : 0;
}

/* Whether the device's row may see other keys than the reference's. */
static bool may_see_others(const Bounder *b) {
    const AttentionRow *row = &b->row;
    const Node *mask = attention_mask(row->node);
    if (attention_lengths(row->node) && radius(b, ATTENTION_V + 1, row->index) != 0) return true;
    for (int64_t key = 0; mask && key < row->keys; key++) {
        double own = mask_radius(b, key);
        if (mask->dtype == DTYPE_BOOL ? own != 0 : !isfinite(own)) return true;
    }
    return false;
}

/* The relative error of a sum, as for a matrix product. */
static double drift(const Bounder *b, int64_t terms) {
    return 2 * (sqrt((double)terms) + 2) * b->precision.epsilon;
}

static double score_error(const Bounder *b, int64_t key) {
    const AttentionRow *row = &b->row;
    const double *k = &row->k[key * row->depth], *k_radii = &b->k_radii[key * row->depth];
    double magnitude = 0, moved = 0, scale = fabs(row->scale);
    for (int64_t d = 0; d < row->depth; d++) {
        magnitude += fabs(row->q[d] * k[d]);
        moved += b->q_radii[d] * (fabs(k[d]) + k_radii[d]) + fabs(row->q[d]) * k_radii[d];
    }
    if (magnitude * fmax(2 * scale, 1) > b->precision.largest) return NAN;
    double ulps = SCORE_ULPS * (fabs(row->scores[key]) + fabs(row->peak)) + EXP_ULPS;
    return scale * (moved + magnitude * drift(b, row->depth)) + mask_radius(b, key) +
           ulps * b->precision.epsilon;
}

/* The sums of a row's weights, with the scores at either end of their ranges. */
typedef struct {
    double least, most;
} Totals;

static Totals sum_over_keys(const Bounder *b) {
    const AttentionRow *row = &b->row;
    Totals totals = {0};
    for (int64_t d = 0; d < row->width; d++)
        b->columns[d] = (Column){.is_tainted = b->columns[d].is_tainted};
    for (int64_t key = 0; key < row->keys; key++) {
        if (row->scores[key] == -INFINITY) continue;
        double below = row->scores[key] - row->peak, error = score_error(b, key);
        double weight = exp(below), most = exp(below + error);
        double lost = fmin(most, b->precision.underflow);
        totals.least += exp(below - error);
        totals.most += most;
        const double *v = &row->v[key * row->width], *v_radii = &b->v_radii[key * row->width];
        for (int64_t d = 0; d < row->width; d++) {
            Column *column = &b->columns[d];
            double term = most * (fabs(v[d]) + v_radii[d]);
            column->magnitude += term;
            column->squares += term * term;
            column->moved += (most - weight) * fabs(v[d] - row->result[d]) + most * v_radii[d] +
                             lost * fabs(v[d]);
        }
    }
    return totals;
}

static double result_error(const Bounder *b, int64_t d, Totals totals) {
    const Column *column = &b->columns[d];
    const Precision *precision = &b->precision;
    if (column->is_tainted || column->magnitude > precision->largest) return NAN;
    double likely = fmin(column->magnitude, LIKELY_ERRORS * sqrt(column->squares));
    double summed =
        column->moved + precision->rounding * likely + drift(b, b->row.keys) * column->magnitude;
    double shared = (precision->rounding + drift(b, b->row.keys)) * fabs(b->row.result[d]);
    return summed / totals.least + shared + precision->smallest;
}

static void set_range(const ViewRange *range, int64_t position, double low, double high) {
    ((double *)range->low.data)[position] = low;
    ((double *)range->high.data)[position] = high;
}

static void bound_row(const Bounder *b, const ViewRange *result, const ViewRange *lse) {
    const AttentionRow *row = &b->row;
    if (row->starts_group) start_group(b);
    load_radii(b, ATTENTION_Q, row->index, 1, b->q_radii);
    bool is_known = !may_see_others(b), is_empty = is_known && row->peak == -INFINITY;
    Totals totals = is_known ? sum_over_keys(b) : (Totals){NAN, NAN};
    for (int64_t d = 0; d < row->width; d++) {
        double error = is_empty ? 0 : result_error(b, d, totals);
        set_range(result, row->position * row->width + d, row->result[d] - error,
                  row->result[d] + error);
    }
    double error =
        is_empty ? 0 : drift(b, row->keys) + SCORE_ULPS * b->precision.epsilon * fabs(row->lse);
    set_range(lse, row->position, row->peak + log(totals.least) - error,
              row->peak + log(totals.most) + error);
}

void bound_attention(Context *cx, const Node *node, const View *operands, const ViewRange *ranges,
                     const ViewRange *result, const ViewRange *lse) {
    if (view_elements(&lse->low) == 0) return;
    Bounder b = {attention_rows(cx, node, operands), ranges,
                 .precision = precision_of(node->dtype)};
    int64_t keys = operands[ATTENTION_K].shape[2];
    b.q_radii = NEW_ARRAY(cx, double, (size_t)b.row.depth);
    b.k_radii = NEW_ARRAY(cx, double, (size_t)(keys * b.row.depth));
    b.v_radii = NEW_ARRAY(cx, double, (size_t)(keys * b.row.width));
    b.columns = NEW_ARRAY(cx, Column, (size_t)b.row.width);
    while (attention_next_row(&b.row)) bound_row(&b, result, lse);
}
