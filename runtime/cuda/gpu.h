/* The GPUs that have been asked for. Each is read from the driver once, and never freed. */
#ifndef FW_RUNTIME_CUDA_GPU_H
#define FW_RUNTIME_CUDA_GPU_H

#include "runtime/backend.h"
#include "runtime/cuda/driver.h"

#include <stdatomic.h>

typedef struct Gpu {
    int id;
    CUdevice device;
    Target target;
    int has_pools;
    _Atomic(CUcontext) primary; /* retained for good, once a call has needed it */
    _Atomic(CUmemoryPool) pool; /* belongs to no context */
    struct Gpu *next;
} Gpu;

/* After the first time it takes no lock. */
fw_status find_gpu(int id, Gpu **gpu, fw_error *error);
/* Whether one that has been found has this architecture. */
bool has_gpu_of(const char *arch);

#endif
