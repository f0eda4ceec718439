/* join_reductions: goes through the kernels from the last, and gives each group that it finds a
 * kernel of its own. passes/fuse/join/join.h has the terms.
 *
 * Requires: FORM_SAFE, with each reduction alone in its kernel.
 * Leaves: FORM_SAFE. Each reduction that no library runs is in a NEST_ROWS, which is scheduled. */
#include "passes/fuse/join/join.h"

/* Between the times of two kernels, for those that are put in. */
#define GAP ((int64_t)1 << 32)

static Item *add_item(Joiner *joiner, Slot *slot, LoopNest *nest, bool movable) {
    Item *item = NEW(joiner->plan->cx, Item);
    *item = (Item){{.time = slot->time}, nest, slot, .movable = movable};
    VEC_PUSH(joiner->plan->cx, slot->items, item);
    effects_add(joiner->plan, &joiner->effects, nest, &item->when);
    return item;
}

static Slot *add_slot(Joiner *joiner, Slot *before, Kernel *kernel, int64_t gap) {
    Slot *slot = NEW(joiner->plan->cx, Slot);
    *slot = (Slot){kernel, before->time + gap, .before = before, .after = before->after};
    if (slot->after) slot->after->before = slot;
    return before->after = slot;
}

/* Puts a slot for each kernel after `last`, and gives the last of them. */
static Slot *list_kernels(Joiner *joiner, Slot *last) {
    Plan *plan = joiner->plan;
    for (uint32_t i = 0; i < plan->kernels.count; i++) {
        Kernel *kernel = plan->kernels.items[i];
        last = add_slot(joiner, last, kernel, GAP);
        const Sites sites = kernel_sites(plan->cx, kernel);
        FOR_EACH (site, sites) {
            add_item(joiner, last, site->nest,
                     site->phase == PHASE_GRID && kernel->kind == KERNEL_GENERATED &&
                         nest_is_movable(site->nest) &&
                         site->nest->pending.repair <= REPAIR_BARRIER &&
                         !site->nest->stores.items[0].merge);
        }
    }
    return last;
}

static Item *run_before(Joiner *joiner, const Slot *next, LoopNest *nest) {
    const RowSchedule *rows = nest->kind == NEST_ROWS ? nest->rows : NULL;
    Kernel *kernel = NEW(joiner->plan->cx, Kernel);
    kernel->cluster = rows && rows->storage == ROW_IN_SHARED ? (int)rows->splits->constant : 1;
    kernel->threads = rows ? rows->threads : 0;
    kernel->resident = rows ? rows->resident : 0;
    VEC_PUSH(joiner->plan->cx, kernel->phases[PHASE_GRID], nest);
    return add_item(joiner, add_slot(joiner, next->before, kernel, 1), nest, !rows);
}

static void replace_members(const Group *group, LoopNest *nest, const Nests *rest) {
    Joiner *joiner = group->joiner;
    for (const Member *member = group->members; member < group->members + group->count; member++) {
        member->item->when.gone = true;
        member->item->movable = false;
        const Buffer *result = member->item->nest->stores.items[0].access.buffer;
        if (member->grain == PER_COLUMN)
            uses_in(joiner, result)->writes.count = 0;
        else if (!member->stored)
            joiner->plan->buffers.items[result->id]->kind = BUFFER_DROPPED;
    }
    run_before(joiner, group->slot, nest);
    Items siblings = {0};
    FOR_EACH (finish, *rest) {
        VEC_PUSH(joiner->plan->cx, siblings, run_before(joiner, group->slot, *finish));
    }
    FOR_EACH (sibling, siblings) (*sibling)->slot->siblings = siblings;
}

static bool settle(const Group *group) {
    Plan *plan = group->joiner->plan;
    bool streamed = group->reach > JOIN_ROWS;
    LoopNest *nest = merge_group(group, streamed);
    Nests rest = {0};
    if (!nest || (!streamed && nest->rows->empty)) return false;
    for (int i = 0; i < group->count; i++)
        if (group->members[i].item->nest->pending.repair) nest->rows->wait = WAIT_BLOCK;
    if (nest->rows->wait && group->has_columns) return false;
    if (streams_scans(group)) {
        const Nests passes = schedule_scans(plan, nest);
        for (uint32_t i = 0; i + 1 < passes.count; i++)
            run_before(group->joiner, group->slot, passes.items[i]);
        nest = passes.items[passes.count - 1];
    } else if (streamed) {
        schedule_streamed(plan, nest);
    } else if (group->has_columns
                   ? !schedule_columns(plan, nest, &rest)
                   : !schedule_rows(plan, nest, !group->needs_rows || nest->rows->wait)) {
        return false;
    }
    replace_members(group, nest, &rest);
    return true;
}

