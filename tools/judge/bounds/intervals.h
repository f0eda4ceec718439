/* The nodes that bound what a right back end may give for another node. */
#ifndef FW_TOOLS_JUDGE_BOUNDS_INTERVALS_H
#define FW_TOOLS_JUDGE_BOUNDS_INTERVALS_H

#include "ir/graph.h"

typedef struct {
    const Node *low, *high; /* one node if the value is exact */
} Interval;

static inline bool is_exact(Interval interval) { return interval.low == interval.high; }

/* These append to `g`. `by_node` has the intervals of the operands, and `node` is no attention. */
Interval through_node(Graph *g, const Node *node, const Interval *by_node);
Interval cast_interval(Graph *g, Interval x, DType dtype);

#endif
