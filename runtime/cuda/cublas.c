/* cuBLASLt loads at first use. It is column-major, so it is asked for the transpose of the result:
 * b' a'. */
#include "runtime/cuda/cublas.h"

#include "runtime/cuda/cublas_abi.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/queue.h"
#include "runtime/os/symbols.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* The choice of a kernel depends on no more alignment than a signature does. */
enum { MOST_ALIGNMENT = 16, SCRATCH_ALIGNMENT = 256, MAX_BATCH = 65535 };
enum { LEAST_SPLIT = 64 }; /* a shorter side is within one tile of any kernel */

static struct {
#define AS_LT_FIELD(name, ...) int (*(name))(__VA_ARGS__);
    LT_FUNCTIONS(AS_LT_FIELD)
    const char *path;
} lt;

static fw_status open_cublas(fw_error *error) {
    /* It needs a driver of its own major version, or a later one. */
    int major;
    TRY(driver_major(&major, error));
    static const char *const names[] = {"libcublasLt.so.13", "libcublasLt.so.12", NULL};
    void *library;
    TRY(open_library(
        "FUSEWIRE_CUBLASLT", major == 12 ? names + 1 : names,
        "cuBLASLt was not found: put libcublasLt.so.12, or with a driver for CUDA 13 "
        "libcublasLt.so.13, on the loader's path, or set FUSEWIRE_CUBLASLT to its file",
        &library, &lt.path, error));
#define AS_LT_SYMBOL(name, ...) {#name, &lt.name},
    const Symbol symbols[] = {LT_FUNCTIONS(AS_LT_SYMBOL)};
    const char *missing = bind_symbols(library, symbols, COUNT_OF(symbols));
    return missing ? FAILURE(error, FW_ERR_UNAVAILABLE, "%s lacks %s", lt.path, missing) : FW_OK;
}

