/* Records a graph and one call as a `.fw` file. */
#ifndef FW_RUNTIME_API_RECORD_H
#define FW_RUNTIME_API_RECORD_H

#include "ir/graph.h"
#include "runtime/api/options.h"

/* A parsed copy of `graph` whose example call spells out every size. It has the sizes, scalars,
 * strides, alignments and shared storages of `call`, or with NULL those of the graph's own example.
 * It reads no tensor's elements, and unwinds if the inputs do not fit the graph. */
Graph *record_call(Context *cx, const Graph *graph, const fw_call *call);

/* The graph and its `call` block, under comments that say how to run it, and what the block leaves
 * out of `call`, which may be NULL. */
void record_print(Text *text, const Graph *recorded, const Options *options, const fw_call *call);

/* If `error` holds an internal error, saves the call and adds the file's path to the message. A
 * process saves at most 100. It never unwinds. `call` and `error` may be NULL. */
void record_internal_error(const Graph *graph, const Options *options, const fw_call *call,
                           fw_error *error);

#endif
