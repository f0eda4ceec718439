/* The back end in the contexts, streams, GPUs and releases that one real machine cannot show. Each
 * test is a process of its own, on the fake driver. */
#include "runtime/cuda/counters.h"
#include "tests/cuda/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char reverse[] = "fusion f(x: f32[20000]) {\n  update x = flip(x, dims=[0])\n}\n";

static Rig *rig_on(const char *gpus, const char *text) {
    fake_install(gpus);
    return rig_create(text, 0, (PlanOptions){0});
}

static void assert_current(CUcontext expected, int depth) {
    CUcontext current;
    CU(cuCtxGetCurrent(&current));
    ck_assert(current == expected && fake_counts().context_depth == depth);
}

static void assert_refused(Rig *rig, fw_status status, const char *words) {
    fw_program *program = rig_compile(rig);
    ck_assert_msg(rig_run(rig, program) == status, "%s", error.message);
    ASSERT_CONTAINS(error.message, words);
    rig_assert_unchanged(rig);
    fw_program_destroy(program);
}

static void check_once(Rig *rig) {
    fw_program *program = rig_compile(rig);
    rig_check(rig, program);
    fw_program_destroy(program);
}

/* Contexts */

START_TEST(a_program_runs_on_several_gpus) {
    fake_install("HAH");
    const char *text = _i ? gather : counter_axpy;
    fw_program *program = NULL;
    CUcontext other = primary_context(1);
    CU(cuCtxPushCurrent(other));
    for (int gpu = 0; gpu < 3; gpu++) {
        Rig *rig = rig_create(text, gpu, (PlanOptions){0});
        if (!program) program = rig_compile(rig);
        rig_check(rig, program);
        assert_current(other, 1);
    }
    fw_program_destroy(program);
    for (int gpu = 0; gpu < 3; gpu++)
        OK(fw_synchronize((fw_device){FW_DEVICE_CUDA, gpu}, NULL, &error));
    ck_assert_int_eq(fake_counts().libraries, 0);
}
END_TEST

START_TEST(a_stream_of_another_gpu_is_refused) {
    Rig *rig = rig_on("HH", counter_axpy);
    rig->call.stream = stream_in(primary_context(1));
    assert_refused(rig, FW_ERR_INVALID, "the tensors are on GPU 0, and the stream is not");
    assert_current(NULL, 0);
}
END_TEST

/* The second context has the first one's handle. */
START_TEST(a_program_outlives_its_contexts) {
    Rig *rig = rig_on("H", _i ? gather : counter_axpy);
    fw_program *program = rig_compile(rig);
    for (int round = 0; round < 2; round++) {
        CUcontext own = fake_context_create(0);
        CU(cuCtxPushCurrent(own));
        rig_check(rig, program);
        assert_current(own, 1);
        CU(cuCtxDestroy(own));
    }
    int is_active;
    CU(cuDevicePrimaryCtxGetState(0, &(unsigned){0}, &is_active));
    ck_assert(!is_active);
    OK(fw_program_status(program, &error));
    fw_program_destroy(program);
    rig_collect(rig);
    FakeCounts left = fake_counts();
    ck_assert(left.libraries == 0 && left.blocks == 0 && left.misuses == 0);
}
END_TEST

START_TEST(a_program_outlives_a_reset) {
    Rig *rig = rig_on("H", counter_axpy);
    fw_program *program = rig_compile(rig);
    if (_i) CU(cuCtxPushCurrent(primary_context(0)));
    rig_check(rig, program);
    CU(cuDevicePrimaryCtxReset(0));
    rig_check(rig, program);
    fw_program_destroy(program);
}
END_TEST

START_TEST(a_fault_is_reported_after_the_first_context_has_gone) {
    Rig *rig = rig_on("H", gather);
    fw_program *program = rig_compile(rig);
    CUcontext first = fake_context_create(0);
    rig->call.stream = stream_in(first);
    rig_check(rig, program);
    rig->call.stream = NULL;
    rig_check(rig, program);
    CU(cuCtxDestroy(first));
    rig_go_out_of_range(rig, program, 0);
    ck_assert_int_eq(fw_program_status(program, &error), FW_ERR_INDEX);
    OK(fw_program_status(program, &error));
    fw_program_destroy(program);
}
END_TEST

