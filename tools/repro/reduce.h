/* Shrinks a graph and its example call while they keep some property. */
#ifndef FW_TOOLS_REPRO_REDUCE_H
#define FW_TOOLS_REPRO_REDUCE_H

#include "ir/graph.h"

typedef struct {
    /* To unwind is to say no. `cx` lasts for one candidate. */
    bool (*keeps)(Context *cx, const Graph *candidate, void *user);
    void *user;
    void (*progress)(void *user, const char *line); /* may be NULL */
    void *progress_user;
} Reducer;

/* `recorded` comes from record_call, and so does the result. No single edit shrinks that further.
 */
const Graph *reduce(Context *cx, const Graph *recorded, const Reducer *reducer);

#endif
