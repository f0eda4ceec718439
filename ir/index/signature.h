/* What a plan assumes about a call. A plan serves exactly the calls that share its signature.
 *
 * The layout is worked out before planning. The facts are gathered during it: a pass that needs to
 * know something about a size or an address asks, and the answer for the call at hand is recorded.
 * Since both answers are recorded, a plan never depends on which calls came before. */
#ifndef FW_IR_INDEX_SIGNATURE_H
#define FW_IR_INDEX_SIGNATURE_H

#include "ir/index/collide.h"
#include "ir/index/tape.h"

enum {
    /* From 0 up, a stride is that axis's stride times its extent. */
    STRIDE_ZERO = -1,
    STRIDE_ONE = -2,
    STRIDE_MINUS_ONE = -3,
    STRIDE_FREE = -4 /* a kernel parameter */
};

/* These structs are compared as bytes. */
typedef struct {
    int8_t order[MAX_RANK];   /* the axes, outermost first */
    int8_t strides[MAX_RANK]; /* by axis; each refers only to an axis later in `order` */
    int8_t misalignment;      /* the bytes from a multiple of the element's size to the address */
} StridePattern;

typedef enum { OVERLAP_NONE, OVERLAP_IDENTICAL, OVERLAP_PARTIAL } OverlapKind;

/* Two inputs that share memory, of which at least one is updated, or one that overlaps itself. */
typedef struct {
    uint32_t first, second;
    OverlapKind kind;
} Overlap;

typedef VEC(Overlap) Overlaps;

/* Arguments are numbered with the inputs first, then the outputs. */
typedef struct {
    StridePattern *patterns; /* one for each argument */
    Overlaps overlaps;
    /* The values of the symbols: the named sizes, then for each argument its address, counted in
     * elements, and its strides. */
    int64_t *symbols;
} Layout;

typedef struct {
    Expr size;
    uint32_t slot;
    bool non_negative;
} Fact;

/* A fact that takes the solver: whether a read misses a write. */
typedef struct {
    AccessPair pair;
    bool misses;
} Separation;

typedef VEC(uint32_t) UpdateNumbers;

typedef struct {
    uint32_t input;
    OverlapKind kind;
} Partner;

typedef VEC(Partner) Partners;

typedef struct {
    Exprs *exprs;
    Layout layout;          /* of the call that the plan was made for */
    Partners *partners;     /* by input: those that it overlaps, which may include itself */
    UpdateNumbers *writers; /* by input: the updates of it, and of the inputs that overlap it */
    uint32_t argument_count;
    VEC(Fact) facts;
    VEC(Separation) separations;
    size_t separating_symbols; /* the first so many, which are all that those depend on */
    Tape tape;
    VEC(int64_t) values; /* of its slots, in the call that the plan was made for */
    Table asked;
} Signature;

/* Whether left <= right. */
bool ask_at_most(Signature *signature, Expr left, Expr right);
/* The least power of two, from `least` to `most`, that is not below `size`; 0 if there is none. */
int64_t ask_power_of_two(Signature *signature, Expr size, int64_t least, int64_t most);
/* Whether `e` is a multiple of `divisor` for all values of its variables. */
bool ask_multiple(Signature *signature, Expr e, int64_t divisor);

size_t layout_symbol_count(const Graph *graph);
/* A signature with no facts yet, and its own copy of `layout`. */
Signature signature_start(Exprs *pool, const Graph *graph, const Layout *layout);

/* An input is identical to itself, unless two of its elements share memory. */
OverlapKind signature_overlap(const Signature *signature, uint32_t input, uint32_t other_input);
/* Any thread may ask, with a context of its own. */
bool signature_matches(Context *cx, const Signature *signature, const Layout *layout);

#endif
