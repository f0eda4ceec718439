/* materialize: chooses the values that are computed once, by a kernel of their own, and read from
 * memory. All others are recomputed where they are used. The choice depends on no size, stride or
 * policy.
 *
 * A reduction or a matrix product needs the kernel boundary: its result may be read by any block. A
 * product's operands are kept since it reads each element many times, and a scatter since only
 * memory can turn its indices around. Other values are kept where that moves fewer bytes, which
 * passes/fuse/traffic.c weighs, or where passes/fuse/routes.c demands it.
 *
 * Requires: FORM_FUSED, with the arguments bound and no kernels.
 * Leaves: plan->materialized, and the kernels that fill those buffers, in the graph's order. */
#include "passes/fuse/traffic.h"

#include <string.h>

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
    if (op_kind(base->op) == KIND_SOURCE || (must_materialize(base) && !op_scatters(base->op)))
        return;
    while (keeps_matrices(factor)) factor = factor->operands[0];
    kept[factor->id] = true;
}

typedef struct {
    Plan plan;  /* a copy, which allocates from the scratch */
    bool *kept; /* by node */
    Traffic *traffic;
} Choice;

static Fate decide(void *user, const Node *node, bool must_keep) {
    const Choice *c = user;
    for (uint32_t i = 0; node->op == OP_MATMUL && i < node->operand_count; i++)
        keep_factor(node->operands[i], c->kept);
    c->kept[node->id] |=
        must_keep || by_cost(&c->plan, node->id, is_worth_keeping(c->traffic, node));
    traffic_settle(c->traffic, node);
    return c->kept[node->id] ? FATE_KEPT : FATE_INLINED;
}

static void choose_kept(Context *scratch, void *argument) {
    Choice *c = argument;
    c->plan.cx = scratch;
    c->traffic = traffic_begin(&c->plan, c->kept);
    walk_demands(&c->plan, &c->plan.graph->outputs, decide, c);
}

/* Materialized buffers */

/* The kernel of a kept node runs at twice its id, which leaves a time for its operands to be
 * staged. */
static uint32_t time_of(const Node *node) { return 2 * node->id; }
#define AT_THE_END UINT32_MAX

typedef struct {
    const Buffer *result; /* the first that holds it, or the scatter that takes it over */
    const Buffer *like;   /* an argument that it follows element by element */
    uint32_t uses;        /* by nodes, results and updates */
    uint32_t last_read;   /* a time. A scatter that would store over it is no read */
    int update;           /* in whose chain of scatters, from destination to value, it is a link */
    bool must_wait;       /* for an input: no link can be stored into it before the end */
    bool is_factor;       /* of a product, or seen through a view, which may lead to one */
} Usage;

static Usage *usage_of_target(const Graph *graph, Usage *usage, int update) {
    return &usage[graph->inputs.items[graph->updates.items[update].input].node->id];
}

/* Of the value that this scatter would store over, if it landed early. */
static Usage *usage_of_old(const Graph *graph, Usage *usage, const Node *node) {
    const Node *base = node->operands[0];
    return op_scatters(base->op) ? &usage[base->id]
                                 : usage_of_target(graph, usage, usage[node->id].update);
}

/* Whether it can have the buffer of the scatter before it, which nothing else uses. */
static bool takes_over(const Node *node, const Usage *usage) {
    return op_scatters(node->op) && op_scatters(node->operands[0]->op) &&
           usage[node->operands[0]->id].uses == 1;
}

static void find_last_reads(const Graph *graph, const bool *kept, Usage *usage) {
    for (uint32_t id = graph->nodes.count; id-- > 0;) {
        const Node *node = graph->nodes.items[id];
        bool is_link = usage[id].update != NO_UPDATE;
        for (uint32_t i = is_link; i < node->operand_count; i++) {
            const Node *operand = node->operands[i];
            bool can_stage = is_link && !kept[operand->id] && operand->op != OP_INPUT;
            uint32_t time = kept[id] ? time_of(node) - can_stage : usage[id].last_read;
            if (time > usage[operand->id].last_read) usage[operand->id].last_read = time;
        }
        if (takes_over(node, usage)) usage[node->operands[0]->id].result = usage[id].result;
    }
    FOR_EACH (node, graph->nodes) {
        int update = usage[(*node)->id].update;
        if (update != NO_UPDATE && kept[(*node)->id] &&
            usage_of_old(graph, usage, *node)->last_read >= time_of(*node))
            usage_of_target(graph, usage, update)->must_wait = true;
    }
}

