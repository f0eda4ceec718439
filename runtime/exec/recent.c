#include "runtime/exec/recent.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_ARGUMENTS = 32, /* the test for overlap is quadratic */
    ALIGNMENT = 16      /* no plan depends on more */
};

typedef struct {
    fw_dtype dtype;
    fw_device device;
    bool is_given, has_strides, is_written, is_size;
    int64_t size;
    uintptr_t misalignment;
    int64_t low, high; /* its reach */
} Known;

struct Recent {
    Decision decision;
    fw_device wanted_device;
    uint32_t input_count, count;
    Known known[MAX_ARGUMENTS];
    bool supplied[MAX_ARGUMENTS];
    View views[]; /* then the sizing's arrays */
};

static const fw_tensor *tensor_of(const fw_call *call, uint32_t at) {
    if (at < call->input_count) return &call->inputs[at];
    const fw_tensor *output = call->outputs ? &call->outputs[at - call->input_count] : NULL;
    return output && (output->data || output->shape) ? output : NULL;
}

static bool lie_apart(const Recent *recent) {
    for (uint32_t i = 0; i < recent->count; i++) {
        const Known *a = &recent->known[i];
        for (uint32_t j = 0; a->is_written && j < recent->count; j++) {
            const Known *b = &recent->known[j];
            int64_t distance =
                (int64_t)((uintptr_t)recent->views[j].data - (uintptr_t)recent->views[i].data);
            if (i != j && b->is_given && distance < a->high - b->low && distance > a->low - b->high)
                return false;
        }
    }
    return true;
}

static bool describe_arguments(Recent *recent, const Binding *binding) {
    const Graph *graph = binding->graph;
    for (uint32_t i = 0; i < recent->count; i++) {
        const fw_tensor *tensor = tensor_of(binding->call, i);
        const View *view = &recent->views[i];
        Known *known = &recent->known[i];
        *known = (Known){0};
        if (i >= recent->input_count) recent->supplied[i - recent->input_count] = tensor;
        if (!tensor) continue;
        if (!view->data) return false;
        *known = (Known){tensor->dtype,
                         tensor->device,
                         true,
                         tensor->strides,
                         i >= recent->input_count,
                         .misalignment = (uintptr_t)view->data % ALIGNMENT};
        view_reach(view, &known->low, &known->high);
    }
    FOR_EACH (update, graph->updates) recent->known[update->input].is_written = true;
    FOR_EACH (rule, graph->bindings) {
        if (rule->axis >= 0) continue;
        recent->known[rule->input].is_size = true;
        recent->known[rule->input].size = binding->sizes[rule->size];
    }
    return true;
}

void recent_destroy(Recent *recent) {
    if (recent) prepared_release(recent->decision.prepared);
    free(recent);
}

void recent_keep(Recent **place, const Decision *decision) {
    const Binding *binding = &decision->binding;
    uint32_t inputs = binding->graph->inputs.count, count = inputs + binding->graph->outputs.count;
    recent_destroy(*place);
    Recent *recent = *place =
        count > MAX_ARGUMENTS
            ? NULL
            : malloc(sizeof *recent + count * sizeof(View) + sizing_bytes(&decision->sizing));
    if (!recent) return;
    memcpy(recent->views, binding->views, count * sizeof(View));
    recent->decision = *decision;
    prepared_retain(decision->prepared);
    recent->decision.binding = (Binding){binding->graph, .views = recent->views, recent->supplied};
    recent->decision.sizing = sizing_copy(&decision->sizing, recent->views + count);
    recent->wanted_device = binding->call->device;
    recent->input_count = inputs;
    recent->count = count;
    if (describe_arguments(recent, binding) && lie_apart(recent)) return;
    recent_destroy(recent);
    *place = NULL;
}

static bool is_alike(const Known *known, View *view, const fw_tensor *tensor) {
    view->data = tensor ? (char *)((uintptr_t)tensor->data + tensor->byte_offset) : NULL;
    if (!tensor || !known->is_given) return !tensor && !known->is_given;
    if (!tensor->data || (uintptr_t)view->data % ALIGNMENT != known->misalignment ||
        memcmp(&tensor->dtype, &known->dtype, sizeof known->dtype) != 0 ||
        memcmp(&tensor->device, &known->device, sizeof known->device) != 0 ||
        tensor->ndim != view->rank || (view->rank > 0 && !tensor->shape) ||
        (tensor->strides != NULL) != known->has_strides)
        return false;
    for (int axis = 0; axis < view->rank; axis++)
        if (tensor->shape[axis] != view->shape[axis] ||
            (tensor->strides && tensor->strides[axis] != view->strides[axis]))
            return false;
    return !known->is_size || scalar_load(DTYPE_I64, view->data).i == known->size;
}

const Decision *recent_recall(Recent *recent, const fw_call *call) {
    if (!recent || call->input_count != recent->input_count ||
        (!call->inputs && call->input_count > 0) ||
        memcmp(&call->device, &recent->wanted_device, sizeof call->device) != 0)
        return NULL;
    uint32_t outputs = recent->count - recent->input_count;
    if (call->outputs ? call->output_count != outputs
                      : !call->make_result && (outputs > 0 || call->output_count > 0))
        return NULL;
    for (uint32_t i = 0; i < recent->count; i++) {
        bool is_flagged = i < recent->input_count && call->input_flags && call->input_flags[i];
        if (!is_alike(&recent->known[i], &recent->views[i], tensor_of(call, i)) ||
            (is_flagged && recent->known[i].is_written))
            return NULL;
    }
    return lie_apart(recent) ? &recent->decision : NULL;
}
