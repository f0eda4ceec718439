/* Layouts, and the descriptors that tell tcgen05.mma of them (PTX ISA, "Matrix Descriptors"). */
#include "kernels/tmem/planner.h"

enum { CELL_BYTES = 4, SLAB_COLUMNS = SLAB_PITCH / 2, MOST_COLUMNS = 256 };

typedef struct {
    Context *cx;
    const Tmem *tmem;
} Checker;

static const char *name_of(const Checker *c, const Region *region) {
    return tmem_region_name(c->cx, c->tmem, region);
}

static const char *packing_name(bool packed) { return packed ? "two to a cell" : "one to a cell"; }

static const char *major_name(Major major) { return major == MAJOR_K ? "K-major" : "MN-major"; }

static const char *size_region(const Checker *c, Region *region) {
    const TileLayout *layout = &region->layout;
    bool is_half = dtype_is(region->dtype, CLASS_HALF);
    const char *problem = NULL;
    if (region->stages) {
        region->size = region->rows * region->columns * 2;
        if (!is_half || region->rows % 8 || region->columns % SLAB_COLUMNS)
            problem = "a tile in shared memory takes halves, 8 rows and 64 columns at a time";
    } else {
        region->size = layout->packed ? region->columns / 2 : region->columns;
        if (region->rows != TMEM_LANES) problem = "a region has one row for each of 128 lanes";
        if (dtype_bytes(region->dtype) > CELL_BYTES) problem = "a cell has 32 bits";
        if (layout->packed && (!is_half || region->columns % 2))
            problem = "only pairs of halves can be packed";
    }
    return problem
               ? context_format(c->cx, "%s is %s[%d, %d], but %s", name_of(c, region),
                                dtype_name(region->dtype), region->rows, region->columns, problem)
               : NULL;
}

static const char *check_reader(const Checker *c, const TmemStep *step, const Region *region,
                                const TileLayout *read) {
    const TileLayout *written = &region->layout;
    const char *ours = NULL, *theirs = NULL;
    if (written->packed != read->packed) {
        ours = packing_name(written->packed);
        theirs = packing_name(read->packed);
    } else if (written->major != read->major) {
        ours = major_name(written->major);
        theirs = major_name(read->major);
    } else if (written->pitch != read->pitch) {
        ours = context_format(c->cx, "with a pitch of %d bytes", written->pitch);
        theirs = context_format(c->cx, "with a pitch of %d", read->pitch);
    }
    return ours ? context_format(c->cx, "%s is written %s, but %s reads it %s", name_of(c, region),
                                 ours, tmem_step_name(c->cx, c->tmem, step), theirs)
                : NULL;
}

static int depth_of(const Factor *factor) {
    return factor->layout.major == MAJOR_K ? factor->region->columns : factor->region->rows;
}

static int width_of(const Factor *factor) {
    return factor->layout.major == MAJOR_K ? factor->region->rows : factor->region->columns;
}

static const char *what_hardware_lacks(const TmemStep *step) {
    const Region *a = step->a.region, *b = step->b.region, *d = step->region;
    if (d->stages || d->dtype != DTYPE_F32) return "its sums must be f32, in tensor memory";
    if (d->layout.major != MAJOR_K) return "its sums have a row to each lane";
    if (!b->stages) return "its second operand must be in shared memory";
    if (a->dtype != b->dtype) return "its operands must have one dtype";
    if (!a->stages && (!a->layout.packed || a->layout.major != MAJOR_K))
        return "a first operand in tensor memory must be K-major, and packed two to a cell";
    if (b->layout.pitch != SLAB_PITCH || (a->stages && a->layout.pitch != SLAB_PITCH))
        return "rows in shared memory must have a pitch of 128 bytes, which is their swizzle";
    if (depth_of(&step->a) != depth_of(&step->b) || width_of(&step->a) != d->rows ||
        width_of(&step->b) != d->columns)
        return "the shapes of its operands and its sums do not match";
    if (depth_of(&step->a) % MMA_DEPTH || d->columns % 16 || d->columns < 16 ||
        d->columns > MOST_COLUMNS)
        return "its depth and its columns must be multiples of 16, with at most 256 columns";
    return NULL;
}

static const char *check_step(const Checker *c, const TmemStep *step) {
    if (step->action == TMEM_STORE) return NULL;
    if (step->action == TMEM_LOAD) return check_reader(c, step, step->region, &step->a.layout);
    const char *problem = check_reader(c, step, step->a.region, &step->a.layout);
    if (!problem) problem = check_reader(c, step, step->b.region, &step->b.layout);
    if (problem || !what_hardware_lacks(step)) return problem;
    return context_format(c->cx, "%s is no product that the hardware has: %s",
                          tmem_step_name(c->cx, c->tmem, step), what_hardware_lacks(step));
}

const char *check_layouts(Context *cx, Tmem *tmem) {
    const Checker c = {cx, tmem};
    const char *problem = NULL;
    for (uint32_t i = 0; !problem && i < tmem->regions.count; i++)
        problem = size_region(&c, tmem->regions.items[i]);
    for (uint32_t i = 0; !problem && i < tmem->steps.count; i++)
        problem = check_step(&c, tmem->steps.items[i]);
    return problem;
}

/* Descriptors. They count bytes in sixteens. */

static void describe_factor(Factor *factor) {
    const uint64_t version = (uint64_t)1 << 46, swizzle_128 = (uint64_t)2 << 61;
    const Region *region = factor->region;
    int pitch = factor->layout.pitch / 16, slab = region->rows * pitch;
    factor->run = depth_of(factor) / MMA_DEPTH;
    if (!region->stages) {
        factor->first = (uint64_t)region->start;
        factor->step = MMA_DEPTH / 2;
        return;
    }
    factor->first = swizzle_128 | version | (uint64_t)(8 * pitch) << 32;
    if (factor->layout.major == MAJOR_MN) {
        factor->first |= (uint64_t)slab << 16;
        factor->step = MMA_DEPTH * pitch;
    } else {
        factor->step = MMA_DEPTH * 2 / 16;
        factor->run = SLAB_COLUMNS / MMA_DEPTH;
        factor->leap = slab;
    }
}

void describe_products(Tmem *tmem) {
    FOR_EACH (entry, tmem->steps) {
        TmemStep *step = *entry;
        if (step->action != TMEM_PRODUCT) continue;
        describe_factor(&step->a);
        describe_factor(&step->b);
        step->depth = depth_of(&step->a);
        const uint32_t sums_in_f32 = 1 << 4, bf16 = step->a.region->dtype == DTYPE_BF16;
        step->instruction = sums_in_f32 | bf16 << 7 | bf16 << 10 |
                            (uint32_t)(step->a.layout.major == MAJOR_MN) << 15 |
                            (uint32_t)(step->b.layout.major == MAJOR_MN) << 16 |
                            (uint32_t)step->region->columns / 8 << 17 |
                            (uint32_t)step->region->rows / 16 << 24;
    }
}
