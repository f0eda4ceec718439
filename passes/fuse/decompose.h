/* Writes a compound op in ordinary ones, which every target can run. */
#ifndef FW_PASSES_FUSE_DECOMPOSE_H
#define FW_PASSES_FUSE_DECOMPOSE_H

#include "ir/graph.h"

/* Gives all the results of `node`, whose operands are in `graph`, though it need not be. Only
 * materialized values read the operands, so that all those reads come before the kernels that store
 * updates. The results are materialized too, as an intrinsic's are. */
Results decompose(Graph *graph, const Node *node);

#endif
