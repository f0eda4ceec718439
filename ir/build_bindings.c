/* Works out how a call fixes each named size: from a scalar, from an extent that is that size, or
 * from an extent in which it is the last size left open. */
#include "ir/build.h"

/* An input's extent that mentions sizes which are still open. */
typedef struct {
    uint32_t input;
    int axis;
    uint32_t open_count;
    uint32_t open; /* the exclusive or of their positions, and so in the end the last one */
} Clue;

typedef VEC(uint32_t) Positions;

typedef struct {
    Graph *graph;
    bool *bound; /* by size */
    VEC(Clue) clues;
    Positions *mentions; /* by size: its clues */
    uint32_t *visited;   /* by expression: the number of clues when it was last seen */
} Binder;

static void bind_size(Binder *binder, SizeBinding binding) {
    VEC_PUSH(binder->graph->cx, binder->graph->bindings, binding);
    binder->bound[binding.size] = true;
}

static void bind_directly(Binder *binder) {
    Graph *graph = binder->graph;
    Expr zero = expr_constant(graph->exprs, 0);
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const Input *input = &graph->inputs.items[i];
        int size = input->by_value ? graph_find_size(graph, input->node->name) : -1;
        if (size >= 0) bind_size(binder, (SizeBinding){(uint32_t)size, i, -1, 1, zero});
    }
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const Shape *shape = &graph->inputs.items[i].node->shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            Expr extent = shape->extents[axis];
            if (extent->kind == EXPR_SYMBOL && !binder->bound[extent->index])
                bind_size(binder, (SizeBinding){extent->index, i, axis, 1, zero});
        }
    }
}

static void note_open_sizes(Binder *binder, Clue *clue, Expr e) {
    if (!e || binder->visited[e->id] == binder->clues.count) return;
    binder->visited[e->id] = binder->clues.count;
    if (e->kind == EXPR_SYMBOL && !binder->bound[e->index]) {
        VEC_PUSH(binder->graph->cx, binder->mentions[e->index], binder->clues.count - 1);
        clue->open_count++;
        clue->open ^= e->index;
    }
    for (uint32_t i = 0; i < e->term_count; i++) note_open_sizes(binder, clue, e->terms[i].factor);
    note_open_sizes(binder, clue, e->a);
    note_open_sizes(binder, clue, e->b);
}

static void collect_clues(Binder *binder) {
    Graph *graph = binder->graph;
    binder->mentions = NEW_ARRAY(graph->cx, Positions, graph->sizes.count);
    binder->visited = NEW_ARRAY(graph->cx, uint32_t, graph->exprs->all.count);
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const Shape *shape = &graph->inputs.items[i].node->shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            VEC_PUSH(graph->cx, binder->clues, (Clue){.input = i, .axis = axis});
            note_open_sizes(binder, &binder->clues.items[binder->clues.count - 1],
                            shape->extents[axis]);
        }
    }
}

/* Binds the clue's only open size, if the extent is linear in it. */
static void solve(Binder *binder, const Clue *clue) {
    Graph *graph = binder->graph;
    if (clue->open_count != 1 || binder->bound[clue->open]) return;
    Expr extent = graph->inputs.items[clue->input].node->shape.extents[clue->axis];
    Expr open = graph->sizes.items[clue->open].symbol, scale, rest;
    expr_split(graph->exprs, extent, open, &scale, &rest);
    if (expr_is_constant(scale) && scale->constant != 0 && !expr_mentions(graph->cx, rest, open))
        bind_size(binder,
                  (SizeBinding){clue->open, clue->input, clue->axis, scale->constant, rest});
}

static void bind_from_clues(Binder *binder) {
    const Graph *graph = binder->graph;
    uint32_t next = graph->bindings.count;
    collect_clues(binder);
    FOR_EACH (clue, binder->clues) solve(binder, clue);
    for (; next < graph->bindings.count; next++) {
        uint32_t size = graph->bindings.items[next].size;
        FOR_EACH (position, binder->mentions[size]) {
            Clue *clue = &binder->clues.items[*position];
            clue->open_count--;
            clue->open ^= size;
            solve(binder, clue);
        }
    }
}

void build_size_bindings(Graph *graph) {
    Binder binder = {graph, .bound = NEW_ARRAY(graph->cx, bool, graph->sizes.count)};
    bind_directly(&binder);
    if (graph->bindings.count < graph->sizes.count) bind_from_clues(&binder);
    FOR_EACH (size, graph->sizes) {
        if (!binder.bound[size->symbol->index])
            GRAPH_FAIL(graph, size->span,
                       "size %s does not follow from the inputs' shapes; make it an extent of its "
                       "own, or pass it first as '%s: i64'",
                       size->symbol->name, size->symbol->name);
    }
}
