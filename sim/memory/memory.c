/* Regions and shadow pages (see memory.h), and the public interface to memories. */
#include "sim/memory/memory.h"

#include "support/sized.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void *shadow_at(Context *cx, ShadowMap *map, uint64_t address, size_t size) {
    uint64_t number = address / PAGE_BYTES;
    ShadowPage *recent = &map->recent[number * 0x9E3779B97F4A7C15U >> 58];
    if (recent->number != number || !recent->granules) {
        uint32_t index = map->pages.count;
        if (!table_find(&map->indices, &number, sizeof number, &index)) {
            VEC_PUSH(cx, map->pages, (ShadowPage){number, context_alloc(cx, PAGE_GRANULES, size)});
            table_set(cx, &map->indices, &number, sizeof number, index);
        }
        *recent = map->pages.items[index];
    }
    return recent->granules + address % PAGE_BYTES / GRANULE_BYTES * size;
}

/* Takes as many of the longest steps as fit, then of the next. That finds the element whenever
 * each axis steps over all the shorter ones, and for sliding windows. */
static bool find_element(const Region *region, uint64_t address, int64_t index[FW_MAX_RANK]) {
    if (address < region->low || address >= region->high) return false;
    uint64_t rest = address - region->low;
    for (const RegionAxis *at = region->axes; at < region->axes + region->axis_count; at++) {
        uint64_t steps = rest / at->step < at->size ? rest / at->step : at->size - 1;
        rest -= steps * at->step;
        index[at->axis] = (int64_t)(at->reversed ? at->size - 1 - steps : steps);
    }
    return rest < region->element_size;
}

bool region_holds_elements(const Region *region, uint64_t address, unsigned bytes) {
    int64_t index[FW_MAX_RANK];
    for (uint64_t at = 0; at + 1 < bytes; at += region->element_size)
        if (!find_element(region, address + at, index)) return false;
    return find_element(region, address + bytes - 1, index);
}

/* The step of a region that has one axis, whose indices can be continued past its ends; else 0. */
static int64_t only_step(const Region *region, unsigned scalar_bytes) {
    if (region->element_size == 0) return scalar_bytes;
    if (region->rank != 1) return 0;
    if (region->axis_count == 0) return (int64_t)region->element_size;
    return region->axes->reversed ? -(int64_t)region->axes->step : (int64_t)region->axes->step;
}

void region_name_element(const Region *region, uint64_t address, unsigned scalar_bytes,
                         Text *text) {
    int64_t index[FW_MAX_RANK] = {0};
    int64_t offset = (int64_t)(address - region->origin), step = only_step(region, scalar_bytes);
    text_add(text, region->name);
    if (region->element_size > 0 && find_element(region, address, index))
        text_integers(text, index, region->rank);
    else if (step != 0 && (offset % step == 0 || region_holds(region, address, 1)))
        text_printf(text, "[%" PRId64 "]", offset / step);
    else
        text_printf(text, " %c %" PRId64 " bytes", offset < 0 ? '-' : '+', imaxabs(offset));
}

static _Noreturn void fail_too_large(Context *cx, const Region *region) {
    fail(cx, FW_ERR_INVALID, "the region `%s` reaches outside the address space", region->name);
}

static int by_falling_step(const void *left, const void *right) {
    const RegionAxis *a = left, *b = right;
    return a->step != b->step ? (a->step < b->step ? 1 : -1) : a->axis - b->axis;
}

static void measure_tensor(Context *cx, const fw_sim_region *given, Region *region) {
    if (given->ndim < 0 || given->ndim > FW_MAX_RANK || (given->ndim > 0 && !given->shape))
        fail(cx, FW_ERR_INVALID, "the region `%s` needs a shape of at most %d axes", region->name,
             FW_MAX_RANK);
    region->rank = given->ndim;
    bool empty = false;
    for (int32_t axis = 0; axis < given->ndim; axis++) {
        if (given->shape[axis] < 0)
            fail(cx, FW_ERR_INVALID, "the region `%s` has a negative size", region->name);
        empty |= given->shape[axis] == 0;
    }
    if (empty) return;

    RegionAxis *axes = NEW_ARRAY(cx, RegionAxis, given->ndim);
    uint64_t row_major = 1;
    for (int32_t axis = given->ndim - 1; axis >= 0; axis--) {
        uint64_t stride = given->strides ? (uint64_t)given->strides[axis] : row_major;
        RegionAxis next = {axis, (int64_t)stride < 0, (uint64_t)given->shape[axis], 0};
        if (next.size == 1 || stride == 0) continue;
        if (__builtin_mul_overflow(next.reversed ? 0 - stride : stride, region->element_size,
                                   &next.step) ||
            (!given->strides && __builtin_mul_overflow(row_major, next.size, &row_major)))
            fail_too_large(cx, region);
        axes[region->axis_count++] = next;
    }
    qsort(axes, (size_t)region->axis_count, sizeof *axes, by_falling_step);
    region->axes = axes;

    /* Axes that interleave cannot be told from their gaps, so all of their span is allowed. */
    uint64_t span = region->element_size, reach;
    bool gaps = false, nested = true;
    for (int32_t i = region->axis_count - 1; i >= 0; i--) {
        gaps |= axes[i].step > span;
        nested &= axes[i].step >= span;
        if (__builtin_mul_overflow(axes[i].step, axes[i].size - 1, &reach) ||
            __builtin_add_overflow(span, reach, &span) ||
            (axes[i].reversed && __builtin_sub_overflow(region->low, reach, &region->low)))
            fail_too_large(cx, region);
    }
    region->has_gaps = gaps && nested;
    region->high = region->low + span;
}

