/* Every fault in planted*.cu is reported in every order, and every corrected twin is clean. */
#include "tests/sim/harness.h"

#include <stdio.h>

static const struct {
    const char *kernel;
    uint32_t blocks, threads;
    const char *kind, *element;
} faults[] = {
    {"shared_read_after_write", 1, 64, "race", "tile[5]"},
    {"shared_write_after_read", 1, 64, "race", "tile[7]"},
    {"shared_two_writers", 1, 64, "race", "winner[0]"},
    {"one_value_from_two_warps", 1, 64, "race", "y[0]"},
    {"one_value_after_a_read", 1, 32, "race", "x[7]"},
    {"warp_in_lockstep", 1, 32, "race", "tile[3]"},
    {"shuffle_as_barrier", 1, 32, "race", "x[3]"},
    {"warp_barrier_across_warps", 1, 64, "race", "x[1]"},
    {"half_warp_barrier", 1, 32, "race", "x[1]"},
    {"arrive_too_early", 1, 64, "race", "x[2]"},
    {"buffer_reused_in_loop", 1, 64, "race", "slot[0]"},
    {"byte_within_word", 1, 64, "race", "x[9]"},
    {"broadcast_updated_in_place", 2, 32, "race", "x[6]"},
    {"plain_increment", 3, 32, "race", "x[5]"},
    {"block_scope_atomic", 3, 32, "race", "x[2]"},
    {"halo_in_place", 2, 32, "race", "x[32]"},
    {"vectors_overlap", 2, 32, "race", "x[11]"},
    {"message_without_release", 2, 32, "race", "x[9]"},
    {"message_without_acquire", 2, 32, "race", "x[9]"},
    {"fence_of_block_scope", 2, 32, "race", "x[9]"},
    {"write_after_release", 2, 32, "race", "x[9]"},
    {"release_without_barrier", 2, 64, "race", "x[9]"},
    {"lock_without_fence", 4, 32, "race", "x[4]"},
    {"gather_without_fence", 3, 32, "race", "x[3]"},
    {"read_after_own_atomic", 1, 32, "race", "x[0]"},
    {"reset_after_own_atomic", 3, 32, "race", "flag[0]"},
    {"noncoherent_load", 1, 32, "noncoherent-load", "x[7]"},
    {"read_past_end", 1, 256, "out-of-bounds", "x[256]"},
    {"write_before_start", 1, 64, "out-of-bounds", "y[-1]"},
    {"vector_past_end", 1, 32, "out-of-bounds", "flag[6]"},
    {"shared_past_end", 1, 32, "out-of-bounds", "tile[32]"},
    {"dynamic_shared_past_end", 1, 32, "out-of-bounds", "dynamic[16]"},
    {"local_past_end", 1, 32, "out-of-bounds", "frame[8]"},
    {"misaligned_vector", 1, 32, "misaligned", "x[5]"},
    {"unwritten_global", 1, 32, "unwritten-read", "y[32]"},
    {"unwritten_shared", 1, 32, "unwritten-read", "tile[9]"},
    {"atomic_on_unwritten", 1, 32, "unwritten-read", "y[0]"},
    {"write_to_read_only", 1, 32, "read-only-write", "table[3]"},
    {"barrier_in_branch", 1, 64, "divergent-barrier", NULL},
    {"barriers_in_both_branches", 1, 64, "divergent-barrier", NULL},
    {"lane_outside_mask", 1, 32, "divergent-barrier", NULL},
    {"barrier_count_too_high", 1, 64, "deadlock", NULL},
    {"flag_never_set", 2, 64, "deadlock", NULL},
    {"failed_assertion", 1, 32, "trap", NULL},
    {"copy_never_awaited", 1, 32, "race", "tile[7]"},
    {"copy_behind_barrier", 1, 64, "race", "tile[7]"},
    {"copy_never_committed", 1, 32, "race", "tile[7]"},
    {"copy_in_latest_group", 1, 32, "race", "tile[39]"},
    {"copy_of_another_thread", 1, 64, "race", "tile[7]"},
    {"copy_over_a_read", 1, 64, "race", "tile[3]"},
    {"copy_source_overwritten", 1, 32, "race", "x[7]"},
    {"copies_to_one_place", 1, 32, "race", "tile[0]"},
    {"copy_past_end", 1, 32, "out-of-bounds", "flag[6]"},
    {"copy_past_shared_end", 1, 32, "out-of-bounds", "dynamic[16]"},
    {"copy_misaligned", 1, 32, "misaligned", "x[6]"},
    {"copy_of_unwritten", 1, 32, "unwritten-read", "y[1]"},
    {"send_without_barrier", 4, 64, "race", "slot[1]"},
    {"send_behind_relaxed_barrier", 4, 64, "race", "slot[1]"},
    {"send_after_arriving", 4, 64, "race", "slot[1]"},
    {"send_before_start", 4, 64, "absent-block", "slot[1]"},
    {"read_after_exit", 4, 64, "absent-block", "slot[0]"},
    {"read_of_unwritten_neighbour", 4, 64, "unwritten-read", "slot[1]"},
    {"send_beyond_cluster", 4, 64, "out-of-bounds", NULL},
    {"send_as_own_memory", 4, 64, "out-of-bounds", NULL},
    {"block_scope_in_cluster", 4, 64, "race", "slot[0]"},
    {"cluster_scope_in_grid", 4, 64, "race", "x[2]"},
    {"cluster_barrier_in_grid", 4, 64, "race", "x[9]"},
    {"cluster_message_without_release", 4, 64, "race", "slot[1]"},
    {"cluster_arrival_repeated", 4, 64, "divergent-barrier", NULL},
    {"cluster_wait_without_arrival", 4, 64, "deadlock", NULL},
    {"reduction_expects_too_much", 8, 64, "deadlock", NULL},
    {"stores_expected_too_few", 2, 64, "race", "slot[0]"},
    {"store_never_awaited", 2, 64, "race", "slot[1]"},
    {"store_awaited_by_another_thread", 2, 64, "race", "slot[1]"},
    {"store_awaited_in_block_scope", 2, 64, "race", "slot[1]"},
    {"store_awaited_without_acquire", 2, 64, "race", "slot[1]"},
    {"store_over_a_read", 2, 64, "race", "slot[1]"},
    {"store_outlives_block", 4, 64, "absent-block", "slot[1]"},
    {"store_apart_from_mbarrier", 2, 64, "invalid-mbarrier", "bar[0]"},
    {"store_without_cluster", 1, 32, "invalid-mbarrier", "bar[0]"},
    {"store_outlives_mbarrier", 2, 32, "invalid-mbarrier", "bar[0]"},
    {"mbarrier_of_another_block", 2, 32, "invalid-mbarrier", "bar[0]"},
    {"mbarrier_count_of_zero", 1, 32, "invalid-mbarrier", "bar[0]"},
    {"mbarrier_past_end", 1, 32, "out-of-bounds", "bar[1]"},
    {"mbarrier_init_not_fenced", 2, 64, "race", "bar[0]"},
    {"init_fence_as_full_fence", 2, 64, "race", "x[9]"},
    {"remote_arrival_in_block_scope", 2, 64, "race", "x[9]"},
    {"mbarrier_never_initialized", 2, 32, "invalid-mbarrier", "bar[1]"},
    {"mbarrier_initialized_twice", 2, 32, "invalid-mbarrier", "bar[0]"},
    {"mbarrier_overwritten", 1, 32, "invalid-mbarrier", "bar[0]"},
    {"mbarrier_invalidated_in_use", 1, 64, "race", "bar[0]"},
    {"mbarrier_arrivals_too_many", 1, 32, "invalid-mbarrier", "bar[0]"},
    {"mbarrier_phase_not_awaited", 1, 32, "invalid-mbarrier", "bar[0]"},
    {"mbarrier_bytes_never_completed", 1, 32, "deadlock", NULL},
    {"write_after_mbarrier_arrival", 1, 64, "race", "x[9]"},
    {"box_never_awaited", 1, 64, "race", "tile[7]"},
    {"box_expects_too_much", 1, 64, "deadlock", NULL},
    {"runs_expected_too_few", 1, 64, "race", "tile[7]"},
    {"box_outlives_block", 1, 64, "absent-block", "tile[0]"},
    {"box_source_overwritten", 1, 64, "race", "x[9]"},
    {"box_over_unfenced_read", 1, 64, "missing-proxy-fence", "tile[3]"},
    {"box_over_unfenced_write", 1, 64, "missing-proxy-fence", "tile[3]"},
    {"box_misaligned", 1, 64, "misaligned", "tile[64]"},
    {"box_starts_within_granule", 1, 64, "invalid-operand", NULL},
    {"box_without_map", 1, 64, "invalid-tensor-map", "table[0]"},
    {"box_of_another_rank", 1, 64, "invalid-tensor-map", "table[256]"},
    {"run_of_odd_length", 1, 64, "invalid-operand", NULL},
    {"multicast_beyond_cluster", 2, 64, "invalid-operand", NULL},
    {"box_stored_without_fence", 1, 64, "missing-proxy-fence", "tile[40]"},
    {"box_source_reused", 1, 64, "race", "tile[5]"},
    {"box_read_back_too_early", 1, 64, "race", "y[5]"},
    {"box_source_never_read", 1, 64, "absent-block", "tile[0]"},
    {"box_stored_before_tensor", 1, 64, "invalid-operand", NULL},
    {"copy_after_its_arrival", 1, 64, "race", "tile[7]"},
    {"signalled_copy_never_awaited", 1, 32, "race", "tile[7]"},
    {"wgmma_without_proxy_fence", 1, 128, "missing-proxy-fence", "tile[3]"},
    {"wgmma_of_unwritten_rows", 1, 128, "unwritten-read", "tile[240]"},
    {"wgmma_past_end", 1, 128, "out-of-bounds", "tile[256]"},
    {"wgmma_before_box_lands", 1, 128, "race", "tile[0]"},
    {"stage_freed_before_wait", 1, 160, "race", "tile[0]"},
    {"stage_freed_by_too_few_warps", 1, 160, "race", "tile[0]"},
    {"multicast_over_a_plain_read", 2, 128, "race", "tile[7]"},
    {"arrival_outlives_block", 2, 32, "absent-block", "bar[1]"},
    {"matrix_of_unwritten_rows", 1, 32, "unwritten-read", "tile[56]"},
    {"matrix_stored_without_barrier", 1, 32, "race", "tile[7]"},
    {"sum_read_before_wait", 1, 128, "register-in-flight", NULL},
    {"sum_never_committed", 1, 128, "register-in-flight", NULL},
    {"factor_overwritten_before_wait", 1, 128, "register-in-flight", NULL},
    {"sum_scaled_in_flight", 1, 128, "register-in-flight", NULL},
    {"wgmma_never_fenced", 1, 128, "missing-wgmma-fence", NULL},
    {"sum_changed_after_fence", 1, 128, "missing-wgmma-fence", NULL},
    {"descriptor_overflows", 1, 128, "invalid-operand", NULL},
    {"descriptor_straddles_swizzle", 1, 128, "invalid-operand", NULL},
    {"descriptors_differ", 1, 128, "divergent-warp", NULL},
    {"warps_at_different_instructions", 1, 128, "divergent-warp", NULL},
    {"warpgroup_incomplete", 1, 160, "divergent-warp", NULL},
    {"warp_waits_elsewhere", 1, 128, "deadlock", NULL},
    {"warp_incomplete", 1, 32, "divergent-warp", NULL},
    {"registers_run_out", 1, 384, "deadlock", NULL},
    {"registers_decrease_upwards", 1, 384, "invalid-operand", NULL},
    {"registers_of_odd_count", 1, 384, "invalid-operand", NULL},
    {"registers_set_by_one_warp", 1, 384, "divergent-warp", NULL},
};

