/* Lowers a NEST_ROWS. Its reductions come in stages, each of which needs the results of the one
 * before. A thread sweeps over its elements of a row once for each stage, and stores elements only
 * in the last sweep, when it has read them for the last time. */
#include "passes/lower/row.h"

typedef struct {
    Row row;
    Iterations kept;      /* of a row in registers */
    Accumulator *columns; /* by store PER_COLUMN, and then by unrolled iteration: its cells */
} Sweeper;

static bool *new_needs(const Row *row) {
    return NEW_ARRAY(row->lowering->b.cx, bool, row->nest->steps.count);
}

/* Marks the steps of the stores PER_ROW, or else of all the others. */
static void need_stores(const Row *row, bool per_row, bool *needed) {
    FOR_EACH (store, row->nest->stores) {
        if ((store->grain == PER_ROW) != per_row) continue;
        needed[store->step->id] = true;
        if (store->locator) needed[store->locator->id] = true;
    }
}

/* Columns */

static Reduction column_reduction(Lowering *l, const Store *store) {
    const Step step = {STEP_REDUCE, .node = store->value, .combiner = combiner_of(store->value)};
    return (Reduction){.step = context_copy(l->b.cx, &step, 1, sizeof step)};
}

static void add_to_column(Lowering *l, const Store *store, const Iteration *iter,
                          Accumulator cells) {
    KirBuilder *b = &l->b;
    Reduction reduction = column_reduction(l, store);
    Piece piece = {kir_splat(b, iter->values[store->step->id], iter->scope.lanes),
                   iter->scope.mask};
    reduction.acc = acc_get(b, cells);
    acc_set(b, cells, acc_add(b, &reduction, &piece, 1, iter->scope.lanes, NULL));
}

/* Sweeps */

static void accumulate(const Row *row, const Iterations *iters, Reduction *reduction, int lanes) {
    KirBuilder *b = &row->lowering->b;
    const Step *step = reduction->step;
    Piece *pieces = NEW_ARRAY(b->cx, Piece, iters->count);
    for (uint32_t i = 0; i < iters->count; i++) {
        const Iteration *iter = &iters->items[i];
        pieces[i] = (Piece){kir_splat(b, iter->values[step->args[0]->id], iter->scope.lanes),
                            iter->scope.mask};
        /* What a thread with no row adds up goes nowhere. */
        if (pieces[i].mask == row->coords.valid) pieces[i].mask = NULL;
    }
    KirInst *about = step->combiner.kind == COMBINE_VAR ? row->own.values[step->args[1]->id] : NULL;
    reduction->acc = acc_add(b, reduction, pieces, (int)iters->count, lanes, about);
}

static void store_elements(const Sweeper *s, const Iterations *iters) {
    Accumulator *cells = s->columns;
    FOR_EACH (store, s->row.nest->stores) {
        FOR_EACH (iter, *iters) {
            if (store->grain == PER_ELEMENT)
                lower_store(&iter->scope, &store->access, iter->values[store->step->id]);
            if (store->grain == PER_COLUMN) add_to_column(s->row.lowering, store, iter, *cells++);
        }
    }
}

/* A GPU thread has few registers, and reduces its lanes at once. A CPU leaves that until the
 * end. */
static void sweep_subloop(const Sweeper *s, int subloop, const bool *needed, Reductions *reductions,
                          bool stores) {
    const Row *row = &s->row;
    KirBuilder *b = &row->lowering->b;
    const RowSchedule *rows = row->nest->rows;
    bool narrows = !rows->outer && !row->lowering->plan->target.gpu && subloop == SUBLOOP_VECTOR;
    int lanes = narrows ? row->nest->schedule.lanes : row->own.scope.lanes;
    Accumulator *cells = NEW_ARRAY(b->cx, Accumulator, reductions->count), *cell = cells;
    FOR_EACH (reduction, *reductions)
        *cell++ = acc_cells(b, narrows ? acc_neutral(b, reduction, lanes) : reduction->acc);
    Iterations iters;
    KirInst *loop = unroll_in_loop(row, subloop, rows->subloops[subloop].unroll, &iters);
    run_iteration_steps(row, &iters, needed);
    for (uint32_t i = 0; i < reductions->count; i++) {
        reductions->items[i].acc = acc_get(b, cells[i]);
        accumulate(row, &iters, &reductions->items[i], lanes);
        acc_set(b, cells[i], reductions->items[i].acc);
    }
    if (stores) store_elements(s, &iters);
    kir_end(b, loop);
    FOR_EACH (reduction, *reductions) {
        reduction->acc = acc_get(b, *cells++);
        if (narrows) reduction->acc = acc_narrow(b, reduction, reduction->acc);
    }
}

