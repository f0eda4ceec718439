#include "codegen/llvm/translate.h"

#include "codegen/llvm/values.h"

#include <llvm-c/Analysis.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Emitter e;
    const KirKernel *kernel;
    LLVMValueRef function;
    LLVMValueRef *values; /* by instruction id */
    LLVMValueRef *shared; /* by position */
    fw_error *error;
} Translator;

/* Control flow */

static LLVMBasicBlockRef new_block(const Translator *t, const char *name) {
    return LLVMAppendBasicBlockInContext(t->e.context, t->function, name);
}

static LLVMBasicBlockRef current_block(const Translator *t) {
    return LLVMGetInsertBlock(t->e.builder);
}

/* Blocks are made before they are filled; moving each as it begins keeps the listing in order. */
static void enter_block(const Translator *t, LLVMBasicBlockRef block) {
    LLVMMoveBasicBlockAfter(block, current_block(t));
    LLVMPositionBuilderAtEnd(t->e.builder, block);
}

static void fall_into(const Translator *t, LLVMBasicBlockRef block) {
    LLVMBuildBr(t->e.builder, block);
    enter_block(t, block);
}

/* Goes on in a block that runs if `condition` holds, and returns the one that runs if not. */
static LLVMBasicBlockRef branch(const Translator *t, LLVMValueRef condition) {
    LLVMBasicBlockRef taken = new_block(t, "then"), skipped = new_block(t, "else");
    LLVMBuildCondBr(t->e.builder, condition, taken, skipped);
    enter_block(t, taken);
    return skipped;
}

static void add_incoming(LLVMValueRef phi, LLVMValueRef value, LLVMBasicBlockRef from) {
    LLVMAddIncoming(phi, &value, &from, 1);
}

typedef struct {
    LLVMValueRef index;
    LLVMBasicBlockRef head, exit;
} Loop;

static Loop begin_loop(const Translator *t, LLVMValueRef begin, LLVMValueRef end) {
    LLVMBasicBlockRef before = current_block(t);
    Loop loop = {.head = new_block(t, "loop")};
    fall_into(t, loop.head);
    loop.index = LLVMBuildPhi(t->e.builder, LLVMTypeOf(begin), "i");
    add_incoming(loop.index, begin, before);
    loop.exit = branch(t, LLVMBuildICmp(t->e.builder, LLVMIntULT, loop.index, end, ""));
    return loop;
}

static void end_loop(const Translator *t, const Loop *loop, LLVMValueRef step) {
    add_incoming(loop->index, LLVMBuildAdd(t->e.builder, loop->index, step, ""), current_block(t));
    LLVMBuildBr(t->e.builder, loop->head);
    enter_block(t, loop->exit);
}

/* Memory */

/* In the entry block, so that a loop does not grow the stack. */
static LLVMValueRef stack_slot(const Translator *t, LLVMTypeRef type, const char *name) {
    LLVMBasicBlockRef resume = current_block(t), entry = LLVMGetEntryBasicBlock(t->function);
    LLVMPositionBuilder(t->e.builder, entry, LLVMGetFirstInstruction(entry));
    LLVMValueRef slot = LLVMBuildAlloca(t->e.builder, type, name);
    LLVMPositionBuilderAtEnd(t->e.builder, resume);
    return slot;
}

static LLVMTypeRef pointer_type(const Emitter *e) {
    return LLVMPointerTypeInContext(e->context, 0);
}

static LLVMTypeRef param_type(const Emitter *e, const KirParam *param) {
    return param_is_address(param) ? pointer_type(e) : value_type(e, param->dtype, 1);
}

/* A table is passed by its address. */
static LLVMValueRef table_entry(const Translator *t, const KirParam *table, LLVMValueRef row) {
    LLVMTypeRef type = param_type(&t->e, table);
    LLVMValueRef address =
        LLVMBuildGEP2(t->e.builder, type, LLVMGetParam(t->function, table->position), &row, 1, "");
    return LLVMBuildLoad2(t->e.builder, type, address, "");
}

