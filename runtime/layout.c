/* Reduces a call's tensors to what a plan may depend on: patterns of strides, and kinds of overlap.
 */
#include "runtime/binding.h"
#include "runtime/overlap.h"

#include <stdlib.h>
#include <string.h>

/* The stride of an axis with one element means nothing, so it takes the value that a contiguous
 * tensor would have. A batch of 1 then shares the plan of any other. */
static View normalised(const View *given) {
    View view = *given;
    if (view_elements(&view) == 0) {
        view_make_row_major(&view);
        return view;
    }
    for (int axis = view.rank - 1; axis >= 0; axis--)
        if (view.shape[axis] == 1)
            view.strides[axis] =
                axis + 1 < view.rank ? view.strides[axis + 1] * view.shape[axis + 1] : 1;
    return view;
}

/* Whether `axis` goes outside an earlier axis. Broadcast axes keep their places. */
static bool goes_outside(const View *view, int axis, int earlier) {
    int64_t own = llabs(view->strides[axis]), other = llabs(view->strides[earlier]);
    return other != 0 && own > other;
}

static StridePattern find_pattern(const View *view) {
    StridePattern pattern = {0};
    for (int axis = 0; axis < view->rank; axis++) {
        int at = axis;
        for (int i = axis - 1; i >= 0; i--)
            if (goes_outside(view, axis, pattern.order[i])) at = i;
        memmove(&pattern.order[at + 1], &pattern.order[at], (size_t)(axis - at));
        pattern.order[at] = (int8_t)axis;
    }
    for (int i = view->rank - 1; i >= 0; i--) {
        int8_t axis = pattern.order[i];
        int64_t stride = view->strides[axis];
        int8_t rule = STRIDE_FREE;
        if (stride == 0) rule = STRIDE_ZERO;
        if (stride == 1) rule = STRIDE_ONE;
        if (stride == -1) rule = STRIDE_MINUS_ONE;
        for (int j = view->rank - 1; j > i; j--) {
            int8_t inner = pattern.order[j];
            bool broadcast = pattern.strides[inner] == STRIDE_ZERO;
            if (!broadcast && view->strides[inner] * view->shape[inner] == stride) rule = inner;
        }
        pattern.strides[axis] = rule;
    }
    return pattern;
}

static OverlapKind find_overlap(const Binding *binding, uint32_t first, uint32_t second) {
    const Input *inputs = binding->graph->inputs.items;
    const View *a = &binding->views[first], *b = &binding->views[second];
    if (views_share(a, b) == SHARED_NONE) return OVERLAP_NONE;
    bool identical = a->data == b->data && dtype_bytes(a->dtype) == dtype_bytes(b->dtype) &&
                     shapes_identical(&inputs[first].node->shape, &inputs[second].node->shape);
    for (int axis = 0; identical && axis < a->rank; axis++)
        identical = a->shape[axis] == 1 || a->strides[axis] == b->strides[axis];
    return identical ? OVERLAP_IDENTICAL : OVERLAP_PARTIAL;
}

Layout layout_of_call(Context *cx, const Binding *binding) {
    const Graph *graph = binding->graph;
    uint32_t arguments = graph->inputs.count + graph->outputs.count;
    Layout layout = {.patterns = NEW_ARRAY(cx, StridePattern, arguments),
                     .symbols = NEW_ARRAY(cx, int64_t, layout_symbol_count(graph))};
    int64_t *symbol = layout.symbols;
    for (uint32_t i = 0; i < graph->sizes.count; i++) *symbol++ = binding->sizes[i];
    for (uint32_t i = 0; i < arguments; i++) {
        View view = normalised(&binding->views[i]);
        layout.patterns[i] = find_pattern(&view);
        *symbol++ = (int64_t)((uintptr_t)view.data / dtype_bytes(view.dtype));
        for (int axis = 0; axis < view.rank; axis++) *symbol++ = view.strides[axis];
    }
    bool *updated = NEW_ARRAY(cx, bool, graph->inputs.count);
    FOR_EACH (update, graph->updates) updated[update->input] = true;
    const View **tensors = context_alloc(cx, graph->inputs.count, sizeof(void *));
    for (uint32_t i = 0; i < graph->inputs.count; i++)
        if (!graph->inputs.items[i].by_value && binding->views[i].data)
            tensors[i] = &binding->views[i];
    Pairs pairs = nearby_views(cx, tensors, graph->inputs.count);
    FOR_EACH (pair, pairs) {
        if (!updated[pair->first] && !updated[pair->second]) continue;
        OverlapKind kind = find_overlap(binding, pair->first, pair->second);
        if (kind != OVERLAP_NONE)
            VEC_PUSH(cx, layout.overlaps, (Overlap){pair->first, pair->second, kind});
    }
    return layout;
}
