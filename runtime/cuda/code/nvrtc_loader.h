/* NVRTC, loaded at first use. */
#ifndef FW_RUNTIME_CUDA_CODE_NVRTC_LOADER_H
#define FW_RUNTIME_CUDA_CODE_NVRTC_LOADER_H

#include "support/error.h"

#include <nvrtc.h>
#include <stdbool.h>

#define NVRTC_FUNCTIONS(X)    \
    X(nvrtcVersion)           \
    X(nvrtcGetErrorString)    \
    X(nvrtcCreateProgram)     \
    X(nvrtcDestroyProgram)    \
    X(nvrtcCompileProgram)    \
    X(nvrtcGetProgramLogSize) \
    X(nvrtcGetProgramLog)     \
    X(nvrtcGetPTXSize)        \
    X(nvrtcGetPTX)            \
    X(nvrtcGetCUBINSize)      \
    X(nvrtcGetCUBIN)

typedef struct {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is a declarator. */
#define AS_NVRTC_FIELD(name) __typeof__(name) *name;
    NVRTC_FUNCTIONS(AS_NVRTC_FIELD)
    int major, minor;
    const char *path;
    long long file_size; /* tells apart the patch releases, which NVRTC does not report */
} Nvrtc;

/* Valid once nvrtc_load has succeeded. */
extern Nvrtc nvrtc;

fw_status nvrtc_load(fw_error *error);

static inline bool nvrtc_is_at_least(int major, int minor) {
    return nvrtc.major > major || (nvrtc.major == major && nvrtc.minor >= minor);
}

#endif
