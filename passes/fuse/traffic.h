/* Weighs keeping a value in memory against recomputing it in each nest that uses it. */
#ifndef FW_PASSES_FUSE_TRAFFIC_H
#define FW_PASSES_FUSE_TRAFFIC_H

#include "passes/passes.h"

typedef struct Traffic Traffic;

/* `kept` is by node. The caller fills it in, from the last node to the first. */
Traffic *traffic_begin(const Plan *plan, const bool *kept);
/* Once all the node's users are settled. */
bool is_worth_keeping(Traffic *traffic, const Node *node);
/* Once it is decided whether the node is kept. */
void traffic_settle(Traffic *traffic, const Node *node);

/* Whether its users can only read it from memory. */
static inline bool must_materialize(const Node *node) {
    OpKind kind = op_kind(node->op);
    return kind == KIND_REDUCTION || kind == KIND_PRODUCT || kind == KIND_COMPOUND ||
           kind == KIND_RESULT || op_scatters(node->op) || node->op == OP_SEGMENT_SET;
}

#endif
