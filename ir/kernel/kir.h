/* The kernel IR: typed SSA values in nested regions, which a back end translates one for one.
 *
 * Every thread of every block runs the kernel's body. A value has a type and a number of lanes; an
 * instruction with several lanes applies to each. Operands have the lanes of their result unless a
 * row says otherwise. A value is visible in the rest of its region and in the regions nested there.
 * No instruction traps or is undefined on any operands that can reach it, but for memory accesses.
 *
 * Narrow floats are only loaded, stored, splatted, reversed, selected, bitcast and converted to and
 * from f32, but that a GPU also has some arithmetic on halves (kir_op_takes_halves). Memory never
 * holds bool: such a tensor is a buffer of u8. Floating-point arithmetic is IEEE, rounds to nearest
 * even, keeps subnormals, and is never contracted. */
#ifndef FW_IR_KERNEL_KIR_H
#define FW_IR_KERNEL_KIR_H

#include "ir/fault.h"
#include "ir/index/expr.h"
#include "ir/ops.h"

#define KIR_OPS(X)                   /* id, text, operands (optional ones may be NULL), is pure */ \
    X(CONSTANT, "constant", 0, true) /* `constant` in every lane; a narrow float can only be 0 */  \
    X(PARAM, "param", 0, true)       /* the value of `param`, which is not a buffer */             \
    X(ENTRY, "entry", 1, true)       /* likewise, in that row of a table */                        \
    X(BLOCKS, "blocks", 0, true)     /* how many were launched; u32, on a GPU */                   \
    X(BLOCK, "block", 0, true)       /* the block's number; u32 or u64 */                          \
    X(THREAD, "thread", 0, true)     /* the thread's number in its block; u32 or u64 */            \
    X(LANE, "lane", 0, true)         /* 0, 1, 2... across the lanes; u32 or u64 */                 \
    X(SPLAT, "splat", 1, true)       /* a one-lane operand in every lane */                        \
    X(REVERSE, "reverse", 1, true)   /* the lanes in the opposite order */                         \
    X(EXTRACT, "extract", 1, true)   /* its operand's lanes from `constant` on */                  \
    X(CONCAT, "concat", 2, true)     /* the lanes of one operand, and then as many of the other */ \
    X(ADD, "add", 2, true)           /* arithmetic is on numbers, and integers wrap */             \
    X(SUB, "sub", 2, true)                                                                         \
    X(MUL, "mul", 2, true)                                                                         \
    X(DIV, "div", 2, true)     /* integers truncate; their divisor is never 0 or -1 */             \
    X(REM, "rem", 2, true)     /* integers only, with the dividend's sign; likewise */             \
    X(MULHI, "mulhi", 2, true) /* the high half of a product of u32 */                             \
    X(NEG, "neg", 1, true)     /* floats only */                                                   \
    X(MIN, "min", 2, true)     /* on numbers; floats keep NaN, and put -0 below +0 */              \
    X(MAX, "max", 2, true)                                                                         \
    X(AND, "and", 2, true) /* these four are on integers and bool */                               \
    X(OR, "or", 2, true)                                                                           \
    X(XOR, "xor", 2, true)                                                                         \
    X(NOT, "not", 1, true)                                                                         \
    X(SHL, "shl", 2, true) /* the count has the same type and is below its width */                \
    X(SHR, "shr", 2, true) /* likewise; fills with the sign if the type has one */                 \
    X(EQ, "eq", 2, true)   /* comparisons take numbers and give bool, as in C */                   \
    X(NE, "ne", 2, true)                                                                           \
    X(LT, "lt", 2, true)                                                                           \
    X(LE, "le", 2, true)                                                                           \
    X(SELECT, "select", 3, true)        /* condition, if true, if false */                         \
    X(CONVERT, "convert", 1, true)      /* see below */                                            \
    X(BITCAST, "bitcast", 1, true)      /* between a float and the unsigned type of its width */   \
    X(MATH, "math", 2, true)            /* the function `math`, of one or two operands; below */   \
    X(LOAD, "load", 2, false)           /* index, optional mask; below */                          \
    X(STORE, "store", 3, false)         /* index, optional mask, value; below */                   \
    X(PREFETCH, "prefetch", 2, false)   /* index, optional mask: a hint that a LOAD will follow */ \
    X(FETCH, "fetch", 3, false)         /* index, optional mask, index in `into`; below */         \
    X(AWAIT, "await", 0, false)         /* until the thread's FETCHes have landed */               \
    X(MAILBOXES, "mailboxes", 0, false) /* these three are below too */                            \
    X(SEND, "send", 3, false)           /* index, block, value */                                  \
    X(RECEIVE, "receive", 1, false)     /* bytes */                                                \
    X(VARIABLE, "variable", 1, false)   /* a mutable cell, with its first value */                 \
    X(GET, "get", 1, false)             /* variable */                                             \
    X(SET, "set", 2, false)             /* variable, value */                                      \
    X(IF, "if", 1, false)               /* one-lane condition; runs `body`, else `otherwise` */    \
    X(LOOP, "loop", 3, false)       /* begin, end, step, all unsigned; its value is the index */   \
    X(SHUFFLE, "shuffle", 1, false) /* from thread ^ `constant` of a full warp; 4 or 8 bytes */    \
    X(BARRIER, "barrier", 0, false) /* for the whole block */                                      \
    X(BARRIER_ANY, "barrier_any", 1, false)   /* also gives whether any thread passed true */      \
    X(GRID_BARRIER, "grid_barrier", 2, false) /* blocks, counter; below */                         \
    X(ARRIVE, "arrive", 2, false)             /* arrivals, counter; below */                       \
    X(FAULT, "fault", 3, false)               /* is out of range, index, extent; below */

