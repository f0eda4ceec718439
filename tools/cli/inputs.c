#include "tools/cli/inputs.h"

#include "tools/cli/files.h"
#include "tools/cli/npy.h"
#include "tools/judge/elements.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    uint32_t input;
    const Node *node;
    const char *label; /* the file, or the flag that has the literal */
    View view;
} Given;

typedef struct {
    Context *cx;
    Graph *graph;
    VEC(Given) given;
    const char **origins; /* by size: what fixed its example value, or NULL if nothing has */
} Inputs;

static uint32_t find_input(const Graph *graph, const char *name) {
    int position = graph_find_input(graph, name);
    if (position >= 0) return (uint32_t)position;
    Text names = {.cx = graph->cx};
    for (uint32_t i = 0; i < graph->inputs.count; i++)
        text_printf(&names, "%s%s", i ? ", " : "", graph->inputs.items[i].node->name);
    fail(graph->cx, FW_ERR_INVALID, "--in: %s has no input named '%s'; its inputs are (%s)",
         graph->name, name, text_string(&names));
}

static bool is_truth(const char *text) {
    return strcmp(text, "true") == 0 || strcmp(text, "false") == 0;
}

static bool is_literal(const char *text) {
    char *end;
    parse_double(text, &end);
    return *end == '\0' || is_truth(text);
}

static bool parse_literal(DType dtype, const char *text, Scalar *value) {
    char *end;
    errno = 0;
    if (is_truth(text)) {
        value->i = *text == 't';
        return dtype == DTYPE_BOOL;
    }
    if (dtype_is(dtype, CLASS_FLOAT)) {
        value->f = parse_double(text, &end);
        if (dtype == DTYPE_F8E4M3) return !(fabs(value->f) > 464); /* which would saturate */
        return !isinf(scalar_fit(dtype, *value).f) || strpbrk(text, "iI");
    }
    if (dtype == DTYPE_U64 && !strchr(text, '-')) {
        value->i = (int64_t)strtoull(text, &end, 10);
        return !*end && !errno;
    }
    value->i = strtoll(text, &end, 10);
    return !*end && !errno && dtype_holds(dtype, value->i);
}

static const char *declaration(Context *cx, const Node *node) {
    return context_format(cx, "input %s is %s", node->name,
                          type_string(cx, node->dtype, &node->shape));
}

static void read_literal(Context *cx, Given *given, const char *text) {
    const Node *node = given->node;
    given->label = context_format(cx, "--in %s=%s", node->name, text);
    Scalar value;
    if (node->shape.rank > 0)
        fail(cx, FW_ERR_INVALID, "%s: %s, which takes a .npy file", given->label,
             declaration(cx, node));
    if (!parse_literal(node->dtype, text, &value))
        fail(cx, FW_ERR_INVALID, "%s: input %s has the dtype %s, which cannot hold that",
             given->label, node->name, dtype_name(node->dtype));
    given->view = (View){.data = context_alloc(cx, 1, sizeof value), .dtype = node->dtype};
    scalar_store(node->dtype, value, given->view.data);
}

static _Noreturn void refuse(Context *cx, const Given *given, const char *cause) {
    fail(cx, FW_ERR_INVALID, "%s: it holds %s, but %s%s", given->label,
         view_type_string(cx, &given->view), declaration(cx, given->node), cause);
}

static void read_file(Context *cx, Given *given, const char *path) {
    const Node *node = given->node;
    Text file = file_read(cx, path, npy_length);
    given->label = file_label(path);
    given->view = npy_decode(&file, given->label);
    if (given->view.dtype != npy_dtype(node->dtype))
        refuse(cx, given,
               npy_dtype(node->dtype) != node->dtype
                   ? context_format(cx, ": the dtypes differ, and %s travels as f32",
                                    dtype_name(node->dtype))
                   : ": the dtypes differ, and nothing is converted");
    if (given->view.rank != node->shape.rank) refuse(cx, given, ": the ranks differ");
}

static Expr replace_fixed_size(Rewrite *rewrite, Expr atom) {
    const Inputs *inputs = rewrite->user;
    if (atom->kind != EXPR_SYMBOL || !inputs->origins[atom->index]) return NULL;
    return expr_constant(rewrite->pool, inputs->graph->sizes.items[atom->index].example);
}

static _Noreturn void refuse_extent(const Inputs *inputs, const Given *given, int axis) {
    const Graph *graph = inputs->graph;
    Expr extent = given->node->shape.extents[axis];
    Text cause = {.cx = inputs->cx};
    text_printf(&cause, ": axis %d has %" PRId64 " elements, not ", axis, given->view.shape[axis]);
    expr_print(&cause, extent);
    for (uint32_t i = 0; i < graph->sizes.count; i++) {
        const NamedSize *size = &graph->sizes.items[i];
        if (inputs->origins[i] && expr_mentions(inputs->cx, extent, size->symbol))
            text_printf(&cause, "; %s = %" PRId64 " comes from %s", size->symbol->name,
                        size->example, inputs->origins[i]);
    }
    refuse(inputs->cx, given, text_string(&cause));
}

static void fix_size(Inputs *inputs, uint32_t size, int64_t value, const char *origin) {
    graph_set_example_size(inputs->graph, inputs->graph->sizes.items[size].symbol->name, value,
                           (Span){0});
    inputs->origins[size] = origin;
}

static const char *origin_of(Context *cx, const Given *given) {
    return context_format(cx, "%s (input %s)", given->label, given->node->name);
}

/* Checks an axis whose sizes are all fixed, or solves it for its only open one. True if it did the
 * latter. */
