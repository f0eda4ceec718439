/* The passes, in the order in which passes/pipeline.c runs them. */
#ifndef FW_PASSES_PASSES_H
#define FW_PASSES_PASSES_H

#include "passes/plan.h"

/* Copies the graph into the plan, with fewer and plainer nodes. */
void simplify(Plan *plan);
/* Gives each argument a buffer, whose strides follow the signature. */
void bind_arguments(Plan *plan);
/* Chooses the values that are kept in memory, and gives each a kernel. */
void materialize(Plan *plan);
/* Has the target's library do the matrix products that it can. */
void use_library(Plan *plan);
/* Groups the results and updates into parts, and those into kernels. */
void segment(Plan *plan);
/* Gives each update its verdict. */
void check_aliases(Plan *plan);
/* Moves each store that could race to where it cannot, if the policy allows. */
void repair_hazards(Plan *plan);
void detect_broadcasts(Plan *plan);
void schedule(Plan *plan);
void vectorize(Plan *plan);
void lower(Plan *plan);

/* What the passes share */

/* A dense, row-major temporary or scratch buffer. */
Buffer *add_buffer(Plan *plan, BufferKind kind, const char *name, const Node *like);
Kernel *add_kernel(Plan *plan);
Part *new_part(const Plan *plan, const Shape *domain);
/* Works out a part's steps and accesses from its stores. */
void inline_part(const Plan *plan, Part *part);

/* Calls `visit` on each part, in the order in which they run. `site` has no access. */
typedef void PartVisitor(Plan *plan, Part *part, Site site);
void visit_parts(Plan *plan, PartVisitor *visit);

typedef VEC(Access *) Accesses;
/* The stores, then the reads. */
Accesses part_accesses(const Plan *plan, Part *part);
/* Whether two buffers may have bytes in common. */
bool buffers_overlap(const Plan *plan, const Buffer *a, const Buffer *b);

/* The variables that replace those of a part's domain, which are numbered by axis. */
enum {
    VARIABLE_POSITION = MAX_RANK, /* counts the iterations, or a reduction's results */
    VARIABLE_FOLDED,              /* counts the elements that make one result */
    VARIABLE_VECTOR,              /* position = vector * lanes + lane */
    VARIABLE_LANE,
    VARIABLE_COUNT
};

static inline bool part_is_product(const Part *part) {
    return part->reduction && part->reduction->op == OP_MATMUL;
}

/* The axes that a part folds, and how many positions are left. */
static inline Axes folded_axes(const Part *part) {
    if (part_is_product(part)) return (Axes)1 << part->reduction->shape.rank;
    return part->reduction ? part->reduction->attributes.axes : 0;
}
static inline Expr part_positions(const Plan *plan, const Part *part) {
    return shape_count(plan->exprs, &part->domain, ~folded_axes(part));
}

/* A guard's index for a whole vector, or NULL if the lanes may not agree on it. */
Expr vector_guard_index(const Part *part, const Guard *guard);

#endif
