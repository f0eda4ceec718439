/* Finds the pairs of views that are worth testing for a shared byte, without trying them all. Views
 * are swept in order of address. Where many interleave, as the columns of a matrix do, they are
 * swept again by their place in a row. */
#include "runtime/overlap/overlap.h"

#include <stdlib.h>
#include <string.h>

enum { FEW_VIEWS = 32, FEW_INTERLEAVED = 4, DIGITS = 256 };

typedef struct {
    uintptr_t low, high;
    uint32_t view;
} Reach;

static void sort_by_insertion(Reach *reaches, uint32_t count) {
    for (uint32_t i = 1; i < count; i++) {
        Reach moved = reaches[i];
        uint32_t at = i;
        for (; at > 0 && reaches[at - 1].low > moved.low; at--) reaches[at] = reaches[at - 1];
        reaches[at] = moved;
    }
}

/* A radix sort of the bits that differ, since qsort would be most of a call's time. */
static void sort_reaches(Context *cx, Reach *reaches, uint32_t count) {
    uintptr_t differ = 0;
    bool sorted = true;
    for (uint32_t i = 1; i < count; i++) {
        differ |= reaches[i].low ^ reaches[0].low;
        sorted &= reaches[i - 1].low <= reaches[i].low;
    }
    if (sorted || count <= FEW_VIEWS) {
        sort_by_insertion(reaches, count);
        return;
    }
    Reach *from = reaches, *to = NEW_ARRAY(cx, Reach, count);
    while (differ) {
        int shift = __builtin_ctzl(differ);
        uint32_t starts[DIGITS + 1] = {0};
        for (uint32_t i = 0; i < count; i++) starts[(from[i].low >> shift) % DIGITS + 1]++;
        for (int digit = 1; digit < DIGITS; digit++) starts[digit] += starts[digit - 1];
        for (uint32_t i = 0; i < count; i++)
            to[starts[(from[i].low >> shift) % DIGITS]++] = from[i];
        differ &= ~((uintptr_t)(DIGITS - 1) << shift);
        Reach *filled = to;
        to = from;
        from = filled;
    }
    if (from != reaches) memcpy(reaches, from, count * sizeof *reaches);
}

static int64_t byte_stride(const View *view, int axis) {
    return view->shape[axis] > 1 ? llabs(view->strides[axis]) * dtype_bytes(view->dtype) : 0;
}

/* The bytes in a row: what all the views' longest strides are multiples of. */
static int64_t common_row(const View *const *views, const Reach *reaches, uint32_t count) {
    int64_t row = 0;
    for (uint32_t i = 0; i < count; i++) {
        const View *view = views[reaches[i].view];
        int64_t longest = 0;
        for (int axis = 0; axis < view->rank; axis++)
            if (byte_stride(view, axis) > longest) longest = byte_stride(view, axis);
        if (longest != row) row = common_divisor(longest, row);
    }
    return row;
}

/* Gives each view's reach within a row, or the reaches as they are if one crosses a row's end. */
static const Reach *within_rows(Context *cx, const View *const *views, const Reach *reaches,
                                uint32_t count) {
    int64_t row = common_row(views, reaches, count);
    if (row == 0) return reaches;
    Reach *folded = NEW_ARRAY(cx, Reach, count);
    for (uint32_t i = 0; i < count; i++) {
        const View *view = views[reaches[i].view];
        int64_t low = (int64_t)(reaches[i].low - reaches[0].low), width = dtype_bytes(view->dtype);
        if (low >= row) low %= row;
        for (int axis = 0; axis < view->rank; axis++) {
            int64_t stride = byte_stride(view, axis);
            if (stride < row || (stride > row && stride % row != 0))
                width += stride * (view->shape[axis] - 1);
        }
        if (low + width > row) return reaches;
        folded[i] = (Reach){(uintptr_t)low, (uintptr_t)(low + width), reaches[i].view};
    }
    sort_reaches(cx, folded, count);
    return folded;
}

typedef struct {
    const bool *written; /* NULL if all are */
    PairTest *ends;
    void *user;
} Search;

/* Pairs each written view with all that follow it, and each other one with the written ones. */
static bool search_cluster(Context *cx, const Search *search, const Reach *reaches,
                           uint32_t count) {
    const bool *written = search->written;
    uint32_t *next_written = NEW_ARRAY(cx, uint32_t, count);
    for (uint32_t i = count, next = count; i-- > 0;) {
        next_written[i] = next;
        if (!written || written[reaches[i].view]) next = i;
    }
    for (uint32_t i = 0; i < count; i++) {
        bool meets_all = !written || written[reaches[i].view];
        for (uint32_t j = i;;) {
            j = meets_all ? j + 1 : next_written[j];
            if (j == count || reaches[j].low >= reaches[i].high) break;
            uint32_t a = reaches[i].view, b = reaches[j].view;
            if (search->ends(cx, (Pair){a < b ? a : b, a < b ? b : a}, search->user)) return true;
        }
    }
    return false;
}

static bool sweep(Context *cx, const Search *search, const View *const *views, uint32_t count) {
    if (count < 2) return false;
    Reach *reaches = NEW_ARRAY(cx, Reach, count);
    uint32_t placed = 0;
    for (uint32_t i = 0; i < count; i++) {
        int64_t low, high;
        if (!views[i] || !view_reach(views[i], &low, &high) || low == high) continue;
        uintptr_t data = (uintptr_t)views[i]->data + MAX_REACH; /* a made-up address may be 0 */
        reaches[placed++] = (Reach){data + (uintptr_t)low, data + (uintptr_t)high, i};
    }
    sort_reaches(cx, reaches, placed);
    for (uint32_t begin = 0, end; begin < placed; begin = end) {
        uintptr_t high = reaches[begin].high;
        for (end = begin + 1; end < placed && reaches[end].low < high; end++)
            if (reaches[end].high > high) high = reaches[end].high;
        const Reach *cluster = reaches + begin;
        if (end - begin > FEW_INTERLEAVED) cluster = within_rows(cx, views, cluster, end - begin);
        if (end - begin > 1 && search_cluster(cx, search, cluster, end - begin)) return true;
    }
    return false;
}

bool any_nearby(Context *cx, const View *const *views, uint32_t count, PairTest *test, void *user) {
    return sweep(cx, &(Search){NULL, test, user}, views, count);
}

static bool keep_pair(Context *cx, Pair pair, void *pairs) {
    VEC_PUSH(cx, *(Pairs *)pairs, pair);
    return false;
}

static int compare_pairs(const void *a, const void *b) {
    const Pair *x = a, *y = b;
    if (x->first != y->first) return x->first < y->first ? -1 : 1;
    return (x->second > y->second) - (x->second < y->second);
}

Pairs nearby_writes(Context *cx, const View *const *views, const bool *written, uint32_t count) {
    Pairs pairs = {0};
    sweep(cx, &(Search){written, keep_pair, &pairs}, views, count);
    if (pairs.count > 1) qsort(pairs.items, pairs.count, sizeof(Pair), compare_pairs);
    return pairs;
}

Pairs nearby_views(Context *cx, const View *const *views, uint32_t count) {
    return nearby_writes(cx, views, NULL, count);
}
