/* The tiles of `barrier`, `halo` and `grid_sync`. Each does all its reads, waits, and stores. */
#include "passes/schedule/tile/tile.h"

#include <stdlib.h>

enum {
    WIDE_RUN = 64, /* elements that are next to each other in memory, where there are as many */
    NARROWEST_RUN = 8,
    LINE = 32, /* elements */
    MAX_SHIFTED_AXES = 3,
    MOST_HALO_SLOTS = 8192
};

/* The fraction of a destination that a halo aims to save, and the most that is worth saving. */
#define AIMED_HALO (1.0 / 128)
#define LARGEST_HALO (1.0 / 4)

/* A tile takes all of the moved axes, and all that lies inside them if that fits too. */
bool lay_out_barrier(Plan *plan, LoopNest *nest, Axes moved, Bands *bands) {
    Exprs *pool = plan->exprs;
    Signature *signature = &plan->signature;
    const Shape *domain = &nest->domain;
    int64_t most = most_slots(nest, 1);
    if (most == 0) return false;
    int64_t usual = usual_slots(nest, most);
    *bands = bands_begin(plan, nest);
    Axes inner = 0;
    for (int i = domain->rank - 1; i >= 0 && !has_axis(moved, bands->order[i]); i--)
        inner |= (Axes)1 << bands->order[i];
    Expr across = shape_count(pool, domain, moved), within = shape_count(pool, domain, inner);
    Expr row = expr_mul(pool, across, within), rows = expr_constant(pool, 1);
    if (!ask_at_most(signature, rows, row)) return false;
    bands->slots = ask_power_of_two(signature, row, usual, most);
    if (bands->slots) {
        rows = expr_div(pool, expr_constant(pool, bands->slots), row);
    } else {
        int64_t padded = ask_power_of_two(signature, across, 1, most / NARROWEST_RUN);
        if (padded == 0) return false;
        bands->slots = padded * WIDE_RUN > most    ? most
                       : padded * WIDE_RUN > usual ? padded * WIDE_RUN
                                                   : usual;
        within = expr_constant(pool, bands->slots / padded);
    }
    bands_add(bands, all_axes(domain->rank) & ~moved & ~inner, rows);
    bands_add(bands, moved, across);
    bands_add(bands, inner, within);
    return true;
}

bool lay_out_grid(Plan *plan, Kernel *kernel) {
    Exprs *pool = plan->exprs;
    const Nests *nests = &kernel->phases[PHASE_GRID];
    int64_t *slots = NEW_ARRAY(plan->cx, int64_t, nests->count);
    for (bool fits = false; !fits;) {
        Expr blocks = expr_constant(pool, 0);
        bool grew = false;
        for (uint32_t i = 0; i < nests->count; i++) {
            const LoopNest *nest = nests->items[i];
            int64_t most = most_slots(nest, 1);
            if (most == 0) return false;
            grew |= slots[i] < most;
            if (slots[i] < most) slots[i] = slots[i] ? 2 * slots[i] : usual_slots(nest, most);
            blocks = expr_add(pool, blocks,
                              expr_ceil_div(pool, shape_elements(pool, &nest->domain), slots[i]));
        }
        if (!grew) return false;
        /* Whatever a block needs, a multiprocessor can run one. */
        fits = size_at_most(plan, blocks, plan->target.multiprocessors);
    }
    for (uint32_t i = 0; i < nests->count; i++) {
        LoopNest *nest = nests->items[i];
        nest->pending = (PendingRepair){REPAIR_GRID_SYNC, .bands = bands_begin(plan, nest)};
        nest->pending.bands.slots = slots[i];
        bands_add(&nest->pending.bands, all_axes(nest->domain.rank), expr_constant(pool, slots[i]));
    }
    return true;
}

/* Halos */

/* The band's one axis that the read is shifted along, if it has one. */
static int reach_in_band(const Shift *shift, Axes band) {
    int reach = 0;
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (has_axis(band, axis)) reach += shift->reach[axis];
    return reach;
}

/* Each shifted axis is a band, as is each run of axes between them. */
static void band_shifted_axes(const LoopNest *nest, Axes shifted, Bands *bands) {
    Axes longs = long_axes(&nest->domain);
    bool apart = true;
    for (int i = 0; i < nest->domain.rank; i++) {
        Axes axis = (Axes)1 << bands->order[i];
        if (!(longs & axis)) continue;
        if (apart || (shifted & axis)) bands_add(bands, 0, NULL);
        bands->axes[bands->runs.rank - 1] |= axis;
        apart = shifted & axis;
    }
    if (bands->runs.rank == 0) bands_add(bands, 0, NULL);
    bands->axes[0] |= all_axes(nest->domain.rank) & ~longs;
}

