#include "runtime/exec/undo.h"

#include "runtime/reference/tensors.h"

enum { MOST_ELEMENTS = 1 << 24 };

static void save(Context *cx, const View *view, View *copy) {
    int64_t elements = view_elements(view);
    if (copy->data || elements > MOST_ELEMENTS) return;
    *copy = *view;
    view_make_row_major(copy);
    copy->data = context_alloc(cx, (size_t)elements, (size_t)dtype_bytes(view->dtype));
    reference_copy(copy, view);
}

const View *undo_save(Context *cx, const Binding *binding) {
    const Graph *graph = binding->graph;
    uint32_t inputs = graph->inputs.count;
    View *saved = NEW_ARRAY(cx, View, (size_t)inputs + graph->outputs.count);
    FOR_EACH (update, graph->updates)
        save(cx, &binding->views[update->input], &saved[update->input]);
    for (uint32_t i = 0; i < graph->outputs.count; i++)
        if (binding->supplied[i]) save(cx, &binding->views[inputs + i], &saved[inputs + i]);
    return saved;
}

void undo_restore(const Binding *binding, const View *saved) {
    for (uint32_t i = 0; i < binding->graph->inputs.count + binding->graph->outputs.count; i++)
        if (saved[i].data) reference_copy(&binding->views[i], &saved[i]);
}
