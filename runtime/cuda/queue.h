/* Opening a queue on a GPU, and its memory: these are among cuda_backend's functions. */
#ifndef FW_RUNTIME_CUDA_QUEUE_H
#define FW_RUNTIME_CUDA_QUEUE_H

#include "runtime/cuda/counters.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/lease.h"

/* The `state` of an open queue. There is one for each CUDA context that has been used, and it is
 * never freed. A context's handle can come back after it is destroyed, but its id cannot. */
typedef struct ContextState {
    unsigned long long id;
    CUcontext handle; /* only to compare */
    Gpu *gpu;
    Target target; /* the GPU's, with the share of it that the context has */
    Counters counters;
    Leases leases;
    _Atomic(void *) cublas; /* its handle, once a call has needed one */
    struct ContextState *next;
} ContextState;

ContextState *all_contexts(void);
/* Waits for all its work and that of its green contexts, if it is active. */
void await_primary_context(Gpu *gpu);

fw_status cuda_open(Queue *queue, Target *target, fw_error *error);
void cuda_close(Queue *queue);
fw_status cuda_allocate(Queue *queue, size_t bytes, void **memory, fw_error *error);
void cuda_release(Queue *queue, void *memory);

#endif
