/* What the API says about the machine, and does to it outside a call. */
#include "runtime/cpu/cpu.h"
#include "runtime/cuda/device.h"
#include "runtime/exec/gate.h"

#include <string.h>

static fw_status describe_llvm(Description *description, fw_error *error) {
    return cpu_describe(description->text, sizeof description->text, error);
}

static fw_status describe_tmem(Description *description, fw_error *error) {
    int gpu = gate_find_gpu();
    if (gpu < 0) return FAILURE(error, FW_ERR_UNAVAILABLE, "this machine has no " TMEM_ARCH " GPU");
    return cuda_describe_trust(gpu, description, error);
}

fw_status fw_describe(const char *part, char **text, fw_error *error) {
    static const struct {
        const char *name;
        fw_status (*describe)(Description *description, fw_error *error);
    } parts[] = {{"LLVM", describe_llvm},        {"CBLAS", cblas_describe},
                 {"NVRTC", cuda_describe_nvrtc}, {"cuBLASLt", cublas_describe},
                 {"cache", cuda_describe_cache}, {"driver", cuda_describe_driver},
                 {"tmem", describe_tmem}};
    if (text) *text = NULL;
    if (!part || !text) return NULL_ARGUMENT(error);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (strcmp(parts[i].name, part) != 0) continue;
        Description description;
        TRY(parts[i].describe(&description, error ? error : &(fw_error){0}));
        *text = strdup(description.text);
        return *text ? FW_OK : OUT_OF_MEMORY(error);
    }
    return FAILURE(
        error, FW_ERR_INVALID,
        "unknown part '%s'; the parts are LLVM, CBLAS, NVRTC, cuBLASLt, cache, driver and tmem",
        part);
}

fw_status fw_synchronize(fw_device device, void *stream, fw_error *error) {
    if (device.device_type != FW_DEVICE_CUDA) return FW_OK;
    fw_error unwanted;
    if (!error) error = &unwanted;
    Queue queue = {device, .stream = stream};
    TRY(cuda_backend.open(&queue, &(Target){0}, error));
    fw_status status = cuda_synchronize(&queue, error);
    cuda_backend.close(&queue);
    return status;
}
