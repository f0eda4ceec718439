#include "tools/judge/trial.h"

#include "runtime/exec/run.h"
#include "tools/judge/elements.h"
#include "tools/judge/fill.h"
#include "tools/judge/gpu.h"

#include <string.h>

enum {
    ARENA_ALIGNMENT = 256,
    PAGE_BYTES = 4096,
    /* A storage is sparse if it has more than these bytes in all, and for each element. */
    SPARSE_BYTES = 1 << 20,
    SPARSE_BYTES_PER_ELEMENT = 256
};

/* Large blocks come straight from calloc, so pages that are not live cost nothing. */
static char *allocate_aligned(Context *cx, size_t bytes) {
    char *memory = context_alloc(cx, bytes + ARENA_ALIGNMENT, 1);
    return memory + (-(uintptr_t)memory % ARENA_ALIGNMENT);
}

static Arena arena_create(Context *cx, size_t data_bytes) {
    size_t words = (data_bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t);
    Arena arena = {.bytes = words * sizeof(uint64_t) + (size_t)2 * ARENA_MARGIN};
    arena.base = allocate_aligned(cx, arena.bytes);
    VEC_PUSH(cx, arena.live, (ByteRange){0, arena.bytes});
    return arena;
}

Arena arena_copy(Context *cx, const Arena *arena) {
    Arena copy = *arena;
    copy.base = allocate_aligned(cx, arena->bytes);
    FOR_EACH (range, arena->live)
        memcpy(copy.base + range->begin, arena->base + range->begin, range->end - range->begin);
    return copy;
}

static size_t page_count(const Arena *arena) {
    return (arena->bytes + PAGE_BYTES - 1) / PAGE_BYTES;
}

/* For each storage, a flag for each of its pages if it is sparse, and otherwise NULL. */
static bool **find_touched_pages(Context *cx, const Trial *trial) {
    const Example *example = trial->example;
    size_t *elements = NEW_ARRAY(cx, size_t, example->storages.count);
    bool **touched = NEW_ARRAY(cx, bool *, example->storages.count);
    for (uint32_t i = 0; i < trial->graph->inputs.count; i++) {
        View view = view_without_repeats(&example->inputs[i].view);
        elements[example->inputs[i].storage] += (size_t)view_elements(&view);
    }
    for (uint32_t i = 0; i < example->storages.count; i++) {
        size_t bytes = trial->storages[i].bytes;
        if (bytes > SPARSE_BYTES && bytes / SPARSE_BYTES_PER_ELEMENT > elements[i])
            touched[i] = NEW_ARRAY(cx, bool, page_count(&trial->storages[i]));
    }
    for (uint32_t i = 0; i < trial->graph->inputs.count; i++) {
        uint32_t storage = example->inputs[i].storage;
        if (!touched[storage]) continue;
        const char *base = trial->storages[storage].base;
        View input = trial_input(trial, i), view = view_without_repeats(&input);
        FOR_EACH_ELEMENT (at, &view) {
            touched[storage][(view_at(&view, at.index) - base) / PAGE_BYTES] = true;
        }
    }
    return touched;
}

/* And those of the margins. */
static void keep_touched_pages(Context *cx, Arena *arena, bool *touched) {
    size_t pages = page_count(arena);
    touched[0] = touched[(arena->bytes - ARENA_MARGIN) / PAGE_BYTES] = touched[pages - 1] = true;
    arena->live.count = 0;
    for (size_t page = 0; page < pages; page++) {
        if (!touched[page]) continue;
        if (page == 0 || !touched[page - 1])
            VEC_PUSH(cx, arena->live, (ByteRange){page * PAGE_BYTES, 0});
        arena->live.items[arena->live.count - 1].end =
            page + 1 < pages ? (page + 1) * PAGE_BYTES : arena->bytes;
    }
}

Trial *trial_create(Context *cx, const Graph *graph) {
    const Example *example = example_create(cx, graph);
    Trial *trial = NEW(cx, Trial);
    *trial = (Trial){.graph = graph, .example = example, .message = ""};
    trial->storages = NEW_ARRAY(cx, Arena, example->storages.count);
    for (uint32_t i = 0; i < example->storages.count; i++)
        trial->storages[i] = arena_create(cx, example->storages.items[i].bytes);
    bool **touched = find_touched_pages(cx, trial);
    for (uint32_t i = 0; i < example->storages.count; i++)
        if (touched[i]) keep_touched_pages(cx, &trial->storages[i], touched[i]);
    trial_fill(cx, trial);
    return trial;
}

Trial *trial_copy(Context *cx, const Trial *trial) {
    const Example *example = trial->example;
    Trial *copy = NEW(cx, Trial);
    *copy = (Trial){.graph = trial->graph, .example = example, .message = ""};
    copy->storages = NEW_ARRAY(cx, Arena, example->storages.count);
    for (uint32_t i = 0; i < example->storages.count; i++)
        copy->storages[i] = arena_copy(cx, &trial->storages[i]);
    copy->results = NEW_ARRAY(cx, Arena, trial->graph->outputs.count);
    for (uint32_t i = 0; i < trial->graph->outputs.count; i++) {
        const View *view = &example->outputs[i];
        Arena *arena = &copy->results[i];
        *arena = arena_create(cx, (size_t)(view_elements(view) * dtype_bytes(view->dtype)));
        memset(arena->base, POISON_BYTE, arena->bytes);
    }
    return copy;
}

