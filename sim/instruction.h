/* A decoded PTX instruction, with its types, addresses and operands.
 *
 * Every operand is a slot: a row of 32 lanes, among the warp's registers or the kernel's constants.
 * The bits of a register above its type are unspecified, and each reader drops them. */
#ifndef FW_SIM_INSTRUCTION_H
#define FW_SIM_INSTRUCTION_H

#include <stdbool.h>
#include <stdint.h>

enum { WARP_SIZE = 32, MAX_OPERANDS = 10 };

typedef uint32_t Lanes; /* bit n stands for lane n */
#define ALL_LANES UINT32_MAX

static inline unsigned first_lane(Lanes lanes) { return (unsigned)__builtin_ctz(lanes); }

/* for (EACH_LANE(lane, lanes)) declares `lane` as each of `lanes` in turn, lowest first. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `lane` is a declarator. */
#define EACH_LANE(lane, lanes)                               \
    unsigned lane = 0, lane##_left = (lanes);                \
    lane##_left && ((lane = first_lane(lane##_left)), true); \
    lane##_left &= lane##_left - 1
/* NOLINTEND(bugprone-macro-parentheses) */

/* Types */

#define PTX_TYPES(X) /* id, text, bits */ \
    X(NONE, "", 64)                       \
    X(PRED, "pred", 1)                    \
    X(B8, "b8", 8)                        \
    X(B16, "b16", 16)                     \
    X(B32, "b32", 32)                     \
    X(B64, "b64", 64)                     \
    X(U8, "u8", 8)                        \
    X(U16, "u16", 16)                     \
    X(U32, "u32", 32)                     \
    X(U64, "u64", 64)                     \
    X(S8, "s8", 8)                        \
    X(S16, "s16", 16)                     \
    X(S32, "s32", 32)                     \
    X(S64, "s64", 64)                     \
    X(U16X2, "u16x2", 32)                 \
    X(S16X2, "s16x2", 32)                 \
    X(F16, "f16", 16)                     \
    X(BF16, "bf16", 16)                   \
    X(F16X2, "f16x2", 32)                 \
    X(BF16X2, "bf16x2", 32)               \
    X(E4M3X2, "e4m3x2", 16)               \
    X(E5M2X2, "e5m2x2", 16)               \
    X(TF32, "tf32", 32)                   \
    X(F32, "f32", 32)                     \
    X(F64, "f64", 64)                     \
    X(F32X2, "f32x2", 64)

#define AS_PTX_TYPE(id, text, bits) PTX_##id,
typedef enum { PTX_TYPES(AS_PTX_TYPE) } PtxType;

static inline unsigned ptx_bits(PtxType type) {
#define AS_PTX_BITS(id, text, bits) bits,
    static const uint8_t bits[] = {PTX_TYPES(AS_PTX_BITS)};
    return bits[type];
}

static inline bool ptx_is_signed(PtxType type) { return type >= PTX_S8 && type <= PTX_S64; }
static inline bool ptx_is_float(PtxType type) { return type >= PTX_F16; }

/* Addresses. Each state space has a window among the generic addresses, far above any host
 * address. The global window holds the module's variables; host memory is global too. */

typedef enum {
    SPACE_GENERIC,
    SPACE_GLOBAL,
    SPACE_SHARED,
    SPACE_LOCAL,
    SPACE_CONST,
    SPACE_PARAM,
    SPACE_CLUSTER /* only while decoding: it becomes SPACE_SHARED, with `reaches_cluster` */
} Space;

/* The driver keeps the start of each block's shared memory, and lends cooperative groups a part. */
enum { RESERVED_SHARED_BYTES = 1024, GROUP_SCRATCH_ADDRESS = 128 };

enum { WINDOW_SHIFT = 48, FIRST_WINDOW = 0x7F00 };

static inline uint64_t window_of(Space space) {
    return (uint64_t)(FIRST_WINDOW + space) << WINDOW_SHIFT;
}

/* What turns an address within `space` into a generic one. */
static inline uint64_t generic_base(Space space) {
    return space <= SPACE_GLOBAL ? 0 : window_of(space);
}

static inline Space space_of(uint64_t generic) {
    uint64_t window = (generic >> WINDOW_SHIFT) - FIRST_WINDOW;
    return window >= SPACE_SHARED && window <= SPACE_PARAM ? (Space)window : SPACE_GLOBAL;
}

