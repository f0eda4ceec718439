#include "kernels/launch.h"

#include "ir/kir_build.h"

#include <inttypes.h>

bool size_within(Use *use, Expr size, int64_t least, int64_t most) {
    return ask_at_most(use->signature, expr_constant(use_pool(use), least), size) &&
           ask_at_most(use->signature, size, expr_constant(use_pool(use), most));
}

KirKernel *add_launch(Use *use, Expr blocks, int threads, int shared_bytes) {
    KirBuilder b = kir_begin(use_context(use), NULL, threads);
    b.kernel->blocks = b.kernel->work = blocks;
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

const char *pass_map(Use *use, uint32_t buffer, DType dtype, const KirMap *map, const char *label) {
    const KirMap *own = context_copy(use_context(use), map, 1, sizeof *map);
    return pass(use, (KirParam){PARAM_MAP, dtype, .index = buffer, .map = own}, label);
}

const char *pass_counter(Use *use) {
    return pass(use, (KirParam){.kind = PARAM_COUNTER, .dtype = DTYPE_U32}, "counter");
}
