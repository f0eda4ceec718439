/* The parser's expressions, which serve both whole files (parse.c) and the snippets that the C
 * builder takes. A parser reads graph->source, and builds into the graph as it goes. */
#ifndef FW_IR_TEXT_PARSER_H
#define FW_IR_TEXT_PARSER_H

#include "ir/text/argument.h"
#include "ir/text/lex.h"

typedef struct {
    Graph *graph;
    Lexer lexer;
    Token token;       /* the next one */
    uint32_t last_end; /* of the one before */
    size_t depth;
    bool in_type; /* an unknown name is then a new size */
    Table names;
    Arguments meanings;
    VEC(Arguments) spare_lists;
} Parser;

Parser parser_start(Graph *graph);
void parser_advance(Parser *parser);
Token parser_peek(const Parser *parser); /* the token after the next */
bool token_is(Token token, char punctuation);
bool parser_accept(Parser *parser, char punctuation);
void parser_expect(Parser *parser, char punctuation);
bool parser_at_word(const Parser *parser, const char *word);
_Noreturn void parser_expected(Parser *parser, const char *wanted);
/* From `begin` to the end of the last token read. */
static inline Span parser_span(const Parser *parser, Span begin) {
    return (Span){begin.begin, parser->last_end};
}

/* An empty list, with the room of one that was given back. That halves a large graph's memory. */
Arguments parser_borrow_list(Parser *parser);
void parser_return_list(Parser *parser, Arguments list);

/* Fails unless the text form could spell it. `what` is like "an input". */
void require_name(Graph *graph, const char *name, const char *what, Span span);
const char *parse_name(Parser *parser, const char *wanted);
bool is_reserved(const char *name);
/* Fails if the name is reserved or already has a meaning. */
void parser_define(Parser *parser, const char *name, Span span, const Argument *meaning);
Argument parse_expression(Parser *parser);
/* Appends arguments up to a ')' or the end of the text, which it leaves unread. */
void parse_arguments(Parser *parser, Arguments *arguments);
/* Reads a type, and adds an input of it. */
const Node *parse_input(Parser *parser, const char *name, Span name_span);

#endif
