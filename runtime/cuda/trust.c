/* The record that the tensor-memory kernels have passed `fusewire doctor` on a GPU. It is an entry
 * of the disk cache, whose key names all that the pass depended on. */
#include "kernels/intrinsic.h"
#include "runtime/cuda/code/cache.h"
#include "runtime/cuda/code/nvrtc_loader.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static char passed[] = "passed";

typedef struct {
    Description key;
    char path[PATH_MAX];
} Record;

/* The driver reports only its CUDA version. Its release is in the name of its file. */
static void describe_driver_file(char *text, size_t size) {
    Dl_info library;
    char path[PATH_MAX];
    struct stat status;
    void *function;
    memcpy((void *)&function, (const void *)&driver.cuInit, sizeof function);
    if (dladdr(function, &library) && realpath(library.dli_fname, path) && stat(path, &status) == 0)
        snprintf(text, size, "%.100s, %lld bytes", strrchr(path, '/') + 1,
                 (long long)status.st_size);
    else
        snprintf(text, size, "no file");
}

/* Fails where the folder cannot be written, since a failed check could not withdraw a record. */
static fw_status locate(int device_id, Record *record, fw_error *error) {
    Description version, folder;
    CUdevice device;
    char name[256] = "", file[160];
    TRY(cuda_describe_driver(&version, error));
    TRY(nvrtc_load(error));
    TRY(DRIVER(error, cuDeviceGet, &device, device_id));
    TRY(DRIVER(error, cuDeviceGetName, name, sizeof name - 1, device));
    describe_driver_file(file, sizeof file);
    snprintf(record->key.text, sizeof record->key.text,
             "tensor memory on %s\ndriver for %.32s (%s)\nNVRTC %d.%d (%lld bytes)\n"
             "Fusewire " FW_VERSION ", kernels %016" PRIx64 "\n",
             name, version.text, file, nvrtc.major, nvrtc.minor, nvrtc.file_size,
             hash_intrinsics(TMEM_ARCH));
    TRY(cuda_describe_cache(&folder, error));
    if (cache_record_path(record->key.text, record->path)) return FW_OK;
    return FAILURE(error, FW_ERR_UNAVAILABLE, "the path of %s is too long", folder.text);
}

fw_status cuda_describe_trust(int device_id, Description *description, fw_error *error) {
    Record record;
    fw_status located = locate(device_id, &record, error);
    if (located == FW_ERR_NO_MEMORY || located == FW_ERR_DEVICE) return located;
    if (located != FW_OK)
        return FAILURE(error, FW_ERR_UNAVAILABLE, "no record of a pass can be kept: %.3000s",
                       error->message);
    Blob value = {0};
    bool is_whole = cache_find_record(record.key.text, &value) && strcmp(value.bytes, passed) == 0;
    free(value.bytes);
    struct stat status;
    if (!is_whole && lstat(record.path, &status) == 0)
        return FAILURE(error, FW_ERR_UNAVAILABLE,
                       "the record %.3000s is damaged, or another user could have written it; "
                       "`fusewire doctor` replaces it",
                       record.path);
    if (!is_whole)
        return FAILURE(error, FW_ERR_UNAVAILABLE,
                       "there is no record that `fusewire doctor` has passed with this GPU, "
                       "driver, NVRTC and build");
    snprintf(description->text, sizeof description->text, "recorded in %.1000s", record.path);
    return FW_OK;
}

fw_status cuda_record_trust(int device_id, bool has_passed, fw_error *error) {
    Record record;
    TRY(locate(device_id, &record, error));
    if (has_passed ? cache_store_record(record.key.text, (Blob){passed, strlen(passed)})
                   : remove(record.path) == 0 || errno == ENOENT)
        return FW_OK;
    return FAILURE(error, FW_ERR_UNAVAILABLE, "cannot %s %.3000s", has_passed ? "write" : "remove",
                   record.path);
}
