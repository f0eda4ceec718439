/* Fails each call to the driver, NVRTC and cuBLASLt in turn. Each try is a process of its own, so
 * that it also meets what happens only once in a process. */
#include "tests/cuda/rig.h"
#include "tests/host/heap.h"

#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__ /* where a process costs far more */
static const CUresult results[] = {CUDA_ERROR_OUT_OF_MEMORY};
#else
static const CUresult results[] = {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_UNKNOWN};
#endif

typedef struct {
    const char *name, *text;
    PlanOptions plan;
    const char *reaches; /* a function that must be among those that fail */
    long launches;
    const char *gpu;
    bool is_first_use, is_captured, has_no_cache, lacks_pools;
} Scene;

static const char reverse[] = "fusion f(x: f32[700]) {\n  update x = flip(x, dims=[0])\n}\n";
static const char stages[] = "fusion f(x: f32[64], y: f32[40]) {\n"
                             "  update y = neg(y)\n"
                             "  out = neg(segment_set(flip(segment_set(abs(x)), dims=[0])))\n"
                             "  return out\n}\n";
static const char attention[] = "fusion f(q: bf16[1, 1, 24, 64], k: bf16[1, 1, 8, 64]) {\n"
                                "  out = attention(q, k, k)\n  return out\n}\n";
/* An update comes before the product, and a kernel with a counter after it. */
static const char product[] =
    "fusion f(a: f32[2, 4, 8], b: f32[2, 8, 3], c: f32[], y: f32[40]) {\n"
    "  update y = neg(y)\n  step = add(c, 1.0)\n"
    "  out = mul(matmul(segment_set(neg(a)), b), step)\n  update c = step\n  return out\n}\n";

static const Scene scenes[] = {
    {"semaphore", counter_axpy, .reaches = "cuInit", 1, .is_first_use = true},
    {"split", reverse, {.forced = REPAIR_SPLIT}, "cuMemAllocFromPoolAsync", .launches = 2},
    {"several kernels", stages, .reaches = "cuLibraryLoadData", 3},
    {"cooperative", reverse, {.forced = REPAIR_GRID_SYNC}, "cuLaunchCooperative", .launches = 1},
    {"indices", gather, .reaches = "cuMemHostAlloc", 1},
    {"attention", attention, .reaches = "cuTensorMapEncodeTiled", 1},
    {"product", product, .reaches = "cublasLtMatmulAlgoGetHeuristic", 3},
    {"capture", product, .reaches = "cuGraphRetainUserObject", 3, .is_captured = true},
    {"no pools", counter_axpy, .reaches = "cuMemAlloc_v2", 1, .lacks_pools = true},
    {"the gate", gather, .reaches = "cuDeviceGetName", 1, "B", .is_first_use = true},
    {"NVRTC", reverse, .reaches = "nvrtcCompileProgram", 1, .has_no_cache = true}};

/* What a try leaves for the test. */
typedef struct {
    char failed[64];
    long calls, host_blocks;
    FakeCounts counts;
} Outcome;

static bool is_launch(const char *function) {
    return strncmp(function, "cuLaunch", strlen("cuLaunch")) == 0 ||
           strcmp(function, "cublasLtMatmul") == 0;
}

static bool only_gives_back(const char *function) {
    return strstr(function, "Destroy") || strstr(function, "Free") || strstr(function, "Pop") ||
           (fake_settings.lacks_pools && strstr(function, "Synchronize"));
}

static void judge_failure(const Rig *rig, fw_status status, CUresult result, bool has_launched) {
    const char *failed = fake_failed();
    ck_assert_msg(failed && error.status == status, "%s", error.message);
    if (has_launched) {
        ck_assert_msg(is_launch(failed), "%s came after a launch", failed);
        ck_assert_int_eq(status, FW_ERR_DEVICE);
        ASSERT_CONTAINS(error.message, "earlier kernels are queued");
        return;
    }
    rig_assert_unchanged(rig);
    bool is_apt = result == CUDA_ERROR_OUT_OF_MEMORY ? status == FW_ERR_NO_MEMORY
                  : strstr(failed, "nvrtc")
                      ? status == FW_ERR_INTERNAL
                      : status == FW_ERR_DEVICE || status == FW_ERR_UNAVAILABLE;
    ck_assert_msg(is_apt, "%s gave the status %d: %s", failed, status, error.message);
}

