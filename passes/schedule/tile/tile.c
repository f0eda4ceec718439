/* tile: chooses the nests that are tiled, and how.
 *
 * Requires: FORM_SAFE, before pointwise nests are scheduled.
 * Leaves: FORM_SAFE, with every pending repair laid out. */
#include "passes/schedule/tile/tile.h"

static LoopNest *tile_nest(Plan *plan, Kernel *kernel, LoopNest *nest, Nests *saves) {
    switch (nest->kind) {
    case NEST_POINTWISE: break;
    case NEST_REDUCE:
    case NEST_MATMUL:
    case NEST_ROWS:
    case NEST_RANGES:
    case NEST_SORT:
    case NEST_TILE:
    case NEST_EXTERNAL: return nest;
    }
    if (nest->pending.repair == REPAIR_PAIR) return tile_pair(plan, kernel, nest);
    if (nest->pending.repair != REPAIR_NONE) return tile_for_repair(plan, nest, saves);
    if (nest->stores.items[0].merge) return nest;
    LoopNest *tiled = tile_transpose(plan, kernel, nest);
    if (!tiled) tiled = tile_interleaved(plan, nest);
    if (!tiled) tiled = tile_reuse(plan, nest);
    return tiled ? tiled : nest;
}

void tile(Plan *plan) {
    Nests saves = {0};
    FOR_EACH (kernel, plan->kernels) {
        FOR_EACH (nest, (*kernel)->phases[PHASE_GRID]) {
            int widest = widest_element(*nest);
            *nest = tile_nest(plan, *kernel, *nest, &saves);
            if ((*nest)->kind == NEST_TILE) (*nest)->tile.widest = widest;
        }
    }
    insert_saves(plan, &saves);
}
