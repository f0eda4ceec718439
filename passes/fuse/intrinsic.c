/* Gives a compound op the kernels of its intrinsic. An operand that is computed, or a tensor whose
 * layout the intrinsic cannot take, goes through a dense temporary, its stage. No other nest reads
 * a stage, so the rest of the plan is as it would be if the op were decomposed. */
#include "kernels/intrinsic.h"

#include "kernels/tmem/planner.h"
#include "passes/passes.h"

enum { VECTOR_BYTES = 16 };
#define MOST_STRIDE_BYTES ((int64_t)1 << 39) /* TMA takes less than 2^40 */

static bool lies_in_vectors(Plan *plan, const Strided *tensor) {
    const Buffer *buffer = plan->buffers.items[tensor->buffer];
    int lanes = VECTOR_BYTES / dtype_bytes(tensor->dtype), last = tensor->shape.rank - 1;
    for (int axis = 0; axis <= last; axis++) {
        Expr stride = tensor->strides[axis];
        if (size_at_most(plan, stride, axis == last ? 0 : -1) ||
            !size_at_most(plan, stride,
                          axis == last ? 1 : MOST_STRIDE_BYTES / dtype_bytes(tensor->dtype)) ||
            (axis < last && !ask_multiple(&plan->signature, stride, lanes)))
            return false;
    }
    return ask_multiple(&plan->signature, expr_add(plan->exprs, buffer->address, tensor->offset),
                        lanes);
}

static bool describe(Plan *plan, const Shape *shape, const Access *access, bool in_vectors,
                     Strided *tensor) {
    *tensor = (Strided){true, access->buffer->id, access->buffer->dtype, .shape = *shape};
    if (misalignment(plan, access->buffer)) return false;
    if (!find_strides(plan, shape, access, tensor->strides, &tensor->offset)) return false;
    if (extent_is_unit(shape->extents[shape->rank - 1]))
        tensor->strides[shape->rank - 1] = expr_constant(plan->exprs, 1);
    return !in_vectors || lies_in_vectors(plan, tensor);
}

/* Its rows are padded to whole vectors if they must be. */
static Buffer *add_padded_stage(Plan *plan, const Node *node, bool in_vectors, const char *role) {
    TensorType padded = type_of(node);
    Expr *columns = &padded.shape.extents[node->shape.rank - 1];
    if (in_vectors) *columns = round_up(plan, *columns, VECTOR_BYTES / dtype_bytes(node->dtype));
    return add_temporary(plan, role, node->id, padded);
}

static Access whole_access(const Plan *plan, const Buffer *buffer, const Shape *shape, Span span) {
    const Index index = index_of_domain(plan->exprs, shape);
    return make_access(plan, buffer, &index, NULL, span);
}

/* A NEST_EXTERNAL that makes this one access. */
static LoopNest *touch(const Plan *plan, const Node *node, const Access *access, bool writes) {
    LoopNest *nest = new_nest(plan, &node->shape);
    nest->kind = NEST_EXTERNAL;
    if (writes)
        VEC_PUSH(plan->cx, nest->stores,
                 (Store){node, .buffer = access->buffer, .update = NO_UPDATE, .span = access->span,
                         .access = *access});
    else
        add_step(plan, nest,
                 (Step){STEP_READ, .node = node,
                        .access = context_copy(plan->cx, access, 1, sizeof *access)});
    detect_broadcasts(plan, nest);
    return nest;
}

typedef struct {
    Plan *plan;
    Use use;
    Nests before, after; /* the copies */
    Nests reads, writes;
} Caller;

static void take_operand(Caller *c, uint32_t number) {
    Plan *plan = c->plan;
    const Node *node = c->use.node->operands[number];
    Span span = c->use.node->span;
    bool in_vectors = c->use.intrinsic->vector_operands >> number & 1;
    Buffer *stage = add_padded_stage(plan, node, in_vectors, "operand");
    LoopNest *copy = copying_nest(plan, (Store){node, .buffer = stage, .span = span});
    const Step *read = copy->steps.count == 1 ? copy->steps.items[0] : NULL;
    Strided *tensor = &c->use.operands[number];
    bool in_place =
        read && read->access && describe(plan, &node->shape, read->access, in_vectors, tensor);
    const Access access =
        in_place ? *read->access : whole_access(plan, stage, &node->shape, node->span);
    LoopNest *nest = touch(plan, node, &access, false);
    VEC_PUSH(plan->cx, c->reads, nest);
    if (in_place) {
        stage->kind = BUFFER_DROPPED;
        nest->steps.items[0]->node = read->node; /* which tells an old value from a new one */
    } else {
        REQUIRE(plan->cx, describe(plan, &node->shape, &access, in_vectors, tensor));
        VEC_PUSH(plan->cx, c->before, copy);
    }
}