static char *source;
static fw_sim_module *planted, *corrected;

/* With room between the arrays, so that an overrun lies nearest to its own. */
static struct {
    _Alignas(16) int x[256];
    int after_x[16], y[256], after_y[16], flag[6], after_flag[18];
    _Alignas(FW_SIM_TENSOR_MAP_ALIGNMENT) int table[96];
} data;

static void encode_map(void *array, void *map) {
    fw_sim_tensor_map rows = {sizeof rows, array, sizeof(int), 2, {32, 8}, {128}, {32, 2}, 0};
    ck_assert_int_eq(fw_sim_tensor_map_encode(&rows, map, NULL), FW_OK);
}

static fw_sim_report *run_fault(const fw_sim_module *module, int fault, int order) {
    memset(&data, 0, sizeof data);
    for (int i = 0; i < 256; i++) data.x[i] = i;
    memcpy(data.table, data.x, 8 * sizeof(int));
    encode_map(data.x, &data.table[32]);
    encode_map(data.y, &data.table[64]);
    Run run = {faults[fault].kernel,
               faults[fault].blocks,
               faults[fault].threads,
               {{"x", data.x, sizeof data.x, 0},
                {"y", data.y, sizeof data.y, FW_SIM_UNWRITTEN},
                {"flag", data.flag, sizeof data.flag, 0},
                {"table", data.table, sizeof data.table, FW_SIM_READ_ONLY}},
               .shared_bytes = 16 * sizeof(int),
               .options = order_options(order)};
    return simulate(module, run);
}

