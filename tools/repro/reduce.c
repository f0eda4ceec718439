/* Tries one edit at a time, and keeps each that the reducer accepts. An edit changes a scratch copy
 * with no regard for validity: printing and parsing it then works the types out again, and refuses
 * what makes no sense. Every edit removes something, so the search ends. */
#include "tools/repro/reduce.h"

#include "runtime/api/record.h"
#include "runtime/call/example.h"
#include "runtime/call/sizes.h"

#include <string.h>

static bool is_op(const Node *node) { return node->op != OP_INPUT && node->op != OP_CONSTANT; }

static uint32_t op_count(const Graph *graph) {
    uint32_t count = 0;
    FOR_EACH (node, graph->nodes) count += is_op(*node);
    return count;
}

/* Edits. Each takes a position in one of the graph's lists, and says whether it applies. */

#define REMOVE(vec, at) \
    memmove(&(vec).items[at], &(vec).items[(at) + 1], (--(vec).count - (at)) * sizeof *(vec).items)

static bool drop_output(Graph *graph, uint32_t at, int variant) {
    (void)variant;
    REMOVE(graph->outputs, at);
    return true;
}

static bool drop_update(Graph *graph, uint32_t at, int variant) {
    (void)variant;
    REMOVE(graph->updates, at);
    return true;
}

enum { LOOKALIKES = 12 };

/* An operand, or else one of the first earlier values of the same type, which can skip ops that
 * undo each other. */
static const Node *stand_in(const Graph *graph, const Node *node, int variant) {
    if ((uint32_t)variant < node->operand_count) return node->operands[variant];
    for (uint32_t id = 0; id < node->id && variant >= MAX_ARITY; id++) {
        const Node *earlier = graph->nodes.items[id];
        if (earlier->dtype == node->dtype && shapes_identical(&earlier->shape, &node->shape) &&
            variant-- == MAX_ARITY)
            return earlier;
    }
    return NULL;
}

static bool bypass_op(Graph *graph, uint32_t at, int variant) {
    const Node *node = graph->nodes.items[at];
    const Node *operand = is_op(node) ? stand_in(graph, node, variant) : NULL;
    if (!operand) return false;
    FOR_EACH (user, graph->nodes) {
        for (uint32_t i = 0; i < (*user)->operand_count; i++) {
            if ((*user)->operands[i] != node) continue;
            /* The printer finds a view's attributes by its operand's axes. */
            if (op_kind((*user)->op) == KIND_VIEW && operand->shape.rank != node->shape.rank)
                return false;
            (*user)->operands[i] = operand;
        }
    }
    FOR_EACH (output, graph->outputs) {
        if (output->value == node) output->value = operand;
    }
    FOR_EACH (update, graph->updates) {
        if (update->value == node) update->value = operand;
        if (update->destination == node) update->destination = operand;
    }
    return true;
}

/* With `variant` 1, a view takes the place and the name of its input, so that a hazard stays on it.
 */
static bool make_input(Graph *graph, uint32_t at, int variant) {
    Node *node = graph->nodes.items[at];
    const Node *base = node;
    while (op_kind(base->op) == KIND_VIEW) base = base->operands[0];
    if (!is_op(node) || (variant == 1 && base->op != OP_INPUT)) return false;
    *node = (Node){node->id, OP_INPUT, node->dtype, node->shape,
                   .name = variant ? base->name : node->name};
    if (variant == 1)
        graph->inputs.items[base->attributes.input] = (Input){.node = node};
    else
        VEC_PUSH(graph->cx, graph->inputs, (Input){.node = node});
    return true;
}

typedef enum { OPTION_MASK, OPTION_LENGTHS, OPTION_CAUSAL, OPTION_SCALE, OPTION_COUNT } Option;

static bool drop_option(Graph *graph, uint32_t at, int variant) {
    Node *node = graph->nodes.items[at];
    Attributes *given = &node->attributes;
    uint8_t *const options[OPTION_COUNT] = {&given->has_mask, &given->has_lengths, &given->causal,
                                            &given->has_scale};
    if (!*options[variant]) return false;
    if (variant == OPTION_LENGTHS)
        node->operands[ATTENTION_V + 1] = node->operands[node->operand_count - 1];
    node->operand_count -= variant == OPTION_MASK || variant == OPTION_LENGTHS;
    *options[variant] = 0;
    return true;
}

