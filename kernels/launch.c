#include "kernels/launch.h"

#include "ir/kernel/kir_build.h"

#include <inttypes.h>

bool size_within(Use *use, Expr size, int64_t least, int64_t most) {
    return ask_at_most(use->signature, expr_constant(use_pool(use), least), size) &&
           ask_at_most(use->signature, size, expr_constant(use_pool(use), most));
}

int64_t fix_size(Use *use, Expr size) {
    int64_t value = expr_value(use_context(use), size, use->signature->layout.symbols);
    REQUIRE(use_context(use), size_within(use, size, value, value));
    return value;
}

Strided with_four_axes(const Use *use, const Strided *tensor) {
    Strided wide = *tensor;
    wide.shape.rank = 4;
    for (int axis = 0, own = tensor->shape.rank - 4; axis < 4; axis++, own++) {
        wide.shape.extents[axis] =
            own < 0 ? expr_constant(use_pool(use), 1) : tensor->shape.extents[own];
        wide.strides[axis] = own < 0 ? expr_constant(use_pool(use), 0) : tensor->strides[own];
    }
    return wide;
}

KirKernel *add_launch(Use *use, Expr blocks, int threads, int shared_bytes) {
    KirBuilder b = kir_begin(use_context(use), NULL, threads);
    b.kernel->blocks = b.kernel->work = blocks;
    b.kernel->arch = use->intrinsic->arch;
    b.kernel->files = use->intrinsic->files;
    if (shared_bytes > 0)
        kir_add_param(&b, (KirParam){PARAM_SHARED, DTYPE_U8, .index = (uint32_t)shared_bytes},
                      "p0_shared");
    VEC_PUSH(b.cx, use->kernels, b.kernel);
    return b.kernel;
}

static const char *pass(Use *use, KirParam param, const char *label) {
    KirBuilder b = {use_context(use), .kernel = use->kernels.items[use->kernels.count - 1]};
    param.position = b.kernel->params.count;
    if (param.size) param.about = context_format(b.cx, "%.60s", expr_string(b.cx, param.size));
    return kir_add_param(&b, param, context_format(b.cx, "p%u_%s", param.position, label))->name;
}

const char *pass_size(Use *use, Expr size, DType dtype, const char *label) {
    if (expr_is_constant(size)) return context_format(use_context(use), "%" PRId64, size->constant);
    return pass(use, (KirParam){PARAM_SIZE, dtype, .size = size}, label);
}

const char *pass_address(Use *use, const Strided *tensor, const char *label) {
    if (!tensor->present) return "nullptr";
    KirParam param = {PARAM_BUFFER, tensor->dtype, .index = tensor->buffer};
    for (int i = 0; i < MAX_INTRINSIC_OPERANDS; i++) param.read_only |= tensor == &use->operands[i];
    const char *base = pass(use, param, label);
    if (expr_is(tensor->offset, 0)) return base;
    return context_format(use_context(use), "%s + %s", base,
                          pass_size(use, tensor->offset, DTYPE_I64, "offset"));
}

const char *pass_strided(Use *use, const Strided *tensor, int axes, const char *label) {
    Text text = {.cx = use_context(use)};
    text_add(&text, pass_address(use, tensor, label));
    for (int axis = 0; axis < axes; axis++)
        text_printf(&text, ", %s",
                    tensor->present ? pass_size(use, tensor->strides[axis], DTYPE_I64, "stride")
                                    : "0");
    return text_string(&text);
}

const char *pass_slabs(Use *use, const Strided *tensor, int rows, int slabs, const char *label) {
    const Strided x = with_four_axes(use, tensor);
    const Expr *extents = x.shape.extents, *strides = x.strides;
    Expr slab = expr_constant(use_pool(use), SLAB_PITCH / 2);
    KirMap *map = NEW(use_context(use), KirMap);
    *map = (KirMap){.rank = 5,
                    .offset = x.offset,
                    .extents = {slabs > 1 ? slab : extents[3], extents[2],
                                expr_constant(use_pool(use), slabs), extents[1], extents[0]},
                    .strides = {strides[3], strides[2], slab, strides[1], strides[0]},
                    .box = {SLAB_PITCH / 2, rows, slabs, 1, 1},
                    .swizzle_bytes = SLAB_PITCH};
    return pass(use, (KirParam){PARAM_MAP, x.dtype, .index = x.buffer, .map = map}, label);
}

const char *pass_counter(Use *use) {
    return pass(use, (KirParam){.kind = PARAM_COUNTER, .dtype = DTYPE_U32}, "counter");
}
