#include "ir/text/argument.h"

#include "ir/build.h"

#include <inttypes.h>

static _Noreturn void refuse(Graph *graph, const Argument *argument, const char *wanted) {
    const char *found = "a list";
    switch (argument->kind) {
    case ARGUMENT_VALUE:
        found =
            context_format(graph->cx, "a value of type %s",
                           type_string(graph->cx, argument->value->dtype, &argument->value->shape));
        break;
    case ARGUMENT_INT: found = "an integer"; break;
    case ARGUMENT_LARGE: found = "an integer that does not fit in i64"; break;
    case ARGUMENT_FLOAT: found = "a fractional number"; break;
    case ARGUMENT_BOOL: found = "a bool"; break;
    case ARGUMENT_SIZE: found = "a size that is not a constant"; break;
    case ARGUMENT_DTYPE: found = "a dtype"; break;
    case ARGUMENT_CAUSAL: found = "a causal mode"; break;
    case ARGUMENT_RESULTS: found = "several results; bind them with 'a, b = ...'"; break;
    case ARGUMENT_LIST: break;
    }
    GRAPH_FAIL(graph, argument->span, "expected %s, but this is %s", wanted, found);
}

DType arguments_dtype(const Argument *const *operands, uint32_t count) {
    DType dtype = DTYPE_BOOL;
    for (uint32_t i = 0; i < count; i++) {
        ArgumentKind kind = operands[i]->kind;
        if (kind == ARGUMENT_VALUE) return operands[i]->value->dtype;
        if (kind == ARGUMENT_FLOAT) dtype = DTYPE_F32;
        if (kind != ARGUMENT_BOOL && dtype == DTYPE_BOOL) dtype = DTYPE_I64;
    }
    return dtype;
}

Scalar argument_literal(Graph *graph, const Argument *argument, DType dtype) {
    Scalar number = argument->number;
    if (argument->kind == ARGUMENT_FLOAT) {
        if (!dtype_is(dtype, CLASS_FLOAT))
            GRAPH_FAIL(graph, argument->span,
                       "a fractional literal cannot stand beside %s; write an integer, or cast the "
                       "other operand",
                       dtype_name(dtype));
        return scalar_fit(dtype, number);
    }
    if (argument->kind == ARGUMENT_LARGE) {
        if (dtype_is(dtype, CLASS_FLOAT))
            return scalar_fit(dtype, (Scalar){.f = (double)(uint64_t)number.i});
        if (dtype == DTYPE_U64) return number;
        GRAPH_FAIL(graph, argument->span, "%" PRIu64 " does not fit in %s", (uint64_t)number.i,
                   dtype_name(dtype));
    }
    if (argument->kind != ARGUMENT_INT && argument->kind != ARGUMENT_BOOL)
        refuse(graph, argument, "a value or a literal");
    if (dtype_is(dtype, CLASS_FLOAT)) return scalar_fit(dtype, (Scalar){.f = (double)number.i});
    if (!dtype_holds(dtype, number.i))
        GRAPH_FAIL(graph, argument->span, "%" PRId64 " does not fit in %s", number.i,
                   dtype_name(dtype));
    return number;
}

const Node *argument_value(Graph *graph, const Argument *argument, DType dtype) {
    Span span = argument->span;
    if (argument->kind == ARGUMENT_VALUE) return argument->value;
    if (argument->kind == ARGUMENT_SIZE)
        return build_cast(graph, build_size(graph, argument->size, span), dtype, span);
    return build_constant(graph, dtype, argument_literal(graph, argument, dtype), span);
}

const Node *argument_alone(Graph *graph, const Argument *argument) {
    return argument_value(graph, argument, arguments_dtype(&argument, 1));
}

bool argument_is_size(const Graph *graph, const Argument *argument) {
    if (argument->kind != ARGUMENT_VALUE)
        return argument->kind == ARGUMENT_INT || argument->kind == ARGUMENT_SIZE;
    const Node *node = argument->value;
    return node->op == OP_SIZE || (node->op == OP_INPUT && node->dtype == DTYPE_I64 &&
                                   graph->inputs.items[node->attributes.input].by_value);
}

Expr argument_size(Graph *graph, const Argument *argument) {
    if (!argument_is_size(graph, argument)) refuse(graph, argument, "a size");
    if (argument->kind == ARGUMENT_INT) return expr_constant(graph->exprs, argument->number.i);
    if (argument->kind == ARGUMENT_SIZE) return argument->size;
    const Node *node = argument->value;
    return node->op == OP_SIZE ? node->attributes.size
                               : build_named_size(graph, node->name, true, node->span);
}

int64_t argument_int(Graph *graph, const Argument *argument) {
    if (argument->kind != ARGUMENT_INT) refuse(graph, argument, "an integer");
    return argument->number.i;
}

bool argument_bool(Graph *graph, const Argument *argument) {
    bool is_bit = argument->kind == ARGUMENT_INT && (uint64_t)argument->number.i <= 1;
    if (argument->kind != ARGUMENT_BOOL && !is_bit) refuse(graph, argument, "true or false");
    return argument->number.i != 0;
}

int argument_axis(Graph *graph, const Argument *argument, int rank) {
    int64_t axis = argument_int(graph, argument);
    if (axis < -rank || axis >= rank)
        GRAPH_FAIL(graph, argument->span, "axis %" PRId64 " is out of range for rank %d", axis,
                   rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

void argument_expect_list(Graph *graph, const Argument *argument, uint32_t most) {
    if (argument->kind != ARGUMENT_LIST) refuse(graph, argument, "a list in [ ]");
    if (argument->count > most)
        GRAPH_FAIL(graph, argument->span, "this list has %u items, and can have at most %u",
                   argument->count, most);
}
