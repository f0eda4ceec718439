/* lower: emits each kernel's IR. This file has which block and thread runs which iteration, the
 * semaphore, and the stages of a cooperative launch.
 *
 * Requires: FORM_SCHEDULED, vectorized and packed.
 * Leaves: FORM_LOWERED, with the kernels in plan->module. */
#include "passes/lower/kernel.h"

#include "passes/schedule/reduction.h"

enum { ABOUT_LENGTH = 60 }; /* of a comment in the code */

static void lower_at(Lowering *l, const LoopNest *nest, KirInst *position) {
    kir_name(position, "position");
    lower_iteration((Scope){l, nest, {[VARIABLE_POSITION] = position}, .lanes = position->lanes});
}

static KirInst *lower_scalar_loop(Lowering *l, const LoopNest *nest, KirInst *begin, int step) {
    KirInst *loop = kir_loop(&l->b, begin, index_size(l, nest_positions(l->plan, nest)), step);
    lower_at(l, nest, loop);
    kir_end(&l->b, loop);
    return loop;
}

/* A thread's lanes are a block's threads apart. */
static void lower_spaced(Lowering *l, const LoopNest *nest, KirInst *block) {
    KirBuilder *b = &l->b;
    int64_t spacing = nest->schedule.spacing, lanes = nest->schedule.lanes;
    KirInst *first =
        kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, block, spacing * lanes), thread_index(l));
    KirInst *last = kir_with(b, KIR_ADD, first, spacing * (lanes - 1));
    KirInst *whole =
        kir_if(b, kir_binary(b, KIR_LT, last, index_size(l, nest_positions(l->plan, nest))));
    lower_at(l, nest,
             kir_binary(b, KIR_ADD, first, kir_with(b, KIR_MUL, lane_index(l, nest), spacing)));
    kir_else(b, whole);
    lower_scalar_loop(l, nest, first, (int)spacing);
    kir_end(b, whole);
}

static const char *describe(const Lowering *l, const LoopNest *nest) {
    Text text = {.cx = l->b.cx};
    FOR_EACH (store, nest->stores) {
        if (text.length < ABOUT_LENGTH)
            text_printf(&text, "%s%s", text.length ? ", " : "", store->access.buffer->name);
    }
    return context_format(l->b.cx, "%.*s", ABOUT_LENGTH, text_string(&text));
}

/* Opens a region that nothing leaves: a nest's loads are valid only where it has iterations. */
static KirInst *open_nest(Lowering *l, const LoopNest *nest, KirInst *condition) {
    KirInst *branch = kir_if(&l->b, condition);
    branch->about = describe(l, nest);
    if (l->b.floor) l->b.floor = l->b.region;
    return branch;
}

static Expr whole_vectors(const Lowering *l, const LoopNest *nest) {
    return expr_div_by(l->plan->exprs, nest_positions(l->plan, nest), nest->schedule.lanes);
}

static bool has_tail(const Lowering *l, const LoopNest *nest) {
    return expr_scale(l->plan->exprs, whole_vectors(l, nest), nest->schedule.lanes) !=
           nest_positions(l->plan, nest);
}

/* `thread` counts through the nest's blocks. */
static void lower_tail(Lowering *l, const LoopNest *nest, KirInst *thread) {
    KirBuilder *b = &l->b;
    if (!has_tail(l, nest)) return;
    KirInst *covered =
        kir_with(b, KIR_MUL, index_size(l, whole_vectors(l, nest)), nest->schedule.lanes);
    KirInst *left = kir_binary(b, KIR_ADD, covered, thread),
            *count = index_size(l, nest_positions(l->plan, nest));
    KirInst *own = open_nest(l, nest, kir_binary(b, KIR_LT, left, count));
    lower_at(l, nest, left);
    kir_end(&l->b, own);
}

/* Whole vectors, and then the elements that are left. On a GPU the first threads take one each, and
 * on a CPU they fall to the block that would take the next vector. */
static void lower_adjacent(Lowering *l, const LoopNest *nest, KirInst *block) {
    KirBuilder *b = &l->b;
    int lanes = nest->schedule.lanes, unroll = nest->schedule.unroll;
    Expr whole = whole_vectors(l, nest);
    KirInst *vectors = index_size(l, whole), *control;
    KirInst *first =
        kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, block, (int64_t)b->kernel->threads * unroll),
                   thread_index(l));
    if (unroll == 1 && b->kernel->threads >= lanes) {
        control = kir_if(b, kir_binary(b, KIR_LT, first, vectors));
        lower_iteration(vector_scope(l, nest, first));
        kir_end(b, control);
        lower_tail(l, nest, first);
        return;
    }
    KirInst *end = kir_with(b, KIR_ADD, first, unroll);
    control = kir_loop(b, first, kir_binary(b, KIR_MIN, end, vectors), 1);
    lower_iteration(vector_scope(l, nest, control));
    kir_end(b, control);
    if (!has_tail(l, nest)) return;
    control = kir_if(b, kir_binary(b, KIR_LT, vectors, end));
    lower_scalar_loop(l, nest, kir_with(b, KIR_MUL, vectors, lanes), 1);
    kir_end(b, control);
}

