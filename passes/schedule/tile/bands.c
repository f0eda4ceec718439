/* The geometry of tiles. */
#include "passes/schedule/tile/tile.h"

enum { MOST_SLOTS = 16384, MOST_HELD_BYTES = 64 * 1024, GPU_VECTOR_BYTES = 16 };

int64_t most_slots(const LoopNest *nest, int sides) {
    if (nest->stores.count > MOST_HELD_BYTES / GPU_THREADS) return 0;
    int64_t steps = iteration_steps(nest), bytes = 0, slots = MOST_SLOTS;
    FOR_EACH (store, nest->stores) {
        bytes += dtype_bytes(store->access.buffer->dtype) +
                 (store->locator ? dtype_bytes(DTYPE_I64) : 0);
    }
    while (slots * bytes * sides > MOST_HELD_BYTES ||
           slots / GPU_THREADS * steps * sides > MAX_VECTOR_STEPS)
        slots /= 2;
    return slots < GPU_THREADS ? 0 : slots;
}

int64_t usual_slots(const LoopNest *nest, int64_t most) {
    int64_t slots = (int64_t)GPU_THREADS * GPU_VECTOR_BYTES / widest_element(nest);
    return slots < most ? slots : most;
}

Bands bands_begin(const Plan *plan, LoopNest *nest) {
    Bands bands = {0};
    order_axes(plan, nest, find_guide(plan, nest), bands.order);
    return bands;
}

void bands_add(Bands *bands, Axes axes, Expr run) {
    bands->axes[bands->runs.rank] = axes;
    bands->runs.extents[bands->runs.rank++] = run;
}

static Expr lead_of(const Plan *plan, const Bands *bands, int band) {
    return bands->lead && band == bands->runs.rank - 1 ? bands->lead
                                                       : expr_constant(plan->exprs, 0);
}

Shape tile_counts(const Plan *plan, const LoopNest *nest, const Bands *bands) {
    Exprs *pool = plan->exprs;
    Shape counts = bands->runs;
    for (int band = 0; band < counts.rank; band++) {
        Expr extent = shape_count(pool, &nest->domain, bands->axes[band]),
             run = bands->runs.extents[band];
        extent = expr_add(pool, extent, lead_of(plan, bands, band));
        counts.extents[band] =
            extent == run ? expr_constant(pool, 1)
                          : expr_div(pool, expr_offset(pool, expr_add(pool, extent, run), -1), run);
    }
    return counts;
}

Copier tiles_begin(Plan *plan, const Shape *counts, const Shape *runs, int64_t slots,
                   Place *place) {
    Exprs *pool = plan->exprs;
    Copier copier =
        copier_begin(plan, &(Shape){2, {shape_elements(pool, counts), expr_constant(pool, slots)}});
    int8_t order[MAX_RANK];
    for (int band = 0; band < runs->rank; band++) order[band] = (int8_t)band;
    Expr slot = copier.whole.index.at[1];
    *place = (Place){.guard = narrow_guard(plan, NULL, slot, shape_elements(pool, runs))};
    index_split(pool, copier.whole.index.at[0], counts, order, counts->rank, &place->tiles);
    index_split(pool, slot, runs, order, runs->rank, &place->locals);
    copier.nest->kind = NEST_TILE;
    copier.nest->tile.slots = slots;
    return copier;
}

Point point_at(const Plan *plan, const LoopNest *nest, const Bands *bands, const Place *place) {
    Exprs *pool = plan->exprs;
    Point point = {.guard = place->guard};
    for (int band = 0; band < bands->runs.rank; band++) {
        Expr extent = shape_count(pool, &nest->domain, bands->axes[band]),
             run = bands->runs.extents[band];
        Expr position =
            expr_add(pool, expr_mul(pool, place->tiles.at[band], run), place->locals.at[band]);
        position = expr_sub(pool, position, lead_of(plan, bands, band));
        if (run != extent && !expr_is(run, 1))
            point.guard = narrow_guard(plan, point.guard, position, extent);
        split_position(plan, position, &nest->domain, bands->order, bands->axes[band],
                       &point.index);
    }
    return point;
}
