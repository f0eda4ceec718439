#include "ir/text/parser.h"

#include "ir/build.h"

#include <math.h>
#include <string.h>

enum { MAX_ATTRIBUTES = 16 }; /* more than any op takes */

Parser parser_start(Graph *graph) {
    Parser parser = {.graph = graph, .lexer = {.cx = graph->cx, .source = &graph->source}};
    parser.token = lex_next(&parser.lexer);
    return parser;
}

void parser_advance(Parser *parser) {
    parser->last_end = parser->token.span.end;
    parser->token = lex_next(&parser->lexer);
}

Token parser_peek(const Parser *parser) {
    Lexer ahead = parser->lexer;
    return lex_next(&ahead);
}

bool token_is(Token token, char punctuation) {
    return token.kind == TOKEN_PUNCTUATION && token.punctuation == punctuation;
}

bool parser_accept(Parser *parser, char punctuation) {
    if (!token_is(parser->token, punctuation)) return false;
    parser_advance(parser);
    return true;
}

void parser_expected(Parser *parser, const char *wanted) {
    Graph *graph = parser->graph;
    Span span = parser->token.span;
    const char *text = graph->source.text;
    uint32_t gap = parser->last_end;
    while (gap < span.begin && text[gap] != '\n' && text[gap] != '\r') gap++;
    Span after_last = {parser->last_end, parser->last_end + 1};
    if (parser->token.kind == TOKEN_END)
        GRAPH_FAIL(graph, after_last, "expected %s, but the text ends", wanted);
    /* Most often a bracket was left open, and the fault is at the end of that line. */
    if (parser->token.kind == TOKEN_NEWLINE ||
        (gap < span.begin && strchr("(),[]", wanted[1]) && wanted[0] == '\''))
        GRAPH_FAIL(graph, after_last, "expected %s, but the line ends", wanted);
    int length = span.end - span.begin > 40 ? 40 : (int)(span.end - span.begin);
    GRAPH_FAIL(graph, span, "expected %s, but found '%.*s'", wanted, length, text + span.begin);
}

void parser_expect(Parser *parser, char punctuation) {
    const char quoted[] = {'\'', punctuation, '\'', '\0'};
    if (!parser_accept(parser, punctuation)) parser_expected(parser, quoted);
}

bool parser_at_word(const Parser *parser, const char *word) {
    Span span = parser->token.span;
    return parser->token.kind == TOKEN_NAME && span.end - span.begin == strlen(word) &&
           memcmp(parser->graph->source.text + span.begin, word, strlen(word)) == 0;
}

Arguments parser_borrow_list(Parser *parser) {
    if (parser->spare_lists.count == 0) return (Arguments){0};
    return parser->spare_lists.items[--parser->spare_lists.count];
}

void parser_return_list(Parser *parser, Arguments list) {
    list.count = 0;
    VEC_PUSH(parser->graph->cx, parser->spare_lists, list);
}

void require_name(Graph *graph, const char *name, const char *what, Span span) {
    if (!is_identifier(name) || strlen(name) > FW_MAX_NAME_LENGTH)
        GRAPH_FAIL(graph, span,
                   "%s's name is up to %d ASCII letters, digits and '_', and starts with no digit",
                   what, FW_MAX_NAME_LENGTH);
}

const char *parse_name(Parser *parser, const char *wanted) {
    Graph *graph = parser->graph;
    Span span = parser->token.span;
    if (parser->token.kind != TOKEN_NAME) parser_expected(parser, wanted);
    require_count(graph, span.end - span.begin, FW_MAX_NAME_LENGTH, "a name's length", span);
    parser_advance(parser);
    return context_string(graph->cx, graph->source.text + span.begin, span.end - span.begin);
}

static bool find_literal(const char *name, Argument *meaning) {
    bool is_true = strcmp(name, "true") == 0, is_inf = strcmp(name, "inf") == 0;
    if (is_true || strcmp(name, "false") == 0)
        *meaning = (Argument){ARGUMENT_BOOL, .number.i = is_true};
    else if (is_inf || strcmp(name, "nan") == 0)
        *meaning = (Argument){ARGUMENT_FLOAT, .number.f = is_inf ? INFINITY : NAN};
    else
        return false;
    return true;
}

bool is_reserved(const char *name) { return find_literal(name, &(Argument){0}); }

