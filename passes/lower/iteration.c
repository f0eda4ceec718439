/* Lowers one iteration: its indices, guards, loads, arithmetic and stores. */
#include "passes/lower/lower.h"

static KirInst *lower_sum(Scope *scope, Expr e) {
    Lowering *l = scope->lowering;
    VaryingSum sum = expr_by_varying(l->plan->exprs, l->b.cx, e);
    KirInst *total = index_size(l, sum.fixed);
    /* What all lanes share is added first, and once. */
    for (int across_lanes = 0; across_lanes <= 1; across_lanes++) {
        FOR_EACH (term, sum.terms) {
            KirInst *value = lower_index(scope, term->varying);
            if ((value->lanes > 1) != across_lanes) continue;
            bool negative = term->coefficient->high <= 0;
            Expr scale = expr_scale(l->plan->exprs, term->coefficient, negative ? -1 : 1);
            value = kir_binary(&l->b, KIR_MUL, value, index_size(l, scale));
            total = kir_binary(&l->b, negative ? KIR_SUB : KIR_ADD, total, value);
        }
    }
    return total;
}

static KirInst *lower_varying(Scope *scope, Expr e) {
    Lowering *l = scope->lowering;
    REQUIRE(l->b.cx, e->kind != EXPR_VARIABLE || e->index < VARIABLE_COUNT);
    if (e->kind == EXPR_VARIABLE) return scope->variables[e->index];
    if (e->kind == EXPR_HELD) return lower_index(scope, e->a);
    if (e->kind == EXPR_DIV) return divide_index(l, lower_index(scope, e->a), e->b);
    /* Index maps are linear in their varying atoms. */
    REQUIRE(l->b.cx,
            e->kind == EXPR_SUM || (e->kind == EXPR_PRODUCT && e->a->varying != e->b->varying));
    return lower_sum(scope, e);
}

static KirInst *remember(Scope *scope, Expr e, KirInst *value) {
    Context *cx = scope->lowering->b.cx;
    table_set(cx, &scope->known, &e->id, sizeof e->id, scope->values.count);
    VEC_PUSH(cx, scope->values, value);
    return value;
}

KirInst *lower_index(Scope *scope, Expr e) {
    if (!e->varying) return index_size(scope->lowering, e);
    uint32_t at;
    if (table_find(&scope->known, &e->id, sizeof e->id, &at)) return scope->values.items[at];
    return remember(scope, e, lower_varying(scope, e));
}

KirInst *lower_coordinate(Scope *scope, Expr e) {
    e = expr_rewrite(scope->nest->schedule.to_loops, e);
    return lower_index(scope, scope->variables[VARIABLE_LANE]
                                  ? expr_rewrite(scope->nest->schedule.to_vector, e)
                                  : e);
}

/* NULL for a guard that always holds. A negative index wraps past any extent. */
static KirInst *lower_guard(Scope *scope, const Guard *guard) {
    Lowering *l = scope->lowering;
    KirInst *holds = NULL;
    for (; guard; guard = guard->outer) {
        Expr shared = scope->adjacent ? vector_guard_index(scope->nest, guard) : NULL;
        KirInst *index =
            shared ? lower_index(scope, shared) : lower_coordinate(scope, guard->index);
        KirInst *inside = kir_binary(&l->b, KIR_LT, index, index_size(l, guard->extent));
        holds = kir_name(both(&l->b, holds, inside), "inside");
    }
    return holds;
}

static bool is_run(const Scope *scope, const Access *access) {
    return scope->adjacent && (access->lanes == LANES_ADJACENT || access->lanes == LANES_REVERSED);
}

static KirInst *in_memory_order(Scope *scope, const Access *access, KirInst *value) {
    bool reversed = scope->adjacent && access->lanes == LANES_REVERSED && value && value->lanes > 1;
    return reversed ? kir_unary(&scope->lowering->b, KIR_REVERSE, value) : value;
}

