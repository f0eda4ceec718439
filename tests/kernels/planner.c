/* The planner of tensor memory, on the real kernels' declarations with one thing changed. */
#include "kernels/tmem/planner.h"
#include "kernels/blackwell.h"
#include "tests/main.h"

#include <string.h>

static Context cx;

static Tmem *declared(int tiles, int depth, int width) {
    Tmem *tmem = NEW(&cx, Tmem);
    declare_two_products(&cx, tmem, DTYPE_BF16, tiles, depth, width, tiles > 1);
    return tmem;
}

static Region *region(const Tmem *tmem, const char *name) {
    FOR_EACH (entry, tmem->regions) {
        if (strcmp(tmem_region_name(&cx, tmem, *entry), name) == 0) return *entry;
    }
    ck_abort_msg("there is no region %s", name);
}

static TmemStep *step(const Tmem *tmem, const char *name) {
    FOR_EACH (entry, tmem->steps) {
        if (strcmp(tmem_step_name(&cx, tmem, *entry), name) == 0) return *entry;
    }
    ck_abort_msg("there is no step %s", name);
}

static uint32_t bit(const Tmem *tmem, const char *name) {
    uint32_t number = 0;
    while (tmem->steps.items[number] != step(tmem, name)) number++;
    return (uint32_t)1 << number;
}

static void pin(const Tmem *tmem, const char *name, int start) {
    region(tmem, name)->pinned = true;
    region(tmem, name)->start = start;
}

static void expect_plan(Tmem *tmem, int used, int allocation) {
    const char *problem = plan_tmem(&cx, tmem);
    ck_assert_msg(!problem, "%s", problem);
    ck_assert_int_eq(tmem->used, used);
    ck_assert_int_eq(tmem->allocation, allocation);
}

static void expect_refusal(Tmem *tmem, const char *reason) {
    const char *problem = plan_tmem(&cx, tmem);
    ASSERT_CONTAINS(problem ? problem : "no refusal", reason);
    context_release(&cx);
}

START_TEST(an_allocation_is_rounded_up) {
    Tmem *tmem = declared(1, 128, 128);
    expect_plan(tmem, 320, 512);
    ck_assert_int_eq(region(tmem, "weights")->start, 128);
    ck_assert_int_eq(region(tmem, "sums")->start, 192);
    expect_plan(declared(1, 128, 64), 256, 256);
    tmem = declared(1, 128, 128);
    tmem->allocation = _i ? 256 : 320;
    expect_refusal(tmem, _i ? "the 320 in use need 512, not 256" : "need 512, not 320");
}
END_TEST

/* The words are worked out from the PTX ISA's tables. */
START_TEST(descriptors_follow_the_layouts) {
    Tmem *tmem = declared(1, 128, _i ? 64 : 128);
    ck_assert_ptr_null(plan_tmem(&cx, tmem));
    const TmemStep *score = step(tmem, "score"), *sum = step(tmem, "sum");
    ck_assert_uint_eq(score->instruction, 0x08200490);
    ck_assert_uint_eq(sum->instruction, _i ? 0x08110490 : 0x08210490);
    ck_assert_uint_eq(score->b.first, 0x4000404000000000);
    ck_assert_uint_eq(sum->b.first, 0x4000404004000000);
    ck_assert(sum->a.first == 128 && sum->a.step == 8 && sum->b.step == 2048 / 16);
    context_release(&cx);
}
END_TEST

START_TEST(regions_share_columns_only_across_waits) {
    Tmem *tmem = declared(2, 128, 128);
    expect_plan(tmem, 512, 512);
    ck_assert_int_eq(region(tmem, "scores[1]")->start, region(tmem, "scores[0]")->start);

    /* Each tile now waits only for its own last scores to be taken. */
    for (int width = 64; width <= 128; width *= 2) {
        tmem = declared(2, 128, width);
        step(tmem, "score[0]")->awaits_earlier = bit(tmem, "take_scores[0]");
        step(tmem, "score[1]")->awaits_earlier = bit(tmem, "take_scores[1]");
        if (width == 64)
            expect_plan(tmem, 512, 512);
        else
            expect_refusal(tmem, "it needs 640 columns, and there are 512: 128 for scores[0], 128");
    }
}
END_TEST

/* FlashAttention-4 does this with no wait, which PTX 9.1 does not order. */
START_TEST(weights_go_over_scores_only_if_the_next_scores_wait) {
    Tmem *tmem = declared(1, 128, 128);
    step(tmem, "score")->awaits_earlier |= bit(tmem, "sum");
    expect_plan(tmem, 256, 256);
    tmem = declared(1, 128, 128);
    pin(tmem, "scores", 0);
    pin(tmem, "weights", 64);
    expect_refusal(tmem, "scores (columns 0-127) and weights (64-127) overlap while both are live: "
                         "no wait puts score after give_weights of the round before");
}
END_TEST

