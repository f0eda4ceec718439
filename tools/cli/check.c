/* `fusewire check` */
#include "tools/cli/command.h"

static ExitStatus check(Context *cx, const Invocation *invocation) {
    Options options = command_options(cx, invocation);
    const Graph *graph = command_graph(cx, invocation);
    fw_report *report;
    fail_unless_ok(cx, report_create(graph, &options, NULL, &report, cx->error));
    bool rejected = report->rejected_count > 0;
    if (flag_value(invocation, FLAG_JSON))
        print_lines(stdout, report->json);
    else
        print_lines(rejected ? stderr : stdout, report->text);
    fw_report_destroy(report);
    return rejected ? EXIT_FINDING : EXIT_FINE;
}

const Command check_command = {"check", "Give the verdict on each update, with no GPU and no data",
                               true, ALLOW(JSON) | ALLOW(DEVICE), check};
