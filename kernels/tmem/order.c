/* Which steps end before which start. PTX orders two products that have one accumulator and shape.
 * All else takes a wait, even a product's read of its first operand and a later one's write there.
 * Rounds are alike, so two show every case. */
#include "kernels/tmem/planner.h"

typedef struct {
    int round;
    uint32_t number;
} Turn;

static int bit_of(Turn turn) { return turn.round * TMEM_MAX_STEPS + (int)turn.number; }

/* Without repeats there is only round 1. */
static bool runs(const Tmem *tmem, Turn turn) {
    return turn.round == 1 || (tmem->repeats && !tmem->steps.items[turn.number]->last);
}

/* In the order of the program, from {-1}. */
static bool next_turn(const Tmem *tmem, Turn *turn) {
    do {
        if (turn->round < 0 || ++turn->number == tmem->steps.count)
            *turn = (Turn){turn->round + 1, 0};
    } while (turn->round < 2 && !runs(tmem, *turn));
    return turn->round < 2 && tmem->steps.count > 0;
}

#define FOR_EACH_TURN(turn, tmem) for (Turn turn = {-1, 0}; next_turn(tmem, &(turn));)

static bool follows(const Tmem *tmem, Turn turn, Turn other) {
    const TmemStep *step = tmem->steps.items[turn.number], *first = tmem->steps.items[other.number];
    uint32_t awaits = other.round == turn.round  ? step->awaits
                      : other.round < turn.round ? step->awaits_earlier
                                                 : 0;
    return (awaits >> other.number & 1) ||
           (bit_of(other) < bit_of(turn) && step->action == TMEM_PRODUCT &&
            first->action == TMEM_PRODUCT && step->region == first->region);
}

StepOrder order_steps(const Tmem *tmem) {
    StepOrder order = {tmem, {0}};
    for (bool grew = true; grew;) {
        grew = false;
        FOR_EACH_TURN(turn, tmem) {
            uint64_t *ended = &order.ended[bit_of(turn)], before = *ended;
            FOR_EACH_TURN(other, tmem) {
                if (follows(tmem, turn, other))
                    *ended |= order.ended[bit_of(other)] | (uint64_t)1 << bit_of(other);
            }
            grew |= *ended != before;
        }
    }
    return order;
}

static bool touches(const TmemStep *step, const Region *region) {
    return step->region == region || step->a.region == region || step->b.region == region;
}

/* NULL if every use of `first` that comes before a use of `second` has ended by then, unless both
 * read one region. Within a round, two regions come in the order given. */
static const char *find_gap(Context *cx, const StepOrder *order, const Region *first,
                            const Region *second, bool in_one_round) {
    const Tmem *tmem = order->tmem;
    FOR_EACH_TURN(late, tmem) {
        FOR_EACH_TURN(early, tmem) {
            const TmemStep *a = tmem->steps.items[early.number],
                           *b = tmem->steps.items[late.number];
            bool comes_first =
                early.round < late.round || (early.round == late.round && in_one_round &&
                                             (first != second || early.number < late.number));
            if (!comes_first || !touches(a, first) || !touches(b, second) ||
                (first == second && !step_writes(a, first) && !step_writes(b, first)) ||
                order->ended[bit_of(late)] >> bit_of(early) & 1)
                continue;
            return context_format(cx, "no wait puts %s after %s%s", tmem_step_name(cx, tmem, b),
                                  tmem_step_name(cx, tmem, a),
                                  early.round < late.round ? " of the round before" : "");
        }
    }
    return NULL;
}

const char *check_waits(Context *cx, const StepOrder *order) {
    const Tmem *tmem = order->tmem;
    FOR_EACH_TURN(turn, tmem) {
        if (order->ended[bit_of(turn)] >> bit_of(turn) & 1)
            return context_format(cx, "%s waits for itself",
                                  tmem_step_name(cx, tmem, tmem->steps.items[turn.number]));
    }
    FOR_EACH (region, tmem->regions) {
        const char *gap = (*region)->stages ? NULL : find_gap(cx, order, *region, *region, true);
        if (gap)
            return context_format(cx, "%s, and both use %s", gap,
                                  tmem_region_name(cx, tmem, *region));
    }
    return NULL;
}

static const char *find_gap_between(Context *cx, const StepOrder *order, const Region *first,
                                    const Region *second) {
    const char *gap = find_gap(cx, order, first, second, true);
    return gap ? gap : find_gap(cx, order, second, first, false);
}

const char *keeps_apart(Context *cx, const StepOrder *order, const Region *a, const Region *b) {
    if (a->carried || b->carried)
        return context_format(cx, "%s lives through every round",
                              tmem_region_name(cx, order->tmem, a->carried ? a : b));
    return find_gap_between(cx, order, b, a) ? find_gap_between(cx, order, a, b) : NULL;
}
