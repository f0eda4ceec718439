/* Fusewire's PTX simulator: runs a kernel over host memory, and reports its races and faults.
 *
 * Load PTX into a module, name the memory that kernels may touch, and launch. A device address is
 * a host address. The conventions of fusewire.h hold here too; docs/simulator.md is the manual.
 *
 * Any number of threads may share a module. A memory belongs to one thread at a time. */
#ifndef FUSEWIRE_SIM_H
#define FUSEWIRE_SIM_H

#include "fusewire.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Modules */

typedef struct fw_sim_module fw_sim_module;

/* Limits, past which a module is refused with FW_ERR_INVALID. Calls are inlined, so a function's
 * tokens and instructions count again at each. */
#define FW_SIM_MAX_PTX_BYTES (64 << 20)
#define FW_SIM_MAX_TOKENS 4000000
#define FW_SIM_MAX_NESTING 200         /* of braces and calls */
#define FW_SIM_MAX_INSTRUCTIONS 500000 /* a copy or a matrix product counts up to five times */

/* Decodes every kernel in `ptx`. `source` is the CUDA text that it was compiled from with
 * -lineinfo, for findings to quote, or NULL. Both are copied. Malformed PTX and unknown
 * instructions are FW_ERR_INVALID, with their line. */
FW_API fw_status fw_sim_module_load(const char *ptx, size_t length, const char *source,
                                    fw_sim_module **module, fw_error *error);
FW_API void fw_sim_module_destroy(fw_sim_module *module); /* accepts NULL */

/* The size in bytes of each of a kernel's parameters. The array lives as long as the module. */
FW_API fw_status fw_sim_module_parameters(const fw_sim_module *module, const char *kernel,
                                          const size_t **sizes, size_t *count, fw_error *error);

/* Memory. Launches on one memory are ordered as on one stream. It remembers which bytes they have
 * written, and holds the .global variables of their modules. */

typedef struct fw_sim_memory fw_sim_memory;

enum {
    FW_SIM_UNWRITTEN = 1, /* to read a byte before a kernel has written it is a finding */
    FW_SIM_READ_ONLY = 2  /* to write it is a finding, unless another region allows that */
};

/* Either plain bytes, or a tensor, of which only the elements may be touched. Regions may overlap,
 * and cost nothing until they are touched. */
typedef struct {
    size_t struct_size;
    const char *name;
    void *address;       /* of the first byte, or of a tensor's element zero */
    size_t bytes;        /* read only where element_size is 0 */
    size_t element_size; /* in bytes; 0 for plain bytes */
    int32_t ndim;
    uint32_t flags; /* FW_SIM_UNWRITTEN, FW_SIM_READ_ONLY */
    const int64_t *shape;
    const int64_t *strides; /* in elements, of any sign; NULL means row-major */
} fw_sim_region;

FW_API fw_status fw_sim_memory_create(fw_sim_memory **memory, fw_error *error);
FW_API void fw_sim_memory_destroy(fw_sim_memory *memory); /* accepts NULL */
/* Copies the description. The bytes stay the caller's, and must outlive the launches. */
FW_API fw_status fw_sim_memory_add(fw_sim_memory *memory, const fw_sim_region *region,
                                   fw_error *error);

/* Tensor maps, for TMA. The simulator cannot read the driver's, nor a GPU these. */

enum { FW_SIM_TENSOR_MAP_BYTES = 128, FW_SIM_TENSOR_MAP_ALIGNMENT = 64 };

/* The arguments of cuTensorMapEncodeTiled, for a map with element strides of 1 and no interleave,
 * which fills with zeros. Axis 0 is the contiguous one. */
typedef struct {
    size_t struct_size;
    void *address;                /* a multiple of 16 */
    uint32_t element_bytes, rank; /* 1, 2, 4 or 8; from 1 to 5 */
    uint64_t extents[5];          /* in elements, from 1 to 2^32 */
    uint64_t strides[4];          /* in bytes, from axis 1 on: multiples of 16 below 2^40, or 0 */
    uint32_t box[5];              /* in elements, up to 256; axis 0 spans a multiple of 16 bytes */
    uint32_t swizzle_bytes;       /* 0, 32, 64 or 128; unless 0, the most that axis 0 may span */
} fw_sim_tensor_map;

/* Writes the 128 bytes at `map`, which is aligned to 64. They may be copied, into a kernel's
 * parameters or global memory. What the driver would refuse is FW_ERR_INVALID. The tensor's
 * elements must also lie in regions, as for any other access. */
FW_API fw_status fw_sim_tensor_map_encode(const fw_sim_tensor_map *description, void *map,
                                          fw_error *error);

/* Launches */

typedef struct {
    size_t struct_size;
    const char *kernel;
    uint32_t grid[3], block[3]; /* a y or z of 0 means 1 */
    uint32_t shared_bytes;      /* dynamic shared memory */
    uint32_t cooperative;       /* nonzero for a cooperative launch */
    void *const *parameters;    /* a pointer to each parameter's value, as for cuLaunchKernel */
    size_t parameter_count;
} fw_sim_launch;

