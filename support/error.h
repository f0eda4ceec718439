/* Filling in an fw_error, for code that returns a status. */
#ifndef FW_SUPPORT_ERROR_H
#define FW_SUPPORT_ERROR_H

#include "fusewire.h"

#include <stdarg.h>

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* `error` may be NULL. A message too long to fit ends in "...". */
void error_record(fw_error *error, fw_status status, const char *format, ...) PRINTF_LIKE(3, 4);
void error_record_list(fw_error *error, fw_status status, const char *format, va_list arguments)
    PRINTF_LIKE(3, 0);

/* Records a failure and gives its status: `return FAILURE(error, FW_ERR_INVALID, "...")`. */
#define FAILURE(error, status, ...) (error_record(error, status, __VA_ARGS__), (status))
#define OUT_OF_MEMORY(error) FAILURE(error, FW_ERR_NO_MEMORY, "out of host memory")
#define NULL_ARGUMENT(error) \
    FAILURE(error, FW_ERR_INVALID, "%s: a required argument is NULL", __func__)

/* Returns from the calling function unless `call` gives FW_OK. */
#define TRY(call)                           \
    do {                                    \
        fw_status tried_ = (call);          \
        if (tried_ != FW_OK) return tried_; \
    } while (0)

#endif
