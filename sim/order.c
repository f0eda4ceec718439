/* Happens-before, as the PTX memory model defines it: barriers, release and acquire patterns,
 * release sequences and scopes.
 *
 * An event is a thread and its block's time. A clock covers the event if it has a later time for
 * that thread, for its warp or for its whole block; the wider keys keep clocks small. */
#include "sim/machine.h"

/* What the writes of one release sequence have released, to one block, one cluster or all. */
struct Signal {
    Signal *next;
    Clock *clock;
    uint32_t audience; /* a block's serial number, perhaps with ITS_CLUSTER; or EVERY_BLOCK */
    ByteMask bytes;
};

#define EVERY_BLOCK UINT32_MAX
#define ITS_CLUSTER 0x80000000U

enum {
    WARP_KEYS = MAX_WARPS * WARP_SIZE,
    BLOCK_KEY = WARP_KEYS + MAX_WARPS,
    START_KEY,
    INIT_KEYS, /* one for each thread, which covers only its mbarrier.init */
    KEY_BITS = 12
};

#define EVENT_KEYS ((uint64_t)1 << 62)

static uint64_t key_of(uint32_t block, unsigned member) {
    return (uint64_t)block << KEY_BITS | member;
}

static Lanes unknown_lanes(const Clock *known, uint32_t block, unsigned warp, Lanes lanes,
                           uint32_t time) {
    if (!lanes || vclock_time(known, key_of(block, BLOCK_KEY)) > time ||
        vclock_time(known, key_of(block, WARP_KEYS + warp)) > time)
        return 0;
    Lanes unknown = 0;
    for (EACH_LANE(lane, lanes))
        if (vclock_time(known, key_of(block, warp * WARP_SIZE + lane)) <= time)
            unknown |= 1U << lane;
    return unknown;
}

Lanes order_concurrent(const MemoryAccess *access, uint32_t block, unsigned warp, Lanes lanes,
                       uint32_t time) {
    const Warp *own = access->warp;
    if (time == IN_FLIGHT) return lanes;
    if (block == own->block->serial) {
        if (time < own->block->all_met_at) return 0;
        if (warp == own->index) lanes &= ~(1U << access->lane);
    }
    return unknown_lanes(own->order[access->lane].known, block, warp, lanes, time);
}

bool order_block_knows(const Machine *m, const Block *block, Site site, uint32_t time) {
    const Clock *previous = NULL;
    for (const Warp *warp = block->warps; warp < block->warps + m->warp_count; warp++) {
        for (EACH_LANE(lane, warp->all)) {
            const Clock *known = warp->order[lane].known;
            if (known != previous && !unknown_lanes(known, site.block, site.thread / WARP_SIZE,
                                                    1U << site.thread % WARP_SIZE, time))
                return true;
            previous = known;
        }
    }
    return false;
}

void order_add_start(Machine *m, const Cluster *cluster, Clock **clock) {
    vclock_advance(&m->clocks, clock, key_of(cluster->blocks->serial, START_KEY), 1);
}

bool order_knows_start(const Warp *warp, unsigned lane) {
    uint32_t first = warp->block->cluster->blocks->serial;
    return vclock_time(warp->order[lane].known, key_of(first, START_KEY)) > 0;
}

bool order_knows_init(const MemoryAccess *access, Site site, uint32_t time) {
    const Clock *known = access->warp->order[access->lane].known;
    return vclock_time(known, key_of(site.block, INIT_KEYS + site.thread)) > time;
}

void order_add_event(Machine *m, Event event, Clock **clock) {
    vclock_advance(&m->clocks, clock, EVENT_KEYS + event.number, event.time + 1);
}

bool order_knows_event(const MemoryAccess *access, Event event) {
    const Clock *known = access->warp->order[access->lane].known;
    return vclock_time(known, EVENT_KEYS + event.number) > event.time;
}

static uint32_t tick(Machine *m, Block *block) {
    if (block->time == IN_FLIGHT - 1)
        fail(&m->cx, FW_ERR_INVALID, "a block synchronized more than 2^32 times");
    return ++block->time;
}

static void add_knowledge(Machine *m, const Warp *warps, const Lanes *lanes, unsigned count,
                          Clock **clock) {
    const Clock *previous = NULL;
    for (unsigned i = 0; i < count; i++) {
        for (EACH_LANE(lane, lanes[i])) {
            Clock *known = warps[i].order[lane].known;
            if (known != previous) vclock_join(&m->clocks, clock, known);
            previous = known;
        }
    }
}

