/* A plan: the kernels that carry out one graph, on one target, for one signature. passes/pipeline.c
 * lists the passes that fill it in.
 *
 * A kernel is one launch, and has loop nests. A nest runs one iteration for each index of its
 * domain, which is a shape. An iteration is a list of scalar steps, and then of stores. Reads and
 * stores reach buffers through accesses. A schedule gives the iterations to threads, and those that
 * a thread takes at once, as a vector, are its lanes.
 *
 * A comment that starts with a pass's name marks the fields that it sets. */
#ifndef FW_PASSES_LOOPS_PLAN_H
#define FW_PASSES_LOOPS_PLAN_H

#include "ir/index/access.h"
#include "ir/index/signature.h"
#include "ir/kernel/kir.h"
#include "ir/options.h"
#include "ir/target.h"
#include "kernels/tmem/tmem.h"

/* What holds of a plan once a pass has run. Each form keeps the rules of those before it. */
typedef enum {
    FORM_GRAPH,     /* the graph is well formed */
    FORM_FUSED,     /* nests are too, and a temporary is written before it is read */
    FORM_SAFE,      /* each value is stored, and an old value is read before its update lands */
    FORM_SCHEDULED, /* each generated nest has its schedule, and its repair is laid out */
    FORM_LOWERED    /* each kernel has its code */
} PlanForm;

typedef enum {
    BUFFER_INPUT,
    BUFFER_OUTPUT,
    BUFFER_TEMPORARY, /* in the call's workspace */
    BUFFER_SCRATCH,   /* in one block's shared memory */
    BUFFER_DROPPED    /* a temporary whose values stay in registers */
} BufferKind;

typedef struct {
    DType dtype;
    Shape shape;
} TensorType;

typedef struct {
    BufferKind kind;
    uint32_t id; /* its position in the plan; for an argument, also the argument's number */
    const char *name;
    DType dtype;
    Shape shape;
    Expr strides[MAX_RANK];
    int8_t order[MAX_RANK]; /* the axes, outermost in memory first */
    Expr address;           /* in elements; 0 for memory that the plan aligns itself */
    int64_t capacity;       /* of scratch, in elements */
} Buffer;

/* How the lanes of a vector lie in memory. */
typedef enum { LANES_SAME, LANES_ADJACENT, LANES_REVERSED, LANES_SCATTERED } LanePattern;

/* Which value stays where several iterations store to one element. With STORE_PLAIN none do. */
typedef enum { STORE_PLAIN, STORE_ANY, STORE_MAX } Merge;

/* The element of a buffer that each iteration reads or stores. It is made only where `guard` holds.
 * A located index is one that comes from a tensor: see STEP_LOCATE. */
typedef struct {
    const Buffer *buffer;
    Index index;
    const Guard *guard;
    Expr offset; /* in elements, from the buffer's address */
    Span span;
    Merge merge;
    bool adds; /* a store adds to the element, which no other iteration touches */
    /* broadcast */
    Axes ignored;  /* the axes of the domain that the offset does not depend on */
    Axes axes;     /* those that the offset or the guard does */
    bool indirect; /* either depends on a located index */
    /* repair: how a halo serves this read */
    struct Verdict *saved_for;
    const struct Shift *shift;
    /* vectorize */
    LanePattern lanes;
    Expr vector_offset; /* of the lowest lane, unless they are scattered */
    /* Accesses whose lanes interleave to cover one run move it together. */
    const struct Interleave *group;
    int member;     /* the place of its first lane in that run */
    int alignment;  /* in bytes */
    bool streaming; /* as in the kernel IR */
} Access;

typedef VEC(Access *) Accesses;

enum { MOST_INTERLEAVED = 8 };

typedef struct Interleave {
    int members; /* which is also the distance between the lanes of each */
    int width;   /* of each of the pieces that the run is moved in */
    Expr offset; /* of the run */
} Interleave;

typedef enum {
    STEP_READ,    /* `access`; zero where its guard fails */
    STEP_SOURCE,  /* `node` is a constant, a size or a scalar passed by value */
    STEP_INDEX,   /* `index`, as an i64 */
    STEP_COMPUTE, /* the pointwise `node`, on `args` */
    STEP_CHOOSE,  /* args[0] where `condition` holds, and otherwise args[1], or zero */
    /* The index args[0], counted from the start of an axis, as an i64. Later steps use it as the
     * variable condition.index. It is condition.extent if it is out of range, or if there is an
     * args[1] that is not `index`. With a `node`, out of range where condition.outer holds is a
     * fault. */
    STEP_LOCATE,
    STEP_EACH,     /* each integer from args[0] up to args[1], in turn */
    STEP_TOTAL,    /* the sum of args[1] over the turns of args[0] */
    STEP_EXCHANGE, /* args[0], from across the diagonal of a tile */
    /* Combines args[0] over the row, for the reduction `node`. A variance is taken about args[1],
     * and a dot product adds that as its bias. */
    STEP_REDUCE,
    /* Combines args[0] over the row up to this iteration, whose position is `index`, for the scan
     * `node`. Where rows are cut into chunks, args[1] reads the total of chunk VARIABLE_BLOCK, and
     * a store PER_ROW of the scan writes that total. */
    STEP_SCAN
} StepKind;