static KirInst memory_access(Scope *scope, KirOp op, const Access *access) {
    Lowering *l = scope->lowering;
    KirParam *buffer = buffer_param(l, access->buffer);
    KirInst *mask = kir_name(both(&l->b, scope->mask, lower_guard(scope, access->guard)), "mask");
    if (is_run(scope, access))
        return (KirInst){op,
                         buffer->dtype,
                         scope->lanes,
                         .param = buffer,
                         .alignment = access->alignment,
                         .args = {kir_name(lower_index(scope, access->vector_offset), "offset"),
                                  in_memory_order(scope, access, mask)}};
    KirInst *index = lower_coordinate(scope, access->offset);
    int lanes = op == KIR_STORE           ? scope->lanes
                : mask && mask->lanes > 1 ? mask->lanes
                                          : index->lanes;
    return (KirInst){op,
                     buffer->dtype,
                     lanes,
                     .param = buffer,
                     .alignment = dtype_bytes(buffer->dtype),
                     .args = {kir_splat(&l->b, kir_name(index, "offset"), lanes),
                              kir_splat(&l->b, mask, lanes)}};
}

/* What every iteration reads can be read ahead of them all, even by threads that have none. That
 * is not so if a reduction may be empty, or if the nest may store to the element. */
static bool can_read_ahead(const Scope *scope, const Access *access) {
    return !access->offset->varying && !access->guard && scope->nest->kind != NEST_ROWS &&
           nest_stores_over(scope->lowering->plan, scope->nest, access->buffer) == 0;
}

/* Interleaved groups. The scope keeps a value for each piece that it has loaded, and for each
 * member that waits to be stored. */

static KirInst **group_value(Scope *scope, const Interleave *group, int number) {
    const uintptr_t key[] = {(uintptr_t)group, (uintptr_t)number};
    return (KirInst **)registry_entry(scope->lowering->b.cx, &scope->grouped, key, sizeof key);
}

static KirInst access_piece(Scope *scope, KirOp op, const Access *access, int piece) {
    Access run = *access;
    run.lanes = LANES_ADJACENT;
    run.vector_offset = expr_offset(scope->lowering->plan->exprs, access->group->offset,
                                    (int64_t)piece * access->group->width);
    KirInst inst = memory_access(scope, op, &run);
    inst.lanes = access->group->width;
    return inst;
}

static KirInst *read_interleaved(Scope *scope, const Access *access) {
    KirBuilder *b = &scope->lowering->b;
    const Interleave *group = access->group;
    KirInst *lanes[MAX_LANES];
    for (int lane = 0; lane < scope->lanes; lane++) {
        int at = lane * group->members + access->member;
        KirInst **piece = group_value(scope, group, at / group->width);
        if (!*piece) *piece = kir_emit(b, access_piece(scope, KIR_LOAD, access, at / group->width));
        lanes[lane] = kir_extract(b, *piece, at % group->width, 1);
    }
    return kir_concat(b, lanes, scope->lanes);
}

/* The last member to come stores them all. */
static void store_interleaved(Scope *scope, const Access *access, KirInst *value) {
    KirBuilder *b = &scope->lowering->b;
    const Interleave *group = access->group;
    *group_value(scope, group, access->member) = value;
    for (int member = 0; member < group->members; member++)
        if (!*group_value(scope, group, member)) return;
    KirInst *lanes[MAX_LANES];
    for (int at = 0; at < scope->lanes * group->members; at++) {
        lanes[at % group->width] =
            kir_extract(b, *group_value(scope, group, at % group->members), at / group->members, 1);
        if ((at + 1) % group->width != 0) continue;
        KirInst store = access_piece(scope, KIR_STORE, access, at / group->width);
        store.args[2] = kir_concat(b, lanes, group->width);
        kir_emit(b, store);
    }
}

static KirInst *lower_read(Scope *scope, const Access *access) {
    KirBuilder *b = &scope->lowering->b;
    if (scope->adjacent && access->group)
        return lower_cast(b, read_interleaved(scope, access), access->buffer->dtype);
    KirInst load = memory_access(scope, KIR_LOAD, access);
    load.streaming = access->streaming;
    load.name = access->buffer->name;
    KirInst *value = can_read_ahead(scope, access) ? kir_emit_pure(b, load) : kir_emit(b, load);
    return lower_cast(b, in_memory_order(scope, access, value), access->buffer->dtype);
}

static bool moves_whole(const Scope *scope, const KirInst *access) {
    return access->lanes == scope->lanes && access->args[0]->lanes == 1 &&
           (!access->args[1] || access->args[1]->lanes == 1);
}

void lower_prefetch(Scope *scope, const Access *access) {
    KirInst prefetch = memory_access(scope, KIR_PREFETCH, access);
    if (moves_whole(scope, &prefetch)) kir_emit(&scope->lowering->b, prefetch);
}