/* The address may have held another temporary before. */
static void forget_writes(fw_sim_memory *memory, const Region *region) {
    FOR_EACH (page, memory->written.pages) {
        uint64_t start = page->number * PAGE_BYTES;
        if (start >= region->high || start + PAGE_BYTES <= region->low) continue;
        ByteMask *masks = (ByteMask *)page->granules;
        for (unsigned at = 0; at < PAGE_BYTES; at++)
            if (region_holds(region, start + at, 1))
                masks[at / GRANULE_BYTES] &= (ByteMask)~byte_mask(at, 1);
    }
}

static void note_overlap(Region *region, const Region *other) {
    if (region->low >= other->high || other->low >= region->high) return;
    region->meets_writable |= !(other->flags & FW_SIM_READ_ONLY);
    region->meets_unwritten |= (other->flags & FW_SIM_UNWRITTEN) != 0;
}

typedef struct {
    fw_sim_memory *memory;
    fw_sim_region given;
} Addition;

static void add_region(void *argument) {
    fw_sim_memory *memory = ((Addition *)argument)->memory;
    const fw_sim_region *given = &((Addition *)argument)->given;
    Context *cx = &memory->cx;
    uint64_t address = (uintptr_t)given->address;
    Region region = {context_string(cx, given->name, strlen(given->name)),
                     .origin = address,
                     .low = address,
                     .high = address,
                     .flags = given->flags,
                     .element_size = given->element_size};
    if (given->flags & ~(uint32_t)(FW_SIM_UNWRITTEN | FW_SIM_READ_ONLY))
        fail(cx, FW_ERR_INVALID, "the region `%s` has an unknown flag", region.name);
    if (given->element_size > 0)
        measure_tensor(cx, given, &region);
    else
        region.high += given->bytes;
    if (region.high < region.low || region.high > window_of(SPACE_GENERIC))
        fail_too_large(cx, &region);
    if (region.low == 0 && region.high > 0)
        fail(cx, FW_ERR_INVALID, "the region `%s` begins at NULL", region.name);
    region.host = (uint8_t *)(uintptr_t)region.low;

    VEC_PUSH(cx, memory->regions, region);
    Region *added = &memory->regions.items[memory->regions.count - 1];
    FOR_EACH (other, memory->regions) {
        note_overlap(added, other);
        note_overlap(other, added);
    }
    if (region.flags & FW_SIM_UNWRITTEN) forget_writes(memory, added);
}

uint8_t *sim_module_image(fw_sim_memory *memory, const fw_sim_module *module) {
    FOR_EACH (image, memory->images)
        if (image->identity == module->identity) return image->bytes;
    uint8_t *bytes = context_copy(&memory->cx, module->image, module->image_bytes, 1);
    VEC_PUSH(&memory->cx, memory->images, (ModuleImage){module->identity, bytes});
    return bytes;
}

fw_status fw_sim_memory_create(fw_sim_memory **memory, fw_error *error) {
    if (!memory) return FAILURE(error, FW_ERR_INVALID, "`memory` is NULL");
    *memory = calloc(1, sizeof **memory);
    return *memory ? FW_OK : OUT_OF_MEMORY(error);
}

void fw_sim_memory_destroy(fw_sim_memory *memory) {
    if (!memory) return;
    context_release(&memory->cx);
    free(memory);
}

fw_status fw_sim_memory_add(fw_sim_memory *memory, const fw_sim_region *region, fw_error *error) {
    Addition addition = {.memory = memory};
    TRY(read_sized_struct("fw_sim_region", region,
                          offsetof(fw_sim_region, strides) + sizeof(void *), &addition.given,
                          sizeof addition.given, error));
    if (!memory || !addition.given.name)
        return FAILURE(error, FW_ERR_INVALID, "a memory and a region with a name are needed");
    return context_protect(&memory->cx, error, add_region, &addition);
}
