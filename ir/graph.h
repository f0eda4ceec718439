/* The tensor graph: a list of nodes in which operands come before their users, with the inputs,
 * results and updates that connect it to a call. Nodes compute values. Only updates have any effect
 * on memory. */
#ifndef FW_IR_GRAPH_H
#define FW_IR_GRAPH_H

#include "ir/index/expr.h"
#include "ir/ops.h"
#include "ir/source.h"

enum { MAX_RANK = FW_MAX_RANK };
#define MAX_ELEMENTS FW_MAX_ELEMENTS

typedef struct {
    int rank;
    Expr extents[MAX_RANK];
} Shape;

typedef uint32_t Axes; /* bit i stands for axis i */

static inline bool has_axis(Axes axes, int axis) { return (axes >> axis) & 1; }
static inline Axes all_axes(int rank) { return ((Axes)1 << rank) - 1; }

/* Where the diagonal of causal attention lies: through the first query and key, or the last. */
typedef enum { CAUSAL_NONE, CAUSAL_TOP_LEFT, CAUSAL_BOTTOM_RIGHT, CAUSAL_COUNT } Causal;

static inline const char *causal_name(Causal causal) {
    return causal == CAUSAL_NONE ? "none" : causal == CAUSAL_TOP_LEFT ? "top_left" : "bottom_right";
}

/* An op leaves the fields that it does not use at zero. They are compared as bytes, so there is no
 * padding among them. */
typedef struct {
    Scalar value;      /* CONSTANT, already fitted to its type */
    Expr size;         /* SIZE. For a MEAN of partial sums, the terms in all */
    Expr start, stop;  /* SLICE, as written, with Python's rules; NULL where left out */
    Expr first;        /* SLICE: the operand's index of element 0 */
    int64_t step;      /* SLICE; not 0 */
    Expr before;       /* PAD: elements added in front; a negative count crops */
    double correction; /* VAR */
    double scale;      /* ATTENTION, if it has one: finite, and of any sign. Else 1 / sqrt(D) */
    uint8_t causal;    /* ATTENTION: a Causal */
    uint8_t has_scale, has_lengths, has_mask; /* ATTENTION */
    int dim;                                  /* SLICE, CAT, PAD, scans, sorts and indexing ops */
    Axes axes;           /* FLIP, SQUEEZE, reductions and INDEX_COPY: axes of the operand */
    uint32_t input;      /* INPUT: its position */
    uint32_t result;     /* RESULT: which one, from 1 */
    uint8_t keepdim;     /* reductions */
    uint8_t unique;      /* SCATTER, INDEX_COPY: no two indices name one element */
    uint8_t no_wrap;     /* indexing ops: a negative index is out of range */
    uint8_t ordered;     /* SET: as a result, it is laid out as `dims` says */
    uint32_t adds;       /* SCATTER, INDEX_COPY: it adds to elements, and does not replace them */
    uint16_t quiet;      /* indexing ops that a pass made: an index out of range is no fault */
    uint16_t descending; /* SORT and TOPK */
    /* PERMUTE: the operand's axis for each of the result's. BROADCAST: the result's axis for each
     * of the operand's, increasing. SET: each axis's place in memory, 0 being innermost. */
    int8_t dims[MAX_RANK];
} Attributes;

/* Pointwise operands broadcast as in NumPy, and all have one type, but for WHERE's condition.
 * IOTA is 0, 1, 2... and SIZE is of rank 0; both are i64. PAD's second operand, of rank 0, is the
 * fill. MATMUL's operands are [batch..., M, K], [batch..., K, N] and, if it has one, a bias [N].
 * GATHER has the shape of its indices. SCATTER and INDEX_COPY have that of their first operand, and
 * put elements of the third into it: one for each index, or a whole row for each. An INDEX_COPY may
 * have several `axes`, of which `dim` is the first. Its indices then count through them all, in
 * row-major order, and its rows have extent 1 along the others.
 * ATTENTION's operands are q [B, H, Q, D], k [B, Hk, K, D], v [B, Hk, K, Dv] and, if it has them,
 * key lengths [B] and a mask [B, H, Q, K]. Its second result is each row's log-sum-exp, [B, H, Q].
 * TMEM_PROBE's operand is f32 [128, C]. TMEM_MATMUL's are halves, [batch..., M, K] and
 * [batch..., K, N], and TMEM_CHAIN's are [batch..., M, D], [batch..., N, D] and [batch..., N, Dv].
 * All three give f32.
 * Only the passes make the next two. RANGE_SUM(x, start, stop) has the shape of its bounds, and
 * adds up the elements of x between each pair. SORT_KEYS takes i64 whose last axis has sorted runs
 * of `step` elements. It sorts runs of twice as many, or of SORTED_IN_BLOCK if `step` is 1. If that
 * leaves one run, the result may be only its start.
 * The node of an op with several results stands for the first. Each other that the graph uses is a
 * RESULT, whose operand is that node. */
