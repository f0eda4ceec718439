/* The generator's views and reductions. */
#include "tests/judges/generator/draft.h"

#include <inttypes.h>

static int random_axis(Draft *draft, const Item *x) {
    return (int)roll(&draft->dice, 0, x->dims.rank - 1);
}

static bool is_one(Extent extent) { return extent.constant && extent.values[0] == 1; }

static void insert_axis(Dims *dims, int axis, Extent extent) {
    for (int i = dims->rank++; i > axis; i--) dims->at[i] = dims->at[i - 1];
    dims->at[axis] = extent;
}

/* A small constant, or a named size that an input has. */
static Extent random_extent(Draft *draft) {
    int64_t size = roll(&draft->dice, 0, 2 * SIZE_COUNT - 1);
    if (size < SIZE_COUNT && draft->declared[size]) return draft->sizes[size];
    return extent_constant(draft, roll(&draft->dice, 1, 4));
}

/* Slices */

static int64_t clipped(const Extent *bound, int call, int64_t extent, int64_t lowest) {
    int64_t value = bound->values[call] < 0 ? bound->values[call] + extent : bound->values[call];
    return value < lowest ? lowest : value > extent + lowest ? extent + lowest : value;
}

Item *sliced(Draft *draft, Item *x, int axis, const Extent *start, const Extent *stop, int step) {
    Extent length = {.derived = true};
    for (int call = 0; call < CALL_COUNT; call++) {
        int64_t extent = x->dims.at[axis].values[call], lowest = step < 0 ? -1 : 0;
        int64_t i = start ? clipped(start, call, extent, lowest) : step < 0 ? extent - 1 : 0;
        int64_t end = stop ? clipped(stop, call, extent, lowest) : step < 0 ? -1 : extent;
        for (; step < 0 ? i > end : i < end; i += step) length.values[call]++;
    }
    Text bounds = {.cx = draft->cx};
    if (start) text_printf(&bounds, ", start=%s", start->text);
    if (stop) text_printf(&bounds, ", stop=%s", stop->text);
    if (step != 1) text_printf(&bounds, ", step=%d", step);
    Item *result =
        emit(draft, x->dtype, &x->dims, "slice(%s, dim=%d%s)", use(x), axis, text_string(&bounds));
    if (x->dims.at[axis].constant && (!start || start->constant) && (!stop || stop->constant)) {
        length = extent_constant(draft, length.values[0]);
    } else {
        length.text = context_format(draft->cx, "%s_size", result->name);
        text_printf(&draft->body, "  %s = size(%s, dim=%d)\n", length.text, result->name, axis);
    }
    result->dims.at[axis] = length;
    return result;
}

/* Mostly near the front or the back, so that the slice keeps its bulk. */
static Extent random_bound(Draft *draft, Extent extent, bool front) {
    static const int distances[] = {1, 1, 2, 3, 4, 8, 16};
    Dice *dice = &draft->dice;
    if (chance(dice, 8)) front = !front;
    if (chance(dice, 10)) return extent_combine(draft, extent, '/', extent_constant(draft, 2));
    if (chance(dice, 10)) return random_extent(draft);
    int64_t distance = ONE_OF(dice, distances);
    if (distance >= extent.values[0] && chance(dice, 80)) distance = front ? 0 : 1;
    if (chance(dice, 15))
        return front ? extent_combine(draft, extent_constant(draft, distance), '-', extent)
                     : extent_combine(draft, extent, '-', extent_constant(draft, distance));
    return extent_constant(draft, front ? distance : -distance);
}

static Item *random_slice(Draft *draft, Item *x) {
    static const int steps[] = {1, 1, 1, 1, 1, 2, 2, 3, -1, -1, -2, -3};
    int axis = random_axis(draft, x), step = ONE_OF(&draft->dice, steps);
    Extent start = random_bound(draft, x->dims.at[axis], step > 0);
    Extent stop = random_bound(draft, x->dims.at[axis], step < 0);
    bool has_start = chance(&draft->dice, 60), has_stop = chance(&draft->dice, 50);
    return sliced(draft, x, axis, has_start ? &start : NULL, has_stop ? &stop : NULL, step);
}

/* Other views */

Item *random_flip(Draft *draft, Item *x) {
    if (x->dims.rank == 0) return x;
    unsigned axes = (unsigned)roll(&draft->dice, 1, (1 << x->dims.rank) - 1);
    return emit(draft, x->dtype, &x->dims, "flip(%s, dims=%s)", use(x),
                axes_text(draft, x->dims.rank, axes));
}

