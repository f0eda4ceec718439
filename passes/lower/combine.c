/* Combines the accumulators of the threads that have one row: in a warp by shuffles, in a block and
 * in a cluster through shared memory, and in a grid through a temporary. The order is always the
 * same. */
#include "passes/lower/accumulator.h"

/* Between the threads that differ only in the bits from `nearest` up to, but not with, `end`. */
static void combine_in_warp(KirBuilder *b, Reductions *reductions, int nearest, int end) {
    for (int distance = end / 2; distance >= nearest; distance /= 2) {
        FOR_EACH (reduction, *reductions) {
            Accumulator other = reduction->acc;
            for (KirInst **word = other.words; word < other.words + ACC_WORDS && *word; word++)
                *word = kir_emit(b, (KirInst){KIR_SHUFFLE, (*word)->dtype, (*word)->lanes,
                                              .args = {*word}, .constant.i = distance});
            reduction->acc = acc_merge(b, reduction, reduction->acc, other);
        }
    }
}

/* Where threads leave accumulators for others: a shared array with `slots` entries for each word
 * or, if that is 0, the nest's partials. */
typedef struct {
    Lowering *lowering;
    const LoopNest *nest;
    int slots;
    bool for_cluster;
} Staging;

static KirParam *staging_array(const Staging *staging, const Reduction *reduction, int word) {
    Lowering *l = staging->lowering;
    const KirInst *like = reduction->acc.words[word];
    uint32_t number = ACC_WORDS * reduction->step->id + (uint32_t)word;
    if (staging->slots)
        return shared_param(l, like->dtype, (int64_t)staging->slots * like->lanes,
                            2 * number + staging->for_cluster);
    return buffer_param(l, staging->nest->rows->partials[number]);
}

static void store_staged(const Staging *staging, const Reductions *reductions, KirInst *index,
                         KirInst *mask) {
    FOR_EACH (reduction, *reductions) {
        for (int i = 0; i < ACC_WORDS && reduction->acc.words[i]; i++)
            access_whole(&staging->lowering->b, staging_array(staging, reduction, i), index,
                         reduction->acc.words[i]->lanes, mask, reduction->acc.words[i]);
    }
}

static Accumulator load_staged(const Staging *staging, const Reduction *reduction, KirInst *index) {
    Accumulator acc = {0};
    for (int i = 0; i < ACC_WORDS && reduction->acc.words[i]; i++)
        acc.words[i] = access_whole(&staging->lowering->b, staging_array(staging, reduction, i),
                                    index, reduction->acc.words[i]->lanes, NULL, NULL);
    return acc;
}

/* Sets each accumulator by merging those at first + i * pitch, for i from `begin` by `step`. */
static void merge_staged(const Staging *staging, Reductions *reductions, KirInst *first,
                         KirInst *pitch, KirInst *begin, KirInst *end, int step) {
    KirBuilder *b = &staging->lowering->b;
    FOR_EACH (reduction, *reductions)
        reduction->acc = acc_cells(b, acc_neutral(b, reduction, reduction->acc.words[0]->lanes));
    KirInst *loop = kir_rolled_loop(b, begin, end, kir_int(b, end->dtype, step));
    KirInst *index = kir_binary(b, KIR_ADD, first, kir_binary(b, KIR_MUL, loop, pitch));
    FOR_EACH (reduction, *reductions) {
        Accumulator found = load_staged(staging, reduction, index);
        acc_set(b, reduction->acc, acc_merge(b, reduction, acc_get(b, reduction->acc), found));
    }
    kir_end(b, loop);
    FOR_EACH (reduction, *reductions) reduction->acc = acc_get(b, reduction->acc);
}

static KirInst *if_else_zero(KirBuilder *b, KirInst *condition, KirInst *value) {
    return condition ? kir_select(b, condition, value, kir_int(b, value->dtype, 0)) : value;
}

/* A thread group's threads are adjacent. */
static void combine_along_warps(Lowering *l, const LoopNest *nest, const ThreadCoords *coords,
                                Reductions *reductions) {
    KirBuilder *b = &l->b;
    int group_size = nest->schedule.group_size, warps = group_size / WARP_THREADS;
    combine_in_warp(b, reductions, 1, warps ? WARP_THREADS : group_size);
    if (warps <= 1) return;
    const Staging staging = {l, nest, b->kernel->threads / WARP_THREADS, false};
    KirInst *thread = thread_index(l);
    store_staged(&staging, reductions, kir_with(b, KIR_DIV, thread, WARP_THREADS),
                 kir_with(b, KIR_EQ, kir_with(b, KIR_REM, thread, WARP_THREADS), 0));
    kir_emit(b, (KirInst){.op = KIR_BARRIER});
    KirInst *first = kir_with(b, KIR_MUL, coords->group, warps);
    KirInst *slot = kir_binary(b, KIR_ADD, first, kir_with(b, KIR_REM, thread, warps));
    FOR_EACH (reduction, *reductions) reduction->acc = load_staged(&staging, reduction, slot);
    combine_in_warp(b, reductions, 1, warps);
}

