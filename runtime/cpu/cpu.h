/* What the CPU back end offers beyond runtime/backend.h. */
#ifndef FW_RUNTIME_CPU_CPU_H
#define FW_RUNTIME_CPU_CPU_H

#include "runtime/backend.h"

/* One line for `doctor`, cut to `size`: the version of LLVM, the host CPU and the thread count.
 * Fails with FW_ERR_UNAVAILABLE, and says what to install, where the back end cannot run. */
fw_status cpu_describe(char *text, size_t size, fw_error *error);

/* Asks for huge pages under a large block that is about to be written. It may be refused. */
void host_expect_writes(void *memory, size_t bytes);

fw_status cblas_describe(Description *description, fw_error *error);
fw_status cblas_multiply(Queue *queue, const Gemm *gemm, fw_error *error);

#endif