typedef struct {
    int64_t run, whole; /* a run of `whole` takes in the band; 0 if none does */
    int64_t reaches;    /* of all the reads */
} Growth;

static double saved_fraction(const Growth *band) {
    return band->run == band->whole ? 0 : (double)band->reaches / (double)band->run;
}

/* Doubles the band that needs most saving, and then the innermost. Gives the fraction to save. */
static double grow_tile(Growth *bands, int count, int64_t usual, int64_t most, int64_t *slots) {
    for (*slots = 1;; *slots *= 2) {
        Growth *worst = bands, *inner = NULL, *last = &bands[count - 1];
        double fraction = 0;
        for (Growth *band = bands; band <= last; band++) {
            fraction += saved_fraction(band);
            if (saved_fraction(band) > saved_fraction(worst)) worst = band;
            if (band->run != band->whole) inner = band;
        }
        bool narrow = inner == last && last->run < WIDE_RUN;
        if (*slots == most || !inner || (fraction <= AIMED_HALO && *slots >= usual))
            return fraction;
        (narrow || fraction <= AIMED_HALO ? inner : worst)->run *= 2;
    }
}

/* A stencil's destination seldom starts where its tensor does. Tiles that start where the tensor's
 * lines do can store whole vectors. */
static Expr aligning_lead(const Plan *plan, const LoopNest *nest) {
    Exprs *pool = plan->exprs;
    Expr first = expr_by_varying(pool, plan->cx, nest->stores.items[0].access.offset).fixed;
    return expr_mod(pool, first, expr_constant(pool, LINE));
}

bool lay_out_halo(Plan *plan, LoopNest *nest, PendingRepair *pending) {
    Axes shifted = 0;
    FOR_EACH (shift, pending->shifts) {
        for (int axis = 0; axis < nest->domain.rank; axis++)
            shifted |= (Axes)(shift->reach[axis] != 0) << axis;
    }
    int64_t most = most_slots(nest, 1);
    if (most > MOST_HALO_SLOTS) most = MOST_HALO_SLOTS;
    if (most == 0 || __builtin_popcount(shifted) > MAX_SHIFTED_AXES) return false;
    Bands *bands = &pending->bands;
    *bands = bands_begin(plan, nest);
    band_shifted_axes(nest, shifted, bands);
    Growth growth[MAX_RANK] = {0};
    for (int band = 0; band < bands->runs.rank; band++) {
        Expr extent = shape_count(plan->exprs, &nest->domain, bands->axes[band]);
        growth[band] = (Growth){1, ask_power_of_two(&plan->signature, extent, 1, most), 0};
        FOR_EACH (shift, pending->shifts)
            growth[band].reaches += abs(reach_in_band(shift, bands->axes[band]));
    }
    double fraction =
        grow_tile(growth, bands->runs.rank, usual_slots(nest, most), most, &bands->slots);
    if (bands->slots < GPU_THREADS) bands->slots = GPU_THREADS;
    for (int band = 0; band < bands->runs.rank; band++)
        bands->runs.extents[band] = expr_constant(plan->exprs, growth[band].run);
    const Growth *last = &growth[bands->runs.rank - 1];
    if (last->run != last->whole) bands->lead = aligning_lead(plan, nest);
    return fraction <= LARGEST_HALO;
}

/* The slots at one end of a band, whose read may be of another tile's element. */
typedef struct {
    int band;
    Expr first, width;
    Shape runs;
} Edge;

static const Buffer *save_edge(Plan *plan, const LoopNest *nest, const Step *read, const Edge *edge,
                               Nests *saves) {
    const Bands *bands = &nest->pending.bands;
    Shape counts = tile_counts(plan, nest, bands);
    Place place;
    Copier copier = tiles_begin(plan, &counts, &edge->runs,
                                shape_elements(plan->exprs, &edge->runs)->constant, &place);
    copier.nest->kind = NEST_POINTWISE; /* its rows are too short for a block each */
    place.locals.at[edge->band] = expr_add(plan->exprs, place.locals.at[edge->band], edge->first);
    Point point = point_at(plan, nest, bands, &place);
    const Buffer *buffer =
        add_repair_buffer(plan, &plan->verdicts[read->access->shift->update], BUFFER_TEMPORARY,
                          "halo", (TensorType){read->access->buffer->dtype, copier.nest->domain});
    copier_write(&copier, buffer, &copier.whole, copy_read(&copier, read, &point));
    VEC_PUSH(plan->cx, *saves, copier_finish(&copier));
    return buffer;
}

