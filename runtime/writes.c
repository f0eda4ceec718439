/* Refuses a call in which a byte would be written twice, or must not be written at all. */
#include "runtime/binding.h"
#include "runtime/footprint.h"

static const char *input_name(const Graph *graph, uint32_t input) {
    return graph->inputs.items[input].node->name;
}

static _Noreturn void refuse_pair(Context *cx, const Graph *graph, const Update *first,
                                  const Update *second) {
    Text text = {.cx = cx};
    source_message(
        &text, &graph->source, second->span, "error",
        context_format(cx, "this update of '%s' writes bytes that another update also writes",
                       input_name(graph, second->input)));
    source_message(
        &text, &graph->source, first->span, "note",
        context_format(cx, "the other updates '%s' here", input_name(graph, first->input)));
    fail_with_text(&text, FW_ERR_ALIAS, &graph->source, second->span);
}

static void check_updates(Context *cx, const Binding *binding) {
    const Graph *graph = binding->graph;
    const uint64_t *flags = binding->call->input_flags;
    Footprint *footprints = NEW_ARRAY(cx, Footprint, graph->updates.count);
    for (uint32_t i = 0; i < graph->updates.count; i++) {
        const Update *update = &graph->updates.items[i];
        const View *input = &binding->views[update->input];
        const char *name = input_name(graph, update->input);
        if (flags && (flags[update->input] & (FW_FLAG_READ_ONLY | FW_FLAG_IS_COPIED)))
            fail_at(cx, FW_ERR_ALIAS, &graph->source, update->span,
                    "'%s' cannot be updated, since it is %s", name,
                    flags[update->input] & FW_FLAG_READ_ONLY ? "read-only"
                                                             : "a copy of the caller's tensor");
        footprints[i] = footprint_of(cx, update->destination, input, binding->sizes);
        if (footprint_repeats(cx, &footprints[i]))
            fail_at(cx, FW_ERR_ALIAS, &graph->source, update->span,
                    "this update of '%s' writes some bytes twice: its destination overlaps itself",
                    name);
        for (uint32_t j = 0; j < i; j++) {
            const Update *earlier = &graph->updates.items[j];
            bool placed = earlier->input == update->input ||
                          (input->data && binding->views[earlier->input].data);
            if (placed && footprints_meet(cx, &footprints[j], &footprints[i]))
                refuse_pair(cx, graph, earlier, update);
        }
    }
}

static void check_output(Context *cx, const Binding *binding, uint32_t number) {
    const Graph *graph = binding->graph;
    const Output *output = &graph->outputs.items[number];
    uint32_t inputs = graph->inputs.count;
    Footprint own = {binding->views[inputs + number], NULL}, other = own;
    if (footprint_repeats(cx, &own))
        fail_at(cx, FW_ERR_ALIAS, &graph->source, output->span,
                "the buffer for '%s' overlaps itself", output->name);
    for (uint32_t i = 0; own.view.data && i < inputs + number; i++) {
        other.view = binding->views[i];
        if (!other.view.data || !footprints_meet(cx, &own, &other)) continue;
        fail_at(cx, FW_ERR_ALIAS, &graph->source, output->span,
                "the buffer for '%s' overlaps %s '%s'; a result needs memory of its own",
                output->name, i < inputs ? "input" : "that for",
                i < inputs ? input_name(graph, i) : graph->outputs.items[i - inputs].name);
    }
}

void require_writable(Context *cx, const Binding *binding) {
    check_updates(cx, binding);
    for (uint32_t i = 0; i < binding->graph->outputs.count; i++)
        if (binding->supplied[i]) check_output(cx, binding, i);
}
