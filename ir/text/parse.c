/* Parses a `.fw` file: the fusion's header and statements, then the `call` block. */
#include "ir/build.h"
#include "ir/text/parser.h"

#include <string.h>

static void skip_newlines(Parser *parser) {
    while (parser->token.kind == TOKEN_NEWLINE) parser_advance(parser);
}

static bool accept_word(Parser *parser, const char *word) {
    if (!parser_at_word(parser, word)) return false;
    parser_advance(parser);
    return true;
}

/* `update` and `return` are keywords only where they are not being assigned to. */
static bool accept_keyword(Parser *parser, const char *word) {
    if (!parser_at_word(parser, word)) return false;
    Token next = parser_peek(parser);
    return !token_is(next, '=') && !token_is(next, ',') && accept_word(parser, word);
}

static bool at_line_end(const Parser *parser) {
    return parser->token.kind == TOKEN_NEWLINE || token_is(parser->token, '}');
}

/* Reads `{`, lines, and `}`. A line parser returns false if its line must be the last. */
static void parse_block(Parser *parser, bool (*parse_line)(Parser *)) {
    skip_newlines(parser);
    parser_expect(parser, '{');
    skip_newlines(parser);
    for (bool more = true; !parser_accept(parser, '}'); skip_newlines(parser)) {
        if (!more) parser_expected(parser, "'}' after 'return'");
        if (parser->token.kind == TOKEN_END) parser_expected(parser, "'}'");
        more = parse_line(parser);
        if (!at_line_end(parser) && parser->token.kind != TOKEN_END)
            parser_expected(parser, "the end of the line");
    }
    skip_newlines(parser);
}

static void parse_assignment(Parser *parser) {
    Graph *graph = parser->graph;
    Span begin = parser->token.span;
    Arguments names = parser_borrow_list(parser);
    do {
        Span span = parser->token.span;
        require_count(graph, names.count + 1, FW_MAX_RESULTS, "an op's results", span);
        VEC_PUSH(graph->cx, names,
                 (Argument){.span = span, .keyword = parse_name(parser, "a statement")});
    } while (parser_accept(parser, ','));
    Span names_span = parser_span(parser, begin);
    parser_expect(parser, '=');
    Argument right = parse_expression(parser);
    bool several = right.kind == ARGUMENT_RESULTS;
    uint32_t count = several ? right.count : 1;
    if (names.count != count)
        GRAPH_FAIL(graph, names_span, "the right side has %u result%s, but the left names %u",
                   count, count == 1 ? "" : "s", names.count);
    for (uint32_t i = 0; i < count; i++) {
        const Argument *meaning = several ? &right.items[i] : &right;
        parser_define(parser, names.items[i].keyword, names.items[i].span, meaning);
        if (meaning->kind == ARGUMENT_VALUE && !meaning->value->name)
            graph->nodes.items[meaning->value->id]->name = names.items[i].keyword;
    }
    parser_return_list(parser, names);
}

static void parse_return(Parser *parser) {
    Graph *graph = parser->graph;
    while (!at_line_end(parser)) {
        Span span = parser->token.span;
        if (parser->token.kind != TOKEN_NAME) parser_expected(parser, "the name of a result");
        Argument result = parse_expression(parser);
        const char *name =
            context_string(graph->cx, graph->source.text + span.begin, span.end - span.begin);
        if (result.span.end != span.end || is_reserved(name))
            GRAPH_FAIL(graph, result.span, "'return' lists names; give this value one first");
        build_output(graph, name, argument_alone(graph, &result), span);
        if (!parser_accept(parser, ',')) break;
    }
}

static bool parse_statement(Parser *parser) {
    Span begin = parser->token.span;
    if (accept_keyword(parser, "return")) {
        parse_return(parser);
        return false;
    }
    if (accept_keyword(parser, "update")) {
        Argument destination = parse_expression(parser);
        parser_expect(parser, '=');
        Argument value = parse_expression(parser);
        apply_update(parser->graph, &destination, &value, parser_span(parser, begin));
    } else {
        parse_assignment(parser);
    }
    return true;
}

static void parse_header(Parser *parser) {
    skip_newlines(parser);
    if (!accept_word(parser, "fusion")) parser_expected(parser, "'fusion'");
    parser->graph->name = parse_name(parser, "the fusion's name");
    parser_expect(parser, '(');
    while (!token_is(parser->token, ')')) {
        Span span = parser->token.span;
        const char *name = parse_name(parser, "an input's name");
        parser_expect(parser, ':');
        parse_input(parser, name, span);
        if (!parser_accept(parser, ',')) break;
    }
    if (!parser_accept(parser, ')')) parser_expected(parser, "',' or ')'");
}

/* A scalar may be both an input and a size. */
static void require_undescribed(Graph *graph, const char *name, Span span) {
    int size = graph_find_size(graph, name), input = graph_find_input(graph, name);
    const ExampleInput *example = input >= 0 ? &graph->inputs.items[input].example : NULL;
    if ((size >= 0 && graph->sizes.items[size].has_example) ||
        (example && (example->storage || example->has_value)))
        GRAPH_FAIL(graph, span, "'%s' is described twice", name);
}

