/* Chooses the repairs, cheapest first: a barrier or a pair costs no memory, a semaphore an atomic
 * for each block, a halo a small kernel, grid_sync a wait for all blocks, and a split a pass over
 * the destination. A nest has one layout, so the updates in it must agree on their `pending`. */
#include "passes/alias/alias.h"
#include "passes/schedule/tile/tile.h"

#include <string.h>

enum {
    SAVED_RATIO = 4,        /* a read is saved whole if it has this many times fewer elements */
    MOST_INDEX_STEPS = 256, /* in a nest whose indirect reads are saved, with their indices */
    MOST_CPU_SHIFTS = 8     /* past which a split is several times faster */
};

typedef struct {
    Plan *plan;
    Verdict *verdict;
    LoopNest *nest;        /* that stores it */
    PendingRepair pending; /* the nest's, as it would be with this update */
    Accesses saved;
    Table *notes; /* that last as long as one repair is on offer */
} Choice;

/* Each of these says why its repair does not apply, or gives NULL. */
typedef const char *Attempt(Choice *choice);

static const char *follow(const Choice *c, const Site *read, Motion *motion) {
    if (read->nest != c->nest) return "another loop reads its destination";
    if (!find_motion(c->plan, &c->nest->domain, read->access, verdict_update(c->plan, c->verdict),
                     motion))
        return "its destination is read through memory that overlaps it";
    return NULL;
}

static const char *claim_nest(Choice *c, Repair repair) {
    if (c->pending.repair != REPAIR_NONE && c->pending.repair != repair)
        return "another update in its loop has another repair";
    c->pending.repair = repair;
    return NULL;
}

static const char *try_barrier(Choice *c) {
    FOR_EACH (read, c->verdict->racing) {
        Motion motion;
        const char *obstacle = follow(c, read, &motion);
        if (obstacle) return obstacle;
        c->pending.moved |= motion.moved;
    }
    if (!lay_out_barrier(c->plan, c->nest, c->pending.moved, &c->pending.bands))
        return "the iterations that share its elements do not fit in one block";
    return claim_nest(c, REPAIR_BARRIER);
}

/* Offered before a pair only where its tiles are small and many, and so fill a GPU as well. */
static const char *try_barrier_on_rows(Choice *c) {
    if (!c->plan->target.gpu && !c->plan->options.forced) return "a CPU is slow to hold a tile";
    const char *obstacle = try_barrier(c);
    if (obstacle || c->plan->options.forced) return obstacle;
    bool spreads = (long_axes(&c->nest->domain) & ~c->pending.moved) != 0 &&
                   c->pending.bands.slots <= usual_slots(c->nest, INT64_MAX);
    return spreads ? NULL : "it has one row, or long ones";
}

static const char *try_pair(Choice *c) {
    FOR_EACH (read, c->verdict->racing) {
        Motion motion;
        Mirror mirror;
        const char *obstacle = follow(c, read, &motion);
        if (obstacle) return obstacle;
        if (!motion.moved) continue;
        if (!find_mirror(c->plan, &c->nest->domain, &motion, &mirror))
            return "a read's map is not its own inverse";
        if (c->pending.moved && memcmp(&mirror, &c->pending.mirror, sizeof mirror) != 0)
            return "its reads have several maps";
        c->pending.mirror = mirror;
        c->pending.moved = motion.moved;
    }
    return c->pending.moved ? claim_nest(c, REPAIR_PAIR) : "no read has a mirror";
}

static bool is_worth_saving(const Choice *c, const Site *read) {
    Exprs *pool = c->plan->exprs;
    Shape saved = saved_shape(c->plan, read->nest, read->access);
    if ((read->access->indirect && read->nest->steps.count > MOST_INDEX_STEPS) ||
        long_rank(&saved) >= long_rank(&c->nest->domain))
        return false;
    return c->plan->options.forced ||
           ask_at_most(&c->plan->signature,
                       expr_scale(pool, shape_elements(pool, &saved), SAVED_RATIO),
                       shape_elements(pool, &c->nest->domain));
}

static const char *add_shift(Choice *c, const Site *read) {
    Motion motion;
    Shift shift = {.read = read->access, .update = (int)(c->verdict - c->plan->verdicts)};
    const char *obstacle = follow(c, read, &motion);
    if (obstacle) return obstacle;
    if (read->access->indirect || !find_reach(c->plan, &c->nest->domain, &motion, shift.reach))
        return "a read is not a short shift";
    FOR_EACH (other, c->pending.shifts) {
        if (other->read == shift.read) return "a read crosses several destinations";
    }
    VEC_PUSH(c->plan->cx, c->pending.shifts, shift);
    return claim_nest(c, REPAIR_HALO);
}