/* How a reduction combines its elements. A row is the iterations that reduce to one result. */
typedef enum {
    COMBINE_SUM,
    COMBINE_PROD,
    COMBINE_MAX,
    COMBINE_MIN,
    COMBINE_MEAN,
    COMBINE_VAR,
    COMBINE_SUM_EXP, /* the sum of exp(element - the greatest), in one pass */
    COMBINE_DOT,
    COMBINER_COUNT
} CombinerKind;

typedef struct {
    CombinerKind kind;
    DType dtype; /* of the result */
} Combiner;

Combiner combiner_of(const Node *reduction);
const char *combiner_name(Combiner combiner);

/* One scalar operation of one iteration. */
typedef struct Step {
    StepKind kind;
    uint32_t id; /* its position in the nest */
    const Node *node;
    const struct Step *args[MAX_ARITY];
    Access *access;
    Expr index;
    Guard condition;
    Combiner combiner;
    Axes axes;    /* broadcast: those of the domain that it depends on */
    bool uniform; /* vectorize: all lanes have one value */
} Step;

enum { NO_UPDATE = -1 };

/* What a reducing nest stores one value for. PER_COLUMN reduces across the rows instead, and stores
 * a partial result of the reduction `value`. */
typedef enum { PER_ELEMENT, PER_ROW, PER_COLUMN } Grain;

/* A value that a nest writes to memory, one element in each iteration. */
typedef struct {
    const Node *value;       /* computed in the nest, or else */
    const Buffer *source;    /* copied from here */
    const Node *destination; /* a view of an input, or else */
    const Buffer *buffer;    /* all of this */
    int update;              /* whose destination it writes */
    bool indexed;            /* `value` scatters, and only what it moves is stored */
    Merge merge;             /* with `indexed`: each index's position is stored instead */
    Grain grain;
    Span span;
    /* inline */
    const Step *step, *locator;
    Access access;
} Store;

typedef VEC(Store) Stores;

/* Which block and thread runs each iteration. */
typedef struct {
    int8_t order[MAX_RANK]; /* the axes of the domain, outermost loop first */
    int lanes;              /* iterations that a thread takes at once */
    int spacing;            /* between those iterations: 1, or a block's threads */
    int unroll;             /* how many such vectors a thread takes */
    int group_size;         /* of a thread group: the threads of a block that reduce one row */
    Expr blocks;
    /* From the domain's variables to the loops', and on to a vector's: see VARIABLE_POSITION. */
    Rewrite *to_loops, *to_vector;
} Schedule;

/* How a domain is cut into tiles, each of which one block runs. A band is a group of axes,
 * flattened into one. A tile takes a run of consecutive positions from each band, and has a slot
 * for each of its iterations. */
typedef struct {
    int8_t order[MAX_RANK]; /* the axes, outermost first */
    Axes axes[MAX_RANK];    /* by band */
    Shape runs;
    Expr lead;     /* how far the last band's first tile starts ahead of it; may be NULL */
    int64_t slots; /* of a tile; at least the product of the runs */
} Bands;

/* A map of a domain that is its own inverse. It is compared as bytes. */
typedef struct {
    int8_t partners[MAX_RANK];
    Axes swapped, flipped, halved; /* with its partner; end for end; half for half */
} Mirror;

/* A read whose element is written at most `reach` iterations further along each axis. */
typedef struct Shift {
    const Access *read;
    int update;
    int16_t reach[MAX_RANK];
} Shift;

/* A repair that keeps a nest's readers and writers in one thread or block. It is pending from when
 * it is chosen until the pass `tile` lays the nest out for it. */
typedef struct {
    Repair repair;
    Axes moved;    /* along which an element's reader and writer differ */
    Bands bands;   /* for any but a pair */
    Mirror mirror; /* for a pair */
    VEC(Shift) shifts;
} PendingRepair;

typedef enum { WAIT_NONE, WAIT_BLOCK, WAIT_GRID } Wait;

typedef struct {
    int64_t slots; /* in one block */
    Wait wait;     /* between its last read and its first store */
    int edge;      /* of the square that a STEP_EXCHANGE transposes */
    int widest;    /* widest_element of the nest before tiling, which hides broadcasts */
} Tile;

/* Row storage: where a row is kept between a reduction and the steps that use both. A streamed row
 * is read once, and not kept. */
