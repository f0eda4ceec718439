/* Matrix descriptors and the layouts that they name: see descriptor.h. */
#include "sim/tensor_cores/descriptor.h"

#include <stddef.h>

enum { ADDRESS_MASK = 0x3FFFF, ROW_BYTES = 32 };

#define WGMMA_FIELDS 0xC00E3FFF3FFF3FFFU

static uint32_t byte_field(uint64_t descriptor, unsigned first_bit) {
    return (uint32_t)(descriptor >> first_bit << 4) & ADDRESS_MASK;
}

static const char *check_layout(const SharedMatrix *matrix, unsigned rows) {
    uint32_t width = matrix->swizzle_bytes;
    if (!width) return matrix->base_offset ? "has a base offset, but no swizzle" : NULL;
    uint32_t run = !matrix->mn_major ? ROW_BYTES : 2 * rows < width ? 2 * rows : width;
    return matrix->start % width + run > width ? "starts too far into a row of its swizzle" : NULL;
}

const char *descriptor_decode(uint64_t descriptor, bool mn_major, unsigned rows,
                              SharedMatrix *matrix) {
    static const uint32_t swizzles[] = {0, 128, 64, 32};
    *matrix = (SharedMatrix){.start = byte_field(descriptor, 0),
                             .leading = byte_field(descriptor, 16),
                             .stride = byte_field(descriptor, 32),
                             .swizzle_bytes = swizzles[descriptor >> 62],
                             .base_offset = descriptor >> 49 & 7,
                             .mn_major = mn_major};
    return descriptor & ~WGMMA_FIELDS ? "sets bits outside its fields" : check_layout(matrix, rows);
}

/* It is a wgmma's, with a version in bits 46 to 48 and one more bit for the swizzle. */
const char *descriptor_decode_tcgen05(uint64_t descriptor, bool mn_major, unsigned rows,
                                      SharedMatrix *matrix) {
    if ((descriptor >> 46 & 7) != 1) return "must have the constant 1 in bits 46 to 48";
    if (descriptor >> 61 & 1) return "names no swizzle of 16-bit elements in bits 61 to 63";
    return descriptor_decode(descriptor ^ (uint64_t)1 << 46, mn_major, rows, matrix);
}

uint32_t descriptor_granule(const SharedMatrix *matrix, unsigned row, unsigned k, unsigned index) {
    uint32_t width = matrix->swizzle_bytes, offset;
    if (!width)
        offset = row / 8 * matrix->stride + k / 8 * matrix->leading + index * 16;
    else if (matrix->mn_major)
        offset = 2 * row / width * matrix->leading + 2 * row % width + k / 8 * matrix->stride +
                 index * width;
    else
        offset = row / 8 * matrix->stride + 2 * k + index * width;
    return (uint32_t)swizzled(matrix->start + offset, width, matrix->base_offset) & ADDRESS_MASK;
}
