/* Lowers the steps of an iteration that has loops of its own, over ranges that the data choose. */
#include "passes/loops/steps.h"
#include "passes/lower/lower.h"

typedef struct {
    Scope *scope;
    const Flow *flow;
    bool *needed;     /* by step */
    KirInst **values; /* likewise */
} Body;

static Body begin_body(Scope *scope, const Flow *flow) {
    Context *cx = scope->lowering->b.cx;
    uint32_t count = scope->nest->steps.count;
    return (Body){scope, flow, NEW_ARRAY(cx, bool, count),
                  context_alloc(cx, count, sizeof(void *))};
}

static void lower_body(const Body *body);

/* The lanes go round together, as often as the one with the longest range must. */
static KirInst *lower_total(const Body *outer, const Step *total) {
    KirBuilder *b = &outer->scope->lowering->b;
    const Step *each = total->args[0], *term = total->args[1];
    KirInst *start = outer->values[each->args[0]->id], *stop = outer->values[each->args[1]->id];
    KirInst *trips = kir_with(b, KIR_MAX, kir_binary(b, KIR_SUB, stop, start), 0);
    for (int half = trips->lanes / 2; half > 0; half /= 2) {
        KirInst *low = kir_extract(b, trips, 0, half);
        trips = kir_binary(b, KIR_MAX, low, kir_extract(b, trips, half, half));
    }
    DType dtype = total->node->dtype;
    /* Adding -0 changes nothing, but adding +0 would change -0. */
    KirInst *zero = dtype_is(dtype, CLASS_FLOAT) ? kir_float(b, dtype, -0.0) : kir_int(b, dtype, 0);
    KirInst *sum = kir_variable(b, kir_splat(b, zero, outer->scope->lanes));
    KirInst *loop = kir_rolled_loop(b, kir_int(b, DTYPE_U32, 0), kir_convert(b, trips, DTYPE_U32),
                                    kir_int(b, DTYPE_U32, 1));
    Scope scope = *outer->scope;
    scope.known = (Table){0};
    scope.values.count = scope.values.capacity = 0;
    const Body inner = begin_body(&scope, outer->flow);
    KirInst *at = kir_binary(b, KIR_ADD, start, kir_convert(b, loop, start->dtype));
    KirInst *inside = kir_binary(b, KIR_LT, at, stop);
    inner.values[each->id] = kir_select(b, inside, at, kir_int(b, at->dtype, -1));
    inner.needed[term->id] = true;
    lower_body(&inner);
    KirInst *added = kir_select(b, inside, inner.values[term->id], zero);
    kir_set(b, sum, kir_binary(b, KIR_ADD, kir_get(b, sum), added));
    kir_end(b, loop);
    return kir_get(b, sum);
}

/* Works out the steps that are needed, and what those need outside their loops. */
static void lower_body(const Body *body) {
    const LoopNest *nest = body->scope->nest;
    for (uint32_t id = nest->steps.count; id-- > 0;) {
        const Step *step = nest->steps.items[id];
        if (!body->needed[id] || step->kind == STEP_EACH) continue;
        FOR_EACH (operand, body->flow->operands[step->kind == STEP_TOTAL ? step->args[0]->id : id])
            body->needed[(*operand)->id] = true;
    }
    FOR_EACH (entry, nest->steps) {
        const Step *step = *entry;
        if (!body->needed[step->id] || step->kind == STEP_EACH) continue;
        body->values[step->id] = step->kind == STEP_TOTAL
                                     ? lower_total(body, step)
                                     : lower_step(body->scope, step, body->values);
    }
}

KirInst **lower_steps_with_ranges(Scope *scope) {
    const Body body = begin_body(scope, trace_flow(scope->lowering->plan, scope->nest, 0));
    FOR_EACH (store, scope->nest->stores) {
        body.needed[store->step->id] = true;
        if (store->locator) body.needed[store->locator->id] = true;
    }
    lower_body(&body);
    return body.values;
}