static LLVMValueRef param_value(const Translator *t, const KirParam *param) {
    if (param->row) return table_entry(t, param, t->values[param->row->id]);
    return param->kind == PARAM_SHARED ? t->shared[param->position]
                                       : LLVMGetParam(t->function, param->position);
}

/* Not `inbounds`: the index of a masked-off lane may be anything. */
static LLVMValueRef element_address(const Translator *t, const KirInst *inst, LLVMValueRef index) {
    return LLVMBuildGEP2(t->e.builder, value_type(&t->e, inst->dtype, 1),
                         param_value(t, inst->param), &index, 1, "");
}

/* An access whose index has several lanes. `stored` is NULL for a load. */
static LLVMValueRef access_lanes(const Translator *t, const KirInst *inst, LLVMValueRef index,
                                 LLVMValueRef mask, LLVMValueRef stored) {
    const Emitter *e = &t->e;
    LLVMValueRef addresses = element_address(t, inst, index);
    LLVMValueRef alignment = integer_constant(e, DTYPE_U32, 1, inst->alignment);
    LLVMTypeRef types[] = {value_type(e, inst->dtype, inst->lanes), LLVMTypeOf(addresses)};
    if (!mask) mask = integer_constant(e, DTYPE_BOOL, inst->lanes, true);
    if (stored)
        return call_intrinsic(e, "llvm.masked.scatter", types, 2,
                              (LLVMValueRef[]){stored, addresses, alignment, mask}, 4);
    return call_intrinsic(e, "llvm.masked.gather", types, 2,
                          (LLVMValueRef[]){addresses, alignment, mask, LLVMConstNull(types[0])}, 4);
}

static LLVMValueRef access_run(const Translator *t, const KirInst *inst, LLVMValueRef index,
                               LLVMValueRef stored) {
    LLVMValueRef address = element_address(t, inst, index);
    LLVMTypeRef type = value_type(&t->e, inst->dtype, inst->lanes);
    if (inst->math)
        return LLVMBuildAtomicRMW(
            t->e.builder, inst->math == OP_MAX ? LLVMAtomicRMWBinOpMax : LLVMAtomicRMWBinOpXchg,
            address, stored, LLVMAtomicOrderingMonotonic, false);
    LLVMValueRef access = stored ? LLVMBuildStore(t->e.builder, stored, address)
                                 : LLVMBuildLoad2(t->e.builder, type, address, "");
    LLVMSetAlignment(access, inst->alignment);
    if (inst->streaming) {
        LLVMContextRef context = t->e.context;
        LLVMMetadataRef one = LLVMValueAsMetadata(integer_constant(&t->e, DTYPE_U32, 1, 1));
        LLVMSetMetadata(access,
                        LLVMGetMDKindIDInContext(context, "nontemporal", strlen("nontemporal")),
                        LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, &one, 1)));
    }
    return access;
}

/* A run whose mask has several lanes. */
static LLVMValueRef access_part_of_run(const Translator *t, const KirInst *inst, LLVMValueRef index,
                                       LLVMValueRef mask, LLVMValueRef stored) {
    const Emitter *e = &t->e;
    LLVMValueRef address = element_address(t, inst, index);
    LLVMValueRef alignment = integer_constant(e, DTYPE_U32, 1, inst->alignment);
    LLVMTypeRef types[] = {value_type(e, inst->dtype, inst->lanes), LLVMTypeOf(address)};
    if (stored)
        return call_intrinsic(e, "llvm.masked.store", types, 2,
                              (LLVMValueRef[]){stored, address, alignment, mask}, 4);
    return call_intrinsic(e, "llvm.masked.load", types, 2,
                          (LLVMValueRef[]){address, alignment, mask, LLVMConstNull(types[0])}, 4);
}

