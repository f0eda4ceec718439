/* The generator's tensor-memory ops. Their factors are small integers, so that every sum is exact
 * in f32, and the middle product of a chain rounds alike on every device. */
#include "tests/judges/generator/draft.h"

enum { PROBE_ROWS = 128, MOST_SIDE = 40 };

static Extent side(Draft *draft) {
    Dice *dice = &draft->dice;
    int size = (int)roll(dice, 0, SIZE_COUNT - 1);
    if (!draft->declared[size] || chance(dice, 50))
        return extent_constant(draft, roll(dice, 1, MOST_SIDE));
    return extent_combine(draft, draft->sizes[size], '%', extent_constant(draft, MOST_SIDE));
}

static Dims matrices(Dims batch, Extent rows, Extent columns) {
    batch.at[batch.rank++] = rows;
    batch.at[batch.rank++] = columns;
    return batch;
}

static const char *factor(Draft *draft, DType dtype, const Dims *dims) {
    return use(quantized(draft, any_value(draft, dtype, dims)));
}

void add_tmem(Draft *draft) {
    Dice *dice = &draft->dice;
    DType dtype = chance(dice, 50) ? DTYPE_BF16 : DTYPE_F16;
    Dims batch = {.rank = (int)roll(dice, 0, 2)};
    for (int axis = 0; axis < batch.rank; axis++)
        batch.at[axis] = extent_constant(draft, roll(dice, 1, 2));
    Extent m = side(draft), n = side(draft), depth = side(draft), width = side(draft);
    Dims q = matrices(batch, m, depth), k = matrices(batch, n, depth);
    Dims v = matrices(batch, n, width), scores = matrices(batch, m, n);
    Dims result = matrices(batch, m, width), x = {2, {extent_constant(draft, PROBE_ROWS), width}};
    const Dims *all[] = {&q, &k, &v, &scores, &result, &x};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (!dims_fit(draft, all[i])) return;

    int64_t choice = roll(dice, 0, 2);
    Item *value;
    if (choice == 0) {
        value = emit(draft, DTYPE_F32, &x, "tmem_probe(%s)", use(any_value(draft, DTYPE_F32, &x)));
    } else {
        /* Adding 1 hides the sign of a 0. */
        const char *first = factor(draft, dtype, choice == 1 ? &scores : &q);
        const char *last = factor(draft, dtype, &v);
        value = choice == 1
                    ? emit(draft, DTYPE_F32, &result, "add(tmem_matmul(%s, %s), 1)", first, last)
                    : emit(draft, DTYPE_F32, &result, "add(tmem_chain(%s, %s, %s), 1)", first,
                           factor(draft, dtype, &k), last);
    }
    update_last_input(draft, value);
}
