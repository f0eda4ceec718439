/* The public structs that begin with their `struct_size`, and grow at the end. */
#ifndef FW_SUPPORT_SIZED_H
#define FW_SUPPORT_SIZED_H

#include "support/error.h"

/* Copies a caller's struct over a zeroed one of today's size. `first_size` is its size in the first
 * release that had it. */
fw_status read_sized_struct(const char *name, const void *given, size_t first_size, void *own,
                            size_t own_size, fw_error *error);

#endif
