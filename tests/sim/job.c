#include "tests/sim/job.h"

#include <stdio.h>

static _Alignas(FW_SIM_TENSOR_MAP_ALIGNMENT) char arrays[JOB_ARRAYS][JOB_ARRAY_BYTES];

Job new_job(void) {
    Job job = {0};
    memset(arrays, 0, sizeof arrays);
    for (int i = 0; i < JOB_ARRAYS; i++) job.arrays[i] = arrays[i];
    return job;
}

void map_array(Job *job, int array, fw_sim_tensor_map description) {
    description.struct_size = sizeof description;
    description.address = job->arrays[array];
    fw_error error;
    ck_assert_msg(fw_sim_tensor_map_encode(&description, job->maps[array], &error) == FW_OK, "%s",
                  error.message);
}

fw_sim_module *load_job_file(const char *arch, const char *path) {
    char *prelude = read_text("tests/sim/kernels/job.cu"), *rest = read_text(path), *source;
    if (asprintf(&source, "%s%s", prelude, rest) < 0) abort();
    fw_sim_module *module = load_cuda_for(arch, "", source);
    free(prelude);
    free(rest);
    free(source);
    return module;
}

void run_job(const fw_sim_module *module, Run run, Job *job) {
    static const char *const names[JOB_ARRAYS] = {"array0", "array1", "array2", "array3"};
    for (int i = 0; i < JOB_ARRAYS; i++)
        run.buffers[i] = (Buffer){names[i], arrays[i], JOB_ARRAY_BYTES, 0};
    fw_sim_memory *memory = memory_for(run);
    void *parameter = job;
    fw_sim_launch launch = {sizeof launch,    run.kernel, {run.blocks}, {run.threads},
                            run.shared_bytes, false,      &parameter,   1};
    run.options.struct_size = sizeof run.options;
    fw_error error;
    fw_status status = fw_sim_run(module, memory, &launch, &run.options, NULL, &error);
    fw_sim_memory_destroy(memory);
    ck_assert_msg(status == FW_OK, "%s", error.message);
}
