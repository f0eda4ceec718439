/* The intrinsics. Of those for one op, the first that applies is used. */
#include "kernels/attention.h"

#include <string.h>

/* The build embeds each file of this folder under its own name. */
extern const char warp_cuh[], hopper_cuh[], attention_cuh[], attention_hopper_cu[],
    attention_mma_cu[];

#define FILES(...) ((const char *const[]){__VA_ARGS__, NULL})

enum { Q_K_V = 1 << ATTENTION_Q | 1 << ATTENTION_K | 1 << ATTENTION_V, OUT = 1 };

static const Intrinsic table[] = {
    {"attention_decode", OP_ATTENTION, NULL, FILES(warp_cuh, attention_cuh, attention_mma_cu),
     Q_K_V, OUT, attention_is_decode, attention_decode_workspace, attention_launch_mma},
    {"attention_hopper", OP_ATTENTION, "sm_90a",
     FILES(warp_cuh, hopper_cuh, attention_cuh, attention_hopper_cu), Q_K_V, OUT, attention_fits,
     NULL, attention_launch_hopper},
    {"attention_portable", OP_ATTENTION, NULL, FILES(warp_cuh, attention_cuh, attention_mma_cu),
     Q_K_V, OUT, attention_fits, NULL, attention_launch_mma},
};

const Intrinsic *find_intrinsic(const Node *node, const Target *target, Signature *signature) {
    for (const Intrinsic *row = table; target->gpu && row < table + COUNT_OF(table); row++) {
        if (row->op == node->op && (!row->arch || strcmp(row->arch, target->arch) == 0) &&
            row->accepts(&(Use){row, node, target, .signature = signature}))
            return row;
    }
    return NULL;
}

uint64_t hash_intrinsics(const char *arch) {
    uint64_t hash = 0;
    for (const Intrinsic *row = table; row < table + COUNT_OF(table); row++) {
        if (!row->arch || strcmp(row->arch, arch) != 0) continue;
        for (const char *const *file = row->files; *file; file++)
            hash = hash_bytes(*file, strlen(*file), hash);
    }
    return hash;
}