static LLVMValueRef emit_access(const Translator *t, const KirInst *inst, LLVMValueRef index,
                                LLVMValueRef mask, LLVMValueRef stored) {
    if (inst->args[0]->lanes > 1) return access_lanes(t, inst, index, mask, stored);
    if (!mask) return access_run(t, inst, index, stored);
    /* A whole run is far quicker than one with a full mask. */
    bool by_lane = inst->args[1]->lanes > 1;
    LLVMTypeRef type = LLVMTypeOf(mask);
    LLVMValueRef whole =
        by_lane ? call_intrinsic(&t->e, "llvm.vector.reduce.and", &type, 1, &mask, 1) : mask;
    LLVMBasicBlockRef otherwise = branch(t, whole), inside = current_block(t),
                      after = new_block(t, "end");
    LLVMValueRef access = access_run(t, inst, index, stored);
    LLVMBuildBr(t->e.builder, after);
    enter_block(t, otherwise);
    LLVMValueRef part = by_lane ? access_part_of_run(t, inst, index, mask, stored) : NULL;
    fall_into(t, after);
    if (stored) return access;
    LLVMValueRef loaded = LLVMBuildPhi(t->e.builder, LLVMTypeOf(access), "");
    add_incoming(loaded, access, inside);
    add_incoming(loaded, part ? part : LLVMConstNull(LLVMTypeOf(access)), otherwise);
    return loaded;
}

static LLVMValueRef emit_arrive(const Translator *t, const KirInst *inst, LLVMValueRef arrivals,
                                LLVMValueRef word) {
    LLVMBuilderRef builder = t->e.builder;
    LLVMValueRef last =
        LLVMBuildSub(builder, arrivals, integer_constant(&t->e, DTYPE_U32, 1, 1), "");
    LLVMValueRef counter =
        LLVMBuildGEP2(builder, LLVMTypeOf(word), param_value(t, inst->param), &word, 1, "");
    LLVMValueRef earlier = LLVMBuildAtomicRMW(builder, LLVMAtomicRMWBinOpUIncWrap, counter, last,
                                              LLVMAtomicOrderingAcquireRelease, false);
    return LLVMBuildICmp(builder, LLVMIntEQ, earlier, last, "");
}

static LLVMValueRef fault_field(const Translator *t, const KirInst *inst, size_t offset) {
    LLVMValueRef bytes = integer_constant(&t->e, DTYPE_U64, 1, offset);
    return LLVMBuildGEP2(t->e.builder, value_type(&t->e, DTYPE_U8, 1), param_value(t, inst->param),
                         &bytes, 1, "");
}

/* Whether the record has no op, or a later one. */
static LLVMValueRef takes_record(const Translator *t, const KirInst *inst) {
    LLVMBuilderRef builder = t->e.builder;
    LLVMValueRef op = integer_constant(&t->e, DTYPE_U32, 1, inst->constant.i);
    LLVMValueRef held =
        LLVMBuildLoad2(builder, LLVMTypeOf(op), fault_field(t, inst, offsetof(IndexFault, op)), "");
    LLVMSetOrdering(held, LLVMAtomicOrderingMonotonic);
    held = LLVMBuildSub(builder, held, integer_constant(&t->e, DTYPE_U32, 1, 1), "");
    return LLVMBuildICmp(builder, LLVMIntUGE, held, op, "");
}

static LLVMValueRef first_lane_where(const Translator *t, LLVMValueRef mask, LLVMValueRef vector) {
    LLVMBuilderRef builder = t->e.builder;
    LLVMTypeRef type = LLVMIntTypeInContext(t->e.context, LLVMGetVectorSize(LLVMTypeOf(mask)));
    LLVMValueRef args[] = {LLVMBuildBitCast(builder, mask, type, ""),
                           integer_constant(&t->e, DTYPE_BOOL, 1, 0)};
    return LLVMBuildExtractElement(builder, vector,
                                   call_intrinsic(&t->e, "llvm.cttz", &type, 1, args, 2), "");
}

