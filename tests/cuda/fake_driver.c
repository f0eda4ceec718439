/* Stands in for libcuda.so.1, to show GPUs that the machine lacks. They can be opened, but have no
 * memory and run nothing. FAKE_GPUS has a letter for each: B for a B200, G for a GB200 and H for an
 * H100. FAKE_CUDA is the driver's version. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

static char context; /* GPU 0's, and always current */

static const char *letters(void) {
    const char *given = getenv("FAKE_GPUS");
    return given ? given : "B";
}

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int *version) {
    const char *given = getenv("FAKE_CUDA");
    *version = given ? (int)strtol(given, NULL, 10) : 13000;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = (int)strlen(letters());
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return (size_t)ordinal < strlen(letters()) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    char letter = letters()[device];
    snprintf(name, (size_t)size, "NVIDIA %s",
             letter == 'H'   ? "H100"
             : letter == 'G' ? "GB200"
                             : "B200");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        *value = letters()[device] == 'H' ? 9 : 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        *value = 0;
    else if (attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
        *value = 232448;
    else if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        *value = 148;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    (void)device;
    *bytes = 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *current) {
    *current = (CUcontext)&context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) { return cuDeviceGet(device, 0); }

CUresult cuCtxGetId(CUcontext current, unsigned long long *id) {
    *id = 1;
    return current == (CUcontext)&context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
