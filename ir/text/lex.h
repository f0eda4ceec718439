/* Splits the text form into tokens. */
#ifndef FW_IR_TEXT_LEX_H
#define FW_IR_TEXT_LEX_H

#include "ir/source.h"

typedef enum {
    TOKEN_END,
    TOKEN_NEWLINE, /* never inside ( ) or [ ] */
    TOKEN_NAME,
    TOKEN_INT,
    TOKEN_FLOAT,
    TOKEN_PUNCTUATION
} TokenKind;

typedef struct {
    TokenKind kind;
    Span span;
    char punctuation;   /* "//" is '/' */
    uint64_t magnitude; /* of an INT; at most 2^63 */
    double number;      /* of a FLOAT */
} Token;

typedef struct {
    Context *cx;
    const Source *source;
    uint32_t at;
    int brackets;
} Lexer;

Token lex_next(Lexer *lexer);
bool is_identifier(const char *string);

#endif
