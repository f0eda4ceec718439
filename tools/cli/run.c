/* `fusewire run` */
#include "tools/cli/files.h"
#include "tools/cli/inputs.h"
#include "tools/cli/npy.h"
#include "tools/judge/diagnosis.h"
#include "tools/judge/elements.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { SUMMARY_ELEMENTS = 6 };

typedef struct {
    Context *cx;
    const Trial *start;
    fw_program *program;
    fw_backend backend;
    fw_sim_options sim;
    bool check;
    uint64_t repeat;
    const Trial *first, *reference;
    bool has_tolerance;
    Tolerance tolerance;
    History against_reference, against_first;
    Context scratch; /* of one later run */
} Run;

static const Trial *run_once(Context *cx, const Run *run) {
    return trial_succeeded(
        cx, trial_run_program(cx, run->start, run->program, run->backend, &run->sim));
}

static void check_against_reference(Context *cx, Run *run, const Trial *end) {
    Comparison comparison = compare_trials(cx, run->reference, end, &run->tolerance);
    /* Working out the tolerance takes longer than the reference does, so it waits for a need. */
    if (!comparison_agrees(&comparison) && !run->has_tolerance) {
        run->has_tolerance = true;
        run->tolerance = tolerance_for_trial(run->cx, run->start);
        comparison = compare_trials(cx, run->reference, end, &run->tolerance);
    }
    history_add(&run->against_reference, &comparison);
}

static void run_again(void *argument) {
    Run *run = argument;
    const Trial *end = run_once(&run->scratch, run);
    if (run->check) check_against_reference(&run->scratch, run, end);
    Comparison comparison =
        compare_trials(&run->scratch, run->first, end, &(Tolerance){.bitwise = true});
    history_add(&run->against_first, &comparison);
}

static void run_all(fw_program *program, void *argument) {
    Run *run = argument;
    Context *cx = run->cx;
    run->program = program;
    run->first = run_once(cx, run);
    if (run->check) {
        run->reference = trial_succeeded(cx, trial_run_reference(cx, run->start));
        check_against_reference(cx, run, run->first);
    }
    /* The simulator would only repeat itself in one order. */
    run->sim.block_order = run->sim.warp_order = FW_SIM_SHUFFLED;
    for (uint64_t i = 1; i < run->repeat; i++, run->sim.seed++) {
        fw_status status = context_protect(&run->scratch, cx->error, run_again, run);
        context_release(&run->scratch);
        fail_unless_ok(cx, status);
    }
}

static void summarize_range(Text *text, const View *view) {
    bool floats = dtype_is(view->dtype, CLASS_FLOAT);
    Scalar low = {0}, high = {0};
    int64_t numbers = 0, nans = 0;
    FOR_EACH_ELEMENT (at, view) {
        Scalar value = element_at(view, at.index);
        if (floats && isnan(value.f)) {
            nans++;
            continue;
        }
        if (numbers++ == 0) low = high = value;
        if (scalar_less(view->dtype, value, low)) low = value;
        if (scalar_less(view->dtype, high, value)) high = value;
    }
    if (numbers > 0) {
        text_add(text, ", from ");
        scalar_print(text, view->dtype, low);
        text_add(text, " to ");
        scalar_print(text, view->dtype, high);
    }
    if (nans > 0) text_printf(text, ", with %" PRId64 " NaN", nans);
}

static void summarize(Text *text, const View *view) {
    bool cut = view_elements(view) > SUMMARY_ELEMENTS;
    text_add(text, view->rank > 0 ? " = [" : " = ");
    FOR_EACH_ELEMENT (at, view) {
        if (at.position == SUMMARY_ELEMENTS) break;
        if (at.position > 0) text_add(text, ", ");
        scalar_print(text, view->dtype, element_at(view, at.index));
    }
    if (view->rank > 0) text_add(text, cut ? ", ...]" : "]");
    if (cut) summarize_range(text, view);
}

