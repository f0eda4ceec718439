#include "tests/sim/layout.h"

#include "support/half.h"

Layout layout_at(int index) {
    static const uint32_t swizzles[] = {0, 32, 64, 128};
    return (Layout){swizzles[index % 4], index / 4 % 2, 0};
}

uint16_t small_half(bool bf16, uint32_t index) {
    return (bf16 ? bf16_from_double : f16_from_double)(small_number(index));
}

uint64_t lay_out(bool bf16, Layout layout, uint32_t rows, uint32_t first, uint16_t *image,
                 uint32_t start) {
    uint32_t width = layout.swizzle, pattern = start + 128 * layout.base_offset;
    uint32_t leading = !width ? 144 : 16 * width, stride = !width ? 304 : 8 * width;
    start = pattern + (width && !layout.mn_major ? width - 32 : 0);
    for (uint32_t i = 0; i < rows * 16; i++) {
        uint32_t r = i / 16, k = i % 16, at = start;
        if (width && layout.mn_major)
            at +=
                r / (width / 2) * leading + 2 * (r % (width / 2)) + k % 8 * width + k / 8 * stride;
        else if (width)
            at += r / 8 * stride + r % 8 * width + 2 * k;
        else
            at += r / 8 * stride + k / 8 * leading +
                  (layout.mn_major ? k % 8 * 16 + r % 8 * 2 : r % 8 * 16 + k % 8 * 2);
        if (width) at ^= (at - pattern) / 128 % (width / 16) * 16;
        image[at / 2] = small_half(bf16, first + i);
    }
    uint64_t mode = width == 128 ? 1 : width == 64 ? 2 : width == 32 ? 3 : 0;
    return start / 16 | (uint64_t)leading / 16 << 16 | (uint64_t)stride / 16 << 32 |
           (uint64_t)layout.base_offset << 49 | mode << 62;
}
