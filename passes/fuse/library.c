/* use_library: hands matrix products to the target's library. An operand or a result whose strides,
 * dtype or alignment the library cannot take goes through a temporary, its stage. So does one that
 * would keep a GPU from its fast kernels, if the copy pays. A product that is left alone is
 * generated, as a reduction.
 *
 * Requires: the kernels of `materialize`, and none that `segment` adds.
 * Leaves: FORM_FUSED, with a KERNEL_LIBRARY for each product that the library takes. */
#include "passes/loops/copy.h"
#include "passes/passes.h"

enum { GPU_SCRATCH_BYTES = 32 << 20 }; /* what cuBLAS recommends on Hopper */
enum { NO_ROWS = -1 };

/* Tensor cores run several times slower unless the lines of halves lie in whole vectors. Costs are
 * in copies of one element. A slow kernel loses one over so many terms, and one over so many
 * elements of its operands. */
enum { VECTOR_HALVES = 8, TERMS_PER_COPY = 32, OPERANDS_PER_COPY = 2 };
enum { LAUNCH_COPIES = 1 << 22, COPIES_PER_WIDE_RESULT = 3 };

/* From about this depth on, the library has several blocks share a sum. */
enum { LEAST_SHARED_DEPTH = 512 };

/* A CPU reads an unaligned operand this often in the time that it takes to copy it. */
enum { READS_PER_COPY = 4 };

enum {
    BIT_A = 1 << MATRIX_A,
    BIT_B = 1 << MATRIX_B,
    BIT_BIAS = 1 << MATRIX_BIAS,
    BIT_RESULT = 1 << MATRIX_RESULT
};

typedef struct {
    Plan *plan;
    LoopNest *nest;
    LibraryCall call;
    unsigned staged; /* a bit for each matrix */
    bool padded;     /* the stages' lines are whole vectors */
    bool wide;       /* the result and the bias are staged as f32 */
} Product;

static bool fits_an_int(Plan *plan, Expr size) {
    return !size_at_most(plan, size, 0) && size_at_most(plan, size, INT32_MAX);
}

/* One stride for all the batch axes, or NULL. */
static Expr merge_batch(Plan *plan, const Shape *domain, const Expr *strides) {
    Expr stride = NULL, next = NULL;
    for (int axis = domain->rank - 4; axis >= 0; axis--) {
        if (size_at_most(plan, domain->extents[axis], 1)) continue;
        if (next && !sizes_equal(plan, strides[axis], next)) return NULL;
        if (!stride) stride = strides[axis];
        next = expr_mul(plan->exprs, strides[axis], domain->extents[axis]);
    }
    return !stride ? expr_constant(plan->exprs, 0) : size_at_most(plan, stride, -1) ? NULL : stride;
}

/* The distance between lines along `inner`, if those are dense and apart, and otherwise NULL. */
static Expr find_leading(Plan *plan, const Shape *domain, const Expr *strides, int outer,
                         int inner) {
    Expr length = domain->extents[inner];
    if (!sizes_equal(plan, strides[inner], expr_constant(plan->exprs, 1)) &&
        !size_at_most(plan, length, 1))
        return NULL;
    if (outer == NO_ROWS) return length;
    if (ask_at_most(&plan->signature, length, strides[outer]) &&
        size_at_most(plan, strides[outer], INT32_MAX))
        return strides[outer];
    return size_at_most(plan, domain->extents[outer], 1) ? length : NULL;
}

typedef struct {
    int rows, columns; /* axes of the domain */
    bool may_transpose;
} Role;

/* Whether the library can reach the matrix in place. Even if not, this says how its lines lie. */
static bool describe(const Product *p, const Access *access, Role role, Matrix *matrix) {
    Plan *plan = p->plan;
    Expr strides[MAX_RANK];
    const Shape *domain = &p->nest->domain;
    if (!access || !find_strides(plan, domain, access, strides, &matrix->offset)) return false;
    matrix->buffer = access->buffer;
    matrix->batch_stride = merge_batch(plan, domain, strides);
    matrix->leading = find_leading(plan, domain, strides, role.rows, role.columns);
    if (!matrix->leading && role.may_transpose) {
        matrix->leading = find_leading(plan, domain, strides, role.columns, role.rows);
        matrix->transposed = matrix->leading != NULL;
    }
    return matrix->batch_stride && matrix->leading && access->buffer->dtype == p->call.dtype &&
           !misalignment(plan, access->buffer);
}

