#include "ir/kernel/kir_build.h"

#include <string.h>

static KirRegion *new_region(KirBuilder *b, KirRegion *parent) {
    KirRegion *region = NEW(b->cx, KirRegion);
    region->parent = parent;
    region->depth = parent ? parent->depth + 1 : 0;
    return region;
}

KirBuilder kir_begin(Context *cx, const char *name, int threads) {
    KirBuilder b = {.cx = cx, .kernel = NEW(cx, KirKernel)};
    b.kernel->name = name;
    b.kernel->threads = threads;
    b.kernel->cluster = 1;
    b.region = b.floor = b.kernel->body = new_region(&b, NULL);
    return b;
}

KirParam *kir_add_param(KirBuilder *b, KirParam param, const char *label) {
    KirParam *copy = context_copy(b->cx, &param, 1, sizeof param);
    copy->name = label;
    if (param.kind == PARAM_SHARED)
        VEC_PUSH(b->cx, b->kernel->shared, copy);
    else
        VEC_PUSH(b->cx, b->kernel->params, copy);
    return copy;
}

static KirInst *place(KirBuilder *b, const KirInst *inst, KirRegion *region) {
    KirInst *copy = context_copy(b->cx, inst, 1, sizeof *inst);
    copy->region = region;
    VEC_PUSH(b->cx, region->insts, copy);
    return copy;
}

static uint32_t hash_inst(const KirInst *inst) {
    uint64_t hash = (uint64_t)inst->op << 24 ^ (uint64_t)inst->math << 32 ^ inst->dtype << 8 ^
                    (uint64_t)inst->lanes;
    hash += (uint64_t)inst->constant.i * 0x9E3779B97F4A7C15U + (uintptr_t)inst->param;
    for (int i = 0; i < KIR_MAX_ARITY; i++) hash = hash * 1000003 + (uintptr_t)inst->args[i];
    return (uint32_t)hash_word(hash);
}

/* With the hash at hand, a search seldom touches another instruction than the one it finds. */
typedef struct KirSlot {
    uint32_t hash;
    uint32_t end; /* one past the instruction's position in the region; 0 if the slot is free */
} KirSlot;

static bool is_same(const KirInst *a, const KirInst *b) {
    return a->op == b->op && a->dtype == b->dtype && a->lanes == b->lanes && a->math == b->math &&
           a->constant.i == b->constant.i && a->param == b->param && a->args[0] == b->args[0] &&
           a->args[1] == b->args[1] && a->args[2] == b->args[2];
}

static KirInst *find_same(const KirRegion *region, const KirInst *inst, uint32_t hash) {
    for (uint32_t at = hash; region->numbered; at++) {
        KirSlot slot = region->numbered[at & (region->numbered_capacity - 1)];
        if (!slot.end) break;
        if (slot.hash == hash && is_same(region->insts.items[slot.end - 1], inst))
            return region->insts.items[slot.end - 1];
    }
    return NULL;
}

static void fill_slot(KirRegion *region, KirSlot slot) {
    uint32_t at = slot.hash, mask = region->numbered_capacity - 1;
    while (region->numbered[at & mask].end) at++;
    region->numbered[at & mask] = slot;
}

static void make_room_to_number(Context *cx, KirRegion *region) {
    uint32_t capacity = region->numbered_capacity;
    if (region->numbered_count++ < capacity / 4 * 3 && region->numbered) return;
    const KirSlot *old = region->numbered;
    region->numbered_capacity = capacity ? 2 * capacity : 16;
    region->numbered = NEW_ARRAY(cx, KirSlot, region->numbered_capacity);
    for (uint32_t i = 0; old && i < capacity; i++)
        if (old[i].end) fill_slot(region, old[i]);
}

