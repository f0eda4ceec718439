/* `fusewire repro` */
#include "tools/repro/repro.h"

#include "tools/cli/command.h"

static void show_progress(void *user, const char *line) {
    (void)user;
    print_lines(stderr, line);
}

static ExitStatus repro(Context *cx, const Invocation *invocation) {
    Options options = command_options(cx, invocation);
    fw_repro_options request = {.format = flag_value(invocation, FLAG_FORMAT),
                                .flags = flag_value(invocation, FLAG_REDUCE) ? FW_REPRO_REDUCE : 0,
                                .progress = show_progress};
    Text text = {.cx = cx};
    repro_print(&text, command_graph(cx, invocation), &options, NULL, &request);
    print_lines(stdout, text_string(&text));
    return EXIT_FINE;
}

const Command repro_command = {
    "repro", "Print one file that reproduces a call", true,
    ALLOW(FORMAT) | ALLOW(REDUCE) | ALLOW(UNGUARDED) | ALLOW(DEVICE) | ALLOW(SEED), repro};
