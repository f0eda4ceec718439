/* Whether a read and a write touch one byte. */
#ifndef FW_IR_INDEX_COLLIDE_H
#define FW_IR_INDEX_COLLIDE_H

#include "ir/index/access.h"

/* The element of a tensor that each iteration of a loop reaches, where `guard` holds. */
typedef struct {
    const Shape *domain, *shape; /* of the loop, and of the tensor */
    const Index *index;
    const Guard *guard;
    Expr address, offset;    /* of the tensor, and from there to the element; in elements */
    int bytes, misalignment; /* of an element, and what `address` leaves out */
} AccessMap;

enum { READER, WRITER };

typedef struct {
    AccessMap sides[2];
    bool same_tensor; /* so that coordinates can be compared, and not only addresses */
    /* If both are in one loop, two iterations count only if they differ along one of these axes. */
    bool one_loop;
    Axes unordered;
} AccessPair;

typedef enum {
    MEET_NEVER,
    MEET_UNKNOWN, /* the solver gave up */
    MEET_PERHAPS, /* with some indices from a tensor, or at some sizes */
    MEET_SURELY
} Meeting;

typedef struct {
    int64_t iterations[2][MAX_RANK]; /* by side */
} Collision;

/* In the call that `symbols` describes. Iterations of one loop must also be `gap` or more apart in
 * row-major order. `collision` may be NULL. Any thread may ask, with a context of its own. */
Meeting meet_in_call(Context *cx, const AccessPair *pair, const int64_t *symbols, int64_t gap,
                     Collision *collision);
/* At any sizes. `pool` is that of the pair's expressions. */
Meeting meet_in_any_call(Exprs *pool, const AccessPair *pair);

#endif