/* Leaves this thread's partial result in each reduction's accumulator. */
static void sweep(Sweeper *s, Reductions *reductions, bool stores) {
    Row *row = &s->row;
    const RowSchedule *rows = row->nest->rows;
    bool *needed = new_needs(row);
    FOR_EACH (reduction, *reductions) {
        needed[reduction->step->args[0]->id] = true;
        if (reduction->step->combiner.kind == COMBINE_VAR)
            needed[reduction->step->args[1]->id] = true;
        if (rows->storage != ROW_IN_REGISTERS)
            reduction->acc = acc_neutral(&row->lowering->b, reduction, row->own.scope.lanes);
    }
    if (rows->empty) return;
    if (stores) need_stores(row, false, needed);
    /* Loads are slow to come, so a row in registers starts all of its own at once. */
    FOR_EACH (step, row->nest->steps)
        needed[(*step)->id] |=
            s->kept.count && reads_throughout(*step) && row->flow->varies[(*step)->id];
    close_needs(row->flow, row->nest, needed);
    run_row_steps(row, needed, false);
    if (rows->storage == ROW_IN_REGISTERS) {
        run_iteration_steps(row, &s->kept, needed);
        FOR_EACH (reduction, *reductions) accumulate(row, &s->kept, reduction, 1);
        if (stores && rows->wait)
            kir_emit(&row->lowering->b,
                     (KirInst){KIR_BARRIER, .about = "this block's reads are done"});
        if (stores) store_elements(s, &s->kept);
        return;
    }
    sweep_subloop(s, SUBLOOP_VECTOR, needed, reductions, stores);
    if (!rows->outer && rows->subloops[SUBLOOP_PEELED].unroll > 0)
        sweep_subloop(s, SUBLOOP_PEELED, needed, reductions, stores);
}

/* The stage of the last sweep, which may have stores alone. */
static int last_stage(const Row *row) {
    int last = row->flow->depth;
    bool *needed = new_needs(row);
    need_stores(row, false, needed);
    FOR_EACH (step, row->nest->steps) {
        if (needed[(*step)->id] && row->flow->stages[(*step)->id] == last) return last + 1;
    }
    return last;
}

static void finish_reductions(Row *row, const Reductions *reductions) {
    FOR_EACH (reduction, *reductions) {
        const Step *bias =
            reduction->step->combiner.kind == COMBINE_DOT ? reduction->step->args[1] : NULL;
        if (bias) {
            bool *needed = new_needs(row);
            needed[bias->id] = true;
            close_needs(row->flow, row->nest, needed);
            run_row_steps(row, needed, true);
        }
        row->own.values[reduction->step->id] =
            acc_result(row->lowering, reduction, row_length(row->lowering->plan, row->nest),
                       bias ? row->own.values[bias->id] : NULL);
    }
}

/* One thread of the row reads and stores what there is one of for each row. */
static void store_results(Row *row) {
    KirBuilder *b = &row->lowering->b;
    const LoopNest *nest = row->nest;
    bool *needed = new_needs(row), any = false;
    FOR_EACH (store, nest->stores) any |= store->grain == PER_ROW;
    if (!any) return;
    need_stores(row, true, needed);
    close_needs(row->flow, nest, needed);
    KirInst *leads = row->coords.valid;
    if (nest->schedule.group_size > 1)
        leads = both(b, leads, kir_with(b, KIR_EQ, row->coords.member, 0));
    if (b->kernel->cluster > 1) leads = both(b, leads, kir_with(b, KIR_EQ, row->coords.split, 0));
    KirInst *branch = leads ? kir_if(b, leads) : NULL;
    row->own.scope.mask = NULL;
    run_row_steps(row, needed, true);
    FOR_EACH (store, nest->stores) {
        if (store->grain == PER_ROW)
            lower_store(&row->own.scope, &store->access, row->own.values[store->step->id]);
    }
    if (branch) kir_end(b, branch);
}

static void lower_row(Row start, Accumulator *columns) {
    Sweeper s = {start, .columns = columns};
    Row *row = &s.row;
    Lowering *l = row->lowering;
    const LoopNest *nest = row->nest;
    const RowSchedule *rows = nest->rows;
    if (rows->scans && rows->storage == ROW_STREAMED) {
        lower_streamed_scans(row);
        return;
    }
    KirInst *last_block = NULL;
    bool wide = rows->storage == ROW_STREAMED || rows->storage == ROW_IN_CACHE;
    if (rows->storage == ROW_IN_REGISTERS) s.kept = unroll_in_registers(row);
    if (rows->storage == ROW_IN_SHARED) fetch_row(row);
    for (int stage = 1, last = last_stage(row); stage <= last; stage++) {
        Reductions reductions = {0};
        FOR_EACH (step, nest->steps) {
            if ((*step)->kind == STEP_REDUCE && row->flow->stages[(*step)->id] == stage)
                VEC_PUSH(l->b.cx, reductions, (Reduction){*step, .wide = wide});
        }
        sweep(&s, &reductions, stage == last);
        if (reductions.count == 0) continue;
        combine_in_block(l, nest, &row->coords, &reductions);
        if (l->b.kernel->cluster > 1)
            combine_in_cluster(l, nest, row->flow, &row->coords, &reductions);
        if (rows->partials) last_block = combine_in_last_block(l, nest, &row->coords, &reductions);
        finish_reductions(row, &reductions);
    }
    store_results(row);
    if (last_block) kir_end(&l->b, last_block);
}

