/* Prints a graph in the text form. */
#include "ir/graph.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    Text *text;
    const Graph *graph;
    const Results *results; /* by node */
    size_t start;           /* the text's length before */
    const char **names;     /* by node; NULL for a constant that is written where it is used */
    Table owners;           /* the node that each name stands for */
    uint32_t generated;
} Printer;

#define NO_NODE UINT32_MAX

static bool claim(Printer *p, const char *name, uint32_t node) {
    uint32_t owner;
    if (table_find(&p->owners, name, strlen(name), &owner)) return false;
    table_set(p->text->cx, &p->owners, name, strlen(name), node);
    if (node != NO_NODE && !p->names[node]) p->names[node] = name;
    return true;
}

static const char *generate_name(Printer *p, uint32_t node) {
    const char *name = context_format(p->text->cx, "t%u", ++p->generated);
    while (!claim(p, name, node)) name = context_format(p->text->cx, "t%u", ++p->generated);
    return name;
}

/* Whether a literal in this place would be read back with its dtype. */
static bool literal_fits(const Node *user, uint32_t operand) {
    if (user->op == OP_PAD) return operand == 1;
    if (!op_is_pointwise(user->op) || (user->op == OP_WHERE && operand == 0)) return false;
    for (uint32_t i = user->op == OP_WHERE; i < user->operand_count; i++)
        if (user->operands[i]->op != OP_CONSTANT) return true;
    return false;
}

static void choose_names(Printer *p) {
    const Graph *graph = p->graph;
    bool *needs_name = NEW_ARRAY(p->text->cx, bool, graph->nodes.count);
    FOR_EACH (input, graph->inputs) claim(p, input->node->name, input->node->id);
    FOR_EACH (size, graph->sizes) claim(p, size->symbol->name, NO_NODE);
    FOR_EACH (entry, graph->nodes) {
        const Node *node = *entry;
        if (node->name) claim(p, node->name, node->id);
        needs_name[node->id] = node->op != OP_CONSTANT;
        for (uint32_t i = 0; i < node->operand_count; i++)
            needs_name[node->operands[i]->id] |= !literal_fits(node, i);
    }
    FOR_EACH (update, graph->updates) needs_name[update->value->id] = true;
    FOR_EACH (output, graph->outputs) {
        claim(p, output->name, output->value->id);
        needs_name[output->value->id] = true;
    }
    FOR_EACH (node, graph->nodes) {
        if (needs_name[(*node)->id] && !p->names[(*node)->id]) generate_name(p, (*node)->id);
    }
}

void scalar_print(Text *text, DType dtype, Scalar value) {
    if (dtype_is(dtype, CLASS_FLOAT))
        text_double(text, value.f, dtype != DTYPE_F64);
    else if (dtype == DTYPE_BOOL)
        text_add(text, value.i ? "true" : "false");
    else
        text_printf(text, dtype == DTYPE_U64 ? "%" PRIu64 : "%" PRId64, value.i);
}

static void print_value(const Printer *p, const Node *node) {
    if (p->names[node->id])
        text_add(p->text, p->names[node->id]);
    else
        scalar_print(p->text, node->dtype, node->attributes.value);
}

static void print_size(Text *text, const char *before, Expr size) {
    if (!size) return;
    text_add(text, before);
    size_t start = text->length;
    expr_print(text, size);
    if (text->length - start >= FW_MAX_SIZE_LENGTH)
        fail(text->cx, FW_ERR_INVALID,
             "a size of this fusion is too complex to write out; the limit is %d bytes",
             FW_MAX_SIZE_LENGTH);
}

static void print_shape(Text *text, const char *before, const Shape *shape) {
    text_printf(text, "%s[", before);
    for (int axis = 0; axis < shape->rank; axis++)
        print_size(text, axis ? ", " : "", shape->extents[axis]);
    text_add(text, "]");
}

static void print_dims(Text *text, const char *keyword, const int8_t *dims, int count) {
    text_printf(text, ", %s=[", keyword);
    for (int i = 0; i < count; i++) text_printf(text, "%s%d", i ? ", " : "", dims[i]);
    text_add(text, "]");
}

static void print_axes(Text *text, Axes axes) {
    int8_t dims[MAX_RANK] = {0};
    int count = 0;
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (has_axis(axes, axis)) dims[count++] = (int8_t)axis;
    print_dims(text, "dims", dims, count);
}

