/* What a fw_graph holds. */
#ifndef FW_RUNTIME_API_BUILDER_H
#define FW_RUNTIME_API_BUILDER_H

#include "ir/text/argument.h"
#include "support/table.h"

struct fw_graph {
    Context cx;
    Graph *graph;
    Arguments values;
    Table positions;     /* in `values`, by a fw_value's id */
    Arguments arguments; /* room that each op uses in turn */
};

#endif
