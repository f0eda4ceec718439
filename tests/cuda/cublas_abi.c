/* runtime/cuda/cublas_abi.h against cuBLASLt's own header. */
#include "runtime/cuda/cublas_abi.h"

#include "tests/main.h"

#include <cublasLt.h>

START_TEST(constants_match){
#define AS_CHECK(ours, theirs, value) ck_assert_int_eq(ours, theirs);
    LT_CONSTANTS(AS_CHECK)} END_TEST

START_TEST(a_choice_has_the_layout_of_a_heuristic_result) {
    ck_assert_uint_eq(sizeof(LtChoice), sizeof(cublasLtMatmulHeuristicResult_t));
    ck_assert_uint_eq(offsetof(LtChoice, algorithm),
                      offsetof(cublasLtMatmulHeuristicResult_t, algo));
    ck_assert_uint_eq(offsetof(LtChoice, status), offsetof(cublasLtMatmulHeuristicResult_t, state));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cublas_abi");
    TCase *tests = tcase_create("all");
    tcase_add_test(tests, constants_match);
    tcase_add_test(tests, a_choice_has_the_layout_of_a_heuristic_result);
    suite_add_tcase(suite, tests);
    return suite;
}
