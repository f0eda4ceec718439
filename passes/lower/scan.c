/* Lowers scans. A thread group takes a row in rounds. In a round each warp has a contiguous range,
 * and its threads are adjacent in each iteration, so that their accesses coalesce. The scan goes
 * within a vector, then across the warp by shuffles, then across the iterations, and last across
 * the warps, through shared memory. Every thread of a block runs every round, with masks for what
 * it lacks. */
#include "passes/lower/row.h"

#include <math.h>

/* The parts of an inner row, in order. An outer row has only the middle one. */
typedef enum { PART_HEAD, PART_VECTORS, PART_TAIL, PART_COUNT } Part;

/* Arithmetic */

static KirInst *neutral(KirBuilder *b, const Step *scan, DType dtype) {
    CombinerKind kind = scan->combiner.kind;
    if (kind == COMBINE_SUM_EXP) return kir_float(b, dtype, -INFINITY);
    if (kind == COMBINE_SUM && dtype_is(dtype, CLASS_FLOAT)) return kir_float(b, dtype, -0.0);
    return acc_neutral(b, &(Reduction){.step = scan}, 1).words[0];
}

/* Gives the same bits whichever comes first. */
static KirInst *combine(KirBuilder *b, const Step *scan, KirInst *x, KirInst *y) {
    KirInst *none = neutral(b, scan, x->dtype);
    if (x == none || y == none) return x == none ? y : x;
    if (scan->combiner.kind != COMBINE_SUM_EXP)
        return acc_merge(b, &(Reduction){.step = scan}, (Accumulator){{x}}, (Accumulator){{y}})
            .words[0];
    KirInst *most = kir_binary(b, KIR_MAX, x, y);
    KirInst *gap = kir_binary(b, KIR_SUB, kir_binary(b, KIR_MIN, x, y), most);
    KirInst *more = kir_math(b, OP_LOG1P, kir_math(b, OP_EXP, gap, NULL), NULL);
    /* The gap between equal infinities is NaN. */
    return kir_select(b, kir_binary(b, KIR_EQ, gap, gap), kir_binary(b, KIR_ADD, most, more), most);
}

static KirInst *last_lane(KirBuilder *b, KirInst *vector) {
    return kir_extract(b, vector, vector->lanes - 1, 1);
}

static KirInst *scan_lanes(KirBuilder *b, const Step *scan, KirInst *vector) {
    int half = vector->lanes / 2;
    if (half == 0) return vector;
    KirInst *low = scan_lanes(b, scan, kir_extract(b, vector, 0, half));
    KirInst *high = scan_lanes(b, scan, kir_extract(b, vector, half, half));
    high = combine(b, scan, last_lane(b, low), high);
    return kir_concat(b, (KirInst *[]){low, high}, 2);
}

/* Across threads */

/* What a thread knows of some threads' values: the total of those before its own, and of all. */
typedef struct {
    KirInst *before, *total;
} Prefix;

static int count_groups(const Row *row) {
    return row->lowering->b.kernel->threads / row->nest->schedule.group_size;
}

/* How many threads of one thread group are in a warp. */
static int members_in_warp(const Row *row) {
    int most = row->nest->rows->outer ? WARP_THREADS / count_groups(row) : WARP_THREADS;
    int group_size = row->nest->schedule.group_size;
    return most < 1 ? 1 : most < group_size ? most : group_size;
}

/* Among each `width` members. At each distance, a thread learns the total of the other half. */
static Prefix scan_warp(const Row *row, const Step *scan, KirInst *value, int width) {
    KirBuilder *b = &row->lowering->b;
    int64_t spacing = row->nest->rows->outer ? count_groups(row) : 1;
    Prefix prefix = {neutral(b, scan, value->dtype), value};
    for (int distance = 1; distance < width; distance *= 2) {
        KirInst *other =
            kir_emit(b, (KirInst){KIR_SHUFFLE, value->dtype, value->lanes, .args = {prefix.total},
                                  .constant.i = distance * spacing});
        KirInst *follows =
            kir_with(b, KIR_NE, kir_with(b, KIR_AND, row->coords.member, distance), 0);
        prefix.before =
            kir_select(b, follows, combine(b, scan, other, prefix.before), prefix.before);
        prefix.total = combine(b, scan, prefix.total, other);
    }
    return prefix;
}

