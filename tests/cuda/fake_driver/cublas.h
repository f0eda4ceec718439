/* What tests see of the stand-in for cuBLASLt. */
#ifndef FW_TESTS_CUDA_FAKE_DRIVER_CUBLAS_H
#define FW_TESTS_CUDA_FAKE_DRIVER_CUBLAS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    /* So far. A product is fast if every line of its matrices is made of whole vectors. */
    int64_t fast_terms, slow_terms;
    int emulated;
    int64_t bias_alignment; /* that the heuristic last saw */
    /* For a test to set. */
    int choice_status;
    bool ignores_mask; /* of the arithmetic that a kernel may use */
} FakeProducts;

extern FakeProducts fake_products;

#endif
