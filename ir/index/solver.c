/* The Omega test (Pugh, 1991). Equations are solved by Euclid's algorithm, and then one unknown at
 * a time is projected out of the inequalities. Choices are made only when a solution breaks one. */
#include "ir/index/solver.h"

#include "ir/index/expr.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_WORK = 1 << 20, MAX_DEPTH = 256 };

void system_give_up(const System *system) {
    fail(system->cx, FW_ERR_INVALID, "the system is too hard");
}

int64_t system_sum(const System *system, int64_t a, int64_t p, int64_t b, int64_t q) {
    if (__builtin_mul_overflow(a, p, &a) || __builtin_mul_overflow(b, q, &b) ||
        __builtin_add_overflow(a, b, &a) || a == INT64_MIN)
        system_give_up(system);
    return a;
}

static void spend(System *system, int64_t work) {
    system->work += work;
    if (system->work > MOST_WORK) system_give_up(system);
}

static int64_t *combine(System *system, const int64_t *a, int64_t p, const int64_t *b, int64_t q) {
    spend(system, system->width);
    int64_t *terms = NEW_ARRAY(system->cx, int64_t, (size_t)system->width);
    for (int i = 0; i < system->width; i++) terms[i] = system_sum(system, a[i], p, b[i], q);
    return terms;
}

int64_t system_value(const System *system, const int64_t *terms, const int64_t *values) {
    int64_t total = terms[0];
    for (int i = 1; i < system->width; i++)
        total = system_sum(system, total, 1, terms[i], values[i]);
    return total;
}

static Rows with_row(const System *system, Rows rows, Row row) {
    rows.capacity = rows.count; /* so that it moves */
    VEC_PUSH(system->cx, rows, row);
    return rows;
}

/* Tidying */

static int64_t common_divisor(const System *system, const int64_t *terms) {
    int64_t divisor = 0;
    for (int i = 1; i < system->width && divisor != 1; i++) divisor = gcd_of(divisor, terms[i]);
    return divisor;
}

static bool is_parallel(const System *system, const int64_t *a, const int64_t *b, int sign) {
    for (int i = 1; i < system->width; i++)
        if (a[i] != sign * b[i]) return false;
    return true;
}

/* Keeps the tighter of two parallel bounds, and makes an equation of two that meet. */
static bool add_tidily(System *system, Rows *rows, Row row) {
    spend(system, rows->count);
    FOR_EACH (other, *rows) {
        if (row.equal || other->equal) continue;
        if (is_parallel(system, row.terms, other->terms, 1)) {
            if (row.terms[0] < other->terms[0]) *other = row;
            return true;
        }
        if (!is_parallel(system, row.terms, other->terms, -1)) continue;
        int64_t room = system_sum(system, row.terms[0], 1, other->terms[0], 1);
        if (room < 0) return false;
        row.equal = room == 0;
    }
    VEC_PUSH(system->cx, *rows, row);
    return true;
}

/* Divides each row by its common divisor. Gives false if that shows a contradiction. */
static bool tidy(System *system, Rows *rows) {
    Rows given = *rows;
    *rows = (Rows){0};
    FOR_EACH (entry, given) {
        Row row = *entry;
        int64_t divisor = common_divisor(system, row.terms), constant = row.terms[0];
        if (divisor == 0 && (row.equal ? constant == 0 : constant >= 0)) continue;
        if (divisor == 0 || (row.equal && constant % divisor != 0)) return false;
        if (divisor > 1) {
            int64_t *terms = combine(system, row.terms, 1, row.terms, 0);
            for (int i = 0; i < system->width; i++) terms[i] = floor_div(terms[i], divisor);
            row.terms = terms;
        }
        if (!add_tidily(system, rows, row)) return false;
    }
    return true;
}

static bool solve(System *system, Rows rows, int64_t *values, int depth);

/* Equations */

/* Replaces the unknown `k`, whose coefficient is the equation's least, so that the others become
 * smaller still. If that coefficient is 1, the equation then says that the new unknown is 0. */
static bool solve_equation(System *system, Rows rows, const int64_t *equation, int k,
                           int64_t *values, int depth) {
    int64_t *shift = combine(system, equation, equation[k] < 0 ? -1 : 1, equation, 0);
    int64_t least = shift[k];
    for (int i = 0; i < system->width; i++)
        shift[i] = floor_div(system_sum(system, shift[i], 1, least / 2, 1), least);
    shift[k] = least == 1;
    FOR_EACH (row, rows) {
        if (row->terms[k] != 0) row->terms = combine(system, row->terms, 1, shift, -row->terms[k]);
    }
    if (!solve(system, rows, values, depth + 1)) return false;
    values[k] = system_sum(system, values[k], 1, system_value(system, shift, values), -1);
    return true;
}

/* Inequalities */

/* The lower bounds of an unknown, and its upper bounds. */
typedef struct {
    int64_t count[2], largest[2];
} Bounds;

