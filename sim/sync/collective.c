/* Instructions that the lanes of a mask run together: shuffles, votes, matches, reductions,
 * elections and warp barriers. Each waits until the mask's live lanes all wait at the same kind of
 * instruction with the same mask, though not always at the same one. Only the barrier orders
 * memory. */
#include "sim/arithmetic/numbers.h"
#include "sim/machine.h"

/* What a shuffle reads from a lane that takes no part. It is a NaN in every float type. */
#define UNDEFINED_VALUE UINT64_MAX

static Lanes member_mask(const Warp *warp, const Instruction *in, unsigned lane) {
    return (Lanes)source_value(warp, in, in->source_count - 1U, lane);
}

/* The lane that `lane` reads, or -1 if that is outside its segment. */
static int shuffle_source(const Warp *warp, const Instruction *in, int lane) {
    int operand = (int)(source_value(warp, in, 1, (unsigned)lane) & 31);
    uint64_t control = source_value(warp, in, 2, (unsigned)lane);
    int segment = (int)(control >> 8 & 31), start = lane & segment;
    int bound = start | ((int)(control & 31) & ~segment), source = start | (operand & ~segment);
    switch ((ShuffleKind)in->variant) {
    case SHUFFLE_UP: return lane - operand >= bound ? lane - operand : -1;
    case SHUFFLE_DOWN: source = lane + operand; break;
    case SHUFFLE_BUTTERFLY: source = lane ^ operand; break;
    case SHUFFLE_INDEX: break;
    }
    return source <= bound ? source : -1;
}

static Lanes lanes_holding(const uint64_t *values, Lanes group, uint64_t value) {
    Lanes holding = 0;
    for (EACH_LANE(lane, group)) holding |= (Lanes)(values[lane] == value) << lane;
    return holding;
}

static uint64_t vote_result(VoteKind kind, Lanes ayes, Lanes group) {
    switch (kind) {
    case VOTE_ALL: return ayes == group;
    case VOTE_ANY: return ayes != 0;
    case VOTE_UNIFORM: return ayes == group || ayes == 0;
    case VOTE_BALLOT: break;
    }
    return ayes;
}

/* `values` holds the first source of each lane in the group. */
static void finish_lane(Warp *warp, const Instruction *in, unsigned lane, const uint64_t *values,
                        Lanes group) {
    uint64_t result = values[first_lane(group)];
    bool flag = false;
    if (in->opcode == PTX_SHUFFLE) {
        int source = shuffle_source(warp, in, (int)lane);
        flag = source >= 0;
        result = !flag ? values[lane] : group >> source & 1 ? values[source] : UNDEFINED_VALUE;
    } else if (in->opcode == PTX_VOTE) {
        result = vote_result(in->variant, lanes_holding(values, group, 1), group);
    } else if (in->opcode == PTX_MATCH) {
        result = lanes_holding(values, group, values[lane]);
        flag = result == group;
        if (in->variant == MATCH_ALL && !flag) result = 0;
    } else if (in->opcode == PTX_REDUX) {
        /* The first float meets itself, which applies .abs to it. */
        for (EACH_LANE(other, in->type == PTX_F32 ? group : group & (group - 1)))
            result = sim_combine(in, result, values[other], false);
    } else if (in->opcode == PTX_ELECT) {
        result = first_lane(group);
        flag = lane == result;
    }
    warp->registers.rows[in->results[0]][lane] = result;
    warp->registers.rows[in->results[1]][lane] = flag;
}

static void run_together(Machine *m, Warp *warp, Lanes group) {
    uint64_t values[WARP_SIZE] = {0};
    for (EACH_LANE(lane, group)) {
        const Instruction *in = instruction_at(m, warp, lane);
        uint64_t value = source_value(warp, in, 0, lane);
        values[lane] =
            in->opcode == PTX_VOTE ? (value & 1) != in->predicate_negated : extend(in->type, value);
    }
    if (instruction_at(m, warp, first_lane(group))->opcode == PTX_WARP_BARRIER)
        order_meet(m, warp, &group, 1, NULL);
    for (EACH_LANE(lane, group)) {
        finish_lane(warp, instruction_at(m, warp, lane), lane, values, group);
        warp->pc[lane]++;
    }
    warp->at_collective &= ~group;
}

void sim_settle_collectives(Machine *m, Warp *warp) {
    for (Lanes left = warp->at_collective; left;) {
        unsigned leader = first_lane(left);
        const Instruction *in = instruction_at(m, warp, leader);
        Lanes mask = member_mask(warp, in, leader), group = 0;
        for (EACH_LANE(lane, left)) {
            const Instruction *own = instruction_at(m, warp, lane);
            if (own->opcode == in->opcode && own->variant == in->variant &&
                member_mask(warp, own, lane) == mask)
                group |= 1U << lane;
        }
        left &= ~group;
        if (group & ~mask)
            sim_note_problem(m, FW_SIM_DIVERGENT_BARRIER,
                             site_of(warp, first_lane(group & ~mask), in),
                             "a lane is not in the mask that it names");
        if (mask & warp->live & ~group) continue;
        sim_check_bypass(m, site_of(warp, leader, in), warp, mask & warp->all & ~warp->live);
        run_together(m, warp, group);
    }
}
