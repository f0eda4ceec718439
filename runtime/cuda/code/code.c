#include "runtime/cuda/code/code.h"

#include "runtime/cuda/code/nvrtc_loader.h"
#include "runtime/cuda/code/units.h"

#include <stdlib.h>

/* Its PTX has all that a generated kernel uses, and every NVRTC knows it. */
#define PORTABLE_ARCH "sm_90"

/* What loading needs of a kernel, since code may outlive its module. */
typedef struct {
    char *name;
    int threads, shared_bytes;
    bool elastic;
} Entry;

struct Code {
    Target target;
    Blob images[MOST_UNITS];         /* cubins, or PTX */
    pthread_mutex_t lock;            /* for loading */
    CUlibrary libraries[MOST_UNITS]; /* NULL until the first launch */
    _Atomic(Loaded *) loaded;
    Code *next; /* among the unneeded */
    uint32_t entry_count;
    Entry entries[];
};

static _Atomic(Code *) unneeded;

static void free_code(Code *code) {
    for (Loaded *loaded = atomic_load(&code->loaded), *next; loaded; loaded = next) {
        next = loaded->next;
        free(loaded);
    }
    pthread_mutex_destroy(&code->lock);
    for (int i = 0; i < MOST_UNITS; i++) free(code->images[i].bytes);
    for (uint32_t i = 0; i < code->entry_count; i++) free(code->entries[i].name);
    free(code);
}

void cuda_destroy(void *argument) {
    Code *code = argument;
    if (code->libraries[0])
        while (!atomic_compare_exchange_weak(&unneeded, &code->next, code)) {
        }
    else
        free_code(code);
}

bool code_awaits_unloading(void) { return atomic_load(&unneeded) != NULL; }

void code_unload(void) {
    for (Code *code = atomic_exchange(&unneeded, NULL), *next; code; code = next) {
        next = code->next;
        for (int i = 0; i < MOST_UNITS && code->libraries[i]; i++)
            driver.cuLibraryUnload(code->libraries[i]);
        free_code(code);
    }
}

static fw_status list_entries(Code *code, const KirModule *module, fw_error *error) {
    FOR_EACH (item, module->kernels) {
        const KirKernel *kernel = *item;
        char *name = strdup(kernel->name);
        if (!name) return OUT_OF_MEMORY(error);
        code->entries[code->entry_count++] =
            (Entry){name, kernel->threads, (int)kernel_dynamic_bytes(kernel), kernel->elastic};
    }
    return FW_OK;
}

/* For a GPU that is newer than NVRTC, the driver finishes the work. */
static fw_status build_images(Code *code, const KirModule *module, fw_error *error) {
    const char *arch = code->target.arch;
    fw_status status = compile_units(module, arch, PRODUCT_CUBIN, code->images, error);
    if (status != FW_ERR_INVALID || !has_gpu_of(arch)) return status;
    FOR_EACH (kernel, module->kernels)
        if ((*kernel)->arch) return FAILURE(error, FW_ERR_UNAVAILABLE, "%s", error->message);
    return compile_units(module, PORTABLE_ARCH, PRODUCT_PTX, code->images, error);
}

fw_status cuda_compile(const KirModule *module, const Target *target, void **result,
                       fw_error *error) {
    Code *code = calloc(1, sizeof *code + module->kernels.count * sizeof(Entry));
    if (!code) return OUT_OF_MEMORY(error);
    code->target = *target;
    pthread_mutex_init(&code->lock, NULL);
    fw_status status = list_entries(code, module, error);
    if (status == FW_OK) status = build_images(code, module, error);
    if (status == FW_OK)
        *result = code;
    else
        cuda_destroy(code);
    return status;
}

static fw_status load_function(CUlibrary library, const Entry *kernel, int multiprocessors,
                               Function *function, fw_error *error) {
    CUkernel handle;
    TRY(DRIVER(error, cuLibraryGetKernel, &handle, library, kernel->name));
    TRY(DRIVER(error, cuKernelGetFunction, &function->handle, handle));
    int shared = kernel->shared_bytes, each = 0;
    if (shared > 0)
        TRY(DRIVER(error, cuFuncSetAttribute, function->handle,
                   CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared));
    if (!kernel->elastic) return FW_OK;
    TRY(DRIVER(error, cuOccupancyMaxActiveBlocksPerMultiprocessor, &each, function->handle,
               kernel->threads, (size_t)shared));
    function->most_blocks = (unsigned)(each * multiprocessors);
    return FW_OK;
}

/* Asking for a function loads it, so that no launch has to. */
static fw_status load_functions(Code *code, int multiprocessors, Function *functions,
                                fw_error *error) {
    for (uint32_t i = 0; i < unit_count(code->entry_count); i++) {
        if (code->libraries[i]) continue;
        CUlibrary library;
        TRY(DRIVER(error, cuLibraryLoadData, &library, code->images[i].bytes, NULL, NULL, 0, NULL,
                   NULL, 0));
        code->libraries[i] = library;
    }
    for (uint32_t i = 0; i < code->entry_count; i++)
        TRY(load_function(code->libraries[unit_of(i)], &code->entries[i], multiprocessors,
                          &functions[i], error));
    return FW_OK;
}

static fw_status explain_load(const Code *code, fw_status status, fw_error *error) {
    int major = 0;
    if (status == FW_ERR_DEVICE) driver_major(&major, &(fw_error){0});
    if (major && major < nvrtc.major)
        return FAILURE(error, FW_ERR_UNAVAILABLE,
                       "a driver for CUDA %d cannot load kernels from NVRTC %d.%d: update it, or "
                       "set FUSEWIRE_NVRTC to a libnvrtc.so.%d\nnote: %s",
                       major, nvrtc.major, nvrtc.minor, major, error->message);
    return FAILURE(error, status, "cannot load kernels built for %s: %s", code->target.arch,
                   error->message);
}

static fw_status load(Code *code, ContextState *context, Loaded **result, fw_error *error) {
    Loaded *loaded = calloc(1, sizeof *loaded + code->entry_count * sizeof(Function));
    if (!loaded) return OUT_OF_MEMORY(error);
    CUstreamCaptureMode mode = capture_relax();
    fw_status status =
        load_functions(code, context->target.multiprocessors, loaded->functions, error);
    capture_restore(mode);
    if (status != FW_OK) {
        free(loaded);
        return explain_load(code, status, error);
    }
    loaded->context = context;
    loaded->next = atomic_load(&code->loaded);
    atomic_store(&code->loaded, loaded);
    *result = loaded;
    return FW_OK;
}

static Loaded *loaded_in(Code *code, const ContextState *context) {
    Loaded *loaded = atomic_load(&code->loaded);
    while (loaded && loaded->context != context) loaded = loaded->next;
    return loaded;
}

fw_status ensure_loaded(Code *code, ContextState *context, Loaded **loaded, fw_error *error) {
    *loaded = loaded_in(code, context);
    if (*loaded) return FW_OK;
    pthread_mutex_lock(&code->lock);
    *loaded = loaded_in(code, context);
    fw_status status = *loaded ? FW_OK : load(code, context, loaded, error);
    pthread_mutex_unlock(&code->lock);
    return status;
}
