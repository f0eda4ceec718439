/* When a semaphore can repair an update. The last block to finish its reads computes the value and
 * stores it. If such a value reads what that block is about to store, the store is staged in shared
 * memory. */
#include "passes/alias/alias.h"
#include "passes/loops/steps.h"
#include "passes/loops/tally.h"

enum {
    SEMAPHORE_BYTES = 16 * 1024, /* one block stores this much in about the time of a launch */
    SCRATCH_BYTES = 32 * 1024    /* in one kernel */
};

/* The updates whose stores may be seen by a read in this domain. `owner` is room for one. */
static UpdateNumbers updates_under(const Plan *plan, const Shape *domain, const Access *read,
                                   uint32_t *owner) {
    int found = read_owner(plan, domain, read);
    *owner = (uint32_t)found;
    return found == NO_UPDATE ? writers_of(plan, read->buffer) : (UpdateNumbers){owner, 1, 1};
}

static int64_t most_elements(const Verdict *verdict) {
    return SEMAPHORE_BYTES / dtype_bytes(verdict->write.access->buffer->dtype);
}

const char *semaphore_misfit(Plan *plan, const Verdict *verdict) {
    if (is_read_later(verdict)) return "a later kernel reads its destination";
    if (update_is_indexed(verdict_update(plan, verdict))) return "indices choose what it stores";
    Expr elements = shape_elements(plan->exprs, &verdict->write.nest->domain);
    if (!size_at_most(plan, elements, most_elements(verdict)))
        return "its destination is larger than 16 KiB";
    return NULL;
}

static bool sees_stored(const Plan *plan, const Site *reader, const Access *read) {
    uint32_t owner;
    const UpdateNumbers updates = updates_under(plan, &reader->nest->domain, read, &owner);
    FOR_EACH (number, updates) {
        const Verdict *other = &plan->verdicts[*number];
        if (other->write.kernel == reader->kernel &&
            (other->racing.count == 0 ||
             (other->repair != REPAIR_NONE && other->repair != REPAIR_SEMAPHORE)))
            return true;
    }
    return false;
}

/* For all of a nest's stores at once, since there may be thousands of counters. */
static void note_what_stores_see(const Plan *plan, const Site *reader, Table *notes) {
    const LoopNest *nest = reader->nest;
    const Flow *flow = trace_flow(plan, nest, 0);
    bool *sees = NEW_ARRAY(plan->cx, bool, nest->steps.count);
    FOR_EACH (step, nest->steps) {
        bool *own = &sees[(*step)->id];
        FOR_EACH (operand, flow->operands[(*step)->id]) *own |= sees[(*operand)->id];
        if (!*own && (*step)->access) *own = sees_stored(plan, reader, (*step)->access);
    }
    FOR_EACH (store, nest->stores) {
        table_set(plan->cx, notes, &store->update, sizeof store->update,
                  sees[store->step->id] || (store->locator && sees[store->locator->id]));
    }
}

const char *semaphore_obstacle(Plan *plan, const Verdict *verdict, Table *notes) {
    const char *misfit = semaphore_misfit(plan, verdict);
    if (misfit) return misfit;
    int update = (int)(verdict - plan->verdicts);
    uint32_t sees;
    while (!table_find(notes, &update, sizeof update, &sees))
        note_what_stores_see(plan, &verdict->write, notes);
    return sees ? "its value reads what another update has stored by then" : NULL;
}

/* The updates of this kernel whose stores may be seen by the values of some of a nest's stores. A
 * read in the very iteration that stores the element does not count. */
static UpdateNumbers seen_by(const Plan *plan, const Site *reader, const Stores *stores) {
    const LoopNest *nest = reader->nest;
    const bool *needed = needed_steps(plan, nest, stores->items, stores->count);
    UpdateNumbers seen = {0};
    Table listed = {0}; /* the buffers all of whose updates are there */
    FOR_EACH (step, nest->steps) {
        if (!needed[(*step)->id] || (*step)->kind != STEP_READ) continue;
        uint32_t owner, unused, buffer = (*step)->access->buffer->id;
        const UpdateNumbers updates = updates_under(plan, &nest->domain, (*step)->access, &owner);
        bool owned = updates.items == &owner;
        if (!owned && table_find(&listed, &buffer, sizeof buffer, &unused)) continue;
        if (updates.count > 1) table_set(plan->cx, &listed, &buffer, sizeof buffer, 0);
        FOR_EACH (number, updates) {
            const Site *write = &plan->verdicts[*number].write;
            if (write->kernel == reader->kernel && !(owned && write->nest == nest))
                VEC_PUSH(plan->cx, seen, *number);
        }
    }
    return seen;
}

static Stores delayed_stores(const Plan *plan, const LoopNest *nest) {
    Stores stores = {0};
    FOR_EACH (store, nest->stores) {
        if (store->update != NO_UPDATE && plan->verdicts[store->update].repair == REPAIR_SEMAPHORE)
            VEC_PUSH(plan->cx, stores, *store);
    }
    return stores;
}

static bool take_scratch(Plan *plan, Kernel *kernel, Verdict *verdict) {
    int64_t most = shape_elements(plan->exprs, &verdict->write.nest->domain)->high;
    int64_t scratch = most < 1 ? 1 : most < most_elements(verdict) ? most : most_elements(verdict);
    int64_t bytes = (scratch * dtype_bytes(verdict->write.access->buffer->dtype) + 15) / 16 * 16;
    if (kernel->shared_bytes + bytes > SCRATCH_BYTES) return false;
    kernel->shared_bytes += bytes;
    verdict->scratch = scratch;
    return true;
}

/* The last block runs its loops one after another, so it takes no more than MAX_NESTS of them,
 * and their parameters must all go to one launch. */
static Verdict *share_in_kernel(Plan *plan, Kernel *kernel) {
    Verdict *crowded = NULL;
    uint32_t loops = 0, parameters = 0;
    kernel->shared_bytes = 0;
    FOR_EACH (nest, kernel->phases[PHASE_GRID]) {
        const Stores stores = delayed_stores(plan, *nest);
        if (stores.count == 0) continue;
        uint32_t more =
            ++loops > MAX_NESTS ? 0 : count_parameters(plan, *nest, stores.items, stores.count);
        if ((loops > MAX_NESTS || parameters + more > MOST_PARAMETERS) && !plan->options.forced) {
            FOR_EACH (store, stores) {
                crowded = &plan->verdicts[store->update];
                crowded->repair = REPAIR_NONE;
            }
            continue;
        }
        parameters += more;
        const UpdateNumbers seen =
            seen_by(plan, &plan->verdicts[stores.items->update].write, &stores);
        FOR_EACH (number, seen) {
            Verdict *verdict = &plan->verdicts[*number];
            if (verdict->repair != REPAIR_SEMAPHORE || verdict->scratch > 0 ||
                take_scratch(plan, kernel, verdict))
                continue;
            crowded = verdict;
            crowded->repair = REPAIR_NONE;
        }
    }
    return crowded;
}

Verdict *share_scratch(Plan *plan) {
    for (uint32_t i = 0; i < plan->graph->updates.count; i++) plan->verdicts[i].scratch = 0;
    Verdict *any = NULL;
    FOR_EACH (kernel, plan->kernels) {
        Verdict *crowded = share_in_kernel(plan, *kernel);
        if (crowded) any = crowded;
    }
    return any;
}
