#include "ir/text/op_call.h"

#include <string.h>

const Argument *optional_attribute(OpCall *call, const char *keyword) {
    for (uint32_t i = 0; i < call->arguments->count; i++) {
        const Argument *argument = &call->arguments->items[i];
        if (!argument->keyword || strcmp(argument->keyword, keyword) != 0) continue;
        call->taken[i] = true;
        return argument;
    }
    return NULL;
}

const Argument *required_attribute(OpCall *call, const char *keyword) {
    const Argument *argument = optional_attribute(call, keyword);
    if (!argument) GRAPH_FAIL(call->graph, call->span, "%s needs '%s='", call->name, keyword);
    return argument;
}

const Argument *optional_operand(OpCall *call, const char *keyword) {
    uint32_t at = call->next_position;
    if (at == call->arguments->count || call->arguments->items[at].keyword)
        return keyword ? optional_attribute(call, keyword) : NULL;
    call->taken[call->next_position++] = true;
    return &call->arguments->items[at];
}

const Argument *required_operand(OpCall *call, const char *keyword) {
    const Argument *argument = optional_operand(call, keyword);
    if (argument) return argument;
    if (keyword) return required_attribute(call, keyword);
    GRAPH_FAIL(call->graph, call->span, "%s has too few operands: only %u %s given", call->name,
               call->next_position, call->next_position == 1 ? "is" : "are");
}

const Node *tensor_operand(OpCall *call) {
    return argument_alone(call->graph, required_operand(call, NULL));
}

bool flag_attribute(OpCall *call, const char *keyword) {
    const Argument *argument = optional_attribute(call, keyword);
    return argument && argument_bool(call->graph, argument);
}

DType dtype_attribute(OpCall *call, DType otherwise) {
    const Argument *argument = optional_attribute(call, "dtype");
    return argument ? argument->dtype : otherwise;
}

Shape shape_from_list(OpCall *call, const Argument *list, int most_open) {
    argument_expect_list(call->graph, list, MAX_RANK);
    Shape shape = {.rank = (int)list->count};
    for (int axis = 0, open = 0; axis < shape.rank; axis++) {
        Expr extent = argument_size(call->graph, &list->items[axis]);
        if (!expr_is(extent, -1) || most_open == 0)
            shape.extents[axis] = extent;
        else if (++open > most_open)
            GRAPH_FAIL(call->graph, list->items[axis].span, "only one extent can be -1");
    }
    return shape;
}

Axes axes_from_list(OpCall *call, const Argument *list, int rank, int8_t *order) {
    bool single = list->kind == ARGUMENT_INT;
    if (!single) argument_expect_list(call->graph, list, MAX_RANK);
    Axes axes = 0;
    for (uint32_t i = 0; i < (single ? 1 : list->count); i++) {
        const Argument *item = single ? list : &list->items[i];
        int axis = argument_axis(call->graph, item, rank);
        if (has_axis(axes, axis)) GRAPH_FAIL(call->graph, item->span, "axis %d is repeated", axis);
        axes |= (Axes)1 << axis;
        if (order) order[i] = (int8_t)axis;
    }
    return axes;
}

void axis_order_attribute(OpCall *call, const char *keyword, const Node *x, int rank,
                          int8_t *dims) {
    const Argument *list = required_attribute(call, keyword);
    if (__builtin_popcount(axes_from_list(call, list, rank, dims)) != x->shape.rank)
        GRAPH_FAIL(call->graph, list->span, "%s needs one entry for each of the %d axes", keyword,
                   x->shape.rank);
}

void refuse_leftovers(const OpCall *call) {
    for (uint32_t i = 0; i < call->arguments->count; i++) {
        const Argument *argument = &call->arguments->items[i];
        if (call->taken[i]) continue;
        if (argument->keyword)
            GRAPH_FAIL(call->graph, argument->span, "%s does not take '%s=' here", call->name,
                       argument->keyword);
        GRAPH_FAIL(call->graph, argument->span,
                   "%s has too many operands: it takes %u, and its attributes must be named",
                   call->name, call->next_position);
    }
}
