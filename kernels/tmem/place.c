/* Gives each region of tensor memory the first columns that hold nothing live at the same time. */
#include "kernels/tmem/planner.h"

/* PTX states no alignment of columns. These are what kernels that have run on a GPU keep to. */
enum { LEAST_ALIGNMENT = 4, PRODUCT_ALIGNMENT = 32 };
enum { LEAST_ALLOCATION = 32, MOST_SHARED_BYTES = 226 * 1024 };

typedef struct {
    Context *cx;
    Tmem *tmem;
    StepOrder order;
    VEC(const Region *) placed;
} Placer;

static int end_of(const Region *region) { return region->start + region->size; }

/* The first of those placed whose columns it cannot share, and does. */
static const Region *find_clash(const Placer *p, const Region *region) {
    FOR_EACH (entry, p->placed) {
        const Region *other = *entry;
        if (region->start < end_of(other) && other->start < end_of(region) &&
            keeps_apart(p->cx, &p->order, other, region))
            return other;
    }
    return NULL;
}

static int alignment_of(const Tmem *tmem, const Region *region) {
    FOR_EACH (step, tmem->steps) {
        if ((*step)->action == TMEM_PRODUCT &&
            ((*step)->region == region || (*step)->a.region == region))
            return PRODUCT_ALIGNMENT;
    }
    return LEAST_ALIGNMENT;
}

static const char *place(Placer *p, Region *region) {
    int alignment = alignment_of(p->tmem, region);
    const char *name = tmem_region_name(p->cx, p->tmem, region);
    if (!region->pinned) region->start = 0;
    if (region->start % alignment)
        return context_format(p->cx, "%s must start at a multiple of %d columns, and not at %d",
                              name, alignment, region->start);
    for (const Region *other; (other = find_clash(p, region));) {
        if (region->pinned)
            return context_format(
                p->cx, "%s (columns %d-%d) and %s (%d-%d) overlap while both are live: %s",
                tmem_region_name(p->cx, p->tmem, other), other->start, end_of(other) - 1, name,
                region->start, end_of(region) - 1, keeps_apart(p->cx, &p->order, other, region));
        region->start = (end_of(other) + alignment - 1) / alignment * alignment;
    }
    if (end_of(region) > p->tmem->used) p->tmem->used = end_of(region);
    VEC_PUSH(p->cx, p->placed, region);
    return NULL;
}

static const char *too_many_columns(const Placer *p) {
    Text text = {.cx = p->cx};
    text_printf(&text, "it needs %d columns, and there are %d:", p->tmem->used, TMEM_COLUMNS);
    FOR_EACH (region, p->placed) {
        text_printf(&text, "%s %d for %s", region == p->placed.items ? "" : ",", (*region)->size,
                    tmem_region_name(p->cx, p->tmem, *region));
    }
    return text_string(&text);
}

static const char *allocate(const Placer *p) {
    Tmem *tmem = p->tmem;
    if (tmem->used > TMEM_COLUMNS) return too_many_columns(p);
    int least = LEAST_ALLOCATION, given = tmem->allocation;
    while (least < tmem->used) least *= 2;
    if (given == 0) tmem->allocation = least;
    if (given == 0 || (given >= least && given <= TMEM_COLUMNS && (given & (given - 1)) == 0))
        return NULL;
    return context_format(
        p->cx,
        "an allocation is a power of two from 32 to 512 columns, so the %d in use "
        "need %d, not %d",
        tmem->used, least, given);
}

const char *plan_tmem(Context *cx, Tmem *tmem) {
    Placer p = {cx, tmem, .order = order_steps(tmem)};
    const char *problem = check_declaration(cx, tmem);
    if (!problem) problem = check_layouts(cx, tmem);
    if (!problem) problem = check_waits(cx, &p.order);
    for (int pinned = 1; pinned >= 0; pinned--) {
        FOR_EACH (region, tmem->regions) {
            if (!problem && !(*region)->stages && (*region)->pinned == pinned)
                problem = place(&p, *region);
        }
    }
    if (!problem) problem = allocate(&p);
    if (problem) return problem;
    /* A tile is whole groups of 8 rows, so each starts where the swizzle's pattern does. */
    FOR_EACH (region, tmem->regions) {
        if (!(*region)->stages) continue;
        (*region)->start = tmem->shared_bytes;
        tmem->shared_bytes += (*region)->stages * (*region)->size;
    }
    if (tmem->shared_bytes > MOST_SHARED_BYTES)
        return context_format(cx, "its tiles take %d bytes of shared memory, and have room for %d",
                              tmem->shared_bytes, MOST_SHARED_BYTES);
    describe_products(tmem);
    return NULL;
}
