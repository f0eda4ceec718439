/* Decides which block and which warp runs next.
 *
 * Clusters run one at a time, each to its end, so a large grid needs the state of one. Only when
 * threads poll global memory are more admitted, up to what the device holds; they then take
 * turns in rounds. */
#include "sim/tensor_cores/tmem.h"

#include <string.h>

typedef struct {
    Machine *m;
    VEC(Cluster *) resident, spare;
    uint64_t shuffles;     /* of the warps, so far */
    uint64_t quiet_rounds; /* in a row, in which threads polled and no memory changed */
    uint64_t fingerprint;
} Scheduler;

/* The item at `position` when `count` of them are put in an order. A shuffle applies a bijection on
 * the next power of two until it lands in range, and so needs no table. */
static uint32_t item_at(fw_sim_order order, uint32_t position, uint32_t count, uint64_t seed) {
    if (order == FW_SIM_FORWARD || count == 1) return position;
    if (order == FW_SIM_REVERSE) return count - 1 - position;
    unsigned bits = 32 - (unsigned)__builtin_clz(count - 1);
    uint64_t item = position, mask = ((uint64_t)1 << bits) - 1;
    do {
        for (uint64_t round = 0; round < 3; round++) {
            uint64_t key = hash_word(hash_word(seed) + round);
            item = (item * (key | 1) + (key >> 32)) & mask;
            item ^= item >> (bits / 2 + 1);
        }
    } while (item >= count);
    return (uint32_t)item;
}

/* The seed makes each warp brisk or slow, so that one role of a pipeline can run far ahead. */
void sim_draw_pause(Machine *m, Warp *warp) {
    if (m->options.warp_order != FW_SIM_SHUFFLED || !m->kernel->has_tmem) return;
    uint64_t seed = hash_word(m->options.seed), draw = hash_word(seed + m->pauses++);
    uint64_t slowness = hash_word(seed ^ ((uint64_t)warp->block->serial << 32 | warp->index)) % 4;
    if (draw % 4 < slowness) warp->pause = 1 + (uint32_t)(draw / 4 % (2U << slowness));
}

static void unflatten(uint32_t index, const uint32_t extents[3], uint32_t coordinates[3]) {
    for (int axis = 0; axis < 3; axis++) {
        coordinates[axis] = index % extents[axis];
        index /= extents[axis];
    }
}

void sim_block_coordinates(const Machine *m, uint32_t serial, uint32_t coordinates[3]) {
    uint32_t size = m->cluster_size, clusters[3], within[3];
    for (int axis = 0; axis < 3; axis++) clusters[axis] = m->launch.grid[axis] / m->cluster[axis];
    unflatten(
        item_at(m->options.block_order, serial / size, m->block_count / size, m->options.seed),
        clusters, coordinates);
    unflatten(serial % size, m->cluster, within);
    for (int axis = 0; axis < 3; axis++)
        coordinates[axis] = coordinates[axis] * m->cluster[axis] + within[axis];
}

void sim_thread_coordinates(const Machine *m, uint32_t thread, uint32_t coordinates[3]) {
    unflatten(thread, m->launch.block, coordinates);
}

static size_t shared_granules(const Machine *m) { return m->shared_end / GRANULE_BYTES + 1; }

