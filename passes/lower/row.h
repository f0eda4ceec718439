/* The trips of a part that folds: which of a row's iterations a thread takes, and their steps. */
#ifndef FW_PASSES_LOWER_ROW_H
#define FW_PASSES_LOWER_ROW_H

#include "passes/lower/accumulator.h"

typedef struct {
    Scope scope;
    KirInst **values; /* by step; NULL until it is needed */
    KirInst *slot;    /* where a row in shared memory has it */
    int stretch;
} Trip;

typedef VEC(Trip) Trips;

/* One thread, at its row. In an outer part that is a row for each lane. */
typedef struct {
    Lowering *lowering;
    const Part *part;
    const Flow *flow;
    Seat seat;
    Trip own;     /* has the steps that do not vary along the row */
    bool fetched; /* the row is in shared memory */
} Row;

/* `stretch` says whether an outer part's thread has a vector of rows, or a single one. */
Row row_begin(Lowering *l, const Part *part, const Flow *flow, Seat seat, int stretch);
/* All of a thread's trips over a row in registers. */
Trips trips_in_registers(const Row *row);
/* Opens a loop over a stretch of any other row, and gives the `count` trips of one round. */
KirInst *trips_in_loop(const Row *row, int stretch, int count, Trips *trips);
/* Works out the `needed` steps that are not yet known: those of the row, or those of trips. */
void run_row_steps(Row *row, const bool *needed, bool varying_too);
void run_trip_steps(const Row *row, const Trips *trips, const bool *needed);
/* Loads a row into shared memory. */
void fetch_row(Row *row);

#endif
