/* How long a program's GPU code stays, and who hears of its index faults. Each test is a process of
 * its own, on the fake driver. */
#include "tests/cuda/rig.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static Rig *start(void) {
    fake_install("H");
    CU(cuCtxPushCurrent(primary_context(0)));
    return rig_create(gather, 0, (PlanOptions){0});
}

static fw_program *share(fw_program *program) {
    fw_program *other;
    OK(fw_program_share(program, &other, &error));
    return other;
}

static void destroy_without_driver(fw_program *program) {
    long calls = fake_counts().calls;
    fw_program_destroy(program);
    ck_assert_int_eq(fake_counts().calls, calls);
}

static void assert_loaded(long libraries) {
    OK(fw_synchronize((fw_device){FW_DEVICE_CUDA, 0}, stream_in(primary_context(0)), &error));
    ck_assert_int_eq(fake_counts().libraries, libraries);
    ck_assert_int_eq(fake_counts().misuses, 0);
}

/* Code */

START_TEST(code_stays_until_its_last_program_goes) {
    Rig *rig = start();
    fw_program *programs[2] = {rig_compile(rig)};
    programs[1] = share(programs[0]);
    fw_program *idle = share(programs[1]);
    rig_check(rig, programs[_i]);
    destroy_without_driver(programs[_i]);
    assert_loaded(1);
    rig_check(rig, programs[!_i]);
    ck_assert_uint_eq(fw_program_kernel_count(idle), 1);
    destroy_without_driver(programs[!_i]);
    assert_loaded(1);
    destroy_without_driver(idle);
    assert_loaded(0);
}
END_TEST

START_TEST(code_stays_while_a_launch_is_queued) {
    Rig *rig = start();
    fake_settings.stays_busy = true;
    fw_program *program = rig_compile(rig);
    CUstream brief = stream_in(primary_context(0));
    CUstream slow = (CUstream[]){NULL, CU_STREAM_PER_THREAD, stream_in(primary_context(0))}[_i];
    rig->call.stream = slow;
    rig_check(rig, program);
    rig->call.stream = brief;
    rig_check(rig, program);
    CU(cuStreamSynchronize(brief));
    CU(cuStreamDestroy(brief));
    if (_i == 2) CU(cuStreamDestroy(slow));
    destroy_without_driver(program);
    assert_loaded(1);
    CU(cuCtxSynchronize());
    assert_loaded(0);
    ck_assert_int_eq(fake_counts().events, 0);
}
END_TEST

START_TEST(code_stays_while_a_graph_does) {
    Rig *rig = start();
    fw_program *program = rig_compile(rig);
    CUstream stream = rig->call.stream = stream_in(primary_context(0));
    CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(rig_run(rig, program));
    destroy_without_driver(program);
    CUgraphExec replay = end_capture(stream);
    assert_loaded(1);
    CU(cuGraphLaunch(replay, stream));
    rig_assert_right(rig);
    CU(cuGraphExecDestroy(replay));
    assert_loaded(0);
}
END_TEST

START_TEST(a_warm_call_unloads_only_when_its_stream_is_idle) {
    Rig *rig = start();
    fw_program *kept = rig_compile(rig), *dropped = rig_compile(rig);
    rig_check(rig, dropped);
    fake_settings.stays_busy = true;
    rig->call.stream = stream_in(primary_context(0));
    rig_check(rig, kept);
    destroy_without_driver(dropped);
    rig_check(rig, kept);
    ck_assert_int_eq(fake_counts().libraries, 2);
    CU(cuStreamSynchronize(rig->call.stream));
    rig_check(rig, kept);
    ck_assert_int_eq(fake_counts().libraries, 1);
    fw_program_destroy(kept);
}
END_TEST

/* The legacy stream waits for a blocking one, so it cannot be asked while that is capturing. */
START_TEST(unloading_leaves_a_capture_unspoiled) {
    Rig *rig = start();
    fw_program *program = rig_compile(rig);
    rig_check(rig, program);
    CUstream capturing;
    CU(cuStreamCreate(&capturing, _i ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT));
    CU(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    destroy_without_driver(program);
    rig->call.stream = stream_in(primary_context(0));
    program = rig_compile(rig);
    rig_check(rig, program);
    ck_assert_int_eq(fake_counts().libraries, _i ? 1 : 2);
    replay_capture(capturing);
    fw_program_destroy(program);
    assert_loaded(0);
}
END_TEST

START_TEST(code_stays_if_the_end_of_its_work_cannot_be_marked) {
    Rig *rig = start();
    fw_program *program = rig_compile(rig);
    rig->call.stream = stream_in(primary_context(0));
    for (long n = 1; !fake_failed() || strcmp(fake_failed(), "cuEventRecord") != 0; n++) {
        fake_fail(n, CUDA_ERROR_UNKNOWN);
        if (rig_run(rig, program) == FW_OK) rig_release_results(rig);
        if (!fake_failed()) n = 0; /* a warm call is shorter */
    }
    fw_program_destroy(program);
    assert_loaded(1);
}
END_TEST

static void *share_run_and_destroy(void *origin) {
    fw_error own;
    float *x = fake_allocate(0, 40 * sizeof(float));
    int64_t *at = memset(fake_allocate(0, 9 * sizeof *at), 0, 9 * sizeof *at);
    fw_device gpu = {FW_DEVICE_CUDA, 0};
    fw_tensor inputs[] = {{x, gpu, 1, {FW_TYPE_FLOAT, 32, 1}, (int64_t[]){40}, NULL, 0},
                          {at, gpu, 1, {FW_TYPE_INT, 64, 1}, (int64_t[]){9}, NULL, 0}};
    fw_tensor out = {
        fake_allocate(0, 9 * sizeof *x), gpu, 1, inputs[0].dtype, inputs[1].shape, NULL, 0};
    fw_call call = {sizeof call, inputs, 2, NULL, &out, 1, .stream = stream_in(primary_context(0))};
    for (int round = 0; round < 100; round++) {
        fw_program *program;
        ck_assert_int_eq(fw_program_share(origin, &program, &own), FW_OK);
        at[round % 9] = round % 2 ? 40 : 0;
        ck_assert_int_eq(fw_run(program, &call, &own), FW_OK);
        ck_assert_int_eq(fw_program_status(program, &own), round % 2 ? FW_ERR_INDEX : FW_OK);
        at[round % 9] = 0;
        fw_program_destroy(program);
    }
    return NULL;
}

START_TEST(threads_share_code_and_keep_their_faults) {
    fw_program *origin = rig_compile(start());
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, share_run_and_destroy, origin), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
    assert_loaded(1);
    fw_program_destroy(origin);
    assert_loaded(0);
    ck_assert_ptr_null(fw_collect_faults());
}
END_TEST

