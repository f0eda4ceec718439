/* What is wrong with a graph's example call, in a form that a smaller graph can be tested for. */
#ifndef FW_TOOLS_REPRO_FINDING_H
#define FW_TOOLS_REPRO_FINDING_H

#include "runtime/api/program.h"

typedef enum {
    FINDING_NONE,
    FINDING_HAZARD,
    FINDING_SIMULATOR, /* a race, or another of the simulator's findings */
    FINDING_MISMATCH,
    FINDING_INTERNAL
} FindingKind;

typedef struct {
    FindingKind kind;
    Options options; /* with the back end that shows it */
    /* A hazard's target, the simulator's name for its finding, or an error's words. */
    const char *detail;
    const char *hazard; /* the target of a hazard that explains it, or NULL */
    bool proved;        /* that hazard has a witness */
    bool races;         /* and is large enough for two threads to share it */
} Finding;

/* A fault in a run comes before a hazard, which a repair may have dealt with. */
Finding finding_search(Context *cx, const Graph *graph, const Options *options);
/* Unwinds if the graph's call is invalid. */
bool finding_recurs(Context *cx, const Finding *finding, const Graph *graph);
const char *finding_string(Context *cx, const Finding *finding);

#endif
