/* Finds how the steps of a nest depend on each other, and on its reductions. */
#include "passes/loops/steps.h"

const Flow *trace_flow(const Plan *plan, const LoopNest *nest, Axes reduced) {
    Context *cx = plan->cx;
    Flow *flow = NEW(cx, Flow);
    *flow = (Flow){NEW_ARRAY(cx, Steps, nest->steps.count), NEW_ARRAY(cx, int, nest->steps.count),
                   0, NEW_ARRAY(cx, bool, nest->steps.count)};
    const Step **locators = context_alloc(cx, nest->located, sizeof(void *));
    FOR_EACH (entry, nest->steps) {
        const Step *step = *entry;
        Steps *operands = &flow->operands[step->id];
        int stage = 0;
        for (int i = 0; i < MAX_ARITY; i++)
            if (step->args[i]) VEC_PUSH(cx, *operands, step->args[i]);
        Mentions mentions = {0};
        if (nest->located > 0 || reduced & step->axes) note_step_mentions(cx, &mentions, step);
        bool varies = mentions.axes & reduced;
        FOR_EACH (number, mentions.located) {
            if (locators[*number]) VEC_PUSH(cx, *operands, locators[*number]);
        }
        FOR_EACH (operand, *operands) {
            if (flow->stages[(*operand)->id] > stage) stage = flow->stages[(*operand)->id];
            varies |= flow->varies[(*operand)->id];
        }
        flow->stages[step->id] = stage + (step->kind == STEP_REDUCE);
        if (flow->stages[step->id] > flow->depth) flow->depth = flow->stages[step->id];
        flow->varies[step->id] = varies && step->kind != STEP_REDUCE;
        if (step->kind == STEP_LOCATE && step->condition.index->varying)
            locators[step->condition.index->index - VARIABLE_COUNT] = step;
    }
    return flow;
}

void close_needs(const Flow *flow, const LoopNest *nest, bool *needed) {
    for (uint32_t id = nest->steps.count; id-- > 0;) {
        if (!needed[id] || nest->steps.items[id]->kind == STEP_REDUCE) continue;
        FOR_EACH (operand, flow->operands[id]) needed[(*operand)->id] = true;
    }
}
