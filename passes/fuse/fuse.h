/* What the passes that fuse have in common, with each other and with the verdict. A node is either
 * materialized, which is to say kept in a buffer, or inlined: recomputed wherever it is used. */
#ifndef FW_PASSES_FUSE_FUSE_H
#define FW_PASSES_FUSE_FUSE_H

#include "passes/passes.h"

/* Whether its users can only read it from memory. */
static inline bool must_materialize(const Node *node) {
    OpKind kind = op_kind(node->op);
    return kind == KIND_REDUCTION || kind == KIND_SCAN || kind == KIND_PRODUCT ||
           kind == KIND_COMPOUND || kind == KIND_SORT || kind == KIND_RESULT ||
           op_scatters(node->op) || node->op == OP_SEGMENT_SET;
}

/* Whether the node takes each element of its operand many times. */
static inline bool broadcasts(const Node *node, const Node *operand) {
    return operand->shape.rank == 0 || ((op_is_pointwise(node->op) || node->op == OP_BROADCAST) &&
                                        long_rank(&operand->shape) < long_rank(&node->shape));
}

/* A cost model's answer, unless a test has asked for random ones. `question` tells them apart. */
static inline bool by_cost(const Plan *plan, uint32_t question, bool answer) {
    return plan->options.shuffle ? hash_word(hash_word(plan->options.shuffle) + question) & 1
                                 : answer;
}

/* simplify.c */

/* Builds what stands for `original` in the new graph, or gives NULL. `node` has the new operands.
 */
typedef const Node *NodeRule(void *user, Graph *graph, const Node *original, const Node *node);
/* Replaces the plan's graph, before it has buffers. `fixed` is by named size: a constant, or NULL.
 */
void rewrite_graph(Plan *plan, const Expr *fixed, NodeRule *rule, void *user);

/* routes.c */

typedef enum {
    FATE_INLINED,
    FATE_KEPT,
    FATE_GIVEN /* kept, and its operands do not matter */
} Fate;
typedef Fate Decider(void *user, const Node *node, bool must_keep);

/* Asks about each node that these results or the updates need, after all its users. */
void walk_demands(const Plan *plan, const Outputs *results, Decider *decide, void *user);

/* segment.c */

/* Finished nests, each with the stores of one shape. `groups`, by node, may divide them further. */
Nests group_stores(const Plan *plan, const Stores *stores, const uint32_t *groups);
Store store_of_update(const Plan *plan, uint32_t number);
/* Whether it is the other shape with some axes left out, or made 1. */
bool broadcasts_into(const Shape *small, const Shape *large);

#endif
