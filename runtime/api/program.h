/* The inner side of the public API, for the tools and the tests. */
#ifndef FW_RUNTIME_API_PROGRAM_H
#define FW_RUNTIME_API_PROGRAM_H

#include "passes/loops/plan.h"
#include "runtime/api/options.h"
#include "runtime/exec/executable.h"

/* fw_compile, fw_check and fw_emit, on a Graph. */
fw_status program_create(const Graph *graph, const Options *options, fw_program **program,
                         fw_error *error);
fw_status report_create(const Graph *graph, const Options *options, const fw_call *call,
                        fw_report **report, fw_error *error);
fw_status listing_create(const Graph *graph, const Options *options, const fw_call *call,
                         const char *stage, char **text, fw_error *error);

/* The plan for `call`, or for the example call, without running it or loading code. A rejected
 * hazard is left in its verdicts, and its kernels are then as unguarded. `graph` must come from
 * graph_parse or graph_snapshot. The plan lives in `cx`. */
Plan *plan_for_call(Context *cx, const Graph *graph, const Options *options, const fw_call *call);

/* The last executable that a call needed made. There must be one, and no call may be under way. */
const Executable *program_newest_executable(const fw_program *program);
/* How many plans a program has made, and how many kernels it has compiled for them. */
void program_statistics(fw_program *program, size_t *plans, size_t *kernels);

#endif
