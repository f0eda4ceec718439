/* The row schedule, for GPUs. A part that reads a reduction of its own rows does that reduction
 * too: a team of threads loads a row once, folds it, and goes on from the same registers.
 *
 * That moves reads later, into the kernel that stores. It is done only where the alias check's
 * verdicts still hold: each such read is of the row that its block is about to store. */
#include "passes/alias/alias.h"
#include "passes/tile/tile.h"

enum { USUAL_ELEMENTS = 16, FOLD_BYTES = 128 }; /* of a thread; of shared memory, for one fold */

typedef struct {
    Part *part;
    uint32_t kernel;
    bool stored; /* something outside the group needs its result */
} Member;

typedef struct {
    Plan *plan;
    Part *last;
    uint32_t kernel;
    Axes folded;
    VEC(Member) reductions; /* the latest first */
    int64_t steps;
    bool crosses; /* a reduction reads what another iteration of its row stores */
} Group;

static const Access *result_of(const Part *reduction) { return &reduction->stores.items[0].access; }

static bool is_in_group(const Group *group, const Part *part) {
    FOR_EACH (member, group->reductions) {
        if (member->part == part) return true;
    }
    return part == group->last;
}

/* Counts the reads of the result, and those among them of the reader's own row. */
static uint32_t count_reads(const Part *reader, const Access *result, uint32_t *own) {
    uint32_t reads = 0;
    FOR_EACH (step, reader->steps) {
        const Access *access = (*step)->access;
        if (!access || access->buffer != result->buffer) continue;
        reads++;
        *own += !access->guard && access->offset == result->offset;
    }
    return reads;
}

/* Whether the group reads it, and only by rows, and nothing else does before the group's kernel
 * has ended. */
static bool can_wait(const Group *group, Member *member) {
    const Access *result = result_of(member->part);
    uint32_t own = 0, reads = count_reads(group->last, result, &own), unused = 0;
    FOR_EACH (other, group->reductions) reads += count_reads(other->part, result, &own);
    if (reads == 0 || own != reads) return false;
    member->stored = result->buffer->kind == BUFFER_OUTPUT;
    for (uint32_t i = member->kernel + 1; i < group->plan->kernels.count; i++) {
        for (int phase = 0; phase < PHASE_COUNT; phase++) {
            FOR_EACH (part, group->plan->kernels.items[i]->phases[phase]) {
                if (is_in_group(group, *part) || count_reads(*part, result, &unused) == 0) continue;
                if (i <= group->kernel) return false;
                member->stored = true;
            }
        }
    }
    return true;
}

static bool stores_update(const Part *part, uint32_t update) {
    FOR_EACH (store, part->stores) {
        if (store->update == (int)update) return true;
    }
    return false;
}

static bool reads_stay_safe(Group *group, const Part *reduction) {
    Plan *plan = group->plan;
    FOR_EACH (step, reduction->steps) {
        for (uint32_t i = 0; reads_old_value(*step) && i < plan->graph->updates.count; i++) {
            const Site *write = &plan->verdicts[i].write;
            const Access *read = (*step)->access;
            Motion motion;
            if (write->kernel > group->kernel ||
                !buffers_overlap(plan, read->buffer, write->access->buffer))
                continue;
            if (!stores_update(group->last, i) ||
                !find_motion(plan, &reduction->domain, read, &plan->graph->updates.items[i],
                             &motion) ||
                (motion.moved & ~group->folded))
                return false;
            group->crosses |= motion.moved != 0;
        }
    }
    return true;
}

/* A plan with a repair may also serve a call that would need none. The order of a sum must not
 * depend on which plan a call gets, so neither kind keeps rows. */
static bool is_always_safe(const Plan *plan, uint32_t kernel) {
    for (uint32_t i = 0; i < plan->graph->updates.count; i++) {
        const Verdict *verdict = &plan->verdicts[i];
        if (verdict->write.kernel == kernel && verdict->racing.count + verdict->excused.count > 0)
            return false;
    }
    return true;
}

static bool folds_innermost_axes(const Group *group, const Bands *bands, Axes folded) {
    Axes left = folded & long_axes(&group->last->domain);
    if (!left) return false;
    for (int i = group->last->domain.rank - 1; left; i--) {
        if (!has_axis(left, bands->order[i]) &&
            !extent_is_unit(group->last->domain.extents[bands->order[i]]))
            return false;
        left &= ~((Axes)1 << bands->order[i]);
    }
    return true;
}

