#include "runtime/symbols.h"

#include <link.h>
#include <stdbool.h>
#include <stdlib.h>

fw_status open_library(const char *variable, const char *const *names, const char *advice,
                       void **library, const char **path, fw_error *error) {
    const char *chosen = secure_getenv(variable);
    bool is_chosen = chosen && chosen[0];
    *library = is_chosen ? dlopen(chosen, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (is_chosen && !*library)
        return FAILURE(error, FW_ERR_UNAVAILABLE, "cannot load %s: %s", variable, dlerror());
    for (; !*library && *names; names++) *library = dlopen(*names, RTLD_NOW | RTLD_LOCAL);
    struct link_map *map;
    if (!*library || dlinfo(*library, RTLD_DI_LINKMAP, (void *)&map) != 0)
        return FAILURE(error, FW_ERR_UNAVAILABLE, "%s", advice);
    const char *real = realpath(map->l_name, NULL);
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
