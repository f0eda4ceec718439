#include "runtime/reference/attention.h"

#include <float.h>
#include <math.h>

static Scalar element(const View *view, const int64_t *index) {
    return scalar_load(view->dtype, view_at(view, index));
}

static int64_t row_count(const View *q) { return q->shape[0] * q->shape[1] * q->shape[2]; }

/* Copies `count` rows of a tensor of rank 4, from the one at `first`. */
static void load_rows(const View *tensor, const int64_t *first, int64_t count, double *to) {
    int64_t index[4] = {first[0], first[1]};
    for (index[2] = first[2]; index[2] < first[2] + count; index[2]++)
        for (index[3] = 0; index[3] < tensor->shape[3]; index[3]++)
            *to++ = element(tensor, index).f;
}

AttentionRow attention_rows(Context *cx, const Node *node, const View *operands) {
    AttentionRow row = {node,
                        operands,
                        operands[ATTENTION_Q].shape[3],
                        operands[ATTENTION_V].shape[3],
                        node->attributes.scale,
                        .position = -1};
    if (!node->attributes.has_scale) row.scale = row.depth > 0 ? 1 / sqrt((double)row.depth) : 1;
    if (row_count(&operands[ATTENTION_Q]) == 0) return row;
    size_t keys = (size_t)operands[ATTENTION_K].shape[2];
    row.q = NEW_ARRAY(cx, double, (size_t)row.depth);
    row.k = NEW_ARRAY(cx, double, (size_t)row.depth *keys);
    row.v = NEW_ARRAY(cx, double, (size_t)row.width *keys);
    row.scores = NEW_ARRAY(cx, double, keys);
    row.result = NEW_ARRAY(cx, double, (size_t)row.width);
    return row;
}

static void load_group(AttentionRow *row) {
    const View *operands = row->operands;
    int64_t queries = operands[ATTENTION_Q].shape[2];
    row->length = operands[ATTENTION_K].shape[2];
    if (row->node->attributes.has_lengths) {
        int64_t given = element(&operands[ATTENTION_V + 1], row->index).i;
        if (given < row->length) row->length = given > 0 ? given : 0;
    }
    bool is_cut = row->node->attributes.causal == CAUSAL_TOP_LEFT && queries < row->length;
    row->keys = is_cut ? queries : row->length;
    const int64_t first[] = {row->index[0], row->key_head, 0};
    load_rows(&operands[ATTENTION_K], first, row->keys, row->k);
    load_rows(&operands[ATTENTION_V], first, row->keys, row->v);
}

static double score(const AttentionRow *row, int64_t key) {
    const Node *node = row->node;
    int64_t query = row->index[2], queries = row->operands[ATTENTION_Q].shape[2];
    if (node->attributes.causal == CAUSAL_TOP_LEFT && key > query) return -INFINITY;
    if (node->attributes.causal == CAUSAL_BOTTOM_RIGHT && key > query + row->length - queries)
        return -INFINITY;
    double bias = 0, product = 0;
    if (node->attributes.has_mask) {
        const View *mask = &row->operands[node->operand_count - 1];
        Scalar given = element(mask, (const int64_t[]){row->index[0], row->index[1], query, key});
        if (mask->dtype != DTYPE_BOOL)
            bias = given.f;
        else if (!given.i)
            return -INFINITY;
    }
    for (int64_t d = 0; d < row->depth; d++) product += row->q[d] * row->k[key * row->depth + d];
    return product * row->scale + bias;
}

static void attend(AttentionRow *row) {
    row->peak = -INFINITY;
    for (int64_t key = 0; key < row->keys; key++) {
        double own = row->scores[key] = score(row, key);
        if (own > row->peak || isnan(own)) row->peak = own;
    }
    double total = 0;
    for (int64_t d = 0; d < row->width; d++) row->result[d] = 0;
    for (int64_t key = 0; key < row->keys; key++) {
        if (row->scores[key] == -INFINITY) continue;
        /* No weight underflows to 0, which would make NaN of an infinite value. */
        double weight = exp(row->scores[key] - row->peak);
        if (weight == 0) weight = DBL_TRUE_MIN;
        total += weight;
        for (int64_t d = 0; d < row->width; d++)
            row->result[d] += weight * row->v[key * row->width + d];
    }
    for (int64_t d = 0; total != 0 && d < row->width; d++) row->result[d] /= total;
    row->lse = row->peak + log(total);
}

bool attention_next_row(AttentionRow *row) {
    const View *q = &row->operands[ATTENTION_Q];
    if (++row->position >= row_count(q)) return false;
    if (row->position > 0) next_index(3, q->shape, row->index);
    int64_t group = q->shape[1] / row->operands[ATTENTION_K].shape[1];
    row->key_head = row->index[1] / group;
    row->starts_group = row->index[1] % group == 0 && row->index[2] == 0;
    if (row->starts_group) load_group(row);
    load_rows(q, row->index, 1, row->q);
    attend(row);
    return true;
}

void reference_attend(Context *cx, const Node *node, const View *operands, const View *result,
                      const View *lse) {
    for (AttentionRow row = attention_rows(cx, node, operands); attention_next_row(&row);) {
        scalar_store(lse->dtype, (Scalar){.f = row.lse}, view_at(lse, row.index));
        int64_t index[4] = {row.index[0], row.index[1], row.index[2]};
        for (; index[3] < row.width; index[3]++)
            scalar_store(result->dtype, (Scalar){.f = row.result[index[3]]},
                         view_at(result, index));
    }
}