/* The thread groups are adjacent, so that a warp has few threads of each. */
static void combine_across_warps(Lowering *l, const LoopNest *nest, const ThreadCoords *coords,
                                 Reductions *reductions) {
    KirBuilder *b = &l->b;
    int groups = b->kernel->threads / nest->schedule.group_size,
        lanes = reductions->items->acc.words[0]->lanes;
    int in_warp = groups < WARP_THREADS ? WARP_THREADS / groups : 1,
        layers = nest->schedule.group_size / in_warp;
    combine_in_warp(b, reductions, groups, WARP_THREADS);
    if (layers <= 1) return;
    const Staging staging = {l, nest, layers * groups, false};
    KirInst *first = kir_with(b, KIR_MUL, coords->group, lanes);
    KirInst *pitch = kir_int(b, first->dtype, (int64_t)groups * lanes);
    KirInst *layer = kir_binary(b, KIR_MUL, kir_with(b, KIR_DIV, coords->member, in_warp), pitch);
    store_staged(&staging, reductions, kir_binary(b, KIR_ADD, first, layer),
                 in_warp > 1 ? kir_with(b, KIR_EQ, kir_with(b, KIR_REM, coords->member, in_warp), 0)
                             : NULL);
    kir_emit(b, (KirInst){.op = KIR_BARRIER});
    KirInst *leads = kir_with(b, KIR_EQ, coords->member, 0);
    KirInst *end = if_else_zero(b, leads, kir_int(b, first->dtype, layers));
    merge_staged(&staging, reductions, first, pitch, kir_int(b, first->dtype, 0), end, 1);
}

void combine_in_block(Lowering *l, const LoopNest *nest, const ThreadCoords *coords,
                      Reductions *reductions) {
    if (nest->schedule.group_size > 1)
        (nest->rows->outer ? combine_across_warps : combine_along_warps)(l, nest, coords,
                                                                         reductions);
}

static KirParam *mailboxes(Lowering *l, const Flow *flow) {
    return shared_param(l, DTYPE_U64, flow->depth, 0);
}

void open_mailboxes(Lowering *l, const Flow *flow) {
    kir_emit(&l->b, (KirInst){KIR_MAILBOXES, .param = mailboxes(l, flow)});
}

void combine_in_cluster(Lowering *l, const LoopNest *nest, const Flow *flow,
                        const ThreadCoords *coords, Reductions *reductions) {
    KirBuilder *b = &l->b;
    int blocks = b->kernel->cluster, box = flow->stages[reductions->items->step->id] - 1;
    int64_t bytes = 0;
    const Staging staging = {l, nest, blocks, true};
    KirInst *peer = kir_convert(b, coords->member, DTYPE_U32);
    KirInst *sends = kir_if(b, kir_with(b, KIR_LT, peer, blocks));
    FOR_EACH (reduction, *reductions) {
        for (int i = 0; i < ACC_WORDS && reduction->acc.words[i]; i++) {
            KirInst *word = reduction->acc.words[i];
            kir_emit(b, (KirInst){KIR_SEND, word->dtype, .args = {coords->split, peer, word},
                                  .constant.i = box, .param = staging_array(&staging, reduction, i),
                                  .into = mailboxes(l, flow)});
            bytes += dtype_bytes(word->dtype);
        }
    }
    kir_end(b, sends);
    kir_emit(b, (KirInst){KIR_RECEIVE, .args = {kir_int(b, DTYPE_U32, bytes * blocks)},
                          .constant.i = box, .param = mailboxes(l, flow)});
    FOR_EACH (reduction, *reductions)
        reduction->acc = load_staged(&staging, reduction, kir_with(b, KIR_REM, peer, blocks));
    combine_in_warp(b, reductions, 1, blocks);
}

static KirInst *arrives_last(Lowering *l, const LoopNest *nest, const ThreadCoords *coords) {
    KirBuilder *b = &l->b;
    KirInst *word = kir_with(b, KIR_ADD, kir_convert(b, coords->tile, DTYPE_U32),
                             FIRST_REDUCE_COUNTER + nest->rows->first_counter);
    KirInst arrive = {KIR_ARRIVE, DTYPE_BOOL, .param = device_param(l, PARAM_COUNTER),
                      .args = {size_value(l, nest->rows->splits, DTYPE_U32), word}};
    if (b->kernel->threads == 1) return kir_emit(b, arrive);
    KirInst *last = kir_variable(b, kir_int(b, DTYPE_BOOL, 0));
    kir_emit(b, (KirInst){KIR_BARRIER, .about = "this block's accumulators are stored"});
    KirInst *leader = kir_if(b, kir_with(b, KIR_EQ, thread_index(l), 0));
    kir_set(b, last, kir_emit(b, arrive));
    kir_end(b, leader);
    return kir_emit(b, (KirInst){KIR_BARRIER_ANY, DTYPE_BOOL, .args = {kir_get(b, last)}});
}

KirInst *combine_in_last_block(Lowering *l, const LoopNest *nest, const ThreadCoords *coords,
                               Reductions *reductions) {
    KirBuilder *b = &l->b;
    const Staging staging = {l, nest, 0, false};
    KirInst *rows = index_size(l, row_count(l->plan, nest));
    KirInst *own =
        kir_binary(b, KIR_ADD, coords->result, kir_binary(b, KIR_MUL, coords->split, rows));
    KirInst *leads = nest->schedule.group_size > 1 ? kir_with(b, KIR_EQ, coords->member, 0) : NULL;
    store_staged(&staging, reductions, own, both(b, coords->valid, leads));
    KirInst *branch = kir_if(b, arrives_last(l, nest, coords));
    branch->about = "every block's accumulators are stored";
    KirInst *end = if_else_zero(b, coords->valid, index_size(l, nest->rows->splits));
    merge_staged(&staging, reductions, coords->result, rows, coords->member, end,
                 nest->schedule.group_size);
    combine_in_block(l, nest, coords, reductions);
    return branch;
}
