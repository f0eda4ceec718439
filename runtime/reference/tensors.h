/* The ops of the reference evaluator on whole tensors. */
#ifndef FW_RUNTIME_REFERENCE_TENSORS_H
#define FW_RUNTIME_REFERENCE_TENSORS_H

#include "ir/fault.h"
#include "runtime/call/view.h"

/* A node on one call. These functions take an array of them, indexed by node id. */
typedef struct {
    View view;     /* row-major; `data` is NULL unless the elements are held */
    int64_t shift; /* SLICE and PAD: the operand's index of element 0 along the op's axis */
    View *later;   /* the op's results after the first, which the context holds */
} Value;

#define FOR_EACH_INDEX(index, view)                                       \
    for (int64_t index##_items[MAX_RANK] = {0}, *(index) = index##_items, \
                 more_ = view_elements(view) > 0;                         \
         more_; more_ = next_index((view)->rank, (view)->shape, index))

static inline const View *operand_view(const Node *node, const Value *values, uint32_t position) {
    return &values[node->operands[position]->id].view;
}

/* What a RESULT picks. */
static inline const View *picked_view(const Node *node, const Value *values) {
    return &values[node->operands[0]->id].later[node->attributes.result - 1];
}

/* Works out the node's Value, but for its data, from those of its operands. Fails with
 * FW_ERR_INTERNAL where the graph has another shape for it. */
void reference_shape(Context *cx, const Node *node, const int64_t *sizes, Value *values);

/* Each fills the data of the node's Value from that of its operands. */
void reference_pointwise(const Node *node, const Value *values);
void reference_view(const Node *node, const Value *values);
void reference_reduce(const Node *node, const Value *values);
void reference_scan(const Node *node, const Value *values);
void reference_multiply(const Node *node, const Value *values);
void reference_compound(Context *cx, const Node *node, const Value *values);
void reference_sort(Context *cx, const Node *node, const Value *values);
/* The row-major position of the first extreme element of a group, which has some. */
int64_t reference_position(const View *group, bool largest);
/* An index out of range goes in `fault`, unless that names this op or one earlier in the text. */
void reference_index(Context *cx, const Node *node, const Value *values, IndexFault *fault);

/* Between views of one shape and dtype. */
void reference_copy(const View *to, const View *from);
/* Stores the update's value into `input`, through the views of its destination. */
void reference_update(const Update *update, const Value *values, const View *input);

#endif
