/* The simulator's C API: bad arguments, regions, and each option. */
#include "tests/sim/harness.h"

#include <fenv.h>
#include <stdio.h>

#define ASSERT_REFUSED(call, part)              \
    do {                                        \
        ck_assert_int_eq(call, FW_ERR_INVALID); \
        ASSERT_CONTAINS(error.message, part);   \
    } while (0)

static fw_error error;
static int32_t data[64];
static void *address = data, *parameters[] = {&address};

/* Thread n stores n in data[n]. */
static const char store_index[] = "mad.wide.u32 %d0, %r0, 4, %d0; st.u32 [%d0], %r0;";

static Run on_data(uint32_t blocks, uint32_t threads, fw_sim_options options) {
    return (Run){"k", blocks, threads, {BUFFER(data, 0)}, .options = options};
}

static fw_sim_report *simulate_body(const char *body, Run run) {
    fw_sim_module *module = load_body(body);
    fw_sim_report *report = simulate(module, run);
    fw_sim_module_destroy(module);
    return report;
}

/* Bad arguments */

START_TEST(null_arguments_are_refused) {
    fw_sim_module *module = load_body(""), *none = module;
    fw_sim_memory *memory = memory_for(on_data(1, 1, order_options(0)));
    fw_sim_launch launch = {sizeof launch, "k", {1}, {1}, .parameters = parameters, 1};
    fw_sim_region region = {sizeof region, "data", data, .bytes = sizeof data};
    const size_t *sizes;
    size_t count;
    ASSERT_REFUSED(fw_sim_module_load(NULL, 0, NULL, &none, &error), "NULL");
    ck_assert_ptr_null(none);
    ASSERT_REFUSED(fw_sim_module_load("", 0, NULL, NULL, &error), "NULL");
    ASSERT_REFUSED(fw_sim_module_parameters(NULL, "k", &sizes, &count, &error), "NULL");
    ASSERT_REFUSED(fw_sim_module_parameters(module, NULL, &sizes, &count, &error), "NULL");
    ASSERT_REFUSED(fw_sim_module_parameters(module, "k", NULL, NULL, &error), "NULL");
    ASSERT_REFUSED(fw_sim_memory_create(NULL, &error), "NULL");
    ASSERT_REFUSED(fw_sim_memory_add(NULL, &region, &error), "are needed");
    ASSERT_REFUSED(fw_sim_memory_add(memory, NULL, &error), "is NULL");
    ASSERT_REFUSED(fw_sim_run(NULL, memory, &launch, NULL, NULL, &error), "are needed");
    ASSERT_REFUSED(fw_sim_run(module, NULL, &launch, NULL, NULL, &error), "are needed");
    ASSERT_REFUSED(fw_sim_run(module, memory, NULL, NULL, NULL, &error), "is NULL");

    ck_assert_int_eq(fw_sim_module_load("x", 1, NULL, &none, NULL), FW_ERR_INVALID);
    ck_assert_int_eq(fw_sim_module_parameters(module, "j", &sizes, &count, NULL), FW_ERR_INVALID);
    ck_assert_int_eq(fw_sim_run(module, memory, &launch, NULL, NULL, NULL), FW_OK);
    fw_sim_module_destroy(NULL);
    fw_sim_memory_destroy(NULL);
    fw_sim_report_destroy(NULL);
    fw_sim_memory_destroy(memory);
    fw_sim_module_destroy(module);
}
END_TEST

#define LAUNCH(...) {sizeof(fw_sim_launch), __VA_ARGS__}
#define ON_DATA .parameters = parameters, .parameter_count = 1

static const struct {
    const char *message;
    fw_sim_launch launch;
    fw_sim_options options;
} bad_launches[] = {
    {"to sizeof(fw_sim_launch)", .launch = {0, "k", {1}, {1}, ON_DATA}},
    {"to sizeof(fw_sim_launch)", .launch = {SIZE_MAX, "k", {1}, {1}, ON_DATA}},
    {"no kernel `j`; it has: k", .launch = LAUNCH("j", {1}, {1}, ON_DATA)},
    {"the grid's x must be from 1", .launch = LAUNCH("k", {0}, {1}, ON_DATA)},
    {"the grid's y must be from 1 to 65535", .launch = LAUNCH("k", {1, 65536}, {1}, ON_DATA)},
    {"the block's x must be from 1 to 1024", .launch = LAUNCH("k", {1}, {1025}, ON_DATA)},
    {"the block has 2048 members", .launch = LAUNCH("k", {1}, {32, 32, 2}, ON_DATA)},
    {"do not fit a block", .launch = LAUNCH("k", {1}, {1}, 228 * 1024, ON_DATA)},
    {"where 264 can be resident", .launch = LAUNCH("k", {265}, {1024}, 0, 1, ON_DATA)},
    {"takes 1 parameters, but was given 0", .launch = LAUNCH("k", {1}, {1}, .parameter_count = 0)},
    {"parameter 0 is NULL", .launch = LAUNCH("k", {1}, {1}, .parameter_count = 1)},
    {"an order must be", LAUNCH("k", {1}, {1}, ON_DATA), {.warp_order = (fw_sim_order)3}},
};

