/* The one parameter of the kernels that test tensor cores and TMA, and the way to launch them. */
#ifndef FW_TESTS_SIM_JOB_H
#define FW_TESTS_SIM_JOB_H

#include "tests/sim/harness.h"

enum { JOB_ARRAYS = 4, JOB_ARRAY_BYTES = 256 * 1024 };

/* As in job.cu. */
typedef struct {
    void *arrays[JOB_ARRAYS];
    int32_t numbers[8];
    _Alignas(FW_SIM_TENSOR_MAP_ALIGNMENT) char maps[JOB_ARRAYS][FW_SIM_TENSOR_MAP_BYTES];
} Job;

/* Its arrays are zeros, and are the same memory for every job. */
Job new_job(void);
/* Makes maps[array], for that array. */
void map_array(Job *job, int array, fw_sim_tensor_map description);
/* Compiles job.cu, and then the file. */
fw_sim_module *load_job_file(const char *arch, const char *path);
/* Takes the kernel, shape and options from `run`. Fails the test if there is a finding. */
void run_job(const fw_sim_module *module, Run run, Job *job);

/* A whole number from -4 to 4, so that sums of products are exact. */
static inline float small_number(uint32_t index) {
    index = (index ^ index >> 7) * 2654435761U;
    return (float)((index >> 16) % 9) - 4;
}

#endif
