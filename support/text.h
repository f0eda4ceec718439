/* Growing strings, and numbers as text whatever locale the host program has set. */
#ifndef FW_SUPPORT_TEXT_H
#define FW_SUPPORT_TEXT_H

#include "support/context.h"

/* Start one as `Text text = {.cx = cx}`. */
typedef struct {
    Context *cx;
    char *bytes;
    size_t length, capacity;
} Text;

void text_append(Text *text, const char *bytes, size_t length);
void text_add(Text *text, const char *string);
/* Not for floating-point numbers, whose printf form follows the locale: use text_double. */
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);
/* The shortest form that reads back the same, always with a point, an exponent, inf or nan. With
 * `single` it need only read back as the same float. */
void text_double(Text *text, double value, bool single);
/* Like [1, 2, 3]. */
void text_integers(Text *text, const int64_t *values, int count);
const char *text_string(const Text *text);
/* A copy that outlives the context; free it with free(). */
char *text_export(const Text *text);

/* strtod in the C locale. */
double parse_double(const char *string, char **end);

#endif
