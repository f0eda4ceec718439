/* Puts the factors of a tensor core's product in an image of shared memory. */
#ifndef FW_TESTS_SIM_LAYOUT_H
#define FW_TESTS_SIM_LAYOUT_H

#include "tests/sim/job.h"

typedef struct {
    uint32_t swizzle; /* in bytes */
    bool mn_major;
    uint32_t base_offset;
} Layout;

/* Each of eight. */
Layout layout_at(int index);
/* small_number(index), as an f16 or a bf16. */
uint16_t small_half(bool bf16, uint32_t index);
/* Lays out rows of 16 small numbers, from `first` on, and returns their descriptor for a wgmma. A
 * swizzled K-major matrix takes the last 16 elements of each row. */
uint64_t lay_out(bool bf16, Layout layout, uint32_t rows, uint32_t first, uint16_t *image,
                 uint32_t start);

#endif