/* An update stores the operand of its last op, and its input takes that operand's type. */
static bool retype_destination(Graph *graph, uint32_t at, int variant) {
    (void)variant;
    Update *update = &graph->updates.items[at];
    if (update->destination->op != OP_INPUT || update->value->operand_count == 0) return false;
    Node *input = graph->nodes.items[update->destination->id];
    update->value = update->value->operands[0];
    if (input->shape.rank > update->value->shape.rank) return false; /* see bypass_op */
    input->dtype = update->value->dtype;
    input->shape = update->value->shape;
    graph->inputs.items[update->input].example = (ExampleInput){0};
    return true;
}

/* The parser refuses the result if anything still names the input, or its sizes. */
static bool drop_input(Graph *graph, uint32_t at, int variant) {
    (void)variant;
    REMOVE(graph->inputs, at);
    return true;
}

static bool make_contiguous(Graph *graph, uint32_t at, int variant) {
    (void)variant;
    ExampleInput *example = &graph->inputs.items[at].example;
    if (!example->storage) return false;
    *example = (ExampleInput){0};
    return true;
}

enum { SHRINKINGS = 4 };

static int64_t shrunk(int64_t value, int variant) {
    const int64_t choices[SHRINKINGS] = {1, 2, value / 2, value - (value < 8 ? 1 : value / 8)};
    return choices[variant] >= 0 && choices[variant] < value ? choices[variant] : value;
}

/* With `variant` past SHRINKINGS, the sizes that equal this one go with it. */
static bool shrink_size(Graph *graph, uint32_t at, int variant) {
    int64_t old = graph->sizes.items[at].example, value = shrunk(old, variant % SHRINKINGS);
    int changed = 0;
    FOR_EACH (size, graph->sizes) {
        if (size != &graph->sizes.items[at] && (variant < SHRINKINGS || size->example != old))
            continue;
        size->example = value;
        changed++;
    }
    return value != old && value > 0 && (variant < SHRINKINGS || changed > 1);
}

/* Changes one of an input's fixed extents, wherever it appears. */
static bool shrink_extent(Graph *graph, uint32_t at, int variant) {
    const Shape *shape = &graph->inputs.items[at].node->shape;
    int axis = variant / SHRINKINGS;
    if (axis >= shape->rank || !expr_is_constant(shape->extents[axis])) return false;
    Expr old = shape->extents[axis];
    Expr extent = expr_constant(graph->exprs, shrunk(old->constant, variant % SHRINKINGS));
    FOR_EACH (node, graph->nodes) {
        for (int i = 0; i < (*node)->shape.rank; i++)
            if ((*node)->shape.extents[i] == old) (*node)->shape.extents[i] = extent;
    }
    return extent != old && extent->constant > 0;
}

typedef enum { OUTPUTS, UPDATES, NODES, INPUTS, SIZES } List;

typedef struct {
    const char *did;
    bool (*apply)(Graph *graph, uint32_t at, int variant);
    List list;
    int variants;
} Edit;

/* Those that make each later try cheaper come first. */
static const Edit edits[] = {
    {"dropped a result", drop_output, OUTPUTS, 1},
    {"dropped an update", drop_update, UPDATES, 1},
    {"shrank a size", shrink_size, SIZES, 2 * SHRINKINGS},
    {"shrank an extent", shrink_extent, INPUTS, MAX_RANK *SHRINKINGS},
    {"made an op an input", make_input, NODES, 2},
    {"bypassed an op", bypass_op, NODES, MAX_ARITY + LOOKALIKES},
    {"dropped an option of attention", drop_option, NODES, OPTION_COUNT},
    {"retyped a destination", retype_destination, UPDATES, 1},
    {"dropped an input", drop_input, INPUTS, 1},
    {"made an input contiguous", make_contiguous, INPUTS, 1},
};

static uint32_t list_length(const Graph *graph, List list) {
    const uint32_t lengths[] = {graph->outputs.count, graph->updates.count, graph->nodes.count,
                                graph->inputs.count, graph->sizes.count};
    return lengths[list];
}

/* From an edited copy to a candidate */