static void give_result(Caller *c, const Node *node, int number) {
    Plan *plan = c->plan;
    const Buffer *buffer = plan->materialized[node->id];
    bool in_vectors = c->use.intrinsic->vector_results >> number & 1;
    Strided *tensor = &c->use.results[number];
    Access access = whole_access(plan, buffer, &node->shape, node->span);
    if (!describe(plan, &node->shape, &access, in_vectors, tensor)) {
        const Buffer *stage = add_padded_stage(plan, node, in_vectors, "result");
        access = whole_access(plan, stage, &node->shape, node->span);
        REQUIRE(plan->cx, describe(plan, &node->shape, &access, in_vectors, tensor));
        Store copy = {.source = stage, .buffer = buffer, .span = node->span};
        VEC_PUSH(plan->cx, c->after, copying_nest(plan, copy));
    }
    VEC_PUSH(plan->cx, c->writes, touch(plan, node, &access, true));
}

static void give_workspace(Caller *c) {
    Use *use = &c->use;
    Expr count = use->intrinsic->workspace ? use->intrinsic->workspace(use) : NULL;
    if (!count) return;
    const Buffer *buffer =
        add_temporary(c->plan, "workspace", use->node->id, (TensorType){DTYPE_F32, {1, {count}}});
    const Access access = whole_access(c->plan, buffer, &buffer->shape, use->node->span);
    describe(c->plan, &buffer->shape, &access, false, &use->workspace);
}

static void give_tensor_memory(Caller *c) {
    Use *use = &c->use;
    if (!use->intrinsic->declare) return;
    Tmem *tmem = NEW(c->plan->cx, Tmem);
    use->intrinsic->declare(use, tmem);
    const char *problem = plan_tmem(c->plan->cx, tmem);
    if (problem)
        GRAPH_FAIL(c->plan->graph, use->node->span, "%s has no valid plan of tensor memory: %s",
                   op_name(use->node->op), problem);
    use->tmem = tmem;
}

static bool is_passed(const KirKernel *code, const Access *access) {
    FOR_EACH (param, code->params) {
        if (param_reaches_buffer(*param) && (*param)->index == access->buffer->id) return true;
    }
    return false;
}

static void add_nests(Plan *plan, Kernel *kernel, const Nests *nests) {
    FOR_EACH (nest, *nests) {
        if (is_passed(kernel->code, nest_accesses(plan, *nest).items[0]))
            VEC_PUSH(plan->cx, kernel->phases[PHASE_GRID], *nest);
    }
}

void call_intrinsic(Plan *plan, const Results *results) {
    const Node *node = results->at[0];
    Caller c = {plan, .use = {find_intrinsic(node, &plan->target, &plan->signature), node,
                              &plan->target, .signature = &plan->signature}};
    REQUIRE(plan->cx, c.use.intrinsic && node->operand_count <= MAX_INTRINSIC_OPERANDS);
    for (uint32_t i = 0; i < node->operand_count; i++) take_operand(&c, i);
    for (int k = 0; k < FW_MAX_RESULTS; k++)
        if (results->at[k]) give_result(&c, results->at[k], k);
    give_workspace(&c);
    give_tensor_memory(&c);
    c.use.intrinsic->launch(&c.use);

    if (c.before.count > 0) add_kernel(plan)->phases[PHASE_GRID] = c.before;
    FOR_EACH (code, c.use.kernels) {
        Kernel *kernel = add_kernel(plan);
        kernel->kind = KERNEL_INTRINSIC;
        kernel->intrinsic.name = c.use.intrinsic->name;
        kernel->intrinsic.tmem = c.use.tmem;
        kernel->code = *code;
        kernel->threads = (*code)->threads;
        add_nests(plan, kernel, &c.reads);
        if (code + 1 == c.use.kernels.items + c.use.kernels.count)
            add_nests(plan, kernel, &c.writes);
    }
    if (c.after.count > 0) add_kernel(plan)->phases[PHASE_GRID] = c.after;
}
