/* An entry is a Header, the key and the value, in a file named by the key's hash. */
#include "runtime/cuda/code/cache.h"

#include "runtime/cuda/code/cache_folder.h"
#include "support/table.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    char format[8];
    uint64_t key_size, value_size, checksum;
} Header;

static Header header_of(const char *key, Blob value) {
    return (Header){"fwcache1", strlen(key), value.size, hash_bytes(value.bytes, value.size, 0)};
}

static FileName name_of(const char *key, FileKind kind) {
    return file_name(hash_bytes(key, strlen(key), 0), kind);
}

static bool read_whole(int file, void *bytes, size_t size) {
    return read(file, bytes, size) == (ssize_t)size;
}

/* The value, if the entry is whole and is this key's. */
static bool read_entry(int file, size_t file_size, const char *key, Blob *value) {
    Header header;
    size_t key_size = strlen(key), prefix = sizeof header + key_size;
    if (file_size < prefix || !read_whole(file, &header, sizeof header) ||
        header.value_size != file_size - prefix)
        return false;
    Blob found = {malloc(file_size), file_size - prefix};
    if (found.bytes && read_whole(file, found.bytes, key_size) &&
        memcmp(found.bytes, key, key_size) == 0 && read_whole(file, found.bytes, found.size)) {
        Header expected = header_of(key, found);
        if (memcmp(&header, &expected, sizeof header) == 0) {
            found.bytes[found.size] = '\0';
            *value = found;
            return true;
        }
    }
    free(found.bytes);
    return false;
}

static bool find(const char *key, FileKind kind, Blob *value) {
    int folder;
    if (folder_open(false, &folder, NULL) != FW_OK) return false;
    struct stat status;
    int file = folder_open_private(folder, name_of(key, kind).text, O_RDONLY, &status);
    close(folder);
    if (file < 0) return false;
    bool found = read_entry(file, (size_t)status.st_size, key, value);
    if (found) futimens(file, NULL); /* eviction goes by this time */
    close(file);
    return found;
}

static bool write_whole(int file, const void *bytes, size_t size) {
    return write(file, bytes, size) == (ssize_t)size;
}

/* Two writers that drew one name would cost the second only its write. */
static FileName name_a_draft(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return file_name(hash_bytes(&now, sizeof now, (uint64_t)gettid()), FILE_DRAFT);
}

/* An entry appears whole or not at all. What a power cut leaves of one fails its checksum. */
static bool write_entry(int folder, const char *key, FileKind kind, Blob value) {
    FileName draft = name_a_draft();
    int file =
        openat(folder, draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0) return false;
    Header header = header_of(key, value);
    bool written = write_whole(file, &header, sizeof header) &&
                   write_whole(file, key, header.key_size) &&
                   write_whole(file, value.bytes, value.size);
    if (close(file) == 0 && written &&
        renameat(folder, draft.text, folder, name_of(key, kind).text) == 0)
        return true;
    unlinkat(folder, draft.text, 0);
    return false;
}

static bool store(const char *key, FileKind kind, Blob value) {
    int folder;
    size_t bytes = sizeof(Header) + strlen(key) + value.size;
    if (!may_write(bytes) || folder_open(true, &folder, NULL) != FW_OK) return false;
    bool stored = (kind == FILE_RECORD || folder_make_room(folder, bytes)) &&
                  write_entry(folder, key, kind, value);
    close(folder);
    return stored;
}

bool cache_find(const char *key, Blob *value) { return find(key, FILE_KERNEL, value); }
bool cache_store(const char *key, Blob value) { return store(key, FILE_KERNEL, value); }
bool cache_find_record(const char *key, Blob *value) { return find(key, FILE_RECORD, value); }
bool cache_store_record(const char *key, Blob value) { return store(key, FILE_RECORD, value); }

bool cache_record_path(const char *key, char path[PATH_MAX]) {
    if (!folder_path(path)) return false;
    size_t used = strlen(path), room = PATH_MAX - used;
    return (size_t)snprintf(path + used, room, "/%s", name_of(key, FILE_RECORD).text) < room;
}
