/* The records in which kernels report an index out of range. They lie in pinned host pages, so
 * reading one needs no copy and no wait. A page ends with its context, and nothing tells when that
 * is, so the driver is asked about it before each read. */
#ifndef FW_RUNTIME_CUDA_STATUS_H
#define FW_RUNTIME_CUDA_STATUS_H

#include "ir/fault.h"
#include "runtime/cuda/driver.h"

typedef struct Status {
    IndexFault *record;
    CUdeviceptr address;        /* of the record, for a kernel */
    unsigned long long page_id; /* an address can come back, but this cannot */
    struct Status *next;
} Status;

/* Takes an empty one from a context's list of spares, which starts as NULL and which the caller
 * guards. The context must be current. */
fw_status status_take(Status **spares, Status **status, fw_error *error);
void status_return(Status **spares, Status *status);

/* Takes its fault, if it has one. Any thread may, at any time. */
bool status_read(const Status *status, IndexFault *fault);
/* Whether its context is known to have ended. */
bool status_is_gone(const Status *status);

#endif
