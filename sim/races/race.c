/* Finds races: two accesses to one byte, one of them a write, that happens-before leaves unordered
 * and that are not morally strong. It also finds .nc loads of bytes that the launch writes, and
 * accesses that are ordered but for a proxy fence.
 *
 * Each granule lists the accesses that a later one could race with. A record leaves its list only
 * when another stands in for it, or when it has been reported. */
#include "sim/machine.h"

/* One instruction's access to the same bytes, by some lanes of one warp at one time. */
struct Record {
    Record *next;
    uint32_t pc, block, time;
    uint32_t event; /* if not 0, the access is ordered as this event at `time`, not by its lanes */
    Lanes lanes;
    ByteMask bytes;
    uint8_t warp;
};

struct StrongState {
    Record *accesses; /* in the order that they ran, the newest first */
    Signal *signals;
    ByteMask written;
};

enum {
    /* How many records an access looks through for one to merge with or replace. Strong accesses
     * seldom race with each other, and are compared only this far. */
    NEARBY = 12,
    FIRST_COMPACTION = 256
};

static const Instruction *instruction_of(const Machine *m, const Record *record) {
    return &m->kernel->code.items[record->pc];
}

/* Twins do not race with each other, since any order leaves the same bytes. Each is compared with
 * the earlier accesses, and then the last changes the lists for them all. */
static bool has_later_twin(const MemoryAccess *access) { return access->twins >> access->lane; }

static void drop(Machine *m, Record **link) {
    Record *record = *link;
    *link = record->next;
    record->next = m->unused_records;
    m->unused_records = record;
}

/* Drops the record at `link` if nothing is left of it, and returns the link to the next. */
static Record **step(Machine *m, Record **link) {
    if ((*link)->bytes && (*link)->lanes) return &(*link)->next;
    drop(m, link);
    return link;
}

static bool is_async_in_shared(const MemoryAccess *access) {
    return access->in->async_proxy && space_of(access->address) == SPACE_SHARED;
}

/* What the async proxy has finished reading may be overwritten. So may the shared memory that it
 * has finished writing, by the async proxy. Neither needs any bytes to have become visible. */
static Knowledge knowledge_needed(const MemoryAccess *access, const Instruction *earlier) {
    bool overwrites = is_async_in_shared(access) && writes_memory(access->in);
    return earlier->async_proxy && (overwrites || !writes_memory(earlier)) ? EVENT_FINISHED
                                                                           : EVENT_VISIBLE;
}

static Lanes concurrent_lanes(const Machine *m, const MemoryAccess *access, const Record *record) {
    if (!record->event)
        return order_concurrent(access, record->block, record->warp, record->lanes, record->time);
    Knowledge needed = knowledge_needed(access, instruction_of(m, record));
    return order_knows_event(m, access, (Event){record->event, record->time}, needed)
               ? 0
               : record->lanes;
}

/* Only a thread can fence, so an access that completed as an event is let through. */
static Lanes unfenced_lanes(const Machine *m, const MemoryAccess *access, const Record *record) {
    if (!is_async_in_shared(access) || record->event ||
        instruction_of(m, record)->opcode == PTX_MBARRIER)
        return 0;
    return order_unfenced(access, record->block, record->warp, record->lanes, record->time);
}

/* Reports the pair if it is at fault, and returns whether it is. */
static bool compare(Machine *m, const MemoryAccess *access, const Record *record, ByteMask bytes) {
    const Instruction *earlier = instruction_of(m, record);
    bool noncoherent = earlier->modifier[MOD_NC] || access->in->modifier[MOD_NC];
    Lanes lanes = noncoherent ? record->lanes : concurrent_lanes(m, access, record);
    fw_sim_kind kind = noncoherent ? FW_SIM_NONCOHERENT_LOAD
                       : lanes     ? FW_SIM_RACE
                                   : FW_SIM_MISSING_PROXY_FENCE;
    if (!lanes) lanes = unfenced_lanes(m, access, record);
    if (!lanes) return false;
    Site first = {earlier, record->block, record->warp * WARP_SIZE + first_lane(lanes)};
    if (earlier->opcode == PTX_MBARRIER && earlier->variant == MBARRIER_INIT &&
        order_knows_init(access, first, record->time))
        return false;
    sim_note_finding(m, (Finding){kind,
                                  {first, site_of(access->warp, access->lane, access->in)},
                                  .address = first_byte(access->address, record->bytes & bytes),
                                  .bytes = 1,
                                  .owner = access->owner->serial});
    return true;
}

