/* What the text form and the C builder pass to an op, and its conversion to what the op needs. */
#ifndef FW_IR_TEXT_ARGUMENT_H
#define FW_IR_TEXT_ARGUMENT_H

#include "ir/graph.h"

typedef enum {
    ARGUMENT_VALUE,
    ARGUMENT_INT,   /* this and the next four have no dtype until they are used */
    ARGUMENT_LARGE, /* an integer from 2^63 on, held as a u64 */
    ARGUMENT_FLOAT,
    ARGUMENT_BOOL,
    ARGUMENT_SIZE,
    ARGUMENT_DTYPE,
    ARGUMENT_CAUSAL, /* its number is a Causal */
    ARGUMENT_LIST,
    ARGUMENT_RESULTS /* of an op that has several */
} ArgumentKind;

typedef struct Argument {
    ArgumentKind kind;
    Span span;
    const char *keyword; /* NULL if positional */
    const Node *value;
    Scalar number;
    Expr size;
    DType dtype;
    const struct Argument *items;
    uint32_t count;
} Argument;

typedef VEC(Argument) Arguments;

static inline Argument value_argument(const Node *node, Span span) {
    return (Argument){ARGUMENT_VALUE, span, .value = node};
}

/* The dtype that literals take among these operands. */
DType arguments_dtype(const Argument *const *operands, uint32_t count);
/* A literal or a size becomes a node of type `dtype`. A value stays as it is. */
const Node *argument_value(Graph *graph, const Argument *argument, DType dtype);
/* As argument_value, with nothing beside it. */
const Node *argument_alone(Graph *graph, const Argument *argument);
Scalar argument_literal(Graph *graph, const Argument *argument, DType dtype);
bool argument_is_size(const Graph *graph, const Argument *argument);
Expr argument_size(Graph *graph, const Argument *argument);
int64_t argument_int(Graph *graph, const Argument *argument);
bool argument_bool(Graph *graph, const Argument *argument);
/* Counts a negative axis from the end. */
int argument_axis(Graph *graph, const Argument *argument, int rank);
/* Fails unless it is a list of at most `most` items. */
void argument_expect_list(Graph *graph, const Argument *argument, uint32_t most);

/* Applies the op or shorthand called `name` (ir/text/apply.c). Gives a VALUE or RESULTS. */
Argument apply_op(Graph *graph, const char *name, Span name_span, const Arguments *arguments,
                  Span span);
/* An update whose value may be a literal, which then fills the destination. */
void apply_update(Graph *graph, const Argument *destination, const Argument *value, Span span);

#endif
