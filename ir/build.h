/* Builds graph nodes: checks the operands, works out the result's type, and records the relations
 * between sizes that each call must check. Bad operands fail with a message that points at `span`.
 * Axes are already in range. */
#ifndef FW_IR_BUILD_H
#define FW_IR_BUILD_H

#include "ir/graph.h"

/* The limits of fusewire.h. `what` is like "a fusion's inputs". */
void require_count(Graph *graph, size_t count, int most, const char *what, Span span);
/* Apart from build_node, since the passes may decompose a graph into more ops than it was given. */
void require_op_count(Graph *graph, Span span);
void require_size(Graph *graph, Expr size, Span span);

/* Of one or more. It adds by halves, since the pool keeps every partial sum. */
Expr sum_of_sizes(Exprs *pool, const Expr *sizes, uint32_t count);

/* Neither proved nor disproved, these become constraints. */
void require_equal(Graph *graph, Expr left, Expr right, const char *reason, Span span);
void require_at_least(Graph *graph, Expr left, Expr right, const char *reason, Span span);
void require_extents(Graph *graph, const Shape *shape, Span span);
void require_same_dtype(Graph *graph, Op op, const Node *a, const Node *b, Span span);
void require_accepted(Graph *graph, Op op, DType dtype, Span span);
/* Widens the shape of `node` to take in `other`, as NumPy would. */
void broadcast_together(Graph *graph, Node *node, const Shape *other);
/* Requires that `from` is `to` or stretches to it, and gives the extent of the result. */
Expr broadcast_extent(Graph *graph, Expr from, Expr to, const char *reason, Span span);

/* A node on one operand, with its type, for a builder to finish. */
static inline Node unary_node(Op op, const Node **x, Span span) {
    return (Node){.op = op,
                  .dtype = (*x)->dtype,
                  .shape = (*x)->shape,
                  .operand_count = 1,
                  .operands = x,
                  .span = span};
}
/* A finished RESULT, which picks that one of the producer's later results. */
Node result_node(const Node **producer, uint32_t result);
/* Appends a finished node, unless it is too large. */
Node *build_node(Graph *graph, const Node *node);

Expr build_named_size(Graph *graph, const char *name, bool from_scalar, Span span);
Node *build_input(Graph *graph, const char *name, DType dtype, const Shape *shape, bool by_value,
                  Span span);
Node *build_constant(Graph *graph, DType dtype, Scalar value, Span span);
Node *build_size(Graph *graph, Expr size, Span span);
Node *build_iota(Graph *graph, Expr length, Span span);

/* Gives `x` itself if it already has that type. */
const Node *build_cast(Graph *graph, const Node *x, DType dtype, Span span);
/* Likewise. Between widths, the last axis grows or shrinks, and the low bits come first. */
const Node *build_bitcast(Graph *graph, const Node *x, DType dtype, Span span);
/* Any pointwise op but those two. */
Node *build_pointwise(Graph *graph, Op op, const Node *const *operands, Span span);
Node *build_binary(Graph *graph, Op op, const Node *a, const Node *b, Span span);

Node *build_broadcast(Graph *graph, const Node *x, const Shape *shape, const int8_t *dims,
                      Span span);
Node *build_permute(Graph *graph, const Node *x, const int8_t *dims, Span span);
/* One extent may be NULL, to be inferred. */
Node *build_reshape(Graph *graph, const Node *x, const Shape *shape, Span span);
Node *build_squeeze(Graph *graph, const Node *x, Axes axes, Span span);
Node *build_slice(Graph *graph, const Node *x, int dim, Expr start, Expr stop, int64_t step,
                  Span span);
Node *build_flip(Graph *graph, const Node *x, Axes axes, Span span);
Node *build_cat(Graph *graph, const Node *const *pieces, uint32_t count, int dim, Span span);
Node *build_pad(Graph *graph, const Node *x, const Node *fill, int dim, Expr before, Expr after,
                Span span);
Node *build_reduction(Graph *graph, Op op, const Node *x, Axes axes, bool keepdim,
                      double correction, Span span);
/* The sum of squared deviations from the mean, in f64. */
const Node *build_squared_deviations(Graph *graph, const Node *x, Axes axes, bool keepdim,
                                     Span span);
/* How many elements a reduction combines into each result, in f64. */
const Node *build_wide_count(Graph *graph, const Node *x, Axes axes, Span span);

typedef struct {
    int dim;
    Axes axes;   /* if one index counts through several, from `dim` on, in row-major order */
    bool wraps;  /* a negative index counts from the end */
    bool unique; /* for a scatter: no two indices name one element */
    bool adds;   /* for a scatter: it adds to elements, and does not replace them */
} Indexing;

Node *build_gather(Graph *graph, const Node *x, const Node *index, Indexing how, Span span);
/* As build_gather, but `x` and `index` broadcast on the other axes. */
Node *build_take_along_axis(Graph *graph, const Node *x, const Node *index, Indexing how,
                            Span span);
/* One index for all of `how.axes`, from one for each, which broadcast together. Where any of those
 * is out of range, it has that fault, and is -1. */
const Node *build_flat_index(Graph *graph, const Node *x, const Node *const *by_axis, Indexing how,
                             Span span);
/* The axes of `index`, of any rank, take the place of `dim`. */
const Node *build_take(Graph *graph, const Node *x, const Node *index, Indexing how, Span span);
/* SCATTER or INDEX_COPY. A source of rank 0 stands for every element. */
Node *build_scatter(Graph *graph, Op op, const Node *const *operands, Indexing how, Span span);

/* TOPK, or with no `count` SORT. Its second result is the positions, as i64. */
const Node *build_sort(Graph *graph, const Node *x, int dim, Expr count, bool descending,
                       Span span);

/* With NumPy's rules for vectors and batches. `bias` may be NULL. */
const Node *build_matmul(Graph *graph, const Node *a, const Node *b, const Node *bias, Span span);

typedef struct {
    const Node *q, *k, *v;
    const Node *lengths, *mask; /* either may be NULL; the mask broadcasts */
    Causal causal;
    bool has_scale;
    double scale;
} Attention;

const Node *build_attention(Graph *graph, const Attention *attention, Span span);
/* Gives a RESULT of attention its type. */
void type_attention_result(Node *result);
/* How many query heads share each key head. */
Expr attention_group(Exprs *pool, Expr query_heads, Expr key_heads);

/* TMEM_PROBE, TMEM_MATMUL or TMEM_CHAIN. */
const Node *build_tmem(Graph *graph, Op op, const Node **operands, Span span);

/* All of these nodes are of rank 0. */
typedef struct {
    Shape shape;
    DType dtype;
    const Node *a, *b;         /* the bounds, or the mean and the deviation; f32 or f64 */
    const Node *seed, *offset; /* i64 */
} Draw;

const Node *build_uniform(Graph *graph, const Draw *draw, Span span);
const Node *build_normal(Graph *graph, const Draw *draw, Span span);

void build_output(Graph *graph, const char *name, const Node *value, Span span);
void build_update(Graph *graph, const Node *destination, const Node *value, Span span);
/* Works out how a call fixes each named size, once all the inputs are known. */
void build_size_bindings(Graph *graph);

#endif
