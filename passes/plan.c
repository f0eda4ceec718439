/* Making and walking the pieces of a plan. */
#include "passes/passes.h"

const char *repair_name(Repair repair) {
    static const char *const names[REPAIR_COUNT] = {"none", "semaphore", "split"};
    return names[repair];
}

int plan_first_rejected(const Plan *plan) {
    for (uint32_t i = 0; i < plan->graph->updates.count; i++)
        if (plan->verdicts[i].verdict == FW_VERDICT_REJECTED) return (int)i;
    return NO_UPDATE;
}

int64_t plan_value(const Plan *plan, Expr size) {
    return expr_value(plan->cx, size, plan->signature.layout.symbols);
}

Kernel *add_kernel(Plan *plan) {
    Kernel *kernel = NEW(plan->cx, Kernel);
    VEC_PUSH(plan->cx, plan->kernels, kernel);
    return kernel;
}

Part *new_part(const Plan *plan, const Shape *domain) {
    Part *part = NEW(plan->cx, Part);
    part->domain = *domain;
    return part;
}

void visit_parts(Plan *plan, PartVisitor *visit) {
    for (uint32_t kernel = 0; kernel < plan->kernels.count; kernel++) {
        for (int phase = 0; phase < PHASE_COUNT; phase++) {
            FOR_EACH (part, plan->kernels.items[kernel]->phases[phase]) {
                visit(plan, *part, (Site){kernel, (Phase)phase, *part, NULL});
            }
        }
    }
}

Accesses part_accesses(const Plan *plan, Part *part) {
    Accesses accesses = {0};
    FOR_EACH (store, part->stores) VEC_PUSH(plan->cx, accesses, &store->access);
    FOR_EACH (step, part->steps) {
        if ((*step)->kind == STEP_READ) VEC_PUSH(plan->cx, accesses, (*step)->access);
    }
    return accesses;
}

bool buffers_overlap(const Plan *plan, const Buffer *a, const Buffer *b) {
    if (a->kind != BUFFER_INPUT || b->kind != BUFFER_INPUT) return a == b;
    return layout_overlap(&plan->signature.layout, a->id, b->id) != OVERLAP_NONE;
}
