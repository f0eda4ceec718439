/* Lowers a part that folds. A thread sweeps over its share of a row once for each stage of folds,
 * and stores elements only in the last sweep, when it has read them for the last time. */
#include "passes/lower/row.h"

typedef struct {
    Row row;
    Trips held;     /* of a row in registers */
    Share *columns; /* by store and then by trip: the cells of a store PER_COLUMN */
} Sweeper;

static bool *new_needs(const Row *row) {
    return NEW_ARRAY(row->lowering->b.cx, bool, row->part->steps.count);
}

static void need_stores(const Row *row, Grain grain, bool *needed) {
    FOR_EACH (store, row->part->stores) {
        if (store->grain != grain) continue;
        needed[store->step->id] = true;
        if (store->locator) needed[store->locator->id] = true;
    }
}

/* Columns */

static Fold column_fold(Lowering *l, const Store *store) {
    const Step step = {STEP_FOLD, .node = store->value};
    return (Fold){.step = context_copy(l->b.cx, &step, 1, sizeof step)};
}

static void add_to_column(Lowering *l, const Store *store, const Trip *trip, Share cells) {
    KirBuilder *b = &l->b;
    Fold fold = column_fold(l, store);
    Piece piece = {kir_splat(b, trip->values[store->step->id], trip->scope.lanes),
                   trip->scope.mask};
    fold.share = share_get(b, cells);
    share_set(b, cells, share_add(b, &fold, &piece, 1, trip->scope.lanes, NULL));
}

/* Sweeps */

static void add_trips(const Row *row, const Trips *trips, Fold *fold, int lanes) {
    KirBuilder *b = &row->lowering->b;
    const Step *step = fold->step;
    Piece *pieces = NEW_ARRAY(b->cx, Piece, trips->count);
    for (uint32_t i = 0; i < trips->count; i++) {
        const Trip *trip = &trips->items[i];
        pieces[i] = (Piece){kir_splat(b, trip->values[step->args[0]->id], trip->scope.lanes),
                            trip->scope.mask};
        /* What a thread with no row adds up goes nowhere. */
        if (pieces[i].mask == row->seat.valid) pieces[i].mask = NULL;
    }
    KirInst *about = step->node->op == OP_VAR ? row->own.values[step->args[1]->id] : NULL;
    fold->share = share_add(b, fold, pieces, (int)trips->count, lanes, about);
}

static void store_trips(const Sweeper *s, const Trips *trips) {
    Share *cells = s->columns;
    FOR_EACH (store, s->row.part->stores) {
        FOR_EACH (trip, *trips) {
            if (store->grain == PER_ELEMENT)
                lower_store(&trip->scope, &store->access, trip->values[store->step->id]);
            if (store->grain == PER_COLUMN) add_to_column(s->row.lowering, store, trip, *cells++);
        }
    }
}

/* A GPU thread has few registers, and folds its lanes at once. A CPU leaves that until the end. */
static void sweep_stretch(const Sweeper *s, int stretch, const bool *needed, Folds *folds,
                          bool stores) {
    const Row *row = &s->row;
    KirBuilder *b = &row->lowering->b;
    const Folding *folding = row->part->folding;
    bool narrows =
        !folding->outer && !row->lowering->plan->target.gpu && stretch == STRETCH_VECTORS;
    int lanes = narrows ? row->part->schedule.lanes : row->own.scope.lanes;
    Share *cells = NEW_ARRAY(b->cx, Share, folds->count), *cell = cells;
    FOR_EACH (fold, *folds)
        *cell++ = share_cells(b, narrows ? share_neutral(b, fold, lanes) : fold->share);
    Trips trips;
    KirInst *loop = trips_in_loop(row, stretch, folding->stretches[stretch].trips, &trips);
    run_trip_steps(row, &trips, needed);
    for (uint32_t i = 0; i < folds->count; i++) {
        folds->items[i].share = share_get(b, cells[i]);
        add_trips(row, &trips, &folds->items[i], lanes);
        share_set(b, cells[i], folds->items[i].share);
    }
    if (stores) store_trips(s, &trips);
    kir_end(b, loop);
    FOR_EACH (fold, *folds) {
        fold->share = share_get(b, *cells++);
        if (narrows) fold->share = share_narrow(b, fold, fold->share);
    }
}