/* `value` is the total of the thread's warp. */
static Prefix scan_block(const Row *row, const Step *scan, KirInst *value) {
    KirBuilder *b = &row->lowering->b;
    int in_warp = members_in_warp(row), warps = row->nest->schedule.group_size / in_warp;
    Prefix prefix = {neutral(b, scan, value->dtype), value};
    if (warps == 1) return prefix;
    int64_t pitch = (int64_t)count_groups(row) * value->lanes;
    KirParam *totals = shared_param(row->lowering, value->dtype, warps * pitch, UINT32_MAX);
    KirInst *warp = kir_with(b, KIR_DIV, row->coords.member, in_warp);
    KirInst *first = kir_with(b, KIR_MUL, row->coords.group, value->lanes);
    KirInst *leads = kir_with(b, KIR_EQ, kir_with(b, KIR_REM, row->coords.member, in_warp), 0);
    access_whole(b, totals, kir_binary(b, KIR_ADD, first, kir_with(b, KIR_MUL, warp, pitch)),
                 value->lanes, leads, value);
    kir_emit(b, (KirInst){KIR_BARRIER, .about = "the warps' totals are stored"});
    /* An outer scan has a total for each lane, so the members in a warp share out the reading. */
    int readers = !row->nest->rows->outer ? 1 : in_warp < warps ? in_warp : warps;
    KirInst *none = prefix.total = prefix.before;
    for (int i = 0; i < warps; i += readers) {
        KirInst *other = kir_with(b, KIR_ADD, kir_with(b, KIR_REM, row->coords.member, readers), i);
        KirInst *slot = kir_binary(b, KIR_ADD, first, kir_with(b, KIR_MUL, other, pitch));
        KirInst *found = access_whole(b, totals, slot, value->lanes, NULL, NULL);
        KirInst *earlier = kir_select(b, kir_binary(b, KIR_LT, other, warp), found, none);
        prefix.before = combine(b, scan, prefix.before, earlier);
        prefix.total = combine(b, scan, prefix.total, found);
    }
    kir_emit(b, (KirInst){KIR_BARRIER, .about = "the warps' totals have been read"});
    prefix.before = scan_warp(row, scan, prefix.before, readers).total;
    prefix.total = scan_warp(row, scan, prefix.total, readers).total;
    return prefix;
}

/* Scans one round, after what `carry` holds, and gives the carry for the next. */
static KirInst *scan_round(const Row *row, const Step *scan, const Iterations *round,
                           KirInst *carry) {
    KirBuilder *b = &row->lowering->b;
    DType dtype = scan_dtype(row->lowering->plan, scan, false);
    KirInst *none = neutral(b, scan, dtype), *total = none;
    bool outer = row->nest->rows->outer;
    FOR_EACH (iter, *round) {
        KirInst *value = lower_cast(b, iter->values[scan->args[0]->id], dtype);
        value = kir_splat(b, value, iter->scope.lanes);
        if (iter->scope.mask) value = kir_select(b, iter->scope.mask, value, none);
        if (!outer) value = scan_lanes(b, scan, value);
        const Prefix warp =
            scan_warp(row, scan, outer ? value : last_lane(b, value), members_in_warp(row));
        iter->values[scan->id] = combine(b, scan, combine(b, scan, total, warp.before), value);
        total = combine(b, scan, total, warp.total);
    }
    const Prefix block = scan_block(row, scan, total);
    KirInst *before = combine(b, scan, kir_convert(b, carry, dtype), block.before);
    FOR_EACH (iter, *round) {
        KirInst **value = &iter->values[scan->id];
        *value = lower_cast(b, combine(b, scan, before, *value), scan->combiner.dtype);
    }
    return combine(b, scan, carry, kir_convert(b, block.total, carry->dtype));
}