static void add_events(Machine *m, const Warp *warp, Lanes lanes, uint32_t time, Clock **clock) {
    uint32_t block = warp->block->serial;
    if (lanes == warp->all) {
        vclock_advance(&m->clocks, clock, key_of(block, WARP_KEYS + warp->index), time);
        return;
    }
    for (EACH_LANE(lane, lanes))
        vclock_advance(&m->clocks, clock, key_of(block, warp->index * WARP_SIZE + lane), time);
}

void order_release(Machine *m, Warp *warp, Lanes lanes, Clock **released) {
    if (m->options.no_race_detection) return;
    add_knowledge(m, warp, &lanes, 1, released);
    add_events(m, warp, lanes, tick(m, warp->block), released);
}

void order_meet(Machine *m, Warp *warps, const Lanes *lanes, unsigned count, Clock *released) {
    if (m->options.no_race_detection) return;
    Block *block = warps->block;
    uint32_t time = tick(m, block);
    Clock *common = NULL;
    vclock_assign(&m->clocks, &common, released);
    add_knowledge(m, warps, lanes, count, &common);
    bool whole_block = count == m->warp_count;
    for (unsigned i = 0; i < count; i++) whole_block &= lanes[i] == warps[i].all;
    if (whole_block) {
        vclock_advance(&m->clocks, &common, key_of(block->serial, BLOCK_KEY), time);
        block->all_met_at = time;
    }
    for (unsigned i = 0; i < count && !whole_block; i++)
        add_events(m, &warps[i], lanes[i], time, &common);
    for (unsigned i = 0; i < count; i++)
        for (EACH_LANE(lane, lanes[i]))
            vclock_assign(&m->clocks, &warps[i].order[lane].known, common);
    vclock_assign(&m->clocks, &common, NULL);
}

void order_acquire(Machine *m, Warp *warp, Lanes lanes, Clock *released) {
    Clock *before = NULL, *after = released;
    for (EACH_LANE(lane, lanes)) {
        Clock **known = &warp->order[lane].known;
        if (*known == before) {
            vclock_assign(&m->clocks, known, after);
            continue;
        }
        vclock_assign(&m->clocks, &before, *known);
        vclock_join(&m->clocks, known, released);
        after = *known;
    }
    vclock_assign(&m->clocks, &before, NULL);
}

void order_fence(Machine *m, Warp *warp, const Instruction *in, Lanes lanes) {
    unsigned semantics = in->modifier[MOD_SEMANTICS], scopes = in->modifier[MOD_SCOPE];
    for (EACH_LANE(lane, lanes)) {
        ThreadOrder *thread = &warp->order[lane];
        for (unsigned i = 0; i < scopes && semantics & SEMANTICS_ACQUIRE; i++) {
            vclock_join(&m->clocks, &thread->known, thread->observed[i]);
            vclock_assign(&m->clocks, &thread->observed[i], NULL);
        }
        if (!(semantics & SEMANTICS_RELEASE)) continue;
        vclock_assign(&m->clocks, &thread->fenced[0], NULL);
        order_release(m, warp, 1U << lane, &thread->fenced[0]);
        for (unsigned i = 1; i < scopes; i++)
            vclock_assign(&m->clocks, &thread->fenced[i], thread->fenced[0]);
    }
}

void order_fence_inits(Machine *m, Warp *warp, Lanes lanes) {
    uint32_t time = tick(m, warp->block);
    for (EACH_LANE(lane, lanes)) {
        uint64_t key = key_of(warp->block->serial, INIT_KEYS + warp->index * WARP_SIZE + lane);
        for (int i = 0; i < SCOPE_CLUSTER; i++)
            vclock_advance(&m->clocks, &warp->order[lane].fenced[i], key, time);
    }
}

/* Shared memory reaches one cluster, whatever the instruction says. */
static Scope scope_of(const MemoryAccess *access) {
    Scope named = access->in->modifier[MOD_SCOPE];
    return named == SCOPE_DEVICE && space_of(access->address) == SPACE_SHARED ? SCOPE_CLUSTER
                                                                              : named;
}

