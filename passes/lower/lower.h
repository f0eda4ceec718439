/* Lowering: from a scheduled plan to the kernel IR. */
#ifndef FW_PASSES_LOWER_LOWER_H
#define FW_PASSES_LOWER_LOWER_H

#include "ir/kernel/kir_build.h"
#include "passes/schedule/schedule.h"

/* The state of lowering one kernel. */
typedef struct {
    Plan *plan;
    KirBuilder b;
    Effects written; /* by the kernel */
    Expr blocks;     /* in all */
    Registry params;
} Lowering;

/* One iteration of a nest, or one vector of them. */
typedef struct {
    Lowering *lowering;
    const LoopNest *nest;
    KirInst *variables[VARIABLE_COUNT];
    bool adjacent; /* its lanes are adjacent; VECTOR and LANE are then set, and POSITION is not */
    int lanes;
    KirInst *mask; /* one lane; where it is false there is no such iteration. May be NULL */
    Table known;   /* from an expression to its place in `values` */
    VEC(KirInst *) values;
    Registry grouped; /* the values of interleaved groups */
} Scope;

/* params.c */
KirParam *buffer_param(Lowering *l, const Buffer *buffer);
/* The kernel's PARAM_COUNTER or its PARAM_STATUS. */
KirParam *device_param(Lowering *l, ParamKind kind);
/* The `number`th shared array of this type and length. Nests share them, since a block runs one. */
KirParam *shared_param(Lowering *l, DType dtype, int64_t length, uint32_t number);
KirInst *scalar_value(Lowering *l, const Node *input);
KirInst *size_value(Lowering *l, Expr size, DType dtype);
/* `dividend` is an index, and not negative wherever the result matters. */
KirInst *divide_index(Lowering *l, KirInst *dividend, Expr divisor);

/* iteration.c */
/* Where vector number `vector` of a nest, or with one lane that iteration, runs. */
Scope vector_scope(Lowering *l, const LoopNest *nest, KirInst *vector);
/* `e` is over the scope's own variables. */
KirInst *lower_index(Scope *scope, Expr e);
/* `e` is over the variables of the nest's domain. */
KirInst *lower_coordinate(Scope *scope, Expr e);
/* Any step that needs no other iteration. `values` has those of the steps before. */
KirInst *lower_step(Scope *scope, const Step *step, KirInst *const *values);
/* Gives a STEP_LOCATE's variable its value. */
void bind_located(Scope *scope, const Step *step, KirInst *value);
/* Runs the nest's steps, and gives their values. */
KirInst **lower_steps(Scope *scope);
/* Asks for what a read will load, if that is a run. */
void lower_prefetch(Scope *scope, const Access *access);
/* Copies what a read gives to a shared array, from `slot` on. It is there after an AWAIT. */
void lower_fetch(Scope *scope, const Access *access, KirParam *array, KirInst *slot);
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

/* reduction.c; `block` counts from the nest's first. */
void lower_reduction(Lowering *l, const LoopNest *nest, KirInst *block);

/* accumulator.c */
/* One term of a matrix product, in the type that it is summed in. */
KirInst *lower_term(KirBuilder *b, const Node *product, KirInst *x, KirInst *y);

/* ranges.c: lower_steps, for a NEST_RANGES. */
KirInst **lower_steps_with_ranges(Scope *scope);

/* sort.c */
void lower_sort(Lowering *l, const LoopNest *nest, KirInst *block);

/* tile_loops.c for a CPU, and tile.c for a GPU */
void lower_tile_in_loops(Lowering *l, const LoopNest *nest, KirInst *block);
void lower_tile_in_registers(Lowering *l, const LoopNest *nest, KirInst *block);

static inline KirInst *lane_index(Lowering *l, const LoopNest *nest) {
    return kir_emit(&l->b, (KirInst){KIR_LANE, l->plan->index_type, .lanes = nest->schedule.lanes});
}
/* A run of `lanes` elements whose index is a multiple of that. `stored` is NULL for a load. */
static inline KirInst *access_whole(KirBuilder *b, KirParam *array, KirInst *index, int lanes,
                                    KirInst *mask, KirInst *stored) {
    int bytes = dtype_bytes(array->dtype) * (b->kernel->threads > 1 ? lanes : 1);
    if (stored) stored = kir_splat(b, kir_convert(b, stored, array->dtype), lanes);
    return kir_emit(b, (KirInst){stored ? KIR_STORE : KIR_LOAD, array->dtype, lanes,
                                 .args = {index, mask, stored},
                                 .alignment = bytes < 16 ? bytes : 16, .param = array});
}
/* Either may be NULL, for true. */
static inline KirInst *both(KirBuilder *b, KirInst *x, KirInst *y) {
    return x && y ? kir_binary(b, KIR_AND, x, y) : x ? x : y;
}
static inline DType stored_dtype(DType dtype) { return dtype == DTYPE_BOOL ? DTYPE_U8 : dtype; }
static inline KirInst *index_size(Lowering *l, Expr size) {
    return size_value(l, size, l->plan->index_type);
}
static inline bool is_read_only(const Lowering *l, const Buffer *buffer) {
    return stores_over(l->plan, &l->written, buffer) == 0;
}
static inline KirInst *block_index(Lowering *l) {
    return kir_emit(&l->b, (KirInst){KIR_BLOCK, l->plan->index_type, .name = "block"});
}
static inline KirInst *thread_index(Lowering *l) {
    if (l->b.kernel->threads == 1) return kir_int(&l->b, l->plan->index_type, 0);
    return kir_emit(&l->b, (KirInst){KIR_THREAD, l->plan->index_type, .name = "thread"});
}

#endif
