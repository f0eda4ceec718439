/* Folds the shares of the threads that have one row: in a warp by shuffles, in a block and in a
 * cluster through shared memory, and in a grid through a temporary. The order is always the same.
 */
#include "passes/lower/accumulator.h"

/* Between the threads that differ only in the bits from `nearest` up to, but not with, `end`. */
static void fold_in_warp(KirBuilder *b, Folds *folds, int nearest, int end) {
    for (int distance = end / 2; distance >= nearest; distance /= 2) {
        FOR_EACH (fold, *folds) {
            Share other = fold->share;
            for (KirInst **word = other.words; word < other.words + SHARE_WORDS && *word; word++)
                *word = kir_emit(b, (KirInst){KIR_SHUFFLE, (*word)->dtype, (*word)->lanes,
                                              .args = {*word}, .constant.i = distance});
            fold->share = share_merge(b, fold, fold->share, other);
        }
    }
}

/* Where shares wait for other threads: a shared array with so many slots for each word, or else the
 * part's partials. */
typedef struct {
    Lowering *lowering;
    const Part *part;
    int slots;
    bool for_cluster;
} Depot;

static KirParam *depot_array(const Depot *depot, const Fold *fold, int word) {
    Lowering *l = depot->lowering;
    const KirInst *like = fold->share.words[word];
    uint32_t number = SHARE_WORDS * fold->step->id + (uint32_t)word;
    if (depot->slots)
        return shared_param(l, like->dtype, (int64_t)depot->slots * like->lanes,
                            2 * number + depot->for_cluster);
    return buffer_param(l, depot->part->folding->partials[number]);
}

static void deposit(const Depot *depot, const Folds *folds, KirInst *index, KirInst *mask) {
    FOR_EACH (fold, *folds) {
        for (int i = 0; i < SHARE_WORDS && fold->share.words[i]; i++)
            access_whole(&depot->lowering->b, depot_array(depot, fold, i), index,
                         fold->share.words[i]->lanes, mask, fold->share.words[i]);
    }
}

static Share withdraw(const Depot *depot, const Fold *fold, KirInst *index) {
    Share share = {0};
    for (int i = 0; i < SHARE_WORDS && fold->share.words[i]; i++)
        share.words[i] = access_whole(&depot->lowering->b, depot_array(depot, fold, i), index,
                                      fold->share.words[i]->lanes, NULL, NULL);
    return share;
}

/* Sets each share to the fold of those at first + i * pitch, for i from `begin` by `step`. */
static void withdraw_many(const Depot *depot, Folds *folds, KirInst *first, KirInst *pitch,
                          KirInst *begin, KirInst *end, int step) {
    KirBuilder *b = &depot->lowering->b;
    FOR_EACH (fold, *folds)
        fold->share = share_cells(b, share_neutral(b, fold, fold->share.words[0]->lanes));
    KirInst *loop = kir_rolled_loop(b, begin, end, kir_int(b, end->dtype, step));
    KirInst *index = kir_binary(b, KIR_ADD, first, kir_binary(b, KIR_MUL, loop, pitch));
    FOR_EACH (fold, *folds) {
        Share found = withdraw(depot, fold, index);
        share_set(b, fold->share, share_merge(b, fold, share_get(b, fold->share), found));
    }
    kir_end(b, loop);
    FOR_EACH (fold, *folds) fold->share = share_get(b, fold->share);
}

static KirInst *if_else_zero(KirBuilder *b, KirInst *condition, KirInst *value) {
    return condition ? kir_select(b, condition, value, kir_int(b, value->dtype, 0)) : value;
}

/* A team's threads are adjacent. */
static void fold_along_warps(Lowering *l, const Part *part, const Seat *seat, Folds *folds) {
    KirBuilder *b = &l->b;
    int team = part->schedule.team, warps = team / WARP_THREADS;
    fold_in_warp(b, folds, 1, warps ? WARP_THREADS : team);
    if (warps <= 1) return;
    const Depot depot = {l, part, b->kernel->threads / WARP_THREADS, false};
    KirInst *thread = thread_index(l);
    deposit(&depot, folds, kir_with(b, KIR_DIV, thread, WARP_THREADS),
            kir_with(b, KIR_EQ, kir_with(b, KIR_REM, thread, WARP_THREADS), 0));
    kir_emit(b, (KirInst){.op = KIR_BARRIER});
    KirInst *first = kir_with(b, KIR_MUL, seat->team, warps);
    KirInst *slot = kir_binary(b, KIR_ADD, first, kir_with(b, KIR_REM, thread, warps));
    FOR_EACH (fold, *folds) fold->share = withdraw(&depot, fold, slot);
    fold_in_warp(b, folds, 1, warps);
}