/* The top byte of a 32-bit shared address is 0 for the thread's own block, or 1 + a block's rank.
 */
enum { RANK_SHIFT = 24 };

static inline uint32_t rank_tag(uint64_t address) { return (uint32_t)address >> RANK_SHIFT; }

static inline uint64_t with_rank_tag(uint64_t address, uint8_t tag) {
    return (address & ~((uint64_t)UINT8_MAX << RANK_SHIFT)) | (uint64_t)tag << RANK_SHIFT;
}

/* Operands */

typedef uint32_t Slot;
typedef uint64_t Row[WARP_SIZE];

#define SLOT_CONSTANT 0x80000000U

/* The first rows of every warp. Those from ROW_TID on are PTX's special registers. */
enum {
    ROW_SINK,
    ROW_CARRY,
    ROW_TID,
    ROW_NTID = ROW_TID + 3,
    ROW_CTAID = ROW_NTID + 3,
    ROW_NCTAID = ROW_CTAID + 3,
    ROW_CLUSTERID = ROW_NCTAID + 3,
    ROW_NCLUSTERID = ROW_CLUSTERID + 3,
    ROW_CLUSTER_CTAID = ROW_NCLUSTERID + 3,
    ROW_CLUSTER_NCTAID = ROW_CLUSTER_CTAID + 3,
    ROW_LANEID = ROW_CLUSTER_NCTAID + 3,
    ROW_WARPID,
    ROW_LANEMASK_EQ,
    ROW_LANEMASK_LT,
    ROW_LANEMASK_LE,
    ROW_LANEMASK_GT,
    ROW_LANEMASK_GE,
    ROW_DYNAMIC_SHARED_ADDRESS,
    ROW_DYNAMIC_SHARED_BYTES,
    ROW_RESERVED_SHARED_ADDRESS,
    ROW_GRID_WORKSPACE_HIGH,
    ROW_GRID_WORKSPACE_LOW,
    ROW_CLUSTER_CTARANK,
    ROW_CLUSTER_NCTARANK,
    ROW_IS_EXPLICIT_CLUSTER,
    ROW_CLOCK,
    ROW_FIRST_DECLARED
};

typedef struct {
    Row *rows;
    const Row *constants;
} Registers;

static inline const uint64_t *slot_row(Registers registers, Slot slot) {
    return slot & SLOT_CONSTANT ? registers.constants[slot - SLOT_CONSTANT] : registers.rows[slot];
}

/* Instructions */

typedef enum {
    PTX_COMPUTE, /* touches only its own lanes' registers */
    PTX_LOAD,
    PTX_STORE,
    PTX_ATOMIC, /* variant: AtomicKind */
    PTX_FENCE,
    PTX_COPY, /* followed by its two sides, a load and a store, which do not run by themselves */
    PTX_COPY_GROUP,  /* variant: CopyGroupKind */
    PTX_MBARRIER,    /* variant: MbarrierKind */
    PTX_INIT_FENCE,  /* releases only its thread's mbarrier.init */
    PTX_ASYNC_STORE, /* followed by two sides as well: its mbarrier's, and a store */
    PTX_BULK_LOAD,   /* these two have the BULK_ sides, and a rank if they go by a tensor map */
    PTX_BULK_STORE,
    PTX_BULK_GROUP, /* variant: BulkGroupKind */
    PTX_PROXY_FENCE,
    PTX_TMEM_MMA,   /* variant: whether A is in tensor memory. One side, for its reads */
    PTX_TMEM_FENCE, /* variant: TmemFenceKind */
    PTX_BRANCH,     /* this and the rest move lanes, or make them wait */
    PTX_EXIT,
    PTX_TRAP,
    PTX_MMA,         /* a whole warp runs these ten together. Variant: 0 for k8, 1 for k16 */
    PTX_LOAD_MATRIX, /* this and the next have one side, for their rows */
    PTX_STORE_MATRIX,
    PTX_MOVE_MATRIX,
    PTX_TMEM_ALLOCATE, /* one side, which stores the address */
    PTX_TMEM_FREE,
    PTX_TMEM_RELINQUISH,
    PTX_TMEM_LOAD, /* variant of this and the next: TmemShape */
    PTX_TMEM_STORE,
    PTX_TMEM_WAIT,       /* variant: 0 for loads, 1 for stores */
    PTX_WGMMA,           /* a whole warpgroup runs these three together. One side, for its reads */
    PTX_WGMMA_GROUP,     /* variant: WgmmaGroupKind */
    PTX_SET_REGISTERS,   /* variant: 0 to decrease, 1 to increase */
    PTX_BARRIER,         /* variant: BarrierKind */
    PTX_CLUSTER_BARRIER, /* variant: BARRIER_SYNC to wait, or BARRIER_ARRIVE */
    PTX_WARP_BARRIER,
    PTX_SHUFFLE, /* variant: ShuffleKind */
    PTX_VOTE,    /* variant: VoteKind */
    PTX_MATCH,   /* variant: MatchKind */
    PTX_REDUX,
    PTX_ELECT
} PtxOpcode;

