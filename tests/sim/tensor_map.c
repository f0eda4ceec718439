/* What fw_sim_tensor_map_encode refuses, and which bytes a map lets a copy touch. */
#include "tests/sim/harness.h"

#include <stddef.h>

static _Alignas(FW_SIM_TENSOR_MAP_ALIGNMENT) char map[2 * FW_SIM_TENSOR_MAP_BYTES];
static _Alignas(16) uint16_t rows[4][32];

static fw_sim_tensor_map good_description(void) {
    return (fw_sim_tensor_map){
        sizeof(fw_sim_tensor_map), rows, 2, 3, {20, 4, 1}, {64, 0}, {32, 8, 1}, 0};
}

#define FIELD(name) offsetof(fw_sim_tensor_map, name), sizeof good_description().name

static const struct {
    size_t offset, size;
    uint64_t value;
    const char *message;
} refusals[] = {
    {FIELD(struct_size), 0, "struct_size"},
    {FIELD(address), 0, "address"},
    {FIELD(address), 0x1008, "address"},
    {FIELD(element_bytes), 3, "1, 2, 4 or 8 bytes"},
    {FIELD(rank), 0, "rank"},
    {FIELD(rank), 6, "rank"},
    {FIELD(extents[1]), 0, "extent on axis 1"},
    {FIELD(extents[2]), 0x100000001, "extent on axis 2"},
    {FIELD(strides[0]), 72, "stride on axis 1"},
    {FIELD(strides[1]), 0x10000000000, "stride on axis 2"},
    {FIELD(box[1]), 0, "box on axis 1"},
    {FIELD(box[2]), 257, "box on axis 2"},
    {FIELD(box[0]), 12, "multiple of 16 bytes on axis 0"},
    {FIELD(swizzle_bytes), 16, "swizzle must be"},
    {FIELD(swizzle_bytes), 32, "more than its swizzle's 32"},
};

static void expect_refusal(const fw_sim_tensor_map *description, void *to, const char *message) {
    fw_error error;
    ck_assert_int_eq(fw_sim_tensor_map_encode(description, to, &error), FW_ERR_INVALID);
    ASSERT_CONTAINS(error.message, message);
}

START_TEST(a_bad_field_is_refused) {
    fw_sim_tensor_map description = good_description();
    memcpy((char *)&description + refusals[_i].offset, &refusals[_i].value, refusals[_i].size);
    expect_refusal(&description, map, refusals[_i].message);
}
END_TEST

START_TEST(bad_pointers_and_a_huge_box_are_refused) {
    fw_sim_tensor_map description = good_description();
    expect_refusal(NULL, map, "NULL");
    expect_refusal(&description, NULL, "NULL");
    expect_refusal(&description, map + 32, "aligned to 64");
    description.box[1] = description.box[2] = 256;
    expect_refusal(&description, map, "do not fit in shared memory");
}
END_TEST

/* The box overhangs the gaps between the rows, and their end. Each row ends within a granule. */
START_TEST(a_load_keeps_within_the_extents_but_a_store_fills_its_granule) {
    fw_sim_tensor_map description = good_description();
    description.extents[0] += (uint64_t)_i;
    ck_assert_int_eq(fw_sim_tensor_map_encode(&description, map, NULL), FW_OK);
    fw_sim_module *module = load_body(
        ".shared .align 128 .b8 box[512]; .shared .b64 bar; mbarrier.init.shared.b64 [bar], 1;"
        "mbarrier.arrive.expect_tx.shared.b64 _, [bar], 512;"
        "cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes"
        " [box], [%d0, {0, 0, 0}], [bar];"
        "L: mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0; @!%p1 bra L;"
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%d0, {0, 0, 0}], [box];"
        "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;");
    Run run = {"k", 1, 1, .buffers = {BUFFER(map, FW_SIM_READ_ONLY)}};
    fw_sim_memory *memory = memory_for(run);
    fw_sim_region region = {sizeof region,
                            "rows",
                            rows,
                            .element_size = 2,
                            .ndim = 2,
                            .shape = (int64_t[]){4, 20},
                            .strides = (int64_t[]){32, 1}};
    ck_assert_int_eq(fw_sim_memory_add(memory, &region, NULL), FW_OK);
    fw_sim_report *report = simulate_on(memory, module, run);
    ck_assert_msg(report->finding_count == 1 + (size_t)_i, "%s", report->text);
    ck_assert_int_eq(report->findings[0]->kind, FW_SIM_OUT_OF_BOUNDS);
    ck_assert_str_eq(report->findings[0]->sites[0]->action, _i ? "read" : "write");
    fw_sim_report_destroy(report);
    fw_sim_memory_destroy(memory);
    fw_sim_module_destroy(module);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tensor maps");
    TCase *tcase = add_case(suite, "maps");
    tcase_add_loop_test(tcase, a_bad_field_is_refused, 0, COUNT_OF(refusals));
    tcase_add_test(tcase, bad_pointers_and_a_huge_box_are_refused);
    tcase_add_loop_test(tcase, a_load_keeps_within_the_extents_but_a_store_fills_its_granule, 0, 2);
    return suite;
}
