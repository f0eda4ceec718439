/* The disk cache's folder: where it is, whose it is, and how much it holds. A folder may hold other
 * files too, which are never touched. */
#ifndef FW_RUNTIME_CUDA_CODE_CACHE_FOLDER_H
#define FW_RUNTIME_CUDA_CODE_CACHE_FOLDER_H

#include "support/error.h"

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

typedef enum { FILE_KERNEL, FILE_RECORD, FILE_DRAFT } FileKind;

typedef struct {
    char text[32];
} FileName;

FileName file_name(uint64_t number, FileKind kind);

/* False if the environment names none. */
bool folder_path(char path[PATH_MAX]);
/* Gives a descriptor, unless the folder is another user's or open to all. `error` may be NULL. */
fw_status folder_open(bool creating, int *folder, fw_error *error);

/* Opens a regular file that no other user can have written, or gives -1. */
int folder_open_private(int folder, const char *name, int flags, struct stat *status);

/* Whether a file may have that size. A write past the process's limit would raise SIGXFSZ. */
bool may_write(uint64_t bytes);
/* Evicts until a new kernel of that size fits under the cap. False if it never would. */
bool folder_make_room(int folder, uint64_t bytes);

#endif
