/* A tensor map, as it lies in the 128 bytes that a kernel is given. */
#ifndef FW_SIM_MEMORY_TENSOR_MAP_H
#define FW_SIM_MEMORY_TENSOR_MAP_H

#include "sim/module.h"

enum { MAX_MAP_RANK = 5 };

/* The axes beyond the rank have an extent and a box of 1. */
typedef struct {
    uint64_t address;
    uint64_t extents[MAX_MAP_RANK];
    uint64_t strides[MAX_MAP_RANK]; /* in bytes, so the first is an element's size */
    uint32_t box[MAX_MAP_RANK];
    uint32_t rank;
    uint64_t swizzle_bytes;
    uint64_t seal; /* a hash of the rest */
} TensorMap;

/* Whether the bytes are a map that fw_sim_tensor_map_encode made. If so they are in *map. */
bool tensor_map_decode(const void *bytes, TensorMap *map);

#endif