fw_status cublas_describe(Description *description, fw_error *error) {
    static Loader loader = {.lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(loader_run(&loader, open_cublas, error));
    if (description) snprintf(description->text, sizeof description->text, "%s", lt.path);
    return FW_OK;
}

static fw_status lt_status(int code, const char *function, fw_error *error) {
    if (code == 0) return FW_OK;
    return FAILURE(error, code == LT_NO_MEMORY ? FW_ERR_NO_MEMORY : FW_ERR_DEVICE,
                   "%s failed with status %d", function, code);
}

#define LT(function, ...) TRY(lt_status(lt.function(__VA_ARGS__), #function, error))
#define LT_SET(kind, object, attribute, Type, value) \
    LT(cublasLt##kind##SetAttribute, object, attribute, (const void *)&(Type){value}, sizeof(Type))

static fw_status find_handle(ContextState *context, void **handle, fw_error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    *handle = atomic_load(&context->cublas);
    if (*handle) return FW_OK;
    pthread_mutex_lock(&lock);
    *handle = atomic_load(&context->cublas);
    int code = *handle ? 0 : lt.cublasLtCreate(handle);
    if (code == 0) atomic_store(&context->cublas, *handle);
    pthread_mutex_unlock(&lock);
    return lt_status(code, "cublasLtCreate", error);
}

typedef struct {
    void *product, *a, *b, *c, *preference;
} Descriptors;

static int type_code(DType dtype) {
    return dtype == DTYPE_F64   ? LT_F64
           : dtype == DTYPE_F32 ? LT_F32
           : dtype == DTYPE_F16 ? LT_F16
                                : LT_BF16;
}

static fw_status describe_matrix(const Gemm *g, const GemmMatrix *matrix, int64_t rows,
                                 int64_t columns, void **layout, fw_error *error) {
    LT(cublasLtMatrixLayoutCreate, layout, type_code(matrix->dtype),
       (uint64_t)(matrix->transposed ? rows : columns),
       (uint64_t)(matrix->transposed ? columns : rows), matrix->leading);
    if (g->batch == 1) return FW_OK;
    LT_SET(MatrixLayout, *layout, LT_BATCH, int32_t, (int32_t)g->batch);
    LT_SET(MatrixLayout, *layout, LT_BATCH_STRIDE, int64_t, matrix->batch_stride);
    return FW_OK;
}

static uint32_t alignment_of(const Gemm *g, const GemmMatrix *matrix, const void *also) {
    uint64_t steps = (uint64_t)(matrix->leading | (g->batch > 1 ? matrix->batch_stride : 0));
    uint64_t bits = (uintptr_t)matrix->data | (uintptr_t)also | MOST_ALIGNMENT |
                    steps * (uint64_t)dtype_bytes(matrix->dtype);
    return (uint32_t)(bits & -bits);
}

static char *aligned_scratch(const Gemm *g) {
    return g->scratch + -(uintptr_t)g->scratch % SCRATCH_ALIGNMENT;
}

/* The heuristic reads the bias's address, and only for its alignment. */
static const char *bias_for_heuristic(const Gemm *g) {
    uintptr_t bits = (uintptr_t)g->bias | MOST_ALIGNMENT;
    return aligned_scratch(g) + (bits & -bits);
}

/* Settings in the environment can turn plain f32 into TF32 or an emulation, but not pedantic f32.
 * The other dtypes are not pedantic, since they need their tensor cores. */
static int compute_code(DType dtype) {
    return dtype == DTYPE_F64   ? LT_COMPUTE_F64
           : dtype == DTYPE_F32 ? LT_COMPUTE_PEDANTIC_F32
                                : LT_COMPUTE_F32;
}

static fw_status describe_all(const Gemm *g, Descriptors *d, fw_error *error) {
    bool wide = g->dtype == DTYPE_F64;
    LT(cublasLtMatmulDescCreate, &d->product, compute_code(g->dtype), wide ? LT_F64 : LT_F32);
    if (g->b.transposed) LT_SET(MatmulDesc, d->product, LT_FIRST_FORM, int32_t, LT_TRANSPOSED);
    if (g->a.transposed) LT_SET(MatmulDesc, d->product, LT_SECOND_FORM, int32_t, LT_TRANSPOSED);
    if (g->bias) LT_SET(MatmulDesc, d->product, LT_EPILOGUE, uint32_t, LT_ADD_BIAS);
    if (g->bias) LT_SET(MatmulDesc, d->product, LT_BIAS, const void *, bias_for_heuristic(g));
    TRY(describe_matrix(g, &g->a, g->rows, g->depth, &d->a, error));
    TRY(describe_matrix(g, &g->b, g->depth, g->columns, &d->b, error));
    TRY(describe_matrix(g, &g->c, g->rows, g->columns, &d->c, error));

    LT(cublasLtMatmulPreferenceCreate, &d->preference);
    void *wishes = d->preference;
    LT_SET(MatmulPreference, wishes, LT_SCRATCH_BYTES, uint64_t,
           g->scratch_bytes - SCRATCH_ALIGNMENT);
    /* The other ways to add up a split product round it to the result's type on the way. */
    if (dtype_is(g->c.dtype, CLASS_HALF))
        LT_SET(MatmulPreference, wishes, LT_REDUCTIONS, uint32_t, LT_WIDE_REDUCTION);
    LT_SET(MatmulPreference, wishes, LT_A_ALIGNMENT, uint32_t, alignment_of(g, &g->b, NULL));
    LT_SET(MatmulPreference, wishes, LT_B_ALIGNMENT, uint32_t, alignment_of(g, &g->a, NULL));
    LT_SET(MatmulPreference, wishes, LT_C_ALIGNMENT, uint32_t, alignment_of(g, &g->c, g->bias));
    LT_SET(MatmulPreference, wishes, LT_D_ALIGNMENT, uint32_t, alignment_of(g, &g->c, g->bias));
    return FW_OK;
}

/* A batch is one axis of a grid, so a long one goes in pieces. The ends of sides that do not
 * fill a vector are pieces too. */
typedef struct Piece {
    const Gemm *whole;
    Gemm gemm;
    bool adds; /* to what an earlier piece left in the result */
    void *handle;
    Descriptors descriptors;
    LtChoice choice;
    struct Piece *next;
} Piece;

/* The variable changes the bits of f64 even if the heuristic is told to use no integer cores, and
 * the kernel that it then offers does not say that it emulates. */
static fw_status refuse_emulation(const Gemm *g, fw_error *error) {
    static const char name[] = "CUBLAS_EMULATE_DOUBLE_PRECISION";
    const char *setting = g->dtype == DTYPE_F64 ? getenv(name) : NULL;
    if (!setting || !*setting || strcmp(setting, "0") == 0) return FW_OK;
    return FAILURE(error, FW_ERR_DEVICE,
                   "cuBLASLt may emulate this product of f64, and change its bits; unset %s", name);
}

static fw_status choose_kernel(ContextState *context, Piece *piece, fw_error *error) {
    const Gemm *g = &piece->gemm;
    Descriptors *d = &piece->descriptors;
    TRY(refuse_emulation(g, error));
    TRY(find_handle(context, &piece->handle, error));
    TRY(describe_all(g, d, error));
    int found = 0;
    LT(cublasLtMatmulAlgoGetHeuristic, piece->handle, d->product, d->b, d->a, d->c, d->c,
       d->preference, 1, &piece->choice, &found);
    if (found == 0 || piece->choice.status != 0)
        return FAILURE(error, FW_ERR_DEVICE,
                       "cuBLASLt has no kernel for %s[%" PRId64 ", %" PRId64 "] times [%" PRId64
                       ", %" PRId64 "]",
                       dtype_name(g->dtype), g->rows, g->depth, g->depth, g->columns);
    if (g->bias) LT_SET(MatmulDesc, d->product, LT_BIAS, const void *, g->bias);
    return FW_OK;
}

static fw_status add_piece(Queue *queue, const Gemm *whole, Gemm gemm, bool adds, fw_error *error) {
    Piece *piece = malloc(sizeof *piece);
    if (!piece) return OUT_OF_MEMORY(error);
    *piece = (Piece){whole, gemm, adds, .next = queue->products};
    queue->products = piece;
    return choose_kernel(queue->state, piece, error);
}

/* The last few of `count` halves along a line, where only they stand in the fast kernels' way.
 * Only a result in f32 is split: the kernels for thin pieces may round before they add a bias. */
static int64_t ragged_end(const Gemm *g, int64_t count) {
    bool aligned = alignment_of(g, &g->a, NULL) == MOST_ALIGNMENT &&
                   alignment_of(g, &g->b, NULL) == MOST_ALIGNMENT &&
                   alignment_of(g, &g->c, g->bias) == MOST_ALIGNMENT;
    int64_t end = count % (MOST_ALIGNMENT / dtype_bytes(g->dtype));
    return dtype_is(g->dtype, CLASS_HALF) && g->c.dtype == DTYPE_F32 && aligned &&
                   count >= LEAST_SPLIT
               ? end
               : 0;
}

static void skip_elements(GemmMatrix *matrix, int64_t count) {
    matrix->data += count * dtype_bytes(matrix->dtype);
}

/* The piece that is added last runs first. */
static fw_status add_pieces(Queue *queue, const Gemm *whole, Gemm g, fw_error *error) {
    while (g.batch > MAX_BATCH) {
        Gemm head = g;
        head.batch = MAX_BATCH;
        TRY(add_pieces(queue, whole, head, error));
        g.batch -= MAX_BATCH;
        GemmMatrix *matrices[] = {&g.a, &g.b, &g.c};
        for (size_t i = 0; i < COUNT_OF(matrices); i++)
            skip_elements(matrices[i], MAX_BATCH * matrices[i]->batch_stride);
    }
    Gemm rest = g;
    g.depth -= rest.depth = !g.a.transposed || g.b.transposed ? ragged_end(&g, g.depth) : 0;
    if (rest.depth > 0) {
        skip_elements(&rest.a, g.depth * (g.a.transposed ? g.a.leading : 1));
        skip_elements(&rest.b, g.depth * (g.b.transposed ? 1 : g.b.leading));
        rest.bias = NULL;
        TRY(add_piece(queue, whole, rest, true, error));
    }
    Gemm right = g;
    g.columns -= right.columns = ragged_end(&g, g.columns);
    if (right.columns > 0) {
        skip_elements(&right.b, g.columns * (g.b.transposed ? g.b.leading : 1));
        skip_elements(&right.c, g.columns);
        if (g.bias) right.bias += g.columns * dtype_bytes(g.c.dtype);
        TRY(add_piece(queue, whole, right, false, error));
    }
    Gemm bottom = g;
    g.rows -= bottom.rows = g.a.transposed ? ragged_end(&g, g.rows) : 0;
    if (bottom.rows > 0) {
        skip_elements(&bottom.a, g.rows);
        skip_elements(&bottom.c, g.rows * g.c.leading);
        TRY(add_piece(queue, whole, bottom, false, error));
    }
    return add_piece(queue, whole, g, false, error);
}

/* The library loads its kernels as they are used, here and in cublas_launch. */
fw_status cublas_prepare(Queue *queue, const Gemm *gemm, fw_error *error) {
    CUstreamCaptureMode mode = capture_relax();
    fw_status status = add_pieces(queue, gemm, *gemm, error);
    capture_restore(mode);
    return status;
}

bool cublas_is_next(const Queue *queue, const Gemm *gemm) {
    return queue->products && ((const Piece *)queue->products)->whole == gemm;
}

static fw_status multiply(const Piece *piece, CUstream stream, fw_error *error) {
    const Gemm *g = &piece->gemm;
    const Descriptors *d = &piece->descriptors;
    static const double wide_one = 1, zero = 0;
    static const float one = 1;
    LT(cublasLtMatmul, piece->handle, d->product,
       g->dtype == DTYPE_F64 ? (const void *)&wide_one : &one, g->b.data, d->b, g->a.data, d->a,
       piece->adds ? (const void *)&one : &zero, g->c.data, d->c, g->c.data, d->c,
       piece->choice.algorithm, aligned_scratch(g), g->scratch_bytes - SCRATCH_ALIGNMENT, stream);
    return FW_OK;
}

static void drop_piece(Queue *queue) {
    Piece *piece = queue->products;
    const Descriptors *d = &piece->descriptors;
    if (d->product) lt.cublasLtMatmulDescDestroy(d->product);
    if (d->a) lt.cublasLtMatrixLayoutDestroy(d->a);
    if (d->b) lt.cublasLtMatrixLayoutDestroy(d->b);
    if (d->c) lt.cublasLtMatrixLayoutDestroy(d->c);
    if (d->preference) lt.cublasLtMatmulPreferenceDestroy(d->preference);
    queue->products = piece->next;
    free(piece);
}

fw_status cublas_launch(Queue *queue, fw_error *error) {
    CUstreamCaptureMode mode = capture_relax();
    fw_status status = multiply(queue->products, queue->stream, error);
    capture_restore(mode);
    drop_piece(queue);
    return status;
}

void cublas_discard(Queue *queue) {
    while (queue->products) drop_piece(queue);
}
