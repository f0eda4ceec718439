/* Cuts a bulk copy into granules: a run of bytes, or a box of the tensor that a map describes. */
#include "sim/memory/tensor_map.h"
#include "sim/sync/mbarrier.h"

#include <inttypes.h>
#include <string.h>

enum { BOX_ALIGNMENT = 128 };

static bool refuse(Machine *m, const Warp *warp, const Instruction *in, unsigned lane,
                   fw_sim_kind kind, const char *problem) {
    sim_note_problem(m, kind, site_of(warp, lane, in), problem);
    return false;
}

static bool cut_run(Machine *m, Warp *warp, const Instruction *in, unsigned lane) {
    uint32_t bytes = (uint32_t)source_value(warp, in, BULK_BYTES, lane);
    if (bytes % GRANULE_BYTES != 0 || bytes > MAX_MBARRIER_COUNT)
        return refuse(m, warp, in, lane, FW_SIM_INVALID_OPERAND,
                      context_format(&m->cx,
                                     "a bulk copy of %" PRIu32
                                     " bytes: that must be a multiple of 16 below 2^20",
                                     bytes));
    uint64_t start = address_of(warp, in + BULK_GLOBAL, lane);
    for (uint32_t at = 0; at < bytes; at += GRANULE_BYTES)
        VEC_PUSH(&m->cx, m->spans, (Span){start + at, at, GRANULE_BYTES, NULL});
    return true;
}

/* It is read in two halves, which checks its alignment. */
static bool read_map(Machine *m, Warp *warp, const Instruction *side, unsigned lane,
                     TensorMap *map) {
    uint8_t bytes[FW_SIM_TENSOR_MAP_BYTES] = {0};
    uint64_t address = address_of(warp, side, lane);
    bool in_reach = space_of(address) != SPACE_SHARED && space_of(address) != SPACE_LOCAL;
    for (unsigned at = 0; at < sizeof bytes && in_reach; at += FW_SIM_TENSOR_MAP_ALIGNMENT) {
        MemoryAccess access = {side, warp, lane, address + at,
                               .bytes = FW_SIM_TENSOR_MAP_ALIGNMENT};
        const uint8_t *host = sim_reach(m, &access);
        if (host) memcpy(bytes + at, host, access.bytes);
    }
    const char *problem = NULL;
    if (!in_reach)
        problem = "a tensor map must be global, constant or a __grid_constant__ parameter, unlike";
    else if (!tensor_map_decode(bytes, map))
        problem = "fw_sim_tensor_map_encode did not make the bytes at";
    else if (map->rank != side->modifier[MOD_RANK])
        problem = "the instruction has another rank than the tensor map at";
    if (problem)
        sim_note_finding(m, (Finding){FW_SIM_INVALID_TENSOR_MAP,
                                      {site_of(warp, lane, side)},
                                      address,
                                      sizeof bytes,
                                      problem,
                                      .owner = warp->block->serial});
    return !problem;
}

/* A row runs along axis 0. One that is narrower than its swizzle is padded to that width. A store
 * writes the whole of a granule that begins inside the tensor, as an H100's does. */
static void cut_row(Machine *m, const TensorMap *map, const int64_t corner[MAX_MAP_RANK],
                    uint32_t row, bool stores) {
    int64_t element = (int64_t)map->strides[0], end = (int64_t)map->extents[0] * element;
    if (stores) end += -end & (GRANULE_BYTES - 1);
    uint32_t width = map->box[0] * (uint32_t)element;
    uint32_t shared = row * (map->swizzle_bytes ? (uint32_t)map->swizzle_bytes : width);
    uint64_t start = map->address;
    for (unsigned axis = 1; axis < map->rank; row /= map->box[axis++]) {
        uint64_t index = (uint64_t)(corner[axis] + row % map->box[axis]);
        if (index >= map->extents[axis]) end = 0;
        start += index * map->strides[axis];
    }
    for (uint32_t at = 0; at < width; at += GRANULE_BYTES) {
        int64_t offset = corner[0] * element + at,
                left = offset < 0 || offset >= end ? 0 : end - offset;
        VEC_PUSH(&m->cx, m->spans,
                 (Span){start + (uint64_t)offset, shared + at,
                        left < GRANULE_BYTES ? (uint32_t)left : GRANULE_BYTES, NULL});
    }
}

static bool cut_box(Machine *m, Warp *warp, const Instruction *in, unsigned lane,
                    const TensorMap *map) {
    int64_t corner[MAX_MAP_RANK] = {0};
    uint32_t rows = 1;
    for (unsigned axis = 0; axis < map->rank; axis++) {
        corner[axis] = (int32_t)source_value(warp, in + BULK_MAP, axis, lane);
        if (corner[axis] < 0 && in->opcode == PTX_BULK_STORE)
            return refuse(m, warp, in, lane, FW_SIM_INVALID_OPERAND,
                          "a store's box starts at a negative coordinate");
        if (axis > 0) rows *= map->box[axis];
    }
    if (corner[0] * (int64_t)map->strides[0] % GRANULE_BYTES != 0)
        return refuse(m, warp, in, lane, FW_SIM_INVALID_OPERAND,
                      "the box must start at a multiple of 16 bytes on axis 0");
    uint64_t shared = address_of(warp, in + BULK_SHARED, lane);
    if (shared % BOX_ALIGNMENT != 0)
        sim_note_finding(m, (Finding){FW_SIM_MISALIGNED,
                                      {site_of(warp, lane, in + BULK_SHARED)},
                                      shared,
                                      1,
                                      "a box must be aligned to 128 bytes, unlike",
                                      .owner = warp->block->serial});
    for (uint32_t row = 0; row < rows; row++)
        cut_row(m, map, corner, row, in->opcode == PTX_BULK_STORE);
    return true;
}

bool sim_cut_copy(Machine *m, Warp *warp, const Instruction *in, unsigned lane,
                  unsigned *swizzle_bytes) {
    m->spans.count = *swizzle_bytes = 0;
    if (!in->modifier[MOD_RANK]) return cut_run(m, warp, in, lane);
    TensorMap map;
    if (!read_map(m, warp, in + BULK_MAP, lane, &map)) return false;
    *swizzle_bytes = (unsigned)map.swizzle_bytes;
    return cut_box(m, warp, in, lane, &map);
}
