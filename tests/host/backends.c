#include "tests/host/backends.h"

#include "tests/main.h"

#if BUILT_WITH_CUDA
#include "tests/cuda/fake_driver/fake.h"
#endif

#include <stdlib.h>

const fw_backend backends[] = {
    FW_BACKEND_REFERENCE,
#if BUILT_WITH_LLVM
    FW_BACKEND_CPU,
#endif
#if BUILT_WITH_CUDA
    FW_BACKEND_SIM,
    FW_BACKEND_CUDA,
#endif
};
const int backend_count = sizeof backends / sizeof *backends;

fw_device device_of(fw_backend backend) {
    return (fw_device){backend == FW_BACKEND_CUDA ? FW_DEVICE_CUDA : FW_DEVICE_CPU, 0};
}

#if BUILT_WITH_CUDA

fw_backend use_backend(fw_backend backend) {
    if (backend == FW_BACKEND_CUDA) fake_install("H");
    return backend;
}

void *allocate_for(fw_backend backend, size_t bytes) {
    return backend == FW_BACKEND_CUDA ? fake_allocate(0, bytes) : malloc(bytes);
}

void free_for(fw_backend backend, void *memory) {
    (backend == FW_BACKEND_CUDA ? fake_free : free)(memory);
}

long libraries_loaded(void) {
    FakeCounts counts = fake_counts();
    ck_assert(counts.misuses == 0 && counts.context_depth == 0);
    return counts.libraries;
}

#else

fw_backend use_backend(fw_backend backend) { return backend; }

void *allocate_for(fw_backend backend, size_t bytes) {
    (void)backend;
    return malloc(bytes);
}

void free_for(fw_backend backend, void *memory) {
    (void)backend;
    free(memory);
}

long libraries_loaded(void) { return 0; }

#endif
