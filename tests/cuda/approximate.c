/* Each approximate instruction on a GPU and in the simulator. They may differ by the error that the
 * PTX ISA allows the GPU, and by the half ulp of the simulator's own rounding. */
#include "fusewire_sim.h"
#include "runtime/cuda/code/compile.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"
#include "tests/main.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 256, COUNT = 256 * THREADS };

static const struct {
    const char *instruction;
    double low, high;          /* of the operand */
    double relative, absolute; /* as powers of two; 0 for none */
} cases[] = {
    {"ex2.approx.ftz.f32 %0, %1", -100, 100, -22, 0},
    {"lg2.approx.ftz.f32 %0, %1", 0.5, 2, 0, -22},
    {"lg2.approx.ftz.f32 %0, %1", 2, 1e9, -22, 0},
    {"rcp.approx.ftz.f32 %0, %1", 1e-3, 1e3, -23, 0},
    {"rsqrt.approx.ftz.f32 %0, %1", 1e-3, 1e3, -22.9, 0},
    {"sqrt.approx.ftz.f32 %0, %1", 1e-3, 1e3, -23, 0},
    {"sin.approx.ftz.f32 %0, %1", -M_PI, M_PI, 0, -20.5},
    {"cos.approx.ftz.f32 %0, %1", -M_PI, M_PI, 0, -20.5},
    {"tanh.approx.f32 %0, %1", -9, 9, -11, 0},
    {"div.approx.ftz.f32 %0, 0f40400000, %1", 1e-3, 1e3, -22, 0},
    {"div.full.f32 %0, 0f40400000, %1", 1e-3, 1e3, -22, 0},
};

static fw_error error;
#define OK(call) ((call) == FW_OK ? (void)0 : (void)ck_abort_msg("%s", error.message))

static Queue queue = {.device = {FW_DEVICE_CUDA, 0}};
static Target target;

static void run_on_gpu(const char *source, float *values) {
    Blob cubin;
    CUlibrary library;
    CUkernel kernel;
    CUfunction function;
    void *memory;
    OK(compile_source(source, target.arch, PRODUCT_CUBIN, &cubin, &error));
    OK(DRIVER(&error, cuLibraryLoadData, &library, cubin.bytes, NULL, NULL, 0, NULL, NULL, 0));
    OK(DRIVER(&error, cuLibraryGetKernel, &kernel, library, "apply"));
    OK(DRIVER(&error, cuKernelGetFunction, &function, kernel));
    OK(cuda_backend.allocate(&queue, COUNT * sizeof(float), &memory, &error));
    OK(cuda_upload(&queue, memory, values, COUNT * sizeof(float), &error));
    OK(DRIVER(&error, cuLaunchKernel, function, COUNT / THREADS, 1, 1, THREADS, 1, 1, 0, NULL,
              (void *[]){&memory}, NULL));
    OK(cuda_download(&queue, values, memory, COUNT * sizeof(float), &error));
    cuda_backend.release(&queue, memory);
    OK(DRIVER(&error, cuLibraryUnload, library));
    free(cubin.bytes);
}

static void simulate(const char *source, float *values) {
    Blob ptx;
    fw_sim_module *module;
    fw_sim_memory *memory;
    fw_sim_region region = {sizeof region, "x", values, .bytes = COUNT * sizeof(float)};
    fw_sim_launch launch = {sizeof launch,
                            "apply",
                            {COUNT / THREADS},
                            {THREADS},
                            .parameters = (void *[]){&values},
                            .parameter_count = 1};
    OK(compile_source(source, target.arch, PRODUCT_PTX, &ptx, &error));
    OK(fw_sim_module_load(ptx.bytes, strlen(ptx.bytes), source, &module, &error));
    OK(fw_sim_memory_create(&memory, &error));
    OK(fw_sim_memory_add(memory, &region, &error));
    OK(fw_sim_run(module, memory, &launch, NULL, NULL, &error));
    fw_sim_memory_destroy(memory);
    fw_sim_module_destroy(module);
    free(ptx.bytes);
}

START_TEST(the_simulator_is_within_the_documented_error) {
    static float real[COUNT], simulated[COUNT];
    char source[400];
    snprintf(source, sizeof source,
             "extern \"C\" __global__ void apply(float *x) {\n"
             "    x += blockIdx.x * blockDim.x + threadIdx.x;\n"
             "    asm(\"%s;\" : \"=f\"(*x) : \"f\"(*x));\n}\n",
             cases[_i].instruction);
    for (int i = 0; i < COUNT; i++)
        real[i] = simulated[i] =
            (float)(cases[_i].low + (cases[_i].high - cases[_i].low) * (i + 0.5) / COUNT);
    run_on_gpu(source, real);
    simulate(source, simulated);
    double worst = 0;
    for (int i = 0; i < COUNT; i++) {
        double size = fabs((double)simulated[i]), allowed = size * 0x1p-24;
        allowed +=
            cases[_i].absolute < 0 ? exp2(cases[_i].absolute) : size * exp2(cases[_i].relative);
        double share = fabs((double)real[i] - simulated[i]) / allowed;
        if (isnan(share) || share > worst) worst = share;
    }
    printf("%s: at worst %.2f of the allowed difference\n", cases[_i].instruction, worst);
    ck_assert_double_le(worst, 1);
}
END_TEST

Suite *test_suite(void) {
    setenv("CK_FORK", "no", 1); /* a CUDA context does not survive a fork */
    if (cuda_backend.open(&queue, &target, &error) == FW_ERR_UNAVAILABLE)
        skip_program(error.message);
    Suite *suite = suite_create("approximate instructions");
    tcase_add_loop_test(add_case(suite, "approximate"),
                        the_simulator_is_within_the_documented_error, 0, COUNT_OF(cases));
    return suite;
}