static void print_pad(const Printer *p, const Node *node) {
    Text *text = p->text;
    int dim = node->attributes.dim;
    /* The graph's own pool may be shared between threads. */
    Exprs pool = {.cx = text->cx};
    Rewrite copy = {.pool = &pool};
    Expr before = expr_rewrite(&copy, node->attributes.before);
    Expr padded = expr_rewrite(&copy, node->shape.extents[dim]);
    Expr inner = expr_rewrite(&copy, node->operands[0]->shape.extents[dim]);
    text_add(text, ", pad_widths=[");
    for (int axis = node->shape.rank - 1; axis > dim; axis--) text_add(text, "0, 0, ");
    print_size(text, "", node->attributes.before);
    print_size(text, ", ", expr_sub(&pool, expr_sub(&pool, padded, inner), before));
    text_add(text, "], value=");
    print_value(p, node->operands[1]);
}

static void print_sort(Text *text, const Node *node) {
    const Attributes *attributes = &node->attributes;
    if (node->op == OP_TOPK) print_size(text, ", k=", node->shape.extents[attributes->dim]);
    text_printf(text, ", dim=%d", attributes->dim);
    if (node->op == OP_SORT_KEYS) text_printf(text, ", runs=%" PRId64, attributes->step);
    if (node->op == OP_SORT && attributes->descending) text_add(text, ", descending=true");
    if (node->op == OP_TOPK && !attributes->descending) text_add(text, ", largest=false");
}

static void print_attributes(const Printer *p, const Node *node) {
    Text *text = p->text;
    const Attributes *attributes = &node->attributes;
    Op op = node->op;
    if (op == OP_CONSTANT) scalar_print(text, node->dtype, attributes->value);
    if (op == OP_CONSTANT || op_converts(op))
        text_printf(text, ", dtype=%s", dtype_name(node->dtype));
    if (op == OP_SIZE) print_size(text, "", attributes->size);
    if (op == OP_IOTA) print_size(text, "length=", node->shape.extents[0]);
    if (op == OP_BROADCAST || op == OP_RESHAPE) print_shape(text, ", shape=", &node->shape);
    if (op == OP_BROADCAST || op == OP_PERMUTE)
        print_dims(text, op == OP_PERMUTE ? "dims" : "broadcast_dims", attributes->dims,
                   node->operands[0]->shape.rank);
    if (attributes->ordered) print_dims(text, "stride_order", attributes->dims, node->shape.rank);
    if (op_kind(op) == KIND_INDEXING && attributes->axes)
        text_add(text, ", flat=true");
    else if (op == OP_SLICE || op == OP_CAT || is_scan(node) || op_kind(op) == KIND_INDEXING)
        text_printf(text, ", dim=%d", attributes->dim);
    if (op_kind(op) == KIND_SORT) print_sort(text, node);
    print_size(text, ", start=", attributes->start);
    print_size(text, ", stop=", attributes->stop);
    if (op == OP_SLICE && attributes->step != 1)
        text_printf(text, ", step=%" PRId64, attributes->step);
    if (op == OP_PAD) print_pad(p, node);
    if (attributes->axes || op == OP_FLIP || op == OP_SQUEEZE) print_axes(text, attributes->axes);
    if (attributes->keepdim) text_add(text, ", keepdim=true");
    if (attributes->unique) text_add(text, ", unique=true");
    if (attributes->no_wrap) text_add(text, ", wrap=false");
    if (op == OP_VAR) {
        text_add(text, ", correction=");
        text_double(text, attributes->correction, false);
    }
}

static void print_attention(const Printer *p, const Node *node) {
    const Node *lengths = attention_lengths(node), *mask = attention_mask(node);
    if (node->attributes.causal)
        text_printf(p->text, ", causal=%s", causal_name(node->attributes.causal));
    if (node->attributes.has_scale) {
        text_add(p->text, ", scale=");
        text_double(p->text, node->attributes.scale, false);
    }
    if (mask) text_printf(p->text, ", mask=%s", p->names[mask->id]);
    if (lengths) text_printf(p->text, ", key_lengths=%s", p->names[lengths->id]);
    if (p->results[node->id].at[1]) text_add(p->text, ", lse=true");
}

