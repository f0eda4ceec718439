#include "kernels/tmem/tmem.h"

#include <inttypes.h>
#include <string.h>

Region *tmem_add_region(Context *cx, Tmem *tmem, Region region) {
    Region *added = context_copy(cx, &region, 1, sizeof region);
    VEC_PUSH(cx, tmem->regions, added);
    return added;
}

uint32_t tmem_add_step(Context *cx, Tmem *tmem, TmemStep step) {
    REQUIRE(cx, tmem->steps.count < TMEM_MAX_STEPS);
    uint32_t bit = tmem_later_step(tmem, 0);
    VEC_PUSH(cx, tmem->steps, context_copy(cx, &step, 1, sizeof step));
    return bit;
}

/* An entry's place among those of its name. */
typedef struct {
    int index, count;
} Place;

static void meet(Place *place, const char *name, const char *other, bool is_itself) {
    if (is_itself) place->index = place->count;
    place->count += strcmp(name, other) == 0;
}

static Place place_of_region(const Tmem *tmem, const Region *region) {
    Place place = {0};
    FOR_EACH (other, tmem->regions) meet(&place, region->name, (*other)->name, *other == region);
    return place;
}

static Place place_of_step(const Tmem *tmem, const TmemStep *step) {
    Place place = {0};
    FOR_EACH (other, tmem->steps) meet(&place, step->name, (*other)->name, *other == step);
    return place;
}

static const char *indexed(Context *cx, const char *name, Place place) {
    return place.count > 1 ? context_format(cx, "%s[%d]", name, place.index) : name;
}

const char *tmem_region_name(Context *cx, const Tmem *tmem, const Region *region) {
    return indexed(cx, region->name, place_of_region(tmem, region));
}

const char *tmem_step_name(Context *cx, const Tmem *tmem, const TmemStep *step) {
    return indexed(cx, step->name, place_of_step(tmem, step));
}

/* For the kernel */

static void print_member(Text *text, const char *type, const char *name, Place place,
                         const char *value) {
    if (place.index == 0) text_printf(text, "        fw::%s %s[%d] = {", type, name, place.count);
    text_printf(text, "%s%s", value, place.index + 1 < place.count ? ", " : "};\n");
}

static const char *factor_text(Context *cx, const Factor *factor) {
    return context_format(cx, "{0x%" PRIx64 ", %d, %d, %d}", factor->first, factor->step,
                          factor->run, factor->leap);
}

void tmem_print_struct(Text *text, const Tmem *tmem) {
    Context *cx = text->cx;
    text_printf(text, "struct Plan {\n        unsigned allocation = %d, shared_bytes = %d;\n",
                tmem->allocation, tmem->shared_bytes);
    FOR_EACH (entry, tmem->regions) {
        const Region *region = *entry;
        print_member(text, "Region", region->name, place_of_region(tmem, region),
                     context_format(cx, "{%d, %d}", region->start, region->size));
    }
    FOR_EACH (entry, tmem->steps) {
        const TmemStep *step = *entry;
        if (step->action != TMEM_PRODUCT) continue;
        print_member(text, "Product", step->name, place_of_step(tmem, step),
                     context_format(cx, "\n            {0x%08" PRIx32 ", %d, %d, %s, %s}",
                                    step->instruction, step->depth / MMA_DEPTH, step->region->start,
                                    factor_text(cx, &step->a), factor_text(cx, &step->b)));
    }
    text_add(text, "    };\n    ");
}

/* For people */

static void print_region(Text *text, const Tmem *tmem, const Region *region) {
    const char *name = tmem_region_name(text->cx, tmem, region);
    if (region->stages)
        text_printf(text, "    shared bytes %d-%d: %s, %d of", region->start,
                    region->start + region->stages * region->size - 1, name, region->stages);
    else
        text_printf(text, "    columns %d-%d: %s,", region->start, region->start + region->size - 1,
                    name);
    text_printf(text, " %s[%d, %d]%s", dtype_name(region->dtype), region->rows, region->columns,
                region->layout.packed ? ", packed" : "");
    FOR_EACH (entry, tmem->regions) {
        const Region *other = *entry;
        if (other == region) break;
        if (!region->stages && !other->stages && other->start < region->start + region->size &&
            region->start < other->start + other->size)
            text_printf(text, ", over %s", tmem_region_name(text->cx, tmem, other));
    }
    text_add(text, "\n");
}

static void print_factor(Text *text, const Tmem *tmem, const Factor *factor) {
    text_printf(text, "; %s", tmem_region_name(text->cx, tmem, factor->region));
    if (factor->region->stages)
        text_printf(text, " is %s-major, 0x%016" PRIx64,
                    factor->layout.major == MAJOR_K ? "K" : "MN", factor->first);
    else
        text_add(text, " is in tensor memory");
}

void tmem_print_map(Text *text, const Tmem *tmem) {
    text_printf(text, "  tensor memory: %d columns used, %d allocated\n", tmem->used,
                tmem->allocation);
    for (int shared = 0; shared <= 1; shared++) {
        FOR_EACH (region, tmem->regions) {
            if (((*region)->stages > 0) == shared && (*region)->size > 0)
                print_region(text, tmem, *region);
        }
    }
    FOR_EACH (entry, tmem->steps) {
        const TmemStep *step = *entry;
        if (step->action != TMEM_PRODUCT) continue;
        text_printf(text, "    product into %s: 0x%08" PRIx32,
                    tmem_region_name(text->cx, tmem, step->region), step->instruction);
        print_factor(text, tmem, &step->a);
        print_factor(text, tmem, &step->b);
        text_add(text, "\n");
    }
}
