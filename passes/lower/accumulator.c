/* The arithmetic of folds. A few neighbouring elements are folded as a tree, in their own
 * precision, and a thread that streams adds that to a wider total. The words of a share are:
 *
 *   a variance      the sums of the deviations from some value, and of their squares
 *   a sum of exp    the greatest element, and the sum of exp(element - that)
 *   a sum of f64    if wide: the sum, and what rounding has taken from it
 *   any other       its total */
#include "passes/lower/accumulator.h"

#include <float.h>
#include <math.h>

KirInst *lower_term(KirBuilder *b, const Node *product, KirInst *x, KirInst *y) {
    x = lower_cast(b, x, working_dtype(product));
    return kir_binary(b, KIR_MUL, x, lower_cast(b, y, x->dtype));
}

static KirOp operation(const Fold *fold) {
    Op op = fold->step->node->op;
    return op == OP_PROD ? KIR_MUL : op == OP_MAX ? KIR_MAX : op == OP_MIN ? KIR_MIN : KIR_ADD;
}

static KirInst *neutral(KirBuilder *b, KirOp op, DType dtype) {
    if (op == KIR_ADD || op == KIR_MUL) return kir_int(b, dtype, op == KIR_MUL);
    if (dtype_is(dtype, CLASS_FLOAT))
        return kir_float(b, dtype, op == KIR_MAX ? -INFINITY : INFINITY);
    return kir_int(b, dtype, op == KIR_MAX ? dtype_lowest(dtype) : dtype_highest(dtype));
}

static KirInst *largest_finite(KirBuilder *b, DType dtype, double sign) {
    return kir_float(b, dtype, sign * (dtype == DTYPE_F64 ? DBL_MAX : FLT_MAX));
}

Share share_neutral(KirBuilder *b, const Fold *fold, int lanes) {
    DType dtypes[SHARE_WORDS];
    Share share = {0};
    for (int i = share_dtypes(fold->step->node, fold->wide, dtypes); i-- > 0;)
        share.words[i] = kir_splat(b, neutral(b, operation(fold), dtypes[i]), lanes);
    /* Finite, so that elements of -inf count for 0 whether or not they come first. */
    if (fold->step->node->op == OP_EXP)
        share.words[0] = kir_splat(b, largest_finite(b, dtypes[0], -1), lanes);
    return share;
}

static KirInst *add(KirBuilder *b, KirInst *x, KirInst *y) { return kir_binary(b, KIR_ADD, x, y); }
static KirInst *sub(KirBuilder *b, KirInst *x, KirInst *y) { return kir_binary(b, KIR_SUB, x, y); }
static KirInst *mul(KirBuilder *b, KirInst *x, KirInst *y) { return kir_binary(b, KIR_MUL, x, y); }

/* Exactly what rounding took from x + y (Knuth's two-sum), or NaN if the sum is not finite. */
static KirInst *rounding_error(KirBuilder *b, KirInst *x, KirInst *y, KirInst *sum) {
    KirInst *from_y = sub(b, sum, x), *lost_of_x = sub(b, x, sub(b, sum, from_y));
    return add(b, lost_of_x, sub(b, y, from_y));
}

/* A sum of exp, taken about a greater element. */
static KirInst *rescaled(KirBuilder *b, Share share, KirInst *most) {
    KirInst *scale = kir_math(b, OP_EXP, sub(b, share.words[0], most), NULL);
    return mul(b, share.words[1], kir_convert(b, scale, DTYPE_F64));
}

Share share_merge(KirBuilder *b, const Fold *fold, Share x, Share y) {
    Op op = fold->step->node->op;
    if (op == OP_EXP) {
        KirInst *most = kir_binary(b, KIR_MAX, x.words[0], y.words[0]),
                *first = rescaled(b, x, most);
        return (Share){{most, add(b, first, rescaled(b, y, most))}};
    }
    Share merged = {{kir_binary(b, operation(fold), x.words[0], y.words[0])}};
    if (x.words[1]) merged.words[1] = y.words[1] ? add(b, x.words[1], y.words[1]) : x.words[1];
    if (x.words[1] && op != OP_VAR)
        merged.words[1] =
            add(b, merged.words[1], rounding_error(b, x.words[0], y.words[0], merged.words[0]));
    return merged;
}

