/* `fusewire doctor`: lists what is installed, and runs a fusion with a hazard on each device. */
#include "runtime/cuda/device.h"
#include "tools/cli/command.h"
#include "tools/compare.h"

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

static ExitStatus doctor(Context *cx, const Invocation *invocation) {
    (void)invocation;
    static const fw_backend devices[] = {FW_BACKEND_CUDA, FW_BACKEND_CPU, FW_BACKEND_SIM};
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
    return worst;
}

const Command doctor_command = {"doctor", "Say what is installed, and whether it works", false, 0,
                                doctor};
