/* Transfers: asynchronous writes that count their bytes on an mbarrier, as st.async and bulk loads
 * do. One is checked when it starts, and lands only when that lets a wait succeed. Until then its
 * destination is in flight. From then on it is an event of the barrier's, which not even its own
 * thread knows of without a wait. */
#include "sim/sync/mbarrier.h"

#include <string.h>

void sim_add_piece(Machine *m, Piece **pieces, Piece piece) {
    Piece *added = m->unused_pieces ? m->unused_pieces : NEW(&m->cx, Piece);
    m->unused_pieces = added->next;
    *added = piece;
    added->next = *pieces;
    *pieces = added;
}

void sim_move_pieces(Machine *m, Piece *pieces) {
    while (pieces) {
        Piece *piece = pieces;
        if (piece->bytes > 0) memcpy(piece->to, piece->from, piece->bytes);
        memset(piece->to + piece->bytes, 0, piece->size - piece->bytes);
        pieces = piece->next;
        piece->next = m->unused_pieces;
        m->unused_pieces = piece;
    }
    m->progress++;
}

static void land_store(Machine *m, Mbarrier *barrier, Transfer *transfer) {
    MemoryAccess *access = &transfer->destination;
    bool remote = access->owner != access->warp->block;
    access->event = (Event){barrier->event + remote, barrier->phase};
    if (transfer->to) {
        memcpy(transfer->to, transfer->bytes, access->bytes);
        sim_complete_access(m, access);
    }
    order_add_event(m, access->event, EVENT_VISIBLE, &transfer->released);
    vclock_join(&m->clocks, &barrier->released[remote], transfer->released);
    vclock_assign(&m->clocks, &transfer->released, NULL);
}

/* It releases nothing of its thread's, and a wait of any scope sees it, whoever sent it. */
static void land_bulk_load(Machine *m, Mbarrier *barrier, const Transfer *transfer) {
    Event event = {barrier->event, barrier->phase};
    m->landings.items[transfer->destination.event.number - LANDINGS] = event;
    sim_move_pieces(m, transfer->pieces);
    order_add_event(m, event, EVENT_VISIBLE, &barrier->released[0]);
    order_add_event(m, event, EVENT_FINISHED, &barrier->released[0]);
}

static void land(Machine *m, Mbarrier *barrier, Transfer *transfer) {
    if (transfer->destination.in->async_proxy)
        land_bulk_load(m, barrier, transfer);
    else
        land_store(m, barrier, transfer);
    barrier->owed -= transfer->destination.bytes;
    barrier->bytes_in_flight -= transfer->destination.bytes;
}

/* The newest go first, so that one which was meant for a later phase is counted in this one. */
void sim_land_transfers(Machine *m, Mbarrier *barrier) {
    if (barrier->owed > barrier->bytes_in_flight) return;
    Transfer *transfers = barrier->transfers.items;
    uint32_t count = barrier->transfers.count, kept = count;
    int64_t left = barrier->owed;
    for (uint32_t i = count; i-- > 0;)
        if (transfers[i].destination.bytes <= left) left -= transfers[i].destination.bytes;
    if (left != 0) return;
    for (uint32_t i = count; i-- > 0;) {
        if (transfers[i].destination.bytes <= barrier->owed)
            land(m, barrier, &transfers[i]);
        else
            transfers[--kept] = transfers[i];
    }
    barrier->transfers.count = count - kept;
    for (uint32_t i = kept; i < count; i++) transfers[i - kept] = transfers[i];
}

void sim_abandon_transfers(Machine *m, Mbarrier *barrier) {
    FOR_EACH (transfer, barrier->transfers) {
        vclock_assign(&m->clocks, &transfer->released, NULL);
        if (!transfer->to || m->options.no_race_detection) continue;
        sim_note_access(m, FW_SIM_ABSENT_BLOCK, &transfer->destination,
                        "the block ends without waiting for this write to");
    }
    barrier->transfers.count = 0;
}

void sim_send_transfer(Machine *m, MemoryAccess signal, Transfer transfer) {
    const MemoryAccess *destination = &transfer.destination;
    bool is_bulk = destination->in->async_proxy;
    Mbarrier *barrier = sim_reach_mbarrier(m, &signal);
    if (!barrier) return;
    if (m->cluster_size == 1 && !is_bulk) {
        sim_misuse_mbarrier(m, &signal, "st.async needs a cluster of several blocks to signal");
    } else if (transfer.to && (destination->owner != signal.owner ||
                               space_of(destination->address) != SPACE_SHARED)) {
        sim_misuse_mbarrier(m, &signal, "the write goes outside the block of its mbarrier");
    } else if (barrier->bytes_in_flight > MAX_MBARRIER_COUNT) {
        sim_misuse_mbarrier(m, &signal, "too many bytes are in flight for the mbarrier");
    } else {
        if (!is_bulk) order_release(m, signal.warp, 1U << signal.lane, &transfer.released);
        VEC_PUSH(&m->cx, barrier->transfers, transfer);
        barrier->bytes_in_flight += destination->bytes;
        m->progress++;
    }
}

static void start_store(Machine *m, Warp *warp, const Instruction *in, unsigned lane) {
    const Instruction *store = in + COPY_DESTINATION;
    Transfer transfer = {.destination = {store, warp, lane, address_of(warp, store, lane),
                                         .bytes = store->copy_bytes}};
    transfer.to = sim_reach(m, &transfer.destination);
    size_t bytes = ptx_bits(store->type) / 8;
    for (unsigned i = 0; i < store->source_count; i++) {
        uint64_t value = source_value(warp, store, i, lane);
        memcpy(transfer.bytes + i * bytes, &value, bytes);
    }
    sim_send_transfer(m, mbarrier_access(warp, in + STORE_MBARRIER, lane), transfer);
}

void sim_start_stores(Machine *m, Warp *warp, const Instruction *in, Lanes lanes) {
    for (EACH_LANE(lane, lanes)) start_store(m, warp, in, lane);
}