View trial_input(const Trial *trial, uint32_t input) {
    const Placement *placement = &trial->example->inputs[input];
    View view = placement->view;
    view.data = arena_data(&trial->storages[placement->storage]) + placement->byte_offset;
    return view;
}

View trial_result(const Trial *trial, uint32_t output) {
    View view = trial->example->outputs[output];
    view.data = arena_data(&trial->results[output]);
    return view;
}

static void **addresses(Context *cx, const Arena *arenas, uint32_t count) {
    void **data = NEW_ARRAY(cx, void *, count);
    for (uint32_t i = 0; i < count; i++) data[i] = arena_data(&arenas[i]);
    return data;
}

fw_call trial_call(Context *cx, const Trial *trial) {
    void **storages = addresses(cx, trial->storages, trial->example->storages.count);
    void **results =
        trial->results ? addresses(cx, trial->results, trial->graph->outputs.count) : NULL;
    return example_call(cx, trial->graph, trial->example, storages, results,
                        (fw_device){FW_DEVICE_CPU, 0});
}

typedef struct {
    const Trial *start;
    fw_program *program;
    fw_backend backend;
    const fw_sim_options *sim;
    Context *cx;
    Trial *end;
} Run;

static void record_outcome(Run *run, fw_status status, const fw_error *error) {
    if (status == FW_OK) return;
    const char *message = context_string(run->cx, error->message, strlen(error->message));
    if (status == FW_ERR_INDEX) {
        run->end->fault = message;
        return;
    }
    run->end->status = status;
    run->end->message = message;
}

static void run_on_gpu(Gpu *gpu, void *argument) {
    Run *run = argument;
    Upload upload = gpu_upload(gpu, run->end);
    fw_error error;
    record_outcome(run, fw_run(run->program, &upload.call, &error), &error);
    gpu_download(gpu, &upload, run->end);
    record_outcome(run, fw_program_status(run->program, &error), &error);
}

static void perform(void *argument) {
    Run *run = argument;
    fw_error error;
    run->end = trial_copy(run->cx, run->start);
    if (run->backend == FW_BACKEND_CUDA) {
        record_outcome(run, gpu_session(run->cx, &error, run_on_gpu, run), &error);
        return;
    }
    fw_call call = trial_call(run->cx, run->end);
    record_outcome(run, program_run(run->program, &call, run->sim, &error), &error);
}

Trial *trial_run_program(Context *cx, const Trial *start, fw_program *program, fw_backend backend,
                         const fw_sim_options *sim) {
    Run run = {start, program, backend, sim, cx, NULL};
    perform(&run);
    return run.end;
}

Trial *trial_run(Context *cx, const Trial *start, const Options *options,
                 const fw_sim_options *sim) {
    Options chosen = *options;
    if (chosen.backend == FW_BACKEND_AUTO) chosen.backend = default_backend();
    Run run = {start, NULL, chosen.backend, sim, cx, NULL};
    fw_error error;
    fw_status status = program_create(start->graph, &chosen, &run.program, &error);
    if (status != FW_OK) {
        run.end = trial_copy(cx, start);
        record_outcome(&run, status, &error);
        return run.end;
    }
    status = context_protect(cx, cx->error, perform, &run);
    fw_program_destroy(run.program);
    fail_unless_ok(cx, status);
    return run.end;
}

Trial *trial_run_reference(Context *cx, const Trial *start) {
    return trial_run(cx, start, &(Options){.backend = FW_BACKEND_REFERENCE}, NULL);
}

const Trial *trial_succeeded(Context *cx, const Trial *trial) {
    if (trial->status == FW_OK) return trial;
    error_record(cx->error, trial->status, "%s", trial->message);
    fail_again(cx);
}

Products graph_products(Context *cx, const Graph *graph) {
    Products products = {0};
    for (uint32_t i = 0; i < graph->outputs.count; i++)
        VEC_PUSH(cx, products, (Product){graph->outputs.items[i].name, false, i});
    for (uint32_t i = 0; i < graph->inputs.count; i++)
        if (graph_updates_input(graph, i))
            VEC_PUSH(cx, products, (Product){graph->inputs.items[i].node->name, true, i});
    return products;
}

View trial_product(const Trial *trial, Product product) {
    return product.updated ? trial_input(trial, product.index) : trial_result(trial, product.index);
}

const Node *product_node(const Graph *graph, Product product) {
    return product.updated ? graph->inputs.items[product.index].node
                           : graph->outputs.items[product.index].value;
}

const char *product_label(Context *cx, Product product) {
    return product.updated ? context_format(cx, "%s (updated)", product.name) : product.name;
}
