#include "runtime/exec/launch.h"

#include "runtime/exec/workspace.h"

#include <string.h>

typedef struct {
    uint32_t offset, batch_stride, leading;
} MatrixSlots;

typedef struct {
    uint32_t batch, rows, columns, depth;
    MatrixSlots matrices[MATRIX_COUNT];
} GemmSlots;

typedef struct {
    const GemmSlots *gemm; /* or else the rest */
    uint32_t blocks, work;
    /* For each parameter, or each of its entries; set where it has a size. A map has one for its
     * offset, and two for each axis. */
    uint32_t *params;
} KernelSlots;

struct Launcher {
    const Plan *plan;
    Tape tape;
    KernelSlots *kernels;
    const Lifetimes *lifetimes;
    uint32_t (*extents)[MAX_RANK]; /* by buffer; for temporaries */
};

static const GemmSlots *add_gemm(Context *cx, Tape *tape, const LibraryCall *call) {
    GemmSlots *slots = NEW(cx, GemmSlots);
    slots->batch = tape_add(cx, tape, call->batch);
    slots->rows = tape_add(cx, tape, call->rows);
    slots->columns = tape_add(cx, tape, call->columns);
    slots->depth = tape_add(cx, tape, call->depth);
    for (int i = 0; i < MATRIX_COUNT; i++) {
        const Matrix *matrix = &call->matrices[i];
        if (!matrix->buffer) continue;
        slots->matrices[i].offset = tape_add(cx, tape, matrix->offset);
        slots->matrices[i].batch_stride = tape_add(cx, tape, matrix->batch_stride);
        slots->matrices[i].leading = tape_add(cx, tape, matrix->leading);
    }
    return slots;
}

static void add_code(Context *cx, Tape *tape, const KirKernel *kernel, KernelSlots *slots) {
    slots->blocks = tape_add(cx, tape, kernel->blocks);
    slots->work = tape_add(cx, tape, kernel->work);
    VEC(uint32_t) params = {0};
    FOR_EACH (param, kernel->params) {
        const KirMap *map = (*param)->map;
        if (map) VEC_PUSH(cx, params, tape_add(cx, tape, map->offset));
        for (int axis = 0; map && axis < map->rank; axis++) {
            VEC_PUSH(cx, params, tape_add(cx, tape, map->extents[axis]));
            VEC_PUSH(cx, params, tape_add(cx, tape, map->strides[axis]));
        }
        for (uint32_t row = 0; !map && row < param_count(*param); row++) {
            Expr size = param_entry(*param, row)->size;
            VEC_PUSH(cx, params, size ? tape_add(cx, tape, size) : 0);
        }
    }
    slots->params = params.items;
}

Launcher *launcher_create(Context *cx, const Plan *plan) {
    Launcher *launcher = NEW(cx, Launcher);
    Tape *tape = &launcher->tape;
    launcher->plan = plan;
    KernelSlots *slots = launcher->kernels = NEW_ARRAY(cx, KernelSlots, plan->kernels.count);
    FOR_EACH (kernel, plan->kernels) {
        if ((*kernel)->library)
            slots->gemm = add_gemm(cx, tape, (*kernel)->library);
        else
            add_code(cx, tape, (*kernel)->code, slots);
        slots++;
    }
    launcher->lifetimes = lifetimes_create(cx, plan);
    launcher->extents = context_alloc(cx, plan->buffers.count, sizeof *launcher->extents);
    FOR_EACH (entry, plan->buffers) {
        const Buffer *buffer = *entry;
        for (int axis = 0; buffer->kind == BUFFER_TEMPORARY && axis < buffer->shape.rank; axis++)
            launcher->extents[buffer->id][axis] = tape_add(cx, tape, buffer->shape.extents[axis]);
    }
    return launcher;
}

static View temporary_view(const Sizing *sizing, const Buffer *buffer) {
    View view = {.dtype = buffer->dtype, .rank = buffer->shape.rank};
    for (int axis = 0; axis < view.rank; axis++)
        view.shape[axis] = sizing->values[sizing->launcher->extents[buffer->id][axis]];
    view_make_row_major(&view);
    return view;
}

/* By buffer. */
static size_t *temporary_bytes(Context *cx, const Sizing *sizing) {
    const Plan *plan = sizing->launcher->plan;
    size_t *bytes = NEW_ARRAY(cx, size_t, plan->buffers.count);
    FOR_EACH (buffer, plan->buffers) {
        if ((*buffer)->kind != BUFFER_TEMPORARY) continue;
        View view = temporary_view(sizing, *buffer);
        bytes[(*buffer)->id] = (size_t)view_elements(&view) * dtype_bytes(view.dtype);
    }
    return bytes;
}

