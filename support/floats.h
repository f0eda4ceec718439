/* The floating-point environment. */
#ifndef FW_SUPPORT_FLOATS_H
#define FW_SUPPORT_FLOATS_H

#include <fenv.h>
#include <fpu_control.h>
#include <stdbool.h>

/* Sets the default modes. Returns true if it had to, and the caller must then restore `callers`
 * with fesetenv. That takes as long as the rest of a small call, so it looks first. */
static inline bool use_default_floats(fenv_t *callers) {
#ifdef __x86_64__
    enum { SSE_FLAGS = 0x3F, SSE_DEFAULT = 0x1F80 };
    fpu_control_t x87;
    _FPU_GETCW(x87);
    if (x87 == _FPU_DEFAULT && (__builtin_ia32_stmxcsr() & ~SSE_FLAGS) == SSE_DEFAULT) return false;
#endif
    fegetenv(callers);
    fesetenv(FE_DFL_ENV);
    return true;
}

#endif
