#include "runtime/exec/gate.h"

#include "runtime/cuda/device.h"

#include <string.h>

enum { NO_GPU = -1 };

static bool has_tmem(int gpu, Target *target) {
    return cuda_gpu_target(gpu, target, &(fw_error){0}) == FW_OK && target_has_tmem(target);
}

int gate_find_gpu(void) {
    Target target;
    for (int gpu = 0, count = cuda_gpu_count(); gpu < count; gpu++)
        if (has_tmem(gpu, &target)) return gpu;
    return NO_GPU;
}

static bool has_compound_op(const Graph *graph) {
    FOR_EACH (node, graph->nodes) {
        if (op_kind((*node)->op) == KIND_COMPOUND) return true;
    }
    return false;
}

static int gpu_of_call(const Options *options, const Graph *graph, const fw_call *call) {
    if (options->backend != FW_BACKEND_AUTO && options->backend != FW_BACKEND_CUDA) return NO_GPU;
    if (!call) return 0;
    fw_device device = call->device;
    for (uint32_t i = 0; i < graph->inputs.count && !device.device_type; i++)
        if (!graph->inputs.items[i].by_value) device = call->inputs[i].device;
    if (device.device_type == FW_DEVICE_CUDA) return device.device_id;
    return device.device_type && options->backend == FW_BACKEND_AUTO ? NO_GPU : 0;
}

void gate_follow_gpu(Options *options, const Graph *graph, const fw_call *call) {
    bool is_named = strcmp(options->arch, TMEM_ARCH) == 0;
    int gpu = gpu_of_call(options, graph, call);
    if (gpu == NO_GPU || (options->arch[0] && !is_named) || !has_compound_op(graph)) return;
    Target target;
    if (!has_tmem(gpu, &target) && !(is_named && has_tmem(gate_find_gpu(), &target))) return;
    memcpy(options->arch, target.arch, sizeof target.arch);
    if (options->tmem == GATE_AUTO && graph_has_op(graph, OP_ATTENTION))
        options->tmem = target.tmem_trusted ? GATE_ON : GATE_OFF;
}
