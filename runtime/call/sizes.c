#include "runtime/call/sizes.h"

#include <inttypes.h>

SizeRules *size_rules_create(Context *cx, const Graph *graph) {
    SizeRules *rules = NEW(cx, SizeRules);
    rules->graph = graph;
    rules->shape_of = NEW_ARRAY(cx, uint32_t, graph->nodes.count);
    Table known = {0};
    FOR_EACH (entry, graph->nodes) {
        const Node *node = *entry;
        ShapeSlots shape = {.node = node};
        uint32_t key[MAX_RANK + 1] = {(uint32_t)node->shape.rank}, number = rules->shapes.count;
        for (int axis = 0; axis < node->shape.rank; axis++)
            key[axis + 1] = shape.slots[axis] =
                tape_add(cx, &rules->tape, node->shape.extents[axis]);
        if (!table_find(&known, key, sizeof key, &number)) {
            table_set(cx, &known, key, sizeof key, number);
            VEC_PUSH(cx, rules->shapes, shape);
        }
        rules->shape_of[node->id] = number;
    }
    uint32_t *slot = rules->constraints =
        NEW_ARRAY(cx, uint32_t, (size_t)2 * graph->constraints.count);
    FOR_EACH (constraint, graph->constraints) {
        *slot++ = tape_add(cx, &rules->tape, constraint->left);
        *slot++ = tape_add(cx, &rules->tape, constraint->right);
    }
    return rules;
}

SizeValues sizes_evaluate(Context *cx, const SizeRules *rules, const int64_t *sizes) {
    SizeValues values = {rules, NEW_ARRAY(cx, int64_t, rules->tape.steps.count), false};
    values.overflowed = !tape_run(&rules->tape, sizes, NULL, values.slots);
    return values;
}

static int64_t side(const SizeValues *values, uint32_t constraint, int right) {
    return values->slots[values->rules->constraints[2 * constraint + right]];
}

int64_t constraint_slack(const SizeValues *values, uint32_t constraint) {
    int64_t left = side(values, constraint, 0), right = side(values, constraint, 1), slack;
    return !__builtin_sub_overflow(left, right, &slack) ? slack
           : left < right                               ? INT64_MIN
                                                        : INT64_MAX;
}

bool constraint_holds(const SizeValues *values, uint32_t constraint) {
    int64_t slack = constraint_slack(values, constraint);
    return values->rules->graph->constraints.items[constraint].equal ? slack == 0 : slack >= 0;
}

/* An empty axis counts as 1, so that no stride or partial product of an empty value overflows. */
static int64_t room_for(const SizeValues *values, const ShapeSlots *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->node->shape.rank; axis++) {
        int64_t extent = values->slots[shape->slots[axis]];
        if (extent > 1 && __builtin_mul_overflow(count, extent, &count)) return INT64_MAX;
    }
    return count;
}

int64_t largest_value(const SizeValues *values) {
    int64_t largest = values->overflowed ? INT64_MAX : 0;
    FOR_EACH (shape, values->rules->shapes) {
        if (room_for(values, shape) > largest) largest = room_for(values, shape);
    }
    return largest;
}

void sizes_require_valid(Context *cx, const SizeValues *values, const int64_t *sizes) {
    const Graph *graph = values->rules->graph;
    if (values->overflowed)
        fail_at(cx, FW_ERR_INVALID, &graph->source, (Span){0, 0},
                "with %s, a size does not fit in 64 bits", sizes_string(cx, graph, sizes));
    for (uint32_t i = 0; i < graph->constraints.count; i++) {
        const Constraint *constraint = &graph->constraints.items[i];
        if (!constraint_holds(values, i))
            fail_at(cx, FW_ERR_INVALID, &graph->source, constraint->span,
                    "%s: with %s, %" PRId64 " is %s %" PRId64, constraint->reason,
                    sizes_string(cx, graph, sizes), side(values, i, 0),
                    constraint->equal ? "not" : "below", side(values, i, 1));
    }
    FOR_EACH (shape, values->rules->shapes) {
        if (room_for(values, shape) > MAX_ELEMENTS)
            fail_at(cx, FW_ERR_INVALID, &graph->source, shape->node->span,
                    "with %s, this shape is too large; a value has at most 2^48 elements",
                    sizes_string(cx, graph, sizes));
    }
}

View view_of_node(const SizeValues *values, const Node *node) {
    View view = {.dtype = node->dtype, .rank = node->shape.rank};
    for (int axis = 0; axis < view.rank; axis++) view.shape[axis] = node_extent(values, node, axis);
    view_make_row_major(&view);
    return view;
}

const char *sizes_string(Context *cx, const Graph *graph, const int64_t *sizes) {
    Text text = {.cx = cx};
    for (uint32_t i = 0; i < graph->sizes.count; i++)
        text_printf(&text, "%s%s = %" PRId64, i ? ", " : "", graph->sizes.items[i].symbol->name,
                    sizes[i]);
    return graph->sizes.count > 0 ? text_string(&text) : "these sizes";
}
