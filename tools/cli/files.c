#include "tools/cli/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static _Noreturn void fail_on_file(Context *cx, const char *path, const char *action, int cause) {
    bool machine = cause == ENOSPC || cause == EDQUOT || cause == EIO || cause == ENOMEM;
    fail(cx, machine ? FW_ERR_UNAVAILABLE : FW_ERR_INVALID, "%s: cannot %s: %s", path, action,
         strerror(cause));
}

const char *file_label(const char *path) { return strcmp(path, "-") == 0 ? "<stdin>" : path; }

typedef struct {
    const char *label;
    int descriptor;
    FileLimit *limit;
    Text text;
} Reading;

/* Makes room for `length` bytes in all, and reads until it has them. False if the file ends. */
static bool read_up_to(Reading *reading, size_t length) {
    Text *text = &reading->text, before = *text;
    *text = (Text){text->cx, context_alloc(text->cx, length + 1, 1), 0, length + 1};
    text_append(text, before.bytes, before.length);
    while (text->length < length) {
        ssize_t count =
            read(reading->descriptor, text->bytes + text->length, length - text->length);
        if (count == 0) return false;
        if (count > 0)
            text->length += (size_t)count;
        else if (errno != EINTR)
            fail_on_file(text->cx, reading->label, "read it", errno);
    }
    return true;
}

static void read_within_limit(void *argument) {
    Reading *reading = argument;
    if (!read_up_to(reading, FILE_HEAD_BYTES)) return;
    struct stat about;
    bool sized = fstat(reading->descriptor, &about) == 0 && S_ISREG(about.st_mode) &&
                 about.st_size >= FILE_HEAD_BYTES;
    size_t size = sized ? (size_t)about.st_size : SIZE_MAX;
    size_t most = reading->limit(&reading->text, size, reading->label);
    /* A pipe's memory follows what has arrived, since the limit may be only what a header claims.
     */
    for (size_t length = reading->text.length; length <= most;) {
        length = sized && size >= length ? size + 1 : 2 * length;
        if (!read_up_to(reading, length <= most ? length : most + 1)) return;
    }
}

Text file_read(Context *cx, const char *path, FileLimit *limit) {
    bool standard = strcmp(path, "-") == 0;
    Reading reading = {
        file_label(path), standard ? STDIN_FILENO : open(path, O_RDONLY), limit, {.cx = cx}};
    if (reading.descriptor < 0) fail_on_file(cx, path, "read it", errno);
    fw_status status = context_protect(cx, cx->error, read_within_limit, &reading);
    if (!standard) close(reading.descriptor);
    fail_unless_ok(cx, status);
    return reading.text;
}

/* Gives 0 or the cause. */
static int write_all(int descriptor, const char *bytes, size_t length) {
    while (length > 0) {
        ssize_t count = write(descriptor, bytes, length);
        if (count < 0 && errno == EINTR) continue;
        if (count < 0) return errno;
        bytes += count;
        length -= (size_t)count;
    }
    return 0;
}

void file_replace(Context *cx, const char *path, const void *bytes, size_t length) {
    char *temporary = context_format(cx, "%s.XXXXXX", path);
    int descriptor = mkstemp(temporary);
    if (descriptor < 0) fail_on_file(cx, path, "write it", errno);
    mode_t mask = umask(0);
    umask(mask);
    fchmod(descriptor, 0666 & ~mask); /* some file systems have no modes, which is no failure */
    int cause = write_all(descriptor, bytes, length);
    if (close(descriptor) != 0 && cause == 0) cause = errno;
    if (cause == 0 && rename(temporary, path) != 0) cause = errno;
    if (cause == 0) return;
    unlink(temporary);
    fail_on_file(cx, path, "write it", cause);
}

void folder_create(Context *cx, const char *path) {
    size_t length = strlen(path);
    for (size_t end = 1; end <= length; end++) {
        if (end < length && path[end] != '/') continue;
        const char *folder = context_string(cx, path, end);
        if (mkdir(folder, 0777) == 0) continue;
        int cause = errno == EEXIST ? ENOTDIR : errno;
        struct stat about;
        if (stat(folder, &about) != 0 || !S_ISDIR(about.st_mode))
            fail_on_file(cx, folder, "create the folder", cause);
    }
}
