/* cuda_backend: compiles a module to cubins, loads them once in each context, and launches.
 *
 * A cubin is loaded as a CUlibrary, which belongs to no context. So a program can be destroyed
 * after a context that it ran in. */
#include "runtime/cuda/device.h"
#include "runtime/cuda/parameters.h"
#include "runtime/cuda/queue.h"
#include "runtime/cuda/units.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_PARAMETERS = 128 };

typedef struct {
    CUfunction handle;
    unsigned most_blocks; /* that fit on the GPU at once; for an elastic kernel */
} Function;

/* A module's kernels in one context. */
typedef struct Loaded {
    ContextState *context;
    struct Loaded *next;
    StatusWord *status; /* NULL if no kernel takes one */
    Function functions[];
} Loaded;

/* What loading needs of a kernel, since code may outlive its module. */
typedef struct {
    char *name;
    int threads, shared_bytes;
    bool elastic;
} Entry;

typedef struct {
    Target target;
    Blob cubins[MOST_UNITS];
    pthread_mutex_t lock;            /* for loading */
    CUlibrary libraries[MOST_UNITS]; /* NULL until the first launch */
    _Atomic(Loaded *) loaded;
    bool takes_status;
    uint32_t entry_count;
    Entry entries[];
} Code;

static void cuda_destroy(void *argument) {
    Code *code = argument;
    if (code->libraries[0]) {
        CUstreamCaptureMode mode = capture_relax();
        for (int i = 0; i < MOST_UNITS && code->libraries[i]; i++)
            driver.cuLibraryUnload(code->libraries[i]);
        capture_restore(mode);
    }
    for (Loaded *loaded = atomic_load(&code->loaded), *next; loaded; loaded = next) {
        next = loaded->next;
        if (loaded->status) status_word_return(&loaded->context->status_words, loaded->status);
        free(loaded);
    }
    pthread_mutex_destroy(&code->lock);
    for (int i = 0; i < MOST_UNITS; i++) free(code->cubins[i].bytes);
    for (uint32_t i = 0; i < code->entry_count; i++) free(code->entries[i].name);
    free(code);
}

static fw_status list_entries(Code *code, const KirModule *module, fw_error *error) {
    FOR_EACH (item, module->kernels) {
        const KirKernel *kernel = *item;
        char *name = strdup(kernel->name);
        if (!name) return OUT_OF_MEMORY(error);
        code->entries[code->entry_count++] =
            (Entry){name, kernel->threads, (int)kernel_dynamic_bytes(kernel), kernel->elastic};
        code->takes_status |= kernel_takes(kernel, PARAM_STATUS);
    }
    return FW_OK;
}

static fw_status cuda_compile(const KirModule *module, const Target *target, void **result,
                              fw_error *error) {
    Code *code = calloc(1, sizeof *code + module->kernels.count * sizeof(Entry));
    if (!code) return OUT_OF_MEMORY(error);
    code->target = *target;
    pthread_mutex_init(&code->lock, NULL);
    fw_status status = list_entries(code, module, error);
    if (status == FW_OK) status = compile_units(module, target, code->cubins, error);
    if (status == FW_OK)
        *result = code;
    else
        cuda_destroy(code);
    return status;
}

