/* Making and walking the pieces of a plan. */
#include "passes/loops/loops.h"

#include <string.h>

const char *repair_name(Repair repair) {
    static const char *const names[REPAIR_COUNT] = {"none", "barrier",   "pair", "semaphore",
                                                    "halo", "grid_sync", "split"};
    return names[repair];
}

static const Op combined_ops[COMBINER_COUNT] = {OP_SUM,  OP_PROD, OP_MAX, OP_MIN,
                                                OP_MEAN, OP_VAR,  OP_EXP, OP_MATMUL};

Combiner combiner_of(const Node *reduction) {
    CombinerKind kind = COMBINE_SUM;
    while (combined_ops[kind] != reduction->op) kind++;
    return (Combiner){kind, reduction->dtype};
}

const char *combiner_name(Combiner combiner) { return op_name(combined_ops[combiner.kind]); }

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

void renumber_kernels(const Plan *plan, const uint32_t *numbers) {
    for (uint32_t i = 0; i < plan->graph->updates.count; i++) {
        Verdict *verdict = &plan->verdicts[i];
        verdict->write.kernel = numbers[verdict->write.kernel];
        FOR_EACH (read, verdict->racing) read->kernel = numbers[read->kernel];
    }
}

void insert_nests(Plan *plan, uint32_t at, const Nests *nests) {
    if (nests->count == 0) return;
    uint32_t count = plan->kernels.count, *numbers = NEW_ARRAY(plan->cx, uint32_t, count);
    Kernel *kernel = add_kernel(plan), **place = plan->kernels.items + at;
    memmove((void *)(place + 1), (void *)place, (count - at) * sizeof(void *));
    *place = kernel;
    kernel->phases[PHASE_GRID] = *nests;
    for (uint32_t i = 0; i < count; i++) numbers[i] = i + (i >= at);
    renumber_kernels(plan, numbers);
}

void close_up_kernels(Plan *plan) {
    Kernels *kernels = &plan->kernels;
    uint32_t *numbers = NEW_ARRAY(plan->cx, uint32_t, kernels->count), kept = 0, filling = 0;
    for (uint32_t i = 0; i < kernels->count; i++) {
        if (kernels->items[i]) kernels->items[kept++] = kernels->items[i];
        if (i < plan->first_storing) filling = kept;
        numbers[i] = kept - (kept > 0);
    }
    kernels->count = kept;
    plan->first_storing = filling;
    renumber_kernels(plan, numbers);
}

LoopNest *new_nest(const Plan *plan, const Shape *domain) {
    LoopNest *nest = NEW(plan->cx, LoopNest);
    nest->domain = *domain;
    return nest;
}

Expr kernel_blocks(const Plan *plan, const Kernel *kernel) {
    Exprs *pool = plan->exprs;
    VEC(Expr) each = {0};
    FOR_EACH (nest, kernel->phases[PHASE_GRID]) VEC_PUSH(plan->cx, each, (*nest)->schedule.blocks);
    Expr blocks = expr_sum(pool, each.items, each.count);
    if (kernel->phases[PHASE_LAST].count == 0) return blocks;
    return expr_max(pool, blocks, expr_constant(pool, 1));
}

void visit_nests(Plan *plan, NestVisitor *visit) {
    for (uint32_t i = 0; i < plan->kernels.count; i++) {
        for (const Kernel *stage = plan->kernels.items[i]; stage; stage = stage->next) {
            for (int phase = 0; phase < PHASE_COUNT; phase++) {
                FOR_EACH (nest, stage->phases[phase])
                    visit(plan, *nest, (Site){i, (Phase)phase, *nest, NULL});
            }
        }
    }
}

Accesses nest_accesses(const Plan *plan, LoopNest *nest) {
    Accesses accesses = {.capacity = nest->stores.count};
    FOR_EACH (step, nest->steps) accesses.capacity += (*step)->kind == STEP_READ;
    accesses.items = context_alloc(plan->cx, accesses.capacity, sizeof(void *));
    FOR_EACH (store, nest->stores) VEC_PUSH(plan->cx, accesses, &store->access);
    FOR_EACH (step, nest->steps) {
        if ((*step)->kind == STEP_READ) VEC_PUSH(plan->cx, accesses, (*step)->access);
    }
    return accesses;
}

bool buffers_overlap(const Plan *plan, const Buffer *a, const Buffer *b) {
    if (a->kind != BUFFER_INPUT || b->kind != BUFFER_INPUT) return a == b;
    return signature_overlap(&plan->signature, a->id, b->id) != OVERLAP_NONE;
}

bool same_tensor(const Plan *plan, const Buffer *a, const Buffer *b) {
    return a->kind == BUFFER_INPUT && b->kind == BUFFER_INPUT &&
           signature_overlap(&plan->signature, a->id, b->id) == OVERLAP_IDENTICAL;
}

void tally_store(const Plan *plan, Table *tally, const Buffer *buffer) {
    uint32_t count = 0;
    table_find(tally, &buffer->id, sizeof buffer->id, &count);
    table_set(plan->cx, tally, &buffer->id, sizeof buffer->id, count + 1);
}

uint32_t tally_over(const Plan *plan, const Table *tally, const Buffer *buffer) {
    uint32_t total = 0, count;
    table_find(tally, &buffer->id, sizeof buffer->id, &total);
    const Partners partners = partners_of(plan, buffer);
    FOR_EACH (partner, partners) {
        if (partner->input != buffer->id &&
            table_find(tally, &partner->input, sizeof partner->input, &count))
            total += count;
    }
    return total;
}

uint32_t stores_over(const Plan *plan, const LoopNest *nest, const Buffer *buffer) {
    if (nest->stores.count == 1)
        return buffers_overlap(plan, buffer, nest->stores.items[0].access.buffer);
    Table *tally = (Table *)&nest->stored;
    if (tally->count == 0) {
        FOR_EACH (store, nest->stores) tally_store(plan, tally, store->access.buffer);
    }
    return tally_over(plan, tally, buffer);
}
