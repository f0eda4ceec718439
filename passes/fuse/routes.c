/* A value is recomputed wherever it is used, once for each route: each chain of views that leads to
 * it. These limits keep code and index maps from growing without bound. The verdict's rule has them
 * too, so they are part of docs/aliasing.md. */
#include "passes/fuse/fuse.h"

enum {
    MAX_ROUTES = 16, /* a value is recomputed at no more indices than this, for one element */
    MAX_VIEWS = 64,  /* in a chain that is followed by any number of routes */
    MAX_NESTING = 24 /* of the views that add divisions or guards */
};

/* The chains of views through which a node is reached, as hashes. */
typedef struct {
    uint64_t routes[MAX_ROUTES + 1];
    int route_count, nesting;
} Demand;

static void add_route(Demand *demand, uint64_t route) {
    for (int i = 0; i < demand->route_count; i++)
        if (demand->routes[i] == route) return;
    if (demand->route_count <= MAX_ROUTES) demand->routes[demand->route_count++] = route;
}

static void pass_on(const Node *node, Demand *demands) {
    const Demand *own = &demands[node->id];
    int nesting = own->nesting + (node->op == OP_RESHAPE || node->op == OP_CAT ||
                                  node->op == OP_PAD || op_gathers(node->op));
    for (uint32_t i = 0; i < node->operand_count; i++) {
        Demand *demand = &demands[node->operands[i]->id];
        if (nesting > demand->nesting) demand->nesting = nesting;
        for (int r = 0; r < own->route_count; r++) {
            uint64_t route = own->routes[r];
            if (op_kind(node->op) == KIND_VIEW || (op_gathers(node->op) && i == 0))
                route = hash_word(hash_word(route) + ((uint64_t)node->id << 32 | i));
            add_route(demand, node->operands[i]->shape.rank > 0 ? route : 0);
        }
    }
}

/* By node: 1 for a source or a sort, and one more for each view of it. Such a value takes a single
 * step, however it is reached. 0 for any other, and past a depth that is long to follow each time.
 */
static uint8_t *find_cheap(const Plan *plan) {
    uint8_t *depths = NEW_ARRAY(plan->cx, uint8_t, plan->graph->nodes.count);
    FOR_EACH (entry, plan->graph->nodes) {
        const Node *node = *entry;
        OpKind kind = op_kind(node->op);
        int below =
            kind == KIND_VIEW && node->operand_count == 1 ? depths[node->operands[0]->id] : 0;
        bool is_leaf = kind == KIND_SOURCE || kind == KIND_SORT;
        depths[node->id] = is_leaf ? 1 : below && below < MAX_VIEWS ? below + 1 : 0;
    }
    return depths;
}

void walk_demands(const Plan *plan, const Outputs *results, Decider *decide, void *user) {
    const Graph *graph = plan->graph;
    Demand *demands = NEW_ARRAY(plan->cx, Demand, graph->nodes.count);
    const uint8_t *cheap = find_cheap(plan);
    FOR_EACH (output, *results) add_route(&demands[output->value->id], 0);
    FOR_EACH (update, graph->updates) {
        if (!update_is_indexed(update)) add_route(&demands[update->value->id], 0);
        for (int i = 1; update_is_indexed(update) && i <= 2; i++)
            add_route(&demands[update->value->operands[i]->id], 0);
    }
    for (uint32_t id = graph->nodes.count; id-- > 0;) {
        const Node *node = graph->nodes.items[id];
        Demand *demand = &demands[id];
        if (demand->route_count == 0 || op_kind(node->op) == KIND_SOURCE) continue;
        Fate fate =
            decide(user, node,
                   must_materialize(node) || (demand->route_count > MAX_ROUTES && !cheap[id]) ||
                       demand->nesting >= MAX_NESTING);
        if (fate != FATE_INLINED) *demand = (Demand){.route_count = fate == FATE_KEPT};
        pass_on(node, demands);
    }
}
