/* Runs one warp. Each lane has its own pc. The lanes at the lowest one run as a group, until they
 * part or reach other lanes; so they meet again after a branch. A group that spins, or has looped
 * for long, gives way, so every thread makes progress. */
#include "sim/tensor_cores/tmem.h"

#include <fenv.h>

enum { LAPS_PER_TURN = 1024 };

static void set_pc(Warp *warp, Lanes lanes, uint32_t pc) {
    for (EACH_LANE(lane, lanes)) warp->pc[lane] = pc;
}

static Lanes apply_guard(const Warp *warp, const Instruction *in, Lanes lanes) {
    if (!in->guard) return lanes;
    const uint64_t *guard = slot_row(warp->registers, in->guard);
    Lanes holds = 0;
    for (unsigned lane = 0; lane < WARP_SIZE; lane++) holds |= (Lanes)(guard[lane] & 1) << lane;
    return lanes & (in->guard_negated ? ~holds : holds);
}

static void compute(Warp *warp, const Instruction *in, Lanes lanes) {
    static const int host_modes[] = {
        [ROUND_ZERO] = FE_TOWARDZERO, [ROUND_DOWN] = FE_DOWNWARD, [ROUND_UP] = FE_UPWARD};
    bool directed = in->modifier[MOD_ROUND] > ROUND_NEAREST;
    if (directed) fesetround(host_modes[in->modifier[MOD_ROUND]]);
    in->compute(in, warp->registers, lanes);
    if (directed) fesetround(FE_TONEAREST);
}

static void branch(Machine *m, Warp *warp, const Instruction *in, uint32_t pc, Lanes lanes) {
    Lanes backward = 0;
    for (EACH_LANE(lane, lanes)) {
        uint32_t index = in->source_count ? (uint32_t)source_value(warp, in, 0, lane) : 0;
        if (index >= in->target_count) {
            sim_note_problem(m, FW_SIM_TRAP, site_of(warp, lane, in),
                             "a branch index is out of range");
            return;
        }
        warp->pc[lane] = in->targets[index];
        backward |= (Lanes)(warp->pc[lane] <= pc) << lane;
    }
    if (!backward) return;
    bool spins = warp->polled && !warp->changed_memory;
    if (spins || ++warp->laps == LAPS_PER_TURN) {
        warp->deferred |= backward;
        warp->laps = 0;
    }
    warp->polled = warp->changed_memory = false;
}

static void end_lanes(Machine *m, Warp *warp, Lanes lanes) {
    sim_await_all_copies(m, warp, lanes);
    sim_abandon_bulk_stores(m, warp, lanes);
    warp->live &= ~lanes;
    if (!warp->live) warp->block->live_warps--;
    sim_settle_aligned(m, warp);
    sim_settle_collectives(m, warp);
    sim_settle_barriers(m, warp);
}

/* Runs `group` from `pc` until it comes to `limit`, where other lanes are, or until an instruction
 * moves or holds some of its lanes. */
