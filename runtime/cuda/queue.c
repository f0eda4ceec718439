/* Finds the GPU and the context that a call runs in. What is known of each sits in a list that only
 * grows, so that a warm call reads it with no lock. */
#include "runtime/cuda/queue.h"

#include "runtime/cuda/compile.h"
#include "runtime/cuda/device.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct Gpu {
    int id;
    CUdevice device;
    Target target;
    _Atomic(CUcontext) primary; /* retained for good, once a call has needed it */
    _Atomic(CUmemoryPool) pool; /* belongs to no context */
    Gpu *next;
};

static _Atomic(Gpu *) gpus;
static _Atomic(ContextState *) contexts;
static pthread_mutex_t growth = PTHREAD_MUTEX_INITIALIZER;

/* GPUs */

static fw_status query_gpu(int id, Gpu *gpu, fw_error *error) {
    int count = 0, major = 0, minor = 0;
    TRY(DRIVER(error, cuDeviceGetCount, &count));
    if (id < 0 || id >= count)
        return FAILURE(error, FW_ERR_INVALID, "there is no GPU %d: the driver shows %d", id, count);
    gpu->id = id;
    TRY(DRIVER(error, cuDeviceGet, &gpu->device, id));
    TRY(DRIVER(error, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
               gpu->device));
    TRY(DRIVER(error, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
               gpu->device));
    int number = 10 * major + minor;
    if (number < OLDEST_ARCH)
        return FAILURE(error, FW_ERR_UNAVAILABLE,
                       "GPU %d is sm_%d, and Fusewire needs sm_%d or later", id, number,
                       OLDEST_ARCH);
    char arch[sizeof "sm_-2147483648a"];
    snprintf(arch, sizeof arch, "sm_%d%s", number, number == 90 || number == 100 ? "a" : "");
    TRY(cuda_target_for_arch(arch, &gpu->target, error));
    /* This is the only reading of the record, so no program changes kernels between calls. */
    fw_error why;
    fw_status trust = target_has_tmem(&gpu->target)
                          ? cuda_describe_trust(id, &(Description){0}, &why)
                          : FW_ERR_UNAVAILABLE;
    if (trust != FW_OK && trust != FW_ERR_UNAVAILABLE)
        return FAILURE(error, trust, "%s", why.message);
    gpu->target.tmem_trusted = trust == FW_OK;
    TRY(DRIVER(error, cuDeviceGetAttribute, &gpu->target.shared_bytes,
               CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu->device));
    return DRIVER(error, cuDeviceGetAttribute, &gpu->target.multiprocessors,
                  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->device);
}

static Gpu *known_gpu(int id) {
    Gpu *gpu = atomic_load(&gpus);
    while (gpu && gpu->id != id) gpu = gpu->next;
    return gpu;
}

static fw_status add_gpu(int id, Gpu **gpu, fw_error *error) {
    Gpu *added = calloc(1, sizeof *added);
    if (!added) return OUT_OF_MEMORY(error);
    fw_status status = query_gpu(id, added, error);
    if (status != FW_OK) {
        free(added);
        return status;
    }
    added->next = atomic_load(&gpus);
    atomic_store(&gpus, added);
    *gpu = added;
    return FW_OK;
}

static fw_status find_gpu(int id, Gpu **gpu, fw_error *error) {
    *gpu = known_gpu(id);
    if (*gpu) return FW_OK;
    TRY(driver_load(error));
    pthread_mutex_lock(&growth);
    *gpu = known_gpu(id);
    fw_status status = *gpu ? FW_OK : add_gpu(id, gpu, error);
    pthread_mutex_unlock(&growth);
    return status;
}

int cuda_gpu_count(void) {
    int count = 0;
    return cuda_is_usable() && driver.cuDeviceGetCount(&count) == CUDA_SUCCESS ? count : 0;
}

fw_status cuda_gpu_target(int device_id, Target *target, fw_error *error) {
    Gpu *gpu;
    TRY(find_gpu(device_id, &gpu, error));
    *target = gpu->target;
    return FW_OK;
}

fw_status cuda_describe_gpu(int device_id, Description *description, fw_error *error) {
    Gpu *gpu;
    TRY(find_gpu(device_id, &gpu, error));
    char name[256] = "";
    size_t bytes = 0;
    TRY(DRIVER(error, cuDeviceGetName, name, sizeof name - 1, gpu->device));
    TRY(DRIVER(error, cuDeviceTotalMem, &bytes, gpu->device));
    snprintf(description->text, sizeof description->text, "%s, %s, %d SMs, %zu MiB", name,
             gpu->target.arch, gpu->target.multiprocessors, bytes >> 20);
    return FW_OK;
}

/* Contexts */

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

static bool current_is_on(const Gpu *gpu) {
    CUdevice device;
    return driver.cuCtxGetDevice(&device) == CUDA_SUCCESS && device == gpu->device;
}

static fw_status choose_context(Gpu *gpu, CUstream stream, CUcontext current, CUcontext *context,
                                fw_error *error) {
    if (stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD)
        return DRIVER(error, cuStreamGetCtx, stream, context);
    *context = current;
    return current && current_is_on(gpu) ? FW_OK : primary_context(gpu, context, error);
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
    if (state ? state->gpu != gpu : !current_is_on(gpu))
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
    queue->switched_context = context != current;
    if (queue->switched_context) TRY(DRIVER(error, cuCtxPushCurrent, context));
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

/* Memory. The pool is the library's own, so that its setting touches no one else. */

static fw_status create_pool(Gpu *gpu, fw_error *error) {
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .handleTypes = CU_MEM_HANDLE_TYPE_NONE,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu->id}};
    CUmemoryPool pool;
    TRY(DRIVER(error, cuMemPoolCreate, &pool, &properties));
    atomic_store(&gpu->pool, pool);
    /* By default a pool gives up its free memory whenever a stream is synchronised. */
    cuuint64_t keep = UINT64_MAX;
    return DRIVER(error, cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep);
}

static fw_status ensure_pool(Gpu *gpu, fw_error *error) {
    if (atomic_load(&gpu->pool)) return FW_OK;
    pthread_mutex_lock(&growth);
    fw_status status = atomic_load(&gpu->pool) ? FW_OK : create_pool(gpu, error);
    pthread_mutex_unlock(&growth);
    return status;
}

fw_status cuda_allocate(Queue *queue, size_t bytes, void **memory, fw_error *error) {
    Gpu *gpu = ((ContextState *)queue->state)->gpu;
    CUdeviceptr address = 0;
    CUstreamCaptureMode mode = capture_relax();
    fw_status status = ensure_pool(gpu, error);
    if (status == FW_OK)
        status = DRIVER(error, cuMemAllocFromPoolAsync, &address, bytes, atomic_load(&gpu->pool),
                        queue->stream);
    capture_restore(mode);
    if (status == FW_ERR_NO_MEMORY)
        return FAILURE(error, status, "GPU %d has no room for %zu bytes", gpu->id, bytes);
    *memory = (void *)address;
    return status;
}

void cuda_release(Queue *queue, void *memory) {
    if (!memory) return;
    CUstreamCaptureMode mode = capture_relax();
    driver.cuMemFreeAsync((CUdeviceptr)memory, queue->stream);
    capture_restore(mode);
}
