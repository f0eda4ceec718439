#include "ir/source.h"

#include <stdio.h>
#include <string.h>

enum { EXCERPT_BEFORE = 80, EXCERPT_AFTER = 120 }; /* bytes shown around a span in a long line */
enum { MARK_BYTES = 256 };

static bool is_line_end(char c) { return c == '\n' || c == '\r'; }
static bool starts_character(char c) { return ((unsigned char)c & 0xC0) != 0x80; }

static bool points_into(const Source *source, Span span) {
    return source->text && (span.begin || span.end) && span.begin <= source->length;
}

/* The position of byte `end`, from that of byte `at`. */
static Position advance(const char *text, Position position, uint32_t at, uint32_t end) {
    for (; at < end; at++) {
        position.line += text[at] == '\n' || (text[at] == '\r' && text[at + 1] != '\n');
        position.column = is_line_end(text[at]) ? 1 : position.column + starts_character(text[at]);
    }
    return position;
}

void source_mark(Context *cx, Source *source) {
    Position *marks = NEW_ARRAY(cx, Position, source->length / MARK_BYTES + 1);
    marks[0] = (Position){1, 1};
    for (uint32_t i = 0; i < source->length / MARK_BYTES; i++)
        marks[i + 1] = advance(source->text, marks[i], i * MARK_BYTES, (i + 1) * MARK_BYTES);
    source->marks = marks;
}

Position source_position(const Source *source, Span span) {
    if (!points_into(source, span)) return (Position){0, 0};
    if (!source->marks) return advance(source->text, (Position){1, 1}, 0, span.begin);
    uint32_t mark = span.begin / MARK_BYTES;
    return advance(source->text, source->marks[mark], mark * MARK_BYTES, span.begin);
}

/* The length of the printable UTF-8 character at `bytes`, or 0. */
static uint32_t printable_length(const unsigned char *bytes) {
    if (bytes[0] < 0x80) return bytes[0] == '\t' || (bytes[0] >= ' ' && bytes[0] != 0x7F);
    if (bytes[0] < 0xC2 || bytes[0] > 0xF4) return 0;
    unsigned char low = bytes[0] == 0xC2 || bytes[0] == 0xE0 ? 0xA0
                        : bytes[0] == 0xF0                   ? 0x90
                                                             : 0x80;
    unsigned char high = bytes[0] == 0xED ? 0x9F : bytes[0] == 0xF4 ? 0x8F : 0xBF;
    if (bytes[1] < low || bytes[1] > high) return 0;
    uint32_t length = bytes[0] < 0xE0 ? 2 : bytes[0] < 0xF0 ? 3 : 4;
    for (uint32_t i = 2; i < length; i++)
        if (starts_character((char)bytes[i])) return 0;
    return length;
}

static void add_excerpt(Text *text, const Source *source, Span span, int line) {
    Text marks = {.cx = text->cx};
    uint32_t at = span.begin;
    while (at > 0 && !is_line_end(source->text[at - 1]) && span.begin - at <= EXCERPT_BEFORE) at--;
    text_printf(text, "\n%5d | ", line);
    if (span.begin - at > EXCERPT_BEFORE) {
        at = span.begin - EXCERPT_BEFORE;
        text_add(text, "...");
        text_add(&marks, "   ");
    }
    bool marked = false;
    while (at < source->length && !is_line_end(source->text[at])) {
        if (at > span.begin + EXCERPT_AFTER) {
            text_add(text, "...");
            break;
        }
        uint32_t length = printable_length((const unsigned char *)source->text + at);
        text_append(text, length ? source->text + at : "?", length ? length : 1);
        if (at < span.begin) {
            text_add(&marks, source->text[at] == '\t' ? "\t" : " ");
        } else if (at < span.end) {
            text_add(&marks, marked ? "~" : "^");
            marked = true;
        }
        at += length ? length : 1;
    }
    text_printf(text, "\n      | %s%s", text_string(&marks), marked ? "" : "^");
}

void source_message(Text *text, const Source *source, Span span, const char *severity,
                    const char *message) {
    Position position = source_position(source, span);
    if (text->length > 0) text_add(text, "\n");
    if (position.line > 0)
        text_printf(text, "%s:%d:%d: ", source->path, position.line, position.column);
    else if (source->path)
        text_printf(text, "%s: ", source->path);
    text_printf(text, "%s: %s", severity, message);
    if (position.line > 0) add_excerpt(text, source, span, position.line);
}

void fail_with_text(const Text *text, fw_status status, const Source *source, Span span) {
    fw_error *error = text->cx->error;
    Position position = source_position(source, span);
    error_record(error, status, "%s", text_string(text));
    error->line = position.line;
    error->column = position.column;
    fail_again(text->cx);
}

void fail_at(Context *cx, fw_status status, const Source *source, Span span, const char *format,
             ...) {
    va_list arguments;
    va_start(arguments, format);
    error_record_list(cx->error, status, format, arguments);
    va_end(arguments);
    Text text = {.cx = cx};
    source_message(&text, source, span, "error", cx->error->message);
    fail_with_text(&text, status, source, span);
}
