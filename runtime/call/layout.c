/* Reduces a call's tensors to what a plan may depend on: patterns of strides, and kinds of overlap.
 */
#include "runtime/call/binding.h"

#include <stdlib.h>

/* The stride of an axis with one element means nothing, so it takes the value that a contiguous
 * tensor would have. A batch of 1 then shares the plan of any other. */
static void normalise_strides(const View *view, int64_t *strides) {
    bool is_empty = view_elements(view) == 0;
    uint64_t dense = 1;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        strides[axis] = is_empty || view->shape[axis] == 1 ? (int64_t)dense : view->strides[axis];
        dense = (uint64_t)strides[axis] * (uint64_t)view->shape[axis];
    }
}

/* Whether `axis` goes outside an earlier axis. Broadcast axes keep their places. */
static bool goes_outside(const int64_t *strides, int axis, int earlier) {
    return strides[earlier] != 0 && llabs(strides[axis]) > llabs(strides[earlier]);
}

static void find_pattern(const View *view, const int64_t *strides, StridePattern *pattern) {
    for (int axis = 0; axis < view->rank; axis++) {
        int at = axis;
        for (int i = axis - 1; i >= 0; i--)
            if (goes_outside(strides, axis, pattern->order[i])) at = i;
        for (int i = axis; i > at; i--) pattern->order[i] = pattern->order[i - 1];
        pattern->order[at] = (int8_t)axis;
    }
    for (int i = view->rank - 1; i >= 0; i--) {
        int8_t axis = pattern->order[i];
        int64_t stride = strides[axis];
        int8_t rule = STRIDE_FREE;
        if (stride == 0) rule = STRIDE_ZERO;
        if (stride == 1) rule = STRIDE_ONE;
        if (stride == -1) rule = STRIDE_MINUS_ONE;
        for (int j = view->rank - 1; j > i; j--) {
            int8_t inner = pattern->order[j];
            bool broadcast = pattern->strides[inner] == STRIDE_ZERO;
            if (!broadcast && strides[inner] * view->shape[inner] == stride) rule = inner;
        }
        pattern->strides[axis] = rule;
    }
}

Layout layout_of_call(Context *cx, const Binding *binding) {
    const Graph *graph = binding->graph;
    uint32_t arguments = graph->inputs.count + graph->outputs.count;
    Layout layout = {.patterns = NEW_ARRAY(cx, StridePattern, arguments),
                     .symbols = NEW_ARRAY(cx, int64_t, layout_symbol_count(graph))};
    int64_t *symbol = layout.symbols;
    for (uint32_t i = 0; i < graph->sizes.count; i++) *symbol++ = binding->sizes[i];
    for (uint32_t i = 0; i < arguments; i++) {
        const View *view = &binding->views[i];
        *symbol++ = (int64_t)((uintptr_t)view->data >> __builtin_ctz(dtype_bytes(view->dtype)));
        layout.patterns[i].misalignment = (int8_t)view_misalignment(view);
        normalise_strides(view, symbol);
        find_pattern(view, symbol, &layout.patterns[i]);
        symbol += view->rank;
    }
    layout.overlaps = binding->overlaps;
    return layout;
}