typedef enum { ROW_STREAMED, ROW_IN_REGISTERS, ROW_IN_SHARED, ROW_IN_CACHE } RowStorage;

/* A run is the iterations along the axes that are innermost in memory. Two subloops cover it: one
 * over its whole vectors, and one over the single elements that are peeled off its ends. */
typedef struct {
    int lanes;
    Expr count;   /* in one run */
    int unroll;   /* that a thread takes at once */
    int capacity; /* the iterations of a thread that shared memory has room for */
} Subloop;

enum { SUBLOOP_VECTOR, SUBLOOP_PEELED, SUBLOOP_COUNT };

/* How a NEST_ROWS runs. */
typedef struct {
    Axes axes, run; /* those that are reduced, and those of a run */
    bool outer;     /* a run lies across the rows, so that each lane has a row of its own */
    bool empty;     /* a row has no elements */
    bool scans;     /* the nest has a STEP_SCAN, so threads must take a row in order */
    RowStorage storage;
    Wait wait; /* for a row in registers */
    Expr lead; /* the elements of a run ahead of its first vector; it varies with the run */
    Subloop subloops[SUBLOOP_COUNT];
    int threads, resident;   /* in a block; blocks on a multiprocessor */
    Expr tiles;              /* how many sets of rows, each with a row for each thread group */
    Expr splits;             /* the blocks that share a tile: a cluster, unless it is streamed */
    int chunk;               /* on a CPU: the vectors that each of those takes */
    int first_counter;       /* of its tiles, from FIRST_REDUCE_COUNTER */
    const Buffer **partials; /* two for each step, where the blocks of a streamed tile meet */
} RowSchedule;

enum { MATRIX_A, MATRIX_B, MATRIX_BIAS, MATRIX_RESULT, MATRIX_COUNT };

/* A matrix product is a reduction over [batch..., M, N, K]. The arrays are by operand. */
typedef struct {
    const Node *node;
    const Buffer *staged[MATRIX_RESULT]; /* the copy that is read in its place, if there is one */
    const Step *factors[MATRIX_RESULT];  /* its element */
} Matmul;

/* How a nest sorts. A chunk is the keys of a row that one block makes, and a task is a few of
 * those.
 */
typedef struct {
    const Node *node;
    int chunk, kept;         /* its keys, and the least of them that are wanted; powers of two */
    int keys, tasks;         /* of a task; of a block */
    Expr chunks, row_chunks; /* in all; of a row */
} SortSchedule;

typedef Registry Effects; /* see passes/loops/depend.h */

typedef enum {
    NEST_POINTWISE,
    NEST_REDUCE, /* its only store's value is reduced over some axes, or scanned along one */
    NEST_MATMUL,
    NEST_ROWS,    /* has STEP_REDUCEs or STEP_SCANs; join_reductions makes it of the two above */
    NEST_RANGES,  /* as pointwise, but with STEP_TOTALs, so that no pass rearranges it */
    NEST_SORT,    /* its only store's values are sorted along the last axis before they land */
    NEST_TILE,    /* its domain is [block, slot] */
    NEST_EXTERNAL /* only describes one access that a hand-written kernel makes */
} NestKind;

/* The loops over one domain. Each iteration runs exactly once, in one thread, and does all its
 * reads before any of its stores. */
typedef struct {
    NestKind kind;
    Shape domain;
    VEC(Step *) steps; /* operands come first */
    Stores stores;
    Effects stored;   /* see nest_stores_over */
    uint32_t located; /* variables, from VARIABLE_COUNT on */
    PendingRepair pending;
    union {
        const Node *reduction; /* NEST_REDUCE */
        Matmul matmul;
        RowSchedule *rows;
        SortSchedule sort;
        Tile tile;
    };
    Schedule schedule;
    struct FusedNests *fused; /* those that it is horizontally fused with, or NULL */
} LoopNest;

typedef VEC(LoopNest *) Nests;

/* The phases of a kernel. Each finishes its reads before the next begins. The last two serve the
 * repair `semaphore`, a counter at which each block arrives once it has read. */
typedef enum {
    PHASE_GRID,  /* the nests run side by side, each in its own range of blocks */
    PHASE_LAST,  /* in the last block to arrive at the semaphore */
    PHASE_LANDED /* in that block, after a barrier */
} Phase;
enum { PHASE_COUNT = PHASE_LANDED + 1 };

/* An operand or the result of a library call. */
typedef struct {
    const Buffer *buffer; /* NULL for an absent bias */
    Expr offset, batch_stride, leading;
    bool transposed;
} Matrix;

/* runtime/gemm.h, before a call fixes the sizes and addresses. */
typedef struct {
    DType dtype;
    Expr batch, rows, columns, depth;
    Matrix matrices[MATRIX_COUNT];
    const Buffer *scratch; /* NULL on a CPU */
} LibraryCall;

