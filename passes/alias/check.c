/* The alias check. It rests on two things that every schedule keeps: kernels, and the phases of a
 * kernel, run in order, and an iteration does its reads before its stores. Any other read of memory
 * that an update may write is a hazard. */
#include "passes/alias/alias.h"

/* Counts an element of a buffer whatever its strides are. */
static Expr element_number(Exprs *pool, const Buffer *buffer, Index index) {
    for (int axis = 0; axis < buffer->shape.rank; axis++)
        if (extent_is_unit(buffer->shape.extents[axis])) index.at[axis] = expr_constant(pool, 0);
    return index_join(pool, &index, &buffer->shape);
}

int read_owner(const Plan *plan, const Shape *domain, const Access *read) {
    const Buffer *buffer = read->buffer;
    if (buffer->kind != BUFFER_INPUT) return NO_UPDATE;
    for (uint32_t i = 0; i < plan->graph->updates.count; i++) {
        const Update *update = &plan->graph->updates.items[i];
        if (layout_overlap(&plan->signature.layout, buffer->id, update->input) !=
                OVERLAP_IDENTICAL ||
            !shapes_identical(&update->value->shape, domain))
            continue;
        Index iteration = index_of_domain(plan->exprs, domain);
        Index written = index_of_destination(plan->exprs, update->destination, &iteration);
        Expr element = element_number(plan->exprs, buffer, read->index);
        if (element->kind != EXPR_TOO_LARGE &&
            element == element_number(plan->exprs, plan->buffers.items[update->input], written))
            return (int)i;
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

static void find_racing_reads(Plan *plan, Part *part, Site read) {
    FOR_EACH (step, part->steps) {
        if ((*step)->kind != STEP_READ) continue;
        read.access = (*step)->access;
        int owner = read_owner(plan, &part->domain, read.access);
        for (uint32_t i = 0; i < plan->graph->updates.count; i++) {
            Verdict *verdict = &plan->verdicts[i];
            const Site *write = &verdict->write;
            bool apart = !buffers_overlap(plan, read.access->buffer, write->access->buffer) ||
                         (owner != NO_UPDATE && owner != (int)i);
            bool same_iteration = owner == (int)i && part == write->part;
            if (apart || same_iteration || comes_first(&read, write)) continue;
            verdict->verdict = FW_VERDICT_REJECTED;
            VEC_PUSH(plan->cx, verdict->racing, read);
        }
    }
}

Verdict *judge_updates(Plan *plan) {
    Plan judged = *plan;
    judged.verdicts = NEW_ARRAY(plan->cx, Verdict, plan->graph->updates.count);
    visit_parts(&judged, find_writes);
    visit_parts(&judged, find_racing_reads);
    return judged.verdicts;
}

void check_aliases(Plan *plan) { plan->verdicts = judge_updates(plan); }
