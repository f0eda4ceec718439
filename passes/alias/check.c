/* check_aliases: finds the reads that race with each update in this plan. It rests on two things
 * that every schedule keeps: kernels, and the phases of a kernel, run in order, and an iteration
 * does its reads before its stores. Any other read races, unless it provably misses all that the
 * update writes.
 *
 * Requires: FORM_FUSED, with every store in a kernel.
 * Leaves: plan->verdicts, with each update's write and racing reads. No nest changes. */
#include "passes/alias/alias.h"

/* Comparing each read with each update of its input takes quadratic time. So where an input has
 * many updates, the work is counted, in comparisons of bounds. */
enum {
    MANY_WRITERS = 32,
    SOLVER_WORK = 1024,
    BASE_WORK = 4096 * SOLVER_WORK,
    EACH_WORK = 4 * SOLVER_WORK /* more, for each update and each such read */
};

static bool comes_first(const Site *read, const Site *write) {
    return read->kernel != write->kernel ? read->kernel < write->kernel
                                         : read->phase < write->phase;
}

/* The coordinates that accesses may reach, at any sizes. */
typedef struct {
    int64_t low[MAX_RANK], high[MAX_RANK];
} Box;

static void widen_box(const Plan *plan, const Buffer *buffer, const Access *write, bool first,
                      Box *box) {
    bool comparable = same_tensor(plan, buffer, write->buffer);
    for (int axis = 0; axis < buffer->shape.rank; axis++) {
        int64_t low = comparable ? write->index.at[axis]->low : INT64_MIN;
        int64_t high = comparable ? write->index.at[axis]->high : INT64_MAX;
        if (first || low < box->low[axis]) box->low[axis] = low;
        if (first || high > box->high[axis]) box->high[axis] = high;
    }
}

static bool misses_box(const Access *read, const Box *box) {
    for (int axis = 0; axis < read->buffer->shape.rank; axis++)
        if (read->index.at[axis]->high < box->low[axis] ||
            box->high[axis] < read->index.at[axis]->low)
            return true;
    return false;
}

static bool lie_apart(const Plan *plan, const Access *read, const Access *write) {
    Box box;
    widen_box(plan, read->buffer, write, true, &box);
    return misses_box(read, &box);
}

/* An input that has many updates. */
typedef struct {
    Box *boxes; /* one for each run of MANY_WRITERS of them */
    bool given_up;
} Crowd;

typedef struct {
    const Plan *plan;
    int64_t work_left;
    Crowd *crowds; /* by input */
} Judge;

/* Gives the work that the solver took. */
static int judge_read(const Plan *plan, Verdict *verdict, const Site *read, int owner) {
    const Site *write = &verdict->write;
    bool owned = owner == verdict - plan->verdicts;
    if (comes_first(read, write)) {
        verdict->grounds |= GROUND_EARLIER;
    } else if (owned && read->nest == write->nest) {
        verdict->grounds |= GROUND_IN_STEP;
    } else if (owner != NO_UPDATE && !owned) {
        verdict->grounds |= GROUND_ELSEWHERE;
    } else if (lie_apart(plan, read->access, write->access)) {
        verdict->grounds |= GROUND_SOLVED;
    } else if (sites_meet(plan, read, write, true) == MEET_NEVER) {
        verdict->grounds |= GROUND_SOLVED;
        return SOLVER_WORK;
    } else {
        VEC_PUSH(plan->cx, verdict->racing, *read);
        return SOLVER_WORK;
    }
    return 0;
}

static void give_up(const Plan *plan, const Site *read, const UpdateNumbers *writers) {
    FOR_EACH (number, *writers) {
        Verdict *verdict = &plan->verdicts[*number];
        verdict->unjudged = true;
        if (verdict->racing.count == 0) VEC_PUSH(plan->cx, verdict->racing, *read);
    }
}

static void judge_among_many(Judge *judge, const Site *read, const UpdateNumbers *writers) {
    const Plan *plan = judge->plan;
    Crowd *crowd = &judge->crowds[read->access->buffer->id];
    if (crowd->given_up) return;
    crowd->given_up = judge->work_left < 0;
    if (crowd->given_up) give_up(plan, read, writers);
    judge->work_left += EACH_WORK;
    for (uint32_t i = 0; !crowd->given_up && i < writers->count; judge->work_left--) {
        if (i % MANY_WRITERS == 0 && misses_box(read->access, &crowd->boxes[i / MANY_WRITERS]))
            i += MANY_WRITERS;
        else
            judge->work_left -=
                judge_read(plan, &plan->verdicts[writers->items[i++]], read, NO_UPDATE);
    }
}

