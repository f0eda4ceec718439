/* Weighs keeping a value in memory against recomputing it in each nest that uses it. */
#ifndef FW_PASSES_FUSE_TRAFFIC_H
#define FW_PASSES_FUSE_TRAFFIC_H

#include "passes/fuse/fuse.h"

typedef struct Traffic Traffic;

/* `kept` is by node. The caller fills it in, from the last node to the first. */
Traffic *traffic_begin(const Plan *plan, const bool *kept);
/* Once all the node's users are settled. */
bool is_worth_keeping(Traffic *traffic, const Node *node);
/* Once it is decided whether the node is kept. */
void traffic_settle(Traffic *traffic, const Node *node);

#endif
