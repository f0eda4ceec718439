/* Builds a nest out of the steps of others, with their iterations mapped onto its own. Equal steps
 * are made once, guards that are decided vanish, and steps that no store needs are dropped. */
#ifndef FW_PASSES_LOOPS_COPY_H
#define FW_PASSES_LOOPS_COPY_H

#include "passes/loops/loops.h"

/* A point of an old nest's domain, or of a buffer, in terms of the new nest's iteration. It exists
 * only where `guard` holds. */
typedef struct {
    Index index;
    const Guard *guard;
} Point;

/* Builds the new nest. */
typedef struct {
    Plan *plan;
    LoopNest *nest;     /* the new one */
    Point whole;        /* its own iterations */
    Table numbers;      /* from a step's contents to its id */
    Expr pinned, value; /* a named size that the signature fixes, or NULL */
} Copier;

/* The copy of one old nest at one point. A new nest may hold several. */
typedef struct {
    Copier *copier;
    const LoopNest *from;
    Point point;
    Rewrite rewrite;
    const Step **steps; /* by old step: what stands for it, which the caller sets in order */
    Expr *located;      /* by old located variable: the new one */
} Copy;

Copier copier_begin(Plan *plan, const Shape *domain);
LoopNest *copier_finish(Copier *copier);
const Step *copier_step(Copier *copier, Step step);
/* These two read and write a buffer of the plan's own. */
const Step *copier_read(Copier *copier, const Buffer *buffer, const Point *point);
void copier_write(Copier *copier, const Buffer *buffer, const Point *point, const Step *value);
/* `inside` where 0 <= index < extent, and otherwise `outside`. */
const Step *copier_choose(Copier *copier, Expr index, Expr extent, const Step *inside,
                          const Step *outside);

Copy *copy_begin(Copier *copier, const LoopNest *from, const Point *point);
/* As copy_begin at the copier's own iterations. It reuses the arrays of `last`, an earlier copy of
 * the same nest or NULL, so that copying a few steps of a large nest is cheap. */
Copy *copy_again(Copy *last, Copier *copier, const LoopNest *from);
/* Only this read, which is not indirect. */
const Step *copy_read(Copier *copier, const Step *read, const Point *point);
const Step *copy_step(Copy *copy, const Step *step);
/* Stands in for a STEP_LOCATE whose value is already known. */
void copy_located(Copy *copy, const Step *step, const Step *value);
void copy_store(Copy *copy, const Store *store);
/* All of a nest's steps, and then its stores. */
void copy_nest(Copier *copier, const LoopNest *from, const Point *point);

/* The same nest for calls in which the named size along `axis` is as in this one. */
LoopNest *pin_size(Plan *plan, const LoopNest *nest, int axis);

/* `guard`, and 0 <= index < extent too. The order of such calls makes no difference. */
const Guard *narrow_guard(const Plan *plan, const Guard *guard, Expr index, Expr extent);

#endif
