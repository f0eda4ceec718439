#include "passes/lower/row.h"

enum { FETCH_TRIPS = 4 }; /* at once, for what must be fetched through registers */

static Trip new_trip(Lowering *l, const Part *part, int stretch, KirInst *number, KirInst *mask) {
    Trip trip = {vector_scope(l, part, number),
                 context_alloc(l->b.cx, part->steps.count, sizeof(void *)), NULL, stretch};
    if (stretch == STRETCH_ENDS) trip.scope = (Scope){l, part, .lanes = 1};
    trip.scope.mask = mask;
    return trip;
}

/* Splits a number among `count` to a run, and gives its run. */
static KirInst *take_run(Lowering *l, Expr runs, Expr count, KirInst **number) {
    if (extent_is_unit(runs)) return kir_int(&l->b, (*number)->dtype, 0);
    KirInst *run = divide_index(l, *number, count);
    *number =
        kir_binary(&l->b, KIR_SUB, *number, kir_binary(&l->b, KIR_MUL, run, index_size(l, count)));
    return run;
}

/* The position of an end, which lies ahead of the run's vectors or behind them. */
static void place_end(Scope *scope, KirInst *number) {
    Lowering *l = scope->lowering;
    const Folding *folding = scope->part->folding;
    const Stretch *vectors = &folding->stretches[STRETCH_VECTORS];
    KirInst *covered = index_size(l, expr_scale(l->plan->exprs, vectors->count, vectors->lanes));
    KirInst *position = kir_binary(&l->b, KIR_ADD, number, covered);
    if (!expr_is(folding->lead, 0))
        position =
            kir_select(&l->b, kir_binary(&l->b, KIR_LT, number, lower_index(scope, folding->lead)),
                       number, position);
    scope->variables[VARIABLE_POSITION] = position;
}

/* Neighbouring tiles run at the same time. A GPU streams from the last row to the first, since that
 * finds in L2 what the kernel before has left there, and leaves what the next will want first. */
static bool goes_backwards(const Row *row) {
    return row->lowering->plan->target.gpu && row->part->folding->home == ROW_STREAMED;
}

static KirInst *from_last(Lowering *l, Expr count, KirInst *number) {
    return kir_binary(&l->b, KIR_SUB, index_size(l, expr_offset(l->plan->exprs, count, -1)),
                      number);
}

Row row_begin(Lowering *l, const Part *part, const Flow *flow, Seat seat, int stretch) {
    KirBuilder *b = &l->b;
    const Plan *plan = l->plan;
    const Folding *folding = part->folding;
    int teams = b->kernel->threads / part->schedule.team;
    Row row = {l, part, flow, .seat = seat};
    Expr count = folding->outer ? stretch_total(plan, part, stretch) : row_count(plan, part);
    KirInst *number = kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, seat.tile, teams), seat.team),
            *run;
    if (teams > 1 && !(expr_is_constant(count) && count->constant % teams == 0))
        row.seat.valid = kir_binary(b, KIR_LT, number, index_size(l, count));
    if (!folding->outer) {
        row.own = new_trip(l, part, STRETCH_ENDS, number, row.seat.valid);
        row.seat.result = goes_backwards(&row) ? from_last(l, count, number) : number;
        row.own.scope.variables[VARIABLE_KEPT] = row.seat.result;
        return row;
    }
    if (stretch == STRETCH_ENDS)
        number = kir_binary(b, KIR_SUB, number,
                            index_size(l, stretch_total(plan, part, STRETCH_VECTORS)));
    run = take_run(l, count_runs(plan, part), folding->stretches[stretch].count, &number);
    row.own = new_trip(l, part, stretch, number, row.seat.valid);
    row.own.scope.variables[VARIABLE_KEPT] = run;
    if (stretch == STRETCH_ENDS) place_end(&row.own.scope, number);
    KirInst *position = stretch == STRETCH_ENDS
                            ? row.own.scope.variables[VARIABLE_POSITION]
                            : kir_with(b, KIR_MUL, number, part->schedule.lanes);
    row.seat.result =
        kir_binary(b, KIR_ADD, position,
                   kir_binary(b, KIR_MUL, run, index_size(l, part_positions(plan, part))));
    return row;
}

/* The same thread's iteration with this number in a stretch, where `mask` holds. */
static Trip trip_begin(const Row *row, int stretch, KirInst *number, KirInst *mask) {
    Lowering *l = row->lowering;
    const Part *part = row->part;
    const Folding *folding = part->folding;
    const Scope *own = &row->own.scope;
    if (folding->outer) {
        Trip trip = new_trip(l, part, row->own.stretch, number, mask);
        for (int i = 0; i < VARIABLE_COUNT; i++) trip.scope.variables[i] = own->variables[i];
        trip.scope.variables[VARIABLE_FOLDED] = number;
        return trip;
    }
    KirInst *run =
        take_run(l, count_runs(l->plan, part), folding->stretches[stretch].count, &number);
    Trip trip = new_trip(l, part, stretch, number, mask);
    trip.scope.variables[VARIABLE_KEPT] = own->variables[VARIABLE_KEPT];
    trip.scope.variables[VARIABLE_FOLDED] = run;
    if (stretch == STRETCH_ENDS) place_end(&trip.scope, number);
    return trip;
}

/* How many there are of a stretch in the row, and none if there is no row. */
static KirInst *count_for(const Row *row, Expr total) {
    KirBuilder *b = &row->lowering->b;
    KirInst *count = index_size(row->lowering, total);
    return row->seat.valid ? kir_select(b, row->seat.valid, count, kir_int(b, count->dtype, 0))
                           : count;
}