typedef struct Node {
    uint32_t id; /* its position in the graph */
    Op op;
    DType dtype;
    Shape shape;
    uint32_t operand_count;
    const struct Node **operands;
    Attributes attributes;
    Span span;
    const char *name; /* NULL for a value that the source did not name */
} Node;

/* The nodes for one op's results, with NULL for those that the graph lacks. */
typedef struct {
    const Node *at[FW_MAX_RESULTS];
} Results;

/* The node that computes this value: itself, unless it is a RESULT. */
static inline const Node *node_producer(const Node *node) {
    return node->op == OP_RESULT ? node->operands[0] : node;
}
/* What listings call it: its op's name, or for a RESULT that result's. */
static inline const char *node_label(const Node *node) {
    const OpInfo *info = op_info(node_producer(node)->op);
    if (node->attributes.adds) return node->op == OP_SCATTER ? "scatter_add" : "index_add";
    return node->op == OP_RESULT ? info->later_results[node->attributes.result - 1] : info->name;
}

static inline bool is_scan(const Node *node) { return node && op_kind(node->op) == KIND_SCAN; }
/* The axes of its operand that a reduction or a scan goes along. */
static inline Axes combined_axes(const Node *node) {
    return is_scan(node) ? (Axes)1 << node->attributes.dim : node->attributes.axes;
}

/* The elements that a SCATTER or an INDEX_COPY moves. */
static inline const Shape *scattered_shape(const Node *node) {
    return &node->operands[node->op == OP_SCATTER ? 1 : 2]->shape;
}

/* The axes of its first operand that an indexing op's indices count through. */
static inline Axes indexed_axes(const Node *node) {
    return node->attributes.axes | (Axes)1 << node->attributes.dim;
}

/* What a chain of scatters begins from. */
static inline const Node *scatter_base(const Node *node) {
    while (op_scatters(node->op)) node = node->operands[0];
    return node;
}

enum { SORTED_IN_BLOCK = 4096 };

enum { TMEM_PROBE_ROWS = 128, MAX_TMEM_RANK = 4 };

enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, MAX_ATTENTION_OPERANDS = 5 };

/* These give NULL for an ATTENTION that has none. */
static inline const Node *attention_lengths(const Node *node) {
    return node->attributes.has_lengths ? node->operands[ATTENTION_V + 1] : NULL;
}
static inline const Node *attention_mask(const Node *node) {
    return node->attributes.has_mask ? node->operands[node->operand_count - 1] : NULL;
}
/* Of the scores, and of their log-sum-exp. */
static inline DType attention_wide_dtype(const Node *node) {
    return node->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
}

/* Where the example call puts an input. Its storage is aligned to 256 bytes. */
typedef struct {
    const char *storage;    /* NULL for one of its own */
    const int64_t *strides; /* NULL for row-major */
    bool has_offset;        /* otherwise the lowest element starts the storage */
    int64_t offset;         /* of the first element, in elements */
    bool has_value;         /* for a scalar passed by value */
    Scalar value;
    Span span;
} ExampleInput;

typedef struct {
    const Node *node;
    bool by_value;
    bool updated; /* build_update sets it; the passes' copies of a graph do not keep it */
    ExampleInput example;
} Input;

typedef struct {
    const char *name;
    const Node *value;
    Span span;
} Output;

typedef VEC(Output) Outputs;

typedef struct {
    const Node *destination; /* an input, or a chain of views of one */
    const Node *value;
    uint32_t input;
    Span span;
} Update;

