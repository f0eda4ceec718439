/* The CUDA driver, loaded at first use. */
#ifndef FW_RUNTIME_CUDA_DRIVER_H
#define FW_RUNTIME_CUDA_DRIVER_H

#include "support/error.h"

#include <cuda.h>
#include <stdbool.h>

/* Each symbol is one that every driver since CUDA 12.0 exports, and has the type that the headers
 * since then give to the plain name. */
#define DRIVER_FUNCTIONS(X) /* name, the suffix of its symbol */ \
    X(cuInit, "")                                                \
    X(cuDriverGetVersion, "")                                    \
    X(cuGetErrorName, "")                                        \
    X(cuGetErrorString, "")                                      \
    X(cuDeviceGet, "")                                           \
    X(cuDeviceGetCount, "")                                      \
    X(cuDeviceGetName, "")                                       \
    X(cuDeviceGetAttribute, "")                                  \
    X(cuDeviceTotalMem, "_v2")                                   \
    X(cuDevicePrimaryCtxGetState, "")                            \
    X(cuDevicePrimaryCtxRetain, "")                              \
    X(cuCtxGetCurrent, "")                                       \
    X(cuCtxGetDevice, "")                                        \
    X(cuCtxGetId, "")                                            \
    X(cuCtxPushCurrent, "_v2")                                   \
    X(cuCtxPopCurrent, "_v2")                                    \
    X(cuCtxSynchronize, "")                                      \
    X(cuLibraryLoadData, "")                                     \
    X(cuLibraryGetKernel, "")                                    \
    X(cuLibraryUnload, "")                                       \
    X(cuFuncSetAttribute, "")                                    \
    X(cuKernelGetFunction, "")                                   \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, "")           \
    X(cuTensorMapEncodeTiled, "")                                \
    X(cuLaunchKernel, "")                                        \
    X(cuLaunchCooperativeKernel, "")                             \
    X(cuMemHostAlloc, "")                                        \
    X(cuMemFreeHost, "")                                         \
    X(cuMemHostGetDevicePointer, "_v2")                          \
    X(cuPointerGetAttributes, "")                                \
    X(cuMemAlloc, "_v2")                                         \
    X(cuMemFree, "_v2")                                          \
    X(cuMemPoolCreate, "")                                       \
    X(cuMemPoolDestroy, "")                                      \
    X(cuMemPoolTrimTo, "")                                       \
    X(cuMemPoolSetAttribute, "")                                 \
    X(cuMemAllocFromPoolAsync, "")                               \
    X(cuMemFreeAsync, "")                                        \
    X(cuMemsetD8Async, "")                                       \
    X(cuMemcpyHtoDAsync, "_v2")                                  \
    X(cuMemcpyDtoHAsync, "_v2")                                  \
    X(cuStreamCreate, "")                                        \
    X(cuStreamDestroy, "_v2")                                    \
    X(cuStreamSynchronize, "")                                   \
    X(cuStreamQuery, "")                                         \
    X(cuStreamGetCtx, "")                                        \
    X(cuStreamGetId, "")                                         \
    X(cuStreamBeginCapture, "_v2")                               \
    X(cuStreamEndCapture, "")                                    \
    X(cuThreadExchangeStreamCaptureMode, "")                     \
    X(cuUserObjectCreate, "")                                    \
    X(cuUserObjectRelease, "")                                   \
    X(cuGraphRetainUserObject, "")                               \
    X(cuGraphInstantiateWithFlags, "")                           \
    X(cuGraphLaunch, "")                                         \
    X(cuGraphExecDestroy, "")                                    \
    X(cuGraphDestroy, "")                                        \
    X(cuEventCreate, "")                                         \
    X(cuEventRecord, "")                                         \
    X(cuEventQuery, "")                                          \
    X(cuEventElapsedTime, "")                                    \
    X(cuEventDestroy, "_v2")

/* A CUdevResource of multiprocessors, which the headers have only since CUDA 12.4. */
enum { RESOURCE_MULTIPROCESSORS = 1 };
typedef struct {
    _Alignas(8) char header[96];
    unsigned count, least_partition;
    unsigned together; /* so many are sure to lie in one GPC; 0 before CUDA 13 */
    char rest[36];
} Multiprocessors;

typedef struct {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is a declarator. */
#define AS_DRIVER_FIELD(name, suffix) __typeof__(name) *name;
    DRIVER_FUNCTIONS(AS_DRIVER_FIELD)
    /* cuStreamGetCaptureInfo_v2, which the headers of CUDA 13 no longer declare. */
    CUresult (*get_capture_info)(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                 CUgraph *graph, const CUgraphNode **dependencies,
                                 size_t *dependency_count);
    /* cuCtxGetDevResource, or NULL if the driver is too old to have green contexts. */
    CUresult (*get_resource)(CUcontext context, Multiprocessors *resource, int type);
} Driver;

/* Valid once driver_load has succeeded. */
extern Driver driver;

/* Loads and starts the driver. Fails with FW_ERR_UNAVAILABLE unless it shows a GPU. */
fw_status driver_load(fw_error *error);

/* The newest major version of CUDA whose code the driver loads, or 0 where there is no driver. It
 * does not start the driver. */
fw_status driver_major(int *major, fw_error *error);

/* The status for what the driver's `function` returned. */
fw_status driver_status(CUresult result, const char *function, fw_error *error);

/* Calls the driver, and gives a status: `TRY(DRIVER(error, cuCtxGetDevice, &device))`. */
#define DRIVER(error, function, ...) driver_status(driver.function(__VA_ARGS__), #function, error)

/* While any thread captures a graph in global mode, calls such as cuMemAlloc fail and spoil the
 * capture. Between these two they are allowed on this thread. */
CUstreamCaptureMode capture_relax(void);
void capture_restore(CUstreamCaptureMode mode);
/* The graph that the stream is capturing, or NULL. */
fw_status capture_graph(CUstream stream, CUgraph *graph, fw_error *error);
/* The driver calls `release`, which must not call it back, once the graph, its copies and their
 * launches are all gone. It is called if this fails, too. */
fw_status graph_keep(CUgraph graph, void *object, CUhostFn release, fw_error *error);

/* A context has one legacy stream, which cannot be captured. */
static inline bool is_legacy(CUstream stream) { return !stream || stream == CU_STREAM_LEGACY; }

#endif
