/* What a right attention kernel may give, on given data. */
#ifndef FW_TOOLS_JUDGE_BOUNDS_ATTENTION_BOUNDS_H
#define FW_TOOLS_JUDGE_BOUNDS_ATTENTION_BOUNDS_H

#include "runtime/call/view.h"

typedef struct {
    View low, high;
} ViewRange;

/* `operands` are what the reference has for those of `node`, and `ranges` what a device may have.
 * Fills `result` and `lse`, which are dense and f64, with the bounds before the last rounding. Both
 * bounds are NaN where the device may give NaN, or where nothing is known. */
void bound_attention(Context *cx, const Node *node, const View *operands, const ViewRange *ranges,
                     const ViewRange *result, const ViewRange *lse);

#endif
