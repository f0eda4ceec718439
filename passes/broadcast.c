/* Finds the axes of its domain that each access ignores: those that the operand lacks, declares as
 * 1, or has with a stride of 0. The schedule leaves such small operands out of its choices. */
#include "passes/passes.h"

/* A variable of the domain, or a located one, and the axes that it follows. */
typedef struct {
    Expr variable;
    Axes axes;
    bool located;
} Cause;

typedef VEC(Cause) Causes;

static void detect_in_access(Context *cx, const Causes *causes, Axes all, Access *access) {
    access->ignored = all;
    access->axes = 0;
    access->indirect = false;
    FOR_EACH (cause, *causes) {
        if (expr_mentions(cx, access->offset, cause->variable))
            access->ignored &= ~cause->axes;
        else if (!guard_mentions(cx, access->guard, cause->variable))
            continue;
        access->axes |= cause->axes;
        access->indirect |= cause->located;
    }
}

void detect_broadcasts(const Plan *plan, Part *part) {
    Context *cx = plan->cx;
    const Index iteration = index_of_domain(plan->exprs, &part->domain);
    const Axes all = long_axes(&part->domain);
    Causes causes = {0};
    for (int axis = 0; axis < part->domain.rank; axis++)
        if (has_axis(all, axis))
            VEC_PUSH(cx, causes, (Cause){iteration.at[axis], (Axes)1 << axis, false});
    FOR_EACH (entry, part->steps) {
        Step *step = *entry;
        if (step->access) detect_in_access(cx, &causes, all, step->access);
        step->axes = step->access ? step->access->axes : 0;
        for (int i = 0; i < MAX_ARITY; i++)
            if (step->args[i]) step->axes |= step->args[i]->axes;
        FOR_EACH (cause, causes) {
            if (!step->access && step_mentions(cx, step, cause->variable))
                step->axes |= cause->axes;
        }
        if (step->kind == STEP_LOCATE)
            VEC_PUSH(cx, causes, (Cause){step->condition.index, step->axes, true});
    }
    FOR_EACH (store, part->stores) detect_in_access(cx, &causes, all, &store->access);
}
