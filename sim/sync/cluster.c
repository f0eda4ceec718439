/* A cluster's barrier, and the rule that it serves: a block's shared memory may be reached by
 * others only after they know that it has started, and before it can end.
 *
 * Warps arrive and wait in turn. The barrier opens once every live warp has arrived. */
#include "sim/sync/mbarrier.h"

typedef struct {
    const Instruction *in;
    uint64_t address;
    uint32_t bytes, time;
    uint32_t arrivals; /* of its warp, before it */
    uint32_t phase;
    const Mbarrier *barrier; /* that it arrived at in that phase, or NULL */
} Visit;

/* By the lanes of one warp. */
struct Visits {
    Lanes lanes;
    Visit latest[WARP_SIZE];
};

static void go_on(Warp *warp) {
    for (EACH_LANE(lane, warp->at_barrier)) warp->pc[lane]++;
    warp->at_barrier = 0;
}

static void finish_wait(Machine *m, Warp *warp) {
    order_acquire(m, warp, warp->live, warp->block->cluster->opened);
    warp->cluster_waits++;
    warp->awaits_cluster = false;
    warp->passed_barrier = true;
    go_on(warp);
}

static void open_if_complete(Machine *m, Cluster *cluster) {
    bool awaited = false;
    for (uint32_t i = 0; i < cluster_warps(m); i++) {
        const Warp *warp = warp_at(m, cluster, i);
        if (warp->live && warp->cluster_arrivals == cluster->phase) return;
        awaited |= warp->live != 0;
    }
    if (!awaited) return;
    if (cluster->phase++ == 0) order_add_start(m, cluster, &cluster->released);
    vclock_assign(&m->clocks, &cluster->opened, cluster->released);
    vclock_assign(&m->clocks, &cluster->released, NULL);
    for (uint32_t i = 0; i < cluster_warps(m); i++)
        if (warp_at(m, cluster, i)->awaits_cluster) finish_wait(m, warp_at(m, cluster, i));
}

/* A relaxed arrival releases only what a fence has. */
static void arrive(Machine *m, Warp *warp) {
    Cluster *cluster = warp->block->cluster;
    Lanes releasing = 0;
    for (EACH_LANE(lane, warp->live)) {
        if (instruction_at(m, warp, lane)->modifier[MOD_SEMANTICS] & SEMANTICS_RELEASE)
            releasing |= 1U << lane;
        else
            vclock_join(&m->clocks, &cluster->released,
                        warp->order[lane].fenced[SCOPE_CLUSTER - 1]);
    }
    if (releasing) order_release(m, warp, releasing, &cluster->released);
    warp->cluster_arrivals++;
    go_on(warp);
    open_if_complete(m, cluster);
}

void sim_settle_cluster(Machine *m, Warp *warp) {
    Cluster *cluster = warp->block->cluster;
    if (!warp->live) {
        open_if_complete(m, cluster);
        return;
    }
    unsigned leader = first_lane(warp->live);
    const Instruction *in = instruction_at(m, warp, leader);
    if (in->variant != BARRIER_ARRIVE) {
        warp->awaits_cluster = true;
        if (warp->cluster_waits < cluster->phase) finish_wait(m, warp);
    } else if (warp->cluster_arrivals == warp->cluster_waits) {
        arrive(m, warp);
    } else {
        sim_note_problem(m, FW_SIM_DIVERGENT_BARRIER, site_of(warp, leader, in),
                         "a warp arrives again before it has waited");
        go_on(warp);
    }
}

static Visits *visits_of(const Machine *m, const MemoryAccess *access) {
    const Warp *warp = access->warp;
    return &access->owner
                ->visits[warp->block->serial % m->cluster_size * m->warp_count + warp->index];
}

void sim_visit_block(Machine *m, const MemoryAccess *access) {
    if (m->options.no_race_detection) return;
    const Warp *warp = access->warp;
    Block *owner = access->owner;
    if (!order_knows_start(warp, access->lane))
        sim_note_access(m, FW_SIM_ABSENT_BLOCK, access,
                        "no barrier shows that the block has started, at");
    if (access->in->transfers) return; /* its mbarrier knows whether the block waits for it */
    if (!owner->visits) owner->visits = NEW_ARRAY(&m->cx, Visits, cluster_warps(m));
    Visits *visits = visits_of(m, access);
    visits->lanes |= 1U << access->lane;
    visits->latest[access->lane] =
        (Visit){access->in,        access->address,        access->bytes,
                warp->block->time, warp->cluster_arrivals, .barrier = NULL};
}

void sim_visit_mbarrier(const Machine *m, const MemoryAccess *access, const Mbarrier *barrier) {
    if (m->options.no_race_detection) return;
    Visit *visit = &visits_of(m, access)->latest[access->lane];
    visit->barrier = barrier;
    visit->phase = barrier->phase;
}

static bool was_awaited(const Visit *visit) {
    return visit->barrier && visit->barrier->phase - visit->barrier->unobserved > visit->phase;
}

/* Any barrier keeps the block there, even one that orders no memory. */
void sim_check_visits(Machine *m, const Block *block) {
    if (!block->visits) return;
    uint32_t waits = 0;
    for (const Warp *warp = block->warps; warp < block->warps + m->warp_count; warp++)
        if (warp->cluster_waits > waits) waits = warp->cluster_waits;
    for (uint32_t i = 0; i < cluster_warps(m); i++) {
        for (EACH_LANE(lane, block->visits[i].lanes)) {
            const Visit *visit = &block->visits[i].latest[lane];
            Site site = site_of(warp_at(m, block->cluster, i), lane, visit->in);
            if (visit->arrivals < waits || was_awaited(visit) ||
                order_block_knows(m, block, site, visit->time))
                continue;
            sim_note_finding(m,
                             (Finding){FW_SIM_ABSENT_BLOCK,
                                       {site},
                                       visit->address,
                                       visit->bytes,
                                       "nothing keeps the block from ending before this access to",
                                       .owner = block->serial});
        }
        block->visits[i].lanes = 0;
    }
}
