/* The repairs. Each moves a store to a place that all its reads precede, and the alias check then
 * judges the result afresh.
 *
 * semaphore: the last block to finish its reads computes the value and stores it. If such a value
 * reads what that block is about to store, the block stages the store in shared memory.
 * split: the value goes to a temporary, and a final kernel copies it. */
#include "passes/alias/alias.h"

enum {
    SEMAPHORE_BYTES = 16 * 1024, /* one block stores this much in about the time of a launch */
    SCRATCH_BYTES = 32 * 1024,   /* in one kernel */
    MAX_COPIES = 16              /* in one kernel */
};

/* Choosing */

static const Store *store_of(const Verdict *verdict) {
    const Store *store = verdict->write.part->stores.items;
    while (&store->access != verdict->write.access) store++;
    return store;
}

/* The reads that one update's value needs, out of all those of its part. */
static Accesses reads_of_value(const Plan *plan, const Verdict *verdict) {
    const Part *part = verdict->write.part;
    bool *needed = NEW_ARRAY(plan->cx, bool, part->steps.count);
    needed[store_of(verdict)->step->id] = true;
    Accesses reads = {0};
    for (uint32_t id = part->steps.count; id-- > 0;) {
        const Step *step = part->steps.items[id];
        if (!needed[id]) continue;
        if (step->kind == STEP_READ) VEC_PUSH(plan->cx, reads, step->access);
        for (int i = 0; i < MAX_ARITY; i++)
            if (step->args[i]) needed[step->args[i]->id] = true;
    }
    return reads;
}

/* Whether `reads`, of `reader`'s value, may see what update `written` stores. With `in_step`, a
 * read in the very iteration that stores the element does not count. */
static bool may_see(const Plan *plan, const Verdict *reader, const Accesses *reads,
                    uint32_t written, bool in_step) {
    const Site *write = &plan->verdicts[written].write;
    if (write->kernel != reader->write.kernel) return false;
    FOR_EACH (read, *reads) {
        if (!buffers_overlap(plan, (*read)->buffer, write->access->buffer)) continue;
        int owner = read_owner(plan, &reader->write.part->domain, *read);
        if (owner == NO_UPDATE) return true;
        if (owner == (int)written && !(in_step && write->part == reader->write.part)) return true;
    }
    return false;
}

static int64_t most_elements(const Verdict *verdict) {
    return SEMAPHORE_BYTES / dtype_bytes(verdict->write.access->buffer->dtype);
}

/* Why the update cannot take a semaphore, or NULL. */
static const char *semaphore_obstacle(Plan *plan, const Verdict *verdict) {
    FOR_EACH (read, verdict->racing) {
        if (read->kernel != verdict->write.kernel) return "a later kernel reads its destination";
    }
    Accesses reads = reads_of_value(plan, verdict);
    for (uint32_t i = 0; i < plan->graph->updates.count; i++)
        if (plan->verdicts[i].racing.count == 0 && may_see(plan, verdict, &reads, i, false))
            return "its value reads what another update has stored by then";
    if (!ask_at_most(&plan->signature, shape_elements(plan->exprs, &verdict->write.part->domain),
                     expr_constant(plan->exprs, most_elements(verdict))))
        return "its destination is larger than 16 KiB";
    return NULL;
}

static void fall_back_to_split(const Plan *plan, Verdict *verdict, const char *obstacle) {
    if (plan->options.forced == REPAIR_SEMAPHORE)
        GRAPH_FAIL(plan->graph, verdict->write.access->span,
                   "a semaphore cannot repair this update, since %s; split always can", obstacle);
    verdict->repair = REPAIR_SPLIT;
}

static void choose_repair(Plan *plan, Verdict *verdict) {
    verdict->verdict = FW_VERDICT_REPAIRED;
    verdict->repair = plan->options.forced == REPAIR_SPLIT ? REPAIR_SPLIT : REPAIR_SEMAPHORE;
    const char *obstacle =
        verdict->repair == REPAIR_SPLIT ? NULL : semaphore_obstacle(plan, verdict);
    if (obstacle) fall_back_to_split(plan, verdict, obstacle);
}

