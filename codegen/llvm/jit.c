/* Optimises translated kernels for a processor, and links them into this process. Each compilation
 * has an LLVM context and a JIT of its own, so threads share nothing and destroy frees it all. */
#include "codegen/llvm/elementary.h"
#include "codegen/llvm/interface.h"
#include "codegen/llvm/routines.h"
#include "codegen/llvm/translate.h"

#include <llvm-c/LLJIT.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct Jit {
    LLVMOrcLLJITRef orc;
    BlockRunner runners[];
};

/* A module on its way to an object file. */
typedef struct {
    LLVMTargetMachineRef machine;
    LLVMContextRef context;
    LLVMModuleRef module;
    fw_status diagnosed;
    fw_error *error;
} Unit;

static fw_status llvm_failure(fw_error *error, const char *step, char *message) {
    error_record(error, FW_ERR_INTERNAL, "LLVM could not %s: %s", step, message);
    LLVMDisposeMessage(message);
    return FW_ERR_INTERNAL;
}

static fw_status check(LLVMErrorRef failure, const char *step, fw_error *error) {
    if (!failure) return FW_OK;
    char *message = LLVMGetErrorMessage(failure);
    error_record(error, FW_ERR_INTERNAL, "LLVM could not %s: %s", step, message);
    LLVMDisposeErrorMessage(message);
    return FW_ERR_INTERNAL;
}

/* Without a handler LLVM prints a diagnostic, and exits if it is an error. */
static void record_diagnostic(LLVMDiagnosticInfoRef info, void *argument) {
    Unit *unit = argument;
    if (LLVMGetDiagInfoSeverity(info) == LLVMDSError)
        unit->diagnosed = llvm_failure(unit->error, "compile", LLVMGetDiagInfoDescription(info));
}

/* Likewise. The lookup that set off the failed work fails too, and that is reported. */
static void drop_session_error(void *unused, LLVMErrorRef failure) {
    (void)unused;
    LLVMConsumeError(failure);
}

static void register_host_target(void) {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
}

/* The second is AArch64's floating point. */
static bool fuses(const char *features) {
    return strstr(features, "+fma") || strstr(features, "+fp-armv8");
}

static fw_status create_machine(Unit *unit, const char *cpu) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_host_target);
    LLVMTargetRef target;
    char *problem;
    if (LLVMGetTargetFromTriple(LLVM_HOST_TRIPLE, &target, &problem))
        return llvm_failure(unit->error, "target this machine", problem);
    char *host = LLVMGetHostCPUName(), *features = LLVMGetHostCPUFeatures();
    unit->machine =
        LLVMCreateTargetMachine(target, LLVM_HOST_TRIPLE, cpu ? cpu : host, cpu ? "" : features,
                                LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall);
    if (!cpu && fuses(features)) allow_fused_arithmetic(unit->module);
    LLVMDisposeMessage(host);
    LLVMDisposeMessage(features);
    return FW_OK;
}

/* Whatever it returns, close_unit follows. */
static fw_status open_unit(Unit *unit, const KirModule *module, const char *cpu, fw_error *error) {
    *unit = (Unit){.context = LLVMContextCreate(), .error = error};
    LLVMContextSetDiagnosticHandler(unit->context, record_diagnostic, unit);
    unit->module = LLVMModuleCreateWithNameInContext("fusewire", unit->context);
    TRY(create_machine(unit, cpu));
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(unit->machine);
    LLVMSetModuleDataLayout(unit->module, layout);
    LLVMDisposeTargetData(layout);
    LLVMSetTarget(unit->module, LLVM_HOST_TRIPLE);
    return translate_module(module, unit->module, error);
}

static void close_unit(Unit *unit) {
    LLVMDisposeModule(unit->module);
    LLVMContextDispose(unit->context);
    if (unit->machine) LLVMDisposeTargetMachine(unit->machine);
}

static fw_status optimise(Unit *unit) {
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef failure = LLVMRunPasses(unit->module, "default<O2>", unit->machine, options);
    LLVMDisposePassBuilderOptions(options);
    return check(failure, "optimise", unit->error);
}

