/* The overlap solver, against marking every byte. */
#include "runtime/overlap/overlap.h"

#include "support/table.h"
#include "tests/main.h"

#include <string.h>

enum { BYTES = 8192, ROUNDS = 20000 };

static _Alignas(8) char memory[BYTES];
static uint64_t draws;

static int64_t below(int64_t limit) { return (int64_t)(hash_word(draws++) % (uint64_t)limit); }

static View random_view(void) {
    static const DType dtypes[] = {DTYPE_U8, DTYPE_F16, DTYPE_F32, DTYPE_F64};
    View view = {.dtype = dtypes[below(4)], .rank = (int)below(4)};
    view.data = memory + BYTES / 2 + below(12) * dtype_bytes(view.dtype);
    for (int axis = 0; axis < view.rank; axis++) {
        view.shape[axis] = below(6);
        view.strides[axis] = below(41) - 20;
    }
    return view;
}

/* Gives the marks that it found already there. */
static int mark(const View *view, char sign) {
    int found = 0;
    int64_t index[MAX_RANK] = {0};
    for (bool more = view_elements(view) > 0; more;
         more = next_index(view->rank, view->shape, index)) {
        for (int byte = 0; byte < dtype_bytes(view->dtype); byte++) {
            char *at = view_at(view, index) + byte;
            found |= *at;
            *at = (char)(*at | sign);
        }
    }
    return found;
}

START_TEST(the_solver_is_exact) {
    int shared = 0, repeating = 0;
    for (int round = 0; round < ROUNDS; round++) {
        View a = random_view(), b = random_view();
        memset(memory, 0, sizeof memory);
        bool repeats = mark(&a, 1), meet = mark(&b, 2) & 1;
        if (view_repeats(&a) != (repeats ? SHARED_SOME : SHARED_NONE) ||
            views_share(&a, &b) != (meet ? SHARED_SOME : SHARED_NONE))
            ck_abort_msg("round %d", round);
        shared += meet;
        repeating += repeats;
    }
    ck_assert_int_gt(shared, ROUNDS / 10);
    ck_assert_int_gt(repeating, ROUNDS / 50);
}
END_TEST

/* Blocks of a matrix, with some strays among them. */
static View random_block(int row) {
    if (below(40) == 0) return random_view();
    View view = {memory + (below(8) * row + below(row - 3)) * 4,
                 DTYPE_F32,
                 2,
                 {1 + below(12), 1 + below(3)},
                 {row * (1 + below(2)), 1}};
    if (below(4) > 0) return view;
    view.data += (view.shape[0] - 1) * view.strides[0] * 4;
    view.strides[0] *= -1;
    return view;
}

static void sweep_blocks(void *cx) {
    enum { MOST = 60 };
    View views[MOST];
    const View *placed[MOST];
    uint32_t count = 2 + (uint32_t)below(MOST - 1);
    int row = 4 + (int)below(60);
    for (uint32_t i = 0; i < count; i++) {
        views[i] = random_block(row);
        placed[i] = &views[i];
    }
    Pairs pairs = nearby_views(cx, placed, count);
    for (uint32_t i = 0, at = 0; i < count; i++) {
        for (uint32_t j = i + 1; j < count; j++) {
            bool listed =
                at < pairs.count && pairs.items[at].first == i && pairs.items[at].second == j;
            REQUIRE(cx, listed || views_share(&views[i], &views[j]) == SHARED_NONE);
            at += listed;
        }
    }
}

START_TEST(the_sweep_misses_no_pair) {
    for (int round = 0; round < ROUNDS / 10; round++) {
        Context cx = {0};
        if (context_protect(&cx, NULL, sweep_blocks, &cx) != FW_OK) ck_abort_msg("round %d", round);
        context_release(&cx);
    }
}
END_TEST

START_TEST(large_interleaved_views_are_decided_at_once) {
    View left = {memory, DTYPE_F32, 2, {1 << 30, 500}, {1000, 1}}, right = left;
    right.data += 500 * sizeof(float);
    ck_assert_int_eq(views_share(&left, &right), SHARED_NONE);
    right.strides[0] = 3000; /* every third row */
    ck_assert_int_eq(views_share(&left, &right), SHARED_NONE);
    left.strides[0] = 2000;
    ck_assert_int_eq(views_share(&left, &right), SHARED_NONE);
    right.data -= sizeof(float);
    ck_assert_int_eq(views_share(&left, &right), SHARED_SOME);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("overlap");
    TCase *tests = add_case(suite, "overlap");
    tcase_add_test(tests, the_solver_is_exact);
    tcase_add_test(tests, the_sweep_misses_no_pair);
    tcase_add_test(tests, large_interleaved_views_are_decided_at_once);
    return suite;
}
