/* The gate on tensor memory, and the life of its record, on the GPUs of fake_driver/. Each test is
 * a process of its own, with an empty disk cache. */
#include "kernels/intrinsic.h"
#include "runtime/cuda/device.h"
#include "tests/main.h"
#include "tools/judge/tmem_checks.h"
#include "tools/judge/trial.h"

#include <dlfcn.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define OK(call) ck_assert_msg((call) == FW_OK, "%s", error.message)

static const char attention[] = "fusion f(q: bf16[1, 1, 128, 64]) {\n"
                                "  o = attention(q, q, q)\n  return o\n}\n";
static const char negation[] = "fusion f(x: f32[4]) {\n  update x = neg(x)\n}\n";

static char folder[] = "/tmp/fusewire-gate-XXXXXX";
static Context cx;
static fw_error error;

static void set_up(void) {
    ck_assert(mkdtemp(folder));
    setenv("FUSEWIRE_CACHE_DIR", folder, 1);
    unsetenv("FUSEWIRE_TMEM");
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void tear_down(void) {
    context_release(&cx);
    ck_assert_int_eq(nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

static const Graph *parse(const char *text) { return graph_parse(&cx, text, strlen(text), NULL); }

static Options options_with(fw_backend backend, const char *arch, const char *tmem) {
    Options options;
    OK(options_read(
        &(fw_options){sizeof(fw_options), .backend = backend, .arch = arch, .tmem = tmem}, &options,
        &error));
    return options;
}

static Target listed(fw_backend backend, const char *arch, const char *tmem) {
    Options options = options_with(backend, arch, tmem);
    return plan_for_call(&cx, parse(attention), &options, NULL)->target;
}

/* A call makes its plan before the driver refuses to load it. */
static bool call_trusts(fw_backend backend, const char *tmem) {
    Options options = options_with(backend, TMEM_ARCH, tmem);
    const Trial *trial = trial_copy(&cx, trial_create(&cx, parse(negation)));
    fw_call call = trial_call(&cx, trial);
    if (backend == FW_BACKEND_CUDA) {
        fw_tensor *x = context_copy(&cx, call.inputs, 1, sizeof *x);
        call.device = x->device = (fw_device){FW_DEVICE_CUDA, 0};
        call.inputs = x;
    }
    fw_program *program;
    OK(program_create(trial->graph, &options, &program, &error));
    ck_assert_int_eq(fw_run(program, &call, &error),
                     backend == FW_BACKEND_CUDA ? FW_ERR_DEVICE : FW_OK);
    bool trusts = program_newest_executable(program)->target.tmem_trusted;
    fw_program_destroy(program);
    return trusts;
}

static const char *record_path(void) {
    Description description;
    OK(cuda_describe_trust(0, &description, &error));
    return context_format(&cx, "%s", strchr(description.text, '/'));
}

static void assert_not_passed(const char *reason) {
    ck_assert_int_eq(cuda_describe_trust(0, &(Description){0}, &error), FW_ERR_UNAVAILABLE);
    ASSERT_CONTAINS(error.message, reason);
}

START_TEST(compute_capability_10_is_sm_100a_and_starts_untrusted) {
    Target target, named;
    OK(cuda_gpu_target(0, &target, &error));
    OK(cuda_target_for_arch("sm_100a", &named, &error));
    ck_assert_str_eq(target.arch, "sm_100a");
    ck_assert(target.shared_bytes == 227 * 1024 && named.shared_bytes == target.shared_bytes);
    ck_assert(!target.tmem_trusted && named.tmem_trusted);
    char *text;
    ck_assert_int_eq(fw_describe("tmem", &text, &error), FW_ERR_UNAVAILABLE);
    ASSERT_CONTAINS(error.message, "no record that `fusewire doctor` has passed");
}
END_TEST

START_TEST(the_option_and_the_record_decide) {
    bool has_passed = _i;
    OK(cuda_record_trust(0, has_passed, &error));
    ck_assert(call_trusts(FW_BACKEND_CUDA, NULL) == has_passed);
    ck_assert(call_trusts(FW_BACKEND_CUDA, "on") && !call_trusts(FW_BACKEND_CUDA, "off"));
    ck_assert(call_trusts(FW_BACKEND_SIM, NULL) && !call_trusts(FW_BACKEND_SIM, "off"));

    ck_assert_str_eq(listed(FW_BACKEND_AUTO, NULL, NULL).arch, TMEM_ARCH);
    ck_assert(listed(FW_BACKEND_AUTO, NULL, NULL).tmem_trusted == has_passed);
    ck_assert(listed(FW_BACKEND_CUDA, TMEM_ARCH, "auto").tmem_trusted == has_passed);
    ck_assert(listed(FW_BACKEND_AUTO, TMEM_ARCH, "on").tmem_trusted);
    ck_assert(!listed(FW_BACKEND_AUTO, TMEM_ARCH, "off").tmem_trusted);
    ck_assert(listed(FW_BACKEND_SIM, TMEM_ARCH, NULL).tmem_trusted);

    setenv("FUSEWIRE_TMEM", has_passed ? "off" : "on", 1);
    ck_assert(call_trusts(FW_BACKEND_CUDA, NULL) != has_passed);
    ck_assert(call_trusts(FW_BACKEND_CUDA, "auto") == has_passed);
}
END_TEST

START_TEST(a_process_keeps_its_first_answer) {
    bool has_passed = _i;
    OK(cuda_record_trust(0, has_passed, &error));
    ck_assert(call_trusts(FW_BACKEND_CUDA, NULL) == has_passed);
    OK(cuda_record_trust(0, !has_passed, &error));
    ck_assert(call_trusts(FW_BACKEND_CUDA, NULL) == has_passed);
}
END_TEST

START_TEST(a_listing_for_sm_100a_follows_only_such_a_gpu) {
    setenv("FAKE_GPUS", _i ? "HB" : "H", 1);
    ck_assert_str_eq(listed(FW_BACKEND_AUTO, NULL, NULL).arch, "sm_90a");
    ck_assert(listed(FW_BACKEND_AUTO, TMEM_ARCH, NULL).tmem_trusted == !_i);
}
END_TEST

START_TEST(a_record_holds_for_one_gpu_driver_nvrtc_and_text) {
    OK(cuda_record_trust(0, true, &error));
    char bytes[1024] = "";
    FILE *file = fopen(record_path(), "rb");
    ck_assert(file);
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    Description nvrtc;
    OK(cuda_describe_nvrtc(&nvrtc, &error));
    const char *parts[] = {
        context_format(&cx, "NVRTC %.*s", (int)strcspn(nvrtc.text, " "), nvrtc.text), "libcuda.so",
        context_format(&cx, "%016" PRIx64, hash_intrinsics(TMEM_ARCH))};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        ck_assert_msg(memmem(bytes, size, parts[i], strlen(parts[i])), "it lacks %s", parts[i]);
    ck_assert(hash_intrinsics(TMEM_ARCH) != hash_intrinsics("sm_90a"));

    setenv("FAKE_GPUS", "GB", 1);
    assert_not_passed("no record");
    OK(cuda_describe_trust(1, &(Description){0}, &error));
    setenv("FAKE_GPUS", "B", 1);
    setenv("FAKE_CUDA", "13010", 1);
    assert_not_passed("no record");
}
END_TEST

START_TEST(a_spoiled_record_is_no_pass) {
    OK(cuda_record_trust(0, true, &error));
    const char *path = record_path();
    ck_assert_int_eq(truncate(path, 60), 0);
    assert_not_passed("is damaged");
    OK(cuda_record_trust(0, true, &error));
    ck_assert_int_eq(chmod(record_path(), 0666), 0);
    assert_not_passed("another user could have written it");

    setenv("FUSEWIRE_CACHE_DIR", path, 1); /* a file, in which not even root can write */
    assert_not_passed("cannot write to");
    ck_assert_int_eq(cuda_record_trust(0, true, &error), FW_ERR_UNAVAILABLE);
}
END_TEST

static int reports;

static void count_report(const TmemOutcome *outcome) {
    ck_assert_str_eq(outcome->op, "tmem_probe");
    assert_not_passed("no record"); /* while the checks run */
    reports++;
}

/* The fake GPU fails every check, so the simulator stands in for one that works. */
START_TEST(a_pass_is_recorded_and_a_failure_withdraws_it) {
    fw_error record;
    TmemChecks checks = {FW_BACKEND_SIM, 148, "tmem_probe", count_report};
    ck_assert_int_eq(tmem_examine(&checks, &record), FW_OK);
    ck_assert(record.status == FW_OK && reports == 1);
    ASSERT_CONTAINS(record_path(), folder);
    checks.backend = FW_BACKEND_CUDA;
    ck_assert_int_eq(tmem_examine(&checks, &record), FW_ERR_DEVICE);
    assert_not_passed("no record");
}
END_TEST

Suite *test_suite(void) {
    /* The runtime then finds it by its name, ahead of any real driver. */
    if (!dlopen(FAKE_DRIVER, RTLD_NOW)) abort();
    if (cuda_describe_nvrtc(&(Description){0}, &error) != FW_OK) skip_program(error.message);
    setenv("CK_FORK", "yes", 1);
    Suite *suite = suite_create("gate");
    TCase *tests = add_case(suite, "gate");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, compute_capability_10_is_sm_100a_and_starts_untrusted);
    tcase_add_loop_test(tests, the_option_and_the_record_decide, 0, 2);
    tcase_add_loop_test(tests, a_process_keeps_its_first_answer, 0, 2);
    tcase_add_loop_test(tests, a_listing_for_sm_100a_follows_only_such_a_gpu, 0, 2);
    tcase_add_test(tests, a_record_holds_for_one_gpu_driver_nvrtc_and_text);
    tcase_add_test(tests, a_spoiled_record_is_no_pass);
    tcase_add_test(tests, a_pass_is_recorded_and_a_failure_withdraws_it);
    return suite;
}
