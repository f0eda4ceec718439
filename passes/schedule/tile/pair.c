/* The repair `pair`: a nest over half the domain, in which each iteration also does its mirror's
 * work. One that is its own mirror stores its element twice, from one thread. */
#include "passes/schedule/tile/tile.h"

/* Flips and halves */

static Index mirror_image(const Plan *plan, const LoopNest *nest, const Mirror *mirror, int cut,
                          Index index) {
    Exprs *pool = plan->exprs;
    for (int axis = 0; axis < nest->domain.rank; axis++) {
        Expr extent = nest->domain.extents[axis], *at = &index.at[axis];
        if (has_axis(mirror->flipped, axis)) *at = index_reversed(pool, *at, extent);
        if (!has_axis(mirror->halved, axis)) continue;
        *at = expr_add(pool, *at, expr_div_by(pool, extent, 2));
        if (axis != cut) *at = expr_mod(pool, *at, extent);
    }
    return index;
}

/* Takes the first half of one halved axis or else, since an odd axis has a middle, of all the
 * flipped axes as one. */
LoopNest *pair_halves(Plan *plan, LoopNest *nest, const Mirror *mirror) {
    Exprs *pool = plan->exprs;
    Bands bands = bands_begin(plan, nest);
    Axes band = mirror->halved ? mirror->halved & -mirror->halved : mirror->flipped;
    Shape half = nest->domain;
    int cut = __builtin_ctz(band);
    for (int axis = 0; axis < half.rank; axis++)
        if (has_axis(band, axis)) half.extents[axis] = expr_constant(pool, 1);
    half.extents[cut] = expr_ceil_div(pool, shape_count(pool, &nest->domain, band), 2);
    Copier copier = copier_begin(plan, &half);
    Point point = copier.whole;
    split_position(plan, copier.whole.index.at[cut], &nest->domain, bands.order, band,
                   &point.index);
    copy_nest(&copier, nest, &point);
    point.index = mirror_image(plan, nest, mirror, cut, point.index);
    copy_nest(&copier, nest, &point);
    return copier_finish(&copier);
}

/* Swaps */

enum { BAND_OTHERS, BAND_FLIPPED, BAND_ROWS, BAND_COLUMNS };

/* Of two partners, the inner one is among the columns. The rows take their partners' order. */
static Bands swap_bands(const Plan *plan, LoopNest *nest) {
    const Mirror *mirror = &nest->pending.mirror;
    Bands bands = bands_begin(plan, nest);
    Axes rows = 0, columns = 0;
    for (int i = nest->domain.rank - 1; i >= 0; i--) {
        int8_t axis = bands.order[i];
        if (!has_axis(mirror->swapped & ~rows, axis)) continue;
        columns |= (Axes)1 << axis;
        rows |= (Axes)1 << mirror->partners[axis];
    }
    Expr one = expr_constant(plan->exprs, 1);
    bands_add(&bands, all_axes(nest->domain.rank) & ~mirror->swapped & ~mirror->flipped, one);
    bands_add(&bands, mirror->flipped & ~mirror->swapped, one);
    bands_add(&bands, rows, one);
    bands_add(&bands, columns, one);
    return bands;
}

/* Rows are counted as their partners are, so that a tile's mirror is a tile. */
static Point swap_point(const Plan *plan, const LoopNest *nest, const Bands *bands,
                        const Place *place) {
    const Mirror *mirror = &nest->pending.mirror;
    Bands as_columns = *bands;
    as_columns.axes[BAND_ROWS] = bands->axes[BAND_COLUMNS];
    Point point = point_at(plan, nest, &as_columns, place);
    as_columns.runs.rank = BAND_COLUMNS;
    Index rows = point_at(plan, nest, &as_columns, place).index;
    for (int axis = 0; axis < nest->domain.rank; axis++) {
        if (!has_axis(bands->axes[BAND_ROWS], axis)) continue;
        Expr at = rows.at[mirror->partners[axis]];
        point.index.at[axis] = has_axis(mirror->flipped, axis)
                                   ? index_reversed(plan->exprs, at, nest->domain.extents[axis])
                                   : at;
    }
    return point;
}

