/* The dependence test: can this access meet that one? It is asked of whole buffers, by the passes
 * that move nests, and of elements, by the alias check. Both see inputs that overlap. */
#ifndef FW_PASSES_LOOPS_DEPEND_H
#define FW_PASSES_LOOPS_DEPEND_H

#include "passes/loops/loops.h"

/* Whether they may have bytes in common. */
bool buffers_overlap(const Plan *plan, const Buffer *a, const Buffer *b);
/* Whether their elements share memory exactly where their coordinates are equal. */
bool same_tensor(const Plan *plan, const Buffer *a, const Buffer *b);

/* Buffers. `Effects` lists when each is read and written. All zeros is an empty one. */

/* When a nest runs. Each pass numbers times in its own way, from 1 up. A struct that begins with
 * one can be found again from the lists below. */
typedef struct {
    int64_t time;
    bool gone; /* the nest has been taken out, and no longer counts */
} Timestamp;

typedef VEC(Timestamp *) Timestamps;

/* When one buffer is read and written. */
typedef struct {
    Timestamps reads, writes; /* each once, in the order in which they were added */
    uint32_t stores;
} Uses;

/* Of this very buffer, and not of those that overlap it. */
Uses *uses_of(const Plan *plan, Effects *effects, uint32_t buffer);
/* Notes all the nest's accesses. */
void effects_add(const Plan *plan, Effects *effects, const LoopNest *nest, Timestamp *when);
/* Notes one. `when` may be NULL where only stores_over will be asked. */
void effects_add_one(const Plan *plan, Effects *effects, const Buffer *buffer, bool writes,
                     Timestamp *when);
/* The latest time, below `before`, at which the buffer's memory is written or, for a store, also
 * read. It is 0 if there is none. */
int64_t last_conflict(const Plan *plan, const Effects *effects, const Buffer *buffer,
                      bool for_store, int64_t before);
/* The latest time that one of the nest's accesses must follow, or 0. */
int64_t must_follow(const Plan *plan, const Effects *effects, const LoopNest *nest);
/* How many stores reach the buffer's memory. */
uint32_t stores_over(const Plan *plan, const Effects *effects, const Buffer *buffer);
/* The same for one nest, whose stores must not change afterwards. */
uint32_t nest_stores_over(const Plan *plan, const LoopNest *nest, const Buffer *buffer);

/* Elements */

/* The question for the solver. If both sites are in one nest, only iterations that nothing orders
 * count. */
AccessPair pair_of(const Plan *plan, const Site *read, const Site *write);
/* Whether the two touch one byte: in any call, or else in the one that the plan is for. */
Meeting sites_meet(const Plan *plan, const Site *read, const Site *write, bool in_any_call);

#endif