/* Whether its value is its destination with some elements replaced. It stores only those. */
static inline bool update_is_indexed(const Update *update) {
    return op_scatters(update->value->op) && update->value->operands[0] == update->destination;
}

/* A named size, or an i64 scalar that is used as one. Its position is its symbol's index. */
typedef struct {
    Expr symbol;
    Span span;
    bool has_example;
    int64_t example;
} NamedSize;

/* How a call fixes one named size: the extent of an input's axis is scale * size + rest, where
 * `rest` needs only the sizes bound before. For a scalar, `axis` is -1. */
typedef struct {
    uint32_t size, input;
    int axis;
    int64_t scale;
    Expr rest;
} SizeBinding;

/* A relation between sizes that could be neither proved nor disproved. Each call checks it. */
typedef struct {
    Expr left, right;
    bool equal;         /* otherwise left >= right */
    const char *reason; /* what went wrong if it does not hold */
    Span span;
} Constraint;

typedef struct {
    Context *cx;
    Exprs *exprs;
    const char *name;
    Source source;
    bool edited; /* the source no longer describes it */
    VEC(Node *) nodes;
    VEC(Input) inputs;
    Outputs outputs;
    VEC(Update) updates;
    VEC(NamedSize) sizes;
    VEC(SizeBinding) bindings; /* in a parsed graph, one for each size */
    VEC(Constraint) constraints;
    /* From names to positions. An edit that was undone leaves entries behind, which lookups see
     * through; it must not undo a table's count, so they lie outside the struct. */
    Table *input_names, *size_names;
    uint64_t seed; /* of the example call's data */
} Graph;

Graph *graph_create(Context *cx, const char *name);
/* Appends a copy of `node`, and of its operand list, with no checks: see ir/build.h. */
Node *graph_append(Graph *graph, const Node *node);
/* These give the position of the input or the size of that name, or -1. */
int graph_find_input(const Graph *graph, const char *name);
int graph_find_size(const Graph *graph, const char *name);
bool graph_has_op(const Graph *graph, Op op);
/* Whether a plan for it may have matrix products. */
bool graph_multiplies(const Graph *graph);
static inline bool graph_updates_input(const Graph *graph, uint32_t input) {
    return graph->inputs.items[input].updated;
}
/* By node: whether it is an input, or a result or an update needs it. */
bool *graph_live_nodes(Context *cx, const Graph *graph);
/* By node. */
Results *graph_results(Context *cx, const Graph *graph);
/* Sets a size of the example call. Fails, naming the sizes that exist, if there is no such size. */
void graph_set_example_size(Graph *graph, const char *name, int64_t value, Span span);

/* Fails with FW_ERR_INVALID, pointing into the source. */
#define GRAPH_FAIL(graph, span, ...) \
    fail_at((graph)->cx, FW_ERR_INVALID, &(graph)->source, span, __VA_ARGS__)

/* Whether every index along this extent is 0, so that it can broadcast. */
static inline bool extent_is_unit(Expr extent) { return extent->high <= 1; }
Expr shape_count(Exprs *pool, const Shape *shape, Axes axes);
Expr shape_elements(Exprs *pool, const Shape *shape);
bool shapes_identical(const Shape *a, const Shape *b);
const char *shape_string(Context *cx, const Shape *shape);
/* Like "f32[N, 4]". */
const char *type_string(Context *cx, DType dtype, const Shape *shape);

/* As a literal of the text form. */
void scalar_print(Text *text, DType dtype, Scalar value);

/* Parses and verifies a `.fw` file, copying `text` and `path`. */
Graph *graph_parse(Context *cx, const char *text, size_t length, const char *path);
/* Writes one op to a line, and the `call` block if there is anything to put in it. Fails if the
 * text, or a size in it, would pass its limit. */
void graph_print(Text *text, const Graph *graph);
/* A parsed, independent copy. A graph from the builder gets its printed form as its source, so
 * that messages have lines to point at. */
Graph *graph_snapshot(Context *cx, const Graph *graph);
/* Fails with FW_ERR_INTERNAL, blaming `after`, unless the graph is well formed. */
void graph_verify(const Graph *graph, const char *after);

#endif
