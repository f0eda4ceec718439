/* Lowers a tile on a CPU. Its one thread loops, and spills to arrays the values that must wait. */
#include "passes/lower/lower.h"

enum { STRIP_ROWS = 8 };

typedef struct {
    KirParam *array;
    int lanes;
} Spill;

static Spill spill(Lowering *l, const LoopNest *nest, KirInst *vector, KirInst *value,
                   uint32_t number) {
    Spill saved = {shared_param(l, value->dtype, nest->tile.slots, number), value->lanes};
    access_array(&l->b, saved.array, kir_with(&l->b, KIR_MUL, vector, saved.lanes), saved.lanes,
                 value);
    return saved;
}

static KirInst *reload(Lowering *l, KirInst *vector, Spill saved) {
    return access_array(&l->b, saved.array, kir_with(&l->b, KIR_MUL, vector, saved.lanes),
                        saved.lanes, NULL);
}

static KirInst *begin_vector_loop(Lowering *l, const LoopNest *nest, KirInst *block, Scope *scope) {
    KirBuilder *b = &l->b;
    KirInst *loop = kir_loop(b, kir_int(b, block->dtype, 0),
                             kir_int(b, block->dtype, nest->schedule.unroll), 1);
    *scope = vector_scope(l, nest, loop);
    scope->variables[VARIABLE_BLOCK] = block;
    return loop;
}

/* A square's rows are too short for the processor to fetch ahead. In a loop that does nothing else,
 * many loads are under way at once. */
static Spill load_square(Lowering *l, const LoopNest *nest, KirInst *block, const Step *read,
                         uint32_t number) {
    Scope scope;
    KirInst *loop = begin_vector_loop(l, nest, block, &scope);
    KirInst *value = kir_splat(&l->b, lower_step(&scope, read, NULL), scope.lanes);
    Spill saved = spill(l, nest, loop, value, number);
    kir_end(&l->b, loop);
    return saved;
}

static KirInst *begin_count(KirBuilder *b, int end, int step) {
    return kir_loop(b, kir_int(b, DTYPE_U64, 0), kir_int(b, DTYPE_U64, end), step);
}

/* A strip at a time, whose rows fit in the nearest cache even if they all share a set. */
static Spill turn(Lowering *l, const LoopNest *nest, Spill square, uint32_t number) {
    KirBuilder *b = &l->b;
    int edge = nest->tile.edge;
    KirParam *turned = shared_param(l, square.array->dtype, nest->tile.slots, number);
    KirInst *strip = begin_count(b, edge, STRIP_ROWS), *column = begin_count(b, edge, 1);
    KirInst *from = kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, strip, edge), column);
    KirInst *to = kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, column, edge), strip);
    for (int64_t row = 0; row < STRIP_ROWS; row++)
        access_array(
            b, turned, kir_with(b, KIR_ADD, to, row), 1,
            access_array(b, square.array, kir_with(b, KIR_ADD, from, row * edge), 1, NULL));
    kir_end(b, column);
    kir_end(b, strip);
    return (Spill){turned, square.lanes};
}

static bool is_exchanged(const LoopNest *nest, const Step *read) {
    FOR_EACH (step, nest->steps) {
        if ((*step)->kind == STEP_EXCHANGE && (*step)->args[0] == read) return true;
    }
    return false;
}

/* By step, the array that has its values, if any does. The first array is free until the stores'
 * values are spilled. */
static Spill *load_squares(Lowering *l, const LoopNest *nest, KirInst *block) {
    Spill *squares = NEW_ARRAY(l->b.cx, Spill, nest->steps.count);
    uint32_t number = 2 * nest->stores.count;
    for (uint32_t i = 0; nest->tile.edge && i < nest->steps.count; i++) {
        const Step *step = nest->steps.items[i];
        if (step->kind == STEP_EXCHANGE)
            squares[i] = turn(l, nest, load_square(l, nest, block, step->args[0], 0), number++);
        else if (step->access && !step->access->indirect && !step->uniform &&
                 !is_exchanged(nest, step))
            squares[i] = load_square(l, nest, block, step, number++);
    }
    return squares;
}

static KirInst **lower_steps_from(Scope *scope, KirInst *vector, const Spill *squares) {
    Lowering *l = scope->lowering;
    KirInst **values = context_alloc(l->b.cx, scope->nest->steps.count, sizeof(void *));
    FOR_EACH (entry, scope->nest->steps) {
        const Step *step = *entry, *read = step->kind == STEP_EXCHANGE ? step->args[0] : step;
        values[step->id] = squares[step->id].array
                               ? lower_cast(&l->b, reload(l, vector, squares[step->id]),
                                            read->access->buffer->dtype)
                               : lower_step(scope, step, values);
    }
    return values;
}

void lower_tile_in_loops(Lowering *l, const LoopNest *nest, KirInst *block) {
    Scope scope;
    const Spill *squares = load_squares(l, nest, block);
    KirInst *loop = begin_vector_loop(l, nest, block, &scope);
    KirInst **values = lower_steps_from(&scope, loop, squares);
    if (nest->tile.wait == WAIT_NONE) {
        FOR_EACH (store, nest->stores) lower_store(&scope, &store->access, values[store->step->id]);
        kir_end(&l->b, loop);
        return;
    }
    Spill *saved = NEW_ARRAY(l->b.cx, Spill, (size_t)2 * nest->stores.count);
    uint32_t count = 0;
    FOR_EACH (store, nest->stores) {
        saved[count] = spill(l, nest, loop, values[store->step->id], count);
        if (store->locator)
            saved[count + 1] = spill(l, nest, loop, values[store->locator->id], count + 1);
        count += 2;
    }
    kir_end(&l->b, loop);
    loop = begin_vector_loop(l, nest, block, &scope);
    FOR_EACH (store, nest->stores) {
        if (store->locator) bind_located(&scope, store->locator, reload(l, loop, saved[1]));
        lower_store(&scope, &store->access, reload(l, loop, saved[0]));
        saved += 2;
    }
    kir_end(&l->b, loop);
}
