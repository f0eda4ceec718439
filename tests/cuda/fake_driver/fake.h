/* A strict stand-in for libcuda.so.1, on which the CUDA back end runs with no GPU. Device memory is
 * host memory, and a launch runs in the simulator before it returns, under one lock.
 *
 * It runs PTX, and refuses machine code. So it also stands in for NVRTC, giving the real one's PTX
 * as a cubin, and for cuBLASLt. A test that links it may call the driver's functions by name.
 *
 * FAKE_GPUS has a letter for each GPU (see devices.c), and FAKE_CUDA is the driver's version. */
#ifndef FW_TESTS_CUDA_FAKE_DRIVER_FAKE_H
#define FW_TESTS_CUDA_FAKE_DRIVER_FAKE_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>

/* Points FUSEWIRE_NVRTC and FUSEWIRE_CUBLASLT here. Call it before the runtime loads them. */
void fake_install(const char *gpus);

/* Zero is each field's default. Set them while no other thread calls the driver. */
typedef struct {
    size_t memory_bytes;    /* of all GPUs together */
    int cooperative_blocks; /* the most in such a launch, as under MPS */
    bool lacks_pools;
    bool skips_kernels; /* launches are checked and counted, and compute nothing */
    bool stays_busy;    /* a launch counts as queued until something waits for it */
} FakeSettings;

extern FakeSettings fake_settings;

/* Makes the n-th call from now fail, counting from 1; 0 fails none. NVRTC and cuBLASLt give their
 * nearest code. A call that gives something back still does so. */
void fake_fail(long n, CUresult result);
/* The function that has failed since fake_fail, or NULL. */
const char *fake_failed(void);

typedef struct {
    /* Alive now. `blocks` are of device memory, and `handles` are NVRTC's and cuBLASLt's. */
    long blocks, host_pages, pools, streams, libraries, graphs, user_objects, handles, events;
    size_t bytes;
    int context_depth; /* of this thread */
    /* So far. A misuse is a call that breaks a documented rule; each is described on stderr. */
    long calls, launches, trims, misuses;
    unsigned shared_bytes, grid, cluster; /* of the last launch; the first are dynamic */
} FakeCounts;

FakeCounts fake_counts(void);

/* For tensors: memory of that GPU, from no context and outside the counts. */
void *fake_allocate(int gpu, size_t bytes);
void fake_free(void *memory);

/* A context that is not the primary one, nor current. cuCtxDestroy ends it. */
CUcontext fake_context_create(int gpu);
/* One with some of the GPU's multiprocessors, in groups of `together`. */
CUcontext fake_green_context(int gpu, int multiprocessors, int together);

#endif
