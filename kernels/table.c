/* The intrinsics. Of those for one op, the first that applies is used. */
#include "kernels/attention.h"
#include "kernels/blackwell.h"
#include "kernels/launch.h"

#include <string.h>

/* The build embeds each file of this folder under its own name. */
extern const char warp_cuh[], tma_cuh[], wgmma_cuh[], tcgen05_cuh[], two_products_cuh[],
    attention_cuh[], attention_tiles_cuh[], attention_hopper_cu[], attention_mma_cu[],
    attention_tmem_cu[], tmem_probe_cu[], tmem_matmul_cu[], tmem_chain_cu[];

#define FILES(...) ((const char *const[]){warp_cuh, __VA_ARGS__, NULL})

enum { FIRST = 1, TWO = 3, THREE = 7 }; /* of the operands or the results */

static const Intrinsic table[] = {
    {"attention_decode", OP_ATTENTION, NULL, FILES(attention_cuh, attention_mma_cu), THREE, FIRST,
     attention_is_decode, attention_decode_workspace, .launch = attention_launch_mma},
    {"attention_hopper", OP_ATTENTION, "sm_90a",
     FILES(tma_cuh, wgmma_cuh, attention_cuh, attention_tiles_cuh, attention_hopper_cu), THREE,
     FIRST, attention_fits, .launch = attention_launch_hopper},
    {"attention_tmem", OP_ATTENTION, "sm_100a",
     FILES(tma_cuh, tcgen05_cuh, two_products_cuh, attention_cuh, attention_tiles_cuh,
           attention_tmem_cu),
     THREE, FIRST, attention_fits_tmem, .launch = attention_launch_tmem, attention_declare},
    {"attention_portable", OP_ATTENTION, NULL, FILES(attention_cuh, attention_mma_cu), THREE, FIRST,
     attention_fits, .launch = attention_launch_mma},
    {"tmem_probe", OP_TMEM_PROBE, "sm_100a", FILES(tma_cuh, tcgen05_cuh, tmem_probe_cu), 0, 0,
     probe_fits, .launch = probe_launch, probe_declare},
    {"tmem_matmul", OP_TMEM_MATMUL, "sm_100a", FILES(tma_cuh, tcgen05_cuh, tmem_matmul_cu), TWO,
     FIRST, matmul_fits, .launch = matmul_launch, matmul_declare},
    {"tmem_chain", OP_TMEM_CHAIN, "sm_100a",
     FILES(tma_cuh, tcgen05_cuh, two_products_cuh, tmem_chain_cu), THREE, FIRST, chain_fits,
     .launch = chain_launch, chain_declare},
};

static bool is_addressable(Use *use) {
    const Node *node = use->node;
    for (uint32_t i = 0; i <= node->operand_count; i++) {
        const Shape *shape = i < node->operand_count ? &node->operands[i]->shape : &node->shape;
        if (!size_within(use, shape_elements(use_pool(use), shape), 0, MAX_INTRINSIC_ELEMENTS))
            return false;
    }
    return true;
}

const Intrinsic *find_intrinsic(const Node *node, const Target *target, Signature *signature) {
    for (const Intrinsic *row = table; target->gpu && row < table + COUNT_OF(table); row++) {
        Use use = {row, node, target, .signature = signature};
        if (row->op == node->op && (!row->arch || strcmp(row->arch, target->arch) == 0) &&
            row->accepts(&use) && is_addressable(&use))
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
