/* A standalone `.cu`: the kernels, harness.cu, the launches of one call, and what must come out. */
#include "codegen/cuda.h"

#include "passes/alias/witness.h"
#include "runtime/compile/flatten.h"
#include "runtime/exec/launch.h"
#include "tools/judge/elements.h"
#include "tools/repro/data.h"
#include "tools/repro/repro.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

extern const char cuda_harness[];

enum { MAX_HASHES = 256, EXACT_SAMPLES = 64, INEXACT_SAMPLES = 2048 };

/* The harness's storages are the example's, then the results, the workspace, and the counters with
 * the status after them. */
typedef struct {
    Text *text;
    const Graph *graph;
    const Example *example;
    ReproData data;
    Sizing sizing;
    uint32_t results, workspace, counter;
} Writer;

static void print_argument(const Writer *w, const KirParam *param, uint64_t word) {
    const char *type = dtype_name(param->dtype);
    uint32_t inputs = w->graph->inputs.count, arguments = inputs + w->graph->outputs.count;
    if (param->kind == PARAM_SCALAR || (param->size && dtype_is(param->dtype, CLASS_SIGNED))) {
        text_printf(w->text, "harness::from_bits<%s>(0x%" PRIx64 ")", type, word);
    } else if (!param_is_address(param) && !param->map) {
        text_printf(w->text, "%" PRIu64 "u", param->dtype == DTYPE_U32 ? (uint32_t)word : word);
    } else {
        if (param->kind == PARAM_STATUS) word = COUNTER_WORDS * sizeof(uint32_t);
        uint32_t storage = !param_reaches_buffer(param) ? w->counter
                           : param->index < inputs      ? w->example->inputs[param->index].storage
                           : param->index < arguments   ? w->results + param->index - inputs
                                                        : w->workspace;
        text_printf(w->text, "(%s *)(memory[%u] + %" PRIu64 ")", param->map ? "char" : type,
                    storage, word);
    }
}

static void print_table(const Writer *w, const KirParam *table, const char *entries) {
    size_t bytes = param_value_bytes(table);
    text_printf(w->text, "Table<%s%s%s, %u>{{", table->read_only ? "const " : "",
                dtype_name(table->dtype), param_is_address(table) ? " *" : "", table->rows);
    for (uint32_t row = 0; row < table->rows; row++) {
        uint64_t word = 0;
        memcpy(&word, entries + row * bytes, bytes);
        text_add(w->text, "\n            ");
        print_argument(w, &table->entries[row], word);
        text_add(w->text, ",");
    }
    text_add(w->text, "}}");
}

static void print_list(Text *text, const int64_t *values, int count) {
    text_add(text, ", {");
    for (int i = 0; i < count; i++) text_printf(text, "%s%" PRId64, i ? ", " : "", values[i]);
    text_add(text, "}");
}

static void print_map(const Writer *w, const KirParam *param, const BoundMap *map) {
    int rank = param->map->rank;
    int64_t box[MAX_MAP_RANK];
    for (int axis = 0; axis < rank; axis++) box[axis] = param->map->box[axis];
    text_add(w->text, "harness::map<fw::TensorMap>(");
    print_argument(w, param, (uintptr_t)map->address);
    text_printf(w->text, ", %d, %d", dtype_bytes(param->dtype), param->map->swizzle_bytes);
    print_list(w->text, (const int64_t *)map->extents, rank);
    print_list(w->text, (const int64_t *)map->strides, rank);
    print_list(w->text, box, rank);
    text_add(w->text, map->clears_bit_85 ? ", true)" : ", false)");
}

