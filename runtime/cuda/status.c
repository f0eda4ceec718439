#include "runtime/cuda/status.h"

#include <stdlib.h>

enum { PAGE_RECORDS = 128 };

/* The id is 0 where there is no page. This needs no context. */
static CUresult get_page_id(const void *address, unsigned long long *id) {
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    void *value = id;
    *id = 0;
    return driver.cuPointerGetAttributes(1, &attribute, &value, (uintptr_t)address);
}

static fw_status allocate_page(Status *first, fw_error *error) {
    void *page;
    TRY(DRIVER(error, cuMemHostAlloc, &page, PAGE_RECORDS * sizeof(IndexFault),
               CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    first->record = page;
    fw_status status = DRIVER(error, cuMemHostGetDevicePointer, &first->address, page, 0);
    if (status == FW_OK)
        status = driver_status(get_page_id(page, &first->page_id), "cuPointerGetAttributes", error);
    if (status != FW_OK) driver.cuMemFreeHost(page);
    return status;
}

static fw_status add_spares(Status **spares, fw_error *error) {
    Status *fresh = calloc(PAGE_RECORDS, sizeof *fresh);
    if (!fresh) return OUT_OF_MEMORY(error);
    CUstreamCaptureMode mode = capture_relax();
    fw_status status = allocate_page(fresh, error);
    capture_restore(mode);
    if (status != FW_OK) {
        free(fresh);
        return status;
    }
    for (size_t i = 1; i < PAGE_RECORDS; i++) {
        fresh[i] = (Status){fresh->record + i, fresh->address + i * sizeof(IndexFault),
                            fresh->page_id, NULL};
        fresh[i - 1].next = &fresh[i];
    }
    *spares = fresh;
    return FW_OK;
}

fw_status status_take(Status **spares, Status **status, fw_error *error) {
    if (!*spares) TRY(add_spares(spares, error));
    *status = *spares;
    *spares = (*status)->next;
    *(*status)->record = (IndexFault){0};
    return FW_OK;
}

void status_return(Status **spares, Status *status) {
    status->next = *spares;
    *spares = status;
}

bool status_read(const Status *status, IndexFault *fault) {
    IndexFault *record = status->record;
    unsigned long long id;
    if (get_page_id(record, &id) != CUDA_SUCCESS || id != status->page_id) return false;
    uint32_t op = __atomic_load_n(&record->op, __ATOMIC_RELAXED);
    if (op) op = __atomic_exchange_n(&record->op, 0, __ATOMIC_ACQ_REL);
    if (!op) return false;
    *fault = (IndexFault){record->index, record->extent, .op = op};
    __atomic_fetch_add(&record->taken, 1, __ATOMIC_RELEASE);
    return true;
}

bool status_is_gone(const Status *status) {
    unsigned long long id;
    return get_page_id(status->record, &id) == CUDA_SUCCESS && id != status->page_id;
}
