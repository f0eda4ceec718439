/* What can be checked of the CUDA back end with NVRTC alone: the code, and the disk cache. */
#include "runtime/cuda/code/compile.h"

#include "runtime/api/program.h"
#include "runtime/cuda/code/units.h"
#include "runtime/cuda/device.h"
#include "tests/main.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define COUNTER_BODY \
    "{\n step = add(c, 1.0)\n out = add(a, mul(b, step))\n update c = step\n return out\n}\n"
#define COUNTER "fusion counter(a: f32[N], b: f32[N], c: f32[]) " COUNTER_BODY

static char *emit(const char *text, const char *stage, const char *arch) {
    fw_graph *graph;
    fw_error error;
    char *listing;
    ck_assert_msg(fw_graph_parse(text, strlen(text), NULL, &graph, &error) == FW_OK, "%s",
                  error.message);
    fw_options options = {sizeof options, .arch = arch};
    ck_assert_msg(fw_emit(graph, &options, NULL, stage, 0, &listing, &error) == FW_OK, "%s",
                  error.message);
    fw_graph_destroy(graph);
    return listing;
}

static int count(const char *text, const char *part) {
    int found = 0;
    for (; (text = strstr(text, part)); text++) found++;
    return found;
}

START_TEST(the_counter_is_one_kernel_of_16_byte_accesses) {
    char *ptx = emit(COUNTER, "ptx", "sm_90a");
    ck_assert_int_eq(count(ptx, ".entry"), 1);
    ck_assert_int_eq(count(ptx, "ld.global.nc.v4."), 2);
    ck_assert_int_eq(count(ptx, "st.global.v4."), 1);
    ck_assert_int_eq(count(ptx, "atom.acq_rel.gpu"), 1);
    ck_assert_int_eq(count(ptx, "fma."), 0);
    free(ptx);
}
END_TEST

START_TEST(halves_move_16_bytes_too) {
    char *ptx =
        emit("fusion f(x: bf16[N], y: bf16[N]) {\n update x = add(x, y)\n}", "ptx", "sm_90a");
    ck_assert_int_eq(count(ptx, "ld.global.v4.") + count(ptx, "ld.global.nc.v4."), 2);
    ck_assert_int_eq(count(ptx, "st.global.v4."), 1);
    free(ptx);
}
END_TEST

START_TEST(memory_that_is_written_through_another_argument_is_not_restrict) {
    char *source = emit("fusion f(x: f32[N], y: f32[N], z: f32[N]) {\n update x = add(y, z)\n}\n"
                        "call {\n tensor x = view(both)\n tensor y = view(both)\n}",
                        "cuda", NULL);
    ck_assert_int_eq(count(source, "__restrict__"), 1);
    ASSERT_CONTAINS(source, "__restrict__ p1_z");
    ck_assert_int_eq(count(source, "#include"), 0);
    free(source);
}
END_TEST

START_TEST(no_name_breaks_the_code) {
    char *ptx =
        emit("fusion __global__(int: f32[threadIdx], v0: f32[threadIdx], __restrict__: f32,\n"
             " i: f32[], Vec: u8[NULL], arrivals: f32[], __LINE__: bool) {\n"
             " asm = add(add(int, v0), add(add(i, arrivals), __restrict__))\n"
             " p0_int = where(__LINE__, Vec, 1)\n update i = neg(i)\n return asm, p0_int\n}",
             "ptx", "sm_90a");
    ASSERT_CONTAINS(ptx, ".entry fw___global___k0");
    free(ptx);
}
END_TEST

static const char *const archs[] = {"sm_80", "sm_89", "sm_90a"};

START_TEST(a_cubin_needs_no_gpu) {
    char *source = emit(COUNTER, "cuda", archs[_i]);
    Blob cubin;
    fw_error error;
    ck_assert_msg(compile_source(source, archs[_i], PRODUCT_CUBIN, &cubin, &error) == FW_OK, "%s",
                  error.message);
    ck_assert_mem_eq(cubin.bytes, "\177ELF", 4);
    free(cubin.bytes);
    free(source);
}
END_TEST

/* The disk cache */

static char folder[] = "/tmp/fusewire-test-XXXXXX", entry[512];

/* Counts the entries, and leaves the path of one in `entry`. */
static int list_entries(bool removing) {
    DIR *listing = opendir(folder);
    ck_assert_ptr_nonnull(listing);
    int found = 0;
    for (const struct dirent *file; listing && (file = readdir(listing));) {
        if (file->d_name[0] == '.') continue;
        snprintf(entry, sizeof entry, "%s/%s", folder, file->d_name);
        if (removing) unlink(entry);
        found++;
    }
    if (listing) closedir(listing);
    return found;
}

static void open_cache(void) {
    ck_assert_ptr_nonnull(mkdtemp(folder));
    setenv("FUSEWIRE_CACHE_DIR", folder, 1);
}