/* Fills in the special registers that are the same in every cluster. */
static void set_special_rows(const Machine *m, Warp *warp, uint32_t rank) {
    Row *rows = warp->registers.rows;
    uint32_t within[3];
    unflatten(rank, m->cluster, within);
    uint64_t workspace = m->launch.cooperative ? m->module->variables.items[0].address : 0;
    for (EACH_LANE(lane, warp->all)) {
        uint32_t thread[3], self = 1U << lane;
        sim_thread_coordinates(m, warp->index * WARP_SIZE + lane, thread);
        for (int axis = 0; axis < 3; axis++) {
            rows[ROW_TID + axis][lane] = thread[axis];
            rows[ROW_NTID + axis][lane] = m->launch.block[axis];
            rows[ROW_NCTAID + axis][lane] = m->launch.grid[axis];
            rows[ROW_NCLUSTERID + axis][lane] = m->launch.grid[axis] / m->cluster[axis];
            rows[ROW_CLUSTER_CTAID + axis][lane] = within[axis];
            rows[ROW_CLUSTER_NCTAID + axis][lane] = m->cluster[axis];
        }
        rows[ROW_LANEID][lane] = lane;
        rows[ROW_WARPID][lane] = warp->index;
        rows[ROW_LANEMASK_EQ][lane] = self;
        rows[ROW_LANEMASK_LT][lane] = self - 1;
        rows[ROW_LANEMASK_LE][lane] = self | (self - 1);
        rows[ROW_LANEMASK_GT][lane] = ~(self | (self - 1));
        rows[ROW_LANEMASK_GE][lane] = ~(self - 1);
        rows[ROW_DYNAMIC_SHARED_ADDRESS][lane] = m->dynamic_shared_address;
        rows[ROW_DYNAMIC_SHARED_BYTES][lane] = m->launch.shared_bytes;
        rows[ROW_RESERVED_SHARED_ADDRESS][lane] = GROUP_SCRATCH_ADDRESS;
        rows[ROW_GRID_WORKSPACE_HIGH][lane] = workspace >> 32;
        rows[ROW_GRID_WORKSPACE_LOW][lane] = (uint32_t)workspace;
        rows[ROW_CLUSTER_CTARANK][lane] = rank;
        rows[ROW_CLUSTER_NCTARANK][lane] = m->cluster_size;
        rows[ROW_IS_EXPLICIT_CLUSTER][lane] = m->kernel->bounds.cluster[0] != 0;
    }
}

static void make_block(Machine *m, Cluster *cluster, uint32_t rank) {
    Context *cx = &m->cx;
    Block *block = &cluster->blocks[rank];
    block->cluster = cluster;
    block->warps = NEW_ARRAY(cx, Warp, m->warp_count);
    block->shared = context_alloc(cx, shared_granules(m), GRANULE_BYTES);
    block->shared_written = NEW_ARRAY(cx, ByteMask, shared_granules(m));
    block->shared_cells = NEW_ARRAY(cx, Cell, shared_granules(m));
    for (unsigned i = 0; i < m->warp_count; i++) {
        unsigned threads = m->thread_count - i * WARP_SIZE;
        block->warps[i] = (Warp){
            .block = block,
            .index = i,
            .registers = {NEW_ARRAY(cx, Row, m->kernel->row_count), m->kernel->constants},
            .local = context_alloc(cx, WARP_SIZE, m->kernel->local_bytes),
            .all = threads < WARP_SIZE ? (1U << threads) - 1 : ALL_LANES,
        };
        set_special_rows(m, &block->warps[i], rank);
    }
}

static Cluster *new_cluster(Machine *m) {
    Cluster *cluster = NEW(&m->cx, Cluster);
    cluster->blocks = NEW_ARRAY(&m->cx, Block, m->cluster_size);
    for (uint32_t rank = 0; rank < m->cluster_size; rank++) make_block(m, cluster, rank);
    return cluster;
}