static fw_status load_function(CUlibrary library, const Entry *kernel, Function *function,
                               fw_error *error) {
    CUkernel handle;
    TRY(DRIVER(error, cuLibraryGetKernel, &handle, library, kernel->name));
    TRY(DRIVER(error, cuKernelGetFunction, &function->handle, handle));
    int shared = kernel->shared_bytes, each = 0, multiprocessors = 0;
    if (shared > 0)
        TRY(DRIVER(error, cuFuncSetAttribute, function->handle,
                   CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared));
    if (!kernel->elastic) return FW_OK;
    CUdevice device;
    TRY(DRIVER(error, cuCtxGetDevice, &device));
    TRY(DRIVER(error, cuDeviceGetAttribute, &multiprocessors,
               CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
    TRY(DRIVER(error, cuOccupancyMaxActiveBlocksPerMultiprocessor, &each, function->handle,
               kernel->threads, (size_t)shared));
    function->most_blocks = (unsigned)(each * multiprocessors);
    return FW_OK;
}

/* Asking for a function loads it, so that no launch has to. */
static fw_status load_functions(Code *code, Function *functions, fw_error *error) {
    for (uint32_t i = 0; i < unit_count(code->entry_count); i++) {
        if (code->libraries[i]) continue;
        CUlibrary library;
        TRY(DRIVER(error, cuLibraryLoadData, &library, code->cubins[i].bytes, NULL, NULL, 0, NULL,
                   NULL, 0));
        code->libraries[i] = library;
    }
    for (uint32_t i = 0; i < code->entry_count; i++)
        TRY(load_function(code->libraries[unit_of(i)], &code->entries[i], &functions[i], error));
    return FW_OK;
}

static uint32_t cuda_take_fault(void *argument) {
    uint32_t fault = 0;
    for (Loaded *loaded = atomic_load(&((Code *)argument)->loaded); loaded; loaded = loaded->next)
        if (loaded->status && atomic_load(&loaded->status->value)) {
            uint32_t taken = atomic_exchange(&loaded->status->value, 0);
            if (taken) fault = taken;
        }
    return fault;
}

static fw_status load(Code *code, ContextState *context, Loaded **result, fw_error *error) {
    Loaded *loaded = calloc(1, sizeof *loaded + code->entry_count * sizeof(Function));
    if (!loaded) return OUT_OF_MEMORY(error);
    CUstreamCaptureMode mode = capture_relax();
    fw_status status = load_functions(code, loaded->functions, error);
    if (status == FW_OK && code->takes_status)
        status = status_word_take(&context->status_words, &loaded->status, error);
    capture_restore(mode);
    if (status != FW_OK) {
        free(loaded);
        return FAILURE(error, status, "cannot load kernels built for %s: %s", code->target.arch,
                       error->message);
    }
    loaded->context = context;
    loaded->next = atomic_load(&code->loaded);
    atomic_store(&code->loaded, loaded);
    *result = loaded;
    return FW_OK;
}

static Loaded *loaded_in(Code *code, const ContextState *context) {
    Loaded *loaded = atomic_load(&code->loaded);
    while (loaded && loaded->context != context) loaded = loaded->next;
    return loaded;
}

static fw_status ensure_loaded(Code *code, ContextState *context, Loaded **loaded,
                               fw_error *error) {
    *loaded = loaded_in(code, context);
    if (*loaded) return FW_OK;
    pthread_mutex_lock(&code->lock);
    *loaded = loaded_in(code, context);
    fw_status status = *loaded ? FW_OK : load(code, context, loaded, error);
    pthread_mutex_unlock(&code->lock);
    return status;
}

static bool needs_counter(const Batch *batch) {
    for (size_t i = 0; i < batch->launch_count; i++)
        if (kernel_takes(batch->launches[i].kernel, PARAM_COUNTER)) return true;
    return false;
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
        /* Under MPS limits, or in a green context, only part of the GPU is there. */
        if (result != CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE || !kernel->elastic || blocks <= 1)
            return driver_status(result, "cuLaunchCooperativeKernel", error);
    }
}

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

static fw_status cuda_launch(void *code, Queue *queue, const Batch *batch, fw_error *error) {
    ContextState *context = queue->state;
    Loaded *loaded;
    TRY(ensure_loaded(code, context, &loaded, error));
    TRY(encode_maps(batch, encode_map, error));
    CUdeviceptr counter = 0;
    if (needs_counter(batch))
        TRY(counter_for_stream(&context->counters, queue->stream, &counter, error));
    void *usual[USUAL_PARAMETERS];
    size_t most = most_parameters(batch);
    void **pointers = most <= USUAL_PARAMETERS ? usual : calloc(most, sizeof *pointers);
    if (!pointers) return OUT_OF_MEMORY(error);

    fw_status status = FW_OK;
    for (size_t i = 0; i < batch->launch_count && status == FW_OK; i++) {
        const Launch *launch = &batch->launches[i];
        point_at_parameters(launch, counter, loaded->status ? loaded->status->address : 0,
                            pointers);
        status = launch_kernel(&loaded->functions[launch->position], launch, queue->stream,
                               pointers, error);
    }
    if (pointers != usual) free(pointers);
    return status;
}

const Backend cuda_backend = {.name = "cuda",
                              .device_type = FW_DEVICE_CUDA,
                              .open = cuda_open,
                              .close = cuda_close,
                              .compile = cuda_compile,
                              .destroy = cuda_destroy,
                              .launch = cuda_launch,
                              .take_fault = cuda_take_fault,
                              .allocate = cuda_allocate,
                              .release = cuda_release,
                              .describe_library = cublas_describe,
                              .multiply = cublas_multiply};
