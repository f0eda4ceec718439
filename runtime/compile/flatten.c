#include "runtime/compile/flatten.h"

#include "runtime/exec/workspace.h"

typedef struct {
    Context *cx;
    Executable *executable;
    uint32_t *buffers; /* by buffer of the plan: its position in the executable */
} Flattener;

static uint32_t add_size(const Flattener *f, Expr size) {
    return tape_add(f->cx, &f->executable->sizes, size);
}

/* Leaves out what lies in registers or in shared memory. */
static void flatten_buffer(const Flattener *f, const Buffer *buffer) {
    ExecBuffer flat = {.name = buffer->name};
    switch (buffer->kind) {
    case BUFFER_INPUT: flat.role = MEMORY_INPUT; break;
    case BUFFER_OUTPUT: flat.role = MEMORY_OUTPUT; break;
    case BUFFER_TEMPORARY:
        flat =
            (ExecBuffer){buffer->name, MEMORY_TEMPORARY, buffer->dtype, .rank = buffer->shape.rank};
        for (int axis = 0; axis < flat.rank; axis++)
            flat.extent_slots[axis] = add_size(f, buffer->shape.extents[axis]);
        break;
    case BUFFER_SCRATCH:
    case BUFFER_DROPPED: f->buffers[buffer->id] = UINT32_MAX; return;
    }
    f->buffers[buffer->id] = f->executable->buffers.count;
    VEC_PUSH(f->cx, f->executable->buffers, flat);
}

/* Every address of a launch comes from here, so its uses are complete. `id` is the plan's. */
static uint32_t use_buffer(const Flattener *f, ExecLaunch *launch, uint32_t id, BufferUse use) {
    use.buffer = f->buffers[id];
    REQUIRE(f->cx, use.buffer < f->executable->buffers.count);
    VEC_PUSH(f->cx, launch->uses, use);
    return use.buffer;
}

/* Kernels */

/* `uses` is by parameter. */
static void find_accesses(const KirRegion *region, BufferUse *uses) {
    FOR_EACH (entry, region->insts) {
        const KirInst *inst = *entry;
        if (inst->body) find_accesses(inst->body, uses);
        if (inst->otherwise) find_accesses(inst->otherwise, uses);
        if (!kir_op_is_access(inst->op) || inst->param->kind != PARAM_BUFFER) continue;
        BufferUse *use = &uses[inst->param->position];
        use->reads |= inst->op != KIR_STORE || inst->math == OP_MAX;
        use->writes |= inst->op == KIR_STORE;
    }
}

/* By parameter. A hand-written kernel may read all that it is given, and write through any pointer
 * that is not read-only. */
static BufferUse *find_uses(Context *cx, const KirKernel *code) {
    BufferUse *uses = NEW_ARRAY(cx, BufferUse, code->params.count);
    find_accesses(code->body, uses);
    for (uint32_t i = 0; code->call && i < code->params.count; i++) {
        const KirParam *param = code->params.items[i];
        uses[i] = (BufferUse){.reads = true, .writes = !param->map && !param->read_only};
    }
    return uses;
}

static void add_sources(const Flattener *f, ExecLaunch *launch, const KirParam *param,
                        BufferUse use) {
    const KirMap *map = param->map;
    ParamSource source = {0};
    if (param_reaches_buffer(param)) source.buffer = use_buffer(f, launch, param->index, use);
    if (param->kind == PARAM_SCALAR) source.buffer = param->index;
    if (map || param->size) source.slot = add_size(f, map ? map->offset : param->size);
    VEC_PUSH(f->cx, launch->kernel.sources, source);
    for (int axis = 0; map && axis < map->rank; axis++) {
        const ParamSource extent = {.slot = add_size(f, map->extents[axis])};
        const ParamSource stride = {.slot = add_size(f, map->strides[axis])};
        VEC_PUSH(f->cx, launch->kernel.sources, extent);
        VEC_PUSH(f->cx, launch->kernel.sources, stride);
    }
}

static ExecLaunch flatten_kernel(const Flattener *f, const Kernel *kernel) {
    Executable *executable = f->executable;
    KirKernel *code = kernel->code;
    ExecLaunch launch = {LAUNCH_KERNEL, .kernel = {.code = executable->module.kernels.count}};
    VEC_PUSH(f->cx, executable->module.kernels, code);
    launch.kernel.blocks_slot = add_size(f, code->blocks);
    launch.kernel.work_slot = add_size(f, code->work);
    launch.kernel.counts_in_32_bits = executable->target.gpu || kernel_has_semaphore(kernel);
    const BufferUse *uses = find_uses(f->cx, code);
    for (uint32_t i = 0; i < code->params.count; i++) {
        const KirParam *param = code->params.items[i];
        for (uint32_t row = 0; row < param_count(param); row++)
            add_sources(f, &launch, param_entry(param, row), uses[i]);
    }
    return launch;
}

/* Library calls */

static ExecMatrix flatten_matrix(const Flattener *f, ExecLaunch *launch, const Matrix *matrix,
                                 BufferUse use) {
    if (!matrix->buffer) return (ExecMatrix){0};
    ExecMatrix flat = {true, matrix->transposed, .dtype = matrix->buffer->dtype};
    flat.buffer = use_buffer(f, launch, matrix->buffer->id, use);
    flat.offset_slot = add_size(f, matrix->offset);
    flat.batch_stride_slot = add_size(f, matrix->batch_stride);
    flat.leading_slot = add_size(f, matrix->leading);
    return flat;
}

static ExecLaunch flatten_library_call(const Flattener *f, const LibraryCall *call) {
    const BufferUse read = {.reads = true}, write = {.writes = true};
    ExecLaunch launch = {LAUNCH_GEMM, .gemm = {.dtype = call->dtype}};
    GemmLaunch *gemm = &launch.gemm;
    gemm->batch_slot = add_size(f, call->batch);
    gemm->rows_slot = add_size(f, call->rows);
    gemm->columns_slot = add_size(f, call->columns);
    gemm->depth_slot = add_size(f, call->depth);
    gemm->a = flatten_matrix(f, &launch, &call->matrices[MATRIX_A], read);
    gemm->b = flatten_matrix(f, &launch, &call->matrices[MATRIX_B], read);
    gemm->bias = flatten_matrix(f, &launch, &call->matrices[MATRIX_BIAS], read);
    gemm->c = flatten_matrix(f, &launch, &call->matrices[MATRIX_RESULT], write);
    if (call->scratch) {
        gemm->scratch =
            use_buffer(f, &launch, call->scratch->id, (BufferUse){.reads = true, .writes = true});
        gemm->scratch_bytes = (size_t)call->scratch->shape.extents[0]->constant;
    }
    return launch;
}

const Executable *plan_flatten(const Plan *plan) {
    Context *cx = plan->cx;
    Executable *executable = NEW(cx, Executable);
    executable->target = plan->target;
    executable->signature = plan->signature;
    executable->argument_count = plan->graph->inputs.count + plan->graph->outputs.count;
    const Flattener f = {cx, executable, NEW_ARRAY(cx, uint32_t, plan->buffers.count)};
    FOR_EACH (buffer, plan->buffers) flatten_buffer(&f, *buffer);
    FOR_EACH (entry, plan->kernels) {
        const Kernel *kernel = *entry;
        VEC_PUSH(cx, executable->launches,
                 kernel->kind == KERNEL_LIBRARY ? flatten_library_call(&f, kernel->call)
                                                : flatten_kernel(&f, kernel));
    }
    executable->lifetimes = workspace_lifetimes(cx, executable);
    return executable;
}
