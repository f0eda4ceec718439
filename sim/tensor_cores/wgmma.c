/* A warpgroup's asynchronous products. The arithmetic is done when one starts. But its reads of
 * shared memory are events that only a wait makes known, and hazard.c guards its registers until
 * then, so a kernel that could tell the difference has a finding.
 *
 * Each warp reads all of B and its own 16 rows of A, and waits only for its own reads. */
#include "sim/machine.h"
#include "sim/tensor_cores/descriptor.h"
#include "sim/tensor_cores/matrix.h"

#include <string.h>

enum { PRODUCT_ROWS = WARPGROUP_WARPS * TILE_ROWS };

typedef struct {
    Machine *m;
    const Instruction *in;
    SharedMatrix matrix;
} Operand;

/* Reports threads that differ in the `bits` of a source. */
static bool is_uniform(Machine *m, const Warp *group, const Instruction *in, unsigned index,
                       uint64_t bits) {
    uint64_t first = source_value(group, in, index, 0);
    for (const Warp *warp = group; warp < group + WARPGROUP_WARPS; warp++) {
        for (unsigned lane = 0; lane < WARP_SIZE; lane++) {
            if (!((source_value(warp, in, index, lane) ^ first) & bits)) continue;
            sim_note_finding(
                m, (Finding){FW_SIM_DIVERGENT_WARP,
                             {site_of(group, 0, in), site_of(warp, lane, in)},
                             .problem =
                                 "threads of a warpgroup disagree on a descriptor or on scale-d"});
            return false;
        }
    }
    return true;
}

static bool locate(Operand *operand, const Warp *group, unsigned index, unsigned transposes,
                   unsigned rows) {
    Machine *m = operand->m;
    const Instruction *in = operand->in;
    if (!is_uniform(m, group, in, index, UINT64_MAX)) return false;
    uint64_t descriptor = source_value(group, in, index, 0);
    const char *problem = descriptor_decode(descriptor, source_value(group, in, transposes, 0),
                                            rows, &operand->matrix);
    if (problem)
        sim_note_problem(m, FW_SIM_INVALID_OPERAND, site_of(group, 0, in),
                         context_format(&m->cx, "the descriptor of %c, 0x%016llx, %s",
                                        index == WGMMA_A ? 'A' : 'B',
                                        (unsigned long long)descriptor, problem));
    return !problem;
}

/* The 8 by 8 elements from (row, k) on, as they lie in memory. Each of the warps reads them. */
static Fragment read_core(const Operand *operand, Warp *warps, unsigned count, unsigned row,
                          unsigned k) {
    Machine *m = operand->m;
    Fragment core = {0};
    for (unsigned i = 0; i < 8; i++) {
        uint64_t address =
            window_of(SPACE_SHARED) + descriptor_granule(&operand->matrix, row, k, i);
        const uint8_t *host = NULL;
        for (Warp *warp = warps; warp < warps + count; warp++) {
            MemoryAccess access = {
                operand->in + MATRIX_SIDE,
                warp,
                0,
                address,
                GRANULE_BYTES,
                .event = order_queue_event(m, warp, QUEUE_WGMMA, 0, warp->wgmma_groups)};
            host = sim_reach(m, &access);
        }
        if (host) memcpy(core.at[i], host, GRANULE_BYTES);
    }
    return core;
}

static void read_shared_a(const Operand *operand, Warp *warp, TileA *a) {
    for (unsigned i = 0; i < 4; i++) {
        unsigned row = i % 2 * 8, k = i / 2 * 8;
        Fragment core =
            read_core(operand, warp, 1, warp->index % WARPGROUP_WARPS * TILE_ROWS + row, k);
        if (operand->matrix.mn_major) core = fragment_transposed(&core);
        for (unsigned j = 0; j < 8; j++)
            matrix_widen(operand->in->source_type, core.at[j], 8, &a->at[row + j][k]);
    }
}

static void read_shared_b(const Operand *operand, Warp *group, unsigned column, TileB *b) {
    for (unsigned k = 0; k < TILE_DEPTH; k += 8) {
        Fragment core = read_core(operand, group, WARPGROUP_WARPS, column, k);
        if (!operand->matrix.mn_major) core = fragment_transposed(&core);
        for (unsigned j = 0; j < 8; j++)
            matrix_widen(operand->in->source_type, core.at[j], 8, b->at[k + j]);
    }
}

/* A takes the signs of both factors. */
static void read_a(const Operand *operand, Warp *warp, TileA *a) {
    const Instruction *in = operand->in;
    if (has_a_in_registers(in))
        matrix_read_a(warp->registers, in->sources + WGMMA_A, 4, in->source_type, a);
    else
        read_shared_a(operand, warp, a);
    if (source_value(warp, in, WGMMA_SCALE_A, 0) == source_value(warp, in, WGMMA_SCALE_B, 0))
        return;
    for (int row = 0; row < TILE_ROWS; row++)
        for (int k = 0; k < TILE_DEPTH; k++) a->at[row][k] = -a->at[row][k];
}

void sim_start_wgmma(Machine *m, Warp *group, const Instruction *in) {
    unsigned columns = in->modifier[MOD_COLUMNS] * TILE_COLUMNS;
    Operand left = {m, in, {0}}, right = left;
    if (!is_uniform(m, group, in, WGMMA_KEEPS_D, 1) ||
        !locate(&right, group, WGMMA_B, WGMMA_TRANSPOSE_B, columns) ||
        (!has_a_in_registers(in) &&
         !locate(&left, group, WGMMA_A, WGMMA_TRANSPOSE_A, PRODUCT_ROWS)))
        return;
    bool keeps = (source_value(group, in, WGMMA_KEEPS_D, 0) & 1) != in->predicate_negated;
    TileA a[WARPGROUP_WARPS];
    for (unsigned i = 0; i < WARPGROUP_WARPS; i++) {
        sim_claim_registers(m, &group[i], in);
        read_a(&left, &group[i], &a[i]);
    }
    for (unsigned column = 0; column < columns; column += TILE_COLUMNS) {
        const Slot *accumulators = in->accumulators + column / 2;
        TileB b;
        read_shared_b(&right, group, column, &b);
        for (unsigned i = 0; i < WARPGROUP_WARPS; i++) {
            TileD d = {0};
            if (keeps) matrix_read_d(group[i].registers, accumulators, PTX_F32, &d);
            matrix_multiply(&a[i], &b, &d);
            matrix_write_d(group[i].registers, accumulators, PTX_F32, &d);
        }
    }
}

/* Finishes the committed groups, but for the latest `pending`. */
static void await_groups(Machine *m, Warp *warp, uint64_t pending) {
    if (warp->wgmma_groups - warp->finished_wgmma_groups <= pending) return;
    warp->finished_wgmma_groups = warp->wgmma_groups - (uint32_t)pending;
    Event last = order_queue_event(m, warp, QUEUE_WGMMA, 0, warp->finished_wgmma_groups - 1);
    order_learn_finished(m, warp, ALL_LANES, last);
}

void sim_group_wgmmas(Machine *m, Warp *warp, const Instruction *in) {
    switch ((WgmmaGroupKind)in->variant) {
    case WGMMA_FENCE: warp->wgmma_fences++; break;
    case WGMMA_COMMIT: warp->wgmma_groups++; break;
    case WGMMA_WAIT: await_groups(m, warp, source_value(warp, in, 0, 0)); break;
    }
}
