/* Times on the host. */
#ifndef FW_TOOLS_JUDGE_STOPWATCH_H
#define FW_TOOLS_JUDGE_STOPWATCH_H

#include <stddef.h>

/* On a clock that never steps back. */
double seconds_now(void);
/* Of an odd count of values, which it sorts. */
double median(double *values, size_t count);

#endif
