/* What all passes use to make, walk and question a plan. */
#ifndef FW_PASSES_LOOPS_LOOPS_H
#define FW_PASSES_LOOPS_LOOPS_H

#include "passes/loops/plan.h"

/* Gives each argument a buffer, whose strides follow the signature. */
void bind_arguments(Plan *plan);
static inline TensorType type_of(const Node *node) {
    return (TensorType){node->dtype, node->shape};
}

int misalignment(const Plan *plan, const Buffer *buffer); /* the bytes that its `address` omits */
/* A dense, row-major temporary or scratch buffer. */
Buffer *add_buffer(Plan *plan, BufferKind kind, const char *name, TensorType type);
/* Makes a buffer dense, with its axes in its `order`. */
void set_dense_strides(const Plan *plan, Buffer *buffer);
/* A temporary named like "operand_7". */
Buffer *add_temporary(Plan *plan, const char *role, uint32_t number, TensorType type);
/* One that the update's repair needs, named for its target. */
Buffer *add_repair_buffer(Plan *plan, Verdict *verdict, BufferKind kind, const char *prefix,
                          TensorType type);

enum { MAX_NESTS = 16 }; /* bodies of code in a kernel; each block tests for each */

/* Appends an empty kernel. */
Kernel *add_kernel(Plan *plan);

void append_kernel(Plan *plan, Kernel *kernel);

/* The one way to change the list of kernels, which keeps `first_storing` and the verdicts' kernel
 * numbers right:
 *
 *     for (KernelEditor edit = edit_kernels(plan); next_kernel(&edit);)
 *         append what takes the place of edit.kernel, which may be nothing
 *
 * The last kernel that has been appended by the end of a turn inherits the old one's number. */
typedef struct {
    Plan *plan;
    Kernels old;
    uint32_t *numbers, turns, first_storing;
    Kernel *kernel;
} KernelEditor;

KernelEditor edit_kernels(Plan *plan);
bool next_kernel(KernelEditor *editor);
/* Inserts a kernel at `first_storing`, for independent nests that copy old values aside. */
void insert_saves(Plan *plan, const Nests *saves);
/* Takes out those that are NULL or have no nests. */
void drop_empty_kernels(Plan *plan);
/* The blocks of this stage alone, without those of the stages after it. */
Expr kernel_blocks(const Plan *plan, const Kernel *kernel);
LoopNest *new_nest(const Plan *plan, const Shape *domain);
/* Works out a nest's steps and accesses from its stores. */
void inline_nest(const Plan *plan, LoopNest *nest);
/* A finished nest that fills the store's buffer. */
LoopNest *copying_nest(const Plan *plan, Store store);
/* Finds the axes that each step and access of a finished nest depends on. */
void detect_broadcasts(const Plan *plan, LoopNest *nest);

/* steps.c */

Step *add_step(const Plan *plan, LoopNest *nest, Step step);
/* A fresh variable for a STEP_LOCATE, which may also be `extent` itself. */
Expr add_located(const Plan *plan, LoopNest *nest, Expr extent);
/* Equal guards are one pointer. */
const Guard *intern_guard(const Plan *plan, Guard guard);
Access make_access(const Plan *plan, const Buffer *buffer, const Index *index, const Guard *guard,
                   Span span);
/* The stride along each axis of the domain, unless the access is more than strided. */
bool find_strides(const Plan *plan, const Shape *domain, const Access *access, Expr *strides,
                  Expr *offset);
/* Puts these in place of the variables of a domain. Equal coordinates have one rewrite. */
Rewrite *rewrite_coordinates(const Plan *plan, const Index *coordinates);
/* By step: whether any of these stores of the nest needs it. */
bool *needed_steps(const Plan *plan, const LoopNest *nest, const Store *stores, uint32_t count);

/* A site for each nest, in the order in which they run. These sites have no access, and those of
 * one kernel have no kernel number. */
Sites kernel_sites(Context *cx, const Kernel *kernel);
Sites plan_sites(const Plan *plan);

/* The stores, then the reads. */
Accesses nest_accesses(const Plan *plan, const LoopNest *nest);

