/* A tcgen05.mma gives what plain loops do, for every shape and layout. */
#include "support/half.h"
#include "tests/sim/layout.h"

#include <stdio.h>

enum { IMAGE_BYTES = 52 * 1024, B_START = 18 * 1024, LANES = 128, FIRST_OF_B = LANES * 16 };
enum { A_COLUMN = 3, D_COLUMN = 11, COLUMNS = 272 };

typedef struct {
    uint32_t rows, columns;
    Layout a, b;
    bool a_in_tmem, bf16, f16_sums, negates_a, negates_b, keeps_d;
    uint32_t lane, scale, mask[4];
} Product;

/* Array 0 is an image of shared memory, and 1 of tensor memory. The numbers are the descriptors
 * of A and B, from the start of the image, then the instruction's, the first lane, and how many
 * columns to copy. */
static const char opening[] =
    ".version 8.7\n.target sm_100a\n.address_size 64\n.extern .shared .align 1024 .b8 image[];\n"
    ".visible .entry k(.param .align 64 .b8 job[576]) {\n"
    ".shared .b32 slot; .shared .b64 done; .reg .pred p, first, warp0;\n"
    ".reg .b32 t, at, start, to, v<4>, base, own, how, count; .reg .b64 from, da, db, w;\n"
    "mov.u32 t, %tid.x; setp.eq.u32 first, t, 0; setp.lt.u32 warp0, t, 32;\n"
    "@warp0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], 512;\n"
    "@first mbarrier.init.shared.b64 [done], 1; bar.sync 0; ld.shared.b32 base, [slot];\n"
    "mov.u32 start, image; mul.lo.u32 at, t, 16; ld.param.u64 w, [job];\n"
    "COPY: mad.wide.u32 from, at, 1, w; ld.global.v4.b32 {v0, v1, v2, v3}, [from];\n"
    "add.u32 to, start, at; st.shared.v4.b32 [to], {v0, v1, v2, v3};\n"
    "add.u32 at, at, 2048; setp.lt.u32 p, at, 53248; @p bra COPY;\n"
    "shr.u32 start, start, 4; cvt.u64.u32 w, start; ld.param.u64 da, [job + 32];\n"
    "add.u64 da, da, w; ld.param.u64 db, [job + 40]; add.u64 db, db, w;\n"
    "ld.param.u32 how, [job + 48]; ld.param.u32 count, [job + 56];\n"
    "and.b32 own, t, 96; mad.lo.u32 own, own, 65536, base;\n"
    "ld.param.u64 w, [job + 8]; mad.wide.u32 w, t, 1088, w; mov.u32 at, 0;\n"
    "FILL: mad.wide.u32 from, at, 4, w; ld.global.v4.b32 {v0, v1, v2, v3}, [from];\n"
    "add.u32 to, own, at; tcgen05.st.sync.aligned.32x32b.x4.b32 [to], {v0, v1, v2, v3};\n"
    "add.u32 at, at, 4; setp.lt.u32 p, at, count; @p bra FILL;\n"
    "tcgen05.wait::st.sync.aligned; tcgen05.fence::before_thread_sync;\n"
    "fence.proxy.async.shared::cta; bar.sync 0; tcgen05.fence::after_thread_sync;\n"
    "ld.param.u32 to, [job + 52]; mad.lo.u32 to, to, 65536, base;\n";

static const char closing[] =
    "@first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [done];\n"
    "WAIT: mbarrier.try_wait.parity.shared.b64 p, [done], 0; @!p bra WAIT;\n"
    "tcgen05.fence::after_thread_sync; mov.u32 at, 0;\n"
    "DRAIN: add.u32 to, own, at; tcgen05.ld.sync.aligned.32x32b.x4.b32 {v0, v1, v2, v3}, [to];\n"
    "mad.wide.u32 from, at, 4, w; st.global.v4.b32 [from], {v0, v1, v2, v3};\n"
    "add.u32 at, at, 4; setp.lt.u32 p, at, count; @p bra DRAIN;\n"
    "tcgen05.wait::ld.sync.aligned; tcgen05.fence::before_thread_sync; bar.sync 0;\n"
    "tcgen05.fence::after_thread_sync;\n"
    "@warp0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 base, 512; }\n";

static fw_sim_module *load_product(const Product *product) {
    char *ptx;
    const uint32_t *mask = product->mask;
    if (asprintf(&ptx,
                 "%s setp.%s.u32 p, t, 128; @first tcgen05.mma.cta_group::1.kind::f16 "
                 "[to + 11], %s, db, how, {%u, %u, %u, %u}, p, %u;\n%s",
                 opening, product->keeps_d ? "lt" : "ge", product->a_in_tmem ? "[to + 3]" : "da",
                 mask[0], mask[1], mask[2], mask[3], product->scale, closing) < 0)
        abort();
    fw_sim_module *module = load_ptx(ptx, NULL);
    free(ptx);
    return module;
}

static uint32_t instruction_descriptor(const Product *product) {
    return (uint32_t)(!product->f16_sums << 4 | product->bf16 << 7 | product->bf16 << 10 |
                      product->negates_a << 13 | product->negates_b << 14 |
                      (product->a.mn_major && !product->a_in_tmem) << 15 |
                      product->b.mn_major << 16) |
           product->columns / 8 << 17 | product->rows / 16 << 24;
}

