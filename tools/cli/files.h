/* Whole files. Each failure unwinds with the path and the cause. */
#ifndef FW_TOOLS_CLI_FILES_H
#define FW_TOOLS_CLI_FILES_H

#include "support/text.h"

enum { FILE_HEAD_BYTES = 128 * 1024 };

/* Says how long a file may be, from its first FILE_HEAD_BYTES and its size, or else fails. A pipe's
 * size is SIZE_MAX. It is not asked about a shorter file. */
typedef size_t FileLimit(const Text *head, size_t size, const char *label);

/* "-" is standard input. Pipes work too. Once it is past the limit it reads no further, and leaves
 * the refusal to the caller. */
Text file_read(Context *cx, const char *path, FileLimit *limit);
/* What messages call the file. */
const char *file_label(const char *path);
/* Writes a temporary file and renames it, so that `path` is never seen half written. */
void file_replace(Context *cx, const char *path, const void *bytes, size_t length);
/* With its parents. It may exist already. */
void folder_create(Context *cx, const char *path);

#endif
