/* Whole files. Each failure unwinds with the path and the cause. */
#ifndef FW_TOOLS_CLI_FILES_H
#define FW_TOOLS_CLI_FILES_H

#include "support/text.h"

/* "-" is standard input. Pipes work too. */
Text file_read(Context *cx, const char *path);
/* What messages call the file. */
const char *file_label(const char *path);
/* Writes a temporary file and renames it, so that `path` is never seen half written. */
void file_replace(Context *cx, const char *path, const void *bytes, size_t length);
/* With its parents. It may exist already. */
void folder_create(Context *cx, const char *path);

#endif