static bool find_meaning(const Parser *parser, const char *name, Argument *meaning) {
    const Graph *graph = parser->graph;
    uint32_t at;
    if (table_find(&parser->names, name, strlen(name), &at)) {
        *meaning = parser->meanings.items[at];
        return true;
    }
    if (find_literal(name, meaning)) return true;
    if (!graph->edited) return false;
    /* A snippet sees the inputs and sizes that earlier ones declared. */
    int input = graph_find_input(graph, name), size = graph_find_size(graph, name);
    if (input >= 0)
        *meaning = value_argument(graph->inputs.items[input].node, (Span){0, 0});
    else if (size >= 0)
        *meaning = (Argument){ARGUMENT_SIZE, .size = graph->sizes.items[size].symbol};
    return input >= 0 || size >= 0;
}

static void require_new(Parser *parser, const char *name, Span span) {
    Argument meaning;
    if (is_reserved(name)) GRAPH_FAIL(parser->graph, span, "'%s' is reserved", name);
    if (!find_meaning(parser, name, &meaning)) return;
    bool is_input = meaning.kind == ARGUMENT_VALUE && meaning.value->op == OP_INPUT;
    GRAPH_FAIL(parser->graph, span, "'%s' is already defined%s", name,
               is_input ? "; to change an input, use 'update'" : "");
}

void parser_define(Parser *parser, const char *name, Span span, const Argument *meaning) {
    require_new(parser, name, span);
    require_count(parser->graph, parser->meanings.count + 1, FW_MAX_NAMES, "names", span);
    table_set(parser->graph->cx, &parser->names, name, strlen(name), parser->meanings.count);
    VEC_PUSH(parser->graph->cx, parser->meanings, *meaning);
}

static Argument size_argument(Graph *graph, Expr size, Span span) {
    require_size(graph, size, span);
    if (expr_is_constant(size)) return (Argument){ARGUMENT_INT, span, .number.i = size->constant};
    return (Argument){ARGUMENT_SIZE, span, .size = size};
}

static DType parse_dtype(Parser *parser) {
    Span span = parser->token.span;
    const char *name = parse_name(parser, "a dtype");
    DType dtype;
    if (!dtype_from_name(name, &dtype))
        GRAPH_FAIL(parser->graph, span,
                   "unknown dtype '%s'; the dtypes are bool u8 u16 u32 u64 i8 i16 i32 i64 f8e4m3 "
                   "f8e5m2 f16 bf16 f32 f64",
                   name);
    return dtype;
}

static Causal parse_causal(Parser *parser) {
    for (int causal = 0; causal < CAUSAL_COUNT; causal++) {
        if (!parser_at_word(parser, causal_name((Causal)causal))) continue;
        parser_advance(parser);
        return (Causal)causal;
    }
    parser_expected(parser, "none, top_left or bottom_right");
}

static Argument parse_attribute_value(Parser *parser, const char *keyword) {
    if (strcmp(keyword, "dtype") == 0)
        return (Argument){ARGUMENT_DTYPE, .dtype = parse_dtype(parser)};
    if (strcmp(keyword, "causal") == 0)
        return (Argument){ARGUMENT_CAUSAL, .number.i = parse_causal(parser)};
    return parse_expression(parser);
}

static Argument parse_attribute(Parser *parser, const Arguments *earlier) {
    Span span = parser->token.span;
    const char *keyword = parse_name(parser, "an attribute");
    size_t count = 1;
    for (uint32_t i = earlier->count; i > 0 && earlier->items[i - 1].keyword; i--, count++)
        if (strcmp(earlier->items[i - 1].keyword, keyword) == 0)
            GRAPH_FAIL(parser->graph, span, "'%s=' is given twice", keyword);
    require_count(parser->graph, count, MAX_ATTRIBUTES, "an op's attributes", span);
    parser_expect(parser, '=');
    Argument argument = parse_attribute_value(parser, keyword);
    argument.keyword = keyword;
    argument.span = parser_span(parser, span);
    return argument;
}

void parse_arguments(Parser *parser, Arguments *arguments) {
    while (parser->token.kind != TOKEN_END && !token_is(parser->token, ')')) {
        bool is_named = parser->token.kind == TOKEN_NAME && token_is(parser_peek(parser), '=');
        if (!is_named && arguments->count > 0 && arguments->items[arguments->count - 1].keyword)
            GRAPH_FAIL(parser->graph, parser->token.span, "operands come before attributes");
        if (!is_named)
            require_count(parser->graph, arguments->count + 1, FW_MAX_OPERANDS, "an op's operands",
                          parser->token.span);
        VEC_PUSH(parser->graph->cx, *arguments,
                 is_named ? parse_attribute(parser, arguments) : parse_expression(parser));
        if (!parser_accept(parser, ',')) break;
    }
}

