/* Lays out a call's temporaries. Two share memory if one's last launch is before the other's
 * first. */
#ifndef FW_RUNTIME_EXEC_WORKSPACE_H
#define FW_RUNTIME_EXEC_WORKSPACE_H

#include "passes/loops/plan.h"

/* When each temporary of a plan begins and ends. */
typedef struct Lifetimes Lifetimes;

Lifetimes *lifetimes_create(Context *cx, const Plan *plan);

/* Both of these take each temporary's size in `places`, by buffer, and leave its offset there. They
 * give the bytes in all. */
size_t workspace_share(Context *cx, const Lifetimes *lifetimes, size_t *places);
size_t workspace_spread(Context *cx, size_t *places, size_t count);

#endif
