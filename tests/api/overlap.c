/* The overlap solver, against marking every byte. */
#include "runtime/overlap.h"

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
    tcase_add_test(tests, large_interleaved_views_are_decided_at_once);
    return suite;
}