static fw_status call(const Scene *scene, Rig *rig, fw_program *program, long n, CUresult result,
                      Outcome *outcome) {
    CUstream stream = rig->call.stream;
    if (scene->is_captured) CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    FakeCounts before = fake_counts();
    fake_fail(n, result);
    fw_status status = rig_run(rig, program);
    outcome->calls = fake_counts().calls - before.calls;
    const char *failed = fake_failed();
    snprintf(outcome->failed, sizeof outcome->failed, "%s", failed ? failed : "");
    ck_assert_msg(fake_counts().context_depth == 0, "%s left a context current", failed);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CU(cuThreadExchangeStreamCaptureMode(&mode));
    ck_assert_int_eq(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);

    if (scene->is_captured) replay_capture(stream);
    long launches = fake_counts().launches - before.launches;
    if (status != FW_OK) {
        judge_failure(rig, status, result, launches > 0);
        rig_reset(rig);
        return status;
    }
    /* The driver's version only orders the search for a library. */
    ck_assert_msg(!failed || only_gives_back(failed) || strstr(failed, "GetVersion"),
                  "%s failed, and the call did not", failed);
    ck_assert_int_eq(launches, scene->launches);
    rig_assert_right(rig);
    rig_release_results(rig);
    return FW_OK;
}

static void try_here(const Scene *scene, Rig *rig, long n, CUresult result, Outcome *outcome) {
    fw_program *program = rig_compile(rig);
    if (call(scene, rig, program, n, result, outcome) != FW_OK)
        OK(call(scene, rig, program, 0, CUDA_SUCCESS, &(Outcome){0}));
    OK(fw_program_status(program, &error));
    fw_program_destroy(program);
    rig_collect(rig);
    outcome->counts = fake_counts();
    outcome->host_blocks = heap_live_blocks();
}

static Outcome try_apart(const Scene *scene, Rig *rig, long n, CUresult result) {
    Outcome *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert(shared != MAP_FAILED);
    pid_t child = check_fork();
    if (child == 0) {
        try_here(scene, rig, n, result, shared);
        _exit(EXIT_SUCCESS);
    }
    int status;
    ck_assert(waitpid(child, &status, 0) == child);
    if (WIFEXITED(status) && WEXITSTATUS(status) != EXIT_SUCCESS) _exit(EXIT_FAILURE);
    ck_assert_msg(WIFEXITED(status), "failing call %ld, %s, crashed", n, shared->failed);
    Outcome outcome = *shared;
    munmap(shared, sizeof *shared);
    return outcome;
}

/* A context keeps a slab of counters, a page of statuses and cuBLASLt's handle. */
static void assert_no_leak(const Outcome *outcome, const Outcome *usual) {
    const FakeCounts *left = &outcome->counts, *kept = &usual->counts;
    ck_assert(left->libraries == 0 && left->graphs == 0 && left->user_objects == 0);
    ck_assert(kept->blocks <= 1 && kept->host_pages <= 1 && kept->handles <= 1 && kept->pools <= 1);
    ck_assert_msg(left->bytes == kept->bytes && left->host_pages == kept->host_pages &&
                      left->handles == kept->handles && left->pools == kept->pools &&
                      left->streams == kept->streams && left->misuses == 0,
                  "%s left something on the GPU", outcome->failed);
    ck_assert_msg(outcome->host_blocks == usual->host_blocks, "%s left %ld blocks on the host",
                  outcome->failed, outcome->host_blocks - usual->host_blocks);
}

