/* The generator's attention. Its result must have the same bits on every device, so each row's
 * softmax picks one key: the data rank the keys, their positions break ties, and the scale sets
 * them far apart. The values are small integers, which rounding the result gives back. */
#include "tests/judges/generator/draft.h"

enum {
    MOST_KEYS = 256, /* a bf16 holds each position */
    SCALE = 8
};

static Extent positions(Draft *draft, int most) {
    Dice *dice = &draft->dice;
    int size = (int)roll(dice, 0, SIZE_COUNT - 1);
    if (!draft->declared[size] || chance(dice, 30))
        return extent_constant(draft, roll(dice, 1, most));
    return extent_combine(draft, draft->sizes[size], '%', extent_constant(draft, most));
}

Item *any_value(Draft *draft, DType dtype, const Dims *dims) {
    if (chance(&draft->dice, 50)) return add_input(draft, dtype, dims);
    return convert(draft, fitted(draft, random_value(draft), dims, false), dtype);
}

/* Column 0 is `first`, and the others are 0 or `step` of either sign. */
static Item *ranked(Draft *draft, DType dtype, const Dims *dims, const char *first, int step) {
    Item *x = quantized(draft, any_value(draft, dtype, dims));
    return emit(draft, dtype, dims, "where(eq(iota(length=%s), 0), %s, mul(sign(%s), %d))",
                dims->at[3].text, first, use(x), step);
}

static const char *random_mask(Draft *draft, DType dtype, const Dims *scores) {
    Dice *dice = &draft->dice;
    Dims dims = reduced_dims(draft, scores, (unsigned)roll(dice, 0, 7), true);
    Item *keeps = any_value(draft, DTYPE_BOOL, &dims);
    if (chance(dice, 50)) return use(keeps);
    DType own = chance(dice, 50) ? dtype : DTYPE_F32;
    return use(emit(draft, own, &dims, "where(%s, constant(0, dtype=%s), %s)", use(keeps),
                    dtype_name(own), chance(dice, 50) ? "-inf" : "-2048"));
}

static const char *random_lengths(Draft *draft, const Dims *keys) {
    Dims line = {1, {keys->at[0]}};
    Item *raw = any_value(draft, chance(&draft->dice, 50) ? DTYPE_I32 : DTYPE_I64, &line);
    if (chance(&draft->dice, 50)) return use(raw);
    return use(emit(draft, raw->dtype, &line, "remainder(%s, %s + 2)", use(raw), keys->at[2].text));
}

static const char *random_options(Draft *draft, DType dtype, const Dims *scores, const Dims *keys) {
    static const char *const causal[] = {"none", "top_left", "bottom_right"};
    Dice *dice = &draft->dice;
    Text text = {.cx = draft->cx};
    text_printf(&text, "causal=%s", ONE_OF(dice, causal));
    text_printf(&text, ", scale=%d", chance(dice, 85) ? SCALE : -SCALE);
    if (chance(dice, 25)) text_printf(&text, ", mask=%s", random_mask(draft, dtype, scores));
    if (chance(dice, 40)) text_printf(&text, ", key_lengths=%s", random_lengths(draft, keys));
    return text_string(&text);
}

void update_last_input(Draft *draft, Item *value) {
    Item *target = draft->inputs.items[draft->inputs.count - 1];
    if (target->updated || target->by_value || chance(&draft->dice, 40)) return;
    target->updated = true;
    update(draft, random_destination(draft, target), value);
}

void add_attention(Draft *draft) {
    static const DType dtypes[] = {DTYPE_BF16, DTYPE_BF16, DTYPE_F16, DTYPE_F32, DTYPE_F64};
    Dice *dice = &draft->dice;
    if (!chance(dice, 10)) return; /* it takes long to compile */
    DType dtype = ONE_OF(dice, dtypes);
    Dims k = {.rank = 4};
    for (int axis = 0; axis < 2; axis++) k.at[axis] = extent_constant(draft, roll(dice, 1, 2));
    k.at[2] = positions(draft, chance(dice, 30) ? MOST_KEYS : 20);
    k.at[3] = extent_constant(draft, chance(dice, 60) ? 64 : roll(dice, 1, 9));
    Dims q = k, v = k;
    q.at[1] = extent_combine(draft, k.at[1], '*', extent_constant(draft, roll(dice, 1, 2)));
    q.at[2] = positions(draft, chance(dice, 30) ? 140 : 8);
    if (chance(dice, 15)) v.at[3] = extent_constant(draft, roll(dice, 1, 9));
    Dims scores = q, result = q, rows = q;
    scores.at[3] = k.at[2];
    result.at[3] = v.at[3];
    rows.rank = 3;
    const Dims *all[] = {&q, &k, &v, &scores, &result};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (!dims_fit(draft, all[i])) return;

    const char *position =
        context_format(draft->cx, "reshape(iota(length=%s, dtype=%s), shape=[%s, 1])", k.at[2].text,
                       dtype_name(dtype), k.at[2].text);
    Item *queries = ranked(draft, dtype, &q, "1", MOST_KEYS);
    Item *keys = ranked(draft, dtype, &k, position, 1);
    Item *values = quantized(draft, any_value(draft, dtype, &v));
    const char *options = random_options(draft, dtype, &scores, &k);
    int name = draft->names++;
    text_printf(&draft->body, "  o%d, l%d = attention(%s, %s, %s, %s, lse=true)\n", name, name,
                use(queries), use(keys), use(values), options);
    /* Adding 1 hides the sign of a 0. */
    Item *picked = emit(draft, dtype, &result, "add(round(o%d), 1)", name);
    if (chance(dice, 40))
        emit(draft, dtype == DTYPE_F64 ? dtype : DTYPE_F32, &rows, "add(round(l%d), 1)", name);
    update_last_input(draft, picked);
}
