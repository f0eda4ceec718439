/* Libraries, their functions in each context, and launches. The simulator checks the shapes of the
 * grid, the block and the cluster, and that a kernel touches only its own GPU's memory. */
#include "tests/cuda/fake_driver/state.h"

#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-*, readability-non-const-parameter) */

enum { DEFAULT_SHARED_BYTES = 48 * 1024, RESERVED_BYTES = 1024, MOST_BLOCKS_EACH = 16 };

static void destroy_module(void *module) { fw_sim_module_destroy(module); }

CUresult cuLibraryLoadData(CUlibrary *handle, const void *code, CUjit_option *options,
                           void **values, unsigned count, CUlibraryOption *own_options,
                           void **own_values, unsigned own_count) {
    (void)options, (void)values, (void)count, (void)own_options, (void)own_values, (void)own_count;
    ENTER;
    PASS(forbid_in_capture(__func__));
    const char *target = strstr(code, "\n.target sm_");
    if (!target) return CUDA_ERROR_NOT_SUPPORTED;
    const char *release = strstr(code, "release ");
    if (release && strtol(release + strlen("release "), NULL, 10) > driver_version() / 1000)
        return CUDA_ERROR_INVALID_IMAGE;
    fw_sim_module *module;
    fw_error error;
    fw_status status = fw_sim_module_load(code, strlen(code), NULL, &module, &error);
    if (status == FW_ERR_NO_MEMORY) return CUDA_ERROR_OUT_OF_MEMORY;
    if (status != FW_OK) return misuse(CUDA_ERROR_INVALID_PTX, __func__, error.message);
    Object *library = object_add(LIBRARY, NULL, NULL, NULL);
    library->data = module;
    library->destroy = destroy_module;
    char *suffix;
    library->capability = (int)strtol(target + strlen("\n.target sm_"), &suffix, 10);
    library->is_specific = *suffix == 'a';
    library->is_cubin = strncmp(code, CUBIN_MARK, strlen(CUBIN_MARK)) == 0;
    *handle = library->handle;
    return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary handle) {
    ENTER_TO_RELEASE;
    Object *library = object_find(LIBRARY, handle);
    RULE(library, CUDA_ERROR_INVALID_VALUE);
    PASS(forbid_in_capture(__func__));
    EACH_OBJECT(launch)
    RULE(launch->kind != QUEUED || launch->target != library, CUDA_ERROR_ILLEGAL_STATE);
    object_remove(library);
    return injected;
}

CUresult cuLibraryGetKernel(CUkernel *handle, CUlibrary from, const char *name) {
    ENTER;
    Object *library = object_find(LIBRARY, from);
    RULE(library, CUDA_ERROR_INVALID_HANDLE);
    const PtxKernel *code = sim_find_kernel(library->data, name, &(fw_error){0});
    RULE(code, CUDA_ERROR_NOT_FOUND);
    Object *kernel = object_find(KERNEL, code);
    if (!kernel) kernel = object_add(KERNEL, (void *)code, NULL, library);
    *handle = kernel->handle;
    return CUDA_SUCCESS;
}

static bool runs_on(const Object *library, int capability) {
    if (library->is_specific) return capability == library->capability;
    return capability >= library->capability &&
           (!library->is_cubin || capability / 10 == library->capability / 10);
}

CUresult cuKernelGetFunction(CUfunction *handle, CUkernel from) {
    ENTER;
    Object *kernel = object_find(KERNEL, from), *context = current_context();
    RULE(kernel, CUDA_ERROR_INVALID_HANDLE);
    RULE(context, CUDA_ERROR_INVALID_CONTEXT);
    const PtxKernel *code = kernel->handle;
    PASS(forbid_in_capture(__func__));
    if (!runs_on(kernel->owner, gpu_model(context->gpu)->capability))
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    RULE(code->parameter_bytes <= (driver_version() < 12010 ? 4096 : 32764),
         CUDA_ERROR_NOT_SUPPORTED);
    RULE(code->static_shared_bytes <= DEFAULT_SHARED_BYTES, CUDA_ERROR_INVALID_IMAGE);
    Object *function = objects;
    while (function && (function->owner != kernel || function->context != context))
        function = function->next;
    if (!function) {
        function = object_add(FUNCTION, NULL, context, kernel);
        function->data = kernel->handle;
        function->bytes = DEFAULT_SHARED_BYTES - code->static_shared_bytes;
    }
    *handle = function->handle;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int bytes) {
    ENTER;
    Object *function = object_find(FUNCTION, handle);
    RULE(function, CUDA_ERROR_INVALID_HANDLE);
    const PtxKernel *code = function->data;
    RULE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && bytes >= 0 &&
             bytes + (int)code->static_shared_bytes <= gpu_model(function->gpu)->shared_kib * 1024,
         CUDA_ERROR_INVALID_VALUE);
    function->bytes = (size_t)bytes;
    return CUDA_SUCCESS;
}