/* Registers and shared memory keep what the previous block left in them, as on a GPU. */
static void start_block(Machine *m, Block *block) {
    block->serial = m->block_states.count;
    block->time = block->all_met_at = 0;
    block->live_warps = m->warp_count;
    block->spare_registers = 0;
    if (m->kernel->has_tmem) tmem_start_block(m, block);
    memset(block->barriers, 0, sizeof block->barriers);
    memset(block->shared_written, 0, shared_granules(m) * sizeof(ByteMask));
    uint32_t coordinates[3], of_cluster[3];
    sim_block_coordinates(m, block->serial, coordinates);
    for (int axis = 0; axis < 3; axis++) of_cluster[axis] = coordinates[axis] / m->cluster[axis];
    for (Warp *warp = block->warps; warp < block->warps + m->warp_count; warp++) {
        warp->live = warp->all;
        warp->polled = warp->changed_memory = false;
        warp->laps = warp->cluster_arrivals = warp->cluster_waits = 0;
        warp->register_budget = warp->first_queue = warp->pause = 0;
        sim_draw_pause(m, warp);
        if (m->kernel->has_wgmma) sim_reset_register_uses(m, warp);
        for (unsigned lane = 0; lane < WARP_SIZE; lane++) {
            warp->pc[lane] = 0;
            warp->last_access[lane] = NULL;
            for (int axis = 0; axis < 3; axis++) {
                warp->registers.rows[ROW_CTAID + axis][lane] = coordinates[axis];
                warp->registers.rows[ROW_CLUSTERID + axis][lane] = of_cluster[axis];
            }
        }
    }
    VEC_PUSH(&m->cx, m->block_states, BLOCK_RUNNING);
}

static void start_cluster(Scheduler *s) {
    Machine *m = s->m;
    Cluster *cluster = s->spare.count > 0 ? s->spare.items[--s->spare.count] : new_cluster(m);
    *cluster = (Cluster){.blocks = cluster->blocks};
    for (uint32_t rank = 0; rank < m->cluster_size; rank++) start_block(m, &cluster->blocks[rank]);
    VEC_PUSH(&m->cx, s->resident, cluster);
    m->progress++;
}

static void end_cluster(Scheduler *s, Cluster *cluster) {
    Machine *m = s->m;
    for (Block *block = cluster->blocks; block < cluster->blocks + m->cluster_size; block++) {
        sim_check_visits(m, block);
        sim_end_mbarriers(m, block);
        if (block->tmem) tmem_end_block(m, block);
        for (size_t i = 0; i < shared_granules(m); i++) race_clear(m, &block->shared_cells[i]);
        order_end_block(m, block);
        m->block_states.items[block->serial] =
            cluster->has_released ? BLOCK_ENDED : BLOCK_ENDED_SILENTLY;
    }
    vclock_assign(&m->clocks, &cluster->released, NULL);
    vclock_assign(&m->clocks, &cluster->opened, NULL);
    VEC_PUSH(&m->cx, s->spare, cluster);
    m->progress++;
}

static bool is_live(const Machine *m, const Cluster *cluster) {
    for (uint32_t rank = 0; rank < m->cluster_size; rank++)
        if (cluster->blocks[rank].live_warps > 0) return true;
    return false;
}

/* Names a waiting thread, and one that waits elsewhere if there is any. */
static void report_stuck_cluster(Machine *m, const Cluster *cluster) {
    Finding finding = {FW_SIM_DEADLOCK, .problem = m->cluster_size > 1
                                                       ? "every live thread of a cluster waits"
                                                       : "every live thread of a block waits"};
    for (uint32_t i = 0; i < cluster_warps(m); i++) {
        const Warp *warp = warp_at(m, cluster, i);
        for (EACH_LANE(lane, warp->live)) {
            Site site = site_of(warp, lane, instruction_at(m, warp, lane));
            if (!finding.sites[0].in) finding.sites[0] = site;
            if (!finding.sites[1].in && site.in != finding.sites[0].in) finding.sites[1] = site;
        }
    }
    sim_blame_aligned(m, cluster, &finding);
    sim_note_finding(m, finding);
}

static bool can_run(const Machine *m, const Block *block) {
    for (unsigned i = 0; i < m->warp_count; i++)
        if (runnable_lanes(&block->warps[i])) return true;
    return false;
}

