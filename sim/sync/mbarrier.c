/* Mbarriers. A phase completes when it lacks no arrivals and no bytes, and a wait that sees this
 * acquires what they released.
 *
 * To the race detector, init and inval write the barrier's bytes and every other use reads them. So
 * uses never race with each other, but each must be ordered between the two.
 *
 * A tcgen05.commit is counted at once, but holds its phase open until a wait needs it. */
#include "sim/sync/mbarrier.h"

#include "sim/tensor_cores/tmem.h"

#include <stdlib.h>

static size_t place_count(const Machine *m) { return m->shared_end / MBARRIER_BYTES + 1; }

static Mbarrier **place_of(const Block *block, uint64_t address) {
    return &block->mbarriers[(address - window_of(SPACE_SHARED)) / MBARRIER_BYTES];
}

/* NULL unless the byte is part of a live one. */
static Mbarrier *mbarrier_at(const Block *block, uint64_t address) {
    Mbarrier *barrier = block->mbarriers ? *place_of(block, address) : NULL;
    return barrier && barrier->live ? barrier : NULL;
}

void sim_misuse_mbarrier(Machine *m, const MemoryAccess *access, const char *problem) {
    sim_note_access(m, FW_SIM_INVALID_MBARRIER, access, problem);
}

void sim_check_mbarrier_bytes(Machine *m, const MemoryAccess *access) {
    for (unsigned at = 0; at < access->bytes; at += MBARRIER_BYTES)
        if (mbarrier_at(access->owner, access->address + at))
            sim_misuse_mbarrier(m, access, "an ordinary access touches a live mbarrier at");
}

static bool reach(Machine *m, MemoryAccess *access) {
    const Instruction *in = access->in;
    if (!sim_reach(m, access)) return false;
    if (space_of(access->address) != SPACE_SHARED)
        sim_misuse_mbarrier(m, access, "an mbarrier must be in shared memory, unlike");
    else if (access->owner != access->warp->block &&
             (writes_memory(in) || in->variant > MBARRIER_COMPLETE))
        sim_misuse_mbarrier(m, access, "only its own block may do this to the mbarrier");
    return !m->stopped;
}

Mbarrier *sim_reach_mbarrier(Machine *m, MemoryAccess *access) {
    if (!reach(m, access)) return NULL;
    Mbarrier *barrier = mbarrier_at(access->owner, access->address);
    if (!barrier) sim_misuse_mbarrier(m, access, "no mbarrier is initialized at");
    return barrier;
}

static uint32_t operand_of(const MemoryAccess *access) {
    return (uint32_t)source_value(access->warp, access->in, 0, access->lane);
}

static void initialize(Machine *m, Warp *warp, const Instruction *in, unsigned lane) {
    MemoryAccess access = mbarrier_access(warp, in, lane);
    if (!reach(m, &access)) return;
    Block *block = warp->block;
    if (!block->mbarriers) block->mbarriers = NEW_ARRAY(&m->cx, Mbarrier *, place_count(m));
    Mbarrier **place = place_of(block, access.address);
    if (!*place) *place = NEW(&m->cx, Mbarrier);
    Mbarrier *barrier = *place;
    uint32_t count = operand_of(&access);
    if (barrier->live) {
        sim_misuse_mbarrier(m, &access, "an mbarrier is already live at");
    } else if (count == 0 || count > MAX_MBARRIER_COUNT) {
        sim_misuse_mbarrier(m, &access, "the count is out of range for the mbarrier");
    } else {
        *barrier = (Mbarrier){.live = true,
                              .expected = count,
                              .pending = count,
                              .event = order_new_events(m, SCOPE_CLUSTER),
                              .transfers = barrier->transfers};
        note_change(m, warp);
    }
}

static void retire(Machine *m, Mbarrier *barrier) {
    barrier->live = false;
    for (int i = 0; i < SCOPE_CLUSTER; i++) {
        vclock_assign(&m->clocks, &barrier->released[i], NULL);
        vclock_assign(&m->clocks, &barrier->completed[i], NULL);
    }
}

/* Whether the thread knows that the MMAs of a commit in this phase have finished. */
static bool knows_commit(const MemoryAccess *access, const Mbarrier *barrier) {
    return order_has_finished(access->warp->order[access->lane].known, barrier->commit);
}

static void invalidate(Machine *m, const MemoryAccess *access, Mbarrier *barrier) {
    if (barrier->bytes_in_flight > 0)
        sim_misuse_mbarrier(m, access, "a store in flight has yet to signal the mbarrier");
    if (barrier->commit.number && !knows_commit(access, barrier) && !m->options.no_race_detection)
        sim_misuse_mbarrier(m, access, "a tcgen05.commit has yet to signal the mbarrier");
    retire(m, barrier);
}

static void advance_if_complete(Machine *m, Mbarrier *barrier) {
    if (barrier->pending > 0 || barrier->owed != 0 || barrier->commit.number) return;
    barrier->phase++;
    barrier->pending = barrier->expected;
    barrier->unobserved = true;
    for (int i = 0; i < SCOPE_CLUSTER; i++)
        vclock_assign(&m->clocks, &barrier->completed[i], barrier->released[i]);
    m->progress++;
}

/* A relaxed instruction releases only what a fence has. But that an asynchronous operation has
 * finished needs no release, so any instruction passes that on, and any wait learns it. */