static LLVMValueRef emit_fault(const Translator *t, const KirInst *inst, LLVMValueRef faulty,
                               LLVMValueRef index, LLVMValueRef extent) {
    const Emitter *e = &t->e;
    LLVMBuilderRef builder = e->builder;
    LLVMTypeRef type = LLVMTypeOf(faulty);
    LLVMValueRef args[] = {
        inst->lanes > 1 ? call_intrinsic(e, "llvm.vector.reduce.or", &type, 1, &faulty, 1) : faulty,
        integer_constant(e, DTYPE_BOOL, 1, 0)};
    type = LLVMTypeOf(args[0]);
    LLVMBasicBlockRef after = branch(t, call_intrinsic(e, "llvm.expect", &type, 1, args, 2));
    if (inst->lanes > 1) index = first_lane_where(t, faulty, index);

    LLVMBasicBlockRef retry = new_block(t, "claim"), claim = new_block(t, "lock"),
                      locked = new_block(t, "locked");
    fall_into(t, retry);
    LLVMBuildCondBr(builder, takes_record(t, inst), claim, after);
    enter_block(t, claim);
    LLVMValueRef lock = fault_field(t, inst, offsetof(IndexFault, claims));
    LLVMValueRef was_locked =
        LLVMBuildAtomicRMW(builder, LLVMAtomicRMWBinOpXchg, lock,
                           integer_constant(e, DTYPE_U32, 1, 1), LLVMAtomicOrderingAcquire, false);
    LLVMBuildCondBr(builder, LLVMBuildIsNull(builder, was_locked, ""), locked, retry);
    enter_block(t, locked);

    LLVMBasicBlockRef unlock = branch(t, takes_record(t, inst));
    LLVMBuildStore(builder, index, fault_field(t, inst, offsetof(IndexFault, index)));
    LLVMBuildStore(builder, extent, fault_field(t, inst, offsetof(IndexFault, extent)));
    LLVMSetOrdering(LLVMBuildStore(builder, integer_constant(e, DTYPE_U32, 1, inst->constant.i),
                                   fault_field(t, inst, offsetof(IndexFault, op))),
                    LLVMAtomicOrderingMonotonic);
    fall_into(t, unlock);
    LLVMValueRef release = LLVMBuildStore(builder, integer_constant(e, DTYPE_U32, 1, 0), lock);
    LLVMSetOrdering(release, LLVMAtomicOrderingRelease);
    fall_into(t, after);
    return release;
}

/* Instructions */

static fw_status emit_region(const Translator *t, const KirRegion *region);

static fw_status emit_if(const Translator *t, const KirInst *inst, LLVMValueRef condition) {
    LLVMBasicBlockRef after = branch(t, condition);
    TRY(emit_region(t, inst->body));
    if (inst->otherwise) {
        LLVMBasicBlockRef otherwise = after;
        after = new_block(t, "end");
        LLVMBuildBr(t->e.builder, after);
        enter_block(t, otherwise);
        TRY(emit_region(t, inst->otherwise));
    }
    fall_into(t, after);
    return FW_OK;
}

static fw_status emit_loop(const Translator *t, const KirInst *inst, LLVMValueRef begin,
                           LLVMValueRef end, LLVMValueRef step) {
    Loop loop = begin_loop(t, begin, end);
    t->values[inst->id] = loop.index;
    TRY(emit_region(t, inst->body));
    end_loop(t, &loop, step);
    return FW_OK;
}

static LLVMValueRef operand(const Translator *t, const KirInst *inst, int position) {
    return inst->args[position] ? t->values[inst->args[position]->id] : NULL;
}

static LLVMValueRef arithmetic(const Translator *t, const KirInst *inst, LLVMOpcode on_unsigned,
                               LLVMOpcode on_signed, LLVMOpcode on_floats) {
    LLVMOpcode opcode = dtype_is(inst->dtype, CLASS_FLOAT)    ? on_floats
                        : dtype_is(inst->dtype, CLASS_SIGNED) ? on_signed
                                                              : on_unsigned;
    return LLVMBuildBinOp(t->e.builder, opcode, operand(t, inst, 0), operand(t, inst, 1), "");
}

static LLVMValueRef compare(const Translator *t, const KirInst *inst, LLVMIntPredicate on_unsigned,
                            LLVMIntPredicate on_signed, LLVMRealPredicate on_floats) {
    DType dtype = inst->args[0]->dtype;
    LLVMValueRef a = operand(t, inst, 0), b = operand(t, inst, 1);
    if (dtype_is(dtype, CLASS_FLOAT)) return LLVMBuildFCmp(t->e.builder, on_floats, a, b, "");
    return LLVMBuildICmp(t->e.builder, dtype_is(dtype, CLASS_SIGNED) ? on_signed : on_unsigned, a,
                         b, "");
}

