#include "tests/cuda/rig.h"

#include <string.h>

fw_error error;

const char counter_axpy[] = "fusion f(a: f32[3000], b: f32[3000], c: f32[]) {\n"
                            "  step = add(c, 1.0)\n  out = add(a, mul(b, step))\n"
                            "  update c = step\n  return out\n}\n";
const char gather[] = "fusion f(x: f32[40], at: i64[9]) {\n"
                      "  out = index_select(x, at, dim=0)\n  return out\n}\n";

Rig *rig_create(const char *text, int gpu, PlanOptions plan) {
    static Context cx = {.error = &error};
    const Graph *graph = graph_parse(&cx, text, strlen(text), NULL);
    const Trial *start = trial_create(&cx, graph);
    const Example *example = start->example;
    Rig *rig = NEW(&cx, Rig);
    *rig = (Rig){start,
                 trial_run_reference(&cx, start),
                 tolerance_for_trial(&cx, start),
                 {FW_BACKEND_CUDA, .plan = plan, .no_rescue = true},
                 .storages = NEW_ARRAY(&cx, void *, example->storages.count)};
    for (uint32_t i = 0; i < example->storages.count; i++)
        rig->storages[i] = fake_allocate(gpu, example->storages.items[i].bytes);
    rig->call =
        example_call(&cx, graph, example, rig->storages, NULL, (fw_device){FW_DEVICE_CUDA, gpu});
    rig_reset(rig);
    return rig;
}

static size_t storage_bytes(const Rig *rig, uint32_t storage) {
    return rig->start->example->storages.items[storage].bytes;
}

void rig_reset(Rig *rig) {
    for (uint32_t i = 0; i < rig->start->example->storages.count; i++)
        memcpy(rig->storages[i], arena_data(&rig->start->storages[i]), storage_bytes(rig, i));
}

fw_program *rig_compile(const Rig *rig) {
    fw_program *program;
    OK(program_create(rig->start->graph, &rig->options, &program, &error));
    return program;
}

fw_status rig_run(Rig *rig, fw_program *program) { return fw_run(program, &rig->call, &error); }

void rig_assert_right(Rig *rig) {
    Context cx = {.error = &error};
    const Trial *end = trial_copy(&cx, rig->start);
    for (uint32_t i = 0; i < end->example->storages.count; i++)
        memcpy(arena_data(&end->storages[i]), rig->storages[i], storage_bytes(rig, i));
    for (uint32_t i = 0; i < end->graph->outputs.count; i++) {
        View view = trial_result(end, i);
        memcpy(view.data, rig->call.outputs[i].data,
               (size_t)(view_elements(&view) * dtype_bytes(view.dtype)));
    }
    Comparison comparison = compare_trials(&cx, rig->expected, end, &rig->tolerance);
    ck_assert_msg(comparison_agrees(&comparison), "%s", comparison_string(&cx, &comparison));
    context_release(&cx);
    ck_assert_int_eq(fake_counts().misuses, 0);
    rig_reset(rig);
}

void rig_release_results(Rig *rig) {
    for (size_t i = 0; i < rig->call.output_count; i++)
        fw_output_release(&rig->call.outputs[i], rig->call.allocator, rig->call.stream);
}

void rig_check(Rig *rig, fw_program *program) {
    OK(rig_run(rig, program));
    rig_assert_right(rig);
    rig_release_results(rig);
}

void rig_assert_unchanged(const Rig *rig) {
    for (uint32_t i = 0; i < rig->start->example->storages.count; i++)
        ck_assert_msg(memcmp(rig->storages[i], arena_data(&rig->start->storages[i]),
                             storage_bytes(rig, i)) == 0,
                      "an argument changed: %s", error.message);
    for (size_t i = 0; i < rig->call.output_count; i++) ck_assert(!rig->call.outputs[i].shape);
}

void rig_go_out_of_range(Rig *rig, fw_program *program, int excess) {
    *(int64_t *)rig->storages[1] = 1000 + excess;
    OK(rig_run(rig, program));
    rig_release_results(rig);
    rig_reset(rig);
}

void rig_collect(const Rig *rig) {
    OK(fw_synchronize(rig->call.inputs[0].device, rig->call.stream, &error));
}

CUcontext primary_context(int gpu) {
    CUcontext context;
    CU(cuDevicePrimaryCtxRetain(&context, gpu));
    return context;
}

CUstream stream_in(CUcontext context) {
    CUstream stream;
    CU(cuCtxPushCurrent(context));
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CU(cuCtxPopCurrent(NULL));
    return stream;
}

CUgraphExec end_capture(CUstream stream) {
    CUgraph graph;
    CU(cuStreamEndCapture(stream, &graph));
    CUgraphExec replay;
    CU(cuGraphInstantiateWithFlags(&replay, graph, 0));
    CU(cuGraphDestroy(graph));
    return replay;
}

void replay_capture(CUstream stream) {
    CUgraphExec replay = end_capture(stream);
    CU(cuGraphLaunch(replay, stream));
    CU(cuGraphExecDestroy(replay));
}
