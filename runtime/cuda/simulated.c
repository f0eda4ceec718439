/* sim_backend: runs the PTX that NVRTC makes in the simulator, over host tensors.
 * Its code is a fw_sim_module. */
#include "fusewire_sim.h"
#include "runtime/cuda/code/compile.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/parameters.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static fw_status simulated_open(Queue *queue, Target *target, fw_error *error) {
    (void)queue;
    Description nvrtc;
    TRY(cuda_describe_nvrtc(&nvrtc, error));
    return cuda_target_for_arch(DEFAULT_ARCH, target, error);
}

static void simulated_close(Queue *queue) { (void)queue; }

static fw_status simulated_compile(const KirModule *module, const Target *target, void **code,
                                   fw_error *error) {
    Blob ptx;
    char *source;
    TRY(compile_module(module, target->arch, PRODUCT_PTX, &ptx, &source, error));
    fw_sim_module *decoded = NULL;
    fw_status status = fw_sim_module_load(ptx.bytes, strlen(ptx.bytes), source, &decoded, error);
    free(ptx.bytes);
    free(source);
    *code = decoded;
    if (status != FW_ERR_INVALID) return status;
    return FAILURE(error, FW_ERR_INTERNAL, "internal error: the simulator refused our PTX: %s",
                   error->message);
}

static void simulated_destroy(void *code) { fw_sim_module_destroy(code); }

static fw_status add_tensor(fw_sim_memory *memory, const Memory *tensor, fw_error *error) {
    const View *view = tensor->view;
    if (view_elements(view) == 0) return FW_OK;
    fw_sim_region region = {.struct_size = sizeof region,
                            .name = tensor->name,
                            .address = view->data,
                            .element_size = (size_t)dtype_bytes(view->dtype),
                            .ndim = view->rank,
                            .flags = tensor->role == MEMORY_INPUT ? 0 : FW_SIM_UNWRITTEN,
                            .shape = view->shape,
                            .strides = view->strides};
    return fw_sim_memory_add(memory, &region, error);
}

static fw_status encode_map(const KirParam *param, BoundMap *map, fw_error *error) {
    fw_sim_tensor_map description = {
        sizeof description, map->address, (uint32_t)dtype_bytes(param->dtype),
        (uint32_t)param->map->rank, .swizzle_bytes = (uint32_t)param->map->swizzle_bytes};
    memcpy(description.extents, map->extents, sizeof description.extents);
    memcpy(description.strides, map->strides + 1, sizeof description.strides);
    for (int axis = 0; axis < MAX_MAP_RANK; axis++)
        description.box[axis] = (uint32_t)param->map->box[axis];
    _Alignas(FW_SIM_TENSOR_MAP_ALIGNMENT) char encoded[FW_SIM_TENSOR_MAP_BYTES];
    TRY(fw_sim_tensor_map_encode(&description, encoded, error));
    memcpy(map->encoded, encoded, sizeof encoded);
    return FW_OK;
}

/* One block to a multiprocessor fits any kernel. */
static uint32_t grid_for(const Launch *launch, const fw_sim_options *options) {
    uint64_t fit =
        options && options->resident_blocks ? options->resident_blocks : H100_MULTIPROCESSORS;
    return (uint32_t)(launch->kernel->elastic && fit < launch->blocks ? fit : launch->blocks);
}

static fw_status run_batch(const fw_sim_module *module, const fw_sim_options *options,
                           const Batch *batch, fw_sim_memory *memory, void **pointers,
                           fw_error *error) {
    for (size_t i = 0; i < batch->memory_count; i++)
        TRY(add_tensor(memory, &batch->memories[i], error));
    TRY(encode_maps(batch, encode_map, error));
    uint32_t counters[COUNTER_WORDS] = {0};
    fw_sim_region region = {.struct_size = sizeof region,
                            .name = "the semaphore",
                            .address = counters,
                            .bytes = sizeof counters};
    TRY(fw_sim_memory_add(memory, &region, error));
    region.name = "the status";
    region.address = batch->fault;
    region.bytes = sizeof *batch->fault;
    if (batch->fault) TRY(fw_sim_memory_add(memory, &region, error));
    for (size_t i = 0; i < batch->launch_count; i++) {
        const KirKernel *kernel = batch->launches[i].kernel;
        point_at_parameters(&batch->launches[i], (uintptr_t)counters, (uintptr_t)batch->fault,
                            pointers);
        fw_sim_launch launch = {.struct_size = sizeof launch,
                                .kernel = kernel->name,
                                .grid = {grid_for(&batch->launches[i], options)},
                                .block = {(uint32_t)kernel->threads},
                                .shared_bytes = kernel_dynamic_bytes(kernel),
                                .cooperative = kernel->cooperative,
                                .parameters = pointers,
                                .parameter_count = kernel->params.count};
        TRY(fw_sim_run(module, memory, &launch, options, NULL, error));
        for (int word = 0; word < COUNTER_WORDS; word++)
            if (counters[word] != 0)
                return FAILURE(error, FW_ERR_FINDING,
                               "%s left its semaphore at %" PRIu32 ", and the next launch needs 0",
                               kernel->name, counters[word]);
    }
    return FW_OK;
}

static fw_status simulated_launch(void *code, Queue *queue, const Batch *batch, fw_error *error) {
    fw_sim_memory *memory;
    TRY(fw_sim_memory_create(&memory, error));
    void **pointers = calloc(most_parameters(batch) + 1, sizeof *pointers);
    fw_status status = pointers ? run_batch(code, queue->sim, batch, memory, pointers, error)
                                : OUT_OF_MEMORY(error);
    free(pointers);
    fw_sim_memory_destroy(memory);
    return status;
}

const Backend sim_backend = {.name = "sim",
                             .device_type = FW_DEVICE_CPU,
                             .open = simulated_open,
                             .close = simulated_close,
                             .compile = simulated_compile,
                             .destroy = simulated_destroy,
                             .launch = simulated_launch,
                             .allocate = host_allocate,
                             .release = host_release};