static void print_node(Printer *p, const Node *node) {
    const Node *const *results = p->results[node->id].at;
    bool attends = node->op == OP_ATTENTION;
    /* Only attention can leave results out. Any other op's need names, even if they are unused. */
    for (uint32_t k = 0; k < (attends && !results[1] ? 1 : op_result_count(node->op)); k++)
        text_printf(p->text, "%s%s", k ? ", " : "  ",
                    results[k] ? p->names[results[k]->id] : generate_name(p, NO_NODE));
    text_printf(p->text, " = %s(", node->attributes.ordered ? "stride_order" : node_label(node));
    uint32_t unnamed = node->op == OP_PAD ? 1 : attends ? ATTENTION_V + 1 : node->operand_count;
    for (uint32_t i = 0; i < unnamed; i++) {
        text_add(p->text, i ? ", " : "");
        print_value(p, node->operands[i]);
    }
    (attends ? print_attention : print_attributes)(p, node);
    text_add(p->text, ")\n");
}

static void print_return(Printer *p) {
    Text names = {.cx = p->text->cx};
    Table aliased = {0};
    FOR_EACH (output, p->graph->outputs) {
        const char *name = output->name, *own = p->names[output->value->id];
        uint32_t owner = NO_NODE;
        table_find(&p->owners, name, strlen(name), &owner);
        if (owner != output->value->id) name = own;
        if (strcmp(name, own) != 0 && !table_find(&aliased, name, strlen(name), &owner)) {
            table_set(names.cx, &aliased, name, strlen(name), 0);
            text_printf(p->text, "  %s = %s\n", name, own);
        }
        text_printf(&names, "%s%s", names.length ? ", " : "", name);
    }
    if (names.length) text_printf(p->text, "  return %s\n", text_string(&names));
}

static void print_example_input(Text *text, const Input *input) {
    const ExampleInput *example = &input->example;
    if (example->has_value) {
        text_printf(text, "  scalar %s = ", input->node->name);
        scalar_print(text, input->node->dtype, example->value);
        text_add(text, "\n");
    }
    if (!example->storage) return;
    text_printf(text, "  tensor %s = view(%s", input->node->name, example->storage);
    if (example->has_offset) text_printf(text, ", offset=%" PRId64, example->offset);
    if (example->strides) {
        text_add(text, ", strides=");
        text_integers(text, example->strides, input->node->shape.rank);
    }
    text_add(text, ")\n");
}

static void print_call_block(Text *text, const Graph *graph) {
    Text lines = {.cx = text->cx};
    if (graph->seed) text_printf(&lines, "  seed %" PRId64 "\n", (int64_t)graph->seed);
    FOR_EACH (size, graph->sizes) {
        bool is_scalar = size->symbol->low < 0;
        if (size->has_example && !is_scalar)
            text_printf(&lines, "  size %s = %" PRId64 "\n", size->symbol->name, size->example);
    }
    /* Printed, a scalar stops being a size if only a simplified expression used it. */
    FOR_EACH (given, graph->inputs) {
        Input input = *given;
        int size = input.by_value ? graph_find_size(graph, input.node->name) : -1;
        if (size >= 0 && graph->sizes.items[size].has_example)
            input.example =
                (ExampleInput){.has_value = true, .value.i = graph->sizes.items[size].example};
        print_example_input(&lines, &input);
    }
    if (lines.length) text_printf(text, "call {\n%s}\n", text_string(&lines));
}

static void require_room(const Printer *p) {
    if (p->text->length - p->start > FW_MAX_TEXT_BYTES)
        fail(p->text->cx, FW_ERR_INVALID,
             "this fusion is too long to write out; the limit on a fusion's text is %d MiB",
             FW_MAX_TEXT_BYTES >> 20);
}

void graph_print(Text *text, const Graph *graph) {
    Printer p = {text, graph, graph_results(text->cx, graph), text->length,
                 .names = NEW_ARRAY(text->cx, const char *, graph->nodes.count)};
    choose_names(&p);
    text_printf(text, "fusion %s(", graph->name);
    FOR_EACH (input, graph->inputs) {
        const Node *node = input->node;
        text_printf(text, "%s%s: %s", node->attributes.input ? ", " : "", node->name,
                    dtype_name(node->dtype));
        if (!input->by_value) print_shape(text, "", &node->shape);
        require_room(&p);
    }
    text_add(text, ") {\n");
    FOR_EACH (entry, graph->nodes) {
        const Node *node = *entry;
        if (node->op == OP_INPUT || !p.names[node->id] || node->op == OP_RESULT) continue;
        print_node(&p, node);
        require_room(&p);
    }
    FOR_EACH (update, graph->updates) {
        text_printf(text, "  update %s = %s\n", p.names[update->destination->id],
                    p.names[update->value->id]);
    }
    print_return(&p);
    text_add(text, "}\n");
    print_call_block(text, graph);
    require_room(&p);
}
