#include "runtime/call/binding.h"

#include <inttypes.h>
#include <string.h>

fw_status call_read(const fw_call *given, fw_call *call, fw_error *error) {
    return read_sized_struct("fw_call", given, offsetof(fw_call, allocator) + sizeof(void *), call,
                             sizeof *call, error);
}

/* One input or output, for messages. */
typedef struct {
    Context *cx;
    const Graph *graph;
    const char *role, *name;
    const Node *node;
    Span span;
} Subject;

#define REFUSE(subject, format, ...)                                                   \
    fail_at((subject)->cx, FW_ERR_INVALID, &(subject)->graph->source, (subject)->span, \
            "%s '%s' " format, (subject)->role, (subject)->name, __VA_ARGS__)

static Subject input_subject(Context *cx, const Graph *graph, uint32_t input) {
    const Node *node = graph->inputs.items[input].node;
    return (Subject){cx, graph, "input", node->name, node, node->span};
}

static const char *integers_string(Context *cx, const int64_t *values, int count) {
    Text text = {.cx = cx};
    text_integers(&text, values, count);
    return text_string(&text);
}

static void read_tensor(const Subject *subject, const fw_tensor *tensor, bool needs_data,
                        View *view) {
    const Node *node = subject->node;
    DType dtype;
    if (!dtype_from_dlpack(tensor->dtype, &dtype))
        REFUSE(
            subject, "must be %s, but has a dtype that Fusewire lacks (code %d, %d bits, %d lanes)",
            dtype_name(node->dtype), tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes);
    if (dtype != node->dtype)
        REFUSE(subject, "must be %s, but is %s", dtype_name(node->dtype), dtype_name(dtype));
    if (tensor->ndim != node->shape.rank)
        REFUSE(subject, "must have rank %d, but has rank %d", node->shape.rank, tensor->ndim);
    if (tensor->ndim > 0 && !tensor->shape) REFUSE(subject, "has a NULL %s", "shape");
    view_of_tensor(tensor, view);
    for (int axis = 0; axis < view->rank; axis++)
        if (view->shape[axis] < 0 || view->shape[axis] > MAX_ELEMENTS)
            REFUSE(subject, "has the shape %s; an extent is from 0 to 2^48",
                   integers_string(subject->cx, view->shape, view->rank));
    bool empty = false;
    for (int axis = 0; axis < view->rank; axis++) empty |= view->shape[axis] == 0;
    if (!tensor->data && needs_data && !empty) REFUSE(subject, "has NULL %s", "data");
    if (!tensor->data || empty) view->data = NULL;
}

static void require_shape(const Subject *subject, const View *view, const SizeValues *values,
                          const int64_t *sizes) {
    Context *cx = subject->cx;
    int axis = 0;
    while (axis < view->rank && view->shape[axis] == node_extent(values, subject->node, axis))
        axis++;
    if (axis == view->rank) return;
    View wanted = view_of_node(values, subject->node);
    const char *declared = shape_string(cx, &subject->node->shape);
    const char *actual = integers_string(cx, view->shape, view->rank);
    const char *expected = integers_string(cx, wanted.shape, wanted.rank);
    if (strcmp(declared, expected) == 0)
        REFUSE(subject, "must have the shape %s, but has %s", declared, actual);
    REFUSE(subject, "must have the shape %s, which is %s with %s, but has %s", declared, expected,
           sizes_string(cx, subject->graph, sizes), actual);
}

static void require_reachable(const Subject *subject, const View *view) {
    int64_t low, high;
    if (!view_reach(view, &low, &high))
        REFUSE(subject, "has the strides %s, which reach beyond any memory",
               integers_string(subject->cx, view->strides, view->rank));
}

static const char *device_string(Context *cx, fw_device device) {
    return device.device_type == FW_DEVICE_CPU ? "the CPU"
                                               : context_format(cx, "GPU %d", device.device_id);
}

static void note_device(const Subject *subject, fw_device device, Binding *binding) {
    if (device.device_type != FW_DEVICE_CPU && device.device_type != FW_DEVICE_CUDA)
        REFUSE(subject, "is on device type %d, and only the CPU (1) and CUDA (2) are supported",
               device.device_type);
    if (device.device_type == FW_DEVICE_CPU) device.device_id = 0;
    if (binding->has_device && (device.device_type != binding->device.device_type ||
                                device.device_id != binding->device.device_id))
        REFUSE(subject, "is on %s, but %s on %s", device_string(subject->cx, device),
               binding->call->device.device_type ? "the call is" : "the tensors before it are",
               device_string(subject->cx, binding->device));
    binding->has_device = true;
    binding->device = device;
}

