/* An entry is a Header, the key and the value, in a file named by the key's hash. */
#include "runtime/cuda/cache.h"

#include "runtime/cuda/device.h"
#include "support/table.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    char format[8];
    uint64_t key_size, value_size, checksum;
} Header;

typedef struct {
    char text[PATH_MAX];
} Path;

static bool join(Path *path, const char *start, const char *rest) {
    int length = snprintf(path->text, sizeof path->text, "%s%s", start, rest);
    return length >= 0 && (size_t)length < sizeof path->text;
}

static bool find_folder(Path *folder) {
    const char *chosen = secure_getenv("FUSEWIRE_CACHE_DIR");
    if (chosen && chosen[0]) return join(folder, chosen, "");
    /* The XDG rules ignore a relative path. */
    const char *xdg = secure_getenv("XDG_CACHE_HOME");
    if (xdg && xdg[0] == '/') return join(folder, xdg, "/fusewire");
    const char *home = secure_getenv("HOME");
    return home && home[0] == '/' && join(folder, home, "/.cache/fusewire");
}

/* With its parents. A failure shows when the folder is used. */
static void make_folder(Path *folder) {
    for (char *slash = strchr(folder->text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(folder->text, S_IRWXU);
        *slash = '/';
    }
    mkdir(folder->text, S_IRWXU);
}

static bool find_entry(const char *key, Path *folder, Path *entry) {
    char name[32];
    snprintf(name, sizeof name, "/%016" PRIx64, hash_bytes(key, strlen(key), 0));
    return find_folder(folder) && join(entry, folder->text, name);
}

static Header header_of(const char *key, Blob value) {
    return (Header){"fwcache1", strlen(key), value.size, hash_bytes(value.bytes, value.size, 0)};
}

/* The rest of the file, if no other user can have written it: an entry is code that will run. */
static bool read_private(int descriptor, Blob *file) {
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
        (status.st_mode & (S_IWGRP | S_IWOTH)))
        return false;
    file->size = (size_t)status.st_size;
    file->bytes = malloc(file->size + 1);
    return file->bytes && read(descriptor, file->bytes, file->size) == (ssize_t)file->size;
}

/* Cuts an entry down to its value, if it is whole and is this key's. */
static bool unwrap(const char *key, Blob *entry) {
    size_t key_size = strlen(key), prefix = sizeof(Header) + key_size;
    if (entry->size < prefix) return false;
    Blob value = {entry->bytes + prefix, entry->size - prefix};
    Header expected = header_of(key, value);
    if (memcmp(entry->bytes, &expected, sizeof expected) != 0 ||
        memcmp(entry->bytes + sizeof expected, key, key_size) != 0)
        return false;
    memmove(entry->bytes, value.bytes, value.size);
    entry->bytes[value.size] = '\0';
    entry->size = value.size;
    return true;
}

bool cache_find(const char *key, Blob *value) {
    Path folder, path;
    if (!find_entry(key, &folder, &path)) return false;
    int descriptor = open(path.text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (descriptor < 0) return false;
    Blob entry = {0};
    bool found = read_private(descriptor, &entry) && unwrap(key, &entry);
    close(descriptor);
    if (found)
        *value = entry;
    else
        free(entry.bytes);
    return found;
}

static bool write_whole(int descriptor, const void *bytes, size_t size) {
    return write(descriptor, bytes, size) == (ssize_t)size;
}

bool cache_store(const char *key, Blob value) {
    Path folder, path, draft;
    if (!find_entry(key, &folder, &path) || !join(&draft, path.text, ".XXXXXX")) return false;
    make_folder(&folder);
    int descriptor = mkostemp(draft.text, O_CLOEXEC);
    if (descriptor < 0) return false;
    Header header = header_of(key, value);
    bool written = write_whole(descriptor, &header, sizeof header) &&
                   write_whole(descriptor, key, header.key_size) &&
                   write_whole(descriptor, value.bytes, value.size);
    if (close(descriptor) == 0 && written && rename(draft.text, path.text) == 0) return true;
    unlink(draft.text);
    return false;
}

bool cache_path(const char *key, char path[PATH_MAX]) {
    Path folder, entry;
    if (!find_entry(key, &folder, &entry)) return false;
    memcpy(path, entry.text, strlen(entry.text) + 1);
    return true;
}

fw_status cuda_describe_cache(Description *description, fw_error *error) {
    Path folder, inside;
    if (!find_folder(&folder) || !join(&inside, folder.text, "/."))
        return FAILURE(error, FW_ERR_UNAVAILABLE,
                       "none of FUSEWIRE_CACHE_DIR, XDG_CACHE_HOME and HOME names a usable folder");
    make_folder(&folder);
    if (access(inside.text, W_OK | X_OK) != 0)
        return FAILURE(error, FW_ERR_UNAVAILABLE, "cannot write to %s: %s", folder.text,
                       strerror(errno));
    snprintf(description->text, sizeof description->text, "%.1000s", folder.text);
    return FW_OK;
}
