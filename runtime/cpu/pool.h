/* The process's worker threads. They start when first needed, sleep between launches, block every
 * signal, and start again in the child of a fork. */
#ifndef FW_RUNTIME_CPU_POOL_H
#define FW_RUNTIME_CPU_POOL_H

#include "codegen/llvm/interface.h"

enum { POOL_MAX_THREADS = 256 };

/* FUSEWIRE_THREADS, or else the number of processors that the calling thread may use. */
fw_status pool_thread_count(int *threads, fw_error *error);
/* FUSEWIRE_THREADS, or else POOL_MAX_THREADS. */
fw_status pool_thread_limit(int *threads, fw_error *error);

/* Runs each block once, in the default floating-point environment, on up to `threads` threads of
 * which the caller is one. It runs them all itself while the workers serve another caller, or if
 * none can start. Those that it started or used are idle when it returns, so the caller may fork.
 * The job lies on the caller's stack, so cancellation must be disabled. */
void pool_run(BlockRunner runner, const uint64_t *params, uint64_t blocks, int threads);

#endif