static Usage *find_usage(const Plan *plan, const bool *kept) {
    const Graph *graph = plan->graph;
    Usage *usage = NEW_ARRAY(plan->cx, Usage, graph->nodes.count);
    FOR_EACH (entry, graph->nodes) {
        const Node *node = *entry;
        Usage *own = &usage[node->id];
        *own = (Usage){.like = plan->materialized[node->id], .update = NO_UPDATE};
        for (uint32_t i = 0; i < node->operand_count; i++) {
            Usage *operand = &usage[node->operands[i]->id];
            OpKind kind = op_kind(node->op);
            operand->uses++;
            operand->is_factor |=
                kind == KIND_PRODUCT || kind == KIND_COMPOUND || kind == KIND_VIEW;
            if (!own->like && (op_is_pointwise(node->op) || is_scan(node)) &&
                shapes_identical(&node->shape, &node->operands[i]->shape))
                own->like = operand->like;
        }
    }
    for (uint32_t i = graph->outputs.count; i-- > 0;) {
        Usage *own = &usage[graph->outputs.items[i].value->id];
        own->result = plan->buffers.items[graph->inputs.count + i];
        own->uses++;
        own->last_read = AT_THE_END;
    }
    FOR_EACH (overlap, plan->signature.layout.overlaps) {
        usage[graph->inputs.items[overlap->first].node->id].must_wait = true;
        usage[graph->inputs.items[overlap->second].node->id].must_wait = true;
    }
    FOR_EACH (update, graph->updates) {
        usage[update->value->id].uses++;
        usage[update->value->id].last_read = AT_THE_END;
        if (scatter_base(update->value) != update->destination) continue;
        for (const Node *link = update->value; op_scatters(link->op); link = link->operands[0])
            usage[link->id].update = (int)(update - graph->updates.items);
    }
    find_last_reads(graph, kept, usage);
    return usage;
}

/* A temporary's axes lie as those of its operands do, so that filling it transposes nothing. */
static const Buffer *make_buffer(Plan *plan, const Node *node, const Usage *usage) {
    if (usage->result) return usage->result;
    const char *name =
        node->name ? node->name : context_format(plan->cx, "%s_%u", node_label(node), node->id);
    Buffer *buffer = add_buffer(plan, BUFFER_TEMPORARY, name, type_of(node));
    if (!usage->like || usage->is_factor) return buffer;
    memcpy(buffer->order, usage->like->order, sizeof buffer->order);
    set_dense_strides(plan, buffer);
    return buffer;
}

static void add_alone(Plan *plan, LoopNest *nest, Store store) {
    VEC_PUSH(plan->cx, nest->stores, store);
    inline_nest(plan, nest);
    Kernel *kernel = add_kernel(plan);
    VEC_PUSH(plan->cx, kernel->phases[PHASE_GRID], nest);
}

static void keep_value(Plan *plan, const Node *node, const Usage *usage) {
    const Buffer *buffer = plan->materialized[node->id] = make_buffer(plan, node, &usage[node->id]);
    bool by_rows = op_kind(node->op) == KIND_REDUCTION || is_scan(node);
    const Node *value = by_rows || node->op == OP_SORT_KEYS ? node->operands[0] : node;
    LoopNest *nest = new_nest(plan, &value->shape);
    if (by_rows) {
        nest->kind = NEST_REDUCE;
        nest->reduction = node;
    } else if (node->op == OP_SORT_KEYS) {
        nest->kind = NEST_SORT;
        nest->sort.node = node;
    } else if (node->op == OP_MATMUL) {
        nest->kind = NEST_MATMUL;
        nest->matmul.node = node;
        nest->domain.extents[nest->domain.rank++] =
            node->operands[0]->shape.extents[node->shape.rank - 1];
    }
    plan->reductions += nest_reduces(nest);
    add_alone(plan, nest,
              (Store){.value = value, .buffer = buffer, .update = NO_UPDATE, .span = node->span});
}

static void keep_compound(Plan *plan, const Results *results, const Usage *usage) {
    for (int k = 0; k < FW_MAX_RESULTS; k++) {
        const Node *node = results->at[k];
        if (node) plan->materialized[node->id] = make_buffer(plan, node, &usage[node->id]);
    }
    call_intrinsic(plan, results);
}

