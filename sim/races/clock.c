/* Vector clocks as Patricia tries: see clock.h. */
#include "sim/races/clock.h"

struct Clock {
    uint64_t prefix; /* a leaf's key, or the bits above `bit` that a branch's keys share */
    uint64_t bit;    /* the one that chooses a child; 0 in a leaf */
    Clock *child[2];
    uint32_t time, references;
};

static Clock *retain(Clock *clock) {
    if (clock) clock->references++;
    return clock;
}

static void release(ClockPool *pool, Clock *clock) {
    if (!clock || --clock->references > 0) return;
    release(pool, clock->child[0]);
    release(pool, clock->child[1]);
    clock->child[0] = pool->unused;
    pool->unused = clock;
}

/* Takes over the references to the children. */
static Clock *make(ClockPool *pool, Clock value) {
    Clock *clock = pool->unused ? pool->unused : NEW(pool->cx, Clock);
    pool->unused = clock->child[0];
    *clock = value;
    clock->references = 1;
    return clock;
}

static uint64_t bits_above(uint64_t key, uint64_t bit) { return key & ~(2 * bit - 1); }

static bool has_children(const Clock *clock, Clock *const child[2]) {
    return clock->child[0] == child[0] && clock->child[1] == child[1];
}

/* Returns a new reference. Where the two are equal it keeps b's nodes, so that a clock that
 * follows another comes to share with it. */
static Clock *join(ClockPool *pool, Clock *a, Clock *b) {
    if (!a || a == b) return retain(b);
    if (!b) return retain(a);
    Clock *upper = a->bit > b->bit ? a : b, *lower = upper == a ? b : a;
    Clock result = {upper->prefix, upper->bit, .time = 0};
    if (a->bit == b->bit && a->prefix == b->prefix) {
        if (!a->bit) return retain(a->time > b->time ? a : b);
        for (int side = 0; side < 2; side++)
            result.child[side] = join(pool, a->child[side], b->child[side]);
    } else if (upper->bit > lower->bit && bits_above(lower->prefix, upper->bit) == upper->prefix) {
        bool side = lower->prefix & upper->bit;
        result.child[side] =
            upper == a ? join(pool, a->child[side], b) : join(pool, a, b->child[side]);
        result.child[!side] = retain(upper->child[!side]);
    } else {
        result.bit = (uint64_t)1 << (63 - __builtin_clzll(a->prefix ^ b->prefix));
        result.prefix = bits_above(a->prefix, result.bit);
        bool side = a->prefix & result.bit;
        result.child[side] = retain(a);
        result.child[!side] = retain(b);
    }
    Clock *same = has_children(b, result.child) ? b : has_children(a, result.child) ? a : NULL;
    if (!same) return make(pool, result);
    result.child[0]->references--; /* `same` still holds them */
    result.child[1]->references--;
    return retain(same);
}

uint32_t vclock_time(const Clock *clock, uint64_t key) {
    while (clock && clock->bit) clock = clock->child[(key & clock->bit) != 0];
    return clock && clock->prefix == key ? clock->time : 0;
}

Clock *vclock_from(Clock *clock, uint64_t least) {
    while (clock && clock->prefix < least) clock = clock->bit & least ? clock->child[1] : NULL;
    return clock;
}

void vclock_assign(ClockPool *pool, Clock **clock, Clock *other) {
    retain(other);
    release(pool, *clock);
    *clock = other;
}

void vclock_join(ClockPool *pool, Clock **clock, Clock *other) {
    if (!other || other == *clock) return;
    Clock *joined = join(pool, *clock, other);
    release(pool, *clock);
    *clock = joined;
}

void vclock_advance(ClockPool *pool, Clock **clock, uint64_t key, uint32_t time) {
    Clock *leaf = make(pool, (Clock){.prefix = key, .time = time});
    vclock_join(pool, clock, leaf);
    release(pool, leaf);
}