/* -1 if the lane holds none. */
static int row_in(const Product *product, uint32_t lane) {
    if (product->rows == LANES) return (int)lane;
    return lane % 32 / 16 * 16 == product->lane ? (int)(lane / 32 * 16 + lane % 16) : -1;
}

static float old_sum(uint32_t lane, uint32_t column) { return (float)((lane + 3 * column) % 64); }

static void fill_lane(const Product *product, uint32_t lane, uint32_t *cells) {
    uint32_t first = (uint32_t)row_in(product, lane) * 16;
    for (uint32_t k = 0; k < 16; k++)
        cells[A_COLUMN + k / 2] |= (uint32_t)small_half(product->bf16, first + k) << k % 2 * 16;
    for (uint32_t n = 0; n <= product->columns; n++) {
        float old = old_sum(lane, n);
        memcpy(&cells[D_COLUMN + n], &old, sizeof old);
        if (product->f16_sums) cells[D_COLUMN + n] = f16_from_double(old);
    }
}

static float expected_sum(const Product *product, uint32_t lane, uint32_t n) {
    int row = row_in(product, lane);
    if (row < 0 || n == product->columns || product->mask[lane / 32] >> lane % 32 & 1)
        return old_sum(lane, n);
    float sum = 0;
    for (uint32_t k = 0; k < 16; k++)
        sum += small_number((uint32_t)row * 16 + k) * small_number(FIRST_OF_B + n * 16 + k);
    return (product->negates_a != product->negates_b ? -sum : sum) +
           (product->keeps_d ? old_sum(lane, n) / (float)(1 << product->scale) : 0);
}

static void check_product(Product product) {
    const uint64_t version = (uint64_t)1 << 46;
    Job job = new_job();
    uint64_t descriptors[] = {
        version | lay_out(product.bf16, product.a, product.rows, 0, job.arrays[0], 0),
        version |
            lay_out(product.bf16, product.b, product.columns, FIRST_OF_B, job.arrays[0], B_START)};
    memcpy(job.numbers, descriptors, sizeof descriptors);
    job.numbers[4] = (int32_t)instruction_descriptor(&product);
    job.numbers[5] = (int32_t)product.lane;
    job.numbers[6] = (int32_t)(D_COLUMN + product.columns + 1);
    uint32_t(*cells)[COLUMNS] = job.arrays[1];
    for (uint32_t lane = 0; lane < LANES; lane++) fill_lane(&product, lane, cells[lane]);
    fw_sim_module *module = load_product(&product);
    run_job(module, (Run){"k", 1, LANES, .shared_bytes = IMAGE_BYTES}, &job);
    fw_sim_module_destroy(module);
    for (uint32_t i = 0; i < LANES * (product.columns + 1); i++) {
        uint32_t lane = i % LANES, n = i / LANES;
        float sum, expected = expected_sum(&product, lane, n);
        memcpy(&sum, &cells[lane][D_COLUMN + n], sizeof sum);
        if (product.f16_sums) sum = f16_to_float((uint16_t)cells[lane][D_COLUMN + n]);
        if (sum != expected)
            ck_abort_msg("lane %u has %g in column %u, not %g", lane, sum, n, expected);
    }
}

START_TEST(every_width_is_right) {
    bool tall = _i % 4 < 2;
    check_product((Product){tall ? 128 : 64, 8 * (uint32_t)(_i + 1), layout_at(_i / 2),
                            layout_at(_i + _i / 8), .a_in_tmem = _i % 4 == 1 || _i % 8 == 2,
                            .bf16 = _i / 4 % 2, .keeps_d = true, .lane = tall ? 0 : _i / 16 * 16U});
}
END_TEST

START_TEST(every_layout_is_right) {
    Layout a = layout_at(_i + 3), b = layout_at(_i);
    if (a.swizzle && b.swizzle) a.base_offset = 5, b.base_offset = 3;
    check_product((Product){128, 136, a, b, .bf16 = _i % 2});
}
END_TEST

START_TEST(factors_may_be_negated_and_sums_narrow) {
    check_product((Product){128, 16, .a_in_tmem = _i / 4, .f16_sums = _i % 3 == 0,
                            .negates_a = _i % 2, .negates_b = _i / 2 % 2, .keeps_d = _i > 0});
}
END_TEST

START_TEST(lanes_may_be_masked_and_old_sums_scaled) {
    check_product((Product){_i ? 64 : 128, 16, .a_in_tmem = true, .keeps_d = true,
                            .lane = _i / 2 * 16U, .scale = 1 + 7 * (uint32_t)_i,
                            .mask = {0x80000001, 0, 0xFFFF00F0, 0x12345678}});
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tcgen05.mma");
    TCase *tcase = add_case(suite, "tmem_mma");
    tcase_add_loop_test(tcase, every_width_is_right, 0, 32);
    tcase_add_loop_test(tcase, every_layout_is_right, 0, 8);
    tcase_add_loop_test(tcase, factors_may_be_negated_and_sums_narrow, 0, 8);
    tcase_add_loop_test(tcase, lanes_may_be_masked_and_old_sums_scaled, 0, 3);
    return suite;
}