START_TEST(programs_come_and_go_in_bounded_memory) {
    Rig *rig = rig_on("H", gather);
    for (int i = 0; i < 200; i++) {
        fw_program *program = rig_compile(rig);
        rig_check(rig, program);
        OK(fw_program_status(program, &error));
        rig_go_out_of_range(rig, program, 0); /* which the next program must not hear of */
        fw_program_destroy(program);
    }
    FakeCounts left = fake_counts();
    ck_assert(left.host_pages == 1 && left.libraries == 1 && left.blocks == 0 && left.misuses == 0);
}
END_TEST

/* Streams */

START_TEST(streams_come_and_go_in_bounded_memory) {
    Rig *rig = rig_on("H", counter_axpy);
    fw_program *program = rig_compile(rig);
    for (int i = 0; i < MOST_COUNTED_STREAMS + 8; i++) {
        rig->call.stream = stream_in(primary_context(0));
        fake_settings.skips_kernels = i < MOST_COUNTED_STREAMS;
        OK(rig_run(rig, program));
        if (!fake_settings.skips_kernels) rig_assert_right(rig);
        rig_release_results(rig);
        CU(cuStreamDestroy(rig->call.stream));
    }
    ck_assert_uint_eq(fake_counts().bytes, (size_t)MOST_COUNTED_STREAMS * COUNTER_BYTES);
    ck_assert_int_eq(fake_counts().events, 1);
    fw_program_destroy(program);
}
END_TEST

START_TEST(the_default_streams_have_their_names) {
    Rig *rig = rig_on("H", counter_axpy);
    rig->call.stream = _i ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    check_once(rig);
    assert_current(NULL, 0);
}
END_TEST

START_TEST(a_first_call_may_be_captured_in_any_mode) {
    Rig *rig = rig_on("H", _i % 2 ? gather : counter_axpy);
    fw_program *program = rig_compile(rig);
    CU(cuCtxPushCurrent(primary_context(0)));
    rig->call.stream = _i < 4 ? stream_in(primary_context(0)) : CU_STREAM_PER_THREAD;
    CU(cuStreamBeginCapture(rig->call.stream, (CUstreamCaptureMode)(_i / 2)));
    OK(rig_run(rig, program));
    ck_assert_int_eq(fake_counts().launches, 0);
    replay_capture(rig->call.stream);
    rig_assert_right(rig);
    rig_release_results(rig);
    ck_assert_int_eq(fake_counts().user_objects, 0);
    fw_program_destroy(program);
}
END_TEST

