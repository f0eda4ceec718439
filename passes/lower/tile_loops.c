/* Lowers a tile on a CPU, whose one thread loops, and keeps what it holds in arrays. */
#include "passes/lower/lower.h"

enum { STRIP_ROWS = 8 };

typedef struct {
    KirParam *array;
    int lanes;
} Held;

static Held hold(Lowering *l, const Part *part, KirInst *vector, KirInst *value, uint32_t number) {
    Held held = {shared_param(l, value->dtype, part->tile.slots, number), value->lanes};
    access_array(&l->b, held.array, kir_with(&l->b, KIR_MUL, vector, held.lanes), held.lanes,
                 value);
    return held;
}

static KirInst *take_back(Lowering *l, KirInst *vector, Held held) {
    return access_array(&l->b, held.array, kir_with(&l->b, KIR_MUL, vector, held.lanes), held.lanes,
                        NULL);
}

static KirInst *begin_trips(Lowering *l, const Part *part, KirInst *block, Scope *scope) {
    KirBuilder *b = &l->b;
    KirInst *loop =
        kir_loop(b, kir_int(b, block->dtype, 0), kir_int(b, block->dtype, part->schedule.trips), 1);
    *scope = vector_scope(l, part, loop);
    scope->variables[VARIABLE_BLOCK] = block;
    return loop;
}

/* A square's rows are too short for the processor to fetch ahead. In a loop that does nothing else,
 * many loads are under way at once. */
static Held load_square(Lowering *l, const Part *part, KirInst *block, const Step *read,
                        uint32_t number) {
    Scope scope;
    KirInst *loop = begin_trips(l, part, block, &scope);
    KirInst *value = kir_splat(&l->b, lower_step(&scope, read, NULL), scope.lanes);
    Held held = hold(l, part, loop, value, number);
    kir_end(&l->b, loop);
    return held;
}

static KirInst *begin_count(KirBuilder *b, int end, int step) {
    return kir_loop(b, kir_int(b, DTYPE_U64, 0), kir_int(b, DTYPE_U64, end), step);
}

/* A strip at a time, whose rows fit in the nearest cache even if they all share a set. */
static Held turn(Lowering *l, const Part *part, Held square, uint32_t number) {
    KirBuilder *b = &l->b;
    int edge = part->tile.edge;
    KirParam *turned = shared_param(l, square.array->dtype, part->tile.slots, number);
    KirInst *strip = begin_count(b, edge, STRIP_ROWS), *column = begin_count(b, edge, 1);
    KirInst *from = kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, strip, edge), column);
    KirInst *to = kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, column, edge), strip);
    for (int64_t row = 0; row < STRIP_ROWS; row++)
        access_array(
            b, turned, kir_with(b, KIR_ADD, to, row), 1,
            access_array(b, square.array, kir_with(b, KIR_ADD, from, row * edge), 1, NULL));
    kir_end(b, column);
    kir_end(b, strip);
    return (Held){turned, square.lanes};
}

static bool is_exchanged(const Part *part, const Step *read) {
    FOR_EACH (step, part->steps) {
        if ((*step)->kind == STEP_EXCHANGE && (*step)->args[0] == read) return true;
    }
    return false;
}

/* By step, the array that has its values, if any does. The first array is free until the stores'
 * values are held. */
static Held *load_squares(Lowering *l, const Part *part, KirInst *block) {
    Held *squares = NEW_ARRAY(l->b.cx, Held, part->steps.count);
    uint32_t number = 2 * part->stores.count;
    for (uint32_t i = 0; part->tile.edge && i < part->steps.count; i++) {
        const Step *step = part->steps.items[i];
        if (step->kind == STEP_EXCHANGE)
            squares[i] = turn(l, part, load_square(l, part, block, step->args[0], 0), number++);
        else if (step->access && !step->access->indirect && !step->uniform &&
                 !is_exchanged(part, step))
            squares[i] = load_square(l, part, block, step, number++);
    }
    return squares;
}

static KirInst **lower_steps_from(Scope *scope, KirInst *vector, const Held *squares) {
    Lowering *l = scope->lowering;
    KirInst **values = context_alloc(l->b.cx, scope->part->steps.count, sizeof(void *));
    FOR_EACH (entry, scope->part->steps) {
        const Step *step = *entry, *read = step->kind == STEP_EXCHANGE ? step->args[0] : step;
        values[step->id] = squares[step->id].array
                               ? lower_cast(&l->b, take_back(l, vector, squares[step->id]),
                                            read->access->buffer->dtype)
                               : lower_step(scope, step, values);
    }
    return values;
}

void lower_tile_in_loops(Lowering *l, const Part *part, KirInst *block) {
    Scope scope;
    const Held *squares = load_squares(l, part, block);
    KirInst *loop = begin_trips(l, part, block, &scope);
    KirInst **values = lower_steps_from(&scope, loop, squares);
    if (part->tile.wait == WAIT_NONE) {
        FOR_EACH (store, part->stores) lower_store(&scope, &store->access, values[store->step->id]);
        kir_end(&l->b, loop);
        return;
    }
    Held *held = NEW_ARRAY(l->b.cx, Held, (size_t)2 * part->stores.count);
    uint32_t count = 0;
    FOR_EACH (store, part->stores) {
        held[count] = hold(l, part, loop, values[store->step->id], count);
        if (store->locator)
            held[count + 1] = hold(l, part, loop, values[store->locator->id], count + 1);
        count += 2;
    }
    kir_end(&l->b, loop);
    loop = begin_trips(l, part, block, &scope);
    FOR_EACH (store, part->stores) {
        if (store->locator) bind_located(&scope, store->locator, take_back(l, loop, held[1]));
        lower_store(&scope, &store->access, take_back(l, loop, held[0]));
        held += 2;
    }
    kir_end(&l->b, loop);
}