static void release(Machine *m, const MemoryAccess *access, Mbarrier *barrier) {
    const Instruction *in = access->in;
    Warp *warp = access->warp;
    unsigned scope = access->owner == warp->block ? SCOPE_BLOCK : SCOPE_CLUSTER;
    vclock_join(&m->clocks, &barrier->released[0],
                order_finished_events(warp->order[access->lane].known));
    if (in->modifier[MOD_SCOPE] < scope) return;
    Clock **released = &barrier->released[scope - 1];
    if (in->modifier[MOD_SEMANTICS] & SEMANTICS_RELEASE)
        order_release(m, warp, 1U << access->lane, released);
    else
        vclock_join(&m->clocks, released, warp->order[access->lane].fenced[scope - 1]);
}

static void update(Machine *m, const MemoryAccess *access, Mbarrier *barrier, uint32_t arrivals,
                   int64_t bytes) {
    const Instruction *in = access->in;
    if (arrivals > barrier->pending) {
        sim_misuse_mbarrier(m, access, "there are more arrivals than a phase expects at");
    } else if (arrivals > 0 && barrier->unobserved) {
        sim_misuse_mbarrier(m, access, "an arrival follows a phase that nothing waited for at");
    } else if (llabs(barrier->owed + bytes) > MAX_MBARRIER_COUNT) {
        sim_misuse_mbarrier(m, access, "the count of bytes is out of range for the mbarrier");
    } else {
        if (in->result_count > 0)
            access->warp->registers.rows[in->results[0]][access->lane] = barrier->phase;
        if (arrivals > 0 && access->owner != access->warp->block)
            sim_visit_mbarrier(m, access, barrier);
        release(m, access, barrier);
        barrier->pending -= arrivals;
        barrier->owed += bytes;
        advance_if_complete(m, barrier);
        note_change(m, access->warp);
    }
}

/* The state that an arrival returns is its phase, so a state is tested as a parity is. */
static bool has_completed(const MemoryAccess *access, const Mbarrier *barrier) {
    return (operand_of(access) ^ barrier->phase) & 1;
}

static void answer(Machine *m, const MemoryAccess *access, bool completed) {
    Warp *warp = access->warp;
    warp->registers.rows[access->in->results[0]][access->lane] = completed;
    if (completed) return;
    warp->polled = true;
    m->poller = site_of(warp, access->lane, access->in);
}

static void test_phase(Machine *m, const MemoryAccess *access, Mbarrier *barrier) {
    const Instruction *in = access->in;
    bool needed = !has_completed(access, barrier);
    if (barrier->pending == 0 && (needed || knows_commit(access, barrier))) {
        barrier->commit = (Event){0};
        if (needed) sim_land_transfers(m, barrier);
        advance_if_complete(m, barrier);
    }
    bool completed = has_completed(access, barrier);
    answer(m, access, completed);
    if (!completed) return;
    barrier->unobserved = false;
    ThreadOrder *thread = &access->warp->order[access->lane];
    bool acquires = in->modifier[MOD_SEMANTICS] & SEMANTICS_ACQUIRE;
    if (!acquires)
        vclock_join(&m->clocks, &thread->known, order_finished_events(barrier->completed[0]));
    for (unsigned i = 0; i < in->modifier[MOD_SCOPE] && i < SCOPE_CLUSTER; i++)
        vclock_join(&m->clocks, acquires ? &thread->known : &thread->observed[i],
                    barrier->completed[i]);
}

static void use(Machine *m, Warp *warp, const Instruction *in, unsigned lane) {
    MemoryAccess access = mbarrier_access(warp, in, lane);
    Mbarrier *barrier = sim_reach_mbarrier(m, &access);
    if (!barrier) {
        if (is_mbarrier_wait(in)) answer(m, &access, false);
        return;
    }
    uint32_t operand = in->source_count > 0 ? operand_of(&access) : 1;
    switch (in->variant) {
    case MBARRIER_INVAL: invalidate(m, &access, barrier); break;
    case MBARRIER_ARRIVE: update(m, &access, barrier, operand, 0); break;
    case MBARRIER_ARRIVE_EXPECT: update(m, &access, barrier, 1, operand); break;
    case MBARRIER_COMMIT:
        barrier->commit = tmem_commit(m, warp, lane, &barrier->released[0]);
        update(m, &access, barrier, 1, 0);
        break;
    case MBARRIER_EXPECT: update(m, &access, barrier, 0, operand); break;
    case MBARRIER_COMPLETE: update(m, &access, barrier, 0, -(int64_t)operand); break;
    case MBARRIER_AWAIT_COPIES:
    case MBARRIER_ARRIVE_ON_COPIES:
        sim_signal_copies(m, warp, lane, &barrier->released[0]);
        if (in->variant == MBARRIER_ARRIVE_ON_COPIES) update(m, &access, barrier, 1, 0);
        break;
    default: test_phase(m, &access, barrier); break;
    }
}

void sim_run_mbarrier(Machine *m, Warp *warp, const Instruction *in, Lanes lanes) {
    for (EACH_LANE(lane, lanes)) {
        if (in->variant == MBARRIER_INIT)
            initialize(m, warp, in, lane);
        else
            use(m, warp, in, lane);
    }
    if (!is_mbarrier_wait(in)) sim_draw_pause(m, warp);
}

void sim_end_mbarriers(Machine *m, Block *block) {
    for (size_t i = 0; block->mbarriers && i < place_count(m); i++) {
        if (!block->mbarriers[i]) continue;
        sim_abandon_transfers(m, block->mbarriers[i]);
        retire(m, block->mbarriers[i]);
    }
}
