#include "passes/loops/depend.h"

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

AccessPair pair_of(const Plan *plan, const Site *read, const Site *write) {
    return (AccessPair){{map_of(plan, read), map_of(plan, write)},
                        same_tensor(plan, read->access->buffer, write->access->buffer),
                        read->nest == write->nest,
                        all_axes(write->nest->domain.rank)};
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
