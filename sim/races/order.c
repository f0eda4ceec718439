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
    PROXY_KEYS = INIT_KEYS + WARP_KEYS, /* those up to BLOCK_KEY again, for fence.proxy.async */
    KEY_BITS = 12
};

static uint64_t event_key(uint32_t number, Knowledge knowledge) {
    return ((uint64_t)(2 + knowledge) << 61) + number;
}

static uint64_t key_of(uint32_t block, unsigned member) {
    return (uint64_t)block << KEY_BITS | member;
}

/* `keys` is the first of a block's, or of its PROXY_KEYS. */
static Lanes unknown_lanes(const Clock *known, uint64_t keys, unsigned warp, Lanes lanes,
                           uint32_t time) {
    if (!lanes || vclock_time(known, keys + BLOCK_KEY) > time ||
        vclock_time(known, keys + WARP_KEYS + warp) > time)
        return 0;
    Lanes unknown = 0;
    for (EACH_LANE(lane, lanes))
        if (vclock_time(known, keys + (warp * WARP_SIZE + lane)) <= time) unknown |= 1U << lane;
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
    return unknown_lanes(own->order[access->lane].known, key_of(block, 0), warp, lanes, time);
}

Lanes order_unfenced(const MemoryAccess *access, uint32_t block, unsigned warp, Lanes lanes,
                     uint32_t time) {
    const Clock *known = access->warp->order[access->lane].known;
    return unknown_lanes(known, key_of(block, PROXY_KEYS), warp, lanes, time);
}

bool order_block_knows(const Machine *m, const Block *block, Site site, uint32_t time) {
    const Clock *previous = NULL;
    for (const Warp *warp = block->warps; warp < block->warps + m->warp_count; warp++) {
        for (EACH_LANE(lane, warp->all)) {
            const Clock *known = warp->order[lane].known;
            if (known != previous &&
                !unknown_lanes(known, key_of(site.block, 0), site.thread / WARP_SIZE,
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

uint32_t order_new_events(Machine *m, uint32_t count) {
    if (count >= LANDINGS - m->events)
        fail(&m->cx, FW_ERR_INVALID, "the launch has too many mbarriers and asynchronous queues");
    m->events += count;
    return m->events - count + 1;
}

Event order_queue_event(Machine *m, Warp *warp, Queue queue, unsigned lane, uint32_t time) {
    if (!warp->first_queue) warp->first_queue = order_new_events(m, QUEUE_COUNT * WARP_SIZE);
    return (Event){warp->first_queue + queue * WARP_SIZE + lane, time};
}

void order_add_event(Machine *m, Event event, Knowledge knowledge, Clock **clock) {
    vclock_advance(&m->clocks, clock, event_key(event.number, knowledge), event.time + 1);
}

void order_learn_finished(Machine *m, Warp *warp, Lanes lanes, Event event) {
    Clock *news = NULL;
    order_add_event(m, event, EVENT_FINISHED, &news);
    order_acquire(m, warp, lanes, news);
    vclock_assign(&m->clocks, &news, NULL);
}

bool order_knows_event(const Machine *m, const MemoryAccess *access, Event event,
                       Knowledge knowledge) {
    const Clock *known = access->warp->order[access->lane].known;
    if (!(event.number & LANDINGS))
        return vclock_time(known, event_key(event.number, knowledge)) > event.time;
    const Event *landings = &m->landings.items[event.number - LANDINGS];
    for (const Event *at = landings; at < landings + event.time; at++)
        if (vclock_time(known, event_key(at->number, knowledge)) > at->time) return true;
    return false;
}

bool order_has_finished(const Clock *clock, Event event) {
    return vclock_time(clock, event_key(event.number, EVENT_FINISHED)) > event.time;
}

Clock *order_finished_events(Clock *clock) {
    return vclock_from(clock, event_key(0, EVENT_FINISHED));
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

/* `keys` is 0 or PROXY_KEYS. */
static void add_events(Machine *m, const Warp *warp, Lanes lanes, unsigned keys, uint32_t time,
                       Clock **clock) {
    uint32_t block = warp->block->serial;
    if (lanes == warp->all) {
        vclock_advance(&m->clocks, clock, key_of(block, keys + WARP_KEYS + warp->index), time);
        return;
    }
    for (EACH_LANE(lane, lanes))
        vclock_advance(&m->clocks, clock, key_of(block, keys + warp->index * WARP_SIZE + lane),
                       time);
}

void order_release(Machine *m, Warp *warp, Lanes lanes, Clock **released) {
    if (m->options.no_race_detection) return;
    add_knowledge(m, warp, &lanes, 1, released);
    add_events(m, warp, lanes, 0, tick(m, warp->block), released);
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
        add_events(m, &warps[i], lanes[i], 0, time, &common);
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

void order_fence_proxy(Machine *m, Warp *warp, Lanes lanes) {
    if (m->options.no_race_detection) return;
    Clock *fence = NULL;
    add_events(m, warp, lanes, PROXY_KEYS, tick(m, warp->block), &fence);
    order_acquire(m, warp, lanes, fence);
    vclock_assign(&m->clocks, &fence, NULL);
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
