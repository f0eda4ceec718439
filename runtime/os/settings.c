#include "runtime/os/settings.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

fw_status read_setting(const char *variable, int64_t least, int64_t most, int64_t *value,
                       fw_error *error) {
    const char *text = secure_getenv(variable);
    if (!text || !*text) return FW_OK;
    char *end;
    errno = 0;
    long long number = strtoll(text, &end, 10);
    if (*end || errno != 0 || number < least || number > most)
        return FAILURE(error, FW_ERR_INVALID,
                       "%s is \"%s\", but must be a number from %" PRId64 " to %" PRId64, variable,
                       text, least, most);
    *value = number;
    return FW_OK;
}
