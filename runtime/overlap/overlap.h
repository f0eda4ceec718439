/* Whether tensors share bytes. The answers are exact: interleaved views do not overlap. */
#ifndef FW_RUNTIME_OVERLAP_OVERLAP_H
#define FW_RUNTIME_OVERLAP_OVERLAP_H

#include "runtime/call/view.h"

typedef enum { SHARED_NONE, SHARED_SOME, SHARED_UNKNOWN } Sharing;

/* These two take a bounded time, and so may not know. Each view reaches less than MAX_REACH
 * bytes. */
Sharing views_share(const View *a, const View *b);
Sharing view_repeats(const View *view);

static inline int64_t common_divisor(int64_t a, int64_t b) {
    return b == 0 ? a : common_divisor(b, a % b);
}

/* sweep.c */

typedef struct {
    uint32_t first, second; /* the lower position first */
} Pair;

typedef VEC(Pair) Pairs;

/* In order, the pairs that lie close: no others can share a byte. It skips NULL. */
Pairs nearby_views(Context *cx, const View *const *views, uint32_t count);
/* Only the pairs in which one view is `written`, so that any number of readers may share a tensor.
 */
Pairs nearby_writes(Context *cx, const View *const *views, const bool *written, uint32_t count);

/* Whether a pair that lies close passes the test. It keeps no list, and stops at the first. */
typedef bool PairTest(Context *cx, Pair pair, void *user);
bool any_nearby(Context *cx, const View *const *views, uint32_t count, PairTest *test, void *user);

#endif
