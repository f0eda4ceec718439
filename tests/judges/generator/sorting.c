/* The generator's sorts, selections and positions of extremes. */
#include "tests/judges/generator/draft.h"

/* Gives the values, and leaves the positions in the pool too. */
static Item *ordered(Draft *draft, Item *x, bool whole) {
    Dice *dice = &draft->dice;
    int dim = (int)roll(dice, 0, x->dims.rank - 1), number = draft->names++;
    const char *flag = chance(dice, 50) ? "true" : "false";
    Dims dims = x->dims;
    Extent *k = &dims.at[dim];
    text_printf(&draft->body, "  values%d, order%d = ", number, number);
    if (whole) {
        text_printf(&draft->body, "sort(%s, dim=%d, descending=%s)\n", use(x), dim, flag);
    } else {
        int64_t least = extent_least(*k);
        *k = chance(dice, 30) ? extent_combine(draft, *k, '/', extent_constant(draft, 2))
                              : extent_constant(draft, roll(dice, 0, least < 9 ? least : 9));
        text_printf(&draft->body, "topk(%s, k=%s, dim=%d, largest=%s)\n", use(x), k->text, dim,
                    flag);
    }
    emit(draft, DTYPE_I64, &dims, "order%d", number);
    return emit(draft, x->dtype, &dims, "values%d", number);
}

Item *sorted(Draft *draft, Item *x) { return ordered(draft, x, true); }

void add_ordering(Draft *draft) {
    Dice *dice = &draft->dice;
    Item *x = random_value(draft);
    if (x->dims.rank == 0) return;
    unsigned axes = (unsigned)roll(dice, 1, (1 << x->dims.rank) - 1);
    bool can_be_empty = false;
    for (int axis = 0; axis < x->dims.rank; axis++)
        can_be_empty |= (axes >> axis & 1) && extent_least(x->dims.at[axis]) == 0;
    if (can_be_empty || chance(dice, 60)) {
        ordered(draft, x, chance(dice, 50));
        return;
    }
    bool keepdim = chance(dice, 50);
    Dims dims = reduced_dims(draft, &x->dims, axes, keepdim);
    const char *op = chance(dice, 50) ? "argmax" : "argmin";
    emit(draft, DTYPE_I64, &dims, "%s(%s, dims=%s, keepdim=%s)", op, use(x),
         axes_text(draft, x->dims.rank, axes), keepdim ? "true" : "false");
}
