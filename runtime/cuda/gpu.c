#include "runtime/cuda/gpu.h"

#include "runtime/cuda/code/compile.h"
#include "runtime/cuda/device.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static _Atomic(Gpu *) gpus;
static pthread_mutex_t growth = PTHREAD_MUTEX_INITIALIZER;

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
    TRY(DRIVER(error, cuDeviceGetAttribute, &gpu->has_pools,
               CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, gpu->device));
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

fw_status find_gpu(int id, Gpu **gpu, fw_error *error) {
    *gpu = known_gpu(id);
    if (*gpu) return FW_OK;
    TRY(driver_load(error));
    pthread_mutex_lock(&growth);
    *gpu = known_gpu(id);
    fw_status status = *gpu ? FW_OK : add_gpu(id, gpu, error);
    pthread_mutex_unlock(&growth);
    return status;
}

bool has_gpu_of(const char *arch) {
    const Gpu *gpu = atomic_load(&gpus);
    while (gpu && strcmp(gpu->target.arch, arch) != 0) gpu = gpu->next;
    return gpu != NULL;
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
