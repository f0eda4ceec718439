/* What launch rules are written with. A rule adds a kernel, whose body is one call into the
 * intrinsic's files. Each `pass_` function adds parameters to the latest kernel, and gives the C++
 * text of their value for that call. */
#ifndef FW_KERNELS_LAUNCH_H
#define FW_KERNELS_LAUNCH_H

#include "kernels/intrinsic.h"

static inline Exprs *use_pool(const Use *use) { return use->signature->exprs; }
static inline Context *use_context(const Use *use) { return use_pool(use)->cx; }

/* Whether least <= size <= most. */
bool size_within(Use *use, Expr size, int64_t least, int64_t most);

/* Its value. The plan then serves no other. */
int64_t fix_size(Use *use, Expr size);
/* The same elements, with axes of 1 in front. */
Strided with_four_axes(const Use *use, const Strided *tensor);

/* The rule then sets its `call`. */
KirKernel *add_launch(Use *use, Expr blocks, int threads, int shared_bytes);

/* `dtype` is i32 or i64, and `label` an identifier. */
const char *pass_size(Use *use, Expr size, DType dtype, const char *label);
/* A pointer to the first element, which is null if the tensor is absent. */
const char *pass_address(Use *use, const Strided *tensor, const char *label);
/* That pointer and then the strides of the first `axes` axes, with commas between. */
const char *pass_strided(Use *use, const Strided *tensor, int axes, const char *label);
/* A TensorMap for load_box of tma.cuh, which is made anew for each launch. Its box is so many
 * `slabs` of `rows` by 64 halves. If there are several, they are all of the tensor's columns. */
const char *pass_slabs(Use *use, const Strided *tensor, int rows, int slabs, const char *label);
/* A pointer to a u32 that is zero at the launch, and must be left so. */
const char *pass_counter(Use *use);

#endif
