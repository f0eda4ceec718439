/* Which of a row's iterations a thread takes, and their steps. */
#ifndef FW_PASSES_LOWER_ROW_H
#define FW_PASSES_LOWER_ROW_H

#include "passes/lower/accumulator.h"

/* One unrolled iteration: a vector of a subloop, or a single element. */
typedef struct {
    Scope scope;
    KirInst **values; /* by step; NULL until it is needed */
    KirInst *slot;    /* where a row in shared memory has it */
    int subloop;
} Iteration;

typedef VEC(Iteration) Iterations;

/* One thread, at its row. In an outer nest that is a row for each lane. */
typedef struct {
    Lowering *lowering;
    const LoopNest *nest;
    const Flow *flow;
    ThreadCoords coords;
    Iteration own;     /* has the steps that do not vary along the row */
    KirInst **carries; /* by step: a cell with a streamed scan's total so far; else NULL */
    bool fetched;      /* the row is in shared memory */
} Row;

/* `subloop` says whether an outer nest's thread has a vector of rows, or a single one. */
Row row_begin(Lowering *l, const LoopNest *nest, const Flow *flow, ThreadCoords coords,
              int subloop);
/* The same thread's iteration with this number in a subloop, where `mask` holds. */
Iteration iteration_begin(const Row *row, int subloop, KirInst *number, KirInst *mask);
/* All of a thread's iterations over a row in registers. */
Iterations unroll_in_registers(const Row *row);
/* For any other row: opens a subloop, and gives the `count` unrolled iterations of its body. */
KirInst *unroll_in_loop(const Row *row, int subloop, int count, Iterations *iters);
/* Lowers the `needed` steps that have no value yet: once for the row, or in each iteration. */
void run_row_steps(Row *row, const bool *needed, bool varying_too);
void run_iteration_steps(const Row *row, const Iterations *iters, const bool *needed);
/* Has L2 fetch what these iterations will read. */
void prefetch_iterations(const Row *row, const Iterations *iters);
/* Loads a row into shared memory. */
void fetch_row(Row *row);

/* scan.c */

/* As unroll_in_registers, with the iterations in the order in which a scan needs them. */
Iterations unroll_in_order(const Row *row);
/* Works out a STEP_SCAN for such iterations. All the block's threads take part. */
void run_scan(const Row *row, const Iterations *iters, const Step *scan);
void lower_streamed_scans(Row *row);

#endif
