/* `fusewire emit` */
#include "tools/cli/command.h"

#include <stdlib.h>

static ExitStatus emit(Context *cx, const Invocation *invocation) {
    const char *stage = flag_value(invocation, FLAG_STAGE);
    const char *pass = flag_value(invocation, FLAG_AFTER);
    if (!stage == !pass)
        fail(cx, FW_ERR_INVALID,
             "emit needs --stage or --after, and not both; see `fusewire emit --help`");
    if (pass) stage = context_format(cx, "after %s", pass);
    Options options = command_options(cx, invocation);
    const Graph *graph = command_graph(cx, invocation);
    char *text;
    fail_unless_ok(cx, listing_create(graph, &options, NULL, stage, &text, cx->error));
    print_lines(stdout, text);
    free(text);
    return EXIT_FINE;
}

const Command emit_command = {"emit", "Print one stage of the compiler", true,
                              ALLOW(STAGE) | ALLOW(AFTER) | ALLOW(NO_HOIST) | ALLOW(DEVICE), emit};
