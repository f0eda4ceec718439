/* Lowers a tile on a CPU, whose one thread loops, and keeps what it holds in arrays. */
#include "passes/lower/lower.h"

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

void lower_tile_in_loops(Lowering *l, const Part *part, KirInst *block) {
    Scope scope;
    KirInst *loop = begin_trips(l, part, block, &scope), **values = lower_steps(&scope);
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
