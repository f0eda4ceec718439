/* Checks a tensor map's description as the driver does, and encodes it. */
#include "sim/memory/tensor_map.h"

#include "sim/memory/memory.h"
#include "support/sized.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(sizeof(TensorMap) == FW_SIM_TENSOR_MAP_BYTES, "a map has no padding");

enum { MAX_BOX_SIDE = 256, MAX_BOX_BYTES = 228 * 1024 };

#define REFUSE(...) FAILURE(error, FW_ERR_INVALID, "a tensor map's " __VA_ARGS__)

static uint64_t seal_of(const TensorMap *map) {
    return hash_bytes(map, offsetof(TensorMap, seal), 0) | 1;
}

static bool is_power_of_two(uint32_t value, uint32_t least, uint32_t most) {
    return value >= least && value <= most && (value & (value - 1)) == 0;
}

static fw_status check_axis(const fw_sim_tensor_map *given, unsigned axis, fw_error *error) {
    uint64_t stride = axis > 0 ? given->strides[axis - 1] : 0;
    if (given->extents[axis] == 0 || given->extents[axis] > (uint64_t)1 << 32)
        return REFUSE("extent on axis %u must be from 1 to 2^32, and is %" PRIu64, axis,
                      given->extents[axis]);
    if (stride % GRANULE_BYTES != 0 || stride >> 40)
        return REFUSE("stride on axis %u must be a multiple of 16 below 2^40, and is %" PRIu64,
                      axis, stride);
    if (given->box[axis] == 0 || given->box[axis] > MAX_BOX_SIDE)
        return REFUSE("box on axis %u must be from 1 to 256, and is %" PRIu32, axis,
                      given->box[axis]);
    return FW_OK;
}

static fw_status check_description(const fw_sim_tensor_map *given, fw_error *error) {
    if (given->rank == 0 || given->rank > MAX_MAP_RANK)
        return REFUSE("rank must be from 1 to 5, and is %" PRIu32, given->rank);
    if (!is_power_of_two(given->element_bytes, 1, 8))
        return REFUSE("elements must have 1, 2, 4 or 8 bytes, and have %" PRIu32,
                      given->element_bytes);
    if (!given->address || (uintptr_t)given->address % GRANULE_BYTES != 0)
        return REFUSE("address must be a multiple of 16, and not NULL");
    if (given->swizzle_bytes && !is_power_of_two(given->swizzle_bytes, 32, 128))
        return REFUSE("swizzle must be of 0, 32, 64 or 128 bytes, and is of %" PRIu32,
                      given->swizzle_bytes);
    uint64_t box_bytes = given->element_bytes;
    for (unsigned axis = 0; axis < given->rank; axis++) {
        TRY(check_axis(given, axis, error));
        box_bytes *= given->box[axis];
    }
    uint32_t row = given->box[0] * given->element_bytes;
    if (row % GRANULE_BYTES != 0)
        return REFUSE("box must span a multiple of 16 bytes on axis 0, and spans %" PRIu32, row);
    if (given->swizzle_bytes && row > given->swizzle_bytes)
        return REFUSE("box spans %" PRIu32 " bytes on axis 0, more than its swizzle's %" PRIu32,
                      row, given->swizzle_bytes);
    if (box_bytes > MAX_BOX_BYTES)
        return REFUSE("box has %" PRIu64 " bytes, which do not fit in shared memory", box_bytes);
    return FW_OK;
}

fw_status fw_sim_tensor_map_encode(const fw_sim_tensor_map *description, void *map,
                                   fw_error *error) {
    if (!description || !map)
        return FAILURE(error, FW_ERR_INVALID, "`description` or `map` is NULL");
    if ((uintptr_t)map % FW_SIM_TENSOR_MAP_ALIGNMENT != 0)
        return REFUSE("own bytes must be aligned to 64");
    fw_sim_tensor_map given;
    TRY(read_sized_struct("fw_sim_tensor_map", description,
                          offsetof(fw_sim_tensor_map, swizzle_bytes) + sizeof(uint32_t), &given,
                          sizeof given, error));
    TRY(check_description(&given, error));
    TensorMap made = {(uintptr_t)given.address, .strides = {given.element_bytes},
                      .rank = given.rank, .swizzle_bytes = given.swizzle_bytes};
    for (unsigned axis = 0; axis < MAX_MAP_RANK; axis++) {
        made.extents[axis] = axis < given.rank ? given.extents[axis] : 1;
        made.box[axis] = axis < given.rank ? given.box[axis] : 1;
        if (axis > 0 && axis < given.rank) made.strides[axis] = given.strides[axis - 1];
    }
    made.seal = seal_of(&made);
    memcpy(map, &made, sizeof made);
    return FW_OK;
}

bool tensor_map_decode(const void *bytes, TensorMap *map) {
    memcpy(map, bytes, sizeof *map);
    return map->seal == seal_of(map);
}