static Bounds find_bounds(const Rows *rows, int k) {
    Bounds bounds = {0};
    FOR_EACH (row, *rows) {
        int64_t size = llabs(row->terms[k]), side = row->terms[k] < 0;
        bounds.count[side] += size > 0;
        if (size > bounds.largest[side]) bounds.largest[side] = size;
    }
    return bounds;
}

/* Prefers one that projects exactly, which takes coefficients of 1 on one side. */
static int choose_unknown(const System *system, const Rows *rows) {
    int chosen = 0;
    double least = 0;
    for (int k = 1; k < system->width; k++) {
        Bounds b = find_bounds(rows, k);
        int64_t smaller = b.largest[b.largest[1] < b.largest[0]];
        double cost = (double)smaller * 1024 + (double)(b.count[0] * b.count[1]);
        if (b.count[0] + b.count[1] == 0 || (chosen && cost >= least)) continue;
        chosen = k;
        least = cost;
    }
    return chosen;
}

/* Where some real value of the unknown fits or, if `dark`, where an integer surely does. */
static Rows shadow(System *system, const Rows *rows, int k, bool dark) {
    Rows projected = {0};
    FOR_EACH (lower, *rows) {
        int64_t a = lower->terms[k];
        if (a == 0) VEC_PUSH(system->cx, projected, *lower);
        FOR_EACH (upper, *rows) {
            int64_t b = -upper->terms[k];
            if (a <= 0 || b <= 0) continue;
            int64_t *terms = combine(system, lower->terms, b, upper->terms, a);
            if (dark) terms[0] = system_sum(system, terms[0], 1, a - 1, 1 - b);
            VEC_PUSH(system->cx, projected, (Row){terms, false});
        }
    }
    return projected;
}

/* Gives the unknown its least value beside the others', if it has one. */
static bool extend(const System *system, const Rows *rows, int k, int64_t *values) {
    int64_t low = INT64_MIN, high = INT64_MAX;
    values[k] = 0;
    FOR_EACH (row, *rows) {
        int64_t a = row->terms[k];
        if (a == 0) continue;
        int64_t bound = floor_div(system_value(system, row->terms, values), llabs(a));
        if (a > 0 && -bound > low) low = -bound;
        if (a < 0 && bound < high) high = bound;
    }
    values[k] = low > INT64_MIN ? low : high;
    return low <= high;
}

/* A solution outside the dark shadow lies close to one of the bounds on either side. */
static bool solve_splinters(System *system, Rows rows, int k, int64_t *values, int depth) {
    Bounds bounds = find_bounds(&rows, k);
    bool upper = bounds.largest[1] < bounds.largest[0];
    FOR_EACH (row, rows) {
        int64_t a = upper ? -row->terms[k] : row->terms[k], most = bounds.largest[!upper];
        for (int64_t gap = 0; a > 0 && most > 0 && gap < a - (a + most - 1) / most; gap++) {
            int64_t *terms = combine(system, row->terms, 1, row->terms, 0);
            terms[0] = system_sum(system, terms[0], 1, gap, -1);
            if (solve(system, with_row(system, rows, (Row){terms, true}), values, depth + 1))
                return true;
        }
    }
    return false;
}

static bool solve(System *system, Rows rows, int64_t *values, int depth) {
    if (depth > MAX_DEPTH) system_give_up(system);
    if (!tidy(system, &rows)) return false;
    const int64_t *equation = NULL;
    int k = 0;
    FOR_EACH (row, rows) {
        for (int i = 1; row->equal && i < system->width; i++) {
            if (row->terms[i] == 0 || (equation && llabs(row->terms[i]) >= llabs(equation[k])))
                continue;
            equation = row->terms;
            k = i;
        }
    }
    if (equation) return solve_equation(system, rows, equation, k, values, depth);
    if (rows.count == 0) {
        memset(values, 0, (size_t)system->width * sizeof *values);
        return true;
    }
    k = choose_unknown(system, &rows);
    if (!solve(system, shadow(system, &rows, k, false), values, depth + 1)) return false;
    if (extend(system, &rows, k, values)) return true;
    if (solve(system, shadow(system, &rows, k, true), values, depth + 1))
        return extend(system, &rows, k, values);
    return solve_splinters(system, rows, k, values, depth);
}

/* Choices */

static bool search(System *system, Rows rows, int64_t *values) {
    if (!solve(system, rows, values, 0)) return false;
    FOR_EACH (choice, system->choices) {
        bool holds = false;
        FOR_EACH (row, *choice) holds |= system_value(system, row->terms, values) >= 0;
        if (holds) continue;
        FOR_EACH (row, *choice) {
            if (search(system, with_row(system, rows, *row), values)) return true;
        }
        return false;
    }
    return true;
}

bool system_solve(System *system, int64_t *values) { return search(system, system->rows, values); }