/* Reads "NAME =" for an input of the given sort. */
static Input *parse_example_input(Parser *parser, bool by_value) {
    Graph *graph = parser->graph;
    Span span = parser->token.span;
    const char *name = parse_name(parser, "an input's name");
    int position = graph_find_input(graph, name);
    if (position < 0) GRAPH_FAIL(graph, span, "the fusion has no input named '%s'", name);
    Input *input = &graph->inputs.items[position];
    if (input->by_value != by_value)
        GRAPH_FAIL(graph, span, "'%s' needs a '%s' line", name, by_value ? "tensor" : "scalar");
    require_undescribed(graph, name, span);
    parser_expect(parser, '=');
    input->example.span = span;
    return input;
}

static void parse_example_view(Parser *parser, Input *input) {
    Graph *graph = parser->graph;
    if (!accept_word(parser, "view")) parser_expected(parser, "'view'");
    parser_expect(parser, '(');
    input->example.storage = parse_name(parser, "the name of a storage");
    Arguments arguments = {0};
    if (parser_accept(parser, ',')) parse_arguments(parser, &arguments);
    parser_expect(parser, ')');
    FOR_EACH (argument, arguments) {
        const char *keyword = argument->keyword ? argument->keyword : "";
        if (strcmp(keyword, "offset") == 0) {
            input->example.has_offset = true;
            input->example.offset = argument_int(graph, argument);
        } else if (strcmp(keyword, "strides") == 0) {
            argument_expect_list(graph, argument, MAX_RANK);
            if ((int)argument->count != input->node->shape.rank)
                GRAPH_FAIL(graph, argument->span, "'%s' has rank %d, and needs as many strides",
                           input->node->name, input->node->shape.rank);
            int64_t *strides = NEW_ARRAY(graph->cx, int64_t, argument->count);
            for (uint32_t i = 0; i < argument->count; i++)
                strides[i] = argument_int(graph, &argument->items[i]);
            input->example.strides = strides;
        } else {
            GRAPH_FAIL(graph, argument->span, "a view takes only 'offset=' and 'strides='");
        }
    }
}

static void parse_example_size(Parser *parser) {
    Graph *graph = parser->graph;
    Span span = parser->token.span;
    const char *name = parse_name(parser, "a size's name");
    require_undescribed(graph, name, span);
    parser_expect(parser, '=');
    Argument value = parse_expression(parser);
    graph_set_example_size(graph, name, argument_int(graph, &value), parser_span(parser, span));
}

static bool parse_example_line(Parser *parser) {
    Graph *graph = parser->graph;
    if (accept_word(parser, "seed")) {
        Argument seed = parse_expression(parser);
        graph->seed = (uint64_t)argument_int(graph, &seed);
    } else if (accept_word(parser, "size")) {
        parse_example_size(parser);
    } else if (accept_word(parser, "scalar")) {
        Input *input = parse_example_input(parser, true);
        Argument value = parse_expression(parser);
        input->example.value = argument_literal(graph, &value, input->node->dtype);
        input->example.has_value = true;
    } else if (accept_word(parser, "tensor")) {
        parse_example_view(parser, parse_example_input(parser, false));
    } else {
        parser_expected(parser, "'seed', 'size', 'scalar' or 'tensor'");
    }
    return true;
}

static bool starts_with(const char *text, size_t length, const char *prefix) {
    return length >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

static void set_source(Graph *graph, const char *text, size_t length, const char *path) {
    Span nowhere = {0, 0};
    graph->source.path = context_format(graph->cx, "%s", path ? path : "<text>");
    if (length > FW_MAX_TEXT_BYTES)
        GRAPH_FAIL(graph, nowhere, "the limit on a fusion's text is %d MiB",
                   FW_MAX_TEXT_BYTES >> 20);
    size_t mark = starts_with(text, length, "\xEF\xBB\xBF") ? 3 : 0;
    graph->source.text = context_string(graph->cx, mark ? text + mark : text, length - mark);
    graph->source.length = (uint32_t)(length - mark);
    source_mark(graph->cx, &graph->source);
    if (starts_with(text, length, "\xFF\xFE") || starts_with(text, length, "\xFE\xFF"))
        GRAPH_FAIL(graph, ((Span){0, 2}), "this file is UTF-16; save it as UTF-8");
}

Graph *graph_parse(Context *cx, const char *text, size_t length, const char *path) {
    Graph *graph = graph_create(cx, "");
    set_source(graph, text, length, path);
    Parser parser = parser_start(graph);
    parse_header(&parser);
    parse_block(&parser, parse_statement);
    build_size_bindings(graph);
    bool has_call = accept_word(&parser, "call");
    if (has_call) parse_block(&parser, parse_example_line);
    if (parser.token.kind != TOKEN_END)
        parser_expected(&parser,
                        has_call ? "the end of the file" : "'call' or the end of the file");
    graph_verify(graph, "parsing");
    return graph;
}
