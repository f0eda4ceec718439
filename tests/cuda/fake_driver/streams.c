/* Streams, their captures, and the graphs that those make. */
#include "tests/cuda/fake_driver/state.h"

#include <stdlib.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static bool is_stream(const Object *object) {
    return object->kind == STREAM || object->kind == DEFAULT_STREAM;
}

static bool is_mine(const Object *stream) { return pthread_equal(stream->thread, pthread_self()); }

static Object *find_stream(CUstream handle) {
    if (!handle) handle = CU_STREAM_LEGACY;
    if (handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD)
        return object_find(STREAM, handle);
    Object *context = current_context();
    if (!context) return NULL;
    EACH_OBJECT(stream) {
        if (stream->kind == DEFAULT_STREAM && stream->handle == handle &&
            stream->context == context && (handle == CU_STREAM_LEGACY || is_mine(stream)))
            return stream;
    }
    Object *stream = object_add(DEFAULT_STREAM, handle, context, NULL);
    stream->thread = pthread_self();
    stream->is_blocking = true;
    return stream;
}

/* A stream that is capturing, and that `stream` would wait for. */
static Object *implicit_capture(const Object *stream) {
    if (stream->handle != CU_STREAM_LEGACY) return NULL;
    EACH_OBJECT(other) {
        if (is_stream(other) && other->target && other->is_blocking &&
            other->context == stream->context)
            return other;
    }
    return NULL;
}

