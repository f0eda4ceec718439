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

void await_primary_context(Gpu *gpu) {
    int active = 0;
    CUcontext context;
    driver.cuDevicePrimaryCtxGetState(gpu->device, &(unsigned){0}, &active);
    if (!active || primary_context(gpu, &context, &(fw_error){0}) != FW_OK ||
        driver.cuCtxPushCurrent(context) != CUDA_SUCCESS)
        return;
    driver.cuCtxSynchronize();
    driver.cuCtxPopCurrent(&context);
}

ContextState *all_contexts(void) { return atomic_load(&contexts); }

static ContextState *known_context(CUcontext context, unsigned long long id) {
    ContextState *state = all_contexts();
    while (state && (state->id != id || state->handle != context)) state = state->next;
    return state;
}

/* A green context has only some of the GPU's multiprocessors. A cluster may need one for each of
 * its blocks, all in one GPC. */
static fw_status fit_to_context(CUcontext context, Target *target, fw_error *error) {
    Multiprocessors own = {0};
    CUresult result = driver.get_resource
                          ? driver.get_resource(context, &own, RESOURCE_MULTIPROCESSORS)
                          : CUDA_ERROR_NOT_SUPPORTED;
    if (result == CUDA_ERROR_NOT_SUPPORTED) return FW_OK;
    TRY(driver_status(result, "cuCtxGetDevResource", error));
    if ((int)own.count >= target->multiprocessors) return FW_OK;
    target->multiprocessors = (int)own.count;
    int together = (int)(own.together < own.count ? own.together : own.count);
    while (target->cluster > 1 && target->cluster > together) target->cluster /= 2;
    return FW_OK;
}

static fw_status add_context(CUcontext context, unsigned long long id, Gpu *gpu,
                             ContextState **result, fw_error *error) {
    Target target = gpu->target;
    TRY(fit_to_context(context, &target, error));
    ContextState *state = *result = malloc(sizeof *state);
    if (!state) return OUT_OF_MEMORY(error);
    *state = (ContextState){id,
                            context,
                            gpu,
                            target,
                            .counters.lock = PTHREAD_MUTEX_INITIALIZER,
                            .leases.lock = PTHREAD_MUTEX_INITIALIZER,
                            .next = all_contexts()};
    atomic_store(&contexts, state);
    return FW_OK;
}

/* `context` is current. */
static fw_status attach_state(Queue *queue, Gpu *gpu, CUcontext context, fw_error *error) {
    unsigned long long id = 0;
    TRY(DRIVER(error, cuCtxGetId, context, &id));
    ContextState *state = known_context(context, id);
    bool is_on_gpu = state && state->gpu == gpu;
    if (!state) TRY(check_current(gpu, &is_on_gpu, error));
    if (!is_on_gpu)
        return FAILURE(error, FW_ERR_INVALID, "the tensors are on GPU %d, and the stream is not",
                       gpu->id);
    fw_status status = FW_OK;
    if (!state) {
        pthread_mutex_lock(&growth);
        state = known_context(context, id);
        if (!state) status = add_context(context, id, gpu, &state, error);
        pthread_mutex_unlock(&growth);
    }
    queue->state = state;
    return status;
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
        *target = ((ContextState *)queue->state)->target;
    else
        cuda_close(queue);
    return status;
}

void cuda_close(Queue *queue) {
    CUcontext popped;
    if (queue->switched_context) driver.cuCtxPopCurrent(&popped);
    queue->switched_context = false;
}