void lower_fetch(Scope *scope, const Access *access, KirParam *array, KirInst *slot) {
    KirBuilder *b = &scope->lowering->b;
    KirInst fetch = memory_access(scope, KIR_FETCH, access);
    fetch.args[2] = slot;
    fetch.into = array;
    if (moves_whole(scope, &fetch) && fetch.alignment >= 4 && !access->guard &&
        access->lanes != LANES_REVERSED)
        kir_emit(b, fetch);
    else
        access_whole(b, array, slot, scope->lanes, scope->mask, lower_read(scope, access));
}

void lower_store(Scope *scope, const Access *access, KirInst *value) {
    KirBuilder *b = &scope->lowering->b;
    if (access->adds) {
        KirInst *old = lower_cast(b, lower_read(scope, access), value->dtype);
        value = lower_cast(b, kir_binary(b, KIR_ADD, old, value), access->buffer->dtype);
    }
    KirInst store = memory_access(scope, KIR_STORE, access);
    value = kir_splat(b, kir_convert(b, value, store.dtype), store.lanes);
    if (scope->adjacent && access->group) {
        store_interleaved(scope, access, value);
        return;
    }
    if (access->merge) store.math = access->merge == STORE_MAX ? OP_MAX : OP_SET;
    store.streaming = access->streaming && is_run(scope, access);
    store.args[2] = in_memory_order(scope, access, value);
    kir_emit(b, store);
}

KirInst *access_array(KirBuilder *b, KirParam *array, KirInst *index, int lanes, KirInst *stored) {
    if (stored) stored = kir_splat(b, kir_convert(b, stored, array->dtype), lanes);
    return kir_emit(b, (KirInst){stored ? KIR_STORE : KIR_LOAD, array->dtype, lanes,
                                 .args = {index, NULL, stored},
                                 .alignment = dtype_bytes(array->dtype), .param = array});
}

static KirInst *lower_source(Lowering *l, const Node *node) {
    if (node->op == OP_CONSTANT) return lower_constant(&l->b, node->dtype, node->attributes.value);
    if (node->op == OP_SIZE) return size_value(l, node->attributes.size, DTYPE_I64);
    return scalar_value(l, node);
}

void bind_located(Scope *scope, const Step *step, KirInst *value) {
    Lowering *l = scope->lowering;
    if (step->condition.index->varying)
        remember(scope, step->condition.index, kir_convert(&l->b, value, l->plan->index_type));
}

static void lower_fault(Scope *scope, const Step *step, KirInst *valid, KirInst *index,
                        KirInst *extent) {
    Lowering *l = scope->lowering;
    KirBuilder *b = &l->b;
    KirInst *faulty = kir_unary(b, KIR_NOT, valid);
    faulty = both(b, faulty, both(b, scope->mask, lower_guard(scope, step->condition.outer)));
    bool asserts = l->plan->options.asserts && l->plan->target.gpu;
    if (asserts) b->kernel->source = &l->plan->original->source;
    kir_emit(b, (KirInst){KIR_FAULT, DTYPE_BOOL, faulty->lanes,
                          .args = {faulty, kir_splat(b, index, faulty->lanes), extent},
                          .constant.i = span_fault(step->node->span),
                          .param = asserts ? NULL : device_param(l, PARAM_STATUS)});
}

/* Whether a clamp or a type keeps an integer from passing `limit`: upwards for KIR_MIN, and
 * downwards for KIR_MAX. It looks through only `depth` instructions. */
static bool is_limited(const KirInst *x, KirOp clamp, int64_t limit, int depth) {
    if (depth == 0 || x->dtype == DTYPE_U64 || !dtype_is(x->dtype, CLASS_INT)) return false;
    bool is_constant = x->op == KIR_CONSTANT;
    if (clamp == KIR_MIN ? (is_constant ? x->constant.i : dtype_highest(x->dtype)) <= limit
                         : (is_constant ? x->constant.i : dtype_lowest(x->dtype)) >= limit)
        return true;
    if (x->op == KIR_SPLAT || (x->op == KIR_CONVERT && x->dtype == DTYPE_I64))
        return is_limited(x->args[0], clamp, limit, depth - 1);
    if (x->op != KIR_MIN && x->op != KIR_MAX) return false;
    bool first = is_limited(x->args[0], clamp, limit, depth - 1),
         second = is_limited(x->args[1], clamp, limit, depth - 1);
    return x->op == clamp ? first || second : first && second;
}

