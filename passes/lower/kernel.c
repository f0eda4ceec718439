/* Lowers each kernel: which block and thread runs which iteration, and the semaphore. */
#include "passes/lower/lower.h"

enum { MAX_PARAMS = 4000 }; /* of 8 bytes; CUDA allows 32,764 bytes */

static void lower_at(Lowering *l, const Part *part, KirInst *position) {
    lower_iteration((Scope){l, part, {[VARIABLE_POSITION] = position}, .lanes = position->lanes});
}

static void lower_scalar_loop(Lowering *l, const Part *part, KirInst *begin, int step) {
    KirInst *loop = kir_loop(&l->b, begin, index_size(l, part_positions(l->plan, part)), step);
    lower_at(l, part, loop);
    kir_end(&l->b, loop);
}

/* A thread's lanes are a block's threads apart. */
static void lower_spaced(Lowering *l, const Part *part, KirInst *block) {
    KirBuilder *b = &l->b;
    int64_t spacing = part->schedule.spacing, lanes = part->schedule.lanes;
    KirInst *first =
        kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, block, spacing * lanes), thread_index(l));
    KirInst *last = kir_with(b, KIR_ADD, first, spacing * (lanes - 1));
    KirInst *whole =
        kir_if(b, kir_binary(b, KIR_LT, last, index_size(l, part_positions(l->plan, part))));
    lower_at(l, part,
             kir_binary(b, KIR_ADD, first, kir_with(b, KIR_MUL, lane_index(l, part), spacing)));
    kir_else(b, whole);
    lower_scalar_loop(l, part, first, (int)spacing);
    kir_end(b, whole);
}

/* Whole vectors, and then the elements that are left, which fall to whoever would take the next. */
static void lower_adjacent(Lowering *l, const Part *part, KirInst *block) {
    KirBuilder *b = &l->b;
    Exprs *pool = l->plan->exprs;
    int lanes = part->schedule.lanes, trips = part->schedule.trips;
    Expr positions = part_positions(l->plan, part);
    Expr whole = expr_div(pool, positions, expr_constant(pool, lanes));
    bool has_tail = expr_scale(pool, whole, lanes) != positions;
    KirInst *vectors = index_size(l, whole), *control;
    KirInst *first =
        kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, block, (int64_t)b->kernel->threads * trips),
                   thread_index(l));
    if (trips == 1) {
        control = kir_if(b, kir_binary(b, KIR_LT, first, vectors));
        lower_iteration(vector_scope(l, part, first));
        if (has_tail) kir_else(b, control);
        if (has_tail) lower_scalar_loop(l, part, kir_with(b, KIR_MUL, first, lanes), 1);
        kir_end(b, control);
        return;
    }
    KirInst *end = kir_with(b, KIR_ADD, first, trips);
    control = kir_loop(b, first, kir_binary(b, KIR_MIN, end, vectors), 1);
    lower_iteration(vector_scope(l, part, control));
    kir_end(b, control);
    if (!has_tail) return;
    control = kir_if(b, kir_binary(b, KIR_LT, vectors, end));
    lower_scalar_loop(l, part, kir_with(b, KIR_MUL, vectors, lanes), 1);
    kir_end(b, control);
}

static const char *describe(const Lowering *l, const Part *part) {
    Text text = {.cx = l->b.cx};
    FOR_EACH (store, part->stores) {
        text_printf(&text, "%s%s", text.length ? ", " : "", store->access.buffer->name);
    }
    return context_format(l->b.cx, "%.60s", text_string(&text));
}

/* Opens a region that nothing leaves: a part's loads are valid only where it has iterations. */
static KirInst *open_part(Lowering *l, const Part *part, KirInst *condition) {
    KirInst *branch = kir_if(&l->b, condition);
    branch->about = describe(l, part);
    if (l->b.floor) l->b.floor = l->b.region;
    return branch;
}

static void close_part(Lowering *l, KirInst *branch) {
    kir_end(&l->b, branch);
    if (l->b.floor) l->b.floor = l->b.region;
}

static void lower_grid(Lowering *l, const Kernel *kernel) {
    KirBuilder *b = &l->b;
    const Parts *parts = &kernel->phases[PHASE_GRID];
    Expr blocks = expr_constant(l->plan->exprs, 0);
    FOR_EACH (entry, *parts) {
        const Part *part = *entry;
        KirInst *block = kir_emit(b, (KirInst){.op = KIR_BLOCK, .dtype = l->plan->index_type});
        block = kir_binary(b, KIR_SUB, block, index_size(l, blocks));
        KirInst *own = NULL;
        if (parts->count > 1 || kernel_has_semaphore(kernel))
            own = open_part(l, part,
                            kir_binary(b, KIR_LT, block, index_size(l, part->schedule.blocks)));
        if (part_folds(part))
            lower_reduction(l, part, block);
        else if (part->tile.slots)
            lower_tile(l, part, block);
        else if (part->schedule.spacing > 1)
            lower_spaced(l, part, block);
        else
            lower_adjacent(l, part, block);
        if (own) close_part(l, own);
        blocks = expr_add(l->plan->exprs, blocks, part->schedule.blocks);
    }
}

