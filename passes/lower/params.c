/* A kernel's parameters. The host works out every size, so a kernel does no arithmetic on them. */
#include "passes/lower/lower.h"

/* A parameter outlives the scratch that horizontal.c lowers a nest in. */
static KirParam *find_param(Lowering *l, KirParam param, uint64_t identity, const char *label) {
    Context *cx = l->plan->cx;
    const uint64_t key[] = {param.kind, param.dtype, identity};
    void **entry = registry_entry(cx, &l->params, key, sizeof key);
    if (!*entry) *entry = kir_add_param(&(KirBuilder){cx, .kernel = l->b.kernel}, param, label);
    return *entry;
}

static KirInst *value_of(Lowering *l, KirParam *param) {
    return kir_emit(&l->b, (KirInst){KIR_PARAM, param->dtype, .param = param});
}

KirParam *buffer_param(Lowering *l, const Buffer *buffer) {
    KirParam param = {PARAM_BUFFER, stored_dtype(buffer->dtype), .index = buffer->id,
                      .read_only = is_read_only(l, buffer)};
    if (buffer->kind == BUFFER_SCRATCH)
        param = (KirParam){PARAM_SHARED, param.dtype, .index = (uint32_t)buffer->capacity};
    return find_param(l, param, buffer->id, buffer->name);
}

KirParam *device_param(Lowering *l, ParamKind kind) {
    return find_param(l, (KirParam){.kind = kind, .dtype = DTYPE_U32}, 0,
                      kind == PARAM_COUNTER ? "arrivals" : "status");
}

KirParam *shared_param(Lowering *l, DType dtype, int64_t length, uint32_t number) {
    uint64_t identity = (uint64_t)length << 32 | number; /* which is no buffer's */
    return find_param(l, (KirParam){PARAM_SHARED, stored_dtype(dtype), .index = (uint32_t)length},
                      identity, "tile");
}

KirInst *scalar_value(Lowering *l, const Node *input) {
    KirParam param = {PARAM_SCALAR, stored_dtype(input->dtype), .index = input->attributes.input};
    return lower_cast(&l->b, value_of(l, find_param(l, param, param.index, input->name)),
                      input->dtype);
}

static KirInst *size_param(Lowering *l, ParamKind kind, Expr size, DType dtype, const char *label) {
    if (size->kind == EXPR_TOO_LARGE)
        GRAPH_FAIL(l->plan->graph, ((Span){0, 0}),
                   "an index is too large or too complex; cut the views apart with segment_set");
    return value_of(l, find_param(l, (KirParam){kind, dtype, .size = size}, size->id, label));
}

KirInst *size_value(Lowering *l, Expr size, DType dtype) {
    if (expr_is_constant(size)) return kir_int(&l->b, dtype, size->constant);
    bool is_named = size->kind == EXPR_SYMBOL && size->index < l->plan->original->sizes.count;
    return size_param(l, PARAM_SIZE, size, dtype, is_named ? size->name : "size");
}

KirInst *divide_index(Lowering *l, KirInst *dividend, Expr divisor) {
    KirBuilder *b = &l->b;
    Exprs *pool = l->plan->exprs;
    Expr positive = expr_max(pool, divisor, expr_constant(pool, 1));
    if (dividend->dtype == DTYPE_U64)
        return kir_binary(b, KIR_DIV, dividend, index_size(l, positive));
    /* A narrow dividend is below 2^31, so any larger divisor gives the same. */
    const int64_t most = (int64_t)1 << 31;
    if (expr_is_constant(positive))
        return kir_with(b, KIR_DIV, dividend,
                        positive->constant < most ? positive->constant : most);
    KirInst *multiplier = size_param(l, PARAM_MULTIPLIER, divisor, DTYPE_U32, "multiplier");
    KirInst *shift = size_param(l, PARAM_SHIFT, divisor, DTYPE_U32, "shift");
    KirInst *high = kir_binary(b, KIR_MULHI, dividend, multiplier);
    return kir_binary(b, KIR_SHR, kir_binary(b, KIR_ADD, high, dividend), shift);
}