static void gather_reductions(Group *group, const Bands *bands) {
    for (uint32_t i = group->kernel; i-- > 0;) {
        const Kernel *kernel = group->plan->kernels.items[i];
        if (kernel->phases[PHASE_GRID].count != 1) continue;
        Member member = {kernel->phases[PHASE_GRID].items[0], i, false};
        const Part *part = member.part;
        if (!part->reduction || part_is_product(part) ||
            !shapes_identical(&part->domain, &group->last->domain))
            continue;
        if (group->reductions.count == 0) group->folded = folded_axes(part);
        if (folded_axes(part) != group->folded ||
            !folds_innermost_axes(group, bands, group->folded) || !can_wait(group, &member) ||
            !reads_stay_safe(group, part))
            continue;
        group->steps += iteration_steps(part);
        VEC_PUSH(group->plan->cx, group->reductions, member);
    }
}

/* A row is padded to a power of two. Its team is a warp or more, if it has a vector for each. */
static bool shape_tile(const Group *group, Tile *tile) {
    Plan *plan = group->plan;
    int64_t most = most_slots(group->last, group->steps, 1);
    Expr length = shape_count(plan->exprs, &group->last->domain, group->folded);
    if (most == 0 || ask_at_most(&plan->signature, length, expr_constant(plan->exprs, 0)))
        return false;
    int64_t row = ask_power_of_two(&plan->signature, length, 1, most);
    int64_t lanes = usual_slots(group->last, most) / GPU_THREADS, elements = row / WARP_THREADS;
    if (elements > USUAL_ELEMENTS) elements = USUAL_ELEMENTS;
    if (elements > most / GPU_THREADS) elements = most / GPU_THREADS;
    if (elements < row / GPU_THREADS) elements = row / GPU_THREADS;
    if (lanes > row) lanes = row;
    if (elements < lanes) elements = lanes;
    *tile = (Tile){elements * GPU_THREADS, group->crosses ? WAIT_BLOCK : WAIT_NONE, .row = (int)row,
                   .lanes = (int)lanes};
    return row > 0;
}

/* `folds` has the group's results so far, by buffer. */
static Copy *copy_with_folds(Copier *copier, const Part *part, const Spot *spot,
                             const Step **folds) {
    Copy *copy = copy_begin(copier, part, spot);
    FOR_EACH (entry, part->steps) {
        const Step *step = *entry, *fold = step->access ? folds[step->access->buffer->id] : NULL;
        copy->steps[step->id] = fold ? fold : copy_step(copy, step);
    }
    return copy;
}

static Part *join_group(const Group *group, Bands *bands, const Tile *tile) {
    Plan *plan = group->plan;
    Exprs *pool = plan->exprs;
    const Part *last = group->last;
    bands_add(bands, all_axes(last->domain.rank) & ~group->folded,
              expr_constant(pool, tile->slots / tile->row));
    bands_add(bands, group->folded, expr_constant(pool, tile->row));
    Shape counts = tile_counts(plan, last, bands);
    counts.extents[1] = expr_constant(pool, 1);
    Place place;
    Copier copier = tiles_begin(plan, &counts, &bands->runs, tile->slots, &place);
    copier.part->tile = *tile;
    const Spot spot = spot_at(plan, last, bands, &place);
    const Guard in_row = {place.locals.at[1], shape_count(pool, &last->domain, group->folded),
                          NULL};
    const Step **folds = context_alloc(plan->cx, plan->buffers.count, sizeof(void *));
    for (uint32_t i = group->reductions.count; i-- > 0;) {
        const Member *member = &group->reductions.items[i];
        const Store *store = &member->part->stores.items[0];
        Copy *copy = copy_with_folds(&copier, member->part, &spot, folds);
        const Step **value = &copy->steps[store->step->id];
        *value = folds[store->access.buffer->id] =
            copier_step(&copier, (Step){STEP_FOLD, .node = member->part->reduction,
                                        .args = {*value}, .condition = in_row});
        copy->spot.guard = narrow_guard(plan, spot.guard, in_row.index, expr_constant(pool, 1));
        if (member->stored)
            copy_store(copy, store);
        else
            plan->buffers.items[store->access.buffer->id]->kind = BUFFER_DROPPED;
    }
    Copy *copy = copy_with_folds(&copier, last, &spot, folds);
    FOR_EACH (store, last->stores) copy_store(copy, store);
    return copier_finish(&copier);
}

Part *tile_rows(Plan *plan, Kernel *kernel, Part *part) {
    Group group = {plan, part, .steps = iteration_steps(part)};
    while (plan->kernels.items[group.kernel] != kernel) group.kernel++;
    if (!plan->target.gpu || !is_always_safe(plan, group.kernel)) return NULL;
    Bands bands = bands_begin(plan, part);
    gather_reductions(&group, &bands);
    int64_t shared_bytes = kernel->shared_bytes + (int64_t)group.reductions.count * FOLD_BYTES;
    Tile tile;
    if (group.reductions.count == 0 || shared_bytes > SHARED_BYTES || !shape_tile(&group, &tile))
        return NULL;
    kernel->shared_bytes = shared_bytes;
    Part *joined = join_group(&group, &bands, &tile);
    FOR_EACH (member, group.reductions) remove_kernel(plan, member->kernel);
    return joined;
}
