/* Updated inputs may overlap each other and the rest of their storage. So this works on a copy of
 * the actual memory, and overwrites each element with the expected one once it is accounted for:
 * first those within tolerance, then those that it reports. What still differs is stray. */
#include "tools/judge/compare.h"

#include "tools/judge/elements.h"

#include <math.h>
#include <string.h>

typedef struct {
    View expected, actual;
    bool bounded;
    View low, high;
} Sides;

static bool within_bounds(const Tolerance *tolerance, const Sides *sides, const int64_t *index,
                          Scalar expected, Scalar actual) {
    Scalar low = element_at(&sides->low, index), high = element_at(&sides->high, index);
    DType dtype = sides->low.dtype;
    if (!dtype_is(dtype, CLASS_FLOAT))
        return !scalar_less(dtype, actual, low) && !scalar_less(dtype, high, actual);
    if (tolerance->allows_nan && isnan(low.f) && isnan(high.f) && isnan(actual.f)) return true;
    /* The interval left some op's domain, so nothing is known. */
    if (isnan(low.f) || isnan(high.f)) return isfinite(expected.f);
    return low.f <= actual.f && actual.f <= high.f;
}

static bool is_tolerated(const Tolerance *tolerance, const Sides *sides, const int64_t *index) {
    DType dtype = sides->expected.dtype;
    if (dtype == DTYPE_BOOL && *(unsigned char *)view_at(&sides->actual, index) > 1) return false;
    Scalar expected = element_at(&sides->expected, index);
    Scalar actual = element_at(&sides->actual, index);
    if (sides->bounded && within_bounds(tolerance, sides, index, expected, actual)) return true;
    if (!dtype_is(dtype, CLASS_FLOAT)) return false;
    if (isnan(expected.f) && isnan(actual.f)) return !tolerance->bitwise;
    if (tolerance->absolute == 0 && tolerance->relative == 0) return false;
    return isfinite(expected.f) && fabs(actual.f - expected.f) <=
                                       tolerance->absolute + tolerance->relative * fabs(expected.f);
}

static bool same_bits(const View *a, const View *b, const int64_t *index) {
    return memcmp(view_at(a, index), view_at(b, index), (size_t)dtype_bytes(a->dtype)) == 0;
}

static void forgive(const Tolerance *tolerance, const Sides *sides, const View *copy) {
    FOR_EACH_ELEMENT (at, copy)
        if (!same_bits(&sides->expected, copy, at.index) &&
            is_tolerated(tolerance, sides, at.index))
            memcpy(view_at(copy, at.index), view_at(&sides->expected, at.index),
                   (size_t)dtype_bytes(copy->dtype));
}

static void mark_differences(Context *cx, Mismatch *mismatch, const View *copy) {
    bool *differs = NULL;
    FOR_EACH_ELEMENT (at, copy) {
        if (same_bits(&mismatch->expected, copy, at.index)) continue;
        if (!differs) differs = NEW_ARRAY(cx, bool, (size_t)view_elements(copy));
        differs[at.position] = true;
        mismatch->count++;
    }
    mismatch->differs = differs;
}

static Stray differing_bytes(const Arena *expected, const Arena *actual, const char *name) {
    Stray stray = {.name = name};
    FOR_EACH (range, expected->live) {
        if (memcmp(expected->base + range->begin, actual->base + range->begin,
                   range->end - range->begin) == 0)
            continue;
        for (size_t at = range->begin; at < range->end; at++)
            if (expected->base[at] != actual->base[at] && stray.count++ == 0)
                stray.first = (int64_t)at - ARENA_MARGIN;
    }
    return stray;
}

typedef struct {
    const Arena *expected;
    Arena *actual;
    const char *name;
} ArenaPair;

typedef VEC(ArenaPair) ArenaPairs;

/* Makes the arenas of `work` that differ private to it, and lists them. */
static ArenaPairs copy_what_differs(Context *cx, const Trial *expected, Trial *work) {
    const Example *example = expected->example;
    const Graph *graph = expected->graph;
    ArenaPairs all = {0}, differing = {0};
    work->storages = context_copy(cx, work->storages, example->storages.count, sizeof(Arena));
    for (uint32_t i = 0; i < example->storages.count; i++)
        VEC_PUSH(cx, all,
                 (ArenaPair){&expected->storages[i], &work->storages[i],
                             example->storages.items[i].name});
    if (expected->results && work->results) {
        work->results = context_copy(cx, work->results, graph->outputs.count, sizeof(Arena));
        for (uint32_t i = 0; i < graph->outputs.count; i++)
            VEC_PUSH(cx, all,
                     (ArenaPair){&expected->results[i], &work->results[i],
                                 graph->outputs.items[i].name});
    }
    FOR_EACH (pair, all) {
        if (differing_bytes(pair->expected, pair->actual, pair->name).count == 0) continue;
        *pair->actual = arena_copy(cx, pair->actual);
        VEC_PUSH(cx, differing, *pair);
    }
    return differing;
}

Comparison compare_trials(Context *cx, const Trial *expected, const Trial *actual,
                          const Tolerance *tolerance) {
    static const Tolerance exact = {0};
    if (!tolerance) tolerance = &exact;
    Trial work = *actual;
    ArenaPairs differing = copy_what_differs(cx, expected, &work);
    Products products = graph_products(cx, expected->graph), suspects = {0};
    for (uint32_t i = 0; i < products.count; i++) {
        Product product = products.items[i];
        if (!product.updated && !(expected->results && actual->results)) continue;
        Sides sides = {.expected = trial_product(expected, product),
                       .actual = trial_product(actual, product),
                       .bounded = tolerance->inexact && tolerance->inexact[i]};
        View copy = trial_product(&work, product);
        if (copy.data == sides.actual.data) continue;
        if (sides.bounded) {
            sides.low = trial_product(tolerance->low, product);
            sides.high = trial_product(tolerance->high, product);
        }
        forgive(tolerance, &sides, &copy);
        VEC_PUSH(cx, suspects, product);
    }

    Comparison comparison = {0};
    FOR_EACH (product, suspects) {
        Mismatch mismatch = {.graph = expected->graph,
                             .sizes = expected->example->sizes,
                             .product = *product,
                             .shape = &product_node(expected->graph, *product)->shape,
                             .expected = trial_product(expected, *product),
                             .actual = trial_product(actual, *product)};
        View copy = trial_product(&work, *product);
        mark_differences(cx, &mismatch, &copy);
        if (mismatch.count > 0) VEC_PUSH(cx, comparison.mismatches, mismatch);
    }
    FOR_EACH (mismatch, comparison.mismatches) {
        View copy = trial_product(&work, mismatch->product);
        elements_copy(&copy, &mismatch->expected);
    }
    FOR_EACH (pair, differing) {
        Stray stray = differing_bytes(pair->expected, pair->actual, pair->name);
        if (stray.count > 0) VEC_PUSH(cx, comparison.strays, stray);
    }
    return comparison;
}
