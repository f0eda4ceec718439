/* Builds the kernel IR. Pure instructions are numbered, so that each is computed once, and move out
 * to the outermost region in which their operands are known. One-lane operands are splatted as
 * needed. */
#ifndef FW_IR_KERNEL_KIR_BUILD_H
#define FW_IR_KERNEL_KIR_BUILD_H

#include "ir/kernel/kir.h"

typedef struct {
    Context *cx;
    KirKernel *kernel;
    KirRegion *region; /* being built */
    KirRegion *floor; /* nothing moves further out than this open region; NULL keeps all in place */
} KirBuilder;

KirBuilder kir_begin(Context *cx, const char *name, int threads);
/* Folds constants, drops unused values and parameters, numbers the rest, and verifies the kernel.
 * Until then, loop nests that differ only in their constant sizes have the same instructions. */
KirKernel *kir_finish(KirBuilder *b);

/* `label` is any identifier; the parameter's name is made from it. */
KirParam *kir_add_param(KirBuilder *b, KirParam param, const char *label);

/* Appends any instruction whose operands already have the right lanes. */
KirInst *kir_emit(KirBuilder *b, KirInst inst);
/* As kir_emit, for an instruction that may be treated as pure though its op is not. */
KirInst *kir_emit_pure(KirBuilder *b, KirInst inst);

/* Names a value for whoever reads the code, unless it has a name. Either may be NULL. */
KirInst *kir_name(KirInst *value, const char *name);

/* Of any type but a narrow float. */
KirInst *kir_int(KirBuilder *b, DType dtype, int64_t value);
KirInst *kir_float(KirBuilder *b, DType dtype, double value);
KirInst *kir_splat(KirBuilder *b, KirInst *value, int lanes);
KirInst *kir_extract(KirBuilder *b, KirInst *value, int first, int lanes);
/* `count` is a power of two. */
KirInst *kir_concat(KirBuilder *b, KirInst *const *values, int count);
KirInst *kir_unary(KirBuilder *b, KirOp op, KirInst *x);
KirInst *kir_binary(KirBuilder *b, KirOp op, KirInst *x, KirInst *y);
/* `y` is a constant of the type of `x`. */
KirInst *kir_with(KirBuilder *b, KirOp op, KirInst *x, int64_t y);
KirInst *kir_select(KirBuilder *b, KirInst *condition, KirInst *x, KirInst *y);
KirInst *kir_convert(KirBuilder *b, KirInst *x, DType dtype);
/* Between any two numbers of one width. */
KirInst *kir_bitcast(KirBuilder *b, KirInst *x, DType dtype);
/* `y` is NULL for a function of one operand. */
KirInst *kir_math(KirBuilder *b, Op function, KirInst *x, KirInst *y);

KirInst *kir_variable(KirBuilder *b, KirInst *first);
KirInst *kir_get(KirBuilder *b, KirInst *cell);
void kir_set(KirBuilder *b, KirInst *cell, KirInst *value);

/* Each of these opens a region, which kir_end closes. */
KirInst *kir_if(KirBuilder *b, KirInst *condition);
KirInst *kir_loop(KirBuilder *b, KirInst *begin, KirInst *end, int64_t step);
/* A loop that is not worth unrolling, by any step. */
KirInst *kir_rolled_loop(KirBuilder *b, KirInst *begin, KirInst *end, KirInst *step);
void kir_else(KirBuilder *b, KirInst *branch);
void kir_end(KirBuilder *b, KirInst *control);

#endif