/* Leaves each fold with this thread's share. */
static void sweep(Sweeper *s, Folds *folds, bool stores) {
    Row *row = &s->row;
    const Folding *folding = row->part->folding;
    bool *needed = new_needs(row);
    FOR_EACH (fold, *folds) {
        needed[fold->step->args[0]->id] = true;
        if (fold->step->node->op == OP_VAR) needed[fold->step->args[1]->id] = true;
        if (folding->home != ROW_IN_REGISTERS)
            fold->share = share_neutral(&row->lowering->b, fold, row->own.scope.lanes);
    }
    if (folding->empty) return;
    for (int grain = PER_ELEMENT; stores && grain <= PER_COLUMN; grain++)
        if (grain != PER_ROW) need_stores(row, (Grain)grain, needed);
    /* Loads are slow to come, so a row in registers starts all of its own at once. */
    FOR_EACH (step, row->part->steps)
        needed[(*step)->id] |=
            s->held.count && reads_throughout(*step) && row->flow->varies[(*step)->id];
    close_needs(row->flow, row->part, needed);
    run_row_steps(row, needed, false);
    if (folding->home == ROW_IN_REGISTERS) {
        run_trip_steps(row, &s->held, needed);
        FOR_EACH (fold, *folds) add_trips(row, &s->held, fold, 1);
        if (stores) store_trips(s, &s->held);
        return;
    }
    sweep_stretch(s, STRETCH_VECTORS, needed, folds, stores);
    if (!folding->outer && folding->stretches[STRETCH_ENDS].trips > 0)
        sweep_stretch(s, STRETCH_ENDS, needed, folds, stores);
}

/* The stage of the last sweep, which may have stores alone. */
static int last_stage(const Row *row) {
    int last = row->flow->depth;
    bool *needed = new_needs(row);
    need_stores(row, PER_ELEMENT, needed);
    need_stores(row, PER_COLUMN, needed);
    FOR_EACH (step, row->part->steps) {
        if (needed[(*step)->id] && row->flow->stages[(*step)->id] == last) return last + 1;
    }
    return last;
}

static void finish_folds(Row *row, const Folds *folds) {
    FOR_EACH (fold, *folds) {
        const Step *bias = fold->step->node->op == OP_MATMUL ? fold->step->args[1] : NULL;
        if (bias) {
            bool *needed = new_needs(row);
            needed[bias->id] = true;
            close_needs(row->flow, row->part, needed);
            run_row_steps(row, needed, true);
        }
        row->own.values[fold->step->id] =
            share_result(row->lowering, fold, row_length(row->lowering->plan, row->part),
                         bias ? row->own.values[bias->id] : NULL);
    }
}

/* One thread of the row reads and stores what there is one of for each row. */
static void store_results(Row *row) {
    KirBuilder *b = &row->lowering->b;
    const Part *part = row->part;
    bool *needed = new_needs(row), any = false;
    FOR_EACH (store, part->stores) any |= store->grain == PER_ROW;
    if (!any) return;
    need_stores(row, PER_ROW, needed);
    close_needs(row->flow, part, needed);
    KirInst *leads = row->seat.valid;
    if (part->schedule.team > 1) leads = both(b, leads, kir_with(b, KIR_EQ, row->seat.member, 0));
    if (b->kernel->cluster > 1) leads = both(b, leads, kir_with(b, KIR_EQ, row->seat.split, 0));
    KirInst *branch = leads ? kir_if(b, leads) : NULL;
    row->own.scope.mask = NULL;
    run_row_steps(row, needed, true);
    FOR_EACH (store, part->stores) {
        if (store->grain == PER_ROW)
            lower_store(&row->own.scope, &store->access, row->own.values[store->step->id]);
    }
    if (branch) kir_end(b, branch);
}

static void lower_row(Row start, Share *columns) {
    Sweeper s = {start, .columns = columns};
    Row *row = &s.row;
    Lowering *l = row->lowering;
    const Part *part = row->part;
    const Folding *folding = part->folding;
    KirInst *last_block = NULL;
    bool wide = folding->home == ROW_STREAMED || folding->home == ROW_IN_CACHE;
    if (folding->home == ROW_IN_REGISTERS) s.held = trips_in_registers(row);
    if (folding->home == ROW_IN_SHARED) fetch_row(row);
    for (int stage = 1, last = last_stage(row); stage <= last; stage++) {
        Folds folds = {0};
        FOR_EACH (step, part->steps) {
            if ((*step)->kind == STEP_FOLD && row->flow->stages[(*step)->id] == stage)
                VEC_PUSH(l->b.cx, folds, (Fold){*step, .wide = wide});
        }
        sweep(&s, &folds, stage == last);
        if (folds.count == 0) continue;
        fold_in_block(l, part, &row->seat, &folds);
        if (l->b.kernel->cluster > 1) fold_in_cluster(l, part, row->flow, &row->seat, &folds);
        if (folding->partials) last_block = fold_in_last_block(l, part, &row->seat, &folds);
        finish_folds(row, &folds);
    }
    store_results(row);
    if (last_block) kir_end(&l->b, last_block);
}