static int least(int a, int b) { return a < b ? a : b; }

static int blocks_on_each(const Object *function, int threads, size_t shared) {
    const Model *model = gpu_model(function->gpu);
    const PtxKernel *code = function->data;
    int bytes = (int)(shared + code->static_shared_bytes) + RESERVED_BYTES;
    return least(least(MOST_BLOCKS_EACH, model->threads / threads),
                 (model->shared_kib * 1024 + RESERVED_BYTES) / bytes);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction handle, int threads,
                                                     size_t shared) {
    ENTER;
    const Object *function = object_find(FUNCTION, handle);
    RULE(function && function->context == current_context() && threads > 0,
         CUDA_ERROR_INVALID_VALUE);
    *blocks = shared > function->bytes ? 0 : blocks_on_each(function, threads, shared);
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *extents, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    (void)promotion;
    ENTER;
    const Object *context = current_context();
    RULE(context && gpu_model(context->gpu)->capability >= 90, CUDA_ERROR_INVALID_CONTEXT);
    RULE(rank <= 5 && !interleave && !fill, CUDA_ERROR_INVALID_VALUE);
    fw_sim_tensor_map description = {sizeof description, address,
                                     type == CU_TENSOR_MAP_DATA_TYPE_UINT64 ? 8 : 1U << type, rank,
                                     .swizzle_bytes = swizzle ? 16U << swizzle : 0};
    for (uint32_t axis = 0; axis < rank; axis++) {
        RULE(steps[axis] == 1, CUDA_ERROR_INVALID_VALUE);
        description.extents[axis] = extents[axis];
        description.box[axis] = box[axis];
        if (axis > 0) description.strides[axis - 1] = strides[axis - 1];
    }
    fw_error error;
    if (fw_sim_tensor_map_encode(&description, map, &error) == FW_OK) return CUDA_SUCCESS;
    return misuse(CUDA_ERROR_INVALID_VALUE, __func__, error.message);
}

/* Launches */

typedef struct {
    Work work;
    CUfunction function;
    fw_sim_launch launch;
    void *parameters[]; /* and then their values */
} KernelWork;

static fw_status simulate(const Object *function, const fw_sim_launch *launch,
                          fw_sim_memory *memory, fw_error *error) {
    EACH_OBJECT(block) {
        bool is_own =
            (block->kind == BLOCK || block->kind == TENSOR) && block->gpu == function->gpu;
        fw_sim_region region = {sizeof region, "memory", block->handle, .bytes = block->bytes};
        if (is_own || block->kind == HOST_PAGE) TRY(fw_sim_memory_add(memory, &region, error));
    }
    fw_sim_options options = {sizeof options, .no_race_detection = 1,
                              .resident_blocks = launch->cooperative ? launch->grid[0] : 0};
    return fw_sim_run(function->owner->owner->data, memory, launch, &options, NULL, error);
}

static CUresult run_kernel(const Work *work, int gpu) {
    const KernelWork *own = (const KernelWork *)work;
    const Object *function = object_find(FUNCTION, own->function);
    RULE(function && function->gpu == gpu, CUDA_ERROR_LAUNCH_FAILED);
    totals.launches++;
    totals.shared_bytes = own->launch.shared_bytes;
    totals.grid = own->launch.grid[0];
    totals.cluster = ((const PtxKernel *)function->data)->bounds.cluster[0];
    if (fake_settings.skips_kernels) return CUDA_SUCCESS;
    fw_sim_memory *memory = NULL;
    fw_error error;
    fw_status status = fw_sim_memory_create(&memory, &error);
    if (status == FW_OK) status = simulate(function, &own->launch, memory, &error);
    fw_sim_memory_destroy(memory);
    return status == FW_OK ? CUDA_SUCCESS
                           : misuse(CUDA_ERROR_LAUNCH_FAILED, own->launch.kernel, error.message);
}

