/* Puts trials on GPU 0. */
#ifndef FW_TOOLS_JUDGE_GPU_H
#define FW_TOOLS_JUDGE_GPU_H

#include "runtime/backend.h"
#include "tools/judge/trial.h"

typedef struct {
    Context *cx;
    Queue queue;
    VEC(void *) allocations;
} Gpu;

/* Opens the GPU and runs `body`, which may unwind. Then frees all that it uploaded. */
fw_status gpu_session(Context *cx, fw_error *error, void (*body)(Gpu *gpu, void *user), void *user);

/* A trial's copy in device memory, and the call on that copy. */
typedef struct {
    void **storages, **results; /* where the data of each arena starts */
    fw_call call;
} Upload;

/* `trial` has results. Its by-value scalars stay where they are. */
Upload gpu_upload(Gpu *gpu, const Trial *trial);
void gpu_download(Gpu *gpu, const Upload *upload, const Trial *trial);

#endif