Item *permuted(Draft *draft, Item *x, const int *order) {
    Dims dims = x->dims, list = x->dims;
    bool moved = false;
    for (int axis = 0; axis < dims.rank; axis++) {
        dims.at[axis] = x->dims.at[order[axis]];
        list.at[axis] = extent_constant(draft, order[axis]);
        moved |= order[axis] != axis;
    }
    if (!moved) return x;
    return emit(draft, x->dtype, &dims, "permute(%s, dims=%s)", use(x), dims_text(draft, &list));
}

static Item *random_permute(Draft *draft, Item *x) {
    int order[DRAFT_RANK] = {0};
    shuffle_axes(&draft->dice, x->dims.rank, order);
    return permuted(draft, x, order);
}

static Item *reshaped(Draft *draft, Item *x, const Dims *dims) {
    Dims written = *dims;
    if (dims->rank > 0 && extent_least(dims_elements(draft, dims)) > 0 && chance(&draft->dice, 30))
        written.at[roll(&draft->dice, 0, dims->rank - 1)].text = "-1";
    return emit(draft, x->dtype, dims, "reshape(%s, shape=%s)", use(x), dims_text(draft, &written));
}

static Item *random_merge(Draft *draft, Item *x) {
    if (x->dims.rank < 2) return x;
    int axis = (int)roll(&draft->dice, 0, x->dims.rank - 2);
    Dims dims = reduced_dims(draft, &x->dims, 1U << axis, false);
    dims.at[axis] = extent_combine(draft, x->dims.at[axis], '*', x->dims.at[axis + 1]);
    return reshaped(draft, x, &dims);
}

static Item *random_split(Draft *draft, Item *x) {
    static const int factors[] = {1, 2, 2, 3, 4, 4, 8, 16};
    if (x->dims.rank == DRAFT_RANK) return x;
    int axis = random_axis(draft, x);
    Extent whole = x->dims.at[axis], factor = extent_constant(draft, ONE_OF(&draft->dice, factors));
    if (factor.values[0] > whole.values[0]) return x;
    Extent rest = extent_combine(draft, whole, '/', factor);
    Extent multiple = extent_combine(draft, rest, '*', factor);
    if (!extents_equal(multiple, whole)) x = sliced(draft, x, axis, NULL, &multiple, 1);
    Dims dims = x->dims;
    dims.at[axis] = rest;
    insert_axis(&dims, axis + chance(&draft->dice, 70), factor);
    return reshaped(draft, x, &dims);
}

/* The same extents in another order, so that no axis keeps its meaning. */
static Item *random_regroup(Draft *draft, Item *x) {
    int order[DRAFT_RANK] = {0};
    shuffle_axes(&draft->dice, x->dims.rank, order);
    Dims dims = x->dims;
    for (int axis = 0; axis < dims.rank; axis++) dims.at[axis] = x->dims.at[order[axis]];
    return reshaped(draft, x, &dims);
}

/* Takes one index along an axis that is never empty. */
static Item *picked(Draft *draft, Item *x, int axis) {
    if (!is_one(x->dims.at[axis])) {
        int64_t index = roll(&draft->dice, 0, extent_least(x->dims.at[axis]) - 1);
        Extent start = extent_constant(draft, index), stop = extent_constant(draft, index + 1);
        x = sliced(draft, x, axis, &start, &stop, 1);
    }
    Dims dims = reduced_dims(draft, &x->dims, 1U << axis, false);
    return emit(draft, x->dtype, &dims, "squeeze(%s, dims=[%d])", use(x), axis);
}

static Item *random_squeeze(Draft *draft, Item *x) {
    int axis = random_axis(draft, x);
    return extent_least(x->dims.at[axis]) > 0 ? picked(draft, x, axis) : x;
}

/* `present` has the axes of `dims` that are x's. */
static Item *broadcast(Draft *draft, Item *x, const Dims *dims, unsigned present) {
    bool trailing = true;
    for (int axis = 0; axis < dims->rank; axis++)
        trailing &= (present >> axis & 1) == (axis >= dims->rank - x->dims.rank);
    if (trailing && chance(&draft->dice, 50))
        return emit(draft, x->dtype, dims, "expand(%s, shape=%s)", use(x), dims_text(draft, dims));
    return emit(draft, x->dtype, dims, "broadcast_in_dim(%s, shape=%s, broadcast_dims=%s)", use(x),
                dims_text(draft, dims), axes_text(draft, dims->rank, present));
}

static Item *random_broadcast(Draft *draft, Item *x) {
    Dims dims = x->dims;
    int axis = (int)roll(&draft->dice, 0, dims.rank);
    REQUIRE(draft->cx, axis >= 0 && dims.rank >= 0);
    unsigned added = 0;
    if (axis < dims.rank && is_one(dims.at[axis])) {
        dims.at[axis] = random_extent(draft);
    } else if (dims.rank < DRAFT_RANK) {
        insert_axis(&dims, axis, random_extent(draft));
        added = 1U << axis;
    }
    return dims_fit(draft, &dims) ? broadcast(draft, x, &dims, (1U << dims.rank) - 1 - added) : x;
}

