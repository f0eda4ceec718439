/* Libraries that load at first use, and then stay for the life of the process. */
#ifndef FW_RUNTIME_OS_SYMBOLS_H
#define FW_RUNTIME_OS_SYMBOLS_H

#include "support/error.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

/* Start one as `static Loader loader = {.lock = PTHREAD_MUTEX_INITIALIZER}`. */
typedef struct {
    pthread_mutex_t lock;
    atomic_bool is_settled;
    fw_error outcome;
} Loader;

/* Calls `load` in one thread, and gives its outcome then and ever after. A want of memory may pass,
 * so after FW_ERR_NO_MEMORY the next call tries again. `error` may be NULL. */
fw_status loader_run(Loader *loader, fw_status (*load)(fw_error *error), fw_error *error);

/* dlopen, with the loader's own message on failure: FW_ERR_NO_MEMORY or FW_ERR_UNAVAILABLE. */
fw_status open_file(const char *file, void **library, fw_error *error);

/* Opens the file that the environment's `variable` names, or else the first of `names` that loads.
 * That list ends with NULL. Fails as open_file does, and with `advice` if none is there. */
fw_status open_library(const char *variable, const char *const *names, const char *advice,
                       void **library, const char **path, fw_error *error);

typedef struct {
    const char *name;
    void *function_pointer; /* the address of one */
} Symbol;

/* Gives the name of the first that the library lacks, or NULL. */
const char *bind_symbols(void *library, const Symbol *symbols, size_t count);

#endif
