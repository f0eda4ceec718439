#include "support/sized.h"

#include <string.h>

fw_status read_sized_struct(const char *name, const void *given, size_t first_size, void *own,
                            size_t own_size, fw_error *error) {
    if (!given) return FAILURE(error, FW_ERR_INVALID, "the %s is NULL", name);
    size_t size = *(const size_t *)given;
    if (size < first_size || size > 4096)
        return FAILURE(error, FW_ERR_INVALID, "set the %s's struct_size to sizeof(%s)", name, name);
    for (size_t i = own_size; i < size; i++)
        if (((const char *)given)[i] != 0)
            return FAILURE(error, FW_ERR_INVALID,
                           "the %s uses a field that Fusewire " FW_VERSION " lacks", name);
    memset(own, 0, own_size);
    memcpy(own, given, size < own_size ? size : own_size);
    return FW_OK;
}