static void remove_cache(void) {
    list_entries(true);
    rmdir(folder);
}

/* Compiles the counter, and gives the file that holds it. A rebuilt entry is a new file. */
static struct stat compile_counter(void) {
    char *ptx = emit(COUNTER, "ptx", "sm_90a");
    ASSERT_CONTAINS(ptx, "atom.acq_rel.gpu");
    free(ptx);
    struct stat about;
    ck_assert_int_eq(list_entries(false), 1);
    ck_assert_int_eq(stat(entry, &about), 0);
    return about;
}

START_TEST(an_entry_is_used_again_for_its_own_key_only) {
    ino_t first = compile_counter().st_ino;
    ck_assert_uint_eq(compile_counter().st_ino, first);
    free(emit(COUNTER "call {\n size N = 77\n}", "ptx", "sm_90a"));
    ck_assert_int_eq(list_entries(false), 1);
    free(emit(COUNTER, "ptx", "sm_80"));
    ck_assert_int_eq(list_entries(false), 2);
}
END_TEST

START_TEST(a_damaged_entry_is_rebuilt) {
    struct stat whole = compile_counter();
    if (_i == 0) ck_assert_int_eq(truncate(entry, whole.st_size / 2), 0);
    if (_i == 1) ck_assert_int_eq(chmod(entry, 0666), 0);
    if (_i == 2) {
        FILE *file = fopen(entry, "r+");
        ck_assert(file && fseek(file, -100, SEEK_END) == 0 && fputc('@', file) == '@');
        if (file) fclose(file);
    }
    struct stat rebuilt = compile_counter();
    ck_assert_uint_ne(rebuilt.st_ino, whole.st_ino);
    ck_assert_int_eq(rebuilt.st_size, whole.st_size);
}
END_TEST

START_TEST(a_cache_that_cannot_be_written_costs_only_time) {
    setenv("FUSEWIRE_CACHE_DIR", "/dev/null/cache", 1);
    char *ptx = emit(COUNTER, "ptx", "sm_90a");
    ASSERT_CONTAINS(ptx, ".entry");
    free(ptx);
}
END_TEST

static void compile_many(void *argument) {
    Context *cx = argument;
    Text text = {.cx = cx};
    text_add(&text, "fusion f(v0: f32[64]) {\n");
    for (int i = 0; i <= MOST_UNITS; i++)
        text_printf(&text, "v%d = segment_set(add(v%d, %d))\n", i + 1, i, i + 1);
    text_printf(&text, "return v%d\n}", MOST_UNITS + 1);
    const Plan *plan =
        plan_for_call(cx, graph_parse(cx, text.bytes, text.length, "f.fw"), &(Options){0}, NULL);
    REQUIRE(cx, plan->module.kernels.count > MOST_UNITS);
    Blob cubins[MOST_UNITS];
    fail_unless_ok(
        cx, compile_units(&plan->module, plan->target.arch, PRODUCT_CUBIN, cubins, cx->error));
    for (uint32_t i = 0; i < plan->module.kernels.count; i++) {
        const char *name = plan->module.kernels.items[i]->name;
        const Blob *cubin = &cubins[unit_of(i)];
        REQUIRE(cx, memmem(cubin->bytes, cubin->size, name, strlen(name) + 1));
    }
    for (int i = 0; i < MOST_UNITS; i++) free(cubins[i].bytes);
}

START_TEST(many_kernels_compile_in_a_few_units) {
    Context cx = {0};
    fw_error error;
    ck_assert_msg(context_protect(&cx, &error, compile_many, &cx) == FW_OK, "%s", error.message);
    context_release(&cx);
    ck_assert_int_eq(list_entries(false), MOST_UNITS);
}
END_TEST

Suite *test_suite(void) {
    Description nvrtc;
    fw_error error;
    if (cuda_describe_nvrtc(&nvrtc, &error) != FW_OK) skip_program(error.message);
    Suite *suite = suite_create("cuda compile");
    TCase *code = add_case(suite, "code"), *cache = add_case(suite, "cache");
    tcase_add_test(code, the_counter_is_one_kernel_of_16_byte_accesses);
    tcase_add_test(code, halves_move_16_bytes_too);
    tcase_add_test(code, memory_that_is_written_through_another_argument_is_not_restrict);
    tcase_add_test(code, no_name_breaks_the_code);
    tcase_add_loop_test(code, a_cubin_needs_no_gpu, 0, COUNT_OF(archs));
    tcase_add_checked_fixture(cache, open_cache, remove_cache);
    tcase_add_test(cache, an_entry_is_used_again_for_its_own_key_only);
    tcase_add_loop_test(cache, a_damaged_entry_is_rebuilt, 0, 3);
    tcase_add_test(cache, a_cache_that_cannot_be_written_costs_only_time);
    tcase_add_test(cache, many_kernels_compile_in_a_few_units);
    return suite;
}