static void print_summaries(Context *cx, const Trial *end) {
    Products products = graph_products(cx, end->graph);
    FOR_EACH (product, products) {
        View view = trial_product(end, *product);
        Text line = {.cx = cx};
        text_printf(&line, "%s: %s", product_label(cx, *product), view_type_string(cx, &view));
        summarize(&line, &view);
        print_lines(stdout, text_string(&line));
    }
}

/* `return x` beside `update x` gives two tensors named x. No name has a dot of its own. */
static const char *file_suffix(const Graph *graph, Product product) {
    FOR_EACH (output, graph->outputs)
        if (product.updated && strcmp(output->name, product.name) == 0) return ".updated.npy";
    return ".npy";
}

static void write_products(Context *cx, const Trial *end, const char *folder) {
    folder_create(cx, folder);
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    Products products = graph_products(cx, end->graph);
    FOR_EACH (product, products) {
        View view = trial_product(end, *product);
        Text file = npy_encode(cx, &view);
        const char *path = context_format(cx, "%s%s%s%s", folder, slash, product->name,
                                          file_suffix(end->graph, *product));
        file_replace(cx, path, file.bytes, file.length);
        printf("%s: %s in %s\n", product_label(cx, *product), view_type_string(cx, &view), path);
    }
}

static void print_verdicts(const Run *run) {
    const History *checks = &run->against_reference, *repeats = &run->against_first;
    Text text = {.cx = run->cx};
    if (checks->failed_runs > 0)
        text_add(&text, "check: differs from the reference\n");
    else if (run->check)
        text_printf(&text, "check: matches the reference %s\n",
                    run->tolerance.inexact ? "within rounding error" : "exactly");
    describe_history(&text, checks);
    if (repeats->failed_runs > 0)
        text_printf(&text, "repeat: %" PRId64 " of %" PRId64 " later runs differ from the first\n",
                    repeats->failed_runs, repeats->runs);
    else if (run->repeat > 1)
        text_printf(&text, "repeat: %" PRIu64 " runs gave the same bits\n", run->repeat);
    describe_history(&text, repeats);
    print_lines(stdout, text_string(&text));
}

static ExitStatus run_file(Context *cx, const Invocation *invocation) {
    const char *repeat = flag_value(invocation, FLAG_REPEAT);
    const char *folder = flag_value(invocation, FLAG_OUT_DIR);
    Run run = {.cx = cx,
               .check = flag_value(invocation, FLAG_CHECK) != NULL,
               .repeat = repeat ? flag_number(cx, FLAG_REPEAT, repeat, 1, INT32_MAX) : 1,
               .against_reference.cx = cx,
               .against_first.cx = cx};
    Options options = command_options(cx, invocation);
    Graph *graph = command_graph(cx, invocation);
    run.sim = command_sim_options(cx, invocation, graph);
    run.start = trial_with_inputs(cx, invocation, graph);
    if (options.backend == FW_BACKEND_AUTO) options.backend = default_backend();
    run.backend = options.backend;
    with_program(cx, graph, &options, run_all, &run);

    printf("%s on %s\n", trial_title(cx, run.start), backend_name(run.backend));
    if (folder) write_products(cx, run.first, folder);
    if (!folder && !run.check) print_summaries(cx, run.first);
    print_verdicts(&run);
    if (run.first->fault) fail(cx, FW_ERR_INDEX, "%s", run.first->fault);
    return run.against_reference.failed_runs || run.against_first.failed_runs ? EXIT_FINDING
                                                                              : EXIT_FINE;
}

const Command run_command = {"run", "Run a fusion; inputs that are not given are random", true,
                             ALLOW(DEVICE) | ALLOW(IN) | ALLOW(OUT_DIR) | ALLOW(CHECK) |
                                 ALLOW(REPEAT) | ALLOW(SEED) | ALLOW(STEP_LIMIT),
                             run_file};