START_TEST(a_bad_launch_is_refused_and_changes_nothing) {
    fw_sim_module *module = load_body(store_index);
    fw_sim_memory *memory = memory_for(on_data(1, 1, order_options(0)));
    fw_sim_options options = bad_launches[_i].options;
    options.struct_size = sizeof options;
    fw_sim_report unused, *report = &unused;
    data[0] = 9;
    ASSERT_REFUSED(fw_sim_run(module, memory, &bad_launches[_i].launch, &options, &report, &error),
                   bad_launches[_i].message);
    ck_assert_ptr_null(report);
    ck_assert_int_eq(data[0], 9);
    fw_sim_memory_destroy(memory);
    fw_sim_module_destroy(module);
}
END_TEST

static const struct {
    const char *directives, *message;
} bad_clusters[] = {
    {".explicitcluster", "has no .reqnctapercluster"},
    {".reqnctapercluster 4", "the grid's x is 6, which is no multiple of the cluster's 4"},
    {".reqnctapercluster 2, 2", "the grid's y is 1"},
    {".reqnctapercluster 6, 3", "the cluster has 18 members"},
    {".reqnctapercluster 6", "a cluster of 6 blocks, where 5 can be resident"},
};

static fw_sim_module *load_clustered(const char *directives, const char *body) {
    char ptx[1000];
    snprintf(ptx, sizeof ptx,
             ".version 8.0 .target sm_90 .address_size 64 .entry k(.param .u64 data) %s {%s}",
             directives, body);
    return load_ptx(ptx, NULL);
}

START_TEST(a_bad_cluster_is_refused) {
    fw_sim_module *module = load_clustered(bad_clusters[_i].directives, "");
    fw_sim_memory *memory = memory_for(on_data(1, 1, order_options(0)));
    fw_sim_launch launch = LAUNCH("k", {6}, {1}, ON_DATA);
    fw_sim_options options = {sizeof options, .resident_blocks = 5};
    ASSERT_REFUSED(fw_sim_run(module, memory, &launch, &options, NULL, &error),
                   bad_clusters[_i].message);
    fw_sim_memory_destroy(memory);
    fw_sim_module_destroy(module);
}
END_TEST

/* Each block stores these as the digits of one number. */
static const char cluster_registers[] =
    ".reg .b32 n, r; .reg .b64 p; .shared .b32 s; ld.param.u64 p, [data];"
    "mov.u32 n, %nclusterid.x; mad.lo.u32 n, n, 10, %clusterid.x;"
    "mad.lo.u32 n, n, 10, %cluster_nctaid.y; mad.lo.u32 n, n, 10, %cluster_ctaid.y;"
    "mad.lo.u32 n, n, 10, %cluster_nctarank; mad.lo.u32 n, n, 10, %cluster_ctarank;"
    "mapa.shared::cluster.u32 r, s, 4; getctarank.shared::cluster.u32 r, r; mad.lo.u32 n, n, 10, r;"
    "mad.lo.u32 r, %ctaid.y, 4, %ctaid.x; mad.wide.u32 p, r, 4, p; st.u32 [p], n;";

START_TEST(a_block_knows_its_place_in_its_cluster) {
    fw_sim_module *module =
        load_clustered(".explicitcluster .reqnctapercluster 2, 3", cluster_registers);
    fw_sim_memory *memory = memory_for(on_data(1, 1, order_options(0)));
    fw_sim_launch launch = LAUNCH("k", {4, 6}, {1}, ON_DATA);
    fw_sim_options options = order_options(_i);
    options.struct_size = sizeof options;
    ck_assert_int_eq(fw_sim_run(module, memory, &launch, &options, NULL, &error), FW_OK);
    for (int i = 0; i < 24; i++) {
        int x = i % 4, y = i / 4 % 3;
        ck_assert_int_eq(data[i], 2030604 + x / 2 * 100000 + y * 1000 + (y * 2 + x % 2) * 10);
    }
    fw_sim_memory_destroy(memory);
    fw_sim_module_destroy(module);
}
END_TEST

