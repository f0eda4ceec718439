/* The scans, one element after another. Floats accumulate in long double. */
#include "runtime/reference/scalar.h"
#include "runtime/reference/tensors.h"

#include <math.h>

static long double log_add_exp(long double x, long double y) {
    if (isinf(x) && x == y) return x;
    return x > y ? x + log1pl(expl(y - x)) : y + log1pl(expl(x - y));
}

static long double accumulate(Op op, long double total, long double element) {
    if (op == OP_LOGCUMSUMEXP) return log_add_exp(total, element);
    return op == OP_CUMPROD ? total * element : total + element;
}

static Op pointwise_op(Op scan) {
    return scan == OP_CUMSUM    ? OP_ADD
           : scan == OP_CUMPROD ? OP_MUL
           : scan == OP_CUMMAX  ? OP_MAXIMUM
                                : OP_MINIMUM;
}

static void scan_row(const Node *node, const View *from, const View *to, const int64_t *start) {
    int dim = node->attributes.dim, bytes = dtype_bytes(node->dtype);
    bool rounds =
        dtype_is(node->dtype, CLASS_FLOAT) && node->op != OP_CUMMAX && node->op != OP_CUMMIN;
    const char *elements = view_at(from, start);
    char *results = view_at(to, start);
    Scalar total = scalar_load(node->dtype, elements);
    long double wide = rounds ? total.f : 0;
    scalar_store(node->dtype, total, results);
    for (int64_t i = 1; i < from->shape[dim]; i++) {
        Scalar element = scalar_load(node->dtype, elements + i * from->strides[dim] * bytes);
        if (rounds) {
            wide = accumulate(node->op, wide, element.f);
            total.f = (double)wide;
        } else {
            total = reference_apply(pointwise_op(node->op), node->dtype,
                                    (Scalar[MAX_ARITY]){total, element});
        }
        scalar_store(node->dtype, total, results + i * to->strides[dim] * bytes);
    }
}

void reference_scan(const Node *node, const Value *values) {
    const View *from = operand_view(node, values, 0);
    View starts = *from;
    if (view_elements(from) == 0) return;
    starts.shape[node->attributes.dim] = 1;
    FOR_EACH_INDEX (start, &starts) scan_row(node, from, &values[node->id].view, start);
}
