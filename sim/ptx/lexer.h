/* Splits PTX into tokens, and steps through them. Every failure names its line. */
#ifndef FW_SIM_PTX_LEXER_H
#define FW_SIM_PTX_LEXER_H

#include "support/context.h"

typedef enum {
    PTX_TOKEN_END,
    PTX_TOKEN_NAME,   /* add, %r1, $L__BB0_2 */
    PTX_TOKEN_DOTTED, /* .reg, .f32, .shared::cta */
    PTX_TOKEN_NUMBER,
    PTX_TOKEN_STRING,
    PTX_TOKEN_MARK /* one character of punctuation */
} PtxTokenKind;

typedef struct {
    PtxTokenKind kind;
    int32_t line;
    const char *text;
    uint32_t length;
} PtxToken;

/* The arguments for "%.*s". */
#define SPELLING(token) (int)((token)->length < 200 ? (token)->length : 200), (token)->text

typedef struct {
    Context *cx;
    const PtxToken *at; /* never passes the end token */
    size_t token_count; /* in the text, and again in each function that is inlined */
} PtxLexer;

typedef struct {
    enum { LITERAL_INTEGER, LITERAL_F32, LITERAL_F64 } kind;
    uint64_t bits;
} PtxLiteral;

/* text[length] must be a NUL. */
PtxLexer ptx_lex(Context *cx, const char *text, size_t length);

_Noreturn void ptx_fail(const PtxLexer *lexer, const PtxToken *at, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* Fails with "expected WHAT, but found" the next token. */
_Noreturn void ptx_fail_expected(const PtxLexer *lexer, const char *what);

/* Adds to token_count, and fails if that passes the limit. */
void ptx_count_tokens(PtxLexer *lexer, const PtxToken *at, size_t count);

bool ptx_is(const PtxToken *token, const char *text);
bool ptx_accept(PtxLexer *lexer, const char *text);
void ptx_expect(PtxLexer *lexer, const char *text);
const PtxToken *ptx_take(PtxLexer *lexer, PtxTokenKind kind, const char *what);
/* A number, which may follow a minus sign. */
PtxLiteral ptx_literal(PtxLexer *lexer);
uint64_t ptx_integer(PtxLexer *lexer, uint64_t most);
/* Any "+ 4" or "- 4" that follows an address; 0 if there is none. */
uint64_t ptx_displacement(PtxLexer *lexer);
/* Passes a pair of braces and all between them. */
void ptx_skip_braces(PtxLexer *lexer);
/* Passes what follows a .pragma, which only advises the assembler. */
void ptx_skip_pragma(PtxLexer *lexer);

#endif
