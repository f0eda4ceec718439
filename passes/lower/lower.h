/* Lowering: from a scheduled plan to the kernel IR. */
#ifndef FW_PASSES_LOWER_LOWER_H
#define FW_PASSES_LOWER_LOWER_H

#include "ir/kir_build.h"
#include "passes/passes.h"

/* One kernel's. */
typedef struct {
    Plan *plan;
    KirBuilder b;
    bool *written; /* by buffer: whether the kernel stores to it */
    Expr blocks;   /* in all */
    Table param_numbers;
    VEC(KirParam *) params;
} Lowering;

/* One iteration of a part, or one vector of them. */
typedef struct {
    Lowering *lowering;
    const Part *part;
    KirInst *variables[VARIABLE_COUNT];
    bool adjacent; /* its lanes are; VECTOR and LANE are then set, in place of POSITION */
    int lanes;
    Table known; /* from an expression to its place in `values` */
    VEC(KirInst *) values;
} Scope;

/* params.c */
KirParam *buffer_param(Lowering *l, const Buffer *buffer);
/* The kernel's PARAM_COUNTER or its PARAM_STATUS. */
KirParam *device_param(Lowering *l, ParamKind kind);
/* The `number`th shared array of this type and length. Parts share them, since a block runs one. */
KirParam *shared_param(Lowering *l, DType dtype, int64_t length, uint32_t number);
KirInst *scalar_value(Lowering *l, const Node *input);
KirInst *size_value(Lowering *l, Expr size, DType dtype);
/* `dividend` is an index, and not negative wherever the result matters. */
KirInst *divide_index(Lowering *l, KirInst *dividend, Expr divisor);

/* iteration.c */
/* Where vector number `vector` of a part, or with one lane that iteration, runs. */
Scope vector_scope(Lowering *l, const Part *part, KirInst *vector);
/* `e` is over the variables of the part's domain. */
KirInst *lower_coordinate(Scope *scope, Expr e);
/* Gives NULL for a guard that always holds. */
KirInst *lower_guard(Scope *scope, const Guard *guard);
/* Any step that needs no other iteration. `values` has those of the steps before. */
KirInst *lower_step(Scope *scope, const Step *step, KirInst *const *values);
/* Gives a STEP_LOCATE's variable its value. */
void bind_located(Scope *scope, const Step *step, KirInst *value);
/* Runs the part's steps, and gives their values. */
KirInst **lower_steps(Scope *scope);
void lower_store(Scope *scope, const Access *access, KirInst *value);
/* `index` has one lane for a run, or else those of the value. `stored` is NULL for a load. */
KirInst *access_array(KirBuilder *b, KirParam *array, KirInst *index, int lanes, KirInst *stored);
/* The steps, then the stores. */
void lower_iteration(Scope scope);

/* ops.c */
/* Applies a pointwise node to values of its operands' dtypes. */
KirInst *lower_op(KirBuilder *b, const Node *node, KirInst *const *operands);
KirInst *lower_cast(KirBuilder *b, KirInst *x, DType to);
KirInst *lower_constant(KirBuilder *b, DType dtype, Scalar value);

/* reduction.c; `block` counts from the part's first. */
void lower_reduction(Lowering *l, const Part *part, KirInst *block);
/* Folds one more vector, where `mask` is NULL or true, into a thread's `share`, which starts as
 * NULL. */
KirInst *lower_share(KirBuilder *b, const Node *reduction, KirInst *share, KirInst *vector,
                     KirInst *mask);
/* Gives every thread of a team the result. All the block's threads take part. */
KirInst *lower_total(Lowering *l, const Node *reduction, KirInst *share, int team);
/* One term of a matrix product, in the type that it is summed in. */
KirInst *lower_term(KirBuilder *b, const Node *product, KirInst *x, KirInst *y);

/* tile.c and tile_loops.c */
void lower_tile_in_loops(Lowering *l, const Part *part, KirInst *block);
void lower_tile(Lowering *l, const Part *part, KirInst *block);

static inline KirInst *lane_index(Lowering *l, const Part *part) {
    return kir_emit(&l->b, (KirInst){KIR_LANE, l->plan->index_type, .lanes = part->schedule.lanes});
}
static inline DType stored_dtype(DType dtype) { return dtype == DTYPE_BOOL ? DTYPE_U8 : dtype; }
static inline KirInst *index_size(Lowering *l, Expr size) {
    return size_value(l, size, l->plan->index_type);
}
static inline KirInst *thread_index(Lowering *l) {
    if (l->b.kernel->threads == 1) return kir_int(&l->b, l->plan->index_type, 0);
    return kir_emit(&l->b, (KirInst){.op = KIR_THREAD, .dtype = l->plan->index_type});
}

#endif
