/* Lowers a reduction: each thread of a team folds its share, and the team folds the shares. */
#include "passes/lower/lower.h"
#include "passes/schedule/schedule.h"

#include <math.h>

static bool is_extreme(const Node *node) { return node->op == OP_MAX || node->op == OP_MIN; }
static bool is_sum(const Node *node) { return node->op == OP_SUM || node->op == OP_MATMUL; }

/* Sums of floats are kept in f64, since one thread may add millions of them in a row. */
static DType accumulator_dtype(const Node *node) {
    if (!dtype_is(node->dtype, CLASS_FLOAT))
        return node->dtype == DTYPE_I64 ? DTYPE_I64 : DTYPE_I32;
    return is_extreme(node) && node->dtype != DTYPE_F64 ? DTYPE_F32 : DTYPE_F64;
}

KirInst *lower_term(KirBuilder *b, const Node *product, KirInst *x, KirInst *y) {
    x = lower_cast(b, x, accumulator_dtype(product));
    return kir_binary(b, KIR_MUL, x, lower_cast(b, y, x->dtype));
}

static KirInst *neutral(KirBuilder *b, const Node *node) {
    DType dtype = accumulator_dtype(node);
    if (!is_extreme(node)) return kir_int(b, dtype, node->op == OP_PROD);
    bool lowest = node->op == OP_MAX;
    if (dtype_is(dtype, CLASS_FLOAT)) return kir_float(b, dtype, lowest ? -INFINITY : INFINITY);
    return kir_int(b, dtype, lowest ? dtype_lowest(dtype) : dtype_highest(dtype));
}

static KirInst *fold(KirBuilder *b, const Node *node, KirInst *x, KirInst *y) {
    Op op = node->op;
    return kir_binary(b,
                      is_sum(node)    ? KIR_ADD
                      : op == OP_PROD ? KIR_MUL
                      : op == OP_MAX  ? KIR_MAX
                                      : KIR_MIN,
                      x, y);
}

/* Leaves every thread of each group of `threads` with the group's total. */
static KirInst *fold_in_warp(KirBuilder *b, const Node *node, KirInst *share, int threads) {
    for (int distance = threads / 2; distance > 0; distance /= 2) {
        KirInst shuffle = {KIR_SHUFFLE, share->dtype, .args = {share}, .constant.i = distance};
        share = fold(b, node, share, kir_emit(b, shuffle));
    }
    return share;
}

static KirInst *fold_in_team(Lowering *l, const Node *node, KirInst *share, int team) {
    KirBuilder *b = &l->b;
    if (team <= WARP_THREADS) return fold_in_warp(b, node, share, team);
    int warps = team / WARP_THREADS;
    share = fold_in_warp(b, node, share, WARP_THREADS);
    KirParam *shares =
        kir_add_param(b,
                      (KirParam){PARAM_SHARED, share->dtype,
                                 .index = (uint32_t)b->kernel->threads / WARP_THREADS},
                      "shares");
    KirInst access = {KIR_STORE, share->dtype, .param = shares,
                      .alignment = dtype_bytes(share->dtype)};
    KirInst *thread = thread_index(l);
    access.args[0] = kir_with(b, KIR_DIV, thread, WARP_THREADS);
    access.args[1] = kir_with(b, KIR_EQ, kir_with(b, KIR_REM, thread, WARP_THREADS), 0);
    access.args[2] = share;
    kir_emit(b, access);
    kir_emit(b, (KirInst){.op = KIR_BARRIER});
    access.op = KIR_LOAD;
    access.args[0] = kir_with(b, KIR_REM, thread, warps);
    if (team < b->kernel->threads)
        access.args[0] =
            kir_binary(b, KIR_ADD, access.args[0],
                       kir_with(b, KIR_MUL, kir_with(b, KIR_DIV, thread, team), warps));
    access.args[1] = access.args[2] = NULL;
    return fold_in_warp(b, node, kir_emit(b, access), warps);
}

