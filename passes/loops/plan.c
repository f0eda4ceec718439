/* Making and walking the pieces of a plan. */
#include "passes/loops/loops.h"

const char *repair_name(Repair repair) {
    static const char *const names[REPAIR_COUNT] = {"none", "barrier",   "pair", "semaphore",
                                                    "halo", "grid_sync", "split"};
    return names[repair];
}

static const Op combined_ops[COMBINER_COUNT] = {OP_SUM,  OP_PROD, OP_MAX, OP_MIN,
                                                OP_MEAN, OP_VAR,  OP_EXP, OP_MATMUL};

Combiner combiner_of(const Node *reduction) {
    static const Op scans[COMBINER_COUNT] = {OP_CUMSUM, OP_CUMPROD, OP_CUMMAX,
                                             OP_CUMMIN, [COMBINE_SUM_EXP] = OP_LOGCUMSUMEXP};
    CombinerKind kind = COMBINE_SUM;
    while (combined_ops[kind] != reduction->op && scans[kind] != reduction->op) kind++;
    return (Combiner){kind, reduction->dtype};
}

const char *combiner_name(Combiner combiner) { return op_name(combined_ops[combiner.kind]); }

/* The plan's own sites are the better ones to show, where it has them. */
Verdict hazard_of(const Plan *plan, const Verdict *verdict) {
    Verdict shown = *verdict;
    shown.racing = (Sites){0};
    if (!verdict->ruling) return shown;
    FOR_EACH (read, verdict->racing) {
        bool is_ruled = false;
        FOR_EACH (ruled, verdict->ruling->racing)
            is_ruled |= ruled->access->buffer == read->access->buffer &&
                        ruled->access->span.begin == read->access->span.begin;
        if (is_ruled) VEC_PUSH(plan->cx, shown.racing, *read);
    }
    if (shown.racing.count > 0) return shown;
    shown.write = verdict->ruling->write;
    shown.write.kernel = verdict->write.kernel;
    FOR_EACH (read, verdict->ruling->racing) { /* as if they shared the update's kernel */
        VEC_PUSH(plan->cx, shown.racing, *read);
        shown.racing.items[shown.racing.count - 1].kernel = shown.write.kernel;
    }
    shown.unjudged = verdict->ruling->unjudged;
    return shown;
}

int plan_first_rejected(const Plan *plan) {
    for (uint32_t i = 0; i < plan->graph->updates.count; i++)
        if (plan->verdicts[i].verdict == FW_VERDICT_REJECTED) return (int)i;
    return NO_UPDATE;
}

int64_t plan_value(const Plan *plan, Expr size) {
    return expr_value(plan->cx, size, plan->signature.layout.symbols);
}

void append_kernel(Plan *plan, Kernel *kernel) { VEC_PUSH(plan->cx, plan->kernels, kernel); }

Kernel *add_kernel(Plan *plan) {
    Kernel *kernel = NEW(plan->cx, Kernel);
    kernel->cluster = 1;
    append_kernel(plan, kernel);
    return kernel;
}

KernelEditor edit_kernels(Plan *plan) {
    KernelEditor editor = {plan, plan->kernels, NEW_ARRAY(plan->cx, uint32_t, plan->kernels.count),
                           .first_storing = plan->first_storing};
    plan->kernels = (Kernels){0};
    return editor;
}

bool next_kernel(KernelEditor *editor) {
    Plan *plan = editor->plan;
    uint32_t count = plan->kernels.count, *numbers = editor->numbers;
    if (editor->turns > 0) numbers[editor->turns - 1] = count - (count > 0);
    if (editor->turns == editor->first_storing) plan->first_storing = count;
    if (editor->turns < editor->old.count) {
        editor->kernel = editor->old.items[editor->turns++];
        return true;
    }
    for (uint32_t i = 0; plan->verdicts && i < plan->graph->updates.count; i++) {
        Verdict *verdict = &plan->verdicts[i];
        verdict->write.kernel = numbers[verdict->write.kernel];
        FOR_EACH (read, verdict->racing) read->kernel = numbers[read->kernel];
    }
    return false;
}

void insert_saves(Plan *plan, const Nests *saves) {
    for (KernelEditor edit = edit_kernels(plan); next_kernel(&edit);) {
        if (saves->count > 0 && edit.turns == edit.first_storing + 1)
            add_kernel(plan)->phases[PHASE_GRID] = *saves;
        append_kernel(plan, edit.kernel);
    }
}

void drop_empty_kernels(Plan *plan) {
    for (KernelEditor edit = edit_kernels(plan); next_kernel(&edit);)
        if (edit.kernel &&
            edit.kernel->phases[PHASE_GRID].count + edit.kernel->phases[PHASE_LAST].count > 0)
            append_kernel(plan, edit.kernel);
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

Sites kernel_sites(Context *cx, const Kernel *kernel) {
    Sites sites = {0};
    for (uint32_t stage = 0; kernel; kernel = kernel->next, stage++) {
        for (Phase phase = PHASE_GRID; phase <= PHASE_LANDED; phase++) {
            FOR_EACH (nest, kernel->phases[phase])
                VEC_PUSH(cx, sites, (Site){0, stage, phase, *nest, NULL});
        }
    }
    return sites;
}

Sites plan_sites(const Plan *plan) {
    Sites all = {0};
    for (uint32_t i = 0; i < plan->kernels.count; i++) {
        const Sites own = kernel_sites(plan->cx, plan->kernels.items[i]);
        FOR_EACH (site, own)
            VEC_PUSH(plan->cx, all, (Site){i, site->stage, site->phase, site->nest, NULL});
    }
    return all;
}

Accesses nest_accesses(const Plan *plan, const LoopNest *nest) {
    Accesses accesses = {.capacity = nest->stores.count};
    FOR_EACH (step, nest->steps) accesses.capacity += (*step)->kind == STEP_READ;
    accesses.items = context_alloc(plan->cx, accesses.capacity, sizeof(void *));
    FOR_EACH (store, nest->stores) VEC_PUSH(plan->cx, accesses, &store->access);
    FOR_EACH (step, nest->steps) {
        if ((*step)->kind == STEP_READ) VEC_PUSH(plan->cx, accesses, (*step)->access);
    }
    return accesses;
}
