/* How an intrinsic uses Blackwell's tensor memory. It declares its regions, and the steps that
 * touch them. planner.h checks those and lays them out, and the kernel takes every offset and
 * descriptor from the result. */
#ifndef FW_KERNELS_TMEM_TMEM_H
#define FW_KERNELS_TMEM_TMEM_H

#include "ir/dtype.h"
#include "support/text.h"

enum {
    TMEM_LANES = 128,
    TMEM_COLUMNS = 512,
    TMEM_MAX_STEPS = 32,
    SLAB_PITCH = 128, /* bytes: a row of a slab in shared memory, which is also its swizzle */
    MMA_DEPTH = 16
};

/* Whether a product's operand is dense along the axis that is summed over, or along the other. */
typedef enum { MAJOR_K, MAJOR_MN } Major;

typedef struct {
    bool packed; /* in tensor memory: two halves to a cell */
    Major major;
    int pitch; /* in shared memory: the bytes between rows */
} TileLayout;

/* A matrix whose `columns` are dense. Regions of one name are an array to the kernel, and follow
 * each other, as do steps. */
typedef struct {
    const char *name;
    DType dtype;
    int rows, columns;
    TileLayout layout; /* as it is written */
    int stages;        /* 0 in tensor memory. Else TMA fills so many copies in shared memory */
    bool carried;      /* it lives from each round into the next */
    bool pinned;       /* `start` is given */
    /* The planner's. In tensor memory these count columns, and otherwise bytes. */
    int start, size;
} Region;

typedef struct {
    const Region *region;
    TileLayout layout; /* as it is read */
    /* The planner's: for each MMA_DEPTH terms, the column or the descriptor moves on by `step`, and
     * after `run` of them starts again `leap` further on. A descriptor counts from its stage. */
    uint64_t first;
    int step, run, leap;
} Factor;

typedef enum { TMEM_PRODUCT, TMEM_LOAD, TMEM_STORE } TmemAction;

/* A step lives in a round, and is asynchronous. Nothing but its waits orders it after another,
 * unless both are products into one region. */
typedef struct {
    const char *name;
    TmemAction action;
    const Region *region; /* that it loads, stores, or sums into */
    Factor a, b;          /* of a product. A load has its layout in `a` */
    /* A bit for each step whose end it waits for, in its own round and in the one before. */
    uint32_t awaits, awaits_earlier;
    bool last; /* it runs only in the last round */
    /* The planner's, for a product. */
    uint32_t instruction;
    int depth;
} TmemStep;

typedef struct {
    VEC(Region *) regions;
    VEC(TmemStep *) steps;  /* a region's writer comes before its readers */
    bool repeats;           /* there may be more than one round */
    int allocation;         /* in columns; the planner chooses it if it is 0 */
    int used, shared_bytes; /* the planner's */
} Tmem;

Region *tmem_add_region(Context *cx, Tmem *tmem, Region region);
/* Gives the step's bit. */
uint32_t tmem_add_step(Context *cx, Tmem *tmem, TmemStep step);
/* The bit of the step that will be added after so many others. */
static inline uint32_t tmem_later_step(const Tmem *tmem, uint32_t others) {
    return (uint32_t)1 << (tmem->steps.count + others);
}

/* Like "scores[1]", or "scores" if there is only one. */
const char *tmem_region_name(Context *cx, const Tmem *tmem, const Region *region);
const char *tmem_step_name(Context *cx, const Tmem *tmem, const TmemStep *step);

/* Once it is planned: the C++ for `struct Plan`, as tcgen05.cuh describes it. */
void tmem_print_struct(Text *text, const Tmem *tmem);
/* Likewise, the column map and the descriptors, for people. */
void tmem_print_map(Text *text, const Tmem *tmem);

#endif