static KirInst *emit_pure(KirBuilder *b, const KirInst *inst) {
    REQUIRE(b->cx, b->region);
    KirRegion *innermost = NULL; /* of its operands' regions, outside which it cannot be */
    for (int i = 0; i < KIR_MAX_ARITY; i++)
        if (inst->args[i] && (!innermost || inst->args[i]->region->depth > innermost->depth))
            innermost = inst->args[i]->region;
    int depth = innermost ? innermost->depth : 0;
    uint32_t hash = hash_inst(inst);
    for (KirRegion *region = b->region; region && region->depth >= depth; region = region->parent) {
        KirInst *same = find_same(region, inst, hash);
        if (same) return same;
    }
    KirRegion *home = b->floor ? b->floor : b->region;
    if (innermost && depth > home->depth) home = innermost;
    make_room_to_number(b->cx, home);
    KirInst *placed = place(b, inst, home);
    fill_slot(home, (KirSlot){hash, home->insts.count});
    return placed;
}

KirInst *kir_emit_pure(KirBuilder *b, KirInst inst) { return emit_pure(b, &inst); }

static KirInst *emit(KirBuilder *b, KirInst *inst) {
    if (inst->lanes == 0) inst->lanes = 1;
    return kir_op_info(inst->op)->pure ? emit_pure(b, inst) : place(b, inst, b->region);
}

KirInst *kir_emit(KirBuilder *b, KirInst inst) { return emit(b, &inst); }

KirInst *kir_name(KirInst *value, const char *name) {
    if (value && !value->name) value->name = name;
    return value;
}

static KirInst *emit_constant(KirBuilder *b, DType dtype, int lanes, Scalar value) {
    return emit(b, &(KirInst){KIR_CONSTANT, dtype, lanes, .constant = value});
}

KirInst *kir_int(KirBuilder *b, DType dtype, int64_t value) {
    if (dtype_is(dtype, CLASS_FLOAT)) return kir_float(b, dtype, (double)value);
    return emit_constant(b, dtype, 1, scalar_fit(dtype, (Scalar){.i = value}));
}

KirInst *kir_float(KirBuilder *b, DType dtype, double value) {
    return emit_constant(b, dtype, 1, scalar_fit(dtype, (Scalar){.f = value}));
}

KirInst *kir_splat(KirBuilder *b, KirInst *value, int lanes) {
    if (!value || value->lanes == lanes) return value;
    if (value->op == KIR_CONSTANT) return emit_constant(b, value->dtype, lanes, value->constant);
    return emit(b, &(KirInst){KIR_SPLAT, value->dtype, lanes, .args = {value}});
}

static KirInst *emit_across_lanes(KirBuilder *b, KirInst *inst) {
    KirInst **args = inst->args;
    inst->lanes = 1;
    for (int i = 0; i < KIR_MAX_ARITY; i++)
        if (args[i] && args[i]->lanes > inst->lanes) inst->lanes = args[i]->lanes;
    for (int i = 0; i < KIR_MAX_ARITY; i++) args[i] = kir_splat(b, args[i], inst->lanes);
    return emit(b, inst);
}

KirInst *kir_extract(KirBuilder *b, KirInst *value, int first, int lanes) {
    if (value->lanes == lanes) return value;
    return kir_emit(
        b, (KirInst){KIR_EXTRACT, value->dtype, lanes, .args = {value}, .constant.i = first});
}

KirInst *kir_concat(KirBuilder *b, KirInst *const *values, int count) {
    if (count == 1) return values[0];
    KirInst *low = kir_concat(b, values, count / 2),
            *high = kir_concat(b, values + count / 2, count / 2);
    return kir_emit(b, (KirInst){KIR_CONCAT, low->dtype, 2 * low->lanes, .args = {low, high}});
}

KirInst *kir_unary(KirBuilder *b, KirOp op, KirInst *x) {
    return emit_across_lanes(b, &(KirInst){op, x->dtype, .args = {x}});
}

static bool is_int_constant(const KirInst *inst, int64_t value) {
    return inst->op == KIR_CONSTANT && inst->lanes == 1 && dtype_is(inst->dtype, CLASS_INT) &&
           inst->constant.i == value;
}

