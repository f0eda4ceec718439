/* Libraries that load at first use, and then stay for the life of the process. */
#ifndef FW_RUNTIME_SYMBOLS_H
#define FW_RUNTIME_SYMBOLS_H

#include "support/error.h"

#include <dlfcn.h>
#include <string.h>

/* Opens the file that the environment's `variable` names, or else the first of `names` that loads.
 * That list ends with NULL. Fails with FW_ERR_UNAVAILABLE, and with `advice` if none does. */
fw_status open_library(const char *variable, const char *const *names, const char *advice,
                       void **library, const char **path, fw_error *error);

typedef struct {
    const char *name;
    void *function_pointer; /* the address of one */
} Symbol;

/* Gives the name of the first that the library lacks, or NULL. */
const char *bind_symbols(void *library, const Symbol *symbols, size_t count);

#endif
