/* `fusewire bench` */
#include "ir/index/tape.h"
#include "tools/cli/command.h"
#include "tools/judge/elements.h"
#include "tools/judge/timing.h"

#include <inttypes.h>

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static int64_t node_elements(Context *cx, const Trial *trial, const Node *node) {
    int64_t elements = 1;
    for (int axis = 0; axis < node->shape.rank; axis++) {
        int64_t extent = expr_value(cx, node->shape.extents[axis], trial->example->sizes);
        if (__builtin_mul_overflow(elements, extent, &elements)) elements = MAX_ELEMENTS;
    }
    return elements;
}

/* Counts each element that the graph needs once. Views of one input are taken to be disjoint, until
 * they add up to all of it. */
static int64_t bytes_read(Context *cx, const Trial *trial) {
    const Graph *graph = trial->graph;
    int64_t *needed = NEW_ARRAY(cx, int64_t, graph->nodes.count), bytes = 0;
    FOR_EACH (output, graph->outputs)
        needed[output->value->id] = node_elements(cx, trial, output->value);
    FOR_EACH (update, graph->updates) {
        const Node *value = update->value;
        if (!update_is_indexed(update)) needed[value->id] = node_elements(cx, trial, value);
        for (int i = 1; update_is_indexed(update) && i <= 2; i++)
            needed[value->operands[i]->id] = node_elements(cx, trial, value->operands[i]);
    }
    for (uint32_t id = graph->nodes.count; id-- > 0;) {
        const Node *node = graph->nodes.items[id];
        for (uint32_t i = 0; needed[id] > 0 && i < node->operand_count; i++) {
            int64_t all = node_elements(cx, trial, node->operands[i]);
            int64_t *count = &needed[node->operands[i]->id];
            bool folds =
                op_kind(node->op) == KIND_REDUCTION || is_scan(node) || op_multiplies(node->op);
            *count = folds ? all : smaller(all, *count + needed[id]);
        }
    }
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const Input *input = &graph->inputs.items[i];
        View view = view_without_repeats(&trial->example->inputs[i].view);
        if (!input->by_value)
            bytes +=
                smaller(needed[input->node->id], view_elements(&view)) * dtype_bytes(view.dtype);
    }
    return bytes;
}

static int64_t bytes_written(Context *cx, const Trial *trial) {
    int64_t bytes = 0;
    FOR_EACH (output, trial->graph->outputs)
        bytes += node_elements(cx, trial, output->value) * dtype_bytes(output->value->dtype);
    FOR_EACH (update, trial->graph->updates) {
        const Node *value = update->value;
        const Shape *stored = update_is_indexed(update) ? scattered_shape(value) : &value->shape;
        bytes += node_elements(cx, trial, &(Node){.shape = *stored}) * dtype_bytes(value->dtype);
    }
    return bytes;
}

typedef struct {
    Context *cx;
    const Trial *trial;
    fw_backend backend;
    Timing timing;
} Bench;

static void measure(fw_program *program, void *argument) {
    Bench *bench = argument;
    bench->timing = time_program(bench->cx, bench->trial, program, bench->backend);
}

static ExitStatus bench_file(Context *cx, const Invocation *invocation) {
    Options options = command_options(cx, invocation);
    if (options.backend == FW_BACKEND_AUTO) options.backend = default_backend();
    if (options.backend != FW_BACKEND_CUDA && options.backend != FW_BACKEND_CPU)
        fail(cx, FW_ERR_INVALID, "bench takes --device auto, cuda or cpu, not '%s'",
             backend_name(options.backend));
    const Graph *graph = command_graph(cx, invocation);
    const Trial *trial = command_trial(cx, graph);
    Bench bench = {.cx = cx, .trial = trial, .backend = options.backend};
    with_program(cx, graph, &options, measure, &bench);

    int64_t bytes = bytes_read(cx, trial) + bytes_written(cx, trial);
    double seconds = bench.timing.seconds;
    printf("%s on %s\n", trial_title(cx, trial), backend_name(options.backend));
    printf("time:      %.2f us a call (the median pass over %zu %s of the arguments)\n",
           seconds * 1e6, bench.timing.copies, bench.timing.copies == 1 ? "copy" : "copies");
    printf("traffic:   %" PRId64 " bytes\n", bytes);
    printf("bandwidth: %.2f GB/s\n", seconds > 0 ? (double)bytes / seconds / 1e9 : 0.0);
    return EXIT_FINE;
}

const Command bench_command = {"bench", "Measure time and bandwidth, on the GPU or the CPU", true,
                               ALLOW(DEVICE) | ALLOW(SEED), bench_file};