static const char *try_halo(Choice *c) {
    uint32_t shifts = c->pending.shifts.count;
    FOR_EACH (read, c->verdict->racing) {
        const char *obstacle = NULL;
        if (is_worth_saving(c, read))
            VEC_PUSH(c->plan->cx, c->saved, (Access *)read->access);
        else
            obstacle = add_shift(c, read);
        if (obstacle) return obstacle;
    }
    if (!c->plan->target.gpu && !c->plan->options.forced &&
        c->pending.shifts.count > MOST_CPU_SHIFTS)
        return "it has many shifts";
    if (c->pending.shifts.count > shifts && !lay_out_halo(c->plan, c->nest, &c->pending))
        return "too many of its elements cross blocks";
    return NULL;
}

static const char *try_large_halo(Choice *c) {
    if (!c->plan->options.forced && !semaphore_misfit(c->plan, c->verdict)) return "it is small";
    return try_halo(c);
}

static const char *try_semaphore(Choice *c) {
    return semaphore_obstacle(c->plan, c->verdict, c->notes);
}

/* It holds back every store of the kernel, and so takes the place of the kernel's other repairs. */
static const char *try_grid_sync(Choice *c) {
    Plan *plan = c->plan;
    if (!plan->target.gpu) return "only a GPU has it";
    if (is_read_later(c->verdict)) return "a later kernel reads its destination";
    Kernel *kernel = plan->kernels.items[c->verdict->write.kernel];
    if (kernel->phases[PHASE_GRID].count > MAX_NESTS)
        return "its kernel has too many loops for one launch";
    if (!lay_out_grid(plan, kernel)) return "the kernel's values do not fit on the chip";
    c->pending = c->nest->pending;
    FOR_EACH (nest, kernel->phases[PHASE_GRID]) {
        FOR_EACH (store, (*nest)->stores) {
            Verdict *other = store->destination ? &plan->verdicts[store->update] : NULL;
            if (!other || other->racing.count == 0) continue;
            other->repair =
                is_read_later(other) || other->unjudged ? REPAIR_NONE : REPAIR_GRID_SYNC;
            other->saved.count = 0;
        }
    }
    return NULL;
}

/* Only a hazard is refused. A safe update that the forced repair does not suit is split. */
static void refuse_if_forced(const Plan *plan, const Verdict *verdict, const char *obstacle) {
    if (!plan->options.forced || !verdict->ruling) return;
    GRAPH_FAIL(plan->graph, verdict->write.access->span,
               "'%s' cannot repair this update, since %s; 'split' always can",
               repair_name(plan->options.forced), obstacle);
}

/* Gives the repair to each racing update that has none yet, and that it suits. */
static void offer(Plan *plan, Repair repair, Attempt *attempt) {
    if (plan->options.forced && plan->options.forced != repair) return;
    Table notes = {0};
    for (uint32_t i = 0; i < plan->graph->updates.count; i++) {
        Verdict *verdict = &plan->verdicts[i];
        if (verdict->racing.count == 0 || verdict->repair != REPAIR_NONE) continue;
        LoopNest *nest = verdict->write.nest;
        Choice choice = {plan, verdict, nest, .pending = nest->pending, .notes = &notes};
        const char *obstacle = verdict->unjudged
                                   ? "its input has too many reads and updates to compare"
                                   : attempt(&choice);
        if (obstacle) refuse_if_forced(plan, verdict, obstacle);
        if (obstacle) continue;
        nest->pending = choice.pending;
        verdict->repair = repair;
        verdict->saved = choice.saved;
    }
}

void choose_repairs(Plan *plan) {
    offer(plan, REPAIR_BARRIER, try_barrier_on_rows);
    offer(plan, REPAIR_PAIR, try_pair);
    offer(plan, REPAIR_BARRIER, try_barrier);
    offer(plan, REPAIR_HALO, try_large_halo);
    offer(plan, REPAIR_SEMAPHORE, try_semaphore);
    for (Verdict *crowded = share_scratch(plan); crowded; crowded = share_scratch(plan))
        refuse_if_forced(plan, crowded, "the kernel's shared memory is used up");
    offer(plan, REPAIR_GRID_SYNC, try_grid_sync);

    const Sites sites = plan_sites(plan);
    FOR_EACH (site, sites) {
        FOR_EACH (shift, site->nest->pending.shifts) ((Access *)shift->read)->shift = shift;
    }
    for (uint32_t i = 0; i < plan->graph->updates.count; i++) {
        Verdict *verdict = &plan->verdicts[i];
        if (verdict->racing.count > 0 && !verdict->repair) verdict->repair = REPAIR_SPLIT;
        FOR_EACH (read, verdict->saved) (*read)->saved_for = verdict;
    }
}
