#include "runtime/exec/launch.h"

#include "runtime/exec/workspace.h"

#include <string.h>

static View temporary_view(const Sizing *sizing, const ExecBuffer *buffer) {
    View view = {.dtype = buffer->dtype, .rank = buffer->rank};
    for (int axis = 0; axis < view.rank; axis++)
        view.shape[axis] = sizing->values[buffer->extent_slots[axis]];
    view_make_row_major(&view);
    return view;
}

/* By buffer. */
static size_t *temporary_bytes(Context *cx, const Sizing *sizing) {
    const Executable *executable = sizing->executable;
    size_t *bytes = NEW_ARRAY(cx, size_t, executable->buffers.count);
    for (uint32_t i = executable->argument_count; i < executable->buffers.count; i++) {
        View view = temporary_view(sizing, &executable->buffers.items[i]);
        bytes[i] = (size_t)view_elements(&view) * dtype_bytes(view.dtype);
    }
    return bytes;
}

Sizing executable_size(Context *cx, const Executable *executable, const int64_t *symbols) {
    Sizing sizing = {executable, .values = NEW_ARRAY(cx, int64_t, executable->sizes.steps.count)};
    if (!tape_run(&executable->sizes, symbols, NULL, sizing.values))
        fail(cx, FW_ERR_INVALID, "with these sizes and strides, an index does not fit in 64 bits");
    sizing.offsets = temporary_bytes(cx, &sizing);
    sizing.workspace_bytes = workspace_share(cx, executable, sizing.offsets);
    return sizing;
}

Sizing sizing_apart(Context *cx, const Sizing *sizing) {
    Sizing apart = *sizing;
    apart.offsets = temporary_bytes(cx, sizing);
    apart.workspace_bytes = workspace_spread(cx, apart.offsets, sizing->executable->buffers.count);
    return apart;
}

size_t sizing_bytes(const Sizing *sizing) {
    const Executable *executable = sizing->executable;
    return executable->sizes.steps.count * sizeof(int64_t) +
           executable->buffers.count * sizeof(size_t);
}

Sizing sizing_copy(const Sizing *sizing, void *memory) {
    size_t values = sizing->executable->sizes.steps.count * sizeof(int64_t);
    Sizing copy = *sizing;
    copy.values = memcpy(memory, sizing->values, values);
    copy.offsets = memcpy((char *)memory + values, sizing->offsets, sizing_bytes(sizing) - values);
    return copy;
}

/* For n below 2^31, n / d is (mulhi(n, multiplier) + n) >> shift (Granlund and Montgomery). */
static uint64_t division_parameter(ParamKind kind, int64_t divisor) {
    const int64_t most = (int64_t)1 << 31;
    uint64_t d = (uint64_t)(divisor < 1 ? 1 : divisor > most ? most : divisor);
    int shift = d == 1 ? 0 : 64 - __builtin_clzll(d - 1);
    return kind == PARAM_SHIFT ? (uint64_t)shift : ((((uint64_t)1 << shift) - d) << 32) / d + 1;
}

/* One call's sizes and memory. */
typedef struct {
    Context *cx;
    const Sizing *sizing;
    const View *arguments;
    const char *workspace;
} Binder;

static uintptr_t buffer_address(const Binder *b, uint32_t buffer) {
    if (buffer < b->sizing->executable->argument_count) return (uintptr_t)b->arguments[buffer].data;
    return (uintptr_t)b->workspace + b->sizing->offsets[buffer];
}

static uint64_t parameter_value(const Binder *b, const KirParam *param, ParamSource source) {
    uint64_t word = 0;
    switch (param->kind) {
    case PARAM_BUFFER: return buffer_address(b, source.buffer);
    case PARAM_SCALAR:
        memcpy(&word, b->arguments[source.buffer].data, (size_t)dtype_bytes(param->dtype));
        break;
    case PARAM_START:
    case PARAM_SIZE: return (uint64_t)b->sizing->values[source.slot];
    case PARAM_MULTIPLIER:
    case PARAM_SHIFT: return division_parameter(param->kind, b->sizing->values[source.slot]);
    case PARAM_MAP:
    case PARAM_COUNTER:
    case PARAM_STATUS:
    case PARAM_SHARED: break;
    }
    return word;
}

static void *fill_table(const Binder *b, const KirParam *table, const ParamSource *sources) {
    size_t bytes = param_value_bytes(table);
    char *entries = context_alloc(b->cx, table->rows, bytes);
    uint64_t start = 0;
    for (uint32_t row = 0; row < table->rows; row++) {
        uint64_t word = parameter_value(b, &table->entries[row], sources[row]);
        memcpy(entries + row * bytes, table->kind == PARAM_START ? &start : &word, bytes);
        start += word;
    }
    return entries;
}

static void mind_small_maps(const Target *target, const KirParam *param, BoundMap *map) {
    uint64_t reach = (uint64_t)dtype_bytes(param->dtype);
    for (int axis = 0; axis < param->map->rank; axis++)
        reach += (map->extents[axis] - 1) * map->strides[axis];
    map->clears_bit_85 = target_has_tmem(target) && reach < 128 << 10;
}