KirInst *kir_binary(KirBuilder *b, KirOp op, KirInst *x, KirInst *y) {
    /* Index arithmetic is full of these, and the generated code reads better without them. */
    if ((op == KIR_ADD || op == KIR_SUB) && is_int_constant(y, 0)) return x;
    if ((op == KIR_MUL || op == KIR_DIV) && is_int_constant(y, 1)) return x;
    if ((op == KIR_ADD && is_int_constant(x, 0)) || (op == KIR_MUL && is_int_constant(x, 1)))
        return y;
    bool compares = op == KIR_EQ || op == KIR_NE || op == KIR_LT || op == KIR_LE;
    return emit_across_lanes(b, &(KirInst){op, compares ? DTYPE_BOOL : x->dtype, .args = {x, y}});
}

KirInst *kir_with(KirBuilder *b, KirOp op, KirInst *x, int64_t y) {
    return kir_binary(b, op, x, kir_int(b, x->dtype, y));
}

KirInst *kir_select(KirBuilder *b, KirInst *condition, KirInst *x, KirInst *y) {
    return emit_across_lanes(b, &(KirInst){KIR_SELECT, x->dtype, .args = {condition, x, y}});
}

KirInst *kir_convert(KirBuilder *b, KirInst *x, DType dtype) {
    return x->dtype == dtype ? x
                             : emit_across_lanes(b, &(KirInst){KIR_CONVERT, dtype, .args = {x}});
}

KirInst *kir_bitcast(KirBuilder *b, KirInst *x, DType dtype) {
    if (x->dtype == dtype) return x;
    const DType steps[] = {unsigned_dtype(dtype_bytes(dtype)), dtype};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        bool floats = dtype_is(x->dtype, CLASS_FLOAT) || dtype_is(steps[i], CLASS_FLOAT);
        x = floats ? emit_across_lanes(b, &(KirInst){KIR_BITCAST, steps[i], .args = {x}})
                   : kir_convert(b, x, steps[i]);
    }
    return x;
}

KirInst *kir_math(KirBuilder *b, Op function, KirInst *x, KirInst *y) {
    return emit_across_lanes(b, &(KirInst){KIR_MATH, x->dtype, .args = {x, y}, .math = function});
}

KirInst *kir_variable(KirBuilder *b, KirInst *first) {
    return kir_emit(b, (KirInst){KIR_VARIABLE, first->dtype, first->lanes, .args = {first}});
}

KirInst *kir_get(KirBuilder *b, KirInst *cell) {
    return kir_emit(b, (KirInst){KIR_GET, cell->dtype, cell->lanes, .args = {cell}});
}

void kir_set(KirBuilder *b, KirInst *cell, KirInst *value) {
    kir_emit(b, (KirInst){KIR_SET, cell->dtype, cell->lanes, .args = {cell, value}});
}

/* A control instruction joins its region only when it ends, so that what moves out of its body
 * comes before it. */
static KirInst *open_control(KirBuilder *b, KirInst inst) {
    KirInst *control = context_copy(b->cx, &inst, 1, sizeof inst);
    control->lanes = 1;
    b->region = control->region = control->body = new_region(b, b->region);
    return control;
}

KirInst *kir_if(KirBuilder *b, KirInst *condition) {
    return open_control(b, (KirInst){KIR_IF, DTYPE_BOOL, .args = {condition}});
}

KirInst *kir_loop(KirBuilder *b, KirInst *begin, KirInst *end, int64_t step) {
    KirInst *stride = kir_int(b, end->dtype, step);
    return open_control(b, (KirInst){KIR_LOOP, end->dtype, .args = {begin, end, stride}});
}

KirInst *kir_rolled_loop(KirBuilder *b, KirInst *begin, KirInst *end, KirInst *step) {
    return open_control(
        b, (KirInst){KIR_LOOP, end->dtype, .args = {begin, end, step}, .rolled = true});
}

void kir_else(KirBuilder *b, KirInst *branch) {
    if (b->floor == b->region) b->floor = b->region->parent;
    b->region = branch->otherwise = new_region(b, b->region->parent);
}

