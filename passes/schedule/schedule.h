/* The schedules. Each fills in nest->schedule, whose loop order is already chosen. */
#ifndef FW_PASSES_SCHEDULE_SCHEDULE_H
#define FW_PASSES_SCHEDULE_SCHEDULE_H

#include "passes/passes.h"

enum {
    WARP_THREADS = 32,
    GPU_THREADS = 512,
    SHARED_BYTES = 47 * 1024, /* of a kernel's 48 KiB, with room for alignment */
    MAX_VECTOR_STEPS = 4096   /* steps times lanes: the time to compile grows with both */
};

/* The access whose memory order the loops follow, or NULL. */
const Access *find_guide(const Plan *plan, LoopNest *nest);
/* The axes of the domain as they lie in the memory of `guide`, outermost first. */
void order_axes(const Plan *plan, const LoopNest *nest, const Access *guide, int8_t *order);
/* The last long axis in `order`, as a bit, or 0 if there is none. */
Axes innermost_axis(const Shape *domain, const int8_t *order);
/* Sets the coordinates on `axes` from a position that counts through them, in `order`. */
void split_position(const Plan *plan, Expr position, const Shape *domain, const int8_t *order,
                    Axes axes, Index *index);
/* Sets nest->schedule.to_loops, from the order of its loops. */
void flatten_loops(const Plan *plan, LoopNest *nest);
/* In bytes, among the accesses that are not broadcast. */
int widest_element(const LoopNest *nest);
/* How much code one iteration takes. */
int64_t iteration_steps(const LoopNest *nest);

/* The elements in a row of an exchange, whose columns then spread over the banks. */
static inline int exchange_pitch(int edge, DType dtype) {
    return edge + (dtype_bytes(dtype) < 4 ? 4 / dtype_bytes(dtype) : 1);
}

void schedule_pointwise(Plan *plan, LoopNest *nest, int threads);
/* Gives the threads of a block. */
int schedule_sort(Plan *plan, LoopNest *nest);

/* A guard's index for a whole vector, or NULL if the lanes may not agree on it. */
Expr vector_guard_index(const LoopNest *nest, const Guard *guard);

#endif
