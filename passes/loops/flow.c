/* Orders the steps of a part round its folds. */
#include "passes/loops/steps.h"

const Flow *trace_flow(const Plan *plan, const Part *part, Axes folded) {
    Context *cx = plan->cx;
    const Index iteration = index_of_domain(plan->exprs, &part->domain);
    Flow *flow = NEW(cx, Flow);
    *flow = (Flow){NEW_ARRAY(cx, Steps, part->steps.count), NEW_ARRAY(cx, int, part->steps.count),
                   0, NEW_ARRAY(cx, bool, part->steps.count)};
    const Step **locators = context_alloc(cx, part->located, sizeof(void *));
    FOR_EACH (entry, part->steps) {
        const Step *step = *entry;
        Steps *operands = &flow->operands[step->id];
        int stage = 0;
        bool varies = false;
        for (int i = 0; i < MAX_ARITY; i++)
            if (step->args[i]) VEC_PUSH(cx, *operands, step->args[i]);
        Mentions mentions = {0};
        if (part->located > 0) note_step_mentions(cx, &mentions, step);
        FOR_EACH (number, mentions.located) {
            if (locators[*number]) VEC_PUSH(cx, *operands, locators[*number]);
        }
        FOR_EACH (operand, *operands) {
            if (flow->stages[(*operand)->id] > stage) stage = flow->stages[(*operand)->id];
            varies |= flow->varies[(*operand)->id];
        }
        for (int axis = 0; !varies && axis < part->domain.rank; axis++)
            varies =
                has_axis(folded & step->axes, axis) && step_mentions(cx, step, iteration.at[axis]);
        flow->stages[step->id] = stage + (step->kind == STEP_FOLD);
        if (flow->stages[step->id] > flow->depth) flow->depth = flow->stages[step->id];
        flow->varies[step->id] = varies && step->kind != STEP_FOLD;
        if (step->kind == STEP_LOCATE && step->condition.index->varying)
            locators[step->condition.index->index - VARIABLE_COUNT] = step;
    }
    return flow;
}

void close_needs(const Flow *flow, const Part *part, bool *needed) {
    for (uint32_t id = part->steps.count; id-- > 0;) {
        if (!needed[id] || part->steps.items[id]->kind == STEP_FOLD) continue;
        FOR_EACH (operand, flow->operands[id]) needed[(*operand)->id] = true;
    }
}
