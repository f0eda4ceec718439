#include "passes/lower/row.h"

enum { FETCH_UNROLL = 4 }; /* at once, for what must be fetched through registers */

static Iteration new_iteration(Lowering *l, const LoopNest *nest, int subloop, KirInst *number,
                               KirInst *mask) {
    if (subloop == SUBLOOP_PEELED || nest->rows->outer) kir_name(number, "iteration");
    Iteration iter = {vector_scope(l, nest, number),
                      context_alloc(l->b.cx, nest->steps.count, sizeof(void *)), NULL, subloop};
    if (subloop == SUBLOOP_PEELED) iter.scope = (Scope){l, nest, .lanes = 1};
    iter.scope.mask = mask;
    return iter;
}

/* Gives the run that `*number` lies in, at `count` to a run, and leaves its place there. */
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
    const RowSchedule *rows = scope->nest->rows;
    const Subloop *vectors = &rows->subloops[SUBLOOP_VECTOR];
    KirInst *covered = index_size(l, expr_scale(l->plan->exprs, vectors->count, vectors->lanes));
    KirInst *position = kir_binary(&l->b, KIR_ADD, number, covered);
    if (!expr_is(rows->lead, 0))
        position =
            kir_select(&l->b, kir_binary(&l->b, KIR_LT, number, lower_index(scope, rows->lead)),
                       number, position);
    scope->variables[VARIABLE_POSITION] = position;
}

/* Neighbouring tiles run at the same time. A GPU streams from the last row to the first, since that
 * finds in L2 what the kernel before has left there, and leaves what the next will want first. */
static bool goes_backwards(const Row *row) {
    return row->lowering->plan->target.gpu && row->nest->rows->storage == ROW_STREAMED &&
           !row->nest->rows->scans;
}

static KirInst *from_last(Lowering *l, Expr count, KirInst *number) {
    return kir_binary(&l->b, KIR_SUB, index_size(l, expr_offset(l->plan->exprs, count, -1)),
                      number);
}

Row row_begin(Lowering *l, const LoopNest *nest, const Flow *flow, ThreadCoords coords,
              int subloop) {
    KirBuilder *b = &l->b;
    const Plan *plan = l->plan;
    const RowSchedule *rows = nest->rows;
    int groups = b->kernel->threads / nest->schedule.group_size;
    Row row = {l, nest, flow, .coords = coords};
    Expr count = rows->outer ? subloop_total(plan, nest, subloop) : row_count(plan, nest);
    KirInst *number =
                kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, coords.tile, groups), coords.group),
            *run;
    if (groups > 1 && !(expr_is_constant(count) && count->constant % groups == 0))
        row.coords.valid = kir_name(kir_binary(b, KIR_LT, number, index_size(l, count)), "has_row");
    if (!rows->outer) {
        row.coords.result =
            kir_name(goes_backwards(&row) ? from_last(l, count, number) : number, "row");
        row.own = new_iteration(l, nest, SUBLOOP_PEELED, number, row.coords.valid);
        row.own.scope.variables[VARIABLE_KEPT] = row.coords.result;
        return row;
    }
    if (subloop == SUBLOOP_PEELED)
        number = kir_binary(b, KIR_SUB, number,
                            index_size(l, subloop_total(plan, nest, SUBLOOP_VECTOR)));
    run = take_run(l, count_runs(plan, nest), rows->subloops[subloop].count, &number);
    row.own = new_iteration(l, nest, subloop, number, row.coords.valid);
    row.own.scope.variables[VARIABLE_KEPT] = run;
    if (subloop == SUBLOOP_PEELED) place_end(&row.own.scope, number);
    KirInst *position = subloop == SUBLOOP_PEELED
                            ? row.own.scope.variables[VARIABLE_POSITION]
                            : kir_with(b, KIR_MUL, number, nest->schedule.lanes);
    row.coords.result =
        kir_binary(b, KIR_ADD, position,
                   kir_binary(b, KIR_MUL, run, index_size(l, nest_positions(plan, nest))));
    return row;
}

