/* Decides whether linear equations and inequalities have a solution in integers. */
#ifndef FW_IR_INDEX_SOLVER_H
#define FW_IR_INDEX_SOLVER_H

#include "support/context.h"

enum { MAX_UNKNOWNS = 95 };

/* terms[0], plus each other term times its unknown, is at least 0, or is `equal` to 0. */
typedef struct {
    const int64_t *terms;
    bool equal;
} Row;

typedef VEC(Row) Rows;

typedef struct {
    Context *cx;
    int width; /* the terms that count: one more than the unknowns */
    Rows rows;
    VEC(Rows) choices; /* of each, at least one inequality must hold */
    int64_t work;
} System;

/* Exact. Leaves a solution in values[1] and on. It gives up, by failing through the context, if a
 * number overflows or the work passes a fixed limit. */
bool system_solve(System *system, int64_t *values);
int64_t system_value(const System *system, const int64_t *terms, const int64_t *values);
_Noreturn void system_give_up(const System *system);
/* a * p + b * q */
int64_t system_sum(const System *system, int64_t a, int64_t p, int64_t b, int64_t q);

#endif
