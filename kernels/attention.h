/* The constraints and launch rules of the attention kernels. */
#ifndef FW_KERNELS_ATTENTION_H
#define FW_KERNELS_ATTENTION_H

#include "kernels/intrinsic.h"

bool attention_fits(Use *use);
/* It fits, and has few queries. */
bool attention_is_decode(Use *use);
Expr attention_decode_workspace(Use *use);

void attention_launch_hopper(Use *use);
bool attention_fits_tmem(Use *use);
void attention_declare(Use *use, Tmem *tmem);
void attention_launch_tmem(Use *use);
/* It splits the keys if it has a workspace. */
void attention_launch_mma(Use *use);

#endif
