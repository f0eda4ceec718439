/* The reference's matrix products, and its compound ops. */
#include "ir/index/tape.h"
#include "runtime/reference/attention.h"
#include "runtime/reference/tensors.h"

#include <string.h>

/* The operands have one dtype, which need not be the result's. `bias` may be NULL. */
static void multiply(const View *a, const View *b, const View *bias, const View *result) {
    DType dtype = a->dtype;
    int last = result->rank - 1;
    bool floating = dtype_is(dtype, CLASS_FLOAT);
    FOR_EACH_INDEX (index, result) {
        int64_t in_a[MAX_RANK], in_b[MAX_RANK];
        memcpy(in_a, index, sizeof in_a);
        memcpy(in_b, index, sizeof in_b);
        Scalar start = bias ? scalar_load(dtype, view_at(bias, &index[last])) : (Scalar){0};
        long double total = floating ? start.f : 0;
        uint64_t wrapping = (uint64_t)start.i;
        for (int64_t k = 0; k < a->shape[last]; k++) {
            in_a[last] = in_b[last - 1] = k;
            Scalar x = scalar_load(dtype, view_at(a, in_a)),
                   y = scalar_load(dtype, view_at(b, in_b));
            if (floating)
                total += (long double)x.f * y.f;
            else
                wrapping += (uint64_t)x.i * (uint64_t)y.i;
        }
        Scalar sum = floating ? (Scalar){.f = (double)total} : (Scalar){.i = (int64_t)wrapping};
        scalar_store(result->dtype, sum, view_at(result, index));
    }
}

void reference_multiply(const Node *node, const Value *values) {
    multiply(operand_view(node, values, 0), operand_view(node, values, 1),
             node->operand_count > 2 ? operand_view(node, values, 2) : NULL,
             &values[node->id].view);
}

/* Takes one row of q at a time, so that only one row of the middle product is ever held. */
static void chain(Context *cx, const View *q, const View *k, const View *v, const View *result) {
    int row = result->rank - 2, column = row + 1;
    if (view_elements(result) == 0) return;
    int64_t keys = k->shape[row], depth = k->shape[column];
    double *middle = NEW_ARRAY(cx, double, (size_t)keys);
    View rows = *result;
    rows.shape[column] = 1;
    FOR_EACH_INDEX (index, &rows) {
        int64_t own[MAX_RANK], other[MAX_RANK];
        memcpy(own, index, sizeof own);
        memcpy(other, index, sizeof other);
        for (other[row] = 0; other[row] < keys; other[row]++) {
            long double total = 0;
            for (int64_t d = 0; d < depth; d++) {
                own[column] = other[column] = d;
                total += (long double)scalar_load(q->dtype, view_at(q, own)).f *
                         scalar_load(k->dtype, view_at(k, other)).f;
            }
            middle[other[row]] = scalar_fit(q->dtype, (Scalar){.f = (float)total}).f;
        }
        for (int64_t d = 0; d < result->shape[column]; d++) {
            long double total = 0;
            own[column] = other[column] = d;
            for (other[row] = 0; other[row] < keys; other[row]++)
                total +=
                    (long double)middle[other[row]] * scalar_load(v->dtype, view_at(v, other)).f;
            scalar_store(result->dtype, (Scalar){.f = (double)total}, view_at(result, own));
        }
    }
}

void reference_compound(Context *cx, const Node *node, const Value *values) {
    const View *result = &values[node->id].view;
    View *later = values[node->id].later;
    for (uint32_t k = 0; k + 1 < op_result_count(node->op); k++) {
        view_make_row_major(&later[k]);
        later[k].data = context_alloc(cx, view_elements(&later[k]), dtype_bytes(later[k].dtype));
    }
    View operands[MAX_ATTENTION_OPERANDS] = {0};
    for (uint32_t i = 0; i < node->operand_count; i++) operands[i] = *operand_view(node, values, i);
    if (node->op == OP_TMEM_PROBE) {
        reference_copy(result, &operands[0]);
    } else if (node->op == OP_TMEM_MATMUL) {
        multiply(&operands[0], &operands[1], NULL, result);
    } else if (node->op == OP_TMEM_CHAIN) {
        chain(cx, &operands[0], &operands[1], &operands[2], result);
    } else {
        REQUIRE(cx, node->op == OP_ATTENTION);
        reference_attend(cx, node, operands, result, &later[0]);
    }
}
