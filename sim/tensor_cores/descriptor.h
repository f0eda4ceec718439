/* Where a matrix of 16-bit elements lies in shared memory, as a tensor core's descriptor says. */
#ifndef FW_SIM_TENSOR_CORES_DESCRIPTOR_H
#define FW_SIM_TENSOR_CORES_DESCRIPTOR_H

#include <stdbool.h>
#include <stdint.h>

/* An operand has `rows`, along M or N, of 16 elements along K. */
typedef struct {
    uint32_t start, leading, stride; /* in bytes */
    uint32_t swizzle_bytes;          /* 0, 32, 64 or 128 */
    uint32_t base_offset;            /* where the swizzle's pattern starts, in 128 bytes */
    bool mn_major;                   /* neighbours in memory are of neighbouring rows */
} SharedMatrix;

/* A swizzle exchanges granules within its width, by which 128 bytes of the pattern they are in. */
static inline uint64_t swizzled(uint64_t address, uint32_t swizzle_bytes, uint32_t base_offset) {
    uint64_t mask = swizzle_bytes ? swizzle_bytes / 16 - 1 : 0;
    return address ^ (((address >> 7) - base_offset) & mask) << 4;
}

/* Decodes a wgmma's descriptor. Returns NULL, or a phrase that says what is wrong with it. */
const char *descriptor_decode(uint64_t descriptor, bool mn_major, unsigned rows,
                              SharedMatrix *matrix);

/* The same for a tcgen05.mma's. */
const char *descriptor_decode_tcgen05(uint64_t descriptor, bool mn_major, unsigned rows,
                                      SharedMatrix *matrix);

/* The shared address of granule `index`, of the 8 that hold the 8 by 8 elements from (row, k) on.
 * Each granule is part of a row, or in an MN-major matrix part of a column. */
uint32_t descriptor_granule(const SharedMatrix *matrix, unsigned row, unsigned k, unsigned index);

#endif
