/* Host memory for results and temporaries. */
#include "runtime/backend.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { ALIGNMENT = 256, HUGE_PAGE = 2 << 20, LARGE = 2 * HUGE_PAGE };

fw_status host_allocate(Queue *queue, size_t bytes, void **memory, fw_error *error) {
    (void)queue;
    bool large = bytes >= LARGE;
    if (posix_memalign(memory, large ? HUGE_PAGE : ALIGNMENT, bytes) != 0)
        return FAILURE(error, FW_ERR_NO_MEMORY, "out of host memory for %zu bytes", bytes);
    /* A fault for each small page costs more than a kernel does. The advice may be refused. */
    if (large) madvise(*memory, bytes, MADV_HUGEPAGE);
    return FW_OK;
}

void host_release(Queue *queue, void *memory) {
    (void)queue;
    free(memory);
}
