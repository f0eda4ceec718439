/* The alias check. It rests on two things that every schedule keeps: kernels, and the phases of a
 * kernel, run in order, and an iteration does its reads before its stores. Any other read is a
 * hazard, unless it provably misses all that the update writes. */
#include "passes/alias/alias.h"

#include <string.h>

/* Counts an element of a buffer whatever its strides are. */
static Expr element_number(Exprs *pool, const Buffer *buffer, Index index) {
    for (int axis = 0; axis < buffer->shape.rank; axis++)
        if (extent_is_unit(buffer->shape.extents[axis])) index.at[axis] = expr_constant(pool, 0);
    return index_join(pool, &index, &buffer->shape);
}

int read_owner(const Plan *plan, const Shape *domain, const Access *read) {
    const Buffer *buffer = read->buffer;
    const UpdateNumbers writers = writers_of(plan, buffer);
    FOR_EACH (number, writers) {
        const Update *update = &plan->graph->updates.items[*number];
        const Buffer *target = plan->buffers.items[update->input];
        if ((buffer != target && !same_tensor(plan, buffer, target)) || update_is_indexed(update) ||
            !shapes_identical(&update->value->shape, domain))
            continue;
        Index iteration = index_of_domain(plan->exprs, domain);
        Index written = index_of_destination(plan->exprs, update->destination, &iteration);
        Expr element = element_number(plan->exprs, buffer, read->index);
        if (element->kind != EXPR_TOO_LARGE &&
            element == element_number(plan->exprs, target, written))
            return (int)*number;
    }
    return NO_UPDATE;
}

static void find_writes(Plan *plan, Part *part, Site site) {
    FOR_EACH (store, part->stores) {
        site.access = &store->access;
        if (store->destination) plan->verdicts[store->update].write = site;
    }
}

static bool comes_first(const Site *read, const Site *write) {
    return read->kernel != write->kernel ? read->kernel < write->kernel
                                         : read->phase < write->phase;
}

static void judge_read(const Plan *plan, Verdict *verdict, const Site *read, int owner) {
    const Site *write = &verdict->write;
    bool owned = owner == verdict - plan->verdicts;
    if (comes_first(read, write)) {
        verdict->grounds |= GROUND_EARLIER;
    } else if (owned && read->part == write->part) {
        verdict->grounds |= GROUND_IN_STEP;
    } else if (owner != NO_UPDATE && !owned) {
        verdict->grounds |= GROUND_ELSEWHERE;
    } else if (find_collision(plan, read, write, NULL, 1, NULL) == MEET_NEVER) {
        verdict->grounds |= GROUND_SOLVED;
    } else {
        verdict->verdict = FW_VERDICT_REJECTED;
        VEC_PUSH(plan->cx, verdict->racing, *read);
    }
}

static void find_racing_reads(Plan *plan, Part *part, Site read) {
    FOR_EACH (step, part->steps) {
        if (!reads_old_value(*step)) continue;
        read.access = (*step)->access;
        int owner = read_owner(plan, &part->domain, read.access);
        const UpdateNumbers writers = writers_of(plan, read.access->buffer);
        FOR_EACH (number, writers) judge_read(plan, &plan->verdicts[*number], &read, owner);
    }
}

Verdict *judge_updates(Plan *plan) {
    Plan judged = *plan;
    judged.verdicts = NEW_ARRAY(plan->cx, Verdict, plan->graph->updates.count);
    visit_parts(&judged, find_writes);
    visit_parts(&judged, find_racing_reads);
    return judged.verdicts;
}

bool is_read_later(const Verdict *verdict) {
    FOR_EACH (read, verdict->racing) {
        if (read->kernel != verdict->write.kernel) return true;
    }
    return false;
}

static bool all_miss(const Plan *plan, const Site *write, const Sites *reads,
                     const int64_t *symbols) {
    FOR_EACH (read, *reads) {
        if (find_collision(plan, read, write, symbols, 1, NULL) != MEET_NEVER) return false;
    }
    return true;
}

void check_aliases(Plan *plan) {
    plan->verdicts = judge_updates(plan);
    for (uint32_t i = 0; !plan->options.all_sizes && i < plan->graph->updates.count; i++) {
        Verdict *verdict = &plan->verdicts[i];
        if (verdict->racing.count == 0 ||
            !all_miss(plan, &verdict->write, &verdict->racing, plan->signature.layout.symbols))
            continue;
        verdict->verdict = FW_VERDICT_SAFE;
        verdict->excused = verdict->racing;
        verdict->racing = (Sites){0};
    }
}

bool plan_proofs_hold(const Plan *plan, const int64_t *symbols) {
    const Layout *own = &plan->signature.layout;
    for (uint32_t i = 0; i < plan->graph->updates.count; i++) {
        const Verdict *verdict = &plan->verdicts[i];
        bool must_race = plan->reductions > 0 && verdict->racing.count > 0;
        if (verdict->excused.count == 0 && !must_race) continue;
        /* Addresses and strides matter only where arguments overlap. */
        size_t count =
            own->overlaps.count ? layout_symbol_count(plan->original) : plan->original->sizes.count;
        if (memcmp(own->symbols, symbols, count * sizeof *symbols) == 0) return true;
        const Sites *reads = must_race ? &verdict->racing : &verdict->excused;
        if (all_miss(plan, &verdict->write, reads, symbols) == must_race) return false;
    }
    return true;
}
