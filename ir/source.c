#include "ir/source.h"

#include <stdio.h>
#include <string.h>

enum { EXCERPT_BEFORE = 80, EXCERPT_AFTER = 120 }; /* bytes shown around a span in a long line */
enum { COMMENT_BYTES = 400 };                      /* and of the comment that ends it */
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

/* Appends the characters that begin before `end`, up to the line's end, and says where it stops. */
static uint32_t add_printable(Text *text, const Source *source, uint32_t at, uint32_t end) {
    while (at < end && at < source->length && !is_line_end(source->text[at])) {
        uint32_t length = printable_length((const unsigned char *)source->text + at);
        text_append(text, length ? source->text + at : "?", length ? length : 1);
        at += length ? length : 1;
    }
    return at;
}

static bool goes_on(const Source *source, uint32_t at) {
    return at < source->length && !is_line_end(source->text[at]);
}

static void add_lead(Text *text, const Source *source, Span span) {
    uint32_t at = span.begin;
    while (at > 0 && !is_line_end(source->text[at - 1]) && span.begin - at <= EXCERPT_BEFORE) at--;
    if (span.begin - at > EXCERPT_BEFORE) {
        at = span.begin - EXCERPT_BEFORE;
        text_add(text, "...");
    }
    add_printable(text, source, at, span.begin);
}

/* A long line keeps its comment, where a frontend may say what the line came from. */
static void add_rest(Text *text, const Source *source, Span span) {
    uint32_t comment = span.begin, end = span.begin + EXCERPT_AFTER + 1;
    while (goes_on(source, comment) && source->text[comment] != '#') comment++;
    if (add_printable(text, source, span.begin, comment < end ? comment : end) < comment)
        text_add(text, goes_on(source, comment) ? "... " : "...");
    if (goes_on(source, add_printable(text, source, comment, comment + COMMENT_BYTES)))
        text_add(text, "...");
}

void source_quote(Text *text, const Source *source, Span span) {
    if (!points_into(source, span)) return;
    add_lead(text, source, span);
    add_rest(text, source, span);
}

static void add_excerpt(Text *text, const Source *source, Span span, int line) {
    Text lead = {.cx = text->cx}, marked = {.cx = text->cx};
    add_lead(&lead, source, span);
    uint32_t end = span.begin + EXCERPT_AFTER + 1;
    add_printable(&marked, source, span.begin, span.end < end ? span.end : end);
    text_printf(text, "\n%5d | %s", line, text_string(&lead));
    add_rest(text, source, span);
    text_add(text, "\n      | ");
    for (const char *c = text_string(&lead); *c; c++)
        if (starts_character(*c)) text_add(text, *c == '\t' ? "\t" : " ");
    text_add(text, "^");
    for (size_t i = 1; i < marked.length; i++)
        if (starts_character(marked.bytes[i])) text_add(text, "~");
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
