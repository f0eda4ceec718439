/* The loader refuses what it cannot run, names the line, and survives any text. */
#include "tests/sim/harness.h"

#include "support/table.h"

#include <stdio.h>

static void expect_refusal(const char *ptx, int line, const char *message) {
    fw_sim_module *module;
    fw_error error;
    ck_assert_msg(fw_sim_module_load(ptx, strlen(ptx), NULL, &module, &error) == FW_ERR_INVALID,
                  "accepted:\n%s", ptx);
    ck_assert_ptr_null(module);
    ASSERT_CONTAINS(error.message, message);
    ck_assert_int_eq(error.line, line);
    char place[32];
    snprintf(place, sizeof place, "PTX line %d: ", line);
    ASSERT_CONTAINS(error.message, place);
}

typedef struct {
    const char *text, *message;
} Refusal;

static const Refusal statements[] = {
    {"frobnicate.b32 %r1;", "does not know the instruction `frobnicate.b32`"},
    {"exit; tcgen05.shift.cta_group::1.down [%r1];",
     "does not know the instruction `tcgen05.shift.cta_group::1.down`"},
    {"tcgen05.dealloc.cta_group::2.sync.aligned.b32 %r1, 32;", "`tcgen05.dealloc.cta_group::2"},
    {"tcgen05.ld.sync.aligned.16x128b.x1.b32 {%r1}, [%r2];", "the vector does not suit"},
    {"tcgen05.st.sync.aligned.32x32b.x1.b32 [%r2], {%r1, %r1};", "the vector does not suit"},
    {"tcgen05.ld.sync.aligned.16x256b.x64.b32 {%r1}, [%r2];", "too large for this shape"},
    {"add.oddly.s32 %r1, %r1, 1;", "`add.oddly.s32`"},
    {"add.rn.rz.f32 %r1, %r1, %r1;", "`add.rn.rz.f32`"},
    {"add %r1, %r1, 1;", "`add`"},
    {"fma.f32 %r1, %r1, %r1, %r1;", "`fma.f32`"},
    {"add.s32 %r1, %r1;", "expected `,`"},
    {"add.s32 %r1, %r1, 1, 2;", "expected `;`"},
    {"add.s32 %r10, %r1, 1;", "`%r10` is not a declared register"},
    {"add.s32 %r1, %p1, 1;", "`%p1` must not be a predicate"},
    {"@%r1 exit;", "`%r1` must be a predicate"},
    {"mov.u32 %r1, %pm0;", "`%pm0` is neither declared nor known"},
    {"mov.u32 %r1, %tid.w;", "expected .x, .y or .z"},
    {"mov.u32 %r1, 1.5;", "does not suit"},
    {"mov.u64 %d1, 0x10000000000000000;", "is not a number"},
    {"mov.f32 %r1, 0f3F80;", "is not a number"},
    {"ld.v4.b32 {%r1, %r2}, [%d0];", "the vector does not suit"},
    {"atom.add.v2.f32 %r1, [%d0], {%r1, %r2};", "the vector does not suit"},
    {"mov.b64 %d1, {%r1, %r2, %r3};", "the vector does not suit"},
    {"ld.shared.u64 %d1, [data];", "`data` is in another state space"},
    {"cp.async.cg.shared.global [%r1], [%d0], 8;", "this copy must be of 16 bytes"},
    {"cp.async.ca.shared.global [%r1], [%d0], 2;", "this copy must be of 4, 8 or 16 bytes"},
    {"st.async.mbarrier::complete_tx::bytes.v4.b64 [%d0], {1, 2, 3, 4}, [%d1];", "does not suit"},
    {"mma.sync.aligned.m16n8k8.row.col.f32.f16.bf16.f32 %r1;", "does not know"},
    {"mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r1, %r2}, {%r3}, {%r4}, {%r1, %r2};",
     "does not suit"},
    {"ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r1}, [%r2];", "does not suit"},
    {"wgmma.mma_async.sync.aligned.m64n12k16.f32.f16.f16 %r1;", "does not know"},
    {"wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r1, %r2}, %d1;", "expected `,`"},
    {"wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r1, %r2, %r3, %r4}, %d1, %d2, 1, 2;",
     "this must be 1 or -1"},
    {"cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d0, {0}], [%r1];", "expected `,`"},
    {"cp.async.bulk.global.shared::cluster.bulk_group [%d0], [%r1], 16;", "spaces do not suit"},
    {"bra nowhere;", "there is no label `nowhere`"},
    {"A: A:", "`A` is declared twice"},
    {"call vprintf;", "`vprintf` is not a function that this module defines"},
    {"P: .callprototype _ ();", "a call through a pointer"},
    {".shared .b8 s[50000]; mov.u32 %r1, s;", "`s` takes its state space past"},
    {".local .b64 l[65536][65536];", "`l` is too large"},
    {".local .align 3 .b8 l;", "a power of two"},
    {"/* open", "this comment never ends"},
    {"exit; #", "unexpected byte 0x23"},
};

START_TEST(a_bad_statement_is_refused) {
    char *ptx = wrap_ptx(statements[_i].text);
    expect_refusal(ptx, FIRST_BODY_LINE, statements[_i].message);
    free(ptx);
}
END_TEST

#define HEADER ".version 8.0 .target sm_90 .address_size 64 "

