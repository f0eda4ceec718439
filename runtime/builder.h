/* What a fw_graph holds. */
#ifndef FW_RUNTIME_BUILDER_H
#define FW_RUNTIME_BUILDER_H

#include "ir/argument.h"

struct fw_graph {
    Context cx;
    Graph *graph;
    Arguments values;    /* a fw_value's id is its position here, plus 1 */
    Arguments arguments; /* room that each op uses in turn */
};

#endif
