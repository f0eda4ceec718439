/* Vector clocks, as immutable maps from a key to a time. NULL is the empty one.
 *
 * A clock is a binary trie that shares its unchanged branches with the clocks that it came from.
 * A join skips what two clocks share, so a chain of n releases costs n log n, not n squared.
 * Nodes are counted: each variable that holds a clock owns one reference. */
#ifndef FW_SIM_RACES_CLOCK_H
#define FW_SIM_RACES_CLOCK_H

#include "support/context.h"

typedef struct Clock Clock;

typedef struct {
    Context *cx;
    Clock *unused;
} ClockPool;

/* 0 if the clock lacks the key. */
uint32_t vclock_time(const Clock *clock, uint64_t key);
/* The part with keys from `least` on, which is 2^63 less a power of two. It is borrowed. */
Clock *vclock_from(Clock *clock, uint64_t least);
/* Makes *clock at least `time` at `key`. Keys are below 2^63. */
void vclock_advance(ClockPool *pool, Clock **clock, uint64_t key, uint32_t time);
/* Makes *clock at least `other` everywhere. */
void vclock_join(ClockPool *pool, Clock **clock, Clock *other);
void vclock_assign(ClockPool *pool, Clock **clock, Clock *other);

#endif
