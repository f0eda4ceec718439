/* One use of an op, whose arguments are taken one by one as its operands and attributes. */
#ifndef FW_IR_TEXT_OP_CALL_H
#define FW_IR_TEXT_OP_CALL_H

#include "ir/text/argument.h"

typedef struct {
    Graph *graph;
    const char *name;
    Op op;
    Span span;
    const Arguments *arguments;
    bool *taken; /* by argument */
    uint32_t next_position;
    bool first_only;                      /* it leaves out the op's later results */
    const Node *more[FW_MAX_RESULTS - 1]; /* the results after the first */
} OpCall;

/* The next operand, which may be named instead if `keyword` is not NULL. The optional forms give
 * NULL for an argument that is not there, and the required ones fail. */
const Argument *optional_operand(OpCall *call, const char *keyword);
const Argument *required_operand(OpCall *call, const char *keyword);
const Node *tensor_operand(OpCall *call);

const Argument *optional_attribute(OpCall *call, const char *keyword);
const Argument *required_attribute(OpCall *call, const char *keyword);
bool flag_attribute(OpCall *call, const char *keyword);
DType dtype_attribute(OpCall *call, DType otherwise);
/* Reads a distinct axis below `rank` for each axis of `x`. */
void axis_order_attribute(OpCall *call, const char *keyword, const Node *x, int rank, int8_t *dims);

/* Leaves an extent of -1 as NULL, at most `most_open` times. */
Shape shape_from_list(OpCall *call, const Argument *list, int most_open);
/* Reads distinct axes into `order`, if that is not NULL. One integer stands for a list of it. */
Axes axes_from_list(OpCall *call, const Argument *list, int rank, int8_t *order);

/* Fails if an argument was not taken. */
void refuse_leftovers(const OpCall *call);

#endif
