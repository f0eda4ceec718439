/* Lowers a tile on a GPU. A thread keeps the values of all its unrolled iterations in registers,
 * and takes each step for all of them before the next. */
#include "passes/lower/lower.h"

typedef struct {
    Scope scope;
    KirInst **values;
} Iteration;

typedef VEC(Iteration) Iterations;

/* The threads are adjacent in each unrolled iteration. */
static Iteration begin_iteration(Lowering *l, const LoopNest *nest, KirInst *block, int number) {
    KirBuilder *b = &l->b;
    const Schedule *s = &nest->schedule;
    KirInst *first = thread_index(l);
    Iteration iter = {.values = context_alloc(b->cx, nest->steps.count, sizeof(void *))};
    if (s->spacing > 1) {
        KirInst *lanes = kir_with(b, KIR_ADD, lane_index(l, nest), (int64_t)number * s->lanes);
        iter.scope = (Scope){
            l, nest, {[VARIABLE_VECTOR] = first, [VARIABLE_LANE] = lanes}, .lanes = s->lanes};
    } else {
        KirInst *vector = kir_with(b, KIR_ADD, first, (int64_t)number * b->kernel->threads);
        iter.scope = vector_scope(l, nest, vector);
    }
    iter.scope.variables[VARIABLE_BLOCK] = block;
    return iter;
}

/* Stores the step's operand by rows or, once all have, loads the step's value by columns. */
static void exchange(Lowering *l, const LoopNest *nest, const Iterations *iters, const Step *step,
                     uint32_t number, bool store) {
    Exprs *pool = l->plan->exprs;
    DType dtype = step->args[0]->access->buffer->dtype;
    int edge = nest->tile.edge, pitch = exchange_pitch(edge, dtype);
    Expr slot = index_of_domain(pool, &nest->domain).at[1], row = expr_div_by(pool, slot, edge);
    Expr column = expr_sub(pool, slot, expr_scale(pool, row, edge));
    Expr place =
        expr_add(pool, expr_scale(pool, store ? row : column, pitch), store ? column : row);
    KirParam *array = shared_param(l, dtype, (int64_t)edge * pitch, number);
    FOR_EACH (iter, *iters) {
        KirInst *index = lower_coordinate(&iter->scope, place);
        KirInst *moved = access_array(&l->b, array, index, index->lanes,
                                      store ? iter->values[step->args[0]->id] : NULL);
        kir_name(moved, step->args[0]->access->buffer->name);
        if (!store) iter->values[step->id] = lower_cast(&l->b, moved, dtype);
    }
}

/* The reads that need no other step. They come first, so that one barrier serves them all. */
static bool is_direct_read(const Step *step) { return step->access && !step->access->indirect; }

static void lower_everywhere(const Iterations *iters, const Step *step) {
    FOR_EACH (iter, *iters) iter->values[step->id] = lower_step(&iter->scope, step, iter->values);
}

/* Gives whether there was any exchange, and so a barrier. */
static bool lower_exchanges(Lowering *l, const LoopNest *nest, const Iterations *iters) {
    uint32_t count = 0;
    FOR_EACH (step, nest->steps) {
        if (is_direct_read(*step)) lower_everywhere(iters, *step);
    }
    FOR_EACH (step, nest->steps) {
        if ((*step)->kind == STEP_EXCHANGE) exchange(l, nest, iters, *step, count++, true);
    }
    if (count > 0) kir_emit(&l->b, (KirInst){KIR_BARRIER, .about = "the tile is loaded"});
    return count > 0;
}

static void lower_wait(Lowering *l, Wait wait) {
    KirBuilder *b = &l->b;
    if (wait == WAIT_BLOCK)
        kir_emit(b, (KirInst){KIR_BARRIER, .about = "this block's reads are done"});
    if (wait != WAIT_GRID) return;
    b->kernel->cooperative = true;
    kir_emit(b, (KirInst){KIR_GRID_BARRIER,
                          .args = {size_value(l, l->blocks, DTYPE_U32), kir_int(b, DTYPE_U32, 0)},
                          .param = device_param(l, PARAM_COUNTER),
                          .about = "every block's reads are done"});
}

void lower_tile_in_registers(Lowering *l, const LoopNest *nest, KirInst *block) {
    Iterations iters = {0};
    for (int i = 0; i < nest->schedule.unroll; i++)
        VEC_PUSH(l->b.cx, iters, begin_iteration(l, nest, block, i));
    bool waited = nest->tile.edge && lower_exchanges(l, nest, &iters);
    uint32_t exchanges = 0;
    FOR_EACH (entry, nest->steps) {
        const Step *step = *entry;
        if (nest->tile.edge && is_direct_read(step)) continue;
        if (step->kind == STEP_EXCHANGE)
            exchange(l, nest, &iters, step, exchanges++, false);
        else
            lower_everywhere(&iters, step);
        waited &= !step->access;
    }
    if (!waited) lower_wait(l, nest->tile.wait);
    FOR_EACH (store, nest->stores) {
        FOR_EACH (iter, iters)
            lower_store(&iter->scope, &store->access, iter->values[store->step->id]);
    }
}
