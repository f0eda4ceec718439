/* What the alias check and the repairs share. */
#ifndef FW_PASSES_ALIAS_ALIAS_H
#define FW_PASSES_ALIAS_ALIAS_H

#include "passes/passes.h"

/* The updates whose inputs may have bytes in common with the buffer. */
static inline UpdateNumbers writers_of(const Plan *plan, const Buffer *buffer) {
    return buffer->kind == BUFFER_INPUT ? plan->signature.writers[buffer->id] : (UpdateNumbers){0};
}

/* owner.c */

/* The update that writes, in each iteration of this domain, the very element that `read` reads in
 * it, or NO_UPDATE. Destinations are disjoint, so no other update touches what such a read sees. */
int read_owner(const Plan *plan, const Shape *domain, const Access *read);

/* check.c */

/* Sets plan->verdicts anew: each has its write, and the reads that may race with it in some call.
 */
void judge_updates(Plan *plan);
/* Has the plan serve only calls in which the read misses the write, or only those in which not. */
void rely_on(Plan *plan, const Site *read, const Site *write, bool misses);
/* Whether a read that races is in a later kernel than the store. */
bool is_read_later(const Verdict *verdict);

/* motion.c: how the iteration that writes an element lies to the one that reads it. */

typedef struct {
    Index writer; /* in terms of the reader; NULL on an axis where indices decide */
    Axes moved;   /* where the two may differ */
} Motion;

/* For a read in the update's own domain. False if their buffers' elements cannot be compared. */
bool find_motion(Plan *plan, const Shape *domain, const Access *read, const Update *update,
                 Motion *motion);
/* False unless the motion is its own inverse. */
bool find_mirror(Plan *plan, const Shape *domain, const Motion *motion, Mirror *mirror);
/* False unless the motion is a short shift. Gives the most that it moves along each axis. */
bool find_reach(Plan *plan, const Shape *domain, const Motion *motion, int16_t *reach);

/* semaphore.c */

/* Why the update's destination is too much for one block to store, or NULL. */
const char *semaphore_misfit(Plan *plan, const Verdict *verdict);
/* Why the update cannot take a semaphore beside the repairs chosen so far, or NULL. `notes` starts
 * empty, and serves until another kind of repair is chosen. */
const char *semaphore_obstacle(Plan *plan, const Verdict *verdict, Table *notes);
/* Sets the scratch that each semaphore needs. Takes the repair from those that a kernel has no room
 * for, and then gives one of them, and must be called again. Otherwise gives NULL. */
Verdict *share_scratch(Plan *plan);

/* choose.c: gives each hazard its repair, and marks the nests and reads that the repair changes. */
void choose_repairs(Plan *plan);

/* The domain of `read`'s nest, without the axes that the read does not depend on. */
Shape saved_shape(const Plan *plan, const LoopNest *nest, const Access *read);

#endif