Share share_narrow(KirBuilder *b, const Fold *fold, Share share) {
    for (int half = share.words[0]->lanes / 2; half > 0; half /= 2) {
        Share low = {0}, high = {0};
        for (int i = 0; i < SHARE_WORDS && share.words[i]; i++) {
            low.words[i] = kir_extract(b, share.words[i], 0, half);
            high.words[i] = kir_extract(b, share.words[i], half, half);
        }
        share = share_merge(b, fold, low, high);
    }
    return share;
}

/* Pieces */

static KirInst *fold_pieces(KirBuilder *b, KirOp op, const Piece *pieces, int count, int lanes) {
    if (count > 1) {
        KirInst *first = fold_pieces(b, op, pieces, count / 2, lanes);
        return kir_binary(b, op, first,
                          fold_pieces(b, op, pieces + count / 2, count - count / 2, lanes));
    }
    KirInst *value = pieces->value;
    for (int half = value->lanes / 2; half >= lanes; half /= 2) {
        KirInst *low = kir_extract(b, value, 0, half);
        value = kir_binary(b, op, low, kir_extract(b, value, half, half));
    }
    return pieces->mask ? kir_select(b, pieces->mask, value, neutral(b, op, value->dtype)) : value;
}

static KirInst *count_elements(KirBuilder *b, const Piece *pieces, int count, int lanes) {
    KirInst *total = kir_int(b, DTYPE_I32, 0);
    for (const Piece *piece = pieces; piece < pieces + count; piece++) {
        KirInst *counts =
            piece->mask ? kir_convert(b, piece->mask, DTYPE_I32) : kir_int(b, DTYPE_I32, 1);
        total = add(b, total, kir_with(b, KIR_MUL, counts, piece->value->lanes / lanes));
    }
    return kir_convert(b, total, DTYPE_F64);
}

/* Deviations from a value that is far from the mean would cancel in f32. So they are taken from the
 * first piece, and their sums are moved to `about` in f64. */
static Share add_deviations(KirBuilder *b, const Fold *fold, Piece *pieces, int count, int lanes,
                            KirInst *about) {
    const Step *given = fold->step->args[1];
    bool is_mean = given->kind == STEP_FOLD;
    about = lower_cast(b, about, pieces->value->dtype);
    KirInst *near = is_mean ? about : kir_extract(b, pieces->value, 0, lanes);
    for (int i = 0; i < count; i++) pieces[i].value = sub(b, pieces[i].value, near);
    KirInst *sum = fold_pieces(b, KIR_ADD, pieces, count, lanes);
    for (int i = 0; i < count; i++) pieces[i].value = mul(b, pieces[i].value, pieces[i].value);
    KirInst *squares = fold_pieces(b, KIR_ADD, pieces, count, lanes);
    if (!fold->wide) return (Share){{sum, squares}};
    sum = kir_convert(b, sum, DTYPE_F64);
    squares = kir_convert(b, squares, DTYPE_F64);
    if (is_mean) return (Share){{sum, squares}};
    KirInst *shift = kir_convert(b, near, DTYPE_F64);
    shift = sub(b, shift, kir_convert(b, about, DTYPE_F64));
    KirInst *moved = add(b, sum, mul(b, count_elements(b, pieces, count, lanes), shift));
    return (Share){{moved, add(b, squares, mul(b, shift, add(b, sum, moved)))}};
}

