#include "tools/cli/command.h"

#include "runtime/cuda/device.h"
#include "runtime/gate.h"
#include "tools/cli/files.h"

#include <inttypes.h>
#include <string.h>

Graph *command_graph(Context *cx, const Invocation *invocation) {
    Text source = file_read(cx, invocation->path);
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
