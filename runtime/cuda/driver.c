/* Loads libcuda, which then stays for the life of the process, and words its errors. */
#include "runtime/cuda/driver.h"

#include "runtime/cuda/device.h"
#include "runtime/symbols.h"

#include <pthread.h>
#include <stdio.h>

Driver driver;
static fw_error load_error;

fw_status driver_status(CUresult result, const char *function, fw_error *error) {
    if (result == CUDA_SUCCESS) return FW_OK;
    const char *name = NULL, *meaning = NULL;
    driver.cuGetErrorName(result, &name);
    driver.cuGetErrorString(result, &meaning);
    fw_status status = result == CUDA_ERROR_OUT_OF_MEMORY ? FW_ERR_NO_MEMORY : FW_ERR_DEVICE;
    return FAILURE(error, status, "%s failed: %s (%s, %d)", function,
                   meaning ? meaning : "unknown error", name ? name : "no name", (int)result);
}

static fw_status open_driver(fw_error *error) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) return FAILURE(error, FW_ERR_UNAVAILABLE, "no NVIDIA driver: %s", dlerror());
#define AS_DRIVER_SYMBOL(name, suffix) {#name suffix, &driver.name},
    const Symbol symbols[] = {{"cuStreamGetCaptureInfo_v2", &driver.get_capture_info},
                              DRIVER_FUNCTIONS(AS_DRIVER_SYMBOL)};
    const char *missing = bind_symbols(library, symbols, COUNT_OF(symbols));
    if (missing)
        return FAILURE(error, FW_ERR_UNAVAILABLE,
                       "the NVIDIA driver lacks %s: one for CUDA 12 or later is needed", missing);
    int count = 0;
    if (DRIVER(error, cuInit, 0) != FW_OK || DRIVER(error, cuDeviceGetCount, &count) != FW_OK)
        return FAILURE(error, FW_ERR_UNAVAILABLE, "no usable GPU: %s", error->message);
    return count > 0 ? FW_OK : FAILURE(error, FW_ERR_UNAVAILABLE, "the NVIDIA driver shows no GPU");
}

static void load_once(void) { load_error.status = open_driver(&load_error); }

fw_status driver_load(fw_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (load_error.status == FW_OK) return FW_OK;
    return FAILURE(error, FW_ERR_UNAVAILABLE, "%s", load_error.message);
}

bool cuda_is_usable(void) { return driver_load(NULL) == FW_OK; }

fw_status cuda_describe_driver(Description *description, fw_error *error) {
    TRY(driver_load(error));
    int version = 0;
    TRY(DRIVER(error, cuDriverGetVersion, &version));
    snprintf(description->text, sizeof description->text, "CUDA %d.%d", version / 1000,
             version % 1000 / 10);
    return FW_OK;
}

CUstreamCaptureMode capture_relax(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void capture_restore(CUstreamCaptureMode mode) { driver.cuThreadExchangeStreamCaptureMode(&mode); }
