/* Every function that the runtime looks for in a driver, and that no other file defines. */
#include "runtime/cuda/driver.h"

#define AS_REFUSAL(name, suffix)                                              \
    __attribute__((weak)) CUresult refuse_##name(void) __asm__(#name suffix); \
    CUresult refuse_##name(void) { return CUDA_ERROR_NOT_SUPPORTED; }

DRIVER_FUNCTIONS(AS_REFUSAL)
AS_REFUSAL(cuStreamGetCaptureInfo_v2, "")