/* One block runs all of a nest that a semaphore defers. */
static void lower_in_one_block(Lowering *l, const LoopNest *nest, KirInst *thread) {
    Expr positions = nest_positions(l->plan, nest);
    if (extent_is_unit(positions)) {
        lower_at(l, nest, kir_int(&l->b, l->plan->index_type, 0));
        return;
    }
    KirInst *own = open_nest(l, nest, kir_binary(&l->b, KIR_LT, thread, index_size(l, positions)));
    if (positions->high <= l->b.kernel->threads)
        lower_at(l, nest, thread);
    else
        lower_scalar_loop(l, nest, thread, l->b.kernel->threads)->rolled = true;
    kir_end(&l->b, own);
}

void lower_nest(Lowering *l, const LoopNest *nest, Phase phase, KirInst *start) {
    switch (nest->kind) {
    case NEST_POINTWISE:
    case NEST_RANGES:
        if (phase != PHASE_GRID)
            lower_in_one_block(l, nest, start);
        else
            (nest->schedule.spacing > 1 ? lower_spaced : lower_adjacent)(l, nest, start);
        return;
    case NEST_ROWS: lower_reduction(l, nest, start); return;
    case NEST_SORT: lower_sort(l, nest, start); return;
    case NEST_TILE:
        (l->plan->target.gpu ? lower_tile_in_registers : lower_tile_in_loops)(l, nest, start);
        return;
    case NEST_REDUCE:
    case NEST_MATMUL:
    case NEST_EXTERNAL: fail(l->b.cx, FW_ERR_INTERNAL, "a nest has no schedule to lower");
    }
}

/* The first of some horizontally fused nests stands for them all. */
static bool has_code(const LoopNest *nest) {
    return !nest->fused || nest->fused->nests.items[0] == nest;
}

static Expr fused_blocks(const Lowering *l, const LoopNest *nest) {
    if (!nest->fused) return nest->schedule.blocks;
    return kernel_blocks(l->plan, &(Kernel){.phases[PHASE_GRID] = nest->fused->nests});
}

static void lower_grid(Lowering *l, const Kernel *kernel, KirInst *block_in_grid) {
    KirBuilder *b = &l->b;
    const Nests *nests = &kernel->phases[PHASE_GRID];
    Expr before = expr_constant(l->plan->exprs, 0);
    FOR_EACH (entry, *nests) {
        const LoopNest *nest = *entry;
        if (!has_code(nest)) continue;
        Expr blocks = fused_blocks(l, nest);
        KirInst *block = kir_binary(b, KIR_SUB, block_in_grid, index_size(l, before)), *own = NULL;
        if (nests->count > 1 || kernel_has_semaphore(kernel))
            own = open_nest(l, nest, kir_binary(b, KIR_LT, block, index_size(l, blocks)));
        if (nest->fused) {
            KirInst *row = find_row(l, nest->fused, &block);
            lower_fused(l, nest->fused, PHASE_GRID, block, row);
        } else {
            lower_nest(l, nest, PHASE_GRID, block);
        }
        if (own) kir_end(&l->b, own);
        before = expr_add(l->plan->exprs, before, blocks);
    }
}

/* The semaphore */

/* Horizontally fused scalars go one to a thread. All the threads run each larger nest together. */
static void lower_deferred_fused(Lowering *l, const LoopNest *nest, Phase phase, KirInst *thread) {
    KirBuilder *b = &l->b;
    bool scalars = extent_is_unit(nest_positions(l->plan, nest));
    KirInst *row = kir_loop(b, scalars ? thread : kir_int(b, thread->dtype, 0),
                            kir_int(b, thread->dtype, nest->fused->nests.count),
                            scalars ? b->kernel->threads : 1);
    row->rolled = true;
    row->about = describe(l, nest);
    lower_fused(l, nest->fused, phase, thread, row);
    kir_end(b, row);
}