/* NULL for an absent bias. */
static const Node *node_of(const Product *p, uint32_t matrix) {
    const Node *node = p->nest->matmul.node;
    if (matrix == MATRIX_RESULT) return node;
    return matrix < node->operand_count ? node->operands[matrix] : NULL;
}

static void describe_all(Product *p) {
    const LoopNest *nest = p->nest;
    int k = nest->domain.rank - 1, n = k - 1, m = k - 2;
    const Role roles[] = {{m, k, true}, {k, n, true}, {NO_ROWS, n, false}, {m, n, false}};
    for (uint32_t i = 0; i < MATRIX_COUNT; i++) {
        if (!node_of(p, i)) continue;
        const Access *access =
            i == MATRIX_RESULT ? &nest->stores.items[0].access : nest->matmul.factors[i]->access;
        p->staged |= (unsigned)!describe(p, access, roles[i], &p->call.matrices[i]) << i;
    }
}

static Axes batch_axes(const Product *p) { return all_axes(p->nest->domain.rank - 3); }

/* What a copy of the matrix holds. One that the whole batch shares is copied once. */
static Shape copied_shape(const Product *p, uint32_t matrix) {
    Shape shape = node_of(p, matrix)->shape;
    if (matrix > MATRIX_B || p->nest->matmul.factors[matrix]->axes & batch_axes(p)) return shape;
    for (int axis = 0; axis < shape.rank - 2; axis++)
        shape.extents[axis] = expr_constant(p->plan->exprs, 1);
    return shape;
}

static Expr elements_of(const Product *p, unsigned matrices) {
    Exprs *pool = p->plan->exprs;
    Expr elements = expr_constant(pool, 0);
    for (uint32_t i = 0; i < MATRIX_COUNT; i++) {
        if (!(matrices >> i & 1)) continue;
        Shape shape = copied_shape(p, i);
        elements = expr_add(pool, elements, shape_elements(pool, &shape));
    }
    return elements;
}

/* Whether the product has `terms` terms for each of `elements`. */
static bool outweighs(const Product *p, Expr elements, int64_t terms) {
    Exprs *pool = p->plan->exprs;
    return ask_at_most(&p->plan->signature,
                       expr_div(pool, expr_scale(pool, elements, terms), p->call.depth),
                       elements_of(p, BIT_RESULT));
}

/* Padding */

static bool in_vectors(Plan *plan, Expr halves) {
    return ask_multiple(&plan->signature, halves, VECTOR_HALVES);
}

static bool lines_are_aligned(const Product *p, uint32_t number) {
    Plan *plan = p->plan;
    const Matrix *matrix = &p->call.matrices[number];
    return in_vectors(plan, expr_add(plan->exprs, matrix->buffer->address, matrix->offset)) &&
           in_vectors(plan, matrix->batch_stride) &&
           (number == MATRIX_BIAS || in_vectors(plan, matrix->leading));
}

static unsigned with_bias(const Product *p, unsigned matrices) {
    return node_of(p, MATRIX_BIAS) ? matrices | BIT_BIAS : matrices;
}

/* Zeros fill up each side that lines run along, in every matrix that has that side. */
static Product padded_with_zeros(Product p) {
    LibraryCall *call = &p.call;
    bool a_transposed = call->matrices[MATRIX_A].transposed;
    const struct {
        Expr *length;
        bool has_lines;
        unsigned matrices;
    } sides[] = {
        {&call->rows, a_transposed, BIT_A | BIT_RESULT},
        {&call->columns, true, with_bias(&p, BIT_B | BIT_RESULT)},
        {&call->depth, !a_transposed || call->matrices[MATRIX_B].transposed, BIT_A | BIT_B},
    };
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        if (!sides[i].has_lines || in_vectors(p.plan, *sides[i].length)) continue;
        *sides[i].length = round_up(p.plan, *sides[i].length, VECTOR_HALVES);
        p.staged |= sides[i].matrices;
    }
    return p;
}

/* With a result in f32, runtime/cuda/cublas.c may split the ragged ends off instead. */
static Product widened(Product p) {
    p.staged |= with_bias(&p, BIT_RESULT);
    p.wide = p.padded = true;
    return p;
}

static Product with_aligned_lines(Product p) {
    for (uint32_t i = 0; i < MATRIX_COUNT; i++)
        if (node_of(&p, i) && !(p.staged >> i & 1) && !lines_are_aligned(&p, i))
            p.staged |= 1u << i;
    p.padded = true;
    return p;
}