KirInst *lower_share(KirBuilder *b, const Node *reduction, KirInst *share, KirInst *vector,
                     KirInst *mask) {
    vector = lower_cast(b, vector, accumulator_dtype(reduction));
    if (mask) vector = kir_select(b, mask, vector, neutral(b, reduction));
    if (!share) share = neutral(b, reduction);
    for (int lane = 0; lane < vector->lanes; lane++)
        share = fold(b, reduction, share,
                     kir_emit(b, (KirInst){KIR_EXTRACT, vector->dtype, .args = {vector},
                                           .constant.i = lane}));
    return share;
}

KirInst *lower_total(Lowering *l, const Node *reduction, KirInst *share, int team) {
    return lower_cast(&l->b, fold_in_team(l, reduction, share, team), reduction->dtype);
}

/* Exactly what rounding took from x + y (Knuth's two-sum), or NaN if the sum is not finite. */
static KirInst *rounding_error(KirBuilder *b, KirInst *x, KirInst *y, KirInst *sum) {
    KirInst *from_y = kir_binary(b, KIR_SUB, sum, x), *from_x = kir_binary(b, KIR_SUB, sum, from_y);
    return kir_binary(b, KIR_ADD, kir_binary(b, KIR_SUB, x, from_x),
                      kir_binary(b, KIR_SUB, y, from_y));
}

/* A sum of f64 has no wider type to be kept in, so it carries its rounding errors along. */
static KirInst *fold_share(Lowering *l, const Part *part, KirInst *position, KirInst *member) {
    KirBuilder *b = &l->b;
    const Node *node = part->reduction;
    KirInst *total = kir_variable(b, neutral(b, node));
    KirInst *lost =
        is_sum(node) && node->dtype == DTYPE_F64 ? kir_variable(b, neutral(b, node)) : NULL;
    Expr count = shape_count(l->plan->exprs, &part->domain, folded_axes(part));
    KirInst *loop = kir_loop(b, member, index_size(l, count), part->schedule.team);
    Scope scope = {l, part, {[VARIABLE_POSITION] = position, [VARIABLE_FOLDED] = loop}, .lanes = 1};
    KirInst *element =
        lower_cast(b, lower_steps(&scope)[part->stores.items[0].step->id], total->dtype);
    KirInst *before = kir_get(b, total), *after = fold(b, node, before, element);
    kir_set(b, total, after);
    if (lost)
        kir_set(
            b, lost,
            kir_binary(b, KIR_ADD, kir_get(b, lost), rounding_error(b, before, element, after)));
    kir_end(b, loop);
    total = kir_get(b, total);
    if (!lost) return total;
    lost = kir_get(b, lost);
    return kir_select(b, kir_binary(b, KIR_EQ, lost, lost), kir_binary(b, KIR_ADD, total, lost),
                      total);
}

void lower_reduction(Lowering *l, const Part *part, KirInst *block) {
    KirBuilder *b = &l->b;
    const Node *node = part->reduction;
    int team = part->schedule.team, teams = b->kernel->threads / team;
    KirInst *thread = thread_index(l), *position = block, *member = thread, *in_range = NULL;
    if (teams > 1) {
        position = kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, block, teams),
                              kir_with(b, KIR_DIV, thread, team));
        member = team > 1 ? kir_with(b, KIR_REM, thread, team) : kir_int(b, thread->dtype, 0);
        in_range = kir_if(
            b, kir_binary(b, KIR_LT, position, index_size(l, part_positions(l->plan, part))));
    }
    KirInst *total = fold_share(l, part, position, member);
    total = fold_in_team(l, node, total, team);
    KirInst *leader = team > 1 ? kir_if(b, kir_with(b, KIR_EQ, member, 0)) : NULL;
    Scope scope = {
        l, part, {[VARIABLE_POSITION] = position, [VARIABLE_FOLDED] = member}, .lanes = 1};
    const Step *bias = part->factors[MATRIX_BIAS]; /* the other steps go unused, and are dropped */
    if (bias)
        total = fold(b, node, total, lower_cast(b, lower_steps(&scope)[bias->id], total->dtype));
    lower_store(&scope, &part->stores.items[0].access, lower_cast(b, total, node->dtype));
    if (leader) kir_end(b, leader);
    if (in_range) kir_end(b, in_range);
}
