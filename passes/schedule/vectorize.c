/* vectorize: works out how the lanes of each access lie in memory, and how far they are aligned.
 * Each access is judged on its own, so one odd operand does not narrow the others.
 *
 * Requires: FORM_SCHEDULED.
 * Leaves: each access's lane pattern and alignment, and which steps are uniform. */
#include "passes/schedule/schedule.h"

enum {
    WIDEST_ACCESS = 16,       /* bytes */
    STREAMED_BYTES = 16 << 20 /* a result this large would only pass through a CPU's caches */
};

typedef struct {
    Plan *plan;
    int lanes;
    Expr vector, lane;
    Expr lead;        /* the position of the first vector */
    Table *scattered; /* by expression: whether the lanes differ in a located variable of it */
    Registry *guards; /* by index and extent: what vector_guard_index gives, unless that is NULL */
} Vectorizer;

static bool is_scattered(const Vectorizer *v, Expr e) {
    uint32_t found = false;
    if (!e || !e->varying || v->scattered->count == 0 ||
        table_find(v->scattered, &e->id, sizeof e->id, &found))
        return found;
    found = is_scattered(v, e->a) || is_scattered(v, e->b);
    for (uint32_t i = 0; !found && i < e->term_count; i++)
        found = is_scattered(v, e->terms[i].factor);
    table_set(v->plan->cx, v->scattered, &e->id, sizeof e->id, found);
    return found;
}

/* Gives the lowest lane's value of `e`, unless the lanes are scattered. */
static LanePattern find_pattern(const Vectorizer *v, Expr e, Expr *lowest) {
    Exprs *pool = v->plan->exprs;
    Expr step;
    expr_split(pool, e, v->lane, &step, lowest);
    if (expr_mentions(pool->cx, *lowest, v->lane) || is_scattered(v, e)) return LANES_SCATTERED;
    if (expr_is(step, 0)) return LANES_SAME;
    if (expr_is(step, 1)) return LANES_ADJACENT;
    *lowest = expr_offset(pool, *lowest, 1 - v->lanes);
    return expr_is(step, -1) ? LANES_REVERSED : LANES_SCATTERED;
}

/* One lane's `e`, if all lanes lie between the same two multiples of `period`, and else NULL. */
static Expr within_period(const Vectorizer *v, Expr e, Expr period) {
    Signature *signature = &v->plan->signature;
    Expr lowest;
    LanePattern pattern = find_pattern(v, e, &lowest);
    if (pattern == LANES_SAME) return lowest;
    return pattern != LANES_SCATTERED && ask_multiple(signature, period, v->lanes) &&
                   ask_multiple(signature, lowest, v->lanes)
               ? lowest
               : NULL;
}

/* Brings the lane out of an EXPR_HELD, and with it what is known of the rest's alignment. */
static Expr hold_without_lane(const Vectorizer *v, Expr sum) {
    Exprs *pool = v->plan->exprs;
    Expr lanes = expr_constant(pool, v->lanes), lowest = within_period(v, sum, lanes);
    if (!lowest || lowest == sum) return expr_hold(pool, sum);
    Expr vectors = expr_hold(pool, expr_div(pool, lowest, lanes));
    return expr_add(pool, expr_mul(pool, vectors, lanes), expr_sub(pool, sum, lowest));
}

static Expr replace_position(Rewrite *rewrite, Expr atom) {
    const Vectorizer *v = rewrite->user;
    Exprs *pool = rewrite->pool;
    if (!atom->varying) return atom;
    if (atom->kind == EXPR_VARIABLE && atom->index != VARIABLE_POSITION) return atom;
    if (atom->kind == EXPR_VARIABLE)
        return expr_add(pool, expr_scale(pool, v->vector, v->lanes),
                        expr_add(pool, v->lead, v->lane));
    if (atom->kind == EXPR_HELD) return hold_without_lane(v, expr_rewrite(rewrite, atom->a));
    if (atom->kind != EXPR_DIV) return NULL;
    Expr dividend = within_period(v, expr_rewrite(rewrite, atom->a), atom->b);
    return dividend ? expr_div(pool, dividend, atom->b) : NULL;
}

static Expr in_vector(const LoopNest *nest, Expr e) {
    return expr_rewrite(nest->schedule.to_vector, expr_rewrite(nest->schedule.to_loops, e));
}

Expr vector_guard_index(const LoopNest *nest, const Guard *guard) {
    const Vectorizer *v = nest->schedule.to_vector->user;
    Expr index = in_vector(nest, guard->index);
    const uint32_t key[] = {index->id, guard->extent->id};
    void **entry = registry_entry(v->plan->cx, v->guards, key, sizeof key);
    if (!*entry) *entry = (void *)within_period(v, index, guard->extent);
    return *entry;
}

/* A CPU reads each line before it stores to it, unless the store streams. That is wasted on a large
 * result, though not on an update, which has usually read the line anyway. */
