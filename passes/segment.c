/* Groups what a call stores into parts, and the parts into kernels. The grouping depends on no
 * size, stride or policy, so neither does a verdict on disjoint arguments.
 *
 * Stores of one shape that have a tensor in common share a part. A part that broadcasts into a
 * larger one, as a step counter does into what it scales, rides in that part's kernel: a launch of
 * its own would cost more than the repair. Other parts share a kernel if neither writes what the
 * other reads, and otherwise run with the reader first. */
#include "passes/passes.h"

#include <string.h>

/* Stores into parts */

static uint32_t find_group(uint32_t *parents, uint32_t id) {
    while (parents[id] != id) id = parents[id] = parents[parents[id]];
    return id;
}

static void join_groups(uint32_t *parents, const Node *a, const Node *b) {
    if (a->shape.rank == 0 || b->shape.rank == 0) return;
    uint32_t group = find_group(parents, a->id);
    parents[group] = find_group(parents, b->id);
}

static uint32_t *connect_nodes(const Plan *plan) {
    const Graph *graph = plan->graph;
    uint32_t *parents = NEW_ARRAY(plan->cx, uint32_t, graph->nodes.count);
    FOR_EACH (entry, graph->nodes) {
        const Node *node = *entry;
        parents[node->id] = node->id;
        for (uint32_t i = 0; !plan->homes[node->id] && i < node->operand_count; i++)
            join_groups(parents, node, node->operands[i]);
    }
    FOR_EACH (update, graph->updates) join_groups(parents, update->value, update->destination);
    return parents;
}

typedef struct {
    const Plan *plan;
    uint32_t *parents;
    Table numbers;
    Parts parts;
} Grouping;

static void add_store(Grouping *grouping, Store store) {
    Context *cx = grouping->plan->cx;
    const Shape *shape = store.indexed ? scattered_shape(store.value) : &store.value->shape;
    uintptr_t key[MAX_RANK + 1] = {shape->rank ? find_group(grouping->parents, store.value->id)
                                               : 0};
    for (int axis = 0; axis < shape->rank; axis++) key[axis + 1] = (uintptr_t)shape->extents[axis];
    uint32_t number = grouping->parts.count;
    if (!grouping->parts.items || !table_find(&grouping->numbers, key, sizeof key, &number)) {
        table_set(cx, &grouping->numbers, key, sizeof key, number);
        VEC_PUSH(cx, grouping->parts, new_part(grouping->plan, shape));
    }
    VEC_PUSH(cx, grouping->parts.items[number]->stores, store);
}

static Parts make_parts(const Plan *plan) {
    const Graph *graph = plan->graph;
    Grouping grouping = {.plan = plan, .parents = connect_nodes(plan)};
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        const Output *output = &graph->outputs.items[i];
        const Buffer *buffer = plan->buffers.items[graph->inputs.count + i];
        if (plan->homes[output->value->id] != buffer)
            add_store(&grouping, (Store){output->value, .buffer = buffer, .update = NO_UPDATE,
                                         .span = output->span});
    }
    for (uint32_t i = 0; i < graph->updates.count; i++) {
        const Update *update = &graph->updates.items[i];
        bool indexed = update_is_indexed(update);
        if (indexed && plan->homes[update->value->id] == plan->buffers.items[update->input])
            continue; /* it has landed */
        add_store(&grouping, (Store){update->value, .destination = update->destination,
                                     .update = (int)i, .indexed = indexed, .span = update->span});
    }
    FOR_EACH (part, grouping.parts) inline_part(plan, *part);
    return grouping.parts;
}

/* Parts into kernels */

typedef struct {
    Part *part;
    Accesses accesses;
    uint8_t *uses; /* by buffer */
    bool rides, placed;
    uint32_t kernel;
    uint32_t waits; /* for this many parts that read what it writes */
} Member;

typedef VEC(Member) Members;

enum { READS = 1, WRITES = 2 };