#define REGION(...) {sizeof(fw_sim_region), "x", __VA_ARGS__}
#define TENSOR(rank, ...) REGION(data, .element_size = 4, .ndim = (rank), __VA_ARGS__)
#define LIST(...) \
    (const int64_t[]) { __VA_ARGS__ }

static const struct {
    const char *message;
    fw_sim_region region;
} bad_regions[] = {
    {"with a name", {sizeof(fw_sim_region), .address = data}},
    {"begins at NULL", REGION(NULL, .bytes = 4)},
    {"outside the address space", REGION(data, .bytes = SIZE_MAX)},
    {"unknown flag", REGION(data, .flags = 4)},
    {"needs a shape", TENSOR(1, .shape = NULL)},
    {"needs a shape", TENSOR(-1, .shape = LIST(1))},
    {"at most 16 axes", TENSOR(17, .shape = LIST(1))},
    {"negative size", TENSOR(2, .shape = LIST(0, -1))},
    {"outside the address space", TENSOR(2, .shape = LIST(INT64_MAX, INT64_MAX))},
    {"outside the address space", TENSOR(1, .shape = LIST(2), .strides = LIST(INT64_MIN))},
    {"outside the address space", TENSOR(1, .shape = LIST(2), .strides = LIST(INT64_MIN / 16))},
};

START_TEST(a_bad_region_is_refused) {
    fw_sim_memory *memory;
    ck_assert_int_eq(fw_sim_memory_create(&memory, NULL), FW_OK);
    ASSERT_REFUSED(fw_sim_memory_add(memory, &bad_regions[_i].region, &error),
                   bad_regions[_i].message);
    fw_sim_memory_destroy(memory);
}
END_TEST

START_TEST(a_newer_struct_is_taken_unless_it_sets_a_new_field) {
    struct {
        fw_sim_region known;
        uint64_t newer;
    } region = {{sizeof region, "x", data, .bytes = sizeof data}, 0};
    fw_sim_memory *memory;
    ck_assert_int_eq(fw_sim_memory_create(&memory, NULL), FW_OK);
    ck_assert_int_eq(fw_sim_memory_add(memory, &region.known, &error), FW_OK);
    region.newer = 1;
    ASSERT_REFUSED(fw_sim_memory_add(memory, &region.known, &error), FW_VERSION " lacks");
    fw_sim_memory_destroy(memory);
}
END_TEST

/* Regions */

/* Each store goes to data[index]. The tensor is data[:24] as 4 by 6, [::-1, :4]. */
static const struct {
    int index;
    const char *kind, *element;
} stores[] = {
    {18, "race", "x[0, 0]"},
    {9, "race", "x[2, 3]"},
    {10, "out-of-bounds", "x - 32 bytes"},
    {22, "out-of-bounds", "x + 16 bytes"},
};

START_TEST(a_tensor_holds_only_its_elements) {
    fw_sim_module *module = load_body("st.u32 [%d0], 7;");
    fw_sim_memory *memory;
    ck_assert_int_eq(fw_sim_memory_create(&memory, NULL), FW_OK);
    fw_sim_region region = REGION(&data[18], .element_size = 4, .ndim = 2, .shape = LIST(4, 4),
                                  .strides = LIST(-6, 1));
    ck_assert_int_eq(fw_sim_memory_add(memory, &region, NULL), FW_OK);
    int32_t *target = &data[stores[_i].index];
    *target = 0;
    fw_sim_report *report =
        simulate_on(memory, module, (Run){"k", 2, 1, .buffers = {{"target", target, 0, 0}}});
    ck_assert_uint_eq(report->finding_count, 1);
    ck_assert_str_eq(report->findings[0]->kind_name, stores[_i].kind);
    ck_assert_str_eq(report->findings[0]->element, stores[_i].element);
    ck_assert_int_eq(*target, report->findings[0]->kind == FW_SIM_RACE ? 7 : 0);
    fw_sim_report_destroy(report);
    fw_sim_memory_destroy(memory);
    fw_sim_module_destroy(module);
}
END_TEST

