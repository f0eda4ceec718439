/* NVRTC: the real one, from REAL_NVRTC, but with PTX for a cubin and with calls that can fail. */
#include "runtime/cuda/code/nvrtc_loader.h"
#include "tests/cuda/fake_driver/state.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

static void *library;

static void open_real(void) { library = dlopen(REAL_NVRTC, RTLD_NOW | RTLD_LOCAL); }

static void *find_real(const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_real);
    void *function = library ? dlsym(library, name) : NULL;
    if (!function) abort();
    return function;
}

#define REAL(name) ((__typeof__(name) *)find_real(#name))

/* The lock is not held while the real one works. */
static nvrtcResult count(const char *function) {
    LOCKED;
    CUresult injected = count_call(function);
    return !injected                              ? NVRTC_SUCCESS
           : injected == CUDA_ERROR_OUT_OF_MEMORY ? NVRTC_ERROR_OUT_OF_MEMORY
                                                  : NVRTC_ERROR_INTERNAL_ERROR;
}

#define COUNT()                             \
    nvrtcResult injected = count(__func__); \
    if (injected) return injected

/* By NVRTC's manual, these fail only on a NULL. */
const char *nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString)(result); }
nvrtcResult nvrtcVersion(int *major, int *minor) { return REAL(nvrtcVersion)(major, minor); }
nvrtcResult nvrtcGetNumSupportedArchs(int *count) { return REAL(nvrtcGetNumSupportedArchs)(count); }
nvrtcResult nvrtcGetSupportedArchs(int *numbers) { return REAL(nvrtcGetSupportedArchs)(numbers); }

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name,
                               int header_count, const char *const *headers,
                               const char *const *names) {
    COUNT();
    nvrtcResult result =
        REAL(nvrtcCreateProgram)(program, source, name, header_count, headers, names);
    LOCKED;
    if (result == NVRTC_SUCCESS) object_add(HANDLE, *program, NULL, NULL);
    return result;
}

static void forget(nvrtcProgram program) {
    LOCKED;
    Object *handle = object_find(HANDLE, program);
    if (!handle) abort();
    object_remove(handle);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
    forget(*program);
    REAL(nvrtcDestroyProgram)(program);
    return count(__func__);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int option_count, const char *const *given) {
    COUNT();
    static const char real_arch[] = "--gpu-architecture=sm_";
    const char *options[16];
    char virtual_arch[64];
    if ((size_t)option_count > COUNT_OF(options)) abort();
    for (int i = 0; i < option_count; i++) {
        options[i] = given[i];
        if (strncmp(given[i], real_arch, strlen(real_arch)) != 0) continue;
        snprintf(virtual_arch, sizeof virtual_arch, "--gpu-architecture=compute_%s",
                 given[i] + strlen(real_arch));
        options[i] = virtual_arch;
    }
    return REAL(nvrtcCompileProgram)(program, option_count, options);
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size) {
    COUNT();
    return REAL(nvrtcGetProgramLogSize)(program, size);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) {
    COUNT();
    return REAL(nvrtcGetProgramLog)(program, log);
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *size) {
    COUNT();
    return REAL(nvrtcGetPTXSize)(program, size);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *ptx) {
    COUNT();
    return REAL(nvrtcGetPTX)(program, ptx);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) {
    COUNT();
    nvrtcResult result = REAL(nvrtcGetPTXSize)(program, size);
    *size += strlen(CUBIN_MARK);
    return result;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) {
    COUNT();
    return REAL(nvrtcGetPTX)(program, stpcpy(cubin, CUBIN_MARK));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
