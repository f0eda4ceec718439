/* An intrinsic is hand-written CUDA that computes a compound op. Its row in kernels/table.c says
 * where it applies and how it is launched. It reads the op's operands, and writes its results and
 * its workspace, so the plan orders it and checks it as it does any kernel. */
#ifndef FW_KERNELS_INTRINSIC_H
#define FW_KERNELS_INTRINSIC_H

#include "ir/index/signature.h"
#include "ir/kernel/kir.h"
#include "ir/target.h"
#include "kernels/tmem/tmem.h"

/* Of any operand or result, so that TMA can take the strides of a dense copy. */
#define MAX_INTRINSIC_ELEMENTS ((int64_t)1 << 35)

enum { MAX_INTRINSIC_OPERANDS = 4 };

/* Some of the elements of one of the plan's buffers. The offset and the strides count elements. */
typedef struct {
    bool present;
    uint32_t buffer;
    DType dtype;
    Shape shape;
    Expr offset, strides[MAX_RANK];
} Strided;

typedef struct Intrinsic Intrinsic;

/* One use of an intrinsic. Whatever it asks of `signature` holds for every call of the plan. */
typedef struct {
    const Intrinsic *intrinsic;
    const Node *node;
    const Target *target;
    Signature *signature;
    /* Only the launch rule has the rest. A later result is present if the graph needs it. */
    Strided operands[MAX_INTRINSIC_OPERANDS], results[FW_MAX_RESULTS], workspace;
    const Tmem *tmem;         /* as planned, if it declared any */
    VEC(KirKernel *) kernels; /* so far */
} Use;

struct Intrinsic {
    const char *name;
    Op op;
    const char *arch;         /* NULL for every GPU */
    const char *const *files; /* the texts that it needs, in order, up to a NULL */
    /* A bit for each tensor that it takes in whole vectors: along the last axis it is dense, and
     * each row starts at a multiple of 16 bytes. Any other layout goes through a copy. The rest may
     * have any strides. */
    unsigned vector_operands, vector_results;
    bool (*accepts)(Use *use);
    Expr (*workspace)(Use *use);           /* in f32 elements; it may be NULL, or give NULL */
    void (*launch)(Use *use);              /* adds its kernels, as kernels/launch.h has it */
    void (*declare)(Use *use, Tmem *tmem); /* its tensor memory; it may be NULL */
};

/* The first row that accepts the node, or NULL. That depends on sizes, but not on strides. */
const Intrinsic *find_intrinsic(const Node *node, const Target *target, Signature *signature);
/* Of the texts of the rows that are for this architecture alone. */
uint64_t hash_intrinsics(const char *arch);

#endif
