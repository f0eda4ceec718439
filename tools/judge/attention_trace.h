/* Traces the elements of a result back to the rows of the attention that they come from. */
#ifndef FW_TOOLS_JUDGE_ATTENTION_TRACE_H
#define FW_TOOLS_JUDGE_ATTENTION_TRACE_H

#include "tools/judge/trial.h"

typedef struct {
    const Node *attention; /* NULL if the product does not come from one */
    int64_t shape[3];      /* its batch entries, heads and rows */
    bool *marked;          /* for each of those rows, in row-major order */
} TracedRows;

/* `marked` has a flag for each element of the product. The trace goes through pointwise ops,
 * permutes, reshapes and slices. */
TracedRows trace_attention_rows(Context *cx, const Graph *graph, const int64_t *sizes,
                                Product product, const bool *marked);

#endif
