#include "runtime/overlap/footprint.h"

#include "ir/index/tape.h"
#include "runtime/overlap/overlap.h"

#include <stdlib.h>
#include <string.h>

/* Following views */

static void move_origin(View *view, int64_t elements) {
    view->data = (char *)((uintptr_t)view->data + (uintptr_t)(elements * dtype_bytes(view->dtype)));
}

/* Gives `to` strides that visit the elements of `from` in the same order, if there are any. */
static bool restride(const View *from, View *to) {
    int source = from->rank;
    int64_t left = 1, stride = 0; /* of the run of source axes being divided up */
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        if (to->shape[axis] <= 1) continue;
        while (left % to->shape[axis] != 0) {
            source--;
            if (from->shape[source] == 1) continue;
            if (left > 1 && from->strides[source] != stride * left) return false;
            if (left == 1) stride = from->strides[source];
            left *= from->shape[source];
        }
        to->strides[axis] = stride;
        stride *= to->shape[axis];
        left /= to->shape[axis];
    }
    return true;
}

static Footprint apply_view(Context *cx, const Node *node, const Footprint *operand,
                            const int64_t *sizes) {
    const Attributes *attributes = &node->attributes;
    const View *from = &operand->view;
    View to = {.data = from->data, .dtype = from->dtype, .rank = node->shape.rank};
    for (int axis = 0; axis < to.rank; axis++)
        to.shape[axis] = expr_value(cx, node->shape.extents[axis], sizes);
    if (view_elements(&to) == 0) return (Footprint){to, NULL};
    if (node->op == OP_RESHAPE || node->op == OP_SQUEEZE) {
        if (restride(from, &to)) return (Footprint){to, operand->under};
        to.data = NULL;
        to.dtype = DTYPE_U8;
        view_make_row_major(&to);
        return (Footprint){to, context_copy(cx, operand, 1, sizeof *operand)};
    }
    for (int axis = 0; axis < from->rank; axis++) {
        int source = node->op == OP_PERMUTE ? attributes->dims[axis] : axis;
        int target = node->op == OP_BROADCAST ? attributes->dims[axis] : axis;
        int64_t stride = from->shape[source] > 1 ? from->strides[source] : 0;
        if (node->op == OP_FLIP && has_axis(attributes->axes, axis)) {
            move_origin(&to, stride * (from->shape[axis] - 1));
            stride = -stride;
        } else if (node->op == OP_SLICE && axis == attributes->dim) {
            move_origin(&to, stride * expr_value(cx, attributes->first, sizes));
            stride = to.shape[axis] > 1 ? stride * attributes->step : 0;
        }
        to.strides[target] = stride;
    }
    return (Footprint){to, operand->under};
}

Footprint footprint_of(Context *cx, const Node *destination, const View *input,
                       const int64_t *sizes) {
    VEC(const Node *) views = {0};
    for (const Node *node = destination; node->op != OP_INPUT; node = node->operands[0])
        VEC_PUSH(cx, views, node);
    Footprint footprint = {*input, NULL};
    for (uint32_t i = views.count; i-- > 0;)
        footprint = apply_view(cx, views.items[i], &footprint, sizes);
    return footprint;
}

/* Listing elements */

static uint64_t address_of(const Footprint *footprint, int64_t position) {
    const View *view = &footprint->view;
    uint64_t address = (uintptr_t)view->data;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        address += (uint64_t)(position % view->shape[axis] * view->strides[axis] *
                              dtype_bytes(view->dtype));
        position /= view->shape[axis];
    }
    return address;
}

static int compare_addresses(const void *a, const void *b) {
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

static uint64_t *sorted_addresses(Context *cx, const Footprint *footprint) {
    int64_t count = view_elements(&footprint->view);
    uint64_t *addresses = NEW_ARRAY(cx, uint64_t, (size_t)count);
    for (int64_t i = 0; i < count; i++) {
        addresses[i] = (uint64_t)i;
        for (const Footprint *layer = footprint; layer; layer = layer->under)
            addresses[i] = address_of(layer, (int64_t)addresses[i]);
    }
    qsort(addresses, (size_t)count, sizeof *addresses, compare_addresses);
    return addresses;
}

const View *memory_of(const Footprint *footprint) {
    while (footprint->under) footprint = footprint->under;
    return &footprint->view;
}

bool footprint_repeats(Context *cx, const Footprint *footprint) {
    Sharing sharing = view_repeats(&footprint->view);
    for (const Footprint *layer = footprint->under; layer && sharing == SHARED_NONE;
         layer = layer->under)
        if (view_repeats(&layer->view) != SHARED_NONE) sharing = SHARED_UNKNOWN;
    if (sharing != SHARED_UNKNOWN) return sharing == SHARED_SOME;
    const uint64_t *addresses = sorted_addresses(cx, footprint);
    for (int64_t i = view_elements(&footprint->view) - 1; i > 0; i--)
        if (addresses[i] == addresses[i - 1]) return true;
    return false;
}

static bool same_footprint(const Footprint *a, const Footprint *b) {
    if (!a || !b) return a == b;
    const View *x = &a->view, *y = &b->view;
    size_t bytes = (size_t)x->rank * sizeof(int64_t);
    return x->data == y->data && x->dtype == y->dtype && x->rank == y->rank &&
           memcmp(x->shape, y->shape, bytes) == 0 && memcmp(x->strides, y->strides, bytes) == 0 &&
           same_footprint(a->under, b->under);
}

bool footprints_meet(Context *cx, const Footprint *a, const Footprint *b) {
    if (a->under && same_footprint(a->under, b->under) && !footprint_repeats(cx, a->under))
        return footprints_meet(cx, &(Footprint){a->view, NULL}, &(Footprint){b->view, NULL});
    Sharing sharing = views_share(memory_of(a), memory_of(b));
    if (sharing == SHARED_NONE) return false;
    if (sharing == SHARED_SOME && !a->under && !b->under) return true;
    const uint64_t *x = sorted_addresses(cx, a), *x_end = x + view_elements(&a->view);
    const uint64_t *y = sorted_addresses(cx, b), *y_end = y + view_elements(&b->view);
    while (x < x_end && y < y_end) {
        if (*x + dtype_bytes(memory_of(a)->dtype) <= *y)
            x++;
        else if (*y + dtype_bytes(memory_of(b)->dtype) <= *x)
            y++;
        else
            return true;
    }
    return false;
}
