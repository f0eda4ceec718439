/* Compiles a module's kernels in parallel. Each run of NVRTC has a fixed cost, as large as a small
 * kernel's, so the kernels are dealt out to a few units. Those do not depend on the host. */
#ifndef FW_RUNTIME_CUDA_CODE_UNITS_H
#define FW_RUNTIME_CUDA_CODE_UNITS_H

#include "runtime/cuda/code/compile.h"

enum { MOST_UNITS = 8 };

static inline uint32_t unit_count(uint32_t kernels) {
    return kernels < MOST_UNITS ? kernels : MOST_UNITS;
}
static inline uint32_t unit_of(uint32_t kernel) { return kernel % MOST_UNITS; }

/* Gives each unit's product, or on failure none. */
fw_status compile_units(const KirModule *module, const char *arch, Product product,
                        Blob results[MOST_UNITS], fw_error *error);

#endif