/* Blocks stride through the tiles, and have L2 fetch each while they work on the one before. */
static void lower_columns(Lowering *l, const LoopNest *nest, const Flow *flow,
                          ThreadCoords coords) {
    KirBuilder *b = &l->b;
    Row first = row_begin(l, nest, flow, coords, SUBLOOP_VECTOR);
    first.coords.valid = NULL;
    const Iterations columns = unroll_in_registers(&first);
    Accumulator *cells = NEW_ARRAY(b->cx, Accumulator, (size_t)nest->stores.count * columns.count),
                *cell = cells;
    FOR_EACH (store, nest->stores) {
        if (store->grain != PER_COLUMN) continue;
        const Reduction reduction = column_reduction(l, store);
        FOR_EACH (iter, columns)
            *cell++ = acc_cells(b, acc_neutral(b, &reduction, iter->scope.lanes));
    }
    KirInst *tiles = index_size(l, nest->rows->tiles),
            *blocks = index_size(l, nest->schedule.blocks);
    KirInst *loop = kir_rolled_loop(b, coords.tile, tiles, blocks);
    coords.tile = kir_binary(b, KIR_ADD, loop, blocks);
    Row next = row_begin(l, nest, flow, coords, SUBLOOP_VECTOR);
    if (!next.coords.valid) next.coords.valid = kir_binary(b, KIR_LT, coords.tile, tiles);
    const Iterations ahead = unroll_in_registers(&next);
    prefetch_iterations(&next, &ahead);
    coords.tile = loop;
    lower_row(row_begin(l, nest, flow, coords, SUBLOOP_VECTOR), cells);
    if (nest->schedule.group_size > WARP_THREADS)
        kir_emit(b, (KirInst){KIR_BARRIER, .about = "the accumulators have been read"});
    kir_end(b, loop);
    FOR_EACH (store, nest->stores) {
        FOR_EACH (iter, columns) {
            iter->scope.variables[VARIABLE_BLOCK] = first.coords.result;
            if (store->grain == PER_COLUMN)
                lower_store(&iter->scope, &store->access, acc_get(b, *cells++).words[0]);
        }
    }
}

static ThreadCoords find_coords(Lowering *l, const LoopNest *nest, KirInst *block) {
    KirBuilder *b = &l->b;
    const RowSchedule *rows = nest->rows;
    KirInst *thread = thread_index(l), *zero = kir_int(b, block->dtype, 0);
    int group_size = nest->schedule.group_size, groups = b->kernel->threads / group_size;
    ThreadCoords coords = {block, zero, thread, zero, NULL, NULL};
    if (group_size > 1 && groups == 1) {
        coords.member = thread;
        coords.group = zero;
    } else if (group_size > 1) {
        int inner = rows->outer ? groups : group_size;
        coords.member = kir_with(b, rows->outer ? KIR_DIV : KIR_REM, thread, inner);
        coords.group = kir_with(b, rows->outer ? KIR_REM : KIR_DIV, thread, inner);
    }
    if (b->kernel->cluster > 1) {
        coords.tile = kir_with(b, KIR_DIV, block, b->kernel->cluster);
        coords.split = kir_with(b, KIR_REM, block, b->kernel->cluster);
    } else if (rows->partials || (rows->scans && !expr_is(rows->splits, 1))) {
        coords.split = divide_index(l, block, rows->tiles);
        coords.tile = kir_binary(b, KIR_SUB, block,
                                 kir_binary(b, KIR_MUL, coords.split, index_size(l, rows->tiles)));
    }
    return coords;
}

void lower_reduction(Lowering *l, const LoopNest *nest, KirInst *block) {
    const RowSchedule *rows = nest->rows;
    const Flow *flow = trace_flow(l->plan, nest, rows->axes);
    const ThreadCoords coords = find_coords(l, nest, block);
    if (reduces_columns(nest)) {
        lower_columns(l, nest, flow, coords);
        return;
    }
    KirInst *branch = NULL;
    if (rows->outer && rows->subloops[SUBLOOP_PEELED].unroll > 0) {
        KirInst *vectors = index_size(l, subloop_total(l->plan, nest, SUBLOOP_VECTOR));
        branch = kir_if(&l->b, kir_binary(&l->b, KIR_LE, vectors, coords.tile));
        lower_row(row_begin(l, nest, flow, coords, SUBLOOP_PEELED), NULL);
        kir_else(&l->b, branch);
    }
    lower_row(row_begin(l, nest, flow, coords, SUBLOOP_VECTOR), NULL);
    if (branch) kir_end(&l->b, branch);
}
