/* Tiles. A tiled nest is an ordinary nest over [block, slot], built from the steps of the one that
 * it replaces. One block runs all the slots of a tile, and can keep their values until it stores.
 * passes/loops/plan.h defines bands. */
#ifndef FW_PASSES_SCHEDULE_TILE_TILE_H
#define FW_PASSES_SCHEDULE_TILE_TILE_H

#include "passes/loops/copy.h"
#include "passes/schedule/schedule.h"

/* bands.c */

/* By band: which tile, and where in it. */
typedef struct {
    Index tiles, locals;
    const Guard *guard;
} Place;

/* The most slots whose values a block can keep, with `sides` copies of this nest's steps and
 * stores. It is 0 if there is not room for one to each thread. */
int64_t most_slots(const LoopNest *nest, int sides);
/* One vector for each thread, or `most` if that is less. */
int64_t usual_slots(const LoopNest *nest, int64_t most);
/* No bands yet, and the order of the nest's loops. */
Bands bands_begin(const Plan *plan, LoopNest *nest);
void bands_add(Bands *bands, Axes axes, Expr run);

/* The tiles along each band. */
Shape tile_counts(const Plan *plan, const LoopNest *nest, const Bands *bands);
/* Starts a nest over [block, slot], and says where each of its iterations is. */
Copier tiles_begin(Plan *plan, const Shape *counts, const Shape *runs, int64_t slots, Place *place);
/* The iteration of `nest` that is there. */
Point point_at(const Plan *plan, const LoopNest *nest, const Bands *bands, const Place *place);

/* repairs.c. The first three say whether the repair's tiles fit, and lay them out if so. */

bool lay_out_barrier(Plan *plan, LoopNest *nest, Axes moved, Bands *bands);
bool lay_out_halo(Plan *plan, LoopNest *nest, PendingRepair *pending);
bool lay_out_grid(Plan *plan, Kernel *kernel);
/* Adds to `saves` the nests that must run before any kernel stores. */
LoopNest *tile_for_repair(Plan *plan, LoopNest *nest, Nests *saves);

/* pair.c */

/* A nest in which each iteration also does its mirror's work. The mirror swaps no axes. */
LoopNest *pair_halves(Plan *plan, LoopNest *nest, const Mirror *mirror);
LoopNest *tile_pair(Plan *plan, Kernel *kernel, LoopNest *nest);

/* transpose.c */

/* The edge, 64 or 32, of a square tile over the last two bands whose exchanges fit in the kernel's
 * shared memory, which it then takes. 0 if there is none. */
int choose_edge(Plan *plan, Kernel *kernel, LoopNest *nest, const Bands *bands, int sides);
/* As copy_nest, but a read that runs along the last band but one is made at `across`, where it is
 * contiguous, and then exchanged. */
void copy_square(Copier *copier, const LoopNest *nest, const Bands *bands, const Point *point,
                 const Point *across);
/* The axis along which a direct read's neighbours lie, as a bit; otherwise 0. Sets its `order`. */
Axes fastest_axis(const Plan *plan, const LoopNest *nest, const Step *step, int8_t *order);
/* NULL if the nest needs no such tiles. */
LoopNest *tile_transpose(Plan *plan, Kernel *kernel, LoopNest *nest);

/* interleave.c: NULL unless the nest gains by taking a few neighbours in each iteration. */
LoopNest *tile_interleaved(Plan *plan, LoopNest *nest);

/* reuse.c: NULL unless the nest gains by taking several rows in each iteration. */
LoopNest *tile_reuse(Plan *plan, LoopNest *nest);

#endif
