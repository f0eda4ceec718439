#include "ir/index/tape.h"

/* An EXPR_SUM step is a + scale * b, where NO_SLOT reads as 0 for a and 1 for b. */
struct TapeStep {
    ExprKind kind;
    uint32_t a, b;
    int64_t scale;
};

#define NO_SLOT UINT32_MAX

static uint32_t push(Context *cx, Tape *tape, TapeStep step) {
    VEC_PUSH(cx, tape->steps, step);
    return tape->steps.count - 1;
}

static uint32_t add_steps(Context *cx, Tape *tape, Expr e) {
    if (e->kind == EXPR_SUM) {
        uint32_t sum = NO_SLOT;
        if (e->constant != 0 || e->term_count == 0)
            sum = push(cx, tape, (TapeStep){EXPR_SUM, NO_SLOT, NO_SLOT, e->constant});
        for (uint32_t i = 0; i < e->term_count; i++) {
            uint32_t factor = tape_add(cx, tape, e->terms[i].factor);
            sum = push(cx, tape, (TapeStep){EXPR_SUM, sum, factor, e->terms[i].coefficient});
        }
        return sum;
    }
    if (e->kind == EXPR_HELD) return tape_add(cx, tape, e->a);
    if (!e->b) return push(cx, tape, (TapeStep){e->kind, e->index, 0, 0});
    uint32_t a = tape_add(cx, tape, e->a);
    uint32_t b = tape_add(cx, tape, e->b);
    return push(cx, tape, (TapeStep){e->kind, a, b, 0});
}

uint32_t tape_add(Context *cx, Tape *tape, Expr e) {
    uint32_t slot;
    if (table_find(&tape->slots, &e->id, sizeof e->id, &slot)) return slot;
    slot = add_steps(cx, tape, e);
    table_set(cx, &tape->slots, &e->id, sizeof e->id, slot);
    return slot;
}

bool tape_resume(const Tape *tape, uint32_t first, const int64_t *symbols, const int64_t *variables,
                 int64_t *slots) {
    bool overflow = false;
    for (uint32_t i = first; i < tape->steps.count; i++) {
        const TapeStep *step = &tape->steps.items[i];
        uint32_t a = step->a, b = step->b;
        int64_t value = 0;
        switch (step->kind) {
        case EXPR_SUM:
            overflow |= __builtin_mul_overflow(step->scale, b == NO_SLOT ? 1 : slots[b], &value);
            overflow |= __builtin_add_overflow(value, a == NO_SLOT ? 0 : slots[a], &value);
            break;
        case EXPR_PRODUCT: overflow |= __builtin_mul_overflow(slots[a], slots[b], &value); break;
        case EXPR_SYMBOL: value = symbols[a]; break;
        case EXPR_VARIABLE: value = variables ? variables[a] : 0; break;
        case EXPR_DIV: value = slots[b] > 0 ? floor_div(slots[a], slots[b]) : 0; break;
        case EXPR_MIN: value = slots[a] < slots[b] ? slots[a] : slots[b]; break;
        case EXPR_MAX: value = slots[a] > slots[b] ? slots[a] : slots[b]; break;
        case EXPR_HELD: /* takes no step of its own */
        case EXPR_TOO_LARGE: overflow = true; break;
        }
        slots[i] = value;
    }
    return !overflow;
}

void refuse_overflow(Context *cx, Expr size) {
    fail(cx, FW_ERR_INVALID, "a size is too large: %.200s", expr_string(cx, size));
}

int64_t expr_value(Context *cx, Expr size, const int64_t *symbols) {
    if (expr_is_constant(size)) return size->constant;
    if (size->kind == EXPR_SYMBOL) return symbols[size->index];
    Tape tape = {0};
    uint32_t slot = tape_add(cx, &tape, size);
    int64_t *slots = NEW_ARRAY(cx, int64_t, tape.steps.count);
    if (!tape_run(&tape, symbols, NULL, slots)) refuse_overflow(cx, size);
    return slots[slot];
}
