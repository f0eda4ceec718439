/* Loads libcuda, which then stays for the life of the process, and words its errors. */
#include "runtime/cuda/driver.h"

#include "runtime/cuda/device.h"
#include "runtime/os/symbols.h"

#include <stdio.h>

/* CUDA 12.0 allows a kernel only 4 KiB of parameters. */
enum { OLDEST_VERSION = 12010 };

Driver driver;
static Loader loader = {.lock = PTHREAD_MUTEX_INITIALIZER};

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
    void *library;
    fw_status status = open_file("libcuda.so.1", &library, error);
    if (status != FW_OK) return FAILURE(error, status, "no NVIDIA driver: %s", error->message);
#define AS_DRIVER_SYMBOL(name, suffix) {#name suffix, &driver.name},
    const Symbol symbols[] = {{"cuStreamGetCaptureInfo_v2", &driver.get_capture_info},
                              DRIVER_FUNCTIONS(AS_DRIVER_SYMBOL)};
    const char *missing = bind_symbols(library, symbols, COUNT_OF(symbols));
    if (missing)
        return FAILURE(error, FW_ERR_UNAVAILABLE,
                       "the NVIDIA driver lacks %s: one for CUDA 12.1 or later is needed", missing);
    bind_symbols(library, &(Symbol){"cuCtxGetDevResource", &driver.get_resource}, 1);
    return FW_OK;
}

static fw_status start_driver(fw_error *error) {
    int count = 0, version = 0;
    fw_status status = DRIVER(error, cuInit, 0);
    if (status == FW_OK) status = DRIVER(error, cuDriverGetVersion, &version);
    if (status == FW_OK) status = DRIVER(error, cuDeviceGetCount, &count);
    if (status == FW_ERR_DEVICE)
        return FAILURE(error, FW_ERR_UNAVAILABLE, "no usable GPU: %s", error->message);
    TRY(status);
    if (version < OLDEST_VERSION)
        return FAILURE(error, FW_ERR_UNAVAILABLE,
                       "the NVIDIA driver is for CUDA %d.%d: one for 12.1 or later is needed",
                       version / 1000, version % 1000 / 10);
    return count > 0 ? FW_OK : FAILURE(error, FW_ERR_UNAVAILABLE, "the NVIDIA driver shows no GPU");
}

/* The driver knows whether a failure to start will last, so it is asked again. */
fw_status driver_load(fw_error *error) {
    static atomic_bool has_started;
    if (atomic_load(&has_started)) return FW_OK;
    TRY(loader_run(&loader, open_driver, error));
    TRY(start_driver(error));
    atomic_store(&has_started, true);
    return FW_OK;
}

fw_status driver_major(int *major, fw_error *error) {
    int version = 0;
    fw_status status = loader_run(&loader, open_driver, error);
    if (status == FW_OK) status = DRIVER(error, cuDriverGetVersion, &version);
    *major = status == FW_OK ? version / 1000 : 0;
    return status == FW_ERR_NO_MEMORY ? status : FW_OK;
}

bool cuda_is_usable(void) { return driver_load(&(fw_error){0}) == FW_OK; }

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

fw_status capture_graph(CUstream stream, CUgraph *graph, fw_error *error) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    TRY(driver_status(driver.get_capture_info(stream, &capture, NULL, graph, NULL, NULL),
                      "cuStreamGetCaptureInfo", error));
    if (capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return FAILURE(error, FW_ERR_DEVICE, "an earlier error has spoiled the stream's capture");
    if (capture == CU_STREAM_CAPTURE_STATUS_NONE) *graph = NULL;
    return FW_OK;
}

fw_status graph_keep(CUgraph graph, void *object, CUhostFn release, fw_error *error) {
    CUuserObject loan;
    fw_status status = DRIVER(error, cuUserObjectCreate, &loan, object, release, 1,
                              CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (status != FW_OK) {
        release(object);
        return status;
    }
    status = DRIVER(error, cuGraphRetainUserObject, graph, loan, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (status != FW_OK) driver.cuUserObjectRelease(loan, 1);
    return status;
}
