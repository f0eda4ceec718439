/* segment: groups the results and updates into nests, and the nests into kernels.
 *
 * Stores of one shape that have a tensor in common go in one nest. A nest that broadcasts into a
 * larger one, as a step counter does into what it scales, is piggybacked on that nest's kernel: a
 * launch of its own would cost more than the repair. The others are main nests. Any number of them
 * go in one kernel if none writes what another reads, and otherwise the reader runs first.
 *
 * Requires: FORM_FUSED, with the materialized values chosen.
 * Leaves: FORM_FUSED, with every result and update stored. Reads may still race with updates. */
#include "passes/fuse/fuse.h"

#include <string.h>

/* Stores into nests */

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
        for (uint32_t i = 0; !plan->materialized[node->id] && i < node->operand_count; i++)
            join_groups(parents, node, node->operands[i]);
    }
    FOR_EACH (update, graph->updates) join_groups(parents, update->value, update->destination);
    for (uint32_t id = 0; id < graph->nodes.count; id++) parents[id] = find_group(parents, id);
    return parents;
}

/* The entry for a number and a shape. */
static void **entry_for(Context *cx, Registry *registry, uint32_t number, const Shape *shape) {
    uintptr_t key[MAX_RANK + 1] = {number};
    for (int axis = 0; axis < shape->rank; axis++) key[axis + 1] = (uintptr_t)shape->extents[axis];
    return registry_entry(cx, registry, key, (size_t)(shape->rank + 1) * sizeof *key);
}

Nests group_stores(const Plan *plan, const Stores *stores, const uint32_t *groups) {
    Registry known = {0};
    Nests nests = {0};
    FOR_EACH (store, *stores) {
        const Shape *shape = store->indexed ? scattered_shape(store->value) : &store->value->shape;
        void **entry = entry_for(plan->cx, &known,
                                 groups && shape->rank ? groups[store->value->id] : 0, shape);
        if (!*entry) VEC_PUSH(plan->cx, nests, *entry = new_nest(plan, shape));
        VEC_PUSH(plan->cx, ((LoopNest *)*entry)->stores, *store);
    }
    FOR_EACH (nest, nests) inline_nest(plan, *nest);
    return nests;
}

Store store_of_update(const Plan *plan, uint32_t number) {
    const Update *update = &plan->graph->updates.items[number];
    return (Store){update->value, .destination = update->destination, .update = (int)number,
                   .indexed = update_is_indexed(update), .span = update->span};
}

/* The stores that no kernel has made so far. */
static Nests make_nests(const Plan *plan) {
    const Graph *graph = plan->graph;
    const Buffer *const *buffers = (const Buffer *const *)plan->buffers.items;
    Stores stores = {0};
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        const Output *output = &graph->outputs.items[i];
        Store store = {output->value, .buffer = buffers[graph->inputs.count + i],
                       .update = NO_UPDATE, .span = output->span};
        if (plan->materialized[store.value->id] != store.buffer) VEC_PUSH(plan->cx, stores, store);
    }
    for (uint32_t i = 0; i < graph->updates.count; i++) {
        Store store = store_of_update(plan, i);
        if (!op_scatters(store.value->op) || scatter_base(store.value) != store.destination ||
            plan->materialized[store.value->id] != buffers[graph->updates.items[i].input])
            VEC_PUSH(plan->cx, stores, store);
    }
    return group_stores(plan, &stores, connect_nodes(plan));
}

/* Nests into kernels */

enum { READS = 1, WRITES = 2 };

/* The nests of one domain that touch a buffer. */
typedef struct {
    const Shape *domain;
    uint32_t last_kernel;
} Peers;

/* A buffer, and the nests that touch it. */
typedef struct {
    VEC(Peers *) peers;
    int most_axes;                      /* that are long, in a domain of those */
    VEC(struct Use *) writers;          /* among the main nests */
    uint32_t readers;                   /* among the main nests that are not yet placed */
    const Kernel *read_in, *written_in; /* by a main nest, most lately */
    struct Use *latest;
} Tensor;

/* How one nest touches one buffer. */
typedef struct Use {
    uint32_t member;
    Tensor *tensor;
    Peers *peers;
    int how;
    bool waits; /* for other main nests to read it */
} Use;

/* A nest that is to be placed in a kernel. */
typedef struct {
    LoopNest *nest;
    int axes; /* that are long */
    VEC(Use *) uses;
    bool piggybacks, placed;
    uint32_t waits; /* of its uses */
} Member;

typedef struct {
    Plan *plan;
    Member *members;
    uint32_t count;
    Tensor *tensors; /* by buffer */
    bool *ready;     /* by member: a main nest that waits for no other, and is not yet placed */
    Registry peers;
} Placing;

static Peers *find_peers(Placing *placing, const Buffer *buffer, const Shape *domain) {
    Context *cx = placing->plan->cx;
    void **entry = entry_for(cx, &placing->peers, buffer->id, domain);
    if (*entry) return *entry;
    Peers *peers = *entry = NEW(cx, Peers);
    peers->domain = domain;
    VEC_PUSH(cx, placing->tensors[buffer->id].peers, peers);
    return peers;
}

static void add_member(Placing *placing, LoopNest *nest) {
    Context *cx = placing->plan->cx;
    uint32_t number = placing->count++;
    Member *member = &placing->members[number];
    *member = (Member){nest, .axes = long_rank(&nest->domain)};
    const Accesses accesses = nest_accesses(placing->plan, nest);
    for (uint32_t i = 0; i < accesses.count; i++) {
        const Buffer *buffer = accesses.items[i]->buffer;
        Tensor *tensor = &placing->tensors[buffer->id];
        if (!tensor->latest || tensor->latest->member != number) {
            tensor->latest = NEW(cx, Use);
            *tensor->latest =
                (Use){number, tensor, .peers = find_peers(placing, buffer, &nest->domain)};
            VEC_PUSH(cx, member->uses, tensor->latest);
        }
        tensor->latest->how |= i < nest->stores.count ? WRITES : READS;
        if (member->axes > tensor->most_axes) tensor->most_axes = member->axes;
    }
}