static void expect_report(int fault) {
    for (int order = 0; order < ORDER_COUNT; order++) {
        fw_sim_report *report = run_fault(planted, fault, order);
        ck_assert_msg(report->finding_count == 1, "%s, order %d: %zu findings\n%s",
                      faults[fault].kernel, order, report->finding_count, report->text);
        const fw_sim_finding *found = report->findings[0];
        ck_assert_msg(strcmp(found->kind_name, faults[fault].kind) == 0, "%s", found->text);
        const char *element = faults[fault].element;
        ck_assert_pstr_eq(found->element, element);
        if (element) {
            ck_assert_uint_eq(strlen(found->argument), strcspn(element, "["));
            ck_assert_mem_eq(found->argument, element, strlen(found->argument));
        }
        expect_marked_lines(source, faults[fault].kernel, found);
        fw_sim_report_destroy(report);
    }
}

static void expect_clean_twin(int fault) {
    for (int order = 0; order < ORDER_COUNT; order++) {
        fw_sim_report *report = run_fault(corrected, fault, order);
        ck_assert_msg(report->finding_count == 0, "%s", report->text);
        ck_assert_msg(data.y[0] == 7, "%s gave %d", faults[fault].kernel, data.y[0]);
        fw_sim_report_destroy(report);
    }
}