/* By update: the elements of scratch that its semaphore needs. */
static int64_t *choose_scratch(const Plan *plan) {
    uint32_t count = plan->graph->updates.count;
    int64_t *capacities = NEW_ARRAY(plan->cx, int64_t, count);
    int64_t *used = NEW_ARRAY(plan->cx, int64_t, plan->kernels.count);
    for (const Verdict *reader = plan->verdicts; reader < plan->verdicts + count; reader++) {
        if (reader->repair != REPAIR_SEMAPHORE) continue;
        Accesses reads = reads_of_value(plan, reader);
        for (uint32_t i = 0; i < count; i++) {
            Verdict *verdict = &plan->verdicts[i];
            if (verdict->repair != REPAIR_SEMAPHORE || capacities[i] > 0 ||
                !may_see(plan, reader, &reads, i, true))
                continue;
            int64_t most = shape_elements(plan->exprs, &verdict->write.part->domain)->high;
            capacities[i] = most < 1                        ? 1
                            : most < most_elements(verdict) ? most
                                                            : most_elements(verdict);
            int64_t bytes =
                (capacities[i] * dtype_bytes(verdict->write.access->buffer->dtype) + 15) / 16 * 16;
            if (used[verdict->write.kernel] + bytes > SCRATCH_BYTES)
                fall_back_to_split(plan, verdict, "the kernel's shared memory is used up");
            else
                used[verdict->write.kernel] += bytes;
        }
    }
    return capacities;
}

/* Applying */

static void finish_part(const Plan *plan, Part *part, Parts *phase) {
    if (part->stores.count == 0) return;
    inline_part(plan, part);
    VEC_PUSH(plan->cx, *phase, part);
}

/* Turns `store` towards a new buffer, and adds to `copies` a part that takes it on from there. */
static Buffer *divert(Plan *plan, Store *store, BufferKind kind, Parts *copies) {
    const char *name = context_format(plan->cx, "new_%s", store->access.buffer->name);
    Buffer *buffer = add_buffer(plan, kind, name, store->value);
    Part *copy = new_part(plan, &buffer->shape);
    VEC_PUSH(plan->cx, copy->stores,
             (Store){.source = buffer,
                     .destination = store->destination,
                     .update = store->update,
                     .span = store->span});
    finish_part(plan, copy, copies);
    store->destination = NULL;
    store->buffer = buffer;
    return buffer;
}

static Repair repair_of(const Plan *plan, const Store *store) {
    return store->update == NO_UPDATE ? REPAIR_NONE : plan->verdicts[store->update].repair;
}

/* The old part stays as it was, for the verdicts that point into it. */
static void repair_part(Plan *plan, Kernel *kernel, Part *old, const int64_t *scratch,
                        Parts *copies) {
    bool changes = false;
    FOR_EACH (store, old->stores) changes |= repair_of(plan, store) != REPAIR_NONE;
    if (!changes) {
        VEC_PUSH(plan->cx, kernel->phases[PHASE_GRID], old);
        return;
    }
    Part *now = new_part(plan, &old->domain), *last = new_part(plan, &old->domain);
    FOR_EACH (old_store, old->stores) {
        Store store = *old_store;
        Repair repair = repair_of(plan, &store);
        if (repair == REPAIR_SPLIT) divert(plan, &store, BUFFER_TEMPORARY, copies);
        if (repair == REPAIR_SEMAPHORE && scratch[store.update] > 0) {
            Buffer *staged = divert(plan, &store, BUFFER_SCRATCH, &kernel->phases[PHASE_LANDED]);
            staged->capacity = scratch[store.update];
        }
        Part *part = repair == REPAIR_SEMAPHORE ? last : now;
        VEC_PUSH(plan->cx, part->stores, store);
    }
    finish_part(plan, now, &kernel->phases[PHASE_GRID]);
    finish_part(plan, last, &kernel->phases[PHASE_LAST]);
}

void repair_hazards(Plan *plan) {
    if (plan->options.on_hazard == FW_ON_HAZARD_REJECT || plan->options.unguarded ||
        plan_first_rejected(plan) == NO_UPDATE)
        return;
    uint32_t updates = plan->graph->updates.count;
    for (uint32_t i = 0; i < updates; i++)
        if (plan->verdicts[i].racing.count > 0) choose_repair(plan, &plan->verdicts[i]);
    const int64_t *scratch = choose_scratch(plan);

    Parts copies = {0};
    FOR_EACH (kernel, plan->kernels) {
        Parts parts = (*kernel)->phases[PHASE_GRID];
        (*kernel)->phases[PHASE_GRID] = (Parts){0};
        FOR_EACH (part, parts) repair_part(plan, *kernel, *part, scratch, &copies);
    }
    Kernel *kernel = NULL;
    for (uint32_t i = 0; i < copies.count; i++) {
        if (i % MAX_COPIES == 0) kernel = add_kernel(plan);
        VEC_PUSH(plan->cx, kernel->phases[PHASE_GRID], copies.items[i]);
    }

    const Verdict *repaired = judge_updates(plan);
    for (uint32_t i = 0; i < updates; i++) REQUIRE(plan->cx, repaired[i].racing.count == 0);
}
