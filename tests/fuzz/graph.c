/* What must hold of any graph, parsed or built. */
#include "tests/fuzz/fuzz.h"

static void expect_same_arguments(const fw_graph *graph, const fw_graph *copy) {
    EXPECT(fw_graph_input_count(copy) == fw_graph_input_count(graph) &&
               fw_graph_output_count(copy) == fw_graph_output_count(graph),
           "the copy has other arguments");
    for (size_t i = 0; i < fw_graph_input_count(graph); i++)
        EXPECT(fw_graph_input_role(copy, i, NULL) == fw_graph_input_role(graph, i, NULL),
               "input %zu has another role", i);
}

/* The lines of the call block may come in another order, since `[B + A]` prints as `[A + B]`. */
static bool same_text(const char *text, const char *again) {
    const char *line = strstr(text, "\ncall {\n");
    if (!line) return strcmp(text, again) == 0;
    size_t start = (size_t)(line - text), length = strlen(text);
    if (strlen(again) != length || memcmp(text, again, start) != 0) return false;
    for (const char *end; (end = strchr(line + 1, '\n')); line = end)
        if (!memmem(again + start, length - start, line, (size_t)(end + 1 - line))) return false;
    return true;
}

static void print_and_parse(const fw_graph *graph, bool built) {
    fw_error error;
    char *text, *again;
    if (!succeeded(fw_graph_print(graph, &text, &error), &error)) {
        EXPECT(strstr(error.message, "the limit"), "%s", error.message);
        return;
    }
    fw_graph *copy;
    if (succeeded(fw_graph_parse(text, strlen(text), NULL, &copy, &error), &error)) {
        expect_same_arguments(graph, copy);
        EXPECT(fw_graph_print(copy, &again, &error) == FW_OK, "%s", error.message);
        EXPECT(same_text(text, again), "%s\nbecame\n%s", text, again);
        fw_text_free(again);
        fw_graph_destroy(copy);
    } else {
        EXPECT(built && strstr(error.message, "does not follow from the inputs"), "%s\nin\n%s",
               error.message, text);
    }
    fw_text_free(text);
}

static void check(const fw_graph *graph, size_t variant) {
    static const fw_options variants[] = {
        {sizeof(fw_options), .backend = FW_BACKEND_SIM, .arch = "sm_90a"},
        {sizeof(fw_options), .backend = FW_BACKEND_SIM, .arch = "sm_100a", .tmem = "on"},
        {sizeof(fw_options), FW_ON_HAZARD_REJECT, .backend = FW_BACKEND_SIM, .arch = "sm_80"},
        {sizeof(fw_options), .backend = FW_BACKEND_CPU},
    };
    const fw_options *options = &variants[variant % (sizeof variants / sizeof *variants)];
    fw_error error;
    fw_report *report;
    fw_status status = fw_check(graph, options, NULL, &report, &error);
    if (status == FW_ERR_ALIAS || !succeeded(status, &error)) return;
    size_t rejected = 0;
    for (size_t i = 0; i < report->update_count; i++)
        rejected += report->updates[i]->verdict == FW_VERDICT_REJECTED;
    EXPECT(rejected == report->rejected_count &&
               (rejected == 0 || options->on_hazard == FW_ON_HAZARD_REJECT),
           "%s", report->text);
    fw_report_destroy(report);
}

void examine_graph(const fw_graph *graph, bool built, size_t variant) {
    print_and_parse(graph, built);
    check(graph, variant);
}
