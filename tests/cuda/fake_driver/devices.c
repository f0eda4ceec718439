/* The GPUs and their contexts. */
#include "runtime/cuda/driver.h"
#include "tests/cuda/fake_driver/state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

enum { MOST_GPUS = 8, MOST_CONTEXTS = 64, DEEPEST_STACK = 16 };

static const Model models[] = {
    {'B', "B200", 100, 148, 227, 2048},    {'G', "GB200", 100, 148, 227, 2048},
    {'H', "H100", 90, 132, 227, 2048},     {'A', "A100", 80, 108, 163, 2048},
    {'C', "A10", 86, 72, 99, 1536},        {'L', "L4", 89, 58, 99, 1536},
    {'R', "RTX 5090", 120, 170, 99, 1536}, {'T', "T4", 75, 40, 64, 1024},
    {'N', "Next", 900, 200, 227, 2048}};

static char context_handles[MOST_CONTEXTS]; /* the primary ones come first */
static _Thread_local CUcontext stack[DEEPEST_STACK];
static _Thread_local int depth;

static const char *letters(void) {
    const char *given = getenv("FAKE_GPUS");
    return given ? given : "B";
}

int gpu_count(void) { return (int)strnlen(letters(), MOST_GPUS); }
static bool is_gpu(int gpu) { return gpu >= 0 && gpu < gpu_count(); }

const Model *gpu_model(int gpu) {
    for (size_t i = 0; i < COUNT_OF(models); i++)
        if (models[i].letter == letters()[gpu]) return &models[i];
    abort();
}

int driver_version(void) {
    const char *given = getenv("FAKE_CUDA");
    return given ? (int)strtol(given, NULL, 10) : 13000;
}

CUresult cuInit(unsigned flags) {
    ENTER;
    RULE(flags == 0, CUDA_ERROR_INVALID_VALUE);
    return gpu_count() ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
    ENTER;
    *version = driver_version();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER;
    *count = gpu_count();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER;
    RULE(is_gpu(ordinal), CUDA_ERROR_INVALID_DEVICE);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    ENTER;
    RULE(is_gpu(device), CUDA_ERROR_INVALID_DEVICE);
    snprintf(name, (size_t)size, "NVIDIA %s", gpu_model(device)->name);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER;
    RULE(is_gpu(device), CUDA_ERROR_INVALID_DEVICE);
    const Model *model = gpu_model(device);
    const int answers[][2] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, model->capability / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, model->capability % 10},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, model->shared_kib * 1024},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, model->multiprocessors},
        {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, !fake_settings.lacks_pools}};
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        if (answers[i][0] != (int)attribute) continue;
        *value = answers[i][1];
        return CUDA_SUCCESS;
    }
    return misuse(CUDA_ERROR_INVALID_VALUE, __func__, "an attribute that it knows");
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    ENTER;
    RULE(is_gpu(device), CUDA_ERROR_INVALID_DEVICE);
    *bytes = fake_settings.memory_bytes;
    return CUDA_SUCCESS;
}

/* Contexts */

int context_depth(void) { return depth; }
Object *current_context(void) { return depth ? object_find(CONTEXT, stack[depth - 1]) : NULL; }

static CUcontext add_context(int slot, int gpu) {
    Object *context = object_add(CONTEXT, &context_handles[slot], NULL, NULL);
    context->gpu = gpu;
    context->is_primary = slot < MOST_GPUS;
    return context->handle;
}

CUcontext fake_context_create(int gpu) {
    LOCKED;
    for (int slot = MOST_GPUS; slot < MOST_CONTEXTS; slot++)
        if (!object_find(CONTEXT, &context_handles[slot])) return add_context(slot, gpu);
    abort();
}

CUcontext fake_green_context(int gpu, int multiprocessors, int together) {
    CUcontext handle = fake_context_create(gpu);
    LOCKED;
    Object *context = object_find(CONTEXT, handle);
    context->multiprocessors = multiprocessors;
    context->together = together;
    return handle;
}

#if CUDA_VERSION >= 13000
_Static_assert(sizeof(Multiprocessors) == sizeof(CUdevResource) &&
                   offsetof(Multiprocessors, count) == offsetof(CUdevResource, sm.smCount) &&
                   offsetof(Multiprocessors, together) ==
                       offsetof(CUdevResource, sm.smCoscheduledAlignment) &&
                   RESOURCE_MULTIPROCESSORS == (unsigned)CU_DEV_RESOURCE_TYPE_SM,
               "the runtime's copy has the header's layout");
#endif

CUresult get_resource(CUcontext handle, Multiprocessors *resource,
                      int type) __asm__("cuCtxGetDevResource");
CUresult get_resource(CUcontext handle, Multiprocessors *resource, int type) {
    ENTER;
    const Object *context = object_find(CONTEXT, handle);
    RULE(context && type == RESOURCE_MULTIPROCESSORS, CUDA_ERROR_INVALID_VALUE);
    int own = context->multiprocessors;
    resource->count = (unsigned)(own ? own : gpu_model(context->gpu)->multiprocessors);
    if (driver_version() >= 13000) resource->together = own ? (unsigned)context->together : 8;
    return CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext handle) {
    ENTER_TO_RELEASE;
    Object *context = object_find(CONTEXT, handle);
    RULE(context && !context->is_primary, CUDA_ERROR_INVALID_CONTEXT);
    if (context == current_context()) depth--;
    object_remove(context);
    return injected;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    ENTER;
    RULE(is_gpu(device), CUDA_ERROR_INVALID_DEVICE);
    *flags = 0;
    *active = object_find(CONTEXT, &context_handles[device]) != NULL;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER;
    RULE(is_gpu(device), CUDA_ERROR_INVALID_DEVICE);
    *context = (CUcontext)&context_handles[device];
    if (object_find(CONTEXT, *context)) return CUDA_SUCCESS;
    PASS(forbid_in_capture(__func__));
    add_context(device, device);
    return CUDA_SUCCESS;
}

/* The handle stays on every stack that holds it. */
CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    ENTER_TO_RELEASE;
    RULE(is_gpu(device), CUDA_ERROR_INVALID_DEVICE);
    Object *context = object_find(CONTEXT, &context_handles[device]);
    if (context) object_remove(context);
    return injected;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER;
    *context = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER;
    RULE(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    const Object *context = current_context();
    if (!context) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    *device = context->gpu;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext handle, unsigned long long *id) {
    ENTER;
    const Object *context = handle ? object_find(CONTEXT, handle) : current_context();
    RULE(context, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    *id = context->id;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    ENTER;
    RULE(object_find(CONTEXT, context) && depth < DEEPEST_STACK, CUDA_ERROR_INVALID_CONTEXT);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    ENTER_TO_RELEASE;
    RULE(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    depth--;
    if (context) *context = stack[depth];
    return injected;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