/* One block runs the deferred nests, or with `alone` one thread. */
static void lower_deferred(Lowering *l, const Kernel *kernel, bool alone) {
    KirBuilder *b = &l->b;
    KirInst *thread = alone ? kir_int(b, l->plan->index_type, 0) : thread_index(l);
    for (Phase phase = PHASE_LAST; phase <= PHASE_LANDED; phase++) {
        if (phase == PHASE_LANDED && kernel->phases[phase].count > 0 && !alone)
            kir_emit(b, (KirInst){.op = KIR_BARRIER});
        FOR_EACH (entry, kernel->phases[phase]) {
            const LoopNest *nest = *entry;
            if (nest->fused) {
                if (has_code(nest)) lower_deferred_fused(l, nest, phase, thread);
                continue;
            }
            bool scalar = extent_is_unit(nest_positions(l->plan, nest));
            KirInst *own = scalar ? open_nest(l, nest, kir_with(b, KIR_LT, thread, 1)) : NULL;
            lower_nest(l, nest, phase, thread);
            if (own) kir_end(&l->b, own);
        }
    }
}

static bool defers_few_scalars(const Lowering *l, const Kernel *kernel) {
    for (int phase = PHASE_LAST; phase < PHASE_COUNT; phase++) {
        FOR_EACH (nest, kernel->phases[phase]) {
            if ((*nest)->fused || !extent_is_unit(nest_positions(l->plan, *nest))) return false;
        }
    }
    return true;
}

/* A block arrives once all its threads have read. */
static void lower_semaphore(Lowering *l, const Kernel *kernel, KirInst *blocks) {
    KirBuilder *b = &l->b;
    KirInst arrive = {KIR_ARRIVE, DTYPE_BOOL, .param = device_param(l, PARAM_COUNTER),
                      .args = {blocks, kir_int(b, DTYPE_U32, 0)}};
    bool alone = kernel->threads == 1 || defers_few_scalars(l, kernel);
    KirInst *last = alone ? NULL : kir_variable(b, kir_int(b, DTYPE_BOOL, 0)), *leader = NULL;
    if (kernel->threads > 1) {
        kir_emit(b, (KirInst){KIR_BARRIER, .about = "this block's reads are done"});
        leader = kir_if(b, kir_with(b, KIR_EQ, thread_index(l), 0));
    }
    KirInst *is_last = kir_name(kir_emit(b, arrive), "is_last");
    if (!alone) {
        kir_set(b, last, is_last);
        kir_end(b, leader);
        is_last = kir_emit(b, (KirInst){KIR_BARRIER_ANY, DTYPE_BOOL, .args = {kir_get(b, last)}});
    }
    KirInst *branch = kir_if(b, is_last);
    branch->about = "every block's reads are done";
    lower_deferred(l, kernel, alone);
    kir_end(b, branch);
    if (alone && leader) kir_end(b, leader);
}

static bool can_arrive_early(const Lowering *l, const Kernel *kernel) {
    if (!l->plan->target.gpu || !kernel_has_semaphore(kernel) ||
        kernel->phases[PHASE_GRID].count > 1)
        return false;
    const LoopNest *nest = kernel->phases[PHASE_GRID].items[0];
    return nest->kind == NEST_POINTWISE && nest->schedule.spacing == 1 &&
           defers_few_scalars(l, kernel);
}

/* An arrival waits for its block's stores to land, which shows in a short kernel. So where there is
 * one plain nest, it comes between that nest's reads and its stores. */
static void lower_arriving_early(Lowering *l, const Kernel *kernel, KirInst *block) {
    KirBuilder *b = &l->b;
    const LoopNest *nest = kernel->phases[PHASE_GRID].items[0];
    KirInst *vector =
        kir_binary(b, KIR_ADD, kir_with(b, KIR_MUL, block, kernel->threads), thread_index(l));
    lower_tail(l, nest, vector);
    Scope scope = vector_scope(l, nest, vector);
    Expr vectors = whole_vectors(l, nest);
    if (vectors != expr_scale(l->plan->exprs, l->blocks, kernel->threads))
        scope.mask = kir_binary(b, KIR_LT, vector, index_size(l, vectors));
    KirInst **values = lower_steps(&scope);
    lower_semaphore(l, kernel, size_value(l, l->blocks, DTYPE_U32));
    FOR_EACH (store, nest->stores) lower_store(&scope, &store->access, values[store->step->id]);
}

/* Kernels */

/* A kernel with no grid is one block, which has nobody to count. */
static void lower_block(Lowering *l, const Kernel *kernel, KirInst *block) {
    if (kernel->phases[PHASE_GRID].count > 0)
        lower_grid(l, kernel, block);
    else
        lower_deferred(l, kernel, kernel->threads == 1);
}

/* The blocks of the launch share out the stage's, so their number changes no result. No load may
 * move out of the loop, where it could come before the last stage's barrier. */
