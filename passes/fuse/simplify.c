/* simplify: copies the graph twice. The first copy gives equal sizes one name, and decomposes var
 * in f64 and each compound op that no intrinsic takes; the second merges what that repeated. Each
 * drops dead nodes, repeats and identities, and no rule changes a result's bits.
 *
 * Requires: a verified graph, in plan->original.
 * Leaves: FORM_GRAPH, in plan->graph, whose inputs, results and updates keep their positions. */
#include "ir/build.h"
#include "kernels/intrinsic.h"
#include "passes/fuse/decompose.h"
#include "passes/fuse/fuse.h"
#include "passes/fuse/sorting/keys.h"

#include <math.h>
#include <string.h>

enum { MOST_MEANING_DEPTH = 256 };

typedef struct {
    Plan *plan;
    const Graph *from;
    const Expr *fixed; /* these three are as for rewrite_graph, or NULL */
    NodeRule *rule;
    void *user;
} Job;

typedef struct {
    const Job *job;
    Context *cx;
    Plan *plan;
    Graph *graph; /* being built */
    Rewrite into_plan, resolve;
    Expr *meanings;      /* by named size: what it is known to equal, or NULL */
    int *depths;         /* likewise: how far resolving another may recurse before it comes here */
    const Node **copies; /* by node of the graph being copied */
    Results *decomposed; /* likewise, for a compound op that no intrinsic takes */
    Table numbering;
    Text key; /* empty, with the room that earlier nodes' keys took */
} Copier;

/* Sizes */

static Expr resolve_symbol(Rewrite *rewrite, Expr atom) {
    const Copier *copier = rewrite->user;
    if (atom->kind != EXPR_SYMBOL || !copier->meanings[atom->index]) return NULL;
    Expr *meaning = &copier->meanings[atom->index];
    return *meaning = expr_rewrite(rewrite, *meaning);
}

static Expr copy_size(Copier *copier, Expr size) {
    if (!size) return NULL;
    Expr copy = expr_rewrite(&copier->resolve, expr_rewrite(&copier->into_plan, size));
    if (extent_is_unit(size)) expr_note_at_most(copy, 1); /* which lets it broadcast */
    return copy;
}

static bool can_define(const Copier *copier, Expr symbol, Expr meaning) {
    return symbol->kind == EXPR_SYMBOL && meaning->kind != EXPR_TOO_LARGE &&
           copier->depths[symbol->index] < MOST_MEANING_DEPTH &&
           !expr_mentions(copier->cx, meaning, symbol);
}

typedef struct {
    int *depths, depth;
} Deepening;

static Expr deepen_symbol(Rewrite *rewrite, Expr atom) {
    const Deepening *d = rewrite->user;
    if (atom->kind != EXPR_SYMBOL) return NULL;
    if (d->depths[atom->index] < d->depth) d->depths[atom->index] = d->depth;
    return atom;
}

static void define(Copier *copier, Expr symbol, Expr meaning) {
    Deepening d = {copier->depths, copier->depths[symbol->index] + 1 + meaning->depth};
    expr_rewrite(&(Rewrite){copier->plan->exprs, deepen_symbol, .user = &d}, meaning);
    copier->meanings[symbol->index] = meaning;
    copier->resolve.done = (Table){0};
}

/* Each call checks the constraints, so a plan may rely on them. */
static void learn_equalities(Copier *copier, const Graph *from) {
    FOR_EACH (constraint, from->constraints) {
        if (!constraint->equal) continue;
        Expr a = copy_size(copier, constraint->left), b = copy_size(copier, constraint->right);
        bool a_can = can_define(copier, a, b), b_can = can_define(copier, b, a);
        /* Of two names, keep the one with bounds, or else the earlier. */
        if (a_can && (!b_can || (a->low != b->low ? a->low < b->low : a->index > b->index)))
            define(copier, a, b);
        else if (b_can)
            define(copier, b, a);
    }
}

/* Nodes */

static bool is_number(const Node *node, int number) {
    if (node->op != OP_CONSTANT) return false;
    Scalar value = node->attributes.value;
    if (!dtype_is(node->dtype, CLASS_FLOAT)) return value.i == number;
    return value.f == number && (number != 0 || signbit(value.f)); /* -0 + 0 is not -0 */
}