CUresult stream_for_work(CUstream handle, Object **stream) {
    *stream = find_stream(handle);
    RULE(*stream, CUDA_ERROR_INVALID_HANDLE);
    Object *capturing = implicit_capture(*stream);
    if (capturing) capturing->is_spoiled = true;
    RULE(!capturing, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    return (*stream)->is_spoiled ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult forbid_in_capture(const char *function) {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
    EACH_OBJECT(stream) {
        if (!is_stream(stream) || !stream->target) continue;
        if (is_mine(stream) ? stream->mode == CU_STREAM_CAPTURE_MODE_RELAXED
                            : stream->mode != CU_STREAM_CAPTURE_MODE_GLOBAL ||
                                  thread_mode != CU_STREAM_CAPTURE_MODE_GLOBAL)
            continue;
        stream->is_spoiled = true;
        return misuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, function, "no capture to be open");
    }
    return CUDA_SUCCESS;
}

CUresult stream_submit(Object *stream, Work *work) {
    if (stream->target) {
        Object *node = object_add(GRAPH_NODE, NULL, NULL, stream->target);
        node->data = work;
        node->destroy = free;
        return CUDA_SUCCESS;
    }
    CUresult result = work->run(work, stream->gpu);
    free(work);
    return result;
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    ENTER;
    RULE(current_context(), CUDA_ERROR_INVALID_CONTEXT);
    Object *stream = object_add(STREAM, NULL, current_context(), NULL);
    stream->is_blocking = !(flags & CU_STREAM_NON_BLOCKING);
    *handle = stream->handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream handle) {
    ENTER_TO_RELEASE;
    Object *stream = object_find(STREAM, handle);
    RULE(stream && !stream->target, CUDA_ERROR_INVALID_HANDLE);
    object_remove(stream);
    return injected;
}

/* Waiting */

static Object *queued_launch(uint64_t stream_id, uint64_t last_id) {
    EACH_OBJECT(launch) {
        if (launch->kind == QUEUED && launch->stream_id == stream_id && launch->id <= last_id)
            return launch;
    }
    return NULL;
}

static CUresult stream_to_watch(CUstream handle, Object **stream) {
    PASS(stream_for_work(handle, stream));
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a misuse is never a success. */
    if ((*stream)->target) (*stream)->is_spoiled = true;
    RULE(!(*stream)->target, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return forbid_in_capture(__func__);
}

CUresult cuStreamSynchronize(CUstream handle) {
    ENTER;
    Object *stream;
    PASS(stream_to_watch(handle, &stream));
    for (Object *launch; (launch = queued_launch(stream->id, UINT64_MAX));) object_remove(launch);
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream handle) {
    ENTER;
    Object *stream;
    PASS(stream_to_watch(handle, &stream));
    return queued_launch(stream->id, UINT64_MAX) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    ENTER;
    const Object *context = current_context();
    RULE(context, CUDA_ERROR_INVALID_CONTEXT);
    for (Object *object = objects, *next; object; object = next) {
        next = object->next;
        if (object->context != context) continue;
        RULE(!is_stream(object) || !object->target, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        if (object->kind == QUEUED) object_remove(object);
    }
    return CUDA_SUCCESS;
}

/* No event here keeps time. */
CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    ENTER;
    RULE(current_context(), CUDA_ERROR_INVALID_CONTEXT);
    if (flags != CU_EVENT_DISABLE_TIMING) return CUDA_ERROR_NOT_SUPPORTED;
    *handle = object_add(EVENT, NULL, current_context(), NULL)->handle;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream on) {
    ENTER;
    Object *stream, *event = object_find(EVENT, handle);
    PASS(stream_for_work(on, &stream));
    RULE(event && event->context == stream->context && !stream->target, CUDA_ERROR_INVALID_HANDLE);
    event->stream_id = stream->id;
    event->last_id = objects->id;
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent handle) {
    ENTER;
    const Object *event = object_find(EVENT, handle);
    RULE(event, CUDA_ERROR_INVALID_HANDLE);
    PASS(forbid_in_capture(__func__));
    return queued_launch(event->stream_id, event->last_id) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent handle) {
    ENTER_TO_RELEASE;
    Object *event = object_find(EVENT, handle);
    RULE(event, CUDA_ERROR_INVALID_HANDLE);
    object_remove(event);
    return injected;
}

/* Identity */

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    ENTER;
    const Object *stream = find_stream(handle);
    RULE(stream, CUDA_ERROR_INVALID_HANDLE);
    *context = stream->context->handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream handle, unsigned long long *id) {
    ENTER;
    const Object *stream = find_stream(handle);
    RULE(stream, CUDA_ERROR_INVALID_HANDLE);
    *id = stream->id;
    return CUDA_SUCCESS;
}

/* Capture */

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

static void *add_graph_handle(Object *graph) {
    Object *handle = object_add(GRAPH_HANDLE, NULL, NULL, NULL);
    handle->target = graph;
    graph->references++;
    return handle->handle;
}

static CUresult remove_graph_handle(const void *given) {
    Object *handle = object_find(GRAPH_HANDLE, given);
    RULE(handle, CUDA_ERROR_INVALID_VALUE);
    if (--handle->target->references == 0) object_remove(handle->target);
    object_remove(handle);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    ENTER;
    Object *stream = find_stream(handle);
    RULE(stream && stream->handle != CU_STREAM_LEGACY && !stream->target,
         CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    stream->target = object_add(GRAPH, NULL, NULL, NULL);
    stream->data = add_graph_handle(stream->target);
    stream->mode = mode;
    stream->thread = pthread_self();
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
    ENTER_TO_RELEASE;
    Object *stream = find_stream(handle);
    RULE(stream && stream->target, CUDA_ERROR_ILLEGAL_STATE);
    CUresult result = stream->is_spoiled ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : injected;
    if (result) remove_graph_handle(stream->data);
    *graph = result ? NULL : stream->data;
    stream->target = NULL;
    stream->is_spoiled = false;
    return result;
}

CUresult get_capture_info(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                          CUgraph *graph) __asm__("cuStreamGetCaptureInfo_v2");
CUresult get_capture_info(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                          CUgraph *graph) {
    ENTER;
    const Object *stream = find_stream(handle);
    RULE(stream, CUDA_ERROR_INVALID_HANDLE);
    if (implicit_capture(stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = stream->is_spoiled ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
              : stream->target   ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                 : CU_STREAM_CAPTURE_STATUS_NONE;
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
    if (id) *id = stream->target->id;
    if (graph) *graph = stream->data;
    return CUDA_SUCCESS;
}

/* Graphs */

CUresult cuGraphInstantiateWithFlags(CUgraphExec *replay, CUgraph graph, unsigned long long flags) {
    ENTER;
    const Object *handle = object_find(GRAPH_HANDLE, graph);
    RULE(handle && flags == 0, CUDA_ERROR_INVALID_VALUE);
    *replay = add_graph_handle(handle->target);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER_TO_RELEASE;
    PASS(remove_graph_handle(graph));
    return injected;
}

CUresult cuGraphExecDestroy(CUgraphExec replay) { return cuGraphDestroy((CUgraph)replay); }

/* The list has the last node first. */
static CUresult run_nodes(const Object *from, const Object *graph, int gpu) {
    while (from && (from->kind != GRAPH_NODE || from->owner != graph)) from = from->next;
    if (!from) return CUDA_SUCCESS;
    PASS(run_nodes(from->next, graph, gpu));
    const Work *work = from->data;
    return work->run(work, gpu);
}

CUresult cuGraphLaunch(CUgraphExec replay, CUstream handle) {
    ENTER;
    Object *stream, *graph = object_find(GRAPH_HANDLE, replay);
    PASS(stream_for_work(handle, &stream));
    RULE(graph && !stream->target, CUDA_ERROR_INVALID_VALUE);
    return run_nodes(objects, graph->target, stream->gpu);
}

/* A user object has one reference here. */
CUresult cuUserObjectCreate(CUuserObject *handle, void *data, CUhostFn destroy, unsigned references,
                            unsigned flags) {
    ENTER;
    RULE(references == 1 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, CUDA_ERROR_INVALID_VALUE);
    Object *object = object_add(USER_OBJECT, NULL, NULL, NULL);
    object->data = data;
    object->destroy = destroy;
    *handle = object->handle;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject handle, unsigned references) {
    ENTER_TO_RELEASE;
    Object *object = object_find(USER_OBJECT, handle);
    RULE(object && !object->owner && references == 1, CUDA_ERROR_INVALID_VALUE);
    object_remove(object);
    return injected;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject handle, unsigned references,
                                 unsigned flags) {
    ENTER;
    Object *holder = object_find(GRAPH_HANDLE, graph), *object = object_find(USER_OBJECT, handle);
    RULE(holder && object && references == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE,
         CUDA_ERROR_INVALID_VALUE);
    object->owner = holder->target;
    return CUDA_SUCCESS;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
