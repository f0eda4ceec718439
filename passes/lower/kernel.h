/* Lowering whole kernels, and what the passes that shape a launch ask of it. */
#ifndef FW_PASSES_LOWER_KERNEL_H
#define FW_PASSES_LOWER_KERNEL_H

#include "passes/lower/lower.h"

enum { MAX_PARAM_BYTES = 32000 }; /* CUDA allows 32,764 */

/* Horizontally fused nests, whose code differs only in its tensors, scalars and sizes. Those go in
 * tables, with a row for each nest. */
typedef struct FusedNests {
    Nests nests;
    const struct Fillings *rows;     /* by nest: what it has where their code may differ */
    uint32_t fixed_bytes, row_bytes; /* of parameters, at most */
} FusedNests;

/* A family is all the nests of a phase that could be fused, if one launch had room. */
typedef VEC(FusedNests) Families;

/* kernel.c */
Lowering begin_lowering(Plan *plan, const Kernel *kernel);
/* `start` is the block, counted from the nest's first, or in a later phase the thread. */
void lower_nest(Lowering *l, const LoopNest *nest, Phase phase, KirInst *start);
/* The kernel, and those chained to it. */
KirKernel *lower_kernel(Plan *plan, const Kernel *kernel);

/* horizontal.c */
/* Sorts a phase's nests by their code, in the order of each code's first nest. */
Families find_families(Plan *plan, const Kernel *kernel, Phase phase);
/* Makes `count` of them, from `first` on, share their code. */
void fuse_horizontally(const Plan *plan, const FusedNests *family, uint32_t first, uint32_t count);
/* Gives the row that `*block` belongs to, and counts `*block` from that row's first. */
KirInst *find_row(Lowering *l, const FusedNests *fused, KirInst **block);
/* As lower_nest, for the nest in `row`. */
void lower_fused(Lowering *l, const FusedNests *fused, Phase phase, KirInst *start, KirInst *row);

#endif