static Member make_member(const Plan *plan, Part *part) {
    Member member = {.part = part, .accesses = part_accesses(plan, part)};
    member.uses = NEW_ARRAY(plan->cx, uint8_t, plan->buffers.count);
    for (uint32_t i = 0; i < member.accesses.count; i++)
        member.uses[member.accesses.items[i]->buffer->id] |=
            i < part->stores.count ? WRITES : READS;
    return member;
}

static bool share_buffer(const Member *a, int use_by_a, const Member *b, int use_by_b) {
    FOR_EACH (access, a->accesses) {
        uint32_t id = (*access)->buffer->id;
        if (a != b && (a->uses[id] & use_by_a) && (b->uses[id] & use_by_b)) return true;
    }
    return false;
}

static int long_count(const Shape *shape) { return __builtin_popcount(long_axes(shape)); }

static bool can_ride(const Member *rider, const Member *host) {
    const Shape *small = &rider->part->domain, *large = &host->part->domain;
    if (long_count(small) >= long_count(large)) return false;
    for (int axis = 0, at = 0; axis < small->rank; axis++) {
        if (extent_is_unit(small->extents[axis])) continue;
        while (at < large->rank && large->extents[at] != small->extents[axis]) at++;
        if (at++ == large->rank) return false;
    }
    return share_buffer(host, READS | WRITES, rider, READS | WRITES);
}

static void place(Plan *plan, Member *member, uint32_t kernel) {
    Parts *parts = &plan->kernels.items[kernel]->phases[PHASE_GRID];
    VEC_PUSH(plan->cx, *parts, member->part);
    member->placed = true;
    member->kernel = kernel;
    if (!member->rides) return;
    /* The first blocks start first, so a small part does not lengthen the kernel's tail. */
    memmove((void *)(parts->items + 1), (void *)parts->items, (parts->count - 1) * sizeof(void *));
    parts->items[0] = member->part;
}

/* The first host that waits for no other; in a cycle, the first that is left. */
static Member *next_host(const Members *members) {
    Member *next = NULL;
    FOR_EACH (member, *members) {
        if (member->rides || member->placed) continue;
        if (member->waits == 0) return member;
        if (!next) next = member;
    }
    return next;
}

static bool fits_last_kernel(const Plan *plan, const Members *members, const Member *host) {
    uint32_t neighbours = 0;
    FOR_EACH (other, *members) {
        if (!other->placed || other->kernel != plan->kernels.count - 1) continue;
        if (share_buffer(host, READS, other, WRITES) || share_buffer(host, WRITES, other, READS))
            return false;
        neighbours++;
    }
    return neighbours > 0 && neighbours < MAX_PARTS;
}

static void place_hosts(Plan *plan, const Members *members) {
    FOR_EACH (writer, *members) {
        FOR_EACH (reader, *members) {
            writer->waits += !reader->rides && share_buffer(reader, READS, writer, WRITES);
        }
    }
    for (Member *host = next_host(members); host; host = next_host(members)) {
        if (!fits_last_kernel(plan, members, host)) add_kernel(plan);
        place(plan, host, plan->kernels.count - 1);
        FOR_EACH (writer, *members) writer->waits -= share_buffer(host, READS, writer, WRITES);
    }
}

/* Larger riders go first, since smaller ones may ride on them. */
static void place_riders(Plan *plan, const Members *members) {
    for (int axes = MAX_RANK - 1; axes >= 0; axes--) {
        FOR_EACH (rider, *members) {
            if (!rider->rides || long_count(&rider->part->domain) != axes) continue;
            uint32_t last = 0;
            FOR_EACH (host, *members) {
                if (host->kernel > last && can_ride(rider, host)) last = host->kernel;
            }
            place(plan, rider, last);
        }
    }
}

void segment(Plan *plan) {
    plan->first_storing = plan->kernels.count;
    Parts parts = make_parts(plan);
    Members members = {0};
    FOR_EACH (part, parts) VEC_PUSH(plan->cx, members, make_member(plan, *part));
    FOR_EACH (rider, members) {
        FOR_EACH (host, members) rider->rides = rider->rides || can_ride(rider, host);
    }
    place_hosts(plan, &members);
    place_riders(plan, &members);
}
