/* A tensor of one call, with everything known. */
#ifndef FW_RUNTIME_CALL_VIEW_H
#define FW_RUNTIME_CALL_VIEW_H

#include "ir/graph.h"

typedef struct {
    char *data; /* the element whose indices are all 0; on the call's device */
    DType dtype;
    int rank;
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK]; /* in elements */
} View;

#define MAX_REACH ((int64_t)1 << 60) /* bytes; sums of a few reaches cannot overflow */

/* The bytes from a multiple of the element's size to the data. */
static inline int view_misalignment(const View *view) {
    return (int)((uintptr_t)view->data & (uintptr_t)(dtype_bytes(view->dtype) - 1));
}

int64_t view_elements(const View *view);
void view_make_row_major(View *view);
/* `places` ranks the axes in memory, 0 being innermost. */
void view_make_dense(View *view, const int8_t *places);
/* The bytes that a view reaches lie from data + *low up to, but not including, data + *high. Both
 * are 0 for an empty view. Returns false if either is half of MAX_REACH or more away. */
bool view_reach(const View *view, int64_t *low, int64_t *high);
/* Steps `index` through a shape in row-major order. Returns false after the last one. */
bool next_index(int rank, const int64_t *shape, int64_t *index);
char *view_at(const View *view, const int64_t *index);
/* For a tensor that is known to be valid. */
void view_of_tensor(const fw_tensor *tensor, View *view);

#endif
