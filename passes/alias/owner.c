/* Finds the update that stores the very element that a read sees. */
#include "passes/alias/alias.h"

#include <stddef.h>
#include <string.h>

/* Counts an element of a buffer whatever its strides are. */
static Expr element_number(Exprs *pool, const Buffer *buffer, Index index) {
    for (int axis = 0; axis < buffer->shape.rank; axis++)
        if (extent_is_unit(buffer->shape.extents[axis])) index.at[axis] = expr_constant(pool, 0);
    return index_join(pool, &index, &buffer->shape);
}

/* A hash table's key: an element of a buffer, in terms of the iterations of a domain. */
typedef struct {
    uintptr_t buffer;
    Expr element, extents[MAX_RANK];
} Place;

static size_t describe_place(Place *place, const Buffer *buffer, Expr element,
                             const Shape *domain) {
    size_t extents = (size_t)domain->rank * sizeof(void *);
    *place = (Place){buffer->id, .element = element};
    memcpy((void *)place->extents, (const void *)domain->extents, extents);
    return offsetof(Place, extents) + extents;
}

static void list_owners(const Plan *plan, const Buffer *buffer) {
    const UpdateNumbers writers = writers_of(plan, buffer);
    FOR_EACH (number, writers) {
        const Update *update = &plan->graph->updates.items[*number];
        const Buffer *target = plan->buffers.items[update->input];
        if ((buffer != target && !same_tensor(plan, buffer, target)) || update_is_indexed(update))
            continue;
        Index iteration = index_of_domain(plan->exprs, &update->value->shape);
        Index written = index_of_destination(plan->exprs, update->destination, &iteration);
        Expr element = element_number(plan->exprs, target, written);
        Place place;
        size_t size = describe_place(&place, buffer, element, &update->value->shape);
        uint32_t earlier;
        if (element->kind != EXPR_TOO_LARGE &&
            !table_find(&plan->known->owners, &place, size, &earlier))
            table_set(plan->cx, &plan->known->owners, &place, size, *number);
    }
    table_set(plan->cx, &plan->known->owners, &buffer->id, sizeof buffer->id, 0);
}

int read_owner(const Plan *plan, const Shape *domain, const Access *read) {
    const Buffer *buffer = read->buffer;
    uint32_t owner;
    if (writers_of(plan, buffer).count == 0) return NO_UPDATE;
    if (!table_find(&plan->known->owners, &buffer->id, sizeof buffer->id, &owner))
        list_owners(plan, buffer);
    Place place;
    size_t size =
        describe_place(&place, buffer, element_number(plan->exprs, buffer, read->index), domain);
    return table_find(&plan->known->owners, &place, size, &owner) ? (int)owner : NO_UPDATE;
}