/* CONVERT goes from bool or an integer to an integer, f32 or f64 as C does, wrapping; between f32
 * and any other float; and from f32 or f64 to an integer of 32 or 64 bits, where it truncates and
 * saturates, and NaN gives some value. It never gives bool.
 *
 * A DIV with `math` set is part of that function, so in f32 it may be off by 2 ulps.
 *
 * MATH on f32 and f64 has the meaning of the graph op: ABS, CEIL, FLOOR, ROUND (ties to even),
 * TRUNC, SQRT, RSQRT, FMOD, POW, ATAN2, NEXTAFTER, and EXP to LGAMMA of the op table. On u64 it is
 * POW, which wraps, or GCD.
 *
 * LOAD and STORE reach `param`, a buffer. The index is u32 or u64, counts elements, and is read as
 * signed. With one lane it names a run of `lanes` adjacent elements whose address is a multiple of
 * `alignment` bytes (a power of two, up to the run and to 16; on a GPU at least an element); with
 * several it names each lane's element. The mask has the instruction's lanes, or one for all of
 * a run. Masked-off lanes touch no memory, and load as zero. Any threads may STORE to one element
 * if `math` is set, on one lane of i64: OP_SET keeps any of their values, and OP_MAX the greatest,
 * the element's own included.
 *
 * FETCH starts to copy a run, aligned to 4 bytes or more, from `param` to the shared array `into`.
 * MAILBOXES readies each u64 of the shared array `param` as a mailbox, and waits until the whole
 * cluster has. SEND stores one lane of 4 or 8 bytes to the shared array `param` of a block of the
 * cluster, through its mailbox number `constant` of `into`. RECEIVE waits until so many bytes have
 * come through mailbox `constant` of `param`, which it uses up. All of a block's threads take part
 * in the first and the last. These, and PREFETCH, are for GPUs.
 *
 * ARRIVE counts one arrival on a word of `param`, with acquire and release order across the device,
 * and gives true to the last arrival, which leaves the word at zero. GRID_BARRIER waits on such a
 * word, and leaves it at zero too. Every thread of every block passes it once, and the kernel is
 * `cooperative`. All their operands are u32.
 *
 * FAULT reports each lane that is out of range, for the op `constant`. Its index is i64, as is its
 * extent, which has one lane. By the kernel's end the status `param` holds one report, whole. With
 * no `param`, that report is a device-side assertion, which quotes the kernel's `source`. */

/* The words of a PARAM_COUNTER. A reduction across blocks has those from FIRST_REDUCE_COUNTER on.
 */
enum { COUNTER_WORDS = 1024, FIRST_REDUCE_COUNTER = 64 };

