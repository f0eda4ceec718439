/* Device memory, pools, pinned host pages, and copies. */
#include "tests/cuda/fake_driver/state.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

enum { ALIGNMENT = 256, RUBBISH = 0xA5, MOST_RUBBISH = 1 << 18, MOST_BYTES = 1 << 30 };
enum { PAGE_BYTES = 4096 };

static Object *add_memory(Kind kind, int gpu, Object *context, size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, ALIGNMENT, bytes) != 0) return NULL;
    memset(memory, RUBBISH, bytes < MOST_RUBBISH ? bytes : MOST_RUBBISH);
    Object *block = object_add(kind, memory, context, NULL);
    block->gpu = gpu;
    block->bytes = bytes;
    block->data = memory;
    block->destroy = free;
    return block;
}

static Object *add_block(int gpu, Object *context, size_t bytes) {
    size_t used = 0, most = fake_settings.memory_bytes ? fake_settings.memory_bytes : MOST_BYTES;
    EACH_OBJECT(block) used += block->kind == BLOCK ? block->bytes : 0;
    return bytes > most || used > most - bytes ? NULL : add_memory(BLOCK, gpu, context, bytes);
}

void *fake_allocate(int gpu, size_t bytes) {
    LOCKED;
    const Object *tensor = add_memory(TENSOR, gpu, NULL, bytes ? bytes : 1);
    return tensor ? tensor->handle : NULL;
}

void fake_free(void *memory) {
    LOCKED;
    Object *tensor = object_find(TENSOR, memory);
    if (!tensor) abort();
    object_remove(tensor);
}

bool is_device_memory(const void *address, size_t bytes) {
    EACH_OBJECT(block) {
        uintptr_t offset = (uintptr_t)address - (uintptr_t)block->handle;
        if ((block->kind == BLOCK || block->kind == TENSOR) && offset <= block->bytes &&
            bytes <= block->bytes - offset)
            return true;
    }
    return false;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    ENTER;
    Object *context = current_context();
    RULE(context, CUDA_ERROR_INVALID_CONTEXT);
    RULE(bytes > 0, CUDA_ERROR_INVALID_VALUE);
    PASS(forbid_in_capture(__func__));
    const Object *block = add_block(context->gpu, context, bytes);
    if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (uintptr_t)block->handle;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    ENTER_TO_RELEASE;
    Object *block = object_find(BLOCK, (void *)address);
    RULE(current_context(), CUDA_ERROR_INVALID_CONTEXT);
    RULE(block && !block->owner, CUDA_ERROR_INVALID_VALUE);
    PASS(forbid_in_capture(__func__));
    object_remove(block);
    return injected;
}

/* Pools. They and their blocks outlive every context. */

CUresult cuMemPoolCreate(CUmemoryPool *handle, const CUmemPoolProps *properties) {
    ENTER;
    /* With another NVRTC nothing could run, and this saves the caller from compiling it. */
    const char *nvrtc = getenv("FUSEWIRE_NVRTC");
    if (!nvrtc || !strstr(nvrtc, "libcuda.so")) return CUDA_ERROR_NOT_SUPPORTED;
    RULE(!fake_settings.lacks_pools, CUDA_ERROR_NOT_SUPPORTED);
    RULE(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
             properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
             properties->location.id < gpu_count(),
         CUDA_ERROR_INVALID_VALUE);
    PASS(forbid_in_capture(__func__));
    Object *pool = object_add(POOL, NULL, NULL, NULL);
    pool->gpu = properties->location.id;
    *handle = pool->handle;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
    ENTER_TO_RELEASE;
    Object *pool = object_find(POOL, handle);
    RULE(pool, CUDA_ERROR_INVALID_VALUE);
    object_remove(pool);
    return injected;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t bytes) {
    ENTER_TO_RELEASE;
    RULE(object_find(POOL, pool) && bytes == 0, CUDA_ERROR_INVALID_VALUE);
    PASS(forbid_in_capture(__func__));
    totals.trims++;
    return injected;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER;
    RULE(object_find(POOL, pool) && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && value,
         CUDA_ERROR_INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool from,
                                 CUstream handle) {
    ENTER;
    Object *stream, *pool = object_find(POOL, from);
    PASS(stream_for_work(handle, &stream));
    RULE(pool && bytes > 0, CUDA_ERROR_INVALID_VALUE);
    if (!stream->target) PASS(forbid_in_capture(__func__));
    Object *block = add_block(pool->gpu, NULL, bytes);
    if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
    block->is_pooled = true;
    block->is_captured = stream->target != NULL;
    *address = (uintptr_t)block->handle;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
    ENTER_TO_RELEASE;
    Object *stream, *block = object_find(BLOCK, (void *)address);
    PASS(stream_for_work(handle, &stream));
    RULE(block && block->is_pooled && !block->owner, CUDA_ERROR_INVALID_VALUE);
    if (stream->target) {
        RULE(block->is_captured, CUDA_ERROR_INVALID_VALUE);
        block->owner = stream->target;
        return injected;
    }
    PASS(forbid_in_capture(__func__));
    object_remove(block);
    return injected;
}

/* Host pages. A page is unmapped when its context ends, even if it is portable. */

static void unmap_page(void *page) { munmap(page, PAGE_BYTES); }

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    ENTER;
    RULE(current_context(), CUDA_ERROR_INVALID_CONTEXT);
    RULE(bytes > 0 && bytes <= PAGE_BYTES && flags & CU_MEMHOSTALLOC_DEVICEMAP,
         CUDA_ERROR_INVALID_VALUE);
    PASS(forbid_in_capture(__func__));
    *memory = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*memory == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    Object *page = object_add(HOST_PAGE, *memory, current_context(), NULL);
    page->bytes = bytes;
    page->data = memset(*memory, RUBBISH, bytes);
    page->destroy = unmap_page;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory) {
    ENTER_TO_RELEASE;
    Object *page = object_find(HOST_PAGE, memory);
    RULE(page, CUDA_ERROR_INVALID_VALUE);
    PASS(forbid_in_capture(__func__));
    object_remove(page);
    return injected;
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address) {
    ENTER;
    RULE(count == 1 && attributes[0] == CU_POINTER_ATTRIBUTE_BUFFER_ID, CUDA_ERROR_INVALID_VALUE);
    unsigned long long *id = values[0];
    *id = 0;
    EACH_OBJECT(page) {
        if (page->kind == HOST_PAGE && address - (uintptr_t)page->handle < page->bytes)
            *id = page->id;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *memory, unsigned flags) {
    ENTER;
    RULE(current_context(), CUDA_ERROR_INVALID_CONTEXT);
    RULE(object_find(HOST_PAGE, memory) && flags == 0, CUDA_ERROR_INVALID_VALUE);
    *address = (uintptr_t)memory;
    return CUDA_SUCCESS;
}

/* Copies. No graph here can hold one. */

static CUresult check_copy(CUdeviceptr address, size_t bytes, CUstream handle) {
    Object *stream;
    PASS(stream_for_work(handle, &stream));
    RULE(is_device_memory((void *)address, bytes) && !stream->target, CUDA_ERROR_INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
    ENTER;
    PASS(check_copy(address, bytes, stream));
    memset((void *)address, value, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    ENTER;
    PASS(check_copy(to, bytes, stream));
    memcpy((void *)to, from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER;
    PASS(check_copy(from, bytes, stream));
    memcpy(to, (void *)from, bytes);
    return CUDA_SUCCESS;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
