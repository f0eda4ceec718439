/* Builds a nest out of the steps of others, with their iterations mapped onto its own. Equal steps
 * are made once, guards that are decided vanish, and steps that no store needs are dropped. */
#ifndef FW_PASSES_LOOPS_COPY_H
#define FW_PASSES_LOOPS_COPY_H

#include "passes/loops/loops.h"

/* For each iteration of the new nest: some index, and where it is valid. */
typedef struct {
    Index index;
    const Guard *guard;
} Spot;

typedef struct {
    Plan *plan;
    LoopNest *nest; /* the new one */
    Spot whole;     /* its own iterations */
    Table numbers;
    Expr pinned, value; /* a named size that the signature fixes, or NULL */
} Copier;

/* One old nest, at one spot. */
typedef struct {
    Copier *copier;
    const LoopNest *from;
    Spot spot;
    Rewrite rewrite;
    const Step **steps; /* by old step: what stands for it, which the caller sets in order */
    Expr *located;
} Copy;

Copier copier_begin(Plan *plan, const Shape *domain);
LoopNest *copier_finish(Copier *copier);
const Step *copier_step(Copier *copier, Step step);
/* These two read and write a buffer of the plan's own. */
const Step *copier_read(Copier *copier, const Buffer *buffer, const Spot *spot);
void copier_keep(Copier *copier, const Buffer *buffer, const Spot *spot, const Step *value);
/* `inside` where 0 <= index < extent, and otherwise `outside`. */
const Step *copier_choose(Copier *copier, Expr index, Expr extent, const Step *inside,
                          const Step *outside);

Copy *copy_begin(Copier *copier, const LoopNest *from, const Spot *spot);
/* A copy at the copier's own iterations, for a few steps of a nest that may have many. It takes
 * over `last`, a copy of the same nest, unless that is NULL. */
Copy *copy_again(Copy *last, Copier *copier, const LoopNest *from);
/* Only this read, which is not indirect. */
const Step *copy_read(Copier *copier, const Step *read, const Spot *spot);
const Step *copy_step(Copy *copy, const Step *step);
/* Stands in for a STEP_LOCATE whose value is already known. */
void copy_located(Copy *copy, const Step *step, const Step *value);
void copy_store(Copy *copy, const Store *store);
/* All of a nest's steps, and then its stores. */
void copy_nest(Copier *copier, const LoopNest *from, const Spot *spot);

/* The same nest for calls in which the named size along `axis` is as in this one. */
LoopNest *pin_size(Plan *plan, const LoopNest *nest, int axis);

/* `guard`, and 0 <= index < extent too. The order of such calls makes no difference. */
const Guard *narrow_guard(const Plan *plan, const Guard *guard, Expr index, Expr extent);

#endif