START_TEST(a_memory_remembers_what_earlier_launches_wrote) {
    fw_sim_module *write = load_body(store_index);
    fw_sim_module *read = load_body("mad.wide.u32 %d0, %r0, 4, %d0; ld.u32 %r1, [%d0];");
    Run run = {"k", 1, 10, .buffers = {BUFFER(data, FW_SIM_UNWRITTEN)}};
    fw_sim_memory *memory = memory_for(run);
    fw_sim_report_destroy(simulate_on(memory, write, run));
    run.threads++;
    fw_sim_report *report = simulate_on(memory, read, run);
    ck_assert_uint_eq(report->finding_count, 1);
    ASSERT_CONTAINS(report->text, "nothing has written data[10]");
    fw_sim_report_destroy(report);
    fw_sim_memory_destroy(memory);
    fw_sim_module_destroy(read);
    fw_sim_module_destroy(write);
}
END_TEST

/* Options */

static const char *const endless[] = {
    "A: bra A;",
    "A: add.u32 %r1, %r1, 1; bar.sync 0; bra A;",
    "A: atom.add.u32 %r1, [%d0], 1; bra A;",
    "A: ld.volatile.u32 %r1, [%d0]; add.u32 %r2, %r2, 1; bra A;",
};

START_TEST(an_endless_kernel_stops_at_the_step_limit) {
    fw_sim_options options = {.step_limit = 5000};
    fw_sim_report *report = simulate_body(endless[_i], on_data(2, 64, options));
    ck_assert_msg(report->finding_count == 1, "%s", report->text);
    ck_assert_int_eq(report->findings[0]->kind, FW_SIM_STEP_LIMIT);
    ck_assert_uint_eq(report->steps, options.step_limit);
    ck_assert(!report->completed);
    fw_sim_report_destroy(report);
}
END_TEST

START_TEST(the_step_limit_has_a_default) {
    fw_sim_report *report = simulate_body("A: bra A;", on_data(1, 1, order_options(0)));
    ck_assert_uint_eq(report->steps, FW_SIM_DEFAULT_STEP_LIMIT);
    ASSERT_CONTAINS(report->text, "has not ended after 100000000 steps");
    fw_sim_report_destroy(report);
}
END_TEST

START_TEST(a_kernel_may_take_exactly_the_limit) {
    fw_sim_report *unlimited = simulate_body(store_index, on_data(1, 64, order_options(0)));
    fw_sim_options options = {.step_limit = unlimited->steps - (uint64_t)_i};
    fw_sim_report *report = simulate_body(store_index, on_data(1, 64, options));
    ck_assert_uint_eq(report->completed, _i == 0);
    fw_sim_report_destroy(report);
    fw_sim_report_destroy(unlimited);
}
END_TEST

enum { TAKERS = 4 * 8 };

/* After a barrier, each of 8 warps in each of 4 blocks takes a ticket. data[1 + n] has the nth. */
static void take_tickets(fw_sim_options options, int32_t takers[TAKERS]) {
    data[0] = 0;
    fw_sim_report *report = simulate_body(
        "bar.sync 0; setp.ne.u32 %p0, %laneid, 0; @%p0 exit; atom.add.u32 %r1, [%d0], 4;"
        "mad.lo.u32 %r2, %ctaid.x, 8, %warpid; mad.wide.u32 %d0, %r1, 1, %d0; st.u32 [%d0+4], %r2;",
        on_data(4, 256, options));
    ck_assert_str_eq(report->text, "");
    fw_sim_report_destroy(report);
    memcpy(takers, &data[1], TAKERS * sizeof *takers);
}

START_TEST(blocks_and_warps_run_in_the_chosen_order) {
    fw_sim_options options = {.block_order = _i / 2, .warp_order = _i % 2};
    int32_t takers[TAKERS];
    take_tickets(options, takers);
    for (int i = 0; i < TAKERS; i++) {
        ck_assert_int_eq(takers[i] / 8, options.block_order == FW_SIM_REVERSE ? 3 - i / 8 : i / 8);
        ck_assert_int_eq(takers[i] % 8, options.warp_order == FW_SIM_REVERSE ? 7 - i % 8 : i % 8);
    }
}
END_TEST

START_TEST(a_shuffle_follows_its_seed) {
    int32_t first[TAKERS], again[TAKERS], other[TAKERS];
    take_tickets(order_options(3), first);
    take_tickets(order_options(3), again);
    take_tickets(order_options(4), other);
    ck_assert_mem_eq(first, again, sizeof first);
    ck_assert_mem_ne(first, other, sizeof first);
    uint32_t seen = 0;
    for (int i = 0; i < TAKERS; i++) seen |= 1U << first[i];
    ck_assert_uint_eq(seen, UINT32_MAX);
}
END_TEST

