/* Two elements meet where a sum of strides, each times a bounded count, equals a distance. That is
 * hard in general, but taking the largest stride first leaves one or two choices at each step for
 * any view that slicing and permuting can make. */
#include "runtime/overlap/overlap.h"

#include <stdlib.h>

enum { SEARCH_STEPS = 4096 };

typedef struct {
    int64_t stride, most;
    int64_t reach, divisor; /* of this term and those after it */
} Summand;

/* Asks for counts from 0 to `most` that make the terms add up to `target`. */
typedef struct {
    Summand terms[2 * MAX_RANK + 2];
    int count, steps_left;
    int64_t target;
} Equation;

/* Adds stride * x to the left side, for x from `least` to `most`. */
static void add_term(Equation *equation, int64_t stride, int64_t least, int64_t most) {
    equation->target -= stride * (stride < 0 ? most : least);
    if (stride == 0 || least == most) return;
    Summand term = {.stride = llabs(stride), .most = most - least};
    int at = 0;
    while (at < equation->count && equation->terms[at].stride > term.stride) at++;
    if (at < equation->count && equation->terms[at].stride == term.stride) {
        equation->terms[at].most += term.most;
        return;
    }
    for (int i = equation->count++; i > at; i--) equation->terms[i] = equation->terms[i - 1];
    equation->terms[at] = term;
}

static Sharing search(Equation *equation, int at, int64_t target) {
    const Summand *term = &equation->terms[at];
    if (target == 0) return SHARED_SOME;
    if (target < 0 || target > term->reach || target % term->divisor != 0) return SHARED_NONE;
    int64_t count = target / term->stride < term->most ? target / term->stride : term->most;
    for (; count >= 0 && target - count * term->stride <= term[1].reach; count--) {
        if (equation->steps_left-- <= 0) return SHARED_UNKNOWN;
        Sharing found = search(equation, at + 1, target - count * term->stride);
        if (found != SHARED_NONE) return found;
    }
    return SHARED_NONE;
}

static Sharing search_all(Equation *equation) {
    for (int i = equation->count; i-- > 0;) {
        Summand *term = &equation->terms[i];
        term->reach = term[1].reach + term->stride * term->most;
        term->divisor = common_divisor(term->stride, term[1].divisor);
    }
    equation->steps_left = SEARCH_STEPS;
    return search(equation, 0, equation->target);
}

/* The largest strides only ever add up to a multiple of their common divisor. If no such multiple
 * will do, as for columns of rows taken at different steps, the search need not try each row. */
static Sharing solve(Equation *equation) {
    Summand merged = {0};
    for (int count = 1; count <= equation->count; count++) {
        const Summand *term = &equation->terms[count - 1];
        merged.reach += term->stride * term->most;
        merged.stride = common_divisor(term->stride, merged.stride);
        if (count == 1) continue;
        Equation looser = {.target = equation->target};
        add_term(&looser, merged.stride, 0, merged.reach / merged.stride);
        for (int i = count; i < equation->count; i++)
            add_term(&looser, equation->terms[i].stride, 0, equation->terms[i].most);
        if (search_all(&looser) == SHARED_NONE) return SHARED_NONE;
    }
    return search_all(equation);
}

Sharing views_share(const View *a, const View *b) {
    int64_t a_low, a_high, b_low, b_high;
    view_reach(a, &a_low, &a_high);
    view_reach(b, &b_low, &b_high);
    int64_t distance = (int64_t)((uintptr_t)b->data - (uintptr_t)a->data);
    if (a_low == a_high || b_low == b_high || distance >= a_high - b_low ||
        distance <= a_low - b_high)
        return SHARED_NONE;
    int a_bytes = dtype_bytes(a->dtype), b_bytes = dtype_bytes(b->dtype);
    int unit = a_bytes < b_bytes ? a_bytes : b_bytes;
    while (distance & (unit - 1)) unit /= 2;
    Equation equation = {.target = distance};
    add_term(&equation, unit, 1 - b_bytes / unit, a_bytes / unit - 1);
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] > 1)
            add_term(&equation, a->strides[axis] * a_bytes, 0, a->shape[axis] - 1);
    for (int axis = 0; axis < b->rank; axis++)
        if (b->shape[axis] > 1)
            add_term(&equation, -b->strides[axis] * b_bytes, 0, b->shape[axis] - 1);
    return solve(&equation);
}

/* The usual case: each stride steps over all that the smaller ones reach. */
static bool strides_nest(const View *view) {
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == 1) continue;
        int64_t stride = llabs(view->strides[axis]), inside = 0;
        for (int other = 0; other < view->rank; other++)
            if (other != axis && view->shape[other] > 1 && llabs(view->strides[other]) <= stride)
                inside += llabs(view->strides[other]) * (view->shape[other] - 1);
        if (inside >= stride) return false;
    }
    return true;
}

Sharing view_repeats(const View *view) {
    if (view_elements(view) == 0 || strides_nest(view)) return SHARED_NONE;
    Sharing answer = SHARED_NONE;
    /* Two indices differ first on some axis, and may differ either way on those after it. */
    for (int first = 0; first < view->rank; first++) {
        if (view->shape[first] == 1) continue;
        Equation equation = {0};
        for (int axis = first; axis < view->rank; axis++) {
            int64_t most = view->shape[axis] - 1;
            add_term(&equation, view->strides[axis], axis == first ? 1 : -most, most);
        }
        Sharing found = solve(&equation);
        if (found == SHARED_SOME) return found;
        if (found == SHARED_UNKNOWN) answer = found;
    }
    return answer;
}