static void drop_dead_nodes(Graph *graph) {
    const bool *live = graph_live_nodes(graph->cx, graph);
    uint32_t kept = 0;
    FOR_EACH (node, graph->nodes) {
        if (!live[(*node)->id]) continue;
        (*node)->id = kept;
        graph->nodes.items[kept++] = *node;
    }
    graph->nodes.count = kept;
    for (uint32_t i = 0; i < graph->inputs.count; i++)
        graph->nodes.items[graph->inputs.items[i].node->id]->attributes.input = i;
}

static const Graph *reparse(Graph *graph) {
    Context *cx = graph->cx;
    drop_dead_nodes(graph);
    /* A `call` block may name only the sizes that are left. */
    FOR_EACH (size, graph->sizes) size->has_example = size->symbol->low < 0;
    Text text = {.cx = cx};
    graph_print(&text, graph);
    Graph *parsed = graph_parse(cx, text.bytes, text.length, "<reduced>");
    FOR_EACH (size, graph->sizes) {
        if (graph_find_size(parsed, size->symbol->name) >= 0)
            graph_set_example_size(parsed, size->symbol->name, size->example, (Span){0, 0});
    }
    return record_call(cx, parsed, NULL);
}

/* The search */

typedef struct {
    Context cx; /* holds `graph` */
    const Graph *graph;
} Draft;

typedef struct {
    const Reducer *reducer;
    Draft *best, *next, drafts[2];
    const Edit *edit; /* NULL only drops what is dead */
    uint32_t at;
    int variant;
    uint32_t tries;
} Search;

static void show(const Search *search, Draft *draft, const char *did) {
    const Graph *graph = draft->graph;
    Context *cx = &draft->cx;
    if (!search->reducer->progress) return;
    const char *sizes = sizes_string(cx, graph, example_create(cx, graph)->sizes);
    search->reducer->progress(
        search->reducer->progress_user,
        context_format(cx, "try %u: %s; ops %u, inputs %u, results %u, updates %u%s%s",
                       search->tries, did, op_count(graph), graph->inputs.count,
                       graph->outputs.count, graph->updates.count, graph->sizes.count ? ", " : "",
                       graph->sizes.count ? sizes : ""));
}

static void make_candidate(void *argument) {
    Search *search = argument;
    Context *cx = &search->next->cx;
    Graph *copy = graph_snapshot(cx, search->best->graph);
    if (search->edit && !search->edit->apply(copy, search->at, search->variant)) return;
    const Graph *candidate = reparse(copy);
    search->tries++;
    if (!search->reducer->keeps(cx, candidate, search->reducer->user)) return;
    search->next->graph = candidate;
    show(search, search->next, search->edit ? search->edit->did : "dropped what is unused");
}

static bool try_edit(Search *search) {
    Draft *next = search->next;
    bool kept = context_protect(&next->cx, NULL, make_candidate, search) == FW_OK && next->graph;
    if (kept) {
        search->next = search->best;
        search->best = next;
    }
    context_release(&search->next->cx);
    search->next->graph = NULL;
    return kept;
}

/* From the end of the list, where one edit may make many nodes dead. */
static bool try_everywhere(Search *search) {
    bool progress = false;
    List list = search->edit->list;
    for (search->at = list_length(search->best->graph, list); search->at-- > 0;) {
        for (search->variant = 0; search->variant < search->edit->variants; search->variant++) {
            if (search->at >= list_length(search->best->graph, list) || !try_edit(search)) continue;
            progress = true;
            search->variant = -1;
        }
    }
    return progress;
}

typedef struct {
    Context *cx;
    const Graph *graph;
} Copy;

static void copy_graph(void *argument) {
    Copy *copy = argument;
    copy->graph = graph_snapshot(copy->cx, copy->graph);
}

const Graph *reduce(Context *cx, const Graph *recorded, const Reducer *reducer) {
    Search search = {.reducer = reducer, .drafts[0].graph = recorded};
    search.best = &search.drafts[0];
    search.next = &search.drafts[1];
    try_edit(&search);
    for (bool progress = true; progress;) {
        progress = false;
        for (search.edit = edits; search.edit < edits + COUNT_OF(edits); search.edit++)
            progress |= try_everywhere(&search);
    }
    Copy result = {cx, search.best->graph};
    fw_status status = context_protect(cx, cx->error, copy_graph, &result);
    context_release(&search.best->cx);
    fail_unless_ok(cx, status);
    return result.graph;
}