static Share add_exponentials(KirBuilder *b, Share share, Piece *pieces, int count, int lanes) {
    KirInst *most =
        kir_binary(b, KIR_MAX, share.words[0], fold_pieces(b, KIR_MAX, pieces, count, lanes));
    for (int i = 0; i < count; i++)
        pieces[i].value = kir_math(b, OP_EXP, sub(b, pieces[i].value, most), NULL);
    KirInst *sum = kir_convert(b, fold_pieces(b, KIR_ADD, pieces, count, lanes), DTYPE_F64);
    return (Share){{most, add(b, rescaled(b, share, most), sum)}};
}

Share share_add(KirBuilder *b, const Fold *fold, Piece *pieces, int count, int lanes,
                KirInst *about) {
    const Node *node = fold->step->node;
    DType dtypes[SHARE_WORDS];
    share_dtypes(node, fold->wide, dtypes);
    for (int i = 0; i < count; i++)
        pieces[i].value = lower_cast(b, pieces[i].value, working_dtype(node));
    if (node->op == OP_EXP) return add_exponentials(b, fold->share, pieces, count, lanes);
    Share added = node->op == OP_VAR
                      ? add_deviations(b, fold, pieces, count, lanes, about)
                      : (Share){{kir_convert(
                            b, fold_pieces(b, operation(fold), pieces, count, lanes), dtypes[0])}};
    return fold->share.words[0] ? share_merge(b, fold, fold->share, added) : added;
}

/* Results */

static KirInst *variance(KirBuilder *b, const Fold *fold, KirInst *count) {
    KirInst *sum = fold->share.words[0], *squares = fold->share.words[1];
    KirInst *inverse =
        kir_binary(b, KIR_DIV, kir_int(b, sum->dtype, 1), kir_with(b, KIR_MAX, count, 1));
    /* If the squares overflow, the variance does. */
    KirInst *excess =
        kir_binary(b, KIR_MIN, mul(b, mul(b, sum, inverse), sum), largest_finite(b, sum->dtype, 1));
    excess = add(b, excess, sub(b, sum, sum)); /* but an infinite element makes it NaN */
    KirInst *total = kir_with(b, KIR_MAX, sub(b, squares, excess), 0);
    count = sub(b, count, kir_float(b, sum->dtype, fold->step->node->attributes.correction));
    return kir_binary(b, KIR_DIV, total, kir_with(b, KIR_MAX, count, 0));
}

KirInst *share_result(Lowering *l, const Fold *fold, Expr length, KirInst *bias) {
    KirBuilder *b = &l->b;
    const Node *node = fold->step->node;
    KirInst *total = fold->share.words[0], *second = fold->share.words[1];
    KirInst *count = kir_convert(b, size_value(l, length, DTYPE_I64), total->dtype);
    if (node->op == OP_VAR) {
        total = variance(b, fold, count);
    } else if (node->op == OP_EXP) {
        /* It is 0 only if every element is -inf, and then each term is NaN. */
        total =
            kir_select(b, kir_with(b, KIR_EQ, second, 0), kir_float(b, second->dtype, NAN), second);
    } else if (second) {
        total = kir_select(b, kir_binary(b, KIR_EQ, second, second), add(b, total, second), total);
    }
    if (node->op == OP_MEAN) total = kir_binary(b, KIR_DIV, total, count);
    if (bias) total = add(b, total, lower_cast(b, bias, total->dtype));
    return lower_cast(b, total, node->dtype);
}

Share share_cells(KirBuilder *b, Share first) {
    for (int i = 0; i < SHARE_WORDS && first.words[i]; i++)
        first.words[i] = kir_variable(b, first.words[i]);
    return first;
}

Share share_get(KirBuilder *b, Share cells) {
    for (int i = 0; i < SHARE_WORDS && cells.words[i]; i++)
        cells.words[i] = kir_get(b, cells.words[i]);
    return cells;
}

void share_set(KirBuilder *b, Share cells, Share share) {
    for (int i = 0; i < SHARE_WORDS && cells.words[i]; i++)
        kir_set(b, cells.words[i], share.words[i]);
}
