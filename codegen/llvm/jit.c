/* Optimises translated kernels for a processor, and links them into this process. Each compilation
 * has an LLVM context and a JIT of its own, so threads share nothing and destroy frees it all. */
#include "codegen/llvm/elementary.h"
#include "codegen/llvm/interface.h"
#include "codegen/llvm/routines.h"
#include "codegen/llvm/translate.h"

#include <dlfcn.h>
#include <errno.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct Jit {
    LLVMOrcLLJITRef orc;
    char cause[256]; /* of a failure to link; the lookup says only that it failed */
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

/* Likewise. */
static void record_session_error(void *argument, LLVMErrorRef failure) {
    Jit *jit = argument;
    char *message = LLVMGetErrorMessage(failure);
    if (!jit->cause[0]) snprintf(jit->cause, sizeof jit->cause, "%s", message);
    LLVMDisposeErrorMessage(message);
}

/* The system may refuse memory for code, which is no fault of Fusewire's. */
static fw_status explain_link(const Jit *jit, fw_error *error) {
    fw_status status = FW_ERR_INTERNAL;
    if (strstr(jit->cause, strerror(ENOMEM))) status = FW_ERR_NO_MEMORY;
    if (strstr(jit->cause, strerror(EACCES)) || strstr(jit->cause, strerror(EPERM)))
        status = FW_ERR_UNAVAILABLE;
    if (jit->cause[0]) error_record(error, status, "LLVM could not load its code: %s", jit->cause);
    return status;
}

static const char *other_llvm; /* the file of one that has taken the place of ours */

/* Symbols that the process has made global come before those of the library that this module was
 * linked to. A mixture of two LLVMs would crash. */
static void set_up_llvm(void) {
    LLVMContextRef (*function)(void) = LLVMContextCreate;
    void *bound;
    memcpy((void *)&bound, (const void *)&function, sizeof bound);
    Dl_info own, other;
    void *self =
        dladdr(&fw_jit_interface, &own) ? dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD) : NULL;
    if (self && dlsym(self, "LLVMContextCreate") != bound && dladdr(bound, &other)) {
        other_llvm = other.dli_fname;
        return;
    }
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
}

static fw_status start(fw_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up_llvm);
    if (!other_llvm) return FW_OK;
    return FAILURE(error, FW_ERR_UNAVAILABLE,
                   "the CPU back end cannot run, since %s has made another LLVM global in this "
                   "process. Load that with RTLD_LOCAL, or after the first call on the CPU",
                   other_llvm);
}

/* The second is AArch64's floating point. */
static bool fuses(const char *features) {
    return strstr(features, "+fma") || strstr(features, "+fp-armv8");
}

static fw_status create_machine(Unit *unit, const char *cpu) {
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
                                            record_session_error, jit);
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
        const char *name = module->kernels.items[i]->name;
        if (check(LLVMOrcLLJITLookup(jit->orc, &address, name), "link", error) != FW_OK)
            return explain_link(jit, error);
        jit->runners[i] = (BlockRunner)(uintptr_t)address;
    }
    return unit->diagnosed;
}

static void destroy(Jit *jit) {
    if (jit && jit->orc) LLVMConsumeError(LLVMOrcDisposeLLJIT(jit->orc));
    free(jit);
}

static fw_status compile(const KirModule *module, const char *cpu, Jit **result, fw_error *error) {
    TRY(start(error));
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
    TRY(start(error));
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

const JitInterface fw_jit_interface = {
    .version = JIT_VERSION,
    .layout = JIT_LAYOUT,
    .describe = describe,
    .emit = emit,
    .compile = compile,
    .runner = runner,
    .destroy = destroy,
};
