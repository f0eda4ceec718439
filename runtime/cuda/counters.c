/* Counters come from slabs of device memory, which last as long as their context. */
#include "runtime/cuda/counters.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { SLAB_COUNTERS = 256, SLAB_BYTES = SLAB_COUNTERS * COUNTER_BYTES };

struct Counter {
    CUdeviceptr address;
    Counters *owner;
    Counter *next;
};

/* On a stream of its own: the caller's may be capturing, and the legacy stream would wait for it.
 */
static fw_status zero_slab(CUdeviceptr slab, fw_error *error) {
    CUstream stream;
    TRY(DRIVER(error, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    fw_status status = DRIVER(error, cuMemsetD8Async, slab, 0, SLAB_BYTES, stream);
    if (status == FW_OK) status = DRIVER(error, cuStreamSynchronize, stream);
    driver.cuStreamDestroy(stream);
    return status;
}

static fw_status allocate_slab(CUdeviceptr *slab, fw_error *error) {
    TRY(DRIVER(error, cuMemAlloc, slab, SLAB_BYTES));
    fw_status status = zero_slab(*slab, error);
    if (status != FW_OK) driver.cuMemFree(*slab);
    return status;
}

/* The driver calls this once a graph, its copies and their launches are all gone. */
static void CUDA_CB give_back(void *argument) {
    Counter *counter = argument;
    Counter *first = atomic_load(&counter->owner->returned);
    do counter->next = first;
    while (!atomic_compare_exchange_weak(&counter->owner->returned, &first, counter));
}

/* This and settle_claim need the lock. */
static fw_status take_spare(Counters *counters, Counter **counter, fw_error *error) {
    if (!counters->spare) counters->spare = atomic_exchange(&counters->returned, NULL);
    if (!counters->spare) {
        Counter *fresh = calloc(SLAB_COUNTERS, sizeof *fresh);
        if (!fresh) return OUT_OF_MEMORY(error);
        CUdeviceptr slab = 0;
        CUstreamCaptureMode mode = capture_relax();
        fw_status status = allocate_slab(&slab, error);
        capture_restore(mode);
        if (status != FW_OK) {
            free(fresh);
            return status;
        }
        for (size_t i = 0; i < SLAB_COUNTERS; i++)
            fresh[i] = (Counter){slab + i * COUNTER_BYTES, counters,
                                 i + 1 < SLAB_COUNTERS ? &fresh[i + 1] : NULL};
        counters->spare = fresh;
    }
    *counter = counters->spare;
    counters->spare = (*counter)->next;
    return FW_OK;
}

typedef struct {
    Counters *counters;
    unsigned long long stream_id;
    Counter *counter;
} Claim;

static void record_claim(void *argument) {
    Claim *claim = argument;
    Counters *counters = claim->counters;
    VEC_PUSH(&counters->memory, counters->kept, claim->counter);
    table_set(&counters->memory, &counters->streams, &claim->stream_id, sizeof claim->stream_id,
              counters->kept.count - 1);
}

static fw_status settle_claim(Claim *claim, fw_error *error) {
    Counters *counters = claim->counters;
    uint32_t position;
    if (table_find(&counters->streams, &claim->stream_id, sizeof claim->stream_id, &position)) {
        claim->counter = counters->kept.items[position];
        return FW_OK;
    }
    uint32_t count = counters->kept.count;
    if (count == MOST_COUNTED_STREAMS) return FW_OK;
    TRY(take_spare(counters, &claim->counter, error));
    fw_status status = context_protect(&counters->memory, error, record_claim, claim);
    if (status == FW_OK) return FW_OK;
    counters->kept.count = count;
    give_back(claim->counter);
    return status;
}

static fw_status keep_for_stream(Counters *counters, CUstream stream, Counter **counter,
                                 fw_error *error) {
    Claim claim = {.counters = counters};
    TRY(DRIVER(error, cuStreamGetId, stream, &claim.stream_id));
    pthread_mutex_lock(&counters->lock);
    fw_status status = settle_claim(&claim, error);
    pthread_mutex_unlock(&counters->lock);
    *counter = claim.counter;
    return status;
}

static fw_status lend_to_graph(Counters *counters, CUgraph graph, Counter **counter,
                               fw_error *error) {
    pthread_mutex_lock(&counters->lock);
    fw_status status = take_spare(counters, counter, error);
    pthread_mutex_unlock(&counters->lock);
    TRY(status);
    return graph_keep(graph, *counter, give_back, error);
}

fw_status counter_for_stream(Counters *counters, CUstream stream, CUdeviceptr *address,
                             fw_error *error) {
    *address = is_legacy(stream) ? atomic_load(&counters->legacy) : 0;
    if (*address) return FW_OK;
    CUgraph graph;
    TRY(capture_graph(stream, &graph, error));
    Counter *counter;
    TRY(graph ? lend_to_graph(counters, graph, &counter, error)
              : keep_for_stream(counters, stream, &counter, error));
    *address = counter ? counter->address : 0;
    if (is_legacy(stream)) atomic_store(&counters->legacy, *address);
    return FW_OK;
}
