/* Refuses a call in which a byte would be written twice, or must not be written at all. */
#include "runtime/binding.h"
#include "runtime/footprint.h"
#include "runtime/overlap.h"

static const char *input_name(const Graph *graph, uint32_t input) {
    return graph->inputs.items[input].node->name;
}

bool find_double_write(Context *cx, const Graph *graph, const View *inputs, const int64_t *sizes,
                       const Update *found[2]) {
    const Update *updates = graph->updates.items;
    Footprint *footprints = NEW_ARRAY(cx, Footprint, graph->updates.count);
    const View **memories = context_alloc(cx, graph->updates.count, sizeof(void *));
    for (uint32_t i = 0; i < graph->updates.count; i++) {
        footprints[i] = footprint_of(cx, updates[i].destination, &inputs[updates[i].input], sizes);
        memories[i] = memory_of(&footprints[i]);
        found[0] = found[1] = &updates[i];
        if (footprint_repeats(cx, &footprints[i])) return true;
    }
    Pairs pairs = nearby_views(cx, memories, graph->updates.count);
    FOR_EACH (pair, pairs) {
        found[0] = &updates[pair->first];
        found[1] = &updates[pair->second];
        uint32_t a = found[0]->input, b = found[1]->input;
        if ((a == b || (inputs[a].data && inputs[b].data)) &&
            footprints_meet(cx, &footprints[pair->first], &footprints[pair->second]))
            return true;
    }
    return false;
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
    if (!find_double_write(cx, graph, binding->views, binding->sizes, found)) return;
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
    for (uint32_t i = 0; i < arguments; i++) {
        if (views[i].data) placed[i] = &views[i];
        if (i < inputs || view_repeats(&views[i]) == SHARED_NONE ||
            !footprint_repeats(cx, &(Footprint){views[i], NULL}))
            continue;
        const Output *output = &graph->outputs.items[i - inputs];
        fail_at(cx, FW_ERR_ALIAS, &graph->source, output->span,
                "the buffer for '%s' overlaps itself", output->name);
    }
    Pairs pairs = nearby_views(cx, placed, arguments);
    FOR_EACH (pair, pairs) {
        uint32_t other = pair->first;
        if (pair->second < inputs || !footprints_meet(cx, &(Footprint){views[other], NULL},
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

void require_writable(Context *cx, const Binding *binding) {
    check_updates(cx, binding);
    bool supplied = false;
    for (uint32_t i = 0; i < binding->graph->outputs.count; i++) supplied |= binding->supplied[i];
    if (supplied) check_outputs(cx, binding);
}
