/* Asynchronous copies. A copy is checked when it starts, and its bytes move only when a wait needs
 * them or its thread ends. In between both sides are in flight, so whatever conflicts with either
 * is a race, even in the same thread.
 *
 * A copy that is handed to an mbarrier moves at once and becomes an event, which either that
 * barrier or a wait for its group makes known. */
#include "sim/machine.h"

#include <string.h>

/* So many fill any shared memory. More must overlap, which has been reported. */
enum { MAX_IN_FLIGHT = 1 << 16 };

struct Copy {
    MemoryAccess source, destination; /* zeros follow a shorter source */
    const uint8_t *from;              /* NULL if there is nothing to read, or that was faulty */
    uint8_t *to;
    uint32_t group;
};

static void complete(Machine *m, const Copy *copy) {
    uint8_t bytes[GRANULE_BYTES] = {0};
    if (copy->from) {
        memcpy(bytes, copy->from, copy->source.bytes);
        sim_complete_access(m, &copy->source);
    }
    if (!copy->to) return;
    sim_complete_access(m, &copy->destination);
    if (memcmp(copy->to, bytes, copy->destination.bytes) == 0) return;
    memcpy(copy->to, bytes, copy->destination.bytes);
    note_change(m, copy->destination.warp);
}

static bool is_signalled(const Copy *copy) { return copy->destination.event.number != 0; }

static void await_copy(Machine *m, const Copy *copy) {
    const MemoryAccess *access = &copy->destination;
    if (is_signalled(copy))
        order_add_event(m, access->event, EVENT_VISIBLE, &access->warp->order[access->lane].known);
    else
        complete(m, copy);
}

static void commit(Warp *warp, Lanes lanes) {
    for (EACH_LANE(lane, lanes)) warp->copy_groups[lane]++;
}

/* Completes the committed groups of each lane, but for the latest `pending`. */
static void await_groups(Machine *m, Warp *warp, Lanes lanes, uint32_t pending) {
    uint32_t kept = 0;
    FOR_EACH (copy, warp->copies) {
        unsigned lane = copy->destination.lane;
        if (lanes >> lane & 1 && warp->copy_groups[lane] - copy->group > pending)
            await_copy(m, copy);
        else
            warp->copies.items[kept++] = *copy;
    }
    warp->copies.count = kept;
}

void sim_await_all_copies(Machine *m, Warp *warp, Lanes lanes) {
    commit(warp, lanes);
    await_groups(m, warp, lanes, 0);
}

/* Of each group it keeps the last copy, whose event covers the others. */
void sim_signal_copies(Machine *m, Warp *warp, unsigned lane, Clock **released) {
    Copy *latest = NULL, *kept = warp->copies.items;
    FOR_EACH (copy, warp->copies) {
        if (copy->destination.lane != lane) {
            *kept++ = *copy;
            continue;
        }
        if (!is_signalled(copy)) {
            copy->source.event = copy->destination.event =
                order_queue_event(m, warp, QUEUE_COPY, lane, warp->signalled_copies++);
            complete(m, copy);
        }
        if (!latest || latest->group != copy->group) latest = kept++;
        *latest = *copy;
    }
    if (!latest) return;
    warp->copies.count = (uint32_t)(kept - warp->copies.items);
    order_add_event(m, latest->destination.event, EVENT_VISIBLE, released);
}

void sim_group_copies(Machine *m, Warp *warp, const Instruction *in, Lanes lanes) {
    switch ((CopyGroupKind)in->variant) {
    case COPY_COMMIT: commit(warp, lanes); break;
    case COPY_WAIT_ALL: sim_await_all_copies(m, warp, lanes); break;
    case COPY_WAIT_GROUP:
        await_groups(m, warp, lanes, (uint32_t)source_value(warp, in, 0, first_lane(lanes)));
        break;
    }
}

static MemoryAccess side_of(Warp *warp, const Instruction *side, unsigned lane, unsigned bytes) {
    return (MemoryAccess){side, warp, lane, address_of(warp, side, lane), .bytes = bytes};
}

static uint32_t source_bytes(const Warp *warp, const Instruction *in, unsigned lane) {
    uint32_t operand = (uint32_t)source_value(warp, in, 0, lane);
    if (in->source_type != PTX_PRED) return operand;
    return (operand & 1) != in->predicate_negated ? 0 : in->copy_bytes;
}

void sim_start_copies(Machine *m, Warp *warp, const Instruction *in, Lanes lanes) {
    if (warp->copies.count > MAX_IN_FLIGHT) sim_await_all_copies(m, warp, warp->all);
    for (EACH_LANE(lane, lanes)) {
        Copy copy = {side_of(warp, in + COPY_SOURCE, lane, source_bytes(warp, in, lane)),
                     side_of(warp, in + COPY_DESTINATION, lane, in->copy_bytes),
                     .group = warp->copy_groups[lane]};
        if (copy.source.bytes > in->copy_bytes) {
            sim_note_problem(m, FW_SIM_TRAP, site_of(warp, lane, in),
                             "a copy's source is longer than the copy");
            return;
        }
        if (copy.source.bytes > 0) copy.from = sim_reach(m, &copy.source);
        copy.to = sim_reach(m, &copy.destination);
        VEC_PUSH(&m->cx, warp->copies, copy);
    }
}
