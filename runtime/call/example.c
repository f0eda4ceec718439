#include "runtime/call/example.h"

#include <string.h>

static uint32_t find_storage(Context *cx, Example *example, Table *named, const Input *input) {
    const char *name = input->example.storage;
    uint32_t number = example->storages.count;
    if (name && table_find(named, name, strlen(name), &number)) return number;
    if (name) table_set(cx, named, name, strlen(name), number);
    VEC_PUSH(cx, example->storages, (Storage){name ? name : input->node->name, 0, input->by_value});
    return number;
}

static void place(Context *cx, const Graph *graph, const Input *input, Placement *placement,
                  Storage *storage) {
    const ExampleInput *given = &input->example;
    View *view = &placement->view;
    for (int axis = 0; given->strides && axis < view->rank; axis++)
        view->strides[axis] = given->strides[axis];
    int64_t low, high, offset = 0;
    if (!view_reach(view, &low, &high) ||
        __builtin_mul_overflow(given->offset, dtype_bytes(view->dtype), &offset) ||
        offset >= MAX_REACH)
        fail_at(cx, FW_ERR_INVALID, &graph->source, given->span,
                "this view reaches beyond any memory");
    if (!given->has_offset) offset = -low;
    if (offset < -low)
        fail_at(
            cx, FW_ERR_INVALID, &graph->source, given->span,
            "this view reaches before the start of its storage; raise its offset, or leave it out");
    placement->byte_offset = (size_t)offset;
    if ((size_t)(offset + high) > storage->bytes) storage->bytes = (size_t)(offset + high);
}

Example *example_create(Context *cx, const Graph *graph) {
    Example *example = NEW(cx, Example);
    example->sizes = NEW_ARRAY(cx, int64_t, graph->sizes.count);
    SizeValues values = example_sizes(cx, graph, example->sizes);
    example->inputs = NEW_ARRAY(cx, Placement, graph->inputs.count);
    Table named = {0};
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const Input *input = &graph->inputs.items[i];
        Placement *placement = &example->inputs[i];
        *placement = (Placement){.storage = find_storage(cx, example, &named, input),
                                 .view = view_of_node(&values, input->node),
                                 .has_value = input->example.has_value,
                                 .value = input->example.value};
        place(cx, graph, input, placement, &example->storages.items[placement->storage]);
    }
    FOR_EACH (rule, graph->bindings) {
        if (rule->axis >= 0) continue;
        example->inputs[rule->input].has_value = true;
        example->inputs[rule->input].value.i = example->sizes[rule->size];
    }
    example->outputs = NEW_ARRAY(cx, View, graph->outputs.count);
    for (uint32_t i = 0; i < graph->outputs.count; i++)
        example->outputs[i] = view_of_node(&values, graph->outputs.items[i].value);
    return example;
}

static fw_tensor tensor_at(Context *cx, const View *view, void *data, size_t offset,
                           fw_device device) {
    View *copy = context_copy(cx, view, 1, sizeof *view);
    return (fw_tensor){data,        device,        view->rank, dtype_to_dlpack(view->dtype),
                       copy->shape, copy->strides, offset};
}

fw_call example_call(Context *cx, const Graph *graph, const Example *example, void *const *storages,
                     void *const *outputs, fw_device device) {
    fw_tensor *inputs = NEW_ARRAY(cx, fw_tensor, graph->inputs.count);
    fw_tensor *results = NEW_ARRAY(cx, fw_tensor, graph->outputs.count);
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const Placement *at = &example->inputs[i];
        inputs[i] =
            tensor_at(cx, &at->view, storages[at->storage], at->byte_offset,
                      graph->inputs.items[i].by_value ? (fw_device){FW_DEVICE_CPU, 0} : device);
    }
    for (uint32_t i = 0; outputs && i < graph->outputs.count; i++)
        results[i] = tensor_at(cx, &example->outputs[i], outputs[i], 0, device);
    return (fw_call){sizeof(fw_call), inputs, graph->inputs.count, .outputs = results,
                     .output_count = graph->outputs.count};
}

fw_call example_call_without_data(Context *cx, const Graph *graph, const Example *example,
                                  fw_device device) {
    void **storages = NEW_ARRAY(cx, void *, example->storages.count);
    uintptr_t next = 256;
    for (uint32_t i = 0; i < example->storages.count; i++) {
        const Storage *storage = &example->storages.items[i];
        storages[i] = storage->on_host ? context_alloc(cx, 1, storage->bytes) : (void *)next;
        next += storage->bytes / 256 * 256 + 256;
    }
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const Placement *at = &example->inputs[i];
        if (at->has_value) scalar_store(at->view.dtype, at->value, storages[at->storage]);
    }
    return example_call(cx, graph, example, storages, NULL, device);
}
