/* The commands, one to a file, and what they share. main.c lists them. */
#ifndef FW_TOOLS_CLI_COMMAND_H
#define FW_TOOLS_CLI_COMMAND_H

#include "tools/cli/flags.h"
#include "tools/judge/trial.h"

#include <stdio.h>

extern const Command run_command, check_command, emit_command, race_command, repro_command,
    bench_command, doctor_command;

/* Parses the file, and puts --size and --seed into its example call. */
Graph *command_graph(Context *cx, const Invocation *invocation);
/* As trial_create, but it first refuses sizes that cannot fit in memory. Linux would promise that
 * memory, and kill the process once it was used. */
Trial *command_trial(Context *cx, const Graph *graph);
/* From --device, --arch, --tmem, --on-hazard, --repair, --reduction, --unguarded and --no-hoist. */
Options command_options(Context *cx, const Invocation *invocation);
/* From --step-limit, in forward order. */
fw_sim_options command_sim_options(Context *cx, const Invocation *invocation, const Graph *graph);

/* Compiles the graph for the body, which may unwind. */
void with_program(Context *cx, const Graph *graph, const Options *options,
                  void (*body)(fw_program *program, void *user), void *user);

/* Like "softmax (M = 4, N = 8)". */
const char *trial_title(Context *cx, const Trial *trial);
/* Prints the text, and a newline unless it is empty or ends with one. */
void print_lines(FILE *stream, const char *text);

#endif