typedef enum { ATOMIC_COMBINE, ATOMIC_COMPARE_AND_SWAP } AtomicKind;
typedef enum { BARRIER_SYNC, BARRIER_ARRIVE, BARRIER_AND, BARRIER_OR, BARRIER_POPC } BarrierKind;
typedef enum { COPY_COMMIT, COPY_WAIT_ALL, COPY_WAIT_GROUP } CopyGroupKind;
typedef enum { BULK_COMMIT, BULK_WAIT, BULK_WAIT_READ } BulkGroupKind;
typedef enum { WGMMA_FENCE, WGMMA_COMMIT, WGMMA_WAIT } WgmmaGroupKind;
typedef enum { FENCE_BEFORE_SYNC, FENCE_AFTER_SYNC } TmemFenceKind;
typedef enum { SHAPE_32X32, SHAPE_16X64, SHAPE_16X128, SHAPE_16X256, SHAPE_16X32X2 } TmemShape;
typedef enum { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BUTTERFLY, SHUFFLE_INDEX } ShuffleKind;
typedef enum { VOTE_ALL, VOTE_ANY, VOTE_UNIFORM, VOTE_BALLOT } VoteKind;
typedef enum { MATCH_ANY, MATCH_ALL } MatchKind;

typedef enum {
    MBARRIER_INIT,
    MBARRIER_INVAL,
    MBARRIER_ARRIVE,
    MBARRIER_ARRIVE_EXPECT,
    MBARRIER_COMMIT, /* tcgen05.commit */
    MBARRIER_EXPECT,
    MBARRIER_COMPLETE,
    MBARRIER_AWAIT_COPIES,     /* cp.async.mbarrier.arrive */
    MBARRIER_ARRIVE_ON_COPIES, /* the same with .noinc */
    MBARRIER_TEST_WAIT,
    MBARRIER_TRY_WAIT
} MbarrierKind;

/* The groups of modifiers. An instruction has one value of each, and 0 where it names none. */
typedef enum {
    MOD_ROUND,     /* Rounding */
    MOD_ROUND_INT, /* Rounding */
    MOD_FTZ,
    MOD_SAT,
    MOD_SATFINITE,
    MOD_RELU,
    MOD_NAN,
    MOD_ABS,
    MOD_XORSIGN,
    MOD_CARRY,
    MOD_COMPARE,   /* a set of Relations */
    MOD_COMBINE,   /* Combine */
    MOD_SPACE,     /* Space */
    MOD_SEMANTICS, /* Semantics */
    MOD_SCOPE,     /* Scope */
    MOD_VECTOR,    /* the number of elements */
    MOD_NC,
    MOD_ALIGNED,
    MOD_MATRICES, /* how many */
    MOD_TRANSPOSE,
    MOD_COLUMNS, /* of a wgmma, in eights */
    MOD_REPEAT,  /* of a tcgen05.ld or st */
    MOD_PACK,
    MOD_UNPACK,
    MOD_RANK,
    MOD_MULTICAST,
    MOD_POLICY, /* a last operand is a cache policy, which is dropped */
    MOD_HINT,   /* words that change no result */
    MOD_COUNT
} ModifierGroup;

typedef enum { ROUND_NEAREST = 1, ROUND_ZERO, ROUND_DOWN, ROUND_UP } Rounding;
typedef enum { IS_LESS = 1, IS_EQUAL = 2, IS_GREATER = 4, IS_UNORDERED = 8 } Relation;
typedef enum { SCOPE_BLOCK = 1, SCOPE_CLUSTER, SCOPE_DEVICE } Scope;