START_TEST(nothing_goes_over_the_sums) {
    Tmem *tmem = declared(1, 64, 64);
    pin(tmem, "weights", 128);
    pin(tmem, "sums", 160);
    expect_refusal(tmem, "overlap while both are live: sums lives through every round");
}
END_TEST

START_TEST(a_missing_wait_is_refused) {
    Tmem *tmem = declared(2, 64, 64);
    step(tmem, "sum[1]")->awaits &= ~bit(tmem, "give_weights[1]");
    expect_refusal(tmem, "no wait puts sum[1] after give_weights[1], and both use weights[1]");
    tmem = declared(1, 64, 64);
    step(tmem, "give_weights")->awaits_earlier = 0;
    expect_refusal(tmem, "no wait puts give_weights after give_weights of the round before");
    tmem = declared(1, 64, 64);
    step(tmem, "score")->awaits = bit(tmem, "sum");
    expect_refusal(tmem, "score waits for itself");
}
END_TEST

START_TEST(a_writer_and_a_reader_must_agree) {
    Tmem *tmem = declared(1, 128, 64);
    step(tmem, "sum")->b.layout.major = MAJOR_K;
    expect_refusal(tmem, "v is written MN-major, but sum reads it K-major");
    tmem = declared(1, 128, 64);
    step(tmem, "sum")->b.layout.pitch /= 2;
    expect_refusal(tmem,
                   "v is written with a pitch of 128 bytes, but sum reads it with a pitch of 64");
    tmem = declared(1, 128, 64);
    region(tmem, "weights")->layout.packed = false;
    expect_refusal(tmem, "weights is written one to a cell, but sum reads it two to a cell");
}
END_TEST

START_TEST(and_the_hardware_must_have_what_they_agree_on) {
    Tmem *tmem = declared(1, 128, 64);
    region(tmem, "weights")->layout.packed = step(tmem, "sum")->a.layout.packed = false;
    expect_refusal(tmem, "a first operand in tensor memory must be K-major, and packed");
    tmem = declared(1, 128, 64);
    region(tmem, "v")->layout.major = step(tmem, "sum")->b.layout.major = MAJOR_K;
    expect_refusal(tmem, "the shapes of its operands and its sums do not match");
    expect_refusal(declared(1, 128, 320), "with at most 256 columns");
    expect_refusal(declared(1, 96, 64), "q is bf16[128, 96], but a tile in shared memory takes");
}
END_TEST

START_TEST(a_declaration_must_make_sense) {
    Tmem *tmem = declared(1, 128, 64);
    region(tmem, "sums")->carried = false;
    expect_refusal(tmem, "sums is written in each round and read only in the last");
    tmem = declared(1, 128, 64);
    step(tmem, "give_weights")->action = TMEM_LOAD;
    expect_refusal(tmem, "weights is read before it is written");
    tmem = declared(1, 128, 64);
    step(tmem, "sum")->action = TMEM_LOAD;
    expect_refusal(tmem, "sums is never written");
    tmem = declared(1, 128, 64);
    step(tmem, "take_scores")->region = region(tmem, "k");
    expect_refusal(tmem, "k is in shared memory");
    tmem = declared(1, 128, 64);
    step(tmem, "score")->awaits = bit(tmem, "finish");
    expect_refusal(tmem, "score waits for a step in a round in which that does not run");
    tmem = declared(1, 128, 64);
    step(tmem, "score")->awaits = 1 << 9;
    expect_refusal(tmem, "score waits for a step that there is not");
    tmem = declared(1, 128, 64);
    region(tmem, "sums")->name = "scores";
    expect_refusal(tmem, "scores[1] does not follow the others of its name");
    tmem = declared(1, 128, 64);
    pin(tmem, "sums", INT32_MAX - 31);
    expect_refusal(tmem, "sums starts outside the 512 columns");
    tmem = declared(1, 128, 64);
    region(tmem, "k")->stages = 6;
    expect_refusal(tmem, "its tiles take 262144 bytes of shared memory");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("the planner of tensor memory");
    TCase *tcase = add_case(suite, "plans");
    tcase_add_loop_test(tcase, an_allocation_is_rounded_up, 0, 2);
    tcase_add_loop_test(tcase, descriptors_follow_the_layouts, 0, 2);
    tcase_add_test(tcase, regions_share_columns_only_across_waits);
    tcase_add_test(tcase, weights_go_over_scores_only_if_the_next_scores_wait);
    tcase_add_test(tcase, nothing_goes_over_the_sums);
    tcase_add_test(tcase, a_missing_wait_is_refused);
    tcase_add_test(tcase, a_writer_and_a_reader_must_agree);
    tcase_add_test(tcase, and_the_hardware_must_have_what_they_agree_on);
    tcase_add_test(tcase, a_declaration_must_make_sense);
    return suite;
}