static BoundMap *bind_map(const Binder *b, const KirParam *param, const ParamSource *sources) {
    const int64_t *values = b->sizing->values;
    BoundMap *map = NEW(b->cx, BoundMap);
    int64_t bytes = dtype_bytes(param->dtype);
    map->address =
        (char *)(buffer_address(b, sources->buffer) + (uintptr_t)(values[sources->slot] * bytes));
    for (int axis = 0; axis < param->map->rank; axis++) {
        map->extents[axis] = (uint64_t)values[sources[1 + 2 * axis].slot];
        map->strides[axis] = (uint64_t)(values[sources[2 + 2 * axis].slot] * bytes);
    }
    mind_small_maps(&b->sizing->executable->target, param, map);
    return map;
}

static Launch bind_kernel(const Binder *b, const KernelLaunch *launch) {
    const KirKernel *kernel = b->sizing->executable->module.kernels.items[launch->code];
    int64_t blocks = b->sizing->values[launch->blocks_slot];
    if (blocks > INT32_MAX && launch->counts_in_32_bits)
        fail(b->cx, FW_ERR_INVALID, "%s would need more than 2^31 blocks", kernel->name);
    uint64_t *params = NEW_ARRAY(b->cx, uint64_t, kernel->params.count);
    const ParamSource *source = launch->sources.items;
    for (uint32_t p = 0; p < kernel->params.count; p++) {
        const KirParam *param = kernel->params.items[p];
        if (param->map)
            params[p] = (uintptr_t)bind_map(b, param, source);
        else if (param->rows)
            params[p] = (uintptr_t)fill_table(b, param, source);
        else
            params[p] = parameter_value(b, param, *source);
        source += param->map ? 1 + 2 * (uint32_t)param->map->rank : param_count(param);
    }
    return (Launch){kernel,           launch->code,
                    (uint64_t)blocks, (uint64_t)b->sizing->values[launch->work_slot],
                    params,           NULL};
}

/* Matrices that follow one another and share their `b` are one tall matrix, which is faster. */
static void fold_batch(Gemm *g) {
    if (g->b.batch_stride != 0 || g->a.transposed || g->batch * g->rows > INT32_MAX ||
        g->a.batch_stride != g->rows * g->a.leading || g->c.batch_stride != g->rows * g->c.leading)
        return;
    g->rows *= g->batch;
    g->batch = 1;
}

static GemmMatrix bind_matrix(const Binder *b, const ExecMatrix *matrix) {
    const int64_t *values = b->sizing->values;
    if (!matrix->present) return (GemmMatrix){0};
    char *data = (char *)buffer_address(b, matrix->buffer);
    return (GemmMatrix){data + values[matrix->offset_slot] * dtype_bytes(matrix->dtype),
                        values[matrix->batch_stride_slot], values[matrix->leading_slot],
                        matrix->transposed, matrix->dtype};
}

static const Gemm *bind_gemm(const Binder *b, const GemmLaunch *launch) {
    const int64_t *values = b->sizing->values;
    Gemm *gemm = NEW(b->cx, Gemm);
    *gemm = (Gemm){launch->dtype,
                   values[launch->batch_slot],
                   values[launch->rows_slot],
                   values[launch->columns_slot],
                   values[launch->depth_slot],
                   bind_matrix(b, &launch->a),
                   bind_matrix(b, &launch->b),
                   bind_matrix(b, &launch->c),
                   .bias = bind_matrix(b, &launch->bias).data,
                   .scratch_bytes = launch->scratch_bytes};
    if (launch->scratch_bytes > 0) gemm->scratch = (char *)buffer_address(b, launch->scratch);
    fold_batch(gemm);
    return gemm;
}

Batch sizing_bind(Context *cx, const Sizing *sizing, const View *arguments, const char *workspace) {
    const Binder b = {cx, sizing, arguments, workspace};
    Batch batch = {.launches = NEW_ARRAY(cx, Launch, sizing->executable->launches.count)};
    FOR_EACH (launch, sizing->executable->launches) {
        switch (launch->kind) {
        case LAUNCH_KERNEL:
            if (sizing->values[launch->kernel.blocks_slot] != 0)
                batch.launches[batch.launch_count++] = bind_kernel(&b, &launch->kernel);
            break;
        case LAUNCH_GEMM:
            batch.launches[batch.launch_count++].gemm = bind_gemm(&b, &launch->gemm);
            break;
        }
    }
    return batch;
}

void sizing_describe(Context *cx, const Sizing *sizing, const View *arguments, char *workspace,
                     Batch *batch) {
    const Executable *executable = sizing->executable;
    Memory *memories = NEW_ARRAY(cx, Memory, executable->buffers.count);
    for (uint32_t i = 0; i < executable->buffers.count; i++) {
        const ExecBuffer *buffer = &executable->buffers.items[i];
        View *view = NEW(cx, View);
        *view = i < executable->argument_count ? arguments[i] : temporary_view(sizing, buffer);
        if (buffer->role == MEMORY_TEMPORARY && workspace)
            view->data = workspace + sizing->offsets[i];
        memories[i] = (Memory){buffer->name, buffer->role, view};
    }
    batch->memories = memories;
    batch->memory_count = executable->buffers.count;
}
