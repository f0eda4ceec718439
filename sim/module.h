/* A decoded PTX module: what ptx/ produces and the machine runs. It never changes once loaded.
 *
 * Calls are inlined, so a kernel is one flat array of instructions that ends in an exit. */
#ifndef FW_SIM_MODULE_H
#define FW_SIM_MODULE_H

#include "fusewire_sim.h"
#include "sim/instruction.h"
#include "support/context.h"

typedef struct {
    const char *name;
    uint64_t address; /* generic */
    uint64_t bytes;
} Variable;

typedef VEC(Variable) Variables;

typedef struct {
    uint64_t max_threads;               /* 0 without .maxntid */
    uint64_t block[3];                  /* 0 without .reqntid */
    uint64_t cluster[3];                /* 0 without .reqnctapercluster */
    uint64_t max_registers, min_blocks; /* 0 without .maxnreg and .minnctapersm */
    bool needs_cluster;                 /* .explicitcluster */
} LaunchBounds;

typedef struct {
    const char *name;
    int32_t file; /* the number of the one that defines it; 0 without line information */
    VEC(Instruction) code;
    const Row *constants;
    uint32_t row_count;
    bool has_wgmma, has_tmem;
    uint64_t special_rows; /* bit n: the kernel reads row n */
    Variables parameters, shared;
    const size_t *parameter_sizes;
    uint64_t parameter_bytes, local_bytes;
    uint64_t static_shared_bytes;
    uint64_t shared_end;             /* where dynamic shared memory may begin */
    const char *dynamic_shared_name; /* NULL if the kernel uses none */
    LaunchBounds bounds;
} PtxKernel;

typedef struct {
    int32_t number;
    const char *name;
} SourceFile;

struct fw_sim_module {
    Context cx;
    uint64_t identity; /* a hash of the PTX */
    const char *source;
    VEC(SourceFile) files;
    VEC(PtxKernel) kernels;
    /* The .global and .const variables share one image, which each memory copies. The first is
     * the workspace that the driver gives a cooperative launch. */
    Variables variables;
    uint8_t *image;
    uint64_t image_bytes;
};

/* NULL, with a message that lists the module's kernels, if there is no such kernel. */
const PtxKernel *sim_find_kernel(const fw_sim_module *module, const char *name, fw_error *error);

#endif
