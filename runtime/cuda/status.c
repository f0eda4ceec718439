#include "runtime/cuda/status.h"

#include <stdlib.h>
#include <unistd.h>

static fw_status map_page(StatusWords *words, size_t bytes, fw_error *error) {
    StatusWord *page = aligned_alloc(bytes, bytes);
    if (!page) return OUT_OF_MEMORY(error);
    fw_status status = DRIVER(error, cuMemHostRegister, page, bytes,
                              CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (status == FW_OK)
        words->page = page;
    else
        free(page);
    return status;
}

static fw_status add_spares(StatusWords *words, fw_error *error) {
    size_t bytes = (size_t)sysconf(_SC_PAGESIZE);
    if (!words->page) TRY(map_page(words, bytes, error));
    CUdeviceptr address = 0;
    TRY(DRIVER(error, cuMemHostGetDevicePointer, &address, words->page, 0));
    for (size_t i = bytes / sizeof(StatusWord); i-- > 0;) {
        StatusWord *word = &words->page[i];
        word->address = address + i * sizeof *word;
        word->next = words->spare;
        words->spare = word;
    }
    words->page = NULL;
    return FW_OK;
}

fw_status status_word_take(StatusWords *words, StatusWord **word, fw_error *error) {
    pthread_mutex_lock(&words->lock);
    fw_status status = words->spare ? FW_OK : add_spares(words, error);
    *word = words->spare;
    if (*word) {
        words->spare = (*word)->next;
        (*word)->value = (IndexFault){0};
    }
    pthread_mutex_unlock(&words->lock);
    return status;
}

bool status_word_read(StatusWord *word, IndexFault *fault) {
    IndexFault *record = &word->value;
    uint32_t op = __atomic_load_n(&record->op, __ATOMIC_RELAXED);
    if (op) op = __atomic_exchange_n(&record->op, 0, __ATOMIC_ACQ_REL);
    if (!op) return false;
    *fault = (IndexFault){record->index, record->extent, .op = op};
    __atomic_store_n(&record->taken, record->taken + 1, __ATOMIC_RELEASE);
    return true;
}

void status_word_return(StatusWords *words, StatusWord *word) {
    pthread_mutex_lock(&words->lock);
    word->next = words->spare;
    words->spare = word;
    pthread_mutex_unlock(&words->lock);
}