static const Step *read_with_halo(Copy *copy, const Step *read, const Place *place, Nests *saves) {
    Copier *copier = copy->copier;
    Plan *plan = copier->plan;
    Exprs *pool = plan->exprs;
    const Bands *bands = &copy->from->pending.bands;
    Edge edges[MAX_RANK];
    int count = 0;
    Point inside = copy->point;
    for (int band = 0; band < bands->runs.rank; band++) {
        int64_t reach = reach_in_band(read->access->shift, bands->axes[band]), width = llabs(reach);
        Expr run = bands->runs.extents[band];
        if (reach == 0 ||
            ask_at_most(&plan->signature, shape_count(pool, &copy->from->domain, bands->axes[band]),
                        run))
            continue;
        Edge *edge = &edges[count++];
        *edge = (Edge){band, expr_constant(pool, reach < 0 ? 0 : run->constant - width),
                       expr_constant(pool, width), bands->runs};
        edge->runs.extents[band] = edge->width;
        inside.guard = narrow_guard(
            plan, inside.guard, expr_offset(pool, place->locals.at[band], reach < 0 ? reach : 0),
            expr_offset(pool, run, -width));
    }
    const Step *value = copy_read(copier, read, &inside);
    for (const Edge *edge = edges; edge < edges + count; edge++) {
        Index locals = place->locals;
        Expr along = locals.at[edge->band] = expr_sub(pool, locals.at[edge->band], edge->first);
        /* Where the edge is one element of a vector, all the lanes may as well read it. */
        bool shared = edge->band == bands->runs.rank - 1 && expr_is(edge->width, 1);
        if (shared) locals.at[edge->band] = expr_constant(pool, 0);
        Point saved = {{{copier->whole.index.at[0], index_join(pool, &locals, &edge->runs)}},
                       shared ? place->guard
                              : narrow_guard(plan, place->guard, along, edge->width)};
        const Step *old =
            copier_read(copier, save_edge(plan, copy->from, read, edge, saves), &saved);
        value = copier_choose(copier, along, edge->width, old, value);
    }
    return value;
}

/* Where a `cat` joins the two halves of a moved axis, as in rotary embedding, an iteration that
 * takes an element of each needs no guards, and loads what they share once. */
static LoopNest *join_halves(Plan *plan, LoopNest *nest) {
    Exprs *pool = plan->exprs;
    FOR_EACH (step, nest->steps) {
        Axes halved = nest->pending.moved & (*step)->axes;
        if ((*step)->kind != STEP_CHOOSE || __builtin_popcount(halved) != 1) continue;
        int axis = __builtin_ctz(halved);
        Expr extent = nest->domain.extents[axis],
             twice = expr_scale(pool, (*step)->condition.extent, 2);
        if ((!expr_is_constant(extent) && extent->kind != EXPR_SYMBOL) ||
            !sizes_equal(plan, extent, twice))
            continue;
        /* A program meets few head sizes, and only a constant one lets the guards go. */
        LoopNest *whole = expr_is_constant(extent) ? nest : pin_size(plan, nest, axis);
        LoopNest *joined = pair_halves(plan, whole, &(Mirror){.halved = halved});
        return lay_out_barrier(plan, joined, nest->pending.moved, &joined->pending.bands) ? joined
                                                                                          : nest;
    }
    return nest;
}

LoopNest *tile_for_repair(Plan *plan, LoopNest *nest, Nests *saves) {
    if (nest->pending.repair == REPAIR_BARRIER) nest = join_halves(plan, nest);
    const Bands *bands = &nest->pending.bands;
    Shape counts = tile_counts(plan, nest, bands);
    Place place;
    Copier copier = tiles_begin(plan, &counts, &bands->runs, bands->slots, &place);
    copier.nest->tile.wait = nest->pending.repair == REPAIR_GRID_SYNC ? WAIT_GRID : WAIT_BLOCK;
    Point point = point_at(plan, nest, bands, &place);
    Copy *copy = copy_begin(&copier, nest, &point);
    FOR_EACH (entry, nest->steps) {
        const Step *step = *entry;
        copy->steps[step->id] = step->access && step->access->shift
                                    ? read_with_halo(copy, step, &place, saves)
                                    : copy_step(copy, step);
    }
    FOR_EACH (store, nest->stores) copy_store(copy, store);
    return copier_finish(&copier);
}
