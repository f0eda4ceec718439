/* Every fault in planted_tmem.cu is reported in three orders, and every corrected twin is clean. */
#include "tests/sim/harness.h"

typedef struct {
    const char *kernel, *kind, *words;
    uint64_t changes[2]; /* the bits to flip in the instruction descriptor, and in that of B */
} Fault;

#define FAULT(name, found, text) {.kernel = #name, .kind = (found), .words = (text)}
#define CHANGED(how, b, text)                                         \
    {                                                                 \
        "descriptors_changed", "invalid-descriptor", text, { how, b } \
    }

static const Fault faults[] = {
    FAULT(allocation_of_320, "invalid-allocation", "320 columns must be for 32, 64"),
    FAULT(allocation_grows, "invalid-allocation", "128 columns exceeds the previous one, for 64"),
    FAULT(allocation_after_relinquish, "invalid-allocation", "follows relinquish"),
    FAULT(allocations_exceed_the_sm, "invalid-allocation", "holds columns 0 to 511"),
    FAULT(dealloc_of_a_part, "invalid-allocation", "the 32 columns from lane 0"),
    FAULT(dealloc_missing, "tmem-leak", "without freeing columns"),
    FAULT(slot_read_without_barrier, "race", "slots[1]"),
    FAULT(lanes_of_another_warp, "tmem-wrong-lanes", "warp 2 names lanes 0 to 31"),
    FAULT(lane_in_each_address, "divergent-warp", "disagree on an address"),
    FAULT(accumulator_at_lane_16, "tmem-wrong-lanes", "D starts at lane 16"),
    FAULT(factor_in_other_lanes, "tmem-wrong-lanes", "A starts at lane 16, but D at lane 0"),
    FAULT(columns_from_zero, "tmem-out-of-bounds", "columns 8 to 15: the block holds"),
    FAULT(accumulator_past_end, "tmem-out-of-bounds", "(49 to 64 of their allocation)"),
    FAULT(load_of_unwritten, "tmem-unwritten-read", "(0 to 1 of their allocation), which a load"),
    FAULT(first_mma_accumulates, "tmem-unwritten-read", "which an MMA adds to"),
    FAULT(factor_of_three_warps, "tmem-unwritten-read", "written lanes 96 to 127"),
    FAULT(factor_stored_unpacked, "tmem-unwritten-read", "the upper halves of lanes 0 to 127"),
    CHANGED(1 << 23, 0, "0x08840010, sets a reserved bit"),
    CHANGED(1 << 2, 0, "sparsity"),
    CHANGED(1 << 7, 0, "must multiply f16"),
    CHANGED(1 << 4 | 1 << 7 | 1 << 10, 0, "or bf16 into f32"),
    CHANGED(3 << 27, 0, "has M = 256"),
    CHANGED(1 << 17, 0, "has N = 24, and not a multiple of 16"),
    CHANGED(1 << 22, 0, "has N = 272"),
    CHANGED(1 << 15, 0, "makes A M-major"),
    CHANGED(0, 1ULL << 46, "the constant 1"),
    CHANGED(0, 1ULL << 52, "outside its fields"),
    CHANGED(0, 1ULL << 61, "names no swizzle"),
    FAULT(load_before_commit_is_awaited, "tmem-race", "no wait for a tcgen05.commit"),
    FAULT(commit_by_another_thread, "tmem-race", "write of D and then a load"),
    FAULT(wait_for_the_wrong_phase, "tmem-race", "write of D and then a load"),
    FAULT(store_not_awaited_for_mma, "tmem-race",
          "(32 to 39 of their allocation): no tcgen05.wait::st"),
    FAULT(store_not_awaited_for_load, "tmem-race", "a store and then a load"),
    FAULT(load_not_awaited_for_store, "tmem-race", "a load and then a store"),
    FAULT(load_not_awaited_for_mma, "tmem-race", "no tcgen05.wait::ld"),
    FAULT(load_not_awaited_for_dealloc, "tmem-race", "a load and then a dealloc"),
    FAULT(factor_overwritten_by_next_mma, "tmem-race", "read of A and then an MMA's write of D"),
    FAULT(accumulator_changes_shape, "tmem-race", "one accumulator with one shape"),
    FAULT(accumulator_shared_without_fence, "tmem-race", "two threads issue them"),
    FAULT(tile_overwritten_before_commit, "race", "tile[3]"),
    FAULT(mbarrier_invalidated_before_commit, "invalid-mbarrier", "has yet to signal"),
    FAULT(tile_without_proxy_fence, "missing-proxy-fence", "tile[3]"),
    FAULT(load_without_after_fence, "missing-tcgen05-fence", "after_thread_sync"),
    FAULT(store_without_before_fence, "missing-tcgen05-fence", "lanes 32 to 127"),
    FAULT(mma_without_after_fence, "missing-tcgen05-fence", "after_thread_sync"),
    FAULT(dealloc_without_before_fence, "missing-tcgen05-fence", "before_thread_sync"),
};

static char *source;
static fw_sim_module *planted, *corrected;

static void expect_report(Fault fault, int order) {
    float y[2];
    fw_sim_report *report = simulate(planted, (Run){fault.kernel,
                                                    1,
                                                    128,
                                                    {BUFFER(y, 0), BUFFER(fault.changes, 0)},
                                                    .options = order_options(order)});
    /* A read that races with the first write may also come before it. */
    size_t count = report->finding_count;
    size_t skipped = count == 2 && report->findings[0]->kind == FW_SIM_UNWRITTEN_READ;
    ck_assert_msg(count == 1 + skipped, "%s, order %d: %zu findings\n%s", fault.kernel, order,
                  count, report->text);
    const fw_sim_finding *found = report->findings[skipped];
    ck_assert_msg(strcmp(found->kind_name, fault.kind) == 0, "%s", found->text);
    ASSERT_CONTAINS(found->text, fault.words);
    expect_marked_lines(source, fault.kernel, found);
    fw_sim_report_destroy(report);
}

static void expect_clean_twin(const char *kernel, int order) {
    float y[2] = {0};
    uint64_t changes[2] = {0};
    simulate_cleanly(
        corrected,
        (Run){kernel, 1, 128, {BUFFER(y, 0), BUFFER(changes, 0)}, .options = order_options(order)});
    ck_assert_msg(y[0] == 16, "%s gave %g", kernel, y[0]);
}

START_TEST(the_fault_is_reported_and_its_twin_is_clean) {
    const int orders[] = {0, 1, ORDER_COUNT + _i}; /* the last is a shuffle */
    for (size_t i = 0; i < COUNT_OF(orders); i++) {
        expect_report(faults[_i], orders[i]);
        expect_clean_twin(faults[_i].kernel, orders[i]);
    }
}
END_TEST

Suite *test_suite(void) {
    source = read_text("tests/sim/kernels/planted_tmem.cu");
    planted = load_cuda_for("sm_100a", "enum { PLANTED = 1 };", source);
    corrected = load_cuda_for("sm_100a", "enum { PLANTED = 0 };", source);
    Suite *suite = suite_create("planted faults in tensor memory");
    tcase_add_loop_test(add_case(suite, "planted"), the_fault_is_reported_and_its_twin_is_clean, 0,
                        COUNT_OF(faults));
    return suite;
}
