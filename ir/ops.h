/* The op table. The parser, the printer, the verifier and the passes all read these rows. Ops that
 * are shorthand for others (full, clamp, var_mean...) are in ir/text/apply.c. */
#ifndef FW_IR_OPS_H
#define FW_IR_OPS_H

#include "ir/dtype.h"

typedef enum {
    KIND_SOURCE,    /* has no operands */
    KIND_POINTWISE, /* gives its operands' type */
    KIND_PREDICATE, /* pointwise, and gives bool */
    KIND_VIEW,      /* only moves elements */
    KIND_REDUCTION,
    KIND_SCAN,     /* combines each element with those before it along one axis */
    KIND_INDEXING, /* moves elements along one axis, as its second operand says */
    KIND_SORT,     /* orders elements along one axis */
    KIND_PRODUCT,  /* of matrices */
    KIND_COMPOUND, /* a hand-written kernel computes it, or passes/fuse/decompose.c rewrites it */
    KIND_RESULT    /* picks one of an op's later results */
} OpKind;

enum { MAX_ARITY = 4, ANY_ARITY = -1 };

/* The row of an op with several results ends with the names of the later ones. */
#define OPS(X) /* id, text, arity, kind, the types that it accepts */         \
    X(INPUT, "input", 0, KIND_SOURCE, CLASS_ANY)                              \
    X(CONSTANT, "constant", 0, KIND_SOURCE, CLASS_ANY)                        \
    X(SIZE, "size", 0, KIND_SOURCE, CLASS_ANY)                                \
    X(IOTA, "iota", 0, KIND_SOURCE, CLASS_ANY)                                \
    X(CAST, "cast", 1, KIND_POINTWISE, CLASS_ANY)                             \
    X(BITCAST, "bitcast", 1, KIND_POINTWISE, CLASS_NUMBER)                    \
    X(SET, "set", 1, KIND_POINTWISE, CLASS_ANY)                               \
    X(SEGMENT_SET, "segment_set", 1, KIND_POINTWISE, CLASS_ANY)               \
    X(WHERE, "where", 3, KIND_POINTWISE, CLASS_ANY)                           \
    X(ADD, "add", 2, KIND_POINTWISE, CLASS_ANY)                               \
    X(SUB, "sub", 2, KIND_POINTWISE, CLASS_NUMBER)                            \
    X(MUL, "mul", 2, KIND_POINTWISE, CLASS_ANY)                               \
    X(DIV, "div", 2, KIND_POINTWISE, CLASS_NUMBER)                            \
    X(FLOORDIV, "floordiv", 2, KIND_POINTWISE, CLASS_NUMBER)                  \
    X(FMOD, "fmod", 2, KIND_POINTWISE, CLASS_NUMBER)                          \
    X(REMAINDER, "remainder", 2, KIND_POINTWISE, CLASS_NUMBER)                \
    X(POW, "pow", 2, KIND_POINTWISE, CLASS_NUMBER)                            \
    X(GCD, "gcd", 2, KIND_POINTWISE, CLASS_INT)                               \
    X(MAXIMUM, "maximum", 2, KIND_POINTWISE, CLASS_ANY)                       \
    X(MINIMUM, "minimum", 2, KIND_POINTWISE, CLASS_ANY)                       \
    X(ATAN2, "atan2", 2, KIND_POINTWISE, CLASS_FLOAT)                         \
    X(NEXTAFTER, "nextafter", 2, KIND_POINTWISE, CLASS_WIDE_FLOAT)            \
    X(LERP, "lerp", 3, KIND_POINTWISE, CLASS_FLOAT)                           \
    X(ADD_ALPHA, "add_alpha", 3, KIND_POINTWISE, CLASS_NUMBER)                \
    X(SUB_ALPHA, "sub_alpha", 3, KIND_POINTWISE, CLASS_NUMBER)                \
    X(ADDCMUL, "addcmul", 4, KIND_POINTWISE, CLASS_NUMBER)                    \
    X(NEG, "neg", 1, KIND_POINTWISE, CLASS_NUMBER)                            \
    X(ABS, "abs", 1, KIND_POINTWISE, CLASS_NUMBER)                            \
    X(SIGN, "sign", 1, KIND_POINTWISE, CLASS_NUMBER)                          \
    X(RELU, "relu", 1, KIND_POINTWISE, CLASS_NUMBER)                          \
    X(CEIL, "ceil", 1, KIND_POINTWISE, CLASS_NUMBER)                          \
    X(FLOOR, "floor", 1, KIND_POINTWISE, CLASS_NUMBER)                        \
    X(ROUND, "round", 1, KIND_POINTWISE, CLASS_NUMBER)                        \
    X(TRUNC, "trunc", 1, KIND_POINTWISE, CLASS_NUMBER)                        \
    X(FRAC, "frac", 1, KIND_POINTWISE, CLASS_NUMBER)                          \
    X(RECIPROCAL, "reciprocal", 1, KIND_POINTWISE, CLASS_FLOAT)               \
    X(SQRT, "sqrt", 1, KIND_POINTWISE, CLASS_FLOAT)                           \
    X(RSQRT, "rsqrt", 1, KIND_POINTWISE, CLASS_FLOAT)                         \
    X(SIGMOID, "sigmoid", 1, KIND_POINTWISE, CLASS_FLOAT)                     \
    X(SILU, "silu", 1, KIND_POINTWISE, CLASS_FLOAT)                           \
    X(EXP, "exp", 1, KIND_POINTWISE, CLASS_FLOAT)                             \
    X(EXP2, "exp2", 1, KIND_POINTWISE, CLASS_FLOAT)                           \
    X(EXPM1, "expm1", 1, KIND_POINTWISE, CLASS_FLOAT)                         \
    X(LOG, "log", 1, KIND_POINTWISE, CLASS_FLOAT)                             \
    X(LOG2, "log2", 1, KIND_POINTWISE, CLASS_FLOAT)                           \
    X(LOG10, "log10", 1, KIND_POINTWISE, CLASS_FLOAT)                         \
    X(LOG1P, "log1p", 1, KIND_POINTWISE, CLASS_FLOAT)                         \
    X(SIN, "sin", 1, KIND_POINTWISE, CLASS_FLOAT)                             \
    X(COS, "cos", 1, KIND_POINTWISE, CLASS_FLOAT)                             \
    X(TAN, "tan", 1, KIND_POINTWISE, CLASS_FLOAT)                             \
    X(ASIN, "asin", 1, KIND_POINTWISE, CLASS_FLOAT)                           \
    X(ACOS, "acos", 1, KIND_POINTWISE, CLASS_FLOAT)                           \
    X(ATAN, "atan", 1, KIND_POINTWISE, CLASS_FLOAT)                           \
    X(SINH, "sinh", 1, KIND_POINTWISE, CLASS_FLOAT)                           \
    X(COSH, "cosh", 1, KIND_POINTWISE, CLASS_FLOAT)                           \
    X(TANH, "tanh", 1, KIND_POINTWISE, CLASS_FLOAT)                           \
    X(ASINH, "asinh", 1, KIND_POINTWISE, CLASS_FLOAT)                         \
    X(ACOSH, "acosh", 1, KIND_POINTWISE, CLASS_FLOAT)                         \
    X(ATANH, "atanh", 1, KIND_POINTWISE, CLASS_FLOAT)                         \
    X(ERF, "erf", 1, KIND_POINTWISE, CLASS_FLOAT)                             \
    X(ERFC, "erfc", 1, KIND_POINTWISE, CLASS_FLOAT)                           \
    X(ERFINV, "erfinv", 1, KIND_POINTWISE, CLASS_FLOAT)                       \
    X(ERFCINV, "erfcinv", 1, KIND_POINTWISE, CLASS_FLOAT)                     \
    X(LGAMMA, "lgamma", 1, KIND_POINTWISE, CLASS_FLOAT)                       \
    X(BITWISE_NOT, "bitwise_not", 1, KIND_POINTWISE, CLASS_BITS)              \
    X(BITWISE_AND, "bitwise_and", 2, KIND_POINTWISE, CLASS_BITS)              \
    X(BITWISE_OR, "bitwise_or", 2, KIND_POINTWISE, CLASS_BITS)                \
    X(BITWISE_XOR, "bitwise_xor", 2, KIND_POINTWISE, CLASS_BITS)              \
    X(LEFT_SHIFT, "bitwise_left_shift", 2, KIND_POINTWISE, CLASS_INT)         \
    X(RIGHT_SHIFT, "bitwise_right_shift", 2, KIND_POINTWISE, CLASS_INT)       \
    X(LOGICAL_SHIFT, "logical_right_shift", 2, KIND_POINTWISE, CLASS_INT)     \
    X(PHILOX, "philox", 4, KIND_POINTWISE, CLASS_SIGNED)                      \
    X(EQ, "eq", 2, KIND_PREDICATE, CLASS_ANY)                                 \
    X(NE, "ne", 2, KIND_PREDICATE, CLASS_ANY)                                 \
    X(LT, "lt", 2, KIND_PREDICATE, CLASS_ANY)                                 \
    X(LE, "le", 2, KIND_PREDICATE, CLASS_ANY)                                 \
    X(GT, "gt", 2, KIND_PREDICATE, CLASS_ANY)                                 \
    X(GE, "ge", 2, KIND_PREDICATE, CLASS_ANY)                                 \
    X(LOGICAL_NOT, "logical_not", 1, KIND_PREDICATE, CLASS_ANY)               \
    X(LOGICAL_AND, "logical_and", 2, KIND_PREDICATE, CLASS_ANY)               \
    X(LOGICAL_OR, "logical_or", 2, KIND_PREDICATE, CLASS_ANY)                 \
    X(SIGNBIT, "signbit", 1, KIND_PREDICATE, CLASS_ANY)                       \
    X(ISFINITE, "isfinite", 1, KIND_PREDICATE, CLASS_ANY)                     \
    X(ISINF, "isinf", 1, KIND_PREDICATE, CLASS_ANY)                           \
    X(ISNAN, "isnan", 1, KIND_PREDICATE, CLASS_ANY)                           \
    X(ISNEGINF, "isneginf", 1, KIND_PREDICATE, CLASS_ANY)                     \
    X(ISPOSINF, "isposinf", 1, KIND_PREDICATE, CLASS_ANY)                     \
    X(ISREAL, "isreal", 1, KIND_PREDICATE, CLASS_ANY)                         \
    X(BROADCAST, "broadcast_in_dim", 1, KIND_VIEW, CLASS_ANY)                 \
    X(PERMUTE, "permute", 1, KIND_VIEW, CLASS_ANY)                            \
    X(RESHAPE, "reshape", 1, KIND_VIEW, CLASS_ANY)                            \
    X(SQUEEZE, "squeeze", 1, KIND_VIEW, CLASS_ANY)                            \
    X(SLICE, "slice", 1, KIND_VIEW, CLASS_ANY)                                \
    X(FLIP, "flip", 1, KIND_VIEW, CLASS_ANY)                                  \
    X(CAT, "cat", ANY_ARITY, KIND_VIEW, CLASS_ANY)                            \
    X(PAD, "pad", 2, KIND_VIEW, CLASS_ANY)                                    \
    X(SUM, "sum", 1, KIND_REDUCTION, CLASS_NUMBER)                            \
    X(PROD, "prod", 1, KIND_REDUCTION, CLASS_NUMBER)                          \
    X(MAX, "max", 1, KIND_REDUCTION, CLASS_ANY)                               \
    X(MIN, "min", 1, KIND_REDUCTION, CLASS_ANY)                               \
    X(MEAN, "mean", 1, KIND_REDUCTION, CLASS_FLOAT)                           \
    X(VAR, "var", 1, KIND_REDUCTION, CLASS_FLOAT)                             \
    X(ARGMAX, "argmax", 1, KIND_REDUCTION, CLASS_ANY)                         \
    X(ARGMIN, "argmin", 1, KIND_REDUCTION, CLASS_ANY)                         \
    X(CUMSUM, "cumsum", 1, KIND_SCAN, CLASS_NUMBER)                           \
    X(CUMPROD, "cumprod", 1, KIND_SCAN, CLASS_NUMBER)                         \
    X(CUMMAX, "cummax", 1, KIND_SCAN, CLASS_ANY)                              \
    X(CUMMIN, "cummin", 1, KIND_SCAN, CLASS_ANY)                              \
    X(LOGCUMSUMEXP, "logcumsumexp", 1, KIND_SCAN, CLASS_FLOAT)                \
    X(GATHER, "gather", 2, KIND_INDEXING, CLASS_ANY)                          \
    X(SCATTER, "scatter", 3, KIND_INDEXING, CLASS_ANY)                        \
    X(INDEX_COPY, "index_copy", 3, KIND_INDEXING, CLASS_ANY)                  \
    X(RANGE_SUM, "range_sum", 3, KIND_INDEXING, CLASS_NUMBER)                 \
    X(SORT, "sort", 1, KIND_SORT, CLASS_ANY, {"indices"})                     \
    X(TOPK, "topk", 1, KIND_SORT, CLASS_ANY, {"indices"})                     \
    X(SORT_KEYS, "sort_keys", 1, KIND_SORT, CLASS_SIGNED)                     \
    X(MATMUL, "matmul", ANY_ARITY, KIND_PRODUCT, CLASS_NUMBER)                \
    X(RESULT, "result", 1, KIND_RESULT, CLASS_ANY)                            \
    X(ATTENTION, "attention", ANY_ARITY, KIND_COMPOUND, CLASS_FLOAT, {"lse"}) \
    X(TMEM_PROBE, "tmem_probe", 1, KIND_COMPOUND, CLASS_WIDE_FLOAT)           \
    X(TMEM_MATMUL, "tmem_matmul", 2, KIND_COMPOUND, CLASS_HALF)               \
    X(TMEM_CHAIN, "tmem_chain", 3, KIND_COMPOUND, CLASS_HALF)