START_TEST(the_finding_limit_keeps_what_stopped_the_launch) {
    fw_sim_options options = {.finding_limit = 2};
    fw_sim_report *report = simulate_body(
        "st.u32 [%d0+1], 0; st.u32 [%d0+2], 0; st.u32 [%d0+3], 0; trap;", on_data(1, 32, options));
    ck_assert_uint_eq(report->finding_count, 2);
    ck_assert(report->truncated);
    ck_assert_int_eq(report->findings[0]->kind, FW_SIM_MISALIGNED);
    ck_assert_str_eq(report->findings[0]->element, "data + 1 bytes");
    ck_assert_int_eq(report->findings[1]->kind, FW_SIM_TRAP);
    fw_sim_report_destroy(report);
}
END_TEST

START_TEST(race_detection_can_be_left_out) {
    fw_sim_options options = {.no_race_detection = (uint32_t)_i};
    fw_sim_report *report = simulate_body(store_index, on_data(2, 32, options));
    ck_assert_uint_eq(report->finding_count, !_i);
    fw_sim_report_destroy(report);
}
END_TEST

START_TEST(a_copy_lands_only_when_it_is_awaited) {
    fw_sim_options options = {.no_race_detection = true};
    data[0] = data[1] = 5;
    fw_sim_report *report = simulate_body(
        ".shared .align 8 .b32 s[2]; st.shared.v2.u32 [s], {1, 1}; setp.eq.u32 %p1, %r0, 0;"
        "cp.async.ca.shared::cta.global.L2::128B [s], [%d0], 4, !%p1;"
        "cp.async.ca.shared.global [s+4], [%d0+4], 4, %p1;"
        "ld.shared.u64 %d1, [s]; cp.async.wait_all; ld.shared.u64 %d2, [s];"
        "st.u64 [%d0], %d1; st.u64 [%d0+8], %d2;",
        on_data(1, 1, options));
    ck_assert_msg(report->finding_count == 0, "%s", report->text);
    static const int32_t expected[] = {1, 1, 5, 0};
    for (size_t i = 0; i < COUNT_OF(expected); i++) ck_assert_int_eq(data[i], expected[i]);
    fw_sim_report_destroy(report);
}
END_TEST

START_TEST(the_callers_rounding_mode_is_ignored_and_kept) {
    fesetround(FE_UPWARD);
    fw_sim_report_destroy(simulate_body("add.f32 %r1, 0f3F800000, 0f00800000; st.b32 [%d0], %r1;"
                                        "mov.f32 %r1, 0.7; st.b32 [%d0+4], %r1;",
                                        on_data(1, 1, order_options(0))));
    int mode = fegetround();
    fesetround(FE_TONEAREST);
    ck_assert_int_eq(mode, FE_UPWARD);
    ck_assert_mem_eq(data, ((float[]){1, 0.7F}), 2 * sizeof(float));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("simulator API");
    TCase *tcase = add_case(suite, "arguments");
    tcase_add_test(tcase, null_arguments_are_refused);
    tcase_add_loop_test(tcase, a_bad_launch_is_refused_and_changes_nothing, 0,
                        COUNT_OF(bad_launches));
    tcase_add_loop_test(tcase, a_bad_cluster_is_refused, 0, COUNT_OF(bad_clusters));
    tcase_add_loop_test(tcase, a_bad_region_is_refused, 0, COUNT_OF(bad_regions));
    tcase_add_test(tcase, a_newer_struct_is_taken_unless_it_sets_a_new_field);
    tcase = add_case(suite, "regions");
    tcase_add_loop_test(tcase, a_tensor_holds_only_its_elements, 0, COUNT_OF(stores));
    tcase_add_test(tcase, a_memory_remembers_what_earlier_launches_wrote);
    tcase = add_case(suite, "options");
    tcase_add_loop_test(tcase, an_endless_kernel_stops_at_the_step_limit, 0, COUNT_OF(endless));
    tcase_add_test(tcase, the_step_limit_has_a_default);
    tcase_add_loop_test(tcase, a_kernel_may_take_exactly_the_limit, 0, 2);
    tcase_add_loop_test(tcase, blocks_and_warps_run_in_the_chosen_order, 0, 4);
    tcase_add_test(tcase, a_shuffle_follows_its_seed);
    tcase_add_test(tcase, the_finding_limit_keeps_what_stopped_the_launch);
    tcase_add_loop_test(tcase, race_detection_can_be_left_out, 0, 2);
    tcase_add_loop_test(tcase, a_block_knows_its_place_in_its_cluster, 0, ORDER_COUNT);
    tcase_add_test(tcase, a_copy_lands_only_when_it_is_awaited);
    tcase_add_test(tcase, the_callers_rounding_mode_is_ignored_and_kept);
    return suite;
}
