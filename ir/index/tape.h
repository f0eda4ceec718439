/* A tape evaluates a set of expressions quickly, with no recursion and no allocation. */
#ifndef FW_IR_INDEX_TAPE_H
#define FW_IR_INDEX_TAPE_H

#include "ir/index/expr.h"

typedef struct TapeStep TapeStep;

/* All zeros is an empty tape. */
typedef struct {
    VEC(TapeStep) steps;
    Table slots;
} Tape;

/* Returns the slot in which tape_run leaves the value of e. One tape serves one pool. */
uint32_t tape_add(Context *cx, Tape *tape, Expr e);
/* `slots` has room for tape->steps.count values, and has those before `first`. Returns false on
 * overflow. */
bool tape_resume(const Tape *tape, uint32_t first, const int64_t *symbols, const int64_t *variables,
                 int64_t *slots);
static inline bool tape_run(const Tape *tape, const int64_t *symbols, const int64_t *variables,
                            int64_t *slots) {
    return tape_resume(tape, 0, symbols, variables, slots);
}

/* The value of one size, for code that is in no hurry. Fails on overflow. */
int64_t expr_value(Context *cx, Expr size, const int64_t *symbols);
_Noreturn void refuse_overflow(Context *cx, Expr size);

#endif
