/* The arithmetic of reductions. A few neighbouring elements are reduced as a tree, in their own
 * precision, and a thread that streams adds that to a wider total. An accumulator's words are:
 *
 *   a variance      the sums of the deviations from some value, and of their squares
 *   a sum of exp    the greatest element, and the sum of exp(element - that)
 *   a sum of f64    if wide: the sum, and what rounding has taken from it
 *   any other       its total */
#include "passes/lower/accumulator.h"

#include <float.h>
#include <math.h>

KirInst *lower_term(KirBuilder *b, const Node *product, KirInst *x, KirInst *y) {
    x = lower_cast(b, x, working_dtype(combiner_of(product)));
    return kir_binary(b, KIR_MUL, x, lower_cast(b, y, x->dtype));
}

static KirOp operation(const Reduction *reduction) {
    CombinerKind op = reduction->step->combiner.kind;
    return op == COMBINE_PROD  ? KIR_MUL
           : op == COMBINE_MAX ? KIR_MAX
           : op == COMBINE_MIN ? KIR_MIN
                               : KIR_ADD;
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

Accumulator acc_neutral(KirBuilder *b, const Reduction *reduction, int lanes) {
    DType dtypes[ACC_WORDS];
    Accumulator acc = {0};
    for (int i = acc_dtypes(reduction->step->combiner, reduction->wide, dtypes); i-- > 0;)
        acc.words[i] = kir_splat(b, neutral(b, operation(reduction), dtypes[i]), lanes);
    /* Finite, so that elements of -inf count for 0 whether or not they come first. */
    if (reduction->step->combiner.kind == COMBINE_SUM_EXP)
        acc.words[0] = kir_splat(b, largest_finite(b, dtypes[0], -1), lanes);
    return acc;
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
static KirInst *rescaled(KirBuilder *b, Accumulator acc, KirInst *most) {
    KirInst *scale = kir_math(b, OP_EXP, sub(b, acc.words[0], most), NULL);
    return mul(b, acc.words[1], kir_convert(b, scale, DTYPE_F64));
}

Accumulator acc_merge(KirBuilder *b, const Reduction *reduction, Accumulator x, Accumulator y) {
    CombinerKind op = reduction->step->combiner.kind;
    if (op == COMBINE_SUM_EXP) {
        KirInst *most = kir_binary(b, KIR_MAX, x.words[0], y.words[0]),
                *first = rescaled(b, x, most);
        return (Accumulator){{most, add(b, first, rescaled(b, y, most))}};
    }
    KirInst *total = kir_binary(b, operation(reduction), x.words[0], y.words[0]);
    Accumulator merged = {{kir_name(total, "acc")}};
    if (x.words[1]) merged.words[1] = y.words[1] ? add(b, x.words[1], y.words[1]) : x.words[1];
    if (x.words[1] && op != COMBINE_VAR)
        merged.words[1] =
            add(b, merged.words[1], rounding_error(b, x.words[0], y.words[0], merged.words[0]));
    return merged;
}

Accumulator acc_narrow(KirBuilder *b, const Reduction *reduction, Accumulator acc) {
    for (int half = acc.words[0]->lanes / 2; half > 0; half /= 2) {
        Accumulator low = {0}, high = {0};
        for (int i = 0; i < ACC_WORDS && acc.words[i]; i++) {
            low.words[i] = kir_extract(b, acc.words[i], 0, half);
            high.words[i] = kir_extract(b, acc.words[i], half, half);
        }
        acc = acc_merge(b, reduction, low, high);
    }
    return acc;
}

/* Pieces */

static KirInst *reduce_pieces(KirBuilder *b, KirOp op, const Piece *pieces, int count, int lanes) {
    if (count > 1) {
        KirInst *first = reduce_pieces(b, op, pieces, count / 2, lanes);
        return kir_binary(b, op, first,
                          reduce_pieces(b, op, pieces + count / 2, count - count / 2, lanes));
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
static Accumulator add_deviations(KirBuilder *b, const Reduction *reduction, Piece *pieces,
                                  int count, int lanes, KirInst *about) {
    const Step *given = reduction->step->args[1];
    bool is_mean = given->kind == STEP_REDUCE;
    about = lower_cast(b, about, pieces->value->dtype);
    KirInst *near = is_mean ? about : kir_extract(b, pieces->value, 0, lanes);
    for (int i = 0; i < count; i++) pieces[i].value = sub(b, pieces[i].value, near);
    KirInst *sum = reduce_pieces(b, KIR_ADD, pieces, count, lanes);
    for (int i = 0; i < count; i++) pieces[i].value = mul(b, pieces[i].value, pieces[i].value);
    KirInst *squares = reduce_pieces(b, KIR_ADD, pieces, count, lanes);
    if (!reduction->wide) return (Accumulator){{sum, squares}};
    sum = kir_convert(b, sum, DTYPE_F64);
    squares = kir_convert(b, squares, DTYPE_F64);
    if (is_mean) return (Accumulator){{sum, squares}};
    KirInst *shift = kir_convert(b, near, DTYPE_F64);
    shift = sub(b, shift, kir_convert(b, about, DTYPE_F64));
    KirInst *moved = add(b, sum, mul(b, count_elements(b, pieces, count, lanes), shift));
    return (Accumulator){{moved, add(b, squares, mul(b, shift, add(b, sum, moved)))}};
}

static Accumulator add_exponentials(KirBuilder *b, Accumulator acc, Piece *pieces, int count,
                                    int lanes) {
    KirInst *most =
        kir_binary(b, KIR_MAX, acc.words[0], reduce_pieces(b, KIR_MAX, pieces, count, lanes));
    for (int i = 0; i < count; i++)
        pieces[i].value = kir_math(b, OP_EXP, sub(b, pieces[i].value, most), NULL);
    KirInst *sum = kir_convert(b, reduce_pieces(b, KIR_ADD, pieces, count, lanes), DTYPE_F64);
    return (Accumulator){{most, add(b, rescaled(b, acc, most), sum)}};
}

Accumulator acc_add(KirBuilder *b, const Reduction *reduction, Piece *pieces, int count, int lanes,
                    KirInst *about) {
    Combiner combiner = reduction->step->combiner;
    DType dtypes[ACC_WORDS];
    acc_dtypes(combiner, reduction->wide, dtypes);
    for (int i = 0; i < count; i++)
        pieces[i].value = lower_cast(b, pieces[i].value, working_dtype(combiner));
    if (combiner.kind == COMBINE_SUM_EXP)
        return add_exponentials(b, reduction->acc, pieces, count, lanes);
    Accumulator added =
        combiner.kind == COMBINE_VAR
            ? add_deviations(b, reduction, pieces, count, lanes, about)
            : (Accumulator){{kir_convert(
                  b, reduce_pieces(b, operation(reduction), pieces, count, lanes), dtypes[0])}};
    return reduction->acc.words[0] ? acc_merge(b, reduction, reduction->acc, added) : added;
}

/* Results */

static KirInst *variance(KirBuilder *b, const Reduction *reduction, KirInst *count) {
    KirInst *sum = reduction->acc.words[0], *squares = reduction->acc.words[1];
    KirInst *inverse =
        kir_binary(b, KIR_DIV, kir_int(b, sum->dtype, 1), kir_with(b, KIR_MAX, count, 1));
    /* If the squares overflow, the variance does. */
    KirInst *excess =
        kir_binary(b, KIR_MIN, mul(b, mul(b, sum, inverse), sum), largest_finite(b, sum->dtype, 1));
    excess = add(b, excess, sub(b, sum, sum)); /* but an infinite element makes it NaN */
    KirInst *total = kir_with(b, KIR_MAX, sub(b, squares, excess), 0);
    count = sub(b, count, kir_float(b, sum->dtype, reduction->step->node->attributes.correction));
    return kir_binary(b, KIR_DIV, total, kir_with(b, KIR_MAX, count, 0));
}

KirInst *acc_result(Lowering *l, const Reduction *reduction, Expr length, KirInst *bias) {
    KirBuilder *b = &l->b;
    Combiner combiner = reduction->step->combiner;
    KirInst *total = reduction->acc.words[0], *second = reduction->acc.words[1];
    Expr terms = reduction->step->node->attributes.size;
    KirInst *count = kir_convert(b, size_value(l, terms ? terms : length, DTYPE_I64), total->dtype);
    if (combiner.kind == COMBINE_VAR) {
        total = variance(b, reduction, count);
    } else if (combiner.kind == COMBINE_SUM_EXP) {
        /* It is 0 only if every element is -inf, and then each term is NaN. */
        total =
            kir_select(b, kir_with(b, KIR_EQ, second, 0), kir_float(b, second->dtype, NAN), second);
    } else if (second) {
        total = kir_select(b, kir_binary(b, KIR_EQ, second, second), add(b, total, second), total);
    }
    if (combiner.kind == COMBINE_MEAN) total = kir_binary(b, KIR_DIV, total, count);
    if (bias) total = add(b, total, lower_cast(b, bias, total->dtype));
    const Node *node = reduction->step->node; /* a variance lends its node to its mean */
    bool is_own = node->op != OP_VAR || combiner.kind == COMBINE_VAR;
    total = lower_cast(b, total, combiner.dtype);
    if (is_own && node->name) total->name = node->name;
    return total;
}

Accumulator acc_cells(KirBuilder *b, Accumulator first) {
    for (int i = 0; i < ACC_WORDS && first.words[i]; i++)
        first.words[i] = kir_name(kir_variable(b, first.words[i]), "acc");
    return first;
}

Accumulator acc_get(KirBuilder *b, Accumulator cells) {
    for (int i = 0; i < ACC_WORDS && cells.words[i]; i++)
        cells.words[i] = kir_get(b, cells.words[i]);
    return cells;
}

void acc_set(KirBuilder *b, Accumulator cells, Accumulator acc) {
    for (int i = 0; i < ACC_WORDS && cells.words[i]; i++) kir_set(b, cells.words[i], acc.words[i]);
}
