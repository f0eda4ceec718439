#include "tests/cuda/fake_driver/cublas.h"

#include "runtime/cuda/cublas_abi.h"
#include "support/half.h"
#include "tests/cuda/fake_driver/state.h"

#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(readability-non-const-parameter) */

#define AS_LT_DECLARATION(name, ...) int name(__VA_ARGS__);
LT_FUNCTIONS(AS_LT_DECLARATION)

#define INVALID_VALUE ((CUresult)7)
enum { INTERNAL_ERROR = 14, ATTRIBUTES = 16, SCRATCH_ALIGNMENT = 256, VECTOR_BYTES = 16 };
enum { COMPUTE_TYPE = 0 };         /* among a product's attributes */
enum { EMULATES = 3, RESTRICTED }; /* in an algorithm, after the alignments of its three matrices */

FakeProducts fake_products;

/* Of any kind. */
typedef struct {
    int type;
    int64_t rows, columns, leading, attributes[ATTRIBUTES];
} Descriptor;

static int code_for(CUresult result) {
    return !result ? 0 : result == CUDA_ERROR_OUT_OF_MEMORY ? LT_NO_MEMORY : INTERNAL_ERROR;
}

#define ENTER_LT      \
    ENTER_TO_RELEASE; \
    if (injected) return code_for(injected)

static Descriptor *find(const void *handle) {
    const Object *object = object_find(HANDLE, handle);
    if (!object) abort();
    return object->data;
}

static int create(const char *function, void **handle, Descriptor descriptor) {
    LOCKED;
    int code = code_for(count_call(function));
    if (code) return code;
    Object *object = object_add(HANDLE, NULL, NULL, NULL);
    object->data = memcpy(must_allocate(sizeof descriptor), &descriptor, sizeof descriptor);
    object->destroy = free;
    *handle = object->handle;
    return 0;
}

static int set(const char *function, void *handle, int attribute, const void *value, size_t bytes) {
    LOCKED;
    int code = code_for(count_call(function));
    if (!code) memcpy(&find(handle)->attributes[attribute], value, bytes);
    return code;
}

static int destroy(const char *function, void *handle) {
    LOCKED;
    find(handle);
    object_remove(object_find(HANDLE, handle));
    return code_for(count_call(function));
}

#define DESCRIPTOR_FUNCTIONS(kind)                                                   \
    int cublasLt##kind##SetAttribute(void *handle, int attribute, const void *value, \
                                     size_t bytes) {                                 \
        return set(__func__, handle, attribute, value, bytes);                       \
    }                                                                                \
    int cublasLt##kind##Destroy(void *handle) { return destroy(__func__, handle); }

DESCRIPTOR_FUNCTIONS(MatmulDesc)
DESCRIPTOR_FUNCTIONS(MatrixLayout)
DESCRIPTOR_FUNCTIONS(MatmulPreference)

int cublasLtMatmulDescCreate(void **handle, int compute, int scale) {
    return create(__func__, handle, (Descriptor){scale, .attributes[COMPUTE_TYPE] = compute});
}

int cublasLtMatrixLayoutCreate(void **handle, int type, uint64_t rows, uint64_t columns,
                               int64_t leading) {
    return create(__func__, handle,
                  (Descriptor){type, (int64_t)rows, (int64_t)columns, leading, {[LT_BATCH] = 1}});
}

int cublasLtMatmulPreferenceCreate(void **handle) {
    return create(__func__, handle, (Descriptor){0});
}

/* The library's handle serves the context that it was made in. */
int cublasLtCreate(void **handle) {
    ENTER_LT;
    RULE(current_context(), INVALID_VALUE);
    PASS(forbid_in_capture(__func__));
    *handle = object_add(HANDLE, NULL, current_context(), NULL)->handle;
    return 0;
}

static bool is_current(const void *handle) {
    const Object *object = object_find(HANDLE, handle);
    return object && object->context == current_context();
}

static bool would_emulate(const Descriptor *product, int type) {
    if (type == LT_F32)
        return product->attributes[COMPUTE_TYPE] == LT_COMPUTE_F32 &&
               getenv("CUBLAS_EMULATE_SINGLE_PRECISION");
    return type == LT_F64 && getenv("CUBLAS_EMULATE_DOUBLE_PRECISION");
}

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, LtChoice *choice, int *found) {
    ENTER_LT;
    RULE(is_current(handle) && find(product) && find(preference) && wanted == 1 && c == d,
         INVALID_VALUE);
    const Descriptor *matrices[] = {find(a), find(b), find(c)};
    for (size_t i = 0; i < COUNT_OF(matrices); i++)
        RULE(matrices[i]->leading >= matrices[i]->rows, INVALID_VALUE);
    *choice = (LtChoice){.status = fake_products.choice_status};
    choice->algorithm[EMULATES] = would_emulate(find(product), find(a)->type);
    choice->algorithm[RESTRICTED] = find(preference)->attributes[LT_REDUCTIONS] != 0;
    int64_t bias = find(product)->attributes[LT_BIAS];
    fake_products.bias_alignment = bias & -bias;
    for (int i = 0; i < 3; i++)
        choice->algorithm[i] = find(preference)->attributes[LT_A_ALIGNMENT + i];
    *found = 1;
    return 0;
}

typedef struct {
    Work work;
    Descriptor product, a, b, d;
    const void *left, *right;
    void *result;
    bool adds, fast;
} ProductWork;

static int type_bytes(int type) { return type == LT_F64 ? 8 : type == LT_F32 ? 4 : 2; }

static double load(int type, const void *data, int64_t at) {
    if (type == LT_F64) return ((const double *)data)[at];
    if (type == LT_F32) return ((const float *)data)[at];
    return (type == LT_F16 ? f16_to_float : bf16_to_float)(((const uint16_t *)data)[at]);
}