static LLVMValueRef emit_extract(const Translator *t, const KirInst *inst, LLVMValueRef vector) {
    LLVMValueRef lanes = sequence_constant(&t->e, DTYPE_U32, inst->lanes, (int)inst->constant.i, 1);
    if (inst->lanes == 1) return LLVMBuildExtractElement(t->e.builder, vector, lanes, "");
    return LLVMBuildShuffleVector(t->e.builder, vector, vector, lanes, "");
}

static fw_status emit_inst(const Translator *t, const KirInst *inst) {
    const Emitter *e = &t->e;
    LLVMBuilderRef builder = e->builder;
    LLVMValueRef a = operand(t, inst, 0), b = operand(t, inst, 1), c = operand(t, inst, 2);
    DType dtype = inst->dtype;
    int lanes = inst->lanes;
    LLVMValueRef value = NULL;
    switch (inst->op) {
    case KIR_CONSTANT:
        value = dtype_is(dtype, CLASS_WIDE_FLOAT)
                    ? float_constant(e, dtype, lanes, inst->constant.f)
                    : integer_constant(e, dtype, lanes, inst->constant.i);
        break;
    case KIR_PARAM: value = param_value(t, inst->param); break;
    case KIR_ENTRY: value = table_entry(t, inst->param, a); break;
    case KIR_BLOCK:
        value = LLVMBuildTrunc(builder, LLVMGetLastParam(t->function), value_type(e, dtype, 1), "");
        break;
    case KIR_THREAD: value = integer_constant(e, dtype, lanes, 0); break;
    case KIR_LANE: value = sequence_constant(e, dtype, lanes, 0, 1); break;
    case KIR_SPLAT: value = emit_splat(e, a, lanes); break;
    case KIR_REVERSE: value = emit_reverse(e, a, lanes); break;
    case KIR_ADD: value = arithmetic(t, inst, LLVMAdd, LLVMAdd, LLVMFAdd); break;
    case KIR_SUB: value = arithmetic(t, inst, LLVMSub, LLVMSub, LLVMFSub); break;
    case KIR_MUL: value = arithmetic(t, inst, LLVMMul, LLVMMul, LLVMFMul); break;
    case KIR_DIV: value = arithmetic(t, inst, LLVMUDiv, LLVMSDiv, LLVMFDiv); break;
    case KIR_REM: value = arithmetic(t, inst, LLVMURem, LLVMSRem, LLVMFRem); break;
    case KIR_MULHI: value = emit_high_product(e, lanes, a, b); break;
    case KIR_NEG: value = LLVMBuildFNeg(builder, a, ""); break;
    case KIR_MIN:
    case KIR_MAX: value = emit_extreme(e, inst, a, b); break;
    case KIR_AND: value = LLVMBuildAnd(builder, a, b, ""); break;
    case KIR_OR: value = LLVMBuildOr(builder, a, b, ""); break;
    case KIR_XOR: value = LLVMBuildXor(builder, a, b, ""); break;
    case KIR_NOT: value = LLVMBuildNot(builder, a, ""); break;
    case KIR_SHL: value = LLVMBuildShl(builder, a, b, ""); break;
    case KIR_SHR:
        value = (dtype_is(dtype, CLASS_SIGNED) ? LLVMBuildAShr : LLVMBuildLShr)(builder, a, b, "");
        break;
    case KIR_EQ: value = compare(t, inst, LLVMIntEQ, LLVMIntEQ, LLVMRealOEQ); break;
    case KIR_NE: value = compare(t, inst, LLVMIntNE, LLVMIntNE, LLVMRealUNE); break;
    case KIR_LT: value = compare(t, inst, LLVMIntULT, LLVMIntSLT, LLVMRealOLT); break;
    case KIR_LE: value = compare(t, inst, LLVMIntULE, LLVMIntSLE, LLVMRealOLE); break;
    case KIR_SELECT: value = LLVMBuildSelect(builder, a, b, c, ""); break;
    case KIR_CONVERT: value = emit_convert(e, inst, a); break;
    case KIR_BITCAST: value = LLVMBuildBitCast(builder, a, value_type(e, dtype, lanes), ""); break;
    case KIR_MATH: value = emit_math(e, inst, a, b); break;
    case KIR_LOAD:
    case KIR_STORE: value = emit_access(t, inst, a, b, c); break;
    case KIR_VARIABLE:
        value = stack_slot(t, LLVMTypeOf(a), "variable");
        LLVMBuildStore(builder, a, value);
        break;
    case KIR_GET: value = LLVMBuildLoad2(builder, LLVMGetAllocatedType(a), a, ""); break;
    case KIR_SET: value = LLVMBuildStore(builder, b, a); break;
    case KIR_IF: return emit_if(t, inst, a);
    case KIR_LOOP: return emit_loop(t, inst, a, b, c);
    case KIR_EXTRACT: value = emit_extract(t, inst, a); break;
    case KIR_CONCAT: value = emit_concat(e, a, b, lanes); break;
    case KIR_PREFETCH:
    case KIR_FETCH:
    case KIR_AWAIT:
    case KIR_SEND:
    case KIR_MAILBOXES:
    case KIR_RECEIVE:
    case KIR_SHUFFLE:
    case KIR_BLOCKS:
    case KIR_GRID_BARRIER: break;
    case KIR_FAULT: value = emit_fault(t, inst, a, b, c); break;
    case KIR_BARRIER: return FW_OK;
    case KIR_BARRIER_ANY: value = a; break;
    case KIR_ARRIVE: value = emit_arrive(t, inst, a, b); break;
    }
    if (!value)
        return FAILURE(t->error, FW_ERR_INTERNAL, "%s: this %s on %s cannot run on a CPU",
                       t->kernel->name, kir_op_info(inst->op)->name, dtype_name(dtype));
    t->values[inst->id] = value;
    return FW_OK;
}