void run_scan(const Row *row, const Iterations *iters, const Step *scan) {
    KirBuilder *b = &row->lowering->b;
    if (iters->count == 0 || iters->items->values[scan->id]) return;
    KirInst *carry = row->carries ? kir_get(b, row->carries[scan->id])
                                  : neutral(b, scan, scan_dtype(row->lowering->plan, scan, false));
    for (uint32_t done = 0; done < iters->count;) {
        Iterations round = {.items = iters->items + done};
        for (; done < iters->count && iters->items[done].subloop == round.items->subloop; done++)
            round.count++;
        carry = scan_round(row, scan, &round, carry);
    }
    if (row->carries) kir_set(b, row->carries[scan->id], carry);
}

/* Rounds */

static int subloop_of(Part part) { return part == PART_VECTORS ? SUBLOOP_VECTOR : SUBLOOP_PEELED; }

/* The iterations of one thread in a round, which is 0 if rows have no such part. */
static int unroll_of(const RowSchedule *rows, Part part) {
    if (part != PART_VECTORS && rows->outer) return 0;
    return part == PART_HEAD && expr_is(rows->lead, 0) ? 0
                                                       : rows->subloops[subloop_of(part)].unroll;
}

static Expr length_of(const Row *row, Part part) {
    const Plan *plan = row->lowering->plan;
    return row->nest->rows->outer ? row_length(plan, row->nest)
                                  : subloop_total(plan, row->nest, subloop_of(part));
}

/* Adds the thread's iterations of the round that starts at `first`. `end` is NULL if all exist. */
static void add_round(const Row *row, Part part, KirInst *first, KirInst *end, Iterations *iters) {
    KirBuilder *b = &row->lowering->b;
    const RowSchedule *rows = row->nest->rows;
    int64_t in_warp = members_in_warp(row), count = unroll_of(rows, part);
    KirInst *warp = kir_with(b, KIR_DIV, row->coords.member, in_warp);
    first = kir_binary(b, KIR_ADD, first, kir_with(b, KIR_MUL, warp, in_warp * count));
    first = kir_binary(b, KIR_ADD, first, kir_with(b, KIR_REM, row->coords.member, in_warp));
    for (int i = 0; i < count; i++) {
        KirInst *number = kir_with(b, KIR_ADD, first, i * in_warp);
        KirInst *mask = both(b, row->coords.valid, end ? kir_binary(b, KIR_LT, number, end) : NULL);
        Iteration iter = iteration_begin(row, subloop_of(part), number, mask);
        if (part != PART_VECTORS && !expr_is(rows->lead, 0)) {
            KirInst *leads = kir_binary(b, KIR_LT, number, lower_index(&iter.scope, rows->lead));
            iter.scope.mask =
                both(b, mask, part == PART_HEAD ? leads : kir_unary(b, KIR_NOT, leads));
        }
        VEC_PUSH(b->cx, *iters, iter);
    }
}

Iterations unroll_in_order(const Row *row) {
    Lowering *l = row->lowering;
    Iterations iters = {0};
    for (Part part = PART_HEAD; part < PART_COUNT; part++) {
        Expr length = length_of(row, part);
        int64_t room = (int64_t)unroll_of(row->nest->rows, part) * row->nest->schedule.group_size;
        add_round(row, part, kir_int(&l->b, l->plan->index_type, 0),
                  length->low >= room ? NULL : index_size(l, length), &iters);
    }
    return iters;
}

/* Streamed rows */

