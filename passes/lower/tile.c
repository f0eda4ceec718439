/* Lowers a tile. A GPU thread keeps the values of all its trips in registers, and takes each step
 * for all of them before the next. */
#include "passes/lower/lower.h"

typedef struct {
    Scope scope;
    KirInst **values;
} Trip;

typedef struct {
    Lowering *lowering;
    const Part *part;
    VEC(Trip) all;
} Trips;

/* The threads are adjacent on each trip. */
static Trip begin_trip(Lowering *l, const Part *part, KirInst *block, int number) {
    KirBuilder *b = &l->b;
    const Schedule *s = &part->schedule;
    KirInst *first = thread_index(l);
    Trip trip = {.values = context_alloc(b->cx, part->steps.count, sizeof(void *))};
    if (s->spacing > 1) {
        KirInst *lanes = kir_with(b, KIR_ADD, lane_index(l, part), (int64_t)number * s->lanes);
        trip.scope = (Scope){
            l, part, {[VARIABLE_VECTOR] = first, [VARIABLE_LANE] = lanes}, .lanes = s->lanes};
    } else {
        KirInst *vector = kir_with(b, KIR_ADD, first, (int64_t)number * b->kernel->threads);
        trip.scope = vector_scope(l, part, vector);
    }
    trip.scope.variables[VARIABLE_BLOCK] = block;
    return trip;
}

/* Stores the step's operand by rows or, once all have, loads the step's value by columns. */
static void exchange(const Trips *trips, const Step *step, uint32_t number, bool store) {
    Lowering *l = trips->lowering;
    const Part *part = trips->part;
    Exprs *pool = l->plan->exprs;
    DType dtype = step->args[0]->access->buffer->dtype;
    int edge = part->tile.edge, pitch = exchange_pitch(edge, dtype);
    Expr slot = index_of_domain(pool, &part->domain).at[1],
         row = expr_div(pool, slot, expr_constant(pool, edge));
    Expr column = expr_sub(pool, slot, expr_scale(pool, row, edge));
    Expr place =
        expr_add(pool, expr_scale(pool, store ? row : column, pitch), store ? column : row);
    KirParam *array = shared_param(l, dtype, (int64_t)edge * pitch, number);
    FOR_EACH (trip, trips->all) {
        KirInst *index = lower_coordinate(&trip->scope, place);
        KirInst *moved = access_array(&l->b, array, index, index->lanes,
                                      store ? trip->values[step->args[0]->id] : NULL);
        if (!store) trip->values[step->id] = lower_cast(&l->b, moved, dtype);
    }
}

/* The reads that need no other step. They come first, so that one barrier serves them all. */
static bool is_direct_read(const Step *step) { return step->access && !step->access->indirect; }

static void lower_everywhere(const Trips *trips, const Step *step) {
    FOR_EACH (trip, trips->all)
        trip->values[step->id] = lower_step(&trip->scope, step, trip->values);
}

/* Gives whether there was any exchange, and so a barrier. */
static bool lower_exchanges(Lowering *l, const Part *part, const Trips *trips) {
    uint32_t count = 0;
    FOR_EACH (step, part->steps) {
        if (is_direct_read(*step)) lower_everywhere(trips, *step);
    }
    FOR_EACH (step, part->steps) {
        if ((*step)->kind == STEP_EXCHANGE) exchange(trips, *step, count++, true);
    }
    if (count > 0) kir_emit(&l->b, (KirInst){KIR_BARRIER, .about = "the tile is loaded"});
    return count > 0;
}

static void lower_wait(Lowering *l, Wait wait) {
    KirBuilder *b = &l->b;
    if (wait == WAIT_BLOCK)
        kir_emit(b, (KirInst){KIR_BARRIER, .about = "this block's reads are done"});
    if (wait != WAIT_GRID) return;
    b->kernel->cooperative = true;
    kir_emit(b, (KirInst){KIR_GRID_BARRIER,
                          .args = {size_value(l, l->blocks, DTYPE_U32), kir_int(b, DTYPE_U32, 0)},
                          .param = device_param(l, PARAM_COUNTER),
                          .about = "every block's reads are done"});
}

static void lower_in_registers(Lowering *l, const Part *part, KirInst *block) {
    Trips trips = {l, part, {0}};
    for (int i = 0; i < part->schedule.trips; i++)
        VEC_PUSH(l->b.cx, trips.all, begin_trip(l, part, block, i));
    bool waited = part->tile.edge && lower_exchanges(l, part, &trips);
    uint32_t exchanges = 0;
    FOR_EACH (entry, part->steps) {
        const Step *step = *entry;
        if (part->tile.edge && is_direct_read(step)) continue;
        if (step->kind == STEP_EXCHANGE)
            exchange(&trips, step, exchanges++, false);
        else
            lower_everywhere(&trips, step);
        waited &= !step->access;
    }
    if (!waited) lower_wait(l, part->tile.wait);
    FOR_EACH (store, part->stores) {
        FOR_EACH (trip, trips.all)
            lower_store(&trip->scope, &store->access, trip->values[store->step->id]);
    }
}

void lower_tile(Lowering *l, const Part *part, KirInst *block) {
    (l->plan->target.gpu ? lower_in_registers : lower_tile_in_loops)(l, part, block);
}
