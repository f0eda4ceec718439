/* `fusewire race`. The simulator finds races by happens-before, so one order shows most. The others
 * reach code that depends on who arrives first, such as the last block at a semaphore. */
#include "tools/cli/command.h"
#include "tools/judge/compare.h"

#include <string.h>

typedef struct {
    Context *cx;
    const Trial *start;
    fw_sim_options sim;
    bool found;
} Race;

static void try_orders(fw_program *program, void *argument) {
    static const char *const orders[] = {
        [FW_SIM_FORWARD] = "forward", [FW_SIM_REVERSE] = "reverse", [FW_SIM_SHUFFLED] = "shuffled"};
    Race *race = argument;
    Context *cx = race->cx;
    const Trial *forward = NULL;
    for (size_t order = 0; order < COUNT_OF(orders); order++) {
        race->sim.block_order = race->sim.warp_order = (fw_sim_order)order;
        const Trial *end = trial_run_program(cx, race->start, program, FW_BACKEND_SIM, &race->sim);
        if (end->status != FW_ERR_FINDING) trial_succeeded(cx, end);
        if (!forward) forward = end;
        const char *findings = end->message;
        if (end->status == FW_OK && forward->status == FW_OK) {
            Comparison comparison = compare_trials(cx, forward, end, &(Tolerance){.bitwise = true});
            if (!comparison_agrees(&comparison))
                findings = context_format(cx, "The values differ from those in forward order.\n%s",
                                          comparison_string(cx, &comparison));
        }
        printf("%s, %s order:", trial_title(cx, end), orders[order]);
        if (!*findings)
            puts(" no findings");
        else if (end != forward && strcmp(findings, forward->message) == 0)
            puts(" the same findings");
        else
            print_lines(stdout, context_format(cx, "\n%s", findings));
        race->found |= *findings != '\0';
    }
}

static ExitStatus race(Context *cx, const Invocation *invocation) {
    Options options = command_options(cx, invocation);
    options.backend = FW_BACKEND_SIM;
    const Graph *graph = command_graph(cx, invocation);
    Race state = {.cx = cx, .sim = command_sim_options(cx, invocation, graph)};
    state.start = command_trial(cx, graph);
    with_program(cx, graph, &options, try_orders, &state);
    return state.found ? EXIT_FINDING : EXIT_FINE;
}

const Command race_command = {"race", "Look for races in the compiled PTX, in the simulator", true,
                              ALLOW(UNGUARDED) | ALLOW(STEP_LIMIT) | ALLOW(SEED), race};
