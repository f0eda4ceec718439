/* Chooses the sizes that an example call leaves open. */
#include "runtime/call/binding.h"
#include "runtime/call/example.h"

#include <string.h>

enum {
    DEFAULT_ELEMENTS = 1 << 16, /* of the largest value, where the static extents leave room */
    SMALLEST_DEFAULT = 4,
    DEFAULT_SCALAR = 2,
    NEARBY = 256, /* values tried on each side of a size that breaks a constraint */
    MAX_TRIES = 1 << 16,
    MAX_WORK = 1 << 24, /* in steps of the tape, so that a large graph gets fewer tries */
    SCATTERINGS = 100
};

typedef struct {
    Context *cx;
    const Graph *graph;
    SizeValues values;
    int64_t *sizes;
    bool *open;
    int tries_left;
    uint32_t furthest; /* the most constraints, from the first on, that have held together */
} Search;

static void evaluate(Search *search) {
    search->tries_left--;
    search->values.overflowed =
        !tape_run(&search->values.rules->tape, search->sizes, NULL, search->values.slots);
}

static void set_open_sizes(Search *search, int64_t value) {
    for (uint32_t i = 0; i < search->graph->sizes.count; i++) {
        bool is_scalar = search->graph->sizes.items[i].symbol->low < 0;
        if (search->open[i])
            search->sizes[i] = is_scalar && value > DEFAULT_SCALAR ? DEFAULT_SCALAR : value;
    }
    evaluate(search);
}

static uint32_t first_broken(const Search *search) {
    uint32_t i = 0;
    while (i < search->graph->constraints.count && constraint_holds(&search->values, i)) i++;
    return i;
}

/* Whether this value mends the constraint and, if `carefully`, keeps those before it. */
static bool try_value(Search *search, uint32_t size, int64_t value, uint32_t constraint,
                      bool carefully) {
    Expr symbol = search->graph->sizes.items[size].symbol;
    if (value < symbol->low || value > symbol->high || search->tries_left <= 0) return false;
    search->sizes[size] = value;
    evaluate(search);
    return largest_value(&search->values) <= MAX_ELEMENTS &&
           (carefully ? first_broken(search) > constraint
                      : constraint_holds(&search->values, constraint));
}

/* The largest constant that one of its terms divides by. */
static int64_t largest_divisor(Expr e) {
    int64_t largest = 1;
    for (uint32_t i = 0; i < expr_term_count(e); i++) {
        Expr factor = expr_term(e, i).factor;
        if (factor->kind == EXPR_DIV && expr_is_constant(factor->b) &&
            factor->b->constant > largest)
            largest = factor->b->constant;
    }
    return largest < MAX_ELEMENTS ? largest : 1;
}

/* Tries values near the start, multiples of a divisor, and values near the one at which a straight
 * line would meet the constraint. */
static bool mend_with(Search *search, uint32_t size, uint32_t constraint, bool carefully) {
    const int64_t start = search->sizes[size], step = 5040; /* a multiple of most divisors */
    double slack = (double)constraint_slack(&search->values, constraint);
    search->sizes[size] = start + step;
    evaluate(search);
    double slope = ((double)constraint_slack(&search->values, constraint) - slack) / (double)step;
    double guess = slope != 0 ? (double)start - slack / slope : 0;
    int64_t centre =
        guess > -(double)MAX_ELEMENTS && guess < (double)MAX_ELEMENTS ? (int64_t)guess : 0;
    int64_t divisor = largest_divisor(search->graph->constraints.items[constraint].left);
    for (int64_t i = 0; i < NEARBY; i++) {
        const int64_t values[] = {start + i, start - i, (start / divisor + i + 1) * divisor,
                                  centre + i, centre - i};
        for (size_t v = 0; v < COUNT_OF(values); v++)
            if (values[v] != 0 && try_value(search, size, values[v], constraint, carefully))
                return true;
    }
    if (try_value(search, size, 0, constraint, carefully)) return true;
    search->sizes[size] = start;
    evaluate(search);
    return false;
}

