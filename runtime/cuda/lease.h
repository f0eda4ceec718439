/* A lease keeps a program's code, and a status of its own, for the work that it has put in one
 * context. It lasts while the program, or a graph that captured it, does, and until that work ends.
 *
 * Those may end at any time, even in a capture, or after the context. So a lease is only marked
 * then. A later call in its context frees it, and unloads the code that nothing else needs. */
#ifndef FW_RUNTIME_CUDA_LEASE_H
#define FW_RUNTIME_CUDA_LEASE_H

#include "runtime/backend.h"
#include "runtime/cuda/status.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct Lease Lease;

/* Those of one context. Start one with its lock initialised and the rest zero. */
typedef struct {
    pthread_mutex_t lock;
    Lease *first;
    atomic_int unheld; /* how many of them have no holder left */
    Status *spares;
} Leases;

/* These two surround a call's launches. The first sets the queue's `status`. */
fw_status lease_begin_call(Queue *queue, fw_program *program, bool may_fault, fw_error *error);
void lease_end_call(const Queue *queue);

/* Frees the leases and the code that nothing needs. To unload, the driver may wait for the GPU. */
void leases_collect(const Queue *queue);

#endif