#define AS_KIR_OP(id, ...) KIR_##id,
typedef enum { KIR_OPS(AS_KIR_OP) } KirOp;

typedef struct {
    const char *name;
    int arity;
    bool pure;
} KirOpInfo;

static inline const KirOpInfo *kir_op_info(KirOp op) {
#define AS_KIR_OP_INFO(id, ...) {__VA_ARGS__},
    static const KirOpInfo table[] = {KIR_OPS(AS_KIR_OP_INFO)};
    return &table[op];
}

static inline bool kir_op_has_value(KirOp op) {
    return kir_op_info(op)->pure || op == KIR_LOAD || op == KIR_VARIABLE || op == KIR_GET ||
           op == KIR_LOOP || op == KIR_SHUFFLE || op == KIR_BARRIER_ANY || op == KIR_ARRIVE;
}

/* Whether a GPU has it for halves with several lanes. */
static inline bool kir_op_takes_halves(KirOp op) {
    return (op >= KIR_ADD && op <= KIR_MUL) || op == KIR_MIN || op == KIR_MAX;
}

/* Whether its operands begin with an index and an optional mask. */
static inline bool kir_op_is_access(KirOp op) { return op >= KIR_LOAD && op <= KIR_FETCH; }

typedef enum {
    PARAM_BUFFER,     /* the address of the plan's buffer number `index` */
    PARAM_MAP,        /* a tensor map for TMA over that buffer; for hand-written kernels */
    PARAM_COUNTER,    /* the address of COUNTER_WORDS zeroed u32, which the device supplies */
    PARAM_STATUS,     /* the address of an IndexFault, likewise */
    PARAM_SCALAR,     /* input number `index`, passed by value; never bool (u8 stands in) */
    PARAM_SIZE,       /* the low bits of `size` */
    PARAM_MULTIPLIER, /* with the next, turns division by `size` into a multiply and a shift */
    PARAM_SHIFT,
    PARAM_START, /* in a table: the sum of `size` over the rows before */
    PARAM_SHARED /* not passed: `index` elements, aligned to 16 bytes, that one block shares */
} ParamKind;

enum { MAX_MAP_RANK = 5 };

/* Axis 0 is the dense one. All but the swizzle count elements. */
typedef struct {
    int rank;
    Expr offset, extents[MAX_MAP_RANK], strides[MAX_MAP_RANK];
    int box[MAX_MAP_RANK], swizzle_bytes;
} KirMap;

typedef struct KirInst KirInst;

typedef struct KirParam {
    ParamKind kind;
    DType dtype;       /* of the value, or of a buffer's elements */
    uint32_t position; /* among the kernel's `params`, or its `shared` */
    uint32_t index;
    Expr size;
    const KirMap *map;
    bool read_only;    /* the kernel writes none of this buffer's bytes, through any argument */
    const char *name;  /* a C identifier, unique in the kernel, that begins with "p" and a digit */
    const char *about; /* for a comment: one line of printable ASCII with no backslash, or NULL */
    /* A table is an array of parameters of one dtype, passed by value: all buffers, or none. */
    uint32_t rows; /* 0 for any other parameter */
    const struct KirParam *entries;
    KirInst *row; /* that every access to a table of buffers takes */
} KirParam;

static inline bool param_is_address(const KirParam *param) {
    return param->kind == PARAM_BUFFER || param->kind == PARAM_COUNTER ||
           param->kind == PARAM_STATUS;
}

static inline bool param_reaches_buffer(const KirParam *param) {
    return param->kind == PARAM_BUFFER || param->kind == PARAM_MAP;
}

/* Any parameter as a table. */
static inline uint32_t param_count(const KirParam *param) { return param->rows ? param->rows : 1; }
static inline const KirParam *param_entry(const KirParam *param, uint32_t row) {
    return param->rows ? &param->entries[row] : param;
}

/* Of the parameter, or of one of its entries. */
static inline uint32_t param_value_bytes(const KirParam *param) {
    return param_is_address(param) ? 8 : (uint32_t)dtype_bytes(param->dtype);
}

