/* The reference's sort, topk, argmax and argmin. */
#include "runtime/reference/tensors.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Entries go in the order of their fields. */
typedef struct {
    int side; /* 0 for a number; a NaN is before or after them all */
    long double number;
    int64_t position;
} Entry;

static Entry entry_at(DType dtype, const char *memory, int64_t position, bool descending) {
    Scalar value = scalar_load(dtype, memory);
    long double number = dtype_is(dtype, CLASS_FLOAT)    ? (long double)value.f
                         : dtype_is(dtype, CLASS_SIGNED) ? (long double)value.i
                                                         : (long double)(uint64_t)value.i;
    if (isnan(number)) return (Entry){descending ? -1 : 1, 0, position};
    return (Entry){0, descending ? -number : number, position};
}

static int compare_entries(const void *left, const void *right) {
    const Entry *a = left, *b = right;
    if (a->side != b->side) return a->side < b->side ? -1 : 1;
    if (a->number != b->number) return a->number < b->number ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

int64_t reference_position(const View *group, bool largest) {
    Entry best = entry_at(group->dtype, group->data, 0, largest);
    int64_t position = 0;
    FOR_EACH_INDEX (index, group) {
        Entry entry = entry_at(group->dtype, view_at(group, index), position++, largest);
        if (compare_entries(&entry, &best) < 0) best = entry;
    }
    return best.position;
}

void reference_sort(Context *cx, const Node *node, const Value *values) {
    const View *x = operand_view(node, values, 0), *sorted = &values[node->id].view;
    View *order = &values[node->id].later[0], rows = *sorted;
    int dim = node->attributes.dim;
    view_make_row_major(order);
    order->data = context_alloc(cx, (size_t)view_elements(order), sizeof(int64_t));
    if (view_elements(sorted) == 0) return;
    Entry *entries = NEW_ARRAY(cx, Entry, (size_t)x->shape[dim]);
    rows.shape[dim] = 1;
    FOR_EACH_INDEX (row, &rows) {
        int64_t at[MAX_RANK];
        memcpy(at, row, sizeof at);
        for (at[dim] = 0; at[dim] < x->shape[dim]; at[dim]++)
            entries[at[dim]] =
                entry_at(x->dtype, view_at(x, at), at[dim], node->attributes.descending);
        qsort(entries, (size_t)x->shape[dim], sizeof *entries, compare_entries);
        for (int64_t i = 0; i < sorted->shape[dim]; i++) {
            at[dim] = entries[i].position;
            const char *element = view_at(x, at);
            at[dim] = i;
            memcpy(view_at(sorted, at), element, (size_t)dtype_bytes(x->dtype));
            scalar_store(DTYPE_I64, (Scalar){.i = entries[i].position}, view_at(order, at));
        }
    }
}