START_TEST(a_whole_life_leaves_another_capture_unspoiled) {
    fake_install("HH");
    CUstream capturing = stream_in(primary_context(0));
    CU(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    check_once(rig_create(_i ? gather : counter_axpy, 1, (PlanOptions){0}));
    replay_capture(capturing);
}
END_TEST

/* GPUs */

START_TEST(a_gpu_with_no_pools_runs_but_cannot_allocate_in_a_capture) {
    Rig *rig = rig_on("H", gather);
    fake_settings.lacks_pools = true;
    check_once(rig);
    ck_assert_int_eq(fake_counts().blocks, 0);
    rig->call.stream = stream_in(primary_context(0));
    CU(cuStreamBeginCapture(rig->call.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_refused(rig, FW_ERR_UNAVAILABLE, "needs an allocator");
    replay_capture(rig->call.stream);
}
END_TEST

START_TEST(a_cooperative_launch_fits_a_part_of_the_gpu_or_says_what_to_do) {
    fake_install("H");
    fake_settings.cooperative_blocks = 1;
    check_once(rig_create("fusion f(x: f32[70000]) {\n  update x = sub(x, max(x))\n}\n", 0,
                          (PlanOptions){.remedy = REMEDY_COOPERATIVE}));
    ck_assert_int_eq(fake_counts().launches, 1);
    assert_refused(rig_create(reverse, 0, (PlanOptions){.forced = REPAIR_GRID_SYNC}), FW_ERR_DEVICE,
                   "the repair 'split'");
}
END_TEST

static const struct {
    int multiprocessors, together;
} greens[] = {{8, 8}, {2, 2}, {24, 2}, {4, 4}};

/* Calls alternate between the whole GPU and a green context, and give the last launch in each. */
static void run_beside_green(const char *text, PlanOptions plan, int green, FakeCounts last[2]) {
    fake_install("H");
    Rig *rig = rig_create(text, 0, plan);
    fw_program *program = rig_compile(rig);
    CUstream streams[] = {
        stream_in(primary_context(0)),
        stream_in(fake_green_context(0, greens[green].multiprocessors, greens[green].together))};
    for (int round = 0; round < 4; round++) {
        rig->call.stream = streams[round % 2];
        fake_settings.skips_kernels = round < 3;
        CU(cuStreamBeginCapture(rig->call.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        OK(rig_run(rig, program));
        replay_capture(rig->call.stream);
        last[round % 2] = fake_counts();
    }
    rig_assert_right(rig);
    fw_program_destroy(program);
}

START_TEST(a_grid_fits_a_green_context) {
    FakeCounts last[2];
    run_beside_green("fusion f(x: f32[500000]) {\n  update x = sub(x, max(x))\n}\n",
                     (PlanOptions){.remedy = REMEDY_COOPERATIVE}, _i, last);
    ck_assert(last[1].launches == 4 && last[1].grid < last[0].grid);
}
END_TEST

START_TEST(a_grid_barrier_has_a_multiprocessor_for_each_block) {
    FakeCounts last[2];
    run_beside_green(reverse, (PlanOptions){.forced = REPAIR_GRID_SYNC}, _i, last);
    ck_assert(last[1].launches == 4 && (int)last[1].grid <= greens[_i].multiprocessors);
    ck_assert_uint_lt(last[1].grid, last[0].grid);
}
END_TEST

START_TEST(a_cluster_fits_a_green_context) {
    FakeCounts last[2];
    run_beside_green("fusion f(x: f32[1, 70000]) {\n"
                     "  update x = sub(x, max(x, dims=[1], keepdim=true))\n}\n",
                     (PlanOptions){0}, _i, last);
    ck_assert_int_eq(last[0].cluster, 8);
    ck_assert_int_eq(last[1].cluster, greens[_i].together);
}
END_TEST

/* The longest rows that each GPU holds in shared memory, and attention's largest tiles. */
START_TEST(shared_memory_fits_each_gpu) {
    static const struct {
        const char *gpu;
        int length;
    } cases[] = {{"A", 32768}, {"C", 20480}, {"L", 20480}, {"R", 163840}};
    char rows[200];
    snprintf(rows, sizeof rows,
             "fusion f(x: f32[1, %d]) {\n  update x = sub(x, max(x, dims=[1], keepdim=true))\n}\n",
             cases[_i].length);
    check_once(rig_on(cases[_i].gpu, rows));
    ck_assert_uint_gt(fake_counts().shared_bytes, 80 << 10);
    if (_i != 1) return;
    check_once(rig_on(cases[_i].gpu, "fusion f(q: bf16[1, 1, 1, 256], k: bf16[1, 1, 8, 256]) {\n"
                                     "  out = attention(q, k, k)\n  return out\n}\n"));
    ck_assert_uint_eq(fake_counts().shared_bytes, 96 << 10);
}
END_TEST

START_TEST(a_kernel_takes_many_parameters) {
    Context cx = {0};
    Text head = {.cx = &cx}, body = {.cx = &cx};
    for (int i = 0; i < 140; i++) {
        text_printf(&head, ", x%d: i32[2]", i);
        text_printf(&body, "  s%d = add(s%d, x%d)\n", i + 1, i, i);
    }
    check_once(rig_on("H", context_format(&cx, "fusion f(s0: i32[2]%s) {\n%s  return s140\n}\n",
                                          text_string(&head), text_string(&body))));
    context_release(&cx);
}
END_TEST

START_TEST(a_long_batch_of_products_goes_in_pieces) {
    check_once(rig_on("H", "fusion f(a: f32[65600, 1, 2], b: f32[65600, 2, 1]) {\n"
                           "  out = matmul(a, b)\n  return out\n}\n"));
    ck_assert(fake_counts().launches == 2 && fake_counts().handles == 1);
}
END_TEST

/* Releases */

START_TEST(an_old_gpu_or_driver_is_refused) {
    Rig *rig = rig_on(_i ? "H" : "T", gather);
    if (_i) setenv("FAKE_CUDA", "12000", 1);
    assert_refused(rig, FW_ERR_UNAVAILABLE, _i ? "one for 12.1 or later" : "sm_80 or later");
}
END_TEST

START_TEST(an_nvrtc_that_is_newer_than_the_driver_is_named) {
    Rig *rig = rig_on("H", gather);
    setenv("FAKE_CUDA", "12080", 1);
    char *version;
    OK(fw_describe("NVRTC", &version, &error));
    if (strncmp(version, "12.", 3) == 0)
        check_once(rig);
    else
        assert_refused(rig, FW_ERR_UNAVAILABLE, "set FUSEWIRE_NVRTC to a libnvrtc.so.12");
    fw_text_free(version);
}
END_TEST

START_TEST(a_gpu_that_is_newer_than_nvrtc_gets_ptx) {
    Rig *rig = rig_on("N", counter_axpy);
    check_once(rig);
    strcpy(rig->options.arch, "sm_990");
    assert_refused(rig, FW_ERR_INVALID, "does not know the architecture sm_990");
}
END_TEST

Suite *test_suite(void) {
    setenv("CK_FORK", "yes", 1);
    Suite *suite = suite_create("assumptions");
    TCase *tests = add_case(suite, "assumptions");
    tcase_add_loop_test(tests, a_program_runs_on_several_gpus, 0, 2);
    tcase_add_test(tests, a_stream_of_another_gpu_is_refused);
    tcase_add_loop_test(tests, a_program_outlives_its_contexts, 0, 2);
    tcase_add_loop_test(tests, a_program_outlives_a_reset, 0, 2);
    tcase_add_test(tests, a_fault_is_reported_after_the_first_context_has_gone);
    tcase_add_test(tests, programs_come_and_go_in_bounded_memory);
    tcase_add_test(tests, streams_come_and_go_in_bounded_memory);
    tcase_add_loop_test(tests, the_default_streams_have_their_names, 0, 2);
    tcase_add_loop_test(tests, a_first_call_may_be_captured_in_any_mode, 0, 6);
    tcase_add_loop_test(tests, a_whole_life_leaves_another_capture_unspoiled, 0, 2);
    tcase_add_test(tests, a_gpu_with_no_pools_runs_but_cannot_allocate_in_a_capture);
    tcase_add_test(tests, a_cooperative_launch_fits_a_part_of_the_gpu_or_says_what_to_do);
    tcase_add_loop_test(tests, a_grid_fits_a_green_context, 0, 2);
    tcase_add_loop_test(tests, a_grid_barrier_has_a_multiprocessor_for_each_block, 0, 2);
    tcase_add_loop_test(tests, a_cluster_fits_a_green_context, 0, COUNT_OF(greens));
    tcase_add_loop_test(tests, shared_memory_fits_each_gpu, 0, 4);
    tcase_add_test(tests, a_kernel_takes_many_parameters);
    tcase_add_test(tests, a_long_batch_of_products_goes_in_pieces);
    tcase_add_loop_test(tests, an_old_gpu_or_driver_is_refused, 0, 2);
    tcase_add_test(tests, an_nvrtc_that_is_newer_than_the_driver_is_named);
    tcase_add_test(tests, a_gpu_that_is_newer_than_nvrtc_gets_ptx);
    return suite;
}
