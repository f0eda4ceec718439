/* `fusewire doctor`: lists what is installed, runs a fusion with a hazard on each device, and
 * checks the tensor-memory kernels on a GPU that has them. */
#include "runtime/cuda/device.h"
#include "tools/cli/command.h"
#include "tools/judge/compare.h"
#include "tools/judge/tmem_checks.h"

#include <string.h>

static const char probe[] = "fusion probe(a: f32[N], c: f32[]) {\n"
                            "  step = add(c, 1.0)\n"
                            "  out = mul(a, step)\n"
                            "  update c = step\n"
                            "  return out\n"
                            "}\n"
                            "call { size N = 10001 }\n";

static void print_row(const char *name, const char *state, const char *detail) {
    printf("  %-10s %s%s%s\n", name, state, *state && *detail ? ": " : "", detail);
}

static void print_parts(Context *cx) {
    static const char *const parts[] = {"LLVM", "CBLAS", "NVRTC", "cuBLASLt", "cache", "driver"};
    Description description;
    fw_error error;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char *text;
        bool found = fw_describe(parts[i], &text, &error) == FW_OK;
        print_row(parts[i], found ? "" : "missing", found ? text : error.message);
        fw_text_free(text);
    }
    for (int gpu = 0; cuda_describe_gpu(gpu, &description, &error) == FW_OK; gpu++)
        print_row(context_format(cx, "GPU %d", gpu), "", description.text);
}

/* EXIT_MISSING if the device is absent, and EXIT_FINDING if it is there but fails. */
static ExitStatus try_device(Context *cx, const Trial *start, const Trial *reference,
                             fw_backend backend) {
    const char *name = backend_name(backend);
    const Trial *end = trial_run(cx, start, &(Options){.backend = backend}, NULL);
    if (end->status == FW_ERR_UNAVAILABLE) {
        print_row(name, "unavailable", end->message);
        return EXIT_MISSING;
    }
    Comparison comparison = compare_trials(cx, reference, end, NULL);
    if (end->status == FW_OK && comparison_agrees(&comparison)) {
        print_row(name, "works", backend == default_backend() ? "the default" : "");
        return EXIT_FINE;
    }
    print_row(name, "FAILS",
              end->status == FW_OK ? comparison_string(cx, &comparison) : end->message);
    return EXIT_FINDING;
}

/* Tensor memory */

static void print_outcome(const TmemOutcome *outcome) {
    printf("  %-11s %s: %s\n", outcome->op, outcome->failure ? "FAILS" : "works", outcome->detail);
    for (const char *line = outcome->failure; line && *line;) {
        int length = (int)strcspn(line, "\n");
        printf("    %.*s\n", length, line);
        line += length + (line[length] == '\n');
    }
    fflush(stdout); /* so that it is seen which check hangs, if one does */
}

static ExitStatus exit_of_checks(fw_status status) {
    if (status == FW_ERR_UNAVAILABLE || status == FW_ERR_NO_MEMORY) return EXIT_MISSING;
    return status == FW_OK ? EXIT_FINE : EXIT_FINDING;
}

static ExitStatus simulate(Context *cx, const Invocation *invocation) {
    const char *const ops[] = {"all",
                               op_name(OP_TMEM_PROBE),
                               op_name(OP_TMEM_MATMUL),
                               op_name(OP_TMEM_CHAIN),
                               op_name(OP_ATTENTION),
                               NULL};
    int choice = flag_choice(cx, invocation, FLAG_SIMULATE, ops);
    puts("Tensor memory in the simulator, which records nothing:");
    return exit_of_checks(tmem_check(
        &(TmemChecks){FW_BACKEND_SIM, .only = choice ? ops[choice] : NULL, print_outcome}));
}

static ExitStatus examine_gpu(const Target *target) {
    Description description;
    fw_error error;
    puts("\nTensor memory on GPU 0:");
    bool had_passed = cuda_describe_trust(0, &description, &error) == FW_OK;
    print_row("before", had_passed ? "passed" : "not passed", had_passed ? "" : error.message);
    fflush(stdout);
    fw_status status = tmem_examine(
        &(TmemChecks){FW_BACKEND_CUDA, target->multiprocessors, .report = print_outcome}, &error);
    if (error.status != FW_OK) print_row("record", "FAILS", error.message);
    return status == FW_OK && error.status != FW_OK ? EXIT_MISSING : exit_of_checks(status);
}

/* Only GPU 0 is examined. Its record also stands for every other GPU of its name. */
static void print_trust(Context *cx, Gate setting) {
    Target target;
    Description description;
    fw_error error;
    bool any = false;
    for (int gpu = 0; gpu < cuda_gpu_count(); gpu++) {
        if (cuda_gpu_target(gpu, &target, &error) != FW_OK || !target_has_tmem(&target)) continue;
        if (!any) puts("\nAttention uses tensor memory by default only on a GPU that has passed:");
        any = true;
        const char *name = context_format(cx, "GPU %d", gpu);
        if (cuda_describe_trust(gpu, &description, &error) == FW_OK)
            print_row(name, "passed", description.text);
        else
            print_row(name, "not passed",
                      gpu == 0 ? error.message
                               : context_format(cx,
                                                "%s; only GPU 0 is checked, so put this one first "
                                                "in CUDA_VISIBLE_DEVICES",
                                                error.message));
    }
    if (any && setting != GATE_AUTO)
        print_row("setting", "",
                  context_format(cx, "FUSEWIRE_TMEM=%s overrules this", gate_names[setting]));
}

static ExitStatus doctor(Context *cx, const Invocation *invocation) {
    if (flag_value(invocation, FLAG_SIMULATE)) return simulate(cx, invocation);
    static const fw_backend devices[] = {FW_BACKEND_CUDA, FW_BACKEND_CPU, FW_BACKEND_SIM};
    Options options;
    fail_unless_ok(cx, options_read(NULL, &options, cx->error));
    puts("fusewire " FW_VERSION "\n\nInstalled:");
    print_parts(cx);
    puts("\nDevices, each checked against the reference:");
    const Trial *start = trial_create(cx, graph_parse(cx, probe, strlen(probe), "<probe>"));
    const Trial *reference = trial_succeeded(cx, trial_run_reference(cx, start));
    ExitStatus worst = EXIT_FINE;
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        ExitStatus status = try_device(cx, start, reference, devices[i]);
        if (status == EXIT_FINDING || (worst == EXIT_FINE && devices[i] == default_backend()))
            worst = status;
    }
    Target target;
    if (cuda_gpu_target(0, &target, &(fw_error){0}) == FW_OK && target_has_tmem(&target)) {
        ExitStatus status = examine_gpu(&target);
        if (status == EXIT_FINDING || worst == EXIT_FINE) worst = status;
    }
    print_trust(cx, options.tmem);
    return worst;
}

const Command doctor_command = {"doctor", "Say what is installed, and whether it works", false,
                                ALLOW(SIMULATE), doctor};