/* Prepares an input that has many updates. Its reads skip whole boxes of them, so each is given
 * both grounds for a miss in advance. */
static void gather_crowd(const Plan *plan, const Buffer *buffer, Crowd *crowd) {
    const UpdateNumbers writers = writers_of(plan, buffer);
    if (writers.count <= MANY_WRITERS) return;
    crowd->boxes = NEW_ARRAY(plan->cx, Box, writers.count / MANY_WRITERS + 1);
    for (uint32_t i = 0; i < writers.count; i++) {
        Verdict *verdict = &plan->verdicts[writers.items[i]];
        verdict->grounds = GROUND_ELSEWHERE | GROUND_SOLVED;
        widen_box(plan, buffer, verdict->write.access, i % MANY_WRITERS == 0,
                  &crowd->boxes[i / MANY_WRITERS]);
    }
}

static void find_racing_reads(Judge *judge, Site read) {
    const Plan *plan = judge->plan;
    FOR_EACH (step, read.nest->steps) {
        if (!reads_old_value(*step)) continue;
        read.access = (*step)->access;
        int owner = read_owner(plan, &read.nest->domain, read.access);
        const UpdateNumbers writers = writers_of(plan, read.access->buffer);
        if (writers.count <= MANY_WRITERS) {
            FOR_EACH (number, writers) judge_read(plan, &plan->verdicts[*number], &read, owner);
        } else if (owner == NO_UPDATE) {
            judge_among_many(judge, &read, &writers);
        } else {
            judge_read(plan, &plan->verdicts[owner], &read, owner);
        }
    }
}

void judge_updates(Plan *plan) {
    const Graph *graph = plan->graph;
    Judge judge = {plan, BASE_WORK + (int64_t)graph->updates.count * EACH_WORK,
                   NEW_ARRAY(plan->cx, Crowd, graph->inputs.count)};
    plan->verdicts = NEW_ARRAY(plan->cx, Verdict, graph->updates.count);
    const Sites sites = plan_sites(plan);
    FOR_EACH (site, sites) {
        FOR_EACH (store, site->nest->stores) {
            site->access = &store->access;
            if (store->destination) plan->verdicts[store->update].write = *site;
        }
    }
    for (uint32_t input = 0; input < graph->inputs.count; input++)
        gather_crowd(plan, plan->buffers.items[input], &judge.crowds[input]);
    FOR_EACH (site, sites) find_racing_reads(&judge, *site);
}

bool is_read_later(const Verdict *verdict) {
    FOR_EACH (read, verdict->racing) {
        if (read->kernel != verdict->write.kernel) return true;
    }
    return false;
}

void rely_on(Plan *plan, const Site *read, const Site *write, bool misses) {
    VEC_PUSH(plan->cx, plan->signature.separations,
             (Separation){pair_of(plan, read, write), misses});
}

/* Reads that may race at other sizes or addresses are harmless if all miss in this call, and the
 * plan then serves only such calls. A repair can change the order of a sum, so a plan with
 * reductions also serves only calls that need its repairs: no result depends on earlier calls. */
static void judge_in_call(Plan *plan, Verdict *verdict) {
    FOR_EACH (read, verdict->racing) {
        if (sites_meet(plan, read, &verdict->write, false) == MEET_NEVER) continue;
        if (plan->reductions > 0) rely_on(plan, read, &verdict->write, false);
        return;
    }
    FOR_EACH (read, verdict->racing) rely_on(plan, read, &verdict->write, true);
    verdict->grounds |= GROUND_IN_CALL;
    verdict->racing = (Sites){0};
}

void check_aliases(Plan *plan) {
    judge_updates(plan);
    for (uint32_t i = 0; !plan->options.all_sizes && i < plan->graph->updates.count; i++) {
        Verdict *verdict = &plan->verdicts[i];
        if (verdict->racing.count > 0 && !verdict->unjudged) judge_in_call(plan, verdict);
    }
}
