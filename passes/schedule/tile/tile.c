/* Chooses the parts that are tiled, and how. */
#include "passes/schedule/tile/tile.h"

static Part *tile_part(Plan *plan, Kernel *kernel, Part *part, Parts *saves) {
    if (part->hold.repair == REPAIR_PAIR) return tile_pair(plan, kernel, part);
    if (part->hold.repair != REPAIR_NONE) return tile_held(plan, part, saves);
    if (part->opaque || part_folds(part) || part->stores.items[0].merge) return part;
    Part *tiled = tile_transpose(plan, kernel, part);
    if (!tiled) tiled = tile_reuse(plan, part);
    return tiled ? tiled : part;
}

void tile(Plan *plan) {
    Parts saves = {0};
    FOR_EACH (kernel, plan->kernels) {
        FOR_EACH (part, (*kernel)->phases[PHASE_GRID]) {
            int widest = widest_element(*part);
            *part = tile_part(plan, *kernel, *part, &saves);
            (*part)->tile.widest = widest;
        }
    }
    insert_parts(plan, plan->first_storing, &saves);
}