START_TEST(each_call_fails_in_turn) {
    const Scene *scene = &scenes[_i];
    fake_install(scene->gpu ? scene->gpu : "H");
    fake_settings.lacks_pools = scene->lacks_pools;
    if (scene->has_no_cache) setenv("FUSEWIRE_CACHE_DIR", "/dev/null/cache", 1);
    Rig *rig = rig_create(scene->text, 0, scene->plan);
    if (!scene->is_first_use) OK(fw_synchronize((fw_device){FW_DEVICE_CUDA, 0}, NULL, &error));
    if (scene->is_captured) rig->call.stream = stream_in(primary_context(0));
    try_apart(scene, rig, 0, CUDA_SUCCESS); /* fills the disk cache */
    const Outcome usual = try_apart(scene, rig, 0, CUDA_SUCCESS);
    long reached = 0;
    for (long n = 1; n <= usual.calls; n++) {
        for (size_t i = 0; i < COUNT_OF(results); i++) {
            Outcome outcome = try_apart(scene, rig, n, results[i]);
            ck_assert(outcome.failed[0]);
            reached += strstr(outcome.failed, scene->reaches) != NULL;
            assert_no_leak(&outcome, &usual);
        }
    }
    ck_assert_msg(reached > 0, "%s never called %s", scene->name, scene->reaches);
    printf("%s: %ld calls\n", scene->name, usual.calls);
}
END_TEST

START_TEST(a_full_gpu_changes_no_argument) {
    fake_install("H");
    Rig *rig = rig_create(_i ? product : stages, 0, (PlanOptions){0});
    fw_program *program = rig_compile(rig);
    int refusals = 0;
    for (fake_settings.memory_bytes = 1; rig_run(rig, program) != FW_OK; refusals++) {
        ck_assert_int_eq(error.status, FW_ERR_NO_MEMORY);
        ck_assert(fake_counts().launches == 0 && fake_counts().bytes == 0);
        rig_assert_unchanged(rig);
        fake_settings.memory_bytes += fake_settings.memory_bytes / 2 + 64;
    }
    ck_assert(refusals >= 2 && fake_counts().trims >= 2);
    rig_assert_right(rig);
    rig_release_results(rig);
    fw_program_destroy(program);
}
END_TEST

static int blocks_left, blocks_out;
static void *made_result;

static void *allocate(void *user, size_t bytes, fw_device device, void *stream) {
    (void)user, (void)stream;
    if (blocks_left-- <= 0) return NULL;
    blocks_out++;
    return fake_allocate(device.device_id, bytes);
}

static void release(void *user, void *memory, fw_device device, void *stream) {
    (void)user, (void)device, (void)stream;
    blocks_out--;
    fake_free(memory);
}

static fw_status make_result(void *user, size_t index, const fw_tensor *type, void **data) {
    (void)user, (void)index, (void)type;
    *data = made_result;
    return blocks_left-- > 0 ? FW_OK : FW_ERR_NO_MEMORY;
}

/* The call needs a result and a workspace. */
START_TEST(a_caller_with_no_memory_changes_no_argument) {
    fake_install("H");
    Rig *rig = rig_create(stages, 0, (PlanOptions){0});
    fw_program *program = rig_compile(rig);
    rig->call.allocator = &(fw_allocator){allocate, release, NULL};
    rig->call.make_result = _i ? make_result : NULL;
    made_result = fake_allocate(0, 64 * sizeof(float));
    for (int blocks = 0; blocks < 2; blocks++) {
        blocks_left = blocks;
        ck_assert_int_eq(rig_run(rig, program), FW_ERR_NO_MEMORY);
        ck_assert(fake_counts().launches == 0 && blocks_out == 0);
        rig_assert_unchanged(rig);
    }
    blocks_left = 2;
    OK(rig_run(rig, program));
    if (_i) rig->call.outputs[0].data = made_result;
    rig_assert_right(rig);
    if (!_i) rig_release_results(rig);
    ck_assert(blocks_out == 0 && fake_counts().pools == 0);
    fw_program_destroy(program);
}
END_TEST

Suite *test_suite(void) {
    setenv("CK_FORK", "yes", 1);
    nvrtcVersion(&(int){0}, &(int){0}); /* so that no try has to load it */
    Suite *suite = suite_create("failures");
    TCase *tests = add_case(suite, "failures");
    tcase_add_loop_test(tests, each_call_fails_in_turn, 0, COUNT_OF(scenes));
    tcase_add_loop_test(tests, a_full_gpu_changes_no_argument, 0, 2);
    tcase_add_loop_test(tests, a_caller_with_no_memory_changes_no_argument, 0, 2);
    return suite;
}