static fw_status emit_region(const Translator *t, const KirRegion *region) {
    for (uint32_t i = 0; i < region->insts.count; i++) TRY(emit_inst(t, region->insts.items[i]));
    return FW_OK;
}

/* Functions */

static void begin_function(Translator *t, const char *name, LLVMTypeRef *params, unsigned count) {
    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(t->e.context), params, count, false);
    t->function = LLVMAddFunction(t->e.module, name, type);
    add_attribute(&t->e, t->function, LLVMAttributeFunctionIndex, "nounwind");
    /* A frame of tiles could otherwise step over a small stack's guard page, into other memory. */
    static const char key[] = "probe-stack", value[] = "inline-asm";
    LLVMAddAttributeAtIndex(
        t->function, LLVMAttributeFunctionIndex,
        LLVMCreateStringAttribute(t->e.context, key, sizeof key - 1, value, sizeof value - 1));
    LLVMPositionBuilderAtEnd(t->e.builder, new_block(t, "entry"));
}

static LLVMValueRef name_param(const Translator *t, unsigned position, const char *name) {
    LLVMValueRef param = LLVMGetParam(t->function, position);
    LLVMSetValueName2(param, name, strlen(name));
    return param;
}

/* Takes the kernel's parameters and then the block's number. `types` has room for those. */
static fw_status emit_block_function(Translator *t, LLVMTypeRef *types) {
    const KirKernel *kernel = t->kernel;
    unsigned count = kernel->params.count;
    for (unsigned i = 0; i < count; i++) {
        const KirParam *param = kernel->params.items[i];
        types[i] = param->rows ? pointer_type(&t->e) : param_type(&t->e, param);
    }
    types[count] = value_type(&t->e, DTYPE_U64, 1);
    begin_function(t, "one.block", types, count + 1);
    LLVMSetLinkage(t->function, LLVMPrivateLinkage);
    for (unsigned i = 0; i < count; i++) {
        const KirParam *param = kernel->params.items[i];
        name_param(t, i, param->name);
        if (param->rows || (param->kind == PARAM_BUFFER && param->read_only))
            add_attribute(&t->e, t->function, i + 1, "noalias");
    }
    name_param(t, count, "block");
    for (unsigned i = 0; i < kernel->shared.count; i++) {
        const KirParam *array = kernel->shared.items[i];
        LLVMTypeRef type = LLVMArrayType2(value_type(&t->e, array->dtype, 1), array->index);
        t->shared[i] = stack_slot(t, type, array->name);
        LLVMSetAlignment(t->shared[i], 16);
    }
    TRY(emit_region(t, kernel->body));
    LLVMBuildRetVoid(t->e.builder);
    return FW_OK;
}

