/* Copies, streams and timing, for tools. */
#include "runtime/cuda/device.h"

#include "runtime/cuda/lease.h"

#include <stdlib.h>

enum { REPLAYS = 15 };

fw_status cuda_synchronize(Queue *queue, fw_error *error) {
    TRY(DRIVER(error, cuStreamSynchronize, queue->stream));
    leases_collect(queue);
    return FW_OK;
}

fw_status cuda_upload(Queue *queue, void *device, const void *host, size_t bytes, fw_error *error) {
    if (bytes > 0)
        TRY(DRIVER(error, cuMemcpyHtoDAsync, (CUdeviceptr)device, host, bytes, queue->stream));
    return cuda_synchronize(queue, error);
}

fw_status cuda_download(Queue *queue, void *host, const void *device, size_t bytes,
                        fw_error *error) {
    if (bytes > 0)
        TRY(DRIVER(error, cuMemcpyDtoHAsync, host, (CUdeviceptr)device, bytes, queue->stream));
    return cuda_synchronize(queue, error);
}

fw_status cuda_stream_create(Queue *queue, void **stream, fw_error *error) {
    (void)queue; /* its context is current */
    CUstream created = NULL;
    TRY(DRIVER(error, cuStreamCreate, &created, CU_STREAM_NON_BLOCKING));
    *stream = created;
    return FW_OK;
}

void cuda_stream_destroy(void *stream) {
    if (stream) driver.cuStreamDestroy(stream);
}

/* Each is NULL until it is made. */
typedef struct {
    CUstream stream;
    CUevent start, stop;
    CUgraph graph;
    CUgraphExec replay;
} Timer;

static fw_status capture(Timer *timer, CudaWork *work, void *user, fw_error *error) {
    TRY(DRIVER(error, cuStreamCreate, &timer->stream, CU_STREAM_NON_BLOCKING));
    TRY(DRIVER(error, cuEventCreate, &timer->start, CU_EVENT_DEFAULT));
    TRY(DRIVER(error, cuEventCreate, &timer->stop, CU_EVENT_DEFAULT));
    TRY(DRIVER(error, cuStreamBeginCapture, timer->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    fw_status status = work(user, timer->stream, error);
    CUresult ended = driver.cuStreamEndCapture(timer->stream, &timer->graph);
    TRY(status);
    TRY(driver_status(ended, "cuStreamEndCapture", error));
    return DRIVER(error, cuGraphInstantiateWithFlags, &timer->replay, timer->graph, 0);
}

static fw_status time_replay(const Timer *timer, float *milliseconds, fw_error *error) {
    TRY(DRIVER(error, cuEventRecord, timer->start, timer->stream));
    TRY(DRIVER(error, cuGraphLaunch, timer->replay, timer->stream));
    TRY(DRIVER(error, cuEventRecord, timer->stop, timer->stream));
    TRY(DRIVER(error, cuStreamSynchronize, timer->stream));
    return DRIVER(error, cuEventElapsedTime, milliseconds, timer->start, timer->stop);
}

static int compare_times(const void *left, const void *right) {
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

static fw_status time_median(const Timer *timer, double *seconds, fw_error *error) {
    float warm_up, milliseconds[REPLAYS];
    TRY(time_replay(timer, &warm_up, error));
    for (int i = 0; i < REPLAYS; i++) TRY(time_replay(timer, &milliseconds[i], error));
    qsort(milliseconds, REPLAYS, sizeof *milliseconds, compare_times);
    *seconds = milliseconds[REPLAYS / 2] / 1e3;
    return FW_OK;
}

fw_status cuda_time(Queue *queue, CudaWork *work, void *user, double *seconds, fw_error *error) {
    TRY(cuda_synchronize(queue, error));
    Timer timer = {0};
    fw_status status = capture(&timer, work, user, error);
    if (status == FW_OK) status = time_median(&timer, seconds, error);
    if (timer.replay) driver.cuGraphExecDestroy(timer.replay);
    if (timer.graph) driver.cuGraphDestroy(timer.graph);
    if (timer.stop) driver.cuEventDestroy(timer.stop);
    if (timer.start) driver.cuEventDestroy(timer.start);
    cuda_stream_destroy(timer.stream);
    return status;
}
