/* A Python script: harness.py, then the fusion and its arguments. */
#include "runtime/cpu/loader.h"
#include "tools/judge/elements.h"
#include "tools/repro/data.h"
#include "tools/repro/repro.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

extern const char python_harness[];

/* The furthest that rounding may move any element of a product. */
static double widest_error(const ReproData *data, uint32_t number) {
    if (product_is_exact(data, number)) return 0;
    Product product = data->products.items[number];
    View right = trial_product(data->right, product);
    const View bounds[] = {trial_product(data->tolerance.low, product),
                           trial_product(data->tolerance.high, product)};
    double widest = 0;
    FOR_EACH_ELEMENT (at, &right) {
        for (size_t i = 0; i < COUNT_OF(bounds); i++) {
            double error =
                fabs(scalar_as_double(bounds[i].dtype, element_at(&bounds[i], at.index)) -
                     scalar_as_double(right.dtype, element_at(&right, at.index)));
            if (isfinite(error) && error > widest) widest = error;
        }
    }
    return widest;
}

/* An input that shares a storage with an inexact update sees its rounding too, and in another dtype
 * that could be anything. */
static double input_error(const ReproData *data, uint32_t input) {
    const Placement *inputs = data->start->example->inputs;
    double widest = 0;
    for (uint32_t i = 0; i < data->products.count; i++) {
        Product product = data->products.items[i];
        if (!product.updated || inputs[product.index].storage != inputs[input].storage ||
            product_is_exact(data, i))
            continue;
        if (inputs[product.index].view.dtype != inputs[input].view.dtype) return INFINITY;
        widest = fmax(widest, widest_error(data, i));
    }
    return widest;
}

static void print_view(Text *text, const char *name, const Placement *place, double tolerance) {
    text_printf(text, "        View(\"%s\", \"%s\", ", name, dtype_name(place->view.dtype));
    text_integers(text, place->view.shape, place->view.rank);
    text_add(text, ", ");
    text_integers(text, place->view.strides, place->view.rank);
    text_printf(text, ", storage=%u, byte_offset=%zu", place->storage, place->byte_offset);
    if (tolerance > 0) {
        text_add(text, isinf(tolerance) ? ", tolerance=np." : ", tolerance=");
        text_double(text, tolerance, false);
    }
    text_add(text, "),\n");
}

static const char *bytes_or_none(Context *cx, bool given, const char *word) {
    return given ? context_format(cx, "b\"%s\"", word) : "None";
}

static void print_settings(Text *text, const Options *options) {
    Context *cx = text->cx;
    char folder[PATH_MAX] = ".";
    bool is_program;
    find_own_folder(folder, &is_program);
    bool is_beside = access(context_format(cx, "%s/libfusewire.so", folder), F_OK) == 0;
    text_printf(
        text, "    device=\"%s\",\n    library=\"",
        backend_name(options->backend == FW_BACKEND_AUTO ? default_backend() : options->backend));
    /* As os.fsdecode would give it, so that any path stays text. */
    for (const unsigned char *c = (const unsigned char *)folder; *c; c++) {
        bool plain = *c >= ' ' && *c <= '~' && *c != '"' && *c != '\\';
        text_printf(text, plain ? "%c" : *c < 0x80 ? "\\x%02x" : "\\udc%02x", *c);
    }
    text_printf(
        text,
        "%s/libfusewire.so\",\n    reject=%s,\n    repair=%s,\n    arch=%s,\n    reduction=%s,\n",
        is_beside ? "" : "/../lib",
        options->plan.on_hazard == FW_ON_HAZARD_REJECT ? "True" : "False",
        bytes_or_none(cx, options->plan.forced != REPAIR_NONE, repair_name(options->plan.forced)),
        bytes_or_none(cx, options->arch[0], options->arch),
        bytes_or_none(cx, options->plan.remedy, remedy_names[options->plan.remedy]));
    text_printf(text, "    tmem=%s,\n",
                bytes_or_none(cx, options->tmem, gate_names[options->tmem]));
}

void repro_print_python(Text *text, const Graph *recorded, const Options *options) {
    ReproData data = repro_data(text->cx, recorded);
    const Example *example = data.start->example;
    text_printf(text, "%s\n\nReproducer(\n    fusion=\"\"\"\n", python_harness);
    print_graph_lines(text, recorded, "");
    text_add(text, "\"\"\",\n");
    print_settings(text, options);
    text_add(text, "    inputs=[\n");
    for (uint32_t i = 0; i < recorded->inputs.count; i++)
        print_view(text, recorded->inputs.items[i].node->name, &example->inputs[i],
                   input_error(&data, i));
    text_add(text, "    ],\n    outputs=[\n");
    for (uint32_t i = 0; i < recorded->outputs.count; i++)
        print_view(
            text, recorded->outputs.items[i].name,
            &(Placement){.storage = example->storages.count + i, .view = example->outputs[i]},
            widest_error(&data, i));
    text_add(text, "    ],\n    storages=[\n");
    for (uint32_t i = 0; i < example->storages.count; i++) {
        const Storage *storage = &example->storages.items[i];
        text_printf(text, "        Storage(\n            %zu,\n", storage->bytes);
        print_pattern(text, &data, i, "            ");
        text_printf(text, ",\n%s        ),\n",
                    storage->on_host ? "            on_host=True,\n" : "");
    }
    for (uint32_t i = 0; i < recorded->outputs.count; i++)
        text_printf(text, "        Storage(%" PRId64 ", \"7b\"),\n",
                    view_elements(&example->outputs[i]) * dtype_bytes(example->outputs[i].dtype));
    text_add(text, "    ],\n).main()\n");
}
