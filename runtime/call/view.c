#include "runtime/call/view.h"

int64_t view_elements(const View *view) {
    uint64_t count = 1; /* may wrap on the way to an empty axis */
    for (int axis = 0; axis < view->rank; axis++) count *= (uint64_t)view->shape[axis];
    return (int64_t)count;
}

void view_make_row_major(View *view) {
    uint64_t stride = 1;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        view->strides[axis] = (int64_t)stride;
        stride *= (uint64_t)view->shape[axis];
    }
}

void view_make_dense(View *view, const int8_t *places) {
    for (int axis = 0; axis < view->rank; axis++) {
        view->strides[axis] = 1;
        for (int inner = 0; inner < view->rank; inner++)
            if (places[inner] < places[axis]) view->strides[axis] *= view->shape[inner];
    }
}

bool view_reach(const View *view, int64_t *low, int64_t *high) {
    *low = *high = 0;
    if (view_elements(view) == 0) return true;
    int64_t bytes = dtype_bytes(view->dtype);
    *high = bytes;
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t distance, *side = view->strides[axis] < 0 ? low : high;
        if (__builtin_mul_overflow(view->shape[axis] - 1, view->strides[axis], &distance) ||
            __builtin_mul_overflow(distance, bytes, &distance) ||
            __builtin_add_overflow(*side, distance, side))
            return false;
    }
    return *low > -MAX_REACH / 2 && *high < MAX_REACH / 2;
}

bool next_index(int rank, const int64_t *shape, int64_t *index) {
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (++index[axis] < shape[axis]) return true;
        index[axis] = 0;
    }
    return false;
}

char *view_at(const View *view, const int64_t *index) {
    int64_t offset = 0;
    for (int axis = 0; axis < view->rank; axis++) offset += index[axis] * view->strides[axis];
    return view->data + offset * dtype_bytes(view->dtype);
}

void view_of_tensor(const fw_tensor *tensor, View *view) {
    view->data = (char *)((uintptr_t)tensor->data + tensor->byte_offset);
    view->rank = tensor->ndim;
    dtype_from_dlpack(tensor->dtype, &view->dtype);
    for (int axis = 0; axis < view->rank; axis++) {
        view->shape[axis] = tensor->shape[axis];
        if (tensor->strides) view->strides[axis] = tensor->strides[axis];
    }
    if (!tensor->strides) view_make_row_major(view);
}
