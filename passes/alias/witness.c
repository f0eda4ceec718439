/* Turns a collision that the solver finds into the elements on both sides. */
#include "passes/alias/witness.h"

#include "passes/alias/alias.h"

#include <string.h>

enum { MOST_LANES = 16 };

static Touch touch_at(const Plan *plan, const Site *site, const int64_t *iteration) {
    Touch touch = {.site = *site};
    memcpy(touch.iteration, iteration, sizeof touch.iteration);
    for (int axis = 0; axis < site->access->buffer->shape.rank; axis++) {
        Tape tape = {0};
        uint32_t slot = tape_add(plan->cx, &tape, site->access->index.at[axis]);
        int64_t *slots = NEW_ARRAY(plan->cx, int64_t, tape.steps.count);
        tape_run(&tape, plan->signature.layout.symbols, iteration, slots);
        touch.element[axis] = slots[slot];
    }
    return touch;
}

Witness find_witness(const Plan *plan, const Verdict *verdict) {
    for (int far = 1; far >= 0 && !verdict->unjudged; far--) {
        FOR_EACH (read, verdict->racing) {
            Collision collision = {0};
            const AccessPair pair = pair_of(plan, read, &verdict->write);
            if (meet_in_call(plan->cx, &pair, plan->signature.layout.symbols, far ? MOST_LANES : 1,
                             &collision) == MEET_SURELY)
                return (Witness){touch_at(plan, read, collision.iterations[READER]),
                                 touch_at(plan, &verdict->write, collision.iterations[WRITER]),
                                 true, far};
        }
    }
    return (Witness){.read.site = verdict->racing.items[0], .write.site = verdict->write};
}
