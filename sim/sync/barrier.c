/* Block barriers. A warp arrives when all its live lanes wait, and threads that have ended are not
 * waited for. That is no fault in itself, but to go past a barrier that others wait at is. */
#include "sim/machine.h"

/* Whether some path through the code leads from one instruction to the other. */
static bool leads_to(Machine *m, const Instruction *from, const Instruction *to) {
    const Instruction *code = m->kernel->code.items;
    uint32_t key[] = {(uint32_t)(from - code), (uint32_t)(to - code)}, found;
    if (table_find(&m->paths, key, sizeof key, &found)) return found;
    bool *reached = NEW_ARRAY(&m->cx, bool, m->kernel->code.count);
    VEC(uint32_t) starts = {0};
    VEC_PUSH(&m->cx, starts, key[0]);
    while (starts.count > 0) {
        for (uint32_t pc = starts.items[--starts.count]; !reached[pc]; pc++) {
            const Instruction *in = &code[pc];
            reached[pc] = true;
            for (uint32_t i = 0; i < in->target_count; i++)
                VEC_PUSH(&m->cx, starts, in->targets[i]);
            bool leaves =
                in->opcode == PTX_BRANCH || in->opcode == PTX_EXIT || in->opcode == PTX_TRAP;
            if (leaves && !in->guard) break;
        }
    }
    table_set(&m->cx, &m->paths, key, sizeof key, reached[key[1]]);
    return reached[key[1]];
}

void sim_check_bypass(Machine *m, Site waiter, const Warp *warp, Lanes lanes) {
    for (EACH_LANE(lane, lanes)) {
        const Instruction *last = warp->last_access[lane];
        if (last && leads_to(m, waiter.in, last) && !leads_to(m, last, waiter.in))
            sim_note_finding(m,
                             (Finding){FW_SIM_DIVERGENT_BARRIER,
                                       {waiter, site_of(warp, lane, last)},
                                       .problem = "a thread went past where another waits for it"});
    }
}

static void check_aligned(Machine *m, Site first, Site second) {
    if (first.in->text != second.in->text &&
        (first.in->modifier[MOD_ALIGNED] || second.in->modifier[MOD_ALIGNED]))
        sim_note_finding(m, (Finding){FW_SIM_DIVERGENT_BARRIER,
                                      {first, second},
                                      .problem = "threads wait at different barrier instructions"});
}

static void resume(Machine *m, Warp *warp, const Barrier *barrier) {
    for (EACH_LANE(lane, warp->at_barrier)) {
        const Instruction *in = instruction_at(m, warp, lane);
        warp->registers.rows[in->results[0]][lane] =
            in->variant == BARRIER_AND  ? barrier->votes == barrier->voters
            : in->variant == BARRIER_OR ? barrier->votes > 0
                                        : barrier->votes;
        warp->pc[lane]++;
    }
    warp->at_barrier = 0;
}

static void open_if_complete(Machine *m, Block *block, Barrier *barrier) {
    uint32_t expected = barrier->expected ? barrier->expected : block->live_warps;
    if (barrier->arrived == 0 || barrier->arrived < expected) return;
    Lanes lanes[MAX_WARPS] = {0};
    for (unsigned i = 0; i < m->warp_count; i++) {
        Warp *warp = &block->warps[i];
        if (!barrier->expected && barrier->first.in->modifier[MOD_ALIGNED])
            sim_check_bypass(m, barrier->first, warp, warp->all & ~warp->live);
        if (!(barrier->waiting >> i & 1)) continue;
        lanes[i] = warp->live;
        warp->passed_barrier = true;
        resume(m, warp, barrier);
    }
    order_meet(m, block->warps, lanes, m->warp_count, barrier->released);
    vclock_assign(&m->clocks, &barrier->released, NULL);
    *barrier = (Barrier){0};
}

/* Whether the live lanes all wait for the same thing. If not, they wait for ever. */
static bool lanes_agree(Machine *m, const Warp *warp, Site first) {
    for (EACH_LANE(lane, warp->live)) {
        const Instruction *own = instruction_at(m, warp, lane);
        check_aligned(m, first, site_of(warp, lane, own));
        if (own->opcode != first.in->opcode) return false;
        if (own->opcode == PTX_CLUSTER_BARRIER
                ? own->variant != first.in->variant
                : (uint32_t)source_value(warp, own, 0, lane) !=
                      (uint32_t)source_value(warp, first.in, 0, first_lane(warp->live)))
            return false;
    }
    return true;
}

static void arrive(Machine *m, Warp *warp) {
    unsigned leader = first_lane(warp->live);
    const Instruction *in = instruction_at(m, warp, leader);
    Site site = site_of(warp, leader, in);
    if (!lanes_agree(m, warp, site)) return;
    if (in->opcode == PTX_CLUSTER_BARRIER) {
        sim_settle_cluster(m, warp);
        return;
    }
    bool reduces = in->variant >= BARRIER_AND, counted = in->source_count == 2 + reduces;
    uint32_t id = (uint32_t)source_value(warp, in, 0, leader);
    uint32_t threads = counted ? (uint32_t)source_value(warp, in, 1, leader) : 0;
    if (id >= BARRIER_COUNT || threads % WARP_SIZE != 0) {
        sim_note_problem(m, FW_SIM_TRAP, site, "a barrier's number or thread count is invalid");
        return;
    }
    uint32_t votes = 0;
    for (EACH_LANE(lane, warp->live)) {
        const Instruction *own = instruction_at(m, warp, lane);
        votes +=
            (source_value(warp, own, own->source_count - 1U, lane) & 1) != own->predicate_negated;
    }

    Barrier *barrier = &warp->block->barriers[id];
    if (barrier->arrived++ == 0) {
        barrier->first = site;
        barrier->expected = threads / WARP_SIZE;
    } else if (barrier->expected != threads / WARP_SIZE) {
        sim_note_finding(m, (Finding){FW_SIM_DIVERGENT_BARRIER,
                                      {barrier->first, site},
                                      .problem = "warps disagree on a barrier's thread count"});
    } else if (!counted) {
        check_aligned(m, barrier->first, site);
    }
    barrier->votes += votes;
    barrier->voters += (uint32_t)__builtin_popcount(warp->live);
    if (in->variant == BARRIER_ARRIVE) {
        order_release(m, warp, warp->live, &barrier->released);
        resume(m, warp, barrier);
    } else {
        barrier->waiting |= 1U << warp->index;
    }
    open_if_complete(m, warp->block, barrier);
}

void sim_settle_barriers(Machine *m, Warp *warp) {
    if (warp->live && warp->at_barrier == warp->live) arrive(m, warp);
    for (int id = 0; id < BARRIER_COUNT && !warp->live; id++)
        open_if_complete(m, warp->block, &warp->block->barriers[id]);
    if (!warp->live) sim_settle_cluster(m, warp);
}