static void store(int type, void *data, int64_t at, double value) {
    if (type == LT_F64)
        ((double *)data)[at] = value;
    else if (type == LT_F32)
        ((float *)data)[at] = (float)value;
    else
        ((uint16_t *)data)[at] = (type == LT_F16 ? f16_from_double : bf16_from_double)(value);
}

/* Whether each line starts on a multiple of so many bytes. */
static bool is_aligned(const Descriptor *matrix, const void *data, uint64_t bytes) {
    uint64_t steps = (uint64_t)(matrix->leading | matrix->attributes[LT_BATCH_STRIDE]);
    return ((uintptr_t)data | steps * type_bytes(matrix->type)) % bytes == 0;
}

static int64_t offset(const Descriptor *matrix, bool transposed, int64_t batch, int64_t row,
                      int64_t column) {
    return batch * matrix->attributes[LT_BATCH_STRIDE] +
           (transposed ? row * matrix->leading + column : column * matrix->leading + row);
}

/* The lines that are summed along, one after another. */
static double *unpack(const Descriptor *matrix, const void *data, int64_t batch, bool dense) {
    int64_t depth = dense ? matrix->rows : matrix->columns, size = matrix->rows * matrix->columns;
    double *lines = must_allocate((size_t)size * sizeof *lines);
    for (int64_t at = 0; at < size; at++)
        lines[at] = load(matrix->type, data, offset(matrix, dense, batch, at / depth, at % depth));
    return lines;
}

static int64_t depth_of(const ProductWork *p) {
    return p->product.attributes[LT_FIRST_FORM] ? p->a.rows : p->a.columns;
}

static CUresult run_product(const Work *work, int gpu) {
    (void)gpu;
    const ProductWork *p = (const ProductWork *)work;
    const int64_t *wishes = p->product.attributes, rows = p->d.rows, depth = depth_of(p);
    const void *bias = wishes[LT_EPILOGUE] == LT_ADD_BIAS ? (const void *)wishes[LT_BIAS] : NULL;
    totals.launches++;
    for (int64_t batch = 0; !fake_settings.skips_kernels && batch < p->d.attributes[LT_BATCH];
         batch++) {
        double *left = unpack(&p->a, p->left, batch, wishes[LT_FIRST_FORM]);
        double *right = unpack(&p->b, p->right, batch, !wishes[LT_SECOND_FORM]);
        for (int64_t at = 0; at < rows * p->d.columns; at++) {
            int64_t row = at % rows, column = at / rows;
            int64_t place = offset(&p->d, false, batch, row, column);
            double sum = p->adds ? load(p->d.type, p->result, place) : 0;
            for (int64_t k = 0; k < depth; k++)
                sum += left[row * depth + k] * right[column * depth + k];
            /* Some of the real library's slow kernels round before they add the bias. */
            store(p->d.type, p->result, place, sum);
            if (!p->fast) sum = load(p->d.type, p->result, place);
            if (bias) store(p->d.type, p->result, place, sum + load(p->d.type, bias, row));
        }
        free(left);
        free(right);
    }
    return CUDA_SUCCESS;
}

/* The matrices must be as aligned as the choice of a kernel was promised. */
static CUresult examine(ProductWork *p, const uint64_t *algorithm) {
    const Descriptor *matrices[] = {&p->a, &p->b, &p->d};
    const void *data[] = {p->left, p->right, p->result};
    bool fast = p->product.attributes[LT_BIAS] % VECTOR_BYTES == 0;
    for (int i = 0; i < 3; i++) {
        uint64_t bytes = (uint64_t)type_bytes(matrices[i]->type);
        RULE(algorithm[i] >= bytes && is_aligned(matrices[i], data[i], algorithm[i]),
             INVALID_VALUE);
        fast &= algorithm[i] >= VECTOR_BYTES && matrices[i]->rows * bytes % VECTOR_BYTES == 0;
    }
    p->fast = fast;
    if (!fast && algorithm[RESTRICTED] && depth_of(p) > fake_products.restricted_depth)
        fake_products.restricted_depth = depth_of(p);
    fake_products.emulated += (int)algorithm[EMULATES];
    *(fast ? &fake_products.fast_terms : &fake_products.slow_terms) +=
        p->d.attributes[LT_BATCH] * p->d.rows * p->d.columns * depth_of(p);
    return CUDA_SUCCESS;
}

int cublasLtMatmul(void *handle, void *product, const void *alpha, const void *left, void *a,
                   const void *right, void *b, const void *beta, const void *addend, void *c,
                   void *result, void *d, const void *algorithm, void *scratch,
                   size_t scratch_bytes, void *on) {
    ENTER_LT;
    Object *stream;
    PASS(stream_for_work(on, &stream));
    RULE(is_current(handle) && algorithm && addend == result && c == d, INVALID_VALUE);
    double kept = load(find(product)->type, beta, 0);
    RULE(load(find(product)->type, alpha, 0) == 1 && (kept == 0 || kept == 1), INVALID_VALUE);
    RULE((uintptr_t)scratch % SCRATCH_ALIGNMENT == 0 && is_device_memory(scratch, scratch_bytes),
         INVALID_VALUE);
    ProductWork given = {{run_product}, *find(product), *find(a), *find(b),         *find(d),
                         left,          right,          result,   .adds = kept == 1};
    PASS(examine(&given, algorithm));
    ProductWork *work = memcpy(must_allocate(sizeof given), &given, sizeof given);
    return code_for(stream_submit(stream, &work->work));
}

/* NOLINTEND(readability-non-const-parameter) */
