/* give_verdicts: applies the rule of docs/aliasing.md. It looks at the graph and the call, and at
 * nothing that the other passes chose.
 *
 * It runs the alias check on a plan of its own, which is never lowered. That has one kernel, with a
 * nest for the updates of each shape, and materializes only what any plan must. Most reads that
 * race there could simply run first. The hazards are those that the update's own value waits for,
 * and those that broadcast its destination.
 *
 * Requires: plan->verdicts, from check_aliases.
 * Leaves: each hazard with its `ruling`, and rejected until it is repaired. */
#include "passes/alias/alias.h"
#include "passes/fuse/fuse.h"
#include "passes/loops/steps.h"

/* A step, an access or an update. */
typedef struct Vertex {
    VEC(struct Vertex *) needs;
    const Verdict *needed_by; /* the latest update that was found to need it */
} Vertex;

typedef struct {
    Plan plan;      /* its own */
    bool *is_stale; /* by node: whether it is computed directly from memory that is updated */
    Registry vertices;
} Judge;

/* The plan */

static void find_stale(Judge *judge, const Plan *real) {
    const Plan *plan = &judge->plan;
    FOR_EACH (entry, plan->graph->nodes) {
        const Node *node = *entry;
        bool *is_stale = &judge->is_stale[node->id];
        if (node->op == OP_INPUT) {
            uint32_t input = node->attributes.input;
            plan->materialized[node->id] =
                real->materialized[real->graph->inputs.items[input].node->id];
            *is_stale = plan->signature.writers[input].count > 0;
        }
        for (uint32_t i = 0; i < node->operand_count && !must_materialize(node); i++)
            *is_stale |= judge->is_stale[node->operands[i]->id];
    }
}

static Fate decide(void *user, const Node *node, bool must_keep) {
    Judge *judge = user;
    if (!must_keep && judge->is_stale[node->id]) return FATE_INLINED;
    judge->plan.materialized[node->id] =
        add_buffer(&judge->plan, BUFFER_TEMPORARY, "", type_of(node));
    return FATE_GIVEN;
}

/* Goes back through a result's final reshapes, and any arithmetic with constants among them. */
static const Node *before_reshapes(const Node *node) {
    for (;;) {
        const Node *only = NULL;
        for (uint32_t i = 0; i < node->operand_count; i++) {
            if (node->operands[i]->op == OP_CONSTANT) continue;
            if (only) return node;
            only = node->operands[i];
        }
        if (!only || must_materialize(node) ||
            (node->op != OP_RESHAPE && !op_is_pointwise(node->op)))
            return node;
        node = only;
    }
}

static bool is_broadcast(const LoopNest *nest, const Access *read) {
    Axes followed = read->indirect ? read->axes : 0;
    for (int axis = 0; axis < read->buffer->shape.rank; axis++)
        followed |= read->index.at[axis]->variables;
    return (long_axes(&nest->domain) & ~followed) != 0;
}

/* No update waits for a result, so of its steps only the broadcasts are kept. */
static void add_results(Judge *judge, Nests *nests) {
    Plan *plan = &judge->plan;
    Outputs results = {0};
    Stores stores = {0};
    FOR_EACH (output, plan->graph->outputs) {
        const Node *value = before_reshapes(output->value);
        if (!judge->is_stale[value->id]) continue;
        VEC_PUSH(plan->cx, results, (Output){.value = value});
        const Buffer *buffer = add_buffer(plan, BUFFER_TEMPORARY, output->name, type_of(value));
        VEC_PUSH(plan->cx, stores,
                 (Store){value, .buffer = buffer, .update = NO_UPDATE, .span = output->span});
    }
    walk_demands(plan, &results, decide, judge);
    const Nests own = group_stores(plan, &stores, NULL);
    FOR_EACH (nest, own) {
        uint32_t kept = 0;
        FOR_EACH (step, (*nest)->steps) {
            if ((*step)->access && is_broadcast(*nest, (*step)->access))
                (*nest)->steps.items[kept++] = *step;
        }
        (*nest)->steps.count = kept;
        VEC_PUSH(plan->cx, *nests, *nest);
    }
}

/* What each update waits for */

static Vertex *vertex_of(Judge *judge, const void *what) {
    void **entry =
        registry_entry(judge->plan.cx, &judge->vertices, (const void *)&what, sizeof what);
    if (!*entry) *entry = NEW(judge->plan.cx, Vertex);
    return *entry;
}

