/* From kernels to PTX or a cubin, through the disk cache. This needs no GPU and no driver. */
#ifndef FW_RUNTIME_CUDA_CODE_COMPILE_H
#define FW_RUNTIME_CUDA_CODE_COMPILE_H

#include "runtime/backend.h"
#include "runtime/cuda/code/cache.h"

typedef enum { PRODUCT_CUBIN, PRODUCT_PTX /* with line information */ } Product;

enum { OLDEST_ARCH = 80, H100_MULTIPROCESSORS = 132 };

/* `arch` is one that cuda_target_for_arch accepts. Fails with FW_ERR_INVALID if NVRTC does not know
 * it, and with FW_ERR_INTERNAL and NVRTC's log if the source is wrong. */
fw_status compile_source(const char *source, const char *arch, Product product, Blob *result,
                         fw_error *error);

/* Unless `source` is NULL it receives the module's CUDA text, to be freed with free(). */
fw_status compile_module(const KirModule *module, const char *arch, Product product, Blob *result,
                         char **source, fw_error *error);

#endif