/* The semaphore */

/* The first `threads` threads of one block run the deferred parts. */
static void lower_deferred(Lowering *l, const Kernel *kernel, int threads) {
    KirBuilder *b = &l->b;
    KirInst *thread = threads > 1 ? thread_index(l) : kir_int(b, l->plan->index_type, 0);
    for (int phase = PHASE_LAST; phase < PHASE_COUNT; phase++) {
        if (phase == PHASE_LANDED && kernel->phases[phase].count > 0 && threads > 1)
            kir_emit(b, (KirInst){.op = KIR_BARRIER});
        FOR_EACH (part, kernel->phases[phase]) {
            Expr positions = part_positions(l->plan, *part);
            KirInst *own =
                open_part(l, *part, kir_binary(b, KIR_LT, thread, index_size(l, positions)));
            if (positions->high <= threads)
                lower_at(l, *part, thread);
            else
                lower_scalar_loop(l, *part, thread, threads);
            close_part(l, own);
        }
    }
}

static bool defers_only_scalars(const Lowering *l, const Kernel *kernel) {
    FOR_EACH (part, kernel->phases[PHASE_LAST]) {
        if (!extent_is_unit(part_positions(l->plan, *part))) return false;
    }
    return true;
}

/* A block arrives once all its threads have read. Arriving at its end costs nothing that shows. */
static void lower_semaphore(Lowering *l, const Kernel *kernel) {
    KirBuilder *b = &l->b;
    KirInst arrive = {KIR_ARRIVE, DTYPE_BOOL, .param = device_param(l, PARAM_COUNTER),
                      .args = {size_value(l, l->blocks, DTYPE_U32), kir_int(b, DTYPE_U32, 0)}};
    bool alone = kernel->threads == 1 || defers_only_scalars(l, kernel);
    KirInst *last = alone ? NULL : kir_variable(b, kir_int(b, DTYPE_BOOL, 0)), *leader = NULL;
    if (kernel->threads > 1) {
        kir_emit(b, (KirInst){KIR_BARRIER, .about = "this block's reads are done"});
        leader = kir_if(b, kir_with(b, KIR_EQ, thread_index(l), 0));
    }
    KirInst *is_last = kir_emit(b, arrive);
    if (!alone) {
        kir_set(b, last, is_last);
        kir_end(b, leader);
        is_last = kir_emit(b, (KirInst){KIR_BARRIER_ANY, DTYPE_BOOL, .args = {kir_get(b, last)}});
    }
    KirInst *branch = kir_if(b, is_last);
    branch->about = "every block's reads are done";
    lower_deferred(l, kernel, alone ? 1 : kernel->threads);
    kir_end(b, branch);
    if (alone && leader) kir_end(b, leader);
}

static KirKernel *lower_kernel(Plan *plan, const Kernel *kernel, uint32_t number) {
    Exprs *pool = plan->exprs;
    const char *name = context_format(plan->cx, "fw_%.64s_k%u", plan->graph->name, number);
    Lowering l = {.plan = plan, .b = kir_begin(plan->cx, name, kernel->threads)};
    l.b.kernel->cluster = kernel->cluster;
    l.b.kernel->resident = kernel->resident;
    if (plan->options.no_hoist) l.b.floor = NULL;
    l.written = NEW_ARRAY(plan->cx, bool, plan->buffers.count);
    Expr work = expr_constant(pool, 0);
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        FOR_EACH (part, kernel->phases[phase]) {
            work = expr_add(pool, work, shape_elements(pool, &(*part)->domain));
            FOR_EACH (store, (*part)->stores) l.written[store->access.buffer->id] = true;
        }
    }
    l.blocks = expr_constant(pool, 0);
    FOR_EACH (part, kernel->phases[PHASE_GRID])
        l.blocks = expr_add(pool, l.blocks, (*part)->schedule.blocks);
    if (kernel->phases[PHASE_LAST].count > 0)
        l.blocks = expr_max(pool, l.blocks, expr_constant(pool, 1));
    lower_grid(&l, kernel);
    if (kernel_has_semaphore(kernel))
        lower_semaphore(&l, kernel);
    else
        lower_deferred(&l, kernel, kernel->threads); /* one block has nobody to count */
    l.b.kernel->blocks = l.blocks;
    l.b.kernel->work = work;
    return kir_finish(&l.b);
}

void lower(Plan *plan) {
    for (uint32_t i = 0; i < plan->kernels.count; i++) {
        if (plan->kernels.items[i]->library) continue;
        KirKernel *kernel = lower_kernel(plan, plan->kernels.items[i], i);
        plan->kernels.items[i]->code = kernel;
        if (kernel->params.count > MAX_PARAMS)
            GRAPH_FAIL(
                plan->graph, ((Span){0, 0}),
                "a kernel would take %u parameters, and the limit is %d; cut it with segment_set",
                kernel->params.count, MAX_PARAMS);
        VEC_PUSH(plan->cx, plan->module.kernels, kernel);
    }
}
