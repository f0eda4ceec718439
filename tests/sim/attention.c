/* Whole warp-specialized kernels, as NVRTC compiles them, are clean and give the right values. */
#include "support/half.h"
#include "tests/sim/job.h"

#include <math.h>

enum { HEADS = 2, QUERIES = 256, KEYS = 512, DEPTH = 128, SHARED_BYTES = 5 * 32768 + 128 };

static fw_sim_module *hopper, *blackwell;

static fw_sim_tensor_map heads_of(uint64_t rows, uint32_t box_rows) {
    return (fw_sim_tensor_map){.element_bytes = 2,
                               .rank = 3,
                               .extents = {DEPTH, rows, HEADS},
                               .strides = {DEPTH * sizeof(uint16_t), rows * DEPTH * 2},
                               .box = {64, box_rows, 1},
                               .swizzle_bytes = 128};
}

static float input(uint32_t array, uint32_t row, uint32_t column) {
    return small_number((row * DEPTH + column) * 3 + array);
}

static void check_row(const uint16_t *output, uint32_t query) {
    uint32_t first = query / QUERIES * KEYS;
    double total = 0, sums[DEPTH] = {0};
    for (uint32_t key = first; key < first + KEYS; key++) {
        double score = 0;
        for (uint32_t i = 0; i < DEPTH; i++) score += input(0, query, i) * input(1, key, i);
        double weight = exp2(score / 32);
        total += weight;
        for (uint32_t i = 0; i < DEPTH; i++) sums[i] += weight * input(2, key, i);
    }
    for (uint32_t i = 0; i < DEPTH; i++)
        if (!(fabs(bf16_to_float(output[query * DEPTH + i]) - sums[i] / total) < 0.03))
            ck_abort_msg("O[%u, %u] is not %g", query, i, sums[i] / total);
}

static void check_attention(const fw_sim_module *module, const char *kernel, int order) {
    Job job = new_job();
    for (uint32_t array = 0; array < 3; array++) {
        uint32_t rows = array == 0 ? QUERIES : KEYS;
        for (uint32_t i = 0; i < HEADS * rows * DEPTH; i++)
            ((uint16_t *)job.arrays[array])[i] = bf16_from_double(input(array, 0, i));
        map_array(&job, (int)array, heads_of(rows, 128));
    }
    map_array(&job, 3, heads_of(QUERIES, 64));
    job.numbers[0] = QUERIES / 128;
    job.numbers[1] = KEYS / 128;
    run_job(module,
            (Run){kernel, HEADS * QUERIES / 128, 384, .shared_bytes = SHARED_BYTES,
                  .options = order_options(order)},
            &job);
    for (uint32_t query = 0; query < HEADS * QUERIES; query += 7) check_row(job.arrays[3], query);
}

START_TEST(attention_is_right) {
    check_attention(hopper, _i == 0 ? "attend_alone" : "attend_in_pairs", _i);
}
END_TEST

START_TEST(attention_in_tensor_memory_is_right) { check_attention(blackwell, "attend", _i); }
END_TEST

Suite *test_suite(void) {
    hopper = load_job_file("sm_90a", "tests/sim/kernels/attention.cu");
    blackwell = load_job_file("sm_100a", "tests/sim/kernels/attention_tmem.cu");
    Suite *suite = suite_create("attention");
    TCase *tcase = add_case(suite, "attention");
    tcase_add_loop_test(tcase, attention_is_right, 0, 2);
    tcase_add_loop_test(tcase, attention_in_tensor_memory_is_right, 3, 4);
    return suite;
}