static bool keeps_every_axis(const Node *node) {
    for (int axis = 0; axis < node->shape.rank; axis++)
        if (node->attributes.dims[axis] != axis) return false;
    return true;
}

/* The operand that `node` merely repeats, or NULL. */
static const Node *repeated_operand(const Node *node) {
    if (node->operand_count == 0) return NULL;
    const Node *x = node->operands[0], *same = NULL;
    if (node->op == OP_ADD || node->op == OP_MUL) {
        int neutral = node->op == OP_MUL;
        const Node *y = node->operands[1];
        same = is_number(y, neutral) ? x : is_number(x, neutral) ? y : NULL;
    } else if (node->op == OP_SET || node->op == OP_RESHAPE || node->op == OP_BROADCAST ||
               (node->op == OP_PERMUTE && keeps_every_axis(node)) ||
               (node->op == OP_SLICE && node->attributes.step == 1) ||
               (node->op == OP_CAT && node->operand_count == 1)) {
        same = x;
    }
    return same && shapes_identical(&same->shape, &node->shape) ? same : NULL;
}

/* A variance that is reduced in one pass needs a wider type than its own, and f64 has none. */
static const Node *decompose_variance(Graph *graph, const Node *node) {
    const Node *x = node->operands[0];
    const Attributes *given = &node->attributes;
    Span span = node->span;
    const Node *correction =
        build_constant(graph, DTYPE_F64, (Scalar){.f = given->correction}, span);
    const Node *zero = build_constant(graph, DTYPE_F64, (Scalar){.f = 0}, span);
    const Node *count = build_wide_count(graph, x, given->axes, span);
    count = build_binary(graph, OP_SUB, count, correction, span);
    count = build_binary(graph, OP_MAXIMUM, count, zero, span);
    const Node *squares = build_squared_deviations(graph, x, given->axes, given->keepdim, span);
    return build_binary(graph, OP_DIV, squares, count, span);
}

static const Node *find_or_append(Copier *copier, const Node *node) {
    Text key = copier->key;
    const uint32_t head[] = {node->op, node->dtype, (uint32_t)node->shape.rank,
                             node->operand_count};
    static const char none[sizeof(Attributes)];
    text_append(&key, (const char *)head, sizeof head);
    text_append(&key, (const char *)node->shape.extents, (size_t)node->shape.rank * sizeof(void *));
    if (memcmp((const void *)&node->attributes, &none, sizeof none) != 0)
        text_append(&key, (const char *)&node->attributes, sizeof node->attributes);
    text_append(&key, (const char *)node->operands, node->operand_count * sizeof(void *));
    copier->key = (Text){key.cx, key.bytes, 0, key.capacity};
    uint32_t id;
    if (!table_find(&copier->numbering, key.bytes, key.length, &id)) {
        id = graph_append(copier->graph, node)->id;
        table_set(copier->cx, &copier->numbering, key.bytes, key.length, id);
    }
    return copier->graph->nodes.items[id];
}

static const Node *copy_node(Copier *copier, const Node *original, bool copy_sizes) {
    Node node = *original;
    node.operands = context_alloc(copier->cx, node.operand_count, sizeof(void *));
    for (uint32_t i = 0; i < node.operand_count; i++)
        node.operands[i] = copier->copies[original->operands[i]->id];
    if (copy_sizes) {
        Attributes *a = &node.attributes;
        Expr *sizes[] = {&a->size, &a->start, &a->stop, &a->first, &a->before};
        for (size_t i = 0; i < COUNT_OF(sizes); i++) *sizes[i] = copy_size(copier, *sizes[i]);
        for (int axis = 0; axis < node.shape.rank; axis++)
            node.shape.extents[axis] = copy_size(copier, node.shape.extents[axis]);
    }
    Results *decomposed = &copier->decomposed[node_producer(original)->id];
    if (op_kind(node.op) == KIND_COMPOUND &&
        !find_intrinsic(&node, &copier->plan->target, &copier->plan->signature))
        *decomposed = decompose(copier->graph, &node);
    const Speller speller = {copier->plan, copier->graph, &node};
    if (node.op == OP_SORT || node.op == OP_TOPK) *decomposed = decompose_sort(&speller);
    if (decomposed->at[0]) return decomposed->at[node.attributes.result];
    if (node.op == OP_VAR && node.dtype == DTYPE_F64)
        return decompose_variance(copier->graph, &node);
    if (op_finds_position(node.op)) return decompose_position(&speller);
    if (node.attributes.adds && copy_sizes) return decompose_accumulation(&speller);
    const Job *job = copier->job;
    const Node *same = job->rule ? job->rule(job->user, copier->graph, original, &node) : NULL;
    if (!same) same = repeated_operand(&node);
    return same ? same : find_or_append(copier, &node);
}

