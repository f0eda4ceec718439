/* Times the counter fusion on a GPU with its semaphore and without, in turns.
 *
 * usage: build/bench_counter [N]... */
#include "tools/judge/compare.h"
#include "tools/judge/timing.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 3 };

extern const char counter_axpy[];

typedef struct {
    Context cx;
    int64_t size;
    fw_program *guarded, *unguarded;
} Bench;

static void measure(void *argument) {
    Bench *bench = argument;
    Context *cx = &bench->cx;
    Graph *graph = graph_parse(cx, counter_axpy, strlen(counter_axpy), "counter_axpy.fw");
    graph_set_example_size(graph, "N", bench->size, (Span){0, 0});
    Options options = {.backend = FW_BACKEND_CUDA};
    fail_unless_ok(cx, program_create(graph, &options, &bench->guarded, cx->error));
    options.plan.unguarded = true;
    fail_unless_ok(cx, program_create(graph, &options, &bench->unguarded, cx->error));

    const Trial *start = trial_create(cx, graph);
    const Trial *end =
        trial_succeeded(cx, trial_run_program(cx, start, bench->guarded, FW_BACKEND_CUDA, NULL));
    Comparison comparison =
        compare_trials(cx, trial_succeeded(cx, trial_run_reference(cx, start)), end, NULL);
    if (!comparison_agrees(&comparison))
        fail(cx, FW_ERR_FINDING, "%s", comparison_string(cx, &comparison));

    for (int round = 0; round < ROUNDS; round++) {
        double guarded = time_program(cx, start, bench->guarded, FW_BACKEND_CUDA).seconds;
        double unguarded = time_program(cx, start, bench->unguarded, FW_BACKEND_CUDA).seconds;
        printf("N = %" PRId64 ": %.2f us (%.0f GB/s), unguarded %.2f us, ratio %.3f\n", bench->size,
               guarded * 1e6, 12e-9 * (double)bench->size / guarded, unguarded * 1e6,
               guarded / unguarded);
    }
}

static bool run(const char *size) {
    char *end;
    Bench bench = {.size = strtoll(size, &end, 10)};
    fw_error error = {.message = "usage: bench_counter [N]..."};
    bool fine = *size && !*end && context_protect(&bench.cx, &error, measure, &bench) == FW_OK;
    if (!fine) fprintf(stderr, "%s\n", error.message);
    fw_program_destroy(bench.guarded);
    fw_program_destroy(bench.unguarded);
    context_release(&bench.cx);
    return fine;
}

int main(int count, char **words) {
    if (count == 1) return run("4194304") && run("67108864") ? EXIT_SUCCESS : EXIT_FAILURE;
    for (int i = 1; i < count; i++)
        if (!run(words[i])) return EXIT_FAILURE;
    return EXIT_SUCCESS;
}
