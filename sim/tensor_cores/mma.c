/* The matrix instructions of one warp: mma, ldmatrix, stmatrix and movmatrix. */
#include "sim/machine.h"
#include "sim/tensor_cores/matrix.h"

#include <string.h>

void sim_run_mma(Warp *warp, const Instruction *in) {
    unsigned b_count = in->variant + 1U, a_count = 2 * b_count;
    TileA a = {0};
    TileB b = {0};
    TileD d;
    matrix_read_a(warp->registers, in->sources, a_count, in->source_type, &a);
    matrix_read_b(warp->registers, in->sources + a_count, b_count, in->source_type, &b);
    matrix_read_d(warp->registers, in->sources + a_count + b_count, in->type, &d);
    matrix_multiply(&a, &b, &d);
    matrix_write_d(warp->registers, in->results, in->type, &d);
}

void sim_move_matrix(Warp *warp, const Instruction *in) {
    Fragment given = fragment_read(slot_row(warp->registers, in->sources[0]));
    Fragment moved = fragment_transposed(&given);
    fragment_write(warp->registers.rows[in->results[0]], &moved);
}

static void load_matrix(Warp *warp, const Instruction *in, Slot result, uint8_t *const rows[8]) {
    Fragment fragment = {0};
    for (int row = 0; row < 8; row++)
        if (rows[row]) memcpy(fragment.at[row], rows[row], GRANULE_BYTES);
    if (in->modifier[MOD_TRANSPOSE]) fragment = fragment_transposed(&fragment);
    fragment_write(warp->registers.rows[result], &fragment);
}

static void store_matrix(Machine *m, Warp *warp, const Instruction *in, Slot source,
                         uint8_t *const rows[8]) {
    Fragment fragment = fragment_read(slot_row(warp->registers, source));
    if (in->modifier[MOD_TRANSPOSE]) fragment = fragment_transposed(&fragment);
    for (int row = 0; row < 8; row++) {
        if (!rows[row] || memcmp(rows[row], fragment.at[row], GRANULE_BYTES) == 0) continue;
        memcpy(rows[row], fragment.at[row], GRANULE_BYTES);
        note_change(m, warp);
    }
}

/* A row counts as an access by the lane that gives its address. */
void sim_access_matrices(Machine *m, Warp *warp, const Instruction *in) {
    uint8_t *rows[WARP_SIZE / 8][8] = {0};
    unsigned count = in->modifier[MOD_MATRICES];
    for (unsigned lane = 0; lane < 8 * count; lane++) {
        MemoryAccess access = {in + MATRIX_SIDE, warp, lane, address_of(warp, in, lane),
                               .bytes = GRANULE_BYTES};
        rows[lane / 8][lane % 8] = sim_reach(m, &access);
    }
    for (unsigned i = 0; i < count; i++) {
        if (in->opcode == PTX_LOAD_MATRIX)
            load_matrix(warp, in, in->results[i], rows[i]);
        else
            store_matrix(m, warp, in, in->sources[i], rows[i]);
    }
}