static void join_round(Group *group, Joiner *joiner, Item *seed, const Item *model) {
    for (int reach = JOIN_COLUMNS; reach <= JOIN_SIBLINGS; reach++) {
        bool gathered = gather_group(group, joiner, seed, model, (Reach)reach);
        if (gathered && settle(group)) return;
        if (reach == JOIN_COLUMNS && !group->has_columns) reach++; /* the next would be the same */
    }
}

/* The latest reduction, not yet joined, that the nest reads and whose shape has as many elements
 * as its own or, unless `in_full`, more. */
static const Item *find_model(Joiner *joiner, const Item *item, bool in_full) {
    Exprs *pool = joiner->plan->exprs;
    const Item *model = NULL;
    if (nest_reduction(item->nest)) return item;
    FOR_EACH (step, item->nest->steps) {
        if (!(*step)->access) continue;
        const Item *writer = only_writer(joiner, (*step)->access->buffer);
        if (!writer || !writer->movable || !nest_reduction(writer->nest)) continue;
        Axes axes = in_full ? all_axes(writer->nest->domain.rank) : ~reduced_axes(writer->nest);
        if (shape_count(pool, &writer->nest->domain, axes) ==
                shape_elements(pool, &item->nest->domain) &&
            (!model || writer->when.time > model->when.time))
            model = writer;
    }
    return model;
}

/* A reduction of the same tensor, not yet joined, along just the axes that `model` keeps. */
static const Item *find_crossing(Joiner *joiner, const Item *model) {
    Axes kept = long_axes(&model->nest->domain) & ~reduced_axes(model->nest);
    FOR_EACH (step, model->nest->steps) {
        if (!reads_throughout(*step)) continue;
        const Timestamps *reads = &uses_in(joiner, (*step)->access->buffer)->reads;
        for (uint32_t r = reads->count, seen = 0; r-- > 0 && seen++ < NEAREST_READERS;) {
            const Item *other = (const Item *)reads->items[r];
            if (other->movable && other->nest->kind == NEST_REDUCE &&
                shapes_identical(&other->nest->domain, &model->nest->domain) &&
                (reduced_axes(other->nest) & long_axes(&other->nest->domain)) == kept)
                return other;
        }
    }
    return NULL;
}

/* Either of two reductions that cross may be the one along rows. */
static void join_crossing(Group *group, Joiner *joiner, Item *seed) {
    const Item *models[2] = {seed->movable ? find_model(joiner, seed, false) : NULL};
    models[1] = models[0] ? find_crossing(joiner, models[0]) : NULL;
    for (int i = 0; models[1] && i < 2; i++)
        if (gather_group(group, joiner, seed, models[i], JOIN_COLUMNS) && group->has_columns &&
            settle(group))
            return;
}

/* Nests that use a whole row save the most, so they choose first. */
static void join_nests_of(Group *group, Joiner *joiner, const Slot *slot) {
    for (int in_full = 1; in_full >= 0; in_full--) {
        for (uint32_t i = 0; !in_full && i < slot->items.count; i++)
            join_crossing(group, joiner, slot->items.items[i]);
        FOR_EACH (item, slot->items) {
            const Item *model = (*item)->movable ? find_model(joiner, *item, in_full) : NULL;
            if (model) join_round(group, joiner, *item, model);
        }
    }
}

/* Whether any nest is left. */
static bool remove_joined(const Slot *slot) {
    Nests *nests = &slot->kernel->phases[PHASE_GRID];
    uint32_t kept = 0;
    for (uint32_t i = 0; i < nests->count; i++)
        if (!slot->items.items[i]->when.gone) nests->items[kept++] = nests->items[i];
    nests->count = kept;
    return kept + slot->kernel->phases[PHASE_LAST].count > 0;
}

void join_reductions(Plan *plan) {
    Joiner joiner = {plan, .groups = 0};
    Slot head = {0};
    Group *group = NEW(plan->cx, Group);
    for (const Slot *slot = list_kernels(&joiner, &head); slot != &head; slot = slot->before)
        join_nests_of(group, &joiner, slot);
    const Slot *next = &head;
    for (KernelEditor edit = edit_kernels(plan); next_kernel(&edit);) {
        do {
            next = next->after;
            REQUIRE(plan->cx, next && next->items.count >= next->kernel->phases[PHASE_GRID].count);
            if (remove_joined(next)) append_kernel(plan, next->kernel);
        } while (next->kernel != edit.kernel);
    }
}