static Expr added_copies(const Product *p, const Product *remedy) {
    Exprs *pool = p->plan->exprs;
    Expr copies = elements_of(p, remedy->staged & ~p->staged);
    if (!remedy->wide) return copies;
    return expr_add(pool, copies,
                    expr_scale(pool, elements_of(p, BIT_RESULT), COPIES_PER_WIDE_RESULT - 1));
}

/* A product with one column has kernels of its own, which need no vectors. */
static bool copies_pay(const Product *p, Expr copies) {
    Exprs *pool = p->plan->exprs;
    Expr saved = expr_ceil_div(pool, elements_of(p, BIT_A | BIT_B), OPERANDS_PER_COPY);
    Expr cost = expr_sub(pool, expr_offset(pool, copies, LAUNCH_COPIES), saved);
    return outweighs(p, expr_max(pool, cost, expr_constant(pool, 0)), TERMS_PER_COPY) &&
           !size_at_most(p->plan, p->call.columns, 1);
}

/* On a result of halves, slow kernels may round before they add a bias. They also round partial
 * sums, and if told not to, can be 100 times slower still. */
static bool slow_kernels_need_f32(const Product *p) {
    return node_of(p, MATRIX_BIAS) || !size_at_most(p->plan, p->call.depth, LEAST_SHARED_DEPTH - 1);
}

static void avoid_slow_kernels(Product *p) {
    Plan *plan = p->plan;
    const LibraryCall *call = &p->call;
    if (!dtype_is(call->dtype, CLASS_HALF)) return;
    if (!slow_kernels_need_f32(p) && !copies_pay(p, expr_constant(plan->exprs, 0))) return;
    const Expr sides[] = {call->rows, call->columns, call->depth};
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        if (!size_at_most(plan, sides[i], INT32_MAX - VECTOR_HALVES)) return;
    Product padded = with_aligned_lines(padded_with_zeros(*p));
    if (padded.staged == p->staged) {
        *p = padded;
        return;
    }
    Product split = with_aligned_lines(widened(*p));
    const Product *best =
        ask_at_most(&plan->signature, added_copies(p, &padded), added_copies(p, &split)) ? &padded
                                                                                         : &split;
    if (copies_pay(p, added_copies(p, best)))
        *p = *best;
    else if (slow_kernels_need_f32(p))
        *p = widened(*p);
}

/* Stages */

/* Its lines lie as the matrix's do, so that filling it transposes nothing. */
static const Buffer *make_stage(Product *p, uint32_t number) {
    Plan *plan = p->plan;
    Matrix *matrix = &p->call.matrices[number];
    TensorType type = {p->wide && number > MATRIX_B ? DTYPE_F32 : p->call.dtype,
                       copied_shape(p, number)};
    Expr *extents = type.shape.extents, zero = expr_constant(plan->exprs, 0);
    int last = type.shape.rank - 1, inner = last - matrix->transposed;
    const LibraryCall *call = &p->call;
    extents[last] = number == MATRIX_A ? call->depth : call->columns;
    if (number != MATRIX_BIAS) extents[last - 1] = number == MATRIX_B ? call->depth : call->rows;
    if (p->padded) extents[inner] = round_up(plan, extents[inner], VECTOR_HALVES);
    Buffer *stage = add_temporary(plan, number == MATRIX_RESULT ? "product" : "operand",
                                  node_of(p, number)->id, type);
    if (matrix->transposed) {
        stage->order[inner] = (int8_t)last;
        stage->order[last] = (int8_t)inner;
        set_dense_strides(plan, stage);
    }
    bool batched = number != MATRIX_BIAS && long_axes(&type.shape) & batch_axes(p);
    *matrix = (Matrix){stage, zero, batched ? stage->strides[last - 2] : zero, extents[inner],
                       matrix->transposed};
    return stage;
}

/* What lies beyond the operand becomes zeros. */
static LoopNest *fill_stage(Plan *plan, const Node *operand, const Buffer *stage, Span span) {
    LoopNest *plain = copying_nest(plan, (Store){operand, .buffer = stage, .span = span});
    if (shapes_identical(&operand->shape, &stage->shape)) return plain;
    Copier copier = copier_begin(plan, &stage->shape);
    Point inside = copier.whole;
    for (int axis = 0; axis < stage->shape.rank; axis++)
        if (inside.index.at[axis]->varying)
            inside.guard = narrow_guard(plan, inside.guard, inside.index.at[axis],
                                        operand->shape.extents[axis]);
    Copy *copy = copy_begin(&copier, plain, &inside);
    FOR_EACH (step, plain->steps) copy->steps[(*step)->id] = copy_step(copy, *step);
    const Step *value = copy->steps[plain->stores.items[0].step->id];
    for (const Guard *guard = inside.guard; guard && value->kind != STEP_READ; guard = guard->outer)
        value = copier_choose(&copier, guard->index, guard->extent, value, NULL);
    copier_write(&copier, stage, &copier.whole, value);
    return copier_finish(&copier);
}

