/* Stands in for NVRTC, to plant a fault in a real kernel. It replaces the text of PLANT_OLD, which
 * must occur exactly once, with that of PLANT_NEW. NVRTC's other functions come from the library
 * that it links. */
#include <dlfcn.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name,
                               int numHeaders, const char *const *headers,
                               const char *const *includeNames) {
    __typeof__(nvrtcCreateProgram) *create = dlsym(RTLD_NEXT, "nvrtcCreateProgram");
    const char *old = getenv("PLANT_OLD"), *new = getenv("PLANT_NEW");
    const char *at = old && new ? strstr(src, old) : NULL;
    char *planted;
    if (!create || !at || strstr(at + 1, old) ||
        asprintf(&planted, "%.*s%s%s", (int)(at - src), src, new, at + strlen(old)) < 0)
        return NVRTC_ERROR_INVALID_INPUT;
    nvrtcResult result = create(prog, planted, name, numHeaders, headers, includeNames);
    free(planted);
    return result;
}
