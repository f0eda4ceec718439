/* The transposing schedule. Where a read runs along other axes than the stores do, a block takes a
 * square of both. It loads that read along its own axes, and turns it in shared memory. */
#include "passes/schedule/tile/tile.h"

enum {
    CPU_EDGE = 128,
    LARGE_EDGE = 64,
    SMALL_EDGE = 32,
    SHORTEST_SIDE = 16,
    CPU_SQUARE_BYTES = 192 * 1024 /* on the stack, and within the second cache */
};

/* The long axes at the end of `order`, back to the first that is among `others`. */
static Axes innermost_axes(const LoopNest *nest, const int8_t *order, Axes others) {
    Axes axes = 0;
    for (int i = nest->domain.rank - 1; i >= 0 && !has_axis(others, order[i]); i--)
        axes |= (Axes)1 << order[i];
    return axes & long_axes(&nest->domain);
}

Axes fastest_axis(const Plan *plan, const LoopNest *nest, const Step *step, int8_t *order) {
    if (!step->access || step->access->indirect) return 0;
    order_axes(plan, nest, step->access, order);
    return innermost_axis(&nest->domain, order) & ~step->access->ignored;
}

static bool is_exchanged(const Plan *plan, const LoopNest *nest, const Bands *bands,
                         const Step *step) {
    int8_t order[MAX_RANK];
    const Axes *columns = &bands->axes[bands->runs.rank - 1];
    return (fastest_axis(plan, nest, step, order) & columns[-1]) &&
           (*columns & ~step->access->ignored);
}

static bool is_longer(Plan *plan, const LoopNest *nest, Axes axes, int64_t length) {
    return !size_at_most(plan, shape_count(plan->exprs, &nest->domain, axes), length);
}

/* A GPU keeps a square of each read that it exchanges, and a CPU of every direct one. */
static int64_t square_bytes(const Plan *plan, const LoopNest *nest, const Bands *bands, int edge) {
    int64_t bytes = 0;
    FOR_EACH (step, nest->steps) {
        const Access *read = (*step)->access;
        if (plan->target.gpu ? !is_exchanged(plan, nest, bands, *step) : !read || read->indirect)
            continue;
        DType dtype = read->buffer->dtype;
        bytes += (int64_t)edge * exchange_pitch(edge, dtype) * dtype_bytes(dtype);
    }
    return bytes;
}

/* Nests whose squares are alike share their arrays, since a block runs only one of them. */
static uint64_t hash_squares(const Plan *plan, const LoopNest *nest, const Bands *bands,
                             int64_t bytes) {
    uint64_t hash = hash_word((uint64_t)bytes);
    FOR_EACH (step, nest->steps) {
        if (is_exchanged(plan, nest, bands, *step))
            hash = hash_word(hash + (*step)->access->buffer->dtype);
    }
    return hash;
}

int choose_edge(Plan *plan, Kernel *kernel, LoopNest *nest, const Bands *bands, int sides) {
    const Axes *columns = &bands->axes[bands->runs.rank - 1];
    bool gpu = plan->target.gpu;
    int64_t room = gpu ? SHARED_BYTES - kernel->shared_bytes : CPU_SQUARE_BYTES;
    for (int edge = gpu ? LARGE_EDGE : CPU_EDGE; edge >= SMALL_EDGE; edge /= 2) {
        int64_t bytes = sides * square_bytes(plan, nest, bands, edge);
        uint64_t squares = hash_squares(plan, nest, bands, bytes * sides);
        if (gpu && squares == kernel->squares) bytes = 0;
        int least = edge == CPU_EDGE     ? 2 * CPU_EDGE
                    : edge == LARGE_EDGE ? SMALL_EDGE
                                         : SHORTEST_SIDE - 1;
        if (bytes > room || (int64_t)edge * edge > most_slots(nest, sides) ||
            !is_longer(plan, nest, columns[0], least) || !is_longer(plan, nest, columns[-1], least))
            continue;
        if (gpu) kernel->shared_bytes += bytes;
        kernel->squares = squares;
        return edge;
    }
    return 0;
}

void copy_square(Copier *copier, const LoopNest *nest, const Bands *bands, const Point *point,
                 const Point *across) {
    Copy *copy = copy_begin(copier, nest, point), *turned = copy_begin(copier, nest, across);
    FOR_EACH (step, nest->steps) {
        copy->steps[(*step)->id] =
            is_exchanged(copier->plan, nest, bands, *step)
                ? copier_step(copier, (Step){STEP_EXCHANGE, .args = {copy_step(turned, *step)}})
                : copy_step(copy, *step);
    }
    FOR_EACH (store, nest->stores) copy_store(copy, store);
}

/* The first read that crosses the stores decides the rows. */
static bool find_bands(Plan *plan, LoopNest *nest, Bands *bands) {
    FOR_EACH (step, nest->steps) {
        int8_t order[MAX_RANK];
        Axes fastest = fastest_axis(plan, nest, *step, order);
        Axes columns = fastest ? innermost_axes(nest, bands->order, fastest) : 0;
        if (!columns || !(columns & ~(*step)->access->ignored)) continue;
        Axes rows = innermost_axes(nest, order, columns);
        bands_add(bands, ~rows & ~columns, expr_constant(plan->exprs, 1));
        bands_add(bands, rows, NULL);
        bands_add(bands, columns, NULL);
        return true;
    }
    return false;
}

LoopNest *tile_transpose(Plan *plan, Kernel *kernel, LoopNest *nest) {
    Bands bands = bands_begin(plan, nest);
    int edge = find_bands(plan, nest, &bands) ? choose_edge(plan, kernel, nest, &bands, 1) : 0;
    if (edge == 0) return NULL;
    bands.runs.extents[1] = bands.runs.extents[2] = expr_constant(plan->exprs, edge);
    Shape counts = tile_counts(plan, nest, &bands);
    Place place;
    Copier copier = tiles_begin(plan, &counts, &bands.runs, (int64_t)edge * edge, &place);
    copier.nest->tile.edge = edge;
    Place turned = place;
    turned.locals.at[1] = place.locals.at[2];
    turned.locals.at[2] = place.locals.at[1];
    Point point = point_at(plan, nest, &bands, &place),
          across = point_at(plan, nest, &bands, &turned);
    copy_square(&copier, nest, &bands, &point, &across);
    return copier_finish(&copier);
}