/* A block takes every so-manyth tile, and has L2 fetch each while it works on the one before. */
static void lower_columns(Lowering *l, const Part *part, const Flow *flow, Seat seat) {
    KirBuilder *b = &l->b;
    Row first = row_begin(l, part, flow, seat, STRETCH_VECTORS);
    first.seat.valid = NULL;
    const Trips columns = trips_in_registers(&first);
    Share *cells = NEW_ARRAY(b->cx, Share, (size_t)part->stores.count * columns.count),
          *cell = cells;
    FOR_EACH (store, part->stores) {
        const Fold fold = column_fold(l, store);
        FOR_EACH (trip, columns) {
            if (store->grain == PER_COLUMN)
                *cell++ = share_cells(b, share_neutral(b, &fold, trip->scope.lanes));
        }
    }
    KirInst *tiles = index_size(l, part->folding->tiles),
            *blocks = index_size(l, part->schedule.blocks);
    KirInst *loop = kir_rolled_loop(b, seat.tile, tiles, blocks);
    seat.tile = kir_binary(b, KIR_ADD, loop, blocks);
    Row next = row_begin(l, part, flow, seat, STRETCH_VECTORS);
    if (!next.seat.valid) next.seat.valid = kir_binary(b, KIR_LT, seat.tile, tiles);
    const Trips ahead = trips_in_registers(&next);
    FOR_EACH (step, part->steps) {
        FOR_EACH (trip, ahead) {
            if (reads_throughout(*step)) lower_prefetch(&trip->scope, (*step)->access);
        }
    }
    seat.tile = loop;
    lower_row(row_begin(l, part, flow, seat, STRETCH_VECTORS), cells);
    if (part->schedule.team > WARP_THREADS)
        kir_emit(b, (KirInst){KIR_BARRIER, .about = "the shares have been read"});
    kir_end(b, loop);
    FOR_EACH (store, part->stores) {
        FOR_EACH (trip, columns) {
            trip->scope.variables[VARIABLE_BLOCK] = first.seat.result;
            if (store->grain == PER_COLUMN)
                lower_store(&trip->scope, &store->access, share_get(b, *cells++).words[0]);
        }
    }
}

static Seat find_seat(Lowering *l, const Part *part, KirInst *block) {
    KirBuilder *b = &l->b;
    const Folding *folding = part->folding;
    KirInst *thread = thread_index(l), *zero = kir_int(b, block->dtype, 0);
    int team = part->schedule.team, teams = b->kernel->threads / team;
    Seat seat = {block, zero, thread, zero, NULL, NULL};
    if (team > 1)
        seat.member = teams == 1 ? thread
                                 : kir_with(b, folding->outer ? KIR_DIV : KIR_REM, thread,
                                            folding->outer ? teams : team);
    if (team > 1)
        seat.team = teams == 1 ? zero
                               : kir_with(b, folding->outer ? KIR_REM : KIR_DIV, thread,
                                          folding->outer ? teams : team);
    if (b->kernel->cluster > 1) {
        seat.tile = kir_with(b, KIR_DIV, block, b->kernel->cluster);
        seat.split = kir_with(b, KIR_REM, block, b->kernel->cluster);
    } else if (folding->partials) {
        seat.split = divide_index(l, block, folding->tiles);
        seat.tile = kir_binary(b, KIR_SUB, block,
                               kir_binary(b, KIR_MUL, seat.split, index_size(l, folding->tiles)));
    }
    return seat;
}

void lower_reduction(Lowering *l, const Part *part, KirInst *block) {
    const Folding *folding = part->folding;
    const Flow *flow = trace_flow(l->plan, part, folding->axes);
    const Seat seat = find_seat(l, part, block);
    if (folds_columns(part)) {
        lower_columns(l, part, flow, seat);
        return;
    }
    KirInst *branch = NULL;
    if (folding->outer && folding->stretches[STRETCH_ENDS].trips > 0) {
        KirInst *vectors = index_size(l, stretch_total(l->plan, part, STRETCH_VECTORS));
        branch = kir_if(&l->b, kir_binary(&l->b, KIR_LE, vectors, seat.tile));
        lower_row(row_begin(l, part, flow, seat, STRETCH_ENDS), NULL);
        kir_else(&l->b, branch);
    }
    lower_row(row_begin(l, part, flow, seat, STRETCH_VECTORS), NULL);
    if (branch) kir_end(&l->b, branch);
}
