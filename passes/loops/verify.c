/* The rules:
 *
 * 1. A step follows its operands, ids are positions, and an index has its buffer's rank.
 * 2. Memory that holds no old value is written before it is read, and is not written afterwards. No
 *    dropped buffer is touched.
 * 3. From FORM_SAFE on, each result and each update is stored. Unless hazards are to be left, each
 *    read of an input's old value comes before every store that it meets. The scatters of a chain
 *    land in turn, and a read of one's value comes before the next.
 * 4. From FORM_SCHEDULED on, each generated nest has a schedule and no pending repair.
 *
 * Rule 3 asks the solver, about the call that the plan is for. It objects only to a collision that
 * the solver finds, and asks a bounded number of questions. */
#include "passes/loops/verify.h"

#include <string.h>

enum { MOST_COMPARISONS = 1 << 22, QUESTION_COST = 1 << 10 };

typedef struct {
    Timestamp when; /* counts kernels, their stages, and their phases */
    Site site;
    const Store *store;
} Event;

typedef struct {
    Plan plan; /* a copy, which allocates from the scratch */
    Context *outer;
    VEC(Event) nests;
    Effects effects;
    VEC(Event) *updates; /* by input: its stores */
    int64_t work;
    const char *fault;
} Verifier;

static void expect(Verifier *v, bool holds, const Site *site, const char *otherwise) {
    if (holds || v->fault) return;
    v->fault = site->access ? context_format(v->outer, "kernel %u %s '%s'", site->kernel, otherwise,
                                             site->access->buffer->name)
                            : context_format(v->outer, "kernel %u %s", site->kernel, otherwise);
}

static int64_t time_of(const Site *site) {
    return ((int64_t)site->kernel << 32) + (int64_t)site->stage * PHASE_COUNT + site->phase + 1;
}

/* Rule 1 */

static bool precedes(const LoopNest *nest, const Step *step, uint32_t position) {
    return !step || (step->id < position && nest->steps.items[step->id] == step);
}

static void verify_steps(Verifier *v, Site site) {
    const LoopNest *nest = site.nest;
    for (uint32_t id = 0; id < nest->steps.count; id++) {
        const Step *step = nest->steps.items[id];
        expect(v, step->id == id, &site, "has a step whose id is not its position");
        for (int i = 0; i < MAX_ARITY; i++)
            expect(v, precedes(nest, step->args[i], id), &site, "has a step ahead of its operand");
    }
    FOR_EACH (store, nest->stores) {
        expect(v,
               precedes(nest, store->step, nest->steps.count) &&
                   precedes(nest, store->locator, nest->steps.count),
               &site, "stores a step that its nest lacks");
    }
    const Accesses accesses = nest_accesses(&v->plan, nest);
    FOR_EACH (access, accesses) {
        site.access = *access;
        for (int axis = 0; axis < (*access)->buffer->shape.rank; axis++)
            expect(v, (*access)->index.at[axis] != NULL, &site, "has too short an index into");
        expect(v, (*access)->buffer->kind != BUFFER_DROPPED, &site, "touches the dropped buffer");
    }
}

/* Rule 2 */

static void verify_order(Verifier *v, Event *event) {
    const Plan *plan = &v->plan;
    Site site = event->site;
    int64_t now = event->when.time;
    FOR_EACH (step, site.nest->steps) {
        site.access = (*step)->access;
        if (!site.access || reads_old_value(*step)) continue;
        expect(v, last_conflict(plan, &v->effects, site.access->buffer, false, now) > 0, &site,
               "comes before the store of what it reads in");
    }
    FOR_EACH (store, site.nest->stores) {
        const Buffer *buffer = (site.access = &store->access)->buffer;
        if (buffer->kind == BUFFER_INPUT)
            VEC_PUSH(plan->cx, v->updates[buffer->id], (Event){event->when, site, store});
        else
            expect(v,
                   uses_of(plan, &v->effects, buffer->id)->reads.count == 0 &&
                       last_conflict(plan, &v->effects, buffer, false, INT64_MAX) < now,
                   &site, "races with another use as it stores to");
        /* Only the last store matters from here on, and a chain of scatters may have many. */
        if (buffer->kind != BUFFER_INPUT) uses_of(plan, &v->effects, buffer->id)->writes.count = 0;
    }
    effects_add(plan, &v->effects, site.nest, &event->when);
}

/* Rule 3 */

static void verify_stored(Verifier *v) {
    const Graph *graph = v->plan.graph;
    bool *lands = NEW_ARRAY(v->plan.cx, bool, graph->updates.count);
    FOR_EACH (event, v->nests) {
        FOR_EACH (store, event->site.nest->stores) {
            if (store->destination) lands[store->update] = true;
        }
    }
    for (uint32_t i = 0; i < graph->updates.count; i++)
        if (!lands[i]) v->fault = context_format(v->outer, "no kernel stores update %u", i);
    for (uint32_t i = 0; i < graph->outputs.count; i++)
        if (uses_of(&v->plan, &v->effects, graph->inputs.count + i)->stores == 0)
            v->fault = context_format(v->outer, "no kernel stores result %u", i);
}

