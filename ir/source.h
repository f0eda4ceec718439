/* Source text, and messages that point into it. */
#ifndef FW_IR_SOURCE_H
#define FW_IR_SOURCE_H

#include "support/text.h"

/* From 1, with columns counted in characters; zeros for a span that points nowhere. */
typedef struct {
    int line, column;
} Position;

typedef struct {
    const char *path;
    const char *text; /* NUL-terminated */
    uint32_t length;
    const Position *marks; /* of bytes at even distances; may be NULL */
} Source;

/* Byte offsets. A span of all zeros points nowhere. */
typedef struct {
    uint32_t begin, end;
} Span;

/* Sets `marks`, without which each position is counted from the start of the text. */
void source_mark(Context *cx, Source *source);
Position source_position(const Source *source, Span span);

/* Appends the span's line, as a message shows it. */
void source_quote(Text *text, const Source *source, Span span);

/* Appends "path:line:column: severity: message", then the line with the span underlined. It starts
 * a new line if `text` is not empty, and does not end the last one. */
void source_message(Text *text, const Source *source, Span span, const char *severity,
                    const char *message);

/* Fails with text from source_message, whose main place is `span`. */
_Noreturn void fail_with_text(const Text *text, fw_status status, const Source *source, Span span);
_Noreturn void fail_at(Context *cx, fw_status status, const Source *source, Span span,
                       const char *format, ...) PRINTF_LIKE(5, 6);

#endif
