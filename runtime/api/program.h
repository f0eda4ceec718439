/* The inner side of the public API, for the tools and the tests. */
#ifndef FW_RUNTIME_API_PROGRAM_H
#define FW_RUNTIME_API_PROGRAM_H

#include "passes/loops/plan.h"

typedef enum { GATE_AUTO, GATE_ON, GATE_OFF } Gate;

/* fw_options, checked, with the switches that only tools may set. */
typedef struct {
    fw_backend backend;
    char arch[16]; /* empty for the default */
    PlanOptions plan;
    bool no_rescue; /* an internal error saves no reproducer */
    Gate tmem;
} Options;

/* `given` may be NULL. */
fw_status options_read(const fw_options *given, Options *options, fw_error *error);

/* fw_compile, fw_check and fw_emit, on a Graph. */
fw_status program_create(const Graph *graph, const Options *options, fw_program **program,
                         fw_error *error);
fw_status report_create(const Graph *graph, const Options *options, const fw_call *call,
                        fw_report **report, fw_error *error);
fw_status listing_create(const Graph *graph, const Options *options, const fw_call *call,
                         const char *stage, char **text, fw_error *error);

/* As --device spells them. The list ends with NULL. */
extern const char *const backend_names[];
static inline const char *backend_name(fw_backend backend) { return backend_names[backend]; }

/* As --reduction spells them, and NULL for REMEDY_CHEAPEST. */
extern const char *const remedy_names[];

/* As --tmem spells them. The list ends with NULL. */
extern const char *const gate_names[];

/* What `auto` means where no tensor decides: CUDA if it is usable, and otherwise the CPU. */
fw_backend default_backend(void);

/* The plan for `call`, or for the example call, without running it or loading code. A rejected
 * hazard is left in its verdicts, and its kernels are then as unguarded. `graph` must come from
 * graph_parse or graph_snapshot. The plan lives in `cx`. */
Plan *plan_for_call(Context *cx, const Graph *graph, const Options *options, const fw_call *call);

/* The last plan that a call needed made. There must be one, and no call may be under way. */
const Plan *program_newest_plan(const fw_program *program);
/* How many plans a program has made, and how many kernels it has compiled for them. */
void program_statistics(fw_program *program, size_t *plans, size_t *kernels);

#endif
