/* Instructions that a whole warp or a whole warpgroup must run together. Lanes wait at one until
 * all have come. That orders no memory. */
#include "sim/tensor_cores/tmem.h"

static bool needs_warpgroup(const Instruction *in) { return in->opcode >= PTX_WGMMA; }

static Site waiting_site(const Machine *m, const Warp *warp) {
    unsigned lane = first_lane(warp->at_aligned);
    return site_of(warp, lane, instruction_at(m, warp, lane));
}

/* Warps with different roles each run a setmaxnreg of their own, as in Triton's kernels.
 * Those with one direction and one count are as good as one. */
static bool are_alike(const Instruction *a, const Instruction *b) {
    return a->opcode == PTX_SET_REGISTERS && b->opcode == a->opcode && a->variant == b->variant &&
           a->sources[0] == b->sources[0];
}

/* Whether all the lanes of the warps wait where `first` does. Reports it if they never will. */
static bool have_gathered(Machine *m, Site first, const Warp *warps, unsigned count) {
    for (const Warp *warp = warps; warp < warps + count; warp++) {
        if (warp == warps->block->warps + m->warp_count || warp->live != ALL_LANES) {
            sim_note_problem(m, FW_SIM_DIVERGENT_WARP, first,
                             count > 1 ? "threads of the warpgroup have ended, or do not exist"
                                       : "lanes of the warp have ended, or do not exist");
            return false;
        }
        if (warp->at_aligned != ALL_LANES) return false;
    }
    for (const Warp *warp = warps; warp < warps + count; warp++) {
        for (unsigned lane = 0; lane < WARP_SIZE; lane++) {
            const Instruction *own = instruction_at(m, warp, lane);
            if (own == first.in || (own == instruction_at(m, warp, 0) && are_alike(own, first.in)))
                continue;
            sim_note_finding(
                m,
                (Finding){FW_SIM_DIVERGENT_WARP,
                          {first, site_of(warp, lane, own)},
                          .problem =
                              "threads that must run one instruction together run different ones"});
            return false;
        }
    }
    return true;
}

static void go_on(Warp *warps, unsigned count, const Instruction *in) {
    for (Warp *warp = warps; warp < warps + count; warp++) {
        for (unsigned lane = 0; lane < WARP_SIZE; lane++) warp->pc[lane] += 1U + in->sides;
        warp->at_aligned = 0;
    }
}

static void settle_warp(Machine *m, Warp *warp, Site site) {
    const Instruction *in = site.in;
    if (!have_gathered(m, site, warp, 1)) return;
    switch (in->opcode) {
    case PTX_MMA: sim_run_mma(warp, in); break;
    case PTX_MOVE_MATRIX: sim_move_matrix(warp, in); break;
    case PTX_TMEM_ALLOCATE: tmem_allocate(m, warp, in); break;
    case PTX_TMEM_FREE: tmem_free(m, warp, in); break;
    case PTX_TMEM_RELINQUISH: warp->block->tmem->relinquished = site; break;
    case PTX_TMEM_LOAD:
    case PTX_TMEM_STORE: tmem_move(m, warp, in); break;
    case PTX_TMEM_WAIT: tmem_wait(m, warp, in); break;
    default: sim_access_matrices(m, warp, in); break;
    }
    go_on(warp, 1, in);
}

/* Returns the instruction that the warpgroup ran, or NULL. */
static const Instruction *settle_warpgroup(Machine *m, Block *block, unsigned first) {
    Site site = {0};
    for (unsigned i = first; i < first + WARPGROUP_WARPS && i < m->warp_count && !site.in; i++) {
        if (!block->warps[i].at_aligned) continue;
        Site own = waiting_site(m, &block->warps[i]);
        if (needs_warpgroup(own.in)) site = own;
    }
    Warp *group = &block->warps[first];
    const Instruction *in = site.in;
    if (!in || !have_gathered(m, site, group, WARPGROUP_WARPS)) return NULL;
    if (in->opcode == PTX_SET_REGISTERS && !sim_set_registers(m, group, in)) return NULL;
    if (in->opcode == PTX_WGMMA) sim_start_wgmma(m, group, in);
    for (unsigned i = 0; i < WARPGROUP_WARPS && in->opcode == PTX_WGMMA_GROUP; i++)
        sim_group_wgmmas(m, &group[i], in);
    go_on(group, WARPGROUP_WARPS, in);
    m->progress++;
    return in;
}

void sim_settle_aligned(Machine *m, Warp *warp) {
    if (warp->at_aligned && !needs_warpgroup(waiting_site(m, warp).in)) {
        settle_warp(m, warp, waiting_site(m, warp));
        return;
    }
    const Instruction *ran =
        settle_warpgroup(m, warp->block, warp->index - warp->index % WARPGROUP_WARPS);
    if (!ran || ran->opcode != PTX_SET_REGISTERS) return;
    for (unsigned first = 0; first < m->warp_count; first += WARPGROUP_WARPS)
        settle_warpgroup(m, warp->block, first);
}

void sim_blame_aligned(const Machine *m, const Cluster *cluster, Finding *deadlock) {
    for (uint32_t i = 0; i < cluster_warps(m); i++) {
        const Warp *warp = warp_at(m, cluster, i);
        if (!warp->at_aligned) continue;
        Site held = waiting_site(m, warp);
        if (deadlock->sites[0].in != held.in) deadlock->sites[1] = deadlock->sites[0];
        deadlock->sites[0] = held;
        deadlock->problem =
            held.in->opcode == PTX_SET_REGISTERS
                ? "setmaxnreg waits for registers that no warpgroup gives up, or for its own "
                  "threads"
                : "threads wait for the rest of their warp or warpgroup, which never comes";
        return;
    }
}