/* A weak write stands in for all that it covers: what races with those races with it too. */
static void compare_with_weak(Machine *m, const MemoryAccess *access, ByteMask bytes,
                              Record **link) {
    for (; *link; link = step(m, link)) {
        if (!((*link)->bytes & bytes)) continue;
        bool reported = compare(m, access, *link, bytes);
        if (writes_memory(access->in) && !has_later_twin(access) &&
            (reported || !is_strong(access->in)))
            (*link)->bytes &= (ByteMask)~bytes;
    }
}

/* A strong write is also ordered before whatever follows a strong read that has observed it. That
 * counts only if the kernel looks at what it read: otherwise the order was luck. */
static void compare_weak_with_strong(Machine *m, const MemoryAccess *access, ByteMask bytes,
                                     StrongState *strong) {
    bool is_write = writes_memory(access->in);
    if (!is_write && !(strong->written & bytes)) return;
    ByteMask observed = 0;
    for (Record **link = &strong->accesses; *link; link = step(m, link)) {
        Record *record = *link;
        const Instruction *earlier = instruction_of(m, record);
        ByteMask common = record->bytes & bytes;
        if (!common) continue;
        bool excused =
            writes_memory(earlier) && !(common & ~observed) && !access->in->modifier[MOD_NC];
        if (!excused && (is_write || writes_memory(earlier))) compare(m, access, record, bytes);
        if (earlier->informs && concurrent_lanes(m, access, record) != record->lanes)
            observed |= common;
        if (is_write && !has_later_twin(access)) record->bytes &= (ByteMask)~bytes;
    }
}

static bool are_morally_strong(const Machine *m, const MemoryAccess *access, const Record *record,
                               const Instruction *earlier) {
    uint32_t own = access->warp->block->serial;
    Scope needed = record->block == own                                       ? SCOPE_BLOCK
                   : record->block / m->cluster_size == own / m->cluster_size ? SCOPE_CLUSTER
                                                                              : SCOPE_DEVICE;
    return ptx_bits(earlier->type) == ptx_bits(access->in->type) &&
           earlier->modifier[MOD_SCOPE] >= needed && access->in->modifier[MOD_SCOPE] >= needed;
}

/* An atomic observes the writes before it, and so stands in for them. One whose result is unused
 * leaves the latest from its own block, and from another, for a later weak access to race with. */
static void compare_strong_with_strong(Machine *m, const MemoryAccess *access, ByteMask bytes,
                                       Record **link) {
    bool replaces[2] = {access->in->informs, access->in->informs};
    for (int seen = 0; *link && seen < NEARBY; seen++, link = step(m, link)) {
        Record *record = *link;
        const Instruction *earlier = instruction_of(m, record);
        if (!(record->bytes & bytes) || !(writes_memory(earlier) || writes_memory(access->in)))
            continue;
        if (!are_morally_strong(m, access, record, earlier)) {
            compare(m, access, record, bytes);
        } else if (access->in->opcode == PTX_ATOMIC && writes_memory(earlier) &&
                   earlier->modifier[MOD_SCOPE] >= access->in->modifier[MOD_SCOPE]) {
            bool own_block = record->block == access->warp->block->serial;
            if (replaces[own_block] || !concurrent_lanes(m, access, record))
                record->bytes &= (ByteMask)~bytes;
            else
                replaces[own_block] = true;
        }
    }
}

static bool same_but_for_time(const Record *a, const Record *b) {
    return a->pc == b->pc && a->block == b->block && a->warp == b->warp && a->bytes == b->bytes;
}

static bool same_time(const Record *a, const Record *b) {
    return a->time == b->time && a->event == b->event;
}

/* Whether any write that is at fault with `read` will be at fault with `record` too. */
static bool makes_redundant(const Machine *m, const Record *record, const Record *read) {
    if (read->bytes & ~record->bytes) return false;
    if (instruction_of(m, record)->modifier[MOD_NC]) return true;
    return m->block_states.items[record->block] == BLOCK_ENDED_SILENTLY &&
           !instruction_of(m, read)->modifier[MOD_NC];
}

