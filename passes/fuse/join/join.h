/* Joining. Each reduction starts in a kernel of its own. A group is some nests, its members, that
 * go over the same rows. It becomes one nest, which reads those rows once, and runs where the last
 * member did.
 *
 * That moves reads later, so it is done only where each read still comes before any store that it
 * meets. */
#ifndef FW_PASSES_FUSE_JOIN_JOIN_H
#define FW_PASSES_FUSE_JOIN_JOIN_H

#include "passes/loops/copy.h"
#include "passes/schedule/reduction.h"

typedef struct Item Item;
typedef VEC(Item *) Items;

/* A kernel, in a list that others can be put into. */
typedef struct Slot {
    Kernel *kernel;
    int64_t time;   /* rises along the list */
    Items items;    /* its nests */
    Items siblings; /* reductions of one shape that were made together with its own */
    struct Slot *before, *after;
} Slot;

/* A nest, and where it runs. */
struct Item {
    Timestamp
        when; /* first, so that the Effects can list items. It is gone once it joins a group */
    LoopNest *nest;
    Slot *slot;
    bool movable;   /* it can join a group, and has not */
    uint32_t tried; /* by the group with this number */
};

typedef struct {
    Plan *plan;
    Effects effects;
    uint32_t groups;
} Joiner;

static inline Uses *uses_in(Joiner *joiner, const Buffer *buffer) {
    return uses_of(joiner->plan, &joiner->effects, buffer->id);
}

/* NULL unless exactly one nest writes the buffer. */
static inline Item *only_writer(Joiner *joiner, const Buffer *buffer) {
    const Timestamps *writes = &uses_in(joiner, buffer)->writes;
    return writes->count == 1 ? (Item *)writes->items[0] : NULL;
}

/* What a group may take in. Each is tried if the one before gives no schedule. */
typedef enum {
    JOIN_COLUMNS, /* also reductions across its rows */
    JOIN_ROWS,    /* whatever needs a row again after a reduction */
    JOIN_MAXIMA,  /* only a sum that needs a max, as softmax's does */
    JOIN_SIBLINGS /* only reductions that need no other, and work that is once for each row */
} Reach;

typedef struct {
    Item *item;
    Grain grain;  /* of what it stores */
    Point point;  /* its iteration, for each of the group's */
    Rewrite *map; /* likewise for its expressions */
    bool stored;  /* something outside the group needs what it makes */
} Member;

enum {
    MAX_MEMBERS = 24,
    NEAREST_READERS = 32 /* of a buffer, among which siblings are sought */
};

typedef struct {
    Joiner *joiner;
    const Slot *slot;  /* which it runs just before */
    const Item *model; /* the reduction or scan whose rows it has */
    Reach reach;
    Shape domain;
    Axes reduced;
    int8_t order[MAX_RANK];
    Member members[MAX_MEMBERS]; /* users before what they use */
    int count;
    bool has_columns, needs_rows;
} Group;

/* Such a group has only scans and elementwise work, and takes one pass over rows of any length. */
static inline bool streams_scans(const Group *group) {
    return group->reach > JOIN_ROWS && is_scan(nest_reduction(group->model->nest));
}

/* group.c: gathers a group round `seed`, which is the reduction `model` or reads it. False if that
 * leaves the two apart. */
bool gather_group(Group *group, Joiner *joiner, Item *seed, const Item *model, Reach reach);

/* merge.c: the group as one nest. If it is `streamed`, NULL where one reduction needs another. */
LoopNest *merge_group(const Group *group, bool streamed);

#endif
