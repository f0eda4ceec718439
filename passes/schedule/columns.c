/* The schedule for rows and columns together, as in the backward pass of layer norm. A fixed set of
 * thread groups goes through the rows, and each thread keeps the totals of its own columns in
 * registers. At the end a thread group stores them as one row of a small matrix, which a later
 * kernel reduces. */
#include "passes/loops/copy.h"
#include "passes/schedule/reduction.h"

enum {
    COLUMN_ELEMENTS = 16, /* of a row, in a thread */
    COLUMN_THREADS = 128,
    LIGHT_ELEMENTS = 8, /* with no more than these two, a thread needs at most 64 registers */
    LIGHT_TOTALS = 16,
    MOST_TOTALS = 48,
    FEWEST_ROWS = 4, /* of a thread group; with fewer, its totals cost what they save */
    MOST_ROWS = 256  /* which are added one by one, in their own precision */
};

static Expr column_of(const Plan *plan, const LoopNest *nest) {
    const Index iteration = index_of_domain(plan->exprs, &nest->domain);
    Expr column = expr_constant(plan->exprs, 0);
    for (int i = 0; i < nest->domain.rank; i++) {
        int8_t axis = nest->schedule.order[i];
        if (has_axis(nest->rows->axes, axis))
            column =
                expr_add(plan->exprs, expr_mul(plan->exprs, column, nest->domain.extents[axis]),
                         iteration.at[axis]);
    }
    return column;
}

/* The reduction of `totals` that stores what `store` would have. */
static LoopNest *finish_columns(Plan *plan, const LoopNest *nest, const Store *store,
                                const Buffer *totals) {
    Copier copier = copier_begin(plan, &totals->shape);
    Point point = {0};
    for (int axis = 0; axis < nest->domain.rank; axis++)
        point.index.at[axis] = expr_constant(plan->exprs, 0);
    split_position(plan, copier.whole.index.at[1], &nest->domain, nest->schedule.order,
                   nest->rows->axes, &point.index);
    Copy *copy = copy_begin(&copier, nest, &point);
    copy->steps[store->step->id] = copier_read(&copier, totals, &copier.whole);
    copy_store(copy, store);
    copier.nest->stores.items[0].grain = PER_ELEMENT;
    Node *reduction = context_copy(plan->cx, store->value, 1, sizeof(Node));
    reduction->attributes.axes = 1;
    reduction->attributes.size = row_count(plan, nest);
    copier.nest->kind = NEST_REDUCE;
    copier.nest->reduction = reduction;
    return copier_finish(&copier);
}

bool schedule_columns(Plan *plan, LoopNest *nest, Nests *rest) {
    Exprs *pool = plan->exprs;
    RowSchedule *rows = nest->rows;
    if (!plan->target.gpu || !keep_in_registers(plan, nest, COLUMN_ELEMENTS, COLUMN_THREADS, false))
        return false;
    const Subloop *vectors = &rows->subloops[SUBLOOP_VECTOR], *ends = vectors + 1;
    int elements = vectors->unroll * vectors->lanes + ends->unroll;
    int totals = 0, multiprocessors = plan->target.multiprocessors;
    FOR_EACH (store, nest->stores) {
        if (store->grain == PER_COLUMN)
            totals += elements * dtype_bytes(working_dtype(combiner_of(store->value))) / 4;
    }
    if (totals > MOST_TOTALS ||
        size_at_most(plan, rows->tiles, (int64_t)FEWEST_ROWS * multiprocessors - 1))
        return false;
    bool is_light = elements <= LIGHT_ELEMENTS && totals <= LIGHT_TOTALS;
    rows->resident = (is_light ? 2 : 1) * GPU_THREADS / rows->threads;
    Expr wave = expr_constant(pool, (int64_t)multiprocessors * rows->resident);
    Expr waves = expr_ceil_div(pool, rows->tiles, wave->constant * MOST_ROWS);
    nest->schedule.blocks =
        expr_min(pool, expr_ceil_div(pool, rows->tiles, FEWEST_ROWS), expr_mul(pool, waves, wave));
    Expr groups =
        expr_scale(pool, nest->schedule.blocks, rows->threads / nest->schedule.group_size);
    const Index index = {
        {expr_variable(pool, VARIABLE_BLOCK, "group", groups), column_of(plan, nest)}};
    FOR_EACH (store, nest->stores) {
        if (store->grain != PER_COLUMN) continue;
        const TensorType type = {working_dtype(combiner_of(store->value)),
                                 {2, {groups, row_length(plan, nest)}}};
        const char *name = context_format(plan->cx, "%s_by_group", store->buffer->name);
        const Buffer *buffer = add_buffer(plan, BUFFER_TEMPORARY, name, type);
        VEC_PUSH(plan->cx, *rest, finish_columns(plan, nest, store, buffer));
        store->buffer = buffer;
        store->access = make_access(plan, buffer, &index, NULL, store->span);
    }
    return true;
}
