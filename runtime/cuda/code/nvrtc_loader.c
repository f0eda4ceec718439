/* Finds libnvrtc, which then stays for the life of the process. */
#include "runtime/cuda/code/nvrtc_loader.h"

#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"
#include "runtime/os/symbols.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

Nvrtc nvrtc;

/* NVRTC opens its builtins by name alone, which misses a wheel's folder unless they are loaded
 * already. If they are nowhere, the first compilation says so. */
static void preload_builtins(void) {
    const char *slash = strrchr(nvrtc.path, '/');
    if (!slash) return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - nvrtc.path),
             nvrtc.path, nvrtc.major, nvrtc.minor);
    dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static fw_status open_nvrtc(fw_error *error) {
    /* A driver loads no cubin of a later major version. */
    int major;
    TRY(driver_major(&major, error));
    const char *const names[] = {major == 12 ? "libnvrtc.so.12" : "libnvrtc.so.13",
                                 major == 12 ? "libnvrtc.so.13" : "libnvrtc.so.12",
#ifdef FUSEWIRE_NVRTC_LIBRARY
                                 FUSEWIRE_NVRTC_LIBRARY,
#endif
                                 NULL};
    void *library;
    TRY(open_library("FUSEWIRE_NVRTC", names,
                     "NVRTC was not found: put libnvrtc.so.13 or libnvrtc.so.12 on the loader's "
                     "path, or set FUSEWIRE_NVRTC to its file",
                     &library, &nvrtc.path, error));
#define AS_NVRTC_SYMBOL(name) {#name, &nvrtc.name},
    const Symbol symbols[] = {NVRTC_FUNCTIONS(AS_NVRTC_SYMBOL)};
    const char *missing = bind_symbols(library, symbols, COUNT_OF(symbols));
    if (missing) return FAILURE(error, FW_ERR_UNAVAILABLE, "%s lacks %s", nvrtc.path, missing);
    /* 12.0 lacks st.async, and allows a kernel only 4 KiB of parameters. */
    if (nvrtc.nvrtcVersion(&nvrtc.major, &nvrtc.minor) != NVRTC_SUCCESS ||
        !nvrtc_is_at_least(12, 1))
        return FAILURE(error, FW_ERR_UNAVAILABLE, "%s is older than NVRTC 12.1", nvrtc.path);
    struct stat status;
    if (stat(nvrtc.path, &status) == 0) nvrtc.file_size = status.st_size;
    preload_builtins();
    return FW_OK;
}

fw_status nvrtc_load(fw_error *error) {
    static Loader loader = {.lock = PTHREAD_MUTEX_INITIALIZER};
    return loader_run(&loader, open_nvrtc, error);
}

fw_status cuda_describe_nvrtc(Description *description, fw_error *error) {
    TRY(nvrtc_load(error));
    snprintf(description->text, sizeof description->text, "%d.%d (%s)", nvrtc.major, nvrtc.minor,
             nvrtc.path);
    return FW_OK;
}