static void swap_last_bands(Index *index) {
    Expr row = index->at[BAND_ROWS];
    index->at[BAND_ROWS] = index->at[BAND_COLUMNS];
    index->at[BAND_COLUMNS] = row;
}

/* The place arrives with a row, and a distance from the diagonal that wraps round. Half of all
 * distances, and of the last only half the rows if there is an even number, meet each pair once. */
static void find_first_side(const Plan *plan, const Shape *counts, Place *place) {
    Exprs *pool = plan->exprs;
    Expr side = counts->extents[BAND_ROWS], flipped = counts->extents[BAND_FLIPPED];
    Expr row = place->tiles.at[BAND_ROWS], distance = place->tiles.at[BAND_COLUMNS];
    Expr pairs = expr_div_by(pool, expr_mul(pool, side, expr_offset(pool, side, 1)), 2);
    place->guard = narrow_guard(plan, place->guard,
                                expr_add(pool, expr_mul(pool, distance, side), row), pairs);
    /* On the diagonal, only the first half of the flipped band is needed. */
    Expr beyond = index_reversed(pool, expr_scale(pool, place->tiles.at[BAND_FLIPPED], 2), flipped);
    if (!extent_is_unit(flipped))
        place->guard = narrow_guard(plan, place->guard,
                                    expr_add(pool, beyond, expr_mul(pool, distance, flipped)),
                                    expr_mul(pool, flipped, expr_offset(pool, side, 1)));
    place->tiles.at[BAND_COLUMNS] = expr_mod(pool, expr_add(pool, row, distance), side);
}

/* With no square tile, each iteration is one element and its mirror. */
static LoopNest *pair_across_diagonal(Plan *plan, Kernel *kernel, LoopNest *nest) {
    Exprs *pool = plan->exprs;
    Bands bands = swap_bands(plan, nest);
    bool by_columns = innermost_axis(&nest->domain, bands.order) & bands.axes[BAND_COLUMNS];
    int edge = by_columns ? choose_edge(plan, kernel, nest, &bands, 2) : 0;
    if (edge)
        bands.runs.extents[BAND_ROWS] = bands.runs.extents[BAND_COLUMNS] =
            expr_constant(pool, edge);
    Shape counts = tile_counts(plan, nest, &bands);
    counts.extents[BAND_ROWS] = counts.extents[BAND_COLUMNS];
    counts.extents[BAND_COLUMNS] =
        expr_offset(pool, expr_div_by(pool, counts.extents[BAND_ROWS], 2), 1);
    Place place = {.locals = index_of_domain(pool, &bands.runs)};
    Copier copier = edge ? tiles_begin(plan, &counts, &bands.runs, (int64_t)edge * edge, &place)
                         : copier_begin(plan, &counts);
    if (edge) copier.nest->tile = (Tile){(int64_t)edge * edge, WAIT_BLOCK, .edge = edge};
    if (!edge) place.tiles = copier.whole.index;
    find_first_side(plan, &counts, &place);
    for (int side = 0; side < 2; side++) {
        Point point = swap_point(plan, nest, &bands, &place);
        Place turned = place;
        swap_last_bands(&turned.locals);
        Point across = swap_point(plan, nest, &bands, &turned);
        if (edge)
            copy_square(&copier, nest, &bands, &point, &across);
        else
            copy_nest(&copier, nest, &point);
        swap_last_bands(&place.tiles);
        place.tiles.at[BAND_FLIPPED] =
            index_reversed(pool, place.tiles.at[BAND_FLIPPED], counts.extents[BAND_FLIPPED]);
    }
    return copier_finish(&copier);
}

LoopNest *tile_pair(Plan *plan, Kernel *kernel, LoopNest *nest) {
    return nest->pending.mirror.swapped ? pair_across_diagonal(plan, kernel, nest)
                                        : pair_halves(plan, nest, &nest->pending.mirror);
}