Iteration iteration_begin(const Row *row, int subloop, KirInst *number, KirInst *mask) {
    Lowering *l = row->lowering;
    const LoopNest *nest = row->nest;
    const RowSchedule *rows = nest->rows;
    const Scope *own = &row->own.scope;
    if (rows->outer) {
        Iteration iter = new_iteration(l, nest, row->own.subloop, number, mask);
        for (int i = 0; i < VARIABLE_COUNT; i++) iter.scope.variables[i] = own->variables[i];
        iter.scope.variables[VARIABLE_REDUCED] = number;
        return iter;
    }
    KirInst *run = take_run(l, count_runs(l->plan, nest), rows->subloops[subloop].count, &number);
    Iteration iter = new_iteration(l, nest, subloop, number, mask);
    iter.scope.variables[VARIABLE_KEPT] = own->variables[VARIABLE_KEPT];
    iter.scope.variables[VARIABLE_REDUCED] = run;
    if (subloop == SUBLOOP_PEELED) place_end(&iter.scope, number);
    return iter;
}

/* `total`, or 0 for a thread that has no row. */
static KirInst *count_for(const Row *row, Expr total) {
    KirBuilder *b = &row->lowering->b;
    KirInst *count = index_size(row->lowering, total);
    return row->coords.valid ? kir_select(b, row->coords.valid, count, kir_int(b, count->dtype, 0))
                             : count;
}

Iterations unroll_in_registers(const Row *row) {
    if (row->nest->rows->scans) return unroll_in_order(row);
    KirBuilder *b = &row->lowering->b;
    const LoopNest *nest = row->nest;
    int64_t group_size = nest->schedule.group_size;
    Iterations iters = {0};
    for (int subloop = 0; subloop < SUBLOOP_COUNT; subloop++) {
        Expr total = subloop_total(row->lowering->plan, nest, subloop);
        int count = nest->rows->subloops[subloop].unroll;
        for (int i = 0; i < count; i++) {
            KirInst *number = kir_with(b, KIR_ADD, row->coords.member, i * group_size),
                    *mask = row->coords.valid;
            /* Up to an unroll count of 8, the signature says that the last is needed. */
            bool is_full = total->low >= (i + 1) * group_size || (i + 1 < count && count <= 8);
            if (!is_full) mask = kir_binary(b, KIR_LT, number, count_for(row, total));
            VEC_PUSH(b->cx, iters, iteration_begin(row, subloop, number, mask));
        }
    }
    return iters;
}

/* On a GPU the threads of all the blocks that share a row are adjacent in each unrolled iteration.
 * On a CPU each block has a range of its own. */
KirInst *unroll_in_loop(const Row *row, int subloop, int count, Iterations *iters) {
    Lowering *l = row->lowering;
    KirBuilder *b = &l->b;
    const LoopNest *nest = row->nest;
    const RowSchedule *rows = nest->rows;
    int group_size = nest->schedule.group_size;
    Expr total = rows->outer ? row_length(l->plan, nest) : subloop_total(l->plan, nest, subloop);
    Expr pitch = expr_scale(l->plan->exprs, rows->splits, group_size);
    KirInst *begin = kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, row->coords.split, group_size),
                                row->coords.member);
    KirInst *end = count_for(row, total);
    if (!l->plan->target.gpu && rows->partials && subloop == SUBLOOP_VECTOR) {
        pitch = expr_constant(l->plan->exprs, 1);
        begin = kir_with(b, KIR_MUL, row->coords.split, rows->chunk);
        end = kir_binary(b, KIR_MIN, end, kir_with(b, KIR_ADD, begin, rows->chunk));
    }
    KirInst *step = index_size(l, expr_scale(l->plan->exprs, pitch, count));
    KirInst *loop = kir_rolled_loop(b, begin, end, step);
    *iters = (Iterations){0};
    for (int i = 0; i < count; i++) {
        KirInst *number =
            kir_binary(b, KIR_ADD, loop, index_size(l, expr_scale(l->plan->exprs, pitch, i)));
        KirInst *mask = i > 0 ? kir_binary(b, KIR_LT, number, end) : NULL;
        Iteration iter = iteration_begin(
            row, subloop, goes_backwards(row) ? from_last(l, total, number) : number, mask);
        if (rows->storage == ROW_IN_SHARED) {
            KirInst *round = kir_with(b, KIR_ADD, kir_with(b, KIR_DIV, loop, pitch->constant), i);
            KirInst *slot =
                kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, round, group_size), row->coords.member);
            iter.slot = kir_with(b, KIR_MUL, slot, iter.scope.lanes);
        }
        VEC_PUSH(b->cx, *iters, iter);
    }
    return loop;
}