typedef struct KirRegion {
    VEC(KirInst *) insts;
    /* For the builder. */
    struct KirRegion *parent;
    int depth;
    struct KirSlot *numbered; /* its pure instructions, by their hashes */
    uint32_t numbered_count, numbered_capacity;
} KirRegion;

enum { KIR_MAX_ARITY = 3, MAX_LANES = 64 };

struct KirInst {
    KirOp op;
    DType dtype; /* a STORE has the type and lanes of its value */
    int lanes;   /* a power of two, at most MAX_LANES */
    uint32_t id; /* below the kernel's inst_count */
    KirInst *args[KIR_MAX_ARITY];
    Scalar constant;
    Op math;
    int alignment;
    bool streaming; /* a hint: a STORE should bypass the caches, and a LOAD fetch what is near */
    bool rolled;    /* a hint: unrolling this LOOP would only slow the compiler */
    bool live;      /* for the builder, as are `region` and `folded` */
    KirParam *param, *into;
    KirRegion *body, *otherwise; /* `otherwise` may be NULL */
    const char *about;           /* as for KirParam */
    const char *name;            /* any identifier, which others may have too; or NULL */
    KirRegion *region;
    KirInst *folded;
};

typedef struct {
    const char *name; /* a C identifier, unique in the module, like fw_counter_axpy_k0 */
    int threads;      /* in a block; 1 on a CPU */
    int cluster;  /* adjacent blocks that run together, at most 8; 1 where there are no clusters */
    int resident; /* blocks whose registers must fit in one multiprocessor; 0 for no promise */
    bool cooperative; /* all its blocks must run at once; GPUs only */
    bool elastic;     /* any number of blocks will do, so a launch takes no more than fit */
    Expr blocks;      /* 0 means that there is nothing to launch */
    Expr work;        /* iterations in all, to judge whether more CPU threads would pay */
    VEC(KirParam *) params;
    VEC(KirParam *) shared;
    KirRegion *body;
    uint32_t inst_count;
    const Source *source; /* if it has assertions; GPUs only */
    /* A hand-written kernel has an empty `body`. It runs this C++ statement, on its parameters and
     * on what its `files` define, up to a NULL. Those declare its shared memory themselves. */
    const char *call, *const *files;
    const char *arch; /* whose own features it needs, like "sm_90a"; or NULL */
} KirKernel;

static inline bool kernel_takes(const KirKernel *kernel, ParamKind kind) {
    FOR_EACH (param, kernel->params) {
        if ((*param)->kind == kind) return true;
    }
    return false;
}

/* With each parameter padded to a word. */
static inline uint32_t kernel_param_bytes(const KirKernel *kernel) {
    uint32_t bytes = 0;
    FOR_EACH (param, kernel->params)
        bytes += (param_count(*param) * param_value_bytes(*param) + 7) / 8 * 8;
    return bytes;
}

static inline uint32_t shared_array_bytes(const KirParam *array) {
    return ((array->index ? array->index : 1) * (uint32_t)dtype_bytes(array->dtype) + 15) / 16 * 16;
}

static inline uint32_t kernel_shared_bytes(const KirKernel *kernel) {
    uint32_t bytes = 0;
    FOR_EACH (array, kernel->shared) bytes += shared_array_bytes(*array);
    return bytes;
}

/* The shared memory that a CUDA launch must ask for: none, unless it is too much to declare. */
static inline uint32_t kernel_dynamic_bytes(const KirKernel *kernel) {
    uint32_t bytes = kernel_shared_bytes(kernel);
    return bytes > 48 * 1024 || kernel->call ? bytes : 0;
}

/* A plan's kernels, in launch order. */
typedef struct {
    VEC(KirKernel *) kernels;
} KirModule;

/* Folds the instruction's constant operands, in place. Gives what stands for it: itself, which may
 * now be a constant; one of its operands; or NULL if it does nothing. */
KirInst *kir_fold(KirInst *inst);

void kir_print(Text *text, const KirModule *module);
/* With no names or comments. Two kernels that print the same can run the same code. */
void kir_print_code(Text *text, const KirKernel *kernel);
/* Fails with FW_ERR_INTERNAL unless the kernel keeps the rules above. */
void kir_verify(Context *cx, const KirKernel *kernel);

#endif