static bool use_axis(Inputs *inputs, const Given *given, int axis) {
    Rewrite rewrite = {.pool = inputs->graph->exprs, .replace = replace_fixed_size, .user = inputs};
    Expr extent = expr_rewrite(&rewrite, given->node->shape.extents[axis]);
    int64_t rest;
    if (extent->kind == EXPR_TOO_LARGE ||
        __builtin_sub_overflow(given->view.shape[axis], expr_constant_part(extent), &rest) ||
        (expr_is_constant(extent) && rest != 0))
        refuse_extent(inputs, given, axis);
    if (expr_term_count(extent) != 1) return false;
    Term term = expr_term(extent, 0);
    if (term.factor->kind != EXPR_SYMBOL) return false;
    int64_t value = rest / term.coefficient;
    if (rest % term.coefficient != 0 || value < term.factor->low || value > term.factor->high)
        refuse_extent(inputs, given, axis);
    fix_size(inputs, term.factor->index, value, origin_of(inputs->cx, given));
    return true;
}

static void use_shapes(Inputs *inputs) {
    for (bool progress = true; progress;) {
        progress = false;
        FOR_EACH (given, inputs->given)
            for (int axis = 0; axis < given->view.rank; axis++)
                progress |= use_axis(inputs, given, axis);
    }
}

/* A scalar that is passed by value may be a size too. */
static void use_scalar(Inputs *inputs, const Given *given) {
    int size = graph_find_size(inputs->graph, given->node->name);
    if (!inputs->graph->inputs.items[given->input].by_value || size < 0) return;
    int64_t value = scalar_load(DTYPE_I64, given->view.data).i;
    int64_t before = inputs->graph->sizes.items[size].example;
    if (inputs->origins[size] && before != value)
        fail(inputs->cx, FW_ERR_INVALID, "%s: input %s is %" PRId64 ", but %s makes it %" PRId64,
             given->label, given->node->name, value, inputs->origins[size], before);
    fix_size(inputs, (uint32_t)size, value, origin_of(inputs->cx, given));
}

static void fix_sizes(Inputs *inputs, const Invocation *invocation) {
    Graph *graph = inputs->graph;
    for (uint32_t i = 0; i < invocation->values[FLAG_SIZE].count; i++) {
        Assignment size = flag_assignment(inputs->cx, invocation, FLAG_SIZE, i);
        inputs->origins[graph_find_size(graph, size.name)] = "--size";
    }
    FOR_EACH (given, inputs->given) use_scalar(inputs, given);
    use_shapes(inputs);
    for (uint32_t i = 0; i < graph->sizes.count; i++) {
        if (inputs->origins[i] || !graph->sizes.items[i].has_example) continue;
        inputs->origins[i] = "the call block";
        use_shapes(inputs);
    }
}

static void create_trial(void *argument) {
    Trial *trial = argument;
    *trial = *command_trial(trial->graph->cx, trial->graph);
}

/* If the sizes break a relation in the graph, says which files they came from. */
static Trial *create_sized_trial(const Inputs *inputs) {
    Context *cx = inputs->cx;
    const Graph *graph = inputs->graph;
    Trial *trial = NEW(cx, Trial);
    trial->graph = graph;
    fw_status status = context_protect(cx, cx->error, create_trial, trial);
    for (uint32_t i = 0; status == FW_ERR_INVALID && i < graph->sizes.count; i++)
        if (inputs->origins[i])
            error_record(cx->error, status, "%s\nnote: %s = %" PRId64 " comes from %s",
                         cx->error->message, graph->sizes.items[i].symbol->name,
                         graph->sizes.items[i].example, inputs->origins[i]);
    fail_unless_ok(cx, status);
    return trial;
}

/* A `call` block can make elements share memory, and a later one must not replace an earlier. */
static void require_intact(Context *cx, const Given *given, const View *placed) {
    FOR_EACH_ELEMENT (at, placed) {
        Scalar wanted = scalar_fit(placed->dtype, element_at(&given->view, at.index));
        Scalar found = element_at(placed, at.index);
        if (found.i == wanted.i ||
            (dtype_is(placed->dtype, CLASS_FLOAT) && isnan(found.f) && isnan(wanted.f)))
            continue;
        Text element = {.cx = cx};
        text_integers(&element, at.index, placed->rank);
        fail(cx, FW_ERR_INVALID,
             "%s: the call block puts %s%s in the same memory as an element that is given another "
             "value",
             given->label, given->node->name, text_string(&element));
    }
}

static void place_inputs(Inputs *inputs, const Trial *trial) {
    for (uint32_t i = 0; i < inputs->graph->sizes.count; i++)
        if (!inputs->origins[i])
            fix_size(inputs, i, trial->example->sizes[i], "the defaults; set it with --size");
    use_shapes(inputs);
    FOR_EACH (given, inputs->given) {
        View placed = trial_input(trial, given->input);
        elements_copy(&placed, &given->view);
    }
    FOR_EACH (given, inputs->given) {
        View placed = trial_input(trial, given->input);
        require_intact(inputs->cx, given, &placed);
    }
}

Trial *trial_with_inputs(Context *cx, const Invocation *invocation, Graph *graph) {
    Inputs inputs = {cx, graph, .origins = NEW_ARRAY(cx, const char *, graph->sizes.count)};
    for (uint32_t i = 0; i < invocation->values[FLAG_IN].count; i++) {
        Assignment assignment = flag_assignment(cx, invocation, FLAG_IN, i);
        Given given = {.input = find_input(graph, assignment.name)};
        given.node = graph->inputs.items[given.input].node;
        (is_literal(assignment.value) ? read_literal : read_file)(cx, &given, assignment.value);
        VEC_PUSH(cx, inputs.given, given);
    }
    if (inputs.given.count == 0) return command_trial(cx, graph);
    fix_sizes(&inputs, invocation);
    Trial *trial = create_sized_trial(&inputs);
    place_inputs(&inputs, trial);
    return trial;
}
