/* Lays out a call's temporaries. Two share memory if one's last launch is before the other's
 * first. */
#ifndef FW_RUNTIME_EXEC_WORKSPACE_H
#define FW_RUNTIME_EXEC_WORKSPACE_H

#include "runtime/exec/executable.h"

/* From the uses of its launches. */
Lifetimes workspace_lifetimes(Context *cx, const Executable *executable);

/* Both of these take each temporary's size in `places`, by buffer, and leave its offset there. They
 * give the bytes in all. */
size_t workspace_share(Context *cx, const Executable *executable, size_t *places);
size_t workspace_spread(Context *cx, size_t *places, size_t count);

#endif