static void add_need(Judge *judge, const void *from, const void *to) {
    Vertex *vertex = vertex_of(judge, from);
    if (to) VEC_PUSH(judge->plan.cx, vertex->needs, vertex_of(judge, to));
}

/* A read ties its nest to the updates that it meets, since those must wait for the read. */
static void add_needs(Judge *judge, const LoopNest *nest) {
    const Plan *plan = &judge->plan;
    const Flow *flow = trace_flow(plan, nest, 0);
    FOR_EACH (step, nest->steps) {
        FOR_EACH (operand, flow->operands[(*step)->id]) add_need(judge, *step, *operand);
        if (!reads_old_value(*step)) continue;
        add_need(judge, *step, (*step)->access);
        int owner = read_owner(plan, &nest->domain, (*step)->access);
        if (owner != NO_UPDATE) add_need(judge, (*step)->access, &plan->verdicts[owner]);
    }
    FOR_EACH (store, nest->stores) {
        add_need(judge, &plan->verdicts[store->update], store->step);
        add_need(judge, &plan->verdicts[store->update], store->locator);
    }
}

/* Marks all that the update's value is computed from, and what the updates that those reads meet
 * are computed from, and so on. */
static void mark_needs(Judge *judge, const Verdict *verdict) {
    VEC(Vertex *) stack = {0};
    VEC_PUSH(judge->plan.cx, stack, vertex_of(judge, verdict));
    while (stack.count > 0) {
        const Vertex *vertex = stack.items[--stack.count];
        FOR_EACH (need, vertex->needs) {
            if ((*need)->needed_by != verdict) VEC_PUSH(judge->plan.cx, stack, *need);
            (*need)->needed_by = verdict;
        }
    }
}

/* The rule */

static void drop_misses(Judge *judge, Plan *real, Verdict *verdict) {
    uint32_t kept = 0;
    FOR_EACH (read, verdict->racing) {
        if (real->options.all_sizes ||
            sites_meet(real, read, &verdict->write, false) != MEET_NEVER) {
            verdict->racing.items[kept++] = *read;
            add_need(judge, read->access, verdict);
        } else if (real->options.on_hazard == FW_ON_HAZARD_REJECT) {
            rely_on(real, read, &verdict->write, true);
        }
    }
    verdict->racing.count = kept;
}

static void keep_hazards(Judge *judge, Verdict *verdict) {
    mark_needs(judge, verdict);
    uint32_t kept = 0;
    FOR_EACH (read, verdict->racing) {
        if (vertex_of(judge, read->access)->needed_by == verdict ||
            (is_broadcast(read->nest, read->access) &&
             broadcasts_into(&verdict->write.nest->domain, &read->nest->domain)))
            verdict->racing.items[kept++] = *read;
    }
    verdict->racing.count = kept;
}

void give_verdicts(Plan *real) {
    const uint32_t nodes = real->judged->nodes.count, updates = real->graph->updates.count;
    if (updates == 0 || real->options.unjudged) return;
    Judge judge = {*real, .is_stale = NEW_ARRAY(real->cx, bool, nodes)};
    Plan *plan = &judge.plan;
    plan->graph = real->judged;
    plan->known = NEW(plan->cx, PlanMemory);
    plan->kernels = (Kernels){0};
    plan->materialized = context_alloc(plan->cx, nodes, sizeof(void *));
    plan->winners = context_alloc(plan->cx, nodes, sizeof(void *));
    find_stale(&judge, real);
    Nests *nests = &add_kernel(plan)->phases[PHASE_GRID];
    add_results(&judge, nests);
    Stores stores = {0};
    for (uint32_t i = 0; i < updates; i++) VEC_PUSH(plan->cx, stores, store_of_update(plan, i));
    const Nests updating = group_stores(plan, &stores, NULL);
    FOR_EACH (nest, updating) VEC_PUSH(plan->cx, *nests, *nest);

    judge_updates(plan);
    Verdict *rulings = plan->verdicts;
    for (Verdict *ruling = rulings; ruling < rulings + updates; ruling++)
        if (!ruling->unjudged) drop_misses(&judge, real, ruling);
    if (judge.vertices.values.count > 0) {
        FOR_EACH (nest, updating) add_needs(&judge, *nest);
    }
    for (uint32_t i = 0; i < updates; i++) {
        if (rulings[i].racing.count > 0 && !rulings[i].unjudged) keep_hazards(&judge, &rulings[i]);
        if (rulings[i].racing.count == 0) continue;
        real->verdicts[i].verdict = FW_VERDICT_REJECTED;
        real->verdicts[i].ruling = &rulings[i];
    }
}
