/* What Fusewire uses of cuBLASLt's interface, so that a build needs none of its headers. Where
 * those are installed, tests/cuda/cublas_abi.c checks these against them. */
#ifndef FW_RUNTIME_CUDA_CUBLAS_ABI_H
#define FW_RUNTIME_CUDA_CUBLAS_ABI_H

#include <stddef.h>
#include <stdint.h>

#define LT_CONSTANTS(X) /* our name, theirs, value */                  \
    X(LT_NO_MEMORY, CUBLAS_STATUS_ALLOC_FAILED, 3)                     \
    X(LT_F32, CUDA_R_32F, 0)                                           \
    X(LT_F64, CUDA_R_64F, 1)                                           \
    X(LT_F16, CUDA_R_16F, 2)                                           \
    X(LT_BF16, CUDA_R_16BF, 14)                                        \
    X(LT_COMPUTE_F32, CUBLAS_COMPUTE_32F, 68)                          \
    X(LT_COMPUTE_PEDANTIC_F32, CUBLAS_COMPUTE_32F_PEDANTIC, 69)        \
    X(LT_COMPUTE_F64, CUBLAS_COMPUTE_64F, 70)                          \
    X(LT_TRANSPOSED, CUBLAS_OP_T, 1)                                   \
    X(LT_FIRST_FORM, CUBLASLT_MATMUL_DESC_TRANSA, 3)                   \
    X(LT_SECOND_FORM, CUBLASLT_MATMUL_DESC_TRANSB, 4)                  \
    X(LT_EPILOGUE, CUBLASLT_MATMUL_DESC_EPILOGUE, 7)                   \
    X(LT_BIAS, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)                   \
    X(LT_ADD_BIAS, CUBLASLT_EPILOGUE_BIAS, 4)                          \
    X(LT_BATCH, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)                 \
    X(LT_BATCH_STRIDE, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6) \
    X(LT_SCRATCH_BYTES, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)   \
    X(LT_REDUCTIONS, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)    \
    X(LT_WIDE_REDUCTION, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)    \
    X(LT_A_ALIGNMENT, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)   \
    X(LT_B_ALIGNMENT, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)   \
    X(LT_C_ALIGNMENT, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)   \
    X(LT_D_ALIGNMENT, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)

#define AS_LT_CONSTANT(ours, theirs, value) ours = (value),
enum { LT_CONSTANTS(AS_LT_CONSTANT) };

typedef struct {
    uint64_t algorithm[8];
    size_t scratch_bytes;
    int status;
    float waves;
    int reserved[4];
} LtChoice;

/* Handles and descriptors are pointers, and each function returns 0 or a failure's code. */
#define LT_FUNCTIONS(X) /* name, parameters */                                                     \
    X(cublasLtCreate, void **)                                                                     \
    X(cublasLtMatmulDescCreate, void **, int, int)                                                 \
    X(cublasLtMatmulDescSetAttribute, void *, int, const void *, size_t)                           \
    X(cublasLtMatmulDescDestroy, void *)                                                           \
    X(cublasLtMatrixLayoutCreate, void **, int, uint64_t, uint64_t, int64_t)                       \
    X(cublasLtMatrixLayoutSetAttribute, void *, int, const void *, size_t)                         \
    X(cublasLtMatrixLayoutDestroy, void *)                                                         \
    X(cublasLtMatmulPreferenceCreate, void **)                                                     \
    X(cublasLtMatmulPreferenceSetAttribute, void *, int, const void *, size_t)                     \
    X(cublasLtMatmulPreferenceDestroy, void *)                                                     \
    X(cublasLtMatmulAlgoGetHeuristic, void *, void *, void *, void *, void *, void *, void *, int, \
      LtChoice *, int *)                                                                           \
    X(cublasLtMatmul, void *, void *, const void *, const void *, void *, const void *, void *,    \
      const void *, const void *, void *, void *, void *, const void *, void *, size_t, void *)

#endif