static bool has_streaming_store(const KirRegion *region) {
    for (uint32_t i = 0; region && i < region->insts.count; i++) {
        const KirInst *inst = region->insts.items[i];
        if (inst->streaming || has_streaming_store(inst->body) ||
            has_streaming_store(inst->otherwise))
            return true;
    }
    return false;
}

/* `args` has room for the block function's. A narrow value begins its word: hosts are
 * little-endian. */
static void emit_runner(Translator *t, LLVMValueRef *args) {
    const Emitter *e = &t->e;
    LLVMValueRef one_block = t->function;
    LLVMTypeRef word = value_type(e, DTYPE_U64, 1);
    begin_function(t, t->kernel->name, (LLVMTypeRef[]){pointer_type(e), word, word}, 3);
    LLVMValueRef words = name_param(t, 0, "params");
    unsigned count = t->kernel->params.count;
    for (unsigned i = 0; i < count; i++) {
        LLVMValueRef position = integer_constant(e, DTYPE_U64, 1, i);
        LLVMValueRef address = LLVMBuildGEP2(e->builder, word, words, &position, 1, "");
        args[i] = LLVMBuildLoad2(e->builder, LLVMTypeOf(LLVMGetParam(one_block, i)), address,
                                 t->kernel->params.items[i]->name);
    }
    Loop loop = begin_loop(t, name_param(t, 1, "first"), name_param(t, 2, "end"));
    args[count] = loop.index;
    LLVMBuildCall2(e->builder, LLVMGlobalGetValueType(one_block), one_block, args, count + 1, "");
    end_loop(t, &loop, integer_constant(e, DTYPE_U64, 1, 1));
    /* Only a full fence orders streaming stores. */
    if (has_streaming_store(t->kernel->body))
        LLVMBuildFence(e->builder, LLVMAtomicOrderingSequentiallyConsistent, false, "");
    LLVMBuildRetVoid(e->builder);
}

static fw_status translate_kernel(Emitter e, const KirKernel *kernel, fw_error *error) {
    size_t arg_count = (size_t)kernel->params.count + 1;
    LLVMTypeRef *types = calloc(arg_count, sizeof(LLVMTypeRef));
    LLVMValueRef *args =
        calloc(arg_count + kernel->inst_count + kernel->shared.count, sizeof(LLVMValueRef));
    fw_status status;
    if (types && args) {
        Translator t = {.e = e, .kernel = kernel, .values = args + arg_count, .error = error};
        t.shared = t.values + kernel->inst_count;
        status = emit_block_function(&t, types);
        if (status == FW_OK) emit_runner(&t, args);
    } else {
        status = OUT_OF_MEMORY(error);
    }
    free(types);
    free(args);
    return status;
}

fw_status translate_module(const KirModule *module, LLVMModuleRef into, fw_error *error) {
    Emitter e = {.context = LLVMGetModuleContext(into), .module = into};
    e.builder = LLVMCreateBuilderInContext(e.context);
    fw_status status = FW_OK;
    for (uint32_t i = 0; i < module->kernels.count && status == FW_OK; i++)
        status = translate_kernel(e, module->kernels.items[i], error);
    LLVMDisposeBuilder(e.builder);
    TRY(status);

    char *problem = NULL;
    if (LLVMVerifyModule(into, LLVMReturnStatusAction, &problem))
        status = FAILURE(error, FW_ERR_INTERNAL, "LLVM rejects the generated IR: %s", problem);
    LLVMDisposeMessage(problem);
    return status;
}
