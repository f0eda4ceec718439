/* Finds the context that a call runs in. What is known of each sits in a list that only grows, so
 * that a warm call reads it with no lock. */
#include "runtime/cuda/queue.h"

#include <stdlib.h>

static _Atomic(ContextState *) contexts;
static pthread_mutex_t growth = PTHREAD_MUTEX_INITIALIZER;

static fw_status primary_context(Gpu *gpu, CUcontext *context, fw_error *error) {
    unsigned flags = 0;
    int active = 0; /* it is not, after the host program resets the device */
    TRY(DRIVER(error, cuDevicePrimaryCtxGetState, gpu->device, &flags, &active));
    *context = atomic_load(&gpu->primary);
    if (*context && active) return FW_OK;
    CUstreamCaptureMode mode = capture_relax();
    fw_status status = DRIVER(error, cuDevicePrimaryCtxRetain, context, gpu->device);
    capture_restore(mode);
    if (status == FW_OK) atomic_store(&gpu->primary, *context);
    return status;
}

/* A context stays current after it is destroyed or reset, and is then on no GPU. */
static fw_status check_current(const Gpu *gpu, bool *is_on_gpu, fw_error *error) {
    CUdevice device;
    CUresult result = driver.cuCtxGetDevice(&device);
    *is_on_gpu = result == CUDA_SUCCESS && device == gpu->device;
    if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT)
        return FW_OK;
    return driver_status(result, "cuCtxGetDevice", error);
}

static fw_status choose_context(Gpu *gpu, CUstream stream, CUcontext current, CUcontext *context,
                                fw_error *error) {
    if (stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD)
        return DRIVER(error, cuStreamGetCtx, stream, context);
    *context = current;
    bool is_on_gpu = false;
    if (current) TRY(check_current(gpu, &is_on_gpu, error));
    return is_on_gpu ? FW_OK : primary_context(gpu, context, error);
}

static ContextState *known_context(unsigned long long id) {
    ContextState *state = atomic_load(&contexts);
    while (state && state->id != id) state = state->next;
    return state;
}

static ContextState *add_context(unsigned long long id, Gpu *gpu) {
    ContextState *state = calloc(1, sizeof *state);
    if (!state) return NULL;
    state->id = id;
    state->gpu = gpu;
    pthread_mutex_init(&state->counters.lock, NULL);
    pthread_mutex_init(&state->status_words.lock, NULL);
    state->next = atomic_load(&contexts);
    atomic_store(&contexts, state);
    return state;
}

/* `context` is current. */
static fw_status attach_state(Queue *queue, Gpu *gpu, CUcontext context, fw_error *error) {
    unsigned long long id = 0;
    TRY(DRIVER(error, cuCtxGetId, context, &id));
    ContextState *state = known_context(id);
    bool is_on_gpu = state && state->gpu == gpu;
    if (!state) TRY(check_current(gpu, &is_on_gpu, error));
    if (!is_on_gpu)
        return FAILURE(error, FW_ERR_INVALID, "the tensors are on GPU %d, and the stream is not",
                       gpu->id);
    if (!state) {
        pthread_mutex_lock(&growth);
        state = known_context(id);
        if (!state) state = add_context(id, gpu);
        pthread_mutex_unlock(&growth);
    }
    queue->state = state;
    return state ? FW_OK : OUT_OF_MEMORY(error);
}

fw_status cuda_open(Queue *queue, Target *target, fw_error *error) {
    Gpu *gpu;
    TRY(find_gpu(queue->device.device_id, &gpu, error));
    CUcontext current = NULL, context = NULL;
    TRY(DRIVER(error, cuCtxGetCurrent, &current));
    TRY(choose_context(gpu, queue->stream, current, &context, error));
    if (context != current) TRY(DRIVER(error, cuCtxPushCurrent, context));
    queue->switched_context = context != current;
    fw_status status = attach_state(queue, gpu, context, error);
    if (status == FW_OK)
        *target = gpu->target;
    else
        cuda_close(queue);
    return status;
}

void cuda_close(Queue *queue) {
    CUcontext popped;
    if (queue->switched_context) driver.cuCtxPopCurrent(&popped);
    queue->switched_context = false;
}
