/* The generator's updates that read other elements of their own destinations. */
#include "tests/judges/generator/draft.h"

static int random_axis(Draft *draft, const Item *x) {
    return (int)roll(&draft->dice, 0, x->dims.rank - 1);
}

static Extent random_distance(Draft *draft) {
    static const int distances[] = {1, 1, 1, 2, 3, 4, 8, 37};
    return extent_constant(draft, ONE_OF(&draft->dice, distances));
}

/* Each of these gives a value of the shape of `x`. */
typedef Item *Mover(Draft *draft, Item *x);

static Item *rotated(Draft *draft, Item *x) {
    int axis = random_axis(draft, x);
    Extent cut = chance(&draft->dice, 60)
                     ? extent_combine(draft, x->dims.at[axis], '/', extent_constant(draft, 2))
                     : random_distance(draft);
    Item *tail = sliced(draft, x, axis, &cut, NULL, 1),
         *head = sliced(draft, x, axis, NULL, &cut, 1);
    if (chance(&draft->dice, 50)) tail = changed(draft, tail);
    return emit(draft, x->dtype, &x->dims, "cat(%s, %s, dim=%d)", use(tail), use(head), axis);
}

static Item *padded_shift(Draft *draft, Item *x) {
    Text widths = {.cx = draft->cx};
    for (int axis = x->dims.rank - 1; axis >= 0; axis--) {
        int shift = chance(&draft->dice, 50) ? (int)roll(&draft->dice, -2, 2) : 0;
        text_printf(&widths, "%s%d, %d", widths.length ? ", " : "", shift, -shift);
    }
    return emit(draft, x->dtype, &x->dims, "pad(%s, pad_widths=[%s])", use(x),
                text_string(&widths));
}

static Item *mirrored(Draft *draft, Item *x) {
    int order[DRAFT_RANK] = {0, 1, 2, 3, 4}, swaps = 0;
    for (int a = 0; a < x->dims.rank; a++) {
        for (int b = a + 1; b < x->dims.rank; b++) {
            if (order[a] != a || order[b] != b || !extents_equal(x->dims.at[a], x->dims.at[b]))
                continue;
            order[a] = b;
            order[b] = a;
            swaps++;
        }
    }
    if (swaps > 0) x = permuted(draft, x, order);
    return swaps == 0 || chance(&draft->dice, 40) ? random_flip(draft, x) : x;
}

static Item *first_of_each(Draft *draft, Item *x) {
    int axis = random_axis(draft, x);
    if (extent_least(x->dims.at[axis]) == 0) return random_flip(draft, x);
    return emit(draft, x->dtype, &x->dims, "expand(slice(%s, dim=%d, stop=1), shape=%s)", use(x),
                axis, dims_text(draft, &x->dims));
}

static Item *row_statistic(Draft *draft, Item *x) {
    Item *rows = chance(&draft->dice, 30) ? random_flip(draft, x) : x;
    Item *total = reduced(draft, rows, 1u << (x->dims.rank - 1), true);
    return mixed(draft, x, convert(draft, total, x->dtype));
}

static Item *flipped_bits(Draft *draft, Item *x) {
    return reinterpreted(draft, random_flip(draft, x),
                         chance(&draft->dice, 50) ? DTYPE_U8 : DTYPE_I16, true);
}

static void update_stencil(Draft *draft, Item *x) {
    Item *middle = x, *before = x, *after = x;
    for (int round = chance(&draft->dice, 30) ? 2 : 1; round > 0; round--) {
        int axis = random_axis(draft, x);
        Extent reach = random_distance(draft), back = extent_constant(draft, -reach.values[0]);
        Extent twice = extent_constant(draft, 2 * reach.values[0]),
               twice_back = extent_constant(draft, -twice.values[0]);
        middle = sliced(draft, middle, axis, &reach, &back, 1);
        before = sliced(draft, before, axis, NULL, &twice_back, 1);
        after = sliced(draft, after, axis, &twice, NULL, 1);
    }
    update(draft, middle,
           mixed(draft, before, chance(&draft->dice, 50) ? after : mixed(draft, middle, after)));
}

static Item *square_input(Draft *draft) {
    static const int sides[] = {2, 7, 16, 20, 32, 33, 64, 70, 128, 150, 1000, 1536};
    Dice *dice = &draft->dice;
    Extent side = extent_constant(draft, ONE_OF(dice, sides)),
           other = extent_constant(draft, roll(dice, 2, 5));
    bool named = !draft->sizes[1].constant && chance(dice, 40);
    if (named) side = draft->sizes[1];
    const Dims shapes[] = {{2, {side, side}},        {2, {side, side}},
                           {3, {other, side, side}}, {3, {side, other, side}},
                           {3, {side, side, other}}, {4, {side, other, side, other}}};
    const Dims *dims = &ONE_OF(dice, shapes);
    if (!dims_fit(draft, dims)) return random_input(draft);
    draft->declared[1] |= named;
    return add_input(draft, random_dtype(draft), dims);
}

void add_hazard(Draft *draft) {
    static Mover *const movers[] = {rotated,  rotated,  padded_shift,  padded_shift,
                                    mirrored, mirrored, first_of_each, row_statistic,
                                    gathered, scanned,  sorted};
    Dice *dice = &draft->dice;
    if (chance(dice, 8)) {
        update_indexed(draft);
        return;
    }
    bool square = chance(dice, 25);
    Item *target = square ? square_input(draft) : random_input(draft);
    Item *x = chance(dice, 25) ? random_writable_view(draft, target) : target;
    target->updated = true;
    if (x->dims.rank == 0) x = target;
    if (x->dims.rank == 0) {
        update(draft, x, changed(draft, x));
    } else if (!square && chance(dice, 20)) {
        update_stencil(draft, x);
    } else {
        Item *value =
            square && chance(dice, 80) ? mirrored(draft, x) : ONE_OF(dice, movers)(draft, x);
        if (chance(dice, 10)) value = ONE_OF(dice, movers)(draft, value);
        if (chance(dice, 5)) value = flipped_bits(draft, value);
        if (chance(dice, 60)) value = mixed(draft, x, value);
        if (chance(dice, 25)) value = mixed(draft, value, partner_of(draft, x, x->dtype));
        update(draft, x, value);
    }
}
