/* Matrix products through cuBLASLt. They wait in the queue's `products` from when their kernels are
 * chosen until they are launched. */
#ifndef FW_RUNTIME_CUDA_CUBLAS_H
#define FW_RUNTIME_CUDA_CUBLAS_H

#include "runtime/backend.h"

/* Puts the product ahead of those that wait, as one piece or several. */
fw_status cublas_prepare(Queue *queue, const Gemm *gemm, fw_error *error);
/* Whether the first piece that waits is of this product. */
bool cublas_is_next(const Queue *queue, const Gemm *gemm);
/* Launches that piece, and drops it. */
fw_status cublas_launch(Queue *queue, fw_error *error);
/* Drops all that wait. */
void cublas_discard(Queue *queue);

#endif
