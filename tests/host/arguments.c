/* Tensors that a framework may hand over: unaligned ones, and one tensor many times. */
#include "runtime/overlap/overlap.h"
#include "support/table.h"
#include "tests/main.h"

static _Alignas(16) char memory[256];

static void count_pair(void *count, size_t first, size_t second) {
    (void)first, (void)second;
    ++*(int *)count;
}

/* Every fourth element, of 8 bytes and of 1 to 16, at each distance. */
START_TEST(overlaps_are_exact_whatever_the_alignment) {
    int bytes = 1 << _i;
    for (uint64_t offset = 0; offset < 64; offset++) {
        int64_t shape = 2, stride = 4;
        fw_tensor tensors[] = {
            {memory, {FW_DEVICE_CPU, 0}, 1, {FW_TYPE_FLOAT, 64, 1}, &shape, &stride, 0},
            {memory,
             {FW_DEVICE_CPU, -1},
             1,
             {FW_TYPE_INT, 8, (uint16_t)bytes},
             &shape,
             &stride,
             offset}};
        int found = 0, expected = 0;
        for (int i = 0; i < 2 * bytes; i++) {
            int at = (int)offset + i / bytes * 4 * bytes + i % bytes;
            expected |= at < 64 && at % 32 < 8;
        }
        ck_assert_int_eq(fw_find_overlaps(tensors, 2, count_pair, &found, NULL), FW_OK);
        ck_assert_msg(found == expected, "%d bytes at %d", bytes, (int)offset);
    }
}
END_TEST

static void sweep_readers(void *cx) {
    const View shared = {memory, DTYPE_F32, 1, {8}, {1}};
    const View **views = context_alloc(cx, FW_MAX_INPUTS, sizeof(void *));
    bool *written = NEW_ARRAY(cx, bool, FW_MAX_INPUTS);
    for (int i = 0; i < FW_MAX_INPUTS; i++) views[i] = &shared;
    written[FW_MAX_INPUTS / 2] = true;
    REQUIRE(cx, nearby_writes(cx, views, written, FW_MAX_INPUTS).count == FW_MAX_INPUTS - 1);
}

static void sweep_at_random(void *cx) {
    enum { COUNT = 12 };
    View views[COUNT];
    const View *placed[COUNT];
    bool written[COUNT];
    for (uint64_t round = 0, draws = 0; round < 500; round++) {
        for (int i = 0; i < COUNT; i++) {
            uint64_t bits = hash_word(draws++);
            views[i] = (View){memory + bits % 64, DTYPE_U8, 1, {(int64_t)(bits >> 8 & 15)}, {1}};
            placed[i] = &views[i];
            written[i] = (bits >> 16) % 3 == 0;
        }
        Pairs all = nearby_views(cx, placed, COUNT),
              some = nearby_writes(cx, placed, written, COUNT);
        uint32_t at = 0;
        FOR_EACH (pair, all) {
            if (!written[pair->first] && !written[pair->second]) continue;
            REQUIRE(cx, at < some.count && some.items[at].first == pair->first &&
                            some.items[at].second == pair->second);
            at++;
        }
        REQUIRE(cx, at == some.count);
    }
}

START_TEST(readers_are_paired_only_with_writers) {
    Context cx = {.most = 32 << 20, .too_much = "the sweep is quadratic"};
    fw_error error;
    fw_status status = context_protect(&cx, &error, _i ? sweep_readers : sweep_at_random, &cx);
    ck_assert_msg(status == FW_OK, "%s", error.message);
    context_release(&cx);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("arguments");
    TCase *tests = add_case(suite, "arguments");
    tcase_add_loop_test(tests, overlaps_are_exact_whatever_the_alignment, 0, 5);
    tcase_add_loop_test(tests, readers_are_paired_only_with_writers, 0, 2);
    return suite;
}
