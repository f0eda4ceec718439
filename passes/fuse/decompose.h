/* Writes a compound op in ordinary ones, which every target can run. */
#ifndef FW_PASSES_FUSE_DECOMPOSE_H
#define FW_PASSES_FUSE_DECOMPOSE_H

#include "ir/graph.h"

/* The operands of `node` are in `graph`, though it need not be, and it is no LSE. Gives its result,
 * and sets `*second` if the op can have another. Only values that need a home read the operands, so
 * that all those reads come before the kernels that store updates. The results need homes too, as
 * an intrinsic's do. */
const Node *decompose(Graph *graph, const Node *node, const Node **second);

#endif
