/* The part of the harness that compiles CUDA. */
#include "runtime/cuda/code/compile.h"
#include "tests/sim/harness.h"

#include <stdio.h>

fw_sim_module *load_cuda_for(const char *arch, const char *prefix, const char *source) {
    char *whole;
    if (asprintf(&whole, "%s%s", prefix, source) < 0) abort();
    Blob ptx;
    fw_error error;
    fw_status status = compile_source(whole, arch, PRODUCT_PTX, &ptx, &error);
    free(whole);
    if (status == FW_ERR_UNAVAILABLE) skip_program(error.message);
    if (status != FW_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(EXIT_FAILURE);
    }
    fw_sim_module *module = load_ptx(ptx.bytes, source);
    free(ptx.bytes);
    return module;
}

fw_sim_module *load_cuda(const char *prefix, const char *source) {
    return load_cuda_for("sm_90a", prefix, source);
}

fw_sim_module *load_cuda_file(const char *prefix, const char *path) {
    char *source = read_text(path);
    fw_sim_module *module = load_cuda(prefix, source);
    free(source);
    return module;
}