static bool mend(Search *search, uint32_t broken) {
    const Constraint *constraint = &search->graph->constraints.items[broken];
    for (int carefully = 1; carefully >= 0; carefully--) {
        for (uint32_t size = search->graph->sizes.count; size-- > 0;) {
            Expr symbol = search->graph->sizes.items[size].symbol;
            if (search->open[size] &&
                (expr_mentions(search->cx, constraint->left, symbol) ||
                 expr_mentions(search->cx, constraint->right, symbol)) &&
                mend_with(search, size, broken, carefully))
                return true;
        }
    }
    return false;
}

static void renew_tries(Search *search, uint32_t furthest) {
    const SizeRules *rules = search->values.rules;
    uint32_t cost = 1 + rules->tape.steps.count + rules->shapes.count + furthest;
    search->tries_left = cost < MAX_WORK / MAX_TRIES ? MAX_TRIES : (int)(MAX_WORK / cost);
    search->furthest = furthest;
}

static bool meet_constraints(Search *search) {
    uint32_t count = search->graph->constraints.count;
    for (uint32_t round = 0; round <= 4 * count; round++) {
        uint32_t broken = first_broken(search);
        if (broken == count) return largest_value(&search->values) <= MAX_ELEMENTS;
        if (broken > search->furthest) renew_tries(search, broken);
        if (!mend(search, broken)) break;
    }
    return false;
}

static bool writes_twice(const Search *search) {
    const Graph *graph = search->graph;
    View *inputs = NEW_ARRAY(search->cx, View, graph->inputs.count);
    for (uint32_t i = 0; i < graph->inputs.count; i++)
        inputs[i] = view_of_node(&search->values, graph->inputs.items[i].node);
    const Update *found[2];
    return find_double_write(search->cx, &(Binding){graph, .sizes = search->sizes, .views = inputs},
                             found);
}

/* Equal sizes may make two slices of one input collide, where unequal ones would not. */
static void scatter_until_disjoint(Search *search, int64_t usual) {
    uint32_t count = search->graph->sizes.count;
    const int64_t *first = context_copy(search->cx, search->sizes, count, sizeof(int64_t));
    uint64_t draws = 0;
    for (int attempt = 0; attempt < SCATTERINGS; attempt++) {
        for (uint32_t i = 0; i < count; i++) {
            int64_t value = usual >> hash_word(draws++) % (4 + attempt / 4);
            if (search->open[i]) search->sizes[i] = value > 0 ? value : 1;
        }
        evaluate(search);
        if (meet_constraints(search) && !writes_twice(search)) return;
    }
    memcpy(search->sizes, first, count * sizeof(int64_t));
    evaluate(search);
}

static void choose_defaults(Search *search) {
    int64_t usual = DEFAULT_ELEMENTS;
    set_open_sizes(search, 1);
    int64_t floor = largest_value(&search->values);
    for (set_open_sizes(search, usual); usual > SMALLEST_DEFAULT;
         set_open_sizes(search, usual /= 2)) {
        int64_t largest = largest_value(&search->values);
        if (largest <= (int64_t)2 * DEFAULT_ELEMENTS || (largest <= floor && usual <= 256)) break;
    }
    const int64_t starts[] = {usual, 12, 2, 1, 0};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        renew_tries(search, 0);
        set_open_sizes(search, starts[i]);
        if (!meet_constraints(search)) continue;
        if (writes_twice(search)) scatter_until_disjoint(search, usual);
        return;
    }
    set_open_sizes(search, usual); /* for the message */
}

SizeValues example_sizes(Context *cx, const Graph *graph, int64_t *sizes) {
    bool *open = NEW_ARRAY(cx, bool, graph->sizes.count), any_open = false;
    for (uint32_t i = 0; i < graph->sizes.count; i++) {
        open[i] = !graph->sizes.items[i].has_example;
        sizes[i] = graph->sizes.items[i].example;
    }
    FOR_EACH (rule, graph->bindings) {
        const ExampleInput *example = &graph->inputs.items[rule->input].example;
        if (rule->axis < 0 && example->has_value && open[rule->size]) {
            sizes[rule->size] = example->value.i;
            open[rule->size] = false;
        }
        any_open |= open[rule->size];
    }
    Search search = {cx, graph, sizes_evaluate(cx, size_rules_create(cx, graph), sizes), sizes,
                     .open = open};
    if (any_open) choose_defaults(&search);
    sizes_require_valid(cx, &search.values, sizes);
    return search.values;
}
