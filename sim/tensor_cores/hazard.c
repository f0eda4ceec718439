/* Guards the registers of wgmmas. A wgmma.fence must come between another instruction's use of one
 * and the wgmma, and a wait between the wgmma and the next such use.
 *
 * Compilers put movs around these registers, which only rename them and which ptxas removes. So a
 * mov is no use of its source: its result takes over the source's state. */
#include "sim/machine.h"

#include <string.h>

typedef enum { ROLE_NONE, ROLE_FACTOR, ROLE_ACCUMULATOR, ROLE_RENAMED_ACCUMULATOR } Role;

typedef struct {
    const Instruction *in; /* NULL for none */
    uint32_t fences;       /* how many its warp had run */
} Touch;

struct RegisterUse {
    Touch write, read;
    const Instruction *wgmma; /* the latest that had it in `role` */
    uint32_t group;
    Role role;
};

void sim_reset_register_uses(Machine *m, Warp *warp) {
    if (!warp->register_uses)
        warp->register_uses = NEW_ARRAY(&m->cx, RegisterUse, m->kernel->row_count);
    memset(warp->register_uses, 0, m->kernel->row_count * sizeof(RegisterUse));
    warp->wgmma_fences = warp->wgmma_groups = warp->finished_wgmma_groups = 0;
}

/* NULL for a constant, and for a special register. */
static RegisterUse *use_of(const Warp *warp, Slot slot) {
    return slot & SLOT_CONSTANT || slot < ROW_FIRST_DECLARED ? NULL : &warp->register_uses[slot];
}

static Role role_in_flight(const Warp *warp, const RegisterUse *use) {
    return use->group >= warp->finished_wgmma_groups ? use->role : ROLE_NONE;
}

static void report_in_flight(Machine *m, const Warp *warp, unsigned lane, const RegisterUse *use,
                             const Instruction *in) {
    sim_note_finding(
        m, (Finding){FW_SIM_REGISTER_IN_FLIGHT,
                     {site_of(warp, lane, use->wgmma), site_of(warp, lane, in)},
                     .problem = use->role == ROLE_FACTOR
                                    ? "a register of A is overwritten before a wait for its wgmma"
                                    : "an accumulator is used before a wait for its wgmma",
                     .blame = BLAME_FIRST});
}

/* To overwrite a mere copy of an accumulator does the wgmma no harm. */
static void check_overwrite(Machine *m, const Warp *warp, unsigned lane, const RegisterUse *use,
                            const Instruction *in) {
    Role role = role_in_flight(warp, use);
    if (role == ROLE_FACTOR || role == ROLE_ACCUMULATOR) report_in_flight(m, warp, lane, use, in);
}

static bool changes_nothing(const Warp *warp, const Instruction *mov, Lanes lanes) {
    if (mov->source_count != 1 || mov->result_count != 1) return false;
    for (EACH_LANE(lane, lanes))
        if ((uint32_t)(source_value(warp, mov, 0, lane) ^
                       warp->registers.rows[mov->results[0]][lane]))
            return false;
    return true;
}

static void watch_mov(Machine *m, Warp *warp, const Instruction *in, Lanes lanes) {
    RegisterUse moved = {0};
    for (unsigned i = 0; i < in->source_count; i++) {
        const RegisterUse *source = use_of(warp, in->sources[i]);
        if (!source) continue;
        if (source->write.fences >= moved.write.fences) moved.write = source->write;
        if (role_in_flight(warp, source) < ROLE_ACCUMULATOR) continue;
        moved =
            (RegisterUse){moved.write, {0}, source->wgmma, source->group, ROLE_RENAMED_ACCUMULATOR};
    }
    for (unsigned i = 0; i < in->result_count; i++) {
        RegisterUse *result = use_of(warp, in->results[i]);
        if (!result) continue;
        if (!moved.role && role_in_flight(warp, result) == ROLE_FACTOR &&
            changes_nothing(warp, in, lanes))
            continue;
        if (!moved.role) check_overwrite(m, warp, first_lane(lanes), result, in);
        *result = moved;
    }
}

void sim_watch_registers(Machine *m, Warp *warp, const Instruction *in, Lanes lanes) {
    if (in->renames) {
        watch_mov(m, warp, in, lanes);
        return;
    }
    Touch touch = {in, warp->wgmma_fences};
    for (const Instruction *part = in; part <= in + in->sides; part++) {
        for (unsigned i = 0; i < part->source_count; i++) {
            RegisterUse *source = use_of(warp, part->sources[i]);
            if (!source) continue;
            if (role_in_flight(warp, source) >= ROLE_ACCUMULATOR)
                report_in_flight(m, warp, first_lane(lanes), source, in);
            source->read = touch;
        }
    }
    for (unsigned i = 0; i < in->result_count; i++) {
        RegisterUse *result = use_of(warp, in->results[i]);
        if (!result) continue;
        check_overwrite(m, warp, first_lane(lanes), result, in);
        *result = (RegisterUse){.write = touch};
    }
}

/* Returns the instruction that has touched the register since the last fence, or NULL. */
static const Instruction *claim(Machine *m, Warp *warp, const Instruction *wgmma, Slot slot,
                                Role role) {
    RegisterUse *use = use_of(warp, slot);
    if (!use) return NULL;
    /* Wgmmas may share A, and those of one shape may accumulate in turn. */
    Role held = role_in_flight(warp, use);
    bool shares = role == ROLE_FACTOR ? held == ROLE_FACTOR
                                      : held >= ROLE_ACCUMULATOR && accumulator_count(use->wgmma) ==
                                                                        accumulator_count(wgmma);
    if (held && !shares) report_in_flight(m, warp, 0, use, wgmma);
    const Instruction *unfenced = use->write.fences == warp->wgmma_fences ? use->write.in : NULL;
    if (!unfenced && role == ROLE_ACCUMULATOR && use->read.fences == warp->wgmma_fences)
        unfenced = use->read.in;
    *use = (RegisterUse){.wgmma = wgmma, .group = warp->wgmma_groups, .role = role};
    return unfenced;
}

void sim_claim_registers(Machine *m, Warp *warp, const Instruction *wgmma) {
    const Instruction *unfenced = NULL;
    unsigned factors = has_a_in_registers(wgmma) ? 4 : 0;
    for (unsigned i = 0; i < factors + accumulator_count(wgmma); i++) {
        const Instruction *found =
            i < factors ? claim(m, warp, wgmma, wgmma->sources[WGMMA_A + i], ROLE_FACTOR)
                        : claim(m, warp, wgmma, wgmma->accumulators[i - factors], ROLE_ACCUMULATOR);
        if (!unfenced) unfenced = found;
    }
    if (warp->wgmma_fences == 0)
        sim_note_problem(m, FW_SIM_MISSING_WGMMA_FENCE, site_of(warp, 0, wgmma),
                         "no wgmma.fence comes before this wgmma");
    else if (unfenced)
        sim_note_finding(
            m, (Finding){FW_SIM_MISSING_WGMMA_FENCE,
                         {site_of(warp, 0, unfenced), site_of(warp, 0, wgmma)},
                         .problem = "no wgmma.fence comes between these uses of a register"});
}