static void run_group(Machine *m, Warp *warp, Lanes group, uint32_t pc, uint32_t limit) {
    for (; pc < limit && !warp->pause; pc++) {
        const Instruction *in = &m->kernel->code.items[pc];
        if (m->steps == m->options.step_limit) {
            sim_note_problem(m, FW_SIM_STEP_LIMIT, site_of(warp, first_lane(group), in),
                             context_format(&m->cx, "the kernel has not ended after %llu steps",
                                            (unsigned long long)m->steps));
            return;
        }
        m->steps++;
        Lanes lanes = apply_guard(warp, in, group);
        pc += in->sides;
        if (!lanes) continue;
        if (warp->register_uses && in->opcode != PTX_WGMMA) sim_watch_registers(m, warp, in, lanes);
        if (in->opcode >= PTX_BRANCH) {
            set_pc(warp, lanes, pc - in->sides);
            set_pc(warp, group & ~lanes, pc + 1);
        }
        switch (in->opcode) {
        case PTX_COMPUTE: compute(warp, in, lanes); break;
        case PTX_COPY: sim_start_copies(m, warp, in, lanes); break;
        case PTX_COPY_GROUP: sim_group_copies(m, warp, in, lanes); break;
        case PTX_MBARRIER: sim_run_mbarrier(m, warp, in, lanes); break;
        case PTX_INIT_FENCE: order_fence_inits(m, warp, lanes); break;
        case PTX_ASYNC_STORE: sim_start_stores(m, warp, in, lanes); break;
        case PTX_BULK_LOAD:
        case PTX_BULK_STORE: sim_start_bulk_copies(m, warp, in, lanes); break;
        case PTX_BULK_GROUP: sim_group_bulk_stores(m, warp, in, lanes); break;
        case PTX_PROXY_FENCE:
            if (in->modifier[MOD_SPACE] != SPACE_GLOBAL) order_fence_proxy(m, warp, lanes);
            break;
        case PTX_TMEM_MMA: tmem_start_mmas(m, warp, in, lanes); break;
        case PTX_TMEM_FENCE: tmem_fence(m, warp, in->variant, lanes); break;
        case PTX_LOAD:
        case PTX_STORE:
        case PTX_ATOMIC: sim_access_memory(m, warp, in, lanes); break;
        case PTX_FENCE: order_fence(m, warp, in, lanes); break;
        case PTX_BRANCH: branch(m, warp, in, pc, lanes); return;
        case PTX_EXIT: end_lanes(m, warp, lanes); return;
        case PTX_TRAP:
            sim_note_problem(m, FW_SIM_TRAP, site_of(warp, first_lane(lanes), in),
                             "the kernel trapped, or an assertion failed");
            return;
        case PTX_MMA:
        case PTX_LOAD_MATRIX:
        case PTX_STORE_MATRIX:
        case PTX_MOVE_MATRIX:
        case PTX_TMEM_ALLOCATE:
        case PTX_TMEM_FREE:
        case PTX_TMEM_RELINQUISH:
        case PTX_TMEM_LOAD:
        case PTX_TMEM_STORE:
        case PTX_TMEM_WAIT:
        case PTX_WGMMA:
        case PTX_WGMMA_GROUP:
        case PTX_SET_REGISTERS:
            warp->at_aligned |= lanes;
            sim_settle_aligned(m, warp);
            return;
        case PTX_BARRIER:
        case PTX_CLUSTER_BARRIER:
            warp->at_barrier |= lanes;
            sim_settle_barriers(m, warp);
            return;
        case PTX_WARP_BARRIER:
        case PTX_SHUFFLE:
        case PTX_VOTE:
        case PTX_MATCH:
        case PTX_REDUX:
        case PTX_ELECT:
            warp->at_collective |= lanes;
            sim_settle_collectives(m, warp);
            return;
        }
    }
    set_pc(warp, group, pc);
}

bool sim_run_warp(Machine *m, Warp *warp) {
    if (warp->pause > 0) {
        warp->pause--;
        m->progress++;
        return true;
    }
    warp->deferred = 0;
    warp->passed_barrier = false;
    for (Lanes ready; !m->stopped && !warp->passed_barrier && !warp->pause &&
                      (ready = runnable_lanes(warp) & ~warp->deferred);) {
        uint32_t lowest = UINT32_MAX, next = UINT32_MAX;
        Lanes group = 0;
        for (EACH_LANE(lane, ready)) {
            uint32_t pc = warp->pc[lane];
            if (pc < lowest) {
                next = lowest;
                lowest = pc;
                group = 0;
            }
            if (pc == lowest)
                group |= 1U << lane;
            else if (pc < next)
                next = pc;
        }
        if (m->kernel->special_rows >> ROW_CLOCK & 1)
            for (EACH_LANE(lane, group)) warp->registers.rows[ROW_CLOCK][lane] = m->steps;
        run_group(m, warp, group, lowest, next);
    }
    return warp->deferred != 0;
}
