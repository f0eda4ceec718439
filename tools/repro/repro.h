/* Reproducers: one file that repeats a call. */
#ifndef FW_TOOLS_REPRO_REPRO_H
#define FW_TOOLS_REPRO_REPRO_H

#include "runtime/api/program.h"
#include "runtime/api/record.h"

/* fw_repro, on a Graph. Whether it is unguarded is in `options`. */
void repro_print(Text *text, const Graph *graph, const Options *options, const fw_call *call,
                 const fw_repro_options *request);

/* The other formats, of a graph from record_call. */
void repro_print_cuda(Text *text, const Graph *recorded, const Options *options);
void repro_print_python(Text *text, const Graph *recorded, const Options *options);

#endif