static Work *copy_launch(const Object *function, const fw_sim_launch *launch) {
    const PtxKernel *code = function->data;
    size_t count = code->parameters.count;
    KernelWork *work = must_allocate(sizeof *work + count * sizeof(void *) + code->parameter_bytes);
    *work = (KernelWork){{run_kernel}, function->handle, *launch};
    char *value = (char *)&work->parameters[count];
    for (size_t i = 0; i < count; value += code->parameter_sizes[i++])
        work->parameters[i] = memcpy(value, launch->parameters[i], code->parameter_sizes[i]);
    work->launch.struct_size = sizeof work->launch;
    work->launch.kernel = code->name;
    work->launch.parameters = work->parameters;
    work->launch.parameter_count = count;
    return &work->work;
}

static CUresult submit(CUfunction handle, const fw_sim_launch *launch, CUstream on) {
    Object *stream, *function = object_find(FUNCTION, handle);
    PASS(stream_for_work(on, &stream));
    RULE(function && function->context == stream->context && stream->context == current_context(),
         CUDA_ERROR_INVALID_HANDLE);
    const uint32_t *grid = launch->grid, *block = launch->block;
    uint64_t blocks = (uint64_t)grid[0] * grid[1] * grid[2];
    uint64_t threads = (uint64_t)block[0] * block[1] * block[2];
    RULE(blocks > 0 && grid[0] <= INT32_MAX && grid[1] <= UINT16_MAX && grid[2] <= UINT16_MAX,
         CUDA_ERROR_INVALID_VALUE);
    RULE(threads > 0 && threads <= 1024 && block[2] <= 64, CUDA_ERROR_INVALID_VALUE);
    RULE(launch->shared_bytes <= function->bytes, CUDA_ERROR_INVALID_VALUE);
    uint64_t cluster = ((const PtxKernel *)function->data)->bounds.cluster[0];
    RULE(!cluster || (cluster <= 8 && grid[0] % cluster == 0), CUDA_ERROR_INVALID_CLUSTER_SIZE);
    /* In a green context a real driver takes a grid that is too large, which then hangs. */
    const Object *green = stream->context->multiprocessors ? stream->context : NULL;
    RULE(!green || cluster <= (uint64_t)green->together, CUDA_ERROR_INVALID_CLUSTER_SIZE);
    if (launch->cooperative) {
        int each = blocks_on_each(function, (int)threads, launch->shared_bytes);
        RULE(!green || blocks <= (uint64_t)each * green->multiprocessors,
             CUDA_ERROR_LAUNCH_TIMEOUT);
        int fit = each * gpu_model(function->gpu)->multiprocessors;
        if (fake_settings.cooperative_blocks) fit = least(fit, fake_settings.cooperative_blocks);
        if (blocks > (uint64_t)fit) return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    }
    if (fake_settings.stays_busy && !stream->target) {
        Object *queued = object_add(QUEUED, NULL, stream->context, NULL);
        queued->stream_id = stream->id;
        queued->target = function->owner->owner;
    }
    return stream_submit(stream, copy_launch(function, launch));
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                        unsigned threads_y, unsigned threads_z, unsigned shared, CUstream stream,
                        void **parameters, void **extra) {
    ENTER;
    RULE(!extra, CUDA_ERROR_INVALID_VALUE);
    fw_sim_launch launch = {.grid = {x, y, z},
                            .block = {threads_x, threads_y, threads_z},
                            .shared_bytes = shared,
                            .parameters = parameters};
    return submit(function, &launch, stream);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned x, unsigned y, unsigned z,
                                   unsigned threads_x, unsigned threads_y, unsigned threads_z,
                                   unsigned shared, CUstream stream, void **parameters) {
    ENTER;
    fw_sim_launch launch = {.grid = {x, y, z},
                            .block = {threads_x, threads_y, threads_z},
                            .shared_bytes = shared,
                            .cooperative = 1,
                            .parameters = parameters};
    return submit(function, &launch, stream);
}

/* NOLINTEND(readability-inconsistent-declaration-*, readability-non-const-parameter) */