/* With every storage at address 0, an address is an offset. */
static void print_launches(const Writer *w) {
    Context *cx = w->text->cx;
    const Graph *graph = w->graph;
    View *views = NEW_ARRAY(cx, View, (size_t)graph->inputs.count + graph->outputs.count);
    for (uint32_t i = 0; i < graph->inputs.count; i++)
        views[i].data = graph->inputs.items[i].by_value ? trial_input(w->data.start, i).data
                                                        : (char *)w->example->inputs[i].byte_offset;
    Batch batch = sizing_bind(cx, &w->sizing, views, NULL);
    text_add(w->text, "\nstatic void launch(char *const *memory) {\n");
    for (const Launch *launch = batch.launches; launch < batch.launches + batch.launch_count;
         launch++) {
        const KirKernel *kernel = launch->kernel;
        uint32_t shared = kernel_dynamic_bytes(kernel);
        const char *name = kernel->name, *blocks = context_format(cx, "%" PRIu64, launch->blocks);
        if (kernel->elastic)
            blocks = context_format(cx, "harness::fit(%s, %s, %d, %u)", name, blocks,
                                    kernel->threads, shared);
        if (kernel->cooperative)
            text_printf(w->text, "    harness::together(%s, %s, %d, %u,", name, blocks,
                        kernel->threads, shared);
        else
            text_printf(w->text, "    %s<<<%s, %d, harness::claim(%s, %u, %s)>>>(", name, blocks,
                        kernel->threads, name, shared, kernel->cluster > 1 ? "true" : "false");
        for (uint32_t i = 0; i < kernel->params.count; i++) {
            const KirParam *param = kernel->params.items[i];
            text_add(w->text, i ? ",\n        " : "\n        ");
            if (param->map)
                print_map(w, param, (const BoundMap *)(uintptr_t)launch->params[i]);
            else if (param->rows)
                print_table(w, param, (const char *)(uintptr_t)launch->params[i]);
            else
                print_argument(w, param, launch->params[i]);
        }
        text_add(w->text, ");\n");
    }
    text_add(w->text, "}\n");
}

static void print_storages(const Writer *w) {
    Text *text = w->text;
    text_add(text, "\nstatic const std::vector<harness::Storage> storages = {\n");
    for (uint32_t i = 0; i < w->example->storages.count; i++) {
        text_printf(text, "    {%zu, // %s\n", w->example->storages.items[i].bytes,
                    w->example->storages.items[i].name);
        print_pattern(text, &w->data, i, "     ");
        text_add(text, "},\n");
    }
    for (uint32_t i = 0; i < w->graph->outputs.count; i++) {
        const View *view = &w->example->outputs[i];
        int64_t bytes = view_elements(view) * dtype_bytes(view->dtype);
        text_printf(text, "    {%" PRId64 ", \"%s\"}, // %s\n", bytes, bytes ? "7b" : "",
                    w->graph->outputs.items[i].name);
    }
    text_printf(text,
                "    {%zu, \"%s\"}, // the workspace\n    {%zu, \"00\"}, // the counters and the "
                "status\n};\n",
                w->sizing.workspace_bytes, w->sizing.workspace_bytes ? "7b" : "",
                COUNTER_WORDS * sizeof(uint32_t) + sizeof(IndexFault));
}

/* As harness::is_right computes them. */
static void print_hashes(Text *text, const View *view, int64_t chunk) {
    uint64_t hash = 0;
    int64_t count = view_elements(view);
    FOR_EACH_ELEMENT (at, view) {
        uint64_t bits = 0;
        memcpy(&bits, view_at(view, at.index), (size_t)dtype_bytes(view->dtype));
        if (dtype_is(view->dtype, CLASS_FLOAT) && isnan(element_at(view, at.index).f))
            bits = UINT64_MAX;
        hash = (hash ^ hash >> 32 ^ bits) * 0x9E3779B97F4A7C15u + 1;
        if ((at.position + 1) % chunk != 0 && at.position + 1 < count) continue;
        text_printf(text, "%s0x%016" PRIx64 ",", at.position / chunk % 4 ? " " : "\n      ", hash);
        hash = 0;
    }
}

static double value_at(const Trial *trial, Product product, const int64_t *index) {
    View view = trial_product(trial, product);
    return scalar_as_double(view.dtype, element_at(&view, index));
}

