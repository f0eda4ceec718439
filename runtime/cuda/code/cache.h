/* The disk cache: one file for each key. An entry holds its whole key and a checksum, so whatever
 * happens to the folder costs only a miss. Any number of threads and processes may share it. */
#ifndef FW_RUNTIME_CUDA_CODE_CACHE_H
#define FW_RUNTIME_CUDA_CODE_CACHE_H

#include "support/error.h"

#include <limits.h>
#include <stdbool.h>

typedef struct {
    char *bytes; /* followed by a NUL; free it with free() */
    size_t size;
} Blob;

/* Fails if FUSEWIRE_CACHE_BYTES is no number. The cache then stores no kernels. */
fw_status cache_check_setting(fw_error *error);

/* Kernels, of which the least recently used make way for new ones. */
bool cache_find(const char *key, Blob *value);
/* Does nothing, and gives false, where it cannot write. */
bool cache_store(const char *key, Blob value);

/* The same for records, which are few and small, and are never evicted. */
bool cache_find_record(const char *key, Blob *value);
bool cache_store_record(const char *key, Blob value);
/* The file that holds the key's record, or would. False if there is no folder for it. */
bool cache_record_path(const char *key, char path[PATH_MAX]);

#endif
