/* What the parts of the stand-in share. */
#ifndef FW_TESTS_CUDA_FAKE_DRIVER_STATE_H
#define FW_TESTS_CUDA_FAKE_DRIVER_STATE_H

#include "sim/module.h"
#include "tests/cuda/fake_driver/fake.h"

#include <pthread.h>

#pragma GCC visibility push(hidden)

typedef enum {
    CONTEXT,
    TENSOR, /* from fake_allocate */
    BLOCK,
    HOST_PAGE,
    POOL,
    STREAM,
    DEFAULT_STREAM,
    EVENT,
    QUEUED, /* a launch of its `target`, a library */
    LIBRARY,
    KERNEL,
    FUNCTION,
    GRAPH,
    GRAPH_HANDLE, /* a CUgraph or a CUgraphExec */
    GRAPH_NODE,
    USER_OBJECT,
    HANDLE,
    KIND_COUNT
} Kind;

/* Begins the PTX that stands for a cubin. */
#define CUBIN_MARK "// cubin\n"

typedef struct Object Object;

/* An object ends with its context, and with its owner. Only a context's handle, or an address,
 * ever comes back. */
struct Object {
    Kind kind;
    void *handle;
    uint64_t id;
    int gpu;
    Object *context, *owner, *next;
    void *data;
    void (*destroy)(void *data);
    size_t bytes;   /* of memory; of a function, the dynamic shared memory that it may take */
    Object *target; /* the graph of a handle, or of a stream's capture */
    int references, capability;
    int multiprocessors, together; /* of a green context */
    uint64_t stream_id,
        last_id; /* of a launch or an event; the newest object that an event follows */
    bool is_specific, is_cubin; /* a library for only that capability; one that needs no JIT */
    bool is_primary, is_blocking, is_pooled, is_captured, is_spoiled;
    CUstreamCaptureMode mode;
    pthread_t thread; /* of a capture, or of a per-thread stream */
};

extern Object *objects; /* the newest first */
extern FakeCounts totals;

#define EACH_OBJECT(object) for (Object * (object) = objects; object; (object) = (object)->next)

/* A NULL `handle` takes a fresh one. */
Object *object_add(Kind kind, void *handle, Object *context, Object *owner);
Object *object_find(Kind kind, const void *handle);
void object_remove(Object *parent);

/* Each entry point begins with one of these, and holds the lock until it returns. One that gives
 * something back goes on, and returns `injected` at its end. */
#define LOCKED __attribute__((cleanup(unlock), unused)) int held = lock()
#define ENTER_TO_RELEASE \
    LOCKED;              \
    CUresult injected = count_call(__func__)
#define ENTER         \
    ENTER_TO_RELEASE; \
    if (injected) return injected
int lock(void);
void unlock(const int *held);
CUresult count_call(const char *function);

#define RULE(condition, result) \
    if (!(condition)) return misuse(result, __func__, #condition)
CUresult misuse(CUresult result, const char *function, const char *rule);

#define PASS(call)                   \
    do {                             \
        CUresult passed_ = (call);   \
        if (passed_) return passed_; \
    } while (0)

typedef struct {
    char letter;
    const char *name;
    int capability, multiprocessors, shared_kib, threads;
} Model;

int gpu_count(void);
const Model *gpu_model(int gpu);
int driver_version(void);
int context_depth(void);
Object *current_context(void); /* NULL if there is none, or it is destroyed */

/* Refuses a stream that can take no work now. The default ones are the current context's. */
CUresult stream_for_work(CUstream handle, Object **stream);
/* For a call that a capture forbids unless the thread's mode is relaxed. */
CUresult forbid_in_capture(const char *function);

/* Runs `work`, or keeps it in the graph that the stream is capturing. It is freed with free(). */
typedef struct Work {
    CUresult (*run)(const struct Work *work, int gpu);
} Work;
CUresult stream_submit(Object *stream, Work *work);

bool is_device_memory(const void *address, size_t bytes);
void *must_allocate(size_t bytes); /* zeroed */

#pragma GCC visibility pop

#endif
