/* The objects that are alive, the lock, and the call that is to fail. */
#include "tests/cuda/fake_driver/state.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

FakeSettings fake_settings;
Object *objects;
FakeCounts totals;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static long failing_call;
static CUresult failure;
static const char *failed;

int lock(void) { return pthread_mutex_lock(&mutex); }

void unlock(const int *held) {
    (void)held;
    pthread_mutex_unlock(&mutex);
}

void fake_install(const char *gpus) {
    Dl_info self;
    if (!dladdr(&failure, &self)) abort();
    setenv("FUSEWIRE_NVRTC", self.dli_fname, 1);
    setenv("FUSEWIRE_CUBLASLT", self.dli_fname, 1);
    setenv("FAKE_GPUS", gpus, 1);
}

void fake_fail(long n, CUresult result) {
    LOCKED;
    failing_call = n ? totals.calls + n : 0;
    failure = result;
    failed = NULL;
}

const char *fake_failed(void) {
    LOCKED;
    return failed;
}

CUresult count_call(const char *function) {
    if (++totals.calls != failing_call) return CUDA_SUCCESS;
    failed = function;
    return failure;
}

CUresult misuse(CUresult result, const char *function, const char *rule) {
    totals.misuses++;
    fprintf(stderr, "fake driver: %s needs %s\n", function, rule);
    return result;
}

void *must_allocate(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory) abort();
    return memory;
}

Object *object_add(Kind kind, void *handle, Object *context, Object *owner) {
    static uint64_t last_id;
    Object *object = must_allocate(sizeof *object);
    uint64_t id = ++last_id;
    *object = (Object){kind,
                       handle ? handle : (void *)(uintptr_t)(id << 16),
                       id,
                       context ? context->gpu : 0,
                       context,
                       owner,
                       .next = objects};
    return objects = object;
}

Object *object_find(Kind kind, const void *handle) {
    EACH_OBJECT(object) {
        if (object->kind == kind && object->handle == handle) return object;
    }
    return NULL;
}

static bool ends_with(const Object *object, const Object *parent) {
    return object && (object == parent || ends_with(object->context, parent) ||
                      ends_with(object->owner, parent));
}

void object_remove(Object *parent) {
    Object *ended = NULL;
    for (Object **link = &objects, *object; (object = *link);) {
        if (!ends_with(object, parent)) {
            link = &object->next;
            continue;
        }
        *link = object->next;
        object->next = ended;
        ended = object;
    }
    for (Object *next; ended; ended = next) {
        next = ended->next;
        if (ended->destroy) ended->destroy(ended->data);
        free(ended);
    }
}

FakeCounts fake_counts(void) {
    LOCKED;
    FakeCounts counts = totals;
    long *const by_kind[KIND_COUNT] = {
        [BLOCK] = &counts.blocks,  [HOST_PAGE] = &counts.host_pages,
        [POOL] = &counts.pools,    [STREAM] = &counts.streams,
        [EVENT] = &counts.events,  [LIBRARY] = &counts.libraries,
        [GRAPH] = &counts.graphs,  [USER_OBJECT] = &counts.user_objects,
        [HANDLE] = &counts.handles};
    EACH_OBJECT(object) {
        if (by_kind[object->kind]) ++*by_kind[object->kind];
        if (object->kind == BLOCK) counts.bytes += object->bytes;
    }
    counts.context_depth = context_depth();
    return counts;
}
