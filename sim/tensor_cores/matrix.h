/* The arithmetic of tensor cores, and how a warp's registers hold matrices. Each product is
 * D = A B + D, with A of 16 by 16, and is done for 8 columns at a time. */
#ifndef FW_SIM_TENSOR_CORES_MATRIX_H
#define FW_SIM_TENSOR_CORES_MATRIX_H

#include "sim/module.h"

enum { TILE_ROWS = 16, TILE_DEPTH = 16, TILE_COLUMNS = 8 };

/* A product of depth 8 leaves the rest of A and B zero. */
typedef struct {
    float at[TILE_ROWS][TILE_DEPTH];
} TileA;
typedef struct {
    float at[TILE_DEPTH][TILE_COLUMNS];
} TileB;
typedef struct {
    float at[TILE_ROWS][TILE_COLUMNS];
} TileD;

/* Widens `count` values of f16 or bf16, which need not be aligned. */
void matrix_widen(PtxType type, const void *halves, unsigned count, float *values);
/* Sums the products in f32, in order, and then adds D. */
void matrix_multiply(const TileA *a, const TileB *b, TileD *d);

/* A register holds 8 by 8 halves: each lane has two neighbours, and four lanes make a row. */
typedef struct {
    uint16_t at[8][8];
} Fragment;

Fragment fragment_read(const uint64_t *row);
void fragment_write(uint64_t *row, const Fragment *fragment);
Fragment fragment_transposed(const Fragment *fragment);

/* Each fills a tile from `count` registers, which go down the rows first. */
void matrix_read_a(Registers registers, const Slot *slots, unsigned count, PtxType type, TileA *a);
void matrix_read_b(Registers registers, const Slot *slots, unsigned count, PtxType type, TileB *b);
/* D is in four registers of f32, or two of f16. */
void matrix_read_d(Registers registers, const Slot *slots, PtxType type, TileD *d);
void matrix_write_d(Registers registers, const Slot *slots, PtxType type, const TileD *d);

#endif