/* A lane's newer access stands in for its older ones, which a loop would otherwise pile up. */
static int32_t compact(Machine *m, Record **link) {
    Record *newest[1024] = {0};
    int32_t kept = 0;
    for (; *link; link = step(m, link)) {
        Record *record = *link;
        uint64_t key = ((uint64_t)record->block << 32 | record->pc) ^
                       ((uint64_t)record->bytes << 48 | (uint64_t)record->warp << 24);
        Record **newer = &newest[hash_word(key) % COUNT_OF(newest)];
        if (*newer && same_but_for_time(*newer, record)) {
            if (same_time(*newer, record) && !is_strong(instruction_of(m, record)))
                (*newer)->lanes |= record->lanes;
            record->lanes &= ~(*newer)->lanes;
        } else {
            *newer = record;
        }
        kept += record->lanes != 0;
    }
    return kept;
}

/* `time` is for an access that is no event. */
static Record record_of(const Machine *m, const MemoryAccess *access, uint32_t time) {
    const Warp *warp = access->warp;
    return (Record){.pc = (uint32_t)(access->in - m->kernel->code.items),
                    .block = warp->block->serial,
                    .time = access->event.number ? access->event.time : time,
                    .event = access->event.number,
                    .lanes = 1U << access->lane | access->twins,
                    .bytes = byte_mask(access->address, access->bytes),
                    .warp = (uint8_t)warp->index};
}

static void add_record(Machine *m, Record added, Cell *cell, Record **list) {
    Record **link = list;
    for (int seen = 0; *link && seen < NEARBY && list != &cell->writes; seen++) {
        Record *record = *link;
        bool is_read = list == &cell->reads;
        if (is_read && makes_redundant(m, record, &added)) return;
        if (same_but_for_time(record, &added)) {
            if (same_time(record, &added) && (is_read || link == list)) {
                record->lanes |= added.lanes;
                return;
            }
            record->lanes &= ~added.lanes;
        }
        link = step(m, link);
    }
    Record *record = m->unused_records ? m->unused_records : NEW(&m->cx, Record);
    m->unused_records = record->next;
    added.next = *list;
    *record = added;
    *list = record;

    if (++cell->additions < FIRST_COMPACTION) return;
    cell->additions = -compact(m, &cell->reads);
    if (cell->strong) cell->additions -= compact(m, &cell->strong->accesses);
}

void race_check(Machine *m, const MemoryAccess *access, Cell *cell) {
    const Instruction *in = access->in;
    ByteMask bytes = byte_mask(access->address, access->bytes);
    if (is_strong(in) && !cell->strong) cell->strong = NEW(&m->cx, StrongState);
    StrongState *strong = cell->strong;
    bool strong_access = strong && is_strong(in);
    Record added = record_of(m, access, in->copy_bytes ? IN_FLIGHT : access->warp->block->time);

    /* An acquire comes before its own access, and a release after it. `red` returns nothing, and
     * acquires nothing. */
    if (strong_access && in->result_count > 0) order_strong_read(m, access, &strong->signals);
    compare_with_weak(m, access, bytes, &cell->writes);
    if (writes_memory(in) && cell->read & bytes) compare_with_weak(m, access, bytes, &cell->reads);
    if (strong_access) {
        compare_strong_with_strong(m, access, bytes, &strong->accesses);
        add_record(m, added, cell, &strong->accesses);
        if (writes_memory(in)) strong->written |= bytes;
    } else {
        if (!writes_memory(in)) cell->read |= bytes;
        if (strong) compare_weak_with_strong(m, access, bytes, strong);
        if (!has_later_twin(access))
            add_record(m, added, cell, writes_memory(in) ? &cell->writes : &cell->reads);
    }
    if (strong && writes_memory(in)) order_write(m, access, &strong->signals);
}

void race_complete(Machine *m, const MemoryAccess *access, Cell *cell) {
    Record done = record_of(m, access, access->warp->block->time);
    Record **list = writes_memory(access->in) ? &cell->writes : &cell->reads;
    for (Record **link = list; *link; link = step(m, link)) {
        if ((*link)->time != IN_FLIGHT || !same_but_for_time(*link, &done) ||
            !((*link)->lanes & done.lanes))
            continue;
        (*link)->lanes &= ~done.lanes;
        step(m, link);
        add_record(m, done, cell, list);
        return;
    }
}

void race_clear(Machine *m, Cell *cell) {
    while (cell->writes) drop(m, &cell->writes);
    while (cell->reads) drop(m, &cell->reads);
    cell->additions = cell->read = 0;
    if (!cell->strong) return;
    while (cell->strong->accesses) drop(m, &cell->strong->accesses);
    order_drop_signals(m, &cell->strong->signals);
    cell->strong->written = 0;
}
