/* fw_infer_outputs: the types of a call's results. */
#include "runtime/exec/plans.h"

#include <string.h>

typedef struct {
    Context cx;
    const SizeRules *rules;
    fw_call call;
    fw_output_type *types;
} Inference;

static void infer(void *argument) {
    Inference *job = argument;
    const Graph *graph = job->rules->graph;
    Binding binding = bind_call(&job->cx, job->rules, &job->call, BIND_INPUTS);
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        const View *view = &binding.views[graph->inputs.count + i];
        job->types[i] = (fw_output_type){.dtype = dtype_to_dlpack(view->dtype), .ndim = view->rank};
        memcpy(job->types[i].shape, view->shape, sizeof view->shape);
        memcpy(job->types[i].strides, view->strides, sizeof view->strides);
    }
}

fw_status fw_infer_outputs(const fw_program *program, const fw_call *call, fw_output_type *types,
                           fw_error *error) {
    if (!program || (!types && program->rules->graph->outputs.count > 0))
        return NULL_ARGUMENT(error);
    _Alignas(16) char memory[CALL_STACK_BYTES];
    Inference job = {context_on(memory, sizeof memory), program->rules, .types = types};
    TRY(call_read(call, &job.call, error));
    fw_status status = context_protect(&job.cx, error, infer, &job);
    context_release(&job.cx);
    return status;
}