static void lower_stage(Lowering *l, const Kernel *stage, int number) {
    KirBuilder *b = &l->b;
    KirInst *launched = kir_emit(b, (KirInst){.op = KIR_BLOCKS, .dtype = DTYPE_U32});
    if (number > 0)
        kir_emit(b, (KirInst){KIR_GRID_BARRIER, .args = {launched, kir_int(b, DTYPE_U32, number)},
                              .param = device_param(l, PARAM_COUNTER),
                              .about = "the stage before is done"});
    KirInst *step = kir_convert(b, launched, l->plan->index_type);
    KirInst *loop = kir_rolled_loop(b, block_index(l), index_size(l, l->blocks), step);
    if (b->floor) b->floor = b->region;
    lower_block(l, stage, kir_name(loop, "block"));
    if (b->kernel->shared.count > 0)
        kir_emit(b, (KirInst){KIR_BARRIER, .about = "shared memory is free again"});
    kir_end(&l->b, loop);
    if (kernel_has_semaphore(stage)) lower_semaphore(l, stage, launched);
}

static void note_stores(Lowering *l, const LoopNest *nest) {
    const Buffer **partials = nest->kind == NEST_ROWS ? nest->rows->partials : NULL;
    FOR_EACH (store, nest->stores)
        effects_add_one(l->plan, &l->written, store->access.buffer, true, NULL);
    for (uint32_t i = 0; partials && i < ACC_WORDS * nest->steps.count; i++)
        if (partials[i]) effects_add_one(l->plan, &l->written, partials[i], true, NULL);
}

Lowering begin_lowering(Plan *plan, const Kernel *kernel) {
    Exprs *pool = plan->exprs;
    Lowering l = {.plan = plan,
                  .b = kir_begin(plan->cx, plan->graph->name, kernel->threads),
                  .blocks = kernel_blocks(plan, kernel)};
    if (plan->options.no_hoist) l.b.floor = NULL;
    KirKernel *code = l.b.kernel;
    code->cluster = kernel->cluster;
    code->resident = kernel->resident;
    code->cooperative = code->elastic = kernel->next != NULL;
    code->blocks = l.blocks;
    for (const Kernel *stage = kernel->next; stage; stage = stage->next) {
        if (stage->resident < code->resident) code->resident = stage->resident;
        code->blocks = expr_max(pool, code->blocks, kernel_blocks(plan, stage));
    }
    VEC(Expr) iterations = {0};
    const Sites sites = kernel_sites(plan->cx, kernel);
    FOR_EACH (site, sites) {
        VEC_PUSH(plan->cx, iterations, shape_elements(pool, &site->nest->domain));
        note_stores(&l, site->nest);
    }
    code->work = expr_sum(pool, iterations.items, iterations.count);
    if (code->work->kind == EXPR_TOO_LARGE) code->work = expr_constant(pool, MAX_ELEMENTS);
    return l;
}

KirKernel *lower_kernel(Plan *plan, const Kernel *kernel) {
    Lowering l = begin_lowering(plan, kernel);
    if (!kernel->next && can_arrive_early(&l, kernel)) {
        lower_arriving_early(&l, kernel, block_index(&l));
    } else if (!kernel->next) {
        lower_block(&l, kernel, block_index(&l));
        if (kernel_has_semaphore(kernel))
            lower_semaphore(&l, kernel, size_value(&l, l.blocks, DTYPE_U32));
    } else {
        for (int number = 0; kernel; kernel = kernel->next, number++) {
            l.blocks = kernel_blocks(plan, kernel);
            lower_stage(&l, kernel, number);
        }
    }
    return kir_finish(&l.b);
}

void lower(Plan *plan) {
    FOR_EACH (kernel, plan->kernels) {
        if ((*kernel)->kind == KERNEL_LIBRARY) continue;
        if (!(*kernel)->code) (*kernel)->code = lower_kernel(plan, *kernel);
        KirKernel *code = (*kernel)->code;
        code->name = context_format(plan->cx, "fw_%.64s_k%td", plan->graph->name,
                                    kernel - plan->kernels.items);
        FOR_EACH (param, code->params) {
            if (!(*param)->size || (*kernel)->kind == KERNEL_INTRINSIC) continue;
            (*param)->about = expr_abridged(plan->cx, (*param)->size, ABOUT_LENGTH);
        }
        if (kernel_param_bytes(code) > MAX_PARAM_BYTES)
            GRAPH_FAIL(
                plan->graph, ((Span){0, 0}),
                "a kernel would take %u parameters, and the limit is %d; cut it with segment_set",
                kernel_param_bytes(code) / 8, MAX_PARAM_BYTES / 8);
        VEC_PUSH(plan->cx, plan->module.kernels, code);
    }
}
