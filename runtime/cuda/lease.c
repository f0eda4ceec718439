#include "runtime/cuda/lease.h"

#include "runtime/cuda/code/code.h"
#include "runtime/exec/plans.h"

#include <stdlib.h>

/* Follows a lease's last launch on a stream, which may itself be destroyed at any time. */
typedef struct Mark {
    unsigned long long stream_id;
    CUevent event;
    struct Mark *next;
} Mark;

struct Lease {
    fw_program *origin;
    ContextState *context;
    Status *status;
    atomic_uint holders; /* its program, and each captured call */
    atomic_bool may_fault;
    atomic_bool used_legacy; /* that stream needs no mark, since it can be asked at any time */
    pthread_mutex_t lock;    /* for the marks */
    Mark *marks;
    Lease *next, *next_of_program;
};

/* Holding */

static Lease *lease_in(const fw_program *program, const ContextState *context) {
    Lease *lease = atomic_load(&program->leases);
    while (lease && lease->context != context) lease = lease->next_of_program;
    return lease;
}

/* This needs the context's lock. */
static fw_status add_lease(fw_program *program, ContextState *context, fw_error *error) {
    Lease *lease = malloc(sizeof *lease);
    if (!lease) return OUT_OF_MEMORY(error);
    Status *status;
    fw_status outcome = status_take(&context->leases.spares, &status, error);
    if (outcome != FW_OK) {
        free(lease);
        return outcome;
    }
    *lease = (Lease){program_retain(program->origin),
                     context,
                     status,
                     .holders = 1,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .next = context->leases.first};
    context->leases.first = lease;
    while (!atomic_compare_exchange_weak(&program->leases, &lease->next_of_program, lease)) {
    }
    return FW_OK;
}

static fw_status ensure_lease(fw_program *program, ContextState *context, fw_error *error) {
    pthread_mutex_lock(&context->leases.lock);
    fw_status status = lease_in(program, context) ? FW_OK : add_lease(program, context, error);
    pthread_mutex_unlock(&context->leases.lock);
    return status;
}

/* A graph's call of this comes from a thread of the driver's, which must not wait. */
static void CUDA_CB let_go(void *argument) {
    Lease *lease = argument;
    Leases *leases = &lease->context->leases;
    if (atomic_fetch_sub(&lease->holders, 1) == 1) atomic_fetch_add(&leases->unheld, 1);
}

void cuda_end_leases(fw_program *program) {
    for (Lease *lease = atomic_load(&program->leases), *next; lease; lease = next) {
        next = lease->next_of_program;
        let_go(lease);
    }
}

/* Calls */

/* Whether there may be something to unload, at a time when that would not wait for this stream. */
static bool is_time_to_collect(const Queue *queue) {
    ContextState *context = queue->state;
    if (atomic_load(&context->leases.unheld) == 0 && !code_awaits_unloading()) return false;
    CUstreamCaptureMode mode = capture_relax();
    bool is_idle = driver.cuStreamQuery(queue->stream) == CUDA_SUCCESS;
    capture_restore(mode);
    return is_idle;
}

fw_status lease_begin_call(Queue *queue, fw_program *program, bool may_fault, fw_error *error) {
    CUgraph graph = NULL;
    if (!is_legacy(queue->stream)) TRY(capture_graph(queue->stream, &graph, error));
    Lease *lease = lease_in(program, queue->state);
    /* A first call loads code, so collecting there keeps a busy stream's garbage bounded. */
    if (!graph && (!lease || is_time_to_collect(queue))) leases_collect(queue);
    if (!lease) {
        TRY(ensure_lease(program, queue->state, error));
        lease = lease_in(program, queue->state);
    }
    if (may_fault) atomic_store_explicit(&lease->may_fault, true, memory_order_relaxed);
    queue->status = lease->status->address;
    queue->lease = graph ? NULL : lease;
    if (!graph) return FW_OK;
    atomic_fetch_add(&lease->holders, 1);
    return graph_keep(graph, lease, let_go, error);
}

static bool has_passed(const Mark *mark) {
    return driver.cuEventQuery(mark->event) == CUDA_SUCCESS;
}