/* One test for both, since under the sanitizers each test's process costs more than its work. */
START_TEST(the_fault_is_reported_and_its_twin_is_clean) {
    expect_report(_i);
    expect_clean_twin(_i);
}
END_TEST

START_TEST(a_race_names_both_threads_in_the_order_that_they_ran) {
    fw_sim_report *report = run_fault(planted, 0, _i);
    const fw_sim_finding *found = report->findings[0];
    const fw_sim_site *write = found->sites[_i], *read = found->sites[!_i];
    ck_assert_str_eq(found->space, "shared");
    ck_assert_int_eq(found->offset, 5 * sizeof(int));
    ck_assert_str_eq(write->action, "write");
    ck_assert_str_eq(read->action, "read");
    ck_assert_uint_eq(write->thread[0], 5);
    ck_assert_uint_eq(read->thread[0], 58);
    ck_assert_str_eq(write->file, "fusewire.cu");
    ASSERT_CONTAINS(write->instruction, "st.shared");
    ASSERT_CONTAINS(found->text, "read by block 0, thread 58");
    fw_sim_report_destroy(report);
}
END_TEST

START_TEST(a_wait_at_a_faulty_address_ends_in_a_deadlock) {
    fw_sim_module *module =
        load_body("L: mbarrier.try_wait.parity.shared.b64 %p1, [%r1], 0; @!%p1 bra L;");
    fw_sim_report *report = simulate(module, (Run){"k", 1, 1, .buffers = {BUFFER(data.x, 0)}});
    ck_assert_uint_eq(report->finding_count, 2);
    ck_assert_int_eq(report->findings[0]->kind, FW_SIM_OUT_OF_BOUNDS);
    ck_assert_int_eq(report->findings[1]->kind, FW_SIM_DEADLOCK);
    fw_sim_report_destroy(report);
    fw_sim_module_destroy(module);
}
END_TEST

Suite *test_suite(void) {
    static const char *const paths[] = {
        "tests/sim/kernels/planted.cu", "tests/sim/kernels/planted_async.cu",
        "tests/sim/kernels/planted_mbarrier.cu", "tests/sim/kernels/planted_bulk.cu",
        "tests/sim/kernels/planted_wgmma.cu"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        char *before = source, *text = read_text(paths[i]);
        if (asprintf(&source, "%s%s", before ? before : "", text) < 0) abort();
        free(before);
        free(text);
    }
    planted = load_cuda("enum { PLANTED = 1 };", source);
    corrected = load_cuda("enum { PLANTED = 0 };", source);
    Suite *suite = suite_create("planted faults");
    TCase *tcase = add_case(suite, "planted");
    tcase_add_loop_test(tcase, the_fault_is_reported_and_its_twin_is_clean, 0, COUNT_OF(faults));
    tcase_add_loop_test(tcase, a_race_names_both_threads_in_the_order_that_they_ran, 0, 2);
    tcase_add_test(tcase, a_wait_at_a_faulty_address_ends_in_a_deadlock);
    return suite;
}
