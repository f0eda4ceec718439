/* Attention by its definition, a row at a time, in f64. */
#ifndef FW_RUNTIME_REFERENCE_ATTENTION_H
#define FW_RUNTIME_REFERENCE_ATTENTION_H

#include "runtime/call/view.h"

/* A walk over the rows of one call. Matrices are row-major. */
typedef struct {
    const Node *node;
    const View *operands;
    int64_t depth, width; /* D and Dv */
    double scale;

    int64_t position; /* of this row, among all */
    int64_t index[4]; /* its batch entry, head and query, and then 0 */
    int64_t key_head;
    bool starts_group; /* the row before had other keys */
    int64_t length;    /* of its sequence */
    int64_t keys;      /* those that may affect any row of the sequence */
    double *q, *k, *v; /* the query, and that many keys and values */
    double *scores;    /* for each of those keys; -inf if the row does not see it */
    double peak;       /* the highest score, or NaN if any is */
    double *result, lse;
} AttentionRow;

/* `operands` are those of `node`, and have any strides. */
AttentionRow attention_rows(Context *cx, const Node *node, const View *operands);
/* Moves to the first row or the next, and works it out. Gives false if there is none. */
bool attention_next_row(AttentionRow *row);

void reference_attend(Context *cx, const Node *node, const View *operands, const View *result,
                      const View *lse);

#endif
