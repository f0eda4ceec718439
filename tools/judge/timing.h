/* Times a program. One pass calls it on each of many copies of the arguments, so that no call finds
 * its data in a cache. On a GPU the pass is one CUDA graph. */
#ifndef FW_TOOLS_JUDGE_TIMING_H
#define FW_TOOLS_JUDGE_TIMING_H

#include "tools/judge/trial.h"

typedef struct {
    double seconds; /* for one call, in the median of 15 passes */
    size_t copies;
} Timing;

/* `backend` is the program's: FW_BACKEND_CUDA or FW_BACKEND_CPU. */
Timing time_program(Context *cx, const Trial *start, fw_program *program, fw_backend backend);

#endif
