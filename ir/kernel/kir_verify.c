#include "ir/kernel/kir.h"

typedef struct {
    Context *cx;
    const KirKernel *kernel;
    bool *visible; /* by id */
} Verifier;

static bool is_index(DType dtype) { return dtype == DTYPE_U32 || dtype == DTYPE_U64; }
static bool is_power_of_two(int n) { return n > 0 && (n & (n - 1)) == 0; }

/* NOLINTBEGIN(clang-analyzer-core.NullDereference): the operands are checked before the types. */
static bool same_type(const KirInst *a, const KirInst *b) {
    return a->dtype == b->dtype && a->lanes == b->lanes;
}

static bool converts(DType from, DType to) {
    if (dtype_is(from, CLASS_NARROW_FLOAT)) return to == DTYPE_F32;
    if (dtype_is(to, CLASS_NARROW_FLOAT)) return from == DTYPE_F32;
    if (dtype_is(from, CLASS_FLOAT)) return dtype_bytes(to) >= 4;
    return to != DTYPE_BOOL;
}

static bool access_is_typed(const KirInst *inst) {
    const KirInst *index = inst->args[0], *mask = inst->args[1];
    const KirParam *buffer = inst->param;
    int bytes = dtype_bytes(inst->dtype);
    return (buffer->kind == PARAM_BUFFER || buffer->kind == PARAM_SHARED) &&
           buffer->dtype == inst->dtype && inst->dtype != DTYPE_BOOL && is_index(index->dtype) &&
           (index->lanes == 1 || index->lanes == inst->lanes) &&
           (!mask || (mask->dtype == DTYPE_BOOL &&
                      (mask->lanes == index->lanes || mask->lanes == inst->lanes))) &&
           (!inst->math ||
            (inst->op == KIR_STORE && inst->dtype == DTYPE_I64 && inst->lanes == 1)) &&
           is_power_of_two(inst->alignment) && inst->alignment <= 16 &&
           inst->alignment <= bytes * (inst->lanes / index->lanes) &&
           (inst->op != KIR_STORE || (!buffer->read_only && same_type(inst, inst->args[2])));
}

