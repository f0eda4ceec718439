/* A batch's parameters in the form that the driver and the simulator take. */
#ifndef FW_RUNTIME_CUDA_PARAMETERS_H
#define FW_RUNTIME_CUDA_PARAMETERS_H

#include "runtime/backend.h"

/* The most that one kernel of the batch takes. */
static inline size_t most_parameters(const Batch *batch) {
    size_t most = 0;
    for (size_t i = 0; i < batch->launch_count; i++)
        if (batch->launches[i].kernel->params.count > most)
            most = batch->launches[i].kernel->params.count;
    return most;
}

/* Fills in the launch's counter and status word, if it takes them, and points at each of its
 * values. */
static inline void point_at_parameters(const Launch *launch, uint64_t counter, uint64_t status,
                                       void **pointers) {
    for (uint32_t i = 0; i < launch->kernel->params.count; i++) {
        if (launch->kernel->params.items[i]->kind == PARAM_COUNTER) launch->params[i] = counter;
        if (launch->kernel->params.items[i]->kind == PARAM_STATUS) launch->params[i] = status;
        bool is_table = launch->kernel->params.items[i]->rows > 0;
        pointers[i] = is_table ? (void *)(uintptr_t)launch->params[i] : &launch->params[i];
    }
}

#endif
