/* Finds the axes of its domain that each access ignores: those that the operand lacks, declares as
 * 1, or has with a stride of 0. The schedule leaves such small operands out of its choices. */
#include "passes/loops/steps.h"

/* An expression's causes are the axes that it follows, and this if a located variable is in it. */
enum { LOCATED = 1 << MAX_RANK };

typedef struct {
    Context *cx;
    Axes all;
    bool locates;
    Table causes; /* by expression, if the nest locates indices */
} Detector;

static void note(Detector *detector, Expr e, Axes causes) {
    table_set(detector->cx, &detector->causes, &e->id, sizeof e->id, causes);
}

static Axes causes_of(Detector *detector, Expr e) {
    Axes causes = 0;
    if (e && !detector->locates) return e->variables & detector->all;
    if (!e || !e->varying || table_find(&detector->causes, &e->id, sizeof e->id, &causes))
        return causes;
    causes = causes_of(detector, e->a) | causes_of(detector, e->b);
    for (uint32_t i = 0; i < e->term_count; i++) causes |= causes_of(detector, e->terms[i].factor);
    note(detector, e, causes);
    return causes;
}

static Axes causes_under(Detector *detector, Expr index, const Guard *guard) {
    Axes causes = causes_of(detector, index);
    for (; guard; guard = guard->outer) causes |= causes_of(detector, guard->index);
    return causes;
}

static void detect_in_access(Detector *detector, Access *access) {
    Axes causes = causes_under(detector, access->offset, access->guard);
    access->ignored = detector->all & ~causes_of(detector, access->offset);
    access->axes = detector->all & causes;
    access->indirect = (causes & LOCATED) != 0;
}

void detect_broadcasts(const Plan *plan, LoopNest *nest) {
    const Index iteration = index_of_domain(plan->exprs, &nest->domain);
    Detector detector = {plan->cx, long_axes(&nest->domain), .locates = nest->located > 0};
    for (int axis = 0; detector.locates && axis < nest->domain.rank; axis++)
        if (has_axis(detector.all, axis)) note(&detector, iteration.at[axis], (Axes)1 << axis);
    FOR_EACH (entry, nest->steps) {
        Step *step = *entry;
        if (step->access) detect_in_access(&detector, step->access);
        step->axes = detector.all & causes_under(&detector, step_index(step), step_guard(step));
        for (int i = 0; i < MAX_ARITY; i++)
            if (step->args[i]) step->axes |= step->args[i]->axes;
        if (step->kind == STEP_LOCATE) note(&detector, step->condition.index, step->axes | LOCATED);
    }
    FOR_EACH (store, nest->stores) detect_in_access(&detector, &store->access);
}