/* One that another stream has finished with, or a new one, or NULL. */
static Mark *spare_mark(Lease *lease) {
    CUstreamCaptureMode mode = capture_relax();
    Mark *mark = lease->marks;
    while (mark && !has_passed(mark)) mark = mark->next;
    capture_restore(mode);
    if (mark) return mark;
    mark = malloc(sizeof *mark);
    if (!mark || driver.cuEventCreate(&mark->event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS) {
        free(mark);
        return NULL;
    }
    mark->next = lease->marks;
    return lease->marks = mark;
}

static bool mark_stream(Lease *lease, CUstream stream) {
    unsigned long long id;
    if (driver.cuStreamGetId(stream, &id) != CUDA_SUCCESS) return false;
    Mark *mark = lease->marks;
    while (mark && mark->stream_id != id) mark = mark->next;
    if (!mark) mark = spare_mark(lease);
    if (mark) mark->stream_id = id;
    return mark && driver.cuEventRecord(mark->event, stream) == CUDA_SUCCESS;
}

void lease_end_call(const Queue *queue) {
    Lease *lease = queue->lease;
    if (!lease || !queue->has_launched) return;
    if (is_legacy(queue->stream)) {
        atomic_store_explicit(&lease->used_legacy, true, memory_order_relaxed);
        return;
    }
    pthread_mutex_lock(&lease->lock);
    /* The work is queued by now, so with no way to tell its end, the code stays for good. */
    if (!mark_stream(lease, queue->stream)) atomic_fetch_add(&lease->holders, 1);
    pthread_mutex_unlock(&lease->lock);
}

/* Faults */

static bool take_fault(const Lease *lease, IndexFault *fault) {
    return atomic_load(&lease->may_fault) && status_read(lease->status, fault);
}

bool cuda_take_fault(const fw_program *program, IndexFault *fault) {
    const Lease *lease = atomic_load(&program->leases);
    while (lease && !take_fault(lease, fault)) lease = lease->next_of_program;
    return lease != NULL;
}

static void keep_fault(const Lease *lease) {
    IndexFault fault;
    if (take_fault(lease, &fault)) program_keep_fault(lease->origin, &fault);
}

void cuda_keep_faults(void) {
    for (ContextState *context = all_contexts(); context; context = context->next) {
        pthread_mutex_lock(&context->leases.lock);
        const Lease *lease = context->leases.first;
        while (lease && !atomic_load(&lease->may_fault)) lease = lease->next;
        if (lease) await_primary_context(context->gpu);
        for (; lease; lease = lease->next) keep_fault(lease);
        pthread_mutex_unlock(&context->leases.lock);
    }
}

/* Collecting */

/* To query the legacy stream would spoil the capture of a stream that it waits for. */
static bool legacy_is_idle(void) {
    CUgraph graph;
    return capture_graph(NULL, &graph, &(fw_error){0}) == FW_OK &&
           driver.cuStreamQuery(NULL) == CUDA_SUCCESS;
}

/* The lease's context is current. */
static bool work_has_ended(const Lease *lease) {
    for (const Mark *mark = lease->marks; mark; mark = mark->next)
        if (!has_passed(mark)) return false;
    return !atomic_load(&lease->used_legacy) || legacy_is_idle();
}

static void destroy(Lease *lease, bool has_context) {
    keep_fault(lease);
    for (Mark *mark = lease->marks, *next; mark; mark = next) {
        next = mark->next;
        if (has_context) driver.cuEventDestroy(mark->event);
        free(mark);
    }
    status_return(&lease->context->leases.spares, lease->status);
    pthread_mutex_destroy(&lease->lock);
    program_release(lease->origin);
    free(lease);
}

/* Only the current context is sure to be there, so no other's events may be touched. */
static void collect_in(Leases *leases, bool is_current) {
    pthread_mutex_lock(&leases->lock);
    for (Lease **link = &leases->first, *lease; (lease = *link);) {
        if (atomic_load(&lease->holders) > 0 ||
            !(is_current ? work_has_ended(lease) : status_is_gone(lease->status))) {
            link = &lease->next;
            continue;
        }
        *link = lease->next;
        atomic_fetch_sub(&leases->unheld, 1);
        destroy(lease, is_current);
    }
    pthread_mutex_unlock(&leases->lock);
}

void leases_collect(const Queue *queue) {
    CUstreamCaptureMode mode = capture_relax();
    for (ContextState *context = all_contexts(); context; context = context->next)
        if (atomic_load(&context->leases.unheld) != 0)
            collect_in(&context->leases, context == queue->state);
    code_unload();
    capture_restore(mode);
}
