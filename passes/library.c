/* Hands matrix products to the target's library. An operand or a result whose strides or dtype the
 * library cannot take goes through a dense temporary. A product that is left alone is generated, as
 * a reduction.
 *
 * A call reads what its part does, and only kernels that fill homes change, so no verdict does. */
#include "passes/passes.h"

enum { GPU_SCRATCH_BYTES = 32 << 20 }; /* what cuBLAS recommends on Hopper */
enum { NO_ROWS = -1 };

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

static bool describe(Plan *plan, const Part *part, const Access *access, Role role, DType dtype,
                     Matrix *matrix) {
    Expr strides[MAX_RANK];
    const Shape *domain = &part->domain;
    if (!access || access->buffer->dtype != dtype) return false;
    *matrix = (Matrix){.buffer = access->buffer};
    if (!find_strides(plan, domain, access, strides, &matrix->offset)) return false;
    matrix->batch_stride = merge_batch(plan, domain, strides);
    matrix->leading = find_leading(plan, domain, strides, role.rows, role.columns);
    matrix->transposed = !matrix->leading && role.may_transpose;
    if (matrix->transposed)
        matrix->leading = find_leading(plan, domain, strides, role.columns, role.rows);
    return matrix->batch_stride && matrix->leading;
}

static void add_copy(Plan *plan, Kernel *kernel, Store store) {
    VEC_PUSH(plan->cx, kernel->phases[PHASE_GRID], copying_part(plan, store));
}

/* The operands, then the result. Fills in the call's matrices, and gives a bit for each misfit. */
static unsigned describe_all(Plan *plan, const Part *part, LibraryCall *call) {
    int k = part->domain.rank - 1, n = k - 1, m = k - 2;
    const Role roles[] = {{m, k, true}, {k, n, true}, {NO_ROWS, n, false}, {m, n, false}};
    unsigned misfits = 0;
    for (uint32_t i = 0; i < MATRIX_COUNT; i++) {
        if (i == MATRIX_BIAS && !part->factors[i]) continue;
        const Access *access =
            i == MATRIX_RESULT ? &part->stores.items[0].access : part->factors[i]->access;
        misfits |=
            (unsigned)!describe(plan, part, access, roles[i], call->dtype, &call->matrices[i]) << i;
    }
    return misfits;
}

static bool plan_call(Plan *plan, const Part *part, LibraryCall *call) {
    const Shape *domain = &part->domain;
    DType dtype = part->reduction->dtype;
    *call =
        (LibraryCall){.dtype = dtype_is(dtype, CLASS_HALF) && !plan->target.gpu ? DTYPE_F32 : dtype,
                      .batch = shape_count(plan->exprs, domain, all_axes(domain->rank - 3)),
                      .rows = domain->extents[domain->rank - 3],
                      .columns = domain->extents[domain->rank - 2],
                      .depth = domain->extents[domain->rank - 1]};
    return dtype_is(dtype, CLASS_FLOAT) && fits_an_int(plan, call->batch) &&
           fits_an_int(plan, call->rows) && fits_an_int(plan, call->columns) &&
           fits_an_int(plan, call->depth);
}

static void call_library(Plan *plan, Kernel *kernel, LibraryCall *call) {
    Part *part = kernel->phases[PHASE_GRID].items[0];
    const Node *node = part->reduction;
    Store *store = &part->stores.items[0];
    const Buffer *home = store->buffer;
    unsigned misfits = describe_all(plan, part, call);
    Kernel *before = misfits & ~(1u << MATRIX_RESULT) ? add_kernel(plan) : NULL;
    for (uint32_t i = 0; before && i < node->operand_count; i++) {
        if (!(misfits & 1u << i)) continue;
        part->staged[i] = add_stage(plan, node->operands[i], call->dtype, "operand");
        add_copy(plan, before,
                 (Store){node->operands[i], .buffer = part->staged[i], .span = node->span});
    }
    VEC_PUSH(plan->cx, plan->kernels, kernel);
    if (misfits & 1u << MATRIX_RESULT) {
        store->buffer = add_stage(plan, node, call->dtype, "product");
        add_copy(plan, add_kernel(plan),
                 (Store){.source = store->buffer, .buffer = home, .span = node->span});
    }
    part->steps.count = 0;
    inline_part(plan, part);
    REQUIRE(plan->cx, describe_all(plan, part, call) == 0);
    kernel->library = call;
}

void use_library(Plan *plan) {
    if (!plan->target.has_library) return;
    Kernels kernels = plan->kernels;
    plan->kernels = (Kernels){0};
    const Buffer *scratch = NULL;
    FOR_EACH (kernel, kernels) {
        const Part *part = (*kernel)->phases[PHASE_GRID].items[0];
        LibraryCall *call = NEW(plan->cx, LibraryCall);
        if (!part_is_product(part) || !plan_call(plan, part, call)) {
            VEC_PUSH(plan->cx, plan->kernels, *kernel);
            continue;
        }
        Node bytes = {.dtype = DTYPE_U8,
                      .shape = {1, {expr_constant(plan->exprs, GPU_SCRATCH_BYTES)}}};
        if (plan->target.gpu && !scratch)
            scratch = add_buffer(plan, BUFFER_TEMPORARY, "library_scratch", &bytes);
        call->scratch = scratch;
        call_library(plan, *kernel, call);
    }
}