typedef enum { FW_SIM_FORWARD = 0, FW_SIM_REVERSE = 1, FW_SIM_SHUFFLED = 2 } fw_sim_order;

#define FW_SIM_DEFAULT_STEP_LIMIT 100000000
#define FW_SIM_DEFAULT_FINDING_LIMIT 16

typedef struct {
    size_t struct_size;
    uint64_t seed; /* for FW_SIM_SHUFFLED */
    fw_sim_order block_order, warp_order;
    uint64_t step_limit;        /* a step is one instruction of one warp; 0 takes the default */
    uint32_t finding_limit;     /* 0 takes the default */
    uint32_t no_race_detection; /* nonzero drops races, .nc loads, fences, absent blocks */
    uint64_t resident_blocks;   /* how many blocks the device holds at once; 0 takes an H100's */
} fw_sim_options;

typedef enum {
    FW_SIM_RACE = 0,
    FW_SIM_OUT_OF_BOUNDS = 1,
    FW_SIM_MISALIGNED = 2,
    FW_SIM_UNWRITTEN_READ = 3,
    FW_SIM_NONCOHERENT_LOAD = 4, /* an .nc load of a byte that the launch writes */
    FW_SIM_READ_ONLY_WRITE = 5,
    FW_SIM_DIVERGENT_BARRIER = 6,
    FW_SIM_DEADLOCK = 7, /* this and the next two stop the launch */
    FW_SIM_TRAP = 8,
    FW_SIM_STEP_LIMIT = 9,
    FW_SIM_ABSENT_BLOCK = 10, /* shared memory of a block that may not have begun, or has ended */
    FW_SIM_INVALID_MBARRIER = 11,    /* a use that PTX leaves undefined; it stops the launch */
    FW_SIM_MISSING_PROXY_FENCE = 12, /* between a thread's access and a bulk copy or an MMA */
    FW_SIM_MISSING_WGMMA_FENCE = 13,
    FW_SIM_REGISTER_IN_FLIGHT = 14, /* a register of a wgmma is touched before its wait */
    FW_SIM_DIVERGENT_WARP = 15,     /* this and the next two stop the launch */
    FW_SIM_INVALID_TENSOR_MAP = 16,
    FW_SIM_INVALID_OPERAND = 17,    /* of a bulk copy, a wgmma or a setmaxnreg */
    FW_SIM_INVALID_ALLOCATION = 18, /* of tensor memory; this and the next stop the launch */
    FW_SIM_INVALID_DESCRIPTOR = 19, /* of a tcgen05.mma */
    FW_SIM_TMEM_LEAK = 20,
    FW_SIM_TMEM_WRONG_LANES = 21,
    FW_SIM_TMEM_OUT_OF_BOUNDS = 22,
    FW_SIM_TMEM_UNWRITTEN_READ = 23,
    FW_SIM_TMEM_RACE = 24,            /* an earlier access may not have completed */
    FW_SIM_MISSING_TCGEN05_FENCE = 25 /* it has, but a thread-sync fence is missing */
} fw_sim_kind;

/* One thread at one instruction. */
typedef struct {
    uint32_t block[3], thread[3];
    const char *action;      /* "read", "write", "atomic", "wait" or "run" */
    const char *instruction; /* its PTX text */
    const char *file;        /* NULL without line information; a base name for `source` */
    int32_t line;            /* in `file`; 0 where unknown */
    int32_t call_line;       /* the kernel's own line, which differs within an inlined function */
    int32_t ptx_line;
} fw_sim_site;

typedef struct {
    fw_sim_kind kind;
    const char *kind_name; /* like "race" or "out-of-bounds" */
    const char *space;     /* "global", "shared", "local", "const" or "param"; NULL if no memory */
    const char *argument;  /* the region or variable, or the nearest one; NULL if there is none */
    const char *element;   /* like "c[]" or "x[3, 5]"; NULL where `argument` is */
    int64_t offset;        /* in bytes from the argument's address */
    size_t site_count;     /* 1 or 2 */
    const fw_sim_site *sites[2]; /* in the order that they ran */
    const char *text;            /* ready to print; spans lines, and has no final newline */
} fw_sim_finding;

typedef struct {
    size_t finding_count; /* one for each kind and pair of instructions, up to the limit */
    const fw_sim_finding *const *findings;
    const char *text; /* all the findings; empty if there is none */
    uint64_t steps;
    uint32_t completed; /* nonzero if every thread ran to its end */
    uint32_t truncated; /* nonzero if the limit left findings out */
} fw_sim_report;

/* Runs a kernel. Returns FW_OK if it ran to its end with no finding, and FW_ERR_FINDING, with the
 * report's text in `error`, if there were findings. In both cases the caller owns *report;
 * otherwise it is NULL. `options` and `report` may be NULL. A faulty load gives zero and a faulty
 * store is dropped, so no byte outside the regions is ever touched. */
FW_API fw_status fw_sim_run(const fw_sim_module *module, fw_sim_memory *memory,
                            const fw_sim_launch *launch, const fw_sim_options *options,
                            fw_sim_report **report, fw_error *error);
FW_API void fw_sim_report_destroy(fw_sim_report *report); /* accepts NULL */

#ifdef __cplusplus
}
#endif

#endif
