/* A wgmma gives what plain loops do, for every width and layout. The mnemonic and the immediates
 * differ from case to case, so each case writes its own PTX. */
#include "support/text.h"
#include "tests/sim/layout.h"

enum { IMAGE_BYTES = 42 * 1024, B_START = 9 * 1024, THREADS = 128, ROW_FLOATS = 128 };

typedef struct {
    uint32_t columns;
    Layout a, b;
    bool a_in_registers, bf16, negates_a, negates_b, keeps_d;
} Product;

/* Array 0 is an image of shared memory, 1 has each thread's registers of A, and 2 those of D. The
 * numbers are the descriptors, from the start of the image. */
static const char opening[] =
    ".version 8.0\n.target sm_90a\n.address_size 64\n.extern .shared .align 1024 .b8 image[];\n"
    ".visible .entry k(.param .align 64 .b8 job[576]) {\n"
    ".reg .pred p; .reg .b32 t, at, start, to, a<4>; .reg .f32 d<128>; .reg .b64 from, da, db, w;\n"
    "mov.u32 t, %tid.x; mov.u32 start, image; mul.lo.u32 at, t, 16; ld.param.u64 w, [job];\n"
    "COPY: mad.wide.u32 from, at, 1, w; ld.global.v4.b32 {a0, a1, a2, a3}, [from];\n"
    "add.u32 to, start, at; st.shared.v4.b32 [to], {a0, a1, a2, a3};\n"
    "add.u32 at, at, 2048; setp.lt.u32 p, at, 43008; @p bra COPY;\n"
    "fence.proxy.async.shared::cta; bar.sync 0; shr.u32 start, start, 4; cvt.u64.u32 w, start;\n"
    "ld.param.u64 da, [job + 32]; add.u64 da, da, w; ld.param.u64 db, [job + 40]; add.u64 db, db, "
    "w;\n"
    "ld.param.u64 w, [job + 8]; mad.wide.u32 from, t, 16, w;\n"
    "ld.global.v4.b32 {a0, a1, a2, a3}, [from];\n"
    "ld.param.u64 w, [job + 16]; mad.wide.u32 from, t, 512, w;\n";

static fw_sim_module *load_product(const Product *product) {
    Context cx = {0};
    Text ptx = {.cx = &cx};
    const char *type = product->bf16 ? "bf16" : "f16";
    uint32_t count = product->columns / 2;
    text_add(&ptx, opening);
    for (uint32_t i = 0; i < count; i++)
        text_printf(&ptx, "ld.global.f32 d%u, [from + %u];\n", i, 4 * i);
    text_printf(&ptx, "setp.%s.u32 p, t, 128; wgmma.fence.sync.aligned;\n",
                product->keeps_d ? "lt" : "ge");
    text_printf(&ptx, "wgmma.mma_async.sync.aligned.m64n%uk16.f32.%s.%s ", product->columns, type,
                type);
    for (uint32_t i = 0; i < count; i++) text_printf(&ptx, "%sd%u", i ? ", " : "{", i);
    text_printf(&ptx, "}, %s, db, p, %d, %d, ", product->a_in_registers ? "{a0, a1, a2, a3}" : "da",
                product->negates_a ? -1 : 1, product->negates_b ? -1 : 1);
    if (!product->a_in_registers) text_printf(&ptx, "%d, ", product->a.mn_major);
    text_printf(&ptx, "%d;\nwgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;\n",
                product->b.mn_major);
    for (uint32_t i = 0; i < count; i++)
        text_printf(&ptx, "st.global.f32 [from + %u], d%u;\n", 4 * i, i);
    text_add(&ptx, "}\n");
    fw_sim_module *module = load_ptx(text_string(&ptx), NULL);
    context_release(&cx);
    return module;
}

/* Of a thread's element `i`, in D or in A. */
static uint32_t row_of(uint32_t thread, uint32_t i) {
    return thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8;
}
static uint32_t column_of(uint32_t thread, uint32_t i) {
    return i / 4 * 8 + thread % 4 * 2 + i % 2;
}

static void check_product(Product product) {
    enum { FIRST_OF_B = 64 * 16 };
    Job job = new_job();
    uint64_t descriptors[] = {
        lay_out(product.bf16, product.a, 64, 0, job.arrays[0], 0),
        lay_out(product.bf16, product.b, product.columns, FIRST_OF_B, job.arrays[0], B_START)};
    memcpy(job.numbers, descriptors, sizeof descriptors);
    uint16_t(*a)[8] = job.arrays[1];
    float(*d)[ROW_FLOATS] = job.arrays[2];
    for (uint32_t t = 0; t < THREADS; t++) {
        for (uint32_t i = 0; i < 8; i++)
            a[t][i] = small_half(product.bf16, row_of(t, i) * 16 + column_of(t, i));
        for (uint32_t i = 0; i < ROW_FLOATS; i++) d[t][i] = (float)(t + i);
    }
    fw_sim_module *module = load_product(&product);
    run_job(module, (Run){"k", 1, THREADS, .shared_bytes = IMAGE_BYTES}, &job);
    fw_sim_module_destroy(module);
    for (uint32_t n = 0; n < THREADS * product.columns / 2; n++) {
        uint32_t t = n % THREADS, i = n / THREADS;
        float sum = 0;
        for (uint32_t k = 0; k < 16; k++)
            sum += small_number(row_of(t, i) * 16 + k) *
                   small_number(FIRST_OF_B + column_of(t, i) * 16 + k);
        float expected = (product.negates_a != product.negates_b ? -sum : sum) +
                         (float)(product.keeps_d ? t + i : 0);
        if (d[t][i] != expected)
            ck_abort_msg("thread %u has %g in register %u, not %g", t, d[t][i], i, expected);
    }
}

START_TEST(every_width_is_right) {
    check_product((Product){8 * (uint32_t)(_i + 1), layout_at(_i / 2), layout_at(_i + _i / 8),
                            .a_in_registers = _i % 3 == 0, .bf16 = _i / 4 % 2, .keeps_d = true});
}
END_TEST

START_TEST(every_layout_is_right) {
    check_product((Product){136, layout_at(_i + 3), layout_at(_i), .bf16 = _i / 8});
}
END_TEST

START_TEST(a_base_offset_moves_the_pattern) {
    Layout a = layout_at(_i % 2 * 4 + 3), b = layout_at(_i % 2 * 4 + 1 + _i / 2);
    a.base_offset = 5;
    b.base_offset = 3;
    check_product((Product){80, a, b, .bf16 = true});
}
END_TEST

START_TEST(factors_may_be_negated) {
    check_product((Product){16, .a_in_registers = _i / 4, .negates_a = _i % 2,
                            .negates_b = _i / 2 % 2, .keeps_d = true});
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("wgmma");
    TCase *tcase = add_case(suite, "wgmma");
    tcase_add_loop_test(tcase, every_width_is_right, 0, 32);
    tcase_add_loop_test(tcase, every_layout_is_right, 0, 16);
    tcase_add_loop_test(tcase, a_base_offset_moves_the_pattern, 0, 6);
    tcase_add_loop_test(tcase, factors_may_be_negated, 0, 8);
    return suite;
}