/* A cell for the scan's carry, which starts at the total of the chunks before the block's. */
static KirInst *open_carry(const Row *row, const Step *scan) {
    KirBuilder *b = &row->lowering->b;
    KirInst *none = neutral(b, scan, scan_dtype(row->lowering->plan, scan, true));
    KirInst *cell = kir_variable(b, kir_splat(b, none, row->own.scope.lanes));
    if (!scan->args[1]) return cell;
    KirInst *end = row->coords.split, *zero = kir_int(b, end->dtype, 0);
    if (row->coords.valid) end = kir_select(b, row->coords.valid, end, zero);
    KirInst *loop = kir_loop(b, row->coords.member, end, row->nest->schedule.group_size);
    Scope scope = iteration_begin(row, SUBLOOP_VECTOR, zero, NULL).scope;
    scope.variables[VARIABLE_BLOCK] = loop;
    KirInst *earlier = lower_step(&scope, scan->args[1], NULL);
    kir_set(b, cell, combine(b, scan, kir_get(b, cell), earlier));
    kir_end(b, loop);
    const Prefix warp = scan_warp(row, scan, kir_get(b, cell), members_in_warp(row));
    kir_set(b, cell, scan_block(row, scan, warp.total).total);
    return cell;
}

/* No load moves up past a round's barriers, so L2 fetches the next round meanwhile. */
static void prefetch_round(const Row *row, KirInst *first, KirInst *end) {
    Iterations ahead = {0};
    add_round(row, PART_VECTORS, first, end, &ahead);
    prefetch_iterations(row, &ahead);
}

/* The head falls to a row's first chunk, and the tail to its last. */
static void stream_part(const Row *row, Part part, const bool *needed) {
    Lowering *l = row->lowering;
    KirBuilder *b = &l->b;
    const LoopNest *nest = row->nest;
    int64_t round = (int64_t)unroll_of(nest->rows, part) * nest->schedule.group_size;
    int64_t chunks = nest->rows->splits->constant;
    if (round == 0) return;
    Expr length = length_of(row, part);
    KirInst *begin = kir_int(b, l->plan->index_type, 0), *end = index_size(l, length);
    if (chunks > 1 && part == PART_VECTORS) {
        Expr rounds = expr_ceil_div(l->plan->exprs, length, chunks * round);
        KirInst *each = kir_with(b, KIR_MUL, index_size(l, rounds), round);
        begin = kir_binary(b, KIR_MUL, row->coords.split, each);
        end = kir_binary(b, KIR_MIN, end, kir_binary(b, KIR_ADD, begin, each));
    } else if (chunks > 1) {
        KirInst *owns = kir_with(b, KIR_EQ, row->coords.split, part == PART_HEAD ? 0 : chunks - 1);
        end = kir_select(b, owns, end, begin);
    }
    KirInst *loop = kir_rolled_loop(b, begin, end, kir_int(b, end->dtype, round));
    Iterations iters = {0};
    add_round(row, part, loop, round > 1 ? end : NULL, &iters);
    if (part == PART_VECTORS && nest->schedule.group_size > 1)
        prefetch_round(row, kir_with(b, KIR_ADD, loop, round), end);
    run_iteration_steps(row, &iters, needed);
    FOR_EACH (store, nest->stores) {
        FOR_EACH (iter, iters) {
            if (store->grain == PER_ELEMENT)
                lower_store(&iter->scope, &store->access, iter->values[store->step->id]);
        }
    }
    kir_end(b, loop);
}

void lower_streamed_scans(Row *row) {
    KirBuilder *b = &row->lowering->b;
    const LoopNest *nest = row->nest;
    if (nest->rows->empty) return;
    const bool *needed =
        needed_steps(row->lowering->plan, nest, nest->stores.items, nest->stores.count);
    Scope *own = &row->own.scope;
    own->variables[VARIABLE_BLOCK] = row->coords.split;
    row->carries = context_alloc(b->cx, nest->steps.count, sizeof(void *));
    FOR_EACH (step, nest->steps) {
        if ((*step)->kind == STEP_SCAN) row->carries[(*step)->id] = open_carry(row, *step);
    }
    run_row_steps(row, needed, false);
    for (Part part = PART_HEAD; part < PART_COUNT; part++) stream_part(row, part, needed);
    own->mask = both(b, own->mask, kir_with(b, KIR_EQ, row->coords.member, 0));
    FOR_EACH (store, nest->stores) {
        if (store->grain == PER_ROW)
            lower_store(own, &store->access, kir_get(b, row->carries[store->step->id]));
    }
}
