/* The generator's scans. Their operands are such that the order of accumulation does not matter,
 * but for that of a logcumsumexp, whose result nothing uses. */
#include "tests/judges/generator/draft.h"

Item *scanned(Draft *draft, Item *x) {
    static const char *const ops[] = {"cumsum", "cumprod", "cummax", "cummin"};
    int kind = (int)roll(&draft->dice, x->dtype == DTYPE_BOOL ? 2 : 0, 3);
    int axis = (int)roll(&draft->dice, -x->dims.rank, x->dims.rank - 1);
    bool floating = dtype_is(x->dtype, CLASS_FLOAT);
    if (kind == 0 && floating) x = quantized(draft, x);
    if (kind == 1 && floating)
        x = emit(draft, x->dtype, &x->dims, "where(gt(%s, 0), constant(1, dtype=%s), -1)", use(x),
                 dtype_name(x->dtype));
    if (kind == 1 && !floating) x = emit(draft, x->dtype, &x->dims, "bitwise_or(%s, 1)", use(x));
    if (chance(&draft->dice, 75))
        return emit(draft, x->dtype, &x->dims, "%s(%s, dim=%d)", ops[kind], use(x), axis);
    return emit(draft, x->dtype, &x->dims, "flip(%s(flip(%s, dims=[%d]), dim=%d), dims=[%d])",
                ops[kind], use(x), axis, axis, axis);
}

void add_scan(Draft *draft) {
    Item *x = random_value(draft);
    if (x->dims.rank == 0) return;
    Item *result = scanned(draft, x);
    if (chance(&draft->dice, 50)) mixed(draft, x, result);
    if (chance(&draft->dice, 70)) return;
    x = quantized(draft, convert(draft, x, DTYPE_F32));
    result = NEW(draft->cx, Item);
    result->name = context_format(draft->cx, NEAR_PREFIX "%d", draft->names++);
    /* Far from zero, where an error of an ulp of 1 would be many of the result's. */
    text_printf(&draft->body, "  %s = logcumsumexp(add(%s, 9), dim=-1)\n", result->name, use(x));
    VEC_PUSH(draft->cx, draft->results, result);
}