static bool is_typed(const KirInst *inst) {
    const KirInst *x = inst->args[0], *y = inst->args[1];
    const int computed = CLASS_INT | CLASS_WIDE_FLOAT;
    bool uniform = (!x || same_type(inst, x)) && (!y || same_type(inst, y));
    bool condition = x && x->dtype == DTYPE_BOOL && x->lanes == inst->lanes;
    switch (inst->op) {
    case KIR_CONSTANT: return !dtype_is(inst->dtype, CLASS_NARROW_FLOAT) || inst->constant.i == 0;
    case KIR_PARAM:
    case KIR_ENTRY:
        return inst->dtype == inst->param->dtype && !param_is_address(inst->param) &&
               (inst->param->rows > 0) == (x != NULL) && (!x || is_index(x->dtype));
    case KIR_BLOCKS: return inst->dtype == DTYPE_U32;
    case KIR_BLOCK:
    case KIR_THREAD:
    case KIR_LANE: return is_index(inst->dtype);
    case KIR_SPLAT: return x->lanes == 1 && x->dtype == inst->dtype;
    case KIR_EXTRACT: return x->dtype == inst->dtype && inst->constant.i + inst->lanes <= x->lanes;
    case KIR_CONCAT:
        return same_type(x, y) && x->dtype == inst->dtype && inst->lanes == 2 * x->lanes;
    case KIR_REVERSE:
    case KIR_VARIABLE:
    case KIR_SHUFFLE: return uniform;
    case KIR_ADD:
    case KIR_SUB:
    case KIR_MUL:
    case KIR_MIN:
    case KIR_MAX:
        return uniform && dtype_is(inst->dtype, computed | (inst->lanes > 1 ? CLASS_HALF : 0));
    case KIR_DIV:
    case KIR_MATH: return uniform && dtype_is(inst->dtype, computed);
    case KIR_REM:
    case KIR_SHL:
    case KIR_SHR: return uniform && dtype_is(inst->dtype, CLASS_INT);
    case KIR_MULHI: return uniform && inst->dtype == DTYPE_U32;
    case KIR_NEG: return uniform && dtype_is(inst->dtype, CLASS_WIDE_FLOAT);
    case KIR_AND:
    case KIR_OR:
    case KIR_XOR:
    case KIR_NOT: return uniform && dtype_is(inst->dtype, CLASS_BITS);
    case KIR_EQ:
    case KIR_NE:
    case KIR_LT:
    case KIR_LE:
        return inst->dtype == DTYPE_BOOL && same_type(x, y) && dtype_is(x->dtype, computed);
    case KIR_SELECT: return condition && same_type(inst, y) && same_type(inst, inst->args[2]);
    case KIR_CONVERT: return x->lanes == inst->lanes && converts(x->dtype, inst->dtype);
    case KIR_BITCAST: return dtype_bytes(x->dtype) == dtype_bytes(inst->dtype);
    case KIR_FETCH:
        return access_is_typed(inst) && x->lanes == 1 && (!y || y->lanes == 1) &&
               inst->alignment >= 4 && inst->into->kind == PARAM_SHARED &&
               inst->into->dtype == inst->dtype;
    case KIR_MAILBOXES:
    case KIR_RECEIVE: return inst->param->kind == PARAM_SHARED && inst->param->dtype == DTYPE_U64;
    case KIR_SEND:
        return inst->param->kind == PARAM_SHARED && inst->param->dtype == inst->dtype &&
               inst->lanes == 1 && same_type(inst, inst->args[2]) && y->dtype == DTYPE_U32;
    case KIR_PREFETCH:
    case KIR_LOAD:
    case KIR_STORE: return access_is_typed(inst);
    case KIR_GET:
    case KIR_SET: return uniform && x->op == KIR_VARIABLE;
    case KIR_IF:
    case KIR_BARRIER_ANY: return condition;
    case KIR_LOOP: return uniform && is_index(inst->dtype);
    case KIR_FAULT:
        return condition && y->dtype == DTYPE_I64 && y->lanes == inst->lanes &&
               inst->args[2]->dtype == DTYPE_I64 && inst->args[2]->lanes == 1 &&
               (!inst->param || inst->param->kind == PARAM_STATUS);
    case KIR_GRID_BARRIER:
    case KIR_ARRIVE:
        return inst->param->kind == PARAM_COUNTER && x->dtype == DTYPE_U32 && y->dtype == DTYPE_U32;
    case KIR_AWAIT:
    case KIR_BARRIER: break;
    }
    return true;
}
/* NOLINTEND(clang-analyzer-core.NullDereference) */

static void expect(const Verifier *v, bool holds, const KirInst *inst, const char *rule) {
    if (!holds)
        fail(v->cx, FW_ERR_INTERNAL, "in %s, v%u (%s) breaks the rule that %s", v->kernel->name,
             inst->id, kir_op_info(inst->op)->name, rule);
}

static void verify_region(const Verifier *v, const KirRegion *region) {
    FOR_EACH (entry, region->insts) {
        const KirInst *inst = *entry;
        bool second_optional = kir_op_is_access(inst->op) || inst->op == KIR_MATH;
        for (int i = 0; i < KIR_MAX_ARITY; i++) {
            const KirInst *operand = inst->args[i];
            bool wanted = i < kir_op_info(inst->op)->arity;
            expect(v, operand ? wanted : !wanted || (i == 1 && second_optional), inst,
                   "it has its op's operands");
            expect(v, !operand || v->visible[operand->id], inst, "operands are visible");
        }
        const KirInst *row = inst->param ? inst->param->row : NULL;
        expect(v, !row || v->visible[row->id], inst, "its table's row is visible");
        expect(v, is_power_of_two(inst->lanes) && inst->lanes <= 64 && is_typed(inst), inst,
               "its types suit its op");
        v->visible[inst->id] = true;
        if (!inst->body) continue;
        verify_region(v, inst->body);
        if (inst->otherwise) verify_region(v, inst->otherwise);
        v->visible[inst->id] = false;
    }
    FOR_EACH (inst, region->insts) v->visible[(*inst)->id] = false;
}

void kir_verify(Context *cx, const KirKernel *kernel) {
    Verifier v = {cx, kernel, NEW_ARRAY(cx, bool, kernel->inst_count)};
    verify_region(&v, kernel->body);
}
