/* When a semaphore can repair an update. The last block to finish its reads computes the value and
 * stores it. If such a value reads what that block is about to store, the store is staged in shared
 * memory. */
#include "passes/alias/alias.h"

enum {
    SEMAPHORE_BYTES = 16 * 1024, /* one block stores this much in about the time of a launch */
    SCRATCH_BYTES = 32 * 1024    /* in one kernel */
};

/* The reads that one update's value needs, out of all those of its part. */
static Accesses reads_of_value(const Plan *plan, const Verdict *verdict) {
    const Part *part = verdict->write.part;
    const Store *store = part->stores.items;
    while (&store->access != verdict->write.access) store++;
    const bool *needed = needed_steps(plan, part, store, 1);
    Accesses reads = {0};
    FOR_EACH (step, part->steps) {
        if (needed[(*step)->id] && (*step)->kind == STEP_READ)
            VEC_PUSH(plan->cx, reads, (*step)->access);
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

const char *semaphore_misfit(Plan *plan, const Verdict *verdict) {
    if (is_read_later(verdict)) return "a later kernel reads its destination";
    if (update_is_indexed(verdict_update(plan, verdict))) return "indices choose what it stores";
    if (!ask_at_most(&plan->signature, shape_elements(plan->exprs, &verdict->write.part->domain),
                     expr_constant(plan->exprs, most_elements(verdict))))
        return "its destination is larger than 16 KiB";
    return NULL;
}

const char *semaphore_obstacle(Plan *plan, const Verdict *verdict) {
    const char *misfit = semaphore_misfit(plan, verdict);
    if (misfit) return misfit;
    Accesses reads = reads_of_value(plan, verdict);
    for (uint32_t i = 0; i < plan->graph->updates.count; i++) {
        const Verdict *other = &plan->verdicts[i];
        bool stored = other->racing.count == 0 ||
                      (other->repair != REPAIR_NONE && other->repair != REPAIR_SEMAPHORE);
        if (stored && may_see(plan, verdict, &reads, i, false))
            return "its value reads what another update has stored by then";
    }
    return NULL;
}

Verdict *share_scratch(Plan *plan) {
    uint32_t count = plan->graph->updates.count;
    FOR_EACH (kernel, plan->kernels) (*kernel)->shared_bytes = 0;
    for (uint32_t i = 0; i < count; i++) plan->verdicts[i].scratch = 0;
    for (const Verdict *reader = plan->verdicts; reader < plan->verdicts + count; reader++) {
        if (reader->repair != REPAIR_SEMAPHORE) continue;
        Accesses reads = reads_of_value(plan, reader);
        for (uint32_t i = 0; i < count; i++) {
            Verdict *verdict = &plan->verdicts[i];
            if (verdict->repair != REPAIR_SEMAPHORE || verdict->scratch > 0 ||
                !may_see(plan, reader, &reads, i, true))
                continue;
            int64_t most = shape_elements(plan->exprs, &verdict->write.part->domain)->high;
            verdict->scratch = most < 1                        ? 1
                               : most < most_elements(verdict) ? most
                                                               : most_elements(verdict);
            int64_t *used = &plan->kernels.items[verdict->write.kernel]->shared_bytes;
            *used += (verdict->scratch * dtype_bytes(verdict->write.access->buffer->dtype) + 15) /
                     16 * 16;
            if (*used > SCRATCH_BYTES) return verdict;
        }
    }
    return NULL;
}