static fw_status define_routines(LLVMOrcLLJITRef orc, fw_error *error) {
    size_t count = routine_count();
    LLVMOrcCSymbolMapPair *symbols = calloc(count, sizeof *symbols);
    if (!symbols) return OUT_OF_MEMORY(error);
    for (size_t i = 0; i < count; i++) {
        const Routine *routine = routine_at(i);
        symbols[i].Name = LLVMOrcLLJITMangleAndIntern(orc, routine->symbol);
        symbols[i].Sym.Address = (uintptr_t)routine->address;
        symbols[i].Sym.Flags.GenericFlags = LLVMJITSymbolGenericFlagsCallable;
    }
    LLVMOrcMaterializationUnitRef definitions = LLVMOrcAbsoluteSymbols(symbols, count);
    free(symbols);
    LLVMErrorRef failure = LLVMOrcJITDylibDefine(LLVMOrcLLJITGetMainJITDylib(orc), definitions);
    if (failure) LLVMOrcDisposeMaterializationUnit(definitions);
    return check(failure, "define the math routines", error);
}

static fw_status link_unit(Unit *unit, const KirModule *module, Jit *jit) {
    fw_error *error = unit->error;
    TRY(check(LLVMOrcCreateLLJIT(&jit->orc, NULL), "start its JIT", error));
    LLVMOrcExecutionSessionSetErrorReporter(LLVMOrcLLJITGetExecutionSession(jit->orc),
                                            drop_session_error, NULL);
    TRY(define_routines(jit->orc, error));

    LLVMMemoryBufferRef object;
    char *problem;
    if (LLVMTargetMachineEmitToMemoryBuffer(unit->machine, unit->module, LLVMObjectFile, &problem,
                                            &object))
        return llvm_failure(error, "generate code", problem);
    TRY(check(LLVMOrcLLJITAddObjectFile(jit->orc, LLVMOrcLLJITGetMainJITDylib(jit->orc), object),
              "load its object file", error));
    for (uint32_t i = 0; i < module->kernels.count; i++) {
        LLVMOrcExecutorAddress address;
        TRY(check(LLVMOrcLLJITLookup(jit->orc, &address, module->kernels.items[i]->name), "link",
                  error));
        jit->runners[i] = (BlockRunner)(uintptr_t)address;
    }
    return unit->diagnosed;
}

static void destroy(Jit *jit) {
    if (jit && jit->orc) LLVMConsumeError(LLVMOrcDisposeLLJIT(jit->orc));
    free(jit);
}

static fw_status compile(const KirModule *module, const char *cpu, Jit **result, fw_error *error) {
    Jit *jit = calloc(1, sizeof *jit + module->kernels.count * sizeof(BlockRunner));
    if (!jit) return OUT_OF_MEMORY(error);
    Unit unit;
    fw_status status = open_unit(&unit, module, cpu, error);
    if (status == FW_OK) status = optimise(&unit);
    if (status == FW_OK) status = link_unit(&unit, module, jit);
    close_unit(&unit);
    if (status == FW_OK)
        *result = jit;
    else
        destroy(jit);
    return status;
}

static BlockRunner runner(const Jit *jit, uint32_t position) { return jit->runners[position]; }

static fw_status emit(const KirModule *module, char **text, fw_error *error) {
    Unit unit;
    fw_status status = open_unit(&unit, module, NULL, error);
    if (status == FW_OK) {
        char *listing = LLVMPrintModuleToString(unit.module);
        *text = strdup(listing);
        LLVMDisposeMessage(listing);
        if (!*text) status = OUT_OF_MEMORY(error);
    }
    close_unit(&unit);
    return status;
}

static void describe(char *text, size_t size) {
    unsigned major, minor, patch;
    LLVMGetVersion(&major, &minor, &patch);
    char *host = LLVMGetHostCPUName();
    snprintf(text, size, "LLVM %u.%u.%u for %s", major, minor, patch, host);
    LLVMDisposeMessage(host);
}

const JitInterface fusewire_jit_interface = {
    .version = JIT_VERSION,
    .layout = JIT_LAYOUT,
    .describe = describe,
    .emit = emit,
    .compile = compile,
    .runner = runner,
    .destroy = destroy,
};