/* min or max with two operands, which must then be sizes. */
static Argument extreme_size(Graph *graph, const char *name, const Argument *operands, Span span) {
    if (!argument_is_size(graph, &operands[0]))
        GRAPH_FAIL(graph, span, "%s reduces one tensor; for two, use %simum", name, name);
    Expr a = argument_size(graph, &operands[0]), b = argument_size(graph, &operands[1]);
    bool is_min = strcmp(name, "min") == 0;
    return size_argument(graph, (is_min ? expr_min : expr_max)(graph->exprs, a, b), span);
}

static Argument parse_call(Parser *parser, const char *name, Span name_span) {
    Arguments arguments = parser_borrow_list(parser);
    parse_arguments(parser, &arguments);
    if (!parser_accept(parser, ')')) parser_expected(parser, "',' or ')'");
    Span span = parser_span(parser, name_span);
    bool of_sizes = (strcmp(name, "min") == 0 || strcmp(name, "max") == 0) &&
                    arguments.count == 2 && !arguments.items[1].keyword;
    Argument result = of_sizes ? extreme_size(parser->graph, name, arguments.items, span)
                               : apply_op(parser->graph, name, name_span, &arguments, span);
    parser_return_list(parser, arguments);
    return result;
}

static Argument parse_named(Parser *parser) {
    Span span = parser->token.span;
    const char *name = parse_name(parser, "a name");
    if (parser_accept(parser, '(')) return parse_call(parser, name, span);
    Argument meaning;
    if (find_meaning(parser, name, &meaning)) {
        meaning.span = span;
    } else if (parser->in_type) {
        meaning =
            size_argument(parser->graph, build_named_size(parser->graph, name, false, span), span);
        if (!parser->graph->edited) parser_define(parser, name, span, &meaning);
    } else if (strcmp(name, "True") == 0 || strcmp(name, "False") == 0) {
        meaning = (Argument){ARGUMENT_BOOL, span, .number.i = name[0] == 'T'};
    } else {
        GRAPH_FAIL(parser->graph, span, "unknown name '%s'", name);
    }
    return meaning;
}

static Argument parse_list(Parser *parser) {
    Span begin = parser->token.span;
    Arguments items = {0};
    parser_expect(parser, '[');
    while (!token_is(parser->token, ']')) {
        require_count(parser->graph, items.count + 1, FW_MAX_OPERANDS, "a list's items",
                      parser->token.span);
        VEC_PUSH(parser->graph->cx, items, parse_expression(parser));
        if (!parser_accept(parser, ',')) break;
    }
    if (!parser_accept(parser, ']')) parser_expected(parser, "',' or ']'");
    return (Argument){ARGUMENT_LIST, parser_span(parser, begin), .items = items.items,
                      .count = items.count};
}

static Argument parse_number(Parser *parser, Span begin, bool negative) {
    Token token = parser->token;
    parser_advance(parser);
    Span span = parser_span(parser, begin);
    if (token.kind == TOKEN_FLOAT)
        return (Argument){ARGUMENT_FLOAT, span,
                          .number.f = negative ? -token.number : token.number};
    if (negative && token.magnitude > (uint64_t)1 << 63)
        GRAPH_FAIL(parser->graph, span, "this integer does not fit in 64 bits");
    return (Argument){!negative && token.magnitude > INT64_MAX ? ARGUMENT_LARGE : ARGUMENT_INT,
                      span, .number.i = (int64_t)(negative ? -token.magnitude : token.magnitude)};
}

static Expr operand_of_operator(Parser *parser, const Argument *operand) {
    if (!argument_is_size(parser->graph, operand))
        GRAPH_FAIL(parser->graph, operand->span,
                   "+ - * // %% work on sizes only; on values, use add, sub, mul, div and neg");
    return argument_size(parser->graph, operand);
}

