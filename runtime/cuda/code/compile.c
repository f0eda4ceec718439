/* Runs NVRTC on a source that the disk cache does not hold. */
#include "runtime/cuda/code/compile.h"

#include "runtime/cuda/code/nvrtc_loader.h"
#include "runtime/os/exit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *source, *arch;
    Product product;
    const char *options[8];
    int option_count;
    char arch_option[48];
} Job;

static void add_option(Job *job, const char *option) { job->options[job->option_count++] = option; }

static void choose_options(Job *job) {
    /* A virtual architecture stops at PTX. */
    snprintf(job->arch_option, sizeof job->arch_option, "--gpu-architecture=%s_%s",
             job->product == PRODUCT_PTX ? "compute" : "sm", job->arch + strlen("sm_"));
    add_option(job, job->arch_option);
    add_option(job, "--fmad=false");
    add_option(job, "--disable-warnings");
    if (job->product == PRODUCT_PTX) add_option(job, "--generate-line-info");
    if (nvrtc_is_at_least(12, 4)) add_option(job, "--minimal");
    /* Otherwise NVRTC initialises the driver, to keep a second cache there. */
    if (nvrtc_is_at_least(12, 9)) add_option(job, "--no-cache");
}

/* All that decides the result. NULL if there is no memory. */
static char *cache_key(const Job *job) {
    char options[256] = "", *key;
    for (int i = 0; i < job->option_count; i++) {
        size_t used = strlen(options);
        snprintf(options + used, sizeof options - used, " %s", job->options[i]);
    }
    int length = asprintf(&key, "NVRTC %d.%d (%lld bytes)%s\n%s", nvrtc.major, nvrtc.minor,
                          nvrtc.file_size, options, job->source);
    return length < 0 ? NULL : key;
}

static nvrtcResult fetch(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t *),
                         nvrtcResult (*get)(nvrtcProgram, char *), Blob *blob) {
    size_t size = 0;
    nvrtcResult result = get_size(program, &size);
    if (result != NVRTC_SUCCESS) return result;
    char *bytes = calloc(size + 1, 1);
    result = bytes ? get(program, bytes) : NVRTC_ERROR_OUT_OF_MEMORY;
    if (result == NVRTC_SUCCESS)
        *blob = (Blob){bytes, size};
    else
        free(bytes);
    return result;
}

static fw_status explain(const Job *job, nvrtcResult result, const char *log, fw_error *error) {
    if (result == NVRTC_ERROR_OUT_OF_MEMORY) return OUT_OF_MEMORY(error);
    if (result == NVRTC_ERROR_INVALID_OPTION)
        return FAILURE(error, FW_ERR_INVALID, "NVRTC %d.%d does not know the architecture %s",
                       nvrtc.major, nvrtc.minor, job->arch);
    if (result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE)
        return FAILURE(error, FW_ERR_UNAVAILABLE, "%s cannot load its builtins: %s", nvrtc.path,
                       log);
    return FAILURE(error, FW_ERR_INTERNAL, "internal error: NVRTC failed with %s:\n%s",
                   nvrtc.nvrtcGetErrorString(result), log);
}

static fw_status run_nvrtc(const Job *job, Blob *product, fw_error *error) {
    nvrtcProgram program;
    nvrtcResult result =
        nvrtc.nvrtcCreateProgram(&program, job->source, "fusewire.cu", 0, NULL, NULL);
    if (result != NVRTC_SUCCESS) return explain(job, result, "", error);
    result = nvrtc.nvrtcCompileProgram(program, job->option_count, job->options);
    if (result == NVRTC_SUCCESS)
        result = job->product == PRODUCT_PTX
                     ? fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX, product)
                     : fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, product);
    fw_status status = FW_OK;
    if (result != NVRTC_SUCCESS) {
        Blob log = {0};
        fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, &log);
        size_t length = log.bytes ? strlen(log.bytes) : 0;
        while (length > 0 && log.bytes[length - 1] == '\n') log.bytes[--length] = '\0';
        status = explain(job, result, log.bytes ? log.bytes : "", error);
        free(log.bytes);
    }
    nvrtc.nvrtcDestroyProgram(&program);
    return status;
}

static fw_status build(const Job *job, const char *key, Blob *product, fw_error *error) {
    static ExitGuard guard;
    TRY(exit_delay(&guard, error));
    fw_status status = run_nvrtc(job, product, error);
    if (status == FW_OK) cache_store(key, *product);
    exit_allow(&guard);
    return status;
}

fw_status compile_source(const char *source, const char *arch, Product product, Blob *result,
                         fw_error *error) {
    TRY(nvrtc_load(error));
    Job job = {.source = source, .arch = arch, .product = product};
    choose_options(&job);
    char *key = cache_key(&job);
    if (!key) return OUT_OF_MEMORY(error);
    fw_status status = cache_find(key, result) ? FW_OK : build(&job, key, result, error);
    free(key);
    return status;
}