static const Refusal modules[] = {
    {"", "expected `.version`, but the text ends"},
    {".version 8.0 .target sm_90 .address_size 32", "expected `64`"},
    {HEADER ".entry k() {", "expected `}`"},
    {HEADER ".entry k() {} .entry k() {}", "`k` is declared twice"},
    {HEADER ".extern .global .u32 g;", "cannot link"},
    {HEADER ".global .u32 g[1] = {1, 2};", "`g` has too many values"},
    {HEADER ".func f() { call f; } .entry k() { call f; }", "the recursion of `f`"},
    {HEADER ".func f(.param .b32 a) {} .entry k() { call f; }", "does not match `f`"},
    {HEADER ".func f() {} .entry k() { .reg .b64 a; mov.u64 a, f; }", "address of the function"},
    {HEADER ".entry k() .blocksareclusters {}", "`.blocksareclusters`"},
};

START_TEST(a_bad_module_is_refused) { expect_refusal(modules[_i].text, 1, modules[_i].message); }
END_TEST

START_TEST(deep_nesting_is_refused) {
    enum { DEPTH = 100000 };
    static char braces[2 * DEPTH + 1];
    memset(braces, '{', DEPTH);
    memset(braces + DEPTH, '}', DEPTH);
    char *ptx = wrap_ptx(braces);
    expect_refusal(ptx, FIRST_BODY_LINE, "the limit on nesting is 200");
    free(ptx);
}
END_TEST

/* Damage */

static char *sample;
enum { THREADS = 40 };

START_TEST(the_sample_runs) {
    fw_sim_module *module = load_ptx(sample, NULL);
    uint32_t data[2] = {0};
    simulate_cleanly(module, (Run){"k", 1, THREADS, .buffers = {BUFFER(data, 0)}});
    ck_assert_uint_eq(data[0], 1);                                    /* the lane beside lane 0 */
    ck_assert_uint_eq(data[1], (uint32_t)(THREADS * 2 * (2 * 0x10))); /* two additions each */
    fw_sim_module_destroy(module);
}
END_TEST

/* Loads a copy with no NUL after it, and runs whatever loads. Returns whether it loaded. */
static bool survives(const char *text, size_t length) {
    char *copy = malloc(length + !length);
    ck_assert_ptr_nonnull(copy);
    memcpy(copy, text, length);
    fw_sim_module *module;
    fw_error error;
    fw_status status = fw_sim_module_load(copy, length, "one line", &module, &error);
    free(copy);
    if (status != FW_OK) {
        ck_assert_msg(status == FW_ERR_INVALID && error.line > 0, "%s", error.message);
        return false;
    }
    struct {
        uint64_t before, data, after;
    } words = {0};
    fw_sim_memory *memory =
        memory_for((Run){.buffers = {{"data", &words.data, sizeof words.data, 0}}});
    void *address = &words.data, *parameters[] = {&address};
    const size_t *sizes;
    size_t count;
    /* A launch reads as many bytes as the kernel says that a parameter has. */
    if (fw_sim_module_parameters(module, "k", &sizes, &count, NULL) == FW_OK && count == 1 &&
        sizes[0] <= sizeof address) {
        fw_sim_launch launch = {sizeof launch, "k", {2}, {THREADS}, .parameters = parameters, 1};
        fw_sim_options options = {sizeof options, .step_limit = 1000};
        status = fw_sim_run(module, memory, &launch, &options, NULL, &error);
        ck_assert_msg(status == FW_OK || status == FW_ERR_FINDING || status == FW_ERR_INVALID, "%s",
                      error.message);
        ck_assert_uint_eq(words.before | words.after, 0);
    }
    fw_sim_memory_destroy(memory);
    fw_sim_module_destroy(module);
    return true;
}

START_TEST(every_truncation_is_survived) {
    size_t body = (size_t)(strstr(sample, ".visible") - sample);
    size_t end = (size_t)(strstr(sample, "}\n.file") - sample);
    for (size_t length = 0; length < strlen(sample); length++)
        if (survives(sample, length)) ck_assert(length <= body || length > end);
}
END_TEST

/* Changes a byte, or puts one word of the text in place of another. */
static char *damaged(uint64_t seed, size_t *length) {
    static const char breaks[] = " \n.,;[]{}()";
    size_t size = strlen(sample), at = hash_word(3 * seed) % size;
    size_t from = hash_word(3 * seed + 1) % size, removed = 1, added = 1;
    if (seed % 2) {
        while (at > 0 && !strchr(breaks, sample[at - 1])) at--;
        while (from > 0 && !strchr(breaks, sample[from - 1])) from--;
        removed = strcspn(sample + at, breaks);
        added = strcspn(sample + from, breaks);
    }
    char *text;
    int made = asprintf(&text, "%.*s%.*s%s", (int)at, sample, (int)added, sample + from,
                        sample + at + removed);
    ck_assert_int_gt(made, 0);
    if (seed % 16 == 0) text[at] = (char)hash_word(3 * seed + 2);
    *length = (size_t)made;
    return text;
}

START_TEST(random_damage_is_survived) {
    enum { TRIALS = 5000 };
    int loaded = 0;
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        size_t length;
        char *text = damaged(seed, &length);
        loaded += survives(text, length);
        free(text);
    }
    ck_assert_int_gt(loaded, TRIALS / 20); /* so the machine met damage too */
    ck_assert_int_lt(loaded, TRIALS / 2);
}
END_TEST

Suite *test_suite(void) {
    sample = read_text("tests/sim/kernels/sample.ptx");
    Suite *suite = suite_create("loader");
    TCase *tcase = add_case(suite, "refusals");
    tcase_add_loop_test(tcase, a_bad_statement_is_refused, 0, COUNT_OF(statements));
    tcase_add_loop_test(tcase, a_bad_module_is_refused, 0, COUNT_OF(modules));
    tcase_add_test(tcase, deep_nesting_is_refused);
    tcase = add_case(suite, "damage");
    tcase_add_test(tcase, the_sample_runs);
    tcase_add_test(tcase, every_truncation_is_survived);
    tcase_add_test(tcase, random_damage_is_survived);
    return suite;
}
