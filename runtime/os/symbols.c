#include "runtime/os/symbols.h"

#include <errno.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>

static fw_status give_outcome(const Loader *loader, fw_error *error) {
    if (loader->outcome.status != FW_OK && error) *error = loader->outcome;
    return loader->outcome.status;
}

fw_status loader_run(Loader *loader, fw_status (*load)(fw_error *error), fw_error *error) {
    if (atomic_load(&loader->is_settled)) return give_outcome(loader, error);
    pthread_mutex_lock(&loader->lock);
    if (!atomic_load(&loader->is_settled)) {
        loader->outcome.status = load(&loader->outcome);
        atomic_store(&loader->is_settled, loader->outcome.status != FW_ERR_NO_MEMORY);
    }
    fw_status status = give_outcome(loader, error);
    pthread_mutex_unlock(&loader->lock);
    return status;
}

fw_status open_file(const char *file, void **library, fw_error *error) {
    *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (*library) return FW_OK;
    errno = 0;
    const char *reason = dlerror();
    /* Where mmap fails, glibc gives only these words. */
    bool lacks_memory = errno == ENOMEM || strstr(reason, "failed to map segment") ||
                        strstr(reason, "cannot map zero-fill");
    fw_status status = lacks_memory ? FW_ERR_NO_MEMORY : FW_ERR_UNAVAILABLE;
    return FAILURE(error, status, "%s", reason);
}

fw_status open_library(const char *variable, const char *const *names, const char *advice,
                       void **library, const char **path, fw_error *error) {
    const char *chosen = secure_getenv(variable);
    fw_error why;
    fw_status status = FW_ERR_UNAVAILABLE;
    if (chosen && chosen[0]) {
        status = open_file(chosen, library, &why);
        if (status != FW_OK)
            return FAILURE(error, status, "cannot load %s: %s", variable, why.message);
    }
    for (; status == FW_ERR_UNAVAILABLE && *names; names++)
        status = open_file(*names, library, &why);
    if (status == FW_ERR_NO_MEMORY) return FAILURE(error, status, "%s", why.message);
    struct link_map *map;
    if (status != FW_OK || dlinfo(*library, RTLD_DI_LINKMAP, (void *)&map) != 0)
        return FAILURE(error, FW_ERR_UNAVAILABLE, "%s", advice);
    const char *real = realpath(map->l_name, NULL);
    if (!real && errno == ENOMEM) return OUT_OF_MEMORY(error);
    *path = real ? real : map->l_name;
    return FW_OK;
}

const char *bind_symbols(void *library, const Symbol *symbols, size_t count) {
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address) return symbols[i].name;
        memcpy(symbols[i].function_pointer, (const void *)&address, sizeof address);
    }
    return NULL;
}
