/* exit() destroys the globals of LLVM and NVRTC while other threads, and the host program's own
 * exit handlers, may still want them. So it waits for the compilations that are under way, and
 * later ones are refused. */
#ifndef FW_RUNTIME_OS_EXIT_H
#define FW_RUNTIME_OS_EXIT_H

#include "fusewire.h"

#include <stdatomic.h>

/* There is a static one for each compiler. */
typedef struct {
    _Atomic uint64_t uses;
} ExitGuard;

/* The compiler must be loaded. Unless this fails, with FW_ERR_UNAVAILABLE, exit_allow follows on
 * the same thread, which cannot be cancelled in between. */
fw_status exit_delay(ExitGuard *guard, fw_error *error);
void exit_allow(ExitGuard *guard);

#endif
