/* Finds what shares memory with a call's writes, and refuses a call in which a byte would be
 * written twice, or must not be written at all. */
#include "runtime/call/binding.h"
#include "runtime/overlap/footprint.h"
#include "runtime/overlap/overlap.h"

static const char *input_name(const Graph *graph, uint32_t input) {
    return graph->inputs.items[input].node->name;
}

static OverlapKind find_overlap(const Binding *binding, uint32_t first, uint32_t second) {
    const Input *inputs = binding->graph->inputs.items;
    const View *a = &binding->views[first], *b = &binding->views[second];
    if (views_share(a, b) == SHARED_NONE) return OVERLAP_NONE;
    bool identical = a->data == b->data && dtype_bytes(a->dtype) == dtype_bytes(b->dtype) &&
                     shapes_identical(&inputs[first].node->shape, &inputs[second].node->shape);
    for (int axis = 0; identical && axis < a->rank; axis++)
        identical = a->shape[axis] == 1 || a->strides[axis] == b->strides[axis];
    return identical && view_repeats(a) == SHARED_NONE ? OVERLAP_IDENTICAL : OVERLAP_PARTIAL;
}

static Overlaps find_overlaps(Context *cx, const Binding *binding) {
    const Graph *graph = binding->graph;
    Overlaps overlaps = {0};
    if (graph->updates.count == 0) return overlaps;
    bool *updated = NEW_ARRAY(cx, bool, graph->inputs.count);
    FOR_EACH (update, graph->updates) updated[update->input] = true;
    const View **tensors = context_alloc(cx, graph->inputs.count, sizeof(void *));
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        if (!graph->inputs.items[i].by_value && binding->views[i].data)
            tensors[i] = &binding->views[i];
        if (updated[i] && view_repeats(&binding->views[i]) != SHARED_NONE)
            VEC_PUSH(cx, overlaps, (Overlap){i, i, OVERLAP_PARTIAL});
    }
    Pairs pairs = nearby_writes(cx, tensors, updated, graph->inputs.count);
    FOR_EACH (pair, pairs) {
        OverlapKind kind = find_overlap(binding, pair->first, pair->second);
        if (kind != OVERLAP_NONE)
            VEC_PUSH(cx, overlaps, (Overlap){pair->first, pair->second, kind});
    }
    return overlaps;
}

/* The only update of an input that overlaps nothing is fine, unless it goes through a broadcast. */
static const Update **doubtful_updates(Context *cx, const Binding *binding, uint32_t *count) {
    const Graph *graph = binding->graph;
    uint32_t *claims = NEW_ARRAY(cx, uint32_t, graph->inputs.count);
    FOR_EACH (overlap, binding->overlaps) claims[overlap->first] = claims[overlap->second] = 1;
    FOR_EACH (update, graph->updates) {
        claims[update->input]++;
        for (const Node *view = update->destination; view->op != OP_INPUT; view = view->operands[0])
            claims[update->input] += view->op == OP_BROADCAST;
    }
    const Update **doubtful = context_alloc(cx, graph->updates.count, sizeof(void *));
    FOR_EACH (update, graph->updates) {
        if (claims[update->input] > 1) doubtful[(*count)++] = update;
    }
    return doubtful;
}

typedef struct {
    const View *inputs;
    const Update **updates;
    const Footprint *footprints;
    const Update **found;
} Writes;

static bool updates_meet(Context *cx, Pair pair, void *user) {
    const Writes *w = user;
    w->found[0] = w->updates[pair.first];
    w->found[1] = w->updates[pair.second];
    uint32_t a = w->found[0]->input, b = w->found[1]->input;
    return (a == b || (w->inputs[a].data && w->inputs[b].data)) &&
           footprints_meet(cx, &w->footprints[pair.first], &w->footprints[pair.second]);
}