static void drop_signal(Machine *m, Signal **link) {
    Signal *signal = *link;
    vclock_assign(&m->clocks, &signal->clock, NULL);
    *link = signal->next;
    signal->next = m->unused_signals;
    m->unused_signals = signal;
}

void order_drop_signals(Machine *m, Signal **signals) {
    while (*signals) drop_signal(m, signals);
}

/* NULL if there is none. On the way it drops those whose block has ended. */
static Signal *find_signal(Machine *m, Signal **link, ByteMask bytes, uint32_t audience) {
    while (*link && ((*link)->audience != audience || (*link)->bytes != bytes)) {
        uint32_t block = (*link)->audience;
        if (block != EVERY_BLOCK && m->block_states.items[block & ~ITS_CLUSTER] != BLOCK_RUNNING)
            drop_signal(m, link);
        else
            link = &(*link)->next;
    }
    return *link;
}

static uint32_t audience_of(const Machine *m, const MemoryAccess *access, unsigned scope) {
    const Block *block = access->warp->block;
    if (scope == SCOPE_DEVICE) return EVERY_BLOCK;
    return scope == SCOPE_CLUSTER && m->cluster_size > 1
               ? block->cluster->blocks->serial | ITS_CLUSTER
               : block->serial;
}

void order_strong_read(Machine *m, const MemoryAccess *access, Signal **signals) {
    ThreadOrder *thread = &access->warp->order[access->lane];
    bool acquires = access->in->modifier[MOD_SEMANTICS] & SEMANTICS_ACQUIRE;
    ByteMask bytes = byte_mask(access->address, access->bytes);
    for (unsigned scope = SCOPE_BLOCK; scope <= scope_of(access); scope++) {
        const Signal *signal = find_signal(m, signals, bytes, audience_of(m, access, scope));
        if (!signal) continue;
        vclock_join(&m->clocks, acquires ? &thread->known : &thread->observed[scope - 1],
                    signal->clock);
    }
}

static void publish(Machine *m, Signal **signals, ByteMask bytes, uint32_t audience, Clock *clock) {
    Signal *signal = find_signal(m, signals, bytes, audience);
    if (!signal) {
        signal = m->unused_signals ? m->unused_signals : NEW(&m->cx, Signal);
        m->unused_signals = signal->next;
        *signal = (Signal){*signals, NULL, audience, bytes};
        *signals = signal;
    }
    vclock_join(&m->clocks, &signal->clock, clock);
}

void order_write(Machine *m, const MemoryAccess *access, Signal **signals) {
    const Instruction *in = access->in;
    ByteMask bytes = byte_mask(access->address, access->bytes);
    /* An atomic continues the release sequences; any other write ends them. */
    for (Signal **link = signals; *link && in->opcode != PTX_ATOMIC;) {
        if ((*link)->bytes & bytes)
            drop_signal(m, link);
        else
            link = &(*link)->next;
    }
    if (!is_strong(in)) return;

    Clock *own = NULL;
    if (in->modifier[MOD_SEMANTICS] & SEMANTICS_RELEASE)
        order_release(m, access->warp, 1U << access->lane, &own);
    for (unsigned scope = SCOPE_BLOCK; scope <= scope_of(access); scope++) {
        Clock *released = own ? own : access->warp->order[access->lane].fenced[scope - 1];
        if (!released) continue;
        publish(m, signals, bytes, audience_of(m, access, scope), released);
        access->warp->block->cluster->has_released |= scope == SCOPE_DEVICE;
    }
    vclock_assign(&m->clocks, &own, NULL);
}

void order_end_block(Machine *m, Block *block) {
    for (Warp *warp = block->warps; warp < block->warps + m->warp_count; warp++) {
        for (ThreadOrder *thread = warp->order; thread < warp->order + WARP_SIZE; thread++) {
            vclock_assign(&m->clocks, &thread->known, NULL);
            for (int i = 0; i < SCOPE_DEVICE; i++) {
                if (thread->fenced[i]) vclock_assign(&m->clocks, &thread->fenced[i], NULL);
                if (thread->observed[i]) vclock_assign(&m->clocks, &thread->observed[i], NULL);
            }
        }
    }
    for (int i = 0; i < BARRIER_COUNT; i++)
        vclock_assign(&m->clocks, &block->barriers[i].released, NULL);
}
