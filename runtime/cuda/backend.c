/* cuda_backend, and a call's launches. All that they need is reserved ahead of the first. */
#include "runtime/cuda/code/code.h"
#include "runtime/cuda/cublas.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/parameters.h"

#include <stdlib.h>

enum { USUAL_PARAMETERS = 128 };

/* Reserving */

static fw_status encode_map(const KirParam *param, BoundMap *map, fw_error *error) {
    const KirMap *shape = param->map;
    int bytes = dtype_bytes(param->dtype), swizzle = shape->swizzle_bytes;
    cuuint32_t box[MAX_MAP_RANK], steps[MAX_MAP_RANK];
    for (int axis = 0; axis < MAX_MAP_RANK; axis++) {
        box[axis] = (cuuint32_t)shape->box[axis];
        steps[axis] = 1;
    }
    CUtensorMap encoded;
    TRY(DRIVER(error, cuTensorMapEncodeTiled, &encoded,
               bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
               : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
               : bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                            : CU_TENSOR_MAP_DATA_TYPE_UINT64,
               (cuuint32_t)shape->rank, map->address, map->extents, map->strides + 1, box, steps,
               CU_TENSOR_MAP_INTERLEAVE_NONE,
               swizzle == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
               : swizzle == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
               : swizzle == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                               : CU_TENSOR_MAP_SWIZZLE_NONE,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    if (map->clears_bit_85) encoded.opaque[1] &= ~((uint64_t)1 << (85 - 64));
    memcpy(map->encoded, &encoded, sizeof map->encoded);
    return FW_OK;
}

static fw_status reserve_counter(Queue *queue, fw_error *error) {
    ContextState *context = queue->state;
    CUdeviceptr kept;
    TRY(counter_for_stream(&context->counters, queue->stream, &kept, error));
    queue->counter = kept;
    if (kept) return FW_OK;
    void *own;
    TRY(cuda_allocate(queue, COUNTER_BYTES, &own, error));
    queue->counter = (uintptr_t)own;
    queue->owns_counter = true;
    return DRIVER(error, cuMemsetD8Async, queue->counter, 0, COUNTER_BYTES, queue->stream);
}

static fw_status cuda_reserve(Queue *queue, const Batch *batch, fw_error *error) {
    bool needs_counter = false, needs_code = false, may_fault = false;
    for (size_t i = batch->launch_count; i-- > 0;) {
        const Launch *launch = &batch->launches[i];
        if (launch->gemm) {
            TRY(cublas_prepare(queue, launch->gemm, error));
            continue;
        }
        needs_code = true;
        needs_counter |= kernel_takes(launch->kernel, PARAM_COUNTER);
        may_fault |= kernel_takes(launch->kernel, PARAM_STATUS);
    }
    if (needs_code) TRY(lease_begin_call(queue, batch->program, may_fault, error));
    if (needs_counter) TRY(reserve_counter(queue, error));
    TRY(encode_maps(batch, encode_map, error));
    size_t most = most_parameters(batch);
    if (most <= USUAL_PARAMETERS) return FW_OK;
    queue->parameters = calloc(most, sizeof *queue->parameters);
    return queue->parameters ? FW_OK : OUT_OF_MEMORY(error);
}

static void end_call(Queue *queue) {
    lease_end_call(queue);
    if (queue->owns_counter) cuda_release(queue, (void *)(uintptr_t)queue->counter);
    if (queue->products) cublas_discard(queue);
    free(queue->parameters);
    cuda_close(queue);
    *queue = (Queue){queue->device, .stream = queue->stream};
}

/* Launching */

/* The driver and cuBLASLt may still want memory of their own. FW_ERR_NO_MEMORY would then promise
 * that nothing has changed. */
static fw_status note_launch(Queue *queue, fw_status status, fw_error *error) {
    if (status != FW_OK && queue->has_launched)
        return FAILURE(error, FW_ERR_DEVICE,
                       "%s\nnote: the call's earlier kernels are queued, and may change its "
                       "arguments",
                       error->message);
    queue->has_launched = status == FW_OK;
    return status;
}

static fw_status launch_kernel(const Function *function, const Launch *launch, CUstream stream,
                               void **parameters, fw_error *error) {
    const KirKernel *kernel = launch->kernel;
    unsigned blocks = (unsigned)launch->blocks, threads = (unsigned)kernel->threads;
    unsigned shared = kernel_dynamic_bytes(kernel);
    if (kernel->elastic && blocks > function->most_blocks) blocks = function->most_blocks;
    if (!kernel->cooperative)
        return DRIVER(error, cuLaunchKernel, function->handle, blocks, 1, 1, threads, 1, 1, shared,
                      stream, parameters, NULL);
    for (;; blocks /= 2) {
        CUresult result = driver.cuLaunchCooperativeKernel(function->handle, blocks, 1, 1, threads,
                                                           1, 1, shared, stream, parameters);
        if (result != CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)
            return driver_status(result, "cuLaunchCooperativeKernel", error);
        /* Under MPS limits, a context has less of the GPU than it says. */
        if (!kernel->elastic || blocks <= 1)
            return FAILURE(error, FW_ERR_DEVICE,
                           "%s needs %u blocks to run at once, and this context has too little of "
                           "the GPU for that; the repair 'split' has no such need",
                           kernel->name, blocks);
    }
}

static fw_status cuda_launch(void *code, Queue *queue, const Batch *batch, fw_error *error) {
    Loaded *loaded;
    TRY(ensure_loaded(code, queue->state, &loaded, error));
    void *usual[USUAL_PARAMETERS], **pointers = queue->parameters ? queue->parameters : usual;
    for (size_t i = 0; i < batch->launch_count; i++) {
        const Launch *launch = &batch->launches[i];
        point_at_parameters(launch, queue->counter, queue->status, pointers);
        const Function *function = &loaded->functions[launch->position];
        TRY(note_launch(queue, launch_kernel(function, launch, queue->stream, pointers, error),
                        error));
    }
    return FW_OK;
}

static fw_status cuda_multiply(Queue *queue, const Gemm *gemm, fw_error *error) {
    while (cublas_is_next(queue, gemm)) TRY(note_launch(queue, cublas_launch(queue, error), error));
    return FW_OK;
}

const Backend cuda_backend = {.name = "cuda",
                              .device_type = FW_DEVICE_CUDA,
                              .open = cuda_open,
                              .close = end_call,
                              .compile = cuda_compile,
                              .destroy = cuda_destroy,
                              .reserve = cuda_reserve,
                              .launch = cuda_launch,
                              .allocate = cuda_allocate,
                              .release = cuda_release,
                              .describe_library = cublas_describe,
                              .multiply = cuda_multiply};