static Argument parse_primary(Parser *parser) {
    Span begin = parser->token.span;
    bool negative = parser_accept(parser, '-');
    if (!negative) parser_accept(parser, '+');
    if (parser->token.kind == TOKEN_INT || parser->token.kind == TOKEN_FLOAT)
        return parse_number(parser, begin, negative);
    require_count(parser->graph, parser->depth++, FW_MAX_NESTING, "nesting", begin);
    Argument result;
    if (parser->token.kind == TOKEN_NAME) {
        result = parse_named(parser);
    } else if (token_is(parser->token, '[')) {
        result = parse_list(parser);
    } else if (parser_accept(parser, '(')) {
        result = parse_expression(parser);
        parser_expect(parser, ')');
    } else {
        parser_expected(parser, "a name, a number or a call");
    }
    parser->depth--;
    result.span = parser_span(parser, begin);
    if (!negative) return result;
    if (result.kind == ARGUMENT_FLOAT)
        return (Argument){ARGUMENT_FLOAT, result.span, .number.f = -result.number.f};
    Expr negated = expr_scale(parser->graph->exprs, operand_of_operator(parser, &result), -1);
    return size_argument(parser->graph, negated, result.span);
}

/* Passes one of these operators and gives it, or else gives 0. */
static char accept_operator(Parser *parser, const char *symbols) {
    for (; *symbols; symbols++)
        if (parser_accept(parser, *symbols)) break;
    return *symbols;
}

static Argument multiply_or_divide(Parser *parser, char symbol, const Argument *left,
                                   const Argument *right) {
    Graph *graph = parser->graph;
    Exprs *pool = graph->exprs;
    Expr a = operand_of_operator(parser, left), b = operand_of_operator(parser, right);
    Span span = {left->span.begin, right->span.end};
    if (symbol == '*') return size_argument(graph, expr_mul(pool, a, b), span);
    require_at_least(graph, b, expr_constant(pool, 1), "a size's divisor must be positive", span);
    Expr quotient = expr_div(pool, a, b);
    return size_argument(
        graph, symbol == '/' ? quotient : expr_sub(pool, a, expr_mul(pool, quotient, b)), span);
}

static Argument parse_product(Parser *parser) {
    Argument left = parse_primary(parser);
    for (char symbol; (symbol = accept_operator(parser, "*/%"));) {
        Argument right = parse_primary(parser);
        left = multiply_or_divide(parser, symbol, &left, &right);
    }
    return left;
}

Argument parse_expression(Parser *parser) {
    Graph *graph = parser->graph;
    Argument term = parse_product(parser);
    if (!token_is(parser->token, '+') && !token_is(parser->token, '-')) return term;
    Span begin = term.span;
    VEC(Expr) terms = {0};
    VEC_PUSH(graph->cx, terms, operand_of_operator(parser, &term));
    for (char symbol; (symbol = accept_operator(parser, "+-"));) {
        term = parse_product(parser);
        Expr size = operand_of_operator(parser, &term);
        require_count(graph, terms.count + 1, FW_MAX_OPERANDS, "a sum's operands", term.span);
        VEC_PUSH(graph->cx, terms, symbol == '-' ? expr_scale(graph->exprs, size, -1) : size);
    }
    return size_argument(graph, sum_of_sizes(graph->exprs, terms.items, terms.count),
                         parser_span(parser, begin));
}

/* Otherwise the printed graph would use a size that it never declares. */
static void require_mention(Graph *graph, const Shape *shape, const NamedSize *size) {
    if (graph_find_input(graph, size->symbol->name) >= 0) return;
    for (int axis = 0; axis < shape->rank; axis++)
        if (expr_mentions(graph->cx, shape->extents[axis], size->symbol)) return;
    GRAPH_FAIL(graph, size->span, "size %s cancels out of the type that introduces it",
               size->symbol->name);
}

static Shape parse_shape(Parser *parser) {
    Graph *graph = parser->graph;
    uint32_t known_sizes = graph->sizes.count;
    parser->in_type = true;
    Argument list = parse_list(parser);
    parser->in_type = false;
    require_count(graph, list.count, MAX_RANK, "rank", list.span);
    Shape shape = {.rank = (int)list.count};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.extents[axis] = argument_size(graph, &list.items[axis]);
    for (uint32_t i = known_sizes; i < graph->sizes.count; i++)
        require_mention(graph, &shape, &graph->sizes.items[i]);
    return shape;
}

const Node *parse_input(Parser *parser, const char *name, Span name_span) {
    Graph *graph = parser->graph;
    require_name(graph, name, "an input", name_span);
    DType dtype = parse_dtype(parser);
    bool by_value = !token_is(parser->token, '[');
    Shape shape = by_value ? (Shape){0} : parse_shape(parser);
    Argument meaning = value_argument(NULL, parser_span(parser, name_span));
    parser_define(parser, name, name_span, &meaning);
    const Node *node = build_input(graph, name, dtype, &shape, by_value, meaning.span);
    parser->meanings.items[parser->meanings.count - 1].value = node;
    return node;
}