bool broadcasts_into(const Shape *small, const Shape *large) {
    if (long_rank(small) >= long_rank(large)) return false;
    for (int axis = 0, at = 0; axis < small->rank; axis++) {
        if (extent_is_unit(small->extents[axis])) continue;
        while (at < large->rank && large->extents[at] != small->extents[axis]) at++;
        if (at++ == large->rank) return false;
    }
    return true;
}

/* Of the nests that it can be piggybacked on, those that run last, or NULL. */
static const Peers *find_carrier(const Member *piggybacked) {
    const Peers *last = NULL;
    FOR_EACH (use, piggybacked->uses) {
        if ((*use)->tensor->most_axes <= piggybacked->axes) continue;
        FOR_EACH (peers, (*use)->tensor->peers) {
            if ((!last || (*peers)->last_kernel > last->last_kernel) &&
                broadcasts_into(&piggybacked->nest->domain, (*peers)->domain))
                last = *peers;
        }
    }
    return last;
}

static void place(Plan *plan, Member *member, uint32_t kernel) {
    Nests *nests = &plan->kernels.items[kernel]->phases[PHASE_GRID];
    VEC_PUSH(plan->cx, *nests, member->nest);
    member->placed = true;
    FOR_EACH (use, member->uses) {
        if (kernel > (*use)->peers->last_kernel) (*use)->peers->last_kernel = kernel;
    }
    if (!member->piggybacks) return;
    /* The first blocks start first, so a small nest does not lengthen the kernel's tail. */
    memmove((void *)(nests->items + 1), (void *)nests->items, (nests->count - 1) * sizeof(void *));
    nests->items[0] = member->nest;
}

/* Works out again whether each writer waits for a reader other than itself. */
static void review_writers(Placing *placing, const Tensor *tensor) {
    FOR_EACH (entry, tensor->writers) {
        Use *use = *entry;
        Member *writer = &placing->members[use->member];
        writer->waits -= use->waits;
        use->waits = tensor->readers > (use->how & READS ? 1u : 0u);
        writer->waits += use->waits;
        placing->ready[use->member] = !writer->placed && writer->waits == 0;
    }
}

static void enrol_main_nest(Placing *placing, const Member *main_nest) {
    FOR_EACH (use, main_nest->uses) {
        Tensor *tensor = (*use)->tensor;
        tensor->readers += ((*use)->how & READS) != 0;
        if ((*use)->how & WRITES) VEC_PUSH(placing->plan->cx, tensor->writers, *use);
    }
}

static bool fits_last_kernel(const Plan *plan, const Member *main_nest) {
    if (plan->kernels.count == plan->first_storing) return false;
    const Kernel *last = plan->kernels.items[plan->kernels.count - 1];
    FOR_EACH (use, main_nest->uses) {
        if (((*use)->how & READS && (*use)->tensor->written_in == last) ||
            ((*use)->how & WRITES && (*use)->tensor->read_in == last))
            return false;
    }
    return true;
}

static void place_main_nest(Placing *placing, Member *main_nest) {
    Plan *plan = placing->plan;
    if (!fits_last_kernel(plan, main_nest)) add_kernel(plan);
    const Kernel *kernel = plan->kernels.items[plan->kernels.count - 1];
    place(plan, main_nest, plan->kernels.count - 1);
    placing->ready[main_nest - placing->members] = false;
    FOR_EACH (use, main_nest->uses) {
        Tensor *tensor = (*use)->tensor;
        if ((*use)->how & WRITES) tensor->written_in = kernel;
        if (!((*use)->how & READS)) continue;
        tensor->read_in = kernel;
        if (--tensor->readers <= 1) review_writers(placing, tensor);
    }
}

/* Each turn takes the first that waits for no other or, in a cycle, the first that is left. */
static void place_main_nests(Placing *placing) {
    for (uint32_t i = 0; i < placing->plan->buffers.count; i++)
        review_writers(placing, &placing->tensors[i]);
    for (uint32_t first = 0; first < placing->count; first++) {
        while (!placing->members[first].piggybacks && !placing->members[first].placed) {
            const bool *next = memchr(placing->ready + first, true, placing->count - first);
            place_main_nest(placing, &placing->members[next ? next - placing->ready : first]);
        }
    }
}

/* Larger nests go first, since smaller ones may be piggybacked on them. */
static void place_piggybacked(Placing *placing) {
    for (int axes = MAX_RANK - 1; axes >= 0; axes--) {
        for (Member *m = placing->members; m < placing->members + placing->count; m++)
            if (m->piggybacks && m->axes == axes)
                place(placing->plan, m, find_carrier(m)->last_kernel);
    }
}

void segment(Plan *plan) {
    plan->first_storing = plan->kernels.count;
    Nests nests = make_nests(plan);
    Placing placing = {plan, NEW_ARRAY(plan->cx, Member, nests.count),
                       .tensors = NEW_ARRAY(plan->cx, Tensor, plan->buffers.count),
                       .ready = NEW_ARRAY(plan->cx, bool, nests.count)};
    FOR_EACH (nest, nests) add_member(&placing, *nest);
    for (Member *member = placing.members; member < placing.members + placing.count; member++) {
        member->piggybacks =
            find_carrier(member) && by_cost(plan, (uint32_t)(member - placing.members), true);
        if (!member->piggybacks) enrol_main_nest(&placing, member);
    }
    place_main_nests(&placing);
    place_piggybacked(&placing);
}
