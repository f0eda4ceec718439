#include "tests/sim/harness.h"

#include <stdio.h>

static _Noreturn void give_up(const char *what, const char *why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

char *read_text(const char *path) {
    FILE *file = fopen(path, "r");
    char *text = NULL;
    size_t capacity = 0;
    if (!file || getdelim(&text, &capacity, '\0', file) < 0) give_up(path, "cannot be read");
    fclose(file);
    return text;
}

fw_sim_module *load_ptx(const char *ptx, const char *source) {
    fw_sim_module *module;
    fw_error error;
    if (fw_sim_module_load(ptx, strlen(ptx), source, &module, &error) != FW_OK)
        give_up("the PTX was refused", error.message);
    return module;
}

char *wrap_ptx(const char *body) {
    char *ptx;
    if (asprintf(&ptx,
                 ".version 8.0 .target sm_90 .address_size 64 .entry k(.param .u64 data) {\n"
                 ".reg .pred %%p<10>; .reg .b16 %%h<10>; .reg .b32 %%r<10>; .reg .b64 %%d<10>; "
                 "ld.param.u64 %%d0, [data]; mov.u32 %%r0, %%tid.x;\n"
                 "%s\n}\n",
                 body) < 0)
        give_up("wrap_ptx", "out of memory");
    return ptx;
}

fw_sim_module *load_body(const char *body) {
    char *ptx = wrap_ptx(body);
    fw_sim_module *module = load_ptx(ptx, NULL);
    free(ptx);
    return module;
}

fw_sim_options order_options(int index) {
    fw_sim_options options = {.seed = (uint64_t)index};
    options.block_order = options.warp_order = index < 2 ? (fw_sim_order)index : FW_SIM_SHUFFLED;
    if (index == 2) options.block_order = FW_SIM_FORWARD, options.warp_order = FW_SIM_REVERSE;
    return options;
}

static size_t buffer_count(const Run *run) {
    size_t count = 0;
    while (count < MAX_BUFFERS && run->buffers[count].name) count++;
    return count;
}

fw_sim_memory *memory_for(Run run) {
    fw_sim_memory *memory;
    ck_assert_int_eq(fw_sim_memory_create(&memory, NULL), FW_OK);
    for (const Buffer *at = run.buffers; at < run.buffers + buffer_count(&run); at++) {
        fw_sim_region region = {sizeof region, at->name, at->data, at->bytes, .flags = at->flags};
        ck_assert_int_eq(fw_sim_memory_add(memory, &region, NULL), FW_OK);
    }
    return memory;
}

fw_sim_report *simulate_on(fw_sim_memory *memory, const fw_sim_module *module, Run run) {
    void *parameters[MAX_BUFFERS];
    for (size_t i = 0; i < MAX_BUFFERS; i++) parameters[i] = &run.buffers[i].data;
    fw_sim_launch launch = {sizeof launch,    run.kernel,      {run.blocks}, {run.threads},
                            run.shared_bytes, run.cooperative, parameters,   buffer_count(&run)};
    run.options.struct_size = sizeof run.options;
    fw_sim_report *report;
    fw_error error;
    fw_status status = fw_sim_run(module, memory, &launch, &run.options, &report, &error);
    ck_assert_msg(report, "%s", error.message);
    ck_assert_int_eq(status, report->finding_count ? FW_ERR_FINDING : FW_OK);
    return report;
}

fw_sim_report *simulate(const fw_sim_module *module, Run run) {
    fw_sim_memory *memory = memory_for(run);
    fw_sim_report *report = simulate_on(memory, module, run);
    fw_sim_memory_destroy(memory);
    return report;
}

void simulate_cleanly(const fw_sim_module *module, Run run) {
    fw_sim_report *report = simulate(module, run);
    ck_assert_msg(report->finding_count == 0 && report->completed, "%s", report->text);
    fw_sim_report_destroy(report);
}

/* The first and the last line of the kernel that has an arrow. */
static void marked_lines(const char *source, const char *kernel, int lines[2]) {
    char head[100];
    snprintf(head, sizeof head, "KERNEL(%s)", kernel);
    const char *start = strstr(source, head), *end = strstr(start, "\n}\n");
    int line = 1;
    lines[0] = lines[1] = 0;
    for (const char *at = source; at < end; at++) {
        line += *at == '\n';
        if (at < start || strncmp(at, "// <-", 5) != 0) continue;
        if (!lines[0]) lines[0] = line;
        lines[1] = line;
    }
}

void expect_marked_lines(const char *source, const char *kernel, const fw_sim_finding *found) {
    int lines[2];
    marked_lines(source, kernel, lines);
    int first = found->sites[0]->call_line;
    int last = found->sites[found->site_count - 1]->call_line;
    ck_assert_msg((first == lines[0] && last == lines[1]) ||
                      (first == lines[1] && last == lines[0]),
                  "expected lines %d and %d in:\n%s", lines[0], lines[1], found->text);
    ASSERT_CONTAINS(found->text, "// <-");
}
