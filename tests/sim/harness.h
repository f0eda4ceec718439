/* Launches kernels whose parameters are all pointers, through the simulator's public API. */
#ifndef FW_TESTS_SIM_HARNESS_H
#define FW_TESTS_SIM_HARNESS_H

#include "tests/main.h"

#include "fusewire_sim.h"
#include "support/context.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_BUFFERS = 4, ORDER_COUNT = 6 };

typedef struct {
    const char *name;
    void *data;
    size_t bytes;
    uint32_t flags;
} Buffer;

#define BUFFER(array, flags) {#array, array, sizeof(array), flags}

typedef struct {
    const char *kernel;
    uint32_t blocks, threads;
    Buffer buffers[MAX_BUFFERS]; /* the parameters, in order */
    uint32_t shared_bytes;
    bool cooperative;
    fw_sim_options options;
} Run;

/* These end the program if they fail, so test_suite() may call them. */
char *read_text(const char *path);
fw_sim_module *load_ptx(const char *ptx, const char *source);

/* A module with one kernel, k(data). It has the registers %p, %h, %r and %d, of 1, 16, 32 and 64
 * bits, each from 0 to 9; `data` is in %d0 and the thread's index in %r0. Free the text. */
char *wrap_ptx(const char *body);
fw_sim_module *load_body(const char *body);
enum { FIRST_BODY_LINE = 3 };

/* Forward, reverse, a mixture, and from 3 on shuffles. */
fw_sim_options order_options(int index);

/* The caller owns what these return. `simulate` is the other two, for a single launch. */
fw_sim_memory *memory_for(Run run);
fw_sim_report *simulate_on(fw_sim_memory *memory, const fw_sim_module *module, Run run);
fw_sim_report *simulate(const fw_sim_module *module, Run run);
/* Fails the test if there is a finding. */
void simulate_cleanly(const fw_sim_module *module, Run run);
/* Fails the test unless the finding names the lines of KERNEL(kernel) that have an arrow. */
void expect_marked_lines(const char *source, const char *kernel, const fw_sim_finding *found);

/* From nvrtc.c. These skip the program where NVRTC is absent. `prefix` goes on the first line. The
 * last two compile for sm_90a. */
fw_sim_module *load_cuda_for(const char *arch, const char *prefix, const char *source);
fw_sim_module *load_cuda(const char *prefix, const char *source);
fw_sim_module *load_cuda_file(const char *prefix, const char *path);

#endif
