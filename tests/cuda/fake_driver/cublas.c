/* cuBLASLt, for products of f32. */
#include "runtime/cuda/cublas_abi.h"
#include "tests/cuda/fake_driver/state.h"

#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(readability-non-const-parameter) */

#define AS_LT_DECLARATION(name, ...) int name(__VA_ARGS__);
LT_FUNCTIONS(AS_LT_DECLARATION)

#define INVALID_VALUE ((CUresult)7)
enum { INTERNAL_ERROR = 14, ATTRIBUTES = 16, SCRATCH_ALIGNMENT = 256 };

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
    (void)compute;
    return create(__func__, handle, (Descriptor){.type = scale});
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

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, LtChoice *choice, int *found) {
    ENTER_LT;
    RULE(is_current(handle) && find(product) && find(preference) && wanted == 1 && c == d,
         INVALID_VALUE);
    const Descriptor *matrices[] = {find(a), find(b), find(c)};
    for (size_t i = 0; i < COUNT_OF(matrices); i++)
        RULE(matrices[i]->leading >= matrices[i]->rows, INVALID_VALUE);
    *choice = (LtChoice){0};
    *found = find(a)->type == LT_F32;
    return 0;
}

typedef struct {
    Work work;
    Descriptor product, a, b, d;
    const float *left, *right;
    float *result;
} ProductWork;

static int64_t offset(const Descriptor *matrix, bool transposed, int64_t batch, int64_t row,
                      int64_t column) {
    return batch * matrix->attributes[LT_BATCH_STRIDE] +
           (transposed ? row * matrix->leading + column : column * matrix->leading + row);
}

static CUresult run_product(const Work *work, int gpu) {
    (void)gpu;
    const ProductWork *p = (const ProductWork *)work;
    const int64_t *wishes = p->product.attributes, rows = p->d.rows, size = rows * p->d.columns;
    const float *bias = wishes[LT_EPILOGUE] == LT_ADD_BIAS ? (const float *)wishes[LT_BIAS] : NULL;
    bool first = wishes[LT_FIRST_FORM], second = wishes[LT_SECOND_FORM];
    totals.launches++;
    for (int64_t at = 0; at < p->d.attributes[LT_BATCH] * size; at++) {
        int64_t batch = at / size, row = at % rows, column = at % size / rows;
        float sum = bias ? bias[row] : 0;
        for (int64_t k = 0; k < (first ? p->a.rows : p->a.columns); k++)
            sum += p->left[offset(&p->a, first, batch, row, k)] *
                   p->right[offset(&p->b, second, batch, k, column)];
        p->result[offset(&p->d, false, batch, row, column)] = sum;
    }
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
    RULE(*(const float *)alpha == 1 && *(const float *)beta == 0, INVALID_VALUE);
    RULE((uintptr_t)scratch % SCRATCH_ALIGNMENT == 0 && is_device_memory(scratch, scratch_bytes),
         INVALID_VALUE);
    ProductWork *work = must_allocate(sizeof *work);
    *work = (ProductWork){{run_product}, *find(product), *find(a), *find(b),
                          *find(d),      left,           right,    result};
    return code_for(stream_submit(stream, &work->work));
}

/* NOLINTEND(readability-non-const-parameter) */