typedef enum {
    COMBINE_AND = 1,
    COMBINE_OR,
    COMBINE_XOR,
    COMBINE_ADD,
    COMBINE_MIN,
    COMBINE_MAX,
    COMBINE_INC,
    COMBINE_DEC,
    COMBINE_EXCHANGE
} Combine;

/* Bits. Every access that is not weak is strong. */
typedef enum { SEMANTICS_STRONG = 1, SEMANTICS_ACQUIRE = 2, SEMANTICS_RELEASE = 4 } Semantics;

typedef struct {
    int32_t file, line; /* the innermost place in the kernel's own file */
    int32_t call_line;  /* the outermost place */
} SourcePlace;

typedef struct Instruction Instruction;
typedef void Compute(const Instruction *in, Registers registers, Lanes lanes);

struct Instruction {
    PtxOpcode opcode;
    PtxType type, source_type; /* the same, unless the mnemonic names two */
    Slot guard;                /* ROW_SINK if there is none */
    bool guard_negated;
    bool predicate_negated; /* of the one source that may be written !p */
    bool informs;           /* some instruction of the kernel reads a result of this one */
    bool reaches_cluster;   /* it names .shared::cluster */
    bool transfers;         /* it is a side of an instruction that completes on an mbarrier */
    bool async_proxy;       /* it is a side of a bulk copy or an asynchronous MMA */
    bool renames;           /* it is a mov */
    uint8_t sides;          /* how many follow it */
    uint8_t copy_bytes;     /* of a copy, or of a side that stays in flight; otherwise 0 */
    uint8_t variant;        /* which of its form's alternatives the mnemonic named */
    uint8_t result_count, source_count;
    uint8_t modifier[MOD_COUNT];
    Compute *compute;
    Slot results[MAX_OPERANDS], sources[MAX_OPERANDS];
    const Slot *accumulators; /* of a wgmma */
    const Slot *moved;        /* the registers of a tcgen05.ld or st */

    Slot base; /* an address is (base & base_mask) + offset; mov and cvta add the offset too */
    uint64_t base_mask, offset;
    const uint32_t *targets; /* of a branch */
    uint32_t target_count;

    const char *text; /* within the module's PTX, and so the same for each inlined copy */
    uint32_t text_length;
    int32_t ptx_line;
    SourcePlace place;
};

static inline unsigned vector_length(const Instruction *in) {
    return in->modifier[MOD_VECTOR] ? in->modifier[MOD_VECTOR] : 1;
}

static inline bool is_mbarrier_wait(const Instruction *in) {
    return in->opcode == PTX_MBARRIER && in->variant >= MBARRIER_TEST_WAIT;
}

static inline unsigned accumulator_count(const Instruction *in) {
    return 4U * in->modifier[MOD_COLUMNS];
}

static inline unsigned moved_count(const Instruction *in) {
    unsigned each = in->variant == SHAPE_16X256 ? 4 : in->variant == SHAPE_16X128 ? 2 : 1;
    return each * in->modifier[MOD_REPEAT];
}

/* Where the sides of an instruction lie, counted from it. */
enum { COPY_SOURCE = 1, STORE_MBARRIER = 1, COPY_DESTINATION = 2, MATRIX_SIDE = 1, SLOT_SIDE = 1 };
/* The map's side has the coordinates as its sources. */
enum { BULK_SHARED = 1, BULK_GLOBAL, BULK_MAP, BULK_MBARRIER, MAX_SIDES = BULK_MBARRIER };

/* The sources of a bulk copy. */
enum { BULK_BYTES, BULK_BLOCK_MASK };
/* Those of a wgmma. From WGMMA_A on come a descriptor or four registers. */
enum {
    WGMMA_B,
    WGMMA_KEEPS_D,
    WGMMA_SCALE_A,
    WGMMA_SCALE_B,
    WGMMA_TRANSPOSE_A,
    WGMMA_TRANSPOSE_B,
    WGMMA_A
};

/* Those of a tcgen05.mma. Its address is D's, and its side's is that of an A in tensor memory. */
enum {
    MMA_A,
    MMA_B,
    MMA_DESCRIPTOR,
    MMA_KEEPS_D,
    MMA_SCALE_D,
    MMA_MASK,
    MMA_SOURCES = MMA_MASK + 4
};

static inline bool has_a_in_registers(const Instruction *in) {
    return in->source_count > WGMMA_A + 1;
}

#endif
