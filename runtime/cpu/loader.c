#include "runtime/cpu/loader.h"

#include "runtime/os/symbols.h"

#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char module_name[] = "libfusewire-llvm.so";

#define REMEDY                                                                    \
    "Install LLVM 19 (apt install llvm-19-dev) and build Fusewire again, or set " \
    "FUSEWIRE_LLVM_MODULE to the module's path"

static bool join(char path[PATH_MAX], const char *folder, const char *between, const char *name) {
    return snprintf(path, PATH_MAX, "%s/%s%s", folder, between, name) < PATH_MAX;
}

/* The loader's name for a program is whatever started it, and its name for a library may be
 * relative to a directory that the process has left. A library's origin is absolute. */
bool find_own_folder(char folder[PATH_MAX], bool *is_program) {
    Dl_info info;
    struct link_map *self;
    if (!dladdr1(module_name, &info, (void **)&self, RTLD_DL_LINKMAP)) return false;
    char file[PATH_MAX] = "/proc/self/exe";
    *is_program = self->l_name[0] == '\0';
    if (!*is_program && (dlinfo(self, RTLD_DI_ORIGIN, folder) != 0 ||
                         !join(file, folder, "", basename(self->l_name))))
        return false;
    if (!realpath(file, folder)) return false;
    *strrchr(folder, '/') = '\0';
    return true;
}

static fw_status find_module(char path[PATH_MAX], fw_error *error) {
    char folder[PATH_MAX];
    bool is_program;
    if (!find_own_folder(folder, &is_program))
        return FAILURE(error, FW_ERR_UNAVAILABLE,
                       "the CPU back end cannot tell where Fusewire is installed. Set "
                       "FUSEWIRE_LLVM_MODULE to the path of %s",
                       module_name);
    if (join(path, folder, "", module_name) && access(path, F_OK) == 0) return FW_OK;
    if (is_program && join(path, folder, "../lib/", module_name) && access(path, F_OK) == 0)
        return FW_OK;
    return FAILURE(error, FW_ERR_UNAVAILABLE,
                   "the CPU back end needs %s, which is not in %s. " REMEDY, module_name, folder);
}

fw_status load_jit_interface(const JitInterface **interface, fw_error *error) {
    char found[PATH_MAX];
    const char *path = secure_getenv("FUSEWIRE_LLVM_MODULE");
    if (!path || !*path) {
        TRY(find_module(found, error));
        path = found;
    }
    void *module;
    fw_error why;
    fw_status status = open_file(path, &module, &why);
    if (status != FW_OK)
        return FAILURE(error, status, "the CPU back end cannot load its module: %s%s", why.message,
                       status == FW_ERR_UNAVAILABLE ? ". " REMEDY : "");
    const JitInterface *table = dlsym(module, JIT_INTERFACE_SYMBOL);
    if (!table || strcmp(table->version, JIT_VERSION) != 0 || table->layout != JIT_LAYOUT)
        return FAILURE(error, FW_ERR_UNAVAILABLE,
                       "%s is not the %s of this build of Fusewire. Build the two together", path,
                       module_name);
    *interface = table;
    return FW_OK;
}
