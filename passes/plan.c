/* Making and walking the pieces of a plan. */
#include "passes/schedule/launches.h"

#include <string.h>

const char *repair_name(Repair repair) {
    static const char *const names[REPAIR_COUNT] = {"none", "barrier",   "pair", "semaphore",
                                                    "halo", "grid_sync", "split"};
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
    kernel->cluster = 1;
    VEC_PUSH(plan->cx, plan->kernels, kernel);
    return kernel;
}

static void renumber_sites(const Plan *plan, uint32_t from, int change) {
    for (uint32_t i = 0; i < plan->graph->updates.count; i++) {
        Verdict *verdict = &plan->verdicts[i];
        if (verdict->write.kernel >= from) verdict->write.kernel += change;
        FOR_EACH (read, verdict->racing) read->kernel += read->kernel >= from ? change : 0;
    }
}

void renumber_kernels(const Plan *plan, const uint32_t *numbers) {
    for (uint32_t i = 0; i < plan->graph->updates.count; i++) {
        Verdict *verdict = &plan->verdicts[i];
        verdict->write.kernel = numbers[verdict->write.kernel];
        FOR_EACH (read, verdict->racing) read->kernel = numbers[read->kernel];
    }
}

Kernel *insert_kernel(Plan *plan, uint32_t at) {
    Kernel *kernel = add_kernel(plan), **place = plan->kernels.items + at;
    memmove((void *)(place + 1), (void *)place, (plan->kernels.count - 1 - at) * sizeof(void *));
    *place = kernel;
    renumber_sites(plan, at, 1);
    return kernel;
}

void insert_parts(Plan *plan, uint32_t at, const Parts *parts) {
    Kernel *kernel = parts->count > 0 ? insert_kernel(plan, at) : NULL;
    for (uint32_t i = 0; i < parts->count; i++)
        VEC_PUSH(plan->cx, kernel->phases[PHASE_GRID], parts->items[i]);
}

void remove_kernel(Plan *plan, uint32_t at) {
    Kernel **place = plan->kernels.items + at;
    memmove((void *)place, (void *)(place + 1), (--plan->kernels.count - at) * sizeof(void *));
    renumber_sites(plan, at, -1);
    plan->first_storing -= at < plan->first_storing;
}

Part *new_part(const Plan *plan, const Shape *domain) {
    Part *part = NEW(plan->cx, Part);
    part->domain = *domain;
    return part;
}

Expr kernel_blocks(const Plan *plan, const Kernel *kernel) {
    Exprs *pool = plan->exprs;
    Expr blocks = expr_constant(pool, 0);
    FOR_EACH (part, kernel->phases[PHASE_GRID])
        blocks = expr_add(pool, blocks, (*part)->schedule.blocks);
    if (kernel->phases[PHASE_LAST].count == 0) return blocks;
    return expr_max(pool, blocks, expr_constant(pool, 1));
}

void visit_parts(Plan *plan, PartVisitor *visit) {
    for (uint32_t i = 0; i < plan->kernels.count; i++) {
        for (const Kernel *stage = plan->kernels.items[i]; stage; stage = stage->next) {
            for (int phase = 0; phase < PHASE_COUNT; phase++) {
                FOR_EACH (part, stage->phases[phase])
                    visit(plan, *part, (Site){i, (Phase)phase, *part, NULL});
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

bool same_tensor(const Plan *plan, const Buffer *a, const Buffer *b) {
    return a->kind == BUFFER_INPUT && b->kind == BUFFER_INPUT &&
           layout_overlap(&plan->signature.layout, a->id, b->id) == OVERLAP_IDENTICAL;
}