static void read_inputs(Context *cx, Binding *binding, BindMode mode) {
    const Graph *graph = binding->graph;
    const fw_call *call = binding->call;
    if (call->input_count != graph->inputs.count || (!call->inputs && call->input_count > 0))
        fail(cx, FW_ERR_INVALID, "%s takes %u input%s, but the call has %zu", graph->name,
             graph->inputs.count, graph->inputs.count == 1 ? "" : "s",
             call->inputs ? call->input_count : 0);
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const fw_tensor *tensor = &call->inputs[i];
        Subject subject = input_subject(cx, graph, i);
        read_tensor(&subject, tensor, mode == BIND_RUN, &binding->views[i]);
        if (!graph->inputs.items[i].by_value)
            note_device(&subject, tensor->device, binding);
        else if (tensor->device.device_type != FW_DEVICE_CPU)
            REFUSE(&subject, "is passed by value, so it must be %s", "in host memory");
    }
}

static void bind_sizes(Context *cx, Binding *binding) {
    const Graph *graph = binding->graph;
    FOR_EACH (rule, graph->bindings) {
        const View *view = &binding->views[rule->input];
        Subject subject = input_subject(cx, graph, rule->input);
        int64_t *size = &binding->sizes[rule->size];
        if (rule->axis < 0) {
            if (!view->data) REFUSE(&subject, "is used as a size, so it needs %s", "data");
            *size = scalar_load(view->dtype, view->data).i;
            continue;
        }
        int64_t extent = view->shape[rule->axis], multiple;
        bool whole = !__builtin_sub_overflow(extent, expr_value(cx, rule->rest, binding->sizes),
                                             &multiple) &&
                     multiple != INT64_MIN && multiple % rule->scale == 0;
        *size = whole ? multiple / rule->scale : -1;
        if (*size < 0 || *size > MAX_ELEMENTS)
            REFUSE(&subject, "has %" PRId64 " on axis %d, which is not %s for any size %s", extent,
                   rule->axis, expr_string(cx, subject.node->shape.extents[rule->axis]),
                   graph->sizes.items[rule->size].symbol->name);
    }
}

static void read_outputs(Context *cx, Binding *binding, const SizeValues *values, BindMode mode) {
    const Graph *graph = binding->graph;
    const fw_call *call = binding->call;
    bool given = mode != BIND_INPUTS && (call->outputs || (mode == BIND_RUN && !call->make_result));
    if (given &&
        (call->output_count != graph->outputs.count || (!call->outputs && call->output_count > 0)))
        fail(cx, FW_ERR_INVALID, "%s has %u result%s, but the call has room for %zu", graph->name,
             graph->outputs.count, graph->outputs.count == 1 ? "" : "s",
             call->outputs ? call->output_count : 0);
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        const Output *output = &graph->outputs.items[i];
        View *view = &binding->views[graph->inputs.count + i];
        binding->supplied[i] = given && (call->outputs[i].data || call->outputs[i].shape);
        if (!binding->supplied[i]) {
            const Attributes *attributes = &output->value->attributes;
            *view = view_of_node(values, output->value);
            if (attributes->ordered) view_make_dense(view, attributes->dims);
            continue;
        }
        Subject subject = {cx, graph, "output", output->name, output->value, output->span};
        read_tensor(&subject, &call->outputs[i], mode == BIND_RUN, view);
        note_device(&subject, call->outputs[i].device, binding);
        require_shape(&subject, view, values, binding->sizes);
        require_reachable(&subject, view);
    }
}

Binding bind_call(Context *cx, const SizeRules *rules, const fw_call *call, BindMode mode) {
    const Graph *graph = rules->graph;
    Binding binding = {.graph = graph, .call = call};
    binding.sizes = NEW_ARRAY(cx, int64_t, graph->sizes.count);
    binding.views = NEW_ARRAY(cx, View, (size_t)graph->inputs.count + graph->outputs.count);
    binding.supplied = NEW_ARRAY(cx, bool, graph->outputs.count);
    binding.device = call->device;
    binding.has_device = call->device.device_type != 0;
    if ((uint32_t)call->device.device_type > FW_DEVICE_CUDA)
        fail(cx, FW_ERR_INVALID, "the call's device must be the CPU (1) or CUDA (2)");
    if (call->device.device_type == FW_DEVICE_CPU) binding.device.device_id = 0;
    read_inputs(cx, &binding, mode);
    bind_sizes(cx, &binding);
    SizeValues values = sizes_evaluate(cx, rules, binding.sizes);
    for (uint32_t i = 0; i < graph->inputs.count && !values.overflowed; i++) {
        Subject subject = input_subject(cx, graph, i);
        require_shape(&subject, &binding.views[i], &values, binding.sizes);
    }
    sizes_require_valid(cx, &values, binding.sizes);
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        Subject subject = input_subject(cx, graph, i);
        require_reachable(&subject, &binding.views[i]);
    }
    read_outputs(cx, &binding, &values, mode);
    return binding;
}
