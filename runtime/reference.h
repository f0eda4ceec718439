/* The reference evaluator: plain loops over the unoptimised graph, on host memory. It shares no
 * index code with the compiler, and judges it. */
#ifndef FW_RUNTIME_REFERENCE_H
#define FW_RUNTIME_REFERENCE_H

#include "ir/fault.h"
#include "runtime/call/view.h"

/* The arguments have been checked. `sizes` holds the value of each named size, and a scalar passed
 * by value is a view of rank 0. Copies the inputs first, and allocates all that it needs before it
 * writes anything. Gives a fault of the first op in the text that had one, if any did. */
IndexFault reference_run(Context *cx, const Graph *graph, const int64_t *sizes, const View *inputs,
                         const View *outputs);

#endif
