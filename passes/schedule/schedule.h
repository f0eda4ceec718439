/* The schedules. Each fills in part->schedule, whose loop order is already chosen. */
#ifndef FW_PASSES_SCHEDULE_SCHEDULE_H
#define FW_PASSES_SCHEDULE_SCHEDULE_H

#include "passes/passes.h"

enum { WARP_THREADS = 32, GPU_THREADS = 512 };

void schedule_pointwise(Plan *plan, Part *part, int threads);
void schedule_reduction(Plan *plan, Part *part, int threads);

#endif