/* The teams are adjacent, so that a warp has few threads of each. */
static void fold_across_warps(Lowering *l, const Part *part, const Seat *seat, Folds *folds) {
    KirBuilder *b = &l->b;
    int teams = b->kernel->threads / part->schedule.team,
        lanes = folds->items->share.words[0]->lanes;
    int in_warp = teams < WARP_THREADS ? WARP_THREADS / teams : 1,
        layers = part->schedule.team / in_warp;
    fold_in_warp(b, folds, teams, WARP_THREADS);
    if (layers <= 1) return;
    const Depot depot = {l, part, layers * teams, false};
    KirInst *first = kir_with(b, KIR_MUL, seat->team, lanes);
    KirInst *pitch = kir_int(b, first->dtype, (int64_t)teams * lanes);
    KirInst *layer = kir_binary(b, KIR_MUL, kir_with(b, KIR_DIV, seat->member, in_warp), pitch);
    deposit(&depot, folds, kir_binary(b, KIR_ADD, first, layer),
            in_warp > 1 ? kir_with(b, KIR_EQ, kir_with(b, KIR_REM, seat->member, in_warp), 0)
                        : NULL);
    kir_emit(b, (KirInst){.op = KIR_BARRIER});
    KirInst *leads = kir_with(b, KIR_EQ, seat->member, 0);
    KirInst *end = if_else_zero(b, leads, kir_int(b, first->dtype, layers));
    withdraw_many(&depot, folds, first, pitch, kir_int(b, first->dtype, 0), end, 1);
}

void fold_in_block(Lowering *l, const Part *part, const Seat *seat, Folds *folds) {
    if (part->schedule.team > 1)
        (part->folding->outer ? fold_across_warps : fold_along_warps)(l, part, seat, folds);
}

static KirParam *mailboxes(Lowering *l, const Flow *flow) {
    return shared_param(l, DTYPE_U64, flow->depth, 0);
}

void open_mailboxes(Lowering *l, const Flow *flow) {
    kir_emit(&l->b, (KirInst){KIR_MAILBOXES, .param = mailboxes(l, flow)});
}

void fold_in_cluster(Lowering *l, const Part *part, const Flow *flow, const Seat *seat,
                     Folds *folds) {
    KirBuilder *b = &l->b;
    int blocks = b->kernel->cluster, box = flow->stages[folds->items->step->id] - 1;
    int64_t bytes = 0;
    const Depot depot = {l, part, blocks, true};
    KirInst *peer = kir_convert(b, seat->member, DTYPE_U32);
    KirInst *sends = kir_if(b, kir_with(b, KIR_LT, peer, blocks));
    FOR_EACH (fold, *folds) {
        for (int i = 0; i < SHARE_WORDS && fold->share.words[i]; i++) {
            KirInst *word = fold->share.words[i];
            kir_emit(b, (KirInst){KIR_SEND, word->dtype, .args = {seat->split, peer, word},
                                  .constant.i = box, .param = depot_array(&depot, fold, i),
                                  .into = mailboxes(l, flow)});
            bytes += dtype_bytes(word->dtype);
        }
    }
    kir_end(b, sends);
    kir_emit(b, (KirInst){KIR_RECEIVE, .args = {kir_int(b, DTYPE_U32, bytes * blocks)},
                          .constant.i = box, .param = mailboxes(l, flow)});
    FOR_EACH (fold, *folds)
        fold->share = withdraw(&depot, fold, kir_with(b, KIR_REM, peer, blocks));
    fold_in_warp(b, folds, 1, blocks);
}

static KirInst *arrives_last(Lowering *l, const Part *part, const Seat *seat) {
    KirBuilder *b = &l->b;
    KirInst *word = kir_with(b, KIR_ADD, kir_convert(b, seat->tile, DTYPE_U32),
                             FIRST_FOLD_COUNTER + part->folding->first_counter);
    KirInst arrive = {KIR_ARRIVE, DTYPE_BOOL, .param = device_param(l, PARAM_COUNTER),
                      .args = {size_value(l, part->folding->splits, DTYPE_U32), word}};
    if (b->kernel->threads == 1) return kir_emit(b, arrive);
    KirInst *last = kir_variable(b, kir_int(b, DTYPE_BOOL, 0));
    kir_emit(b, (KirInst){KIR_BARRIER, .about = "this block's shares are stored"});
    KirInst *leader = kir_if(b, kir_with(b, KIR_EQ, thread_index(l), 0));
    kir_set(b, last, kir_emit(b, arrive));
    kir_end(b, leader);
    return kir_emit(b, (KirInst){KIR_BARRIER_ANY, DTYPE_BOOL, .args = {kir_get(b, last)}});
}

KirInst *fold_in_last_block(Lowering *l, const Part *part, const Seat *seat, Folds *folds) {
    KirBuilder *b = &l->b;
    const Depot depot = {l, part, 0, false};
    KirInst *rows = index_size(l, row_count(l->plan, part));
    KirInst *own = kir_binary(b, KIR_ADD, seat->result, kir_binary(b, KIR_MUL, seat->split, rows));
    KirInst *leads = part->schedule.team > 1 ? kir_with(b, KIR_EQ, seat->member, 0) : NULL;
    deposit(&depot, folds, own, both(b, seat->valid, leads));
    KirInst *branch = kir_if(b, arrives_last(l, part, seat));
    branch->about = "every block's shares are stored";
    KirInst *end = if_else_zero(b, seat->valid, index_size(l, part->folding->splits));
    withdraw_many(&depot, folds, seat->result, rows, seat->member, end, part->schedule.team);
    fold_in_block(l, part, seat, folds);
    return branch;
}
