/* The PTX lexer: see lexer.h. */
#include "sim/ptx/lexer.h"

#include "fusewire_sim.h"
#include "support/text.h"

#include <stdio.h>
#include <string.h>

void ptx_fail(const PtxLexer *lexer, const PtxToken *at, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_record(lexer->cx->error, FW_ERR_INVALID, "PTX line %d: %s", at->line, message);
    lexer->cx->error->line = at->line;
    fail_again(lexer->cx);
}

void ptx_fail_expected(const PtxLexer *lexer, const char *what) {
    if (lexer->at->kind == PTX_TOKEN_END)
        ptx_fail(lexer, lexer->at, "expected %s, but the text ends", what);
    ptx_fail(lexer, lexer->at, "expected %s, but found `%.*s`", what, SPELLING(lexer->at));
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool is_name_part(char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$';
}

static const char *end_of_name(const char *at) {
    for (;; at++) {
        if (at[0] == ':' && at[1] == ':')
            at++;
        else if (!is_name_part(*at))
            return at;
    }
}

static const char *end_of_number(const char *start) {
    bool decimal = start[0] != '0' || !is_name_part(start[1]) || is_digit(start[1]);
    const char *at = start + 1;
    while (is_name_part(*at) || *at == '.' ||
           (decimal && (*at == '-' || *at == '+') && (at[-1] == 'e' || at[-1] == 'E')))
        at++;
    return at;
}

/* Moves token->text past blanks and comments, and counts the lines. */
static void skip_blanks(const PtxLexer *lexer, PtxToken *token) {
    for (;;) {
        const char *at = token->text, *end;
        if (at[0] == '/' && at[1] == '/') {
            end = at + strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            for (end = at + 2; end[0] != '*' || end[1] != '/'; end++)
                if (!*end) ptx_fail(lexer, token, "this comment never ends");
            end += 2;
        } else {
            for (end = at; *end == ' ' || *end == '\t' || *end == '\r' || *end == '\n';) end++;
            if (end == at) return;
        }
        for (; at < end; at++) token->line += *at == '\n';
        token->text = end;
    }
}

/* Sets the kind of the token that begins at token->text, and returns its end. */
static const char *scan(const PtxLexer *lexer, PtxToken *token) {
    const char *at = token->text;
    if (is_digit(*at)) {
        token->kind = PTX_TOKEN_NUMBER;
        return end_of_number(at);
    }
    if (is_name_part(*at) || ((*at == '%' || *at == '.') && is_name_part(at[1]))) {
        token->kind = *at == '.' ? PTX_TOKEN_DOTTED : PTX_TOKEN_NAME;
        return end_of_name(at + 1);
    }
    if (*at == '"') {
        token->kind = PTX_TOKEN_STRING;
        for (at++; *at != '"'; at += at[0] == '\\' && at[1] == '"' ? 2 : 1)
            if (!*at || *at == '\n') ptx_fail(lexer, token, "this string never ends");
        return at + 1;
    }
    if (!*at || !strchr("{}[]()<>,;:@!|+-=", *at))
        ptx_fail(lexer, token, "unexpected byte 0x%02X", (unsigned char)*at);
    token->kind = PTX_TOKEN_MARK;
    return at + 1;
}

void ptx_count_tokens(PtxLexer *lexer, const PtxToken *at, size_t count) {
    lexer->token_count += count;
    if (lexer->token_count > FW_SIM_MAX_TOKENS)
        ptx_fail(lexer, at, "the limit on tokens, with calls inlined, is %d", FW_SIM_MAX_TOKENS);
}

PtxLexer ptx_lex(Context *cx, const char *text, size_t length) {
    PtxLexer lexer = {.cx = cx};
    VEC(PtxToken) tokens = {0};
    PtxToken token = {.line = 1, .text = text};
    for (skip_blanks(&lexer, &token); token.text < text + length; skip_blanks(&lexer, &token)) {
        token.length = (uint32_t)(scan(&lexer, &token) - token.text);
        ptx_count_tokens(&lexer, &token, 1);
        VEC_PUSH(cx, tokens, token);
        token.text += token.length;
    }
    VEC_PUSH(cx, tokens, (PtxToken){PTX_TOKEN_END, token.line, token.text, 0});
    lexer.at = tokens.items;
    return lexer;
}

bool ptx_is(const PtxToken *token, const char *text) {
    return token->text[0] == text[0] && strlen(text) == token->length &&
           memcmp(token->text, text, token->length) == 0;
}

bool ptx_accept(PtxLexer *lexer, const char *text) {
    if (!ptx_is(lexer->at, text)) return false;
    lexer->at++;
    return true;
}

void ptx_expect(PtxLexer *lexer, const char *text) {
    if (!ptx_accept(lexer, text)) ptx_fail_expected(lexer, context_format(lexer->cx, "`%s`", text));
}

const PtxToken *ptx_take(PtxLexer *lexer, PtxTokenKind kind, const char *what) {
    if (lexer->at->kind != kind) ptx_fail_expected(lexer, what);
    return lexer->at++;
}

static bool read_digits(const char *at, const char *end, unsigned base, uint64_t *value) {
    *value = 0;
    if (at >= end) return false;
    for (; at < end; at++) {
        unsigned digit = is_digit(*at) ? (unsigned)(*at - '0') : (unsigned)((*at | 32) - 'a') + 10;
        if (digit >= base || (digit < 10 && !is_digit(*at)) ||
            __builtin_mul_overflow(*value, base, value) ||
            __builtin_add_overflow(*value, digit, value))
            return false;
    }
    return true;
}

static bool read_number(const PtxToken *token, PtxLiteral *literal) {
    const char *at = token->text, *end = at + token->length;
    int prefix = at[0] == '0' && token->length > 1 ? at[1] | 32 : 0;
    if (prefix == 'f' || prefix == 'd') {
        literal->kind = prefix == 'f' ? LITERAL_F32 : LITERAL_F64;
        return token->length == (prefix == 'f' ? 10 : 18) &&
               read_digits(at + 2, end, 16, &literal->bits);
    }
    if (prefix != 'x' && (memchr(at, '.', token->length) || memchr(at, 'e', token->length))) {
        char *parsed;
        double value = parse_double(at, &parsed);
        literal->kind = LITERAL_F64;
        memcpy(&literal->bits, &value, sizeof value);
        return parsed == end;
    }
    literal->kind = LITERAL_INTEGER;
    if (end[-1] == 'U') end--;
    if (prefix == 'x' || prefix == 'b')
        return read_digits(at + 2, end, prefix == 'x' ? 16 : 2, &literal->bits);
    return read_digits(at, end, prefix ? 8 : 10, &literal->bits);
}

PtxLiteral ptx_literal(PtxLexer *lexer) {
    bool negative = ptx_accept(lexer, "-");
    const PtxToken *token = ptx_take(lexer, PTX_TOKEN_NUMBER, "a number");
    PtxLiteral literal;
    if (!read_number(token, &literal))
        ptx_fail(lexer, token, "`%.*s` is not a number", SPELLING(token));
    if (negative && literal.kind == LITERAL_INTEGER)
        literal.bits = 0 - literal.bits;
    else if (negative)
        literal.bits ^= (uint64_t)1 << (literal.kind == LITERAL_F32 ? 31 : 63);
    return literal;
}

uint64_t ptx_integer(PtxLexer *lexer, uint64_t most) {
    const PtxToken *at = lexer->at;
    PtxLiteral literal = ptx_literal(lexer);
    if (literal.kind != LITERAL_INTEGER || literal.bits > most)
        ptx_fail(lexer, at, "expected an integer from 0 to %llu", (unsigned long long)most);
    return literal.bits;
}

uint64_t ptx_displacement(PtxLexer *lexer) {
    return ptx_accept(lexer, "+") || ptx_is(lexer->at, "-") ? ptx_integer(lexer, UINT64_MAX) : 0;
}

void ptx_skip_braces(PtxLexer *lexer) {
    ptx_expect(lexer, "{");
    for (size_t depth = 1; depth > 0; lexer->at++) {
        if (lexer->at->kind == PTX_TOKEN_END) ptx_fail_expected(lexer, "`}`");
        if (ptx_is(lexer->at, "{")) depth++;
        if (ptx_is(lexer->at, "}")) depth--;
    }
}

void ptx_skip_pragma(PtxLexer *lexer) {
    do ptx_take(lexer, PTX_TOKEN_STRING, "a string");
    while (ptx_accept(lexer, ","));
    ptx_expect(lexer, ";");
}
