/* Device memory for results and temporaries. The pool is the library's own, so that its setting
 * touches no one else. */
#include "runtime/cuda/queue.h"

static fw_status create_pool(Gpu *gpu, fw_error *error) {
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .handleTypes = CU_MEM_HANDLE_TYPE_NONE,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu->id}};
    CUmemoryPool pool, none = NULL;
    TRY(DRIVER(error, cuMemPoolCreate, &pool, &properties));
    /* By default a pool gives up its free memory whenever a stream is synchronised. */
    cuuint64_t keep = UINT64_MAX;
    fw_status status =
        DRIVER(error, cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep);
    if (status != FW_OK || !atomic_compare_exchange_strong(&gpu->pool, &none, pool))
        driver.cuMemPoolDestroy(pool);
    return status;
}

static fw_status allocate_in_pool(Gpu *gpu, CUstream stream, size_t bytes, CUdeviceptr *address,
                                  fw_error *error) {
    if (!atomic_load(&gpu->pool)) TRY(create_pool(gpu, error));
    CUmemoryPool pool = atomic_load(&gpu->pool);
    fw_status status = DRIVER(error, cuMemAllocFromPoolAsync, address, bytes, pool, stream);
    /* On a full GPU, what the pool has spare is better left to the host program. */
    if (status == FW_ERR_NO_MEMORY) driver.cuMemPoolTrimTo(pool, 0);
    return status;
}

/* Some virtual GPUs have no pools. Giving such a block back waits for the stream. */
static fw_status allocate_alone(const Gpu *gpu, CUstream stream, size_t bytes, CUdeviceptr *address,
                                fw_error *error) {
    CUgraph graph;
    TRY(capture_graph(stream, &graph, error));
    if (graph)
        return FAILURE(error, FW_ERR_UNAVAILABLE,
                       "GPU %d has no memory pools, so a call that is captured needs an allocator",
                       gpu->id);
    return DRIVER(error, cuMemAlloc, address, bytes);
}

fw_status cuda_allocate(Queue *queue, size_t bytes, void **memory, fw_error *error) {
    Gpu *gpu = ((ContextState *)queue->state)->gpu;
    CUdeviceptr address = 0;
    CUstreamCaptureMode mode = capture_relax();
    fw_status status = gpu->has_pools ? allocate_in_pool(gpu, queue->stream, bytes, &address, error)
                                      : allocate_alone(gpu, queue->stream, bytes, &address, error);
    capture_restore(mode);
    if (status == FW_ERR_NO_MEMORY)
        return FAILURE(error, status, "GPU %d has no room for %zu bytes", gpu->id, bytes);
    if (status == FW_OK) *memory = (void *)address;
    return status;
}

void cuda_release(Queue *queue, void *memory) {
    if (!memory) return;
    CUstreamCaptureMode mode = capture_relax();
    if (((ContextState *)queue->state)->gpu->has_pools) {
        driver.cuMemFreeAsync((CUdeviceptr)memory, queue->stream);
    } else {
        driver.cuStreamSynchronize(queue->stream);
        driver.cuMemFree((CUdeviceptr)memory);
    }
    capture_restore(mode);
}