/* Faults */

START_TEST(a_fault_is_told_once_to_its_own_program) {
    Rig *rig = start();
    fw_program *guilty = rig_compile(rig), *innocent = share(guilty);
    for (int round = 0; round < 2; round++) {
        rig_go_out_of_range(rig, guilty, round);
        rig_check(rig, innocent);
        OK(fw_program_status(innocent, &error));
        ck_assert_int_eq(fw_program_status(guilty, &error), FW_ERR_INDEX);
        ASSERT_CONTAINS(error.message, round ? ": 1001, for an axis of size 40" : ": 1000, for an");
        OK(fw_program_status(guilty, &error));
    }
    ck_assert_ptr_null(fw_collect_faults());
    fw_program_destroy(guilty);
    fw_program_destroy(innocent);
}
END_TEST

START_TEST(faults_that_nobody_asked_for_are_collected) {
    Rig *rig = start();
    fw_program *alive = rig_compile(rig), *dropped = share(alive), *captured = share(alive);
    rig_go_out_of_range(rig, alive, 1);
    rig_go_out_of_range(rig, dropped, 2);
    fw_program_destroy(dropped);
    CUstream stream = rig->call.stream = stream_in(primary_context(0));
    CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(rig_run(rig, captured));
    rig_release_results(rig);
    CUgraphExec replay = end_capture(stream);
    fw_program_destroy(captured);
    assert_loaded(1);

    fw_program *innocent = share(alive);
    rig_check(rig, innocent);
    *(int64_t *)rig->storages[1] = 1003;
    CU(cuGraphLaunch(replay, stream));
    OK(fw_program_status(innocent, &error));

    char *messages = fw_collect_faults();
    ASSERT_CONTAINS(messages, ": 1001, for an axis of size 40\n    2 |   out = index_select(");
    ASSERT_CONTAINS(messages, ": 1002,");
    ASSERT_CONTAINS(messages, ": 1003,");
    fw_text_free(messages);
    ck_assert_ptr_null(fw_collect_faults());
    fw_program_destroy(alive);
    fw_program_destroy(innocent);
}
END_TEST

START_TEST(collecting_faults_waits_for_the_gpu) {
    Rig *rig = start();
    fake_settings.stays_busy = true;
    fw_program *program = rig_compile(rig);
    rig_check(rig, program);
    ck_assert_ptr_null(fw_collect_faults());
    CU(cuStreamQuery(NULL));
    fw_program_destroy(program);
}
END_TEST

/* A page of the next context may lie where the status did. */
START_TEST(a_status_is_not_read_after_its_context) {
    Rig *rig = start();
    fw_program *old = rig_compile(rig), *fresh = share(old);
    rig_check(rig, old);
    CU(cuDevicePrimaryCtxReset(0));
    OK(fw_program_status(old, &error));
    rig_go_out_of_range(rig, fresh, 0);
    OK(fw_program_status(old, &error));
    ck_assert_int_eq(fw_program_status(fresh, &error), FW_ERR_INDEX);
    fw_program_destroy(old);
    fw_program_destroy(fresh);
    assert_loaded(0);
}
END_TEST

Suite *test_suite(void) {
    setenv("CK_FORK", "yes", 1);
    Suite *suite = suite_create("lifetimes");
    TCase *code = add_case(suite, "code");
    tcase_add_loop_test(code, code_stays_until_its_last_program_goes, 0, 2);
    tcase_add_loop_test(code, code_stays_while_a_launch_is_queued, 0, 3);
    tcase_add_test(code, code_stays_while_a_graph_does);
    tcase_add_test(code, a_warm_call_unloads_only_when_its_stream_is_idle);
    tcase_add_loop_test(code, unloading_leaves_a_capture_unspoiled, 0, 2);
    tcase_add_test(code, code_stays_if_the_end_of_its_work_cannot_be_marked);
    tcase_add_test(code, threads_share_code_and_keep_their_faults);
    TCase *faults = add_case(suite, "faults");
    tcase_add_test(faults, a_fault_is_told_once_to_its_own_program);
    tcase_add_test(faults, faults_that_nobody_asked_for_are_collected);
    tcase_add_test(faults, collecting_faults_waits_for_the_gpu);
    tcase_add_test(faults, a_status_is_not_read_after_its_context);
    return suite;
}
