/* Host memory for results and temporaries. The system zeroes each fresh page, which costs as much
 * as a kernel does, so a few large blocks are kept for the next call. */
#include "runtime/cpu/cpu.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    ALIGNMENT = 256,
    HUGE_PAGE = 2 << 20,
    LARGE = 2 * HUGE_PAGE,
    KEPT_BLOCKS = 4,
    LARGEST_KEPT = 256 << 20
};

static _Atomic(void *) kept[KEPT_BLOCKS];

/* The oldest block makes way. */
static void keep(void *block) {
    for (int i = 0; block && i < KEPT_BLOCKS; i++) block = atomic_exchange(&kept[i], block);
    free(block);
}

static void *take_kept(size_t bytes) {
    for (int i = 0; i < KEPT_BLOCKS; i++) {
        void *block = atomic_exchange(&kept[i], NULL);
        size_t room = malloc_usable_size(block);
        if (room >= bytes && room / 2 <= bytes) return block;
        free(atomic_exchange(&kept[i], block));
    }
    return NULL;
}

/* False if there were none. */
static bool free_kept(void) {
    bool any = false;
    for (int i = 0; i < KEPT_BLOCKS; i++) {
        void *block = atomic_exchange(&kept[i], NULL);
        any |= block != NULL;
        free(block);
    }
    return any;
}

/* Faulting in small pages takes several times as long as a kernel that fills them. */
void host_expect_writes(void *memory, size_t bytes) {
    if (bytes < LARGE) return;
    size_t before = -(uintptr_t)memory % HUGE_PAGE;
    madvise((char *)memory + before, (bytes - before) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

fw_status host_allocate(Queue *queue, size_t bytes, void **memory, fw_error *error) {
    (void)queue;
    bool large = bytes >= LARGE;
    *memory = large ? take_kept(bytes) : NULL;
    if (*memory) return FW_OK;
    while (posix_memalign(memory, large ? HUGE_PAGE : ALIGNMENT, bytes) != 0)
        if (!free_kept())
            return FAILURE(error, FW_ERR_NO_MEMORY, "out of host memory for %zu bytes", bytes);
    host_expect_writes(*memory, bytes);
    return FW_OK;
}

void host_release(Queue *queue, void *memory) {
    (void)queue;
    size_t bytes = malloc_usable_size(memory);
    if (bytes >= LARGE && bytes <= LARGEST_KEPT)
        keep(memory);
    else
        free(memory);
}