static bool is_worth_streaming(Plan *plan, const LoopNest *nest, const Access *access) {
    const Buffer *buffer = access->buffer;
    int64_t fewest = STREAMED_BYTES / dtype_bytes(buffer->dtype);
    return !plan->target.gpu && buffer->kind != BUFFER_INPUT && !access->guard &&
           !size_at_most(plan, shape_elements(plan->exprs, &nest->domain), fewest - 1);
}

static int find_alignment(const Vectorizer *v, const Buffer *buffer, Expr offset, int lanes) {
    int bytes = dtype_bytes(buffer->dtype);
    int width = lanes < WIDEST_ACCESS / bytes ? lanes : WIDEST_ACCESS / bytes;
    Expr address = expr_add(v->plan->exprs, buffer->address, offset);
    while (width > 1 && !ask_multiple(&v->plan->signature, address, width)) width /= 2;
    return width * bytes;
}

static void vectorize_access(const Vectorizer *v, const LoopNest *nest, Access *access,
                             bool may_stream) {
    access->lanes = find_pattern(v, in_vector(nest, access->offset), &access->vector_offset);
    for (const Guard *guard = access->guard; guard; guard = guard->outer)
        if (access->lanes == LANES_SAME && !vector_guard_index(nest, guard))
            access->lanes = LANES_SCATTERED;
    if (access->lanes == LANES_SAME || access->lanes == LANES_SCATTERED) return;
    /* Otherwise a CPU reaches a vector anywhere, and asking would only multiply its plans. */
    bool streams = may_stream && is_worth_streaming(v->plan, nest, access);
    if (!v->plan->target.gpu && !streams) return;
    access->alignment = find_alignment(v, access->buffer, access->vector_offset, v->lanes);
    access->streaming = streams && access->alignment == WIDEST_ACCESS;
}

static void vectorize_step(Vectorizer *v, const LoopNest *nest, Step *step) {
    Expr unused;
    if (step->access) vectorize_access(v, nest, step->access, false);
    step->uniform = step->access ? step->access->lanes == LANES_SAME : step->kind != STEP_EXCHANGE;
    for (int i = 0; step->kind != STEP_REDUCE && i < MAX_ARITY; i++)
        if (step->args[i]) step->uniform &= step->args[i]->uniform;
    if (step->kind == STEP_REDUCE) step->uniform = !nest->rows->outer;
    if (step->kind == STEP_SCAN) step->uniform = false;
    if (step->uniform && step->index)
        step->uniform = find_pattern(v, in_vector(nest, step->index), &unused) == LANES_SAME;
    if (step->uniform && step->kind == STEP_CHOOSE)
        step->uniform = vector_guard_index(nest, &step->condition) != NULL;
    if (step->kind == STEP_LOCATE && !step->uniform && step->condition.index->varying)
        table_set(v->plan->cx, v->scattered, &step->condition.index->id, sizeof(uint32_t), true);
}

/* Interleaved groups */

/* What its lanes are apart, if that is a small constant and they agree on its guard; else 0. */
static int find_stride(const Vectorizer *v, const LoopNest *nest, const Access *access,
                       Expr *lowest) {
    Expr e = in_vector(nest, access->offset), step;
    expr_split(v->plan->exprs, e, v->lane, &step, lowest);
    if (!expr_is_constant(step) || step->constant < 2 || step->constant > MOST_INTERLEAVED ||
        access->merge || expr_mentions(v->plan->cx, *lowest, v->lane) || is_scattered(v, e))
        return 0;
    for (const Guard *guard = access->guard; guard; guard = guard->outer)
        if (!vector_guard_index(nest, guard)) return 0;
    return (int)step->constant;
}

static void **place_of(const Vectorizer *v, Registry *places, const Access *access, int stride,
                       Expr lowest) {
    const void *key[] = {access->buffer, access->guard, lowest, (void *)(uintptr_t)stride};
    return registry_entry(v->plan->cx, places, (const void *)key, sizeof key);
}

/* Groups these reads, or these stores. A group has no gaps, so it touches nothing more. */
static void find_groups(const Vectorizer *v, const LoopNest *nest, Access *const *accesses,
                        uint32_t count) {
    Registry places = {0};
    for (int grouping = 0; grouping <= 1; grouping++) {
        for (Access *const *first = accesses; first < accesses + count; first++) {
            Expr lowest;
            int stride =
                    (*first)->lanes == LANES_SCATTERED ? find_stride(v, nest, *first, &lowest) : 0,
                found = 0;
            if (stride == 0) continue;
            if (!grouping) *place_of(v, &places, *first, stride, lowest) = *first;
            Access *members[MOST_INTERLEAVED];
            for (; grouping && found < stride; found++) {
                members[found] = *place_of(v, &places, *first, stride,
                                           expr_offset(v->plan->exprs, lowest, found));
                if (!members[found] || members[found]->group) break;
            }
            if (found < stride) continue;
            Interleave group = {stride, v->lanes * (stride & -stride), lowest};
            if (group.width > WIDEST_ACCESS) group.width = WIDEST_ACCESS;
            const Interleave *shared = context_copy(v->plan->cx, &group, 1, sizeof group);
            int alignment = find_alignment(v, (*first)->buffer, lowest, group.width);
            for (int i = 0; i < stride; i++) {
                members[i]->group = shared;
                members[i]->member = i;
                members[i]->alignment = alignment;
            }
        }
    }
}

