/* Numbers from the environment. */
#ifndef FW_RUNTIME_OS_SETTINGS_H
#define FW_RUNTIME_OS_SETTINGS_H

#include "support/error.h"

/* Leaves `value` as it is if the variable is unset or empty. Fails with FW_ERR_INVALID unless it is
 * a number from `least` to `most`. */
fw_status read_setting(const char *variable, int64_t least, int64_t most, int64_t *value,
                       fw_error *error);

#endif
