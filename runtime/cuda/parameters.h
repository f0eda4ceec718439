/* A batch's parameters in the form that the driver and the simulator take. */
#ifndef FW_RUNTIME_CUDA_PARAMETERS_H
#define FW_RUNTIME_CUDA_PARAMETERS_H

#include "runtime/backend.h"

/* The most that one kernel of the batch takes. */
static inline size_t most_parameters(const Batch *batch) {
    size_t most = 0;
    for (size_t i = 0; i < batch->launch_count; i++) {
        const KirKernel *kernel = batch->launches[i].kernel;
        if (kernel && kernel->params.count > most) most = kernel->params.count;
    }
    return most;
}

typedef fw_status MapEncoder(const KirParam *param, BoundMap *map, fw_error *error);

/* A map is passed by value, so no launch can see another's. */
static inline fw_status encode_maps(const Batch *batch, MapEncoder *encode, fw_error *error) {
    for (size_t at = 0; at < batch->launch_count; at++) {
        const Launch *launch = &batch->launches[at];
        if (!launch->kernel || !launch->kernel->call) continue;
        for (uint32_t i = 0; i < launch->kernel->params.count; i++) {
            const KirParam *param = launch->kernel->params.items[i];
            if (param->map) TRY(encode(param, (BoundMap *)(uintptr_t)launch->params[i], error));
        }
    }
    return FW_OK;
}

/* Fills in the launch's counter and status, if it takes them, and points at each of its
 * values. */
static inline void point_at_parameters(const Launch *launch, uint64_t counter, uint64_t status,
                                       void **pointers) {
    for (uint32_t i = 0; i < launch->kernel->params.count; i++) {
        const KirParam *param = launch->kernel->params.items[i];
        if (param->kind == PARAM_COUNTER) launch->params[i] = counter;
        if (param->kind == PARAM_STATUS) launch->params[i] = status;
        pointers[i] =
            param->rows || param->map ? (void *)(uintptr_t)launch->params[i] : &launch->params[i];
    }
}

#endif
