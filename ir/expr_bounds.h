/* Between expr.c and expr_bounds.c. */
#ifndef FW_IR_EXPR_BOUNDS_H
#define FW_IR_EXPR_BOUNDS_H

#include "ir/expr.h"

/* Fills in `low` and `high` from the operands'. */
void expr_set_bounds(struct ExprNode *node);

#endif
