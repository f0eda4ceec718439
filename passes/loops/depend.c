#include "passes/loops/depend.h"

bool buffers_overlap(const Plan *plan, const Buffer *a, const Buffer *b) {
    if (a->kind != BUFFER_INPUT || b->kind != BUFFER_INPUT) return a == b;
    return signature_overlap(&plan->signature, a->id, b->id) != OVERLAP_NONE;
}

bool same_tensor(const Plan *plan, const Buffer *a, const Buffer *b) {
    return a->kind == BUFFER_INPUT && b->kind == BUFFER_INPUT &&
           signature_overlap(&plan->signature, a->id, b->id) == OVERLAP_IDENTICAL;
}

/* Buffers */

Uses *uses_of(const Plan *plan, Effects *effects, uint32_t buffer) {
    void **entry = registry_entry(plan->cx, effects, &buffer, sizeof buffer);
    if (!*entry) *entry = NEW(plan->cx, Uses);
    return *entry;
}

void effects_add_one(const Plan *plan, Effects *effects, const Buffer *buffer, bool writes,
                     Timestamp *when) {
    Uses *uses = uses_of(plan, effects, buffer->id);
    Timestamps *list = writes ? &uses->writes : &uses->reads;
    uses->stores += writes;
    if (when && (list->count == 0 || list->items[list->count - 1] != when))
        VEC_PUSH(plan->cx, *list, when);
}

void effects_add(const Plan *plan, Effects *effects, const LoopNest *nest, Timestamp *when) {
    const Accesses accesses = nest_accesses(plan, nest);
    for (uint32_t i = 0; i < accesses.count; i++)
        effects_add_one(plan, effects, accesses.items[i]->buffer, i < nest->stores.count, when);
}

/* Steps `*at`, from 0, through the uses of the buffer and of the inputs that overlap it. */
static const Uses *next_alias(const Plan *plan, const Effects *effects, const Buffer *buffer,
                              uint32_t *at) {
    const Partners others =
        buffer->kind == BUFFER_INPUT ? plan->signature.partners[buffer->id] : (Partners){0};
    while (*at <= others.count) {
        uint32_t turn = (*at)++, id = turn ? others.items[turn - 1].input : buffer->id, number;
        if ((turn == 0 || id != buffer->id) &&
            table_find(&effects->numbers, &id, sizeof id, &number))
            return effects->values.items[number];
    }
    return NULL;
}

static int64_t latest(const Timestamps *times, int64_t time, int64_t before) {
    FOR_EACH (when, *times) {
        if (!(*when)->gone && (*when)->time > time && (*when)->time < before) time = (*when)->time;
    }
    return time;
}

int64_t last_conflict(const Plan *plan, const Effects *effects, const Buffer *buffer,
                      bool for_store, int64_t before) {
    int64_t time = 0;
    uint32_t at = 0;
    for (const Uses *uses; (uses = next_alias(plan, effects, buffer, &at));) {
        time = latest(&uses->writes, time, before);
        if (for_store) time = latest(&uses->reads, time, before);
    }
    return time;
}

int64_t must_follow(const Plan *plan, const Effects *effects, const LoopNest *nest) {
    const Accesses accesses = nest_accesses(plan, nest);
    int64_t time = 0;
    for (uint32_t i = 0; i < accesses.count; i++) {
        int64_t own = last_conflict(plan, effects, accesses.items[i]->buffer,
                                    i < nest->stores.count, INT64_MAX);
        if (own > time) time = own;
    }
    return time;
}

uint32_t stores_over(const Plan *plan, const Effects *effects, const Buffer *buffer) {
    uint32_t stores = 0, at = 0;
    for (const Uses *uses; (uses = next_alias(plan, effects, buffer, &at));) stores += uses->stores;
    return stores;
}

uint32_t nest_stores_over(const Plan *plan, const LoopNest *nest, const Buffer *buffer) {
    if (nest->stores.count == 1)
        return buffers_overlap(plan, buffer, nest->stores.items[0].access.buffer);
    Effects *stored = (Effects *)&nest->stored;
    if (stored->values.count == 0) {
        FOR_EACH (store, nest->stores)
            effects_add_one(plan, stored, store->access.buffer, true, NULL);
    }
    return stores_over(plan, stored, buffer);
}

/* Elements */

static AccessMap map_of(const Plan *plan, const Site *site) {
    const Access *access = site->access;
    const Buffer *buffer = access->buffer;
    return (AccessMap){&site->nest->domain,
                       &buffer->shape,
                       &access->index,
                       access->guard,
                       buffer->address,
                       access->offset,
                       dtype_bytes(buffer->dtype),
                       misalignment(plan, buffer)};
}

/* Where two iterations of a nest must differ to run in no fixed order. Within a tile a barrier puts
 * reads first, as does an exchange. What a row stores once comes after all its reads. */
static Axes unordered_axes(const Site *read, const Site *write) {
    const LoopNest *nest = write->nest;
    if (nest->kind == NEST_ROWS && nest->rows->wait) return ~reduced_axes(nest);
    if (nest->kind != NEST_TILE) return ~(reduced_axes(nest) & ~write->access->axes);
    return nest->tile.wait || (nest->tile.edge && !read->access->indirect) ? 1 : ~0u;
}

AccessPair pair_of(const Plan *plan, const Site *read, const Site *write) {
    return (AccessPair){{map_of(plan, read), map_of(plan, write)},
                        same_tensor(plan, read->access->buffer, write->access->buffer),
                        read->nest == write->nest,
                        unordered_axes(read, write)};
}

/* All that a question about one tensor takes from one side. Gives the end of what it wrote. */
static const void **describe(const AccessMap *map, const void **key) {
    *key++ = map->guard;
    for (int axis = 0; axis < map->domain->rank; axis++) *key++ = map->domain->extents[axis];
    *key++ = NULL;
    for (int axis = 0; axis < map->shape->rank; axis++) {
        *key++ = map->shape->extents[axis];
        *key++ = map->index->at[axis];
    }
    *key++ = NULL;
    return key;
}

/* It remembers its answers, since like tensors raise like questions. */
Meeting sites_meet(const Plan *plan, const Site *read, const Site *write, bool in_any_call) {
    const AccessPair pair = pair_of(plan, read, write);
    uintptr_t kind = (uintptr_t)pair.unordered << 2 | (uintptr_t)pair.one_loop << 1 | in_any_call;
    const void *key[1 + 2 * (3 * MAX_RANK + 3)] = {(void *)kind};
    const void **end = describe(&pair.sides[WRITER], describe(&pair.sides[READER], key + 1));
    size_t size = (size_t)(end - key) * sizeof *key;
    uint32_t meeting;
    if (pair.same_tensor && table_find(&plan->known->meetings, (const void *)key, size, &meeting))
        return (Meeting)meeting;
    meeting = in_any_call ? meet_in_any_call(plan->exprs, &pair)
                          : meet_in_call(plan->cx, &pair, plan->signature.layout.symbols, 1, NULL);
    if (pair.same_tensor)
        table_set(plan->cx, &plan->known->meetings, (const void *)key, size, meeting);
    return (Meeting)meeting;
}
