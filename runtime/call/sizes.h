/* What a graph demands of its sizes, in a form that each call can check quickly. */
#ifndef FW_RUNTIME_CALL_SIZES_H
#define FW_RUNTIME_CALL_SIZES_H

#include "ir/index/tape.h"
#include "runtime/call/view.h"

typedef struct {
    const Node *node; /* the first of this shape */
    uint32_t slots[MAX_RANK];
} ShapeSlots;

/* It only reads the graph, so threads may share both. */
typedef struct {
    const Graph *graph;
    Tape tape;
    VEC(ShapeSlots) shapes;
    uint32_t *shape_of;    /* by node */
    uint32_t *constraints; /* two slots for each */
} SizeRules;

SizeRules *size_rules_create(Context *cx, const Graph *graph);

/* The rules' expressions for some sizes. */
typedef struct {
    const SizeRules *rules;
    int64_t *slots;
    bool overflowed;
} SizeValues;

SizeValues sizes_evaluate(Context *cx, const SizeRules *rules, const int64_t *sizes);
/* The left side of a constraint less its right side, kept within 64 bits. */
int64_t constraint_slack(const SizeValues *values, uint32_t constraint);
bool constraint_holds(const SizeValues *values, uint32_t constraint);
/* The elements of the largest value; INT64_MAX if there are too many to count. */
int64_t largest_value(const SizeValues *values);
/* Fails with FW_ERR_INVALID, pointing at the op, unless all is well. */
void sizes_require_valid(Context *cx, const SizeValues *values, const int64_t *sizes);
static inline int64_t node_extent(const SizeValues *values, const Node *node, int axis) {
    const SizeRules *rules = values->rules;
    return values->slots[rules->shapes.items[rules->shape_of[node->id]].slots[axis]];
}
/* Row-major, with NULL data. */
View view_of_node(const SizeValues *values, const Node *node);

/* Like "M = 4, N = 8". */
const char *sizes_string(Context *cx, const Graph *graph, const int64_t *sizes);

#endif
