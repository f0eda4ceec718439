/* reach_unaligned: lets kernels reach, in place, arguments that are not aligned to their elements.
 * A CPU loads and stores at any address, so its code only promises no alignment. A GPU takes a byte
 * at a time.
 *
 * Requires: FORM_LOWERED.
 * Leaves: the same. Each access stays where it was, in the same thread, so no race arises. */
#include "ir/kernel/kir_build.h"
#include "passes/passes.h"

static bool is_unaligned(const Plan *plan, const KirParam *param) {
    for (uint32_t row = 0; param->kind == PARAM_BUFFER && row < param_count(param); row++)
        if (misalignment(plan, plan->buffers.items[param_entry(param, row)->index])) return true;
    return false;
}

/* Where each lane's element begins, in bytes. */
static KirInst *first_bytes(KirBuilder *b, const KirInst *access) {
    KirInst *index = access->args[0];
    if (index->dtype == DTYPE_U32) index = kir_convert(b, index, DTYPE_I32);
    index = kir_convert(b, index, DTYPE_U64);
    if (index->lanes < access->lanes)
        index = kir_binary(b, KIR_ADD, index,
                           kir_emit(b, (KirInst){KIR_LANE, DTYPE_U64, .lanes = access->lanes}));
    return kir_with(b, KIR_MUL, index, dtype_bytes(access->dtype));
}

/* Loads that byte of each element, unless there is one to store. */
static KirInst *access_byte(KirBuilder *b, const KirInst *access, int byte, KirInst *stored) {
    KirInst *index = kir_with(b, KIR_ADD, first_bytes(b, access), byte);
    KirInst *mask = kir_splat(b, access->args[1], access->lanes);
    return kir_emit(b, (KirInst){stored ? KIR_STORE : KIR_LOAD, DTYPE_U8, access->lanes,
                                 .args = {index, mask, stored}, .alignment = 1,
                                 .param = access->param});
}

static KirInst *load_bytes(KirBuilder *b, const KirInst *access) {
    int byte = dtype_bytes(access->dtype) - 1;
    KirInst *bits = kir_convert(b, access_byte(b, access, byte, NULL), unsigned_dtype(byte + 1));
    while (byte-- > 0) {
        KirInst *low = kir_convert(b, access_byte(b, access, byte, NULL), bits->dtype);
        bits = kir_binary(b, KIR_OR, kir_with(b, KIR_SHL, bits, 8), low);
    }
    return kir_bitcast(b, bits, access->dtype);
}

static void store_bytes(KirBuilder *b, const KirInst *store) {
    KirInst *bits = kir_bitcast(b, store->args[2], unsigned_dtype(dtype_bytes(store->dtype)));
    for (int byte = 0; byte < dtype_bytes(store->dtype); byte++) {
        if (byte > 0) bits = kir_with(b, KIR_SHR, bits, 8);
        access_byte(b, store, byte, kir_convert(b, bits, DTYPE_U8));
    }
}

/* Appends what stands for the access. A prefetch is only a hint, and goes. */
static void split_access(KirBuilder *b, KirInst *access) {
    KirRegion *region = b->region;
    uint32_t first = region->insts.count;
    if (access->op == KIR_STORE) store_bytes(b, access);
    if (access->op == KIR_FETCH)
        kir_emit(b, (KirInst){KIR_STORE, access->dtype, access->lanes,
                              .args = {access->args[2], access->args[1], load_bytes(b, access)},
                              .alignment = dtype_bytes(access->dtype), .param = access->into});
    if (access->op == KIR_LOAD) { /* its users must find the value where the load was */
        *access = *kir_name(load_bytes(b, access), access->name);
        region->insts.items[region->insts.count - 1] = access;
    }
    for (uint32_t i = first; i < region->insts.count; i++)
        region->insts.items[i]->id = b->kernel->inst_count++;
}

/* Builds the region anew, as one that nothing moves out of. */
static void rewrite_region(const Plan *plan, KirKernel *kernel, KirRegion *region) {
    const KirRegion old = *region;
    *region = (KirRegion){0};
    FOR_EACH (entry, old.insts) {
        KirInst *inst = *entry;
        bool unaligned = kir_op_is_access(inst->op) && is_unaligned(plan, inst->param);
        inst->region = region;
        if (inst->body) rewrite_region(plan, kernel, inst->body);
        if (inst->otherwise) rewrite_region(plan, kernel, inst->otherwise);
        if (unaligned && plan->target.gpu) {
            split_access(&(KirBuilder){plan->cx, kernel, .region = region}, inst);
            continue;
        }
        if (unaligned) inst->alignment = 1;
        if (unaligned) inst->streaming = false;
        VEC_PUSH(plan->cx, region->insts, inst);
    }
}

void reach_unaligned(Plan *plan) {
    FOR_EACH (kernel, plan->module.kernels) {
        bool any = false;
        FOR_EACH (param, (*kernel)->params) {
            if (!is_unaligned(plan, *param)) continue;
            any = true;
            if (plan->target.gpu) (*param)->dtype = DTYPE_U8;
        }
        if (!any) continue;
        REQUIRE(plan->cx, !(*kernel)->call);
        rewrite_region(plan, *kernel, (*kernel)->body);
        kir_verify(plan->cx, *kernel);
    }
}
