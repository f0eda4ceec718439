/* Walking, copying and printing the elements of views in host memory. */
#ifndef FW_TOOLS_JUDGE_ELEMENTS_H
#define FW_TOOLS_JUDGE_ELEMENTS_H

#include "runtime/call/view.h"

/* A place in the row-major order of a view's shape. */
typedef struct {
    int64_t position;
    int64_t index[MAX_RANK];
    bool done;
} Cursor;

static inline void cursor_advance(Cursor *cursor, const View *view) {
    cursor->position++;
    cursor->done = !next_index(view->rank, view->shape, cursor->index);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `at` is a declarator. */
#define FOR_EACH_ELEMENT(at, view) \
    for (Cursor at = {.done = view_elements(view) == 0}; !at.done; cursor_advance(&at, view))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline Scalar element_at(const View *view, const int64_t *index) {
    return scalar_load(view->dtype, view_at(view, index));
}

static inline double scalar_as_double(DType dtype, Scalar value) {
    if (dtype == DTYPE_U64) return (double)(uint64_t)value.i;
    return dtype_is(dtype, CLASS_FLOAT) ? value.f : (double)value.i;
}

/* The view with each axis of stride 0 cut to one element. */
View view_without_repeats(const View *view);
/* The shapes match. The dtypes do too, and bits are kept, or else both are floats. */
void elements_copy(const View *to, const View *from);

/* Like "72.4%". It is "0%" only for none, and "100%" only for all. */
const char *percent_string(Context *cx, int64_t part, int64_t whole);
/* Like "f32[8, 4]". */
const char *view_type_string(Context *cx, const View *view);

#endif
