/* A warp's matrix instructions give what plain loops do. */
#include "support/half.h"
#include "tests/sim/job.h"

#include <math.h>

enum { OF_F16, OF_BF16, ALL_F16 };

static fw_sim_module *module;

/* Where the kernel's addresses put an element of one of its four matrices. */
static int place_of(int matrix, int row, int column, bool transposed) {
    return 8 * (31 - 8 * matrix - (transposed ? column : row)) + (transposed ? row : column);
}

START_TEST(matrices_move) {
    Job job = new_job();
    int count = job.numbers[0] = 1 << _i / 4;
    bool load_transposes = _i % 2, store_transposes = _i / 2 % 2;
    job.numbers[1] = load_transposes;
    job.numbers[2] = store_transposes;
    uint16_t *source = job.arrays[0], *stored = job.arrays[3], (*registers)[8][8] = job.arrays[2];
    for (int i = 0; i < 256; i++) source[i] = (uint16_t)(1 + i);
    run_job(module, (Run){"move_matrices", 1, .threads = 32}, &job);
    for (int i = 0; i < 256; i++) {
        int matrix = i / 64, row = i / 8 % 8, column = i % 8;
        int expected = matrix < count ? source[place_of(matrix, row, column, load_transposes)] : 0;
        ck_assert_int_eq(registers[matrix][row][column], expected);
        ck_assert_int_eq(registers[4 + matrix][column][row], expected);
        ck_assert_int_eq(stored[place_of(matrix, row, column, store_transposes)], expected);
    }
}
END_TEST

START_TEST(a_product_is_right) {
    Job job = new_job();
    uint32_t depth = _i % 2 ? 16 : 8;
    int types = job.numbers[1] = _i / 2;
    job.numbers[0] = (int32_t)depth;
    uint16_t *halves = job.arrays[2];
    float *singles = job.arrays[2];
    for (uint32_t i = 0; i < 512; i++)
        ((uint16_t *)job.arrays[i / 256])[i % 256] =
            (types == OF_BF16 ? bf16_from_double : f16_from_double)(small_number(i));
    for (int i = 0; i < 128; i++) {
        if (types == ALL_F16)
            halves[i] = f16_from_double(i);
        else
            singles[i] = (float)i;
    }
    run_job(module, (Run){"multiply", 1, .threads = 32}, &job);
    for (uint32_t i = 0; i < 128; i++) {
        float expected = (float)i;
        for (uint32_t k = 0; k < depth; k++)
            expected += small_number(i / 8 * 16 + k) * small_number(256 + k * 16 + i % 8);
        ck_assert_float_eq(types == ALL_F16 ? f16_to_float(halves[i]) : singles[i], expected);
    }
}
END_TEST

/* Each row of A begins with one of them, and B begins with 1. */
START_TEST(special_halves_keep_their_values) {
    static const uint16_t specials[] = {0x0001, 0x83FF, 0x0400, 0x7BFF, 0x7C00, 0xFC00, 0x7E00};
    Job job = new_job();
    job.numbers[0] = 16;
    for (size_t i = 0; i < COUNT_OF(specials); i++)
        ((uint16_t *)job.arrays[0])[16 * i] = specials[i];
    *(uint16_t *)job.arrays[1] = f16_from_double(1);
    run_job(module, (Run){"multiply", 1, .threads = 32}, &job);
    for (size_t i = 0; i < COUNT_OF(specials); i++) {
        float found = ((float *)job.arrays[2])[8 * i], expected = f16_to_float(specials[i]);
        ck_assert_msg(isnan(expected) ? isnan(found) : found == expected, "%g is not %g", found,
                      expected);
    }
}
END_TEST

Suite *test_suite(void) {
    module = load_job_file("sm_90a", "tests/sim/kernels/mma.cu");
    Suite *suite = suite_create("mma");
    TCase *tcase = add_case(suite, "mma");
    tcase_add_loop_test(tcase, matrices_move, 0, 12);
    tcase_add_loop_test(tcase, a_product_is_right, 0, 6);
    tcase_add_test(tcase, special_halves_keep_their_values);
    return suite;
}
