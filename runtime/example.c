#include "runtime/example.h"

#include "runtime/overlap.h"
#include "runtime/sizes.h"

#include <string.h>

/* Default sizes */

enum {
    DEFAULT_ELEMENTS = 1 << 16, /* of the largest value, where the static extents leave room */
    SMALLEST_DEFAULT = 4,
    DEFAULT_SCALAR = 2,
    NEARBY = 256, /* values tried on each side of a size that breaks a constraint */
    MAX_TRIES = 1 << 16
};

typedef struct {
    Context *cx;
    const Graph *graph;
    SizeValues values;
    int64_t *sizes;
    bool *open;
    int tries_left;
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

static bool search_from(Search *search, int64_t value) {
    uint32_t count = search->graph->constraints.count;
    search->tries_left = MAX_TRIES;
    set_open_sizes(search, value);
    for (uint32_t round = 0; round <= 4 * count; round++) {
        uint32_t broken = first_broken(search);
        if (broken == count) return largest_value(&search->values) <= MAX_ELEMENTS;
        if (!mend(search, broken)) break;
    }
    return false;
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
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (search_from(search, starts[i])) return;
    set_open_sizes(search, usual); /* for the message */
}

static SizeValues choose_sizes(Context *cx, const Graph *graph, int64_t *sizes) {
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
    Search search = {cx,    graph, sizes_evaluate(cx, size_rules_create(cx, graph), sizes),
                     sizes, open,  0};
    if (any_open) choose_defaults(&search);
    sizes_require_valid(cx, &search.values, sizes);
    return search.values;
}

/* Placing the inputs */

static uint32_t find_storage(Context *cx, Example *example, Table *named, const Input *input) {
    const char *name = input->example.storage;
    uint32_t number = example->storages.count;
    if (name && table_find(named, name, strlen(name), &number)) return number;
    if (name) table_set(cx, named, name, strlen(name), number);
    VEC_PUSH(cx, example->storages, (Storage){name ? name : input->node->name, 0, input->by_value});
    return number;
}

static void place(Context *cx, const Graph *graph, const Input *input, Placement *placement,
                  Storage *storage) {
    const ExampleInput *given = &input->example;
    View *view = &placement->view;
    for (int axis = 0; given->strides && axis < view->rank; axis++)
        view->strides[axis] = given->strides[axis];
    int64_t low, high, offset = 0;
    if (!view_reach(view, &low, &high) || low <= -MAX_REACH / 2 || high >= MAX_REACH / 2 ||
        __builtin_mul_overflow(given->offset, dtype_bytes(view->dtype), &offset) ||
        offset >= MAX_REACH)
        fail_at(cx, FW_ERR_INVALID, &graph->source, given->span,
                "this view reaches beyond any memory");
    if (!given->has_offset) offset = -low;
    if (offset < -low)
        fail_at(
            cx, FW_ERR_INVALID, &graph->source, given->span,
            "this view reaches before the start of its storage; raise its offset, or leave it out");
    placement->byte_offset = (size_t)offset;
    if ((size_t)(offset + high) > storage->bytes) storage->bytes = (size_t)(offset + high);
}

Example *example_create(Context *cx, const Graph *graph) {
    Example *example = NEW(cx, Example);
    example->sizes = NEW_ARRAY(cx, int64_t, graph->sizes.count);
    SizeValues values = choose_sizes(cx, graph, example->sizes);
    example->inputs = NEW_ARRAY(cx, Placement, graph->inputs.count);
    Table named = {0};
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const Input *input = &graph->inputs.items[i];
        Placement *placement = &example->inputs[i];
        *placement = (Placement){.storage = find_storage(cx, example, &named, input),
                                 .view = view_of_node(&values, input->node),
                                 .has_value = input->example.has_value,
                                 .value = input->example.value};
        place(cx, graph, input, placement, &example->storages.items[placement->storage]);
    }
    FOR_EACH (rule, graph->bindings) {
        if (rule->axis >= 0) continue;
        example->inputs[rule->input].has_value = true;
        example->inputs[rule->input].value.i = example->sizes[rule->size];
    }
    example->outputs = NEW_ARRAY(cx, View, graph->outputs.count);
    for (uint32_t i = 0; i < graph->outputs.count; i++)
        example->outputs[i] = view_of_node(&values, graph->outputs.items[i].value);
    return example;
}

static fw_tensor tensor_at(Context *cx, const View *view, void *data, size_t offset,
                           fw_device device) {
    View *copy = context_copy(cx, view, 1, sizeof *view);
    return (fw_tensor){data,        device,        view->rank, dtype_to_dlpack(view->dtype),
                       copy->shape, copy->strides, offset};
}

fw_call example_call(Context *cx, const Graph *graph, const Example *example, void *const *storages,
                     void *const *outputs, fw_device device) {
    fw_tensor *inputs = NEW_ARRAY(cx, fw_tensor, graph->inputs.count);
    fw_tensor *results = NEW_ARRAY(cx, fw_tensor, graph->outputs.count);
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const Placement *at = &example->inputs[i];
        inputs[i] =
            tensor_at(cx, &at->view, storages[at->storage], at->byte_offset,
                      graph->inputs.items[i].by_value ? (fw_device){FW_DEVICE_CPU, 0} : device);
    }
    for (uint32_t i = 0; outputs && i < graph->outputs.count; i++)
        results[i] = tensor_at(cx, &example->outputs[i], outputs[i], 0, device);
    return (fw_call){sizeof(fw_call), inputs, graph->inputs.count, .outputs = results,
                     .output_count = graph->outputs.count};
}

fw_call example_call_without_data(Context *cx, const Graph *graph, const Example *example,
                                  fw_device device) {
    void **storages = NEW_ARRAY(cx, void *, example->storages.count);
    uintptr_t next = 256;
    for (uint32_t i = 0; i < example->storages.count; i++) {
        const Storage *storage = &example->storages.items[i];
        storages[i] = storage->on_host ? context_alloc(cx, 1, storage->bytes) : (void *)next;
        next += storage->bytes / 256 * 256 + 256;
    }
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const Placement *at = &example->inputs[i];
        if (at->has_value) scalar_store(at->view.dtype, at->value, storages[at->storage]);
    }
    return example_call(cx, graph, example, storages, NULL, device);
}
