/* tmem_chain with a wrong tensor map for V. No instruction is at fault, so only the values show it.
 * V is the first 64 columns of an identity of 128, so the result should be the first 64 weights. */
#include "tests/main.h"
#include "tools/judge/compare.h"

#include <string.h>

enum { V = 2, SIDE = 128 };

/* The identity is an input of its own. V is a slice of its columns, or of its rows, transposed. */
static const char *const views[] = {"slice(identity, dim=1, stop=64)",
                                    "permute(slice(identity, dim=0, stop=64), dims=[1, 0])"};

/* Unless it is NULL, V's map reads this memory as [128 keys][64]. That halves the pitch of the
 * first view, and has the major mode of the second wrong. */
static void *misread;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
__typeof__(fw_sim_tensor_map_encode) __real_fw_sim_tensor_map_encode,
    __wrap_fw_sim_tensor_map_encode;
__typeof__(fw_sim_memory_add) __real_fw_sim_memory_add, __wrap_fw_sim_memory_add;

static bool planting;

fw_status __wrap_fw_sim_memory_add(fw_sim_memory *memory, const fw_sim_region *region,
                                   fw_error *error) {
    if (planting && strcmp(region->name, "identity") == 0) misread = region->address;
    return __real_fw_sim_memory_add(memory, region, error);
}

fw_status __wrap_fw_sim_tensor_map_encode(const fw_sim_tensor_map *description, void *map,
                                          fw_error *error) {
    fw_sim_tensor_map spoiled = *description;
    if (misread && spoiled.box[2] == 1) { /* q and k have two slabs */
        spoiled.address = misread;
        spoiled.strides[0] = 64 * sizeof(uint16_t);
    }
    return __real_fw_sim_tensor_map_encode(&spoiled, map, error);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static const char *differences(Context *cx, const Trial *start) {
    const Options options = {.backend = FW_BACKEND_SIM, .arch = "sm_100a"};
    const Trial *end = trial_run(cx, start, &options, NULL);
    ck_assert_msg(end->status == FW_OK, "%s", end->message);
    const Tolerance tolerance = tolerance_for_trial(cx, start);
    const Comparison comparison =
        compare_trials(cx, trial_run_reference(cx, start), end, &tolerance);
    return comparison_string(cx, &comparison);
}

START_TEST(the_diagnosis_finds_the_stride) {
    Context cx = {0};
    const char *text =
        context_format(&cx,
                       "fusion f(q: bf16[M, 128], k: bf16[128, 128], identity: bf16[128, 128]) {\n"
                       "  out = tmem_chain(q, k, %s)\n  return out\n}\ncall { size M = 128 }\n",
                       views[_i]);
    const Trial *start = trial_create(&cx, graph_parse(&cx, text, strlen(text), "<test>"));
    const View identity = trial_input(start, V);
    for (int i = 0; i < SIDE * SIDE; i++)
        ((uint16_t *)identity.data)[i] = i % (SIDE + 1) == 0 ? 0x3f80 : 0;
    ck_assert_str_eq(differences(&cx, start), "");
    planting = true;
    ASSERT_CONTAINS(differences(&cx, start), "out[m,d] = expected[m,2d]");
    context_release(&cx);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("wrong tensor maps");
    tcase_add_loop_test(add_case(suite, "v"), the_diagnosis_finds_the_stride, 0, COUNT_OF(views));
    return suite;
}
