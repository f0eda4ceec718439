/* Bulk copies between global and shared memory. One is checked when it starts, and each of its
 * accesses is an event. A load is a transfer into each block that it goes to. A store moves its
 * bytes when its thread waits for its group: any wait shows that the source has been read, and one
 * without .read that the writes are visible. */
#include "sim/sync/mbarrier.h"
#include "sim/tensor_cores/descriptor.h"

/* Beyond so many for one warp, the stores move their bytes without a wait. */
enum { MAX_STORES_IN_FLIGHT = 1024 };

struct BulkStore {
    MemoryAccess source; /* its event's time is the store's group */
    Piece *pieces;
};

/* One lane's copy, whose granules are in m->spans. */
typedef struct {
    Machine *m;
    Warp *warp;
    const Instruction *in;
    unsigned lane, swizzle_bytes;
} Bulk;

static MemoryAccess side_of(const Bulk *bulk, unsigned side, uint64_t address, unsigned bytes,
                            Event event) {
    return (MemoryAccess){bulk->in + side, bulk->warp, bulk->lane, address, bytes, .event = event};
}

static void reach_global(const Bulk *bulk, Event event) {
    FOR_EACH (span, bulk->m->spans) {
        MemoryAccess access = side_of(bulk, BULK_GLOBAL, span->global, span->bytes, event);
        if (span->bytes > 0) span->host = sim_reach(bulk->m, &access);
    }
}

/* `tag` is the rank tag of the block to load into, or 0 for where the addresses point. */
static void send_load(const Bulk *bulk, uint8_t tag, Event landing) {
    Machine *m = bulk->m;
    MemoryAccess signal = mbarrier_access(bulk->warp, bulk->in + BULK_MBARRIER, bulk->lane);
    uint64_t start = address_of(bulk->warp, bulk->in + BULK_SHARED, bulk->lane);
    if (tag) {
        signal.address = with_rank_tag(signal.address, tag);
        start = with_rank_tag(start, tag);
    }
    Transfer transfer = {.destination = side_of(bulk, BULK_SHARED, start, 0, landing)};
    FOR_EACH (span, m->spans) {
        MemoryAccess access =
            side_of(bulk, BULK_SHARED, swizzled(start + span->shared, bulk->swizzle_bytes, 0),
                    GRANULE_BYTES, landing);
        uint8_t *to = sim_reach(m, &access);
        if (!to) continue;
        if (!transfer.to) transfer.destination = access, transfer.to = to;
        sim_add_piece(m, &transfer.pieces,
                      (Piece){NULL, span->host, to, span->host ? span->bytes : 0, GRANULE_BYTES});
    }
    transfer.destination.bytes = m->spans.count * GRANULE_BYTES;
    sim_send_transfer(m, signal, transfer);
}

/* The source has been read once the load has landed in any block. */
static void start_load(const Bulk *bulk) {
    Machine *m = bulk->m;
    bool multicast = bulk->in->modifier[MOD_MULTICAST];
    uint32_t ranks =
        multicast ? (uint16_t)source_value(bulk->warp, bulk->in, BULK_BLOCK_MASK, bulk->lane) : 1;
    if (ranks == 0 || ranks >> m->cluster_size) {
        sim_note_problem(m, FW_SIM_INVALID_OPERAND, site_of(bulk->warp, bulk->lane, bulk->in),
                         "the mask of a multicast names no block, or one beyond the cluster");
        return;
    }
    Event any = {LANDINGS + m->landings.count, (uint32_t)__builtin_popcount(ranks)};
    for (uint32_t i = 0; i < any.time; i++) VEC_PUSH(&m->cx, m->landings, (Event){0});
    reach_global(bulk, any);
    for (EACH_LANE(rank, ranks))
        send_load(bulk, multicast ? (uint8_t)(rank + 1) : 0, (Event){any.number++, 1});
}

/* Moves the bytes of the lanes' committed groups, but for the latest `pending`. */
static void move_stores(Machine *m, Warp *warp, Lanes lanes, int64_t pending) {
    uint32_t kept = 0;
    FOR_EACH (store, warp->stores) {
        unsigned lane = store->source.lane;
        if (lanes >> lane & 1 && warp->store_groups[lane] - store->source.event.time > pending)
            sim_move_pieces(m, store->pieces);
        else
            warp->stores.items[kept++] = *store;
    }
    warp->stores.count = kept;
}

enum { EVEN_UNCOMMITTED = -1 };

static void start_store(const Bulk *bulk) {
    Machine *m = bulk->m;
    Warp *warp = bulk->warp;
    if (warp->stores.count > MAX_STORES_IN_FLIGHT)
        move_stores(m, warp, warp->all, EVEN_UNCOMMITTED);
    Event event =
        order_queue_event(m, warp, QUEUE_BULK_STORE, bulk->lane, warp->store_groups[bulk->lane]);
    uint64_t start = address_of(warp, bulk->in + BULK_SHARED, bulk->lane);
    BulkStore store = {side_of(bulk, BULK_SHARED, start, 1, event), NULL};
    reach_global(bulk, event);
    FOR_EACH (span, m->spans) {
        if (!span->host) continue;
        MemoryAccess access =
            side_of(bulk, BULK_SHARED, swizzled(start + span->shared, bulk->swizzle_bytes, 0),
                    span->bytes, event);
        const uint8_t *from = sim_reach(m, &access);
        sim_add_piece(m, &store.pieces,
                      (Piece){NULL, from, span->host, from ? span->bytes : 0, span->bytes});
    }
    if (store.pieces) VEC_PUSH(&m->cx, warp->stores, store);
}

void sim_start_bulk_copies(Machine *m, Warp *warp, const Instruction *in, Lanes lanes) {
    for (EACH_LANE(lane, lanes)) {
        Bulk bulk = {m, warp, in, .lane = lane};
        if (m->stopped || !sim_cut_copy(m, warp, in, lane, &bulk.swizzle_bytes)) return;
        if (in->opcode == PTX_BULK_LOAD)
            start_load(&bulk);
        else
            start_store(&bulk);
    }
}

void sim_group_bulk_stores(Machine *m, Warp *warp, const Instruction *in, Lanes lanes) {
    if (in->variant == BULK_COMMIT) {
        for (EACH_LANE(lane, lanes)) warp->store_groups[lane]++;
        return;
    }
    uint32_t pending = (uint32_t)source_value(warp, in, 0, first_lane(lanes));
    move_stores(m, warp, lanes, pending);
    for (EACH_LANE(lane, lanes)) {
        if (warp->store_groups[lane] <= pending) continue;
        Event last = order_queue_event(m, warp, QUEUE_BULK_STORE, lane,
                                       warp->store_groups[lane] - pending - 1);
        Clock **known = &warp->order[lane].known;
        order_add_event(m, last, EVENT_FINISHED, known);
        if (in->variant == BULK_WAIT) order_add_event(m, last, EVENT_VISIBLE, known);
    }
}

/* Only its own thread can wait for a store, so nothing else can keep the block there. */
void sim_abandon_bulk_stores(Machine *m, Warp *warp, Lanes lanes) {
    FOR_EACH (store, warp->stores) {
        const MemoryAccess *source = &store->source;
        if (!(lanes >> source->lane & 1) || m->options.no_race_detection) continue;
        sim_note_finding(m,
                         (Finding){FW_SIM_ABSENT_BLOCK,
                                   {site_of(warp, source->lane, source->in)},
                                   source->address,
                                   source->bytes,
                                   "nothing keeps the block from ending before this store has read",
                                   .owner = warp->block->serial});
    }
    move_stores(m, warp, lanes, EVEN_UNCOMMITTED);
}