/* Spacing */

static bool is_narrow(const Access *access) {
    return access->alignment == dtype_bytes(access->buffer->dtype);
}

/* Where a store, or most bytes, would move an element at a time, a warp does better with its
 * threads adjacent. */
static bool needs_spacing(const LoopNest *nest, const Accesses *accesses) {
    int balance = 0;
    FOR_EACH (store, nest->stores) {
        if (is_narrow(&store->access) && !store->access.ignored) return true;
    }
    FOR_EACH (access, *accesses) {
        int bytes = dtype_bytes((*access)->buffer->dtype);
        if (!(*access)->ignored) balance += is_narrow(*access) ? bytes : -bytes;
    }
    return balance > 0;
}

static Expr replace_slot(Rewrite *rewrite, Expr atom) {
    if (atom->varying && atom->kind != EXPR_VARIABLE) return NULL;
    return atom->kind == EXPR_VARIABLE && atom->index == VARIABLE_POSITION ? rewrite->user : atom;
}

/* Puts a thread's lanes a block apart. In a tile, `lane` counts on through the unrolled
 * iterations. */
static void space_lanes(Plan *plan, LoopNest *nest, const Accesses *accesses, int threads) {
    Exprs *pool = plan->exprs;
    nest->schedule.spacing = threads;
    FOR_EACH (entry, *accesses) {
        Access *access = *entry;
        bool is_run = access->lanes == LANES_ADJACENT || access->lanes == LANES_REVERSED;
        access->streaming = is_run && !access->indirect;
        access->lanes = LANES_SCATTERED;
        access->group = NULL;
        access->alignment = dtype_bytes(access->buffer->dtype);
    }
    FOR_EACH (store, nest->stores) store->access.streaming = false;
    nest->schedule.to_vector = NULL;
    if (nest->kind != NEST_TILE) return;
    Expr thread = expr_variable(pool, VARIABLE_VECTOR, "t", expr_constant(pool, threads));
    Expr lane =
        expr_variable(pool, VARIABLE_LANE, "lane", expr_constant(pool, nest->tile.slots / threads));
    nest->schedule.to_vector = NEW(plan->cx, Rewrite);
    *nest->schedule.to_vector =
        (Rewrite){pool, replace_slot,
                  .user = (void *)expr_add(pool, thread, expr_scale(pool, lane, threads))};
}

/* Nests whose vectors are alike have one rewrite, unless they locate indices. */
static Rewrite *rewrite_to_vector(Plan *plan, const LoopNest *nest) {
    Exprs *pool = plan->exprs;
    int lanes = nest->schedule.lanes;
    Expr vectors = expr_div_by(pool, nest_positions(plan, nest), lanes);
    Expr vector = expr_variable(pool, VARIABLE_VECTOR, "v", vectors);
    Expr lane = expr_variable(pool, VARIABLE_LANE, "lane", expr_constant(pool, lanes));
    Expr lead = nest->kind == NEST_ROWS ? nest->rows->lead : expr_constant(pool, 0);
    const void *key[] = {vector, lane, lead, nest->located ? nest : NULL};
    void **entry = registry_entry(plan->cx, &plan->known->vectors, (const void *)key, sizeof key);
    if (*entry) return *entry;
    Vectorizer *v = NEW(plan->cx, Vectorizer);
    *v = (Vectorizer){
        plan, lanes, vector, lane, lead, NEW(plan->cx, Table), NEW(plan->cx, Registry)};
    Rewrite *rewrite = *entry = NEW(plan->cx, Rewrite);
    *rewrite = (Rewrite){pool, replace_position, .user = v};
    return rewrite;
}

static void vectorize_nest(Plan *plan, LoopNest *nest, const Kernel *kernel) {
    Accesses accesses = nest_accesses(plan, nest);
    FOR_EACH (access, accesses) (*access)->alignment = dtype_bytes((*access)->buffer->dtype);
    if (nest->schedule.lanes <= 1) return;

    nest->schedule.to_vector = rewrite_to_vector(plan, nest);
    Vectorizer *v = nest->schedule.to_vector->user;
    FOR_EACH (step, nest->steps) vectorize_step(v, nest, *step);
    FOR_EACH (store, nest->stores)
        vectorize_access(v, nest, &store->access, store->grain == PER_ELEMENT);

    if (plan->target.gpu) {
        uint32_t stores = nest->stores.count;
        if (nest->kind != NEST_ROWS) find_groups(v, nest, accesses.items, stores);
        find_groups(v, nest, accesses.items + stores, accesses.count - stores);
    }
    /* The order of a reduction's additions must not depend on alignment. */
    if (plan->target.gpu && nest->kind != NEST_ROWS && needs_spacing(nest, &accesses))
        space_lanes(plan, nest, &accesses, kernel->threads);
}

void vectorize(Plan *plan) {
    const Sites sites = plan_sites(plan);
    FOR_EACH (site, sites) vectorize_nest(plan, site->nest, plan->kernels.items[site->kernel]);
}