static void print_number(Text *text, double value) {
    text_add(text, ", ");
    if (isfinite(value))
        text_double(text, value, false);
    else
        text_add(text, isnan(value) ? "NAN" : value < 0 ? "-INFINITY" : "INFINITY");
}

static void print_samples(const Writer *w, Product product, const View *view, bool exact) {
    const Tolerance *tolerance = &w->data.tolerance;
    int64_t step = view_elements(view) / (exact ? EXACT_SAMPLES : INEXACT_SAMPLES) | 1;
    FOR_EACH_ELEMENT (at, view) {
        if (at.position % step != 0) continue;
        double right = value_at(w->data.right, product, at.index);
        double low = exact ? right : value_at(tolerance->low, product, at.index);
        double high = exact ? right : value_at(tolerance->high, product, at.index);
        if (isfinite(right) && (isnan(low) || isnan(high))) continue; /* nothing is known of it */
        text_printf(w->text, "\n      {%" PRId64, at.position);
        print_number(w->text, right);
        print_number(w->text, low);
        print_number(w->text, high);
        text_add(w->text, "},");
    }
}

static void print_product(const Writer *w, uint32_t number) {
    Text *text = w->text;
    Product product = w->data.products.items[number];
    View view = trial_product(w->data.right, product);
    const Placement *input = product.updated ? &w->example->inputs[product.index] : NULL;
    char *kind = context_format(text->cx, "%s", dtype_name(view.dtype));
    for (char *letter = kind; *letter; letter++)
        if (!isdigit((unsigned char)*letter)) *letter += 'A' - 'a';
    text_printf(text, "    {\"%s\", harness::%s, %u, %zu", product_label(text->cx, product), kind,
                input ? input->storage : w->results + product.index,
                input ? input->byte_offset : 0);
    print_list(text, view.shape, view.rank);
    print_list(text, view.strides, view.rank);
    int64_t chunk = (view_elements(&view) + MAX_HASHES - 1) / MAX_HASHES;
    bool exact = product_is_exact(&w->data, number);
    text_printf(text, ", %" PRId64 ",\n     {", chunk);
    if (exact) print_hashes(text, &view, chunk);
    text_add(text, "},\n     {");
    print_samples(w, product, &view, exact);
    text_add(text, "}},\n");
}

void repro_print_cuda(Text *text, const Graph *recorded, const Options *options) {
    Context *cx = text->cx;
    Options on_gpu = *options;
    on_gpu.backend = FW_BACKEND_SIM; /* whose plans call no library */
    const Plan *plan = plan_for_call(cx, recorded, &on_gpu, NULL);
    plan_require_accepted(plan);
    Writer w = {.text = text, .graph = recorded, .data = repro_data(cx, recorded)};
    w.example = w.data.start->example;
    w.sizing = executable_size(cx, plan_flatten(plan), plan->signature.layout.symbols);
    w.results = w.example->storages.count;
    w.workspace = w.results + recorded->outputs.count;
    w.counter = w.workspace + 1;

    text_printf(text,
                "// A reproducer from Fusewire " FW_VERSION "%s. It exits with 1 on a mismatch.\n"
                "//   nvcc -arch=%s --fmad=false FILE -o repro && ./repro [RUNS]\n//\n",
                options->plan.unguarded ? ", with the repairs left out" : "", plan->target.arch);
    print_graph_lines(text, recorded, "// ");
    text_add(text, "\n");
    cuda_print(text, &plan->module);
    text_printf(text, "\n%s", cuda_harness);
    print_launches(&w);
    print_storages(&w);
    text_add(text, "\nstatic const std::vector<harness::Product> products = {\n");
    for (uint32_t i = 0; i < w.data.products.count; i++) print_product(&w, i);
    text_add(text, "};\n\nint main(int count, char **words) {\n"
                   "    return harness::run(count, words, storages, products, launch);\n}\n");
}
