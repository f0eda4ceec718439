/* What the runtime needs from a device. Any number of threads may call these at once. They hold
 * foreign handles, so they return a status and never unwind. `error` is never NULL. */
#ifndef FW_RUNTIME_BACKEND_H
#define FW_RUNTIME_BACKEND_H

#include "fusewire_sim.h"
#include "ir/kernel/kir.h"
#include "ir/target.h"
#include "runtime/call/view.h"
#include "runtime/gemm.h"

#include <string.h>

/* One line, for people. */
typedef struct {
    char text[1024];
} Description;

/* Where one call's work goes. */
typedef struct {
    fw_device device;
    void *stream;
    const fw_sim_options *sim; /* for the simulator, and may be NULL */
    size_t threads;            /* as in fw_call; the CPU's `open` caps it */
    /* For the back end, from `open` to `close`. */
    void *state;
    bool switched_context, has_launched;
    /* Reserved for the call's launches. */
    bool owns_counter;
    uint64_t counter, status;
    struct Lease *lease; /* that must learn when they end */
    void **parameters;
    void *products;
} Queue;

/* A KirMap, once a call has fixed its sizes and its address. */
typedef struct {
    char encoded[128]; /* the back end's to fill in and pass */
    char *address;
    uint64_t extents[MAX_MAP_RANK], strides[MAX_MAP_RANK]; /* the strides are in bytes */
    /* NVIDIA's drivers can set bit 85 of a map on Blackwell, which then faults now and then unless
     * 128 KiB are mapped from its address. Their release notes for 595.71.05 say to clear it. */
    bool clears_bit_85;
} BoundMap;

typedef struct {
    const KirKernel *kernel;
    uint32_t position; /* of the kernel in its module */
    uint64_t blocks;   /* at least 1, and on a GPU below 2^31 */
    uint64_t work;
    /* One word for each parameter, with narrower values in its low bytes. For a table it is the
     * host address of its packed entries, and for a PARAM_MAP that of a BoundMap. The back end
     * fills in a PARAM_COUNTER and a PARAM_STATUS. */
    uint64_t *params;
    const Gemm *gemm; /* if set, the rest is not; no back end's `launch` sees such a one */
} Launch;

typedef enum { MEMORY_INPUT, MEMORY_OUTPUT, MEMORY_TEMPORARY } MemoryRole;

/* A buffer that the launches reach. Only the simulator looks. */
typedef struct {
    const char *name;
    MemoryRole role;
    const View *view;
} Memory;

typedef struct {
    Launch *launches;
    size_t launch_count;
    const Memory *memories;
    size_t memory_count;
    fw_program *program;
    IndexFault *fault; /* the status, for a back end whose launches have ended when it returns */
} Batch;

typedef struct {
    const char *name;
    int32_t device_type; /* of the tensors that it takes */
    /* Readies the queue for the functions below, and describes what it has in `target`, which
     * arrives zeroed. On a GPU that makes the stream's context current. Called on every run. */
    fw_status (*open)(Queue *queue, Target *target, fw_error *error);
    /* Follows each `open` that succeeded. */
    void (*close)(Queue *queue);
    /* Needs no queue. `code` does not refer to `module`, which may go first. */
    fw_status (*compile)(const KirModule *module, const Target *target, void **code,
                         fw_error *error);
    void (*destroy)(void *code);
    /* Takes all that a call's launches need but their code, ahead of the first, and holds it until
     * `close`. `batch` is the whole call's, products included. NULL where they need nothing. */
    fw_status (*reserve)(Queue *queue, const Batch *batch, fw_error *error);
    /* Runs the launches in order. Whatever can fail for want of memory comes before the first.
     * An empty batch only loads the code. */
    fw_status (*launch)(void *code, Queue *queue, const Batch *batch, fw_error *error);
    /* Ordered on the queue's stream, and aligned to 256 bytes. `bytes` is not 0. */
    fw_status (*allocate)(Queue *queue, size_t bytes, void **memory, fw_error *error);
    void (*release)(Queue *queue, void *memory);
    /* The library for matrix products. Both are NULL where there can be none. The first loads it,
     * and takes a NULL description. */
    fw_status (*describe_library)(Description *description, fw_error *error);
    fw_status (*multiply)(Queue *queue, const Gemm *gemm, fw_error *error);
} Backend;

/* Fails only for want of memory: to go on without the library would change a product's bits. */
static inline fw_status backend_find_library(const Backend *backend, Target *target,
                                             fw_error *error) {
    fw_status status =
        backend->describe_library ? backend->describe_library(NULL, NULL) : FW_ERR_UNAVAILABLE;
    target->has_library = status == FW_OK;
    if (status != FW_ERR_NO_MEMORY) return FW_OK;
    return FAILURE(error, status, "out of memory for the library that multiplies matrices");
}

/* Each exists in every build. One that was left out, or that the machine cannot run, fails in
 * `open` and `compile` with FW_ERR_UNAVAILABLE and says what is missing. */
extern const Backend cuda_backend, cpu_backend, sim_backend;

/* runtime/cuda/ */

#define DEFAULT_ARCH "sm_90a" /* where no GPU and no option names one */
#define TMEM_ARCH "sm_100a"

static inline bool target_has_tmem(const Target *target) {
    return strcmp(target->arch, TMEM_ARCH) == 0;
}

/* Whether a driver loads and shows a GPU. */
bool cuda_is_usable(void);
/* Needs no driver. Fails with FW_ERR_INVALID unless `arch` is like sm_80, sm_90a or sm_100a.
 * The target is no real GPU, so it trusts tensor memory. */
fw_status cuda_target_for_arch(const char *arch, Target *target, fw_error *error);
/* The PTX that NVRTC makes of the module, with line information. Free it with free(). */
fw_status cuda_emit_ptx(const KirModule *module, const Target *target, char **ptx, fw_error *error);
/* Takes a fault that the program's work has met, if there is one. */
bool cuda_take_fault(const fw_program *program, IndexFault *fault);
/* Waits as fw_collect_faults says, and gives every fault on a GPU to program_keep_fault. */
void cuda_keep_faults(void);
/* For a program that is being destroyed. It calls no driver. */
void cuda_end_leases(fw_program *program);

/* runtime/cpu/ */

/* The host's target. It needs no LLVM. */
void cpu_target(Target *target);
/* The module as LLVM IR, before optimisation. Free it with free(). */
fw_status cpu_emit_llvm(const KirModule *module, char **text, fw_error *error);
/* The `allocate` and `release` of every back end that works on host memory. */
fw_status host_allocate(Queue *queue, size_t bytes, void **memory, fw_error *error);
void host_release(Queue *queue, void *memory);

#endif