/* Scatters */

/* Where indices may repeat, the last position that names an element wins. One kernel stores any
 * such position at each element, and the next raises it to the greatest. No other element is
 * touched. */
static void find_winners(Plan *plan, const Node *node) {
    const Shape *named = &node->operands[1]->shape;
    int dim = node->op == OP_SCATTER ? node->attributes.dim : 0;
    if (node->attributes.unique || size_at_most(plan, named->extents[dim], 1)) return;
    TensorType type = {DTYPE_I64, *named};
    type.shape.extents[dim] = shape_count(plan->exprs, &node->shape, indexed_axes(node));
    plan->winners[node->id] = add_temporary(plan, "winners", node->id, type);
    for (int pass = 0; pass < 2; pass++)
        add_alone(plan, new_nest(plan, named),
                  (Store){node, .buffer = plan->winners[node->id], .update = NO_UPDATE,
                          .indexed = true, .merge = pass ? STORE_MAX : STORE_ANY,
                          .span = node->span});
}

/* A scatter lands early if an update is waiting for it, and all reads of what it stores over can
 * come first. The input then serves as its buffer. */
static void land_early(Plan *plan, Store *store, Usage *usage) {
    const Node *node = store->value;
    store->update = usage[node->id].update;
    const Update *update = &plan->graph->updates.items[store->update];
    bool reads_old = usage_of_old(plan->graph, usage, node)->last_read == time_of(node) - 1;
    for (uint32_t i = 1; reads_old && i < node->operand_count; i++)
        if (!plan->materialized[node->operands[i]->id]) keep_value(plan, node->operands[i], usage);
    store->destination = update->destination;
    store->span = update->span;
    plan->materialized[node->id] = plan->buffers.items[update->input];
}

static void keep_scatter(Plan *plan, const Node *node, Usage *usage) {
    Store store = {node, .update = NO_UPDATE, .indexed = true, .span = node->span};
    int update = usage[node->id].update;
    if (update != NO_UPDATE && !usage_of_target(plan->graph, usage, update)->must_wait) {
        land_early(plan, &store, usage);
    } else if (takes_over(node, usage)) {
        store.buffer = plan->materialized[node->id] = plan->materialized[node->operands[0]->id];
    } else {
        store.buffer = plan->materialized[node->id] = make_buffer(plan, node, &usage[node->id]);
        add_alone(plan, new_nest(plan, &node->shape),
                  (Store){node->operands[0], .buffer = store.buffer, .update = NO_UPDATE,
                          .span = node->span});
    }
    add_alone(plan, new_nest(plan, scattered_shape(node)), store);
}

/* The sums that passes/fuse/sorting/accumulate.c scatters need no memory if the scatter can run
 * right where they would be made, and they do not read what it stores over. */
static void absorb_sums(const Graph *graph, bool *kept, Usage *usage) {
    FOR_EACH (entry, graph->nodes) {
        const Node *node = *entry;
        if (!node->attributes.adds || !node->attributes.quiet) continue;
        const Node *sums = node->operands[2];
        int update = usage[node->id].update;
        if (usage[sums->id].uses > 1 ||
            (update != NO_UPDATE && (usage_of_target(graph, usage, update)->must_wait ||
                                     usage_of_old(graph, usage, node)->last_read >= time_of(sums))))
            continue;
        kept[node->id] = true;
        kept[sums->id] = false;
    }
}

void materialize(Plan *plan) {
    bool *kept = NEW_ARRAY(plan->cx, bool, plan->graph->nodes.count);
    run_in_scratch(plan->cx, choose_kept, &(Choice){*plan, kept, NULL});
    Usage *usage = find_usage(plan, kept);
    absorb_sums(plan->graph, kept, usage);
    const Results *results = graph_results(plan->cx, plan->graph);
    plan->winners = context_alloc(plan->cx, plan->graph->nodes.count, sizeof(void *));
    FOR_EACH (entry, plan->graph->nodes) {
        const Node *node = *entry;
        if (op_scatters(node->op)) find_winners(plan, node);
        if (!kept[node->id] || node->op == OP_RESULT) continue;
        if (op_kind(node->op) == KIND_COMPOUND)
            keep_compound(plan, &results[node->id], usage);
        else if (op_scatters(node->op))
            keep_scatter(plan, node, usage);
        else
            keep_value(plan, node, usage);
    }
}
