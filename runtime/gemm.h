/* One batch of matrix products, as a device's library takes it: c = a b + bias. */
#ifndef FW_RUNTIME_GEMM_H
#define FW_RUNTIME_GEMM_H

#include "ir/dtype.h"

typedef struct {
    char *data;
    int64_t batch_stride; /* in elements; not negative */
    int64_t leading;      /* between rows, or between columns if it is transposed */
    bool transposed;      /* never the result */
    DType dtype;
} GemmMatrix;

/* Each count, and each `leading`, is from 1 to INT32_MAX. */
typedef struct {
    DType dtype; /* of a and b: a float; on a CPU, f32 or f64 */
    int64_t batch, rows, columns, depth;
    GemmMatrix a, b, c; /* on a GPU, c may be f32 where the others are halves */
    const char *bias;   /* an element of c's dtype for each column, or NULL */
    char *scratch;      /* on a GPU */
    size_t scratch_bytes;
} Gemm;

#endif
