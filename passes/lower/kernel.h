/* Lowering whole kernels, and what the passes that shape a launch ask of it. */
#ifndef FW_PASSES_LOWER_KERNEL_H
#define FW_PASSES_LOWER_KERNEL_H

#include "passes/lower/lower.h"

enum { MAX_PARAM_BYTES = 32000 }; /* CUDA allows 32,764 */

/* Parts whose code differs only in its tensors, scalars and sizes. Those go in tables, with a row
 * for each part. */
typedef struct Twins {
    Parts parts;
    const struct Fillings *rows;     /* by part: what it has where their code may differ */
    uint32_t fixed_bytes, row_bytes; /* of parameters, at most */
} Twins;

typedef VEC(Twins) Families;

/* kernel.c */
Lowering begin_lowering(Plan *plan, const Kernel *kernel);
/* `start` is the block, counted from the part's first, or in a later phase the thread. */
void lower_part(Lowering *l, const Part *part, Phase phase, KirInst *start);
/* The kernel, and those chained to it. */
KirKernel *lower_kernel(Plan *plan, const Kernel *kernel);

/* twins.c */
/* Sorts a phase's parts by their code, in the order of each code's first part. */
Families find_twins(Plan *plan, const Kernel *kernel, Phase phase);
/* Makes `count` of them, from `first` on, share their code. */
void join_twins(const Plan *plan, const Twins *family, uint32_t first, uint32_t count);
/* Gives the row that `*block` belongs to, and counts `*block` from that row's first. */
KirInst *find_row(Lowering *l, const Twins *twins, KirInst **block);
/* As lower_part, for the part in `row`. */
void lower_twins(Lowering *l, const Twins *twins, Phase phase, KirInst *start, KirInst *row);

#endif
