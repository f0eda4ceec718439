#include "ir/text/lex.h"

#include <string.h>

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool starts_name(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

static bool continues_name(char c) { return starts_name(c) || is_digit(c); }

bool is_identifier(const char *string) {
    if (!starts_name(*string)) return false;
    while (continues_name(*string)) string++;
    return *string == '\0';
}

static void skip_blanks(Lexer *lexer) {
    const char *text = lexer->source->text;
    for (bool in_comment = false; lexer->at < lexer->source->length; lexer->at++) {
        char c = text[lexer->at];
        if (c == '\n' || c == '\r') {
            if (lexer->brackets == 0) return;
            in_comment = false;
        } else if (c == '#') {
            in_comment = true;
        } else if (c == '\xC2' && text[lexer->at + 1] == '\xA0') { /* a no-break space */
            lexer->at++;
        } else if (!in_comment && c != ' ' && c != '\t' && c != '\f' && c != '\v') {
            return;
        }
    }
}

static void lex_number(Lexer *lexer, Token *token) {
    const char *text = lexer->source->text, *start = text + lexer->at, *digits_end = start;
    while (is_digit(*digits_end)) digits_end++;
    char *end;
    token->number = parse_double(start, &end);
    token->kind = end == digits_end ? TOKEN_INT : TOKEN_FLOAT;
    bool malformed =
        continues_name(*end) || *end == '.' || *digits_end == 'x' || *digits_end == 'X';
    while (continues_name(*end) || *end == '.') end++;
    token->span.end = lexer->at = (uint32_t)(end - text);
    if (malformed)
        fail_at(lexer->cx, FW_ERR_INVALID, lexer->source, token->span,
                "this is not a number; write one like 42, 0.5 or 1e-3");
    for (const char *c = start; token->kind == TOKEN_INT && c < end; c++) {
        if (token->magnitude > (UINT64_MAX - (uint64_t)(*c - '0')) / 10)
            fail_at(lexer->cx, FW_ERR_INVALID, lexer->source, token->span,
                    "this integer does not fit in 64 bits");
        token->magnitude = token->magnitude * 10 + (uint64_t)(*c - '0');
    }
}

static _Noreturn void refuse_character(const Lexer *lexer, Span span) {
    unsigned char c = (unsigned char)lexer->source->text[span.begin];
    if (c >= 0x80)
        fail_at(lexer->cx, FW_ERR_INVALID, lexer->source, span,
                "unexpected character; outside comments, only ASCII is allowed");
    if (c < ' ' || c == 0x7F)
        fail_at(lexer->cx, FW_ERR_INVALID, lexer->source, span,
                "unexpected byte 0x%02x; a definition is UTF-8 text", c);
    fail_at(lexer->cx, FW_ERR_INVALID, lexer->source, span, "unexpected character '%c'", c);
}

Token lex_next(Lexer *lexer) {
    skip_blanks(lexer);
    const char *text = lexer->source->text;
    Token token = {.kind = TOKEN_END, .span = {lexer->at, lexer->at + 1}};
    if (lexer->at >= lexer->source->length) return token;
    char c = text[lexer->at];
    if (is_digit(c) || (c == '.' && is_digit(text[lexer->at + 1]))) {
        lex_number(lexer, &token);
    } else if (starts_name(c)) {
        token.kind = TOKEN_NAME;
        while (continues_name(text[lexer->at])) lexer->at++;
    } else if (c == '\n' || c == '\r') {
        token.kind = TOKEN_NEWLINE;
        lexer->at++;
    } else if (c != '\0' && strchr("()[]{},:=+-*/%", c)) {
        token.kind = TOKEN_PUNCTUATION;
        token.punctuation = c;
        lexer->at += c == '/' && text[lexer->at + 1] == '/' ? 2 : 1;
        if (c == '(' || c == '[') lexer->brackets++;
        if ((c == ')' || c == ']') && lexer->brackets > 0) lexer->brackets--;
    } else {
        refuse_character(lexer, token.span);
    }
    token.span.end = lexer->at;
    return token;
}