static Item *padded(Draft *draft, Item *x, int axis, Extent before, Extent after, Extent length) {
    Text widths = {.cx = draft->cx};
    for (int later = axis + 1; later < x->dims.rank; later++) text_add(&widths, "0, 0, ");
    Dims dims = x->dims;
    dims.at[axis] = length;
    return emit(draft, x->dtype, &dims, "pad(%s, pad_widths=[%s%s, %s], value=%s)", use(x),
                text_string(&widths), before.text, after.text, literal(draft, x->dtype));
}

static Item *random_pad(Draft *draft, Item *x) {
    static const int choices[] = {-2, -1, -1, 0, 0, 1, 1, 2, 3, 4, 16};
    int axis = random_axis(draft, x);
    Dims dims = x->dims;
    int64_t spare = extent_least(dims.at[axis]);
    Extent widths[2];
    for (int side = 0; side < 2; side++) {
        int64_t width = ONE_OF(&draft->dice, choices);
        if (width < -spare) width = -width;
        if (width < 0) spare += width;
        widths[side] =
            chance(&draft->dice, 10) ? random_extent(draft) : extent_constant(draft, width);
        dims.at[axis] = extent_combine(draft, dims.at[axis], '+', widths[side]);
    }
    return dims_fit(draft, &dims) ? padded(draft, x, axis, widths[0], widths[1], dims.at[axis]) : x;
}

static Item *random_cat(Draft *draft, Item *x) {
    Dice *dice = &draft->dice;
    int axis = random_axis(draft, x);
    Dims dims = x->dims;
    const char *parts = x->name;
    for (int64_t more = roll(dice, 1, 3); more > 0; more--) {
        Dims part = x->dims, whole = dims;
        if (chance(dice, 50)) part.at[axis] = random_extent(draft);
        whole.at[axis] = extent_combine(draft, dims.at[axis], '+', part.at[axis]);
        if (!dims_fit(draft, &whole)) break;
        Item *other = draft->pool.items[roll(dice, 0, draft->pool.count - 1)];
        const char *name = use(convert(draft, fitted(draft, other, &part, false), x->dtype));
        bool in_front = chance(dice, 30);
        parts =
            context_format(draft->cx, "%s, %s", in_front ? name : parts, in_front ? parts : name);
        dims = whole;
    }
    x->used = true;
    return emit(draft, x->dtype, &dims, "cat(%s, dim=%d)", parts, axis);
}

static Item *random_triu(Draft *draft, Item *x) {
    if (x->dims.rank < 2) return x;
    return emit(draft, x->dtype, &x->dims, "triu(%s, diagonal=%" PRId64 ")", use(x),
                roll(&draft->dice, -2, 2));
}

typedef Item *ViewMaker(Draft *draft, Item *x);

Item *random_writable_view(Draft *draft, Item *x) {
    static ViewMaker *const makers[] = {random_slice,   random_slice,   random_slice, random_flip,
                                        random_permute, random_permute, random_merge, random_split,
                                        random_regroup, random_squeeze};
    return x->dims.rank > 0 ? ONE_OF(&draft->dice, makers)(draft, x) : x;
}

Item *random_view(Draft *draft, Item *x) {
    static ViewMaker *const makers[] = {random_broadcast, random_broadcast, random_pad, random_pad,
                                        random_cat,       random_cat,       random_triu};
    if (x->dims.rank == 0) return random_broadcast(draft, x);
    if (chance(&draft->dice, 60)) return random_writable_view(draft, x);
    return ONE_OF(&draft->dice, makers)(draft, x);
}

/* Reductions */

Dims reduced_dims(Draft *draft, const Dims *dims, unsigned axes, bool keepdim) {
    Dims result = {0};
    for (int axis = 0; axis < dims->rank; axis++) {
        if (!(axes >> axis & 1))
            result.at[result.rank++] = dims->at[axis];
        else if (keepdim)
            result.at[result.rank++] = extent_constant(draft, 1);
    }
    return result;
}

/* At most 4 in magnitude, so that 2^22 of them sum exactly in f32. */
Item *quantized(Draft *draft, Item *x) {
    return emit(draft, x->dtype, &x->dims,
                "cast(cast(clamp(mul(%s, 3), -4, 4), dtype=i8), dtype=%s)", use(x),
                dtype_name(x->dtype));
}

