/* The generator's indexing ops. A few of their indices are out of range. */
#include "tests/judges/generator/draft.h"

static Item *random_indices(Draft *draft, const Dims *dims, Extent extent) {
    Dice *dice = &draft->dice;
    Dims line = {1, {dims->at[roll(dice, 0, dims->rank - 1)]}};
    Item *raw = emit(draft, DTYPE_I64, &line, "iota(length=%s, start=3, step=%d)", line.at[0].text,
                     chance(dice, 50) ? 7 : 1);
    bool derived = false;
    for (int axis = 0; axis < dims->rank; axis++) derived |= dims->at[axis].derived;
    if (!derived && chance(dice, 60)) {
        raw->used = true;
        raw = add_input(draft, chance(dice, 50) ? DTYPE_I64 : DTYPE_I32, dims);
    }
    raw = fitted(draft, raw, dims, false);
    if (chance(dice, 20)) return raw;
    const char *last = chance(dice, 50) ? "0" : extent.text;
    return emit(draft, DTYPE_I64, dims, "sub(remainder(cast(%s, dtype=i64), %s), %s)", use(raw),
                extent.text, last);
}

/* An `index_select` of `x`, or an `index_copy` into it, by indices for two of its axes. */
static Item *by_two_indices(Draft *draft, Item *x, bool writes) {
    Dice *dice = &draft->dice;
    int order[DRAFT_RANK];
    shuffle_axes(dice, x->dims.rank, order);
    Dims line = {1, {extent_constant(draft, roll(dice, 1, 6))}}, rows = {0};
    for (int axis = 0; axis < x->dims.rank; axis++) {
        if (axis != order[0] && axis != order[1])
            rows.at[rows.rank++] = x->dims.at[axis];
        else if (axis <= order[0] && axis <= order[1])
            rows.at[rows.rank++] = line.at[0];
    }
    if (!dims_fit(draft, &rows)) return changed(draft, x);
    Item *i = random_indices(draft, &line, x->dims.at[order[0]]);
    Item *j = random_indices(draft, &line, x->dims.at[order[1]]);
    const char *indices = context_format(draft->cx, "%s, %s", use(i), use(j));
    const char *dims = context_format(draft->cx, "dims=[%d, %d]", order[0], order[1]);
    Item *source =
        !writes || chance(dice, 30)
            ? emit(draft, x->dtype, &rows, "index_select(%s, %s, %s)", use(x), indices, dims)
            : random_value(draft);
    if (!writes) return source;
    source = convert(draft, fitted(draft, changed(draft, source), &rows, false), x->dtype);
    return emit(draft, x->dtype, &x->dims, "index_copy(%s, %s, %s, %s)", use(x), indices,
                use(source), dims);
}

Item *gathered(Draft *draft, Item *x) {
    Dice *dice = &draft->dice;
    if (x->dims.rank == 0) return x;
    int dim = (int)roll(dice, 0, x->dims.rank - 1);
    bool rows = chance(dice, 60);
    Dims line = {1, {x->dims.at[dim]}};
    Item *index = random_indices(draft, rows ? &line : &x->dims, x->dims.at[dim]);
    const char *op = rows ? "index_select" : chance(dice, 50) ? "gather" : "take_along_axis";
    return emit(draft, x->dtype, &x->dims, "%s(%s, %s, dim=%d)", op, use(x), use(index), dim);
}

void add_gather(Draft *draft) {
    Dice *dice = &draft->dice;
    Item *x = random_value(draft);
    Dims named = {2, {extent_constant(draft, 3), extent_constant(draft, roll(dice, 1, 5))}};
    Dims rows = {3, {named.at[0], named.at[1], x->dims.at[1]}};
    if (x->dims.rank >= 2 && chance(dice, 25)) {
        by_two_indices(draft, x, false);
        return;
    }
    if (x->dims.rank != 2 || !dims_fit(draft, &rows) || chance(dice, 70)) {
        gathered(draft, x);
        return;
    }
    Item *index = random_indices(draft, &named, x->dims.at[0]);
    emit(draft, x->dtype, &rows, "embedding(%s, %s)", use(index), use(x));
}

static Item *scattered(Draft *draft, Item *x) {
    Dice *dice = &draft->dice;
    if (x->dims.rank == 0) return changed(draft, x);
    if (x->dims.rank >= 2 && chance(dice, 30)) return by_two_indices(draft, x, true);
    int dim = (int)roll(dice, 0, x->dims.rank - 1);
    bool rows = chance(dice, 60), unique = rows && chance(dice, 25);
    Dims moved = x->dims;
    if (!unique && chance(dice, 50)) moved.at[dim] = extent_constant(draft, roll(dice, 1, 4));
    if (!dims_fit(draft, &moved)) moved = x->dims;
    Dims line = {1, {moved.at[dim]}};
    Item *index = unique ? emit(draft, DTYPE_I64, &line, "iota(length=%s, start=-1, step=-1)",
                                line.at[0].text)
                         : random_indices(draft, rows ? &line : &moved, x->dims.at[dim]);
    Item *source = chance(dice, 50) ? changed(draft, x) : random_value(draft);
    source = convert(draft, fitted(draft, source, &moved, false), x->dtype);
    bool adds = chance(dice, 35);
    if (adds && dtype_is(x->dtype, CLASS_FLOAT)) source = quantized(draft, source);
    static const char *const ops[2][2] = {{"scatter", "scatter_add"}, {"index_copy", "index_add"}};
    return emit(draft, x->dtype, &x->dims, "%s(%s, %s, %s, dim=%d%s)", ops[rows][adds], use(x),
                use(index), use(source), dim, unique ? ", unique=true" : "");
}

static Item *scatter_chain(Draft *draft, Item *x) {
    do x = scattered(draft, x);
    while (chance(&draft->dice, 35));
    return x;
}

void add_scatter(Draft *draft) { scatter_chain(draft, random_value(draft)); }

void update_indexed(Draft *draft) {
    Item *target = random_input(draft), *destination = random_destination(draft, target);
    target->updated = true;
    Item *value = scatter_chain(draft, destination);
    update(draft, destination, value);
    if (chance(&draft->dice, 30)) changed(draft, value);
}