/* Steps */

void run_row_steps(Row *row, const bool *needed, bool varying_too) {
    FOR_EACH (step, row->nest->steps) {
        uint32_t id = (*step)->id;
        if (needed[id] && !row->own.values[id] && (varying_too || !row->flow->varies[id]))
            row->own.values[id] = lower_step(&row->own.scope, *step, row->own.values);
    }
}

static KirParam *row_array(const Row *row, const Step *read, int subloop) {
    const Subloop *own = &row->nest->rows->subloops[subloop];
    return shared_param(row->lowering, read->access->buffer->dtype,
                        (int64_t)own->capacity * row->nest->schedule.group_size * own->lanes,
                        2 * ACC_WORDS * read->id + (uint32_t)subloop);
}

static KirInst *run_iteration_step(const Row *row, Iteration *iter, const Step *step) {
    KirBuilder *b = &row->lowering->b;
    if (!row->flow->varies[step->id]) {
        if (step->kind == STEP_LOCATE) bind_located(&iter->scope, step, row->own.values[step->id]);
        return row->own.values[step->id];
    }
    if (!row->fetched || !reads_throughout(step))
        return lower_step(&iter->scope, step, iter->values);
    KirInst *held = access_whole(b, row_array(row, step, iter->subloop), iter->slot,
                                 iter->scope.lanes, iter->scope.mask, NULL);
    return lower_cast(b, kir_name(held, step->access->buffer->name), step->access->buffer->dtype);
}

void run_iteration_steps(const Row *row, const Iterations *iters, const bool *needed) {
    FOR_EACH (step, row->nest->steps) {
        if ((*step)->kind == STEP_SCAN && needed[(*step)->id]) run_scan(row, iters, *step);
        FOR_EACH (iter, *iters) {
            if (needed[(*step)->id] && !iter->values[(*step)->id])
                iter->values[(*step)->id] = run_iteration_step(row, iter, *step);
        }
    }
}

void prefetch_iterations(const Row *row, const Iterations *iters) {
    FOR_EACH (step, row->nest->steps) {
        FOR_EACH (iter, *iters) {
            if (reads_throughout(*step)) lower_prefetch(&iter->scope, (*step)->access);
        }
    }
}

/* Each thread reads back only what it fetched itself, so no barrier comes between. */
void fetch_row(Row *row) {
    KirBuilder *b = &row->lowering->b;
    for (int subloop = 0; subloop < SUBLOOP_COUNT; subloop++) {
        int capacity = row->nest->rows->subloops[subloop].capacity;
        if (capacity == 0) continue;
        Iterations iters;
        KirInst *loop =
            unroll_in_loop(row, subloop, capacity < FETCH_UNROLL ? capacity : FETCH_UNROLL, &iters);
        FOR_EACH (step, row->nest->steps) {
            FOR_EACH (iter, iters) {
                if (reads_throughout(*step))
                    lower_fetch(&iter->scope, (*step)->access, row_array(row, *step, subloop),
                                iter->slot);
            }
        }
        kir_end(b, loop);
    }
    if (b->kernel->cluster > 1) open_mailboxes(row->lowering, row->flow);
    kir_emit(b, (KirInst){.op = KIR_AWAIT});
    row->fetched = true;
}
