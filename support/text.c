#include "support/text.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *reserve(Text *text, size_t more) {
    if (!text->bytes || text->length + more >= text->capacity) {
        size_t capacity = 2 * (text->length + more) + 64;
        char *bytes = context_alloc(text->cx, capacity, 1);
        if (text->bytes) memcpy(bytes, text->bytes, text->length);
        text->bytes = bytes;
        text->capacity = capacity;
    }
    return text->bytes + text->length;
}

void text_append(Text *text, const char *bytes, size_t length) {
    char *end = reserve(text, length);
    if (length > 0) memcpy(end, bytes, length);
    end[length] = '\0';
    text->length += length;
}

void text_add(Text *text, const char *string) { text_append(text, string, strlen(string)); }

void text_printf(Text *text, const char *format, ...) {
    char usual[256];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(usual, sizeof usual, format, arguments);
    va_end(arguments);
    REQUIRE(text->cx, length >= 0);
    if (length < (int)sizeof usual) {
        text_append(text, usual, (size_t)length);
        return;
    }
    char *end = reserve(text, (size_t)length);
    va_start(arguments, format);
    vsnprintf(end, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)length;
}

/* glibc and musl both return a static object for this request, so it cannot fail. */
static locale_t c_locale(void) { return newlocale(LC_ALL_MASK, "C", (locale_t)0); }

double parse_double(const char *string, char **end) {
    locale_t locale = c_locale();
    double value = strtod_l(string, end, locale);
    freelocale(locale);
    return value;
}

void text_double(Text *text, double value, bool single) {
    if (!isfinite(value)) {
        text_add(text, isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
        return;
    }
    char digits[40];
    locale_t locale = c_locale(), outer = uselocale(locale);
    for (int precision = 6; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        double back = strtod(digits, NULL);
        if (single ? (float)back == (float)value : back == value) break;
    }
    uselocale(outer);
    freelocale(locale);
    text_add(text, digits);
    if (!strpbrk(digits, ".e")) text_add(text, ".0");
}

void text_integers(Text *text, const int64_t *values, int count) {
    text_add(text, "[");
    for (int i = 0; i < count; i++) text_printf(text, "%s%" PRId64, i ? ", " : "", values[i]);
    text_add(text, "]");
}

const char *text_string(const Text *text) { return text->bytes ? text->bytes : ""; }

char *text_export(const Text *text) {
    char *copy = malloc(text->length + 1);
    if (!copy) fail(text->cx, FW_ERR_NO_MEMORY, "out of host memory");
    memcpy(copy, text_string(text), text->length + 1);
    return copy;
}
