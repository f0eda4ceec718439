/* What the alias check, the verdict and the repairs have in common. A read races with an update if
 * nothing in the plan puts it before the store, and it may touch the same byte. Every race is
 * repaired. Whether an update is a hazard is a separate question, about the graph: see
 * docs/aliasing.md. */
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

/* Sets plan->verdicts anew, each with its write and the reads that may race in some call. */
void judge_updates(Plan *plan);
/* Restricts the plan to the calls in which the read misses the write or, without `misses`, meets
 * it. */
void rely_on(Plan *plan, const Site *read, const Site *write, bool misses);
/* Whether a read that races is in a later kernel than the store. */
bool is_read_later(const Verdict *verdict);

/* motion.c. A motion maps the iteration that reads an element to the one that writes it. */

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
/* Divides each kernel's shared memory among its semaphores. If some do not fit, it takes their
 * repair away and gives one of them, and must be called again. Otherwise it gives NULL. */
Verdict *share_scratch(Plan *plan);

/* choose.c: gives each update that races a repair, and marks the nests and reads that it
 * changes. */
void choose_repairs(Plan *plan);

/* The domain of `read`'s nest, without the axes that the read does not depend on. */
Shape saved_shape(const Plan *plan, const LoopNest *nest, const Access *read);

#endif
