/* Fuzzes the parser of `.fw` files, and with what it accepts the printer and the planner. */
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fw_graph *graph;
    fw_error error;
    if (succeeded(fw_graph_parse((const char *)data, size, NULL, &graph, &error), &error))
        examine_graph(graph, false, size);
    else
        EXPECT(!graph && error.line > 0, "%s", error.message);
    fw_graph_destroy(graph);
    return 0;
}
