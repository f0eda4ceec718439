/* The expressions through which a step depends on variables. Either may be NULL. */
#ifndef FW_PASSES_STEPS_H
#define FW_PASSES_STEPS_H

#include "passes/passes.h"

static inline Expr step_index(const Step *step) {
    return step->access ? step->access->offset : step->index;
}

static inline const Guard *step_guard(const Step *step) {
    if (step->access) return step->access->guard;
    return step->kind == STEP_LOCATE ? step->condition.outer : &step->condition;
}

#endif
