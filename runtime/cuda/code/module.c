/* Targets by name, and the CUDA text of a module on its way to the compiler. */
#include "codegen/cuda.h"
#include "runtime/cuda/code/compile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST_ACCESS = 16 };

/* 90 for sm_90a, and 0 for a name of another form. */
static long arch_number(const char *arch) {
    if (strncmp(arch, "sm_", strlen("sm_")) != 0) return 0;
    const char *number = arch + strlen("sm_");
    size_t digits = strspn(number, "0123456789");
    const char *suffix = number + digits;
    if (digits < 2 || digits > 3 || number[0] == '0') return 0;
    if (suffix[0] && strcmp(suffix, "a") != 0 && strcmp(suffix, "f") != 0) return 0;
    return strtol(number, NULL, 10);
}

fw_status cuda_target_for_arch(const char *arch, Target *target, fw_error *error) {
    long number = arch_number(arch);
    if (number == 0)
        return FAILURE(error, FW_ERR_INVALID,
                       "'%s' is not a GPU architecture, like sm_80, sm_90a or sm_100a", arch);
    if (number < OLDEST_ARCH)
        return FAILURE(error, FW_ERR_INVALID, "%s is too old: Fusewire needs sm_%d or later", arch,
                       OLDEST_ARCH);
    memset(target, 0, sizeof *target);
    target->gpu = true;
    snprintf(target->arch, sizeof target->arch, "%s", arch);
    target->multiprocessors = H100_MULTIPROCESSORS;
    bool is_large = number == 90 || number == 100 || number == 103;
    target->shared_bytes = (is_large ? 227 : number == 80 || number == 87 ? 163 : 99) * 1024;
    target->cluster = number >= 90 ? 8 : 1;
    target->vector_bytes = WIDEST_ACCESS;
    target->tmem_trusted = true;
    return FW_OK;
}

typedef struct {
    Context cx;
    const KirModule *module;
    char *source;
} Printing;

static void print_module(void *argument) {
    Printing *printing = argument;
    FOR_EACH (kernel, printing->module->kernels) {
        /* The launches of a call share one counter. */
        int counters = 0;
        FOR_EACH (param, (*kernel)->params) counters += (*param)->kind == PARAM_COUNTER;
        REQUIRE(&printing->cx, counters <= 1);
    }
    Text text = {.cx = &printing->cx};
    cuda_print(&text, printing->module);
    printing->source = text_export(&text);
}

fw_status compile_module(const KirModule *module, const char *arch, Product product, Blob *result,
                         char **source, fw_error *error) {
    Printing printing = {.module = module};
    fw_status status = context_protect(&printing.cx, error, print_module, &printing);
    context_release(&printing.cx);
    if (status == FW_OK) status = compile_source(printing.source, arch, product, result, error);
    if (status == FW_OK && source)
        *source = printing.source;
    else
        free(printing.source);
    return status;
}

fw_status cuda_emit_ptx(const KirModule *module, const Target *target, char **ptx,
                        fw_error *error) {
    Blob result;
    TRY(compile_module(module, target->arch, PRODUCT_PTX, &result, NULL, error));
    *ptx = result.bytes;
    return FW_OK;
}