/* Runs the block until it ends or waits, or one of its warps gives way. Returns whether one did. */
static bool run_block(Scheduler *s, Block *block) {
    Machine *m = s->m;
    bool gave_way = false;
    while (!gave_way && !m->stopped && can_run(m, block)) {
        uint64_t seed = hash_word(m->options.seed) + s->shuffles++;
        for (uint32_t turn = 0; turn < m->warp_count; turn++)
            gave_way |= sim_run_warp(
                m, &block->warps[item_at(m->options.warp_order, turn, m->warp_count, seed)]);
    }
    return gave_way;
}

static void run_cluster(Scheduler *s, Cluster *cluster) {
    Machine *m = s->m;
    for (bool gave_way = false; !gave_way && !m->stopped && is_live(m, cluster);) {
        uint64_t seed = hash_word(m->options.seed) - s->shuffles;
        bool ran = false;
        for (uint32_t turn = 0; turn < m->cluster_size; turn++) {
            Block *block =
                &cluster->blocks[item_at(m->options.block_order, turn, m->cluster_size, seed)];
            ran |= can_run(m, block);
            gave_way |= run_block(s, block);
        }
        if (!ran) report_stuck_cluster(m, cluster);
    }
}

static uint64_t fingerprint(const Scheduler *s) {
    const Machine *m = s->m;
    uint64_t hash = 0;
    for (uint32_t i = 0; i < s->resident.count * m->cluster_size; i++) {
        const Warp *warps =
            s->resident.items[i / m->cluster_size]->blocks[i % m->cluster_size].warps;
        for (const Warp *warp = warps; warp < warps + m->warp_count; warp++) {
            hash = hash_bytes(warp->pc, sizeof warp->pc, hash + runnable_lanes(warp));
            hash = hash_bytes(warp->registers.rows, m->kernel->row_count * sizeof(Row), hash);
        }
    }
    return hash;
}

/* Spinning threads are deadlocked once the whole state repeats. To look is costly, so this looks
 * ever more rarely: two rounds after each power of two. */
static void check_spinning(Scheduler *s) {
    uint64_t rounds = ++s->quiet_rounds;
    if (rounds < 8) return;
    if ((rounds & (rounds - 1)) == 0) s->fingerprint = fingerprint(s);
    if (((rounds - 2) & (rounds - 3)) != 0 || s->fingerprint != fingerprint(s)) return;
    Machine *m = s->m;
    const char *problem = "threads spin on memory that nothing will change";
    if (is_mbarrier_wait(m->poller.in) && !m->polled_global)
        problem = "threads wait for a phase of an mbarrier that nothing will complete";
    else if (m->block_states.count < m->block_count)
        problem = "the resident blocks spin, and leave no room for the others";
    Finding finding = {FW_SIM_DEADLOCK, {m->poller}, .problem = problem};
    sim_blame_aligned(m, s->resident.items[0], &finding);
    sim_note_finding(m, finding);
}

static void admit(Scheduler *s, uint32_t count) {
    const Machine *m = s->m;
    for (; count > 0 && m->block_states.count < m->block_count &&
           s->resident.count < m->options.resident_blocks / m->cluster_size;
         count--)
        start_cluster(s);
}

void sim_run_grid(Machine *m) {
    Scheduler s = {.m = m};
    for (admit(&s, 1); s.resident.count > 0 && !m->stopped;) {
        uint64_t progress = m->progress;
        m->poller.in = NULL;
        m->polled_global = false;
        uint32_t kept = 0;
        for (uint32_t i = 0; i < s.resident.count; i++) {
            Cluster *cluster = s.resident.items[i];
            run_cluster(&s, cluster);
            if (is_live(m, cluster))
                s.resident.items[kept++] = cluster;
            else
                end_cluster(&s, cluster);
        }
        s.resident.count = kept;
        admit(&s, kept == 0 ? 1 : m->polled_global ? kept : 0);
        if (m->progress == progress && m->poller.in && !m->stopped)
            check_spinning(&s);
        else
            s.quiet_rounds = 0;
    }
}
