/* The schedule for heavy broadcasts, as where batch norm applies four values for each channel to a
 * channels-last tensor. An iteration takes one column of several rows, and loads and works out what
 * they share once. */
#include "passes/schedule/tile/tile.h"

enum {
    REUSED_ROWS = 4,
    FEWEST_ELEMENTS = 1 << 20, /* with fewer, a device needs the threads more */
    FEWEST_ROWS = 4 * REUSED_ROWS,
    SHORTEST_ROW = 32
};

/* The outer axes that the reads which follow only the inner ones ignore, if those reads load more
 * than all the other accesses move. */
static Axes find_rows(const Plan *plan, LoopNest *nest, const Bands *bands) {
    Axes longs = long_axes(&nest->domain), shared = longs, rows = 0;
    Axes inner = innermost_axis(&nest->domain, bands->order);
    int balance = 0;
    Accesses accesses = nest_accesses(plan, nest);
    FOR_EACH (entry, accesses) {
        const Access *access = *entry;
        int bytes = dtype_bytes(access->buffer->dtype);
        if (access->indirect) return 0;
        if (!access->ignored) balance -= bytes;
        if (!access->ignored || !(access->axes & inner)) continue;
        balance += bytes;
        shared &= ~access->axes;
    }
    for (int i = 0; i < nest->domain.rank && !has_axis(longs & ~shared, bands->order[i]); i++)
        rows |= longs & (Axes)1 << bands->order[i];
    return balance > 0 ? rows : 0;
}

LoopNest *tile_reuse(Plan *plan, LoopNest *nest) {
    Exprs *pool = plan->exprs;
    const Bands bands = bands_begin(plan, nest);
    Axes rows = find_rows(plan, nest, &bands);
    Expr count = shape_count(pool, &nest->domain, rows),
         row = shape_count(pool, &nest->domain, ~rows);
    if (!rows || iteration_steps(nest) * REUSED_ROWS * 16 > MAX_VECTOR_STEPS ||
        size_at_most(plan, expr_mul(pool, count, row), FEWEST_ELEMENTS - 1) ||
        size_at_most(plan, row, SHORTEST_ROW - 1) || size_at_most(plan, count, FEWEST_ROWS))
        return NULL;
    Copier copier = copier_begin(plan, &(Shape){2, {expr_ceil_div(pool, count, REUSED_ROWS), row}});
    const Copy *first = NULL;
    for (int i = 0; i < REUSED_ROWS; i++) {
        Expr at = expr_offset(pool, expr_scale(pool, copier.whole.index.at[0], REUSED_ROWS), i);
        Point point = {.guard = i ? narrow_guard(plan, NULL, at, count) : NULL};
        split_position(plan, at, &nest->domain, bands.order, rows, &point.index);
        split_position(plan, copier.whole.index.at[1], &nest->domain, bands.order, ~rows,
                       &point.index);
        Copy *copy = copy_begin(&copier, nest, &point);
        if (i == 0) first = copy;
        FOR_EACH (step, nest->steps) {
            uint32_t id = (*step)->id;
            copy->steps[id] =
                i && !((*step)->axes & rows) ? first->steps[id] : copy_step(copy, *step);
        }
        FOR_EACH (store, nest->stores) copy_store(copy, store);
    }
    return copier_finish(&copier);
}