static KirInst *lower_locate(Scope *scope, const Step *step, KirInst *given, KirInst *winner) {
    Lowering *l = scope->lowering;
    KirBuilder *b = &l->b;
    KirInst *extent = size_value(l, step->condition.extent, DTYPE_I64);
    KirInst *index = kir_convert(b, given, DTYPE_I64);
    KirInst *at = index;
    if (!winner && is_limited(index, KIR_MAX, 0, 6) &&
        is_limited(index, KIR_MIN, step->condition.extent->low - 1, 6)) {
        bind_located(scope, step, at);
        return at;
    }
    if (dtype_is(given->dtype, CLASS_SIGNED) && (!step->node || !step->node->attributes.no_wrap))
        at = kir_select(b, kir_with(b, KIR_LT, at, 0), kir_binary(b, KIR_ADD, at, extent), at);
    KirInst *valid =
        kir_binary(b, KIR_LT, kir_convert(b, at, DTYPE_U64), kir_convert(b, extent, DTYPE_U64));
    if (step->node && !step->node->attributes.quiet) lower_fault(scope, step, valid, index, extent);
    if (winner) {
        KirInst *position = kir_convert(b, lower_coordinate(scope, step->index), DTYPE_I64);
        valid = kir_binary(b, KIR_AND, valid, kir_binary(b, KIR_EQ, winner, position));
    }
    at = kir_name(kir_select(b, kir_name(valid, "in_range"), at, extent), "index");
    bind_located(scope, step, at);
    return at;
}

KirInst *lower_step(Scope *scope, const Step *step, KirInst *const *values) {
    KirBuilder *b = &scope->lowering->b;
    const char *name = step->node ? step->node->name : NULL;
    KirInst *args[MAX_ARITY] = {0};
    for (int i = 0; i < MAX_ARITY; i++)
        if (step->args[i]) args[i] = values[step->args[i]->id];
    switch (step->kind) {
    case STEP_READ: return lower_read(scope, step->access);
    case STEP_SOURCE: return lower_source(scope->lowering, step->node);
    case STEP_INDEX:
        return kir_name(kir_convert(b, lower_coordinate(scope, step->index), DTYPE_I64), name);
    case STEP_CHOOSE:
        if (!args[1]) args[1] = lower_constant(b, args[0]->dtype, (Scalar){0});
        return kir_name(kir_select(b, lower_guard(scope, &step->condition), args[0], args[1]),
                        name);
    case STEP_LOCATE: return lower_locate(scope, step, args[0], args[1]);
    case STEP_SCAN: return args[0]; /* of a row of one element */
    case STEP_EACH:
    case STEP_TOTAL:
    case STEP_EXCHANGE:
    case STEP_REDUCE:
    case STEP_COMPUTE: break;
    }
    REQUIRE(b->cx, step->kind == STEP_COMPUTE);
    if (step->node->op == OP_MATMUL) return lower_term(b, step->node, args[0], args[1]);
    return kir_name(lower_op(b, step->node, args), name);
}

Scope vector_scope(Lowering *l, const LoopNest *nest, KirInst *vector) {
    if (nest->schedule.lanes == 1)
        return (Scope){l, nest, {[VARIABLE_POSITION] = kir_name(vector, "position")}, .lanes = 1};
    return (Scope){
        l,
        nest,
        {[VARIABLE_VECTOR] = kir_name(vector, "vector"), [VARIABLE_LANE] = lane_index(l, nest)},
        .adjacent = true,
        .lanes = nest->schedule.lanes};
}

KirInst **lower_steps(Scope *scope) {
    const LoopNest *nest = scope->nest;
    if (nest->kind == NEST_RANGES) return lower_steps_with_ranges(scope);
    KirInst **values = context_alloc(scope->lowering->b.cx, nest->steps.count, sizeof(void *));
    FOR_EACH (step, nest->steps) values[(*step)->id] = lower_step(scope, *step, values);
    return values;
}

void lower_iteration(Scope scope) {
    KirInst **values = lower_steps(&scope);
    FOR_EACH (store, scope.nest->stores)
        lower_store(&scope, &store->access, values[store->step->id]);
}
