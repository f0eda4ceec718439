/* Chooses the values that are computed once, by a kernel of their own, and read from memory. All
 * others are recomputed where they are used. The choice depends on no size, stride or policy.
 *
 * A reduction or a matrix product needs the kernel boundary: its result may be read by any block. A
 * product's operands are kept since it reads each element many times. The other cuts only
 * keep code and index maps from growing without limit. */
#include "passes/passes.h"

enum {
    MAX_ROUTES = 16, /* a value is recomputed at no more indices than this, for one element */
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
    int nesting =
        own->nesting + (node->op == OP_RESHAPE || node->op == OP_CAT || node->op == OP_PAD);
    for (uint32_t i = 0; i < node->operand_count; i++) {
        Demand *demand = &demands[node->operands[i]->id];
        if (nesting > demand->nesting) demand->nesting = nesting;
        for (int r = 0; r < own->route_count; r++) {
            uint64_t route = own->routes[r];
            if (op_kind(node->op) == KIND_VIEW)
                route = hash_word(hash_word(route) + ((uint64_t)node->id << 32 | i));
            add_route(demand, node->operands[i]->shape.rank > 0 ? route : 0);
        }
    }
}

/* By node: whether it takes a single step to get an element, however it is reached. */
static bool *find_cheap(const Plan *plan) {
    bool *cheap = NEW_ARRAY(plan->cx, bool, plan->graph->nodes.count);
    FOR_EACH (entry, plan->graph->nodes) {
        const Node *node = *entry;
        OpKind kind = op_kind(node->op);
        cheap[node->id] = kind == KIND_SOURCE || (kind == KIND_VIEW && node->operand_count == 1 &&
                                                  cheap[node->operands[0]->id]);
    }
    return cheap;
}

static bool folds(const Node *node) {
    return op_kind(node->op) == KIND_REDUCTION || op_kind(node->op) == KIND_PRODUCT;
}

/* Whether a library can usually follow this view of a dense tensor by its strides. */
static bool keeps_matrices(const Node *view) {
    for (int axis = 0; view->op == OP_PERMUTE && axis < view->shape.rank - 2; axis++)
        if (view->attributes.dims[axis] != axis) return false;
    return view->op == OP_PERMUTE || view->op == OP_BROADCAST || view->op == OP_RESHAPE ||
           view->op == OP_SQUEEZE;
}

static void keep_factor(const Node *factor, bool *kept) {
    const Node *base = factor;
    while (op_kind(base->op) == KIND_VIEW && base->operand_count == 1) base = base->operands[0];
    if (op_kind(base->op) == KIND_SOURCE || folds(base) || base->op == OP_SEGMENT_SET) return;
    while (keeps_matrices(factor)) factor = factor->operands[0];
    kept[factor->id] = true;
}

static bool *choose_kept(const Plan *plan) {
    const Graph *graph = plan->graph;
    Demand *demands = NEW_ARRAY(plan->cx, Demand, graph->nodes.count);
    bool *kept = NEW_ARRAY(plan->cx, bool, graph->nodes.count);
    const bool *cheap = find_cheap(plan);
    FOR_EACH (output, graph->outputs) add_route(&demands[output->value->id], 0);
    FOR_EACH (update, graph->updates) add_route(&demands[update->value->id], 0);
    for (uint32_t id = graph->nodes.count; id-- > 0;) {
        const Node *node = graph->nodes.items[id];
        Demand *demand = &demands[id];
        if (demand->route_count == 0 || op_kind(node->op) == KIND_SOURCE) continue;
        for (uint32_t i = 0; node->op == OP_MATMUL && i < node->operand_count; i++)
            keep_factor(node->operands[i], kept);
        kept[id] |= folds(node) || node->op == OP_SEGMENT_SET ||
                    (demand->route_count > MAX_ROUTES && !cheap[id]) ||
                    demand->nesting >= MAX_NESTING;
        if (kept[id]) *demand = (Demand){.route_count = 1};
        pass_on(node, demands);
    }
    return kept;
}

static const Buffer *make_home(Plan *plan, const Node *node) {
    const Graph *graph = plan->graph;
    for (uint32_t i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.items[i].value == node)
            return plan->buffers.items[graph->inputs.count + i];
    const char *name =
        node->name ? node->name : context_format(plan->cx, "%s_%u", op_name(node->op), node->id);
    return add_buffer(plan, BUFFER_TEMPORARY, name, node);
}

void materialize(Plan *plan) {
    const bool *kept = choose_kept(plan);
    FOR_EACH (entry, plan->graph->nodes) {
        const Node *node = *entry;
        if (!kept[node->id]) continue;
        const Buffer *home = plan->homes[node->id] = make_home(plan, node);
        const Node *value = op_kind(node->op) == KIND_REDUCTION ? node->operands[0] : node;
        Part *part = new_part(plan, &value->shape);
        part->reduction = folds(node) ? node : NULL;
        if (part_is_product(part))
            part->domain.extents[part->domain.rank++] =
                node->operands[0]->shape.extents[node->shape.rank - 1];
        VEC_PUSH(plan->cx, part->stores,
                 (Store){.value = value, .buffer = home, .update = NO_UPDATE, .span = node->span});
        inline_part(plan, part);
        Kernel *kernel = add_kernel(plan);
        VEC_PUSH(plan->cx, kernel->phases[PHASE_GRID], part);
    }
}
