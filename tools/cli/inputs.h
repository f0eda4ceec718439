/* `--in NAME=F.npy`, and `--in NAME=LITERAL` for an input of rank 0. */
#ifndef FW_TOOLS_CLI_INPUTS_H
#define FW_TOOLS_CLI_INPUTS_H

#include "tools/cli/command.h"

/* The graph's trial, with the given inputs in place of random ones. Their shapes set the sizes of
 * the graph's example call: they override its `call` block, and must agree with --size. */
Trial *trial_with_inputs(Context *cx, const Invocation *invocation, Graph *graph);

#endif
