#include "tools/cli/command.h"

#include "runtime/cuda/device.h"
#include "runtime/exec/gate.h"
#include "tools/cli/files.h"
#include "tools/judge/elements.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

static size_t text_limit(const Text *head, size_t size, const char *label) {
    (void)head, (void)size, (void)label;
    return FW_MAX_TEXT_BYTES;
}

Graph *command_graph(Context *cx, const Invocation *invocation) {
    Text source = file_read(cx, invocation->path, text_limit);
    Graph *graph = graph_parse(cx, source.bytes, source.length, file_label(invocation->path));
    for (uint32_t i = 0; i < invocation->values[FLAG_SIZE].count; i++) {
        Assignment size = flag_assignment(cx, invocation, FLAG_SIZE, i);
        int64_t value = (int64_t)flag_number(cx, FLAG_SIZE, size.value, 0, MAX_ELEMENTS);
        graph_set_example_size(graph, size.name, value, (Span){0});
    }
    const char *seed = flag_value(invocation, FLAG_SEED);
    if (seed) graph->seed = flag_number(cx, FLAG_SEED, seed, 0, INT64_MAX);
    return graph;
}

static double memory_bytes(void) {
    struct sysinfo machine;
    struct rlimit cap;
    if (sysinfo(&machine) != 0 || getrlimit(RLIMIT_AS, &cap) != 0) return INFINITY;
    return fmin((double)(machine.totalram + machine.totalswap) * machine.mem_unit,
                (double)cap.rlim_cur);
}

static double view_bytes(const View *view) {
    View distinct = view_without_repeats(view);
    return (double)view_elements(&distinct) * dtype_bytes(view->dtype);
}

/* The least that a run touches: the inputs as they start and as they end, and the results. */
static double trial_bytes(Context *cx, const Graph *graph, const Example *example) {
    double *used = NEW_ARRAY(cx, double, example->storages.count), bytes = 0;
    for (uint32_t i = 0; i < graph->inputs.count; i++)
        used[example->inputs[i].storage] += view_bytes(&example->inputs[i].view);
    for (uint32_t i = 0; i < example->storages.count; i++)
        bytes += 2 * fmin(used[i], (double)example->storages.items[i].bytes);
    for (uint32_t i = 0; i < graph->outputs.count; i++) bytes += view_bytes(&example->outputs[i]);
    return bytes;
}

Trial *command_trial(Context *cx, const Graph *graph) {
    const Example *example = example_create(cx, graph);
    double needed = trial_bytes(cx, graph, example), present = memory_bytes();
    if (needed > present)
        fail(cx, FW_ERR_NO_MEMORY,
             "out of host memory: a run needs at least %.1f GB, and there is %.1f GB, with %s",
             needed / 1e9, present / 1e9, sizes_string(cx, graph, example->sizes));
    return trial_create(cx, graph);
}

Options command_options(Context *cx, const Invocation *invocation) {
    static const char *const policies[] = {
        [FW_ON_HAZARD_REPAIR] = "repair", [FW_ON_HAZARD_REJECT] = "reject", NULL};
    flag_choice(cx, invocation, FLAG_REDUCTION, (const char *[]){"split", "cooperative", NULL});
    flag_choice(cx, invocation, FLAG_TMEM, gate_names);
    fw_options given = {.struct_size = sizeof given,
                        .repair = flag_value(invocation, FLAG_REPAIR),
                        .arch = flag_value(invocation, FLAG_ARCH),
                        .reduction = flag_value(invocation, FLAG_REDUCTION),
                        .tmem = flag_value(invocation, FLAG_TMEM)};
    given.on_hazard = (fw_on_hazard)flag_choice(cx, invocation, FLAG_ON_HAZARD, policies);
    given.backend = (fw_backend)flag_choice(cx, invocation, FLAG_DEVICE, backend_names);
    Options options;
    fail_unless_ok(cx, options_read(&given, &options, cx->error));
    options.plan.unguarded = flag_value(invocation, FLAG_UNGUARDED) != NULL;
    options.plan.no_hoist = flag_value(invocation, FLAG_NO_HOIST) != NULL;
    return options;
}

fw_sim_options command_sim_options(Context *cx, const Invocation *invocation, const Graph *graph) {
    fw_sim_options sim = {.struct_size = sizeof sim, .seed = graph->seed};
    const char *limit = flag_value(invocation, FLAG_STEP_LIMIT);
    if (limit) sim.step_limit = flag_number(cx, FLAG_STEP_LIMIT, limit, 1, INT64_MAX);
    return sim;
}

typedef struct {
    fw_program *program;
    void (*body)(fw_program *program, void *user);
    void *user;
} ProgramUse;

static void use_program(void *argument) {
    ProgramUse *use = argument;
    use->body(use->program, use->user);
}

/* The library never prints, so the command says why the kernel is held back. */
static void note_closed_gate(const Graph *graph, const Options *options) {
    Options followed = *options;
    gate_follow_gpu(&followed, graph, NULL);
    fw_error error;
    if (options->tmem == GATE_AUTO && followed.tmem == GATE_OFF &&
        cuda_describe_trust(0, &(Description){0}, &error) != FW_OK)
        fprintf(stderr, "fusewire: attention will not use tensor memory: %s\n", error.message);
}

void with_program(Context *cx, const Graph *graph, const Options *options,
                  void (*body)(fw_program *program, void *user), void *user) {
    note_closed_gate(graph, options);
    ProgramUse use = {NULL, body, user};
    fail_unless_ok(cx, program_create(graph, options, &use.program, cx->error));
    fw_status status = context_protect(cx, cx->error, use_program, &use);
    fw_program_destroy(use.program);
    fail_unless_ok(cx, status);
}

const char *trial_title(Context *cx, const Trial *trial) {
    const Graph *graph = trial->graph;
    Text text = {.cx = cx};
    text_add(&text, graph->name);
    for (uint32_t i = 0; i < graph->sizes.count; i++)
        text_printf(&text, "%s%s = %" PRId64, i ? ", " : " (", graph->sizes.items[i].symbol->name,
                    trial->example->sizes[i]);
    if (graph->sizes.count > 0) text_add(&text, ")");
    return text_string(&text);
}

void print_lines(FILE *stream, const char *text) {
    fputs(text, stream);
    if (*text && text[strlen(text) - 1] != '\n') fputc('\n', stream);
}
