/* The words in which kernels report an index out of range. They lie in host pages that a context
 * has mapped, so reading one needs no copy and no wait. The pages are not the driver's, which would
 * vanish with their context, and they are never unmapped, which would need that context. */
#ifndef FW_RUNTIME_CUDA_STATUS_H
#define FW_RUNTIME_CUDA_STATUS_H

#include "ir/fault.h"
#include "runtime/cuda/driver.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct StatusWord {
    IndexFault value;
    CUdeviceptr address; /* of the value, for a kernel */
    struct StatusWord *next;
} StatusWord;

/* The words of one context. Start one with its lock initialised and the rest zero. */
typedef struct {
    pthread_mutex_t lock;
    StatusWord *spare;
    StatusWord *page; /* mapped, and not yet dealt out */
} StatusWords;

/* A word that holds 0. The context must be current, and the capture mode relaxed. */
fw_status status_word_take(StatusWords *words, StatusWord **word, fw_error *error);
void status_word_return(StatusWords *words, StatusWord *word);
/* Takes the word's fault, if it has one. */
bool status_word_read(StatusWord *word, IndexFault *fault);

#endif
