/* Between expr.c and expr_bounds.c. Passes do the same arithmetic for each of many like accesses,
 * so a pool remembers its latest results. Each has one place, which a later one may take. */
#ifndef FW_IR_INDEX_EXPR_MEMO_H
#define FW_IR_INDEX_EXPR_MEMO_H

#include "ir/index/expr.h"

typedef enum { MEMO_CONSTANT, MEMO_COMBINE, MEMO_MUL, MEMO_DIV, MEMO_PROOF } MemoKind;

struct Memo {
    MemoKind kind;
    Expr a, b;
    int64_t number;
    Expr result;
};

static inline Memo *memo_place(const Exprs *pool, const Memo *memo) {
    uint64_t hash = (uintptr_t)memo->a * 0x9E3779B97F4A7C15U +
                    (uintptr_t)memo->b * 0xBF58476D1CE4E5B9U +
                    ((uint64_t)memo->number * 8 + memo->kind) * 0x94D049BB133111EBU;
    return &pool->memos[(hash >> 40) & (pool->memo_count - 1)];
}

/* NULL if the result is not known. */
static inline Expr memo_recall(const Exprs *pool, const Memo *memo) {
    const Memo *found = pool->memos ? memo_place(pool, memo) : NULL;
    return found && found->kind == memo->kind && found->a == memo->a && found->b == memo->b &&
                   found->number == memo->number
               ? found->result
               : NULL;
}

/* Gives the result back. Quotients and proofs are kept only once their bounds are settled. */
static inline Expr memo_keep(Exprs *pool, Memo memo, Expr result) {
    memo.result = result;
    if (pool->memos && (pool->settled || memo.kind < MEMO_DIV)) *memo_place(pool, &memo) = memo;
    return result;
}

/* Fills in `low` and `high` from the operands'. */
void expr_set_bounds(struct ExprNode *node);

#endif
