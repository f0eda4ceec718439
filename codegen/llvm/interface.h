/* All that libfusewire-llvm.so exports: one table, which runtime/cpu/ looks up by name. Any number
 * of threads may call its functions at once. */
#ifndef FW_CODEGEN_LLVM_INTERFACE_H
#define FW_CODEGEN_LLVM_INTERFACE_H

#include "ir/kernel/kir.h"

/* Runs a kernel's blocks from `first` up to, but not including, `end`, in the default
 * floating-point environment. `params` is as in a Launch. */
typedef void (*BlockRunner)(const uint64_t *params, uint64_t first, uint64_t end);

typedef struct Jit Jit;

/* The module reads the kernel IR in place, so it must have been built from the same headers. Raise
 * the revision when the table, or the meaning of a field of the kernel IR, changes. */
#define AS_SPELLING(id, ...) " " #id
#define JIT_VERSION \
    FW_VERSION " revision 4" KIR_OPS(AS_SPELLING) OPS(AS_SPELLING) DTYPES(AS_SPELLING)
#define JIT_LAYOUT (sizeof(KirInst) << 20 | sizeof(KirParam) << 10 | sizeof(KirKernel))

typedef struct {
    const char *version;
    size_t layout;
    /* The version of LLVM and the host CPU, cut to `size`. */
    void (*describe)(char *text, size_t size);
    /* The LLVM IR before optimisation. Free it with free(). */
    fw_status (*emit)(const KirModule *module, char **text, fw_error *error);
    /* `cpu` is LLVM's name for a processor that the host can stand in for, or NULL for the host. */
    fw_status (*compile)(const KirModule *module, const char *cpu, Jit **jit, fw_error *error);
    BlockRunner (*runner)(const Jit *jit, uint32_t position);
    void (*destroy)(Jit *jit); /* accepts NULL */
} JitInterface;

#define JIT_INTERFACE_SYMBOL "fw_jit_interface"
FW_API extern const JitInterface fw_jit_interface;

#endif
