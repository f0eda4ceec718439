/* Random numbers, extents and statements for the generator. */
#include "tests/judges/generator/draft.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

uint64_t roll_bits(Dice *dice) {
    dice->state = dice->state * 6364136223846793005U + 1442695040888963407U;
    uint64_t bits = (dice->state ^ dice->state >> 32) * 0xD6E8FEB86659FD93U;
    return bits ^ bits >> 32;
}

int64_t roll(Dice *dice, int64_t low, int64_t high) {
    return low + (int64_t)(roll_bits(dice) % (uint64_t)(high - low + 1));
}

bool chance(Dice *dice, int percent) { return roll(dice, 0, 99) < percent; }

void shuffle_axes(Dice *dice, int rank, int *order) {
    for (int axis = 0; axis < rank; axis++) {
        int64_t other = roll(dice, 0, axis);
        order[axis] = axis;
        order[axis] = order[other];
        order[other] = axis;
    }
}

Extent extent_constant(Draft *draft, int64_t value) {
    Extent extent = {.text = context_format(draft->cx, "%" PRId64, value), .constant = true};
    for (int call = 0; call < CALL_COUNT; call++) extent.values[call] = value;
    return extent;
}

static int64_t calculate(int64_t a, char op, int64_t b) {
    if (op == '+') return a + b;
    if (op == '-') return a - b;
    if (op == '*') return a * b;
    int64_t rest = (a % b + b) % b;
    return op == '%' ? rest : (a - rest) / b;
}

Extent extent_combine(Draft *draft, Extent a, char op, Extent b) {
    Extent result = {.derived = a.derived || b.derived};
    for (int call = 0; call < CALL_COUNT; call++)
        result.values[call] = calculate(a.values[call], op, b.values[call]);
    if (a.constant && b.constant) return extent_constant(draft, result.values[0]);
    result.text =
        context_format(draft->cx, "(%s %c%s %s)", a.text, op, op == '/' ? "/" : "", b.text);
    return result;
}

int64_t extent_least(Extent extent) {
    int64_t least = extent.values[0];
    for (int call = 1; call < CALL_COUNT; call++)
        if (extent.values[call] < least) least = extent.values[call];
    return least;
}

bool extents_equal(Extent a, Extent b) { return memcmp(a.values, b.values, sizeof a.values) == 0; }

Extent dims_elements(Draft *draft, const Dims *dims) {
    Extent count = dims->rank > 0 ? dims->at[0] : extent_constant(draft, 1);
    for (int axis = 1; axis < dims->rank; axis++)
        count = extent_combine(draft, count, '*', dims->at[axis]);
    return count;
}

bool dims_equal(const Dims *a, const Dims *b) {
    bool equal = a->rank == b->rank;
    for (int axis = 0; equal && axis < a->rank; axis++)
        equal = extents_equal(a->at[axis], b->at[axis]);
    return equal;
}

/* An empty axis counts as 1, so that reducing it away still fits. */
bool dims_fit(const Draft *draft, const Dims *dims) {
    for (int call = 0; call < CALL_COUNT; call++) {
        int64_t count = 1;
        for (int axis = 0; axis < dims->rank; axis++) {
            if (dims->at[axis].values[call] > 1) count *= dims->at[axis].values[call];
            if (count > draft->limit) return false;
        }
    }
    return true;
}

const char *dims_text(Draft *draft, const Dims *dims) {
    Text text = {.cx = draft->cx};
    text_add(&text, "[");
    for (int axis = 0; axis < dims->rank; axis++)
        text_printf(&text, "%s%s", axis > 0 ? ", " : "", dims->at[axis].text);
    text_add(&text, "]");
    return text_string(&text);
}

const char *axes_text(Draft *draft, int rank, unsigned axes) {
    int64_t list[DRAFT_RANK];
    int count = 0, origin = chance(&draft->dice, 20) ? rank : 0;
    for (int axis = 0; axis < rank; axis++)
        if (axes >> axis & 1) list[count++] = axis - origin;
    Text text = {.cx = draft->cx};
    text_integers(&text, list, count);
    return text_string(&text);
}

Item *emit(Draft *draft, DType dtype, const Dims *dims, const char *format, ...) {
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    REQUIRE(draft->cx, length < (int)sizeof line);
    Item *item = NEW(draft->cx, Item);
    *item = (Item){.dtype = dtype, .dims = *dims};
    item->name = context_format(draft->cx, "v%d", draft->names++);
    text_printf(&draft->body, "  %s = %s\n", item->name, line);
    VEC_PUSH(draft->cx, draft->pool, item);
    return item;
}

const char *use(Item *item) {
    item->used = true;
    return item->name;
}

const char *literal(Draft *draft, DType dtype) {
    static const char *const floats[] = {"0.0", "-0.0", "1.0", "-1.0", "2", "0.5", "0.1", "-3.25"};
    Dice *dice = &draft->dice;
    if (dtype == DTYPE_BOOL) return chance(dice, 50) ? "true" : "false";
    if (dtype_is(dtype, CLASS_FLOAT)) return ONE_OF(dice, floats);
    int64_t value = roll(dice, dtype_is(dtype, CLASS_UNSIGNED) ? 0 : -3, 9);
    if (chance(dice, 10)) value = chance(dice, 50) ? dtype_highest(dtype) : dtype_lowest(dtype);
    return context_format(draft->cx, dtype == DTYPE_U64 ? "%" PRIu64 : "%" PRId64, value);
}

/* Random floats are small, so a plain cast to an integer or a bool would keep little of them. */
Item *convert(Draft *draft, Item *x, DType dtype) {
    if (x->dtype == dtype) return x;
    if (dtype == DTYPE_BOOL && chance(&draft->dice, 80))
        return emit(draft, dtype, &x->dims, "gt(%s, %d)", use(x),
                    dtype_is(x->dtype, CLASS_UNSIGNED) ? 4 : 0);
    if (dtype_is(x->dtype, CLASS_FLOAT) && dtype_is(dtype, CLASS_INT))
        x = emit(draft, x->dtype, &x->dims, "mul(%s, 70)", use(x));
    return emit(draft, dtype, &x->dims, "cast(%s, dtype=%s)", use(x), dtype_name(dtype));
}
