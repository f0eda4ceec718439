/* An executable is what compilation ends in, and all that a call needs: guards, sizes, buffers and
 * a list of launches. It never changes, so any thread may read it. Its pieces name each other by
 * position. A field that ends in `slot` or `slots` names values of the tape `sizes`. */
#ifndef FW_RUNTIME_EXEC_EXECUTABLE_H
#define FW_RUNTIME_EXEC_EXECUTABLE_H

#include "ir/index/signature.h"
#include "runtime/backend.h"

typedef struct {
    const char *name;
    MemoryRole role;
    /* Only a temporary has the rest. It is dense, and lies in the call's workspace. */
    DType dtype;
    int rank;
    uint32_t extent_slots[MAX_RANK];
} ExecBuffer;

/* What a call makes one word of a kernel's parameters from. The parameter's kind says which fields
 * it needs. A scalar that is passed by value has its input as `buffer`. */
typedef struct {
    uint32_t buffer, slot;
} ParamSource;

typedef struct {
    uint32_t code; /* its position in the module, whose kernel gives its parameters' kinds */
    uint32_t blocks_slot, work_slot;
    bool counts_in_32_bits; /* its blocks */
    /* In the order of the parameters: one for each, and for a table one for each row. A map has one
     * for its buffer and offset, and then an extent and a stride for each axis. */
    VEC(ParamSource) sources;
} KernelLaunch;

typedef struct {
    bool present, transposed;
    DType dtype;
    uint32_t buffer, offset_slot, batch_stride_slot, leading_slot;
} ExecMatrix;

/* A Gemm, before a call fixes its sizes and addresses. */
typedef struct {
    DType dtype;
    uint32_t batch_slot, rows_slot, columns_slot, depth_slot;
    ExecMatrix a, b, bias, c;
    uint32_t scratch; /* a buffer, unless it has no bytes */
    size_t scratch_bytes;
} GemmLaunch;

/* What a launch may do through one address that it is given. */
typedef struct {
    uint32_t buffer;
    bool reads, writes;
} BufferUse;

typedef enum { LAUNCH_KERNEL, LAUNCH_GEMM } LaunchKind;

typedef struct {
    LaunchKind kind;
    union {
        KernelLaunch kernel;
        GemmLaunch gemm;
    };
    /* One for each address of a buffer, so a buffer may have several. Two launches can also meet in
     * inputs that the signature says overlap, in temporaries that share workspace, and in the
     * device's PARAM_COUNTER and PARAM_STATUS. */
    VEC(BufferUse) uses;
} ExecLaunch;

/* A temporary begins before the first launch that uses it, and ends after the last. */
typedef struct {
    uint32_t buffer;
    bool begins;
} LifetimeEvent;

typedef VEC(LifetimeEvent) Lifetimes;

typedef struct {
    /* The guards. It serves the calls that have this target and match this signature. */
    Target target;
    Signature signature;
    Tape sizes;              /* over the symbols of a call's Layout */
    VEC(ExecBuffer) buffers; /* the inputs, the outputs, and then the temporaries */
    uint32_t argument_count; /* inputs and outputs */
    Lifetimes lifetimes;     /* in the order that they happen */
    KirModule module;
    VEC(ExecLaunch) launches; /* in order */
} Executable;

#endif
