#include "runtime/api/record.h"

#include "runtime/call/binding.h"
#include "runtime/call/example.h"
#include "runtime/exec/gate.h"

#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { STORAGE_ALIGNMENT = 256, MOST_RESCUES = 100 };

typedef struct {
    uintptr_t low, high;
    uint32_t input;
} Reach;

static int compare_reaches(const void *a, const void *b) {
    const Reach *x = a, *y = b;
    if (x->low != y->low) return x->low < y->low ? -1 : 1;
    return x->input < y->input ? -1 : 1;
}

static bool is_row_major(const View *view) {
    View dense = *view;
    view_make_row_major(&dense);
    for (int axis = 0; axis < view->rank; axis++)
        if (view->shape[axis] > 1 && view->strides[axis] != dense.strides[axis]) return false;
    return true;
}

/* Tensors whose ranges of bytes touch share a storage, which keeps their alignment. */
static void record_storages(Context *cx, Graph *graph, const View *views) {
    VEC(Reach) reaches = {0};
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        int64_t low, high;
        view_reach(&views[i], &low, &high);
        uintptr_t data = (uintptr_t)views[i].data;
        if (!graph->inputs.items[i].by_value && data)
            VEC_PUSH(cx, reaches, (Reach){data + (uintptr_t)low, data + (uintptr_t)high, i});
    }
    if (reaches.count > 0) qsort(reaches.items, reaches.count, sizeof(Reach), compare_reaches);
    for (uint32_t first = 0, end = 0; first < reaches.count; first = end) {
        uintptr_t high = reaches.items[first].high;
        for (; end < reaches.count && reaches.items[end].low < high; end++)
            if (reaches.items[end].high > high) high = reaches.items[end].high;
        uintptr_t base = reaches.items[first].low / STORAGE_ALIGNMENT * STORAGE_ALIGNMENT;
        const char *name = context_format(cx, "storage%u", reaches.items[first].input);
        for (uint32_t i = first; i < end; i++) {
            const View *view = &views[reaches.items[i].input];
            ExampleInput *example = &graph->inputs.items[reaches.items[i].input].example;
            example->offset = (int64_t)((uintptr_t)view->data - base) / dtype_bytes(view->dtype);
            example->has_offset = example->offset != 0;
            if (end - first > 1 || example->has_offset) example->storage = name;
        }
    }
}

static void record_tensors(Context *cx, Graph *graph, const View *views) {
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        Input *input = &graph->inputs.items[i];
        input->example = (ExampleInput){.has_value = input->by_value && views[i].data};
        if (input->example.has_value)
            input->example.value = scalar_load(views[i].dtype, views[i].data);
        if (!is_row_major(&views[i])) {
            input->example.storage = context_format(cx, "storage%u", i);
            input->example.strides = views[i].strides;
        }
    }
    record_storages(cx, graph, views);
}

Graph *record_call(Context *cx, const Graph *graph, const fw_call *call) {
    Graph *copy = graph_snapshot(cx, graph);
    const int64_t *sizes;
    if (call) {
        Binding binding = bind_call(cx, size_rules_create(cx, copy), call, BIND_INPUTS);
        record_tensors(cx, copy, binding.views);
        sizes = binding.sizes;
    } else {
        sizes = example_create(cx, copy)->sizes;
    }
    for (uint32_t i = 0; i < copy->sizes.count; i++) {
        copy->sizes.items[i].has_example = true;
        copy->sizes.items[i].example = sizes[i];
    }
    copy->edited = true;
    return graph_snapshot(cx, copy);
}

static void print_command(Text *text, const Options *options) {
    bool unguarded = options->plan.unguarded;
    text_add(text, unguarded ? "fusewire race FILE --unguarded" : "fusewire run FILE --check");
    if (!unguarded && options->backend != FW_BACKEND_AUTO)
        text_printf(text, " --device %s", backend_name(options->backend));
    if (options->plan.on_hazard == FW_ON_HAZARD_REJECT) text_add(text, " --on-hazard reject");
    if (options->plan.forced != REPAIR_NONE)
        text_printf(text, " --repair %s", repair_name(options->plan.forced));
    if (options->plan.remedy)
        text_printf(text, " --reduction %s", remedy_names[options->plan.remedy]);
    if (options->arch[0]) text_printf(text, " --arch %s", options->arch);
    if (options->tmem) text_printf(text, " --tmem %s", gate_names[options->tmem]);
}

void record_print(Text *text, const Graph *recorded, const Options *options, const fw_call *call) {
    text_add(text, "# A reproducer from Fusewire " FW_VERSION ". Run it with:\n#   ");
    print_command(text, options);
    text_add(text, "\n");
    if (call)
        text_add(text, "# The tensors' elements are random here, and the results are row-major.\n");
    graph_print(text, recorded);
}

typedef struct {
    Context cx;
    const Graph *graph;
    const Options *options;
    const fw_call *call;
    Text text;
} Rescue;

static void print_rescue(void *argument) {
    Rescue *job = argument;
    job->text = (Text){.cx = &job->cx};
    const Graph *recorded = record_call(&job->cx, job->graph, job->call);
    Options options = *job->options;
    gate_follow_gpu(&options, recorded, job->call);
    record_print(&job->text, recorded, &options, job->call);
}

static bool save(const Text *text, char path[PATH_MAX]) {
    const char *folder = secure_getenv("TMPDIR");
    if (snprintf(path, PATH_MAX, "%s/fusewire-XXXXXX.fw", folder && *folder ? folder : "/tmp") >=
        PATH_MAX)
        return false;
    int descriptor = mkostemps(path, (int)strlen(".fw"), O_CLOEXEC);
    if (descriptor < 0) return false;
    bool written = write(descriptor, text->bytes, text->length) == (ssize_t)text->length;
    if (close(descriptor) == 0 && written) return true;
    unlink(path);
    return false;
}

void record_internal_error(const Graph *graph, const Options *options, const fw_call *call,
                           fw_error *error) {
    if (!error || error->status != FW_ERR_INTERNAL || options->no_rescue) return;
    static atomic_uint_fast64_t failures; /* a job that retries for ever must not fill the disk */
    if (atomic_fetch_add(&failures, 1) >= MOST_RESCUES) return;
    Rescue job = {.graph = graph, .options = options, .call = call};
    char path[PATH_MAX];
    if (context_protect(&job.cx, NULL, print_rescue, &job) == FW_OK && save(&job.text, path))
        error_record(error, FW_ERR_INTERNAL,
                     "%.3000s\nThis is a fault in Fusewire. A reproducer is in %s", error->message,
                     path);
    context_release(&job.cx);
}