/* Whether all the nest's stores wait for the reads of its whole kernel. */
static bool waits_for_grid(const LoopNest *nest) {
    return nest_wait(nest) == WAIT_GRID || nest->pending.repair == REPAIR_GRID_SYNC;
}

/* Whether each iteration reads the element that it stores. */
static bool is_in_step(const Plan *plan, const Access *read, const Access *write) {
    size_t size = (size_t)read->buffer->shape.rank * sizeof(void *);
    return same_tensor(plan, read->buffer, write->buffer) && read->guard == write->guard &&
           memcmp(&read->index, &write->index, size) == 0;
}

/* For a read that is not in an earlier kernel, stage or phase. */
static bool is_safe(Verifier *v, const Event *read, const Event *write) {
    const Site *r = &read->site, *w = &write->site;
    bool one_nest = r->nest == w->nest;
    if (read->when.time == write->when.time && waits_for_grid(r->nest) && waits_for_grid(w->nest))
        return true;
    if (one_nest &&
        (w->nest->pending.repair != REPAIR_NONE || is_in_step(&v->plan, r->access, w->access)))
        return true;
    v->work += QUESTION_COST;
    return sites_meet(&v->plan, r, w, false) < MEET_PERHAPS;
}

static void verify_read(Verifier *v, const Event *read, uint32_t input) {
    FOR_EACH (write, v->updates[input]) {
        if (v->work++ > MOST_COMPARISONS) return;
        expect(v, read->when.time < write->when.time || is_safe(v, read, write), &read->site,
               "may come too late to read the old value of");
    }
}

#define OUT_OF_TURN "is out of turn in a chain of scatters"

/* A later link of a chain follows the store of the link before it. */
static void verify_links(Verifier *v, uint32_t input) {
    FOR_EACH (write, v->updates[input]) {
        const Store *store = write->store;
        if (!store->indexed || !op_scatters(store->value->operands[0]->op)) continue;
        const Event *before = write;
        while (before > v->updates[input].items &&
               before->store->value != store->value->operands[0])
            before--;
        expect(v,
               before->store->value == store->value->operands[0] &&
                   before->when.time < write->when.time,
               &write->site, OUT_OF_TURN);
    }
}

/* A link's value is there from its own store until that of the next. */
static void verify_new_read(Verifier *v, const Event *read, const Step *step) {
    FOR_EACH (write, v->updates[step->access->buffer->id]) {
        if (v->work++ > MOST_COMPARISONS) return;
        const Node *link = write->store->value;
        int64_t lead = read->when.time - write->when.time;
        if (write->store->indexed && (link == step->node || link->operands[0] == step->node))
            expect(v, link == step->node ? lead > 0 : lead < 0, &read->site, OUT_OF_TURN);
    }
}

static void verify_reads(Verifier *v, Event read) {
    FOR_EACH (step, read.site.nest->steps) {
        if ((*step)->access && (*step)->access->buffer->kind == BUFFER_INPUT &&
            !reads_old_value(*step))
            verify_new_read(v, &read, *step);
        if (!reads_old_value(*step)) continue;
        uint32_t input = (read.site.access = (*step)->access)->buffer->id;
        verify_read(v, &read, input);
        FOR_EACH (partner, v->plan.signature.partners[input]) verify_read(v, &read, partner->input);
    }
}

/* Rule 4 */

static void verify_schedule(Verifier *v, const Site *site) {
    const LoopNest *nest = site->nest;
    if (v->plan.kernels.items[site->kernel]->kind != KERNEL_GENERATED) return;
    expect(v, nest->schedule.to_loops && (nest->schedule.blocks || site->phase != PHASE_GRID), site,
           "has a nest with no schedule");
    expect(v, nest->pending.repair == REPAIR_NONE, site, "has a repair that was never laid out");
}

static void verify(Context *scratch, void *argument) {
    Verifier *v = argument;
    Plan *plan = &v->plan;
    plan->cx = scratch;
    plan->known = NEW(scratch, PlanMemory);
    v->updates = context_alloc(scratch, plan->graph->inputs.count, sizeof *v->updates);
    const Sites sites = plan_sites(plan);
    FOR_EACH (site, sites)
        VEC_PUSH(scratch, v->nests, (Event){{.time = time_of(site)}, .site = *site});
    FOR_EACH (event, v->nests) verify_steps(v, event->site);
    if (v->fault) return;
    FOR_EACH (event, v->nests) verify_order(v, event);
    if (plan->form < FORM_SAFE) return;
    verify_stored(v);
    if (plan->options.unguarded || plan_first_rejected(plan) != NO_UPDATE) return;
    for (uint32_t input = 0; input < plan->graph->inputs.count; input++) verify_links(v, input);
    FOR_EACH (event, v->nests) {
        verify_reads(v, *event);
        if (plan->form >= FORM_SCHEDULED) verify_schedule(v, &event->site);
    }
}

const char *plan_fault(const Plan *plan) {
    Verifier v = {*plan, .outer = plan->cx};
    run_in_scratch(plan->cx, verify, &v);
    return v.fault;
}
