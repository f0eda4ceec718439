/* What tools need of a GPU besides cuda_backend. Everything here exists in every build, and fails
 * with FW_ERR_UNAVAILABLE where something is missing. `error` is never NULL.
 *
 * A `queue` is one that cuda_backend.open has readied, on this thread. Device memory comes from
 * cuda_backend.allocate. */
#ifndef FW_RUNTIME_CUDA_DEVICE_H
#define FW_RUNTIME_CUDA_DEVICE_H

#include "runtime/backend.h"

/* These follow the work on the queue's stream, and return when they are done. `bytes` may be 0. */
fw_status cuda_upload(Queue *queue, void *device, const void *host, size_t bytes, fw_error *error);
fw_status cuda_download(Queue *queue, void *host, const void *device, size_t bytes,
                        fw_error *error);
fw_status cuda_synchronize(Queue *queue, fw_error *error);

/* A stream in the queue's context that does not wait for the default stream. */
fw_status cuda_stream_create(Queue *queue, void **stream, fw_error *error);
void cuda_stream_destroy(void *stream); /* accepts NULL */

/* Queues work on `stream`, and does not wait for it. */
typedef fw_status CudaWork(void *user, void *stream, fw_error *error);

/* Waits for the queue, captures one call of `work` in a CUDA graph, and replays that: once to warm
 * up, and then 15 times, of which it gives the median. */
fw_status cuda_time(Queue *queue, CudaWork *work, void *user, double *seconds, fw_error *error);

fw_status cuda_describe_driver(Description *description, fw_error *error); /* its CUDA version */
/* Name, architecture and memory. Fails with FW_ERR_INVALID for a `device_id` past the last GPU. */
fw_status cuda_describe_gpu(int device_id, Description *description, fw_error *error);
fw_status cuda_describe_nvrtc(Description *description, fw_error *error); /* version and path */
/* Its path. `description` may be NULL. */
fw_status cublas_describe(Description *description, fw_error *error);
/* The disk cache's folder. Fails, with the reason, if the cache cannot be used. */
fw_status cuda_describe_cache(Description *description, fw_error *error);

int cuda_gpu_count(void); /* 0 with no driver */
/* What a call on that GPU would be planned for. It makes no context. */
fw_status cuda_gpu_target(int device_id, Target *target, fw_error *error);

/* Reads the record that the tensor-memory kernels passed on that GPU, and gives its path. Fails,
 * with the reason, unless they did. A GPU's target keeps the answer that this process first got. */
fw_status cuda_describe_trust(int device_id, Description *description, fw_error *error);
/* Writes that record, or removes it. */
fw_status cuda_record_trust(int device_id, bool has_passed, fw_error *error);

#endif