static bool views_unnamed(const Node *node) {
    return op_kind(node->op) == KIND_VIEW && node->operand_count == 1 && !node->operands[0]->name;
}

/* What stands for a named node takes its name, unless it has one. A view leaves no code, so what
 * the view y shows becomes y_base. */
static const Node *keep_name(const Copier *copier, const Node *copy, const char *name) {
    Node **nodes = copier->graph->nodes.items;
    if (!copy->name) nodes[copy->id]->name = name;
    for (const Node *view = copy; name && views_unnamed(view); view = view->operands[0])
        nodes[view->operands[0]->id]->name = context_format(copier->plan->cx, "%s_base", name);
    return copy;
}

/* The copy lies in `owner`. */
static Graph *copy_graph(const Job *job, Context *cx, Context *owner) {
    Plan *plan = job->plan;
    const Graph *from = job->from;
    uint32_t sizes = plan->original->sizes.count;
    Graph *graph = graph_create(owner, from->name);
    graph->exprs = plan->exprs;
    graph->source = from->source;
    Copier copier = {job, cx, plan, graph, .into_plan = {.pool = plan->exprs}};
    copier.resolve = (Rewrite){.pool = plan->exprs, .replace = resolve_symbol, .user = &copier};
    copier.key.cx = cx;
    copier.meanings = context_alloc(cx, sizes, sizeof(void *));
    copier.depths = NEW_ARRAY(cx, int, sizes);
    const Node **copies = copier.copies = context_alloc(cx, from->nodes.count, sizeof(void *));
    copier.decomposed = NEW_ARRAY(cx, Results, from->nodes.count);
    bool first = from->exprs != plan->exprs;
    if (first) learn_equalities(&copier, from);
    for (uint32_t i = 0; job->fixed && i < sizes; i++) copier.meanings[i] = job->fixed[i];

    const bool *live = graph_live_nodes(cx, from);
    FOR_EACH (node, from->nodes) {
        if (live[(*node)->id])
            copies[(*node)->id] =
                keep_name(&copier, copy_node(&copier, *node, first || job->fixed), (*node)->name);
    }
    FOR_EACH (input, from->inputs) {
        VEC_PUSH(owner, graph->inputs,
                 (Input){.node = copies[input->node->id], .by_value = input->by_value});
    }
    FOR_EACH (output, from->outputs) {
        VEC_PUSH(owner, graph->outputs,
                 (Output){output->name, keep_name(&copier, copies[output->value->id], output->name),
                          output->span});
    }
    FOR_EACH (update, from->updates) {
        VEC_PUSH(owner, graph->updates,
                 (Update){copies[update->destination->id], copies[update->value->id], update->input,
                          update->span});
    }
    return graph;
}

static void copy_twice(Context *scratch, void *argument) {
    const Job *job = argument;
    const Job again = {job->plan, .from = copy_graph(job, scratch, scratch)};
    job->plan->graph = copy_graph(&again, scratch, job->plan->cx);
}

void rewrite_graph(Plan *plan, const Expr *fixed, NodeRule *rule, void *user) {
    run_in_scratch(plan->cx, copy_twice, &(Job){plan, plan->graph, fixed, rule, user});
    graph_verify(plan->graph, "rewriting");
}

void simplify(Plan *plan) {
    run_in_scratch(plan->cx, copy_twice, &(Job){plan, .from = plan->original});
    graph_verify(plan->graph, "simplify");
    plan->exprs->settled = true;
    plan->judged = plan->graph;
}
