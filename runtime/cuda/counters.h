/* Zeroed counters for semaphores. A kernel leaves its counter at zero, so launches that cannot
 * overlap may share one, and nothing clears it between them. */
#ifndef FW_RUNTIME_CUDA_COUNTERS_H
#define FW_RUNTIME_CUDA_COUNTERS_H

#include "ir/kernel/kir.h"
#include "runtime/cuda/driver.h"
#include "support/table.h"

#include <pthread.h>

/* Nothing tells when a stream is destroyed, so only so many of a context's get their own. */
enum { COUNTER_BYTES = COUNTER_WORDS * sizeof(uint32_t), MOST_COUNTED_STREAMS = 1024 };

typedef struct Counter Counter;

/* The counters of one context. Start one with its lock initialised and the rest zero. It must
 * never be freed, since a graph can give a counter back at any time. */
typedef struct {
    pthread_mutex_t lock;
    Context memory;
    Table streams; /* from a stream's id to a position in `kept` */
    VEC(Counter *) kept;
    Counter *spare;
    _Atomic(Counter *) returned; /* by graphs, from a driver thread that must not wait */
    _Atomic(CUdeviceptr) legacy; /* that stream's, once it has one */
} Counters;

/* A counter for the work that goes on `stream` next. That is the stream's own, unless the stream is
 * capturing: a graph can run on any stream, so it gets a new one, and keeps it while it lives.
 * It is 0 for a stream that has come too late. The context must be current. */
fw_status counter_for_stream(Counters *counters, CUstream stream, CUdeviceptr *address,
                             fw_error *error);

#endif
