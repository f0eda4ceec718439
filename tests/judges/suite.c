/* The Check program for the back end JUDGED_BACKEND. */
#include "tests/judges/judge.h"

#include <stdlib.h>

const fw_backend judged_backend = JUDGED_BACKEND;

static void try_backend(void *argument) {
    Context *cx = argument;
    Graph *graph = parse_text(cx, "fusion probe(x: f32[4]) {\n  update x = neg(x)\n}\n");
    Trial *trial =
        trial_run(cx, trial_create(cx, graph), &(Options){.backend = judged_backend}, NULL);
    if (trial->status == FW_ERR_UNAVAILABLE) fail(cx, trial->status, "%s", trial->message);
}

Suite *test_suite(void) {
    /* Neither a CUDA context nor the CPU's threads survive a fork. */
    setenv("CK_FORK", "no", 1);
    Context cx = {0};
    fw_error error;
    fw_status status = context_protect(&cx, &error, try_backend, &cx);
    context_release(&cx);
    if (status == FW_ERR_UNAVAILABLE) skip_program(error.message);

    Suite *suite = suite_create("judges");
    add_known_faults(suite);
    add_folds(suite);
    add_random_graphs(suite);
    return suite;
}