#define AS_OP(id, ...) OP_##id,
typedef enum { OPS(AS_OP) } Op;
enum { OP_COUNT = OP_TMEM_CHAIN + 1 };

typedef struct {
    const char *name;
    int arity;
    OpKind kind;
    int accepts;
    const char *later_results[FW_MAX_RESULTS - 1];
} OpInfo;

static inline const OpInfo *op_info(Op op) {
#define AS_OP_INFO(id, ...) {.name = __VA_ARGS__},
    static const OpInfo table[] = {OPS(AS_OP_INFO)};
    _Static_assert(sizeof table / sizeof table[0] == OP_COUNT, "OP_COUNT follows the last row");
    return &table[op];
}

static inline const char *op_name(Op op) { return op_info(op)->name; }
static inline OpKind op_kind(Op op) { return op_info(op)->kind; }
static inline uint32_t op_result_count(Op op) {
    uint32_t count = 1;
    while (count < FW_MAX_RESULTS && op_info(op)->later_results[count - 1]) count++;
    return count;
}
static inline bool op_converts(Op op) { return op == OP_CAST || op == OP_BITCAST; }
static inline bool op_scatters(Op op) { return op == OP_SCATTER || op == OP_INDEX_COPY; }
static inline bool op_finds_position(Op op) { return op == OP_ARGMAX || op == OP_ARGMIN; }
static inline bool op_gathers(Op op) { return op == OP_GATHER || op == OP_RANGE_SUM; }
static inline bool op_multiplies(Op op) {
    return op_kind(op) == KIND_PRODUCT || (op_kind(op) == KIND_COMPOUND && op != OP_TMEM_PROBE);
}
static inline bool op_is_tmem(Op op) {
    return op == OP_TMEM_PROBE || op == OP_TMEM_MATMUL || op == OP_TMEM_CHAIN;
}
static inline bool op_is_pointwise(Op op) {
    return op_kind(op) == KIND_POINTWISE || op_kind(op) == KIND_PREDICATE;
}

#endif
