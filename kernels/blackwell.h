/* The constraints, regions and launch rules of the kernels that use tensor memory. */
#ifndef FW_KERNELS_BLACKWELL_H
#define FW_KERNELS_BLACKWELL_H

#include "kernels/intrinsic.h"

bool probe_fits(Use *use);
void probe_declare(Use *use, Tmem *tmem);
void probe_launch(Use *use);

bool matmul_fits(Use *use);
void matmul_declare(Use *use, Tmem *tmem);
void matmul_launch(Use *use);

bool chain_fits(Use *use);
void chain_declare(Use *use, Tmem *tmem);
void chain_launch(Use *use);

enum { TWO_PRODUCTS_BLOCK = 128 }; /* keys in a round */

/* For two_products.cuh, with keys of `depth` columns and values of `width`. If it `rescales`, the
 * workers change the sums in each round. */
void declare_two_products(Context *cx, Tmem *tmem, DType dtype, int tiles, int depth, int width,
                          bool rescales);
/* A kernel with the planned tiles in its shared memory, and a Workshop after them. */
KirKernel *add_tmem_launch(Use *use, Expr blocks, int threads);

#endif