typedef enum {
    KERNEL_GENERATED,
    KERNEL_LIBRARY,  /* a call runs in place of its one nest */
    KERNEL_INTRINSIC /* its code is hand-written, and its nests are NEST_EXTERNAL */
} KernelKind;

typedef struct Kernel {
    KernelKind kind;
    Nests phases[PHASE_COUNT];
    int threads;
    int cluster, resident; /* as in the kernel IR */
    struct Kernel *next;   /* the next stage: same launch, after a grid barrier */
    int64_t shared_bytes;  /* reserved so far */
    uint64_t squares;      /* a hash of the latest tile that reserved some */
    KirKernel *code;
    union {
        const LibraryCall *call; /* KERNEL_LIBRARY */
        struct {
            const char *name;
            const Tmem *tmem; /* NULL if it has no tensor memory */
        } intrinsic;
    };
} Kernel;

typedef VEC(Kernel *) Kernels;

/* Where in a plan an access happens. */
typedef struct {
    uint32_t kernel, stage;
    Phase phase;
    LoopNest *nest;
    const Access *access;
} Site;

typedef VEC(Site) Sites;

/* The grounds on which a read cannot see a store. passes/alias/explain.c puts each in words. */
enum {
    GROUND_EARLIER = 1,
    GROUND_IN_STEP = 2,
    GROUND_ELSEWHERE = 4,
    GROUND_SOLVED = 8,
    GROUND_IN_CALL = 16
};
enum { GROUND_COUNT = 5 };

/* What is known about one update. */
typedef struct Verdict {
    /* The first two follow from the rule of docs/aliasing.md, whatever the plan is. `ruling` is
     * NULL if the update is safe, and otherwise has the reads that make it a hazard. The rest are
     * about the races in this plan, which may have avoided that hazard, or made a race of its
     * own. */
    fw_verdict verdict;
    const struct Verdict *ruling;
    Site write;
    unsigned grounds;
    Sites racing;  /* the reads that nothing puts before the write */
    bool unjudged; /* there were too many reads to compare, so `racing` may lack some */
    Repair repair;
    Accesses saved;  /* the reads that a halo copies whole */
    int64_t scratch; /* the elements that a semaphore passes through shared memory */
    VEC(const Buffer *) temporaries;
} Verdict;

/* Caches for what many nests have in common. */
typedef struct {
    Registry guards;      /* see intern_guard */
    Registry coordinates; /* see rewrite_coordinates */
    Registry vectors;     /* the rewrites of passes/schedule/vectorize.c */
    Table owners;         /* see read_owner */
    Table meetings;       /* see sites_meet */
} PlanMemory;

typedef struct Plan {
    PlanForm form;
    Context *cx;
    Exprs *exprs;
    const Graph *original;
    Target target;
    PlanOptions options;
    Signature signature;
    Graph *graph;  /* simplified; its inputs, outputs and updates keep their positions */
    Graph *judged; /* as simplify left it, for the verdict */
    VEC(Buffer *) buffers;
    const Buffer **materialized; /* by node: where it is read from, or NULL if it is recomputed */
    const Buffer **winners;      /* by scattering node: the last position that names each element */
    PlanMemory *known;
    Kernels kernels;
    uint32_t first_storing; /* the kernels before it only fill materialized buffers */
    uint32_t reductions;    /* before they are joined, less those of a library */
    Verdict *verdicts;      /* one for each update */
    DType index_type;       /* u32 or u64 */
    KirModule module;       /* the kernels' code */
} Plan;

/* Runs the pipeline. `graph` must outlive the plan, which copies the rest. */
Plan *plan_create(Context *cx, const Graph *graph, const Target *target, const Layout *layout,
                  const PlanOptions *options);

/* Whether the kernel's blocks count themselves, so that the last can store. */
static inline bool kernel_has_semaphore(const Kernel *kernel) {
    return kernel->phases[PHASE_GRID].count > 0 && kernel->phases[PHASE_LAST].count > 0;
}

static inline const Update *verdict_update(const Plan *plan, const Verdict *verdict) {
    return &plan->graph->updates.items[verdict - plan->verdicts];
}

/* The verdict, with only the racing reads that make its update a hazard. There are none if it is
 * safe. */
Verdict hazard_of(const Plan *plan, const Verdict *verdict);
/* The first rejected update, or NO_UPDATE. */
int plan_first_rejected(const Plan *plan);
/* The value of a size in the call that the plan was made for. */
int64_t plan_value(const Plan *plan, Expr size);

/* The listings that `emit` prints. */
const char *step_name(const Step *step);
void plan_print(Text *text, const Plan *plan); /* all that its form has */
void plan_print_segments(Text *text, const Plan *plan);
void plan_print_schedule(Text *text, const Plan *plan);
void plan_print_dot(Text *text, const Plan *plan);

#endif
