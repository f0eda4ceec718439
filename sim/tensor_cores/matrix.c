/* Tiles and fragments: see matrix.h. The loops have fixed lengths, so that they are vectorized. */
#include "sim/tensor_cores/matrix.h"

#include "sim/arithmetic/numbers.h"

/* Scaling the bits, read as an f32, is exact for subnormals too. */
static inline float widen_f16(uint32_t bits) {
    uint32_t magnitude = float_bits(float_of((bits & 0x7FFF) << 13) * 0x1p112F);
    uint32_t special = (bits & 0x7C00) == 0x7C00 ? 0x7F800000 : 0;
    return float_of((bits & 0x8000) << 16 | magnitude | special);
}

void matrix_widen(PtxType type, const void *halves, unsigned count, float *values) {
    for (size_t i = 0; i < count; i++) {
        uint16_t bits;
        memcpy(&bits, (const char *)halves + i * sizeof bits, sizeof bits);
        values[i] = type == PTX_BF16 ? float_of((uint32_t)bits << 16) : widen_f16(bits);
    }
}

void matrix_multiply(const TileA *a, const TileB *b, TileD *d) {
    for (int row = 0; row < TILE_ROWS; row++) {
        float sums[TILE_COLUMNS] = {0};
        for (int k = 0; k < TILE_DEPTH; k++)
#pragma GCC unroll 8
            for (int column = 0; column < TILE_COLUMNS; column++)
                sums[column] += a->at[row][k] * b->at[k][column];
        for (int column = 0; column < TILE_COLUMNS; column++) d->at[row][column] += sums[column];
    }
}

Fragment fragment_read(const uint64_t *row) {
    uint32_t pairs[WARP_SIZE];
    for (int lane = 0; lane < WARP_SIZE; lane++) pairs[lane] = (uint32_t)row[lane];
    Fragment fragment;
    memcpy(&fragment, pairs, sizeof fragment);
    return fragment;
}

void fragment_write(uint64_t *row, const Fragment *fragment) {
    uint32_t pairs[WARP_SIZE];
    memcpy(pairs, fragment, sizeof pairs);
    for (int lane = 0; lane < WARP_SIZE; lane++) row[lane] = pairs[lane];
}

Fragment fragment_transposed(const Fragment *fragment) {
    Fragment result;
    for (int row = 0; row < 8; row++)
        for (int column = 0; column < 8; column++)
            result.at[column][row] = fragment->at[row][column];
    return result;
}

void matrix_read_a(Registers registers, const Slot *slots, unsigned count, PtxType type, TileA *a) {
    for (size_t i = 0; i < count; i++) {
        Fragment fragment = fragment_read(slot_row(registers, slots[i]));
        for (size_t row = 0; row < 8; row++)
            matrix_widen(type, fragment.at[row], 8, &a->at[i % 2 * 8 + row][i / 2 * 8]);
    }
}

/* A row of B's fragment is a column of B. */
void matrix_read_b(Registers registers, const Slot *slots, unsigned count, PtxType type, TileB *b) {
    for (size_t i = 0; i < count; i++) {
        Fragment columns = fragment_read(slot_row(registers, slots[i]));
        Fragment rows = fragment_transposed(&columns);
        for (size_t row = 0; row < 8; row++)
            matrix_widen(type, rows.at[row], 8, b->at[i * 8 + row]);
    }
}

void matrix_read_d(Registers registers, const Slot *slots, PtxType type, TileD *d) {
    if (type == PTX_F16) {
        for (size_t row = 0; row < TILE_ROWS; row++) {
            Fragment fragment = fragment_read(slot_row(registers, slots[row / 8]));
            matrix_widen(type, fragment.at[row % 8], 8, d->at[row]);
        }
        return;
    }
    for (unsigned i = 0; i < 4; i++) {
        const uint64_t *row = slot_row(registers, slots[i]);
        for (unsigned lane = 0; lane < WARP_SIZE; lane++)
            d->at[i / 2 * 8 + lane / 4][lane % 4 * 2 + i % 2] = float_of(row[lane]);
    }
}

void matrix_write_d(Registers registers, const Slot *slots, PtxType type, const TileD *d) {
    for (size_t half = 0; half < 2; half++) {
        for (size_t lane = 0; lane < WARP_SIZE; lane++) {
            const float *pair = &d->at[half * 8 + lane / 4][lane % 4 * 2];
            if (type == PTX_F16) {
                registers.rows[slots[half]][lane] =
                    f16_from_double(pair[0]) | (uint64_t)f16_from_double(pair[1]) << 16;
            } else {
                registers.rows[slots[2 * half]][lane] = float_bits(pair[0]);
                registers.rows[slots[2 * half + 1]][lane] = float_bits(pair[1]);
            }
        }
    }
}