bool find_double_write(Context *cx, const Binding *binding, const Update *found[2]) {
    const View *inputs = binding->views;
    uint32_t count = 0;
    const Update **updates = doubtful_updates(cx, binding, &count);
    Footprint *footprints = NEW_ARRAY(cx, Footprint, count);
    const View **memories = context_alloc(cx, count, sizeof(void *));
    for (uint32_t i = 0; i < count; i++) {
        footprints[i] =
            footprint_of(cx, updates[i]->destination, &inputs[updates[i]->input], binding->sizes);
        memories[i] = memory_of(&footprints[i]);
        found[0] = found[1] = updates[i];
        if (footprint_repeats(cx, &footprints[i])) return true;
    }
    return any_nearby(cx, memories, count, updates_meet,
                      &(Writes){inputs, updates, footprints, found});
}

static void check_updates(Context *cx, const Binding *binding) {
    const Graph *graph = binding->graph;
    const uint64_t *flags = binding->call->input_flags;
    FOR_EACH (update, graph->updates) {
        if (flags && (flags[update->input] & (FW_FLAG_READ_ONLY | FW_FLAG_IS_COPIED)))
            fail_at(cx, FW_ERR_ALIAS, &graph->source, update->span,
                    "'%s' cannot be updated, since it is %s", input_name(graph, update->input),
                    flags[update->input] & FW_FLAG_READ_ONLY ? "read-only"
                                                             : "a copy of the caller's tensor");
    }
    const Update *found[2];
    if (!find_double_write(cx, binding, found)) return;
    Text text = {.cx = cx};
    const char *fault = found[0] == found[1] ? "some bytes twice: its destination overlaps itself"
                                             : "bytes that another update also writes";
    source_message(&text, &graph->source, found[1]->span, "error",
                   context_format(cx, "this update of '%s' writes %s",
                                  input_name(graph, found[1]->input), fault));
    if (found[0] != found[1])
        source_message(
            &text, &graph->source, found[0]->span, "note",
            context_format(cx, "the other updates '%s' here", input_name(graph, found[0]->input)));
    if (graph->sizes.count > 0)
        text_printf(&text, "\nnote: with %s", sizes_string(cx, graph, binding->sizes));
    fail_with_text(&text, FW_ERR_ALIAS, &graph->source, found[1]->span);
}

static void check_outputs(Context *cx, const Binding *binding) {
    const Graph *graph = binding->graph;
    const View *views = binding->views;
    uint32_t inputs = graph->inputs.count, arguments = inputs + graph->outputs.count;
    const View **placed = context_alloc(cx, arguments, sizeof(void *));
    bool *is_output = NEW_ARRAY(cx, bool, arguments);
    for (uint32_t i = 0; i < arguments; i++) {
        if (views[i].data) placed[i] = &views[i];
        is_output[i] = i >= inputs;
        if (i < inputs || view_repeats(&views[i]) == SHARED_NONE ||
            !footprint_repeats(cx, &(Footprint){views[i], NULL}))
            continue;
        const Output *output = &graph->outputs.items[i - inputs];
        fail_at(cx, FW_ERR_ALIAS, &graph->source, output->span,
                "the buffer for '%s' overlaps itself", output->name);
    }
    Pairs pairs = nearby_writes(cx, placed, is_output, arguments);
    FOR_EACH (pair, pairs) {
        uint32_t other = pair->first;
        if (!footprints_meet(cx, &(Footprint){views[other], NULL},
                             &(Footprint){views[pair->second], NULL}))
            continue;
        const Output *output = &graph->outputs.items[pair->second - inputs];
        fail_at(cx, FW_ERR_ALIAS, &graph->source, output->span,
                "the buffer for '%s' overlaps %s '%s'; a result needs memory of its own",
                output->name, other < inputs ? "input" : "that for",
                other < inputs ? input_name(graph, other)
                               : graph->outputs.items[other - inputs].name);
    }
}

void check_memory(Context *cx, Binding *binding) {
    binding->overlaps = find_overlaps(cx, binding);
    check_updates(cx, binding);
    bool supplied = false;
    for (uint32_t i = 0; i < binding->graph->outputs.count; i++) supplied |= binding->supplied[i];
    if (supplied) check_outputs(cx, binding);
}