/* These three ask about the call in hand, and the signature records the answer. */
static inline bool size_at_most(Plan *plan, Expr size, int64_t most) {
    return ask_at_most(&plan->signature, size, expr_constant(plan->exprs, most));
}

static inline bool sizes_equal(Plan *plan, Expr a, Expr b) {
    return ask_at_most(&plan->signature, a, b) && ask_at_most(&plan->signature, b, a);
}

/* The size's value as a constant. The plan then serves only calls in which it has that value. */
static inline Expr fix_size(Plan *plan, Expr size) {
    Expr value = expr_constant(plan->exprs, plan_value(plan, size));
    sizes_equal(plan, size, value);
    return value;
}

/* The size rounded up to a multiple, or the very same expression in calls where it is one. */
static inline Expr round_up(Plan *plan, Expr size, int multiple) {
    if (ask_multiple(&plan->signature, size, multiple)) return size;
    return expr_scale(plan->exprs, expr_ceil_div(plan->exprs, size, multiple), multiple);
}

/* A long axis is one whose extent may be more than 1. */
static inline Axes long_axes(const Shape *shape) {
    Axes axes = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        axes |= (Axes)!extent_is_unit(shape->extents[axis]) << axis;
    return axes;
}

static inline int long_rank(const Shape *shape) { return __builtin_popcount(long_axes(shape)); }

/* The variables that replace those of a nest's domain, which are numbered by axis. */
enum {
    VARIABLE_POSITION = MAX_RANK, /* counts the iterations, a tile's slots, or a run's elements */
    VARIABLE_KEPT,                /* where a nest reduces, these two count along the other axes */
    VARIABLE_REDUCED,
    VARIABLE_BLOCK,  /* counts the tiles, or the thread groups that reduce columns */
    VARIABLE_VECTOR, /* position = vector * lanes + lane */
    VARIABLE_LANE,
    VARIABLE_COUNT
};

/* Whether the step reads an input as it was at entry. Any other read of an input is of a scatter
 * that has already been stored there. */
static inline bool reads_old_value(const Step *step) {
    return step->access && step->access->buffer->kind == BUFFER_INPUT && step->node->op == OP_INPUT;
}

/* The node that a NEST_REDUCE or a NEST_MATMUL computes, and otherwise NULL. */
static inline const Node *nest_reduction(const LoopNest *nest) {
    if (nest->kind == NEST_MATMUL) return nest->matmul.node;
    return nest->kind == NEST_REDUCE ? nest->reduction : NULL;
}

static inline bool nest_reduces(const LoopNest *nest) {
    return nest->kind == NEST_ROWS || nest_reduction(nest);
}

/* Whether its steps may be copied into other nests. */
static inline bool nest_is_movable(const LoopNest *nest) {
    return nest->kind != NEST_SORT && nest->kind != NEST_RANGES;
}

static inline Wait nest_wait(const LoopNest *nest) {
    if (nest->kind == NEST_ROWS) return nest->rows->wait;
    return nest->kind == NEST_TILE ? nest->tile.wait : WAIT_NONE;
}

static inline Axes reduced_axes(const LoopNest *nest) {
    switch (nest->kind) {
    case NEST_REDUCE: return combined_axes(nest->reduction);
    case NEST_MATMUL: return (Axes)1 << nest->matmul.node->shape.rank;
    case NEST_ROWS: return nest->rows->axes;
    case NEST_SORT: return (Axes)1 << nest->sort.node->attributes.dim;
    case NEST_POINTWISE:
    case NEST_RANGES:
    case NEST_TILE:
    case NEST_EXTERNAL: break;
    }
    return 0;
}

/* The extent of VARIABLE_POSITION. */
static inline Expr nest_positions(const Plan *plan, const LoopNest *nest) {
    if (nest->kind == NEST_TILE) return nest->domain.extents[1];
    if (nest->kind == NEST_SORT) return nest->domain.extents[nest->domain.rank - 1];
    return shape_count(plan->exprs, &nest->domain,
                       nest->kind == NEST_ROWS ? nest->rows->run : ~reduced_axes(nest));
}

#endif