static void call_library(Product *p, Kernel *kernel) {
    Plan *plan = p->plan;
    LoopNest *nest = p->nest;
    const Node *node = nest->matmul.node;
    Kernel *before = p->staged & ~BIT_RESULT ? add_kernel(plan) : NULL;
    for (uint32_t i = 0; before && i < node->operand_count; i++) {
        if (!(p->staged >> i & 1)) continue;
        nest->matmul.staged[i] = make_stage(p, i);
        VEC_PUSH(plan->cx, before->phases[PHASE_GRID],
                 fill_stage(plan, node->operands[i], nest->matmul.staged[i], node->span));
    }
    append_kernel(plan, kernel);
    if (p->staged & BIT_RESULT) {
        Store *store = &nest->stores.items[0];
        Store copy = {.source = make_stage(p, MATRIX_RESULT), .buffer = store->buffer};
        copy.span = node->span;
        store->buffer = copy.source;
        Kernel *after = add_kernel(plan);
        VEC_PUSH(plan->cx, after->phases[PHASE_GRID], copying_nest(plan, copy));
    }
    nest->steps.count = 0;
    inline_nest(plan, nest);
    kernel->kind = KERNEL_LIBRARY;
    kernel->call = context_copy(plan->cx, &p->call, 1, sizeof p->call);
}

/* Generated code reads an unaligned operand in place, which for a few rows is the faster way. */
static bool is_better_generated(const Product *p) {
    unsigned unaligned = 0;
    for (uint32_t i = MATRIX_A; i <= MATRIX_B; i++) {
        const Buffer *buffer = p->call.matrices[i].buffer;
        if (buffer && buffer->dtype == p->call.dtype && misalignment(p->plan, buffer))
            unaligned |= 1u << i;
    }
    return unaligned && !p->plan->target.gpu &&
           !outweighs(p, elements_of(p, unaligned), READS_PER_COPY + 1);
}

/* Whether the library takes the product. */
static bool plan_call(Product *p) {
    Plan *plan = p->plan;
    const Shape *domain = &p->nest->domain;
    DType dtype = p->nest->matmul.node->dtype;
    const LibraryCall *call = &p->call;
    bool widens = dtype_is(dtype, plan->target.gpu ? CLASS_FLOAT8 : CLASS_NARROW_FLOAT);
    p->call = (LibraryCall){.dtype = widens ? DTYPE_F32 : dtype,
                            .batch = shape_count(plan->exprs, domain, batch_axes(p)),
                            .rows = domain->extents[domain->rank - 3],
                            .columns = domain->extents[domain->rank - 2],
                            .depth = domain->extents[domain->rank - 1]};
    if (!dtype_is(dtype, CLASS_FLOAT) || !fits_an_int(plan, call->batch) ||
        !fits_an_int(plan, call->rows) || !fits_an_int(plan, call->columns) ||
        !fits_an_int(plan, call->depth))
        return false;
    describe_all(p);
    avoid_slow_kernels(p);
    return !is_better_generated(p);
}

void use_library(Plan *plan) {
    if (!plan->target.has_library) return;
    const Buffer *scratch = NULL;
    for (KernelEditor edit = edit_kernels(plan); next_kernel(&edit);) {
        Product product = {plan, .nest = edit.kernel->phases[PHASE_GRID].items[0]};
        if (product.nest->kind != NEST_MATMUL || !plan_call(&product)) {
            append_kernel(plan, edit.kernel);
            continue;
        }
        TensorType bytes = {DTYPE_U8, {1, {expr_constant(plan->exprs, GPU_SCRATCH_BYTES)}}};
        if (plan->target.gpu && !scratch)
            scratch = add_buffer(plan, BUFFER_TEMPORARY, "library_scratch", bytes);
        product.call.scratch = scratch;
        call_library(&product, edit.kernel);
        plan->reductions--;
    }
}