Sizing launcher_size(Context *cx, const Launcher *launcher, const int64_t *symbols) {
    Sizing sizing = {launcher, .values = NEW_ARRAY(cx, int64_t, launcher->tape.steps.count)};
    if (!tape_run(&launcher->tape, symbols, NULL, sizing.values))
        fail(cx, FW_ERR_INVALID, "with these sizes and strides, an index does not fit in 64 bits");
    sizing.offsets = temporary_bytes(cx, &sizing);
    sizing.workspace_bytes = workspace_share(cx, launcher->lifetimes, sizing.offsets);
    return sizing;
}

Sizing sizing_apart(Context *cx, const Sizing *sizing) {
    Sizing apart = *sizing;
    apart.offsets = temporary_bytes(cx, sizing);
    apart.workspace_bytes =
        workspace_spread(cx, apart.offsets, sizing->launcher->plan->buffers.count);
    return apart;
}

size_t sizing_bytes(const Sizing *sizing) {
    const Launcher *launcher = sizing->launcher;
    return launcher->tape.steps.count * sizeof(int64_t) +
           launcher->plan->buffers.count * sizeof(size_t);
}

Sizing sizing_copy(const Sizing *sizing, void *memory) {
    size_t values = sizing->launcher->tape.steps.count * sizeof(int64_t);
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

static uintptr_t buffer_address(const Sizing *sizing, uint32_t id, const View *arguments,
                                const char *workspace) {
    if (sizing->launcher->plan->buffers.items[id]->kind == BUFFER_TEMPORARY)
        return (uintptr_t)workspace + sizing->offsets[id];
    return (uintptr_t)arguments[id].data;
}

static uint64_t parameter_value(const Sizing *sizing, const KirParam *param, uint32_t slot,
                                const View *arguments, const char *workspace) {
    uint64_t word = 0;
    switch (param->kind) {
    case PARAM_BUFFER: return buffer_address(sizing, param->index, arguments, workspace);
    case PARAM_SCALAR:
        memcpy(&word, arguments[param->index].data, (size_t)dtype_bytes(param->dtype));
        break;
    case PARAM_START:
    case PARAM_SIZE: return (uint64_t)sizing->values[slot];
    case PARAM_MULTIPLIER:
    case PARAM_SHIFT: return division_parameter(param->kind, sizing->values[slot]);
    case PARAM_MAP:
    case PARAM_COUNTER:
    case PARAM_STATUS:
    case PARAM_SHARED: break;
    }
    return word;
}

static void *fill_table(Context *cx, const Sizing *sizing, const KirParam *table,
                        const uint32_t *slots, const View *arguments, const char *workspace) {
    size_t bytes = param_value_bytes(table);
    char *entries = context_alloc(cx, table->rows, bytes);
    uint64_t start = 0;
    for (uint32_t row = 0; row < table->rows; row++) {
        uint64_t word =
            parameter_value(sizing, &table->entries[row], slots[row], arguments, workspace);
        memcpy(entries + row * bytes, table->kind == PARAM_START ? &start : &word, bytes);
        start += word;
    }
    return entries;
}

static void mind_small_maps(const Plan *plan, const KirParam *param, BoundMap *map) {
    uint64_t reach = (uint64_t)dtype_bytes(param->dtype);
    for (int axis = 0; axis < param->map->rank; axis++)
        reach += (map->extents[axis] - 1) * map->strides[axis];
    map->clears_bit_85 = target_has_tmem(&plan->target) && reach < 128 << 10;
}

static BoundMap *bind_map(Context *cx, const Sizing *sizing, const KirParam *param,
                          const uint32_t *slots, const View *arguments, const char *workspace) {
    BoundMap *map = NEW(cx, BoundMap);
    int64_t bytes = dtype_bytes(param->dtype);
    map->address = (char *)(buffer_address(sizing, param->index, arguments, workspace) +
                            (uintptr_t)(sizing->values[*slots++] * bytes));
    for (int axis = 0; axis < param->map->rank; axis++) {
        map->extents[axis] = (uint64_t)sizing->values[*slots++];
        map->strides[axis] = (uint64_t)(sizing->values[*slots++] * bytes);
    }
    mind_small_maps(sizing->launcher->plan, param, map);
    return map;
}

/* Matrices that follow one another and share their `b` are one tall matrix, which is faster. */
static void fold_batch(Gemm *g) {
    if (g->b.batch_stride != 0 || g->a.transposed || g->batch * g->rows > INT32_MAX ||
        g->a.batch_stride != g->rows * g->a.leading || g->c.batch_stride != g->rows * g->c.leading)
        return;
    g->rows *= g->batch;
    g->batch = 1;
}

static Gemm bind_gemm(const Sizing *sizing, const LibraryCall *call, const GemmSlots *slots,
                      const View *arguments, const char *workspace) {
    const int64_t *values = sizing->values;
    GemmMatrix matrices[MATRIX_COUNT] = {0};
    for (int i = 0; i < MATRIX_COUNT; i++) {
        const Matrix *matrix = &call->matrices[i];
        const MatrixSlots *at = &slots->matrices[i];
        if (!matrix->buffer) continue;
        char *data = (char *)buffer_address(sizing, matrix->buffer->id, arguments, workspace);
        DType dtype = matrix->buffer->dtype;
        matrices[i] =
            (GemmMatrix){data + values[at->offset] * dtype_bytes(dtype), values[at->batch_stride],
                         values[at->leading], matrix->transposed, dtype};
    }
    Gemm gemm = {call->dtype,
                 values[slots->batch],
                 values[slots->rows],
                 values[slots->columns],
                 values[slots->depth],
                 matrices[MATRIX_A],
                 matrices[MATRIX_B],
                 matrices[MATRIX_RESULT],
                 .bias = matrices[MATRIX_BIAS].data};
    if (call->scratch) {
        gemm.scratch = (char *)buffer_address(sizing, call->scratch->id, arguments, workspace);
        gemm.scratch_bytes = (size_t)call->scratch->shape.extents[0]->constant;
    }
    fold_batch(&gemm);
    return gemm;
}

static bool counts_in_32_bits(const Plan *plan, const Kernel *kernel) {
    return plan->target.gpu || kernel_has_semaphore(kernel);
}

Batch launcher_bind(Context *cx, const Sizing *sizing, const View *arguments, char *workspace) {
    const Kernels *kernels = &sizing->launcher->plan->kernels;
    Batch batch = {.launches = NEW_ARRAY(cx, Launch, kernels->count)};
    for (uint32_t i = 0, generated = 0; i < kernels->count; i++) {
        const KirKernel *kernel = kernels->items[i]->code;
        const KernelSlots *slots = &sizing->launcher->kernels[i];
        if (slots->gemm) {
            Gemm gemm =
                bind_gemm(sizing, kernels->items[i]->library, slots->gemm, arguments, workspace);
            batch.launches[batch.launch_count++].gemm = context_copy(cx, &gemm, 1, sizeof gemm);
            continue;
        }
        uint32_t position = generated++;
        int64_t blocks = sizing->values[slots->blocks];
        if (blocks == 0) continue;
        if (blocks > INT32_MAX && counts_in_32_bits(sizing->launcher->plan, kernels->items[i]))
            fail(cx, FW_ERR_INVALID, "%s would need more than 2^31 blocks", kernel->name);
        uint64_t *params = NEW_ARRAY(cx, uint64_t, kernel->params.count);
        const uint32_t *slot = slots->params;
        for (uint32_t p = 0; p < kernel->params.count; p++) {
            const KirParam *param = kernel->params.items[p];
            if (param->map)
                params[p] = (uintptr_t)bind_map(cx, sizing, param, slot, arguments, workspace);
            else if (param->rows)
                params[p] = (uintptr_t)fill_table(cx, sizing, param, slot, arguments, workspace);
            else
                params[p] = parameter_value(sizing, param, *slot, arguments, workspace);
            slot += param->map ? 1 + 2 * (uint32_t)param->map->rank : param_count(param);
        }
        batch.launches[batch.launch_count++] =
            (Launch){kernel, position, (uint64_t)blocks, (uint64_t)sizing->values[slots->work],
                     params, NULL};
    }
    return batch;
}

void launcher_describe(Context *cx, const Sizing *sizing, const View *arguments, char *workspace,
                       Batch *batch) {
    const Plan *plan = sizing->launcher->plan;
    Memory *memories = NEW_ARRAY(cx, Memory, plan->buffers.count);
    FOR_EACH (entry, plan->buffers) {
        const Buffer *buffer = *entry;
        Memory memory = {buffer->name, buffer->kind == BUFFER_INPUT ? MEMORY_INPUT : MEMORY_OUTPUT,
                         NULL};
        if (buffer->kind > BUFFER_TEMPORARY) continue;
        if (buffer->kind == BUFFER_TEMPORARY) {
            View view = temporary_view(sizing, buffer);
            view.data = workspace ? workspace + sizing->offsets[buffer->id] : NULL;
            memory =
                (Memory){buffer->name, MEMORY_TEMPORARY, context_copy(cx, &view, 1, sizeof view)};
        } else {
            memory.view = &arguments[buffer->id];
        }
        memories[batch->memory_count++] = memory;
    }
    batch->memories = memories;
}