Trips trips_in_registers(const Row *row) {
    KirBuilder *b = &row->lowering->b;
    const Part *part = row->part;
    int64_t team = part->schedule.team;
    Trips trips = {0};
    for (int stretch = 0; stretch < STRETCH_COUNT; stretch++) {
        Expr total = stretch_total(row->lowering->plan, part, stretch);
        int count = part->folding->stretches[stretch].trips;
        for (int i = 0; i < count; i++) {
            KirInst *number = kir_with(b, KIR_ADD, row->seat.member, i * team),
                    *mask = row->seat.valid;
            /* Up to 8 trips, the signature says that the last is needed. */
            bool is_full = total->low >= (i + 1) * team || (i + 1 < count && count <= 8);
            if (!is_full) mask = kir_binary(b, KIR_LT, number, count_for(row, total));
            VEC_PUSH(b->cx, trips, trip_begin(row, stretch, number, mask));
        }
    }
    return trips;
}

/* On a GPU the threads of all the blocks that share a row are adjacent on each trip. On a CPU each
 * block has a range of its own. */
KirInst *trips_in_loop(const Row *row, int stretch, int count, Trips *trips) {
    Lowering *l = row->lowering;
    KirBuilder *b = &l->b;
    const Part *part = row->part;
    const Folding *folding = part->folding;
    int team = part->schedule.team;
    Expr total = folding->outer ? row_length(l->plan, part) : stretch_total(l->plan, part, stretch);
    Expr pitch = expr_scale(l->plan->exprs, folding->splits, team);
    KirInst *begin =
        kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, row->seat.split, team), row->seat.member);
    KirInst *end = count_for(row, total);
    if (!l->plan->target.gpu && folding->partials && stretch == STRETCH_VECTORS) {
        pitch = expr_constant(l->plan->exprs, 1);
        begin = kir_with(b, KIR_MUL, row->seat.split, folding->share);
        end = kir_binary(b, KIR_MIN, end, kir_with(b, KIR_ADD, begin, folding->share));
    }
    KirInst *step = index_size(l, expr_scale(l->plan->exprs, pitch, count));
    KirInst *loop = kir_rolled_loop(b, begin, end, step);
    *trips = (Trips){0};
    for (int i = 0; i < count; i++) {
        KirInst *number =
            kir_binary(b, KIR_ADD, loop, index_size(l, expr_scale(l->plan->exprs, pitch, i)));
        KirInst *mask = i > 0 ? kir_binary(b, KIR_LT, number, end) : NULL;
        Trip trip = trip_begin(row, stretch,
                               goes_backwards(row) ? from_last(l, total, number) : number, mask);
        if (folding->home == ROW_IN_SHARED) {
            KirInst *round = kir_with(b, KIR_ADD, kir_with(b, KIR_DIV, loop, pitch->constant), i);
            KirInst *slot =
                kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, round, team), row->seat.member);
            trip.slot = kir_with(b, KIR_MUL, slot, trip.scope.lanes);
        }
        VEC_PUSH(b->cx, *trips, trip);
    }
    return loop;
}

/* Steps */

void run_row_steps(Row *row, const bool *needed, bool varying_too) {
    FOR_EACH (step, row->part->steps) {
        uint32_t id = (*step)->id;
        if (needed[id] && !row->own.values[id] && (varying_too || !row->flow->varies[id]))
            row->own.values[id] = lower_step(&row->own.scope, *step, row->own.values);
    }
}

static KirParam *row_array(const Row *row, const Step *read, int stretch) {
    const Stretch *held = &row->part->folding->stretches[stretch];
    return shared_param(row->lowering, read->access->buffer->dtype,
                        (int64_t)held->held * row->part->schedule.team * held->lanes,
                        2 * SHARE_WORDS * read->id + (uint32_t)stretch);
}

static KirInst *run_trip_step(const Row *row, Trip *trip, const Step *step) {
    KirBuilder *b = &row->lowering->b;
    if (!row->flow->varies[step->id]) {
        if (step->kind == STEP_LOCATE) bind_located(&trip->scope, step, row->own.values[step->id]);
        return row->own.values[step->id];
    }
    if (!row->fetched || !reads_throughout(step))
        return lower_step(&trip->scope, step, trip->values);
    KirInst *held = access_whole(b, row_array(row, step, trip->stretch), trip->slot,
                                 trip->scope.lanes, trip->scope.mask, NULL);
    return lower_cast(b, held, step->access->buffer->dtype);
}

void run_trip_steps(const Row *row, const Trips *trips, const bool *needed) {
    FOR_EACH (step, row->part->steps) {
        FOR_EACH (trip, *trips) {
            if (needed[(*step)->id] && !trip->values[(*step)->id])
                trip->values[(*step)->id] = run_trip_step(row, trip, *step);
        }
    }
}

/* Each thread reads back only what it fetched itself, so no barrier comes between. */
void fetch_row(Row *row) {
    KirBuilder *b = &row->lowering->b;
    for (int stretch = 0; stretch < STRETCH_COUNT; stretch++) {
        int held = row->part->folding->stretches[stretch].held;
        if (held == 0) continue;
        Trips trips;
        KirInst *loop =
            trips_in_loop(row, stretch, held < FETCH_TRIPS ? held : FETCH_TRIPS, &trips);
        FOR_EACH (step, row->part->steps) {
            FOR_EACH (trip, trips) {
                if (reads_throughout(*step))
                    lower_fetch(&trip->scope, (*step)->access, row_array(row, *step, stretch),
                                trip->slot);
            }
        }
        kir_end(b, loop);
    }
    if (b->kernel->cluster > 1) open_mailboxes(row->lowering, row->flow);
    kir_emit(b, (KirInst){.op = KIR_AWAIT});
    row->fetched = true;
}