Item *reduced(Draft *draft, Item *x, unsigned axes, bool keepdim) {
    Dice *dice = &draft->dice;
    bool can_be_empty = false;
    for (int axis = 0; axis < x->dims.rank; axis++)
        can_be_empty |= (axes >> axis & 1) && extent_least(x->dims.at[axis]) == 0;
    const char *op = chance(dice, 50) ? "max" : "min";
    if (can_be_empty || chance(dice, 60)) {
        bool product = chance(dice, 20), floating = dtype_is(x->dtype, CLASS_FLOAT);
        op = product ? "prod" : "sum";
        if (x->dtype == DTYPE_BOOL) x = convert(draft, x, DTYPE_I32);
        if (product && floating)
            x = emit(draft, x->dtype, &x->dims, "where(gt(%s, 0), constant(1, dtype=%s), -1)",
                     use(x), dtype_name(x->dtype));
        else if (product) /* odd factors never wrap to 0 */
            x = emit(draft, x->dtype, &x->dims, "bitwise_or(%s, 1)", use(x));
        else if (floating)
            x = quantized(draft, x);
    }
    Dims dims = reduced_dims(draft, &x->dims, axes, keepdim);
    return emit(draft, x->dtype, &dims, "%s(%s, dims=%s%s)", op, use(x),
                axes_text(draft, x->dims.rank, axes), keepdim ? ", keepdim=true" : "");
}

/* Fitting */

/* Gives an axis the extent `length`, or returns NULL where that would be mostly padding. */
static Item *resized(Draft *draft, Item *x, int axis, Extent length) {
    Dims dims = x->dims;
    dims.at[axis] = length;
    Extent excess = extent_combine(draft, x->dims.at[axis], '-', length);
    if (!dims_fit(draft, &dims) || -2 * excess.values[0] > length.values[0]) return NULL;
    if (extent_least(excess) >= 0 && chance(&draft->dice, 70)) {
        bool front = chance(&draft->dice, 50);
        return sliced(draft, x, axis, front ? NULL : &excess, front ? &length : NULL, 1);
    }
    Extent zero = extent_constant(draft, 0), growth = extent_combine(draft, zero, '-', excess);
    bool front = chance(&draft->dice, 50);
    return padded(draft, x, axis, front ? growth : zero, front ? zero : growth, length);
}

/* Leaves in source[target] the axis of the result that has that extent of `dims`, or -1. Every axis
 * of the result is listed once. */
static Item *matched(Draft *draft, Item *x, const Dims *dims, int *source) {
    unsigned spare = (1U << x->dims.rank) - 1;
    for (int target = 0; target < dims->rank; target++) source[target] = -1;
    for (int resizing = 0; resizing < 2; resizing++) {
        for (int target = dims->rank - 1; target >= 0; target--) {
            for (int axis = x->dims.rank - 1; axis >= 0 && source[target] < 0; axis--) {
                if (!(spare >> axis & 1)) continue;
                Item *next = extents_equal(x->dims.at[axis], dims->at[target]) ? x : NULL;
                if (resizing && chance(&draft->dice, 70))
                    next = resized(draft, x, axis, dims->at[target]);
                if (!next) continue;
                x = next;
                source[target] = axis;
                spare -= 1U << axis;
            }
        }
    }
    for (int axis = x->dims.rank - 1; axis >= 0; axis--) {
        if (!(spare >> axis & 1)) continue;
        bool pick = extent_least(x->dims.at[axis]) > 0 && chance(&draft->dice, 60);
        x = pick ? picked(draft, x, axis) : reduced(draft, x, 1U << axis, false);
        for (int target = 0; target < dims->rank; target++) source[target] -= source[target] > axis;
    }
    return x;
}

Item *fitted(Draft *draft, Item *x, const Dims *dims, bool loose) {
    if (dims_equal(&x->dims, dims)) return x;
    if (extents_equal(dims_elements(draft, &x->dims), dims_elements(draft, dims)) &&
        chance(&draft->dice, 50))
        return reshaped(draft, x, dims);
    int source[DRAFT_RANK] = {0}, order[DRAFT_RANK] = {0}, count = 0;
    x = matched(draft, x, dims, source);
    unsigned present = 0;
    Text flags = {.cx = draft->cx};
    for (int axis = 0; axis < dims->rank; axis++) {
        if (source[axis] >= 0) order[count++] = source[axis];
        present |= (unsigned)(source[axis] >= 0) << axis;
        text_printf(&flags, "%s%s", axis > 0 ? ", " : "", source[axis] < 0 ? "true" : "false");
    }
    x = permuted(draft, x, order);
    if (count == dims->rank) return x;
    if (!loose || chance(&draft->dice, 25)) return broadcast(draft, x, dims, present);
    if (present == (1U << dims->rank) - (1U << (dims->rank - count))) return x;
    Dims thin = reduced_dims(draft, dims, ~present, true);
    return emit(draft, x->dtype, &thin, "broadcast(%s, is_broadcast_dim=[%s])", use(x),
                text_string(&flags));
}
