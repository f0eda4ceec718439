#include "ir/graph.h"
#include "ir/kernel/kir.h"

#include <string.h>

static void print_region(Text *text, const KirRegion *region, int indent, bool named);

/* A name begins with the parameter's number. */
static void print_name(Text *text, const KirParam *param, bool named) {
    text_printf(text, " %.*s", (int)strcspn(param->name, named ? "" : "_"), param->name);
}

static void end_line(Text *text, const char *about) {
    text_printf(text, "%s%s\n", about ? "  # " : "", about ? about : "");
}

static void print_inst(Text *text, const KirInst *inst, int indent, bool named) {
    text_printf(text, "%*s", indent, "");
    if (kir_op_has_value(inst->op)) {
        text_printf(text, "v%u: %s", inst->id, dtype_name(inst->dtype));
        if (inst->lanes > 1) text_printf(text, "x%d", inst->lanes);
        text_add(text, " = ");
    }
    text_add(text, kir_op_info(inst->op)->name);
    if (inst->math) text_printf(text, " %s", op_name(inst->math));
    if (inst->param) print_name(text, inst->param, named);
    if (inst->param && inst->param->row) text_printf(text, "[v%u]", inst->param->row->id);
    if (inst->into) {
        text_add(text, " into");
        print_name(text, inst->into, named);
        text_printf(text, ", %d lanes,", inst->lanes);
    }
    if (inst->op == KIR_CONSTANT || inst->op == KIR_SHUFFLE || inst->op == KIR_EXTRACT ||
        inst->op == KIR_FAULT || inst->op == KIR_SEND || inst->op == KIR_RECEIVE) {
        text_add(text, " ");
        scalar_print(text, inst->op == KIR_CONSTANT ? inst->dtype : DTYPE_I64, inst->constant);
    }
    bool is_access = kir_op_is_access(inst->op);
    for (int i = 0; i < KIR_MAX_ARITY; i++)
        if (inst->args[i])
            text_printf(text, "%s %sv%u", i ? "," : "", is_access && i == 1 ? "if " : "",
                        inst->args[i]->id);
    if (is_access && inst->args[0] &&
        (inst->lanes > inst->args[0]->lanes || inst->alignment < dtype_bytes(inst->dtype)))
        text_printf(text, ", align %d", inst->alignment);
    if (inst->streaming) text_add(text, ", streaming");
    if (inst->rolled) text_add(text, ", rolled");
    if (inst->body) text_add(text, " {");
    end_line(text, !named ? NULL : inst->about ? inst->about : inst->name);
    if (!inst->body) return;
    print_region(text, inst->body, indent + 2, named);
    if (inst->otherwise) {
        text_printf(text, "%*s} else {\n", indent, "");
        print_region(text, inst->otherwise, indent + 2, named);
    }
    text_printf(text, "%*s}\n", indent, "");
}

static void print_region(Text *text, const KirRegion *region, int indent, bool named) {
    FOR_EACH (inst, region->insts) print_inst(text, *inst, indent, named);
}

static void print_param(Text *text, const KirParam *param, bool named) {
    text_add(text, param->kind == PARAM_SHARED ? "  shared" : "  param");
    print_name(text, param, named);
    text_printf(text, ": %s%s%s", param->read_only ? "read-only " : "", dtype_name(param->dtype),
                param_is_address(param) ? "*" : "");
    if (param->kind == PARAM_SHARED) text_printf(text, "[%u]", param->index);
    if (param->kind == PARAM_MAP) text_add(text, " map");
    if (param->rows) text_printf(text, "[%u]", param->rows);
    end_line(text, named ? param->about : NULL);
}

static void print_kernel(Text *text, const KirKernel *kernel, bool named) {
    text_printf(text, "kernel %s, %d thread%s to a block", named ? kernel->name : "",
                kernel->threads, kernel->threads == 1 ? "" : "s");
    if (kernel->cluster > 1) text_printf(text, ", %d blocks to a cluster", kernel->cluster);
    if (kernel->resident) text_printf(text, ", %d resident", kernel->resident);
    text_add(text, " {\n");
    FOR_EACH (param, kernel->params) print_param(text, *param, named);
    FOR_EACH (param, kernel->shared) print_param(text, *param, named);
    print_region(text, kernel->body, 2, named);
    if (kernel->call) text_printf(text, "  %s\n", kernel->call);
    text_add(text, "}\n");
}

void kir_print(Text *text, const KirModule *module) {
    FOR_EACH (kernel, module->kernels) print_kernel(text, *kernel, true);
}

void kir_print_code(Text *text, const KirKernel *kernel) { print_kernel(text, kernel, false); }