void kir_end(KirBuilder *b, KirInst *control) {
    if (b->floor == b->region) b->floor = b->region->parent;
    b->region = b->region->parent;
    VEC_PUSH(b->cx, b->region->insts, control);
}

/* Appends to `into` what is left of the instructions of `from`, which may be the same region. */
static void fold_region(Context *cx, const KirRegion *from, KirRegion *into) {
    if (!from) return;
    const KirRegion old = *from;
    if (from == into) *into = (KirRegion){0};
    FOR_EACH (entry, old.insts) {
        KirInst *inst = *entry;
        for (int i = 0; i < KIR_MAX_ARITY; i++)
            if (inst->args[i]) inst->args[i] = inst->args[i]->folded;
        if (inst->param && inst->param->row) inst->param->row = inst->param->row->folded;
        if (inst->op == KIR_IF && inst->args[0]->op == KIR_CONSTANT) {
            fold_region(cx, inst->args[0]->constant.i ? inst->body : inst->otherwise, into);
            continue;
        }
        KirInst *folded = kir_fold(inst);
        inst->folded = kir_name(folded, inst->name);
        if (inst->folded == inst) VEC_PUSH(cx, into->insts, inst);
        fold_region(cx, inst->body, inst->body);
        fold_region(cx, inst->otherwise, inst->otherwise);
    }
}

#define UNUSED_PARAM UINT32_MAX

/* Users follow their operands, so one backward sweep finds all that is live. */
static void sweep(KirRegion *region) {
    uint32_t kept = region->insts.count;
    for (uint32_t i = region->insts.count; i-- > 0;) {
        KirInst *inst = region->insts.items[i];
        if (!inst->live && (kir_op_info(inst->op)->pure || inst->op == KIR_LOAD)) continue;
        if (inst->otherwise) sweep(inst->otherwise);
        if (inst->body) sweep(inst->body);
        for (int a = 0; a < KIR_MAX_ARITY; a++)
            if (inst->args[a]) inst->args[a]->live = true;
        if (inst->param) inst->param->position = 0;
        if (inst->param && inst->param->row) inst->param->row->live = true;
        if (inst->into) inst->into->position = 0;
        region->insts.items[--kept] = inst;
    }
    if (kept == 0) return;
    region->insts.items += kept;
    region->insts.count -= kept;
}

static void number(KirKernel *kernel, const KirRegion *region) {
    FOR_EACH (inst, region->insts) {
        (*inst)->id = kernel->inst_count++;
        if ((*inst)->body) number(kernel, (*inst)->body);
        if ((*inst)->otherwise) number(kernel, (*inst)->otherwise);
    }
}

/* Keeps the used ones, addresses first, and names them from `first_number` on. */
static uint32_t keep_used(Context *cx, KirParam **params, uint32_t count, uint32_t first_number) {
    KirParam **all = context_copy(cx, params, count, sizeof(void *));
    uint32_t kept = 0;
    for (int addresses = 1; addresses >= 0; addresses--) {
        for (uint32_t i = 0; i < count; i++) {
            KirParam *param = all[i];
            if (param->position == UNUSED_PARAM || param_is_address(param) != addresses) continue;
            param->name = context_format(cx, "p%u_%.32s", first_number + kept, param->name);
            param->position = kept;
            params[kept++] = param;
        }
    }
    return kept;
}

KirKernel *kir_finish(KirBuilder *b) {
    KirKernel *kernel = b->kernel;
    REQUIRE(b->cx, b->region == kernel->body);
    FOR_EACH (param, kernel->params) (*param)->position = UNUSED_PARAM;
    FOR_EACH (param, kernel->shared) (*param)->position = UNUSED_PARAM;
    fold_region(b->cx, kernel->body, kernel->body);
    sweep(kernel->body);
    number(kernel, kernel->body);
    kernel->params.count = keep_used(b->cx, kernel->params.items, kernel->params.count, 0);
    kernel->shared.count =
        keep_used(b->cx, kernel->shared.items, kernel->shared.count, kernel->params.count);
    kir_verify(b->cx, kernel);
    return kernel;
}
