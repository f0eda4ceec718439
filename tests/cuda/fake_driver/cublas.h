/* What tests see of the stand-in for cuBLASLt. */
#ifndef FW_TESTS_CUDA_FAKE_DRIVER_CUBLAS_H
#define FW_TESTS_CUDA_FAKE_DRIVER_CUBLAS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    /* So far. A product is fast if every line of its matrices is made of whole vectors. */
    int64_t fast_terms, slow_terms;
    int64_t restricted_depth; /* the greatest of a slow product that may not sum in any way */
    int emulated;
    int64_t bias_alignment; /* that the heuristic last saw */
    /* For a test to set. */
    int choice_status;
} FakeProducts;

extern FakeProducts fake_products;

#endif
